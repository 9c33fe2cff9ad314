//! The example policy with a limit on each endpoint, as it is shipped.

use serde_json::{Value, json};

use crate::common::{admitted, instant, statuses, with};
use crate::support::cluster::Cluster;
use crate::support::in_parallel;

const POLICY: &str = include_str!("../../cluster/policies/endpoints.toml");

/// Each rate limit: its name, a request for it, the key that it counts by, and its rate.
/// `$` stands for the key's value. Where the path has none, it is given in `keys`.
const RATES: [(&str, &str, &str, &str); 23] = [
    ("register_ip", "POST /auth/register", "ip", "10/10min"),
    ("register_email", "POST /auth/register", "email", "5/10min"),
    ("send_code", "POST /auth/send-code", "email", "1/min"),
    ("refresh", "POST /auth/refresh", "refresh_token", "60/min"),
    ("passkey_begin", "POST /auth/passkey/begin", "ip", "30/min"),
    ("device_keys", "GET /keys/users/o/devices", "user", "60/min"),
    (
        "group_key_rotate",
        "POST /keys/groups/$/rotate",
        "conversation",
        "6/h",
    ),
    (
        "key_rotation_request",
        "POST /keys/rotation/request",
        "conversation",
        "6/h",
    ),
    (
        "agent_message_send",
        "POST /agents/$/messages",
        "agent",
        "5/s",
    ),
    (
        "agent_conversation_send",
        "POST /agents/$/conversations/c/messages",
        "agent",
        "5/s",
    ),
    ("agent_typing", "POST /agents/$/typing", "agent", "10/s"),
    ("agent_upload", "POST /agents/$/files", "agent", "5/s"),
    ("agent_update", "PATCH /agents/$", "agent", "1/min"),
    (
        "agent_token",
        "POST /agents/$/token/regenerate",
        "agent",
        "5/24h",
    ),
    (
        "agent_conversations",
        "GET /agents/$/conversations",
        "agent",
        "30/min",
    ),
    (
        "agent_poll",
        "GET /agents/$/messages/poll",
        "agent",
        "60/min",
    ),
    (
        "agent_grants",
        "POST /agents/$/grants/request",
        "agent",
        "10/min",
    ),
    ("agent_objects", "GET /r2/some/object", "agent", "5/s"),
    (
        "read_messages",
        "GET /conversations/c/messages",
        "user",
        "60/min",
    ),
    ("list_conversations", "GET /conversations", "user", "30/min"),
    ("search", "GET /search", "user", "10/min"),
    ("group_members", "POST /groups/$/members", "group", "5/min"),
    (
        "group_agents",
        "POST /groups/$/agent-instances",
        "group",
        "1/min",
    ),
];

fn key_value(key: &str, number: usize) -> String {
    match key {
        "ip" => format!("192.0.2.{number}"),
        "email" => format!("user{number}@example.com"),
        _ => format!("{key}-{number}"),
    }
}

fn route(line: &str, keys: Value) -> Value {
    let (method, path) = line.split_once(' ').unwrap();
    json!({"method": method, "path": path, "keys": keys})
}

