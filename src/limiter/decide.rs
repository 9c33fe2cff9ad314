//! Checks and reserves, and the settling of reservations.

use std::sync::Arc;
use std::time::{Duration, Instant};

use metrics::counter;
use smallvec::SmallVec;

use super::request::{self, Prepared, prepare};
use super::{Error, Limiter, PATIENCE, Replica, Slices, deadline, meters, submit, unexpected};
use crate::burst::{Spent, Step, Tentative};
use crate::consensus::{Consensus, Unavailable};
use crate::ledger::{
    Command, Decision, Ledger, Now, Outcome, Place, Refusal, Rejection, Request, ReservationId,
    Settled, Settlement, Time, Verdict,
};
use crate::policy::MAX_COUNT;
use crate::wire::CheckBody;
use crate::wire::MAX_RESULT_BYTES;

type Costs = SmallVec<[(Arc<str>, u64); 1]>;

pub struct Ruled {
    pub decision: Decision,
    /// The operation and the cost of each of the request's parts.
    pub parts: Costs,
    /// `None` if this node decided alone.
    pub place: Option<Place>,
    /// The time that waits are counted from.
    pub now: Time,
}

impl Ruled {
    pub fn refusal(&self) -> Option<Refusal> {
        match self.decision.verdict {
            Verdict::Admitted(_) => None,
            Verdict::Refused(refusal) => Some(refusal),
        }
    }

    /// `None` unless the request was refused and waiting can help.
    pub fn retry_after_ms(&self) -> Option<u64> {
        Some(
            self.refusal()?
                .retry_at?
                .since(self.now)
                .clamp(1, MAX_COUNT),
        )
    }
}

fn costs(request: &Request) -> Costs {
    request
        .parts()
        .map(|part| (part.operation.clone(), part.cost))
        .collect()
}

/// What one look at the replica makes of a request.
enum Begun {
    Decided(Ruled),
    Ask(Request, Tentative),
}

impl Limiter {
    pub async fn decide(&self, body: &CheckBody, reserves: bool) -> Result<Ruled, Error> {
        self.decide_by(|ledger| prepare(ledger, body, reserves))
            .await
    }

    /// Decides the request that `read` makes of the policy, and reads it again if that changes.
    pub(super) async fn decide_by(
        &self,
        mut read: impl FnMut(&Ledger) -> Result<Prepared, Error>,
    ) -> Result<Ruled, Error> {
        let started = Instant::now();
        let mut deadline = started + PATIENCE;
        let mut has_caught_up = false;
        loop {
            let prepared = read(&*self.ledger()?);
            let is_dry = prepared.as_ref().is_ok_and(Prepared::is_dry);
            let result = match prepared {
                // A dry run says what would happen now; waiting would only hold up real requests.
                Ok(Prepared { request, wait_ms }) if wait_ms == 0 || is_dry => {
                    self.attempt(request, deadline).await
                }
                Ok(Prepared { request, wait_ms }) => {
                    let until = started + Duration::from_millis(wait_ms);
                    deadline = until + PATIENCE;
                    Box::pin(self.attempt_until(request, until)).await
                }
                Err(error) => Err(error),
            };
            match result {
                Err(Error::Rejected(Rejection::Outdated, _)) => {}
                // Another node may just have answered for a policy that this replica has yet to apply.
                Err(
                    Error::NoRoute(_)
                    | Error::NoPolicy
                    | Error::Unmatched { is_refused: true }
                    | Error::Rejected(Rejection::UnknownOperation { .. }, None),
                ) if !has_caught_up => {
                    self.consensus.catch_up(deadline).await?;
                    has_caught_up = true;
                }
                Ok(ruled) if is_dry => return Ok(ruled),
                result => return result.inspect(|ruled| meters::count(ruled, started.elapsed())),
            }
        }
    }

    /// The replica, if it still has the policy that the request was read against.
    pub(super) fn ledger_for(&self, request: &Request) -> Result<(Replica<'_>, Now), Error> {
        let (ledger, now) = self.proven()?;
        match ledger.policy_version() == request.policy_version {
            true => Ok((ledger, now)),
            false => Err(Rejection::Outdated.into()),
        }
    }

