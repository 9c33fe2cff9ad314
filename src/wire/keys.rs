//! A JSON object of keys, whose values are strings or integers.

use std::fmt;

use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Names and values, as written. An integer is the same key as its decimal text.
#[derive(Debug, Clone, Default, PartialEq)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema), schema(value_type = Object))]
pub struct Keys(pub Vec<(String, String)>);

impl Serialize for Keys {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

impl<'de> Deserialize<'de> for Keys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Keys, D::Error> {
        deserializer.deserialize_any(Keys::default())
    }
}

impl<'de> Visitor<'de> for Keys {
    type Value = Keys;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object of key names and values")
    }

    /// The usual message would quote the text, which may hold a secret.
    fn visit_str<E: de::Error>(self, _: &str) -> Result<Keys, E> {
        Err(E::invalid_type(de::Unexpected::Other("string"), &self))
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Keys, A::Error> {
        while let Some((name, KeyValue(value))) = map.next_entry()? {
            self.0.push((name, value));
        }
        Ok(self)
    }
}

struct KeyValue(String);

impl<'de> Deserialize<'de> for KeyValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<KeyValue, D::Error> {
        // The message must not quote the value, which may be a secret.
        match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => Ok(KeyValue(text)),
            serde_json::Value::Number(number) if !number.is_f64() => {
                Ok(KeyValue(number.to_string()))
            }
            _ => Err(de::Error::custom("expected a string or a 64-bit integer")),
        }
    }
}
