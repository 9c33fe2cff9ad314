//! Which requests share a counter: keys, their types and exemptions, and routes.

use serde_json::{Value, json};

use crate::common::statuses;
use crate::support::cluster::Cluster;

const POLICY: &str = r#"
[keys]
email = { type = "email", exempt = ["Probe@example.com"] }
ip = { type = "ip", exempt = ["10.0.0.0/8", "2001:db8:ffff::/48"] }
user = { exempt = ["monitor"] }

[limits]
by_email = { kind = "rate", limit = 1, window = "1h", per = ["email"] }
by_ip = { kind = "rate", limit = 1, window = "1h", per = ["ip"] }
by_user = { kind = "rate", limit = 1, window = "60s", per = ["user"] }
if_user = { kind = "rate", limit = 1, window = "60s", per = ["user"], optional = true }
by_pair = { kind = "rate", limit = 1, window = "1h", per = ["left", "right"] }
overall = { kind = "rate", limit = 3, window = "1h" }
by_file = { kind = "quota", limit = 100, period = "month", per = ["file"] }

[operations]
email = { limits = ["by_email"] }
ip = { limits = ["by_ip"] }
user = { limits = ["by_user"] }
if_user = { limits = ["if_user"] }
pair = { limits = ["by_pair"] }
both = { limits = ["by_user", "overall"] }
download = { limits = ["by_file"], routes = ["GET /files/{file}/download"] }
anything = { limits = ["if_user"], routes = ["* /files/{*rest}"] }
"#;

/// Asserts that the values of a group share a counter of one, and that groups do not.
#[track_caller]
fn assert_groups(cluster: &Cluster, key: &str, groups: Value) {
    for group in groups.as_array().unwrap() {
        for (turn, value) in group.as_array().unwrap().iter().enumerate() {
            let answer = cluster[turn].check(&json!({"operation": key, "keys": {key: value}}));
            assert_eq!(
                answer.status,
                if turn == 0 { 200 } else { 429 },
                "{value}: {answer:?}"
            );
        }
    }
}

#[test]
fn spellings_of_one_value_share_a_counter() {
    let cluster = Cluster::start(3, POLICY);
    assert_groups(
        &cluster,
        "email",
        json!([
            ["ann@example.com", " Ann@Example.com\n", "ANN@EXAMPLE.COM"],
            ["ann+1@example.com"],
            [
                "élan@example.com",
                "ÉLAN@example.com",
                "e\u{301}lan@example.com"
            ],
            [
                "ann@bücher.example",
                "ann@xn--bcher-kva.example",
                "ann@BÜCHER.example."
            ],
        ]),
    );
    assert_groups(
        &cluster,
        "ip",
        json!([
            [
                "192.0.2.1",
                "192.0.2.1:443",
                "::ffff:192.0.2.1",
                "::FFFF:c000:201",
                "64:ff9b::192.0.2.1",
                "[::ffff:192.0.2.1]:80"
            ],
            ["192.0.2.2"],
            [
                "2001:db8:0:1::1",
                "2001:DB8:0:1:ffff::2",
                "[2001:db8:0:1::3]:443",
                "2001:0db8:0000:0001:0:0:0:9"
            ],
            ["2001:db8:0:2::1"],
        ]),
    );
    assert_groups(
        &cluster,
        "user",
        json!([[42, "42"], ["042"], ["ann"], ["Ann"]]),
    );
    for (key, value) in [
        ("email", "ann @example.com"),
        ("ip", "192.0.2"),
        ("ip", "nowhere"),
    ] {
        let answer = cluster[0]
            .check(&json!({"operation": key, "keys": {key: value}}))
            .is(400);
        assert!(answer.string("/error/message").contains(key), "{answer:?}");
    }
}

#[test]
fn the_parts_of_a_key_never_run_together() {
    let cluster = Cluster::start(1, POLICY);
    for separator in ["", ":", "|", ",", "/", "\u{0}", "\u{1}"] {
        for (left, right) in [
            (format!("a{separator}b"), "c".to_owned()),
            ("a".to_owned(), format!("b{separator}c")),
        ] {
            cluster[0]
                .check(&json!({"operation": "pair", "keys": {"left": left, "right": right}}))
                .is(200);
        }
    }
}

#[test]
fn an_absent_key_is_an_error_or_skips_the_limit() {
    let cluster = Cluster::start(3, POLICY);
    for node in &cluster.nodes {
        let answer = node
            .check(&json!({"operation": "user"}))
            .fails(400, "missing_key");
        assert!(
            answer.string("/error/message").contains("user"),
            "{answer:?}"
        );
        node.check(&json!({"operation": "if_user"}))
            .is(200)
            .has(json!({"limits": []}));
    }
    for status in [200, 429] {
        cluster[0]
            .check(&json!({"operation": "if_user", "keys": {"user": "u"}}))
            .is(status);
    }
}

#[test]
fn an_exempt_value_skips_only_the_limits_counted_by_its_key() {
    let cluster = Cluster::start(3, POLICY);
    for (key, value, second) in [
        ("email", " PROBE@example.com", 200),
        ("ip", "10.255.0.1", 200),
        ("ip", "::ffff:10.0.0.1", 200),
        ("ip", "2001:db8:ffff:1::1", 200),
        ("ip", "11.0.0.0", 429),
        ("user", "monitor", 200),
        ("user", "Monitor", 429),
    ] {
        let body = json!({"operation": key, "keys": {key: value}});
        assert_eq!(
            [0, 1].map(|turn| cluster[turn].check(&body).status),
            [200, second],
            "{value}"
        );
    }
    let body = json!({"operation": "both", "keys": {"user": "monitor"}});
    assert_eq!(statuses(&cluster, 4, &body), [200, 200, 200, 429]);
}

#[test]
fn no_spelling_of_a_path_escapes_its_route() {
    let cluster = Cluster::start(1, POLICY);
    let send =
        |method: &str, path: &str| cluster[0].check(&json!({"method": method, "path": path}));
    let spellings = [
        "/files/f1/download",
        "/files/f1/download/",
        "/files/f1/download?as=/other",
        "//files///f1/download",
        "/files/./f1/download",
        "/other/../files/f1/x/../download",
        "/../files/f1/download",
        "/%66iles/f%31/%64ownload",
        "/files/x/%2e%2E/f1/download",
    ];
    for path in spellings {
        send("GET", path)
            .is(200)
            .has(json!({"operation": "download"}));
    }
    send("HEAD", "/files/f1/download").has(json!({"operation": "download"}));
    cluster[0]
        .usage("by_file?file=f1")
        .has(json!({"used": spellings.len() + 1}));

    // Decoded once, and no more.
    send("GET", "/files/f1/%2564ownload").has(json!({"operation": "anything"}));
    send("DELETE", "/files/f1/download").has(json!({"operation": "anything"}));
    send("OPTIONS", "/files/f1/download").fails(400, "no_route");

    let given = json!({"method": "GET", "path": "/files/f1/download", "keys": {"file": "f2"}});
    cluster[0].check(&given).is(200);
    cluster[0].usage("by_file?file=f2").has(json!({"used": 1}));
}
