//! One thing has one counter however it is spelled, and ordinary input is taken, at every front end.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::common::with;
use crate::grpc::messages::{Descriptor, Entry};
use crate::grpc::{Served, status};
use crate::support::cluster::Cluster;

const POLICY: &str = r#"
[keys]
account = { header = "X-Account-Id" }
token = { header = "Authorization", secret = true }

[limits]
logins = { kind = "rate", limit = 1, window = "1m", per = ["account"] }
by_project = { kind = "rate", limit = 1, window = "1m", per = ["account", "project"] }
by_token = { kind = "rate", limit = 1, window = "1m", per = ["account", "token"] }
units = { kind = "quota", limit = 12, period = "month", per = ["account"] }
reads = { kind = "quota", limit = 100, period = "month", per = ["account"] }
exports = { kind = "quota", limit = 100, period = "month", per = ["account"] }
failures = { kind = "lockout", limit = 2, lock = "1h", per = ["account"] }

[operations]
login = { routes = ["POST /login"], limits = ["logins"] }
issues = { routes = ["GET /projects/{project}/issues"], limits = ["by_project"] }
me = { routes = ["GET /me"], limits = ["by_token"] }
read = { routes = ["GET /v1/{*rest}"], cost = 2, limits = ["units", "reads"] }
export = { routes = ["GET /v1/export"], cost = 5, limits = ["units", "exports"] }
bill = { routes = ["GET /accounts/{account}/bill"], limits = ["reads"] }
unlock = { routes = ["GET /v1/unlock"], limits = ["failures"] }
"#;

/// Each has an account of its own name.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Front {
    Check,
    ForwardAuth,
    OwnPath,
    ExtAuthz,
    RateLimit,
}

const FRONTS: [Front; 5] = [
    Front::Check,
    Front::ForwardAuth,
    Front::OwnPath,
    Front::ExtAuthz,
    Front::RateLimit,
];

impl Front {
    fn ask(self, served: &Served, call: &str, token: &str) -> u16 {
        let (account, (method, path)) = (format!("{self:?}"), call.split_once(' ').unwrap());
        let keys = [("x-account-id", &*account), ("authorization", token)];
        let http = |method: &str, path: &str, headers: &[(&str, &str)], body: String| {
            let headers = [headers, &[("quorate-token", "t")]].concat();
            let answer = served.cluster[0]
                .client()
                .send(method, path, &headers, body);
            answer.unwrap().status
        };
        match self {
            Front::Check => {
                let keys = json!({"account": account, "token": token});
                let body = json!({"method": method, "path": path, "keys": keys});
                http("POST", "/v1/check", &[], body.to_string())
            }
            Front::ForwardAuth => {
                let line = [("x-forwarded-method", method), ("x-forwarded-uri", path)];
                http("GET", "/v1/auth", &[line, keys].concat(), String::new())
            }
            Front::OwnPath => http(method, &format!("/v1/auth{path}"), &keys, String::new()),
            Front::ExtAuthz => {
                let denied = served.authorize(call, &keys).denied_response;
                denied.map_or(200, |denied| denied.status.code.try_into().unwrap())
            }
            Front::RateLimit => {
                let entries = [
                    ("method", method),
                    ("path", path),
                    ("account", &account),
                    ("token", token),
                ];
                let entries = entries.map(|(key, value)| Entry {
                    key: key.to_owned(),
                    value: value.to_owned(),
                });
                let descriptor = Descriptor {
                    entries: entries.into(),
                    ..Descriptor::default()
                };
                status(&served.limit_by(0, vec![descriptor]).unwrap())
            }
        }
    }
}

#[track_caller]
fn assert_everywhere(served: &Served, calls: &[(&str, u16)]) {
    for front in FRONTS {
        for (call, status) in calls {
            assert_eq!(front.ask(served, call, "k"), *status, "{call} at {front:?}");
        }
    }
}

fn by_path(path: &str) -> Value {
    json!({"method": "GET", "path": path, "keys": {"account": "a"}})
}

#[test]
fn no_spelling_is_cheaper_than_its_route() {
    assert_everywhere(
        &Served::start(3, POLICY),
        &[
            ("POST /login", 200),
            ("POST /LOGIN", 429),
            ("POST /login.json", 429),
            ("POST /login;x=1", 429),
            ("POST /Login.xml;x=1/", 429),
            ("GET /projects/a%2Fb/issues", 200),
            ("GET /projects/a%2Fb/issues", 429),
            ("GET /PROJECTS/a%2fb/issues.json", 429),
            ("GET /projects/a/issues", 200),
            ("GET /projects/a;x=1/issues", 429),
            ("GET /projects/A/issues", 200),
            ("GET /projects/a.json/issues", 200),
        ],
    );
}

