//! A file of accounts: JSON Lines, a JSON array, or the indented objects that `jq` prints.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::sheet::Entry;
use crate::policy::MAX_COUNT;
use crate::wire::{AccountBody, MAX_BODY_BYTES};

const EXPECTED: &str = r#"expected one JSON object on each line, such as {"id": "acme"}"#;

/// An [`AccountBody`] whose id is required, and whose numbers are as exports write them.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line {
    id: Value,
    plan: Option<String>,
    seats: Option<Value>,
    #[serde(rename = "type")]
    account_type: Option<String>,
    overrides: Option<Map<String, Value>>,
    time_zone: Option<String>,
    billing_day: Option<Value>,
    scheduled: Option<Map<String, Value>>,
    usage: Option<Map<String, Value>>,
}

/// Each account's text, and the number of the line where it starts. `None` if the file is not JSON at all.
pub fn entries(text: &str) -> Result<Option<Vec<(usize, &str)>>, String> {
    // Files that were joined have a byte-order mark at the start of any line.
    let lines = text.lines().map(|line| line.trim_start_matches('\u{feff}'));
    let lines = (1..).zip(lines).filter(|(_, line)| !line.trim().is_empty());
    let text = text.trim_start_matches('\u{feff}');
    let objects: serde_json::Result<Vec<&RawValue>> = match lines.clone().next() {
        None => return Ok(Some(Vec::new())),
        Some((_, first)) if first.trim() == "{" => serde_json::Deserializer::from_str(text)
            .into_iter()
            .collect(),
        _ if is_array(text.trim()) => serde_json::from_str(text),
        _ if lines.clone().any(|(_, line)| line.trim().starts_with('{')) => {
            return Ok(Some(lines.collect()));
        }
        _ => return Ok(None),
    };
    let objects = objects.map_err(|error| format!("is not valid JSON: {error}"))?;
    let (mut number, mut counted) = (1, 0);
    let numbered = objects.into_iter().map(RawValue::get).map(|object| {
        let start = object.as_ptr().addr() - text.as_ptr().addr();
        number += text[counted..start].matches('\n').count();
        counted = start;
        (number, object)
    });
    Ok(Some(numbered.collect()))
}

/// One that was cut off counts too, so that the error says so.
fn is_array(text: &str) -> bool {
    let rest = text.strip_prefix('[').map(str::trim_start);
    rest.is_some_and(|rest| rest.starts_with('{') || rest.ends_with(']'))
}

/// The account's id, and the fields that the text names, with any `null`.
pub fn read_entry(text: &str) -> Result<Entry, String> {
    if !text.trim_start().starts_with('{') {
        return Err(EXPECTED.to_owned());
    }
    if text.len() > MAX_BODY_BYTES {
        return Err(format!("the line is over {MAX_BODY_BYTES} bytes"));
    }
    let mut json = serde_json::Deserializer::from_str(text);
    let line: Line = serde_path_to_error::deserialize(&mut json).map_err(|error| {
        let cause = without_line(error.inner());
        match error.path().iter().next() {
            Some(_) if error.inner().is_data() => format!("`{}`: {cause}", error.path()),
            _ => cause,
        }
    })?;
    json.end().map_err(|error| {
        let column = error.column();
        format!("more follows the object, at column {column}; end each one with a line feed")
    })?;
    let id = match line.id {
        Value::String(id) if id.is_empty() => return Err("`id` is empty".to_owned()),
        Value::String(id) => id,
        Value::Number(id) if !id.is_f64() => id.to_string(),
        other => whole_number(&other)
            .ok_or("`id` must be a string or a 64-bit integer")?
            .to_string(),
    };
    let count = |field: &str, value: Option<Value>| {
        let fault = |value| format!("`{field}`: expected a whole number, found {value}");
        let read = |value| whole_number(&value).ok_or_else(|| fault(value));
        value.map(read).transpose()
    };
    let mut overrides = line.overrides;
    overrides
        .iter_mut()
        .flat_map(Map::values_mut)
        .for_each(respell_numbers);
    let mut scheduled = line.scheduled;
    (scheduled.iter_mut().flatten())
        .filter(|it| ["seats", "billing_day", "overrides"].contains(&it.0.as_str()))
        .for_each(|it| respell_numbers(it.1));
    let mut usage = BTreeMap::new();
    for (limit, units) in line
        .usage
        .into_iter()
        .flatten()
        .filter(|it| !it.1.is_null())
    {
        let units = count(&format!("usage.{limit}"), Some(units))?;
        usage.extend(units.map(|units| (limit, units)));
    }
    let account = AccountBody {
        id: None,
        plan: line.plan,
        seats: count("seats", line.seats)?,
        account_type: line.account_type,
        overrides,
        time_zone: line.time_zone,
        billing_day: count("billing_day", line.billing_day)?,
        scheduled,
        usage,
    };
    let mut named: Map<String, Value> =
        serde_json::from_str(text).map_err(|it| without_line(&it))?;
    named.remove("id");
    let mut account = json!(account);
    for (name, value) in &mut named {
        *value = account[name].take();
    }
    Ok((id, named))
}

/// A data frame exports 12 as `12.0`, and a converted CSV as `"12"`.
fn whole_number(value: &Value) -> Option<u64> {
    if let Value::String(text) = value {
        return text.parse().ok();
    }
    let is_exact = |it: &f64| it.fract() == 0.0 && (0.0..=MAX_COUNT as f64).contains(it);
    let from_float = || value.as_f64().filter(is_exact).map(|it| it as u64);
    value.as_u64().or_else(from_float)
}

fn respell_numbers(value: &mut Value) {
    if let Value::Object(fields) = value {
        fields.values_mut().for_each(respell_numbers);
    } else if let Some(number) = whole_number(value) {
        *value = number.into();
    }
}

/// The parser sees one line, so to it every error is on line 1.
fn without_line(error: &serde_json::Error) -> String {
    let message = error.to_string();
    let (cause, _) = message.rsplit_once(" at line ").unwrap_or((&message, ""));
    if error.is_data() {
        return cause.to_owned();
    }
    format!("not valid JSON: {cause} at column {}", error.column())
}
