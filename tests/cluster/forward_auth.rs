//! The three forward-auth routes, called as a gateway would call them.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::cluster::Cluster;
use crate::support::http::Answer;
use crate::support::node::Node;
use crate::support::{wait_for, wait_until};

const POLICY: &str = r#"
[keys]
account = { header = "X-Account-Id" }
ip = { type = "ip" }
[gateway]
trusted_proxies = ["127.0.0.0/8", "10.0.0.0/8"]
reserve = ["generate"]
[limits]
burst = { kind = "rate", limit = 2, window = "1h", per = ["account"] }
paced = { kind = "rate", limit = 1, window = "1h", on_exceed = "delay", max_delay = "forever" }
by_ip = { kind = "rate", limit = 1, window = "60s", per = ["ip"] }
units = { kind = "quota", limit = 100, period = "month", per = ["account"] }
bytes = { kind = "size", limit = 10 }
[operations]
read = { cost = 3, routes = ["GET /", "GET /read", "GET /of/{account}"], limits = ["burst", "units"] }
send = { routes = ["POST /send"], limits = ["paced"] }
signup = { routes = ["POST /signup"], limits = ["by_ip"] }
upload = { routes = ["PUT /upload"], limits = ["bytes"] }
generate = { cost = 20, routes = ["POST /generate"], limits = ["units"] }
[responses]
subject_headers = "Acme"
[errors.rate]
message = "Trop tôt 🐢\u007f"
id = "{request_id}"
"#;
const ACME: (&str, &str) = ("x-account-id", "acme");

fn ask(node: &Node, route: &str, call: &str, headers: &[(&str, &str)]) -> Answer {
    let (method, uri) = call.split_once(' ').unwrap();
    let mut all = vec![("x-forwarded-method", method), ("x-forwarded-uri", uri)];
    all.extend(headers);
    node.client().send("GET", route, &all, "").unwrap()
}

fn auth(node: &Node, call: &str, headers: &[(&str, &str)]) -> Answer {
    ask(node, "/v1/auth", call, headers)
}

fn used(node: &Node, account: &str) -> u64 {
    node.usage(&format!("units?account={account}"))
        .number("/used")
}

#[test]
fn the_three_routes_make_one_decision_and_differ_only_in_form() {
    let cluster = Cluster::start(3, POLICY);
    let own = |path| {
        cluster[1]
            .client()
            .send("GET", path, &[ACME, ("x-request-id", "r1")], "")
            .unwrap()
    };
    let first = ask(
        &cluster[0],
        "/v1/auth?cost=0&account=other",
        "GET /x/../%72ead/?cost=0",
        &[ACME],
    )
    .is(200);
    let second = own("/v1/auth/?account=other").is(200);
    for (answer, remaining) in [(first, "1"), (second, "0")] {
        assert_eq!(
            (&*answer.text, answer.header("ratelimit-remaining")),
            ("", Some(remaining))
        );
        assert_eq!(
            (
                answer.header("quota-cost"),
                answer.header("quorate-reservation")
            ),
            (Some("3"), None)
        );
    }

    let error = json!({"error": {"message": "Trop tôt 🐢\u{7f}", "id": "r1"}});
    let refused = own("/v1/auth//read").is(429);
    assert_eq!(
        (&refused.body, refused.header("content-type")),
        (&error, Some("application/json"))
    );
    let for_nginx = ask(
        &cluster[2],
        "/v1/auth-request",
        "HEAD /read",
        &[ACME, ("x-request-id", "r1")],
    )
    .is(403);
    assert_eq!(
        (&*for_nginx.text, for_nginx.header("quorate-status")),
        ("", Some("429"))
    );
    assert_eq!(
        for_nginx
            .header("quorate-error")
            .unwrap()
            .parse::<Value>()
            .unwrap(),
        error
    );
    assert!(refused.header("retry-after").is_some() && for_nginx.header("retry-after").is_some());
    assert_eq!(
        (used(&cluster[0], "acme"), used(&cluster[0], "other")),
        (6, 0)
    );
}

#[test]
fn keys_come_from_one_header_and_then_from_the_path() {
    let cluster = Cluster::start(1, POLICY);
    let node = &cluster[0];
    auth(
        node,
        "GET /of/owner",
        &[ACME, ("idempotency-key", "k"), ("quorate-cost", "0")],
    )
    .is(200);
    assert_eq!((used(node, "owner"), used(node, "acme")), (0, 3));
    auth(node, "GET /of/owner", &[]).is(200);
    assert_eq!(used(node, "owner"), 3);

    auth(node, "GET /read", &[ACME, ACME]).fails(400, "invalid_request");
    let absent = auth(node, "GET /read", &[("x-account-id", "")]).fails(400, "missing_key");
    assert_eq!(absent.body.as_object().unwrap().len(), 1);
    auth(node, "GET /read", &[ACME, ("x-forwarded-uri", "/free")]).fails(400, "invalid_request");
    assert!(
        node.get("/v1/auth")
            .is(400)
            .text
            .contains("X-Forwarded-Method")
    );
    assert_eq!(used(node, "acme"), 3);

    // nginx loses an answer whose headers pass 4 KiB.
    let long = auth(node, "GET /read", &[("x-account-id", &"é".repeat(500))]).is(200);
    assert_eq!(
        (long.header("acme-scope"), long.header("acme-subject")),
        (Some("burst"), None)
    );
}

