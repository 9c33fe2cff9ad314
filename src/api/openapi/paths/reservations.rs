//! Settling reservations, and looking at them.

use serde_json::json;

use super::{Operation, paged};
use crate::api::openapi::examples;
use crate::wire;

pub fn operations() -> Vec<Operation> {
    let one = |route, id, summary| {
        let (about, schema) = ("As a reserve gave it.", json!({"type": "string"}));
        Operation::new(route, id, summary)
            .for_callers()
            .in_path("id", about, schema, examples::RESERVATION_ID)
            .fails(&["unknown_reservation"])
            .needs_quorum()
    };
    let page = json!({"reservations": [examples::open_reservation()], "next_cursor": null});
    vec![
        one(
            "GET /v1/reservations/{id}",
            "get_reservation",
            "Read a reservation",
        )
        .gives::<wire::Reservation>("Its state.", examples::open_reservation()),
        one(
            "POST /v1/reservations/{id}/confirm",
            "confirm",
            "Charge a reservation",
        )
        .about("Fewer units return the rest, and more must fit. For 5 minutes a repeat is a 200.")
        .takes::<wire::ConfirmBody>(json!({"units": 200, "result": {"rows": 1800}}))
        .or_nothing()
        .gives::<wire::Reservation>("Confirmed.", examples::ended("confirmed", 200))
        .fails(&[
            "does_not_fit",
            "already_confirmed",
            "already_released",
            "expired",
        ]),
        one(
            "POST /v1/reservations/{id}/release",
            "release",
            "Give a reservation back",
        )
        .about("Units and slots return; rates keep their count. For 5 minutes a repeat is a 200.")
        .takes::<wire::ReleaseBody>(json!({}))
        .or_nothing()
        .gives::<wire::Reservation>("Released.", examples::ended("released", 0))
        .fails(&["already_confirmed", "expired"]),
        one(
            "POST /v1/reservations/{id}/extend",
            "extend",
            "Move a reservation's expiry",
        )
        .takes::<wire::ExtendBody>(json!({"ttl_ms": 60_000}))
        .gives::<wire::Reservation>("Still open.", examples::extended())
        .fails(&["already_confirmed", "already_released", "expired"]),
        paged(
            "GET /v1/reservations",
            "list_reservations",
            "List open reservations",
        )
        .in_query(
            "operation",
            "Only those of this operation.",
            json!({"type": "string"}),
        )
        .gives::<wire::Reservations>("A page, oldest first.", page)
        .fails(&["unknown_operation"]),
    ]
}
