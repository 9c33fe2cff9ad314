//! The `quorate` command: a node, a local cluster, and a client of the HTTP API.
//!
//! Results go to stdout and everything else to stderr. The exit code is 0 for success, 1 for a
//! refusal or a failure, and 2 for a command line that cannot be acted on.
//!
//! `commands` and the importer of Envoy's files build on `flags`, `file`, `failure` and `output`.

mod commands;
mod failure;
mod file;
mod flags;
pub mod import_envoy;
mod output;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};

use self::commands::Command;

pub fn run() -> ExitCode {
    let matches = flags::with_variables(Command::command()).get_matches();
    let command = Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    commands::run(&command).unwrap_or_else(|error| {
        // Not every command has `--json`.
        let json = matches
            .subcommand()
            .map(|(_, it)| it.try_get_one::<bool>("json"));
        failure::report(&error, matches!(json, Some(Ok(Some(true)))));
        ExitCode::from(if error.is::<failure::Misuse>() { 2 } else { 1 })
    })
}
