//! How names, choices and durations are written, in a policy and in what is said about one.

use crate::policy::problem::{Fault, quote};

pub const SECOND_MS: u64 = 1000;
pub const MINUTE_MS: u64 = 60 * SECOND_MS;
pub const HOUR_MS: u64 = 60 * MINUTE_MS;
pub const DAY_MS: u64 = 24 * HOUR_MS;
pub const MAX_NAME_BYTES: usize = 128;

/// The words that a field takes, each with its meaning.
pub type Choices<T> = [(&'static str, T)];

pub fn word_for<T: PartialEq>(meaning: T, choices: &Choices<T>) -> &'static str {
    let chosen = choices.iter().find(|(_, candidate)| *candidate == meaning);
    chosen.expect("every meaning has a word").0
}

/// A duration in the largest unit that divides it. One day is `24h`, since it is no calendar day.
pub fn show_duration(duration_ms: u64) -> String {
    let (unit_ms, unit) = match duration_ms {
        0 => (SECOND_MS, "s"),
        DAY_MS => (HOUR_MS, "h"),
        _ => [
            (DAY_MS, "d"),
            (HOUR_MS, "h"),
            (MINUTE_MS, "min"),
            (SECOND_MS, "s"),
        ]
        .into_iter()
        .find(|(unit_ms, _)| duration_ms.is_multiple_of(*unit_ms))
        .unwrap_or((1, "ms")),
    };
    format!("{}{unit}", duration_ms / unit_ms)
}

/// Names go into URLs, headers and metric labels as they are, so they need no escaping in any.
pub fn check_name(name: &str) -> Result<(), Fault> {
    if name.len() > MAX_NAME_BYTES {
        let message = format!(
            "the name {} is longer than {MAX_NAME_BYTES} bytes",
            quote(name)
        );
        return Err(Fault::new(message));
    }
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    if name.starts_with(is_word) && name.chars().all(|c| is_word(c) || "-.:".contains(c)) {
        return Ok(());
    }
    Err(Fault::new(format!("{} cannot be a name", quote(name)))
        .fix("use ASCII letters, digits and `_`, and after the first also `-`, `.` and `:`"))
}
