//! The one way from a [`Request`] to a [`Decision`].
//!
//! A front end makes a [`request`] from the policy. Under one lock on the replica it is resolved and
//! put to [`crate::burst`], which decides it if this node can. If not, it is proposed to the ledger.
//! One with `wait_ms` goes round that way in [`wait`] until it fits.

mod callers;
mod idempotency;
mod lines;
mod metering;
mod meters;
mod request;
mod settle;
mod wait;
mod waiter;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use metrics::counter;
use parking_lot::Mutex;

pub use self::idempotency::Retry;
use self::lines::Lines;
pub use self::metering::Metering;
pub use self::request::{Charging, Part, Request};
pub use self::settle::Settling;
pub(super) use self::wait::fits_as_reservations_end;
use self::waiter::Waiter;
use super::Error;
use super::handle::{LedgerHandle, PATIENCE, unexpected};
use super::overview::Activity;
use super::reporter::Reporter;
use super::turns::{Order, Purpose, Turn};
use crate::burst::{Burst, Spent, Step, Tentative};
use crate::consensus::{Asker, LIGHT_BYTES, Unavailable};
use crate::env::clock::Instant;
use crate::ledger::{
    Command, Decision, Ledger, Outcome, Rejection, ResolvedRequest, Tenant, Verdict,
};
use crate::policy::Policy;

pub struct Decisions {
    ledger: Arc<LedgerHandle>,
    reporter: Arc<Reporter>,
    activity: Arc<Activity>,
    lines: Lines,
}

/// What one look at the replica makes of a request.
enum Begun {
    Decided(Decision),
    Ask(Tenant, ResolvedRequest, Tentative),
    Wait(ResolvedRequest, Waiter, Duration),
    /// The node is short of CPU.
    Queued(Turn),
}

impl Decisions {
    pub(super) fn new(
        ledger: Arc<LedgerHandle>,
        reporter: Arc<Reporter>,
        activity: Arc<Activity>,
    ) -> Decisions {
        counter!("quorate_unmatched_total").increment(0);
        let lines = Lines::default();
        Decisions {
            ledger,
            reporter,
            activity,
            lines,
        }
    }

    /// Whether callers should send this node their requests, and if not, why.
    pub fn readiness(&self) -> Result<(), Error> {
        self.ledger.readiness()
    }

    /// See [`super::turns::Turns::hold_back`].
    pub async fn hold_back(&self) {
        self.ledger.turns.hold_back().await
    }

    /// The requests that wait for room.
    pub(super) fn waiting(&self) -> usize {
        self.lines.waiting()
    }

