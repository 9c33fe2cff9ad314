//! What a healthy cluster's answers become.

use std::time::{Duration, Instant};

use axum::http::Method;
use quorate::{Client, Error, Request};
use serde_json::{Value, json};

use crate::common::{POLICY, RUNTIME, client, records, request, run, units};
use crate::relay::{Relay, Step};
use crate::support::cluster::Cluster;
use crate::support::{PATIENCE, wait_until};

#[test]
fn each_refusal_has_its_own_error_and_is_asked_for_once() {
    let cluster = Cluster::start(1, POLICY);
    let direct = client(&[&cluster[0].address]);
    let _slot = run(direct.reserve(&request("run", "a"))).unwrap();
    for operation in ["scarce", "create", "crowd"] {
        run(direct.check(&request(operation, "a"))).unwrap();
    }
    for _ in 0..3 {
        run(run(direct.reserve(&request("login", "a")))
            .unwrap()
            .release())
        .unwrap();
    }

    let relay = Relay::to(&cluster[0], []);
    let client = client(&[&relay.address, &relay.address]);
    let fail = |request: Request| run(client.reserve(&request.wait_out_rates())).unwrap_err();
    let spent = fail(request("spend", "a").cost(98));
    assert!(matches!(spent, Error::QuotaSpent(_)), "{spent:?}");
    let refusal = spent.refusal().unwrap();
    assert_eq!(
        (&*refusal.refused_by, refusal.status.as_u16()),
        ("units", 429)
    );
    assert_eq!(refusal.headers["acme-units-remaining"], "97");
    assert!(refusal.retry_after.is_some() && !refusal.may_have_spent);
    assert!(matches!(fail(request("create", "a")), Error::CapReached(_)));
    assert!(matches!(
        fail(request("upload", "a").size(11)),
        Error::TooLarge(_)
    ));
    assert!(matches!(fail(request("run", "a")), Error::NoSlot(_)));
    assert!(matches!(
        fail(request("crowd", "b")),
        Error::StateFull { .. }
    ));
    // An hour does not fit the deadline.
    assert!(matches!(
        fail(request("scarce", "a")),
        Error::RateLimited(_)
    ));
    let bad = fail(Request::operation("spend"));
    assert!(matches!(bad, Error::Invalid { code, .. } if code == "missing_key"));
    assert_eq!(relay.routes().len(), 7);
    assert!(matches!(fail(request("login", "a")), Error::LockedOut(_)));
}

#[test]
fn an_admission_tells_where_the_limits_stand() {
    let cluster = Cluster::start(1, POLICY);
    let client = client(&[&cluster[0].address]);
    let routed = Request::route(&Method::POST, "/spend/x")
        .key("account", "b")
        .key("account", 7);
    let admission = run(client.check(&routed)).unwrap();
    assert_eq!((&*admission.operation, admission.cost), ("spend", 3));
    let left: Vec<_> = admission
        .limits
        .iter()
        .map(|it| (&*it.name, it.remaining))
        .collect();
    assert_eq!(left, [("burst", Some(999)), ("units", Some(97))]);
    assert_eq!(admission.headers["ratelimit-remaining"], "999");
    assert!(!admission.headers.contains_key("content-length"));
    assert_eq!(units(&cluster[0], "7"), (3, 0));
}

#[test]
fn a_check_stores_a_key_unless_it_has_only_rates() {
    let cluster = Cluster::start(1, POLICY);
    let client = client(&[&cluster[0].address]);
    run(client.check(&request("read", "a").rates_only())).unwrap();
    run(client.check(&request("read", "a"))).unwrap();
    assert_eq!(records(&cluster[0], "idempotency_keys"), 0);
    // Each call has its own, even for the same request.
    let spend = request("spend", "a");
    for _ in 0..2 {
        run(client.check(&spend)).unwrap();
    }
    assert_eq!(records(&cluster[0], "idempotency_keys"), 2);
}

