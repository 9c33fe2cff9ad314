//! The membership and the lead.

use serde_json::json;

use super::Operation;
use crate::api::openapi::{examples, schemas};
use crate::wire;

pub fn operations() -> Vec<Operation> {
    let change = |route, id, summary| {
        Operation::new(route, id, summary)
            .for_admins()
            .gives::<wire::Members>("The members afterwards.", examples::changed_members())
            .fails(&["node_unreachable", "node_unsuitable"])
            .needs_quorum()
    };
    let of_member = |operation: Operation| {
        operation
            .in_path("name", "A member's name.", schemas::node_name(), "n4")
            .fails(&["unknown_member", "would_lose_quorum"])
    };
    let address = "127.0.0.1:7503";
    vec![
        Operation::new("GET /v1/members", "list_members", "List the members")
            .for_admins()
            .gives::<wire::Members>(
                "As this node sees them, with or without a quorum.",
                examples::members(),
            ),
        change("POST /v1/members", "add_member", "Add a node")
            .about(
                "The node must be running, on an empty directory. It votes once it has caught up.",
            )
            .takes::<wire::AddBody>(json!({"name": "n4", "address": address}))
            .fails(&["name_taken"]),
        of_member(change(
            "POST /v1/members/{name}/replace",
            "replace_member",
            "Replace a member",
        ))
        .about("Removes the member, and adds the empty node that now has its name.")
        .takes::<wire::ReplaceBody>(json!({"address": address}))
        .or_nothing(),
        of_member(change(
            "DELETE /v1/members/{name}",
            "remove_member",
            "Remove a member",
        ))
        .about("If it is running, it stops."),
        change(
            "POST /v1/leader",
            "pass_lead",
            "Pass the lead to another voter",
        )
        .takes::<wire::LeaderBody>(json!({"name": "n2"}))
        .or_nothing()
        .fails(&["unknown_member", "would_lose_quorum"]),
    ]
}