    /// Decides the request that `read` makes of the policy, and reads it again if that changes.
    pub fn decide<'call>(
        &self,
        read: impl for<'p> FnMut(&'p Policy) -> Result<Request<'p, 'call>, Error>,
    ) -> impl Future<Output = Result<Decision, Error>> {
        self.decide_in(None, read)
    }

    /// The same for one of a batch's calls, if there is an `order`.
    pub async fn decide_in<'call>(
        &self,
        order: Option<&Order>,
        mut read: impl for<'p> FnMut(&'p Policy) -> Result<Request<'p, 'call>, Error>,
    ) -> Result<Decision, Error> {
        let started = Instant::now();
        let mut deadline = started + PATIENCE;
        let (mut has_caught_up, mut has_had_turn, mut is_dry) = (false, false, false);
        let mut is_banned = false;
        loop {
            let begun = self.ledger.proven().and_then(|(ledger, now)| {
                let asked = read(ledger.policy())?;
                let (mut request, wait_ms) = asked.resolve(&ledger)?;
                is_banned = ledger.has_bans()
                    && (asked.bannable_keys(&ledger).iter())
                        .any(|it| ledger.is_banned(it, now.earliest));
                // What may be work that is done is charged first.
                if is_banned && !(request.may_be_late && asked.follows_probe(&ledger)) {
                    return Err(Rejection::Banned.into());
                }
                if !std::mem::replace(&mut has_had_turn, true)
                    && let Some(turn) = self.take_turn(&ledger, &request, order)?
                {
                    return Ok(Begun::Queued(turn));
                }
                is_dry = request.parts().all(|part| part.dry_run);
                // A dry run says what would happen now; waiting would only hold up real requests.
                if wait_ms > 0 && !is_dry {
                    let waiter = Waiter {
                        keys: asked.bannable_keys(&ledger).into_vec(),
                        since: now.earliest,
                    };
                    return Ok(Begun::Wait(request, waiter, Duration::from_millis(wait_ms)));
                }
                Ok(match self.reporter.decide(&ledger, &mut request, now)? {
                    Step::Decided(decision) => Begun::Decided(decision),
                    Step::Ask(tentative) => {
                        Begun::Ask(tenant(&ledger, &request), request, tentative)
                    }
                })
            });
            // Boxed, so that a local decision does not carry the room for the others around.
            let result = match begun {
                Ok(Begun::Decided(decision)) => Ok(decision),
                Ok(Begun::Ask(tenant, request, tentative)) => {
                    Box::pin(self.ask(tenant, request, tentative, deadline)).await
                }
                Ok(Begun::Wait(request, waiter, wait)) => {
                    deadline = started + wait + PATIENCE;
                    Box::pin(self.decide_by(request, waiter, started + wait)).await
                }
                Ok(Begun::Queued(turn)) => {
                    turn.wait().await?;
                    continue;
                }
                Err(error) => Err(error),
            };
            match &result {
                Err(Error::Rejected(Rejection::Outdated, _)) => continue,
                // Another node may just have answered for a policy that this replica has yet to apply.
                Err(
                    Error::NoRoute(_)
                    | Error::NoPolicy
                    | Error::Unmatched { is_refused: true }
                    | Error::Rejected(
                        Rejection::UnknownOperation { .. } | Rejection::UnknownAmount { .. },
                        None,
                    ),
                ) if !has_caught_up => {
                    self.ledger.consensus.catch_up(deadline).await?;
                    has_caught_up = true;
                    continue;
                }
                Err(Error::NeedsMetering(what)) => {
                    self.ledger.require_metering(what)?;
                    continue;
                }
                Err(Error::Unmatched { is_refused: false }) => {
                    counter!("quorate_unmatched_total").increment(1)
                }
                Ok(_) if is_banned => return Err(Rejection::Banned.into()),
                Ok(decision) if !is_dry => {
                    meters::count(decision, started.elapsed());
                    self.activity.count(decision);
                }
                _ => {}
            }
            return result;
        }
    }

    fn take_turn(
        &self,
        ledger: &Ledger,
        request: &ResolvedRequest,
        order: Option<&Order>,
    ) -> Result<Option<Turn>, Unavailable> {
        let purpose = match request.first.keys.size() > LIGHT_BYTES {
            true => Purpose::BeginHeavy,
            false => Purpose::Begin,
        };
        let turn = (self.ledger.turns).take(purpose, || request.first.asker(ledger.rules()))?;
        Ok(match order {
            Some(order) => order.keep(turn, || tenant(ledger, request)),
            None => turn,
        })
    }

    /// Decides for a gateway, which states nothing but the parts that `pick` gives.
    pub async fn decide_for_gateway(
        &self,
        request_id: &str,
        mut pick: impl FnMut(&Policy) -> Result<Vec<Part<'_>>, Error>,
    ) -> Result<Decision, Error> {
        // With no policy, all of a gateway's requests would pass unmatched.
        let decided = self.decide(|policy| match policy.text.is_empty() {
            true => Err(Error::NoPolicy),
            false => Request::of_gateway(pick(policy)?, request_id),
        });
        decided.await
    }

    /// Has the ledger decide what this node cannot.
    async fn ask(
        &self,
        tenant: Tenant,
        request: ResolvedRequest,
        tentative: Tentative,
        deadline: Instant,
    ) -> Result<Decision, Error> {
        if tentative.is_empty() {
            return propose(&self.ledger, tenant, request, deadline).await;
        }
        let (ledger, reporter) = (self.ledger.clone(), self.reporter.clone());
        let mut asked = Box::pin(async move {
            let result = propose(&ledger, tenant, request, deadline).await;
            finish(
                &ledger.consensus.ledger(),
                &reporter.burst,
                tentative,
                result,
            )
        });
        // It is proposed from here, in the order of a batch's calls. It goes on in a task of its own,
        // so that a caller who hangs up leaves no charge undecided.
        match (&mut asked).now_or_never() {
            Some(result) => result,
            None => (tokio::spawn(asked).await).map_err(|_| Unavailable::Unknown)?,
        }
    }
}

/// Unlike a record's, this one tells accounts apart in format 1 too.
fn tenant(ledger: &Ledger, request: &ResolvedRequest) -> Tenant {
    let rules = ledger.rules();
    Tenant::new(
        &rules.tenant_key,
        request.first.asker(rules).unwrap_or_default(),
    )
}

async fn propose(
    ledger: &LedgerHandle,
    tenant: Tenant,
    request: ResolvedRequest,
    deadline: Instant,
) -> Result<Decision, Error> {
    match ledger
        .submit_for(Some(Asker::of(tenant)), Command::Decide(request), deadline)
        .await?
    {
        (Outcome::Decision(mut decision), place) => {
            decision.place = Some(place);
            Ok(decision)
        }
        (other, _) => unexpected(&other),
    }
}

/// Keeps or takes back what this node has charged its own limits, and adds those to the answer.
pub(super) fn finish(
    ledger: &Ledger,
    burst: &Mutex<Burst>,
    tentative: Tentative,
    result: Result<Decision, Error>,
) -> Result<Decision, Error> {
    let spent = match &result {
        Ok(decision) if decision.replay().is_some() => Spent::Requests,
        Ok(decision) if decision.refusal().is_none() || tentative.is_late => Spent::All,
        Err(Error::Unavailable(Unavailable::Unknown)) => Spent::All,
        Ok(_) | Err(_) => Spent::Nothing,
    };
    let refusal = tentative.refusal;
    let unshared = burst.lock().finish(ledger, tentative, spent);
    let mut decision = result?;
    let Decision {
        policy,
        parts,
        standings,
        verdict,
        ..
    } = &mut decision;
    if let Some(refusal) = refusal {
        *verdict = Verdict::Refused(refusal);
    }
    if Arc::ptr_eq(policy, ledger.policy()) {
        standings.extend(unshared);
        standings.sort_by_key(|standing| {
            let order = &policy.operations[&parts[standing.part].0].limits;
            (
                standing.part,
                order.iter().position(|limit| *limit == standing.limit),
            )
        });
    }
    Ok(decision)
}
