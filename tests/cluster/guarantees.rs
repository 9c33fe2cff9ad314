//! One test for each guarantee.

use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use crate::common::{Load, admitted, converge, costing, instant, request, use_up};
use crate::support::cluster::Cluster;
use crate::support::{in_parallel, wait_until};

const POLICY: &str = r#"
[limits]
burst = { kind = "rate", limit = 120, window = "60s", per = ["account"] }
units = { kind = "quota", limit = 10, period = "month", per = ["account"] }
slots = { kind = "concurrency", limit = 2, per = ["account"] }
metered = { kind = "quota", limit = "unlimited", period = "month", per = ["account"] }

[operations]
burst = { limits = ["burst"] }
spend = { limits = ["units"] }
all = { limits = ["burst", "slots", "units"] }
meter = { limits = ["metered"] }
"#;

#[test]
fn never_over() {
    let cluster = Cluster::start_alone(3, POLICY);
    let (burst, spend) = (request("burst", "a"), request("spend", "a"));
    let first: Vec<_> = (0..9).map(|turn| cluster[turn].check(&burst)).collect();
    let mut bursts = admitted(&first);
    assert_eq!(bursts, 9);

    // The leader sleeps on a slice, and on requests, while the others use everything up.
    let (leader, followers) = cluster.roles();
    leader.signal(Signal::STOP);
    wait_until("another leader", || {
        followers.iter().all(|node| {
            let status = node.status();
            let moved = status["leader"].is_string() && status["leader"] != leader.name;
            moved && status["has_quorum"] == true
        })
    });
    thread::scope(|scope| {
        let stale = [&burst, &spend].map(|body| scope.spawn(|| leader.check(body)));
        assert_eq!(use_up(&followers, &spend), 10);
        bursts += use_up(&followers, &burst);
        leader.signal(Signal::CONT);
        let [stale_burst, stale_spend] = stale.map(|caller| caller.join().unwrap());
        bursts += usize::from(stale_burst.status == 200);
        assert!(matches!(stale_spend.status, 429 | 503), "{stale_spend:?}");
    });

    // Neither waking up nor starting afresh brings a unit back.
    for upset in [Cluster::start_stopped, Cluster::crash_and_restart] {
        upset(&cluster);
        for node in &cluster.nodes {
            bursts += use_up(&[node], &burst);
            node.check(&spend).is(429);
        }
    }
    assert!(bursts <= 120, "{bursts} admitted");
}

#[test]
fn never_under_while_healthy() {
    let cluster = Cluster::start_alone(3, POLICY);
    let (leader, followers) = cluster.roles();

    // Two nodes borrow and fall idle. The third gets all that they did not spend.
    let idle = request("burst", "idle");
    followers[0].check(&idle).is(200);
    leader.check(&idle).is(200);
    assert_eq!(use_up(&[followers[1]], &idle), 118);

    // A node that dies takes at most a third of the limit with it.
    let dead = request("burst", "dead");
    followers[0].check(&dead).is(200);
    followers[0].kill();
    let rest = use_up(&[leader, followers[1]], &dead);
    assert!((79..=119).contains(&rest), "{rest} admitted");
}

#[test]
fn all_or_nothing() {
    let cluster = Cluster::start(3, POLICY);
    let used = |account: &str| {
        ["burst", "slots", "units"].map(|limit| {
            cluster[2]
                .usage(&format!("{limit}?account={account}"))
                .number("/used")
        })
    };

    // The last limit refuses: the first opens no window.
    let refused = cluster[0].reserve(&costing("all", "a", 11));
    refused.is(429).has(json!({"refused_by": "units"}));
    assert_eq!(used("a"), [0, 0, 0]);
    cluster[1].status().has(json!({"records": {"counters": 0}}));
    let first = cluster[1].check(&request("all", "a")).is(200);
    assert_eq!(first["limits"][0]["name"], "burst");
    let window =
        instant(&first, "/decided_at").duration_until(instant(&first, "/limits/0/reset_at"));
    assert_eq!(window.as_millis(), 60_000);

    // The middle one refuses, under contention: those on either side count only admissions.
    let answers = in_parallel(30, 30, |turn| {
        cluster[turn].reserve(&costing("all", "b", 3))
    });
    assert_eq!(admitted(&answers), 2);
    assert_eq!(used("b"), [2, 2, 6]);

    // The first refuses.
    assert_eq!(use_up(&[&cluster[0]], &request("burst", "c")), 120);
    let refused = cluster[1].reserve(&request("all", "c"));
    refused.is(429).has(json!({"refused_by": "burst"}));
    assert_eq!(used("c"), [120, 0, 0]);
}

