//! After an erasure no answer, no new backup and soon no file has the account's id.

use std::fs;

use serde_json::{Value, json};

use super::{POLICY, column, trail};
use crate::common::{Load, converge, costing, files_under, places_of, request, with};
use crate::support::cluster::Cluster;
use crate::support::node::Node;
use crate::support::wait_until;

const GONE: &str = "jane-doe-7731";
const RESULT: &str = "a private result";
const READS: &str = "status accounts counters/burst counters/monthly counters/teams reservations grants \
    overrides/burst bans charges?limit=1000 charges?format=cloudevents export/monthly export/teams?format=csv \
    audit?limit=1000 overview overview/highlights backup";

fn keyed(account: &str) -> Value {
    with(
        &costing("spend", account, 10),
        json!({"idempotency_key": "once"}),
    )
}

/// Gives the account a record of every kind.
fn use_everything(cluster: &Cluster, account: &str) {
    let (node, keys) = (&cluster[0], json!({"account": account}));
    let fields = json!({"plan": "pro", "billing_day": 5, "usage": {"monthly": 40}});
    node.put_account(account, &fields).is(200);
    let grant =
        json!({"id": format!("pay-{account}"), "name": "monthly", "keys": keys, "units": 9});
    node.post("/v1/grants", &grant).is(200);
    let reserved = node.reserve(&keyed(account)).is(200);
    let result = if account == GONE { RESULT } else { "kept" };
    node.settle(&reserved, "confirm", &json!({"result": result}))
        .is(200);
    node.check(&json!({"operation": "spend", "keys": {"account": account, "team": "t"}, "labels": {"who": account}})).is(200);
    node.reserve(&costing("spend", account, 2)).is(200);
    node.check(&costing("spend", account, 9000)).is(429);
    let own = json!({"keys": keys, "limit": 900}).to_string();
    node.send("PUT", "/v1/overrides/burst", own).is(200);
    node.post(
        "/v1/bans",
        &json!({"keys": {"account": account, "user": "u"}, "note": account}),
    )
    .is(200);
    for node in &cluster.nodes {
        node.get("/v1/overview/highlights").is(200);
        node.check(
            &json!({"operation": "search", "keys": {"account": account, "ip": "192.0.2.1"}}),
        )
        .is(200);
    }
}

fn has_trace(bytes: &[u8]) -> bool {
    [GONE, RESULT]
        .iter()
        .any(|it| !places_of(it, bytes).is_empty())
}

fn is_on_disk(node: &Node) -> bool {
    // A folder may go while it is read.
    let files =
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| files_under(&node.data_dir)));
    let is_dirty = |file: &_| fs::read(file).ok().is_none_or(|it| has_trace(&it));
    files.map_or(true, |it| it.iter().any(is_dirty))
}

#[test]
fn nothing_names_the_account_afterwards_and_others_keep_all() {
    let policy = format!("{POLICY}[notify]\nurl = \"http://127.0.0.1:9/\"\n");
    let cluster = Cluster::start(3, &policy);
    use_everything(&cluster, GONE);
    use_everything(&cluster, "stays");
    let cursor = cluster[0].charges("")[0]["id"].as_str().unwrap().to_owned();
    let (charges, before) = (
        cluster[0].charges("account=stays"),
        trail(&cluster[0], "", "oldest"),
    );
    let (leader, followers) = cluster.roles();
    let (asked, away) = (followers[0], followers[1]);
    let usage = asked.usage("monthly?account=stays").body;
    let waiting = leader.status().number("/notify/waiting");
    wait_until("the id to be stored", || cluster.running().all(is_on_disk));
    away.stop();
    asked.check(&request("search", GONE)).is(200);

    let path = format!("/v1/accounts/{GONE}?erase=true");
    let erased = asked.send("DELETE", &path, "").is(200);
    assert!(!erased.text.contains(GONE));
    leader
        .send("DELETE", &path, "")
        .is(200)
        .has(json!({"erased": erased["erased"]}));
    cluster.start_stopped();
    for node in &cluster.nodes {
        for read in READS.split_whitespace() {
            let answer = node.get(&format!("/v1/{read}")).is(200);
            assert!(
                !has_trace(answer.text.as_bytes()),
                "{read} at {}: {answer:?}",
                node.name
            );
        }
        assert_eq!(node.charges(""), charges);
        let rest = node.get(&format!("/v1/charges?after={cursor}&limit=1"));
        rest.has(json!({"charges": [charges[0]]}));
        assert_eq!(node.usage("monthly?account=stays").body, usage);
        node.usage("everyone")
            .has(json!({"confirmed": 22, "reserved": 2}));
    }
    assert_eq!(leader.status().number("/notify/waiting"), waiting / 2);
    let after = trail(away, "", "oldest");
    assert_eq!(column(&after, "id")[..before.len()], column(&before, "id"));
    let (own, others) = after.split_at(before.len() / 2);
    assert_eq!(others[..own.len()], before[own.len()..]);
    assert_eq!(column(&others[own.len()..], "action"), ["account.erase"]);
    for entry in own.iter().chain(after.last()) {
        assert!(
            entry["target"] == erased["erased"] && entry["after"].is_null(),
            "{entry}"
        );
    }

    wait_until("the id to leave the disks", || {
        !cluster.running().any(is_on_disk)
    });
    cluster.crash_and_restart();
    converge(&cluster);
    let log = asked.log();
    let logged = log.lines().find(|it| it.contains("DELETE /v1/accounts/"));
    assert!(logged.is_some_and(|it| !it.contains(GONE)), "{logged:?}");
    assert_eq!(cluster[1].charges(""), charges);
    assert_eq!(trail(&cluster[2], "", "oldest"), after);
    cluster[0]
        .reserve(&keyed("stays"))
        .has(json!({"replayed": true, "result": "kept"}));

    cluster[0]
        .check(&keyed(GONE))
        .is(200)
        .has(json!({"replayed": null}));
    cluster[1]
        .usage(&format!("monthly?account={GONE}"))
        .has(json!({"used": 10, "limit": 100}));
    assert_eq!(cluster[2].charges(&format!("account={GONE}")).len(), 1);
}

#[test]
fn it_leaves_the_disks_of_a_cluster_that_is_never_idle() {
    let cluster = Cluster::start(3, &POLICY.replace("limit = 10000", "limit = 100000000"));
    let teams = (0..600).map(|team| json!({"path": "/v1/check", "body": {"operation": "spend", "keys": {"account": GONE, "team": team}}}));
    cluster[0]
        .put_account(GONE, &json!({"overrides": {"monthly": "unlimited"}}))
        .is(200);
    cluster[0]
        .post("/v1/batch", &json!({"calls": Vec::from_iter(teams)}))
        .is(200);
    assert!(cluster[0].status().number("/records/counters") > 600);
    cluster[0]
        .put_account("busy", &json!({"overrides": {"monthly": "unlimited"}}))
        .is(200);
    let answers = Load::during(&[&cluster[1]], &request("spend", "busy"), |_| {
        cluster[2]
            .send("DELETE", &format!("/v1/accounts/{GONE}?erase=true"), "")
            .is(200);
        wait_until("the id to leave the disks", || {
            !cluster.running().any(is_on_disk)
        });
    });
    assert!(answers.iter().all(|it| it.status == 200));
    assert_eq!(cluster[0].charges("limit=1000").len(), answers.len());
    converge(&cluster);
}
