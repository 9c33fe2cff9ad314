//! What a node decides by itself, with no message: most checks of short windows, and most refusals.
//!
//! [`Burst::decide`] looks at the node's replica of the ledger, and does one of three things:
//!
//! - It **admits**, if each limit is covered by a slice that the ledger has lent this node ([`holder`]),
//!   has `shared = false` ([`unshared`]), or counts nothing.
//! - It **refuses**, if the replica shows a spent rate. Only time brings such a count down, so a replica
//!   that is a moment behind is still right, and a flood never reaches the leader. A rate that a confirm
//!   can lower is left to the ledger.
//! - Otherwise it says to **ask** the ledger. The request then carries this node's reports on its
//!   windows, and asks for new slices.
//!
//! # Invariants
//!
//! `ledger/lending/mod.rs` has why a slice is never spent twice. This is the holder's part of that:
//!
//! - **Slices are read from the replica at every spend.** So no lost message or skipped entry can hide a
//!   grant or a recall. The node keeps only a running total of what it has spent, and reports it until
//!   the replica shows it.
//! - **Only this incarnation's slices are spent.** A restart loses the totals, and with them the slices.
//! - **Nothing is spent past a slice, or from one that is recalled or handed back.** So the total in a
//!   hand-back is final, and the ledger can give the rest to others.
//! - **Nothing is spent once the window may have ended**, by the latest that cluster time could be.
//! - **Nothing is decided without a live quorum proof**, which is where a [`Now`] comes from. So a node
//!   that is cut off, and hears of no recall, lowered limit or jump of time, stops within a second.
//! - **A request is all or nothing.** Slices are spent only once every limit is known to fit, and an
//!   unshared charge is taken back if the ledger refuses.
//!
//! # What it leaves out
//!
//! Like the ledger, it reads no clock and sends nothing: the limiter passes the time in, and proposes
//! the reports. It admits nothing from a shared limit but a fixed window of up to a minute, and no
//! reserve or request with an idempotency key. Nothing here survives a restart.

mod holder;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
mod unshared;

use std::borrow::Cow;

use smallvec::SmallVec;

use self::holder::Holder;
use self::unshared::Unshared;
pub use self::unshared::{Spent, Tentative};
use crate::ledger::{
    Admission, Decision, Demand, Evaluation, Found, Incarnation, Ledger, Now, Recall, Refusal,
    Rejection, Report, ResolvedRequest, Standing, Time, Verdict, demands, evaluate, is_lendable,
};

pub struct Burst {
    holder: Holder,
    unshared: Unshared,
    /// It goes back only when a leap is undone, though a newer proof's bound may.
    clock: Time,
    /// The ledger's running total of leaps, when `clock` was set.
    leapt_ms: i64,
    /// The latest that cluster time may be. By this, no shared window serves or refuses past its end.
    latest: Time,
    is_retired: bool,
}

#[derive(Debug)]
pub enum Step {
    Decided(Decision),
    /// The request, now with its reports, must go to the ledger, and the answer to [`Burst::finish`].
    Ask(Tentative),
}

impl Burst {
    pub fn new(me: Incarnation) -> Burst {
        Burst {
            holder: Holder::new(me),
            unshared: Unshared::default(),
            clock: Time(0),
            leapt_ms: 0,
            latest: Time(0),
            is_retired: false,
        }
    }

    /// The time that cluster time has surely reached, by which waits are advertised.
    pub fn clock(&self) -> Time {
        self.clock
    }

    fn tick(&mut self, ledger: &Ledger, now: Now) {
        let leapt_ms = ledger.leaps().leapt_ms;
        if leapt_ms < self.leapt_ms {
            // These counters are not worth keeping through a leap, as a restart forgets them too.
            (self.clock, self.unshared) = (Time(0), Unshared::default());
        }
        self.leapt_ms = leapt_ms;
        self.clock = self.clock.max(now.earliest).max(ledger.stamp().now);
        self.latest = self.clock.max(now.latest);
    }

