//! Checks and reserves.

use serde_json::json;

use super::{Operation, REFUSALS, REFUSED};
use crate::api::openapi::examples;
use crate::api::openapi::headers::STANDING;
use crate::wire;

pub fn operations() -> Vec<Operation> {
    let request = |operation| json!({"operation": operation, "keys": {"account": "acme"}});
    let decision = |operation: Operation, name, admission| {
        let operation = operation
            .for_callers()
            .takes::<wire::CheckBody>(request(name))
            .gives_as::<wire::Decision>(200, "Admission", "Admitted.", admission)
            .with_headers(200, STANDING);
        let refusing = REFUSALS.into_iter().fold(operation, |operation, status| {
            operation
                .gives_as::<wire::Decision>(status, "Refusal", REFUSED, examples::refusal())
                .with_headers(status, &["Retry-After"])
                .with_headers(status, STANDING)
        });
        refusing
            .fails(&[
                "unknown_operation",
                "no_route",
                "missing_key",
                "missing_size",
            ])
            .fails(&[
                "idempotency_unsupported",
                "idempotency_conflict",
                "state_full",
            ])
            .needs_quorum()
    };
    let check = Operation::new("POST /v1/check", "check", "Decide a request and charge it");
    let reserve = Operation::new(
        "POST /v1/reserve",
        "reserve",
        "Decide a request and hold the charge",
    );
    let settlements = ["confirm", "release", "extend", "get_reservation"];
    vec![
        decision(check, "search", examples::admission("search", 1))
            .fails(&["reservation_required"]),
        decision(reserve, "export", examples::reserved()).leads_to(&settlements, "/reservation/id"),
    ]
}
