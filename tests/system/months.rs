//! A month's close while traffic goes on, and what the month leaves over.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::node::Node;
use crate::support::{in_parallel, wait_until};
use crate::travellers::{Travellers, now_at};

const POLICY: &str = r#"
[amounts]
tokens = {}

[limits]
tokens = { kind = "quota", limit = "unlimited", period = "month", counts = "tokens", per = ["account", "model"] }
units = { kind = "quota", limit = 100, period = "month", per = ["account"], rollover = { max = 50, periods = 2 } }

[operations]
complete = { limits = ["tokens"], ttl = "1h" }
spend = { limits = ["units"] }
"#;
const JANUARY: &str = "from=2031-01-01&to=2031-02-01";
const FEBRUARY: &str = "from=2031-02-01&to=2031-03-01";

/// Tokens by their counter's keys.
type Sums = BTreeMap<String, u64>;

fn sums<'a>(lines: impl IntoIterator<Item = &'a Value>, pointer: &str) -> Sums {
    let mut sums = Sums::new();
    for line in lines {
        let keys = format!("{} {}", line["keys"]["account"], line["keys"]["model"]);
        *sums.entry(keys).or_default() += line.pointer(pointer).unwrap().as_u64().unwrap();
    }
    sums
}

fn estimate(turn: usize) -> Value {
    let keys = json!({"account": format!("a{}", turn % 7), "model": format!("m{}", turn % 2)});
    json!({"operation": "complete", "keys": keys, "amounts": {"tokens": 100}})
}

/// Gives the caller's own note of it. A completion belongs to the month of its reserve.
fn complete(node: &Node, turn: usize, meanwhile: impl FnOnce()) -> Value {
    let (body, tokens) = (estimate(turn), turn % 190 + 1);
    let held = node.reserve(&body).is(200);
    meanwhile();
    let real = json!({"amounts": {"tokens": tokens}});
    node.settle(&held, "confirm", &real).is(200);
    json!({"keys": body["keys"], "tokens": tokens, "at": held["decided_at"]})
}

fn spend(node: &Node, account: &str, cost: u64) -> u16 {
    let body = json!({"operation": "spend", "keys": {"account": account}, "cost": cost});
    node.check(&body).status
}

#[test]
fn the_export_equals_the_journal_and_what_the_callers_sent() {
    let travellers = Travellers::start_at(3, POLICY, "2031-01-31T23:50:00Z");
    let cluster = &travellers.cluster;
    for (account, cost) in [("light", 10), ("heavy", 80), ("full", 100)] {
        assert_eq!(spend(&cluster[0], account, cost), 200);
    }
    let turns = AtomicUsize::new(1);
    let runs_on = || {
        let target = turns.load(Ordering::Relaxed) + 30;
        wait_until("more traffic", || turns.load(Ordering::Relaxed) > target);
    };
    let close = |node: &Node| node.export(&format!("tokens?{JANUARY}"));
    let is_final = |rows: &[Value]| rows.iter().all(|row| row["final"] == true);

    let (mut sent, running) = (Vec::new(), Mutex::new(()));
    let is_wanted = || running.is_locked();
    let january = thread::scope(|scope| {
        // The callers stop when it is dropped, as it is by a failure too.
        let running = running.lock();
        let callers = scope.spawn(|| {
            in_parallel(3, 3, |caller| {
                let next = || is_wanted().then(|| turns.fetch_add(1, Ordering::Relaxed));
                let turns = std::iter::from_fn(next);
                Vec::from_iter(turns.map(|turn| complete(&cluster[caller], turn, || {})))
            })
        });
        sent.push(complete(&cluster[0], 0, || {
            runs_on();
            travellers.travel_to("2031-01-31T23:59:58Z");
            let midnight = "2031-02-01T00:00:00Z".parse().unwrap();
            wait_until("midnight", || now_at(&cluster[1]) >= midnight);
            runs_on();
            assert!(!is_final(&close(&cluster[2])), "this hold is still open");
        }));
        wait_until("January to be final", || is_final(&close(&cluster[1])));
        let january = close(&cluster[2]);
        runs_on();
        drop(running);
        sent.extend(callers.join().unwrap().concat());
        january
    });

    let february = cluster[0].export(&format!("tokens?{FEBRUARY}"));
    for (month, range, rows) in [
        ("2031-01", JANUARY, january),
        ("2031-02", FEBRUARY, february),
    ] {
        let own = sent
            .iter()
            .filter(|it| it["at"].as_str().unwrap().starts_with(month));
        let expected = sums(own, "/tokens");
        assert_eq!(expected.len(), 14, "{month}");
        assert_eq!(sums(&rows, "/confirmed"), expected, "{month}");
        for node in cluster.running() {
            let charges = node.charges(&format!("name=tokens&{range}"));
            assert_eq!(sums(&charges, "/quotas/tokens"), expected, "{month}");
        }
    }

    let (id, end) = ("rollover:2031-01-01T00:00:00Z", "2031-04-01T00:00:00.000Z");
    for (account, left) in [("light", 50), ("heavy", 20)] {
        let grants = json!([{"id": id, "remaining": left, "expires_at": end}]);
        let usage = cluster[1].usage(&format!("units?account={account}"));
        usage.has(json!({"used": 0, "remaining": 100 + left, "grants": grants}));
    }
    let usage = cluster[1].usage("units?account=full");
    usage.has(json!({"remaining": 100, "grants": []}));
    assert_eq!(
        [121, 105].map(|it| spend(&cluster[2], "heavy", it)),
        [429, 200]
    );
    let listed = cluster[0].get("/v1/grants?name=units&account=heavy");
    listed.has(json!({"grants": [{"id": id, "units": 20, "spent": 5, "remaining": 15}]}));
}
