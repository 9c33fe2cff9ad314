//! A CSV file of accounts, as spreadsheets save it.
//!
//! A slip in a sheet tends to shift or misread many rows. So all of it is judged, against the
//! cluster's policy, before any of it is stored. `grid` finds the cells, `column` says what they mean,
//! and `number` reads the counts.

mod column;
mod grid;
mod number;

use std::collections::HashMap;

use serde_json::{Map, Value, json};

use self::column::{Column, fold};
pub use self::grid::Grid;
use self::grid::Row;
use self::number::DecimalMark;
use crate::policy::{Policy, quote};
use crate::wire::MAX_BODY_BYTES;

/// An account's id, and the fields that are given for it.
pub type Entry = (String, Map<String, Value>);
/// Each with the number of its row.
type Faults = Vec<(usize, String)>;

#[derive(clap::Args)]
pub struct Options {
    /// What begins a fraction, for CSV in which a number such as 1.200 could be read both ways
    #[arg(long, value_name = "MARK")]
    decimal_mark: Option<DecimalMark>,
    /// A column of the CSV to pass over, such as a name or a remark
    #[arg(long, value_name = "HEADING")]
    skip_column: Vec<String>,
}

/// Every account with the number of its row, or else every fault.
pub fn read(
    grid: &Grid,
    options: &Options,
    policy: &Policy,
) -> Result<Vec<(usize, Entry)>, Faults> {
    let columns = read_header(&grid.header, options, policy)?;
    let sheet = Sheet {
        mark: options
            .decimal_mark
            .or_else(|| decimal_mark(grid, &columns)),
        grid,
        columns,
        policy,
    };
    let misplaced = grid.titles.iter().filter(|row| sheet.is_like_account(row));
    let fault = "this looks like an account, but is above the header";
    let mut faults = Vec::from_iter(misplaced.map(|row| (row.number, fault.to_owned())));
    let (mut accounts, mut first_rows) = (Vec::new(), HashMap::new());
    // Files that were joined repeat the header.
    for row in grid.rows.iter().filter(|it| it.cells != grid.header.cells) {
        match sheet.read_row(row) {
            Ok((id, fields)) => match *first_rows.entry(id.clone()).or_insert(row.number) {
                first if first == row.number => accounts.push((row.number, (id, fields))),
                first => faults.push((
                    row.number,
                    format!("the id `{id}` is already in row {first}"),
                )),
            },
            Err(cause) => faults.push((row.number, cause)),
        }
    }
    if faults.is_empty() {
        Ok(accounts)
    } else {
        Err(faults)
    }
}

/// `None` for a column that is skipped, or has no heading.
fn read_header(
    header: &Row,
    options: &Options,
    policy: &Policy,
) -> Result<Vec<Option<Column>>, Faults> {
    let (mut columns, mut faults) = (Vec::new(), Vec::new());
    for heading in &header.cells {
        let is_skipped = options
            .skip_column
            .iter()
            .any(|it| fold(it) == fold(heading));
        let column = (!heading.is_empty() && !is_skipped).then(|| Column::resolve(heading, policy));
        let column = column.transpose().and_then(|column| match column {
            Some(_) if columns.contains(&column) => Err("an earlier column says the same".into()),
            _ => Ok(column),
        });
        columns.push(column.unwrap_or_else(|cause| {
            faults.push((header.number, format!("column {}: {cause}", quote(heading))));
            None
        }));
    }
    if faults.is_empty() {
        Ok(columns)
    } else {
        Err(faults)
    }
}

/// The one that the file's other numbers show, if they agree.
fn decimal_mark(grid: &Grid, columns: &[Option<Column>]) -> Option<DecimalMark> {
    let numbers = || grid.rows.iter().flat_map(|row| number_cells(row, columns));
    let mut shown = numbers().filter_map(DecimalMark::shown_by);
    match shown.next() {
        Some(first) => shown.all(|it| it == first).then_some(first),
        // Where a comma separates cells, it begins no fraction. A point may still be either.
        None if grid.separator == b',' && !numbers().any(|it| it.contains('.')) => {
            Some(DecimalMark::Point)
        }
        None => None,
    }
}

