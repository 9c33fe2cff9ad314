//! The metrics of decisions. Labels hold only names from the policy, never a key's value.
//!
//! Finding a series by its labels costs far more than counting in it, so each thread keeps the
//! handles that it has used.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use metrics::{Counter, Histogram, counter, histogram};

use crate::ledger::Decision;

const DECIDERS: [&str; 2] = ["local", "leader"];
const OUTCOMES: [&str; 2] = ["admitted", "refused"];

#[derive(Default)]
struct Handles {
    /// By operation, decider and outcome.
    decisions: BTreeMap<(Arc<str>, usize, usize), Counter>,
    seconds: [Option<Histogram>; 2],
    /// By limit and status.
    refusals: BTreeMap<(Arc<str>, u16), Counter>,
}

thread_local! {
    static HANDLES: RefCell<Handles> = RefCell::default();
}

pub fn count(decision: &Decision, took: Duration) {
    let limits = &decision.policy.limits;
    let decider = usize::from(decision.place.is_some());
    let outcome = usize::from(decision.refusal().is_some());
    HANDLES.with_borrow_mut(|handles| {
        for (operation, _) in &decision.parts {
            let series = || {
                counter!(
                    "quorate_decisions_total",
                    "operation" => operation.clone(),
                    "outcome" => OUTCOMES[outcome],
                    "decided" => DECIDERS[decider],
                )
            };
            let entry = handles
                .decisions
                .entry((operation.clone(), decider, outcome));
            entry.or_insert_with(series).increment(1);
        }
        let series = || histogram!("quorate_decision_seconds", "decided" => DECIDERS[decider]);
        handles.seconds[decider]
            .get_or_insert_with(series)
            .record(took);
        if let Some(refusal) = decision.refusal() {
            let limit = &limits[refusal.limit];
            let series = || {
                counter!(
                    "quorate_refusals_total",
                    "limit" => limit.name.clone(),
                    "status" => limit.status.to_string(),
                )
            };
            let entry = handles.refusals.entry((limit.name.clone(), limit.status));
            entry.or_insert_with(series).increment(1);
        }
    });
    for standing in decision.standings.iter().filter(|it| it.would_refuse) {
        let limit = limits[standing.limit].name.clone();
        counter!("quorate_shadow_refusals_total", "limit" => limit).increment(1);
    }
}
