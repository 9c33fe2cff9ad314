//! Every route, in the order in which a reader meets it and a test sends its example.

mod accounts;
mod counters;
mod decisions;
mod gateways;
mod members;
mod node;
mod overview;
mod policy;
mod reservations;

use serde_json::{Value, json};

use super::operation::Operation;
use crate::api::text::{DEFAULT_PAGE, MAX_PAGE};

/// A tag, what it is about, and its routes.
type Group = (&'static str, &'static str, fn() -> Vec<Operation>);

#[rustfmt::skip]
pub const GROUPS: [Group; 9] = [
    ("decisions", "Whether a request may go ahead. A policy's `[responses]` can rename the headers.", decisions::operations),
    ("reservations", "Units that are held until the work has ended.", reservations::operations),
    ("counters", "What has been used, and corrections to it.", counters::operations),
    ("accounts", "Plans, seats and overrides.", accounts::operations),
    ("policy", "The limits and operations, as TOML.", policy::operations),
    ("overview", "The page, and what it reads. These routes answer from the node's own replica, which may be a moment behind.", overview::operations),
    ("gateways", "Forward-auth: a check that is read from headers.", gateways::operations),
    ("members", "The cluster's nodes. A change may take 15 s, and is safe to repeat.", members::operations),
    ("node", "The node that answers.", node::operations),
];

/// The statuses that a policy can give a limit.
const REFUSALS: [u16; 5] = [402, 403, 413, 423, 429];
const REFUSED: &str = "A limit with this `status` refused the request.";

fn paged(route: &'static str, id: &'static str, summary: &str) -> Operation {
    let size =
        json!({"type": "integer", "minimum": 1, "maximum": MAX_PAGE, "default": DEFAULT_PAGE});
    Operation::new(route, id, summary)
        .for_admins()
        .in_query("limit", "The most on a page.", size)
        .in_query(
            "cursor",
            "The `next_cursor` of the page before.",
            json!({"type": "string"}),
        )
        .needs_quorum()
}

fn flag() -> Value {
    json!({"type": "boolean", "default": false})
}
