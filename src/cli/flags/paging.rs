//! The flags of a command that lists a page at a time.

use clap::value_parser;

use crate::cli::output::shell_line;
use crate::client::Page;

const DEFAULT_ROWS: u16 = 20;

#[derive(clap::Args)]
pub struct Paging {
    /// The most rows to list, up to 1000 [default: 20]
    #[arg(long = "limit", value_name = "N", value_parser = value_parser!(u16).range(1..=1000))]
    rows: Option<u16>,
    /// Go on from where an earlier list ended
    #[arg(long, allow_hyphen_values = true)]
    cursor: Option<String>,
}

impl Paging {
    pub fn is_given(&self) -> bool {
        self.rows.is_some() || self.cursor.is_some()
    }

    pub fn page(&self) -> Page<'_> {
        Page {
            rows: self.rows.unwrap_or(DEFAULT_ROWS),
            cursor: self.cursor.as_deref(),
        }
    }
}

/// What ends a list that has a next page.
pub fn more(cursor: Option<&str>) -> String {
    cursor.map_or_else(String::new, |cursor| {
        let flag = shell_line(["--cursor", cursor]);
        format!("\n\nThere are more: raise --limit, or add {flag}")
    })
}
