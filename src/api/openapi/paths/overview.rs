//! The page, and what it polls.

use serde_json::json;

use super::Operation;
use crate::api::openapi::examples;
use crate::api::overview::{Highlights, Outline, Overview, Usages};

pub fn operations() -> Vec<Operation> {
    let read = |route, id, summary| Operation::new(route, id, summary).for_admins();
    let cluster = json!({
        "node": "n1", "at": examples::NOW, "leader": "n1", "format": {"active": 2, "newest": 2, "held_by": []}, "traffic_from": "2027-01-10T09:15:41.000Z",
        "members": [{
            "name": "n1", "address": "127.0.0.1:7500", "voter": true, "lag": 0,
            "version": env!("CARGO_PKG_VERSION"), "newest_format": 2,
            "report": {
                "role": "leader", "has_quorum": true, "term": 1, "applied_index": 812,
                "admitted": [4, 6, 0], "refused": [0, 1, 3],
            },
        }],
    });
    let highlights = json!({
        "at": examples::NOW, "nearest": [examples::counter()], "refusing": [],
        "reservations": [examples::open_reservation()],
        "totals": {"from_80": 0, "from_95": 0, "refusing": 0, "reservations": 1},
    });
    let usages = json!({
        "account": {"plan": "pro", "seats": 5, "overridden": []}, "usages": [examples::rate_usage(), examples::raised_usage()],
    });
    let outline = json!({
        "version": 1, "secret_keys": [], "text": examples::POLICY,
        "operations": [{"name": "export", "cost": 250, "limits": ["burst", "monthly"]}],
        "limits": [{
            "name": "burst", "kind": "rate", "limit": 10, "per": ["account"], "window_ms": 10_000,
            "period": null, "optional": false, "shadow": false, "delays": false, "unshared": false,
        }],
    });
    vec![
        Operation::new("GET /ui", "get_page", "Open the page").gives_text(
            "text/html",
            "It asks for a token itself, and loads its other files from under `/ui/`.",
            "<!doctype html>",
        ),
        read("GET /v1/overview", "get_overview", "Survey the members")
            .gives::<Overview>("With or without a quorum.", cluster)
            .fails(&["overloaded", "shutting_down"]),
        read(
            "GET /v1/overview/highlights",
            "get_highlights",
            "List what is nearly spent, refusing or held",
        )
        .gives::<Highlights>("Three lists.", highlights)
        .needs_quorum(),
        read(
            "GET /v1/overview/usage",
            "get_usages",
            "Read every counter of some keys",
        )
        .by_keys()
        .gives::<Usages>("The counters.", usages)
        .needs_quorum(),
        read(
            "GET /v1/overview/policy",
            "get_outline",
            "Read the policy in outline",
        )
        .gives::<Outline>("With or without a quorum.", outline),
    ]
}
