//! Reserving units and slots, and the ways in which a reservation ends.

use jiff::SignedDuration;
use serde_json::json;

use crate::common::{costing, instant, request, with};
use crate::support::cluster::Cluster;
use crate::support::http::Answer;
use crate::support::node::Node;
use crate::support::{in_parallel, wait_until};

const POLICY: &str = r#"
[limits]
units = { kind = "quota", limit = 10, period = "month", per = ["account"], overage = "refuse" }
recorded = { kind = "quota", limit = 10, period = "month", per = ["account"] }
slots = { kind = "concurrency", limit = 2, per = ["account"] }
calls = { kind = "rate", limit = 100, window = "1h", per = ["account"] }
tokens = { kind = "rate", limit = 100, window = "1h", per = ["account"], counts = "units" }
logins = { kind = "lockout", limit = 2, lock = "15m", per = ["account"] }
codes = { kind = "lockout", limit = 2, lock = "15m", per = ["account"], clear_on_confirm = false }
brief = { kind = "lockout", limit = 2, lock = "2s", window = "1h", per = ["account"] }

[operations]
spend = { limits = ["calls", "slots", "units"] }
record = { limits = ["recorded"] }
keep = { limits = ["units"], on_expiry = "confirm" }
generate = { limits = ["tokens"] }
login = { limits = ["logins"] }
code = { limits = ["codes"] }
brief = { limits = ["brief"] }
"#;

fn look_up(node: &Node, reserved: &Answer) -> Answer {
    node.get(&format!(
        "/v1/reservations/{}",
        reserved.string("/reservation/id")
    ))
}

fn wait_for_end(node: &Node, reserved: &Answer) {
    wait_until("the expiry", || look_up(node, reserved)["state"] != "open");
}

#[test]
fn a_confirm_charges_the_real_units_if_they_fit() {
    let cluster = Cluster::start(3, POLICY);
    let confirm =
        |reserved, units: u64| cluster[1].settle(reserved, "confirm", &json!({"units": units}));
    let fewer = cluster[0].reserve(&costing("spend", "a", 6)).is(200);
    confirm(&fewer, 2)
        .is(200)
        .has(json!({"state": "confirmed", "units": 2}));

    let more = cluster[0].reserve(&costing("spend", "a", 3)).is(200);
    confirm(&more, 9)
        .fails(409, "does_not_fit")
        .number("/log_index");
    look_up(&cluster[2], &more).has(json!({"state": "open", "units": 3}));
    cluster[2]
        .usage("units?account=a")
        .has(json!({"confirmed": 2, "reserved": 3}));
    confirm(&more, 8).is(200);
    cluster[2]
        .usage("units?account=a")
        .has(json!({"confirmed": 10, "reserved": 0}));

    cluster[0].check(&costing("spend", "a", 1)).is(429);
    cluster[0].check(&costing("spend", "a", 0)).is(200);
}

#[test]
fn a_reservation_ends_once() {
    let cluster = Cluster::start(3, POLICY);
    let (nothing, longer) = (json!({}), json!({"ttl_ms": 1000}));
    let confirmed = cluster[0].reserve(&costing("spend", "a", 3)).is(200);
    for (turn, body) in [json!({}), json!({}), json!({"units": 3})]
        .iter()
        .enumerate()
    {
        cluster[turn]
            .settle(&confirmed, "confirm", body)
            .is(200)
            .has(json!({"units": 3}));
    }
    for (action, body) in [
        ("confirm", &json!({"units": 4})),
        ("release", &nothing),
        ("extend", &longer),
    ] {
        cluster[1]
            .settle(&confirmed, action, body)
            .fails(409, "already_confirmed");
    }

    let released = cluster[0].reserve(&costing("spend", "a", 4)).is(200);
    let path = format!(
        "/v1/reservations/{}/release",
        released.string("/reservation/id")
    );
    for node in &cluster.nodes {
        node.send("POST", &path, "")
            .is(200)
            .has(json!({"state": "released"}));
    }
    cluster[1].confirm(&released).fails(409, "already_released");

    // A release returns units and slots, not requests.
    for (limit, used) in [("units", 3), ("slots", 0), ("calls", 2)] {
        cluster[2]
            .usage(&format!("{limit}?account=a"))
            .has(json!({"used": used}));
    }
    cluster[0]
        .get("/v1/reservations/nonsense")
        .fails(404, "unknown_reservation");
    cluster[0]
        .post("/v1/reservations/nonsense/confirm", &nothing)
        .fails(404, "unknown_reservation");
}

#[test]
fn of_racing_endings_only_one_kind_wins() {
    let cluster = Cluster::start(3, POLICY);
    let reserved = cluster[0].reserve(&costing("spend", "a", 3)).is(200);
    let statuses = in_parallel(12, 12, |turn| {
        cluster[turn]
            .settle(&reserved, ["confirm", "release"][turn % 2], &json!({}))
            .status
    });
    let (expected, used) = if statuses[0] == 200 {
        ([200, 409], 3)
    } else {
        ([409, 200], 0)
    };
    assert_eq!(statuses, expected.repeat(6));
    cluster[1]
        .usage("units?account=a")
        .has(json!({"used": used}));
}

