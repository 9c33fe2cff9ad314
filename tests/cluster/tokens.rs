//! The flags' tokens, and the log of admin calls. `roles` has who may call which route.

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
    bearing(&cluster, "DELETE /v1/accounts/s3cret?erase=true", ADMIN).is(200);

    let log = cluster[0].log();
    let calls: Vec<_> = log
        .lines()
        .filter(|line| line.contains("admin call"))
        .collect();
    assert_eq!(calls.len(), 3, "{log}");
    assert!(calls[0].contains("PUT /v1/accounts/a%0Ab"), "{log}");
    assert!(calls[1].contains("POST /v1/top-up"), "{log}");
    assert!(calls[2].contains("DELETE /v1/accounts/{id}"), "{log}");
    let fingerprint = &blake3::hash(ADMIN.as_bytes()).to_hex()[..8];
    assert!(calls.iter().all(|line| line.contains(fingerprint)), "{log}");
    assert!(
        log.contains(&format!("admin tokens [{fingerprint}]")) && !log.contains("s3cret"),
        "{log}"
    );
}
