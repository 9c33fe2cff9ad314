//! The ledger's behaviour as short scenarios, on a clock that the test moves.

mod admin;
mod charges;
mod edits;
mod events;
mod format;
mod grants;
mod grants_model;
mod journal;
mod leaps;
mod metering;
mod model;
mod operating;
mod parts;
mod quotas;
mod rates;
mod replication;
mod reservations;
mod room;
mod values;

use std::sync::Arc;

use super::*;

pub const SECOND: u64 = 1000;
pub const MINUTE: u64 = 60 * SECOND;
pub const HOUR: u64 = 60 * MINUTE;
pub const DAY: u64 = 24 * HOUR;
const ME: Incarnation = Incarnation(1);

pub fn time(text: &str) -> Time {
    text.parse::<jiff::Timestamp>().unwrap().into()
}

pub fn keys(pairs: &[(&str, &str)]) -> Keys {
    Keys::new(pairs.iter().copied(), Vec::new())
}

pub fn part(operation: &str, pairs: &[(&str, &str)], cost: u64) -> ResolvedPart {
    ResolvedPart {
        operation: operation.into(),
        keys: keys(pairs),
        cost,
        ..ResolvedPart::default()
    }
}

impl ResolvedRequest {
    pub fn with(mut self, change: impl FnOnce(&mut ResolvedPart)) -> ResolvedRequest {
        change(&mut self.first);
        self
    }
}

pub fn account() -> Account {
    Account {
        plan: None,
        seats: 1,
        account_type: Account::DEFAULT_TYPE.to_owned(),
        overrides: Default::default(),
        time_zone: None,
        billing_day: None,
        scheduled: None,
    }
}

pub fn reloaded(ledger: &Ledger) -> Ledger {
    let mut loader = Loader::default();
    ledger
        .freeze()
        .for_each(|chunk| loader.push(&chunk).unwrap());
    loader.finish().unwrap()
}

/// A policy whose operation `op` has all of these limits, named `a`, `b` and so on.
pub fn policy_of(limits: &[&str]) -> String {
    let names: Vec<String> = ('a'..).take(limits.len()).map(String::from).collect();
    let lines = names
        .iter()
        .zip(limits)
        .map(|(name, fields)| format!("{name} = {{ {fields} }}\n"));
    format!(
        "[limits]\n{}[operations.op]\nlimits = {names:?}\n",
        lines.collect::<String>()
    )
}

/// One ledger and one caller, who is the account `acme`.
pub struct Scene {
    pub ledger: Ledger,
    pub now: Time,
    pub format: Format,
    /// All that the journal has gained.
    pub appended: Vec<Append>,
    leapt_ms: i64,
    sequence: u64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Said {
    Yes,
    /// Admitted, after this many milliseconds.
    Delayed(u64),
    /// Refused, with a retry in this many milliseconds.
    Wait(u64),
    Never,
}

impl Scene {
    pub fn new(policy: &str) -> Scene {
        Scene::in_format(Format::NEWEST, policy)
    }

    pub fn in_format(format: Format, policy: &str) -> Scene {
        let mut scene = Scene {
            ledger: Ledger::default(),
            now: time("2027-01-10T00:00:00Z"),
            format,
            appended: Vec::new(),
            leapt_ms: 0,
            sequence: 0,
        };
        scene
            .run(Command::Seed {
                policy: policy.to_owned().into(),
                salt: [0; 32],
            })
            .unwrap();
        scene
    }

    pub fn with(limits: &[&str]) -> Scene {
        Scene::new(&policy_of(limits))
    }

    pub fn wait(&mut self, ms: u64) -> &mut Scene {
        self.now = self.now.plus(ms);
        self
    }

    pub fn at(&mut self, text: &str) -> &mut Scene {
        self.now = time(text);
        self
    }

    /// Moves the clocks as a leader follows them: ahead in a leap, or back to undo one.
    pub fn leap(&mut self, ms: i64) -> &mut Scene {
        self.now = Time(self.now.0.strict_add_signed(ms));
        self.leapt_ms += ms;
        self.run(Command::NOTHING).unwrap();
        self.sweep();
        self
    }

    fn batch(&self, sweep: bool, proposals: Vec<Proposal>) -> Batch {
        Batch {
            format: self.format,
            stamp: self.now.into(),
            leapt_ms: self.leapt_ms,
            zones: None,
            cluster: 1,
            sweep,
            proposals,
        }
    }

    pub fn run(&mut self, command: Command) -> Result<Outcome, Rejection> {
        self.sequence += 1;
        let proposal = Proposal {
            incarnation: ME,
            sequence: self.sequence,
            deadline: self.now,
            commands: vec![command],
        };
        // Sweeping is up to the leader, and must make no difference to any answer.
        let batch = self.batch(self.sequence.is_multiple_of(3), vec![proposal]);
        let mut applied = self.ledger.apply(self.sequence, &batch, ME);
        self.appended.append(&mut applied.appended);
        let answer = applied.answers.remove(0);
        match answer.outcomes.unwrap().remove(0).outcome {
            Outcome::Rejected(rejection) => Err(rejection),
            outcome => Ok(outcome),
        }
    }

