//! Checks and reserves, and the settling of reservations.

use std::sync::Arc;
use std::time::{Duration, Instant};

use metrics::counter;

use super::request::{self, prepare};
use super::{Error, Limiter, PATIENCE, Replica, deadline, unexpected};
use crate::burst::{Step, Tentative};
use crate::consensus::Unavailable;
use crate::ledger::{
    Command, Decision, Now, Outcome, Place, Refusal, Rejection, Request, ReservationId, Settled,
    Settlement, Time, Verdict,
};
use crate::policy::MAX_COUNT;
use crate::wire::CheckBody;

const MAX_RESULT_BYTES: usize = 4096;

pub struct Ruled {
    pub decision: Decision,
    pub operation: Arc<str>,
    pub cost: u64,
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

    /// Labels hold only names from the policy, never a key's value.
    fn count(&self) {
        let name = |limit: usize| self.decision.policy.limits[limit].name.clone();
        let decided = if self.place.is_some() {
            "leader"
        } else {
            "local"
        };
        let outcome = if self.refusal().is_some() {
            "refused"
        } else {
            "admitted"
        };
        let operation = self.operation.clone();
        counter!("quorate_decisions_total", "operation" => operation, "outcome" => outcome, "decided" => decided).increment(1);
        if let Some(refusal) = self.refusal() {
            counter!("quorate_refusals_total", "limit" => name(refusal.limit)).increment(1);
        }
        for standing in self
            .decision
            .standings
            .iter()
            .filter(|standing| standing.would_refuse)
        {
            counter!("quorate_shadow_refusals_total", "limit" => name(standing.limit)).increment(1);
        }
    }
}

/// What one look at the replica makes of a request.
enum Begun {
    Decided(Ruled),
    Ask(Request, Tentative),
}

impl Limiter {
    pub async fn decide(&self, body: &CheckBody, reserves: bool) -> Result<Ruled, Error> {
        let started = Instant::now();
        let mut deadline = started + PATIENCE;
        let mut has_caught_up = false;
        loop {
            let prepared = prepare(&*self.ledger()?, body, reserves);
            let result = match prepared {
                Ok((request, 0)) => self.attempt(request, deadline).await,
                Ok((request, wait_ms)) => {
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
                    Error::NoRoute(_) | Error::Rejected(Rejection::UnknownOperation { .. }, None),
                ) if !has_caught_up => {
                    self.consensus.catch_up(deadline).await?;
                    has_caught_up = true;
                }
                Ok(ruled) if body.dry_run => return Ok(ruled),
                result => return result.inspect(Ruled::count),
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
                operation: request.operation,
                cost: request.cost,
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
            Begun::Ask(request, tentative) => {
                Box::pin(self.ask(request, tentative, deadline)).await
            }
        }
    }

    async fn ask(
        &self,
        request: Request,
        tentative: Tentative,
        deadline: Instant,
    ) -> Result<Ruled, Error> {
        let (operation, cost) = (request.operation.clone(), request.cost);
        let result = self.submit(Command::Decide(request), deadline).await;
        let result = result.map(|(outcome, place)| match outcome {
            Outcome::Decision(decision) => Ruled {
                cost: decision.replay().map_or(cost, |first| first.cost),
                decision,
                operation,
                place: Some(place),
                now: place.at,
            },
            other => unexpected(&other),
        });
        if tentative.is_empty() {
            return result;
        }

        let is_spent = match &result {
            Ok(ruled) => ruled.refusal().is_none(),
            Err(error) => matches!(error, Error::Unavailable(Unavailable::Unknown)),
        };
        let ledger = self.consensus.ledger();
        let private = self
            .slices
            .burst
            .lock()
            .finish(&ledger, tentative, is_spent);
        let mut ruled = result?;
        let Decision {
            policy, standings, ..
        } = &mut ruled.decision;
        if Arc::ptr_eq(policy, ledger.policy()) {
            let order = &policy.operations[&ruled.operation].limits;
            standings.extend(private);
            standings
                .sort_by_key(|standing| order.iter().position(|limit| *limit == standing.limit));
        }
        Ok(ruled)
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
        match self
            .submit(Command::Settle(id, settlement), deadline())
            .await?
        {
            (Outcome::Settled(settled), place) => Ok((settled, place)),
            (other, _) => unexpected(&other),
        }
    }
}
