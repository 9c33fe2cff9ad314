//! Refunds, top-ups and resets, and the lists of counters and reservations.

use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::common::{costing, request, statuses, use_up, with};
use crate::support::cluster::Cluster;
use crate::support::wait_until;

const POLICY: &str = r#"
[limits]
units = { kind = "quota", limit = 25, period = "month", per = ["account"] }
owned = { kind = "quota", limit = 2, period = "forever", per = ["account"] }
burst = { kind = "rate", limit = 30, window = "60s", per = ["account"] }
logins = { kind = "lockout", limit = 1, lock = "15m", per = ["account"] }

[operations]
spend = { limits = ["units"] }
create = { limits = ["owned"] }
burst = { limits = ["burst"] }
login = { limits = ["logins"] }
"#;

fn counter(name: &str) -> Value {
    json!({"name": name, "keys": {"account": "a"}})
}

/// Follows `next_cursor` over the nodes in turn, and gives each page's items.
fn pages(cluster: &Cluster, path: &str, field: &str) -> Vec<Vec<Value>> {
    let mut page = cluster[0].get(path).is(200);
    let mut pages = Vec::new();
    loop {
        pages.push(page[field].as_array().unwrap().clone());
        let Some(cursor) = page["next_cursor"].as_str() else {
            return pages;
        };
        assert!(pages.len() < 20, "the pages never end");
        page = cluster[pages.len()]
            .get(&format!("{path}&cursor={cursor}"))
            .is(200);
    }
}

#[test]
fn a_refund_gives_confirmed_units_back_once_and_never_below_zero() {
    let cluster = Cluster::start(3, POLICY);
    cluster[0].check(&costing("spend", "a", 10)).is(200);
    cluster[0].reserve(&costing("spend", "a", 5)).is(200);
    let refund = with(
        &counter("units"),
        json!({"units": 4, "idempotency_key": "r"}),
    );
    for (turn, replayed) in [None, Some(true)].into_iter().enumerate() {
        let answer = cluster[turn].post("/v1/refund", &refund).is(200);
        answer.has(json!({"units": 4, "confirmed": 6, "replayed": replayed}));
    }
    cluster[2]
        .post("/v1/refund", &with(&refund, json!({"units": 5})))
        .fails(409, "idempotency_conflict");
    let too_much = cluster[2].post("/v1/refund", &with(&counter("units"), json!({"units": 99})));
    too_much
        .is(200)
        .has(json!({"units": 6, "confirmed": 0, "reserved": 5}));

    cluster[0]
        .post("/v1/refund", &with(&counter("burst"), json!({"units": 1})))
        .is(400);
    cluster[0]
        .post(
            "/v1/refund",
            &with(&counter("nothing"), json!({"units": 1})),
        )
        .fails(404, "unknown_limit");
}

#[test]
fn refunding_more_than_is_owned_makes_no_credit() {
    let cluster = Cluster::start(3, POLICY);
    cluster[0].check(&request("create", "a")).is(200);
    let refund = with(&counter("owned"), json!({"units": 5}));
    cluster[1]
        .post("/v1/refund", &refund)
        .is(200)
        .has(json!({"used": 0}));
    assert_eq!(
        statuses(&cluster, 3, &request("create", "a")),
        [200, 200, 403]
    );
}

#[test]
fn a_top_up_raises_one_counter_once() {
    let cluster = Cluster::start(3, POLICY);
    cluster[0].check(&costing("spend", "a", 25)).is(200);
    let top_up = with(
        &counter("units"),
        json!({"units": 2, "idempotency_key": "t"}),
    );
    for node in &cluster.nodes {
        node.post("/v1/top-up", &top_up)
            .is(200)
            .has(json!({"limit": 27, "top_up": 2, "remaining": 2}));
    }
    assert_eq!(
        statuses(&cluster, 3, &request("spend", "a")),
        [200, 200, 429]
    );
    cluster[0]
        .usage("units?account=b")
        .has(json!({"limit": 25}));
}

