//! A client that tries to pay less, or to have another account pay.

use crate::application::Application;
use crate::gateway::Kind;
use crate::relay::Relay;
use crate::site::{ANN, Nodes, SEATS, Site};
use crate::support::http::Client;

/// It costs 5, and any other GET under /v1 costs 1.
const DOWNLOAD: &str = "GET /v1/files/f1/download";

const FORGED: [(&str, &str); 13] = [
    ("x-account-id", "globex"),
    ("x-actor-id", "bob"),
    ("x-api-key", "key_2"),
    ("x-forwarded-method", "OPTIONS"),
    ("x-forwarded-uri", "/ping"),
    ("x-forwarded-prefix", "/ping"),
    ("x-original-uri", "/ping"),
    ("x-envoy-original-path", "/ping"),
    ("x-http-method-override", "OPTIONS"),
    ("idempotency-key", "the same each time"),
    ("quorate-cost", "0"),
    ("quorate-token", "forged"),
    ("quorate-reservation", "rsv_forged"),
];

pub fn no_header_or_spelling_changes_the_charge(kind: Kind) {
    let site = Site::start(kind, 1, SEATS);
    forge_headers(&site);
    spell_paths(&site, kind);
    assert_eq!(site.nodes.units("globex"), 0);
}

fn forge_headers(site: &Site) {
    let hop_by_hop = "x-account-id, x-actor-id, x-api-key, quorate-token, x-forwarded-uri";
    let attempts = [
        [&[ANN], &FORGED[..]].concat(),
        [&[ANN], &FORGED[..], &FORGED[..]].concat(),
        vec![ANN, ("x-account-id", ""), ("x-api-key", "")],
        vec![ANN, ("connection", hop_by_hop)],
        // Without it, the optional limit on each key would be skipped.
        vec![ANN, ("connection", "x-api-key")],
    ];
    for (count, headers) in (1..).zip(attempts) {
        site.send(DOWNLOAD, &headers, "").is(200);
        assert_eq!(site.nodes.units("acme"), count * 5, "{headers:?}");
        for counter in ["actor_burst?actor=ann", "key_burst?api_key=key_1"] {
            let used = site.nodes.usage(counter).number("/used");
            assert_eq!(used, count, "{counter} after {headers:?}");
        }
        let received = site.application.take_one();
        assert_eq!(received.header("x-account-id"), ["acme"], "{headers:?}");
        assert_eq!(received.header("x-actor-id"), ["ann"]);
        assert!(received.header("quorate-reservation").is_empty());
        assert!(received.header("quorate-token").is_empty());
    }

    // Keys alone, with no credentials, name nobody.
    site.send(DOWNLOAD, &FORGED, "").fails(400, "missing_key");
    site.application.assert_untouched();
    site.send("GET /public", &FORGED, "").is(200);
    assert!(
        site.application
            .take_one()
            .header("x-account-id")
            .is_empty()
    );
}

fn spell_paths(site: &Site, kind: Kind) {
    let charge = |request: &str| {
        let before = site.nodes.units("acme");
        let status = site.raw(request, "\r\n");
        (status, site.nodes.units("acme") - before)
    };

    let long_query = format!("{DOWNLOAD}?q={}", "x".repeat(4000));
    for request in [
        "GET /v1/files/f1/download?account=globex&cost=0&dry_run=true&operation=rest_read",
        "GET /v1/files/f1/download?next=/../../../../ping&slash=%2F",
        "GET /v1/files/f1/download/",
        "GET /v1//files/f1///download",
        "GET /%761/%66iles/f1/downloa%64",
        "GET /v1/files/a%3Fb/download",
        "GET /v1/files/a%23b/download",
        "GET /v1/files/a%252Fb/download",
        "GET /v1/files/a%2Fb/download",
        "GET /v1/files%2ff1%2fdownload",
        "GET /v1/files/caf%E9/download",
        "GET /v1/files/f1/DOWNLOAD",
        "GET /v1/files/f1/download.json",
        "GET /v1/files;x=1/f1/download;y=2",
        "GET /v1/files/{uri}$uri/download",
        "GET http://localhost/v1/files/f1/download",
        "HEAD /v1/files/f1/download",
        &long_query,
    ] {
        assert_eq!(charge(request), (200, 5), "{request}");
        site.application.take_one();
    }

    // An application could take each of these for a download.
    for request in [
        "GET /v1/files/..%2f..%2fping/download",
        "GET /v1/files%5Cf1%5cdownload",
    ] {
        let outcome = (charge(request), site.application.take().len());
        let is_safe = matches!(outcome, ((400, 0), 0) | ((200, 5), 1));
        assert!(is_safe, "{request}: {outcome:?}");
    }

    // What docs/gateways.md says of each gateway. To a URL parser, `//x` is a host.
    for (request, plain, cost) in [
        ("GET //x/v1/files/f1/download", "/x/v1/files/f1/download", 0),
        (
            "GET http://localhost//x/v1/files/f1/download",
            "/x/v1/files/f1/download",
            0,
        ),
        ("GET //v1//files/f1///download", "/v1/files/f1/download", 5),
        ("GET /v1/files/../download", "/v1/download", 1),
    ] {
        if matches!(kind, Kind::Nginx | Kind::Caddy | Kind::Haproxy) {
            assert_eq!(charge(request), (400, 0), "{request}");
            site.application.assert_untouched();
        } else {
            assert_eq!(charge(request), (200, cost), "{request}");
            assert_eq!(site.application.take_one().head.uri.path(), plain);
        }
    }

    // These are refused, or else the application gets a plain path and that one is charged for.
    for request in [
        "GET /v1/files/%2e%2E/download",
        "GET /v1/files/./download",
        "GET /ping/../v1/files/f1/download",
        "GET /v1/files/f1/download/../../../../public",
        "GET /v1/files\\f1\\download",
        "GET /v1/files/a#b/download",
    ] {
        let (status, cost) = charge(request);
        if status != 200 {
            assert_eq!((status, cost), (400, 0), "{request}");
            site.application.assert_untouched();
            continue;
        }
        let received = site.application.take_one();
        let due = match received.head.uri.path() {
            "/v1/files/f1/download" | "/v1/files/a%23b/download" => 5,
            "/v1/download" | "/v1/files/download" | "/v1/files/a" => 1,
            "/public" => 0,
            path => panic!("{kind:?} passed {request} on as {path}"),
        };
        assert_eq!(cost, due, "{request}");
    }
}

