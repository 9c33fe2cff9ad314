//! Each change leaves one entry, with its token's name and no secret.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{POLICY, call, column, trail};
use crate::common::{
    await_voters, checkpointing, costing, files_under, joining, places_of, request,
};
use crate::support::cluster::Cluster;
use crate::support::http::holds;
use crate::support::node::Node;
use crate::support::{wait_for, wait_until};

const ADMIN: &str = "flag-admin";
const KEY: &str = "sk_live_hush";

fn guarded(size: usize) -> Cluster {
    let flag = format!("--admin-token={ADMIN}");
    let cluster = Cluster::new(size, POLICY).with_command(|_, it| it.push(flag.clone()));
    cluster.started()
}

fn issue(node: &Node, name: &str, role: &str) -> String {
    let body = json!({"name": name, "role": role});
    call(node, ADMIN, "POST /v1/tokens", body)
        .is(200)
        .string("/token")
}

fn leader(cluster: &Cluster) -> &Node {
    wait_for("a leader", || {
        let status = |it: &Node| call(it, ADMIN, "GET /v1/status", json!(null));
        let leads = |it: &&Node| {
            holds(
                &status(it).body,
                &json!({"role": "leader", "has_quorum": true}),
            )
        };
        cluster.running().find(leads)
    })
}

#[test]
fn each_change_leaves_one_entry_through_a_change_of_leader() {
    let cluster = guarded(3);
    let (ann, bob) = (
        issue(&cluster[0], "ann", "admin"),
        issue(&cluster[1], "bob", "billing"),
    );
    call(
        &cluster[2],
        &ann,
        "POST /v1/check",
        costing("spend", "a", 30),
    )
    .is(200);
    let keys = json!({"account": "a"});
    let adjust = |units: Value| json!({"name": "monthly", "keys": keys, "units": units, "idempotency_key": units.to_string()});
    let hook = format!("[notify]\nurl = \"http://hook:{KEY}@127.0.0.1:9/\"\n");
    let policy = POLICY.replace("limit = 10000", "limit = 20000") + &hook;
    #[rustfmt::skip]
    let changes = [
        (&bob, "PUT /v1/accounts/a", json!({"seats": 2}), json!({"action": "account.set", "target": "a", "before": null, "after": {"seats": 2}})),
        (&bob, "PATCH /v1/accounts/a", json!({"plan": "pro"}), json!({"before": {"plan": null}, "after": {"plan": "pro", "seats": 2}})),
        (&bob, "POST /v1/refund", adjust(json!(5)), json!({"action": "counter.refund", "target": "monthly account=a", "before": {"used": 30}, "after": {"used": 25, "units": 5}})),
        (&bob, "POST /v1/top-up", adjust(json!(7)), json!({"action": "counter.top_up", "before": {"limit": 500}, "after": {"limit": 507}})),
        (&ann, "POST /v1/reset", adjust(json!(null)), json!({"action": "counter.reset", "before": {"used": 25}, "after": {"used": 0}})),
        (&bob, "PATCH /v1/accounts/a", json!({"usage": {"monthly": 9}}), json!({"action": "usage.import", "after": {"used": 9}})),
        (&bob, "POST /v1/grants", json!({"id": "g", "name": "monthly", "keys": keys, "units": 4}), json!({"action": "grant.create", "target": "g", "after": {"remaining": 4}})),
        (&bob, "DELETE /v1/grants/g", json!(null), json!({"action": "grant.void", "before": {"remaining": 4}, "after": {"voided": 4}})),
        (&bob, "PUT /v1/overrides/burst", json!({"keys": keys, "limit": 5}), json!({"action": "override.set", "after": {"limit": 5}})),
        (&bob, "DELETE /v1/overrides/burst?account=a", json!(null), json!({"action": "override.delete", "before": {"limit": 5}, "after": null})),
        (&bob, "POST /v1/bans", json!({"keys": {"api_key": KEY}, "note": "leaked"}), json!({"action": "ban.create", "after": {"note": "leaked"}})),
        (&bob, "DELETE /v1/bans?api_key=sk_live_hush", json!(null), json!({"action": "ban.delete", "after": null})),
        (&bob, "DELETE /v1/accounts/a", json!(null), json!({"action": "account.delete", "before": {"plan": "pro"}, "after": null})),
        (&ann, "DELETE /v1/tokens/bob", json!(null), json!({"action": "token.revoke", "target": "bob", "before": {"role": "billing"}})),
        (&ann, "PUT /v1/policy", json!(policy), json!({
            "action": "policy.set",
            "before": {"version": 1, "settings": {"limit everyone": {"limit": "10000"}}},
            "after": {"version": 2, "settings": {"limit everyone": {"limit": "20000"}}},
        })),
    ];
    for (turn, (token, line, body, _)) in changes.iter().enumerate() {
        if turn == 6 {
            leader(&cluster).kill();
        }
        let nodes = Vec::from_iter(cluster.running());
        // The second is a repeat.
        for node in [nodes[turn % nodes.len()], nodes[(turn + 1) % nodes.len()]] {
            let status = wait_for("an answer", || {
                Some(call(node, token, line, body.clone()).status).filter(|it| *it != 503)
            });
            assert!(
                status == 200 || status == 404 && line.starts_with("DELETE"),
                "{line}: {status}"
            );
        }
    }
    cluster.crash_and_restart();

    let entries = trail(&cluster[0], ADMIN, "oldest");
    assert_eq!(column(&entries[..2], "target"), ["ann", "bob"]);
    assert!(column(&entries[..2], "token")[0].starts_with("flag:"));
    assert_eq!(
        entries.len(),
        2 + changes.len(),
        "{:?}",
        column(&entries, "action")
    );
    for (entry, (token, _, _, expected)) in entries[2..].iter().zip(&changes) {
        assert!(holds(entry, expected), "expected {expected} in {entry}");
        assert_eq!(entry["token"], if **token == ann { "ann" } else { "bob" });
    }
    assert_eq!(trail(&cluster[1], &ann, "oldest"), entries);
    assert!(trail(&cluster[2], &ann, "newest").iter().rev().eq(&entries));
    assert!(!json!(entries).to_string().contains(KEY));
    let backup = call(&cluster[0], ADMIN, "GET /v1/backup", json!(null))
        .is(200)
        .text;
    let files = files_under(cluster.dir.path()).into_iter();
    for bytes in files
        .filter_map(|it| fs::read(it).ok())
        .chain([backup.into_bytes()])
    {
        assert!(places_of(&ann, &bytes).is_empty() && places_of(&bob, &bytes).is_empty());
    }
}

