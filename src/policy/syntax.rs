//! Reads the text as TOML, and explains the slips that editors and word processors put in it.

use toml::de::DeTable;

use super::problem::{Fault, Report, quote};

/// The text's tables, or `None` once its syntax errors are reported.
pub(super) fn read_toml<'a>(report: &mut Report, text: &'a str) -> Option<DeTable<'a>> {
    let (table, errors) = DeTable::parse_recoverable(text);
    if errors.is_empty() {
        return Some(table.into_inner());
    }
    let mut errors: Vec<_> = errors
        .iter()
        .map(|error| (error.span().unwrap_or(0..0), error.message()))
        .collect();
    errors.sort_by_key(|(span, _)| span.start);
    let mut reported_up_to = 0;
    for (span, message) in errors {
        // The parser's later errors in a line follow from its first.
        if span.start < reported_up_to || report.is_full() {
            continue;
        }
        let (before, after) = text.split_at(text.floor_char_boundary(span.start));
        let line_start = before.rfind('\n').map_or(0, |newline| newline + 1);
        let line_end = before.len() + after.find('\n').unwrap_or(after.len());
        reported_up_to = line_end + 1;
        let found = text.get(span.clone()).unwrap_or_default();
        report.add(span, explain(message, &text[line_start..line_end], found));
    }
    None
}

fn explain(message: &str, line: &str, found: &str) -> Fault {
    let fault = Fault::new(format!("not valid TOML: {message}"));
    let is_invisible = |c: &char| {
        !c.is_ascii() && c.is_whitespace() || matches!(c, '\u{200b}'..='\u{200f}' | '\u{feff}')
    };
    let code = line
        .trim_start_matches('\u{feff}')
        .split('#')
        .next()
        .unwrap_or_default();
    if code.contains(['“', '”', '„', '‘', '’']) {
        fault.fix(r#"replace the curly quotes with straight ones (")"#)
    } else if let Some(invisible) = code.chars().find(is_invisible) {
        fault.fix(format!(
            "remove the invisible character U+{:04X}",
            u32::from(invisible)
        ))
    } else if message.starts_with("duplicate key") {
        Fault::new(format!("{} is defined twice", quote(found))).fix("remove or rename one")
    } else if code.trim_start().starts_with(['/', ';']) {
        fault.fix("a comment starts with `#`")
    } else if code.contains(':') && !code.contains(['=', '"']) {
        fault.fix("a policy is TOML, where a field is written `name = value`")
    } else if found.starts_with(|c: char| c.is_ascii_digit())
        && found.ends_with(char::is_alphabetic)
    {
        fault.fix(r#"a duration or a size goes in quotes, as in "60s""#)
    } else {
        fault
    }
}
