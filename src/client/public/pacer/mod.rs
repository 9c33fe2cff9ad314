//! Spaces a caller's requests evenly, to 75% of each rate that has been advertised to it.
//!
//! A caller is a set of keys, with the path if a route picks the operation. Operations that share a
//! limit share its turns. Time is an argument, and nothing here waits.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use tokio::time::Instant;

use crate::wire::{CheckBody, Decision};

const SHARE: f64 = 0.75;
/// Callers in each of two generations. One that is forgotten is paced again from its next answer.
const GENERATION: usize = 5_000;
const MAX_LANES: usize = 16;
const MAX_OPERATIONS: usize = 64;

#[derive(Default)]
pub struct Pacer {
    /// Callers are known by a hash, since a key's value may be a secret.
    hasher: RandomState,
    recent: HashMap<u64, Vec<Lane>>,
    older: HashMap<u64, Vec<Lane>>,
}

/// One caller's turns at one limit.
struct Lane {
    limit: Arc<str>,
    allowance: u64,
    window_s: u32,
    /// The last turn given out.
    last_at: Option<Instant>,
    /// The operations, or methods, that the limit is known to count.
    operations: Vec<String>,
}

impl Lane {
    fn next_at(&self, now: Instant) -> Instant {
        let gap = f64::from(self.window_s) / (self.allowance as f64 * SHARE);
        let due = |at: Instant| at.checked_add(Duration::from_secs_f64(gap));
        self.last_at.and_then(due).map_or(now, |at| at.max(now))
    }
}

pub struct Turn {
    pub wait: Duration,
    /// The limits at which it was booked.
    pub limits: Vec<Arc<str>>,
}

impl Pacer {
    /// Books the next turn, unless that is more than `patience` away: then the error says how far.
    pub fn book(
        &mut self,
        request: &CheckBody,
        now: Instant,
        patience: Duration,
    ) -> Result<Turn, Duration> {
        let operation = operation_of(request);
        let lanes = self.lanes(request).iter_mut();
        let lanes: Vec<_> = lanes
            .filter(|lane| lane.operations.contains(operation))
            .collect();
        let at = lanes
            .iter()
            .map(|lane| lane.next_at(now))
            .max()
            .unwrap_or(now);
        let wait = at - now;
        if wait > patience {
            return Err(wait);
        }
        let limits = lanes.into_iter().map(|lane| {
            lane.last_at = Some(at);
            lane.limit.clone()
        });
        Ok(Turn {
            wait,
            limits: limits.collect(),
        })
    }

    /// Follows what an answer says. An admission takes a turn at each limit that it had not `booked`.
    pub fn learn(
        &mut self,
        request: &CheckBody,
        booked: &[Arc<str>],
        decision: &Decision,
        headers: &HeaderMap,
        now: Instant,
    ) {
        let (operation, lanes) = (operation_of(request), self.lanes(request));
        if let Some((limit, window_s)) = advertised(decision, headers) {
            if let Some(lane) = lanes.iter_mut().find(|lane| lane.limit == *limit) {
                lane.window_s = window_s;
            } else if lanes.len() < MAX_LANES {
                lanes.push(Lane {
                    limit: limit.clone(),
                    allowance: 0,
                    window_s,
                    last_at: None,
                    operations: Vec::new(),
                });
            }
        }
        lanes.retain_mut(|lane| {
            let state = decision.limits.iter().find(|it| it.name == lane.limit);
            // A refusal may list only some of the limits.
            if state.is_none() && !decision.allowed {
                return true;
            }
            lane.operations.retain(|known| known != operation);
            if let Some(allowance) = state.and_then(|it| it.limit).filter(|it| *it > 0) {
                lane.allowance = allowance;
                lane.operations.insert(0, operation.clone());
                lane.operations.truncate(MAX_OPERATIONS);
                if decision.allowed && !booked.contains(&lane.limit) {
                    lane.last_at = Some(lane.next_at(now));
                }
            }
            !lane.operations.is_empty()
        });
    }

    fn lanes(&mut self, request: &CheckBody) -> &mut Vec<Lane> {
        let caller = self.hasher.hash_one((&request.keys.0, &request.path));
        let known = self.older.remove(&caller);
        if self.recent.len() >= GENERATION && !self.recent.contains_key(&caller) {
            self.older = mem::take(&mut self.recent);
        }
        self.recent
            .entry(caller)
            .or_insert(known.unwrap_or_default())
    }
}

fn operation_of(request: &CheckBody) -> &String {
    let name = request.operation.as_ref().or(request.method.as_ref());
    name.expect("a request has an operation or a route")
}

/// The limit in the headers, and its window: `300;w=60` in draft 6, `"api";q=300;w=60` in draft 10.
fn advertised<'a>(decision: &'a Decision, headers: &HeaderMap) -> Option<(&'a Arc<str>, u32)> {
    let text = |name| headers.get(name)?.to_str().ok();
    let (first, rest) = text("ratelimit-policy")?.split_once(';')?;
    let window_s = rest.split(';').find_map(|it| it.strip_prefix("w="))?;
    let mut limits = decision.limits.iter();
    let state = match first.parse() {
        // Draft 6 gives no name, so the limit is known by its figures.
        Ok(allowance) => {
            let remaining = text("ratelimit-remaining")?.parse().ok();
            limits.find(|it| (it.limit, it.remaining) == (Some(allowance), remaining))
        }
        Err(_) => limits.find(|it| *it.name == *first.trim_matches('"')),
    };
    Some((&state?.name, window_s.parse().ok()?))
}

#[cfg(test)]
mod tests;
