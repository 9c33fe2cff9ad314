//! Check and admin tokens on every route, and the log of admin calls.

use serde_json::json;

use crate::support::cluster::Cluster;
use crate::support::http::Answer;

const POLICY: &str = r#"
[keys]
api_key = { secret = true }
[limits]
monthly = { kind = "quota", limit = 100, period = "month", per = ["api_key"] }
agents = { kind = "quota", limit = 5, period = "forever" }
[operations]
create = { limits = ["agents"], routes = ["GET /"] }
"#;
const CHECK: &str = "check-s3cret";
const ADMIN: &str = "admin-s3cret";

#[derive(Clone, Copy, PartialEq)]
enum Needs {
    Nothing,
    Check,
    Admin,
}

fn guarded(flags: &[&str]) -> Cluster {
    let add = |_: &str, command: &mut Vec<String>| {
        command.extend(flags.iter().map(|flag| flag.to_string()))
    };
    Cluster::new(1, POLICY).with_command(add).started()
}

fn both() -> Cluster {
    guarded(&["--check-token", CHECK, "--admin-token", ADMIN])
}

/// `call` is a method, a path and a body.
fn send(cluster: &Cluster, call: &str, headers: &[(&str, &str)]) -> Answer {
    let mut parts = call.splitn(3, ' ');
    let mut next = || parts.next().unwrap_or_default();
    cluster[0]
        .client()
        .send(next(), next(), headers, next())
        .unwrap()
}

fn bearing(cluster: &Cluster, call: &str, token: &str) -> Answer {
    send(
        cluster,
        call,
        &[("authorization", &format!("Bearer {token}"))],
    )
}

