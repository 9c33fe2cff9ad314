//! The policy that the tests share, and the ways to give the page something to show.

use serde_json::json;

use crate::support::cluster::Cluster;
use crate::support::node::Node;

pub const ENTER: &str = "\u{e007}";
pub const TAB: &str = "\u{e004}";

pub const CHECK: &str = "check-s3cret";
pub const ADMIN: &str = "admin-s3cret";

pub const POLICY: &str = r#"
[keys]
api_key = { secret = true }

[limits]
monthly = { kind = "quota", limit = 1000, period = "month", per = ["account"] }
burst = { kind = "rate", limit = 1000, window = "1s", per = ["account"] }
key_hourly = { kind = "rate", limit = 10, window = "1h", per = ["api_key"] }
exports = { kind = "concurrency", limit = 2, per = ["account"] }

[plans.pro]
monthly = { per_seat = 20_000 }

[operations]
browse = { limits = ["burst"] }
export = { limits = ["exports", "monthly"], cost = 25, ttl = "30m" }
search = { limits = ["burst", "monthly"] }
sync = { limits = ["key_hourly"] }
"#;

pub fn three_nodes() -> Cluster {
    Cluster::start(3, POLICY)
}

pub fn guarded() -> Cluster {
    let flags = ["--check-token", CHECK, "--admin-token", ADMIN].map(String::from);
    let cluster = Cluster::new(3, POLICY).with_command(|_, command| command.extend(flags.clone()));
    cluster.started()
}

#[track_caller]
pub fn spend(node: &Node, account: &str, units: u64) {
    let body = json!({"operation": "search", "keys": {"account": account}, "cost": units});
    node.check(&body).is(200);
}

#[track_caller]
pub fn overspend(node: &Node, account: &str, units: u64) {
    let body = json!({"operation": "search", "keys": {"account": account}, "cost": units});
    node.check(&body).is(429);
}

#[track_caller]
pub fn browse(node: &Node, times: usize) {
    for _ in 0..times {
        let body = json!({"operation": "browse", "keys": {"account": "visitor"}});
        node.check(&body).is(200);
    }
}

/// Gives the status. A key is admitted ten times.
pub fn sync(node: &Node, api_key: &str) -> u16 {
    let body = json!({"operation": "sync", "keys": {"api_key": api_key}});
    node.check(&body).status
}

#[track_caller]
pub fn start_export(node: &Node, account: &str) -> String {
    let body = json!({"operation": "export", "keys": {"account": account}});
    node.reserve(&body).is(200).string("/reservation/id")
}

/// Something for every panel.
pub fn furnish(node: &Node) {
    for (account, seats) in [("org_2041", 5), ("org_1187", 12), ("org_3302", 2)] {
        let terms = json!({"plan": "pro", "seats": seats});
        node.put_account(account, &terms).is(200);
    }
    for (account, units) in [
        ("org_0764", 1000),
        ("org_2041", 96_420),
        ("org_1187", 211_300),
        ("org_5519", 812),
        ("org_3302", 24_950),
        ("org_4870", 371),
    ] {
        spend(node, account, units);
    }
    for account in ["org_2041", "org_3302", "org_3302"] {
        start_export(node, account);
    }
    overspend(node, "org_0764", 1);
    while sync(node, "key-of-a-runaway-script") == 200 {}
}
