//! What the client reports through `metrics`.
//!
//! Attempts are counted under a label, and not in a histogram, whose shape would depend on how each
//! application sets its exporter up. "Over 5% of calls took 4 or more" is exactly "p95 over 3".

use metrics::{Counter, counter, describe_counter};

use super::Error;

const CALLS: &str = "quorate_client_calls_total";
const FAILURES: &str = "quorate_client_failures_total";
const ATTEMPTS: [&str; 5] = ["0", "1", "2", "3", "4+"];

fn calls(call: &'static str, attempts: &'static str) -> Counter {
    counter!(CALLS, "call" => call, "attempts" => attempts)
}

fn failures(reason: &'static str) -> Counter {
    counter!(FAILURES, "reason" => reason)
}

/// Starts each series at zero, so that a monitor sees its first step as a rise.
pub fn register() {
    describe_counter!(CALLS, "Calls to Quorate, by how many requests each took");
    describe_counter!(FAILURES, "Calls to Quorate that failed for good");
    for call in ["check", "reserve", "record", "confirm", "release", "extend"] {
        for attempts in ATTEMPTS {
            calls(call, attempts).increment(0);
        }
    }
    for reason in [
        "unavailable",
        "unauthorized",
        "state_full",
        "ended",
        "misconfigured",
    ] {
        failures(reason).increment(0);
    }
}

pub fn count(call: &'static str, attempts: u32, error: Option<&Error>) {
    calls(call, ATTEMPTS[attempts.min(4) as usize]).increment(1);
    if let Some(reason) = error.and_then(reason) {
        failures(reason).increment(1);
    }
}

/// A failure pages somebody, so nothing that a stranger can cause is one.
fn reason(error: &Error) -> Option<&'static str> {
    match error {
        Error::Unavailable { .. } => Some("unavailable"),
        Error::Unauthorized { .. } => Some("unauthorized"),
        Error::StateFull { .. } => Some("state_full"),
        Error::Ended { .. } => Some("ended"),
        Error::Invalid { .. } if !error.is_callers_fault() => Some("misconfigured"),
        _ => None,
    }
}
