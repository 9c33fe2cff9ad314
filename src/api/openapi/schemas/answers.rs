//! The formats and words of answers, and which of their fields go together.

use serde_json::{Value, json};

use super::{Types, named, time};
use crate::api::openapi::webhooks::KINDS;

pub fn narrow(types: &mut Types) {
    let fields = types
        .0
        .values_mut()
        .filter_map(|it| it.get_mut("properties"));
    for (name, field) in fields.filter_map(Value::as_object_mut).flatten() {
        if name.ends_with("_at") {
            field["format"] = "date-time".into();
        }
    }
    types.narrow(
        &[
            "PastPeriod.start",
            "PastPeriod.end",
            "Overview.at",
            "Overview.traffic_from",
            "Highlights.at",
            "Event.timestamp",
            "EventData.locked_until",
        ],
        time(),
    );
    types.narrow(
        &["Decision.kind", "Usage.kind", "Adjusted.kind"],
        json!({"enum": ["rate", "quota", "concurrency", "lockout", "size"]}),
    );
    types.narrow(
        &["Decision.state", "Reservation.state"],
        json!({"enum": ["open", "confirmed", "released", "expired"]}),
    );
    types.narrow(
        &["Status.role"],
        json!({"enum": ["leader", "follower", "candidate", "learner", "joining", "forming"]}),
    );
    types.narrow(
        &["Event.type"],
        json!({"enum": KINDS.map(|(kind, _)| kind)}),
    );
    types.narrow(
        &["Failure.outcome"],
        json!({"enum": ["not_applied", "unknown"]}),
    );
    types.narrow(&["Failure.allowed"], json!({"const": false}));
    types.narrow(&["Decision.error"], json!({"type": "object"}));
    types.narrow(
        &["Account.overrides"],
        json!({"additionalProperties": named("Allowance")}),
    );
}

/// The status tells which fields an answer has.
pub fn add_variants(types: &mut Types) {
    let of_refusals = ["refused_by", "kind", "retry_after_ms", "error"];
    let of_admissions = ["reservation", "delay_ms", "replayed", "state", "result"];
    types.vary("Decision", "Admission", "A request that may go ahead.", &[]);
    types.vary(
        "Decision",
        "Refusal",
        "A request that a limit refused.",
        &of_refusals,
    );
    types.0.remove("Decision");
    for (name, allowed, absent) in [
        ("Admission", true, &of_refusals[..]),
        ("Refusal", false, &of_admissions[..]),
    ] {
        let fields = &mut types.get(name)["properties"];
        fields["allowed"]["const"] = allowed.into();
        let fields = fields.as_object_mut().expect("a decision has fields");
        fields.retain(|field, _| !absent.contains(&field.as_str()));
    }
    types.narrow(
        &["Refusal.retry_after_ms"],
        json!({"type": ["integer", "null"], "minimum": 1, "description": "Null when waiting cannot help."}),
    );

    let about = "The node could not decide. After `not_applied` it is safe to ask another.";
    types.vary("Failure", "Unavailable", about, &["allowed", "outcome"]);
    let for_gateways = json!({
        "description": "A limit's error object, or a failure's `code` and `message`.",
        "type": "object", "required": ["error"], "properties": {"error": {"type": "object"}},
    });
    types.0.insert("GatewayRefusal".to_owned(), for_gateways);
}
