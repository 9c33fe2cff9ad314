//! Callers' text stays text, and their secrets stay secret.

use std::fs;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use serde_json::json;

use crate::common::{checkpointing, files_under, places_of, request, with};
use crate::support::cluster::Cluster;
use crate::support::http::Answer;
use crate::support::wait_until;

const POLICY: &str = r#"
[keys]
token = { secret = true }

[limits]
once = { kind = "rate", limit = 1, window = "1h", per = ["account"], scope = "{account_type}" }
by_token = { kind = "rate", limit = 50, window = "60s", per = ["token"] }
units = { kind = "quota", limit = 30, period = "month", per = ["token"] }

[operations]
once = { limits = ["once"] }
burst = { limits = ["by_token"] }
spend = { limits = ["by_token", "units"], routes = ["GET /share/{token}"] }

[responses]
subject_headers = "Who"

[errors]
rate = { scope = "{scope}", text = "<{account_type}>", id = "{request_id}" }
"#;

const HOSTILE: [&str; 7] = [
    "x\r\nForged: 1\r\n\r\n",
    "x\nForged log line",
    r#"x", "Forged": "1"#,
    "Forged {limit} {request_id} {{",
    "Forged \\ \u{0} \u{1b}[31m \u{7f}",
    "Forged é 日本 \u{2028} \u{202e} 🔥",
    "Forged\"} 1\nquorate_forged{a=\"%0d%0a",
];

#[track_caller]
fn assert_nothing_forged(cluster: &Cluster) {
    for node in &cluster.nodes {
        let log = node.log();
        assert!(!log.lines().any(|line| line.starts_with("Forged")), "{log}");
        assert!(!log.contains(['\u{0}', '\u{1b}', '\r']), "{log}");
        let metrics = node.get("/metrics").is(200).text;
        assert!(!metrics.to_lowercase().contains("forged"), "{metrics}");
        let mut samples = metrics
            .lines()
            .filter(|line| !line.is_empty() && !line.starts_with('#'))
            .peekable();
        assert!(samples.peek().is_some());
        assert!(
            samples.all(|line| line.starts_with("quorate_")),
            "{metrics}"
        );
    }
}

#[test]
fn a_hostile_key_or_scope_breaks_out_of_nothing() {
    let cluster = Cluster::start(3, POLICY);
    for (turn, text) in HOSTILE.into_iter().enumerate() {
        let node = &cluster[turn];
        let id = percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC);
        node.put_account(&id.to_string(), &json!({"type": text}))
            .is(200);
        let answers = [200, 429].map(|status| node.check(&request("once", text)).is(status));
        for answer in &answers {
            assert_eq!(answer.header("Forged"), None);
            for header in ["Who-Scope", "Who-Subject"] {
                let shown = percent_decode_str(answer.header(header).unwrap());
                assert_eq!(shown.decode_utf8().unwrap(), text, "{header}");
            }
        }
        let error =
            json!({"scope": text, "text": format!("<{text}>"), "id": answers[1]["request_id"]});
        assert_eq!(answers[1]["error"], error);
        node.usage(&format!("once?account={id}"))
            .has(json!({"used": 1, "keys": {"account": text}}));

        node.check(&request(text, "a"))
            .fails(400, "unknown_operation");
        node.check(&json!({"method": text, "path": format!("/{text}")}))
            .is(400);
        node.check(&json!({text: 1})).fails(400, "invalid_request");
        node.get(&format!("/v1/usage/{id}"))
            .fails(404, "unknown_limit");
        node.get(&format!("/{id}")).fails(404, "not_found");
    }
    assert_nothing_forged(&cluster);
}

#[test]
fn a_request_id_that_is_not_sane_is_replaced() {
    let cluster = Cluster::start(1, POLICY);
    let body = request("once", "a");
    cluster[0].check(&body).is(200);
    for id in [
        "",
        "Forged\tid",
        "Forged é",
        r#"x", "Forged": "1"#,
        "Forged {limit}",
        &"f".repeat(2000),
    ] {
        let headers = [("X-Request-Id", id)];
        let answer = cluster[0]
            .client()
            .send("POST", "/v1/check", &headers, body.to_string());
        let answer = answer.unwrap().is(429);
        let used = answer.header("X-Request-Id").unwrap().to_owned();
        assert!(used.starts_with("req_"), "{answer:?}");
        answer.has(json!({"request_id": used, "error": {"id": used}}));
    }
    assert_nothing_forged(&cluster);
}

