//! Tokens, TLS and bad settings.

use std::time::Duration;
use std::{env, fs};

use quorate::{Client, ClientBuilder, Error, LimitLayer};

use crate::common::{POLICY, request, run};
use crate::relay::Relay;
use crate::support::cluster::Cluster;
use crate::support::process::{isolated, quorate};

#[test]
fn a_token_is_sent_over_tls_and_no_secret_is_ever_shown() {
    let cluster = Cluster::new(1, POLICY);
    let certs = cluster.dir.path().join("certs");
    assert!(
        quorate()
            .arg("certs")
            .arg(&certs)
            .output()
            .unwrap()
            .status
            .success()
    );
    let flags = [
        format!("--certs={}", certs.display()),
        "--check-token=s3cret".to_owned(),
    ];
    let cluster = cluster.with_command(|_, command| command.extend(flags.clone()));
    // The client's own retries wait for it to start.
    cluster[0].spawn();
    let builder = Client::builder([&cluster[0].address])
        .authority(fs::read(certs.join("ca.crt")).unwrap())
        .deadline(crate::support::PATIENCE);

    let request = request("spend", "a").key("api_key", "s3cret");
    let client = builder.clone().token("s3cret\n").build().unwrap();
    let mut reservation = run(client.reserve(&request)).unwrap();
    reservation.set_result(&"s3cret").unwrap();
    let builder = builder.token("not-the-s3cret");
    let error = run(builder.clone().build().unwrap().check(&request)).unwrap_err();
    assert!(matches!(error, Error::Unauthorized { .. }), "{error:?}");
    let layer = LimitLayer::new(client.clone(), quorate::Request::from_http);
    let shown = format!("{builder:?}{client:?}{layer:?}{request:?}{reservation:?}{error:?}{error}");
    assert!(!shown.contains("s3cret"), "{shown}");
}

#[test]
fn a_bad_setting_is_named_and_not_quoted() {
    let at = |url: &str| Client::builder([url]);
    let cases: [(ClientBuilder, &str); 8] = [
        (Client::builder([""; 0]), "no URL"),
        (at("ftp://127.0.0.1"), "only http://"),
        (at("me:s3cret@127.0.0.1"), "password"),
        (at("127.0.0.1?token=s3cret"), "must end before"),
        (at("127.0.0.1").token("s3cret\nmore"), "control character"),
        (at("127.0.0.1").authority("s3cret"), "no PEM certificate"),
        (at("127.0.0.1").proxy("ftp://me:s3cret@127.0.0.1"), "proxy"),
        (at("127.0.0.1").deadline(Duration::ZERO), "deadline"),
    ];
    for (builder, cause) in cases {
        let shown = format!("{builder:?} {:?}", builder.clone().build().unwrap_err());
        assert!(
            shown.contains("Invalid") && shown.contains(cause),
            "{shown}"
        );
        assert!(!shown.contains("s3cret"), "{shown}");
    }
}

/// It runs itself again as a child, since a process cannot safely change its own environment.
#[test]
fn only_a_proxy_that_the_builder_was_given_is_used() {
    if let Ok(node) = env::var("NODE_BEHIND_PROXY") {
        let direct = Client::builder([node]).token("s3cret");
        let proxied = direct.clone().proxy(env::var("HTTP_PROXY").unwrap());
        for (builder, operation) in [(direct, "spend"), (proxied, "read")] {
            run(builder.build().unwrap().check(&request(operation, "a"))).unwrap();
        }
        return;
    }
    let cluster = Cluster::start(1, POLICY);
    let proxy = Relay::to(&cluster[0], []);
    let mut child = isolated(env::current_exe().unwrap().to_str().unwrap());
    child.arg("only_a_proxy_that_the_builder_was_given_is_used");
    child.env("NODE_BEHIND_PROXY", &cluster[0].address);
    for variable in ["http_proxy", "HTTP_PROXY", "ALL_PROXY"] {
        child.env(variable, format!("http://{}", proxy.address));
    }
    let output = child
        .env_remove("no_proxy")
        .env_remove("NO_PROXY")
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(proxy.sent("operation"), ["read"]);
}
