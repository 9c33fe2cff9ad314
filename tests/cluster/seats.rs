//! The seat-priced example policy, as it is shipped.

use std::thread;
use std::time::Duration;

use jiff::ToSpan;
use serde_json::{Value, json};

use crate::common::{admitted, converge, instant, with};
use crate::support::cluster::Cluster;
use crate::support::http::Answer;
use crate::support::in_parallel;

const POLICY: &str = include_str!("../../cluster/policies/seats.toml");

fn call(operation: &str, account: &str, actor: usize) -> Value {
    json!({"operation": operation, "keys": {"account": account, "actor": format!("{account}-{actor}")}})
}

/// Midnight in Tokyo on the first of the month after the answer.
fn next_month(answer: &Answer) -> String {
    let today = instant(answer, "/decided_at")
        .in_tz("Asia/Tokyo")
        .unwrap()
        .date();
    format!("{}T00:00:00+09:00", today.first_of_month() + 1.month())
}

#[test]
fn a_write_shows_the_organizations_units_and_burst() {
    let cluster = Cluster::start(3, POLICY);
    cluster[0]
        .put_account("org_1", &json!({"seats": 3, "type": "organization"}))
        .is(200);
    let earlier = with(&call("rest_read", "org_1", 0), json!({"cost": 1560}));
    cluster[1].check(&earlier).is(200);

    let answer = cluster[2].reserve(&call("rest_write", "org_1", 0)).is(200);
    let reset = next_month(&answer);
    for (header, value) in [
        ("Tascha-Api-Units-Limit", "60000"),
        ("Tascha-Api-Units-Used", "1563"),
        ("Tascha-Api-Units-Remaining", "58437"),
        ("Tascha-Api-Units-Cost", "3"),
        ("Tascha-Api-Units-Reset", &reset),
        ("RateLimit-Policy", "300;w=60"),
        ("RateLimit-Limit", "300"),
        ("RateLimit-Remaining", "298"),
        ("Tascha-RateLimit-Scope", "organization"),
        ("Tascha-RateLimit-Subject", "org_1"),
    ] {
        assert_eq!(answer.header(header), Some(value), "{header}");
    }
    answer.has(json!({"allowed": true, "decided": "leader", "cost": 3}));
    cluster[0].usage("monthly_units?account=org_1").has(json!({
        "limit": 60000, "used": 1563, "confirmed": 1560, "reserved": 3, "remaining": 58437,
        "reset_at": reset, "history": [],
    }));
}

#[test]
fn bursts_and_units_grow_with_seats() {
    let cluster = Cluster::start(3, POLICY);
    for (seats, burst) in [(1, 300), (5, 300), (6, 360), (50, 3000), (51, 3000)] {
        cluster[0]
            .put_account("org", &json!({"seats": seats}))
            .is(200);
        let answer = cluster[1].check(&call("rest_read", "org", 0)).is(200);
        assert_eq!(
            answer.header("RateLimit-Policy"),
            Some(&*format!("{burst};w=60"))
        );
        let units = (seats * 20_000).to_string();
        assert_eq!(answer.header("Tascha-Api-Units-Limit"), Some(&*units));
    }
}

#[test]
fn a_follower_refuses_a_spent_burst_alone_in_the_policys_shape() {
    let cluster = Cluster::start(3, POLICY);
    cluster[0]
        .put_account("org", &json!({"seats": 6, "type": "organization"}))
        .is(200);
    let answers = in_parallel(400, 16, |turn| {
        cluster[turn].check(&call("rest_read", "org", turn))
    });
    assert_eq!(admitted(&answers), 360);
    converge(&cluster);

    let (leader, followers) = cluster.roles();
    let applied = leader.status().number("/applied_index");
    for _ in 0..50 {
        let answer = followers[0].check(&call("rest_read", "org", 0)).is(429);
        let wait_s = answer.number("/retry_after_ms").div_ceil(1000);
        assert_eq!(answer.header("Retry-After"), Some(&*wait_s.to_string()));
        assert_eq!(answer.header("RateLimit-Remaining"), Some("0"));
        let error = json!({
            "code": "rate_limit_exceeded",
            "message": format!("Too many requests. Retry after {wait_s} seconds."),
            "requestId": answer.header("X-Request-Id").unwrap(),
            "details": {"kind": "burst", "scope": "organization", "retryAfterSeconds": wait_s},
        });
        assert_eq!(answer["error"], error);
        answer.has(json!({"decided": "local", "log_index": null, "refused_by": "entity_burst"}));
    }
    // Room for the ledger's own upkeep, but not for an entry a refusal.
    assert!(leader.status().number("/applied_index") < applied + 5);
    leader
        .usage("monthly_units?account=org")
        .has(json!({"used": 360}));
}

