//! What `charges` and `audit` share: printing a journal a page at a time, and following it.
//!
//! Every node gives the same lines after a cursor, so a page that fails is simply asked for again.

mod cursor_file;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{anyhow, bail};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use self::cursor_file::CursorFile;
use crate::cli::output::{self, Columns, clean, note, print_line};
use crate::client::{self, Transport};
use crate::wire::Code;

/// Before it asks again, at the end or after a failure.
const PAUSE: Duration = Duration::from_millis(500);
/// Without `--follow`. With the pauses, these outlast an election.
const RETRIES: usize = 10;

pub trait Feed {
    /// What one line is, and several.
    const NOUNS: [&str; 2];
    const HEADER: &[&str];
    /// What to do when a cursor file has fallen behind.
    const IF_TRIMMED: &str;

    async fn page(&self, client: &Transport, after: Option<&str>) -> Result<Page, client::Error>;

    fn row(json: &RawValue) -> anyhow::Result<Vec<String>>;
}

#[derive(Deserialize)]
pub struct Page {
    #[serde(alias = "charges")]
    entries: Vec<Box<RawValue>>,
    next_cursor: String,
    has_more: bool,
}

/// Where to start, and whether to stop.
#[derive(Clone, clap::Args)]
pub struct Place {
    /// Start after the one with this id
    #[arg(long, value_name = "ID", conflicts_with = "cursor_file")]
    pub after: Option<String>,
    /// Start after the cursor in this file, and keep it at what has been printed
    #[arg(long, value_name = "FILE")]
    cursor_file: Option<PathBuf>,
    /// At the end, wait for more
    #[arg(long, short)]
    follow: bool,
}

/// As a table, or else as JSON Lines.
pub async fn print<F: Feed>(
    feed: &F,
    client: &Transport,
    place: &Place,
    as_table: bool,
) -> anyhow::Result<ExitCode> {
    let reader = Reader {
        feed,
        client,
        place,
        as_table,
    };
    let Some(path) = &place.cursor_file else {
        return reader.print(None).await;
    };
    let file = CursorFile::lock(path)?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    // Nothing is awaited between a page and its cursor, so a signal cannot part them.
    tokio::select! {
        printed = reader.print(Some(&file)) => return printed,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    if !place.follow {
        bail!("stopped before the journal's end; run it again to go on");
    }
    Ok(ExitCode::SUCCESS)
}

struct Reader<'a, F> {
    feed: &'a F,
    client: &'a Transport,
    place: &'a Place,
    as_table: bool,
}

impl<F: Feed> Reader<'_, F> {
    async fn print(&self, file: Option<&CursorFile>) -> anyhow::Result<ExitCode> {
        let mut cursor = match file {
            Some(file) => file.read()?,
            None => self.place.after.clone(),
        };
        let mut columns = Columns::new(F::HEADER);
        // The first request is not repeated: a wrong address should not pass for an outage.
        let mut page = self.feed.page(self.client, cursor.as_deref()).await;
        loop {
            let Page {
                entries,
                next_cursor,
                has_more,
            } = page.map_err(|error| explain::<F>(error, file))?;
            let entries = entries.iter().map(Box::as_ref);
            let text = match self.as_table {
                true => columns.lines(entries.map(F::row).collect::<Result<_, _>>()?),
                false => entries.flat_map(|it| [it.get(), "\n"]).collect(),
            };
            match (output::deliver(text.as_bytes())?, file) {
                (false, None) => return Ok(ExitCode::SUCCESS),
                (false, Some(file)) => {
                    bail!("stdout was closed, so {} was not moved on", file.name)
                }
                (true, Some(file)) if cursor.as_ref() != Some(&next_cursor) => {
                    output::sync()?;
                    file.write(&next_cursor, F::NOUNS[1])?;
                }
                (true, _) => {}
            }
            match (has_more, self.place.follow) {
                (true, _) => {}
                (false, true) => sleep(PAUSE).await,
                (false, false) => break,
            }
            page = self.page_patiently(&next_cursor).await;
            cursor = Some(next_cursor);
        }
        if self.as_table && columns.is_empty() {
            print_line(&format!("No {} was found.", F::NOUNS[0]))?;
        }
        Ok(ExitCode::SUCCESS)
    }

    async fn page_patiently(&self, after: &str) -> Result<Page, client::Error> {
        let mut failures = 0;
        loop {
            match self.feed.page(self.client, Some(after)).await {
                Err(error) if !error.is_final() && (self.place.follow || failures < RETRIES) => {
                    if failures == 0 {
                        note(&format!("{}; trying again", clean(&error.to_string())));
                    }
                    failures += 1;
                    sleep(PAUSE).await;
                }
                Ok(page) if failures > 0 => {
                    note(&format!("Going on at {}.", self.client.url()));
                    return Ok(page);
                }
                page => return page,
            }
        }
    }
}

/// Says what to do about a cursor that the journal cannot go on from.
fn explain<F: Feed>(error: client::Error, file: Option<&CursorFile>) -> anyhow::Error {
    let Some(CursorFile { name, .. }) = file else {
        return error.into();
    };
    let (is_about_cursor, noun) = (error.to_string().starts_with("after:"), F::NOUNS[0]);
    let advice = if error.is(Code::JournalTrimmed) && is_about_cursor {
        format!("{name} has fallen behind the journal ({})", F::IF_TRIMMED)
    } else if error.is(Code::ForeignCursor) {
        format!(
            "{name} is not of this journal (check --url; after a restore, put in it the id of the last {noun} that the backup has)"
        )
    } else if error.is(Code::ChargesLost) {
        format!("{name} stands before a gap (to pass it, put in the file the cursor named here)")
    } else if is_about_cursor {
        format!("{name} should hold one {noun}'s id and nothing else")
    } else {
        return error.into();
    };
    anyhow!(error).context(advice)
}
