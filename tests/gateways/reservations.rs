//! The gateway reserves, and the application settles.

use serde_json::json;

use crate::application::Application;
use crate::gateway::Kind;
use crate::site::{ANN, Nodes, SEATS, Site};

pub fn the_example_settles_its_reservations(kind: Kind) {
    let policy = format!("{SEATS}\n[gateway]\nreserve = [\"rest_write\"]");
    let nodes = Nodes::start(1, &policy);
    let application = Application::example(&nodes);
    let site = Site::assemble(kind, &kind.shipped(), nodes.ports(kind), application, nodes);
    site.wait_steady();
    let assert_confirmed = |units: u64| {
        let usage = site.nodes.usage("monthly_units?account=acme");
        usage.has(json!({"used": units, "confirmed": units, "reserved": 0}));
    };

    let done = site.send("POST /v1/items", &[ANN], "{}").is(200);
    assert_eq!(done.header("quorate-reservation"), None);
    assert_confirmed(3);
    site.send("POST /v1/items", &[ANN], "not JSON").is(422);
    assert_confirmed(3);

    // A client can neither hide its reservation, nor put another in its place.
    let forged = ("quorate-reservation", "rsv_01ARZ3NDEKTSV4RRFFQ69G5FAV");
    site.send("POST /v1/items", &[ANN, forged], "{}").is(200);
    assert_confirmed(6);
    let hidden = ("connection", "quorate-reservation");
    site.send("POST /v1/items", &[ANN, hidden], "{}").is(200);
    assert_confirmed(9);

    // An operation that does not reserve is charged whatever comes of it.
    site.send("GET /v1/items", &[ANN], "not JSON").is(422);
    assert_confirmed(10);
}
