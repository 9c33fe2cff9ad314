//! A node with no token takes no call from a web page but its own.

use serde_json::json;

use crate::common::{costing, request};
use crate::support::cluster::Cluster;
use crate::support::http::{Answer, Client};
use crate::support::machine::Ports;
use crate::support::node::Node;

const POLICY: &str = r#"
[keys]
account = { header = "X-Account" }
[limits]
units = { kind = "quota", limit = 100, period = "month", per = ["account"] }
[operations]
spend = { limits = ["units"], routes = ["GET /spend"] }
"#;
const OTHER_SITE: (&str, &str) = ("origin", "https://other.example");
const OTHER_HOST: (&str, &str) = ("host", "other.example:7400");

fn check(node: &Node, headers: &[(&str, &str)]) -> Answer {
    let body = request("spend", "a").to_string();
    (node.client().send("POST", "/v1/check", headers, body)).unwrap()
}

fn get(node: &Node, path: &str, headers: &[(&str, &str)]) -> Answer {
    node.client().send("GET", path, headers, "").unwrap()
}

#[test]
fn another_sites_page_changes_nothing() {
    let cluster = Cluster::start(1, POLICY);
    let node = &cluster[0];
    node.check(&costing("spend", "a", 42)).is(200);
    let reset = json!({"name": "units", "keys": {"account": "a"}}).to_string();
    let port = node.address.rsplit_once(':').unwrap().1;
    for origin in [
        "https://other.example",
        "null",
        "http://localhost:1",
        &format!("http://other.example:{port}"),
        &format!("http://127.0.0.1.other.example:{port}"),
    ] {
        let headers = [("origin", origin), ("content-type", "text/plain")];
        let answer = node.client().send("POST", "/v1/reset", &headers, &*reset);
        let answer = answer.unwrap().fails(403, "foreign_origin");
        assert!(answer.string("/error/message").contains("Origin"));
        check(node, &headers).fails(403, "foreign_origin");
    }
    node.usage("units?account=a").has(json!({"used": 42}));
}

#[test]
fn a_name_that_was_pointed_at_loopback_reads_and_changes_nothing() {
    let cluster = Cluster::start(1, POLICY);
    let node = &cluster[0];
    for host in [
        "other.example:7400",
        "localhost.other.example",
        "127.0.0.1.other.example",
        "notlocalhost",
        "192.0.2.1",
    ] {
        for path in ["/v1/backup", "/v1/status", "/metrics", "/ui"] {
            let answer = get(node, path, &[("host", host)]).fails(403, "foreign_host");
            assert!(answer.string("/error/message").contains("Host"));
        }
        // To the browser, this is the page's own origin.
        let origin = format!("http://{host}");
        let own = ("sec-fetch-site", "same-origin");
        check(node, &[("host", host), ("origin", &origin), own]).fails(403, "foreign_host");
    }
    node.usage("units?account=a").has(json!({"used": 0}));
}

#[test]
fn this_machines_names_and_the_nodes_own_page_are_let_in() {
    let cluster = Cluster::start(1, POLICY);
    let node = &cluster[0];
    let system = rustix::system::uname();
    let machine = system.nodename().to_str().unwrap();
    let names = ["localhost", "LocalHost.", "quorate.localhost", machine];
    for name in names.into_iter().chain(["127.0.0.1", "127.8.9.1", "[::1]"]) {
        for host in [name.to_owned(), format!("{name}:7400")] {
            // As `curl -d` sends it.
            let form = ("content-type", "application/x-www-form-urlencoded");
            check(node, &[("host", &host), form]).is(200);
            let origin = format!("http://{host}");
            check(node, &[("host", &host), ("origin", &origin)]).is(200);
        }
    }
    // The page, behind a proxy that rewrites `Host`.
    check(node, &[OTHER_SITE, ("sec-fetch-site", "same-origin")]).is(200);
}

#[test]
fn gateways_and_their_health_checks_may_send_any_host_and_origin() {
    let ports = Ports::claim();
    let cluster = Cluster::new(1, POLICY)
        .with_command(|_, command| command.push(format!("--envoy-listen={}", ports.address(0))))
        .started();
    let node = &cluster[0];
    let headers = [
        OTHER_HOST,
        OTHER_SITE,
        ("x-account", "a"),
        ("x-forwarded-method", "GET"),
        ("x-forwarded-uri", "/spend"),
    ];
    let gateways = ["/v1/auth", "/v1/auth/spend", "/v1/auth-request"];
    for path in gateways.into_iter().chain(["/healthz", "/readyz"]) {
        get(node, path, &headers).is(200);
    }
    node.usage("units?account=a").has(json!({"used": 3}));

    // Envoy names its cluster as the host. A page can frame a gRPC call too, and is refused.
    let grpc = Client::new(&ports.address(0));
    let call = |header| grpc.send("POST", "/grpc.health.v1.Health/Check", &[header], [0; 5]);
    assert_eq!(
        call(OTHER_HOST).unwrap().is(200).text,
        "\0\0\0\0\u{2}\u{8}\u{1}"
    );
    call(OTHER_SITE).unwrap().fails(403, "foreign_origin");
}

#[test]
fn off_loopback_any_host_will_do_and_another_site_still_will_not() {
    let cluster = Cluster::new(1, POLICY).with_command(|_, command| {
        for argument in command.iter_mut() {
            *argument = argument.replace("--listen=127.0.0.1", "--listen=0.0.0.0");
        }
        command.push("--insecure".to_owned());
    });
    let cluster = cluster.started();
    let own_page = ("origin", "http://other.example:7400");
    check(&cluster[0], &[OTHER_HOST]).is(200);
    check(&cluster[0], &[OTHER_HOST, own_page]).is(200);
    check(&cluster[0], &[OTHER_SITE]).fails(403, "foreign_origin");
}

#[test]
fn a_token_is_good_under_any_name() {
    let cluster = Cluster::new(1, POLICY)
        .with_command(|_, command| command.push("--check-token=t".to_owned()))
        .started();
    let token = ("quorate-token", "t");
    check(&cluster[0], &[OTHER_HOST, OTHER_SITE, token]).is(200);
    check(&cluster[0], &[OTHER_HOST, OTHER_SITE]).fails(401, "unauthorized");
}