#[test]
fn expiry_frees_slots_and_units_unless_extended() {
    let cluster = Cluster::start(3, POLICY);
    let body = with(&costing("spend", "a", 4), json!({"ttl_ms": 2000}));
    let [kept, dropped] = [0, 1].map(|turn| cluster[turn].reserve(&body).is(200));
    let extended = cluster[2]
        .settle(&kept, "extend", &json!({"ttl_ms": 600_000}))
        .is(200);
    for (answer, expiry, ttl_s) in [
        (&kept, "/reservation/expires_at", 2),
        (&extended, "/expires_at", 600),
    ] {
        let ttl = instant(answer, "/decided_at").duration_until(instant(answer, expiry));
        assert_eq!(ttl, SignedDuration::from_secs(ttl_s));
    }
    let refused = cluster[2].check(&request("spend", "a")).is(429);
    assert_eq!(refused.header("Retry-After"), Some("1"));
    refused.has(json!({"refused_by": "slots"}));

    wait_for_end(&cluster[0], &dropped);
    look_up(&cluster[1], &dropped).has(json!({"state": "expired", "units": 0}));
    cluster[1]
        .settle(&dropped, "extend", &json!({"ttl_ms": 1000}))
        .fails(409, "expired");
    // A check needs the free slot, and does not hold it.
    cluster[2].check(&request("spend", "a")).is(200);
    cluster[2].reserve(&costing("spend", "a", 5)).is(200);
    cluster[0].confirm(&kept).is(200);
    cluster[0]
        .usage("units?account=a")
        .has(json!({"confirmed": 5, "reserved": 5}));
}

#[test]
fn on_expiry_confirm_charges_what_was_held() {
    let cluster = Cluster::start(3, POLICY);
    let body = with(&costing("keep", "a", 4), json!({"ttl_ms": 100}));
    wait_for_end(&cluster[1], &cluster[0].reserve(&body).is(200));
    cluster[2]
        .usage("units?account=a")
        .has(json!({"confirmed": 4, "reserved": 0}));
}

#[test]
fn overage_is_recorded_in_full_even_after_expiry() {
    let cluster = Cluster::start(3, POLICY);
    cluster[0].check(&costing("record", "a", 8)).is(200);
    let reserved = cluster[1].reserve(&costing("record", "a", 1)).is(200);
    cluster[2]
        .settle(&reserved, "confirm", &json!({"units": 5}))
        .is(200);
    cluster[0]
        .usage("recorded?account=a")
        .has(json!({"used": 13, "remaining": 0}));
    cluster[1].reserve(&costing("record", "a", 1)).is(429);

    let late = cluster[0]
        .reserve(&with(&request("record", "b"), json!({"ttl_ms": 50})))
        .is(200);
    wait_for_end(&cluster[0], &late);
    cluster[1]
        .settle(&late, "confirm", &json!({"units": 12}))
        .is(200);
    cluster[2]
        .usage("recorded?account=b")
        .has(json!({"confirmed": 12, "reserved": 0}));
}

#[test]
fn a_confirm_corrects_a_rate_that_counts_units() {
    let cluster = Cluster::start(3, POLICY);
    let reserved = cluster[0].reserve(&costing("generate", "a", 80)).is(200);
    cluster[1].check(&costing("generate", "a", 21)).is(429);
    cluster[1]
        .settle(&reserved, "confirm", &json!({"units": 30}))
        .is(200);
    cluster[1].check(&costing("generate", "a", 70)).is(200);
    cluster[2].check(&costing("generate", "a", 1)).is(429);
}

#[test]
fn a_lockout_counts_only_failures_that_stand() {
    let cluster = Cluster::start(3, POLICY);
    let (success, failure) = (("confirm", json!({})), ("release", json!({})));
    let excused = ("release", json!({"strike": false}));
    for (operation, account, endings, next) in [
        ("login", "a", vec![&failure, &failure], 429),
        ("login", "b", vec![&failure, &success, &failure], 200),
        ("login", "c", vec![&failure, &excused, &excused], 200),
        ("code", "d", vec![&failure, &success, &failure], 429),
    ] {
        let body = request(operation, account);
        for (turn, (action, ending)) in endings.into_iter().enumerate() {
            let reserved = cluster[turn].reserve(&body).is(200);
            cluster[turn + 1].settle(&reserved, action, ending).is(200);
        }
        cluster[0]
            .check(&with(&body, json!({"dry_run": true})))
            .is(next);
        cluster[0].reserve(&body).is(next);
    }
    let login = request("login", "e");
    cluster[0].check(&login).fails(400, "reservation_required");
    let keyed = with(&login, json!({"idempotency_key": "k"}));
    cluster[0]
        .reserve(&keyed)
        .fails(400, "idempotency_unsupported");
}

#[test]
fn abandoned_attempts_lock_and_the_locks_end_clears_them() {
    let cluster = Cluster::start(1, POLICY);
    let (node, body) = (&cluster[0], request("brief", "a"));
    for _ in 0..2 {
        wait_for_end(
            node,
            &node.reserve(&with(&body, json!({"ttl_ms": 20}))).is(200),
        );
    }
    node.reserve(&body).is(429).has(json!({"kind": "lockout"}));
    wait_until("the lock's end", || node.reserve(&body).status == 200);
    node.reserve(&body).is(200);
    node.reserve(&body)
        .is(429)
        .has(json!({"retry_after_ms": 1000}));
}
