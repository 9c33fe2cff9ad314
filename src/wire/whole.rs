//! Whole numbers in requests. To JSON Schema `57.0` is an integer, and some languages write it so.

use std::collections::BTreeMap;

use serde::de::{Error, Unexpected};
use serde::{Deserialize, Deserializer};
use serde_json::{Number, Value};

/// From here on, a float stands for more than one integer.
const INEXACT: f64 = (1_u64 << 53) as f64;

fn value(number: &Number) -> Option<u64> {
    let is_whole = |float: &f64| float.fract() == 0.0 && (0.0..INEXACT).contains(float);
    (number.as_u64()).or_else(|| number.as_f64().filter(is_whole).map(|float| float as u64))
}

/// With every whole number in its objects as an integer.
pub fn within(json: Value) -> Value {
    match json {
        Value::Number(number) => value(&number).map_or(number, Number::from).into(),
        Value::Object(fields) => (fields.into_iter())
            .map(|(name, it)| (name, within(it)))
            .collect(),
        other => other,
    }
}

struct Whole(u64);

impl<'de> Deserialize<'de> for Whole {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Whole, D::Error> {
        let number = Number::deserialize(deserializer)?;
        value(&number).map(Whole).ok_or_else(|| {
            let found = number.to_string();
            D::Error::invalid_value(Unexpected::Other(&found), &"a whole number, 0 or more")
        })
    }
}

pub fn required<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    Whole::deserialize(deserializer).map(|whole| whole.0)
}

pub fn optional<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    Ok(Option::<Whole>::deserialize(deserializer)?.map(|whole| whole.0))
}

/// One that may be negative. Only a grant has one, and the Rust client makes none.
#[cfg(feature = "server")]
pub fn signed<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<i32>, D::Error> {
    let read = |number: Number| {
        let fits = |float: &f64| f64::from(*float as i32) == *float;
        let found = number.to_string();
        let fault = || D::Error::invalid_value(Unexpected::Other(&found), &"a 32-bit integer");
        number
            .as_f64()
            .filter(fits)
            .map(|float| float as i32)
            .ok_or_else(fault)
    };
    Option::deserialize(deserializer)?.map(read).transpose()
}

/// An object of them. Null is an empty one.
pub fn by_name<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<BTreeMap<String, u64>, D::Error> {
    let all = Option::<BTreeMap<String, Whole>>::deserialize(deserializer)?;
    Ok(all
        .into_iter()
        .flatten()
        .map(|(name, whole)| (name, whole.0))
        .collect())
}
