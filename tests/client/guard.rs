//! Every way that a reservation's guard can end.

use std::thread;
use std::time::Duration;

use quorate::{Client, Error};
use tokio::runtime::Runtime;

use crate::common::{POLICY, RUNTIME, client, request, run, strikes, units, wait_settled};
use crate::relay::{Relay, Step};
use crate::support::cluster::Cluster;
use crate::support::wait_until;

#[test]
fn a_drop_releases_from_any_thread_and_is_a_strike_unless_told_otherwise() {
    let cluster = Cluster::start(1, POLICY);
    let client = client(&[&cluster[0].address]);
    let reserve = |operation, account| run(client.reserve(&request(operation, account))).unwrap();
    let mut guards = [
        reserve("login", "a"),
        reserve("login", "b"),
        reserve("spend", "a"),
    ];
    guards[0].set_strike(false);
    assert_eq!(units(&cluster[0], "a"), (0, 3));
    thread::spawn(|| drop(guards)).join().unwrap();
    wait_settled(&cluster[0]);
    assert_eq!(units(&cluster[0], "a"), (0, 0));
    assert_eq!(["a", "b"].map(|it| strikes(&cluster[0], it)), [0, 1]);
}

#[test]
fn a_guard_that_outlives_its_runtime_is_left_to_expire() {
    let cluster = Cluster::start(1, POLICY);
    let (client, runtime) = (client(&[&cluster[0].address]), Runtime::new().unwrap());
    let guard = runtime
        .block_on(client.reserve(&request("spend", "a")))
        .unwrap();
    drop(runtime);
    drop(guard);
    assert_eq!(units(&cluster[0], "a"), (0, 3));
}

#[test]
fn a_confirm_that_is_refused_can_be_lowered_or_else_charges_what_was_reserved() {
    let cluster = Cluster::start(1, POLICY);
    let client = client(&[&cluster[0].address]);
    for (account, second_try) in [("a", Some(100)), ("b", None)] {
        let mut guard = run(client.reserve(&request("bounded", account))).unwrap();
        // The quotes are two of the 4,096 bytes.
        guard.set_result(&"x".repeat(4094)).unwrap();
        assert!(matches!(
            guard.set_result(&"x".repeat(4095)),
            Err(Error::Invalid { .. })
        ));
        guard.set_units(101);
        assert!(matches!(
            run(guard.confirm()),
            Err(Error::DoesNotFit { .. })
        ));
        if let Some(units) = second_try {
            guard.set_units(units);
            run(guard.confirm()).unwrap();
        }
    }
    wait_settled(&cluster[0]);
    assert_eq!(
        ["a", "b"].map(|it| units(&cluster[0], it)),
        [(100, 0), (3, 0)]
    );
}

#[test]
fn a_confirm_goes_on_when_its_caller_is_cancelled() {
    let cluster = Cluster::start(1, POLICY);
    let relay = Relay::to(&cluster[0], [Step::Pass, Step::unavailable("not_applied")]);
    let mut guard = run(client(&[&relay.address]).reserve(&request("spend", "a"))).unwrap();
    let caller = RUNTIME.spawn(async move { guard.confirm().await });
    relay.wait_seen(2);
    caller.abort();
    wait_settled(&cluster[0]);
    assert_eq!(units(&cluster[0], "a"), (3, 0));
}

#[test]
fn a_drop_after_a_confirm_that_failed_goes_on_confirming() {
    let cluster = Cluster::start(1, POLICY);
    let outage = [(); 2].map(|()| Step::unavailable("unknown"));
    let relay = Relay::to(&cluster[0], [Step::Pass].into_iter().chain(outage));
    // Too short for a pause.
    let client = Client::builder([&relay.address]).deadline(Duration::from_millis(1250));
    let client = client.build().unwrap();
    let mut guard = run(client.reserve(&request("spend", "a"))).unwrap();
    guard.set_units(7);
    let failed = run(guard.confirm());
    assert!(matches!(
        failed,
        Err(Error::Unavailable {
            may_have_spent: true,
            ..
        })
    ));
    drop(guard);
    wait_settled(&cluster[0]);
    assert_eq!(units(&cluster[0], "a"), (7, 0));
}

#[test]
fn a_flush_waits_for_a_dropped_guard_and_says_if_it_could_not() {
    let cluster = Cluster::start(1, POLICY);
    let relay = Relay::to(&cluster[0], [Step::Pass, Step::unavailable("unknown")]);
    let client = client(&[&relay.address]);
    drop(run(client.reserve(&request("spend", "a"))).unwrap());
    run(client.flush()).unwrap();
    assert_eq!(units(&cluster[0], "a"), (0, 0));

    let client = Client::builder([&cluster[0].address]).deadline(Duration::from_millis(1250));
    let client = client.build().unwrap();
    let mut guard = run(client.reserve(&request("spend", "a"))).unwrap();
    cluster[0].kill();
    run(guard.confirm()).unwrap_err();
    drop(guard);
    let flushed = run(client.flush());
    assert!(matches!(flushed, Err(Error::Unavailable { .. })));
}

#[test]
fn a_flush_leaves_a_record_its_whole_deadline() {
    let cluster = Cluster::start(1, POLICY);
    let outage = [(); 5].map(|()| Step::unavailable("not_applied"));
    let relay = Relay::to(&cluster[0], outage);
    let client = client(&[&relay.address]);
    let recorder = client.clone();
    let record = RUNTIME.spawn(async move { recorder.record(&request("spend", "a")).await });
    relay.wait_seen(1);
    record.abort();
    run(client.flush()).unwrap();
    assert_eq!(units(&cluster[0], "a"), (3, 0));
}

#[test]
fn a_reserve_that_is_cancelled_on_its_way_is_released_with_no_strike() {
    let cluster = Cluster::start(1, POLICY);
    let relay = Relay::to(&cluster[0], [Step::Pass, Step::HoldAnswer]);
    let client = client(&[&relay.address]);
    let caller = RUNTIME.spawn(async move { client.reserve(&request("login", "a")).await });
    relay.wait_seen(2);
    caller.abort();
    assert!(run(caller).unwrap_err().is_cancelled());
    assert_eq!(strikes(&cluster[0], "a"), 1);
    relay.open();
    wait_settled(&cluster[0]);
    assert_eq!(strikes(&cluster[0], "a"), 0);
}

#[test]
fn an_expired_reservation_can_still_be_confirmed() {
    let cluster = Cluster::start(1, POLICY);
    let mut guard = run(client(&[&cluster[0].address]).reserve(&request("spend", "a"))).unwrap();
    run(guard.extend(Duration::from_nanos(1))).unwrap();
    wait_until("the expiry", || units(&cluster[0], "a") == (0, 0));
    run(guard.confirm()).unwrap();
    assert_eq!(units(&cluster[0], "a"), (3, 0));
}