#[test]
fn spent_units_warn_and_then_refuse_in_the_policys_shape() {
    let cluster = Cluster::start(3, POLICY);
    let spend = |cost: u64| with(&call("rest_read", "org", 0), json!({"cost": cost}));
    for (cost, warning) in [(15_999, None), (2, Some("80")), (3997, Some("95"))] {
        let answer = cluster[0].check(&spend(cost)).is(200);
        assert_eq!(answer.header("Tascha-Api-Units-Warning"), warning);
    }
    let answer = cluster[1].reserve(&call("rest_write", "org", 0)).is(429);
    let reset = next_month(&answer);
    let error = json!({
        "code": "api_units_exceeded",
        "message": "This month's API units are used up.",
        "requestId": answer.header("X-Request-Id").unwrap(),
        "details": {"kind": "monthly_units", "limit": 20000, "remaining": 2, "resetAt": reset},
    });
    assert_eq!(answer["error"], error);
    let wait = instant(&answer, "/decided_at").duration_until(reset.parse().unwrap());
    answer.has(json!({"kind": "quota", "retry_after_ms": wait.as_millis() as u64}));
    cluster[2].check(&spend(2)).is(200);
}

#[test]
fn the_most_specific_route_sets_the_cost() {
    let cluster = Cluster::start(1, POLICY);
    for (method, path, operation, cost) in [
        ("GET", "/v1/tasks/7", "rest_read", 1),
        ("DELETE", "/v1/tasks/7", "rest_write", 3),
        ("GET", "/v1/files", "file_metadata", 1),
        ("GET", "/v1/files/f1", "file_metadata", 1),
        ("GET", "/v1/files/f1/download", "file_download", 5),
        ("GET", "/v1/files/f1/versions", "rest_read", 1),
        ("POST", "/v1/files", "file_upload", 5),
        ("POST", "/v1/files/f1", "rest_write", 3),
    ] {
        let body = json!({"method": method, "path": path, "keys": {"account": "a", "actor": "u"}});
        cluster[0]
            .check(&body)
            .is(200)
            .has(json!({"operation": operation, "cost": cost}));
    }
    cluster[0]
        .usage("monthly_units?account=a")
        .has(json!({"used": 20}));
}

#[test]
fn the_unlimited_plan_counts_units_and_keeps_the_other_limits() {
    let cluster = Cluster::start(3, POLICY);
    cluster[0]
        .put_account("org", &json!({"plan": "unlimited"}))
        .is(200);
    let body = with(&call("rest_write", "org", 0), json!({"cost": 1_000_000}));
    for turn in 1..=30 {
        let answer = cluster[turn].check(&body).is(200);
        let used = (turn * 1_000_000).to_string();
        assert_eq!(answer.header("Tascha-Api-Units-Used"), Some(&*used));
        for absent in [
            "RateLimit-Limit",
            "Tascha-Api-Units-Limit",
            "Tascha-Api-Units-Remaining",
        ] {
            assert_eq!(answer.header(absent), None, "{absent}");
        }
    }
    let answer = cluster[0]
        .check(&body)
        .is(429)
        .has(json!({"refused_by": "write_burst"}));
    assert_eq!(answer.header("RateLimit-Policy"), Some("30;w=60"));
}

#[test]
fn the_601st_webhook_delivery_is_delayed_to_the_next_window() {
    let cluster = Cluster::start(3, POLICY);
    let body = json!({"operation": "webhook_delivery", "keys": {"account": "org"}});
    let first = cluster[0]
        .check(&body)
        .is(200)
        .has(json!({"delay_ms": null}));
    in_parallel(599, 16, |turn| {
        cluster[turn]
            .check(&body)
            .is(200)
            .has(json!({"delay_ms": null}))
    });
    let late = cluster[1].check(&body).is(200);
    let passed = instant(&first, "/decided_at").duration_until(instant(&late, "/decided_at"));
    late.has(json!({"delay_ms": 60_000 - passed.as_millis() as u64}));
    cluster[2]
        .usage("monthly_units?account=org")
        .has(json!({"used": 601}));
}

#[test]
fn the_4th_agent_run_waits_for_a_slot() {
    let cluster = Cluster::start(3, POLICY);
    let body = call("agent_run", "org", 0);
    let runs: Vec<_> = (0..3)
        .map(|turn| cluster[turn].reserve(&body).is(200))
        .collect();
    let hasty = cluster[0].reserve(&with(&body, json!({"wait_ms": 0})));
    let hasty = hasty.fails(429, "rate_limit_exceeded");
    hasty.has(json!({"refused_by": "agent_slots", "kind": "concurrency", "retry_after_ms": 1000}));

    thread::scope(|scope| {
        let fourth = scope.spawn(|| cluster[1].reserve(&body));
        thread::sleep(Duration::from_millis(500));
        assert!(!fourth.is_finished(), "{:?}", fourth.join());
        cluster[2].confirm(&runs[0]).is(200);
        fourth.join().unwrap().is(200);
    });
    let usage = cluster[0].usage("monthly_units?account=org");
    usage.has(json!({"confirmed": 20, "reserved": 60}));
    cluster[0]
        .usage("agent_runs?account=org")
        .has(json!({"used": 4}));
}
