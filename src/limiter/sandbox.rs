//! A ledger with no cluster around it, on a clock that its caller moves: what `policy test` asks.
//!
//! A request takes the way that it takes through a node: it is resolved, put to [`Burst`], and then
//! applied as a log entry. Only the log, the shares and the waiting are left out.

use std::sync::Arc;

use parking_lot::Mutex;

use super::admin::{read_account, read_terms, read_usage};
use super::bounds::amounts;
use super::decide::{Request, finish, fits_as_reservations_end};
use super::error::Error;
use super::handle::unexpected;
use super::keys::{canonical_id, counter_keys};
use crate::burst::{Burst, Step};
use crate::ledger::{
    Applied, Batch, Command, Decision, Format, Incarnation, Ledger, Now, Outcome, Place, Proposal,
    ReservationId, ResolvedRequest, Settled, Settlement, Time,
};
use crate::policy::Policy;
use crate::wire::{AccountBody, GrantBody};

const ME: Incarnation = Incarnation(1);

pub struct Sandbox {
    ledger: Ledger,
    burst: Mutex<Burst>,
    now: Time,
    entries: u64,
}

impl Sandbox {
    pub fn new(policy: &Policy, now: Time) -> Result<Sandbox, Error> {
        let mut burst = Burst::new(ME, 1);
        // With no share, it counts only the limits that every node counts alone.
        burst.retire();
        let mut sandbox = Sandbox {
            ledger: Ledger::default(),
            burst: Mutex::new(burst),
            now,
            entries: 0,
        };
        let (policy, salt) = (policy.text.to_string().into(), [0; 32]);
        sandbox.submit(Command::Seed { policy, salt })?;
        Ok(sandbox)
    }

    pub fn now(&self) -> Time {
        self.now
    }

    /// Stops wherever something is due, as an idle leader does.
    pub fn advance_to(&mut self, end: Time) {
        while let Some(due) = self.ledger.next_due().filter(|due| *due <= end) {
            self.now = self.now.max(due);
            self.apply(None);
        }
        self.now = self.now.max(end);
        self.burst.lock().sweep(&self.ledger, self.proof());
    }

    /// The clock moves on for as long as the request would queue.
    pub fn decide<'call>(
        &mut self,
        read: impl for<'p> FnOnce(&'p Policy) -> Result<Request<'p, 'call>, Error>,
    ) -> Result<Decision, Error> {
        let (request, wait_ms) = read(self.ledger.policy())?.resolve(&self.ledger)?;
        let is_dry = request.parts().all(|part| part.dry_run);
        let until = self.now.plus(if is_dry { 0 } else { wait_ms });
        loop {
            let decision = self.attempt(request.clone())?;
            match self.next_try(&request, &decision, until)? {
                Some(time) => self.advance_to(time),
                None => return Ok(decision),
            }
        }
    }

    fn attempt(&mut self, mut request: ResolvedRequest) -> Result<Decision, Error> {
        let step = (self.burst.lock()).decide(&self.ledger, &mut request, self.proof())?;
        let tentative = match step {
            Step::Decided(decision) => return Ok(decision),
            Step::Ask(tentative) => tentative,
        };
        let result = self.submit(Command::Decide(request)).map(|it| match it {
            (Outcome::Decision(decision), place) => Decision {
                place: Some(place),
                ..decision
            },
            (other, _) => unexpected(&other),
        });
        finish(&self.ledger, &self.burst, tentative, result)
    }

    /// When a request that may queue until `until` could next be admitted.
    fn next_try(
        &self,
        request: &ResolvedRequest,
        decision: &Decision,
        until: Time,
    ) -> Result<Option<Time>, Error> {
        let Some(refusal) = decision.refusal().filter(|_| self.now < until) else {
            return Ok(None);
        };
        let (ledger, now) = (&self.ledger, self.now);
        let accounts = ledger.accounts_of(request);
        let demands = ledger.demands(ledger.rules(), &accounts, request, now)?;
        let retry_at = refusal.retry_at.unwrap_or(Time::NEVER);
        let may_fit = retry_at <= until
            || demands.iter().any(|it| {
                (it.index, it.part) == (refusal.limit, refusal.part)
                    && fits_as_reservations_end(ledger, it, refusal, now)
            });
        let next = retry_at.min(ledger.next_expiry()).min(until);
        Ok(may_fit.then(|| next.max(now.plus(1))))
    }

    /// For a confirm or a release, which no limit refuses.
    pub fn settle(&mut self, id: ReservationId, settlement: Settlement) -> Result<Settled, Error> {
        if let Settlement::Confirm {
            amounts: stated, ..
        } = &settlement
        {
            let stated = stated.iter().map(|it| (&**it.0, it.1));
            amounts(self.ledger.policy(), stated)?;
        }
        match self.submit(Command::Settle(id, settlement))? {
            (Outcome::Settled(settled), _) => Ok(settled),
            (other, _) => unexpected(&other),
        }
    }

    pub fn put_account(&mut self, id: &str, mut body: AccountBody) -> Result<(), Error> {
        let id = canonical_id(self.ledger.policy(), id)?;
        let imports = read_usage(&self.ledger, &id, std::mem::take(&mut body.usage))?;
        let account = read_account(self.ledger.policy(), body, None)?;
        let set = Command::SetAccount {
            id,
            account: Some(Arc::new(account)),
            only_if: None,
        };
        let mut commands = [set].into_iter().chain(imports);
        commands.try_for_each(|command| self.submit(command).map(drop))
    }

    pub fn grant(&mut self, body: &GrantBody) -> Result<(), Error> {
        let command = Command::Grant {
            terms: read_terms(body)?,
            keys: counter_keys(&self.ledger, &body.name, &body.keys, true)?,
            limit: body.name.clone(),
        };
        self.submit(command).map(drop)
    }

    fn proof(&self) -> Now {
        Now {
            earliest: self.now,
            latest: self.now,
        }
    }

    fn submit(&mut self, command: Command) -> Result<(Outcome, Place), Error> {
        let answer = self.apply(Some(command)).answers.pop();
        let executed = answer.and_then(|it| it.outcomes?.pop());
        let executed = executed.expect("a new and timely proposal is applied");
        match executed.outcome {
            Outcome::Rejected(rejection) => Err(Error::Rejected(rejection, Some(executed.place))),
            outcome => Ok((outcome, executed.place)),
        }
    }

    /// An entry with no command sweeps.
    fn apply(&mut self, command: Option<Command>) -> Applied {
        self.entries += 1;
        let proposal = command.map(|command| Proposal {
            incarnation: ME,
            sequence: self.entries,
            deadline: self.now,
            commands: vec![command],
        });
        let batch = Batch {
            format: Format::NEWEST,
            stamp: self.now.into(),
            cluster: 1,
            sweep: proposal.is_none(),
            proposals: Vec::from_iter(proposal),
            ..Batch::default()
        };
        self.ledger.apply(self.entries, &batch, ME)
    }
}