    fn begin(&self, mut request: Request) -> Result<Begun, Error> {
        let (ledger, now) = self.ledger_for(&request)?;
        let mut burst = self.slices.burst.lock();
        Ok(match burst.decide(&ledger, &mut request, now)? {
            Step::Ask(tentative) => Begun::Ask(request, tentative),
            Step::Decided(decision) => Begun::Decided(Ruled {
                decision,
                parts: costs(&request),
                place: None,
                now: burst.clock(),
            }),
        })
    }

    pub(super) async fn attempt(
        &self,
        request: Request,
        deadline: Instant,
    ) -> Result<Ruled, Error> {
        match self.begin(request)? {
            Begun::Decided(ruled) => Ok(ruled),
            // Boxed, so that a local decision does not carry the room for this around.
            Begun::Ask(request, tentative) if tentative.is_empty() => {
                Box::pin(ask(&self.consensus, request, deadline)).await
            }
            // In a task of its own, so that a caller who hangs up leaves no charge undecided.
            Begun::Ask(request, tentative) => {
                let (consensus, slices) = (self.consensus.clone(), self.slices.clone());
                let asked = tokio::spawn(async move {
                    let result = ask(&consensus, request, deadline).await;
                    finish(&consensus.ledger(), &slices, tentative, result)
                });
                asked.await.map_err(|_| Unavailable::Unknown)?
            }
        }
    }

    pub async fn settle(
        &self,
        id: ReservationId,
        settlement: Settlement,
    ) -> Result<(Settled, Place), Error> {
        match &settlement {
            Settlement::Confirm {
                result: Some(result),
                ..
            } if result.len() > MAX_RESULT_BYTES => {
                return Err(Error::Invalid(format!(
                    "result: longer than {MAX_RESULT_BYTES} bytes (4 KiB)"
                )));
            }
            Settlement::Confirm { units, .. } => request::count("units", units.unwrap_or(0))?,
            Settlement::Extend { ttl_ms } => request::ttl_ms(*ttl_ms)?,
            Settlement::Release { .. } => 0,
        };
        let is_confirm = matches!(settlement, Settlement::Confirm { .. });
        let settled = self
            .submit(Command::Settle(id, settlement), deadline())
            .await;
        match settled.map_err(|it| {
            if is_confirm {
                self.explain_confirm(it)
            } else {
                it
            }
        })? {
            (Outcome::Settled(settled), place) => {
                counter!("quorate_settlements_total", "state" => settled.state.name()).increment(1);
                Ok((settled, place))
            }
            (other, _) => unexpected(&other),
        }
    }
}

async fn ask(consensus: &Consensus, request: Request, deadline: Instant) -> Result<Ruled, Error> {
    let mut parts = costs(&request);
    match submit(consensus, Command::Decide(request), deadline).await? {
        (Outcome::Decision(decision), place) => {
            if let Some(first) = decision.replay() {
                parts[0].1 = first.cost;
            }
            Ok(Ruled {
                decision,
                parts,
                place: Some(place),
                now: place.at,
            })
        }
        (other, _) => unexpected(&other),
    }
}

/// Keeps or takes back what this node has charged its own limits, and adds those to the answer.
fn finish(
    ledger: &Ledger,
    slices: &Slices,
    tentative: Tentative,
    result: Result<Ruled, Error>,
) -> Result<Ruled, Error> {
    let spent = match &result {
        Ok(ruled) if ruled.decision.replay().is_some() => Spent::Requests,
        Ok(ruled) if ruled.refusal().is_none() || tentative.is_late => Spent::All,
        Err(Error::Unavailable(Unavailable::Unknown)) => Spent::All,
        Ok(_) | Err(_) => Spent::Nothing,
    };
    let refusal = tentative.refusal;
    let private = slices.burst.lock().finish(ledger, tentative, spent);
    let mut ruled = result?;
    let Decision {
        policy,
        standings,
        verdict,
        ..
    } = &mut ruled.decision;
    if let Some(refusal) = refusal {
        *verdict = Verdict::Refused(refusal);
    }
    if Arc::ptr_eq(policy, ledger.policy()) {
        standings.extend(private);
        standings.sort_by_key(|standing| {
            let order = &policy.operations[&ruled.parts[standing.part].0].limits;
            (
                standing.part,
                order.iter().position(|limit| *limit == standing.limit),
            )
        });
    }
    Ok(ruled)
}
