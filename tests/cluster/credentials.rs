//! A key that is read from a credential header is not shown, though its rule does not ask for that.

use serde_json::{Value, json};

use crate::support::cluster::Cluster;
use crate::support::wait_until;

fn policy(rule: &str) -> String {
    format!(
        "keys.token = {{ {rule} }}
        limits.calls = {{ kind = 'quota', limit = 2, period = 'month', per = ['token'] }}
        responses.subject_headers = 'Acme'
        operations.call.limits = ['calls']"
    )
}

fn call(token: &str) -> Value {
    json!({"operation": "call", "keys": {"token": token}})
}

#[test]
fn a_credential_shows_nowhere_and_what_is_listed_names_its_counter() {
    let cluster = Cluster::start(3, &policy("header = 'Authorization'"));
    // The longest value, whose sealed form is longer than a key may be.
    let token = format!("{:x<1024}", "hunter2");
    let node = &cluster[0];
    let reserved = node.reserve(&call(&token)).is(200);
    node.check(&call(&token)).is(200);
    node.check(&call(&token))
        .has(json!({"refused_by": "calls"}));

    let listed = cluster[1].get("/v1/counters/calls").is(200);
    let shown = listed.string("/counters/0/keys/token");
    assert!(shown.starts_with("sealed:"), "{shown}");
    let open = node.get("/v1/reservations").string("/reservations/0/id");
    wait_until("the refusal to be listed", || {
        node.get("/v1/overview/highlights")["totals"]["refusing"] == 1
    });
    for path in [
        "/v1/counters/calls".to_owned(),
        "/v1/reservations".to_owned(),
        format!("/v1/reservations/{open}"),
        "/v1/overview/highlights".to_owned(),
        format!("/v1/overview/usage?token={token}"),
        format!("/v1/overview/usage?token={shown}"),
    ] {
        let text = node.get(&path).is(200).text;
        assert!(
            text.contains(&shown) && !text.contains("hunter2"),
            "{path}: {text}"
        );
    }
    for value in [&token, &shown] {
        let usage = cluster[2].usage(&format!("calls?token={value}"));
        usage.has(json!({"used": 2, "keys": {"token": shown}}));
    }

    node.confirm(&reserved).is(200);
    let reset = |value: &str| {
        node.post(
            "/v1/reset",
            &json!({"name": "calls", "keys": {"token": value}}),
        )
    };
    reset(&shown[..40]).is(400);
    assert!(!reset(&shown).is(200).text.contains("hunter2"));
    // It is no credential: a request that sends it has a counter of its own.
    node.check(&call(&shown[..40])).is(200);
    node.usage(&format!("calls?token={token}"))
        .has(json!({"used": 0}));
    let audit = node.get("/v1/audit").is(200).text;
    assert!(
        audit.contains(&shown[..40]) && !audit.contains("hunter2"),
        "{audit}"
    );
    assert!(cluster.nodes.iter().all(|it| !it.log().contains("hunter2")));
}

#[test]
fn only_an_explicit_false_shows_a_credential_and_the_counts_stay_either_way() {
    let cluster = Cluster::start(1, &policy(""));
    let node = &cluster[0];
    node.check(&call("hunter2")).is(200);
    for (rule, is_shown) in [
        ("header = 'authorization'", false),
        ("header = 'Proxy-Authorization'", false),
        ("header = 'Cookie'", false),
        ("header = 'X-API-Key'", false),
        ("header = 'Authorization', secret = false", true),
        ("header = 'X-User-Id'", true),
    ] {
        node.send("PUT", "/v1/policy", policy(rule)).is(200);
        let dry = json!({"operation": "call", "keys": {"token": "hunter2"}, "dry_run": true});
        assert_eq!(
            node.check(&dry).header("acme-subject").is_some(),
            is_shown,
            "{rule}"
        );
        let listed = node.get("/v1/counters/calls").is(200);
        assert_eq!(listed.number("/counters/0/used"), 1, "{rule}");
        assert_eq!(listed.text.contains("hunter2"), is_shown, "{rule}");
    }
}
