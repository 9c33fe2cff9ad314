//! Envoy's `apply_on_stream_done`: a probe before the work, and its cost in a second call.

use crate::grpc::{Served, header, hitting, status};

const POLICY: &str = r#"
[gateway]
reserve = ["held"]

[limits]
window = { kind = "rate", limit = 1000, window = "1m", counts = "units", per = ["account"] }
sliding = { kind = "rate", algorithm = "sliding", limit = 1000, window = "1h", counts = "units", per = ["account"] }
bucket = { kind = "rate", algorithm = "token_bucket", limit = 1000, window = "24h", counts = "units", per = ["account"] }
private = { kind = "rate", shared = false, limit = 1000, window = "1m", counts = "units", per = ["account"] }
quota = { kind = "quota", limit = 1000, period = "month", per = ["account"] }
total = { kind = "quota", limit = 100_000, period = "month", per = ["account"] }
calls = { kind = "rate", limit = 100, window = "1h", per = ["account"] }
failures = { kind = "lockout", limit = 3, lock = "1h", per = ["account"] }

[operations]
window = { limits = ["window", "total"] }
sliding = { limits = ["sliding", "total"] }
bucket = { limits = ["bucket", "total"] }
private = { limits = ["private", "total"] }
quota = { limits = ["quota", "total"] }
free = { limits = ["window", "total"], cost = 0 }
patient = { limits = ["window", "total"], wait = "60s" }
bare = { limits = ["window"] }
bare_private = { limits = ["private"] }
call = { limits = ["calls"] }
held = { limits = ["quota"] }
login = { limits = ["failures"] }
"#;

/// One call for `account`, with a descriptor for each operation and its `hits_addend`.
fn hit(served: &Served, account: &str, hits: &[(&str, u64)]) -> u16 {
    let descriptors = hits.iter().map(|(operation, hits)| {
        hitting(&format!("operation={operation} account={account}"), *hits)
    });
    status(&served.limit_by(0, descriptors.collect()).unwrap())
}

/// How many of ten calls are served, if each is probed and then charged in these ways.
fn serve_ten(served: &Served, account: &str, probe: &[(&str, u64)], late: &[(&str, u64)]) -> usize {
    let is_served = |_: &u8| match hit(served, account, probe) {
        200 => matches!(hit(served, account, late), 200 | 429),
        status => {
            assert_eq!(status, 429);
            false
        }
    };
    (0..10).filter(is_served).count()
}

#[test]
fn two_of_ten_are_served_under_each_kind_of_limit_and_the_other_limits_get_their_charge() {
    let served = Served::start(3, POLICY);
    for name in [
        "window", "sliding", "bucket", "private", "quota", "free", "patient",
    ] {
        assert_eq!(
            serve_ten(&served, name, &[(name, 0)], &[(name, 600)]),
            2,
            "{name}"
        );
        assert_eq!(
            served.usage(&format!("total?account={name}")),
            (1200, 0),
            "{name}"
        );
    }
}

#[test]
fn so_they_are_under_a_limit_that_a_node_could_decide_alone() {
    let served = Served::start(3, POLICY);
    for name in ["bare", "bare_private"] {
        assert_eq!(
            serve_ten(&served, name, &[(name, 0)], &[(name, 600)]),
            2,
            "{name}"
        );
    }
    assert_eq!(served.usage("window?account=bare").0, 1200);
}

#[test]
fn a_charge_above_the_whole_limit_counts_after_a_restart_too() {
    let served = Served::start(1, POLICY);
    assert_eq!(hit(&served, "a", &[("quota", 0)]), 200);
    served.cluster.crash_and_restart();
    assert_eq!(hit(&served, "a", &[("quota", 5000)]), 429);
    assert_eq!(served.usage("quota?account=a"), (5000, 0));
    assert_eq!(hit(&served, "a", &[("quota", 0)]), 429);
}

#[test]
fn a_late_call_is_charged_even_if_one_of_its_amounts_is_0() {
    let served = Served::start(1, POLICY);
    let (probe, late) = ([("bare", 0), ("quota", 0)], [("bare", 600), ("quota", 0)]);
    assert_eq!(serve_ten(&served, "a", &probe, &late), 2);
}

#[test]
fn a_refused_request_spends_nothing_beside_a_probe_or_on_a_limit_that_is_never_probed() {
    let served = Served::start(1, POLICY);
    let probe = [("bare", 0), ("call", 1)];
    assert_eq!(serve_ten(&served, "a", &probe, &[("bare", 600)]), 2);
    assert_eq!(served.usage("calls?account=a").0, 2);

    assert_eq!(
        [600, 600].map(|hits| hit(&served, "b", &[("quota", hits)])),
        [200, 429]
    );
    assert_eq!(served.usage("quota?account=b").0, 600);
}

#[test]
fn a_probe_that_no_late_charge_could_follow_is_refused_with_the_fix() {
    let served = Served::start(1, POLICY);
    for (operation, fix) in [("held", "confirm the real cost"), ("login", "list it in")] {
        let probe = hitting(&format!("operation={operation} account=a"), 0);
        let response = served.limit_by(0, vec![probe]).unwrap();
        assert_eq!(status(&response), 400);
        let body = String::from_utf8(response.raw_body).unwrap();
        assert!(body.contains(operation) && body.contains(fix), "{body}");
    }

    // So a call that reserves is never a late one, even where another operation probes its limit.
    assert_eq!(hit(&served, "a", &[("quota", 0)]), 200);
    let reserved = served.limit_by(0, vec![hitting("operation=held account=a", 600)]);
    assert!(
        header(
            &reserved.unwrap().request_headers_to_add,
            "quorate-reservation"
        )
        .is_some()
    );
    assert_eq!(hit(&served, "a", &[("held", 600)]), 429);
    assert_eq!(served.usage("quota?account=a"), (600, 600));
}
