//! `quorate account import`: stores the accounts of a file.
//!
//! In JSON a bad line costs only itself, and in CSV it stops the whole file. Each line sets values and
//! adds to none, so an import can be run again.

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, anyhow};
use futures_util::future::join_all;
use reqwest::StatusCode;
use serde_json::{Map, Value, json};
use tokio::time::sleep;

use super::lines::{entries, read_entry};
use super::patch;
use super::sheet::{self, Entry, Grid};
use crate::cli::failure::exit_code;
use crate::cli::file;
use crate::cli::output::{clean, counted, note, print_line, progress_bar};
use crate::client::{self, Transport};
use crate::env::courtesy::Rounds;
use crate::policy::Policy;

const MAX_FILE_BYTES: usize = 1 << 30;
/// So many share a log entry. More at once would hold up the checks that come behind them.
const ACCOUNTS_IN_ROUND: usize = 16;
const ACCOUNTS_IN_SLOW_ROUND: usize = 64;
/// Together these outlast an election or a moment of overload.
const RETRIES: usize = 4;
const RETRY_PAUSE: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    /// CSV with a header such as id,plan,usage.monthly, or an object on each line such as {"id": "acme", "seats": 3}; `-` reads stdin
    file: PathBuf,
    /// Put the fields that a line does not name back to their defaults
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    sheet: sheet::Options,
}

enum Setback {
    BadLine(String),
    /// Says nothing about the line, and would befall the next one too.
    Cluster(client::Error),
}

/// One run, and what has come of it.
struct Import<'a> {
    client: &'a Transport,
    args: &'a Args,
    as_json: bool,
    name: String,
    /// What the file's parts are called: `line` or `row`.
    part: &'static str,
    imported: usize,
    bad_lines: Vec<(usize, String)>,
}

pub async fn run(args: &Args, client: &Transport, as_json: bool) -> anyhow::Result<ExitCode> {
    let text = file::read_text(&args.file, MAX_FILE_BYTES)?;
    let name = file::name(&args.file);
    let entries = entries(&text).map_err(|why| anyhow!("{name} {why}"))?;
    let mut import = Import {
        client,
        args,
        as_json,
        name,
        part: if entries.is_some() { "line" } else { "row" },
        imported: 0,
        bad_lines: Vec::new(),
    };
    match entries {
        Some(entries) => import.json(entries).await?,
        None => import.csv(&text).await?,
    }
    print_line(&import.summary())?;
    Ok(exit_code(import.bad_lines.is_empty()))
}

impl Import<'_> {
    async fn json(&mut self, entries: Vec<(usize, &str)>) -> anyhow::Result<()> {
        let mut first_lines = HashMap::new();
        let accounts = entries.into_iter().map(|(number, entry)| {
            let account = read_entry(entry).and_then(|(id, account)| {
                if let Some(first) = first_lines.get(&id) {
                    return Err(format!("the id `{id}` is already on line {first}"));
                }
                first_lines.insert(id.clone(), number);
                Ok((id, account))
            });
            (number, account)
        });
        self.store_all(accounts).await
    }

    async fn csv(&mut self, text: &str) -> anyhow::Result<()> {
        let name = &self.name;
        let grid = Grid::read(text).with_context(|| {
            format!("{name} is neither JSON nor CSV with a header that has an `id` column")
        })?;
        if !grid.titles.is_empty() && !self.as_json {
            note(&format!(
                "{name}: the header is row {}.",
                grid.header.number
            ));
        }
        let policy = Policy::compile(&self.client.policy().await?.0);
        match sheet::read(&grid, &self.args.sheet, &policy) {
            Ok(accounts) => {
                let accounts = accounts.into_iter().map(|(number, it)| (number, Ok(it)));
                self.store_all(accounts).await?;
            }
            Err(faults) => {
                (faults.into_iter()).for_each(|(number, cause)| self.refuse(number, cause))
            }
        }
        Ok(())
    }

    async fn store_all(
        &mut self,
        accounts: impl ExactSizeIterator<Item = (usize, Result<Entry, String>)>,
    ) -> anyhow::Result<()> {
        let progress = progress_bar("accounts")?;
        progress.set_length(accounts.len() as u64);
        let (client, replaces) = (self.client, self.args.replace);
        let mut imports = accounts.map(|(number, account)| async move {
            match account {
                Ok((id, account)) => (number, store(client, &id, account, replaces).await),
                Err(cause) => (number, Err(Setback::BadLine(cause))),
            }
        });
        let mut rounds = Rounds::of(ACCOUNTS_IN_ROUND, ACCOUNTS_IN_SLOW_ROUND);
        while imports.len() > 0 {
            let round = join_all(imports.by_ref().take(rounds.size));
            for (number, outcome) in rounds.run(round).await {
                match outcome {
                    Ok(()) => self.imported += 1,
                    Err(Setback::BadLine(cause)) => progress.suspend(|| self.refuse(number, cause)),
                    Err(Setback::Cluster(error)) => {
                        let (part, name) = (self.part, &self.name);
                        return Err(anyhow!(error).context(format!(
                            "the import stopped at {part} {number} of {name}, and is safe to run again"
                        )));
                    }
                }
                progress.inc(1);
            }
        }
        Ok(())
    }

    fn refuse(&mut self, number: usize, cause: String) {
        if !self.as_json {
            note(&format!(
                "{}, {} {number}: {}",
                self.name,
                self.part,
                clean(&cause)
            ));
        }
        self.bad_lines.push((number, cause));
    }

    fn summary(&self) -> String {
        if self.as_json {
            let entry = |(line, cause): &(usize, String)| json!({"line": line, "message": cause});
            let bad_lines: Vec<Value> = self.bad_lines.iter().map(entry).collect();
            return json!({"imported": self.imported, "bad_lines": bad_lines}).to_string();
        }
        let imported = counted(self.imported, "account");
        match (self.imported, self.bad_lines.len()) {
            (_, 0) => format!("Imported {imported}."),
            (0, bad) => format!("Imported nothing: the file has {}.", counted(bad, "fault")),
            (_, bad) => {
                let skipped = counted(bad, &format!("bad {}", self.part));
                format!("Imported {imported}, and skipped {skipped}.")
            }
        }
    }
}

async fn store(
    client: &Transport,
    id: &str,
    fields: Map<String, Value>,
    replaces: bool,
) -> Result<(), Setback> {
    let fields = Value::from(fields);
    let mut retries = 0;
    loop {
        let stored = match replaces {
            true => client.store_account(id, &fields, true).await,
            false => patch::send(client, id, fields.clone()).await,
        };
        let Err(error) = stored else {
            return Ok(());
        };
        match &error {
            client::Error::Invalid(_)
            | client::Error::Failed {
                status: StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE,
                ..
            } => return Err(Setback::BadLine(error.to_string())),
            // To store an account twice leaves it as once does.
            client::Error::InDoubt(_)
            | client::Error::Failed {
                status: StatusCode::SERVICE_UNAVAILABLE,
                ..
            } if retries < RETRIES => retries += 1,
            _ => return Err(Setback::Cluster(error)),
        }
        sleep(RETRY_PAUSE).await;
    }
}
