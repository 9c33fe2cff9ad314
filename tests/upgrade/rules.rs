//! Until the move, both builds compute the same ledger from every call whose rules have changed.
//!
//! No webhook secret is given, so events stay in the ledger and count in its digest.

use std::fs;
use std::path::Path;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::builds::{Build, await_move, lead, start_old};
use crate::common::{converge, instant, with};
use crate::support::cluster::Cluster;
use crate::support::http::Answer;
use crate::support::node::Node;
use crate::support::wait_until;

const POLICY: &str = r#"
[keys]
ip = { type = "ip" }
email = { type = "email" }
token = { secret = false }

[limits]
monthly = { kind = "quota", limit = 100, period = "month", warn_at = [80], per = ["account"] }
strict = { kind = "quota", limit = 100, period = "month", overage = "refuse", per = ["account"] }
lenient = { kind = "quota", limit = 100, period = "month", overage = "record", per = ["account"] }
daily = { kind = "quota", limit = 100, period = "day", counts = "units", per = ["account"] }
by_token = { kind = "quota", limit = 100, period = "year", warn_at = [50], per = ["token"] }
fixed = { kind = "rate", limit = 100, window = "1h", counts = "units", per = ["account"] }
sliced = { kind = "rate", limit = 100, window = "60s", counts = "units", per = ["account"] }
sliding = { kind = "rate", limit = 100, window = "1h", algorithm = "sliding", counts = "units", per = ["account"] }
bucket = { kind = "rate", limit = 100, window = "1h", algorithm = "token_bucket", counts = "units", per = ["account"] }
brief = { kind = "rate", limit = 100, window = "200ms", counts = "units", per = ["account"] }
by_address = { kind = "lockout", limit = 3, lock = "1h", per = ["ip"] }
by_email = { kind = "lockout", limit = 3, lock = "1h", per = ["email"] }
by_anyone = { kind = "lockout", limit = 1000, lock = "1h" }

[plans.pro]
monthly = 500
by_token = 500

[operations]
monthly = { limits = ["monthly"] }
strict = { limits = ["strict"] }
lenient = { limits = ["lenient", "fixed"] }
daily = { limits = ["daily"] }
by_token = { limits = ["by_token"] }
fixed = { limits = ["fixed"] }
sliced = { limits = ["sliced"] }
sliding = { limits = ["sliding"] }
bucket = { limits = ["bucket"] }
brief = { limits = ["brief"] }
assumed = { limits = ["monthly", "fixed"], on_expiry = "confirm" }
login = { limits = ["by_address", "by_email", "by_anyone"] }

[notify]
url = "http://127.0.0.1:1/never-called"
"#;

/// The operations that count units.
const METERED: [&str; 9] = [
    "monthly", "strict", "lenient", "fixed", "sliced", "sliding", "bucket", "brief", "assumed",
];

/// Calls one node, and compares all ledgers after each call, so that a failure names its cause.
struct Caller<'a> {
    cluster: &'a Cluster,
    node: &'a Node,
    /// Keeps its accounts apart from those of other callers.
    prefix: String,
}

impl Caller<'_> {
    fn account(&self, name: &str) -> String {
        format!("{}-{name}", self.prefix)
    }

    fn send(&self, method: &str, path: &str, body: &str) -> Answer {
        eprintln!("{method} {path} at {}: {body:.200}", self.node.name);
        let answer = self.node.send(method, path, body);
        assert!(matches!(answer.status, 200 | 409 | 429), "{answer:?}");
        converge(self.cluster);
        answer
    }

    fn post(&self, path: &str, body: Value) -> Answer {
        self.send("POST", path, &body.to_string())
    }

    fn decide(&self, verb: &str, operation: &str, account: &str, fields: Value) -> Answer {
        let body = json!({"operation": operation, "keys": {"account": self.account(account)}});
        self.post(&format!("/v1/{verb}"), with(&body, fields))
    }

    fn check(&self, operation: &str, account: &str, cost: u64) -> Answer {
        self.decide("check", operation, account, json!({"cost": cost}))
    }

    fn reserve(&self, operation: &str, account: &str, cost: u64, ttl_ms: u64) -> Answer {
        let fields = json!({"cost": cost, "ttl_ms": ttl_ms});
        self.decide("reserve", operation, account, fields)
    }

    fn settle(&self, reserved: &Answer, verb: &str, body: Value) -> Answer {
        let id = reserved.string("/reservation/id");
        self.post(&format!("/v1/reservations/{id}/{verb}"), body)
    }

    fn confirm(&self, reserved: &Answer, units: u64) -> Answer {
        self.settle(reserved, "confirm", json!({"units": units}))
    }

    fn await_expiry(&self, reserved: &Answer) {
        let path = format!("/v1/reservations/{}", reserved.string("/reservation/id"));
        wait_until("the expiry", || self.node.get(&path)["state"] != "open");
    }

    fn adjust(&self, verb: &str, account: &str, fields: Value) -> Answer {
        let body = json!({"name": "monthly", "keys": {"account": self.account(account)}});
        self.post(&format!("/v1/{verb}"), with(&body, fields))
            .is(200)
    }

    fn put_account(&self, account: &str, body: Value) {
        let path = format!("/v1/accounts/{}", self.account(account));
        self.send("PUT", &path, &body.to_string()).is(200);
    }

    #[track_caller]
    fn assert_used(&self, limit: &str, account: &str, used: u64) {
        let counter = format!("{limit}?account={}", self.account(account));
        self.node.usage(&counter).has(json!({"used": used}));
    }
}