#[test]
fn two_readings_both_apply_and_a_limit_that_they_share_is_charged_the_higher_cost_once() {
    let served = Served::start(3, POLICY);
    assert_everywhere(
        &served,
        &[
            ("GET /v1/EXPORT", 200),
            ("GET /v1/export.csv", 200),
            ("GET /v1/export;x", 429),
            ("GET /v1/exports", 200),
        ],
    );
    for front in FRONTS {
        let used = |limit| served.usage(&format!("{limit}?account={front:?}")).0;
        assert_eq!(
            ["units", "exports", "reads"].map(used),
            [12, 10, 6],
            "{front:?}"
        );
    }
}

#[test]
fn the_reading_that_is_reserved_is_the_dearer_or_the_one_with_a_lockout() {
    let cluster = Cluster::start(1, POLICY);
    let node = &cluster[0];
    let export = node.reserve(&by_path("/v1/Export")).is(200);
    let export = export.has(json!({"operation": "export", "cost": 5}));
    node.usage("units?account=a")
        .has(json!({"used": 5, "reserved": 5}));
    node.settle(&export, "release", &json!({})).is(200);
    node.usage("units?account=a").has(json!({"used": 0}));

    for path in ["/v1/UNLOCK", "/v1/unlock.json"] {
        let attempt = node.reserve(&by_path(path)).is(200);
        node.settle(&attempt, "release", &json!({})).is(200);
    }
    node.reserve(&by_path("/v1/unlock"))
        .has(json!({"refused_by": "failures"}));
}

#[test]
fn a_repeat_is_charged_for_neither_reading() {
    let cluster = Cluster::start(1, POLICY);
    let body = with(&by_path("/v1/Export"), json!({"idempotency_key": "k"}));
    cluster[0].check(&body).is(200);
    cluster[0].check(&body).has(json!({"replayed": true}));
    cluster[0].usage("units?account=a").has(json!({"used": 5}));
    cluster[0].usage("reads?account=a").has(json!({"used": 2}));
}

#[test]
fn a_policy_that_refuses_what_is_unmatched_takes_only_the_spellings_that_it_lists() {
    let served = Served::start(1, &format!("gateway.unmatched = 'refuse'\n{POLICY}"));
    for front in [Front::ForwardAuth, Front::ExtAuthz, Front::RateLimit] {
        let calls = [
            "POST /LOGIN",
            "GET /v1/../admin",
            "GET /projects/a%2Fb/issues",
        ];
        assert_eq!(
            calls.map(|call| front.ask(&served, call, "k")),
            [403, 403, 200]
        );
    }
}

#[test]
fn the_scheme_of_a_credential_has_any_case_and_any_spaces() {
    let served = Served::start(3, POLICY);
    for front in FRONTS {
        let tokens = ["Bearer k", "bearer k", "Bearer  k", "BEARER\tk", "Bearer K"];
        let statuses = tokens.map(|token| front.ask(&served, "GET /me", token));
        assert_eq!(statuses, [200, 429, 429, 429, 200], "{front:?}");
    }
}

#[test]
fn a_secret_may_have_16_kib() {
    let served = Served::start(1, POLICY);
    for front in FRONTS {
        let ask = |bytes| front.ask(&served, "GET /me", &"x".repeat(bytes));
        let statuses = [1400, 1400, 16_384, 16_384, 16_385].map(ask);
        assert_eq!(statuses, [200, 429, 200, 429, 400], "{front:?}");
    }
    let counter = format!("by_token?account=Check&token={}", "x".repeat(16_384));
    assert_eq!(served.usage(&counter).0, 1);
}

#[test]
fn a_parameter_that_no_limit_counts_by_may_be_long() {
    let long = |last| format!("/v1/{}{last}", "x/".repeat(550));
    let counted = format!("GET /projects/{}/issues", "x".repeat(1100));
    let calls = [(&*format!("GET {}", long('a')), 200), (&*counted, 400)];
    assert_everywhere(&Served::start(1, POLICY), &calls);

    // It still keeps idempotency keys apart.
    let cluster = Cluster::start(1, POLICY);
    let is_replayed = |last| {
        let body = with(&by_path(&long(last)), json!({"idempotency_key": "k"}));
        cluster[0].check(&body).is(200)["replayed"] == true
    };
    assert_eq!(['a', 'a', 'b'].map(is_replayed), [false, true, false]);
}

