//! The examples of reserve, confirm and release, against three nodes.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use axum::http::{StatusCode, Uri};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::task::spawn_blocking;

use crate::common::{CHECK_TOKEN, DEV_POLICY, as_admin, guarded, in_repository, python, run};
use crate::support::node::Node;
use crate::support::process::isolated;

fn python_with_client() -> Command {
    let mut command = python();
    command.env("PYTHONPATH", in_repository("clients/python/src"));
    command
}

fn charges_only_the_work_that_succeeds(mut example: Command, script: &str) {
    let cluster = guarded(3, DEV_POLICY);
    let read = |path| as_admin(&cluster[1], "GET", path, "");
    example
        .arg(in_repository(script))
        .env("QUORATE_URL", format!("http://{}", cluster[0].address))
        .env("QUORATE_TOKEN", CHECK_TOKEN);

    let printed = "confirmed 200 units\nreleased: the disk is full\n";
    assert_eq!(run(&mut example), (true, printed.to_owned()));
    let charged = json!({"confirmed": 200, "reserved": 0});
    read("/v1/usage/monthly?account=acme").has(charged.clone());
    read("/v1/status").has(json!({"records": {"open_reservations": 0, "ended_reservations": 2}}));

    let lowered = r#"{"overrides": {"monthly": 300}}"#;
    as_admin(&cluster[0], "PUT", "/v1/accounts/acme", lowered);
    example.env("QUORATE_URL", format!("{}/", cluster[0].address));
    let (succeeded, printed) = run(&mut example);
    assert!(!succeeded && printed.contains("monthly"), "{printed}");
    read("/v1/usage/monthly?account=acme").has(charged);
}

#[test]
fn python_charges_only_the_work_that_succeeds() {
    charges_only_the_work_that_succeeds(python_with_client(), "examples/python/reserve.py");
}

#[test]
fn javascript_charges_only_the_work_that_succeeds() {
    charges_only_the_work_that_succeeds(isolated("node"), "examples/javascript/reserve.mjs");
}

/// In front of a node, and out of service for the first confirm.
fn serve_flakily(runtime: &Runtime, node: &Node) -> String {
    let (node, has_failed) = (node.client(), Arc::new(AtomicBool::new(false)));
    let relay = async move |uri: Uri, body: String| {
        if uri.path().ends_with("/confirm") && !has_failed.swap(true, Ordering::SeqCst) {
            return (StatusCode::SERVICE_UNAVAILABLE, "<html>".to_owned());
        }
        let token = [("quorate-token", CHECK_TOKEN)];
        let answer = spawn_blocking(move || node.send("POST", uri.path(), &token, body));
        (StatusCode::OK, answer.await.unwrap().unwrap().text)
    };
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap().to_string();
    runtime.spawn(axum::serve(listener, Router::new().fallback(relay)).into_future());
    address
}

#[test]
fn each_confirms_again_after_a_503_and_uses_no_proxy() {
    let (cluster, runtime) = (guarded(1, DEV_POLICY), Runtime::new().unwrap());
    let proxy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    proxy.set_nonblocking(true).unwrap();
    for (mut example, script, total) in [
        (python_with_client(), "examples/python/reserve.py", 200),
        (isolated("node"), "examples/javascript/reserve.mjs", 400),
    ] {
        for variable in ["http_proxy", "HTTP_PROXY"] {
            example.env(variable, format!("http://{}", proxy.local_addr().unwrap()));
        }
        example.env_remove("no_proxy").env_remove("NO_PROXY");
        example.arg(in_repository(script));
        let (succeeded, printed) =
            run(example.env("QUORATE_URL", serve_flakily(&runtime, &cluster[0])));
        assert!(succeeded && proxy.accept().is_err(), "{printed}");
        as_admin(&cluster[0], "GET", "/v1/usage/monthly?account=acme", "")
            .has(json!({"confirmed": total, "reserved": 0}));
    }
}