fn oversized_confirms(caller: &Caller) {
    let mut all = Vec::new();
    for operation in METERED {
        let account = format!("over-{operation}");
        let reserved = caller.reserve(operation, &account, 10, 3000).is(200);
        let confirmed = caller.confirm(&reserved, 150);
        match operation {
            "lenient" => drop(confirmed.is(200)),
            // Its window may have ended.
            "brief" => {}
            _ => drop(confirmed.is(409)),
        }
        all.push(reserved);
    }
    all.iter()
        .for_each(|reserved| caller.await_expiry(reserved));
    caller.assert_used("monthly", "over-monthly", 0);
    caller.assert_used("strict", "over-strict", 0);
    caller.assert_used("lenient", "over-lenient", 150);
}

fn late_confirms(caller: &Caller) {
    for operation in METERED {
        let account = format!("late-{operation}");
        let reserved = caller.reserve(operation, &account, 10, 20).is(200);
        caller.await_expiry(&reserved);
        let status = if operation == "lenient" { 200 } else { 409 };
        caller.confirm(&reserved, 30).is(status);
    }
    caller.assert_used("monthly", "late-monthly", 0);
    caller.assert_used("fixed", "late-fixed", 10);
    caller.assert_used("lenient", "late-lenient", 30);
}

fn releases_repeats_and_free_reserves(caller: &Caller) {
    for operation in METERED {
        let account = format!("back-{operation}");
        let reserved = caller.reserve(operation, &account, 40, 60_000).is(200);
        caller.settle(&reserved, "release", json!({})).is(200);
        for ip in ["192.0.2.1", "192.0.2.1", "192.0.2.2"] {
            let keys = json!({"account": caller.account(&account), "ip": ip});
            let fields = json!({"keys": keys, "cost": 10, "idempotency_key": "k"});
            caller.decide("check", operation, &account, fields).is(200);
        }
        let account = format!("full-{operation}");
        caller.check(operation, &account, 100).is(200);
        caller.reserve(operation, &account, 0, 60_000);
    }
}

fn events_and_top_ups(caller: &Caller) {
    let reserved = caller.reserve("monthly", "events", 100, 60_000).is(200);
    caller.check("monthly", "events", 1).is(429);
    caller.confirm(&reserved, 2).is(200);
    caller.check("monthly", "events", 98).is(200);
    for _ in 0..2 {
        let top_up = json!({"units": 900, "idempotency_key": "paid"});
        caller.adjust("top-up", "events", top_up);
    }
    caller.check("monthly", "events", 900).is(200);
    let refund = json!({"units": 500, "idempotency_key": "undone"});
    caller.adjust("refund", "events", refund);
    caller.check("monthly", "events", 500).is(200);
    caller.adjust("reset", "events", json!({}));
    caller.check("monthly", "events", 1000).is(200);

    caller.check("monthly", "short", 55).is(200);
    caller.check("monthly", "short", 50).is(429);
}

fn lockouts(caller: &Caller) {
    let ip = format!("198.51.100.{}", caller.prefix);
    for (user, verb) in [
        ("e\u{301}", "release"),
        ("\u{e9}", "release"),
        ("b", "confirm"),
        ("c", "release"),
        ("c", "release"),
        ("c", "release"),
    ] {
        let email = format!("{}@b\u{fc}cher.example", caller.account(user));
        let body = json!({"operation": "login", "keys": {"ip": ip, "email": email}});
        let attempt = caller.post("/v1/reserve", body).is(200);
        caller.settle(&attempt, verb, json!({})).is(200);
    }
}

fn changes_of_accounts(caller: &Caller) {
    caller.check("monthly", "moving", 100).is(200);
    for account in [
        json!({"time_zone": "Europe/Berlin"}),
        json!({"time_zone": "America/Los_Angeles", "billing_day": 15}),
        json!({"plan": "pro", "overrides": {"daily": 5}}),
        json!({}),
    ] {
        caller.put_account("moving", account);
        caller.check("monthly", "moving", 1);
        caller.check("daily", "moving", 1).is(200);
    }
}

