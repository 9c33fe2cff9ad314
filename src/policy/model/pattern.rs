//! One entry of an operation's descriptor: `key`, `key=value`, or either with `*` wildcards.
//!
//! As in envoyproxy/ratelimit, a key and its value are compared as one text, joined by `_`.

use std::fmt;

use super::words::MAX_NAME_BYTES;
use crate::policy::problem::{Fault, quote};

/// Leaves room for the number that tells two keys of one name apart.
const MAX_STEM_BYTES: usize = MAX_NAME_BYTES - 8;

#[derive(Debug, Clone, PartialEq)]
pub struct Pattern {
    /// The literal texts around the key's wildcards; just one if it has none.
    key: Vec<String>,
    /// The same for the value. With none, any value matches.
    value: Option<Vec<String>>,
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Pattern, Fault> {
        let fault = |cause: &str| Fault::new(format!("the entry {} {cause}", quote(text)));
        let (mut key, mut parts, mut part) = (None, Vec::new(), String::new());
        let mut characters = text.chars();
        while let Some(character) = characters.next() {
            match character {
                '=' if key.is_none() => {
                    parts.push(std::mem::take(&mut part));
                    key = Some(std::mem::take(&mut parts));
                }
                '*' => parts.push(std::mem::take(&mut part)),
                '\\' => match characters.next() {
                    Some(escaped @ ('\\' | '*' | '=' | ' ')) => part.push(escaped),
                    _ => {
                        return Err(fault("has a backslash that escapes nothing")
                            .fix(r"write a literal backslash as `\\`"));
                    }
                },
                // `plan = free` would load, and then never match.
                ' ' if key.is_none() || parts.is_empty() && part.is_empty() => {
                    return Err(fault("has a space in its key, or after the `=`")
                        .fix("remove it, or put a backslash before it if it is meant"));
                }
                _ => part.push(character),
            }
        }
        parts.push(part);
        let (key, value) = match key {
            Some(key) => (key, Some(parts)),
            None => (parts, None),
        };
        if key == [""] {
            return Err(fault("has no key").fix(r#"write "key", "key=value" or "key=prefix*""#));
        }
        Ok(Pattern { key, value })
    }

    /// In envoyproxy/ratelimit every `*` is a wildcard, and an empty value is none.
    pub fn from_envoy(key: &str, value: &str) -> Pattern {
        let split = |text: &str| text.split('*').map(str::to_owned).collect();
        Pattern {
            key: split(key),
            value: (!value.is_empty()).then(|| split(value)),
        }
    }

    /// The texts around the wildcards of the key and the value joined.
    pub fn parts(&self) -> Vec<String> {
        let mut parts = self.key.clone();
        if let Some((first, others)) = self.value.as_ref().and_then(|it| it.split_first()) {
            let last = parts.pop().unwrap_or_default();
            parts.push(join(&last, first));
            parts.extend_from_slice(others);
        }
        parts
    }

    pub fn is_bare(&self) -> bool {
        self.value.is_none()
    }

    pub fn has_key(&self, key: &str) -> bool {
        self.key == [key]
    }

    /// What a matching entry is counted by. Entries that join to one text share a counter.
    pub fn value_of(&self, (key, value): (&str, &str)) -> String {
        if self.has_key(key) {
            return value.to_owned();
        }
        let joined = join(key, value);
        let rest = joined.strip_prefix(&join(&self.key.join("*"), ""));
        rest.unwrap_or(&joined).to_owned()
    }
}

/// As it is written in a policy.
impl fmt::Display for Pattern {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&escape(&self.key, &['\\', '*', '=', ' ']))?;
        let Some(value) = &self.value else {
            return Ok(());
        };
        let value = escape(value, &['\\', '*']);
        let guard = if value.starts_with(' ') { r"\" } else { "" };
        write!(formatter, "={guard}{value}")
    }
}

fn escape(parts: &[String], signs: &[char]) -> String {
    let escape_part = |part: &String| -> String {
        let escaped = |c: char| signs.contains(&c).then_some('\\').into_iter().chain([c]);
        part.chars().flat_map(escaped).collect()
    };
    parts.iter().map(escape_part).collect::<Vec<_>>().join("*")
}

pub fn join(key: &str, value: &str) -> String {
    [key, "_", value].concat()
}

/// Whether `text` is `parts` with any text between them. There are at least two parts.
pub fn matches(parts: &[String], text: &str) -> bool {
    let [first, middle @ .., last] = parts else {
        return false;
    };
    let inner = text.strip_prefix(first.as_str());
    let inner = inner.and_then(|rest| rest.strip_suffix(last.as_str()));
    let after = |rest: &'_ str, part: &String| rest.find(part.as_str()).map(|at| at + part.len());
    let rest = inner.and_then(|inner| {
        (middle.iter()).try_fold(inner, |rest, part| Some(&rest[after(rest, part)?..]))
    });
    rest.is_some()
}

/// The key that each entry fills: its own, made into a name, with a number if that is taken.
pub fn key_names(patterns: &[Pattern]) -> Vec<String> {
    let mut names = Vec::new();
    for pattern in patterns {
        let key = pattern.key.join("*");
        let characters = key.chars().take(MAX_STEM_BYTES).enumerate();
        let stem: String = characters
            .map(|(position, c)| {
                let is_allowed = c.is_ascii_alphanumeric() || position > 0 && "-.:".contains(c);
                if is_allowed { c } else { '_' }
            })
            .collect();
        let numbered = (2..).map(|number| format!("{stem}_{number}"));
        let mut candidates = [stem.clone()].into_iter().chain(numbered);
        let name = candidates.find(|name| !names.contains(name));
        names.extend(name);
    }
    names
}
