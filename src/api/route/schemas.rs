//! The schemas that utoipa derives from the types, and what a type cannot say: bounds, formats, sets
//! of words, and which fields go together.

use serde_json::{Map, Value, json};
use utoipa::ToSchema;
use utoipa::openapi::{RefOr, Schema};

use crate::api::json::merge;
use crate::ledger::{Action, ChargeKind};
use crate::policy::{
    KINDS, MAX_ACCOUNT_TYPE_BYTES, MAX_COUNT, MAX_KEY_BYTES, MAX_KEYS, MAX_SECRET_BYTES,
    MAX_TTL_MS, MAX_WAIT_MS, MAX_WINDOW_MS,
};
use crate::wire::names::{MAX_ADDRESS_BYTES, MAX_NAME_BYTES};
use crate::wire::{MAX_BAN_MS, MAX_BATCH_CALLS, MAX_LABEL_BYTES, MAX_LABELS};

pub const METHOD_PATTERN: &str = "^[A-Za-z0-9_-]+$";

/// Schemas as utoipa gives them, with their names.
pub type Derived = Vec<(String, RefOr<Schema>)>;

pub fn derive<T: ToSchema>(derived: &mut Derived) {
    derived.push((T::name().into_owned(), T::schema()));
    T::schemas(derived);
}

pub fn reference(section: &str, name: &str) -> Value {
    json!({"$ref": format!("#/components/{section}/{name}")})
}

pub fn named(name: &str) -> Value {
    reference("schemas", name)
}

pub fn short_text() -> Value {
    json!({"type": "string", "maxLength": MAX_KEY_BYTES})
}

pub fn node_name() -> Value {
    json!({"type": "string", "maxLength": MAX_NAME_BYTES, "pattern": "^[.]*[A-Za-z0-9_-][A-Za-z0-9_.-]*$"})
}

/// In a query, a key's value is text.
fn keys(is_query: bool) -> Value {
    let about = format!("Only a `secret` key may have more than {MAX_KEY_BYTES} bytes.");
    let text = json!({"type": "string", "maxLength": MAX_SECRET_BYTES, "description": about});
    let integer = json!({"type": "integer", "minimum": i64::MIN, "maximum": u64::MAX});
    json!({
        "type": "object", "maxProperties": MAX_KEYS, "propertyNames": {"maxLength": MAX_KEY_BYTES},
        "additionalProperties": if is_query { text } else { json!({"anyOf": [text, integer]}) },
    })
}

/// A parameter for each field of `T`, described by its comment.
pub fn in_query<T: ToSchema>() -> Vec<Value> {
    if T::name() == "Keys" {
        return vec![json!({
            "name": "keys", "in": "query", "style": "form", "explode": true,
            "description": "Each key as a parameter of its own.",
            "schema": keys(true), "example": {"account": "acme"},
        })];
    }
    let parameter = |(name, field): (&str, &Value)| {
        let schema = merge(without_null(field), json!({"description": null}));
        json!({"name": name, "in": "query", "description": field["description"], "schema": schema})
    };
    Vec::from_iter(fields(&json!(T::schema())["properties"]).map(parameter))
}

