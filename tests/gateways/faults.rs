//! Nodes that die, fall silent or lose their quorum.

use std::thread;

use crate::application::Application;
use crate::gateway::Kind;
use crate::relay::Relay;
use crate::site::{BOB, Nodes, SEATS, Site};
use crate::support::http::Answer;
use crate::support::wait_until;

pub fn a_lost_answer_is_charged_once(kind: Kind) {
    let nodes = Nodes::start(3, SEATS);
    let relay = Relay::start(nodes.ports(kind));
    let application = Application::recording();
    let site = Site::assemble(kind, &kind.shipped(), relay.ports(), application, nodes);
    let mut spent = 0;

    // The connection drops once the call is charged. Gateways resend a GET most readily, and on a
    // connection that they have used before.
    for (request, cost) in [("GET /v1/items", 1), ("POST /v1/items", 3)] {
        site.wait_steady();
        relay.hold_answers();
        let answer = thread::scope(|scope| {
            let client = scope.spawn(|| site.ann(request));
            wait_until("the charge", || site.nodes.units("acme") > spent);
            relay.cut();
            client.join().unwrap()
        });
        spent += cost;
        assert_eq!(site.nodes.units("acme"), spent, "after {answer:?}");
        assert_unanswered(kind, answer);
    }

    // The connection stays open, and nothing comes back.
    site.wait_steady();
    relay.hold_answers();
    assert_unanswered(kind, site.ann("GET /v1/items"));
    relay.cut();
    site.wait_steady();
    assert_eq!(site.nodes.units("acme"), spent + 1);
    site.application.assert_untouched();
}

pub fn nodes_go_down_one_by_one(kind: Kind) {
    let site = Site::start(kind, 3, SEATS);
    let mut running: Vec<_> = site.nodes.running().collect();
    let twelve_pass = || {
        for _ in 0..12 {
            site.ann("GET /v1/items").is(200);
        }
        assert_eq!(site.application.take().len(), 12);
    };

    // The first node, whether or not it leads. Traefik alone must wait for its health check.
    running.remove(0).kill();
    if kind == Kind::Traefik {
        site.wait_steady();
    }
    twelve_pass();
    assert_eq!(site.nodes.units("acme"), 12);

    running.remove(0).kill();
    let last = running.remove(0);
    wait_until("the last node to miss its quorum", || {
        last.get("/readyz").status == 503
    });
    for _ in 0..6 {
        site.ann("GET /v1/items").is(503);
    }
    last.kill();
    for _ in 0..6 {
        assert_unanswered(kind, site.ann("GET /v1/items"));
    }
    site.application.assert_untouched();

    site.nodes.start_stopped();
    site.wait_steady();
    twelve_pass();
    assert_eq!(site.nodes.units("acme"), 24);
}

/// A node's own 503 while it passes its health checks: here, a limit has no room for another key.
pub fn a_nodes_503_reaches_the_client(kind: Kind) {
    let policy = r#"
        keys.account = { header = "X-Account-Id" }
        limits.calls = { kind = "quota", limit = 9, period = "forever", per = ["account"], max_keys = 1 }
        operations.call = { routes = ["GET /v1/items"], limits = ["calls"] }
    "#;
    let site = Site::start(kind, 1, policy);
    site.send("GET /v1/items", &[BOB], "").is(200);
    site.application.take_one();
    let code = match kind {
        Kind::EnvoyAuthzHttp | Kind::EnvoyRatelimit => "limiter_unavailable",
        _ => "state_full",
    };
    let answer = site.ann("GET /v1/items").fails(503, code);
    assert_eq!(answer.header("retry-after"), Some("1"));
    site.application.assert_untouched();
}

/// The gateway's own 503.
#[track_caller]
fn assert_unanswered(kind: Kind, answer: Answer) {
    let answer = answer.is(503);
    if kind == Kind::Traefik {
        assert!(answer.body.is_null() && answer.header("retry-after").is_none());
    } else {
        let answer = answer.fails(503, "limiter_unavailable");
        assert_eq!(answer.header("retry-after"), Some("1"));
        assert_eq!(answer.header("content-type"), Some("application/json"));
    }
}
