//! Checks and reserves, with any wait for room, and the settling of reservations.

use std::sync::Arc;
use std::time::{Duration, Instant};

use metrics::counter;

use super::lines::Ticket;
use super::request::{self, prepare};
use super::{Error, Limiter, PATIENCE, Replica, deadline, unexpected};
use crate::burst::{Step, Tentative};
use crate::consensus::Unavailable;
use crate::ledger::{
    Claim, Command, CounterId, Decision, Ledger, Now, Outcome, Place, Refusal, Rejection, Request,
    ReservationId, Settled, Settlement, Time, Verdict, claims,
};
use crate::policy::{Kind, MAX_COUNT};
use crate::wire::CheckBody;

const MAX_RESULT_BYTES: usize = 4096;

/// How often the head of a line looks at its replica: not more under load, and not less when idle.
const LOOK_AT_MOST: Duration = Duration::from_millis(3);
const LOOK_AT_LEAST: Duration = Duration::from_millis(100);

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
    fn ledger_for(&self, request: &Request) -> Result<(Replica<'_>, Now), Error> {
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

    async fn attempt(&self, request: Request, deadline: Instant) -> Result<Ruled, Error> {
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
                decision,
                operation,
                cost,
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

    /// Queues the request until it is admitted, or cannot be by `until`.
    async fn attempt_until(&self, request: Request, until: Instant) -> Result<Ruled, Error> {
        let mut ticket: Option<Ticket> = None;
        let mut line = self.with_claims(&request, |ledger, claims, now| {
            self.line_ahead(ledger, &request, claims, now)
        })?;
        loop {
            if let Some((counter, amount)) = line {
                if ticket
                    .as_ref()
                    .is_none_or(|ticket| ticket.counter != counter)
                {
                    drop(ticket.take());
                    ticket = Some(self.lines.join(counter, amount, until).await?);
                }
                self.wait_for_room(&request, until).await?;
            }
            let ruled = self
                .attempt(request.clone(), deadline().min(until + PATIENCE))
                .await?;
            let Some(refusal) = ruled.refusal() else {
                return Ok(ruled);
            };
            line = self.with_claims(&request, |ledger, claims, _| {
                let claim = worth_waiting_for(ledger, claims, refusal, ruled.now, until)?;
                Some((ledger.counter_id(claim), claim.amount))
            })?;
            if line.is_none() {
                return Ok(ruled);
            }
        }
    }

    /// A line that a newcomer must join, because there is not room for it and all who wait there.
    fn line_ahead(
        &self,
        ledger: &Ledger,
        request: &Request,
        claims: &[Claim],
        now: Now,
    ) -> Option<(CounterId, u64)> {
        if request
            .idempotency
            .is_some_and(|idempotency| ledger.remembers(idempotency))
        {
            return None;
        }
        let mut burst = self.slices.burst.lock();
        claims
            .iter()
            .filter(|claim| claim.amount > 0)
            .find_map(|claim| {
                let counter = ledger.counter_id(claim);
                let wanted = self.lines.wanted(&counter)?;
                let standing = burst.standing(ledger, claim, now.earliest);
                let is_short = standing.level.remaining? < wanted.saturating_add(claim.amount);
                let is_hopeless = burst
                    .foresee(ledger, claims, now)
                    .is_some_and(|refusal| refusal.retry_at.is_none());
                (is_short && !is_hopeless).then_some((counter, claim.amount))
            })
    }

    /// Returns when the replica shows room, or that waiting is of no use.
    async fn wait_for_room(&self, request: &Request, until: Instant) -> Result<(), Error> {
        let mut applied = self.consensus.applied();
        loop {
            if self.is_closing() {
                return Err(Error::ShuttingDown);
            }
            applied.mark_unchanged();
            let wait_ms = self.with_claims(request, |ledger, claims, now| {
                if request
                    .idempotency
                    .is_some_and(|idempotency| ledger.remembers(idempotency))
                {
                    return None;
                }
                let refusal = self.slices.burst.lock().foresee(ledger, claims, now)?;
                worth_waiting_for(ledger, claims, refusal, now.earliest, until)?;
                Some(refusal.retry_at.unwrap_or(Time::NEVER).since(now.earliest))
            })?;
            let Some(wait_ms) = wait_ms else {
                return Ok(());
            };
            let next_look =
                until.min(Instant::now() + Duration::from_millis(wait_ms).min(LOOK_AT_LEAST));
            tokio::time::sleep(LOOK_AT_MOST).await;
            let _ = tokio::time::timeout_at(next_look.into(), applied.changed()).await;
        }
    }

    fn with_claims<T>(
        &self,
        request: &Request,
        look: impl FnOnce(&Ledger, &[Claim], Now) -> T,
    ) -> Result<T, Error> {
        let (ledger, now) = self.ledger_for(request)?;
        let account = ledger.account_of(&request.keys).map(Arc::as_ref);
        let claims = claims(ledger.policy(), account, request)?;
        Ok(look(&ledger, &claims, now))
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

/// The refusing claim, if it may fit by `until`: through time alone, or as reservations end.
fn worth_waiting_for<'c, 'a>(
    ledger: &Ledger,
    claims: &'c [Claim<'a>],
    refusal: Refusal,
    now: Time,
    until: Instant,
) -> Option<&'c Claim<'a>> {
    let left = until.checked_duration_since(Instant::now())?;
    let claim = claims.iter().find(|claim| claim.index == refusal.limit)?;
    let in_time = refusal
        .retry_at
        .is_some_and(|at| Duration::from_millis(at.since(now)) <= left);
    let as_reservations_end = match claim.limit.kind {
        Kind::Size => false,
        Kind::Rate(_) => refusal.retry_at.is_some() && ledger.is_corrected(claim.index),
        Kind::Quota(_) | Kind::Concurrency | Kind::Lockout(_) => {
            let level = ledger.standing(claim, now).level;
            level
                .allowance
                .is_none_or(|most| level.used - level.reserved + claim.amount <= most)
        }
    };
    (in_time || as_reservations_end).then_some(claim)
}
