//! What a column's heading means, and what its cells may hold under the cluster's policy.

use serde_json::Value;

use super::number::{self, DecimalMark};
use crate::cli::flags::values;
use crate::ledger::limit_index;
use crate::policy::{
    self, ACCOUNT_KEY, LimitValue, MAX_ACCOUNT_TYPE_BYTES, MAX_KEY_BYTES, Policy, closest, quote,
};

/// The first six are the API's names. The others are as people head the same columns.
const FIELDS: [(&str, Column); 9] = [
    ("id", Column::Id),
    ("plan", Column::Plan),
    ("seats", Column::Seats),
    ("type", Column::Type),
    ("time_zone", Column::TimeZone),
    ("billing_day", Column::BillingDay),
    ("account", Column::Id),
    ("account_id", Column::Id),
    ("account_type", Column::Type),
];

#[derive(Clone, PartialEq)]
pub enum Column {
    Id,
    Plan,
    Seats,
    Type,
    TimeZone,
    BillingDay,
    /// With the limit's name.
    Usage(String),
    Override(String),
}

/// Without letter case, spaces and punctuation.
pub fn fold(text: &str) -> String {
    let letters = text.chars().filter(|c| c.is_alphanumeric());
    letters.flat_map(char::to_lowercase).collect()
}

/// The name that `text` is, or else the only one that it is another spelling of.
fn respell<'a>(text: &'a str, names: impl Iterator<Item = &'a str>) -> &'a str {
    let folded = fold(text);
    match Vec::from_iter(names.filter(|name| fold(name) == folded))[..] {
        [name] => name,
        _ => text,
    }
}

fn suggestion(closest: Option<&str>) -> String {
    closest.map_or_else(String::new, |it| format!("; did you mean `{it}`?"))
}

impl Column {
    /// What it is by its heading alone. A limit's name is as it was written.
    pub fn named(heading: &str) -> Option<Column> {
        let folded = fold(heading);
        if let Some((_, column)) = FIELDS.iter().find(|it| fold(it.0) == folded) {
            return Some(column.clone());
        }
        let (group, limit) = heading.split_once(|c: char| !c.is_alphanumeric())?;
        let limit = limit.trim_start_matches([' ', '.']).to_owned();
        match fold(group).as_str() {
            "usage" => Some(Column::Usage(limit)),
            "override" | "overrides" => Some(Column::Override(limit)),
            _ => None,
        }
    }

    pub fn resolve(heading: &str, policy: &Policy) -> Result<Column, String> {
        let limit = |name: &str| {
            let name = respell(name, policy.limits.iter().map(|it| &*it.name));
            let index = limit_index(policy, name).map_err(|why| why.to_string())?;
            Ok::<_, String>(&policy.limits[index])
        };
        match Column::named(heading) {
            Some(Column::Usage(name)) => match limit(&name)? {
                it if it.quota().is_some() && it.per == [ACCOUNT_KEY] => {
                    Ok(Column::Usage(it.name.to_string()))
                }
                _ => Err("only a quota that counts by `account` alone takes usage".to_owned()),
            },
            Some(Column::Override(name)) => Ok(Column::Override(limit(&name)?.name.to_string())),
            Some(column) => Ok(column),
            None => Err(format!(
                "the columns are id, plan, seats, type, time_zone, billing_day, usage.LIMIT and overrides.LIMIT, and --skip-column passes over any other{}",
                suggestion(closest(heading, FIELDS.iter().map(|it| it.0)))
            )),
        }
    }

    pub fn takes_numbers(&self) -> bool {
        !matches!(
            self,
            Column::Id | Column::Plan | Column::Type | Column::TimeZone
        )
    }

    /// The place of its value in an account.
    pub fn slot<'a>(&self, account: &'a mut Value) -> &'a mut Value {
        match self {
            Column::Usage(limit) => &mut account["usage"][limit],
            Column::Override(limit) => &mut account["overrides"][limit],
            field => {
                let named = FIELDS.iter().find(|it| it.1 == *field);
                &mut account[named.expect("each has a name").0]
            }
        }
    }

    /// Refuses what the cluster would, so that a file can be judged before any of it is stored.
    pub fn read(
        &self,
        cell: &str,
        mark: Option<DecimalMark>,
        policy: &Policy,
    ) -> Result<Value, String> {
        if cell.contains('\n') {
            return Err("it holds a line break; is a quote left open?".to_owned());
        }
        if cell.contains(char::is_control) {
            return Err(format!("{} holds a control character", quote(cell)));
        }
        match self {
            Column::Id => read_id(cell, policy).map(Value::from),
            Column::Plan => {
                let plans = || policy.plans.keys().map(String::as_str);
                let plan = respell(cell, plans());
                if policy.plans.contains_key(plan) {
                    return Ok(plan.into());
                }
                let suggestion = suggestion(closest(cell, plans()));
                Err(format!(
                    "the policy has no plan {}{suggestion}",
                    quote(cell)
                ))
            }
            Column::Type if cell.len() > MAX_ACCOUNT_TYPE_BYTES => {
                Err(format!("is over {MAX_ACCOUNT_TYPE_BYTES} bytes"))
            }
            Column::Type => Ok(cell.into()),
            Column::TimeZone => Ok(policy::time_zone(cell)?.iana_name().unwrap_or(cell).into()),
            Column::Seats | Column::Usage(_) => number::read(cell, mark).map(Value::from),
            Column::BillingDay => match number::read(cell, mark)? {
                day @ 1..=31 => Ok(day.into()),
                day => Err(format!("must be from 1 to 31, not {day}")),
            },
            Column::Override(name) => {
                let value = match cell {
                    _ if number::is_number(cell) => number::read(cell, mark)?.into(),
                    _ if cell.eq_ignore_ascii_case("unlimited") => "unlimited".into(),
                    _ => values::limit_value(cell),
                };
                let index = limit_index(policy, name).map_err(|why| why.to_string())?;
                LimitValue::from_json(&value, &policy.limits[index], policy).map(|it| it.to_json())
            }
        }
    }
}

fn read_id(cell: &str, policy: &Policy) -> Result<String, String> {
    let shown = quote(cell);
    let has_zero_fraction = (cell.rsplit_once('.')).is_some_and(|it| ["0", "00"].contains(&it.1));
    let is_formatted = has_zero_fraction
        || cell.to_uppercase().contains("E+")
        || cell.contains([',', ' ', '\u{a0}', '\u{202f}']);
    if number::is_number(cell) && is_formatted {
        return Err(format!(
            "{shown} looks like an id that was formatted as a number; format the column as text"
        ));
    }
    if cell.len() > MAX_KEY_BYTES {
        return Err(format!("is over {MAX_KEY_BYTES} bytes"));
    }
    if [".", ".."].contains(&cell) {
        return Err(format!("{shown} cannot be a name"));
    }
    Ok(policy.key(ACCOUNT_KEY).canonical(cell)?.into_owned())
}