fn changes_of_policy(caller: &Caller) {
    caller.put_account("edits", json!({"plan": "pro"}));
    let spend = || {
        for operation in ["monthly", "daily", "fixed", "sliding", "bucket"] {
            caller.check(operation, "edits", 1).is(200);
        }
        let keys = json!({"account": caller.account("edits"), "token": caller.account("t")});
        let fields = json!({"keys": keys, "cost": 300, "ttl_ms": 600_000});
        caller.decide("reserve", "by_token", "edits", fields);
    };
    spend();
    for (from, to) in [
        (r#"window = "1h""#, r#"window = "10m""#),
        (r#""month""#, r#""year""#),
        (r#""month""#, r#""forever""#),
        (r#""month""#, r#""month", time_zone = "Asia/Tokyo""#),
        (
            r#""day", counts = "units""#,
            r#""day", counts = "requests""#,
        ),
        ("plans.pro", "plans.paid"),
        ("secret = false", "secret = true"),
    ] {
        for text in [&POLICY.replace(from, to), POLICY] {
            if caller.send("PUT", "/v1/policy", text).status != 200 {
                caller.send("PUT", "/v1/policy?force=true", text).is(200);
            }
            spend();
        }
    }
}

/// `n1` stays old and `n2` is new. The script runs at each, under the other's lead.
fn agree_on(script: fn(&Caller)) {
    let cluster = start_old(Cluster::new(3, POLICY));
    let (old, new, third) = (&cluster[0], &cluster[1], &cluster[2]);
    Build::New.replace(new);
    for (prefix, (node, leader)) in [(old, new), (new, old)].into_iter().enumerate() {
        lead(&cluster, leader);
        script(&Caller {
            cluster: &cluster,
            node,
            prefix: prefix.to_string(),
        });
    }

    // Each build replays the whole log that the other wrote.
    for (node, build) in [(third, Build::New), (new, Build::Old)] {
        assert_eq!(node.status().number("/checkpoint_index"), 0);
        node.kill();
        build.start(node);
        converge(&cluster);
    }
    (cluster.nodes.iter()).for_each(|node| Build::New.replace(node));
    await_move(&cluster);
    cluster.crash_and_restart();
    converge(&cluster);
}

#[test]
fn a_confirm_above_what_fits_is_refused() {
    agree_on(oversized_confirms);
}

#[test]
fn a_late_confirm_is_refused() {
    agree_on(late_confirms);
}

#[test]
fn releases_repeats_and_free_reserves_count_alike() {
    agree_on(releases_repeats_and_free_reserves);
}

#[test]
fn the_same_events_are_raised() {
    agree_on(events_and_top_ups);
}

#[test]
fn a_success_clears_the_same_strikes() {
    agree_on(lockouts);
}

#[test]
fn an_accounts_period_moves_alike() {
    agree_on(changes_of_accounts);
}

#[test]
fn a_policy_changes_the_same_counters() {
    agree_on(changes_of_policy);
}

#[test]
fn records_age_alike_and_no_build_undoes_a_leap() {
    let cluster = Cluster::new(3, POLICY);
    let offset = cluster.dir.path().join("clock");
    set_clocks(&offset, SignedDuration::ZERO);
    let cluster = start_old(cluster.with_command(|_, command| {
        let wrapper = [
            "env",
            "LD_PRELOAD=/usr/$LIB/faketime/libfaketimeMT.so.1",
            &format!("FAKETIME_TIMESTAMP_FILE={}", offset.display()),
            "FAKETIME_NO_CACHE=1",
            "FAKETIME_DONT_FAKE_MONOTONIC=1",
        ];
        command.splice(..0, wrapper.map(String::from));
    }));
    Build::New.replace(&cluster[0]);
    Build::New.replace(&cluster[1]);
    lead(&cluster, &cluster[0]);
    let caller = Caller {
        cluster: &cluster,
        node: &cluster[1],
        prefix: "0".to_owned(),
    };
    let now = || instant(&caller.check("daily", "clock", 0), "/decided_at");
    let travel = |ahead: SignedDuration| {
        set_clocks(&offset, ahead);
        let time = Timestamp::now() + ahead;
        wait_until("cluster time to follow libfaketime", || now() >= time);
    };
    let top_up = || caller.adjust("top-up", "a", json!({"units": 5, "idempotency_key": "k"}));

    let reserved = caller.reserve("lenient", "a", 10, 60_000).is(200);
    top_up();
    travel(SignedDuration::from_mins(2));
    travel(SignedDuration::from_mins(10));
    let id = reserved.string("/reservation/id");
    let forgotten = caller.node.get(&format!("/v1/reservations/{id}"));
    forgotten.fails(404, "unknown_reservation");
    for day in 1..=16 {
        travel(SignedDuration::from_hours(24 * day));
        caller.check("daily", "a", 1).is(200);
        top_up();
    }

    travel(SignedDuration::from_hours(24 * 400));
    let leapt = now();
    set_clocks(&offset, SignedDuration::from_hours(24 * 16));
    // Long enough for the leader to have read every clock several times.
    wait_until("three seconds of cluster time", || {
        let since = now().duration_since(leapt);
        assert!(!since.is_negative(), "cluster time went back");
        since.as_secs() >= 3
    });
}

fn set_clocks(file: &Path, ahead: SignedDuration) {
    // A rename, so that no node reads half a file.
    let draft = file.with_extension("draft");
    fs::write(&draft, format!("{:+}", ahead.as_secs())).unwrap();
    fs::rename(draft, file).unwrap();
}
