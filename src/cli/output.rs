//! What the commands print. Text from users or from a node is cleaned before it reaches a terminal.

use std::collections::BTreeSet;
use std::env;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;

use anyhow::Context;
use clap::builder::styling::{AnsiColor, Style};
use comfy_table::{Table, presets};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::Value;

use crate::policy::{Problems, closest};
use crate::wire::Keys;

pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
/// Stands in a cell that has no value.
pub const BLANK: &str = "-";

/// A reader that has gone, as `head` does, changes neither what a command does nor its exit code.
pub fn print(text: &str) -> anyhow::Result<()> {
    deliver(text.as_bytes()).map(drop)
}

/// For a command that prints without end: `false` once its reader has gone.
pub fn deliver(bytes: &[u8]) -> anyhow::Result<bool> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context("cannot write to stdout"),
    }
}

/// If stdout is a file, makes what was printed outlast a power cut.
pub fn sync() -> anyhow::Result<()> {
    let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    if stdout.metadata()?.is_file() {
        stdout.sync_data().context("cannot write to stdout")?;
    }
    Ok(())
}

pub fn print_line(text: &str) -> anyhow::Result<()> {
    print(&format!("{text}\n"))
}

/// Writes a line to stderr. A failure there has nowhere to be told.
pub fn note(text: &str) {
    let _ = io::stderr().write_all(format!("{text}\n").as_bytes());
}

/// Warns if `name` is none of the policy's `known` names for such a `thing`.
pub fn note_unknown(thing: &str, name: &str, known: &BTreeSet<&str>) {
    if known.contains(name) {
        return;
    }
    let mut warning = format!("warning: the policy has no {thing} `{name}`");
    let nearest = closest(name, known.iter().copied());
    warning.extend(nearest.map(|it| format!("; did you mean `{it}`?")));
    note(&clean(&warning));
}

/// Asks at a terminal. Anywhere else the answer is no.
pub fn is_confirmed() -> io::Result<bool> {
    let mut answer = String::new();
    if io::stdin().is_terminal() {
        note("Type `yes` to go ahead:");
        io::stdin().read_line(&mut answer)?;
    }
    Ok(answer.trim().eq_ignore_ascii_case("yes"))
}

/// Shows each problem on stderr, under its line of `text`.
pub fn note_problems(file_name: &str, text: &str, problems: &Problems) {
    if !problems.0.is_empty() {
        note(&(problems.render(file_name, text, stderr_has_color()) + "\n"));
    }
}

/// A bar on stderr that counts `things`, and is gone once it is dropped.
pub fn progress_bar(things: &str) -> anyhow::Result<ProgressBar> {
    let template = format!("{{wide_bar}} {{pos}}/{{len}} {things}, {{eta}} left");
    let bar = ProgressBar::no_length().with_style(ProgressStyle::with_template(&template)?);
    Ok(bar.with_finish(ProgressFinish::AndClear))
}

pub fn stderr_has_color() -> bool {
    has_color(&io::stderr())
}

pub fn stdout_has_color() -> bool {
    has_color(&io::stdout())
}

