//! Usage, refunds, top-ups and resets.

use serde_json::json;

use super::{Operation, flag, paged};
use crate::api::openapi::{examples, schemas};
use crate::wire;

pub fn operations() -> Vec<Operation> {
    let of_limit = |operation: Operation| {
        operation
            .in_path(
                "name",
                "A limit of the policy.",
                schemas::short_text(),
                "monthly",
            )
            .fails(&["unknown_limit"])
    };
    let adjustment = |route, id, summary, answer| {
        Operation::new(route, id, summary)
            .gives::<wire::Adjusted>("The counter afterwards.", answer)
            .fails(&[
                "missing_key",
                "unknown_limit",
                "idempotency_conflict",
                "state_full",
            ])
            .needs_quorum()
    };
    let keys = json!({"account": "acme"});
    let page = json!({"counters": [examples::counter()], "next_cursor": null});
    vec![
        of_limit(Operation::new(
            "GET /v1/usage/{name}",
            "get_usage",
            "Read a counter",
        ))
        .for_callers()
        .by_keys()
        .gives::<wire::Usage>("The counter.", examples::usage())
        .fails(&["missing_key"])
        .needs_quorum(),
        of_limit(paged(
            "GET /v1/counters/{name}",
            "list_counters",
            "List a limit's counters",
        ))
        .in_query("spent", "Only those with nothing left.", flag())
        .gives::<wire::Counters>("A page, most used first.", page),
        adjustment(
            "POST /v1/refund",
            "refund",
            "Give confirmed units back",
            examples::refunded(),
        )
        .about("A check token may refund a quota whose period is `forever`, and no other.")
        .for_callers()
        .takes_as::<wire::AdjustBody>(
            "RefundBody",
            json!({"name": "monthly", "keys": keys, "units": 50}),
        )
        .fails(&["forbidden"]),
        adjustment(
            "POST /v1/top-up",
            "top_up",
            "Raise a quota for this period",
            examples::topped_up(),
        )
        .for_admins()
        .takes_as::<wire::AdjustBody>(
            "TopUpBody",
            json!({"name": "monthly", "keys": keys, "units": 500}),
        ),
        adjustment(
            "POST /v1/reset",
            "reset",
            "Clear a counter or a lock",
            examples::cleared(),
        )
        .for_admins()
        .takes_as::<wire::AdjustBody>("ResetBody", json!({"name": "burst", "keys": keys})),
    ]
}
