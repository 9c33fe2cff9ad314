//! What a node says about itself, and backups.

use serde_json::json;

use super::Operation;
use crate::api::openapi::examples;
use crate::wire;

pub fn operations() -> Vec<Operation> {
    let digest = json!({"digest": "8c1f5a0e7b3d49c2a6e0f4d81b97c35a", "applied_index": 812});
    vec![
        Operation::new("GET /v1/status", "get_status", "Read the status")
            .for_callers()
            .gives::<wire::Status>("With or without a quorum.", examples::status()),
        Operation::new("GET /v1/digest", "get_digest", "Hash this node's ledger")
            .for_admins()
            .gives::<wire::Digest>("With or without a quorum.", digest)
            .fails(&["overloaded", "shutting_down"]),
        Operation::new("GET /v1/backup", "get_backup", "Take a backup")
            .for_admins()
            .answers(
                200,
                "All that was decided before the call, for `quorate restore`.",
            )
            .with_body(200, "application/octet-stream", json!({}), None)
            .needs_quorum(),
        Operation::new("GET /healthz", "get_health", "See that the process serves").gives_text(
            "text/plain",
            "It does.",
            "ok\n",
        ),
        Operation::new(
            "GET /readyz",
            "get_readiness",
            "See that the node can decide",
        )
        .gives_text("text/plain", "It can.", "ready\n")
        .fails(&["no_quorum", "shutting_down"]),
        Operation::new("GET /metrics", "get_metrics", "Read the metrics").gives_text(
            "text/plain",
            "Prometheus text.",
            "quorate_member_up{member=\"n2\"} 1\n",
        ),
        Operation::new("GET /openapi.json", "get_openapi", "Read this description")
            .answers(200, "OpenAPI 3.1.")
            .with_body(200, "application/json", json!({"type": "object"}), None),
    ]
}
