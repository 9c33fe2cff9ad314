//! `quorate status`.

use serde_json::json;

use super::{POLICY, command, run, run_at};
use crate::support::cluster::Cluster;
use crate::support::wait_until;

#[test]
fn status_shows_the_members_and_fails_without_a_quorum() {
    let cluster = Cluster::start(3, POLICY);
    cluster[0].put_account("acme", &json!({})).is(200);
    let (leader, followers) = cluster.roles();
    run_at(leader, "status")
        .exits(0)
        .prints(&format!("has a quorum, and the leader is {}.", leader.name))
        .prints(&format!("{} leader 127.0.0.1:", leader.name))
        .prints(&format!("{} voter 127.0.0.1:", followers[0].name))
        .prints("1 account");

    leader.kill();
    followers[0].kill();
    let survivor = followers[1];
    wait_until("the quorum to lapse", || {
        survivor.status()["has_quorum"] == false
    });
    wait_until("the dead to show as such", || {
        let status = survivor.status();
        let mut members = status["members"].as_array().unwrap().iter();
        members.all(|member| member["reachable"] == (member["name"] == survivor.name))
    });
    let urls = format!("{},{}", leader.address, survivor.address);
    run(command("status").env("QUORATE_URL", urls))
        .exits(1)
        .prints("No quorum");
    run_at(survivor, "status --json")
        .exits(1)
        .has(json!({"node": survivor.name, "has_quorum": false}));
    run_at(survivor, "check spend account=a --json")
        .exits(1)
        .has(json!({"outcome": "not_applied", "error": {"code": "no_quorum"}}));
    run_at(leader, "status")
        .exits(1)
        .complains(&format!("cannot connect to http://{}", leader.address));
}

#[test]
fn completions_name_the_commands_and_their_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let script = super::run(&mut super::command(&format!("completions {shell}")));
        script.exits(0).prints("transfer-leader").prints("data-dir");
    }
}

#[test]
fn only_a_holder_of_some_share_is_named_and_a_long_key_is_cut() {
    let policy =
        "limits.a = { kind = 'quota', limit = 9, period = 'forever', per = ['account', 'user'] }
        operations.op.limits = ['a']
        state.max_records = 1000";
    let cluster = Cluster::start(1, policy);
    let long = "k".repeat(600);
    for (account, users) in [(&*long, 50), ("small", 2)] {
        for user in 0..users {
            let body = json!({"operation": "op", "keys": {"account": account, "user": user}});
            cluster[0].check(&body).is(200);
        }
    }
    run_at(&cluster[0], "status")
        .prints(&format!("Holds most account={}... (tag ", &long[..52]))
        .never_says("small");
}
