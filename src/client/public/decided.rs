//! Reads a node's decision, and makes an admission or an error of it.

use std::time::Duration;

use http::{HeaderMap, HeaderName, StatusCode};
use jiff::Timestamp;

use super::{Admission, Error, Limit, Recorded, Refusal, Replay};
use crate::client::transport::{self, Reply};
use crate::wire::{Decision, HEADER_SUFFIXES, LimitState};

const HEADERS: [&str; 4] = [
    "ratelimit",
    "ratelimit-policy",
    "retry-after",
    "x-request-id",
];

/// What an admitted reserve holds.
#[derive(Debug)]
pub(super) struct Held {
    pub id: String,
    /// From the end of any delay to its expiry.
    pub ttl: Duration,
    /// Whether a confirm may clear the strikes of a lockout that is not in shadow.
    pub may_have_lockout: bool,
}

/// A node's decision, of either kind.
pub(super) struct Decided {
    status: StatusCode,
    pub headers: HeaderMap,
    pub decision: Decision,
    had_key: bool,
}

impl Decided {
    pub fn read(reply: Reply, reserves: bool, had_key: bool) -> Result<Decided, transport::Error> {
        let is_whole = |it: &Decision| match it.allowed {
            // A repeat of a check has no reservation.
            true => {
                let is_held = it.reservation.is_some() || it.replayed;
                reply.status == StatusCode::OK && (is_held || !reserves)
            }
            false => reply.status.is_client_error(),
        };
        let Some(decision) = serde_json::from_str(&reply.body).ok().filter(is_whole) else {
            return Err(reply.into_error());
        };
        let headers = reply.headers.iter().filter(|(name, _)| is_passed_on(name));
        let headers = headers.map(|(name, value)| {
            let mut value = value.clone();
            // It holds keys' values, which `Debug` should not print.
            value.set_sensitive(name.as_str().ends_with("-subject"));
            (name.clone(), value)
        });
        Ok(Decided {
            status: reply.status,
            headers: headers.collect(),
            decision,
            had_key,
        })
    }

    /// The admission, with its reservation. Nobody else knows a key that the client
    /// made, so a replay under one is the answer that an earlier attempt lost.
    pub fn admitted(
        self,
        has_callers_key: bool,
        is_in_doubt: bool,
    ) -> Result<(Admission, Option<Held>), Error> {
        let (decision, headers) = (self.decision, self.headers);
        // Where a node does not give the kind: no lockout admits a request that has a key.
        let mut enforced = decision.limits.iter().filter(|state| !state.shadow);
        let may_have_lockout = enforced.any(|state| {
            state
                .kind
                .as_ref()
                .map_or(!self.had_key, |kind| kind == "lockout")
        });
        let limits = decision.limits.into_iter().map(to_limit);
        if !decision.allowed {
            let refusal = Refusal {
                request_id: decision.request_id,
                refused_by: decision.refused_by.as_deref().unwrap_or("").to_owned(),
                status: self.status,
                retry_after: decision.retry_after_ms.flatten().map(Duration::from_millis),
                error: decision.error.unwrap_or_default(),
                limits: limits.collect(),
                headers,
                may_have_spent: is_in_doubt,
            };
            return Err(Error::refused(decision.kind.as_deref(), refusal));
        }
        if decision.replayed && has_callers_key {
            return Err(Error::Replayed(Box::new(Replay {
                is_open: decision.state.as_deref() == Some("open"),
                result: decision
                    .result
                    .and_then(|raw| serde_json::from_str(raw.get()).ok()),
                may_be_own: is_in_doubt,
                headers,
            })));
        }
        let admission = Admission {
            request_id: decision.request_id,
            operation: decision.operation.to_string(),
            cost: decision.cost,
            delay: Duration::from_millis(decision.delay_ms),
            limits: limits.collect(),
            headers,
        };
        let held = decision.reservation.map(|handle| {
            let left = (decision.place).and_then(|at| between(&at.decided_at, &handle.expires_at));
            Held {
                ttl: left.unwrap_or_default().saturating_sub(admission.delay),
                id: handle.id,
                may_have_lockout,
            }
        });
        Ok((admission, held))
    }

    /// No limit refuses a record, and a replay of one leaves the caller nothing more to do.
    pub fn recorded(self, has_callers_key: bool) -> Recorded {
        let decision = self.decision;
        Recorded {
            request_id: decision.request_id,
            cost: decision.cost,
            replayed: decision.replayed && has_callers_key,
            uncharged: decision.uncharged,
            limits: decision.limits.into_iter().map(to_limit).collect(),
        }
    }
}

fn to_limit(state: LimitState) -> Limit {
    Limit {
        name: state.name.to_string(),
        limit: state.limit,
        remaining: state.remaining,
        used: state.used,
        reset_at: state.reset_at,
    }
}

fn between(start: &str, end: &str) -> Option<Duration> {
    let (start, end): (Timestamp, Timestamp) = (start.parse().ok()?, end.parse().ok()?);
    end.duration_since(start).try_into().ok()
}

fn is_passed_on(name: &HeaderName) -> bool {
    let last_word = name.as_str().rsplit_once('-').map(|(_, word)| word);
    HEADERS.contains(&name.as_str()) || last_word.is_some_and(|it| HEADER_SUFFIXES.contains(&it))
}
