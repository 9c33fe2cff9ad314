//! Nodes that are down or hang, and answers that are lost.

use std::time::{Duration, Instant};

use quorate::Error;
use rustix::process::Signal;
use serde_json::json;

use crate::common::{POLICY, client, request, run, strikes, units};
use crate::relay::{Relay, Step};
use crate::support::cluster::Cluster;
use crate::support::machine::Ports;

#[test]
fn a_check_whose_answer_is_lost_keeps_its_key_and_is_charged_once() {
    let cluster = Cluster::start(1, POLICY);
    let foreign = Step::Answer(404, json!("no such page"));
    let relay = Relay::to(&cluster[0], [foreign, Step::LoseAnswer]);
    let unused = Ports::claim();
    let client = client(&[&unused.address(0), &relay.address, &relay.address]);
    let started = Instant::now();
    run(client.check(&request("spend", "a"))).unwrap();
    // All three failed, so it backed off once.
    assert!(started.elapsed() >= Duration::from_millis(800));
    assert_eq!(units(&cluster[0], "a"), (3, 0));
    let keys = relay.sent("idempotency_key");
    assert_eq!(keys, vec![keys[0].clone(); 3]);
    let ulid = keys[0].as_str().unwrap().strip_prefix("quorate-retry:");
    ulid::Ulid::from_string(ulid.unwrap()).unwrap();
}

#[test]
fn a_reserve_and_a_confirm_whose_answers_are_lost_are_the_callers_own() {
    let cluster = Cluster::start(1, POLICY);
    let relay = Relay::to(
        &cluster[0],
        [Step::LoseAnswer, Step::Pass, Step::LoseAnswer],
    );
    let client = client(&[&relay.address, &relay.address]);
    let mut reservation = run(client.reserve(&request("spend", "a"))).unwrap();
    assert_eq!(units(&cluster[0], "a"), (0, 3));
    reservation.set_units(5);
    run(reservation.confirm()).unwrap();
    assert_eq!(units(&cluster[0], "a"), (5, 0));
    assert_eq!(relay.routes(), ["reserve", "reserve", "confirm", "confirm"]);
}

#[test]
fn doubt_that_a_retry_cannot_lift_is_reported() {
    let cluster = Cluster::start(1, POLICY);
    let after = |script: Vec<Step>, request| {
        let relay = Relay::to(&cluster[0], script);
        run(client(&[&relay.address, &relay.address]).reserve(&request)).unwrap_err()
    };
    // The open reservation could as well be that of another process with the same key.
    let own_key = after(
        vec![Step::LoseAnswer],
        request("spend", "a").idempotency_key("k"),
    );
    assert!(matches!(own_key, Error::Replayed(it) if it.is_open && it.may_be_own));

    // A rate counts the repeat, and refuses it.
    let refused = after(vec![Step::LoseAnswer], request("scarce", "b"));
    assert!(matches!(refused, Error::RateLimited(it) if it.may_have_spent));

    // With no key, a second reserve would be a second strike.
    let keyless = after(vec![Step::Pass, Step::LoseAnswer], request("login", "c"));
    assert!(matches!(
        keyless,
        Error::Unavailable {
            may_have_spent: true,
            ..
        }
    ));
    assert_eq!(strikes(&cluster[0], "c"), 1);
}

#[test]
fn a_request_with_no_key_moves_on_when_that_is_harmless() {
    let cluster = Cluster::start(1, POLICY);
    for (script, request) in [
        (
            vec![Step::Pass, Step::unavailable("not_applied")],
            request("login", "a"),
        ),
        (vec![Step::LoseAnswer], request("read", "a").rates_only()),
    ] {
        let relay = Relay::to(&cluster[0], script);
        let reserved = run(client(&[&relay.address, &cluster[0].address]).reserve(&request));
        run(reserved.unwrap().confirm()).unwrap();
        assert!(relay.sent("idempotency_key").last().unwrap().is_null());
    }
}

#[test]
fn a_cluster_out_of_reach_is_given_up_on_within_the_deadline() {
    let cluster = Cluster::start(1, POLICY);
    let relay = Relay::to(
        &cluster[0],
        (0..9).map(|_| Step::unavailable("not_applied")),
    );
    let client = client(&[&relay.address]);
    for (deadline_ms, attempts) in [(0, 0..=0), (2500, 1..=2)] {
        let request = request("spend", "a").deadline(Duration::from_millis(deadline_ms));
        let error = run(client.check(&request)).unwrap_err();
        assert!(matches!(
            error,
            Error::Unavailable {
                may_have_spent: false,
                ..
            }
        ));
        // Pauses of at least 0.8 s and 1.6 s leave no room for a third.
        assert!(attempts.contains(&relay.routes().len()));
    }
}

#[test]
fn a_node_that_hangs_is_left_and_charges_nothing_more_when_it_wakes() {
    let cluster = Cluster::start(3, POLICY);
    let (leader, followers) = cluster.roles();
    let client = client(&[&followers[0].address, &leader.address]);
    run(client.check(&request("spend", "a"))).unwrap();
    followers[0].signal(Signal::STOP);
    // The operation's `wait` might be 60 s, which is past the deadline.
    for _ in 0..3 {
        run(client.check(&request("spend", "a"))).unwrap();
    }
    followers[0].signal(Signal::CONT);
    followers[0].wait_ready();
    assert_eq!(units(followers[0], "a"), (12, 0));
}

#[test]
fn a_call_that_may_outlast_a_key_for_retries_gets_one_for_a_day() {
    let cluster = Cluster::start(1, POLICY);
    let relay = Relay::to(&cluster[0], [Step::Pass]);
    let patient = request("spend", "a").deadline(Duration::from_secs(300));
    run(client(&[&relay.address]).check(&patient)).unwrap();
    ulid::Ulid::from_string(relay.sent("idempotency_key")[0].as_str().unwrap()).unwrap();
}