/// More keywords for fields, by their type.
fn narrowings() -> Value {
    let short = json!({"maxLength": MAX_KEY_BYTES});
    let count = json!({"maximum": MAX_COUNT});
    let key = json!({"minLength": 1, "maxLength": MAX_KEY_BYTES});
    let ttl = json!({"minimum": 1, "maximum": MAX_TTL_MS});
    let day = json!({"minimum": 1, "maximum": 31});
    let pattern = r"^\s*([A-Za-z0-9_.-]+|\[[0-9A-Fa-f:.]+\]):[0-9]+\s*$";
    let address = json!({"maxLength": MAX_ADDRESS_BYTES, "pattern": pattern});
    let time = json!({"format": "date-time"});
    let kind = json!({"enum": Vec::from_iter(KINDS.iter().map(|(name, _)| name))});
    let state = json!({"enum": ["open", "confirmed", "released", "expired"]});
    let (counts, label) = (
        json!({"type": ["object", "null"], "additionalProperties": count}),
        json!({"maxLength": MAX_LABEL_BYTES}),
    );
    let text_or_integer =
        json!({"type": ["string", "integer"], "minimum": i64::MIN, "maximum": u64::MAX});
    let label_value = merge(label.clone(), text_or_integer);
    let value = json!({"anyOf": [named("Allowance"), named("ValueByKey")]});
    json!({
        "StatedLimit": {"limit": count, "window_ms": {"minimum": 1, "maximum": MAX_WINDOW_MS}},
        "GrantBody": {
            "id": {"minLength": 1, "maxLength": MAX_LABEL_BYTES}, "name": short, "note": label,
            "units": {"minimum": 1, "maximum": MAX_COUNT}, "priority": {"minimum": i32::MIN, "maximum": i32::MAX},
        },
        "BanBody": {"ttl_ms": {"minimum": 1, "maximum": MAX_BAN_MS}, "note": label},
        "AuditEntry": {"at": time, "action": {"enum": Action::NAMES}},
        "PolicyVersion": {"at": time},
        "OverrideBody": {"limit": named("Allowance")},
        "Override": {"limit": named("Allowance")},
        "Charge": {"at": time, "type": {"enum": ChargeKind::NAMES}},
        "CheckBody": {
            "amounts": counts, "at": time,
            "labels": {"maxProperties": MAX_LABELS, "propertyNames": label, "additionalProperties": label_value},
            "operation": short, "method": {"maxLength": MAX_KEY_BYTES, "pattern": METHOD_PATTERN},
            "path": {"pattern": "^/"}, "cost": count, "size": count, "idempotency_key": key,
            "fingerprint": short, "ttl_ms": ttl, "wait_ms": {"maximum": MAX_WAIT_MS},
        },
        "BatchBody": {"calls": {"maxItems": MAX_BATCH_CALLS}},
        "ConfirmBody": {"units": count, "amounts": counts},
        "ExtendBody": {"ttl_ms": ttl, "units": count, "amounts": counts},
        "AdjustBody": {"name": short, "units": count, "at": time, "idempotency_key": key},
        "AccountBody": {
            "id": short, "plan": short, "seats": count, "time_zone": short, "billing_day": day,
            "type": {"minLength": 1, "maxLength": MAX_ACCOUNT_TYPE_BYTES},
            "overrides": {"additionalProperties": {"anyOf": [value, {"type": "null"}]}}, "usage": counts,
            "scheduled": {"required": ["at"], "minProperties": 2, "properties": {"at": {"type": "string", "format": "date-time"}}},
        },
        "AddBody": {"name": node_name(), "address": address},
        "ReplaceBody": {"address": address},

        "Decision": {"kind": kind, "state": state, "error": {"type": "object"}},
        "LimitState": {"kind": kind},
        "Reservation": {"state": state},
        "Usage": {"kind": kind},
        "Adjusted": {"kind": kind},
        "PastPeriod": {"start": time, "end": time},
        "Account": {"billing_day": day, "overrides": {"additionalProperties": value}},
        "Status": {"role": {"enum": ["leader", "follower", "candidate", "learner", "joining", "forming"]}},
        "Overview": {"at": time, "traffic_from": time},
        "Highlights": {"at": time},
        "Event": {"timestamp": time},
        "EventData": {"locked_until": time},
        "Failure": {"allowed": {"const": false}, "outcome": {"enum": ["not_applied", "unknown"]}},
    })
}

fn unused() -> Value {
    json!({
        "type": "null", "description": "This route has no use for it.",
        "format": null, "minimum": null, "maximum": null,
    })
}

/// Where routes or statuses that share a type use different parts of it: each use, as a patch.
fn variants() -> Value {
    let units = json!({"type": "integer"});
    let unused = unused();
    json!({
        "Decision": {
            "Admission": {
                "description": "A request that may go ahead.",
                "properties": {
                    "allowed": {"const": true},
                    "refused_by": null, "kind": null, "retry_after_ms": null, "error": null,
                },
            },
            "Refusal": {
                "description": "A request that a limit refused.",
                "required": ["refused_by", "kind", "retry_after_ms", "error"],
                "properties": {
                    "allowed": {"const": false},
                    "retry_after_ms": {"type": ["integer", "null"], "minimum": 1, "description": "Null when waiting cannot help."},
                    "reservation": null, "delay_ms": null, "replayed": null, "state": null, "result": null, "uncharged": null,
                },
            },
        },
        "Failure": {"Unavailable": {
            "description": "The node could not decide. After `not_applied` it is safe to ask another.",
            "required": ["allowed", "outcome"],
        }},
        "CheckBody": {"RecordBody": {
            "description": "Work that is done.",
            "properties": {"dry_run": {"const": false}, "wait_ms": {"maximum": 0}},
        }},
        "AdjustBody": {
            "RefundBody": {"description": "Units to give back.", "required": ["units"], "properties": {"units": units}},
            "TopUpBody": {"description": "Units to add.", "required": ["units"], "properties": {"units": units, "at": unused}},
            "ResetBody": {"description": "A counter to clear.", "properties": {"units": unused, "at": unused}},
        },
    })
}