#[test]
fn every_rate_admits_exactly_its_number_over_three_nodes() {
    assert_eq!(POLICY.matches(r#"kind = "rate""#).count(), RATES.len());
    let cluster = Cluster::start_alone(3, POLICY);
    for (name, line, key, rate) in RATES {
        let send = |turn: usize, subject: usize| {
            let value = key_value(key, subject);
            // Registering counts by two keys. The one not under test is new each time.
            let other = 100 + 50 * usize::from(key == "ip") + turn;
            let mut keys =
                json!({"ip": key_value("ip", other), "email": key_value("email", other)});
            if !line.contains('$') {
                keys[key] = json!(value);
            }
            cluster[turn].check(&with(
                &route(&line.replace('$', &value), keys),
                json!({"size": 1}),
            ))
        };
        let limit: usize = rate.split_once('/').unwrap().0.parse().unwrap();
        for turn in 0..limit {
            send(turn, 1).is(200);
        }
        let refused = send(limit, 1).is(429).has(json!({"refused_by": name}));
        let wait_ms = refused.number("/retry_after_ms");
        let error = json!({
            "code": "RATE_LIMITED", "message": "Too many requests", "i18n_key": "error.rate_limited",
            "params": {"retry_after_ms": wait_ms, "limit": rate, "scope": name},
        });
        assert_eq!(refused["error"], error);
        assert_eq!(
            refused.header("Retry-After"),
            Some(&*wait_ms.div_ceil(1000).to_string())
        );
        if rate.ends_with("/s") {
            assert_eq!(refused.header("Retry-After"), Some("1"));
        }
        send(limit + 1, 2).is(200);
    }
}

#[test]
fn the_51st_agent_is_refused_until_one_is_deleted() {
    let cluster = Cluster::start(3, POLICY);
    let create = route("POST /agents", json!({"user": "u"}));
    assert_eq!(statuses(&cluster, 50, &create), [200; 50]);
    let refused = cluster[0].check(&create).is(403);
    let error = json!({"code": "AGENT_LIMIT_EXCEEDED", "message": "A user may own 50 agents."});
    assert_eq!(refused["error"], error);
    assert_eq!(refused.header("Retry-After"), None);
    assert_eq!(refused.body.get("retry_after_ms"), Some(&Value::Null));

    let refund = json!({"name": "agents_owned", "keys": {"user": "u"}, "units": 1});
    cluster[1].post("/v1/refund", &refund).is(200);
    assert_eq!(statuses(&cluster, 2, &create), [200, 403]);
}

#[test]
fn a_manifest_or_file_one_byte_too_large_gets_its_own_code() {
    let cluster = Cluster::start(3, POLICY);
    for (line, limit, code, noun) in [
        (
            "PATCH /agents/a",
            128 << 10,
            "MANIFEST_TOO_LARGE",
            "manifest",
        ),
        ("POST /agents/a/files", 100 << 20, "FILE_TOO_LARGE", "file"),
        ("PUT /upload", 100 << 20, "FILE_TOO_LARGE", "file"),
    ] {
        let body = route(line, json!({"agent": "a"}));
        let refused = cluster[0]
            .check(&with(&body, json!({"size": limit + 1})))
            .is(413);
        let message = format!("A {noun} may hold {limit} bytes.");
        assert_eq!(refused["error"], json!({"code": code, "message": message}));
        assert_eq!(refused.header("Retry-After"), None);
        refused.has(json!({"kind": "size", "decided": "local"}));
        cluster[1].check(&body).fails(400, "missing_size");
        // An update is allowed once a minute, so this also shows that neither refusal spent it.
        cluster[2]
            .check(&with(&body, json!({"size": limit})))
            .is(200);
    }
}

#[test]
fn five_of_fifty_parallel_logins_get_through_and_lock_every_spelling() {
    let cluster = Cluster::start(3, POLICY);
    let spellings = [
        "ann@example.com",
        "Ann@Example.COM",
        "  ann@example.com\t",
        "ANN@EXAMPLE.COM ",
    ];
    let login = |email: &str| route("POST /auth/login", json!({"email": email}));
    let answers = in_parallel(50, 50, |turn| {
        cluster[turn].reserve(&login(spellings[turn % 4]))
    });
    assert_eq!(admitted(&answers), 5);
    let guesses = answers.iter().filter(|answer| answer.status == 200);
    let failures: Vec<_> = guesses
        .map(|guess| cluster[0].settle(guess, "release", &json!({})).is(200))
        .collect();

    for (turn, email) in spellings.into_iter().enumerate() {
        let refused = cluster[turn]
            .reserve(&login(email))
            .fails(429, "RATE_LIMITED");
        let passed =
            instant(&failures[4], "/decided_at").duration_until(instant(&refused, "/decided_at"));
        let wait_ms = 15 * 60_000 - passed.as_millis() as u64;
        refused.has(
            json!({"refused_by": "login_failures", "kind": "lockout", "retry_after_ms": wait_ms}),
        );
    }
    cluster[0].reserve(&login("bob@example.com")).is(200);
}

#[test]
fn the_two_ways_to_send_a_message_replay_each_other() {
    let cluster = Cluster::start(3, POLICY);
    let send = |line| with(&route(line, json!({})), json!({"idempotency_key": "m1"}));
    let first = cluster[0].reserve(&send("POST /agents/a/messages")).is(200);
    cluster[0]
        .settle(&first, "confirm", &json!({"result": {"message": 7}}))
        .is(200);
    let again = cluster[1].reserve(&send("POST /agents/a/conversations/c/messages"));
    again
        .is(200)
        .has(json!({"replayed": true, "result": {"message": 7}}));
    let other_agent = cluster[2].reserve(&send("POST /agents/b/messages"));
    other_agent.is(200).has(json!({"replayed": null}));
}