#[test]
fn a_repeat_of_the_callers_key_is_never_admitted_again() {
    let cluster = Cluster::start(1, POLICY);
    let client = client(&[&cluster[0].address]);
    let order = request("spend", "a").idempotency_key("order-1");
    let replay = || match run(client.reserve(&order)) {
        Err(Error::Replayed(it)) => (it.is_open, it.result, it.may_be_own),
        other => panic!("{other:?}"),
    };
    let mut first = run(client.reserve(&order)).unwrap();
    assert_eq!(replay(), (true, None, false));
    first.set_result(&json!({"id": 7})).unwrap();
    run(first.confirm()).unwrap();
    assert_eq!(replay(), (false, Some(json!({"id": 7})), false));
    let other = run(client.check(&order.clone().fingerprint("other")));
    assert!(matches!(other, Err(Error::Conflict { .. })));
    assert_eq!(units(&cluster[0], "a"), (3, 0));
}

#[test]
fn only_a_key_that_the_client_made_is_dropped_for_a_lockout() {
    let cluster = Cluster::start(1, POLICY);
    let relay = Relay::to(&cluster[0], []);
    let client = client(&[&relay.address]);
    let own = run(client.reserve(&request("login", "a").idempotency_key("mine")));
    assert!(matches!(own, Err(Error::Invalid { code, .. }) if code == "idempotency_unsupported"));
    let _open = run(client.reserve(&request("login", "a"))).unwrap();
    let keys = relay.sent("idempotency_key");
    assert!(matches!(&keys[..], [mine, Value::String(_), Value::Null] if mine == "mine"));
}

#[test]
fn a_rate_is_waited_out_on_request_and_the_third_refusal_is_final() {
    let cluster = Cluster::start(1, POLICY);
    let direct = client(&[&cluster[0].address]);
    for _ in 0..3 {
        run(direct.check(&request("blink", "a").wait_out_rates())).unwrap();
    }

    let ask = |request: Request, retry_after_ms: Option<u64>, refusals: usize| {
        let refusal = json!({
            "allowed": false, "request_id": "r", "decided": "local", "operation": "read", "cost": 1,
            "refused_by": "burst", "kind": "rate", "retry_after_ms": retry_after_ms, "limits": [],
        });
        let relay = Relay::to(
            &cluster[0],
            (0..refusals).map(|_| Step::Answer(429, refusal.clone())),
        );
        match run(client(&[&relay.address]).check(&request)) {
            Ok(_) => Ok(relay.routes().len()),
            Err(Error::RateLimited(_)) => Err(relay.routes().len()),
            Err(other) => panic!("{other:?}"),
        }
    };
    let patient = request("read", "a").wait_out_rates();
    let started = Instant::now();
    assert_eq!(ask(patient.clone(), Some(100), 2), Ok(3));
    assert!(started.elapsed() >= Duration::from_millis(200));
    assert_eq!(ask(patient.clone(), Some(1), 9), Err(3));
    assert_eq!(ask(patient, None, 9), Err(1));
    assert_eq!(ask(request("read", "a"), Some(1), 9), Err(1));
}

#[test]
fn a_paced_caller_is_never_refused() {
    let cluster = Cluster::start(1, POLICY);
    let builder = Client::builder([&cluster[0].address]).paced(true);
    let client = builder.deadline(PATIENCE).build().unwrap();
    let started = Instant::now();
    // The limit is 8 a second, so 6 a second: the tenth is due after 1.5 s.
    for _ in 0..10 {
        run(client.check(&request("poll", "a").rates_only())).unwrap();
    }
    assert!(started.elapsed() >= Duration::from_millis(1499));

    run(client.check(&request("scarce", "a"))).unwrap();
    let late = run(client.check(&request("scarce", "a")));
    assert!(matches!(late, Err(Error::Paced { wait, .. }) if wait > Duration::from_hours(1)));
}

#[test]
fn a_request_in_the_operations_queue_is_not_taken_for_a_hang() {
    let cluster = Cluster::start(1, POLICY);
    let slot = run(client(&[&cluster[0].address]).reserve(&request("run", "a"))).unwrap();
    let relay = Relay::to(&cluster[0], []);
    let waiter = client(&[&cluster[0].address, &relay.address]);
    let queued = RUNTIME.spawn(async move { waiter.check(&request("queue", "a")).await });
    wait_until("the request to queue", || {
        cluster[0]
            .get("/metrics")
            .text
            .contains("quorate_waiting_requests 1")
    });
    // Longer than a node that hangs is given.
    std::thread::sleep(Duration::from_secs(4));
    run(slot.release()).unwrap();
    run(queued).unwrap().unwrap();
    assert_eq!(relay.routes(), [""; 0]);
}
