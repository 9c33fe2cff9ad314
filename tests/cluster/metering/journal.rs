//! What the journal holds, and how it is read.

use serde_json::{Value, json};

use super::{POLICY, UNITS, assert_holds, completion, in_days, month, record, spend};
use crate::common::{costing, files_under, places_of, with};
use crate::support::cluster::Cluster;
use crate::support::node::total;
use crate::support::wait_until;

#[test]
fn it_has_each_movement_of_a_quota_and_nothing_else() {
    let policy = format!("{POLICY}job = {{ limits = ['units'], on_expiry = 'confirm' }}");
    let cluster = Cluster::start(1, &policy);
    let node = &cluster[0];
    let labels = json!({"feature": "search", "note": "=\"ü\"\n"});
    let checked = node
        .check(&with(&spend(5), json!({"labels": labels})))
        .is(200);
    let held = node
        .reserve(&with(&spend(20), json!({"labels": {"run": "7"}})))
        .is(200);
    node.settle(&held, "confirm", &json!({"units": 12})).is(200);

    let unused = node.reserve(&spend(20)).is(200);
    node.settle(&unused, "release", &json!({})).is(200);
    node.check(&spend(500)).is(429);
    node.check(&with(&spend(1), json!({"dry_run": true})))
        .is(200);
    node.check(&json!({"operation": "custom", "keys": {"key": "k"}}))
        .is(200);

    record(node, &spend(9)).is(200);
    let refund = json!({"name": "units", "keys": {"account": "a"}, "units": 2});
    node.post("/v1/refund", &refund).is(200);
    node.reserve(&with(&costing("job", "a", 6), json!({"ttl_ms": 1})))
        .is(200);
    wait_until("the expiry", || node.usage(UNITS)["confirmed"] == 30);
    assert_eq!(total(&node.charges(""), "units"), 30);
    node.post(
        "/v1/reset",
        &json!({"name": "units", "keys": {"account": "a"}}),
    )
    .is(200);

    let charges = node.charges("");
    assert_eq!(
        charges[0],
        json!({
            "id": charges[0]["id"], "at": checked["decided_at"], "type": "check", "operation": "spend",
            "request_id": checked["request_id"], "keys": {"account": "a"}, "labels": labels,
            "quotas": {"units": 5}, "log_index": checked["log_index"], "decided_at": checked["decided_at"],
        })
    );
    assert_holds(
        &charges[1..],
        json!([
            {"type": "confirm", "quotas": {"units": 12}, "labels": {"run": "7"},
             "request_id": held["request_id"], "reservation": held["reservation"]["id"]},
            {"type": "record", "quotas": {"units": 9}},
            {"type": "refund", "quotas": {"units": -2}, "operation": null, "keys": {"account": "a"}},
            {"type": "expiry", "quotas": {"units": 6}, "operation": "job"},
            {"type": "reset", "quotas": {"units": -30}},
        ]),
    );
}

#[test]
fn filters_and_pages_give_each_charge_once_and_the_last_cursor_waits_for_more() {
    let cluster = Cluster::start(1, POLICY);
    let node = &cluster[0];
    let page = |query: &str| node.get(&format!("/v1/charges?{query}"));
    let start = page("").has(json!({"charges": []})).string("/next_cursor");
    for cost in 1..=9 {
        let account = ["a", "b", "c"][cost as usize % 3];
        node.check(&costing("spend", account, cost)).is(200);
    }
    node.check(&completion(1, 40)).is(200);
    let at = json!({"at": format!("{}T00:00:00Z", month(-1))});
    record(node, &with(&spend(50), at)).is(200);

    let units = |query: &str| {
        let charges = node.charges(&format!("limit=2&{query}"));
        Vec::from_iter(
            charges
                .iter()
                .map(|it| it["quotas"]["units"].as_i64().unwrap_or(0)),
        )
    };
    assert_eq!(units(""), [1, 2, 3, 4, 5, 6, 7, 8, 9, 0, 50]);
    assert_eq!(units("account=a"), [3, 6, 9, 0, 50]);
    assert_eq!(units("account=a&name=units"), [3, 6, 9, 50]);
    assert_eq!(units("name=budget"), [0]);
    assert_eq!(units(&format!("account=a&from={}", month(0))), [3, 6, 9, 0]);
    assert_eq!(units(&format!("from={}&to={}", month(-1), month(0))), [50]);
    assert_eq!(units(&format!("to={}", month(-1))), [0; 0]);
    assert_eq!(units(&format!("from={}", in_days(1))), [0; 0]);
    assert_eq!(units("account=nobody"), [0; 0]);

    let all = page(&format!("after={start}"));
    assert_eq!(all["charges"], json!(node.charges("")));
    let after_id = page(&format!("limit=1&after={}", all.string("/charges/3/id")));
    after_id.has(json!({"charges": [all["charges"][4]], "has_more": true}));
    let end = all.string("/next_cursor");
    page(&format!("after={end}"))
        .has(json!({"charges": [], "next_cursor": end, "has_more": false}));
    node.check(&spend(11)).is(200);
    page(&format!("after={end}")).has(json!({"charges": [{"quotas": {"units": 11}}]}));

    for query in ["after=7", "limit=0", "name=input", "from=soon", "acount=a"] {
        page(query).fails(400, "invalid_request");
    }
    page("name=unit").fails(404, "unknown_limit");
}

