//! A request with `wait_ms`: it watches the replica for room, and asks only when it sees some.

use std::time::Duration;

use super::lines::Ticket;
use super::waiter::Waiter;
use super::{Decisions, tenant};
use crate::burst::Step;
use crate::env::clock::{Instant, sleep, timeout_at};
use crate::ledger::{
    CounterId, Decision, Demand, Ledger, Now, Refusal, Rejection, ResolvedRequest, Tenant, Time,
};
use crate::limiter::Error;
use crate::limiter::handle::{LedgerGuard, PATIENCE, deadline};
use crate::policy::Kind;

/// How often the head of a line looks at its replica: not more under load, and not less when idle.
const LOOK_AT_MOST: Duration = Duration::from_millis(3);
const LOOK_AT_LEAST: Duration = Duration::from_millis(100);

/// What the replica holds out for a request.
enum Outlook {
    Room,
    Wait {
        line: CounterId,
        amount: u64,
        wait_ms: u64,
    },
    /// It will not fit in time.
    Hopeless,
}

impl Decisions {
    /// Queues the request until it is admitted, or cannot be by `until`.
    pub(super) async fn decide_by(
        &self,
        request: ResolvedRequest,
        waiter: Waiter,
        until: Instant,
    ) -> Result<Decision, Error> {
        let mut ticket: Option<Ticket> = None;
        let tenant = tenant(&self.ledger_for(&request)?.0, &request);
        let mut applied = self.ledger.consensus.applied();
        loop {
            applied.mark_unchanged();
            if waiter.is_banned(self.ledger.proven()?) {
                return Err(Rejection::Banned.into());
            }
            let wait_ms = match self.outlook(&request, until, ticket.is_some())? {
                Outlook::Wait { .. } if self.ledger.is_closing() => {
                    return Err(Error::ShuttingDown);
                }
                Outlook::Wait { line, wait_ms, .. }
                    if ticket.as_ref().is_some_and(|held| held.counter == line) =>
                {
                    wait_ms
                }
                // To stay at the head of one line while waiting for another would hold it up.
                Outlook::Wait { line, amount, .. } => {
                    drop(ticket.take());
                    ticket = Some(self.lines.join(tenant, line, amount, until).await?);
                    0
                }
                last_or_likely => {
                    let decision = self
                        .attempt(tenant, request.clone(), deadline().min(until + PATIENCE))
                        .await?;
                    let is_last =
                        matches!(last_or_likely, Outlook::Hopeless) || Instant::now() >= until;
                    if is_last || decision.refusal().is_none() {
                        return Ok(decision);
                    }
                    LOOK_AT_MOST.as_millis() as u64
                }
            };
            if wait_ms > 0 {
                let next_look = Instant::now() + Duration::from_millis(wait_ms).min(LOOK_AT_LEAST);
                sleep(LOOK_AT_MOST).await;
                let _ = timeout_at(next_look.min(until), applied.changed()).await;
            }
        }
    }

    /// The replica, if it still has the policy that the request was resolved against.
    fn ledger_for(&self, request: &ResolvedRequest) -> Result<(LedgerGuard<'_>, Now), Error> {
        let (ledger, now) = self.ledger.proven()?;
        match ledger.policy_version() == request.policy_version {
            true => Ok((ledger, now)),
            false => Err(Rejection::Outdated.into()),
        }
    }

    async fn attempt(
        &self,
        tenant: Tenant,
        mut request: ResolvedRequest,
        deadline: Instant,
    ) -> Result<Decision, Error> {
        let step = {
            let (ledger, now) = self.ledger_for(&request)?;
            self.reporter.decide(&ledger, &mut request, now)?
        };
        match step {
            Step::Decided(decision) => Ok(decision),
            Step::Ask(tentative) => self.ask(tenant, request, tentative, deadline).await,
        }
    }

    fn outlook(
        &self,
        request: &ResolvedRequest,
        until: Instant,
        has_queued: bool,
    ) -> Result<Outlook, Error> {
        let (ledger, now) = self.ledger_for(request)?;
        let Some(left) = until.checked_duration_since(Instant::now()) else {
            return Ok(Outlook::Hopeless);
        };
        let accounts = ledger.accounts_of(request);
        let mut demands = ledger.demands(ledger.rules(), &accounts, request, now.earliest)?;
        if request
            .idempotency
            .is_some_and(|idempotency| ledger.remembers(idempotency))
        {
            demands.retain(|demand| demand.binds_repeats());
        }
        let wait_for = |demand: &Demand, wait_ms| Outlook::Wait {
            line: ledger.counter_id(demand),
            amount: demand.in_turn().amount,
            wait_ms,
        };

        let mut burst = self.reporter.burst.lock();
        let refusal = burst.foresee(&ledger, &demands, now);
        let now = burst.clock();
        let Some(refusal) = refusal else {
            // A newcomer passes a line only if there is room for it and for all who wait there.
            let is_short = |demand: &&Demand| {
                let wanted = self.lines.wanted(&ledger.counter_id(demand));
                let remaining =
                    wanted.and_then(|_| burst.standing(&ledger, demand, now).level.remaining);
                wanted.zip(remaining).is_some_and(|(wanted, remaining)| {
                    remaining < wanted.saturating_add(demand.amount)
                })
            };
            let ahead = demands
                .iter()
                .filter(|demand| !has_queued && demand.amount > 0)
                .find(is_short);
            return Ok(ahead.map_or(Outlook::Room, |demand| wait_for(demand, 1)));
        };
        let wait_ms = refusal.retry_at.unwrap_or(Time::NEVER).since(now);
        let refusing = demands
            .iter()
            .find(|demand| (demand.index, demand.part) == (refusal.limit, refusal.part));
        let may_fit = |demand: &&Demand| {
            Duration::from_millis(wait_ms) <= left
                || fits_as_reservations_end(&ledger, demand, refusal, now)
        };
        Ok(refusing
            .filter(may_fit)
            .map_or(Outlook::Hopeless, |demand| wait_for(demand, wait_ms)))
    }
}

pub fn fits_as_reservations_end(
    ledger: &Ledger,
    demand: &Demand,
    refusal: Refusal,
    now: Time,
) -> bool {
    match demand.limit.kind {
        Kind::Size => false,
        Kind::Rate(_) => refusal.retry_at.is_some() && ledger.is_corrected(demand.index),
        Kind::Quota(_) | Kind::Concurrency | Kind::Lockout(_) => {
            let level = ledger.standing(demand, now).level;
            let unreserved = level.used - level.reserved;
            level
                .allowance
                .is_none_or(|most| unreserved + demand.in_turn().amount <= most)
        }
    }
}
