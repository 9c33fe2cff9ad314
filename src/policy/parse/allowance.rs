//! Reads a limit's value, which is written alike in a limit, a plan and an account's overrides.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::value::{count, expected, name, size_bytes};
use crate::policy::model::allowance::{BY_KEY_FIELDS, PER_SEAT_FIELDS, UNLIMITED};
use crate::policy::problem::{Fault, closest, quote};
use crate::policy::{Allowance, ByKey, Kind, Limit, LimitValue, Policy};

const MAX_VALUES: usize = 1000;

impl LimitValue {
    /// Reads a value for this limit of the policy. The error names the cause and the likely fix.
    pub fn from_json(value: &Value, limit: &Limit, policy: &Policy) -> Result<LimitValue, String> {
        LimitValue::read(value, &limit.kind, &limit.per, policy).map_err(|fault| fault.to_string())
    }

    /// Only the policy's keys need have been read.
    pub(super) fn read(
        value: &Value,
        kind: &Kind,
        per: &[String],
        policy: &Policy,
    ) -> Result<LimitValue, Fault> {
        let has = |field: &&str| value.get(field).is_some_and(|it| !it.is_null());
        let Some(fields) = value.as_object().filter(|_| BY_KEY_FIELDS.iter().any(has)) else {
            return Allowance::read(value, kind).map(LimitValue::Plain);
        };
        check_fields(fields, &BY_KEY_FIELDS)?;
        let require = |field: &str| {
            let example =
                r#"write it like { by = "model", values = { large = 40 }, default = 200 }"#;
            (fields.get(field))
                .ok_or_else(|| Fault::new(format!("`{field}` is missing")).fix(example))
        };
        let by = name(require("by")?).map_err(|fault| fault.about("by"))?;
        if !per.contains(&by) {
            return Err(
                Fault::new(format!("`by`: the limit does not count by {}", quote(&by)))
                    .fix("add it to the limit's `per`, so that each of its values has a counter")
                    .suggest(closest(&by, per.iter().map(String::as_str))),
            );
        }
        let rule = policy.key(&by);
        if rule.secret || rule.is_sealed {
            return Err(Fault::new(format!(
                "`by`: {} is a secret, and `values` would show it",
                quote(&by)
            ))
            .fix("give its counter a value with `quorate override set`"));
        }
        let written = require("values")?;
        let written =
            (written.as_object()).ok_or_else(|| expected("a table", written).about("values"))?;
        if written.len() > MAX_VALUES {
            return Err(
                Fault::new(format!("`values` has more than {MAX_VALUES} entries"))
                    .fix("give single counters a value with `quorate override set`"),
            );
        }
        let mut values = BTreeMap::new();
        for (raw, value) in written.iter().filter(|it| !it.1.is_null()) {
            let about = |fault: Fault| fault.about(raw).about("values");
            let key = rule
                .canonical(raw)
                .map_err(|why| about(Fault::new(why.to_string())))?;
            let allowance = Allowance::read(value, kind).map_err(about)?;
            if values.insert(key.into_owned(), allowance).is_some() {
                return Err(about(Fault::new("is another spelling of an earlier value")));
            }
        }
        let default = fields.get("default").filter(|it| !it.is_null());
        let default = default.map(|it| Allowance::read(it, kind)).transpose();
        let default = default.map_err(|fault| fault.about("default"))?;
        Ok(LimitValue::ByKey(Arc::new(ByKey {
            by,
            values,
            default,
        })))
    }
}

pub(super) fn check_fields(
    fields: &Map<String, Value>,
    known: &[&'static str],
) -> Result<(), Fault> {
    let mut names = fields.iter().filter(|it| !it.1.is_null()).map(|it| it.0);
    match names.find(|field| !known.contains(&field.as_str())) {
        Some(unknown) => {
            Err(Fault::new(format!("unknown field {}", quote(unknown))).expecting(unknown, known))
        }
        None => Ok(()),
    }
}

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
    check_fields(fields, &PER_SEAT_FIELDS)?;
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
