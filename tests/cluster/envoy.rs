//! The gRPC services, with messages that a well-configured Envoy would not send among them.
//! tests/gateways/ checks the messages' layout against Envoy itself.

use serde_json::{Value, json};
use tonic::Code as Grpc;

use crate::grpc::messages::*;
use crate::grpc::{AUTHORIZATION, RATE_LIMIT, Served, codes, descriptor, header, hitting, status};
use crate::support::wait_until;

const POLICY: &str = r#"
[keys]
account = { header = "X-Account-Id" }
ip = { type = "ip" }
[gateway]
reserve = ["generate"]
[limits]
by_ip = { kind = "rate", limit = 2, window = "1h", per = ["ip"] }
units = { kind = "quota", limit = 100, period = "month", per = ["account"], status = 402 }
huge = { kind = "rate", limit = 9_000_000_000, window = "1m" }
bytes = { kind = "size", limit = 10 }
[operations]
visit = { routes = ["GET /"], limits = ["by_ip"] }
read = { cost = 3, routes = ["GET /read"], limits = ["units"] }
generate = { cost = 20, routes = ["POST /generate"], limits = ["units"] }
upload = { routes = ["PUT /upload"], limits = ["bytes"] }
bulk = { limits = ["huge"] }
"#;
const READ: &str = "operation=read account=a";
const VISIT: &str = "method=GET path=/?x remote_address=192.0.2.1";

#[test]
fn descriptors_are_one_decision_with_a_status_each_in_order() {
    let served = Served::start(3, POLICY);
    let all = ["other=x", READ, VISIT, "operation=bulk"];
    let admitted = served.limit(&all);
    assert_eq!((status(&admitted), codes(&admitted)), (200, vec![1; 4]));
    let shown = admitted.statuses.iter().map(|status| {
        let limit = status.current_limit.as_ref()?;
        Some((
            &*limit.name,
            limit.requests_per_unit,
            limit.unit,
            status.limit_remaining,
        ))
    });
    let (month, hour, minute) = (Unit::Month.into(), Unit::Hour.into(), Unit::Minute.into());
    assert_eq!(
        shown.collect::<Vec<_>>(),
        [
            None,
            Some(("units", 100, month, 97)),
            Some(("by_ip", 2, hour, 1)),
            Some(("huge", u32::MAX, minute, u32::MAX))
        ]
    );
    assert_eq!(
        header(&admitted.response_headers_to_add, "ratelimit-remaining"),
        Some("1")
    );

    assert_eq!(status(&served.limit(&[VISIT, VISIT])), 429);
    assert_eq!(status(&served.limit(&[VISIT])), 200);
    let refused = served.limit(&all);
    assert_eq!((status(&refused), codes(&refused)), (429, vec![1, 1, 2, 1]));
    let body: Value = serde_json::from_slice(&refused.raw_body).unwrap();
    assert_eq!(body["error"]["code"], "rate_limited");
    assert!(header(&refused.response_headers_to_add, "retry-after").is_some());
    assert_eq!(served.usage("units?account=a"), (3, 0));
}

#[test]
fn the_cost_is_the_descriptors_then_the_requests_then_the_operations() {
    let served = Served::start(1, POLICY);
    let spend = |hits, descriptor| {
        let status = status(&served.limit_by(hits, vec![descriptor]).unwrap());
        (status, served.usage("units?account=a").0)
    };
    assert_eq!(spend(0, descriptor(READ)), (200, 3));
    assert_eq!(spend(10, descriptor(READ)), (200, 13));
    assert_eq!(spend(10, hitting(READ, 0)), (200, 13));
    assert_eq!(spend(10, hitting(READ, 86)), (200, 99));
    assert_eq!(spend(0, hitting(READ, 0)), (402, 99));
}

#[test]
fn without_a_policy_both_services_fail_closed() {
    let served = Served::start(1, "");
    let failed = served.limit_by(0, vec![descriptor(VISIT)]).unwrap_err();
    assert_eq!(failed, Grpc::Unavailable);
    let denied = served.authorize("GET /", &[]).denied_response.unwrap();
    assert_eq!(denied.status.code, 503);
    assert!(denied.body.contains("no_policy"), "{}", denied.body);
}