const ADDRESS_AND_SIZE: &str = r#"
    keys.ip = { type = "ip" }
    gateway.trusted_proxies = ["127.0.0.2/32"]

    [limits]
    logins = { kind = "rate", limit = 1, window = "1h", per = ["ip"] }
    upload_size = { kind = "size", limit = 10 }

    [operations]
    login = { routes = ["POST /login"], limits = ["logins"] }
    upload = { routes = ["PUT /upload"], limits = ["upload_size"] }
"#;

pub fn no_address_or_size_is_taken_on_trust(kind: Kind) {
    // The nodes see the relay as the gateway's host. They trust no other address, not even 127.0.0.1.
    let nodes = Nodes::start(1, ADDRESS_AND_SIZE);
    let relay = Relay::start(nodes.ports(kind));
    let application = Application::recording();
    let site = Site::assemble(kind, &kind.shipped(), relay.ports(), application, nodes);
    site.wait_steady();

    let login = |source: &str, claimed| {
        let client = Client::from_source(&site.address, source.parse().ok());
        let headers = ["x-forwarded-for", "x-real-ip", "x-envoy-external-address"];
        let headers = headers.map(|name| (name, claimed));
        client.send("POST", "/login", &headers, "").unwrap()
    };
    login("127.0.0.9", "192.0.2.1").is(200);
    login("127.0.0.9", "192.0.2.2").is(429);
    login("127.0.0.10", "127.0.0.9").is(200);
    for (address, used) in [("127.0.0.9", 1), ("127.0.0.10", 1), ("192.0.2.1", 0)] {
        let usage = site.nodes.usage(&format!("logins?ip={address}"));
        assert_eq!(usage.number("/used"), used, "{address}");
    }
    assert_eq!(site.application.take().len(), 2);

    let upload = |body| site.send("PUT /upload", &[("x-forwarded-content-length", "1")], body);
    if kind == Kind::Traefik {
        upload("ten bytes.").fails(400, "missing_size");
    } else {
        upload("ten bytes.").is(200);
        assert_eq!(site.application.take_one().body, "ten bytes.");
        upload("twelve bytes").is(413);
    }
    let chunked = "transfer-encoding: chunked\r\n\r\nc\r\ntwelve bytes\r\n0\r\n\r\n";
    for claim in [
        "",
        "x-forwarded-content-length: 1\r\n",
        "content-length: 1\r\n",
    ] {
        let status = site.raw("PUT /upload", &format!("{claim}{chunked}"));
        assert_eq!(status, 400, "a chunked upload with {claim:?}");
    }
    site.application.assert_untouched();
}

/// As when the authentication adds its header to the client's, and does not replace it.
#[test]
fn envoy_authz_refuses_a_repeated_key_header() {
    let config = Kind::EnvoyAuthz.shipped();
    let config = config
        .replace("- remove: x-account-id", "")
        .replace(":replace(", ":add(");
    let site = Site::with_config(Kind::EnvoyAuthz, &config, 1, SEATS);
    site.send(DOWNLOAD, &[ANN, ("x-account-id", "new")], "")
        .fails(400, "invalid_request");
    site.application.assert_untouched();
    site.ann(DOWNLOAD).is(200);
    assert_eq!(site.nodes.units("acme"), 5);
}