#[test]
fn a_secret_key_is_in_no_answer_log_metric_or_file() {
    const SECRET: &str = "sk_live_4f9a8b7c6d5e";
    const PLAIN: &str = "an-ordinary-key-value";
    let cluster = checkpointing(3, POLICY);
    let spend = json!({"operation": "spend", "keys": {"token": SECRET}});
    let counter = json!({"name": "units", "keys": {"token": SECRET}, "units": 1});
    let node = &cluster[0];
    node.check(&request("once", PLAIN)).is(200);
    let reserved = node
        .reserve(&with(&spend, json!({"idempotency_key": "k"})))
        .is(200);
    let mut answers = vec![
        node.check(&with(&spend, json!({"operation": "burst"})))
            .is(200),
        node.check(&json!({"method": "GET", "path": format!("/share/{SECRET}")}))
            .is(200),
        node.check(&json!({"method": "PUT", "path": format!("/share/{SECRET}")}))
            .is(400),
        node.check(&with(&spend, json!({"cost": 31}))).is(429),
        node.check(&with(&spend, json!({"cost": -1}))).is(400),
        node.check(&with(&spend, json!({"keys": {"token": [SECRET]}})))
            .is(400),
        node.check(&with(
            &spend,
            json!({"keys": {"token": SECRET.repeat(900)}}),
        ))
        .is(400),
        node.usage(&format!("units?token={SECRET}"))
            .has(json!({"used": 2})),
        node.post("/v1/top-up", &counter).is(200),
        node.post("/v1/refund", &counter).is(200),
        node.get("/v1/counters/units").is(200),
        node.get("/v1/reservations").is(200),
        node.confirm(&reserved).is(200),
    ];
    answers.push(reserved);
    let listed = node
        .get("/v1/counters/units")
        .string("/counters/0/keys/token");
    assert!(listed.starts_with("secret:"), "{listed}");
    answers.extend((0..40).map(|turn| cluster[turn].check(&spend)));
    wait_until("a checkpoint", || {
        node.status().number("/checkpoint_index") > 0
    });
    answers.extend(cluster.running().map(|node| node.get("/metrics")));
    for answer in answers {
        let shown = format!("{} {:?}", answer.text, answer.headers);
        assert!(!shown.contains(SECRET), "{shown}");
    }

    cluster.nodes.iter().for_each(|node| node.kill());
    let holding = |text| -> Vec<_> {
        let files = files_under(cluster.dir.path()).into_iter();
        files
            .filter(|file| !places_of(text, &fs::read(file).unwrap()).is_empty())
            .collect()
    };
    assert!(
        !holding(PLAIN).is_empty(),
        "this search would not find a secret either"
    );
    assert_eq!(holding(SECRET), Vec::<PathBuf>::new());
}

#[test]
fn a_key_that_is_made_secret_no_longer_shows_in_reservations_or_lists() {
    let cluster = Cluster::start(1, &POLICY.replace("secret = true", "secret = false"));
    let node = &cluster[0];
    // The second only looks like a hash.
    let secrets = ["sk_live_0451", "secret:sk_live_0452"];
    let spend = |token| json!({"operation": "spend", "keys": {"token": token}});
    let earlier = secrets.map(|token| node.reserve(&spend(token)).is(200));
    node.check(&with(&spend(secrets[0]), json!({"cost": 31})))
        .is(429);
    let lists = ["/v1/overview/highlights", "/v1/reservations"];
    for list in lists {
        assert!(node.get(list).is(200).text.contains(secrets[0]));
    }

    node.send("PUT", "/v1/policy?force=true", POLICY).is(200);
    for list in lists.into_iter().chain(["/v1/counters/units"]) {
        let answer = node.get(list).is(200);
        assert!(!answer.text.contains("sk_live"), "{answer:?}");
    }
    let shown = |reserved: &Answer| {
        let id = reserved.string("/reservation/id");
        (node.get(&format!("/v1/reservations/{id}"))).string("/keys/token")
    };
    for (token, earlier) in secrets.into_iter().zip(&earlier) {
        let hash = shown(&node.reserve(&spend(token)).is(200));
        assert_eq!(shown(earlier), hash);
        let listed = node.get("/v1/reservations").text;
        assert_eq!(listed.matches(&hash).count(), 2, "{listed}");
    }
}
