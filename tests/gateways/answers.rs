//! What the client and the application get from a healthy cluster.

use serde_json::json;

use crate::application::Application;
use crate::gateway::{Kind, TOKEN};
use crate::site::{ANN, BOB, Nodes, SEATS, Site};
use crate::support::http::Answer;
use crate::support::in_parallel;

pub fn exactly_the_limit_passes(kind: Kind) {
    let site = Site::start(kind, 3, SEATS);

    let first = site
        .send("POST /v1/items?draft=1", &[ANN], "the body")
        .is(200);
    let received = site.application.take_one();
    assert_eq!(first.text, "served");
    assert_eq!(received.head.uri, "/v1/items?draft=1");
    assert_eq!(received.body, "the body");
    assert_eq!(received.header("x-account-id"), ["acme"]);
    assert!(received.header("quorate-token").is_empty());
    let shown = |name| match kind {
        Kind::Traefik => {
            assert_eq!(first.header(name), None);
            received.header(name)
        }
        _ => values(&first, name),
    };
    for (name, value) in [
        ("ratelimit-limit", "300"),
        ("ratelimit-remaining", "299"),
        ("ratelimit-policy", "300;w=60"),
        ("tascha-api-units-limit", "20000"),
        ("tascha-api-units-remaining", "19997"),
        ("tascha-api-units-used", "3"),
        ("tascha-api-units-cost", "3"),
        ("tascha-ratelimit-scope", "account"),
        ("tascha-ratelimit-subject", "acme"),
    ] {
        assert_eq!(shown(name), [value], "{name}");
    }
    assert!((1..=60).contains(&shown("ratelimit-reset")[0].parse().unwrap()));
    assert!(shown("tascha-api-units-reset")[0].ends_with("-01T00:00:00+09:00"));
    for name in ["tascha-api-units-warning", "retry-after"] {
        assert_eq!(first.header(name), None, "{name}");
    }

    // An account may write 30 times a minute.
    let answers = in_parallel(99, 8, |_| site.send("POST /v1/items", &[ANN], "{}"));
    let (admitted, refused): (Vec<_>, Vec<_>) =
        answers.into_iter().partition(|answer| answer.status == 200);
    refused.into_iter().for_each(assert_whole_refusal);
    assert_eq!((admitted.len(), site.application.take().len()), (29, 29));
    assert_eq!(site.nodes.units("acme"), 90);

    site.send("POST /v1/items", &[BOB], "").is(200);
    assert_eq!(site.nodes.units("globex"), 3);

    // The application's own failure is not taken for the limiter's.
    assert_eq!(site.ann("GET /v1/broken").is(500).text, "broken");
    assert_eq!(site.nodes.units("acme"), 91);

    // nginx follows this answer's X-Accel-Redirect, and so meets auth_request twice.
    let moved = site.ann("GET /v1/moved").is(200);
    assert_eq!(site.nodes.units("acme"), 92);
    if kind == Kind::Nginx {
        assert_eq!(moved.text, "served");
        assert_eq!(values(&moved, "tascha-api-units-used"), ["92"]);
    }
}

fn assert_whole_refusal(answer: Answer) {
    let answer = answer.fails(429, "rate_limit_exceeded");
    let wait_s = answer.number("/error/details/retryAfterSeconds");
    assert!((1..=60).contains(&wait_s));
    assert_eq!(answer.body.as_object().unwrap().len(), 1, "{answer:?}");
    for (name, value) in [
        ("content-type", "application/json"),
        ("retry-after", &wait_s.to_string()),
        ("ratelimit-limit", "30"),
        ("ratelimit-remaining", "0"),
        ("x-request-id", &answer.string("/error/requestId")),
    ] {
        assert_eq!(values(&answer, name), [value], "{name} in {answer:?}");
    }
}

fn values<'a>(answer: &'a Answer, name: &str) -> Vec<&'a str> {
    let values = answer.headers.get_all(name).iter();
    values.map(|value| value.to_str().unwrap()).collect()
}

