//! Reads the text as TOML, and explains the slips that people and their editors put in it.

use toml::de::DeTable;

use crate::policy::problem::{Fault, Report, quote};

/// A longer text is told its first syntax error alone: collecting them all can take 300 times the
/// text's size in memory.
const MAX_RECOVERED_BYTES: usize = 256 << 10;

/// The text's tables, or `None` once its syntax errors are reported.
pub fn read_toml<'a>(report: &mut Report, text: &'a str) -> Option<DeTable<'a>> {
    let mut errors = match DeTable::parse(text) {
        Ok(table) => return Some(table.into_inner()),
        // In UTF-16, every ASCII character has a zero byte.
        Err(_) if text.matches('\0').count() > text.len() / 3 => {
            let fault =
                Fault::new("the text is full of zero bytes, as UTF-16 with no byte-order mark is");
            report.add(0..0, fault.fix("save the file as UTF-8"));
            return None;
        }
        Err(first) if text.len() > MAX_RECOVERED_BYTES => vec![first],
        Err(_) => DeTable::parse_recoverable(text).1,
    };
    errors.sort_by_key(|error| error.span().map(|span| span.start));
    let mut reported_up_to = 0;
    for error in errors {
        let (span, message) = (error.span().unwrap_or(0..0), error.message());
        // The parser's later errors in a line follow from its first.
        if span.start < reported_up_to || report.is_full() {
            continue;
        }
        let (before, after) = text.split_at(text.floor_char_boundary(span.start));
        let line_start = before.rfind('\n').map_or(0, |newline| newline + 1);
        let line_end = before.len() + after.find('\n').unwrap_or(after.len());
        reported_up_to = line_end + 1;

        let fault = Fault::new(format!("not valid TOML: {message}"));
        if message.contains("expected `,`") && before[line_start..].trim().is_empty() {
            // After an open bracket, every line that follows is misread as part of it.
            report.add(
                span,
                fault.fix("an earlier line lacks a closing `]` or `}`, or a comma"),
            );
            break;
        }
        let fault = match text.get(span.clone()) {
            Some(name) if message == "duplicate key" => {
                Fault::new(format!("{} is defined twice", quote(name))).fix("remove or rename one")
            }
            _ => {
                let line = &text[line_start..line_end];
                let fix = pasting_fix(line).or_else(|| likely_fix(message, line));
                Fault { fix, ..fault }
            }
        };
        report.add(span, fault);
    }
    None
}

/// What a line picks up on its way through a web page or a chat, in TOML or in YAML.
pub fn pasting_fix(line: &str) -> Option<String> {
    let code = code_of(line);
    let is_invisible = |c: &char| {
        !c.is_ascii() && c.is_whitespace() || matches!(c, '\u{200b}'..='\u{200f}' | '\u{feff}')
    };
    if let Some(invisible) = code.chars().find(is_invisible) {
        return Some(format!(
            "remove the invisible character U+{:04X}",
            u32::from(invisible)
        ));
    }
    (code.trim().starts_with("```")).then(|| "remove this Markdown fence".to_owned())
}

fn code_of(line: &str) -> &str {
    let line = line.trim_start_matches('\u{feff}');
    line.split_once('#').map_or(line, |(code, _)| code)
}

fn likely_fix(message: &str, line: &str) -> Option<String> {
    let code = code_of(line).trim();
    let value = code.rsplit('=').next()?.trim_matches([' ', '}']);
    let is_numeric = value.starts_with(|c: char| c.is_ascii_digit());
    let fix = if message.starts_with("carriage return") {
        "save the file with LF or CRLF line ends"
    } else if code.contains(['“', '”', '„', '‘', '’']) {
        r#"replace the curly quotes with straight ones, `"`"#
    } else if code.starts_with(['/', ';']) {
        "a comment starts with `#`"
    } else if message.contains("key") && code.contains(": ") {
        "the file is TOML, where a field is written `name = value`"
    } else if is_numeric && value.ends_with(char::is_alphabetic) {
        r#"a duration or a size goes in quotes, as in "60s""#
    } else if is_numeric && value.contains([',', ' ']) {
        "group a number's digits with `_`, as in `20_000`"
    } else if message.contains("expected `inf`") || message.contains("expected `nan`") {
        // The parser takes any bare word that starts like one of these for a float.
        "text goes in quotes"
    } else {
        return None;
    };
    Some(fix.to_owned())
}
