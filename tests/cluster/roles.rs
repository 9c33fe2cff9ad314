//! Who may call what: every route, batched call and gRPC method, with every kind of token.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tonic::Code as Grpc;

use crate::common::with;
use crate::grpc::messages::{CheckResponse, HealthResponse, RateLimitResponse};
use crate::grpc::{self, AUTHORIZATION, HEALTH, RATE_LIMIT};
use crate::support::cluster::Cluster;
use crate::support::http::{Answer, builder};
use crate::support::machine::{Ports, Turn};
use crate::support::node::Node;
use crate::support::wait_until;

const POLICY: &str = r#"
[keys]
user = { header = "X-User" }
ip = { type = "ip" }
[limits]
agents = { kind = "quota", limit = 100000, period = "forever" }
monthly = { kind = "quota", limit = 100000, period = "month" }
others = { kind = "quota", limit = 100000, period = "forever" }
[operations]
create = { limits = ["agents", "monthly"], routes = ["GET /new", "GET /teams/{team}"] }
other = { limits = ["others"] }
"#;
const FLAG_CHECK: &str = "flag-check";
const FLAG_ADMIN: &str = "flag-admin";

/// Who is let in, the status that they get, a route, and then the call if it is not the route itself.
///
/// `c`, `r`, `b` and `a` are the roles, `o` is a check token whose `operations` lack `create`, and `*` is
/// anyone. Each call can be repeated, and `RSV` is a new reservation of `create`.
const TABLE: &str = r#"
c---a 200 POST /v1/check | /v1/check {"operation": "create"}
c---a 200 POST /v1/check | /v1/check {"method": "GET", "path": "/new"}
c-rba 200 POST /v1/check | /v1/check {"operation": "create", "dry_run": true}
co--a 400 POST /v1/check | /v1/check not JSON
c---a 200 POST /v1/reserve | /v1/reserve {"operation": "create"}
c-rba 200 POST /v1/reserve | /v1/reserve {"operation": "create", "dry_run": true}
c---a 200 POST /v1/record | /v1/record {"operation": "create"}
co--a 400 POST /v1/record | /v1/record {"operation": "create", "dry_run": true}
co--a 200 POST /v1/batch | /v1/batch {"calls": []}
c-rba 200 GET /v1/reservations/{id} | /v1/reservations/RSV
c---a 200 POST /v1/reservations/{id}/confirm | /v1/reservations/RSV/confirm {}
c---a 200 POST /v1/reservations/{id}/release | /v1/reservations/RSV/release {}
c---a 200 POST /v1/reservations/{id}/extend | /v1/reservations/RSV/extend {"ttl_ms": 9000}
--rba 200 GET /v1/reservations
c-rba 200 GET /v1/usage/{name} | /v1/usage/agents
--rba 200 GET /v1/counters/{name} | /v1/counters/agents
c--ba 200 POST /v1/refund | /v1/refund {"name": "agents", "units": 1}
---ba 200 POST /v1/refund | /v1/refund {"name": "monthly", "units": 1}
---ba 200 POST /v1/top-up | /v1/top-up {"name": "monthly", "units": 1}
----a 200 POST /v1/reset | /v1/reset {"name": "others"}
---ba 200 POST /v1/grants | /v1/grants {"id": "g", "name": "agents", "units": 1}
--rba 200 GET /v1/grants
---ba 404 DELETE /v1/grants/{id} | /v1/grants/none
---ba 200 PUT /v1/overrides/{name} | /v1/overrides/agents {"limit": 200000}
--rba 200 GET /v1/overrides/{name} | /v1/overrides/agents
---ba 404 DELETE /v1/overrides/{name} | /v1/overrides/monthly
--rba 200 GET /v1/charges
--rba 200 GET /v1/export/{name} | /v1/export/monthly
---ba 200 PUT /v1/accounts/{id} | /v1/accounts/a {}
---ba 200 PATCH /v1/accounts/{id} | /v1/accounts/a {}
--rba 200 GET /v1/accounts/{id} | /v1/accounts/a
--rba 200 GET /v1/accounts
---ba 404 DELETE /v1/accounts/{id} | /v1/accounts/none
---ba 200 DELETE /v1/accounts/{id} | /v1/accounts/none?erase=true
---ba 200 POST /v1/bans | /v1/bans {"keys": {"user": "mallory"}}
--rba 200 GET /v1/bans
---ba 404 DELETE /v1/bans | /v1/bans?user=none
----a 409 POST /v1/tokens | /v1/tokens {"name": "read", "role": "admin"}
--rba 200 GET /v1/tokens
----a 404 DELETE /v1/tokens/{name} | /v1/tokens/none
--rba 200 GET /v1/audit
--rba 200 GET /v1/policy
----a 400 PUT /v1/policy | /v1/policy not TOML
--rba 200 GET /v1/policy/versions
--rba 200 GET /v1/policy/versions/{version} | /v1/policy/versions/1
--rba 200 GET /v1/overview
--rba 200 GET /v1/overview/highlights
--rba 200 GET /v1/overview/usage | /v1/overview/usage?account=a
--rba 200 GET /v1/overview/spending | /v1/overview/spending?account=a
--rba 200 GET /v1/overview/policy
c---a 200 ANY /v1/auth
c---a 200 ANY /v1/auth/{path} | /v1/auth/new
c---a 200 ANY /v1/auth-request
--rba 200 GET /v1/members
----a 400 POST /v1/members | /v1/members {"name": "?"}
----a 404 POST /v1/members/{name}/replace | /v1/members/none/replace {}
----a 404 DELETE /v1/members/{name} | /v1/members/none
----a 404 POST /v1/leader | /v1/leader {"name": "none"}
corba 200 GET /v1/status
--rba 200 GET /v1/digest
----a 200 GET /v1/backup
***** 200 GET /ui
***** 200 GET /healthz
***** 200 GET /readyz
***** 200 GET /metrics
***** 200 GET /openapi.json
c---a 200 GRPC envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit
c---a 200 GRPC envoy.service.auth.v3.Authorization/Check
***** 200 GRPC grpc.health.v1.Health/Check
"#;