#[test]
fn a_cursor_that_has_fallen_out_is_gone() {
    for setting in ["max_bytes = '1KiB'", "keep = '1s'"] {
        let cluster = Cluster::start(1, &format!("{POLICY}[journal]\n{setting}"));
        let node = &cluster[0];
        let start = node.get("/v1/charges").string("/next_cursor");
        for _ in 0..30 {
            node.check(&spend(1)).is(200);
        }
        let resume = || node.get(&format!("/v1/charges?after={start}"));
        wait_until("the oldest charges to go", || resume().status != 200);
        resume().fails(410, "journal_trimmed");
        node.get(&format!("/v1/charges?from={}", month(-1)))
            .fails(410, "journal_trimmed");
        let kept = node.get("/v1/charges").is(200);
        assert!(kept["charges"].as_array().unwrap().len() < 30, "{kept:?}");
        node.usage(UNITS).has(json!({"used": 30}));
    }
}

#[test]
fn labels_are_few_and_short() {
    let cluster = Cluster::start(1, POLICY);
    let labelled = |count: usize, bytes: usize| {
        let labels = Value::from_iter((0..count).map(|it| (it.to_string(), "x".repeat(bytes))));
        cluster[0].check(&with(&spend(1), json!({"labels": labels})))
    };
    labelled(8, 256).is(200);
    labelled(9, 1).fails(400, "invalid_request");
    labelled(1, 257).fails(400, "invalid_request");
    assert_eq!(cluster[0].charges("").len(), 1);
}

#[test]
fn a_secret_key_is_in_no_answer_log_or_file() {
    let policy = "keys.api_key.secret = true
        limits.units = { kind = 'quota', period = 'month', limit = 9, per = ['api_key'] }
        operations.spend.limits = ['units']";
    let cluster = Cluster::start(1, policy);
    let (node, keys) = (&cluster[0], json!({"api_key": "s3cret"}));
    let mut answers = vec![
        node.check(&json!({"operation": "spend", "keys": keys})),
        super::grant(node, "pay", 1, json!({"keys": keys})),
        super::put_override(node, "units", json!({"keys": keys, "limit": 5})),
    ];
    let lists = [
        "charges",
        "export/units",
        "grants?api_key=s3cret",
        "overrides/units",
    ];
    for list in lists.map(|it| node.get(&format!("/v1/{it}"))) {
        assert!(list.text.contains("secret:"), "{list:?}");
        answers.push(list);
    }
    answers.push(node.send("DELETE", "/v1/overrides/units?api_key=s3cret", ""));
    for answer in answers {
        assert!(!answer.is(200).text.contains("s3cret"));
    }
    node.stop();
    for file in files_under(cluster.dir.path()) {
        let bytes = std::fs::read(&file).unwrap();
        assert!(places_of("s3cret", &bytes).is_empty(), "{file:?}");
    }
}

#[test]
fn a_credential_stays_hidden_once_the_policy_has_dropped_its_key() {
    let cluster = Cluster::start(
        1,
        "keys.token.header = 'Authorization'
        limits.units = { kind = 'quota', period = 'month', limit = 9, per = ['token'] }
        operations.spend.limits = ['units']",
    );
    let node = &cluster[0];
    node.check(&json!({"operation": "spend", "keys": {"token": "s3cret"}}))
        .is(200);
    assert!(
        node.get("/v1/charges")
            .string("/charges/0/keys/token")
            .starts_with("sealed:")
    );
    node.send("PUT", "/v1/policy?force=true", POLICY).is(200);
    let page = node
        .get("/v1/charges")
        .has(json!({"charges": [{"quotas": {"units": 1}}]}));
    assert!(!page.text.contains("s3cret"), "{page:?}");
}
