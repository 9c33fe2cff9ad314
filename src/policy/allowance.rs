//! The written forms of a limit's value, the same in a limit, a plan and an account's overrides.

use std::fmt;

use serde_json::{Map, Value, json};

use super::problem::{Fault, one_of, quote};
use super::suggest::closest;
use super::value::{count, expected, size_bytes};
use super::{Allowance, Kind};

const UNLIMITED: &str = "unlimited";
const PER_SEAT_FIELDS: [&str; 3] = ["per_seat", "min", "max"];

impl Allowance {
    /// Reads a value for a limit of this `kind`. The error names the cause and the likely fix.
    pub fn from_json(value: &Value, kind: &Kind) -> Result<Allowance, String> {
        Allowance::read(value, kind).map_err(|fault| fault.to_string())
    }

    pub fn to_json(self) -> Value {
        match self {
            Allowance::Unlimited => json!(UNLIMITED),
            Allowance::Exactly(count) => json!(count),
            Allowance::PerSeat { per_seat, min, max } => PER_SEAT_FIELDS
                .into_iter()
                .zip([Some(per_seat), min, max])
                .filter_map(|(field, count)| Some((field, count?)))
                .collect(),
        }
    }

    pub(super) fn read(value: &Value, kind: &Kind) -> Result<Allowance, Fault> {
        let unreadable = || expected(r#"a number, "unlimited" or { per_seat, min, max }"#, value);
        match (value, kind) {
            (Value::String(text), _) if text == UNLIMITED => Ok(Allowance::Unlimited),
            (Value::String(text), _) if closest(text, [UNLIMITED]).is_some() => {
                Err(unreadable().suggest(Some(UNLIMITED)))
            }
            (Value::Object(_), Kind::Size | Kind::Lockout(_)) => Err(Fault::new(format!(
                "a {} limit does not grow with seats",
                kind.name()
            ))
            .fix(r#"write a number or "unlimited""#)),
            (Value::Object(fields), _) => read_per_seat(fields),
            (Value::Number(number), _) if number.as_i64() == Some(-1) => {
                Err(Fault::new("cannot be negative").fix(r#"for no limit, write "unlimited""#))
            }
            (Value::Number(_) | Value::String(_), Kind::Size) => {
                size_bytes(value).map(Allowance::Exactly)
            }
            (Value::String(text), Kind::Rate(_)) if text.contains('/') => {
                Err(unreadable().fix("write the number alone, and the time as the `window`"))
            }
            (Value::String(text), _) if text.trim().parse::<u64>().is_err() => Err(unreadable()),
            (Value::Number(_) | Value::String(_), _) => count(value).map(Allowance::Exactly),
            _ => Err(unreadable()),
        }
    }
}

fn read_per_seat(fields: &Map<String, Value>) -> Result<Allowance, Fault> {
    if let Some(unknown) = fields
        .keys()
        .find(|field| !PER_SEAT_FIELDS.contains(&field.as_str()))
    {
        return Err(Fault::new(format!("unknown field {}", quote(unknown)))
            .fix(format!("expected {}", one_of(PER_SEAT_FIELDS)))
            .suggest(closest(unknown, PER_SEAT_FIELDS)));
    }
    let read = |field: &str| {
        let given = fields.get(field).filter(|value| !value.is_null());
        given
            .map(count)
            .transpose()
            .map_err(|fault| fault.about(field))
    };
    match (read("per_seat")?, read("min")?, read("max")?) {
        (None, ..) => Err(Fault::new("`per_seat` is missing")
            .fix("add it, or write a plain number in place of the table")),
        (_, Some(min), Some(max)) if min > max => Err(Fault::new(format!(
            "`min` ({min}) is more than `max` ({max})"
        ))),
        (Some(per_seat), min, max) => Ok(Allowance::PerSeat { per_seat, min, max }),
    }
}

/// As it is written in a policy, less the quotes.
impl fmt::Display for Allowance {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Allowance::Unlimited => formatter.write_str(UNLIMITED),
            Allowance::Exactly(count) => write!(formatter, "{count}"),
            Allowance::PerSeat { per_seat, min, max } => {
                write!(formatter, "{{ per_seat = {per_seat}")?;
                min.iter()
                    .try_for_each(|min| write!(formatter, ", min = {min}"))?;
                max.iter()
                    .try_for_each(|max| write!(formatter, ", max = {max}"))?;
                formatter.write_str(" }")
            }
        }
    }
}