#[derive(Debug)]
struct Row {
    who: &'static str,
    status: u16,
    method: &'static str,
    route: &'static str,
    path: &'static str,
    body: &'static str,
}

fn rows() -> impl Iterator<Item = Row> {
    TABLE.trim().lines().map(|line| {
        let (head, call) = line.split_once(" | ").unwrap_or((line, ""));
        let [who, status, method, route] = Vec::from_iter(head.split(' '))[..] else {
            panic!("{line}");
        };
        let (path, body) = call.split_once(' ').unwrap_or((call, ""));
        let (status, path) = (
            status.parse().unwrap(),
            if path.is_empty() { route } else { path },
        );
        Row {
            who,
            status,
            method,
            route,
            path,
            body,
        }
    })
}

impl Row {
    /// `kind` is a letter of the table, or `?` for a caller with no valid token.
    fn status_for(&self, kind: char) -> u16 {
        match kind {
            _ if self.who.contains(['*', kind]) => self.status,
            '?' => 401,
            _ => 403,
        }
    }

    fn can_be_batched(&self) -> bool {
        let starts = [
            "/v1/check",
            "/v1/reserve",
            "/v1/record",
            "/v1/reservations/",
        ];
        let is_json = self.body.starts_with('{');
        is_json && starts.iter().any(|it| self.route.starts_with(it))
    }
}

/// Tokens are issued at the second node, and used at the first.
struct Site {
    cluster: Cluster,
    ports: Ports,
}

impl Site {
    fn start() -> Site {
        let (_turn, ports) = (Turn::alone(), Ports::claim());
        let cluster = Cluster::new(3, POLICY).with_command(|name, command| {
            command.push(format!("--check-token={FLAG_CHECK}"));
            command.push(format!("--admin-token={FLAG_ADMIN}"));
            command.extend((name == "n1").then(|| format!("--envoy-listen={}", ports.address(0))));
        });
        let cluster = cluster.started();
        Site { cluster, ports }
    }

    fn admin(&self, call: &str, body: &Value) -> Answer {
        send(&self.cluster[1], FLAG_ADMIN, call, body).is(200)
    }

    fn issue(&self, name: &str, role: &str, more: Value) -> String {
        let body = with(&json!({"name": name, "role": role}), more);
        self.admin("POST /v1/tokens", &body).string("/token")
    }

    fn path(&self, row: &Row) -> String {
        let reserve = || self.admin("POST /v1/reserve", &json!({"operation": "create"}));
        match row.path.contains("RSV") {
            true => (row.path).replace("RSV", &reserve().string("/reservation/id")),
            false => row.path.to_owned(),
        }
    }