#[test]
fn a_reset_clears_a_quota_a_lock_or_a_window() {
    let cluster = Cluster::start_alone(3, POLICY);
    let reset = |name| cluster[1].post("/v1/reset", &counter(name)).is(200);
    cluster[0].check(&costing("spend", "a", 10)).is(200);
    let held = cluster[0].reserve(&costing("spend", "a", 5)).is(200);
    reset("units").has(json!({"units": 10, "confirmed": 0, "reserved": 5}));
    cluster[2].confirm(&held).is(200);
    cluster[2].usage("units?account=a").has(json!({"used": 5}));

    let login = request("login", "a");
    cluster[0]
        .settle(&cluster[0].reserve(&login), "release", &json!({}))
        .is(200);
    cluster[2].reserve(&login).is(429);
    reset("logins");
    cluster[2].reserve(&login).is(200);

    // First with slices out, then with the window spent.
    let everyone: Vec<_> = cluster.running().collect();
    assert_eq!(statuses(&cluster, 6, &request("burst", "a")), [200; 6]);
    wait_until("the reports", || {
        cluster[0].usage("burst?account=a")["used"] == 6
    });
    for _ in 0..2 {
        reset("burst");
        thread::sleep(Duration::from_secs(1));
        assert_eq!(use_up(&everyone, &request("burst", "a")), 30);
    }
}

#[test]
fn counters_are_listed_most_used_first_in_pages() {
    let cluster = Cluster::start(3, POLICY);
    // Two accounts at each level, so that a page ends between equals.
    let level = |number: u64| 25 - number / 2;
    for number in (0..12).rev() {
        cluster[0]
            .check(&costing("spend", &format!("a{number}"), level(number)))
            .is(200);
    }
    let pages = pages(&cluster, "/v1/counters/units?limit=5", "counters");
    assert_eq!(pages.iter().map(Vec::len).collect::<Vec<_>>(), [5, 5, 2]);
    let counters = pages.concat();
    for (number, counter) in (0..).zip(&counters) {
        assert_eq!(counter["used"], level(number));
        let own = json!({"account": format!("a{number}")});
        assert!(
            counters
                .iter()
                .any(|each| each["keys"] == own && each["used"] == level(number))
        );
    }
    let spent = json!({"used": 25, "remaining": 0});
    let answer = cluster[1].get("/v1/counters/units?spent=true");
    answer.has(json!({"counters": [spent, spent], "next_cursor": null}));
    cluster[1]
        .get("/v1/counters/owned")
        .has(json!({"counters": []}));
    cluster[1]
        .get("/v1/counters/nothing")
        .fails(404, "unknown_limit");
}

#[test]
fn open_reservations_are_listed_oldest_first_in_pages() {
    let cluster = Cluster::start(3, POLICY);
    let mut open: Vec<_> = (0..8)
        .map(|turn| cluster[turn].reserve(&costing("spend", "a", 2)).is(200))
        .collect();
    cluster[0].confirm(&open.remove(3)).is(200);
    open.push(cluster[0].reserve(&request("create", "b")).is(200));

    let listed = pages(&cluster, "/v1/reservations?limit=3", "reservations").concat();
    let ids: Vec<_> = listed.iter().map(|each| &each["id"]).collect();
    assert_eq!(
        ids,
        open.iter()
            .map(|each| &each["reservation"]["id"])
            .collect::<Vec<_>>()
    );
    cluster[1]
        .get("/v1/reservations?operation=create")
        .has(json!({"reservations": [
            {"state": "open", "operation": "create", "keys": {"account": "b"}, "units": 1},
        ]}));
}

#[test]
fn a_key_that_does_not_belong_is_refused_or_not_kept() {
    let policy = r#"
        limits.all = { kind = "quota", limit = 9, period = "year" }
        limits.each = { kind = "quota", limit = 9, period = "year", per = ["user"] }
        operations.call.limits = ["all", "each"]"#;
    let cluster = Cluster::start(1, policy);
    let node = &cluster[0];
    let reserved = node
        .reserve(&json!({"operation": "call", "keys": {"user": "u", "apikey": "sk_live"}}))
        .is(200);
    assert!(
        !node
            .get("/v1/reservations")
            .is(200)
            .text
            .contains("sk_live")
    );
    node.confirm(&reserved).is(200);

    node.post("/v1/reset", &json!({"name": "all", "keys": {"user": "u"}}))
        .fails(400, "invalid_request");
    node.get("/v1/usage/all?usr=u")
        .fails(400, "invalid_request");
    node.usage("all?user=u").has(json!({"used": 1}));
    let refused = node
        .check(&json!({"operation": "call", "keys": "apikey=sk_live"}))
        .is(400);
    assert!(!refused.text.contains("sk_live"), "{refused:?}");
}