    /// Decides the request here if it can. The caller must hold a quorum proof, which gave `now`.
    pub fn decide(
        &mut self,
        ledger: &Ledger,
        request: &mut ResolvedRequest,
        now: Now,
    ) -> Result<Step, Rejection> {
        self.tick(ledger, now);
        let clock = self.clock;
        let accounts = ledger.accounts_of(request);
        let mut demands = demands(ledger.rules(), &accounts, request)?;
        if request.idempotency.is_some_and(|it| ledger.remembers(it)) {
            let paid_for =
                (demands.iter_mut()).filter(|it| it.is_unshared() && !it.binds_repeats());
            paid_for.for_each(|demand| demand.amount = 0);
        }
        let found: SmallVec<[_; 4]> = demands.iter().map(|it| ledger.find(it)).collect();
        let decided = |request: &ResolvedRequest, standings, verdict| {
            let (policy, accounts) = (ledger.policy(), accounts.clone());
            let decision = Decision::new(policy, request, accounts, standings, verdict, clock);
            Ok(Step::Decided(decision))
        };

        let may_borrow = !self.is_retired
            && request.reserve.is_none()
            && request.idempotency.is_none()
            && (demands.iter()).all(|it| is_decided_here(it) || is_lendable(it.limit));
        // Envoy may probe with a cost of 0 and charge after the work. The ledger must see a limit's
        // first probe, so as to take such a late charge even when it does not fit.
        let charges_late = ledger.format().charges_all_work();
        let is_first_probe =
            |it: &Demand| it.is_probe && it.counts_units() && !ledger.is_probed(it.index);
        let is_covered = may_borrow
            && found.iter().all(|found| self.covers(found))
            && !(charges_late && demands.iter().any(is_first_probe));

        let by_node = self.evaluate(ledger, &found, clock, is_decided_here);
        // Only the ledger knows for sure whether a charge is late, or a request a repeat.
        let by_replica = (!(is_covered || charges_late && request.may_be_late)).then(|| {
            self.evaluate(ledger, &found, self.latest, |demand| {
                may_refuse_here(ledger, demand)
                    && (request.idempotency.is_none() || demand.binds_repeats())
            })
        });
        // An unshared limit counts a late charge too, and its refusal then overrules the ledger's verdict.
        let is_late = ledger.is_late(request, &demands);
        let (start, overruled) = match (by_replica, by_node) {
            (_, Evaluation::Refuse(refusal)) if is_late => (clock, Some(refusal)),
            (Some(Evaluation::Refuse(refusal)), _) | (_, Evaluation::Refuse(refusal)) => {
                let standings = found.iter().map(|it| self.standing_of(ledger, it, clock));
                return decided(request, standings.collect(), Verdict::Refused(refusal));
            }
            (_, Evaluation::Admit(start)) => (start, None),
            (_, Evaluation::Full(rejection)) => return Err(rejection),
            (_, Evaluation::Lent(_)) => unreachable!("only the ledger's windows are lent"),
        };
        let mut tentative = (self.unshared).charge(ledger, &accounts, &demands, clock, start)?;
        (tentative.is_late, tentative.refusal) = (is_late, overruled);
        let delay_ms = start.since(clock);
        if !is_covered || overruled.is_some() {
            let reports = found.iter().filter_map(|found| {
                // A slice that is too small to serve the request is handed back for a new one.
                let is_useless = may_borrow && !self.covers(found);
                self.holder.report_on(ledger, found, is_useless)
            });
            request.reports = reports.collect();
            (request.min_delay_ms, request.borrow) = (delay_ms, may_borrow);
            return Ok(Step::Ask(tentative));
        }

        let mut unshared = self.finish(ledger, tentative, Spent::All).into_iter();
        let standings = found.iter().filter_map(|it| match it.demand.is_unshared() {
            true => unshared.next(),
            false => Some(self.spend(ledger, it)),
        });
        let verdict = Verdict::Admitted(Admission::after(delay_ms));
        decided(request, standings.collect(), verdict)
    }

    /// Ends a [`Step::Ask`]. Gives the standings of the limits that the ledger does not count.
    pub fn finish(&mut self, ledger: &Ledger, tentative: Tentative, spent: Spent) -> Vec<Standing> {
        self.unshared.settle(ledger, tentative, self.clock, spent)
    }