#[test]
fn a_latin_1_path_is_like_any_other() {
    let served = Served::start(1, POLICY);
    assert_everywhere(
        &served,
        &[
            ("GET /v1/caf%E9", 200),
            ("GET /projects/caf%E9/issues", 200),
            ("GET /projects/caf%e9/issues", 429),
            ("GET /projects/caf%E8/issues", 200),
        ],
    );
    for front in FRONTS {
        let [latin, other] = ["GET /caf%E9", "GET /cafe"].map(|it| front.ask(&served, it, "k"));
        assert_eq!(latin, other, "{front:?}");
        assert_eq!(latin, if front == Front::Check { 400 } else { 200 });
    }

    // nginx passes on the bytes of a client that does not encode them.
    let mut stream = TcpStream::connect(&served.cluster[0].address).unwrap();
    let request = b"GET /v1/auth HTTP/1.1\r\nhost: localhost\r\nquorate-token: t\r\n\
        x-account-id: ForwardAuth\r\nx-forwarded-method: GET\r\n\
        x-forwarded-uri: /projects/caf\xE9/issues?q=\xE9\r\n\r\n";
    stream.write_all(request).unwrap();
    let line = BufReader::new(stream).lines().next().unwrap().unwrap();
    assert!(line.starts_with("HTTP/1.1 429"), "{line}");
}

#[test]
fn the_path_names_who_pays_only_where_the_header_is_absent() {
    let served = Served::start(1, POLICY);
    assert_everywhere(&served, &[("GET /accounts/victim/bill", 200)]);
    let used = |account: &str| served.usage(&format!("reads?account={account}")).0;
    assert_eq!(FRONTS.map(|front| used(&format!("{front:?}"))), [1; 5]);
    assert_eq!(used("victim"), 0);
    let unnamed = served.authorize("GET /accounts/victim/bill", &[]);
    assert!(unnamed.denied_response.is_none());
    assert_eq!(used("victim"), 1);
}

const OVERRIDDEN: &str = r#"
keys.account.header = "X-Account-Id"
limits.units = { kind = "quota", limit = 1000, period = "month", per = ["account"] }
operations.touch = { routes = ["GET /x", "POST /x"], cost = 2, limits = ["units"] }
operations.peek = { routes = ["PUT /x"], cost = 1, limits = ["units"] }
operations.purge = { routes = ["DELETE /x", "DELETE /y"], cost = 10, limits = ["units"] }
"#;

#[test]
fn a_method_override_in_the_query_is_never_cheaper_than_either_route() {
    let served = Served::start(1, OVERRIDDEN);
    let mut total = 0;
    for (call, cost) in [
        ("POST /x?_method=DELETE", 10),
        ("POST /x?_method=put&a=b&%5Fmethod=%64elete", 10),
        ("POST /y?_method=DELETE", 10),
        ("POST /x?_method=PUT", 2),
        ("POST /x?_method=&payment_method=DELETE", 2),
        ("GET /x?_method=DELETE", 2),
    ] {
        assert_everywhere(&served, &[(call, 200)]);
        total += cost;
        let used = |front| served.usage(&format!("units?account={front:?}")).0;
        assert_eq!(FRONTS.map(used), [total; 5], "{call}");
    }
}

#[test]
fn a_method_override_in_a_header_is_never_cheaper_than_either_route() {
    let policy = format!("gateway.unmatched = 'refuse'\n{OVERRIDDEN}");
    let served = Served::start(1, &policy);
    let mut total = 0;
    for (method, header, cost) in [
        ("POST", ("x-http-method-override", "DELETE"), 10),
        ("POST", ("x-http-method", "delete"), 10),
        ("GET", ("x-method-override", "PUT, DELETE"), 10),
        ("POST", ("x-http-method-override", "PUT"), 2),
        ("POST", ("x-http-method-override", "no method"), 2),
        // Refused: a route that the policy does not list, and too many.
        ("POST", ("x-http-method-override", "PATCH"), 0),
        ("POST", ("x-http-method-override", "A,B,C,DELETE"), 0),
    ] {
        let headers = [("x-account-id", "a"), ("quorate-token", "t"), header];
        let answer = (served.cluster[0].client()).send(method, "/v1/auth/x", &headers, "");
        assert_eq!(answer.unwrap().status == 200, cost > 0, "{header:?}");
        let answer = served.authorize(&format!("{method} /x"), &headers);
        assert_eq!(answer.denied_response.is_none(), cost > 0, "{header:?}");
        total += 2 * cost;
        assert_eq!(served.usage("units?account=a").0, total, "{header:?}");
    }
}
