//! Periods, expiries and cluster time, under wall clocks that the tests set.

use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::support::http::Answer;
use crate::support::node::Node;
use crate::support::wait_until;
use crate::travellers::{Travellers, now_at};

const POLICY: &str = r#"
[limits]
monthly = { kind = "quota", limit = 100, period = "month", time_zone = "Asia/Tokyo", per = ["account"] }
daily = { kind = "quota", limit = 100, period = "day", per = ["account"] }
owned = { kind = "quota", limit = 3, period = "forever", per = ["account"] }
long = { kind = "rate", limit = 2, window = "720h", per = ["account"] }
logins = { kind = "lockout", limit = 1, lock = "15m", per = ["account"] }

[operations]
spend = { limits = ["monthly"], ttl = "1h" }
tick = { limits = ["daily"] }
create = { limits = ["owned"] }
long = { limits = ["long"] }
login = { limits = ["logins"] }
"#;

fn request(operation: &str) -> Value {
    json!({"operation": operation, "keys": {"account": "a"}})
}

fn spend(account: &str, cost: u64) -> Value {
    json!({"operation": "spend", "keys": {"account": account}, "cost": cost})
}

fn monthly(node: &Node) -> Answer {
    node.usage("monthly?account=a")
}

#[test]
fn a_month_ends_at_midnight_in_its_zone_and_moves_to_history() {
    let travellers = Travellers::start_at(3, POLICY, "2031-01-31T23:50:00+09:00");
    let cluster = &travellers.cluster;
    let counter = |units: u64| json!({"name": "monthly", "keys": {"account": "a"}, "units": units});
    cluster[0].post("/v1/top-up", &counter(10)).is(200);
    cluster[0].check(&spend("a", 90)).is(200);
    let straddling = cluster[1].reserve(&spend("a", 20)).is(200);
    let refused = cluster[2].check(&spend("a", 1)).is(429);
    assert_eq!(
        refused.header("Quota-Reset"),
        Some("2031-02-01T00:00:00+09:00")
    );

    travellers.travel_to("2031-02-01T00:00:00+09:00");
    cluster[2].check(&spend("a", 1)).is(200);
    cluster[0]
        .settle(&straddling, "confirm", &json!({"units": 15}))
        .is(200);
    let mut refund = counter(3);
    refund["at"] = json!("2031-01-20T00:00:00Z");
    cluster[1]
        .post("/v1/refund", &refund)
        .is(200)
        .has(json!({"units": 3}));

    cluster.crash_and_restart();
    monthly(&cluster[1]).has(json!({
        "limit": 100, "used": 1, "reset_at": "2031-03-01T00:00:00+09:00",
        "history": [{
            "start": "2031-01-01T00:00:00+09:00", "end": "2031-02-01T00:00:00+09:00",
            "limit": 110, "used": 102, "confirmed": 102, "reserved": 0,
        }],
    }));
}

#[test]
fn history_keeps_the_last_13_periods() {
    let travellers = Travellers::start_at(3, POLICY, "2031-01-15T00:00:00Z");
    for month in 0..16 {
        travellers.travel_to(&format!(
            "{}-{:02}-15T00:00:00Z",
            2031 + month / 12,
            month % 12 + 1
        ));
        travellers.cluster[month]
            .check(&spend("a", month as u64 + 1))
            .is(200);
    }
    let history: Vec<_> = (3..=15).rev().map(|used| json!({"used": used})).collect();
    monthly(&travellers.cluster[0]).has(json!({"used": 16, "history": history}));
}

