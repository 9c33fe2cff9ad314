//! Corrections to what utoipa makes of `Option` and `serde(flatten)`.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{PREFIX, Types, list, overlay, require};

pub fn correct(types: &mut Types) {
    // Only a request refuses unknown fields.
    let is_answer = |schema: &Value| schema["additionalProperties"] != false;
    for schema in types.0.values_mut().filter(|schema| is_answer(schema)) {
        leave_out_nulls(schema);
    }
    let derived = types.0.clone();
    for schema in types.0.values_mut() {
        *schema = flatten(schema, &derived);
    }
    types.0.remove("Place");
}

/// What utoipa's schema for an `Option` allows besides null.
fn without_null(schema: &Value) -> Value {
    let mut plain = schema.clone();
    if let Some(some) = list(&schema["oneOf"]).find(|it| it["type"] != "null") {
        plain.as_object_mut().and_then(|it| it.remove("oneOf"));
        overlay(&mut plain, some.clone());
    } else if let Some(some) = list(&schema["type"]).find(|it| *it != "null") {
        plain["type"] = some.clone();
    }
    plain
}

/// An answer's field that may be left out is left out in place of being null.
fn leave_out_nulls(schema: &mut Value) {
    if let Some(Value::Array(parts)) = schema.get_mut("allOf") {
        parts.iter_mut().for_each(leave_out_nulls);
    }
    let required: Vec<_> = list(&schema["required"]).cloned().collect();
    if let Some(Value::Object(fields)) = schema.get_mut("properties") {
        for (name, field) in fields {
            if !required.contains(&json!(name)) {
                *field = without_null(field);
            }
        }
    }
}

/// One object in place of utoipa's `allOf` for `serde(flatten)`, which gets an `Option` wrong.
fn flatten(schema: &Value, derived: &BTreeMap<String, Value>) -> Value {
    let Some(parts) = schema["allOf"].as_array() else {
        return schema.clone();
    };
    let mut whole = json!({"type": "object", "properties": {}});
    if let Some(description) = schema.get("description") {
        whole["description"] = description.clone();
    }
    for part in parts.iter().rev() {
        let some = without_null(part);
        let name = some["$ref"].as_str().and_then(|it| it.strip_prefix(PREFIX));
        let inner = flatten(name.map_or(&some, |name| &derived[name]), derived);
        overlay(&mut whole["properties"], inner["properties"].clone());
        if some == *part {
            require(&mut whole, list(&inner["required"]).cloned());
        }
    }
    whole
}