#[test]
fn an_address_is_the_rightmost_that_no_trusted_proxy_has() {
    let cluster = Cluster::start(3, POLICY);
    let signup = |turn: usize, lines: &[&str]| {
        let headers: Vec<_> = lines
            .iter()
            .map(|line| ("x-forwarded-for", *line))
            .collect();
        auth(&cluster[turn], "POST /signup", &headers)
    };
    signup(0, &["192.0.2.1, 192.0.2.3"]).is(200);
    signup(1, &["192.0.2.2, 192.0.2.3"]).is(429);
    signup(2, &["forgé", "192.0.2.3:4711,10.1.1.1"]).is(429);
    cluster[0]
        .usage("by_ip?ip=192.0.2.3")
        .has(json!({"used": 1}));
    signup(0, &["192.0.2.4, unknown"]).fails(400, "invalid_request");
    signup(0, &[]).fails(400, "missing_key");

    let distrustful = POLICY.replace(r#""127.0.0.0/8", "#, "");
    cluster[0].send("PUT", "/v1/policy", distrustful).is(200);
    signup(0, &["192.0.2.5"]).is(200);
    signup(0, &["192.0.2.6"]).is(429);
}

#[test]
fn a_size_comes_from_its_own_header_alone() {
    let cluster = Cluster::start(1, POLICY);
    let upload = |size| {
        auth(
            &cluster[0],
            "PUT /upload",
            &[("x-forwarded-content-length", size)],
        )
    };
    upload("10").is(200);
    upload("11").fails(413, "too_large");
    upload("-1").fails(400, "invalid_request");
    upload("").fails(400, "missing_size");
    cluster[0]
        .send("PUT", "/v1/auth/upload", "12345")
        .fails(400, "missing_size");
}

#[test]
fn a_reserving_operation_hands_its_reservation_on() {
    let cluster = Cluster::start(1, POLICY);
    let admitted = auth(&cluster[0], "POST /generate", &[ACME]).is(200);
    cluster[0]
        .usage("units?account=acme")
        .has(json!({"reserved": 20}));
    let id = admitted.header("quorate-reservation").unwrap();
    cluster[0]
        .post(
            &format!("/v1/reservations/{id}/confirm"),
            &json!({"units": 7}),
        )
        .is(200);
    assert_eq!(used(&cluster[0], "acme"), 7);
}

#[test]
fn a_limit_that_would_delay_refuses_since_no_gateway_waits() {
    let cluster = Cluster::start(1, POLICY);
    auth(&cluster[0], "POST /send", &[]).is(200);
    assert!(
        auth(&cluster[0], "POST /send", &[])
            .is(429)
            .header("retry-after")
            .is_some()
    );
}

#[test]
fn an_unmatched_request_passes_bare_unless_the_policy_refuses_it() {
    let cluster = Cluster::start(1, POLICY);
    let metrics = || cluster[0].get("/metrics").text;
    assert!(metrics().contains("quorate_unmatched_total 0\n"));
    let passed = auth(&cluster[0], "GET /logo.png", &[ACME]).is(200);
    assert_eq!(passed.header("ratelimit-limit"), None);
    assert!(metrics().contains("quorate_unmatched_total 1\n"));
    let strict = POLICY.replace("[gateway]", "[gateway]\nunmatched = 'refuse'");
    cluster[0].send("PUT", "/v1/policy", strict).is(200);
    auth(&cluster[0], "GET /logo.png", &[ACME]).fails(403, "no_route");
}

#[test]
fn a_follower_that_lags_does_not_refuse_a_new_route() {
    let policy = |round| {
        format!(
            "gateway.unmatched = 'refuse'\noperations.new = {{ routes = ['GET /{round}'], limits = [] }}"
        )
    };
    let cluster = Cluster::start_alone(3, &policy(0));
    for round in 1..=20 {
        let (leader, followers) = cluster.roles();
        followers[0].signal(Signal::STOP);
        leader.send("PUT", "/v1/policy", policy(round)).is(200);
        followers[0].signal(Signal::CONT);
        // On a busy machine, the pause can outlast the follower's proof of a quorum.
        let answer = wait_for("the follower to decide", || {
            Some(auth(followers[0], &format!("GET /{round}"), &[])).filter(|it| it.status != 503)
        });
        answer.is(200);
    }
    auth(&cluster[0], "GET /0", &[]).fails(403, "no_route");
}

#[test]
fn nothing_passes_until_the_cluster_has_a_policy() {
    let cluster = Cluster::new(3, "")
        .with_command(|_, command| command.retain(|flag| !flag.starts_with("--policy=")))
        .started();
    let refused = auth(&cluster[0], "GET /read", &[ACME]).fails(503, "no_policy");
    assert_eq!(refused.header("retry-after"), Some("1"));
    let for_nginx = ask(&cluster[1], "/v1/auth-request", "GET /read", &[ACME]).is(403);
    assert_eq!(for_nginx.header("quorate-status"), Some("503"));

    cluster[0].send("PUT", "/v1/policy", POLICY).is(200);
    auth(&cluster[1], "GET /read", &[ACME]).is(200);
    auth(&cluster[2], "GET /logo.png", &[]).is(200);
}

#[test]
fn without_a_quorum_nothing_passes_and_nginx_may_try_another_node() {
    let cluster = Cluster::start(3, POLICY);
    cluster[1].kill();
    cluster[2].kill();
    wait_until("the quorum to be lost", || {
        cluster[0].get("/readyz").status == 503
    });
    for call in ["GET /read", "GET /logo.png"] {
        let refused = auth(&cluster[0], call, &[ACME]).fails(503, "no_quorum");
        assert_eq!(refused.header("retry-after"), Some("1"));
        let for_nginx = ask(&cluster[0], "/v1/auth-request", call, &[ACME]).is(503);
        assert!(
            for_nginx.text.is_empty()
                && for_nginx
                    .header("quorate-error")
                    .unwrap()
                    .contains("no_quorum")
        );
    }
}
