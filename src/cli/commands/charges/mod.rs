//! `quorate charges`: prints the journal, a page at a time, and can follow it.
//!
//! Every node gives the same charges after a cursor, so a page that fails is simply asked for again.

mod cursor_file;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use serde_json::value::RawValue;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use self::cursor_file::CursorFile;
use crate::cli::failure::misuse;
use crate::cli::flags::connection::Connection;
use crate::cli::output::{self, Columns, clean, key_pairs, note, or_blank, print_line, show_keys};
use crate::client::{self, ChargePage, Transport};
use crate::wire::{Charge, Code};

/// Before it asks again, at the journal's end or after a failure.
const PAUSE: Duration = Duration::from_millis(500);
/// Without `--follow`. With the pauses, these outlast an election.
const RETRIES: usize = 10;
const HEADER: [&str; 7] = ["ID", "AT", "TYPE", "OPERATION", "UNITS", "KEYS", "LABELS"];

#[derive(clap::Args)]
pub struct Args {
    /// Only this account's
    #[arg(long, value_name = "ID")]
    account: Option<String>,
    /// Only those that this quota has a part in
    #[arg(long, value_name = "LIMIT")]
    name: Option<String>,
    /// Only those at this time or later. A date, such as 2027-01-12, is in UTC
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// Only those before this
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
    /// Start after the charge with this id
    #[arg(long, value_name = "ID", conflicts_with = "cursor_file")]
    after: Option<String>,
    /// Start after the cursor in this file, and keep it at what has been printed
    #[arg(long, value_name = "FILE")]
    cursor_file: Option<PathBuf>,
    /// At the journal's end, wait for more
    #[arg(long, short)]
    follow: bool,
    /// [default: table, or with --json, jsonl]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Table,
    /// A charge on each line
    #[value(alias = "json")]
    Jsonl,
    /// A CloudEvent on each line
    Cloudevents,
}

pub async fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let format = match (args.format, args.connection.json) {
        (Some(Format::Table), true) => return Err(misuse("--json cannot print a table")),
        (Some(format), _) => format,
        (None, true) => Format::Jsonl,
        (None, false) => Format::Table,
    };
    let Some(path) = &args.cursor_file else {
        return args.print(format, None).await;
    };
    let file = CursorFile::lock(path)?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    // Nothing is awaited between a page and its cursor, so a signal cannot part them.
    tokio::select! {
        printed = args.print(format, Some(&file)) => return printed,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    if !args.follow {
        bail!("stopped before the journal's end; run it again to go on");
    }
    Ok(ExitCode::SUCCESS)
}

impl Args {
    async fn print(&self, format: Format, file: Option<&CursorFile>) -> anyhow::Result<ExitCode> {
        let client = self.connection.client()?;
        let mut cursor = match file {
            Some(file) => file.read()?,
            None => self.after.clone(),
        };
        let mut columns = Columns::new(&HEADER);
        // The first request is not repeated: a wrong address should not pass for an outage.
        let mut page = self.page(&client, format, cursor.as_deref()).await;
        loop {
            let ChargePage {
                charges,
                next_cursor,
                has_more,
            } = page.map_err(|error| explain(error, file))?;
            let text = match format {
                Format::Table => {
                    columns.lines(charges.iter().map(|it| row(it)).collect::<Result<_, _>>()?)
                }
                _ => charges.iter().flat_map(|it| [it.get(), "\n"]).collect(),
            };
            match (output::deliver(text.as_bytes())?, file) {
                (false, None) => return Ok(ExitCode::SUCCESS),
                (false, Some(file)) => {
                    bail!("stdout was closed, so {} was not moved on", file.name)
                }
                (true, Some(file)) if cursor.as_ref() != Some(&next_cursor) => {
                    output::sync()?;
                    file.write(&next_cursor)?;
                }
                (true, _) => {}
            }
            match (has_more, self.follow) {
                (true, _) => {}
                (false, true) => sleep(PAUSE).await,
                (false, false) => break,
            }
            page = self.page_patiently(&client, format, &next_cursor).await;
            cursor = Some(next_cursor);
        }
        if format == Format::Table && columns.is_empty() {
            print_line("No charge was found.")?;
        }
        Ok(ExitCode::SUCCESS)
    }

    async fn page(
        &self,
        client: &Transport,
        format: Format,
        after: Option<&str>,
    ) -> Result<ChargePage, client::Error> {
        let query = [
            ("after", after),
            ("account", self.account.as_deref()),
            ("name", self.name.as_deref()),
            ("from", self.from.as_deref()),
            ("to", self.to.as_deref()),
            (
                "format",
                (format == Format::Cloudevents).then_some("cloudevents"),
            ),
        ];
        client.charges(&query).await
    }

    async fn page_patiently(
        &self,
        client: &Transport,
        format: Format,
        after: &str,
    ) -> Result<ChargePage, client::Error> {
        let mut failures = 0;
        loop {
            match self.page(client, format, Some(after)).await {
                Err(error) if !error.is_final() && (self.follow || failures < RETRIES) => {
                    if failures == 0 {
                        note(&format!("{}; trying again", clean(&error.to_string())));
                    }
                    failures += 1;
                    sleep(PAUSE).await;
                }
                Ok(page) if failures > 0 => {
                    note(&format!("Going on at {}.", client.url()));
                    return Ok(page);
                }
                page => return page,
            }
        }
    }
}

/// Says what to do about a cursor that the journal cannot go on from.
fn explain(error: client::Error, file: Option<&CursorFile>) -> anyhow::Error {
    let Some(CursorFile { name, .. }) = file else {
        return error.into();
    };
    let is_about_cursor = error.to_string().starts_with("after:");
    let advice = if error.is(Code::JournalTrimmed) && is_about_cursor {
        format!(
            "{name} has fallen behind the journal (take the missed totals from `quorate usage --from`, then remove the file)"
        )
    } else if error.is(Code::ForeignCursor) {
        format!(
            "{name} is not of this journal (check --url; after a restore, put in it the id of the last charge that the backup has)"
        )
    } else if error.is(Code::ChargesLost) {
        format!("{name} stands before a gap (to pass it, put in the file the cursor named here)")
    } else if is_about_cursor {
        format!("{name} should hold one charge's id and nothing else")
    } else {
        return error.into();
    };
    anyhow!(error).context(advice)
}

fn row(json: &RawValue) -> anyhow::Result<Vec<String>> {
    let charge: Charge =
        serde_json::from_str(json.get()).context("the node sent something that is no charge")?;
    let units = charge.quotas.iter();
    let units = Vec::from_iter(units.map(|(name, units)| format!("{name}={units}")));
    Ok(vec![
        charge.id,
        charge.at,
        charge.kind,
        or_blank(charge.operation),
        or_blank((!units.is_empty()).then(|| units.join(" "))),
        show_keys(&charge.keys),
        key_pairs(&charge.labels),
    ])
}
