//! A ban holds at every node and door as soon as it is answered, and costs no charge for work that is done.

use std::thread;

use serde_json::json;

use super::POLICY;
use crate::common::{costing, request, with};
use crate::support::cluster::Cluster;
use crate::support::wait_until;

#[test]
fn it_holds_everywhere_until_it_is_lifted_and_done_work_is_charged() {
    let cluster = Cluster::start(3, POLICY);
    let search = request("search", "a");
    for node in &cluster.nodes {
        wait_until("a local decision", || {
            node.check(&search)["decided"] == "local"
        });
    }
    let held = cluster[0].reserve(&costing("spend", "a", 3)).is(200);
    let ban = json!({"keys": {"account": "a"}, "note": "unpaid"});
    cluster[0].post("/v1/bans", &ban).is(200).has(ban.clone());
    for node in &cluster.nodes {
        let refused = node.check(&search).fails(403, "banned");
        assert!(refused["allowed"] == false && !refused.text.contains("unpaid"));
        node.reserve(&request("spend", "a")).fails(403, "banned");
        node.get("/v1/auth/a").fails(403, "banned");
        node.check(&request("search", "b")).is(200);
    }
    let calls = json!({"calls": [{"path": "/v1/check", "body": search}]});
    cluster[1]
        .post("/v1/batch", &calls)
        .has(json!({"answers": [{"status": 403}]}));
    cluster[1].confirm(&held).is(200);
    cluster[2]
        .post("/v1/record", &costing("spend", "a", 4))
        .is(200);
    cluster[0]
        .usage("monthly?account=a")
        .has(json!({"confirmed": 7}));

    cluster[2].get("/v1/bans").has(json!({"bans": [ban]}));
    cluster[2]
        .get("/v1/bans?account=b")
        .has(json!({"bans": []}));
    cluster[1].send("DELETE", "/v1/bans?account=a", "").is(200);
    cluster[1]
        .send("DELETE", "/v1/bans?account=a", "")
        .fails(404, "unknown_ban");
    cluster
        .nodes
        .iter()
        .for_each(|it| drop(it.check(&search).is(200)));
}

#[test]
fn it_goes_by_any_spelling_of_any_key_and_ends_by_itself() {
    let cluster = Cluster::start(1, POLICY);
    let node = &cluster[0];
    node.post("/v1/bans", &json!({"keys": {}}))
        .fails(400, "invalid_request");
    node.post("/v1/bans", &json!({"keys": {"ip": "::ffff:192.0.2.1"}}))
        .is(200);
    let keys = json!({"account": "a", "ip": "192.0.2.1"});
    node.check(&json!({"operation": "spend", "keys": keys}))
        .fails(403, "banned");
    node.post("/v1/bans", &json!({"keys": {"user": "u"}}))
        .is(200);
    let sent = node
        .client()
        .send("GET", "/v1/auth/a", &[("x-user", "u")], "");
    sent.unwrap().fails(403, "banned");

    let brief = node.post(
        "/v1/bans",
        &json!({"keys": {"account": "b"}, "ttl_ms": 200}),
    );
    assert!(brief.is(200)["expires_at"].is_string());
    wait_until("the ban to end", || {
        node.check(&request("search", "b")).status == 200
    });
    let page = node
        .get("/v1/bans?limit=1")
        .has(json!({"bans": [{"keys": {"ip": "192.0.2.1"}}]}));
    let rest = node.get(&format!("/v1/bans?cursor={}", page.string("/next_cursor")));
    rest.has(json!({"bans": [{"keys": {"user": "u"}}], "next_cursor": null}));
}

#[test]
fn a_request_that_waits_is_refused_once_it_is_banned_or_erased() {
    let cluster = Cluster::start(1, POLICY);
    let node = &cluster[0];
    for (account, method, path) in [
        ("a", "POST", "/v1/bans"),
        ("b", "DELETE", "/v1/accounts/b?erase=true"),
    ] {
        node.reserve(&request("run", account)).is(200);
        let patient = with(&request("run", account), json!({"wait_ms": 20_000}));
        thread::scope(|scope| {
            let waiters = [(); 2].map(|()| scope.spawn(|| node.reserve(&patient)));
            wait_until("both to wait", || {
                node.metric("waiting_requests") == Some(2.0)
            });
            node.send(method, path, r#"{"keys": {"account": "a"}}"#)
                .is(200);
            for waiter in waiters {
                waiter.join().unwrap().fails(403, "banned");
            }
        });
    }
}
