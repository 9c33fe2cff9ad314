//! Nodes die and stop while the others serve on.

use std::thread;
use std::time::Duration;

use serde_json::json;

use crate::common::{Load, converge, costing, request, use_up, with};
use crate::support::cluster::Cluster;
use crate::support::http::Answer;
use crate::support::{in_parallel, wait_until};

const POLICY: &str = r#"
[limits]
burst = { kind = "rate", limit = 120, window = "60s", per = ["account"] }
units = { kind = "quota", limit = 1_000_000_000, period = "month", per = ["account"] }

[operations]
burst = { limits = ["burst"] }
spend = { limits = ["units"] }
"#;

/// Asserts that each caller was admitted within 1 s, and charged once.
#[track_caller]
fn assert_undisturbed(cluster: &Cluster, answers: Vec<Answer>) {
    let count = answers.len();
    for answer in answers {
        let answer = answer.is(200);
        assert!(answer.took < Duration::from_secs(1), "{answer:?}");
    }
    cluster.start_stopped();
    for node in &cluster.nodes {
        node.usage("units?account=a").has(json!({"used": count}));
    }
    converge(cluster);
}

#[test]
fn killing_the_leader_under_load_is_only_a_delay() {
    let cluster = Cluster::start_alone(3, POLICY);
    let (leader, followers) = cluster.roles();
    let answers = Load::during(&followers, &request("spend", "a"), |_| leader.kill());
    assert_undisturbed(&cluster, answers);
}

#[test]
fn five_nodes_outlast_the_leader_and_a_follower() {
    let cluster = Cluster::start_alone(5, POLICY);
    let (leader, followers) = cluster.roles();
    let answers = Load::during(&followers[1..], &request("spend", "a"), |load| {
        followers[0].kill();
        load.runs_on();
        leader.kill();
    });
    assert_undisturbed(&cluster, answers);
}

#[test]
fn each_caller_gets_its_own_answer_through_a_leader_change() {
    let cluster = Cluster::start_alone(3, POLICY);
    let (leader, followers) = cluster.roles();
    in_parallel(500, 50, |turn| {
        if turn == 200 {
            leader.kill();
        }
        let (id, cost) = (format!("caller-{turn}"), turn as u64);
        let body = costing("spend", "a", cost).to_string();
        let headers = [("X-Request-Id", id.as_str())];
        let answer = followers[0]
            .client()
            .send("POST", "/v1/check", &headers, body);
        answer
            .unwrap()
            .is(200)
            .has(json!({"request_id": id, "cost": cost}));
    });
    let usage = followers[1].usage("units?account=a");
    usage.has(json!({"used": 499 * 500 / 2}));
}

#[test]
fn two_of_five_refuse_even_what_a_share_covers_and_recover() {
    let cluster = Cluster::start_alone(5, POLICY);
    let (leader, followers) = cluster.roles();
    let (minority, burst) = ([leader, followers[0]], request("burst", "a"));
    for node in minority {
        node.check(&burst).is(200);
        node.check(&burst).is(200).has(json!({"decided": "local"}));
    }
    followers[1..].iter().for_each(|node| node.kill());
    thread::sleep(Duration::from_secs(1));

    for node in minority {
        for body in [&burst, &request("spend", "a")] {
            let answer = node.check(body).fails(503, "no_quorum");
            assert!(answer.took < Duration::from_millis(300), "{answer:?}");
            answer.has(json!({"allowed": false, "outcome": "not_applied"}));
        }
        node.get("/readyz").is(503);
        node.get("/healthz").is(200);
        node.status()
            .has(json!({"node": node.name, "has_quorum": false}));
    }

    followers[1].spawn();
    cluster.running().for_each(|node| node.wait_ready());
    cluster.leader();
    // Each of the three that died had a share of 6.
    assert!((98..=116).contains(&use_up(&minority, &burst)));
    leader.usage("units?account=a").has(json!({"used": 0}));
}

#[test]
fn sigterm_hands_over_the_lead() {
    let cluster = Cluster::start_alone(3, POLICY);
    let (leader, followers) = cluster.roles();
    let answers = Load::during(&followers, &request("spend", "a"), |_| {
        leader.stop();
        // After a crash, the followers would name the dead node until their election timeout.
        let statuses = followers.iter().map(|node| node.status());
        let leaders: Vec<_> = statuses
            .filter(|status| status["role"] == "leader")
            .collect();
        assert_eq!(leaders.len(), 1, "the node left before it had a successor");
    });
    assert_undisturbed(&cluster, answers);
}

#[test]
fn sigterm_hands_back_the_shares() {
    let cluster = Cluster::start_alone(3, POLICY);
    for (account, stop_leader) in [("a", false), ("b", true)] {
        let (leader, followers) = cluster.roles();
        let holder = if stop_leader { leader } else { followers[0] };
        let body = request("burst", account);
        for _ in 0..5 {
            holder.check(&body).is(200);
        }
        holder.stop();
        let others: Vec<_> = cluster.running().collect();
        assert_eq!(use_up(&others, &body), 115);
        cluster.start_stopped();
    }
}

#[test]
fn a_reservation_expires_on_time_through_leader_changes() {
    let cluster = Cluster::start(3, POLICY);
    let body = with(&costing("spend", "a", 7), json!({"ttl_ms": 2000}));
    let short = cluster[0].reserve(&body).is(200);
    let long = cluster[0].reserve(&costing("spend", "a", 2)).is(200);
    for _ in 0..2 {
        cluster.leader().kill();
        cluster.leader();
        cluster.start_stopped();
    }
    wait_until("the expiry", || {
        cluster[1].usage("units?account=a")["used"] == 2
    });
    cluster[2].confirm(&short).is(200);
    cluster[2].confirm(&long).is(200);
    let usage = cluster[0].usage("units?account=a");
    usage.has(json!({"confirmed": 9, "reserved": 0}));
}

#[test]
fn status_names_the_leader_and_every_member() {
    let cluster = Cluster::start(3, POLICY);
    let (leader, followers) = cluster.roles();
    let members = ["n1", "n2", "n3"].map(|name| json!({"name": name, "voter": true}));
    let cluster_id = leader.status().string("/cluster_id");
    for (node, role) in [(leader, "leader"), (followers[0], "follower")] {
        node.status().has(json!({
            "node": node.name, "role": role, "leader": leader.name, "has_quorum": true,
            "members": members, "cluster_id": cluster_id, "version": env!("CARGO_PKG_VERSION"),
        }));
    }
}
