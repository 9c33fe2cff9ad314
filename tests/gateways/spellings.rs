//! Paths and keys as clients spell them, and what a real framework makes of the paths.

use serde_json::json;

use crate::application::Application;
use crate::gateway::Kind;
use crate::site::{Nodes, Site};

const POLICY: &str = r#"
    keys.api_key = { header = "X-Api-Key", secret = true }

    [limits]
    logins = { kind = "rate", limit = 1, window = "1m" }
    by_project = { kind = "rate", limit = 1, window = "1m", per = ["project"] }
    by_key = { kind = "rate", limit = 1, window = "1m", per = ["api_key"] }

    [operations]
    login = { routes = ["POST /login"], limits = ["logins"] }
    issues = { routes = ["GET /projects/{project}/issues"], limits = ["by_project"] }
    me = { routes = ["GET /me"], limits = ["by_key"] }
    assets = { routes = ["GET /assets/{*rest}"], limits = [] }
"#;

pub fn an_encoded_slash_reaches_its_operation(kind: Kind) {
    let site = Site::start(kind, 1, POLICY);
    site.ann("GET /projects/a%2Fb/issues").is(200);
    let received = site.application.take_one();
    assert_eq!(received.head.uri.path(), "/projects/a%2Fb/issues");
    site.ann("GET /projects/a%2Fb/issues").is(429);
    site.ann("GET /projects/a%2fb/issues").is(429);
    site.application.assert_untouched();

    site.ann("GET /projects/a%2Fc/issues").is(200);
    site.ann("GET /caf%E9").is(200);
    site.ann(&format!("GET /assets/{}", "x".repeat(1100)))
        .is(200);
}

pub fn a_token_of_16_kib_is_a_key(kind: Kind) {
    // In place of the stand-in's value, each config passes the client's `Authorization` on.
    let shipped = kind.shipped();
    let config = match kind {
        Kind::Nginx => shipped.replace("X-Api-Key $caller_key", "X-Api-Key $http_authorization"),
        Kind::Caddy => shipped.replace("Key {caller_key}", "Key {header.Authorization}"),
        Kind::Haproxy => shipped.replace("key_1 if ann", "%[req.fhdr(Authorization)]"),
        Kind::Traefik => shipped.replace(r#", X-Api-Key: "" }"#, " }"),
        _ => shipped.replace("- remove: x-api-key", ""),
    };
    let header = match kind {
        Kind::Nginx | Kind::Caddy | Kind::Haproxy => "authorization",
        _ => "x-api-key",
    };
    let site = Site::with_config(kind, &config, 1, POLICY);
    let send = |last: char| {
        let token = format!("{}{last}", "x".repeat((16 << 10) - 1));
        site.send("GET /me", &[(header, &token)], "").status
    };
    assert_eq!(['a', 'a', 'b'].map(send), [200, 429, 200]);
}

#[test]
fn nginx_counts_whatever_express_serves_as_a_route() {
    let kind = Kind::Nginx;
    let nodes = Nodes::start(3, POLICY);
    let express = Application::express();
    let site = Site::assemble(kind, &kind.shipped(), nodes.ports(kind), express, nodes);
    site.wait_steady();
    let direct = site.application.client();
    let served = |request: &str| {
        let (method, path) = request.split_once(' ').unwrap();
        direct.send(method, path, &[], "").unwrap()
    };

    let login = json!({"route": "login"});
    site.ann("POST /login").is(200).has(login.clone());
    for request in [
        "POST /LOGIN",
        "POST /Login/",
        "POST /login.json",
        "POST /LOGIN.xml?a=/b",
    ] {
        served(request).has(login.clone());
        site.ann(request).is(429);
    }
    // Express would not serve this as a login, but a servlet container would.
    site.ann("POST /login;x=1").is(429);
    site.ann("POST /logins")
        .is(200)
        .has(json!({"route": "other"}));

    // Two paths share a counter just when Express gives them one project.
    for (project, spellings) in [
        (
            "a/b",
            ["/projects/a%2Fb/issues", "/PROJECTS/%61%2fb/Issues/"],
        ),
        (
            "A/b",
            ["/projects/A%2Fb/issues", "/Projects/%41%2Fb/issues"],
        ),
        ("a", ["/projects/a/ISSUES", "/projects/a/issues"]),
        (
            "a.json",
            ["/projects/a.json/issues", "/projects/a%2Ejson/issues"],
        ),
    ] {
        let [first, second] = spellings.map(|path| format!("GET {path}"));
        let issues = json!({"route": "issues", "project": project});
        site.ann(&first).is(200).has(issues.clone());
        served(&second).has(issues);
        site.ann(&second).is(429);
    }
}
