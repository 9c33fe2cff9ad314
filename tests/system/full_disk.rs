//! A disk that has no room for the journal.

use serde_json::json;

use crate::support::cluster::Cluster;
use crate::support::wait_for;

const POLICY: &str = r#"
[limits]
units = { kind = "quota", limit = "unlimited", period = "forever", per = ["account"] }

[operations]
spend = { limits = ["units"] }
"#;

#[test]
fn the_node_stops_with_a_clear_error_and_loses_no_charge() {
    let cluster = Cluster::new(1, POLICY);
    let node = &cluster[0];
    let dir = cluster.dir.path().canonicalize().unwrap();
    // Only writes to the journal's first file fail. -D leaves the node as our own child.
    let strace = "strace -D -f -qq --seccomp-bpf --trace=pwrite64 --inject=pwrite64:error=ENOSPC";
    let mut wrapper = Vec::from_iter(strace.split(' ').map(String::from));
    let file = dir.join("n1/journal/0000000000000001.charges");
    wrapper.push(format!("--trace-path={}", file.display()));
    wrapper.push(format!("--output={}", dir.join("trace").display()));
    node.change_command(|command| drop(command.splice(..0, wrapper.clone())));
    cluster.start_stopped();

    let spend = |cost: u64| json!({"operation": "spend", "keys": {"account": "a"}, "cost": cost, "idempotency_key": cost.to_string()});
    let mut costs = 1..;
    let unanswered = wait_for("the node to stop", || {
        let cost = costs.next().unwrap();
        let sent = node
            .client()
            .send("POST", "/v1/check", &[], spend(cost).to_string());
        (!sent.is_ok_and(|answer| answer.status == 200)).then_some(cost)
    });
    assert!(!node.wait_exit().success());
    let log = node.log();
    let said = ["journal cannot be written", "No space left on device"];
    assert!(said.iter().all(|it| log.contains(it)), "{log}");

    node.change_command(|command| drop(command.drain(..wrapper.len())));
    cluster.start_stopped();
    node.check(&spend(unanswered)).is(200);
    let charges = node.charges("");
    let charged = charges
        .iter()
        .map(|it| it["quotas"]["units"].as_u64().unwrap());
    assert_eq!(Vec::from_iter(charged), Vec::from_iter(1..=unanswered));
    let usage = node.usage("units?account=a");
    usage.has(json!({"used": (1..=unanswered).sum::<u64>()}));
}
