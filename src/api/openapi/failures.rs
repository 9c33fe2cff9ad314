//! The codes of failures, each with its status and its meaning.

use serde_json::{Value, json};

use super::examples::REQUEST_ID;
use super::schemas::named;

#[rustfmt::skip]
const CODES: &[(u16, &str, &str)] = &[
    (400, "invalid_json", "the body is not a JSON object"),
    (400, "invalid_request", "a field or parameter is unknown, missing or out of range"),
    (400, "unknown_operation", "the policy has no such operation"),
    (400, "no_route", "no operation has a route for this method and path"),
    (400, "missing_key", "a limit counts by a key that the request lacks"),
    (400, "missing_size", "a size limit applies, and the request has no size"),
    (400, "reservation_required", "the operation has a lockout, so it needs a reserve"),
    (400, "idempotency_unsupported", "the operation has a lockout, so it takes no idempotency key"),
    (400, "unknown_plan", "the policy has no such plan"),
    (400, "invalid_policy", "the policy has the mistakes listed in `problems`"),
    (401, "unauthorized", "the token is missing or unknown"),
    (403, "forbidden", "this needs an admin token"),
    (403, "foreign_host", "the node has no token, and `Host` does not name its machine"),
    (403, "foreign_origin", "the node has no token, and `Origin` is another site's"),
    (404, "unknown_limit", "the policy has no such limit"),
    (404, "unknown_reservation", "it was never made, or it ended over 5 minutes ago, or expired over an hour ago"),
    (404, "unknown_account", "no such account is stored"),
    (404, "unknown_member", "no member has this name"),
    (408, "body_timeout", "the body did not arrive within 10 s"),
    (409, "idempotency_conflict", "the idempotency key was used for a different request"),
    (409, "does_not_fit", "the extra units do not fit a quota that refuses overage"),
    (409, "already_confirmed", "the reservation was confirmed"),
    (409, "already_released", "the reservation was released"),
    (409, "expired", "the reservation has expired"),
    (409, "would_drop_counters", "the limits in `drops` would lose live counters"),
    (409, "would_orphan_accounts", "accounts have a plan, or override a limit, that the policy lacks"),
    (409, "upgrade_pending", "this needs a newer format, which the members in `held_by` hold back"),
    (409, "would_lose_quorum", "too few of the voters that would remain are answering"),
    (409, "name_taken", "a member with another data directory has this name"),
    (409, "node_unreachable", "the leader cannot reach that node"),
    (409, "node_unsuitable", "that node cannot take this part"),
    (413, "body_too_large", "the body is over 64 KiB, or a policy over 4 MiB"),
    (503, "no_quorum", "this node cannot reach a majority of the cluster"),
    (503, "no_policy", "the cluster has no policy yet, so a gateway's requests would all pass"),
    (503, "overloaded", "this node has more requests than it can carry"),
    (503, "state_full", "the cluster, or the limit, holds as many records as it may"),
    (503, "shutting_down", "this node is stopping"),
];

fn find(code: &str) -> (u16, &'static str) {
    match CODES.iter().find(|known| known.1 == code) {
        Some((status, _, meaning)) => (*status, meaning),
        None => panic!("no failure has the code {code}"),
    }
}

pub fn status(code: &str) -> u16 {
    find(code).0
}

pub fn meaning(code: &str) -> String {
    format!("`{code}`: {}.", find(code).1)
}

pub fn schema(status: u16) -> Value {
    named(match status {
        503 => "Unavailable",
        _ => "Failure",
    })
}

pub fn examples() -> Value {
    let example = |&(status, code, message): &(u16, &'static str, &str)| {
        let mut body =
            json!({"request_id": REQUEST_ID, "error": {"code": code, "message": message}});
        match (status, code) {
            // Only a gateway is told so.
            (_, "no_policy") => body = json!({"error": body["error"]}),
            (503, _) => (body["allowed"], body["outcome"]) = (json!(false), json!("not_applied")),
            (_, "invalid_policy") => {
                body["error"]["problems"] = json!([
                    {"line": 3, "column": 1, "message": "unknown field `limt`", "fix": "did you mean `limit`?"},
                ]);
            }
            (_, "would_drop_counters") => {
                body["error"]["drops"] = json!([{"limit": "monthly", "counters": 12}]);
            }
            _ => {}
        }
        (code, json!({"value": body}))
    };
    CODES.iter().map(example).collect()
}
