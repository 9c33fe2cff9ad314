//! The list of accounts, the policy's versions, and what waits for format 2.

use serde_json::json;

use super::{POLICY, call, column};
use crate::support::cluster::Cluster;
use crate::support::{in_parallel, wait_for};

#[test]
fn accounts_are_listed_by_id_in_pages() {
    let cluster = Cluster::start(1, POLICY);
    for (id, plan) in [
        ("b2", None),
        ("a", Some("pro")),
        ("b1", Some("pro")),
        ("c", None),
    ] {
        cluster[0].put_account(id, &json!({"plan": plan})).is(200);
    }
    let ids = |query: &str| {
        let page = cluster[0].get(&format!("/v1/accounts?{query}")).is(200);
        (
            column(page["accounts"].as_array().unwrap(), "id").join(" "),
            page["next_cursor"].clone(),
        )
    };
    let (first, cursor) = ids("limit=3");
    assert_eq!(first, "a b1 b2");
    assert_eq!(
        ids(&format!("cursor={}", cursor.as_str().unwrap())),
        ("c".into(), json!(null))
    );
    assert_eq!(
        [
            ids("plan=pro").0,
            ids("prefix=b").0,
            ids("plan=pro&prefix=b").0
        ],
        ["a b1", "b1 b2", "b1"]
    );
    cluster[0]
        .get("/v1/accounts?cursor=x")
        .fails(400, "invalid_request");
}

#[test]
fn of_those_who_edit_one_version_one_wins_and_the_old_text_is_kept() {
    let cluster = Cluster::start(3, POLICY);
    let read = cluster[0].get("/v1/policy");
    let tag = read.header("etag").unwrap();
    assert_eq!(tag, "\"1\"");
    let answers = in_parallel(6, 6, |turn| {
        let text = format!("{POLICY}# {turn}\n");
        cluster[turn]
            .client()
            .send("PUT", "/v1/policy", &[("if-match", tag)], text)
            .unwrap()
    });
    let (won, lost): (Vec<_>, Vec<_>) = answers.into_iter().partition(|it| it.status == 200);
    assert_eq!((won.len(), won[0].header("etag")), (1, Some("\"2\"")));
    lost.into_iter()
        .for_each(|it| drop(it.fails(412, "policy_changed")));

    let versions =
        json!([{"version": 2, "token": "anonymous"}, {"version": 1, "bytes": POLICY.len()}]);
    cluster[1]
        .get("/v1/policy/versions")
        .has(json!({"versions": versions}));
    assert_eq!(cluster[2].get("/v1/policy/versions/1").text, POLICY);
    cluster[2]
        .get("/v1/policy/versions/3")
        .fails(404, "unknown_version");
}

#[test]
fn it_all_waits_for_format_2_and_the_old_policy_is_then_the_first_version() {
    let flags = ["--admin-token=admin", "--hold-format=1"].map(String::from);
    let cluster = Cluster::new(1, POLICY).with_command(|_, it| it.extend(flags.clone()));
    let cluster = cluster.started();
    let node = &cluster[0];
    for (line, body) in [
        ("POST /v1/tokens", json!({"name": "a", "role": "read"})),
        ("DELETE /v1/tokens/a", json!(null)),
        ("POST /v1/bans", json!({"keys": {"account": "a"}})),
        ("DELETE /v1/bans?account=a", json!(null)),
        ("DELETE /v1/accounts/a?erase=true", json!(null)),
        ("GET /v1/audit", json!(null)),
        ("GET /v1/policy/versions", json!(null)),
    ] {
        call(node, "admin", line, body).fails(409, "upgrade_pending");
    }
    let headers = [("quorate-token", "admin"), ("if-match", "\"1\"")];
    let put = node.client().send("PUT", "/v1/policy", &headers, POLICY);
    put.unwrap().fails(409, "upgrade_pending");
    call(node, "admin", "PUT /v1/accounts/a", json!({})).is(200);

    node.stop();
    node.change_command(|it| drop(it.pop()));
    cluster.start_stopped();
    let versions = wait_for("format 2", || {
        Some(call(node, "admin", "GET /v1/policy/versions", json!(null)))
            .filter(|it| it.status == 200)
    });
    versions.has(json!({"versions": [{"version": 1, "at": null}]}));
    call(node, "admin", "GET /v1/audit", json!(null)).has(json!({"entries": []}));
}
