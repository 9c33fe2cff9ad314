//! Keys that no node has seen, of every algorithm, and what a dead node's shares cost them.

use std::fmt::Write;

use rustix::process::Signal;
use serde_json::json;

use crate::common::{admitted, request, use_up};
use crate::support::cluster::Cluster;
use crate::support::node::Node;
use crate::support::{in_parallel, wait_until};

const ALGORITHMS: [&str; 3] = ["fixed", "sliding", "token_bucket"];
/// With their windows. No bucket gains a token while it is used up.
const LIMITS: [(usize, &str); 8] = [
    (1, "60s"),
    (2, "60s"),
    (3, "60s"),
    (6, "60s"),
    (7, "60s"),
    (49, "1d"),
    (50, "1d"),
    (200, "1d"),
];

fn policy(limits: &[(usize, &str)]) -> String {
    let mut policy = String::from("[keys]\naccount = { header = 'X-Account' }\n");
    for algorithm in ALGORITHMS {
        for (limit, window) in limits {
            let name = format!("{algorithm}_{limit}");
            let fields = format!("algorithm = '{algorithm}'\nlimit = {limit}\nwindow = '{window}'");
            writeln!(
                policy,
                "[limits.{name}]\nkind = 'rate'\nper = ['account']\n{fields}"
            )
            .unwrap();
            writeln!(
                policy,
                "[operations.{name}]\nlimits = ['{name}']\nroutes = ['GET /{name}']"
            )
            .unwrap();
        }
    }
    policy
}

/// A node that has just started asks the leader until it has its shares.
fn await_shares(node: &Node, operation: &str) {
    let dry_run = json!({"operation": operation, "keys": {"account": "none"}, "dry_run": true});
    wait_until("its shares", || node.check(&dry_run)["decided"] == "local");
}

#[test]
fn cold_keys_that_are_hit_at_all_nodes_at_once_admit_exactly_their_limit() {
    let cluster = Cluster::start_alone(3, &policy(&LIMITS));
    for algorithm in ALGORITHMS {
        for (limit, _) in LIMITS {
            for account in ["a", "b", "c"] {
                let body = request(&format!("{algorithm}_{limit}"), account);
                let answers = in_parallel(limit + 24, 24, |turn| cluster[turn].check(&body));
                assert_eq!(admitted(&answers), limit, "{body}");
            }
        }
    }
}

#[test]
fn a_follower_admits_new_keys_alone_for_the_api_and_for_gateways() {
    let cluster = Cluster::start_alone(3, &policy(&[(200, "1d")]));
    let (leader, followers) = cluster.roles();
    await_shares(followers[0], "fixed_200");
    for algorithm in ALGORITHMS {
        let name = format!("{algorithm}_200");
        for account in 0..20 {
            let answer = followers[0].check(&request(&name, &account.to_string()));
            answer.has(json!({"decided": "local", "limits": [{"remaining": 199}]}));
        }
        let path = format!("/v1/auth/{name}");
        let answer = (followers[0].client()).send("GET", &path, &[("x-account", "g")], "");
        assert_eq!(
            answer.unwrap().is(200).header("RateLimit-Remaining"),
            Some("199")
        );
        wait_until("the report", || {
            leader.usage(&format!("{name}?account=g"))["used"] == 1
        });
    }
    let metrics = followers[0].get("/metrics").text;
    assert!(!metrics.contains(r#"decided="leader""#), "{metrics}");
}

#[test]
fn a_killed_node_costs_a_long_window_a_fiftieth_at_most_and_a_stopped_one_nothing() {
    for (signal, least) in [(Signal::KILL, 196), (Signal::TERM, 200)] {
        let cluster = Cluster::start_alone(3, &policy(&[(200, "1d")]));
        let (leader, followers) = cluster.roles();
        await_shares(followers[0], "fixed_200");
        let bodies = ALGORITHMS.map(|it| request(&format!("{it}_200"), "a"));
        bodies
            .iter()
            .for_each(|it| drop(followers[0].check(it).is(200)));
        followers[0].signal(signal);
        followers[0].wait_exit();
        for body in &bodies {
            let all = 1 + use_up(&[leader, followers[1]], body);
            assert!(
                (least..=200).contains(&all),
                "{all} of {body} after {signal:?}"
            );
        }
        let lost = format!("quorate_lost_shares {}\n", u8::from(signal == Signal::KILL));
        assert!(leader.get("/metrics").text.contains(&lost));
    }
}

#[test]
fn a_node_that_dies_unnoticed_costs_nothing_once_a_window_has_passed() {
    let cluster = Cluster::start_alone(3, &policy(&[(6, "2s")]));
    let (leader, followers) = cluster.roles();
    await_shares(followers[0], "fixed_6");
    followers[0].signal(Signal::STOP);
    // A second to miss it, one for its proof to lapse, the window, and one to spare.
    std::thread::sleep(std::time::Duration::from_millis(5500));
    assert_eq!(use_up(&[leader, followers[1]], &request("fixed_6", "a")), 6);
}
