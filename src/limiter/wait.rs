//! A request with `wait_ms`: it watches the replica for room, and asks only when it sees some.

use std::time::{Duration, Instant};

use super::lines::Ticket;
use super::{Error, Limiter, PATIENCE, Ruled, deadline};
use crate::ledger::{Claim, CounterId, Ledger, Refusal, Request, Time, claims};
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

impl Limiter {
    /// Queues the request until it is admitted, or cannot be by `until`.
    pub(super) async fn attempt_until(
        &self,
        request: Request,
        until: Instant,
    ) -> Result<Ruled, Error> {
        let mut ticket: Option<Ticket> = None;
        let mut applied = self.consensus.applied();
        loop {
            applied.mark_unchanged();
            let wait_ms = match self.outlook(&request, until, ticket.is_some())? {
                Outlook::Wait { .. } if self.is_closing() => return Err(Error::ShuttingDown),
                Outlook::Wait { line, wait_ms, .. }
                    if ticket.as_ref().is_some_and(|held| held.counter == line) =>
                {
                    wait_ms
                }
                // To stay at the head of one line while waiting for another would hold it up.
                Outlook::Wait { line, amount, .. } => {
                    drop(ticket.take());
                    ticket = Some(self.lines.join(line, amount, until).await?);
                    0
                }
                last_or_likely => {
                    let ruled = self
                        .attempt(request.clone(), deadline().min(until + PATIENCE))
                        .await?;
                    let is_last =
                        matches!(last_or_likely, Outlook::Hopeless) || Instant::now() >= until;
                    if is_last || ruled.refusal().is_none() {
                        return Ok(ruled);
                    }
                    LOOK_AT_MOST.as_millis() as u64
                }
            };
            if wait_ms > 0 {
                let next_look = Instant::now() + Duration::from_millis(wait_ms).min(LOOK_AT_LEAST);
                tokio::time::sleep(LOOK_AT_MOST).await;
                let _ =
                    tokio::time::timeout_at(next_look.min(until).into(), applied.changed()).await;
            }
        }
    }

    fn outlook(
        &self,
        request: &Request,
        until: Instant,
        has_queued: bool,
    ) -> Result<Outlook, Error> {
        let (ledger, now) = self.ledger_for(request)?;
        let Some(left) = until.checked_duration_since(Instant::now()) else {
            return Ok(Outlook::Hopeless);
        };
        let accounts = ledger.accounts_of(request);
        let mut claims = claims(ledger.rules(), &accounts, request)?;
        if request
            .idempotency
            .is_some_and(|idempotency| ledger.remembers(idempotency))
        {
            claims.retain(|claim| claim.binds_repeats());
        }
        let wait_for = |claim: &Claim, wait_ms| Outlook::Wait {
            line: ledger.counter_id(claim),
            amount: claim.in_turn().amount,
            wait_ms,
        };

        let mut burst = self.slices.burst.lock();
        let refusal = burst.foresee(&ledger, &claims, now);
        let now = burst.clock();
        let Some(refusal) = refusal else {
            // A newcomer passes a line only if there is room for it and for all who wait there.
            let is_short = |claim: &&Claim| {
                let wanted = self.lines.wanted(&ledger.counter_id(claim));
                let remaining =
                    wanted.and_then(|_| burst.standing(&ledger, claim, now).level.remaining);
                wanted.zip(remaining).is_some_and(|(wanted, remaining)| {
                    remaining < wanted.saturating_add(claim.amount)
                })
            };
            let ahead = claims
                .iter()
                .filter(|claim| !has_queued && claim.amount > 0)
                .find(is_short);
            return Ok(ahead.map_or(Outlook::Room, |claim| wait_for(claim, 1)));
        };
        let wait_ms = refusal.retry_at.unwrap_or(Time::NEVER).since(now);
        let refusing = claims
            .iter()
            .find(|claim| (claim.index, claim.part) == (refusal.limit, refusal.part));
        let may_fit = |claim: &&Claim| {
            Duration::from_millis(wait_ms) <= left
                || fits_as_reservations_end(&ledger, claim, refusal, now)
        };
        Ok(refusing
            .filter(may_fit)
            .map_or(Outlook::Hopeless, |claim| wait_for(claim, wait_ms)))
    }
}

fn fits_as_reservations_end(ledger: &Ledger, claim: &Claim, refusal: Refusal, now: Time) -> bool {
    match claim.limit.kind {
        Kind::Size => false,
        Kind::Rate(_) => refusal.retry_at.is_some() && ledger.is_corrected(claim.index),
        Kind::Quota(_) | Kind::Concurrency | Kind::Lockout(_) => {
            let level = ledger.standing(claim, now).level;
            let unreserved = level.used - level.reserved;
            level
                .allowance
                .is_none_or(|most| unreserved + claim.in_turn().amount <= most)
        }
    }
}
