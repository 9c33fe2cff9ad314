//! Who keeps a cluster at the old format, what callers are told meanwhile, and who may join after.

use std::fs;

use serde_json::{Value, json};

use crate::builds::{
    Build, NEW_FORMAT, OLD_FORMAT, active_format, assert_held, await_move, lead, start_old,
};
use crate::common::{await_log, await_voters, converge, costing, joining};
use crate::support::cluster::Cluster;
use crate::support::http::Answer;
use crate::support::node::Node;
use crate::support::{wait_for, wait_until};

const POLICY: &str = r#"
[limits]
units = { kind = "quota", limit = 100, period = "month", per = ["account"] }

[operations]
spend = { limits = ["units"], ttl = "10m" }
"#;

fn member(witness: &Node, node: &Node) -> Value {
    let status = witness.status();
    let mut members = status["members"].as_array().unwrap().iter();
    let found = members.find(|member| member["name"] == node.name);
    found.cloned().unwrap_or_default()
}

fn confirm_150(node: &Node, reserved: &Answer) -> Answer {
    node.settle(reserved, "confirm", &json!({"units": 150}))
}

#[track_caller]
fn assert_blames(answer: Answer, code: &str, cluster: &Cluster, holder: &Node) {
    let answer = answer
        .fails(409, code)
        .has(json!({"error": {"held_by": [holder.name]}}));
    let message = answer.string("/error/message");
    for node in &cluster.nodes {
        let is_holder = node.name == holder.name;
        assert_eq!(message.contains(&node.name), is_holder, "{message}");
    }
}

#[track_caller]
fn assert_metric(node: &Node, line: &str) {
    wait_until(line, || {
        node.get("/metrics").text.lines().any(|it| it == line)
    });
}

