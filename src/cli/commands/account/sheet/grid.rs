//! CSV text as rows of cells, and which of them is the header.

use std::cmp::Reverse;

use super::column::Column;
use super::number::is_number;

const SEPARATORS: [u8; 4] = *b",;\t|";
/// How far down the header may be.
const HEADER_WITHIN_ROWS: usize = 50;

pub struct Row {
    /// As a spreadsheet counts them: empty ones too.
    pub number: usize,
    pub cells: Vec<String>,
}

/// It has no empty row.
pub struct Grid {
    pub separator: u8,
    pub titles: Vec<Row>,
    pub header: Row,
    pub rows: Vec<Row>,
}

impl Grid {
    /// The header is the row with an id column and the most other known ones, under any separator.
    /// One such cell among numbers is rather an account whose type is `account`.
    pub fn read(text: &str) -> Option<Grid> {
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let first_line = text.lines().next()?.trim_matches(['\u{feff}', '"']);
        let stated = match first_line.to_ascii_lowercase().as_bytes() {
            [b's', b'e', b'p', b'=', separator, ..] => Some(*separator),
            _ => None,
        };
        let filled = |separator| {
            let after_hint = rows(&text, separator).skip(usize::from(stated.is_some()));
            after_hint.filter(|row| row.cells.iter().any(|cell| !cell.is_empty()))
        };
        let headers = stated.into_iter().chain(SEPARATORS).flat_map(|separator| {
            let first = filled(separator).take(HEADER_WITHIN_ROWS).enumerate();
            first.filter_map(move |(index, row)| {
                let known = Vec::from_iter(row.cells.iter().filter_map(|it| Column::named(it)));
                let has_numbers = row.cells.iter().any(|it| is_number(it));
                (known.contains(&Column::Id) && (known.len() > 1 || !has_numbers)).then_some((
                    known.len(),
                    index,
                    separator,
                ))
            })
        });
        let (_, index, separator) = headers.min_by_key(|it| Reverse(it.0))?;
        let mut rows = filled(separator);
        Some(Grid {
            separator,
            titles: rows.by_ref().take(index).collect(),
            header: rows.next()?,
            rows: rows.collect(),
        })
    }
}

fn rows(text: &str, separator: u8) -> impl Iterator<Item = Row> {
    let reader = csv::ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    let mut number = 0;
    reader.into_byte_records().map(move |record| {
        let record = record.expect("bytes in memory, in rows of any length, are always read");
        // The reader passes over empty lines, and places a record before them.
        let start = record.position().map_or(0, |it| it.byte() as usize);
        let ahead = text.as_bytes()[start..].iter();
        number += 1 + ahead.take_while(|it| **it == b'\n').count();
        let cells = record.iter().map(|it| plain(&String::from_utf8_lossy(it)));
        Row {
            number,
            cells: cells.collect(),
        }
    })
}

/// A cell's text, without the spaces around it and what only keeps it text in a spreadsheet.
fn plain(cell: &str) -> String {
    let text = cell.trim_matches(|c: char| c.is_whitespace() || "\u{feff}\u{200b}".contains(c));
    // `="007"` keeps leading zeros, and after `, ` the reader has not seen that a field is quoted.
    let quoted = text
        .strip_prefix('=')
        .or((!cell.starts_with('"')).then_some(text));
    if let Some(inner) = quoted.and_then(|it| it.strip_prefix('"')?.strip_suffix('"')) {
        return inner.replace("\"\"", "\"");
    }
    let guarded = text
        .strip_prefix('\'')
        .filter(|it| it.starts_with(['=', '+', '-', '@']));
    guarded.unwrap_or(text).to_owned()
}