fn number_cells<'a>(row: &'a Row, columns: &'a [Option<Column>]) -> impl Iterator<Item = &'a str> {
    let cells = row.cells.iter().zip(columns);
    let numeric = cells.filter(|it| it.1.as_ref().is_some_and(Column::takes_numbers));
    numeric
        .map(|it| it.0.as_str())
        .filter(|it| number::is_number(it))
}

struct Sheet<'a> {
    grid: &'a Grid,
    columns: Vec<Option<Column>>,
    mark: Option<DecimalMark>,
    policy: &'a Policy,
}

impl Sheet<'_> {
    /// As after a sort that took the header along.
    fn is_like_account(&self, row: &Row) -> bool {
        row.cells.len() == self.columns.len()
            && number_cells(row, &self.columns).next().is_some()
            && self.read_row(row).is_ok()
    }

    fn read_row(&self, row: &Row) -> Result<Entry, String> {
        self.check_shape(row)?;
        let mut account = json!({});
        let cells = row
            .cells
            .iter()
            .zip(&self.columns)
            .zip(&self.grid.header.cells);
        for ((cell, column), heading) in cells {
            if let Some(column) = column.as_ref().filter(|_| !cell.is_empty()) {
                let value = column.read(cell, self.mark, self.policy);
                *column.slot(&mut account) =
                    value.map_err(|cause| format!("column {}: {cause}", quote(heading)))?;
            }
        }
        if account.to_string().len() > MAX_BODY_BYTES {
            return Err(format!("the row is over {MAX_BODY_BYTES} bytes"));
        }
        let mut fields = std::mem::take(account.as_object_mut().expect("it is an object"));
        let Some(Value::String(id)) = fields.remove("id") else {
            return Err("the id is empty".to_owned());
        };
        let is_last = self
            .grid
            .rows
            .last()
            .is_some_and(|it| it.number == row.number);
        let is_total = is_last && ["total", "totals", "grandtotal", "sum"].contains(&&*fold(&id));
        let is_remark = fields.is_empty()
            && self.columns.iter().flatten().count() > 1
            && (id.starts_with('#')
                || is_last && (id.contains(char::is_whitespace) || fold(&id).is_empty()));
        if is_total || is_remark {
            return Err(format!(
                "{} looks like a total or a remark; remove the row, or if it is an account, use `quorate account set`",
                quote(&id)
            ));
        }
        Ok((id, fields))
    }

    /// Finds cells that a separator has pushed out of their columns.
    fn check_shape(&self, row: &Row) -> Result<(), String> {
        let separator = char::from(self.grid.separator).escape_default();
        let fix = format!("a value with `{separator}` in it needs quotes around it");
        let is_unnamed = |index: usize| {
            self.grid
                .header
                .cells
                .get(index)
                .is_none_or(String::is_empty)
        };
        let mut cells = row.cells.iter().enumerate();
        if let Some((index, cell)) = cells.find(|it| !it.1.is_empty() && is_unnamed(it.0)) {
            let (number, cell) = (index + 1, quote(cell));
            return Err(format!(
                "column {number} has no heading, but holds {cell}; {fix}"
            ));
        }
        let (found, wanted) = (row.cells.len(), self.columns.len());
        // Spreadsheets add and drop empty cells at a row's end, so the count alone proves nothing.
        let is_split = |pair: &[String]| {
            let number = pair.join(",");
            pair[1].len() >= 3
                && DecimalMark::shown_by(&number) != Some(DecimalMark::Comma)
                && number::is_number(&number)
        };
        if found > wanted && self.grid.separator == b',' && row.cells.windows(2).any(is_split) {
            return Err(format!(
                "it has {found} cells, and the header {wanted}; {fix}"
            ));
        }
        if found == 1 && wanted > 1 && row.cells[0].contains([',', ';', '\t', '|']) {
            return Err(format!(
                "it has one cell, and the header {wanted} with `{separator}` between them"
            ));
        }
        Ok(())
    }
}