fn has_color(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Styles text that is bound for stdout.
pub fn paint(text: &str, style: Style) -> String {
    styled(text, style, stdout_has_color())
}

pub fn styled(text: &str, style: Style, color: bool) -> String {
    let style = if color { style } else { Style::new() };
    format!("{style}{text}{style:#}")
}

/// Spells out each character that would move the cursor, start an escape or reorder a line.
pub fn clean(text: &str) -> String {
    let mut cleaned = String::with_capacity(text.len());
    for character in text.chars() {
        let reorders = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || reorders {
            cleaned.extend(character.escape_default());
        } else {
            cleaned.push(character);
        }
    }
    cleaned
}

/// Aligned columns with no borders, so that `grep` and `awk` work on them.
pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    if !header.is_empty() {
        table.set_header(header);
    }
    for row in rows {
        table.add_row(row.iter().map(|cell| clean(cell)));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// A table that is printed in parts. A column widens when a later part needs it to.
pub struct Columns {
    /// Until it is printed, with the first rows.
    header: Option<Vec<String>>,
    widths: Vec<usize>,
}

impl Columns {
    pub fn new(header: &[&str]) -> Columns {
        Columns {
            header: Some(header.iter().map(|it| it.to_string()).collect()),
            widths: vec![0; header.len()],
        }
    }

    pub fn is_empty(&self) -> bool {
        self.header.is_some()
    }

    pub fn lines(&mut self, mut rows: Vec<Vec<String>>) -> String {
        if let Some(header) = self.header.take_if(|_| !rows.is_empty()) {
            rows.insert(0, header);
        }
        for row in &mut rows {
            for (cell, width) in row.iter_mut().zip(&mut self.widths) {
                *cell = clean(cell);
                *width = cell.chars().count().max(*width);
            }
        }
        let line = |row: &Vec<String>| {
            let cells = row.iter().zip(&self.widths);
            // `format!` takes no width over 65,535.
            let padded = |(cell, width): (&String, &usize)| {
                cell.clone() + &" ".repeat(width + 2 - cell.chars().count())
            };
            let line = String::from_iter(cells.map(padded));
            format!("{}\n", line.trim_end())
        };
        rows.iter().map(line).collect()
    }
}

/// One labelled value on each line.
pub fn fields<'a>(fields: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let row = |(label, value): (&str, String)| vec![label.to_owned(), value];
    table(&[], fields.into_iter().map(row))
}

pub fn or_blank(value: Option<impl ToString>) -> String {
    value.map_or(BLANK.to_owned(), |value| value.to_string())
}

pub fn or_unlimited(count: Option<u64>) -> String {
    count.map_or("unlimited".to_owned(), |count| count.to_string())
}

pub fn or_never(time: Option<&String>) -> String {
    time.map_or("never", String::as_str).to_owned()
}

/// A limit's value or an account's field, as the commands take it.
pub fn show_value(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}

/// For a value that would push the rest of its line out of sight.
pub fn shorten(mut text: String) -> String {
    const MAX_CHARS: usize = 60;
    if let Some((end, _)) = text.char_indices().nth(MAX_CHARS) {
        text.replace_range(end.., "...");
    }
    text
}

/// Keys as the commands take them.
pub fn show_keys(keys: &Keys) -> String {
    or_blank((!keys.0.is_empty()).then(|| key_pairs(keys)))
}

/// The same, but empty where there are none.
pub fn key_pairs(keys: &Keys) -> String {
    let pairs = keys.0.iter().map(|(name, value)| format!("{name}={value}"));
    Vec::from_iter(pairs).join(" ")
}

/// From a second up it is rounded up to whole seconds, so waiting for that long is enough.
pub fn show_duration(duration_ms: u64) -> String {
    if duration_ms < 1000 {
        return format!("{duration_ms}ms");
    }
    let seconds = duration_ms.div_ceil(1000);
    let parts = [
        (seconds / 86_400, "d"),
        (seconds / 3600 % 24, "h"),
        (seconds / 60 % 60, "m"),
        (seconds % 60, "s"),
    ];
    let parts = parts.iter().filter(|(count, _)| *count > 0);
    let parts = parts.map(|(count, unit)| format!("{count}{unit}"));
    parts.collect::<Vec<_>>().join(" ")
}

/// A number and its noun: "1 limit", "2 limits".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A line that a shell reads as exactly these words.
pub fn shell_line<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    let quote = |word: &str| {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:=,@".contains(c);
        if !word.is_empty() && word.chars().all(is_plain) {
            return word.to_owned();
        }
        format!("'{}'", clean(word).replace('\'', r"'\''"))
    };
    words.into_iter().map(quote).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_never_shown_shorter_than_it_is() {
        let shown = [999, 1001, 59_001, 90_061_000].map(show_duration);
        assert_eq!(shown, ["999ms", "2s", "1m", "1d 1h 1m 1s"]);
    }

    #[test]
    fn a_shell_reads_each_word_as_text() {
        let line = shell_line(["n1=a:1,b", "", "it's $HOME; `id`"]);
        assert_eq!(line, r"n1=a:1,b '' 'it'\''s $HOME; `id`'");
    }
}
