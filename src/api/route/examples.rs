//! Answers as `quorate dev` gives them, for the account `acme`.

use serde_json::{Value, json};

use crate::api::json::merge;
use crate::wire::{Code, EventKind};

pub const POLICY: &str = include_str!("../../../cluster/policies/dev.toml");
pub const REQUEST_ID: &str = "req_01MAQGYJ00HFKGNYVMGS8R61K2";
pub const RESERVATION_ID: &str = "rsv_01MAQGYJ0FDBVK4QNEG5QQCT7Z";
pub const CHARGE_ID: &str = "chg_000000000000032c5f0c1d9be2a47386";
pub const MONTH_END: &str = "2027-02-01T00:00:00+00:00";
pub const NOW: &str = "2027-01-10T09:15:44.015Z";
const WINDOW_END: &str = "2027-01-10T09:15:54.015Z";
pub const EXPIRY: &str = "2027-01-10T09:16:44.015Z";

/// As the ledger's own answer.
pub fn placed(answer: Value) -> Value {
    let place = json!({"log_index": 812, "log_offset": 0, "decided_at": NOW});
    merge(answer, place)
}

fn limits(requests: u64, units: u64) -> Value {
    json!([
        {"name": "burst", "kind": "rate", "limit": 10, "remaining": 10 - requests, "used": requests, "reset_at": WINDOW_END},
        {"name": "monthly", "kind": "quota", "limit": 1000, "remaining": 1000 - units, "used": units, "reset_at": MONTH_END},
    ])
}

pub fn admission(operation: &str, cost: u64) -> Value {
    placed(json!({
        "allowed": true, "request_id": REQUEST_ID, "decided": "leader",
        "operation": operation, "cost": cost, "limits": limits(1, cost),
    }))
}

pub fn reserved() -> Value {
    let reservation = json!({"reservation": {"id": RESERVATION_ID, "expires_at": EXPIRY}});
    merge(admission("export", 250), reservation)
}

pub fn rate_error() -> Value {
    json!({"code": "rate_limited", "message": "Over the rate limit of 10/10s. Retry in 8 s."})
}

pub fn refusal() -> Value {
    json!({
        "allowed": false, "request_id": REQUEST_ID, "decided": "local", "operation": "search", "cost": 1,
        "refused_by": "burst", "kind": "rate", "retry_after_ms": 7250,
        "limits": limits(10, 10), "error": rate_error(),
    })
}

pub fn ended(state: &str, units: u64) -> Value {
    placed(json!({"id": RESERVATION_ID, "state": state, "units": units}))
}

pub fn open_reservation() -> Value {
    json!({
        "id": RESERVATION_ID, "state": "open", "units": 250, "expires_at": EXPIRY,
        "operation": "export", "keys": {"account": "acme"},
    })
}

pub fn counter() -> Value {
    json!({
        "name": "monthly", "kind": "quota", "keys": {"account": "acme"}, "limit": 1000,
        "used": 451, "confirmed": 201, "reserved": 250, "remaining": 549, "reset_at": MONTH_END, "grants": [],
    })
}

pub fn usage() -> Value {
    let december = json!({
        "start": "2026-12-01T00:00:00+00:00", "end": "2027-01-01T00:00:00+00:00",
        "limit": 1000, "used": 870, "confirmed": 870, "reserved": 0,
    });
    let past = json!({"history": [december], "history_from": "2025-12-01T00:00:00+00:00"});
    merge(counter(), past)
}

pub fn raised_usage() -> Value {
    let raised = json!({"top_up": 500, "limit": 1500, "remaining": 1049});
    merge(usage(), raised)
}

pub fn rate_usage() -> Value {
    json!({
        "name": "burst", "kind": "rate", "keys": {"account": "acme"}, "limit": 10,
        "used": 0, "confirmed": 0, "reserved": 0, "remaining": 10, "reset_at": WINDOW_END, "history": [],
    })
}

pub fn adjusted(usage: Value, units: u64) -> Value {
    placed(merge(usage, json!({"units": units})))
}

pub fn charge() -> Value {
    json!({
        "id": CHARGE_ID, "at": NOW, "type": "check", "operation": "search", "request_id": REQUEST_ID,
        "keys": {"account": "acme"}, "labels": {}, "quotas": {"monthly": 1}, "log_index": 812, "decided_at": NOW,
    })
}

pub fn account(overrides: Value) -> Value {
    json!({
        "id": "acme", "plan": "pro", "seats": 5, "type": "account", "overrides": overrides,
        "time_zone": "Asia/Tokyo", "billing_day": null,
    })
}

pub fn members() -> Value {
    let member = |number: u16| {
        json!({
            "name": format!("n{number}"), "address": format!("127.0.0.1:{}", 7499 + number),
            "voter": true, "reachable": true, "lag": 0, "version": env!("CARGO_PKG_VERSION"),
            "newest_format": 2,
        })
    };
    json!({"leader": "n1", "members": [member(1), member(2), member(3)]})
}

pub fn status() -> Value {
    let status = json!({
        "node": "n1", "role": "leader", "has_quorum": true, "cluster_id": "5f0c1d9be2a47386",
        "version": env!("CARGO_PKG_VERSION"), "term": 1, "applied_index": 812,
        "checkpoint_index": 0, "purged_index": 0, "policy_version": 1,
        "format": {"active": 2, "newest": 2, "held_by": []},
        "token": {"name": "anonymous", "role": "admin"},
        "journal": {"enabled": true, "charges": 812, "bytes": 96_400, "max_bytes": 4_u64 << 30, "oldest_at": NOW, "missing_bytes": 0},
        "records": {
            "total": 5, "max": 20_000_000, "counters": 2, "accounts": 1,
            "open_reservations": 1, "ended_reservations": 1, "idempotency_keys": 0,
            "bytes": 1180, "max_bytes": 4_u64 << 30,
            "largest": [{"keys": {"account": "acme"}, "tag": "9f3c61d2", "records": 4, "bytes": 930, "cap": "max_bytes", "percent": 0}],
        },
    });
    merge(status, members())
}

pub fn event(kind: &EventKind) -> Value {
    let keys = json!({"account": "acme"});
    let quota = |used: u64| json!({"name": "monthly", "keys": keys, "limit": 1000, "used": used, "remaining": 1000 - used, "reset_at": MONTH_END});
    let data = match kind {
        EventKind::Warning => merge(quota(801), json!({"threshold": 80})),
        EventKind::Exhausted => quota(1000),
        EventKind::Expiring => json!({
            "name": "monthly", "keys": keys, "limit": 5000, "used": 3800, "remaining": 1200,
            "grant": "pay_1042", "expires_at": "2027-01-13T09:15:44.015Z",
        }),
        EventKind::Locked => json!({"name": "logins", "keys": keys, "locked_until": EXPIRY}),
    };
    json!({"type": kind, "timestamp": NOW, "data": data})
}

pub fn failure(code: Code) -> Value {
    let error = json!({"code": code.name(), "message": code.meaning()});
    let more = match code {
        Code::InvalidPolicy => json!({"error": {"problems": [
            {"line": 3, "column": 1, "message": "unknown field `limt`", "fix": "did you mean `limit`?"},
        ]}}),
        Code::WouldDropCounters => {
            json!({"error": {"drops": [{"limit": "monthly", "counters": 12}]}})
        }
        _ if code.status() == 503 => json!({"allowed": false, "outcome": "not_applied"}),
        _ => json!({}),
    };
    merge(json!({"request_id": REQUEST_ID, "error": error}), more)
}