#[test]
fn an_old_member_holds_the_cluster_and_is_named() {
    let cluster = start_old(Cluster::new(3, POLICY));
    let (old, new) = (&cluster[2], [&cluster[0], &cluster[1]]);
    new.into_iter().for_each(|node| Build::New.replace(node));
    let reserved = old.reserve(&costing("spend", "a", 10)).is(200);

    for leader in [old, new[0]] {
        lead(&cluster, leader);
        assert_held(&cluster, new[1], &[old]);
        confirm_150(old, &reserved).fails(409, "does_not_fit");
        for node in new {
            assert_blames(confirm_150(node, &reserved), "does_not_fit", &cluster, old);
            assert_eq!(member(node, old)["newest_format"], OLD_FORMAT);
            assert_eq!(member(node, new[0])["newest_format"], NEW_FORMAT);
            assert_metric(node, "quorate_format_active 1");
            assert_metric(node, "quorate_format_newest 2");
            assert_metric(node, r#"quorate_member_holds_format{member="n3"} 1"#);
        }
        old.usage("units?account=a")
            .has(json!({"confirmed": 0, "reserved": 10}));
        converge(&cluster);
    }
    let status = |build: Build, node: &Node| build.run(&format!("status --url {}", node.address));
    let shown = status(Build::New, new[0]).unwrap();
    let names_it = |line: &str| line.to_lowercase().contains("format") && line.contains("n3");
    assert!(shown.lines().any(names_it), "{shown}");
    // An operator's own copy of the command may be of either build.
    status(Build::New, old).unwrap();
    status(Build::Old, new[0]).unwrap();

    Build::New.replace(old);
    await_move(&cluster);
    confirm_150(old, &reserved).is(200);
    for node in &cluster.nodes {
        node.usage("units?account=a").has(json!({"confirmed": 150}));
        node.status().has(json!({"format": {"held_by": []}}));
        assert_metric(node, "quorate_format_active 2");
    }
    converge(&cluster);
}

#[test]
fn a_policy_that_old_nodes_could_not_read_waits_for_the_move() {
    let cluster = start_old(Cluster::new(3, POLICY));
    let (old, new) = (&cluster[2], &cluster[0]);
    Build::New.replace(new);
    Build::New.replace(&cluster[1]);
    let policy = POLICY.replace("per =", "history = 36, per =");
    let put = |node: &Node, query| node.send("PUT", &format!("/v1/policy{query}"), &*policy);

    for leader in [old, new] {
        lead(&cluster, leader);
        assert_held(&cluster, new, &[old]);
        for query in ["", "?force=true", "?dry_run=true"] {
            assert_blames(put(new, query), "upgrade_pending", &cluster, old);
        }
        put(old, "").fails(400, "invalid_policy");
        old.check(&costing("spend", "a", 1)).is(200);
        assert_eq!(old.get("/v1/policy").text, POLICY);
        converge(&cluster);
    }

    Build::New.replace(old);
    await_move(&cluster);
    put(new, "").is(200);
    assert_eq!(old.get("/v1/policy").text, policy);
}

#[test]
fn a_first_policy_that_old_nodes_could_not_read_stops_none() {
    let cluster = Cluster::new(3, POLICY);
    let (old, new) = (&cluster[2], &cluster[0]);
    let (file, policy) = (
        cluster.dir.path().join("new.toml"),
        POLICY.replace("per =", "history = 36, per ="),
    );
    fs::write(&file, &policy).unwrap();
    for node in &cluster.nodes {
        node.change_command(|it| it.retain(|word| !word.starts_with("--policy")));
    }
    new.change_command(|it| it.push(format!("--policy={}", file.display())));
    Build::Old.install(old);
    cluster.nodes.iter().for_each(Node::spawn);
    old.wait_ready();
    await_log(new, "held back by n3");
    new.get("/readyz").is(503);
    assert_held(&cluster, new, &[old]);
    converge(&cluster);

    Build::New.replace(old);
    await_move(&cluster);
    wait_until("the first policy", || old.get("/v1/policy").text == policy);
}

#[test]
fn a_member_that_is_down_holds_the_cluster_until_it_is_removed() {
    let cluster = start_old(Cluster::new(3, POLICY));
    let down = &cluster[2];
    Build::New.replace(&cluster[0]);
    Build::New.replace(&cluster[1]);
    down.kill();
    assert_held(&cluster, cluster.leader(), &[down]);

    // Nodes that have never heard from it assume the worst.
    cluster.running().for_each(Node::kill);
    cluster.nodes[..2].iter().for_each(Node::spawn);
    cluster.running().for_each(Node::wait_ready);
    assert_held(&cluster, &cluster[0], &[down]);
    assert_eq!(member(&cluster[0], down)["newest_format"], Value::Null);
    let reserved = cluster[0].reserve(&costing("spend", "a", 10)).is(200);
    assert_blames(
        confirm_150(&cluster[0], &reserved),
        "does_not_fit",
        &cluster,
        down,
    );

    cluster[0].send("DELETE", "/v1/members/n3", "").is(200);
    await_move(&cluster);
    confirm_150(&cluster[0], &reserved).is(200);
}

#[test]
fn a_member_that_went_down_new_may_come_back_old() {
    let cluster = start_old(Cluster::new(5, POLICY));
    let (leader, away, last) = (&cluster[0], &cluster[3], &cluster[4]);
    (cluster.nodes[..4].iter()).for_each(|node| Build::New.replace(node));
    lead(&cluster, leader);
    assert_held(&cluster, leader, &[last]);

    away.stop();
    Build::New.replace(last);
    assert_held(&cluster, leader, &[away]);
    Build::Old.start(away);
    away.check(&costing("spend", "a", 1)).is(200);
    converge(&cluster);
}

#[test]
fn hold_format_on_one_member_holds_all_until_it_is_dropped() {
    let cluster = start_old(Cluster::new(3, POLICY));
    let holder = &cluster[0];
    Build::Holding.replace(holder);
    Build::New.replace(&cluster[1]);
    Build::New.replace(&cluster[2]);
    let reserved = holder.reserve(&costing("spend", "a", 10)).is(200);
    for leader in [holder, &cluster[1]] {
        lead(&cluster, leader);
        assert_held(&cluster, leader, &[holder]);
        assert_blames(
            confirm_150(&cluster[2], &reserved),
            "does_not_fit",
            &cluster,
            holder,
        );
    }
    assert_eq!(member(&cluster[1], holder)["hold_format"], OLD_FORMAT);

    Build::New.replace(holder);
    await_move(&cluster);
    confirm_150(holder, &reserved).is(200);
    holder.stop();
    assert!(Build::Holding.refusal(holder).contains("--hold-format"));
}

#[test]
fn a_new_cluster_starts_at_the_new_format_unless_it_is_held() {
    let cluster = Cluster::start(3, POLICY);
    for node in &cluster.nodes {
        assert_eq!(active_format(node), Some(NEW_FORMAT));
    }
    drop(cluster);

    for build in [Build::Holding, Build::Old] {
        let cluster = Cluster::new(3, POLICY);
        build.install(&cluster[1]);
        cluster.start_stopped();
        assert_held(&cluster, &cluster[0], &[&cluster[1]]);
        Build::Old.replace(&cluster[0]);
        cluster[0].check(&costing("spend", "a", 1)).is(200);
        converge(&cluster);
    }
}

#[test]
fn an_old_learner_holds_the_cluster() {
    let cluster = joining(2, POLICY);
    let (first, learner) = (&cluster[0], &cluster[1]);
    Build::Holding.start(first);
    // It would vote once it has caught up, which it cannot while each of its syncs takes seconds.
    let strace = "strace -D -f -qq -o /dev/null --seccomp-bpf --trace=fdatasync \
                  --inject=fdatasync:delay_enter=2s";
    Build::Old.install(learner);
    let words = strace.split_whitespace().map(String::from);
    learner.change_command(|command| drop(command.splice(..0, words)));
    learner.spawn();
    wait_until("a learner", || member(first, learner)["voter"] == false);
    learner.kill();

    Build::New.replace(first);
    assert_held(&cluster, first, &[learner]);
    assert_eq!(member(first, learner)["voter"], false);
    first.send("DELETE", "/v1/members/n2", "").is(200);
    await_move(&cluster);
}

#[test]
fn an_old_build_cannot_join_after_the_move() {
    let cluster = joining(2, POLICY);
    let (first, late) = (&cluster[0], &cluster[1]);
    Build::Old.start(first);
    first.check(&costing("spend", "a", 7)).is(200);
    Build::New.replace(first);
    await_move(&cluster);

    for build in [Build::Old, Build::Holding] {
        build.install(late);
        let logged = late.log().len();
        late.spawn();
        wait_until("the newcomer to say why it is not let in", || {
            late.log()[logged..].contains("format")
        });
        let add = format!(
            "member add n2={} --url {}",
            late.peer_address, first.address
        );
        let reason = Build::New.run(&add).unwrap_err();
        assert!(reason.contains("format"), "{reason}");
        assert_eq!(member(first, late), Value::Null);
        late.check(&costing("spend", "a", 1)).is(503);
        late.kill();
    }

    Build::New.start(late);
    await_voters(&cluster, 2);
    late.usage("units?account=a").has(json!({"used": 7}));
    converge(&cluster);
}

#[test]
fn an_old_build_cannot_replace_a_member_after_the_move() {
    let cluster = Cluster::start(3, POLICY);
    let (witness, lost) = (&cluster[0], &cluster[2]);
    lost.kill();
    fs::remove_dir_all(&lost.data_dir).unwrap();
    Build::Old.install(lost);
    lost.spawn();
    await_log(lost, "n3");

    let replace = || witness.post("/v1/members/n3/replace", &json!({}));
    let refusal = wait_for("the leader to hear the newcomer", || {
        Some(replace()).filter(|it| it.status != 503 && it["error"]["code"] != "node_unreachable")
    });
    let reason = refusal.is(409).string("/error/message");
    assert!(reason.contains("format"), "{reason}");
    assert_eq!(member(witness, lost)["voter"], true);

    lost.kill();
    Build::New.install(lost);
    lost.spawn();
    wait_until("the replacement", || replace().status == 200);
    await_voters(&cluster, 3);
    converge(&cluster);
}