#[test]
fn billing_day_31_is_a_short_months_last_day_in_the_accounts_zone() {
    let travellers = Travellers::start_at(3, POLICY, "2031-02-10T12:00:00Z");
    let cluster = &travellers.cluster;
    let account = json!({"billing_day": 31, "time_zone": "America/New_York"});
    cluster[0].put_account("a", &account).is(200);
    cluster[1].check(&spend("a", 100)).is(200);
    monthly(&cluster[2]).has(json!({"reset_at": "2031-02-28T00:00:00-05:00"}));

    travellers.travel_to("2031-02-27T23:55:00-05:00");
    cluster[1].check(&spend("a", 1)).is(429);
    travellers.travel_to("2031-02-28T00:00:00-05:00");
    cluster[1].check(&spend("a", 7)).is(200);
    monthly(&cluster[2]).has(json!({"used": 7, "reset_at": "2031-03-31T00:00:00-04:00"}));

    // The period ends at the new day that is nearest to its end.
    cluster[0]
        .send("PATCH", "/v1/accounts/a", r#"{"billing_day": 5}"#)
        .is(200);
    monthly(&cluster[2]).has(json!({"used": 7, "reset_at": "2031-04-05T00:00:00-04:00"}));
}

#[test]
fn locks_keys_and_long_windows_end_on_time_and_forever_does_not() {
    let travellers = Travellers::start_at(3, POLICY, "2031-03-01T00:00:00Z");
    let cluster = &travellers.cluster;
    let statuses = |operation, count| -> Vec<_> {
        (0..count)
            .map(|turn| cluster[turn].check(&request(operation)).status)
            .collect()
    };
    assert_eq!(statuses("create", 4), [200, 200, 200, 403]);
    assert_eq!(statuses("long", 3), [200, 200, 429]);
    let attempt = cluster[0].reserve(&request("login")).is(200);
    cluster[0].settle(&attempt, "release", &json!({})).is(200);
    let mut keyed = spend("a", 1);
    keyed["idempotency_key"] = json!("k");
    cluster[0].check(&keyed).is(200);

    travellers.travel_to("2031-03-01T00:04:00Z");
    cluster[1].settle(&attempt, "release", &json!({})).is(200);
    travellers.travel_to("2031-03-01T00:14:00Z");
    cluster[1].reserve(&request("login")).is(429);
    travellers.travel_to("2031-03-01T00:16:00Z");
    cluster[1].reserve(&request("login")).is(200);

    travellers.travel_to("2031-03-01T23:58:00Z");
    cluster[2].check(&keyed).has(json!({"replayed": true}));
    cluster[2]
        .confirm(&attempt)
        .fails(404, "unknown_reservation");
    travellers.travel_to("2031-03-02T00:02:00Z");
    cluster[2]
        .check(&keyed)
        .is(200)
        .has(json!({"replayed": null, "limits": [{"used": 2}]}));

    travellers.travel_to("2031-03-30T00:00:00Z");
    assert_eq!(statuses("long", 3), [429; 3]);
    travellers.travel_to("2031-04-01T00:00:00Z");
    assert_eq!(statuses("long", 3), [200, 200, 429]);

    travellers.travel_to("2032-04-01T00:00:00Z");
    cluster.crash_and_restart();
    assert_eq!(statuses("create", 3), [403; 3]);
}

#[test]
fn one_wrong_clock_cannot_move_cluster_time_and_none_can_turn_it_back() {
    const START: &str = "2031-06-15T00:00:00Z";
    let travellers = Travellers::start_at(3, POLICY, START);
    let cluster = &travellers.cluster;
    cluster[0].check(&spend("a", 100)).is(200);
    let mut latest = now_at(&cluster[0]);
    let horizon = latest + SignedDuration::from_mins(5);
    let mut assert_steady = || {
        // Long enough for the nodes to have compared their clocks many times.
        let until = latest + SignedDuration::from_millis(1500);
        wait_until("cluster time to pass", || {
            for node in cluster.running() {
                let now = now_at(node);
                assert!(latest <= now && now < horizon, "{now} came after {latest}");
                latest = now;
                node.check(&spend("a", 1)).is(429);
            }
            latest > until
        });
    };

    let (leader, followers) = cluster.roles();
    travellers.set_clock(leader, "2041-01-01T00:00:00Z");
    assert_steady();
    // The wrong clock is now half of those that can be heard, but still a minority of the voters.
    followers[0].kill();
    assert_steady();
    cluster.crash_and_restart();
    assert_steady();

    for node in &cluster.nodes {
        travellers.set_clock(node, "2021-01-01T00:00:00Z");
    }
    cluster.crash_and_restart();
    assert_steady();
}

#[test]
fn a_jump_of_under_an_hour_that_only_a_read_has_seen_outlasts_a_restart() {
    let travellers = Travellers::start_at(3, POLICY, "2031-04-30T14:40:00Z");
    let cluster = &travellers.cluster;
    let set_all = |time| {
        cluster
            .nodes
            .iter()
            .for_each(|node| travellers.set_clock(node, time))
    };
    let is_may = || monthly(&cluster[0]).string("/reset_at") == "2031-06-01T00:00:00+09:00";
    set_all("2031-04-30T15:20:00Z");
    wait_until("a read to show the jump", is_may);

    cluster.nodes.iter().for_each(Node::kill);
    set_all("2031-04-30T14:40:00Z");
    cluster.start_stopped();
    assert!(is_may());
}

#[test]
fn on_the_first_of_january_usage_has_every_day_of_december() {
    let travellers = Travellers::start_at(1, POLICY, "2031-12-01T12:00:00Z");
    let node = &travellers.cluster[0];
    for day in 1..=31 {
        travellers.travel_to(&format!("2031-12-{day:02}T12:00:00Z"));
        node.check(&request("tick")).is(200);
    }
    travellers.travel_to("2032-01-01T12:00:00Z");
    let history = vec![json!({"used": 1}); 31];
    node.usage("daily?account=a")
        .has(json!({"history": history, "history_from": "2031-10-31T00:00:00+00:00"}));
}

#[test]
fn a_top_up_that_is_repeated_after_three_days_is_credited_once() {
    let travellers = Travellers::start_at(1, POLICY, "2031-12-01T12:00:00Z");
    let node = &travellers.cluster[0];
    let top_up =
        json!({"name": "monthly", "keys": {"account": "a"}, "units": 50, "idempotency_key": "k"});
    node.post("/v1/top-up", &top_up).is(200);
    travellers.travel_to("2031-12-04T12:00:00Z");
    node.post("/v1/top-up", &top_up)
        .has(json!({"replayed": true, "limit": 150}));
}