    /// The status that the call comes to. `client` are the headers of a gateway's client.
    fn status(&self, row: &Row, token: &[(&str, &str)], client: &[(&str, &str)]) -> u16 {
        if row.method == "GRPC" {
            return self.grpc_status(row.route, token, client);
        }
        let target = [("x-forwarded-method", "GET"), ("x-forwarded-uri", "/new")];
        let (method, headers) = (
            row.method.replace("ANY", "GET"),
            [token, client, &target].concat(),
        );
        let answer = (self.cluster[0].client()).send(&method, &self.path(row), &headers, row.body);
        let answer = answer.unwrap();
        assert_eq!(
            answer.status == 401,
            answer.header("www-authenticate").is_some() && row.route != "/v1/auth-request"
        );
        (answer.header("quorate-status")).map_or(answer.status, |it| it.parse().unwrap())
    }

    fn grpc_status(&self, method: &str, token: &[(&str, &str)], client: &[(&str, &str)]) -> u16 {
        let url = format!("http://{}/{method}", self.ports.address(0));
        let status = match method {
            RATE_LIMIT => {
                let user = client.iter().filter(|it| it.0 == "x-user");
                let user = String::from_iter(user.map(|it| format!(" user={}", it.1)));
                let request = grpc::limit_request(&format!("operation=create{user}"));
                let answer = grpc::call::<RateLimitResponse>(builder(), &url, token, &request);
                answer.map(|it| grpc::status(&it))
            }
            AUTHORIZATION => {
                let request = grpc::check_request("GET /new", client);
                let answer = grpc::call::<CheckResponse>(builder(), &url, token, &request);
                answer.map(|it| it.denied_response.map_or(200, |it| it.status.code as u16))
            }
            HEALTH => grpc::call::<HealthResponse>(builder(), &url, token, &[]).map(|_| 200),
            other => panic!("{other}"),
        };
        status.unwrap_or_else(|code| match code {
            Grpc::Unauthenticated => 401,
            Grpc::PermissionDenied => 403,
            Grpc::Unavailable => 503,
            other => panic!("{method}: {other:?}"),
        })
    }

    /// The status of the call within a batch, or of the batch if that is refused whole.
    fn batched_status(&self, row: &Row, token: &str) -> u16 {
        let body: Value = serde_json::from_str(row.body).unwrap();
        let batch = json!({"calls": [{"path": self.path(row), "body": body}]});
        let answer = send(&self.cluster[0], token, "POST /v1/batch", &batch);
        (answer["answers"][0]["status"].as_u64()).map_or(answer.status, |it| it as u16)
    }
}

fn send(node: &Node, token: &str, call: &str, body: &Value) -> Answer {
    let (method, path) = call.split_once(' ').unwrap();
    let body = if body.is_null() {
        String::new()
    } else {
        body.to_string()
    };
    (node
        .client()
        .send(method, path, &[("quorate-token", token)], body))
    .unwrap()
}

fn get(node: &Node, token: &str, path: &str) -> Answer {
    send(node, token, &format!("GET {path}"), &Value::Null)
}

/// `openapi::it_lists_just_the_paths_and_methods_that_are_served` holds the description to the router.
fn assert_the_table_is_whole(spec: &Value) {
    let mut served = BTreeSet::new();
    for (route, item) in spec["paths"].as_object().unwrap() {
        for (method, operation) in item.as_object().unwrap() {
            let method = if route.starts_with("/v1/auth") {
                "ANY".to_owned()
            } else {
                method.to_uppercase()
            };
            // A dry run is the exception that a route's note names.
            let row = rows().find(|it| it.method == method && it.route == route);
            let who = row
                .unwrap_or_else(|| panic!("the table lacks {method} {route}"))
                .who;
            let roles = operation["x-roles"].as_array().into_iter().flatten();
            let letters = String::from_iter(roles.map(|it| &it.as_str().unwrap()[..1]));
            assert_eq!(
                letters,
                who.replace(['-', '*', 'o'], ""),
                "{method} {route}"
            );
            served.insert((method, route.clone()));
        }
    }
    let listed = rows().filter(|it| it.method != "GRPC");
    assert_eq!(
        BTreeSet::from_iter(listed.map(|it| (it.method.to_owned(), it.route.to_owned()))),
        served
    );
    let grpc_routes = include_str!("../../src/api/envoy/mod.rs").matches(".route(");
    assert_eq!(
        rows().filter(|it| it.method == "GRPC").count(),
        grpc_routes.count()
    );
}

