//! What a node tells a monitor: its metrics, and its log.

use serde_json::{Value, json};

use crate::common::request;
use crate::support::cluster::Cluster;
use crate::support::wait_until;

const POLICY: &str = r#"
[limits]
units = { kind = "quota", limit = 1, period = "forever", per = ["account"], status = 402 }

[operations]
spend = { limits = ["units"] }
"#;

#[test]
fn metrics_follow_decisions_and_members() {
    let cluster = Cluster::start_alone(3, POLICY);
    let (leader, followers) = cluster.roles();
    leader
        .confirm(&leader.reserve(&request("spend", "a")).is(200))
        .is(200);
    leader.check(&request("spend", "a")).is(402);
    for (series, value) in [
        (r#"refusals_total{limit="units",status="402"}"#, 1.0),
        (r#"decision_seconds_count{decided="leader"}"#, 2.0),
        (r#"settlements_total{state="confirmed"}"#, 1.0),
        ("is_leader", 1.0),
    ] {
        assert_eq!(leader.metric(series), Some(value), "{series}");
    }
    assert!(leader.metric("clock_skew_seconds").unwrap().abs() < 1.0);

    let up = format!(r#"member_up{{member="{}"}}"#, followers[0].name);
    assert_eq!(leader.metric(&up), Some(1.0));
    followers[0].kill();
    wait_until("the member to be missed", || {
        leader.metric(&up) == Some(0.0)
    });
    leader
        .send("DELETE", &format!("/v1/members/{}", followers[0].name), "")
        .is(200);
    wait_until("its gauge to go", || leader.metric(&up).is_none());
}

#[test]
fn a_json_log_has_an_object_a_line_and_request_ids() {
    let flags = ["--log-format=json", "--log=info,decision=debug"].map(String::from);
    let cluster = Cluster::new(1, POLICY)
        .with_command(|_, it| it.extend(flags.clone()))
        .started();
    let node = &cluster[0];
    let ids = [200, 402].map(|status| {
        node.check(&request("spend", "an-account"))
            .is(status)
            .string("/request_id")
    });
    let failed = node
        .check(&request("absent", "an-account"))
        .string("/request_id");
    let log = node.log();
    let lines: Vec<Value> = log
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let field = |id: &str, name: &str| {
        lines.iter().find(|line| line["request_id"] == id).unwrap()[name].clone()
    };
    assert_eq!(field(&ids[0], "operation"), json!("spend"));
    assert_eq!(field(&ids[1], "refused_by"), json!("units"));
    assert_eq!(field(&failed, "code"), json!("unknown_operation"));
    assert!(!log.contains("an-account"));
}