#[test]
fn a_token_is_good_at_once_and_not_once_revoked_even_at_a_node_that_missed_it() {
    let cluster = guarded(3);
    let token = issue(&cluster[0], "app", "check");
    let check = |node: &Node| call(node, &token, "POST /v1/check", request("search", "a")).status;
    assert!(cluster.nodes.iter().all(|it| check(it) == 200));
    let again = json!({"name": "app", "role": "read"});
    call(&cluster[1], ADMIN, "POST /v1/tokens", again).fails(409, "token_exists");
    let listed = json!({"tokens": [{"name": "app", "role": "check", "token": null}]});
    call(&cluster[2], ADMIN, "GET /v1/tokens", json!(null)).has(listed);

    let leader = leader(&cluster);
    let paused = cluster.running().find(|it| it.name != leader.name).unwrap();
    paused.signal(Signal::STOP);
    call(leader, ADMIN, "DELETE /v1/tokens/app", json!(null)).is(200);
    assert_eq!(check(leader), 401);
    // It is the passing of a second that is promised.
    std::thread::sleep(std::time::Duration::from_secs(1));
    paused.signal(Signal::CONT);
    wait_until("the node to know", || {
        let status = check(paused);
        assert_ne!(status, 200);
        status == 401
    });
}

#[test]
fn a_node_with_no_token_issues_none() {
    let cluster = Cluster::start(1, POLICY);
    let body = json!({"name": "app", "role": "check"});
    cluster[0]
        .post("/v1/tokens", &body)
        .fails(409, "open_cluster");
}

#[test]
fn a_credential_stays_hidden_when_the_policy_forgets_its_key() {
    let cluster = Cluster::start(1, POLICY);
    let (node, forgetful) = (&cluster[0], POLICY.replace("session = ", "# "));
    node.post("/v1/bans", &json!({"keys": {"apikey": KEY}}))
        .fails(400, "invalid_request");
    node.post("/v1/bans", &json!({"keys": {"session": KEY}}))
        .is(200);
    let put = || node.send("PUT", "/v1/policy?force=true", forgetful.clone());
    put().fails(409, "would_break_bans");
    assert!(!node.get("/v1/bans").text.contains(KEY));
    node.send("DELETE", &format!("/v1/bans?session={KEY}"), "")
        .is(200);
    put().is(200);
    let entries = trail(node, "", "oldest");
    assert!(entries.len() == 3 && !json!(entries).to_string().contains(KEY));
}

#[test]
fn a_change_of_members_leaves_one_entry_even_if_a_node_removes_itself() {
    let cluster = joining(4, POLICY).started();
    await_voters(&cluster, 4);
    let (leader, followers) = cluster.roles();
    let (heir, leaver) = (followers[0], followers[1]);
    for _ in 0..2 {
        leader
            .post("/v1/leader", &json!({"name": heir.name}))
            .is(200);
    }
    heir.send("DELETE", "/v1/members/none", "")
        .fails(404, "unknown_member");
    leaver
        .send("DELETE", &format!("/v1/members/{}", leaver.name), "")
        .is(200);
    let entries = wait_for("the removal's entry", || {
        Some(trail(heir, "", "oldest")).filter(|it| it.len() > 1)
    });
    assert_eq!(
        column(&entries, "action"),
        ["leader.transfer", "member.remove"]
    );
    assert_eq!(column(&entries, "target"), [&*heir.name, &*leaver.name]);
    assert_eq!(entries[0]["before"]["leader"], leader.name);
    assert_eq!(entries[1]["before"]["members"].as_array().unwrap().len(), 4);
}

#[test]
fn a_node_that_caught_up_by_a_snapshot_has_the_whole_trail() {
    let cluster = checkpointing(3, POLICY);
    let (leader, followers) = cluster.roles();
    followers[0].kill();
    let mut seats = 0;
    wait_until("the log to be purged", || {
        seats += 1;
        leader.put_account("a", &json!({"seats": seats})).is(200);
        leader.status().number("/purged_index") > 60
    });
    cluster.start_stopped();
    let entries = trail(followers[0], "", "oldest");
    assert_eq!(entries.len(), seats);
    assert_eq!(entries, trail(leader, "", "oldest"));
}