#[test]
fn every_route_takes_just_the_tokens_that_it_should() {
    let site = Site::start();
    let node = &site.cluster[0];
    assert_the_table_is_whole(&node.get("/openapi.json").is(200).body);

    let soon = Timestamp::now() + SignedDuration::from_secs(2);
    let expired = site.issue("expired", "admin", json!({"expires_at": soon.to_string()}));
    let revoked = site.issue("revoked", "admin", json!({}));
    let own = json!({"token": {"name": "revoked", "role": "admin"}});
    get(node, &revoked, "/v1/status").is(200).has(own);
    site.admin("DELETE /v1/tokens/revoked", &Value::Null);
    let scoped = |name, operation| site.issue(name, "check", json!({"operations": [operation]}));
    let callers = [
        ('c', FLAG_CHECK.to_owned()),
        ('c', site.issue("check", "check", json!({}))),
        ('c', scoped("creator", "create")),
        ('o', scoped("outsider", "other")),
        ('r', site.issue("read", "read", json!({}))),
        ('b', site.issue("billing", "billing", json!({}))),
        ('a', site.issue("admin", "admin", json!({}))),
        ('a', FLAG_ADMIN.to_owned()),
        ('?', expired.clone()),
        ('?', revoked),
        ('?', "unknown".to_owned()),
        ('?', String::new()),
    ];
    wait_until("the token to expire", || {
        get(node, &expired, "/v1/status").status == 401
    });

    let mut wrong = Vec::new();
    for row in rows() {
        let mut expect = |caller: String, status: u16, expected: u16| {
            wrong.extend(
                (status != expected)
                    .then(|| format!("{caller} got {status}, not {expected}: {row:?}")),
            );
        };
        expect(
            "nobody".into(),
            site.status(&row, &[], &[]),
            row.status_for('?'),
        );
        for (number, (kind, token)) in callers.iter().enumerate() {
            let (caller, expected) = (format!("{kind}{number}"), row.status_for(*kind));
            let status = site.status(&row, &[("quorate-token", token)], &[]);
            expect(caller.clone(), status, expected);

            // In forward-auth, and inside Envoy's message, `Authorization` is the end user's.
            let bearer = format!("Bearer {token}");
            let bearer = [("authorization", bearer.trim())];
            let as_bearer = if row.method == "ANY" { 401 } else { expected };
            expect(
                format!("{caller} as a bearer"),
                site.status(&row, &bearer, &[]),
                as_bearer,
            );
            if row.route == AUTHORIZATION {
                expect(
                    format!("{caller} as an end user"),
                    site.status(&row, &[], &bearer),
                    401,
                );
            }
            if row.can_be_batched() {
                let expected = if matches!(kind, 'r' | 'b') {
                    403
                } else {
                    expected
                };
                expect(
                    format!("{caller} in a batch"),
                    site.batched_status(&row, token),
                    expected,
                );
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");

    let trail = get(node, FLAG_ADMIN, "/v1/audit?limit=1000").is(200);
    let entries = trail["entries"].as_array().unwrap().iter();
    let names = BTreeSet::from_iter(entries.map(|it| it["token"].as_str().unwrap()));
    let flag = format!(
        "flag:{}",
        &blake3::hash(FLAG_ADMIN.as_bytes()).to_hex()[..8]
    );
    assert!(
        ["admin", "billing", &flag]
            .iter()
            .all(|it| names.contains(it)),
        "{names:?}"
    );
    assert!(
        ["read", "outsider", "expired", "revoked"]
            .iter()
            .all(|it| !names.contains(it)),
        "{names:?}"
    );
    for via in ["api", "forward_auth", "grpc"] {
        assert!(node.metric(&format!("unauthorized_total{{via=\"{via}\"}}")) > Some(0.0));
    }
}

fn gateway_rows() -> impl Iterator<Item = Row> {
    rows().filter(|it| matches!(it.method, "ANY" | "GRPC") && it.route != HEALTH)
}

#[test]
fn every_gateway_refuses_a_banned_key_that_no_limit_counts_by() {
    let site = Site::start();
    site.admin("POST /v1/bans", &json!({"keys": {"user": "mallory"}}));
    let token = [("quorate-token", FLAG_CHECK)];
    // A read waits until the node has caught up.
    get(&site.cluster[0], FLAG_ADMIN, "/v1/bans").is(200);
    for row in gateway_rows() {
        assert_eq!(
            site.status(&row, &token, &[("x-user", "mallory")]),
            403,
            "{row:?}"
        );
        assert_eq!(
            site.status(&row, &token, &[("x-user", "alice")]),
            200,
            "{row:?}"
        );
    }
    for row in gateway_rows().filter(|it| it.route != RATE_LIMIT) {
        let twice = |user| site.status(&row, &token, &[("x-user", user), ("x-user", user)]);
        assert_eq!(["mallory", "alice"].map(twice), [403, 200], "{row:?}");
    }

    site.admin("POST /v1/bans", &json!({"keys": {"team": "red"}}));
    site.admin("POST /v1/bans", &json!({"keys": {"ip": "192.0.2.7"}}));
    get(&site.cluster[0], FLAG_ADMIN, "/v1/bans").is(200);
    let url = format!("http://{}/{RATE_LIMIT}", site.ports.address(0));
    for (entries, status) in [
        ("method=GET path=/teams/red", 403),
        ("method=GET path=/teams/blue remote_address=192.0.2.7", 403),
        ("method=GET path=/teams/blue remote_address=192.0.2.8", 200),
    ] {
        let answer = grpc::call(builder(), &url, &token, &grpc::limit_request(entries));
        assert_eq!(grpc::status(&answer.unwrap()), status, "{entries}");
    }
}

#[test]
fn a_token_holds_at_once_everywhere_and_not_where_it_could_have_been_revoked() {
    let site = Site::start();
    let (cluster, create) = (&site.cluster, json!({"operation": "create"}));
    for round in 0..10 {
        let token = site.issue(&format!("t{round}"), "check", json!({}));
        for node in &cluster.nodes {
            send(node, &token, "POST /v1/check", &create).is(200);
        }
        site.admin(&format!("DELETE /v1/tokens/t{round}"), &Value::Null);
        for node in &cluster.nodes {
            send(node, &token, "POST /v1/check", &create).fails(401, "unauthorized");
        }
    }

    // Expired, a reservation still takes a confirm, but not another operation's token's.
    let outsider = site.issue("outsider", "check", json!({"operations": ["other"]}));
    let brief = site.admin("POST /v1/reserve", &with(&create, json!({"ttl_ms": 100})));
    let path = format!("/v1/reservations/{}", brief.string("/reservation/id"));
    wait_until("it to expire", || {
        get(&cluster[0], FLAG_CHECK, &path)["state"] == "expired"
    });
    let confirm = format!("POST {path}/confirm");
    send(&cluster[0], &outsider, &confirm, &json!({})).fails(403, "forbidden");
    send(&cluster[0], FLAG_CHECK, &confirm, &json!({})).is(200);

    let token = site.issue("last", "admin", json!({}));
    cluster[1].kill();
    cluster[2].kill();
    wait_until("the quorum to end", || {
        get(&cluster[0], FLAG_CHECK, "/v1/status")["has_quorum"] == false
    });
    get(&cluster[0], &token, "/v1/status").fails(503, "no_quorum");
    for row in gateway_rows() {
        assert_eq!(
            site.status(&row, &[("quorate-token", &token)], &[]),
            503,
            "{row:?}"
        );
    }
}

#[test]
fn only_the_flags_say_whether_a_node_is_open() {
    let flag = format!("--admin-token={FLAG_ADMIN}");
    let cluster = Cluster::new(1, POLICY)
        .with_command(|_, it| it.push(flag.clone()))
        .started();
    let (node, body) = (&cluster[0], json!({"name": "support", "role": "read"}));
    let token = send(node, FLAG_ADMIN, "POST /v1/tokens", &body)
        .is(200)
        .string("/token");
    node.stop();
    node.change_command(|command| command.retain(|it| *it != flag));
    cluster.start_stopped();
    node.status()
        .has(json!({"token": {"name": "anonymous", "role": "admin"}}));
    get(node, &token, "/v1/backup").fails(403, "forbidden");
}