const REFUSALS: &str = r#"
    keys.account = { header = "X-Account-Id" }
    gateway.unmatched = "refuse"
    errors.closed = { code = "closed", message = "上限です: 100% \"$host\" {{uri}} %RESPONSE_CODE%" }

    [limits]
    s402 = { kind = "quota", limit = 0, period = "forever", status = 402, error = "closed" }
    s403 = { kind = "quota", limit = 0, period = "forever", status = 403, error = "closed" }
    s413 = { kind = "quota", limit = 0, period = "forever", status = 413, error = "closed" }
    s423 = { kind = "quota", limit = 0, period = "forever", status = 423, error = "closed" }
    s429 = { kind = "quota", limit = 0, period = "forever", status = 429, error = "closed" }
    calls = { kind = "rate", limit = 9, window = "1h", per = ["account"] }

    [operations]
    ping = { routes = ["GET /ping"], limits = [] }
    s402 = { routes = ["GET /402.html"], limits = ["s402"] }
    s403 = { routes = ["GET /403.html"], limits = ["s403"] }
    s413 = { routes = ["GET /413.html"], limits = ["s413"] }
    s423 = { routes = ["GET /423.html"], limits = ["s423"] }
    s429 = { routes = ["GET /429.html"], limits = ["s429"] }
    call = { routes = ["GET /v1/{*rest}"], limits = ["calls"] }
    preflight = { routes = ["OPTIONS /{*rest}"], limits = [] }
"#;

/// With the config's lines for CORS switched on.
pub fn every_refusal_keeps_its_status(kind: Kind) {
    let config = kind.shipped().replace("#cors ", "");
    let site = Site::with_config(kind, &config, 1, REFUSALS);
    let assert_readable = |answer: &Answer| {
        let origin = values(answer, "access-control-allow-origin");
        assert_eq!(origin, ["https://app.example.com"], "{answer:?}");
        assert_eq!(values(answer, "access-control-expose-headers"), ["*"]);
    };

    let message = "上限です: 100% \"$host\" {uri} %RESPONSE_CODE%";
    let mut refusals = vec![
        site.ann("GET /elsewhere").fails(403, "no_route"),
        site.send("GET /v1/items", &[], "")
            .fails(400, "missing_key"),
    ];
    refusals.extend([402, 403, 413, 423, 429].map(|status| {
        let answer = site.ann(&format!("GET /{status}.html")).is(status);
        answer.has(json!({"error": {"code": "closed", "message": message}}))
    }));
    for answer in &refusals {
        assert_eq!(values(answer, "content-type"), ["application/json"]);
        assert_eq!(answer.header("retry-after"), None, "{answer:?}");
        assert_readable(answer);
    }
    site.ann("HEAD /429.html").is(429);
    site.application.assert_untouched();

    site.send("OPTIONS /v1/items", &[], "").is(200);
    assert_readable(&site.ann("GET /v1/cors").is(200));
    site.nodes[0].kill();
    assert_readable(&site.ann("GET /v1/items").is(503));
}

pub fn a_wrong_token_admits_nothing(kind: Kind) {
    let config = kind.shipped().replace(TOKEN, "another-token");
    let nodes = Nodes::start(1, SEATS);
    let site = Site::assemble(
        kind,
        &config,
        nodes.ports(kind),
        Application::recording(),
        nodes,
    );
    // Over gRPC it is an error of the call, which Envoy does not pass on.
    let (status, code) = match kind.uses_grpc() {
        true => (503, "limiter_unavailable"),
        false => (401, "unauthorized"),
    };
    site.wait_for_pings(status);
    site.send("GET /v1/items", &[ANN, ("quorate-token", TOKEN)], "")
        .fails(status, code);
    site.application.assert_untouched();
    assert_eq!(site.nodes.units("acme"), 0);
}
