//! A module for each command, with its flags and its `run`.

mod account;
mod audit;
mod backup;
mod ban;
mod certs;
mod charges;
mod check;
mod dev;
mod feed;
mod grant;
mod member;
mod overrides;
mod policy;
mod pre_stop;
mod restore;
mod serve;
mod status;
mod token;
mod usage;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use super::flags::connection::Connection;
use super::output;
use crate::env::courtesy::making_way;

/// An exact, durable rate limit and quota cluster
#[derive(Parser)]
#[command(
    name = "quorate",
    version,
    max_term_width = 100,
    after_help = "New here? `quorate dev` starts a local cluster and prints a request to try."
)]
pub enum Command {
    /// Run a cluster on this machine, to try things out
    Dev(dev::Args),
    /// Run one node
    Serve(serve::Args),
    /// Show the cluster's members, its leader and whether it has a quorum
    Status(Connection),
    /// Ask for a decision, and see it explained limit by limit
    Check(check::Args),
    /// Show what has been used of a limit or the open reservations, or export a quota's periods
    Usage(usage::Args),
    /// Print or follow the journal of charges
    Charges(charges::Args),
    /// Add, list or void units that a counter has beside its allowance
    Grant(grant::Args),
    /// Set, list or remove single counters' own values
    Override(overrides::Args),
    /// List, read, change, import or erase accounts
    Account(account::Args),
    /// Add, list or remove bans of keys
    Ban(ban::Args),
    /// Validate, test, apply, roll back or import a policy, or print the running one
    Policy(policy::Args),
    /// Create, list or revoke tokens
    Token(token::Args),
    /// Print or follow the audit trail: who changed what, from what to what
    Audit(audit::Args),
    /// List, add, remove or replace members, or pass the lead on
    Member(member::Args),
    /// Wait until a node can stop without taking the quorum with it
    PreStop(pre_stop::Args),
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

pub fn run(command: &Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Dev(args) => block_on(dev::run(args)),
        Command::Serve(args) => serve::run(args),
        Command::Status(args) => call(status::run(args)),
        Command::Check(args) => call(check::run(args)),
        Command::Usage(args) => call(usage::run(args)),
        Command::Charges(args) => call(charges::run(args)),
        Command::Grant(args) => call(grant::run(args)),
        Command::Override(args) => call(overrides::run(args)),
        Command::Account(args) => call(account::run(args)),
        Command::Ban(args) => call(ban::run(args)),
        Command::Policy(args) if args.is_offline() => block_on(policy::run(args)),
        Command::Policy(args) => call(policy::run(args)),
        Command::Token(args) => call(token::run(args)),
        Command::Audit(args) => call(audit::run(args)),
        Command::Member(args) => call(member::run(args)),
        Command::PreStop(args) => call(pre_stop::run(args)),
        Command::Backup(args) => call(backup::run(args)),
        Command::Restore(args) => restore::restore(args),
        Command::Recover(args) => restore::recover(args),
        Command::Certs(args) => certs::run(args),
        Command::Completions { shell } => completions(*shell),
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

/// A command that calls a cluster may well run on a node's machine.
fn call(command: impl Future<Output = anyhow::Result<ExitCode>>) -> anyhow::Result<ExitCode> {
    making_way(|| block_on(command))
}