    /// Does what an idle leader does, and says how many entries that took.
    pub fn sweep(&mut self) -> usize {
        let batch = self.batch(true, Vec::new());
        let mut entries = 0;
        while self.ledger.next_due().is_some_and(|due| due <= self.now) {
            let applied = self.ledger.apply(0, &batch, ME);
            self.appended.extend(applied.appended);
            entries += 1;
        }
        entries
    }

    pub fn request(&self, cost: u64) -> ResolvedRequest {
        ResolvedRequest {
            policy_version: self.ledger.policy_version(),
            first: part("op", &[("account", "acme")], cost),
            ..ResolvedRequest::default()
        }
    }

    pub fn reserving(&self, cost: u64, ttl_ms: u64) -> ResolvedRequest {
        let reserve = Some(Reserve {
            id: ReservationId(0, self.sequence),
            ttl_ms,
        });
        ResolvedRequest {
            reserve,
            ..self.request(cost)
        }
    }

    pub fn decide(&mut self, request: ResolvedRequest) -> Result<Decision, Rejection> {
        match self.run(Command::Decide(request))? {
            Outcome::Decision(decision) => Ok(decision),
            other => panic!("not a decision: {other:?}"),
        }
    }

    pub fn ask(&mut self, request: ResolvedRequest) -> Said {
        match self.decide(request).unwrap().verdict {
            Verdict::Admitted(Admission { delay_ms: 0, .. }) => Said::Yes,
            Verdict::Admitted(admission) => Said::Delayed(admission.delay_ms),
            Verdict::Refused(refusal) => refusal
                .retry_at
                .map_or(Said::Never, |at| Said::Wait(at.since(self.now))),
        }
    }

    pub fn check(&mut self, cost: u64) -> Said {
        self.ask(self.request(cost))
    }

    /// How many of `count` checks of cost 1 are admitted.
    pub fn admitted(&mut self, count: usize) -> usize {
        (0..count).filter(|_| self.check(1) == Said::Yes).count()
    }

    pub fn try_reserve(&mut self, cost: u64) -> Said {
        self.ask(self.reserving(cost, MINUTE))
    }

    pub fn reserve_for(&mut self, cost: u64, ttl_ms: u64) -> ReservationId {
        match self.decide(self.reserving(cost, ttl_ms)).unwrap().verdict {
            Verdict::Admitted(admission) => admission.reservation.unwrap().0,
            refused => panic!("{refused:?}"),
        }
    }

    pub fn reserve(&mut self, cost: u64) -> ReservationId {
        self.reserve_for(cost, MINUTE)
    }

    pub fn settle(
        &mut self,
        id: ReservationId,
        settlement: Settlement,
    ) -> Result<(State, u64), Rejection> {
        match self.run(Command::Settle(id, settlement))? {
            Outcome::Settled(settled) => Ok((settled.state, settled.units)),
            other => panic!("not a settlement: {other:?}"),
        }
    }

    pub fn confirm(&mut self, id: ReservationId, units: u64) -> Result<(State, u64), Rejection> {
        self.settle(
            id,
            Settlement::Confirm {
                units: Some(units),
                result: None,
                amounts: Default::default(),
            },
        )
    }

    pub fn release(&mut self, id: ReservationId) -> Result<(State, u64), Rejection> {
        self.settle(id, Settlement::Release { strike: true })
    }

    pub fn adjust(&mut self, adjustment: Adjustment) -> Result<u64, Rejection> {
        self.adjust_limit("a", adjustment)
    }

    pub fn adjust_limit(&mut self, limit: &str, adjustment: Adjustment) -> Result<u64, Rejection> {
        let keys = self.request(0).first.keys;
        match self.run(Command::Adjust {
            limit: limit.to_owned(),
            keys,
            adjustment,
            idempotency: None,
            reference: None,
        })? {
            Outcome::Adjusted(adjusted) => Ok(adjusted.units),
            other => panic!("not an adjustment: {other:?}"),
        }
    }

    pub fn set_account(&mut self, account: Account) {
        let account = Some(Arc::new(account));
        self.run(Command::SetAccount {
            id: "acme".into(),
            account,
            only_if: None,
        })
        .unwrap();
    }

    pub fn set_policy(&mut self, limits: &[&str], force: bool) -> Result<(), Rejection> {
        self.run(Command::SetPolicy {
            text: policy_of(limits).into(),
            force,
        })
        .map(drop)
    }

    /// Asks under an idempotency key, and says whether that was a repeat.
    pub fn repeats(&mut self, key: u8, request: ResolvedRequest) -> bool {
        let idempotency = Some(Idempotency {
            key: [key; 16],
            content: [0; 16],
            cost: request.first.cost,
            is_cost_stated: true,
            is_brief: false,
        });
        let decision = self
            .decide(ResolvedRequest {
                idempotency,
                ..request
            })
            .unwrap();
        decision.replay().is_some()
    }

    /// Goes on from a checkpoint, which must hold the same ledger.
    pub fn restart(&mut self) -> &mut Scene {
        let digest = self.ledger.freeze().digest();
        self.ledger = reloaded(&self.ledger);
        assert_eq!(self.ledger.freeze().digest(), digest);
        self
    }

    pub fn usage(&self, limit: &str) -> Usage {
        self.ledger
            .usage(limit, &self.request(0).first.keys, self.now)
            .unwrap()
    }

    pub fn level(&self, limit: &str) -> Level {
        self.usage(limit).standing.level
    }

    pub fn used(&self, limit: &str) -> u64 {
        self.level(limit).used
    }
}
