//! The derived schemas, narrowed by what the Rust types cannot say: bounds, formats, sets of words,
//! and which fields go together.

mod answers;
mod derived;
mod requests;

use std::collections::BTreeMap;

use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::policy::{MAX_COUNT, MAX_KEY_BYTES, MAX_KEYS, MAX_SECRET_BYTES};
use crate::wire::names::MAX_NAME_BYTES;

pub const METHOD_PATTERN: &str = "^[A-Za-z0-9_-]+$";
const PREFIX: &str = "#/components/schemas/";

/// Derived schemas, by name.
#[derive(Default)]
pub struct Types(BTreeMap<String, Value>);

impl Types {
    /// Adds `T` and all that it holds.
    pub fn add<T: ToSchema>(&mut self) {
        let mut found = vec![(T::name().into_owned(), T::schema())];
        T::schemas(&mut found);
        let found = found.into_iter();
        self.0.extend(found.map(|(name, it)| (name, json!(it))));
    }

    pub fn extend(&mut self, other: Types) {
        self.0.extend(other.0);
    }

    fn get(&mut self, name: &str) -> &mut Value {
        let found = self.0.get_mut(name);
        found.unwrap_or_else(|| panic!("no route uses the type {name}"))
    }

    /// Adds keywords to fields, each named as `Type.field`.
    fn narrow(&mut self, fields: &[&str], keywords: Value) {
        for field in fields {
            let (name, property) = field.split_once('.').expect("a type and a field");
            let schema = self.get(name)["properties"].get_mut(property);
            let schema = schema.unwrap_or_else(|| panic!("there is no field {field}"));
            overlay(schema, keywords.clone());
        }
    }

    /// Copies a schema under another name, with more fields required.
    fn vary(&mut self, name: &str, variant: &str, about: &str, required: &[&str]) {
        let mut schema = self.get(name).clone();
        schema["description"] = about.into();
        require(&mut schema, required.iter().map(|field| json!(field)));
        self.0.insert(variant.to_owned(), schema);
    }
}

pub fn named(name: &str) -> Value {
    json!({"$ref": format!("{PREFIX}{name}")})
}

pub fn time() -> Value {
    json!({"type": "string", "format": "date-time"})
}

pub fn count() -> Value {
    json!({"type": "integer", "minimum": 0, "maximum": MAX_COUNT})
}

pub fn short_text() -> Value {
    json!({"type": "string", "maxLength": MAX_KEY_BYTES})
}

pub fn key_value() -> Value {
    let description = format!("Only a `secret` key may have more than {MAX_KEY_BYTES} bytes.");
    json!({"type": "string", "maxLength": MAX_SECRET_BYTES, "description": description})
}

pub fn node_name() -> Value {
    let pattern = "^[.]*[A-Za-z0-9_-][A-Za-z0-9_.-]*$";
    json!({"type": "string", "maxLength": MAX_NAME_BYTES, "pattern": pattern})
}

pub fn keys(value: Value) -> Value {
    json!({
        "type": "object", "maxProperties": MAX_KEYS,
        "propertyNames": {"maxLength": MAX_KEY_BYTES}, "additionalProperties": value,
    })
}

pub fn components(mut types: Types) -> Value {
    derived::correct(&mut types);
    requests::narrow(&mut types);
    requests::add_variants(&mut types);
    answers::narrow(&mut types);
    answers::add_variants(&mut types);
    json!(types.0)
}

fn overlay(schema: &mut Value, mut keywords: Value) {
    let keywords = keywords.as_object_mut().expect("keywords are an object");
    schema
        .as_object_mut()
        .expect("so is a schema")
        .append(keywords);
}

fn require(schema: &mut Value, fields: impl Iterator<Item = Value>) {
    let required: Vec<_> = list(&schema["required"]).cloned().chain(fields).collect();
    if !required.is_empty() {
        schema["required"] = required.into();
    }
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
