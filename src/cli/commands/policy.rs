//! `quorate policy`: validate a file, apply it to the cluster, or print the running policy.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::bail;
use clap::Subcommand;
use serde_json::json;

use crate::cli::file;
use crate::cli::flags::connection::Connection;
use crate::cli::import_envoy::command as import_envoy;
use crate::cli::output::{clean, counted, note_problems, print, print_line};
use crate::policy::Policy;
use crate::wire::{Code, PolicyChange};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Action {
    /// Find every error in a policy file. It needs no cluster
    Validate {
        /// A TOML file; `-` reads stdin
        file: PathBuf,
    },
    /// Make a file the policy of every node, and show what that changes
    Apply {
        /// A TOML file; `-` reads stdin
        file: PathBuf,
        /// Apply it even if live counters are dropped
        #[arg(long)]
        force: bool,
        /// Only show what would change
        #[arg(long)]
        dry_run: bool,
    },
    /// Print the running policy, as it was written
    Show,
    /// Print the policy that envoyproxy/ratelimit's YAML stands for. It needs no cluster
    ImportEnvoy(import_envoy::Args),
}

pub async fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let connection = &args.connection;
    match &args.action {
        Action::Validate { file } => validate(file, connection.json)?,
        Action::Apply {
            file,
            force,
            dry_run,
        } => apply(connection, file, *force, *dry_run).await?,
        Action::ImportEnvoy(args) => import_envoy::run(args, connection.json)?,
        Action::Show => {
            let text = connection.client()?.policy().await?;
            if connection.json {
                print_line(&json!({"policy": text}).to_string())?;
            } else {
                print(&text)?;
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

pub fn show_warnings(path: &Path, policy: &Policy) {
    note_problems(&file::name(path), &policy.text, &policy.warnings);
}

fn validate(path: &Path, as_json: bool) -> anyhow::Result<()> {
    let policy = file::read_policy(path)?;
    if as_json {
        let report = json!({
            "limits": policy.limits.len(),
            "operations": policy.operations.len(),
            "plans": policy.plans.len(),
            "warnings": policy.warnings.to_wire(),
        });
        return print_line(&report.to_string());
    }
    show_warnings(path, &policy);
    let mut contents = vec![
        counted(policy.limits.len(), "limit"),
        counted(policy.operations.len(), "operation"),
        counted(policy.plans.len(), "plan"),
    ];
    let warnings = policy.warnings.0.len();
    contents.extend((warnings > 0).then(|| counted(warnings, "warning")));
    let name = file::name(path);
    print_line(&format!("{name} is valid: {}.", contents.join(", ")))
}

async fn apply(
    connection: &Connection,
    path: &Path,
    force: bool,
    dry_run: bool,
) -> anyhow::Result<()> {
    let client = connection.client()?;
    let policy = file::read_policy(path)?;
    if !connection.json {
        show_warnings(path, &policy);
    }
    match client.put_policy(&policy.text, force, dry_run).await {
        // The refusal lists the harm, but not the changes that cause it.
        Err(error)
            if (error.is(Code::WouldDropCounters) || error.is(Code::WouldOrphanAccounts))
                && !connection.json =>
        {
            let change = client.put_policy(&policy.text, force, true).await?;
            print_line(&describe(&change.value))?;
            match change.value.drops.is_empty() {
                true => bail!("nothing was applied; move those accounts first, or add --force"),
                false => bail!("nothing was applied; add --force to drop those counters"),
            }
        }
        change => connection.show(&change?, |change| {
            let ending = if !dry_run {
                format!("The cluster now runs {}.", file::name(path))
            } else if change.drops.is_empty() && !change.needs_force || force {
                "This was a dry run, so nothing was applied.".to_owned()
            } else {
                "This was a dry run. To apply it takes --force.".to_owned()
            };
            format!("{}\n\n{ending}", describe(change))
        }),
    }
}

fn describe(change: &PolicyChange) -> String {
    let mut lines = vec![match change.changes.len() {
        0 => "No rule differs from the running policy.".to_owned(),
        changes => format!("{}:", counted(changes, "change")),
    }];
    let indented = |line: &String| format!("  {}", clean(line));
    lines.extend(change.changes.iter().map(indented));
    if !change.drops.is_empty() {
        let verb = if change.applied { "dropped" } else { "drops" };
        lines.push(format!("\nThis {verb} what has been counted by:"));
    }
    lines.extend(change.drops.iter().map(|dropped| {
        let counters = counted(dropped.counters, "live counter");
        format!("  {}: {counters}", clean(&dropped.limit))
    }));
    if !change.orphans.is_empty() {
        lines.push(
            "\nWarning: these are not in the policy, so their accounts get the limits' own values:"
                .to_owned(),
        );
    }
    lines.extend(change.orphans.iter().map(indented));
    lines.join("\n")
}
