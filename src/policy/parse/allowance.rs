//! Reads a limit's value, which is written alike in a limit, a plan and an account's overrides.

use serde_json::{Map, Value};

use super::value::{count, expected, size_bytes};
use crate::policy::model::limit::{PER_SEAT_FIELDS, UNLIMITED};
use crate::policy::problem::{Fault, closest, quote};
use crate::policy::{Allowance, Kind};

impl Allowance {
    /// Reads a value for a limit of this `kind`. The error names the cause and the likely fix.
    pub fn from_json(value: &Value, kind: &Kind) -> Result<Allowance, String> {
        Allowance::read(value, kind).map_err(|fault| fault.to_string())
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
        let fault = Fault::new(format!("unknown field {}", quote(unknown)));
        return Err(fault.expecting(unknown, &PER_SEAT_FIELDS));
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
