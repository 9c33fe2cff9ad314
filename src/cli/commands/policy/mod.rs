//! `quorate policy`: validate or test a file, apply it to the cluster, and see or undo what was applied.

mod apply;
mod play;
mod test;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use clap::Subcommand;
use serde_json::json;

use self::apply::Terms;
use crate::cli::failure::InvalidFile;
use crate::cli::file;
use crate::cli::flags::connection::Connection;
use crate::cli::import_envoy::command as import_envoy;
use crate::cli::output::{counted, note_problems, or_blank, print, print_line, table};
use crate::policy::Policy;
use crate::wire::{Code, PolicyVersions};

/// Enough of a hash to see that two versions have the same text.
const HASH_CHARS: usize = 12;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    connection: Connection,
}

impl Args {
    pub fn is_offline(&self) -> bool {
        matches!(
            self.action,
            Action::Validate { .. } | Action::Test { .. } | Action::ImportEnvoy(_)
        )
    }
}

#[derive(Subcommand)]
enum Action {
    /// Find every error in a policy file. It needs no cluster
    Validate {
        /// A TOML file; `-` reads stdin
        file: PathBuf,
        /// Fail on a warning too
        #[arg(long)]
        strict: bool,
    },
    /// Run requests against a policy file, and compare the answers. It needs no cluster
    Test {
        /// The policy, a TOML file; `-` reads stdin
        file: PathBuf,
        /// A TOML file of `[[cases]]`, each with a `name` and `steps`
        cases: PathBuf,
    },
    /// Make a file the policy of every node, and show what that changes
    Apply {
        /// A TOML file; `-` reads stdin
        file: PathBuf,
        #[command(flatten)]
        terms: Terms,
    },
    /// Print the running policy, or an earlier one, as it was written
    Show {
        /// One that `versions` lists [default: the running one]
        #[arg(id = "shown", value_name = "VERSION")]
        version: Option<u64>,
    },
    /// List the last 50 policies, newest first
    Versions,
    /// Apply an earlier policy again, as a new version
    Rollback {
        /// One that `versions` lists [default: the last whose text differs by more than line ends]
        #[arg(id = "earlier", value_name = "VERSION")]
        version: Option<u64>,
        #[command(flatten)]
        terms: Terms,
    },
    /// Print the policy that envoyproxy/ratelimit's YAML stands for. It needs no cluster
    ImportEnvoy(import_envoy::Args),
}

pub async fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let connection = &args.connection;
    match &args.action {
        Action::Validate { file, strict } => validate(file, *strict, connection.json)?,
        Action::Test { file, cases } => return test::run(file, cases, connection.json),
        Action::Apply { file, terms } => {
            let (client, policy) = (connection.client()?, file::read_policy(file)?);
            if !connection.json {
                show_warnings(file, &policy);
            }
            let name = file::name(file);
            let shown = Vec::from_iter(policy.warnings.0.iter().map(ToString::to_string));
            apply::apply(
                connection,
                &client,
                &policy.text,
                &name,
                &shown,
                terms.checked()?,
            )
            .await?
        }
        Action::Rollback { version, terms } => {
            apply::rollback(connection, *version, terms.checked()?).await?
        }
        Action::Show { version } => show(connection, *version).await?,
        Action::Versions => {
            connection.show(&connection.client()?.policy_versions().await?, describe)?
        }
        Action::ImportEnvoy(args) => import_envoy::run(args, connection.json)?,
    }
    Ok(ExitCode::SUCCESS)
}

pub fn show_warnings(path: &Path, policy: &Policy) {
    note_problems(&file::name(path), &policy.text, &policy.warnings);
}

fn validate(path: &Path, is_strict: bool, as_json: bool) -> anyhow::Result<()> {
    let (policy, name) = (file::read_policy(path)?, file::name(path));
    let warnings = policy.warnings.0.len();
    if is_strict && warnings > 0 {
        anyhow::bail!(InvalidFile {
            name,
            code: Code::InvalidPolicy.name(),
            verdict: "has warnings, which --strict does not allow",
            text: policy.text.to_string(),
            problems: policy.warnings,
        });
    }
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
    contents.extend((warnings > 0).then(|| counted(warnings, "warning")));
    print_line(&format!("{name} is valid: {}.", contents.join(", ")))
}

async fn show(connection: &Connection, version: Option<u64>) -> anyhow::Result<()> {
    let client = connection.client()?;
    let (text, version) = match version {
        None => client.policy().await?,
        Some(number) => {
            let text = client.policy_at(number).await;
            let text = text.with_context(|| format!("cannot show version {number}"))?;
            (text, version)
        }
    };
    match connection.json {
        true => print_line(&json!({"policy": text, "version": version}).to_string()),
        false => print(&text),
    }
}

fn describe(all: &PolicyVersions) -> String {
    if all.versions.is_empty() {
        return "The cluster has no policy yet.".to_owned();
    }
    let rows = all.versions.iter().enumerate().map(|(index, it)| {
        vec![
            it.version.to_string(),
            or_blank(it.at.as_ref()),
            or_blank(it.token.as_ref()),
            it.bytes.to_string(),
            it.hash.chars().take(HASH_CHARS).collect(),
            if index == 0 { "running" } else { "" }.to_owned(),
        ]
    });
    table(&["VERSION", "APPLIED", "BY", "BYTES", "HASH", ""], rows)
}