#[test]
fn every_route_takes_just_the_tokens_that_it_should() {
    let cluster = both();
    let put_policy = format!("PUT /v1/policy {POLICY}");
    let monthly = |path| {
        format!(r#"POST {path} {{"name": "monthly", "keys": {{"api_key": "k"}}, "units": 1}}"#)
    };
    for (call, needs, status) in [
        ("GET /healthz", Needs::Nothing, 200),
        ("GET /readyz", Needs::Nothing, 200),
        ("GET /metrics", Needs::Nothing, 200),
        (
            r#"POST /v1/check {"operation": "create", "cost": 0}"#,
            Needs::Check,
            200,
        ),
        (
            r#"POST /v1/reserve {"operation": "create", "cost": 0}"#,
            Needs::Check,
            200,
        ),
        ("GET /v1/reservations/none", Needs::Check, 404),
        ("POST /v1/reservations/none/confirm", Needs::Check, 404),
        ("POST /v1/reservations/none/release", Needs::Check, 404),
        (
            r#"POST /v1/reservations/none/extend {"ttl_ms": 1}"#,
            Needs::Check,
            404,
        ),
        ("GET /v1/usage/agents", Needs::Check, 200),
        ("GET /v1/status", Needs::Check, 200),
        (
            r#"POST /v1/refund {"name": "agents", "units": 1}"#,
            Needs::Check,
            200,
        ),
        (&monthly("/v1/refund"), Needs::Admin, 200),
        (&monthly("/v1/top-up"), Needs::Admin, 200),
        (r#"POST /v1/reset {"name": "agents"}"#, Needs::Admin, 200),
        (
            r#"POST /v1/record {"operation": "create", "cost": 0}"#,
            Needs::Check,
            200,
        ),
        (
            r#"POST /v1/grants {"id": "g", "name": "agents", "units": 1}"#,
            Needs::Admin,
            200,
        ),
        ("GET /v1/grants", Needs::Admin, 200),
        ("DELETE /v1/grants/g", Needs::Admin, 200),
        (
            r#"PUT /v1/overrides/agents {"limit": 6}"#,
            Needs::Admin,
            200,
        ),
        ("GET /v1/overrides/agents", Needs::Admin, 200),
        ("DELETE /v1/overrides/agents", Needs::Admin, 200),
        ("GET /v1/charges", Needs::Admin, 200),
        ("GET /v1/export/monthly", Needs::Admin, 200),
        ("GET /v1/overview/spending?account=a", Needs::Admin, 200),
        ("GET /v1/reservations", Needs::Admin, 200),
        ("GET /v1/counters/agents", Needs::Admin, 200),
        ("PUT /v1/accounts/a", Needs::Admin, 200),
        ("PATCH /v1/accounts/a", Needs::Admin, 200),
        ("GET /v1/accounts/a", Needs::Admin, 200),
        ("DELETE /v1/accounts/a", Needs::Admin, 200),
        ("GET /v1/policy", Needs::Admin, 200),
        (&put_policy, Needs::Admin, 200),
        ("GET /v1/digest", Needs::Admin, 200),
        ("GET /v1/backup", Needs::Admin, 200),
        ("GET /v1/members", Needs::Admin, 200),
        (r#"POST /v1/members {"name": "n2"}"#, Needs::Admin, 409),
        ("POST /v1/members/n2/replace", Needs::Admin, 404),
        ("DELETE /v1/members/n2", Needs::Admin, 404),
        (r#"POST /v1/leader {"name": "n1"}"#, Needs::Admin, 200),
    ] {
        for stranger in [
            send(&cluster, call, &[]),
            bearing(&cluster, call, "wrong"),
            bearing(&cluster, call, ""),
        ] {
            if needs == Needs::Nothing {
                stranger.is(status);
            } else {
                let refused = stranger.fails(401, "unauthorized");
                assert_eq!(refused.header("www-authenticate"), Some("Bearer"), "{call}");
            }
        }
        let as_check = if needs == Needs::Admin { 403 } else { status };
        bearing(&cluster, call, CHECK).is(as_check);
        send(&cluster, call, &[("quorate-token", CHECK)]).is(as_check);
        bearing(&cluster, call, ADMIN).is(status);
    }
}

#[test]
fn forward_auth_takes_a_token_only_in_its_own_header() {
    let cluster = both();
    let target = [("x-forwarded-method", "GET"), ("x-forwarded-uri", "/")];
    let with = |call, header| send(&cluster, call, &[target[0], target[1], header]);
    let bearer = format!("Bearer {CHECK}");
    for call in ["GET /v1/auth", "GET /v1/auth/"] {
        with(call, ("authorization", &*bearer)).fails(401, "unauthorized");
        with(call, ("quorate-token", "wrong")).fails(401, "unauthorized");
        with(call, ("quorate-token", CHECK)).is(200);
    }
    let refused = with("GET /v1/auth-request", ("authorization", &bearer)).is(403);
    assert_eq!(refused.header("quorate-status"), Some("401"));
    with("GET /v1/auth-request", ("quorate-token", ADMIN)).is(200);
    bearing(&cluster, "GET /v1/usage/agents", CHECK).has(json!({"used": 3}));
}

#[test]
fn several_tokens_hold_at_once_and_any_token_closes_every_route() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("tokens");
    std::fs::write(&file, "\u{feff}third\r\n\r\n fourth \r\n").unwrap();
    let cluster = guarded(&[
        "--check-token=first,second",
        "--check-token-file",
        file.to_str().unwrap(),
    ]);
    for token in ["first", "second", "third", "fourth"] {
        bearing(&cluster, "GET /v1/status", token).is(200);
        bearing(&cluster, "GET /v1/policy", token).fails(403, "forbidden");
    }
    bearing(&cluster, "GET /v1/status", "first,second").is(401);
    send(&cluster, "GET /v1/policy", &[]).is(401);
}

#[test]
fn admin_changes_are_logged_with_a_fingerprint_and_no_secret() {
    let cluster = both();
    bearing(&cluster, "PUT /v1/accounts/a%0Ab", ADMIN).is(200);
    bearing(
        &cluster,
        r#"POST /v1/top-up {"name": "monthly", "keys": {"api_key": "key-s3cret"}, "units": 7}"#,
        ADMIN,
    )
    .is(200);
    bearing(&cluster, "DELETE /v1/accounts/none", ADMIN).is(404);
    bearing(&cluster, "GET /v1/policy", ADMIN).is(200);

    let log = cluster[0].log();
    let calls: Vec<_> = log
        .lines()
        .filter(|line| line.contains("admin call"))
        .collect();
    assert_eq!(calls.len(), 2, "{log}");
    assert!(calls[0].contains("PUT /v1/accounts/a%0Ab"), "{log}");
    assert!(
        ["top-up", "monthly", "secret:", ":7"]
            .iter()
            .all(|it| calls[1].contains(it)),
        "{log}"
    );
    let fingerprint = &blake3::hash(ADMIN.as_bytes()).to_hex()[..8];
    assert!(calls.iter().all(|line| line.contains(fingerprint)), "{log}");
    assert!(
        log.contains(&format!("admin tokens [{fingerprint}]")) && !log.contains("s3cret"),
        "{log}"
    );
}
