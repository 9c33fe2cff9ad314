//! The bounds of requests, and which of their fields go together.

use serde_json::{Value, json};

use super::{METHOD_PATTERN, Types, count, key_value, keys, named, node_name, overlay};
use crate::policy::{MAX_ACCOUNT_TYPE_BYTES, MAX_COUNT, MAX_KEY_BYTES, MAX_TTL_MS, MAX_WAIT_MS};
use crate::wire::names::MAX_ADDRESS_BYTES;

pub fn narrow(types: &mut Types) {
    let integer = json!({"type": "integer", "minimum": i64::MIN, "maximum": u64::MAX});
    let value = json!({"anyOf": [key_value(), integer]});
    overlay(types.get("Keys"), keys(value));
    types.narrow(
        &[
            "CheckBody.operation",
            "CheckBody.method",
            "CheckBody.fingerprint",
            "AdjustBody.name",
            "AccountBody.id",
            "AccountBody.plan",
            "AccountBody.time_zone",
        ],
        json!({"maxLength": MAX_KEY_BYTES}),
    );
    types.narrow(
        &["CheckBody.idempotency_key", "AdjustBody.idempotency_key"],
        json!({"minLength": 1, "maxLength": MAX_KEY_BYTES}),
    );
    types.narrow(
        &[
            "CheckBody.cost",
            "CheckBody.size",
            "ConfirmBody.units",
            "AdjustBody.units",
            "AccountBody.seats",
        ],
        json!({"maximum": MAX_COUNT}),
    );
    types.narrow(
        &["CheckBody.ttl_ms", "ExtendBody.ttl_ms"],
        json!({"minimum": 1, "maximum": MAX_TTL_MS}),
    );
    types.narrow(&["CheckBody.wait_ms"], json!({"maximum": MAX_WAIT_MS}));
    types.narrow(&["CheckBody.method"], json!({"pattern": METHOD_PATTERN}));
    types.narrow(&["CheckBody.path"], json!({"pattern": "^/"}));
    let (text, none) = (json!({"type": "string"}), json!({"type": "null"}));
    types.get("CheckBody")["oneOf"] = json!([
        {"required": ["operation"], "properties": {"operation": text, "method": none, "path": none}},
        {"required": ["method", "path"], "properties": {"operation": none, "method": text, "path": text}},
    ]);

    types.narrow(&["AdjustBody.at"], json!({"format": "date-time"}));
    types.narrow(
        &["AccountBody.type"],
        json!({"minLength": 1, "maxLength": MAX_ACCOUNT_TYPE_BYTES}),
    );
    types.narrow(
        &["AccountBody.billing_day", "Account.billing_day"],
        json!({"minimum": 1, "maximum": 31}),
    );
    let override_or_none = json!({"anyOf": [named("Allowance"), none]});
    types.narrow(
        &["AccountBody.overrides"],
        json!({"additionalProperties": override_or_none}),
    );
    types.0.insert("Allowance".to_owned(), allowance());

    types.narrow(&["AddBody.name"], node_name());
    let pattern = r"^\s*([A-Za-z0-9_.-]+|\[[0-9A-Fa-f:.]+\]):[0-9]+\s*$";
    types.narrow(
        &["AddBody.address", "ReplaceBody.address"],
        json!({"maxLength": MAX_ADDRESS_BYTES, "pattern": pattern}),
    );
}

fn allowance() -> Value {
    let bound = json!({"type": ["integer", "null"], "minimum": 0, "maximum": MAX_COUNT});
    json!({
        "description": "A limit's value.",
        "anyOf": [
            count(),
            {"const": "unlimited"},
            {"type": "string", "pattern": "^[0-9]", "description": "For a size limit only, such as `128KiB`."},
            {
                "type": "object", "required": ["per_seat"], "additionalProperties": false,
                "properties": {"per_seat": count(), "min": bound, "max": bound},
            },
        ],
    })
}

/// Routes that share a Rust type take different parts of it.
pub fn add_variants(types: &mut Types) {
    types.vary(
        "AdjustBody",
        "RefundBody",
        "Units to give back.",
        &["units"],
    );
    types.vary("AdjustBody", "TopUpBody", "Units to add.", &["units"]);
    types.vary("AdjustBody", "ResetBody", "A counter to clear.", &[]);
    types.0.remove("AdjustBody");
    types.narrow(&["RefundBody.units", "TopUpBody.units"], count());
    let unused = json!({"type": "null", "description": "This route has no use for it."});
    for (name, field) in [
        ("TopUpBody", "at"),
        ("ResetBody", "at"),
        ("ResetBody", "units"),
    ] {
        types.get(name)["properties"][field] = unused.clone();
    }

    let about = "A JSON merge patch of an account, in which null unsets a field.";
    types.vary("AccountBody", "AccountPatch", about, &[]);
    let mut part = allowance();
    let per_seat = &mut part["anyOf"][2];
    per_seat["required"] = json!([]);
    let part_or_none = json!({"anyOf": [part, {"type": "null"}]});
    types.narrow(
        &["AccountPatch.overrides"],
        json!({"additionalProperties": part_or_none}),
    );
}
