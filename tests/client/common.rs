//! One policy, and a runtime for tests that are otherwise synchronous.

use std::sync::LazyLock;

use axum::Router;
use quorate::{Client, Request};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

use crate::support::node::Node;
use crate::support::{PATIENCE, wait_until};

pub const POLICY: &str = r#"
[amounts]
tokens = { default = 50 }

[limits]
burst = { kind = "rate", limit = 1000, window = "1h", per = ["account"] }
hourly = { kind = "rate", limit = 1, window = "1h", per = ["account"] }
brief = { kind = "rate", limit = 1, window = "300ms", per = ["account"] }
steady = { kind = "rate", limit = 8, window = "1s", per = ["account"] }
spaced = { kind = "rate", limit = 1, window = "500ms", per = ["account"], on_exceed = "delay" }
units = { kind = "quota", limit = 100, period = "year", per = ["account"] }
budget = { kind = "quota", limit = 100, period = "year", per = ["account"], counts = "tokens" }
strict = { kind = "quota", limit = 100, period = "year", per = ["account"], overage = "refuse" }
trial = { kind = "lockout", limit = 3, lock = "1h", per = ["account"], shadow = true }
owned = { kind = "quota", limit = 1, period = "forever", per = ["account"] }
slots = { kind = "concurrency", limit = 1, per = ["account"] }
guesses = { kind = "lockout", limit = 3, lock = "1h", per = ["account"] }
bytes = { kind = "size", limit = 10 }
crowded = { kind = "rate", limit = 9, window = "1h", per = ["account"], max_keys = 1 }

[operations]
spend = { cost = 3, limits = ["burst", "units"], routes = ["* /spend/{*rest}"], idempotency_per = ["account"] }
scarce = { cost = 3, limits = ["hourly", "units"], routes = ["* /scarce/{*rest}"] }
bounded = { cost = 3, limits = ["strict", "units", "trial"], routes = ["* /bounded/{*rest}"] }
complete = { limits = ["units", "budget"], routes = ["* /complete/{*rest}"] }
login = { limits = ["guesses"], routes = ["* /login/{*rest}"] }
deliver = { limits = ["spaced"], routes = ["* /deliver/{*rest}"] }
read = { limits = ["burst"] }
blink = { limits = ["brief"] }
poll = { limits = ["steady"] }
create = { limits = ["owned"] }
run = { limits = ["slots"] }
queue = { limits = ["slots"], wait = "25s" }
upload = { limits = ["bytes"] }
crowd = { limits = ["crowded"] }

[responses]
quota_headers = "Acme-Units"
"#;

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub fn run<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.block_on(future)
}

/// Serves on a port of its own until the tests end, and gives the address.
pub fn serve(router: Router) -> String {
    let listener = run(TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap().to_string();
    RUNTIME.spawn(axum::serve(listener, router).into_future());
    address
}

pub fn client(addresses: &[&str]) -> Client {
    Client::builder(addresses)
        .deadline(PATIENCE)
        .build()
        .unwrap()
}

pub fn request(operation: &str, account: &str) -> Request {
    Request::operation(operation).key("account", account)
}

/// An account's confirmed units, and its reserved ones.
pub fn units(node: &Node, account: &str) -> (u64, u64) {
    let usage = node.usage(&format!("units?account={account}"));
    (usage.number("/confirmed"), usage.number("/reserved"))
}

pub fn strikes(node: &Node, account: &str) -> u64 {
    node.usage(&format!("guesses?account={account}"))
        .number("/used")
}

pub fn records(node: &Node, kind: &str) -> u64 {
    node.status().number(&format!("/records/{kind}"))
}

/// The policy's `ttl` is longer than this waits, so an expiry cannot pass for a settlement.
#[track_caller]
pub fn wait_settled(node: &Node) {
    wait_until("every reservation to end", || {
        records(node, "open_reservations") == 0
    });
}