#[test]
fn bad_input_is_over_limit_and_spends_nothing() {
    let served = Served::start(1, POLICY);
    let generate = || descriptor("operation=generate account=a");
    for bad in [
        vec![descriptor("operation=read")],
        vec![descriptor("operation=raed account=a")],
        vec![descriptor("operation=upload size=big")],
        vec![hitting(READ, u64::MAX)],
        vec![Descriptor {
            is_negative_hits: true,
            ..descriptor(READ)
        }],
        vec![Descriptor {
            limit: Some(Default::default()),
            ..descriptor(READ)
        }],
        vec![descriptor(&["k=v"; 33].join(" "))],
        vec![generate(), generate()],
        (0..64).map(|_| descriptor("k=v")).collect(),
    ] {
        let descriptors: Vec<_> = bad.into_iter().chain([descriptor(READ)]).collect();
        let count = descriptors.len();
        let response = served.limit_by(0, descriptors).unwrap();
        assert_eq!((status(&response), codes(&response)), (400, vec![2; count]));
    }
    assert_eq!(status(&served.limit(&[])), 400);
    assert_eq!(served.usage("units?account=a"), (0, 0));

    let raw =
        |method, token, message: &[u8]| served.call::<()>(method, token, message).unwrap_err();
    assert_eq!(raw(RATE_LIMIT, "wrong", &[]), Grpc::Unauthenticated);
    assert_eq!(raw(AUTHORIZATION, "", &[]), Grpc::Unauthenticated);
    assert_eq!(raw(RATE_LIMIT, "t", &[0xff; 9]), Grpc::Internal);
    assert_eq!(
        raw(RATE_LIMIT, "t", &vec![0; 1 << 20]),
        Grpc::ResourceExhausted
    );
    assert_eq!(
        raw("grpc.health.v1.Health/Watch", "t", &[]),
        Grpc::Unimplemented
    );
}

#[test]
fn one_descriptor_may_reserve_wherever_it_stands() {
    let served = Served::start(1, POLICY);
    let admitted = served.limit(&[VISIT, READ, "operation=generate account=a"]);
    assert!(header(&admitted.request_headers_to_add, "quorate-reservation").is_some());
    assert_eq!(
        admitted.statuses[0].current_limit.as_ref().unwrap().name,
        "by_ip"
    );
    assert_eq!(served.usage("units?account=a"), (23, 20));
}

#[test]
fn ext_authz_decides_as_forward_auth_does() {
    let served = Served::start(1, POLICY);
    let denied = |call, headers: &[_]| {
        served
            .authorize(call, headers)
            .denied_response
            .map(|it| it.status.code)
    };
    let visits = ["192.0.2.7", "192.0.2.8", "192.0.2.9"]
        .map(|forged| denied("GET /", &[("x-forwarded-for", forged)]));
    assert_eq!(visits, [None, None, Some(429)]);
    assert_eq!(denied("PUT /upload", &[("content-length", "10")]), None);
    assert_eq!(
        denied(
            "PUT /upload",
            &[
                ("content-length", "11"),
                ("x-forwarded-content-length", "1")
            ]
        ),
        Some(413)
    );
    assert_eq!(
        denied("GET /read", &[("x-account-id", "a"), ("x-account-id", "b")]),
        Some(400)
    );
    assert_eq!(denied("GET /read", &[("x-account-id", "a\nb")]), Some(400));

    let allowed = |call| {
        served
            .authorize(call, &[("x-account-id", "a")])
            .ok_response
            .unwrap()
    };
    let read = allowed("GET /read");
    assert_eq!(read.headers_to_remove, ["quorate-reservation"]);
    assert_eq!(
        header(
            read.response_headers_to_add.iter().map(|it| &it.header),
            "quota-used"
        ),
        Some("3")
    );
    assert_eq!(
        allowed("POST /generate").headers[0].header.key,
        "quorate-reservation"
    );
    assert_eq!(served.usage("units?account=a"), (23, 20));
}

#[test]
fn without_a_quorum_every_service_fails_closed() {
    let served = Served::start(3, POLICY);
    assert!(matches!(served.health(), Serving::Yes));
    served.cluster[1].kill();
    served.cluster[2].kill();
    wait_until("the quorum to be lost", || {
        matches!(served.health(), Serving::No)
    });
    for entries in [READ, "other=x"] {
        assert_eq!(
            served.limit_by(0, vec![descriptor(entries)]).unwrap_err(),
            Grpc::Unavailable
        );
    }
    let denied = served.authorize("GET /", &[]).denied_response.unwrap();
    let body: Value = denied.body.parse().unwrap();
    assert_eq!(
        (denied.status.code, &body["error"]["code"]),
        (503, &json!("no_quorum"))
    );
}