    /// How any of the demands would be refused, as far as this node can tell. For those who wait.
    pub fn foresee(&mut self, ledger: &Ledger, demands: &[Demand], now: Now) -> Option<Refusal> {
        self.tick(ledger, now);
        let found: SmallVec<[_; 4]> = demands.iter().map(|it| ledger.find(it)).collect();
        match self.evaluate(ledger, &found, self.clock, |_| true) {
            Evaluation::Refuse(refusal) => Some(refusal),
            _ => None,
        }
    }

    fn evaluate(
        &self,
        ledger: &Ledger,
        found: &[Found],
        now: Time,
        counts: impl Fn(&Demand) -> bool,
    ) -> Evaluation {
        let counted = found.iter().filter(|it| counts(it.demand));
        let counted: SmallVec<[_; 4]> = counted.map(|it| self.here(ledger, it)).collect();
        evaluate(counted.iter(), now.into(), now)
    }

    /// The counter that decides at this node: its own if the limit is unshared, else the replica's.
    fn here<'a>(&'a self, ledger: &Ledger, found: &'a Found<'a>) -> Found<'a> {
        let (demand, counter) = (found.demand, found.counter.as_deref().map(Cow::Borrowed));
        match demand.is_unshared() {
            true => self.unshared.find(ledger, demand),
            false => Found { demand, counter },
        }
    }

    /// Where a counter stands, with what this node has spent and not yet reported.
    pub fn standing(&self, ledger: &Ledger, demand: &Demand, now: Time) -> Standing {
        self.standing_of(ledger, &ledger.find(demand), now)
    }

    fn standing_of(&self, ledger: &Ledger, found: &Found, now: Time) -> Standing {
        let mut standing = self.here(ledger, found).standing(now);
        let unreported = self.holder.unreported(found, now);
        standing.level.add(unreported.unwrap_or(0));
        standing
    }

    fn covers(&self, found: &Found) -> bool {
        is_decided_here(found.demand)
            || found.demand.in_turn().amount <= self.holder.left(found, self.latest)
    }

    fn spend(&mut self, ledger: &Ledger, found: &Found) -> Standing {
        let (demand, mut standing) = (found.demand, self.standing_of(ledger, found, self.clock));
        if !demand.is_counted() {
            // It is a size, or has no limit. Only in shadow can it be too large and still be here.
            standing.would_refuse = demand.allowance.is_some_and(|most| demand.amount > most);
            return standing;
        }
        standing.level.add(demand.amount);
        if demand.amount > 0 && !demand.dry_run {
            self.holder.spend(ledger, found, self.latest);
        }
        standing
    }

    /// Stops spending from these slices. The next reports hand them back.
    pub fn hand_back(&mut self, ledger: &Ledger, recalls: Vec<Recall>) {
        self.holder.hand_back(ledger, recalls);
    }

    /// For when a snapshot may have skipped recalls.
    pub fn hand_back_all(&mut self, ledger: &Ledger) {
        self.hand_back(ledger, ledger.slices_of(self.holder.me));
    }

    /// Hands everything back, and borrows no more.
    pub fn retire(&mut self, ledger: &Ledger) {
        self.is_retired = true;
        self.hand_back_all(ledger);
    }

    pub fn slices(&self) -> usize {
        self.holder.slices()
    }

    /// Everything that the replica does not show yet. A lost report is simply made again.
    pub fn reports(&mut self, ledger: &Ledger) -> Vec<Report> {
        self.holder.reports(ledger)
    }

    /// Frees a bounded number of the unshared limits' ended counters.
    pub fn sweep(&mut self, ledger: &Ledger, now: Now) {
        self.tick(ledger, now);
        self.unshared.sweep(ledger, self.clock);
    }
}

/// Whether the demand needs nothing from the ledger.
fn is_decided_here(demand: &Demand) -> bool {
    demand.is_unshared() || !demand.is_counted()
}

/// Whether a replica that is a moment behind is still right to refuse the demand: so it is for a
/// count that only time brings down.
fn may_refuse_here(ledger: &Ledger, demand: &Demand) -> bool {
    is_decided_here(demand) || demand.is_rate() && !ledger.is_corrected(demand.index)
}
