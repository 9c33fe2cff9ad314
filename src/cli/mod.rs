//! The `quorate` command: a node, a local cluster, and a client of the HTTP API.
//!
//! Results go to stdout and everything else to stderr. The exit code is 0 for success, 1 for a
//! refusal or a failure, and 2 for a command line that cannot be acted on.

mod account;
mod account_file;
mod backup;
mod certs;
mod check;
mod connection;
mod dev;
mod file;
mod import;
mod import_envoy;
mod logging;
mod member;
mod output;
mod policy;
mod restore;
mod secrets;
mod serve;
mod status;
mod usage;
mod values;

use std::env;
use std::process::ExitCode;

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, CommandFactory, FromArgMatches, Parser};

const VARIABLE_PREFIX: &str = "QUORATE_";

/// An exact, durable rate limit and quota cluster
#[derive(Parser)]
#[command(
    name = "quorate",
    version,
    max_term_width = 100,
    after_help = "New here? `quorate dev` starts a local cluster and prints a request to try."
)]
enum Command {
    /// Run a cluster on this machine, to try things out
    Dev(dev::Args),
    /// Run one node
    Serve(serve::Args),
    /// Show the cluster's members, its leader and whether it has a quorum
    Status(status::Args),
    /// Ask for a decision, and see it explained limit by limit
    Check(check::Args),
    /// Show what has been used of a limit, or the open reservations
    Usage(usage::Args),
    /// Read, change or import accounts
    Account(account::Args),
    /// Validate, apply or import a policy, or print the running one
    Policy(policy::Args),
    /// List, add, remove or replace members, or pass the lead on
    Member(member::Args),
    /// Write a consistent copy of everything to a file, while the cluster serves
    Backup(backup::Args),
    /// Make a data directory for a new cluster from a backup
    Restore(restore::RestoreArgs),
    /// Make a new cluster of a survivor's data directory, when a majority is lost for good
    Recover(restore::RecoverArgs),
    /// Make the files for TLS
    Certs(certs::Args),
    /// Print a script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
}

/// A command line that parses, yet makes no sense.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Misuse(String);

fn misuse(message: impl Into<String>) -> anyhow::Error {
    Misuse(message.into()).into()
}

pub fn run() -> ExitCode {
    let matches = with_variables(Command::command()).get_matches();
    let command = Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let outcome = match &command {
        Command::Dev(args) => block_on(dev::run(args)),
        Command::Serve(args) => serve::run(args),
        Command::Status(args) => block_on(status::run(args)),
        Command::Check(args) => block_on(check::run(args)),
        Command::Usage(args) => block_on(usage::run(args)),
        Command::Account(args) => block_on(account::run(args)),
        Command::Policy(args) => block_on(policy::run(args)),
        Command::Member(args) => block_on(member::run(args)),
        Command::Backup(args) => block_on(backup::run(args)),
        Command::Restore(args) => restore::restore(args),
        Command::Recover(args) => restore::recover(args),
        Command::Certs(args) => certs::run(args),
        Command::Completions { shell } => completions(*shell),
    };
    outcome.unwrap_or_else(|error| {
        output::report(&error, command.wants_json());
        ExitCode::from(if error.is::<Misuse>() { 2 } else { 1 })
    })
}

impl Command {
    fn wants_json(&self) -> bool {
        match self {
            Command::Dev(_)
            | Command::Serve(_)
            | Command::Certs(_)
            | Command::Completions { .. } => false,
            Command::Member(args) => args.connection.json,
            Command::Backup(args) => args.connection.json,
            Command::Restore(args) => args.json,
            Command::Recover(args) => args.json,
            Command::Status(args) => args.connection.json,
            Command::Check(args) => args.connection.json,
            Command::Usage(args) => args.connection.json,
            Command::Account(args) => args.connection.json,
            Command::Policy(args) => args.connection.json,
        }
    }
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "quorate", &mut script);
    output::print(&String::from_utf8(script)?).map(|()| ExitCode::SUCCESS)
}

fn block_on(command: impl Future<Output = anyhow::Result<ExitCode>>) -> anyhow::Result<ExitCode> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().build()?.block_on(command)
}

fn exit_code(succeeded: bool) -> ExitCode {
    ExitCode::from(u8::from(!succeeded))
}

/// Lets a variable stand for each flag of each command.
fn with_variables(command: clap::Command) -> clap::Command {
    command.mut_subcommands(|command| {
        let help = "Each flag can also be set as QUORATE_<FLAG>: QUORATE_DATA_DIR for --data-dir.";
        with_variables(command.mut_args(with_variable).after_help(help))
    })
}

fn with_variable(flag: Arg) -> Arg {
    let Some(variable) = flag.get_long().map(variable_name) else {
        return flag;
    };
    // Templates and compose files leave a variable empty to mean that it is not set.
    if env::var_os(&variable).is_none_or(|value| value.is_empty()) {
        return flag;
    }
    let flag = flag.env(variable).hide_env_values(true);
    match flag.get_action() {
        ArgAction::SetTrue => flag.value_parser(BoolishValueParser::new()),
        _ => flag,
    }
}

fn variable_name(flag: &str) -> String {
    format!("{VARIABLE_PREFIX}{}", flag.to_uppercase().replace('-', "_"))
}
