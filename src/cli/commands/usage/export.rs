//! `quorate usage LIMIT --from --to`: a row for each counter and period of a quota.

use anyhow::{Context, ensure};

use crate::cli::failure::misuse;
use crate::cli::flags::connection::Connection;
use crate::cli::output::{
    self, Columns, clean, counted, note, or_blank, or_unlimited, print, print_line, show_keys,
};
use crate::client::Download;
use crate::wire::ExportRow;

const HEADER: [&str; 8] = [
    "KEYS",
    "FROM",
    "UNTIL",
    "CONFIRMED",
    "OF",
    "GRANTED",
    "RESERVED",
    "FINAL",
];
/// Ends what was printed of an export that failed, so that a saved file shows it too.
const CUT_SHORT: &str = "INCOMPLETE: the export was cut short";

#[derive(clap::Args)]
#[group(id = "export", conflicts_with_all = ["keys", "key", "spent", "reservations", "rows", "cursor"])]
pub struct Args {
    /// Export the periods that start then or later. A date, such as 2026-12-01, is in each period's own zone
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// Export the periods that start before this
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
    /// Export in this format; with no range, all periods that are kept [default: table, or with --json, jsonl]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Table,
    Csv,
    #[value(alias = "json")]
    Jsonl,
}

impl Args {
    pub fn is_given(&self) -> bool {
        self.from.is_some() || self.to.is_some() || self.format.is_some()
    }

    pub async fn run(&self, name: &str, connection: &Connection) -> anyhow::Result<()> {
        let format = match (self.format, connection.json) {
            (None | Some(Format::Jsonl), true) => Format::Jsonl,
            (Some(_), true) => return Err(misuse("--json goes only with --format jsonl")),
            (format, false) => format.unwrap_or(Format::Table),
        };
        let query = [
            ("from", self.from.as_deref()),
            ("to", self.to.as_deref()),
            ("format", (format == Format::Csv).then_some("csv")),
        ];
        let download = connection.client()?.export(name, &query).await?;
        let mut export = Export {
            format,
            open: 0,
            csv_header: None,
            table: Vec::new(),
        };
        match export.read(download).await {
            Ok(true) => {}
            Ok(false) => return Ok(()),
            Err(error) => {
                if format != Format::Table && !connection.json {
                    let _ = print_line(CUT_SHORT);
                }
                return Err(error.context("the export was cut short; run it again"));
            }
        }
        if format == Format::Table {
            print(&table(name, export.table))?;
        }
        if export.open > 0 {
            note(&format!(
                "Not final: {}, whose period is open or has a reservation that can still be confirmed.",
                counted(export.open, "row")
            ));
        }
        Ok(())
    }
}

struct Export {
    format: Format,
    /// How many rows are not final.
    open: usize,
    csv_header: Option<csv::ByteRecord>,
    /// Only a table waits for the end, since it is sorted.
    table: Vec<ExportRow>,
}

impl Export {
    /// Passes on only whole rows. `false` if stdout's reader has gone.
    async fn read(&mut self, mut download: Download) -> anyhow::Result<bool> {
        let mut pending = Vec::new();
        while let Some(bytes) = download.next().await? {
            pending.extend_from_slice(&bytes);
            let rest = pending.split_off(whole_rows(&pending, self.format));
            match self.format {
                Format::Csv => self.note_csv(&pending)?,
                _ => self.note_json(&pending)?,
            }
            if self.format != Format::Table && !output::deliver(&pending)? {
                return Ok(false);
            }
            pending = rest;
        }
        ensure!(pending.is_empty(), "it ends inside a row");
        Ok(true)
    }

    fn note_json(&mut self, rows: &[u8]) -> anyhow::Result<()> {
        for row in serde_json::Deserializer::from_slice(rows).into_iter() {
            let row: ExportRow = row.context("the node sent something that is no row")?;
            self.open += usize::from(!row.is_final);
            self.table
                .extend((self.format == Format::Table).then_some(row));
        }
        Ok(())
    }

    fn note_csv(&mut self, rows: &[u8]) -> anyhow::Result<()> {
        let mut reader = csv::ReaderBuilder::new()
            .has_headers(false)
            .from_reader(rows);
        for row in reader.byte_records() {
            let row = row?;
            let Some(header) = &self.csv_header else {
                self.csv_header = Some(row);
                continue;
            };
            // The keys come first, and one of them may have the same name.
            let cell = header.iter().zip(&row).rfind(|it| it.0 == b"final");
            self.open += usize::from(cell.is_some_and(|it| it.1 == b"false"));
        }
        Ok(())
    }
}

/// Where the last whole row ends. In CSV, a line feed between quotes ends none.
fn whole_rows(bytes: &[u8], format: Format) -> usize {
    let (mut end, mut is_quoted) = (0, false);
    for (index, byte) in bytes.iter().enumerate() {
        match byte {
            b'"' if format == Format::Csv => is_quoted = !is_quoted,
            b'\n' if !is_quoted => end = index + 1,
            _ => {}
        }
    }
    end
}

fn table(name: &str, mut rows: Vec<ExportRow>) -> String {
    if rows.is_empty() {
        return format!("No counter of {} was used in those periods.\n", clean(name));
    }
    rows.sort_by(|a, b| (&a.keys.0, &a.start).cmp(&(&b.keys.0, &b.start)));
    let cells = |row: ExportRow| {
        vec![
            show_keys(&row.keys),
            or_blank(row.start),
            or_blank(row.end),
            row.confirmed.to_string(),
            or_unlimited(row.limit),
            row.granted.to_string(),
            row.reserved.to_string(),
            if row.is_final { "yes" } else { "no" }.to_owned(),
        ]
    };
    Columns::new(&HEADER).lines(rows.into_iter().map(cells).collect())
}
