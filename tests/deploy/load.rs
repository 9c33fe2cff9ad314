//! Traffic that goes on while a deployment is disturbed.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;

use parking_lot::Mutex;
use serde_json::json;

use crate::common::Api;
use crate::support::{wait_for, wait_until};

/// Callers that repeat each request, under its idempotency key, until some node admits it.
#[derive(Default)]
pub struct Load {
    admitted: AtomicU64,
    /// What each attempt got that was not a decision.
    pub failures: Mutex<Vec<String>>,
    is_over: AtomicBool,
}

impl Load {
    /// Runs `faults` with a caller starting at each node, and gives the number of admissions.
    pub fn during(nodes: &[Api], faults: impl FnOnce(&Load)) -> u64 {
        struct End<'a>(&'a Load);
        impl Drop for End<'_> {
            fn drop(&mut self) {
                self.0.is_over.store(true, Ordering::Relaxed);
            }
        }

        let load = &Load::default();
        thread::scope(|scope| {
            let _end = End(load);
            for caller in 0..nodes.len() {
                scope.spawn(move || load.call(nodes, caller));
            }
            faults(load);
        });
        load.admitted.load(Ordering::Relaxed)
    }

    fn call(&self, nodes: &[Api], caller: usize) {
        let mut turn = caller;
        while !self.is_over.load(Ordering::Relaxed) {
            let key = format!("{caller}-{turn}");
            let request = json!({"operation": "take", "idempotency_key": key});
            let answer = wait_for("a node to decide", || {
                turn += 1;
                let failure = match nodes[turn % nodes.len()].check(&request) {
                    Ok(answer) if answer.status != 503 => return Some(answer),
                    Ok(answer) => answer.text,
                    Err(error) => format!("{error:?}"),
                };
                self.failures.lock().push(failure);
                None
            });
            answer.is(200);
            self.admitted.fetch_add(1, Ordering::Relaxed);
        }
    }

    #[track_caller]
    pub fn wait_progress(&self) {
        let admitted = || self.admitted.load(Ordering::Relaxed);
        let goal = admitted() + 100;
        wait_until("100 more admissions", || admitted() >= goal);
    }
}

pub fn leader(nodes: &[Api]) -> usize {
    wait_for("a leader", || nodes.iter().position(Api::is_leader))
}