#[test]
fn durable_exactly_once() {
    let cluster = Cluster::start_alone(3, POLICY);
    let (leader, followers) = cluster.roles();
    let answers = Load::during(&followers, &costing("meter", "a", 5), |load| {
        // A paused leader still holds the commands that are sent again to its successor.
        leader.signal(Signal::STOP);
        load.runs_on();
        leader.signal(Signal::CONT);
    });
    cluster.crash_and_restart();

    // In the log's order, each answer saw exactly the charges before it, and its own.
    let mut seen: Vec<_> = (answers.into_iter().map(|answer| answer.is(200)))
        .map(|answer| ["/log_index", "/log_offset", "/limits/0/used"].map(|at| answer.number(at)))
        .collect();
    seen.sort_unstable();
    for (earlier, [_, _, used]) in (0..).zip(&seen) {
        assert_eq!(*used, 5 * (earlier + 1));
    }
    for node in &cluster.nodes {
        node.usage("metered?account=a")
            .has(json!({"used": 5 * seen.len()}));
    }
    converge(&cluster);
}

#[test]
fn fail_closed() {
    let cluster = Cluster::start_alone(3, POLICY);
    let (leader, followers) = cluster.roles();
    let survivor = followers[0];
    survivor.check(&request("burst", "a")).is(200);
    let reserved = survivor.reserve(&request("spend", "a")).is(200);
    leader.kill();
    followers[1].kill();

    // This one comes while the last proof of a quorum still stands.
    let caught = survivor
        .check(&request("spend", "b"))
        .fails(503, "no_quorum");
    assert!(caught.took < Duration::from_secs(2), "{caught:?}");
    thread::sleep(Duration::from_secs(1).saturating_sub(caught.took));

    for answer in [
        survivor.check(&request("burst", "a")),
        survivor.check(&request("spend", "a")),
        survivor.reserve(&request("spend", "a")),
        survivor.confirm(&reserved),
    ] {
        let answer = answer.fails(503, "no_quorum");
        assert!(answer.took < Duration::from_millis(300), "{answer:?}");
        assert_eq!(answer.header("Retry-After"), Some("1"));
        answer.has(json!({"allowed": false, "outcome": "not_applied"}));
    }
    survivor
        .get("/v1/usage/units?account=a")
        .fails(503, "no_quorum");

    cluster.start_stopped();
    let usage = survivor.usage("units?account=a");
    usage.has(json!({"confirmed": 0, "reserved": 1}));
}

/// Wrong clocks need libfaketime, so the system tests have that half.
#[test]
fn one_clock() {
    let cluster = Cluster::start(3, POLICY);
    let mut latest = jiff::Timestamp::MIN;
    let mut read_clocks = || {
        for node in cluster.running() {
            let now = instant(&node.check(&request("meter", "a")).is(200), "/decided_at");
            assert!(now >= latest, "{now} came after {latest}");
            let error = jiff::Timestamp::now().duration_since(now).abs();
            assert!(error.as_secs() < 3, "cluster time is off by {error:?}");
            latest = now;
        }
    };
    read_clocks();
    for _ in 0..2 {
        cluster.leader().kill();
        cluster.leader();
        read_clocks();
        cluster.start_stopped();
        read_clocks();
    }
    cluster.crash_and_restart();
    read_clocks();
}