/// A patch for the schemas as wholes. It takes out those to which nothing refers any more.
fn finish() -> Value {
    let (text, none) = (json!({"type": "string"}), json!({"type": "null"}));
    let count = json!({"type": "integer", "minimum": 0, "maximum": MAX_COUNT});
    let bound = merge(count.clone(), json!({"type": ["integer", "null"]}));
    let picks = json!([
        {"required": ["operation"], "properties": {"operation": text, "method": none, "path": none}},
        {"required": ["method", "path"], "properties": {"operation": none, "method": text, "path": text}},
    ]);
    json!({
        "Place": null, "Decision": null, "AdjustBody": null,
        "Keys": keys(false),
        "CheckBody": {"oneOf": picks, "properties": {"at": unused()}},
        "RecordBody": {"oneOf": picks},
        "ValueByKey": {
            "description": "A limit's value for each value of one of its keys.",
            "type": "object", "required": ["by", "values"], "additionalProperties": false,
            "properties": {
                "by": text, "default": named("Allowance"),
                "values": {"type": "object", "additionalProperties": named("Allowance")},
            },
        },
        "Allowance": {"description": "A limit's value.", "anyOf": [
            count,
            {"const": "unlimited"},
            {"type": "string", "pattern": "^[0-9]", "description": "For a size limit only, such as `128KiB`."},
            {
                "type": "object", "required": ["per_seat"], "additionalProperties": false,
                "properties": {"per_seat": count, "min": bound, "max": bound},
            },
        ]},
    })
}

pub fn components(derived: Derived) -> Value {
    let derived = Value::from_iter(derived.into_iter().map(|(name, it)| (name, json!(it))));
    let corrected = fields(&derived).map(|(name, schema)| (name, corrected(schema, &derived)));
    let mut schemas = Value::from_iter(corrected);
    for (name, narrowed) in fields(&narrowings()) {
        for (field, keywords) in fields(narrowed) {
            let schema = &mut schemas[name]["properties"][field];
            assert!(!schema.is_null(), "there is no field {name}.{field}");
            *schema = merge(schema.take(), keywords.clone());
        }
    }
    for (base, variants) in fields(&variants()) {
        for (name, patch) in fields(variants) {
            schemas[name] = extended(schemas[base].clone(), patch.clone());
        }
    }
    let mut schemas = merge(schemas, finish());
    schemas.as_object_mut().map(Map::sort_keys);
    schemas
}

/// Makes one object of utoipa's `allOf` for `serde(flatten)`, which gets an `Option` wrong. An
/// answer's field that may be left out is never null, and a field named `*_at` is a time.
fn corrected(schema: &Value, derived: &Value) -> Value {
    let mut whole = merge(schema.clone(), json!({"allOf": null}));
    for part in list(&schema["allOf"]).iter().rev() {
        let some = without_null(part);
        let name = some["$ref"].as_str().and_then(|it| it.rsplit('/').next());
        let inner = corrected(name.map_or(&some, |name| &derived[name]), derived);
        let required = (some == *part).then_some(&inner["required"]);
        let patch =
            json!({"type": "object", "properties": inner["properties"], "required": required});
        whole = extended(whole, patch);
    }
    // Only a request refuses unknown fields.
    let is_answer = schema["additionalProperties"] != false;
    for (name, field) in fields(&schema["properties"]) {
        if is_answer && !list(&schema["required"]).contains(&name.into()) {
            whole["properties"][name] = without_null(field);
        }
        if name.ends_with("_at") {
            whole["properties"][name]["format"] = "date-time".into();
        }
    }
    whole
}

/// What utoipa's schema for an `Option` allows besides null.
fn without_null(schema: &Value) -> Value {
    let some = list(&schema["oneOf"])
        .iter()
        .find(|it| it["type"] != "null");
    let patch = match (some, schema["type"].get(0)) {
        (Some(some), _) => merge(json!({"oneOf": null}), some.clone()),
        (_, Some(some)) => json!({"type": some, "default": null}),
        _ => json!({}),
    };
    merge(schema.clone(), patch)
}

/// Like [`merge`], except that the patch adds to `required`.
fn extended(schema: Value, mut patch: Value) -> Value {
    let required = [list(&schema["required"]), list(&patch["required"])].concat();
    patch["required"] = json!((!required.is_empty()).then_some(required));
    merge(schema, patch)
}

pub fn fields(object: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let fields = object.as_object().into_iter().flatten();
    fields.map(|(name, value)| (name.as_str(), value))
}

fn list(array: &Value) -> &[Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}
