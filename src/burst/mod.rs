//! What a node decides by itself: refusals that its replica already shows, admissions out of its
//! slices, and limits that are not shared.
//!
//! Which slices the node holds is read from its replica of the ledger at every spend, so a grant or
//! a recall cannot be missed, whatever happens to messages and snapshots. The node keeps only what
//! it has spent and the replica does not show yet. Like the ledger, this reads no clock.

mod private;
#[cfg(test)]
mod simulation;
mod tallies;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use smallvec::SmallVec;

use self::private::Private;
pub use self::private::{Spent, Tentative};
use self::tallies::Tallies;
use crate::ledger::{
    Admission, Counter, Decision, Demand, Evaluation, Incarnation, Ledger, Now, Recall, Refusal,
    Rejection, Report, ResolvedRequest, Slice, Standing, Time, Verdict, demands, evaluate,
    is_lendable,
};
use crate::policy::Kind;

pub struct Burst {
    me: Incarnation,
    tallies: Tallies,
    private: Private,
    /// It goes back only when a leap is undone, though a newer proof's bound may.
    clock: Time,
    /// The ledger's running total of leaps, when `clock` was set.
    leapt_ms: i64,
    /// The latest that cluster time may be. By this, no shared window serves or refuses past its end.
    latest: Time,
    is_retired: bool,
}

/// A demand, with its counter in the replica.
type Found<'a> = (&'a Demand<'a>, Option<&'a Counter>);

type Counters<'a> = SmallVec<[Option<Cow<'a, Counter>>; 4]>;

fn counters<'a>(ledger: &'a Ledger, demands: &[Demand]) -> Counters<'a> {
    demands
        .iter()
        .map(|demand| ledger.counter(demand))
        .collect()
}

fn paired<'a>(demands: &'a [Demand<'a>], counters: &'a Counters) -> SmallVec<[Found<'a>; 4]> {
    demands
        .iter()
        .zip(counters.iter().map(Option::as_deref))
        .collect()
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
            me,
            tallies: Tallies::default(),
            private: Private::default(),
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
            (self.clock, self.private) = (Time(0), Private::default());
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
        let accounts = ledger.accounts_of(request);
        let mut demands = demands(ledger.rules(), &accounts, request)?;
        if request.idempotency.is_some_and(|it| ledger.remembers(it)) {
            let paid_for = demands
                .iter_mut()
                .filter(|it| it.is_private() && !it.binds_repeats());
            paid_for.for_each(|demand| demand.amount = 0);
        }
        let counters = counters(ledger, &demands);
        let found = paired(&demands, &counters);
        let clock = self.clock;
        let decided = |request: &ResolvedRequest, standings, verdict| {
            let (policy, accounts) = (ledger.policy(), accounts.clone());
            let decision = Decision::new(policy, request, accounts, standings, verdict, clock);
            Ok(Step::Decided(decision))
        };

        let may_borrow = !self.is_retired
            && request.reserve.is_none()
            && request.idempotency.is_none()
            && demands
                .iter()
                .all(|demand| is_decided_here(demand) || is_lendable(demand.limit));
        let charges_late = ledger.format().charges_all_work();
        let is_first_probe =
            |it: &Demand| it.is_probe && it.counts_units() && !ledger.is_probed(it.index);
        let mut is_covered = may_borrow
            && found.iter().all(|found| self.covers(*found))
            && !(charges_late && demands.iter().any(is_first_probe));

        let own = self.evaluate(ledger, &found, self.clock, is_decided_here);
        // Only the ledger knows for sure whether a charge is late, or a request a repeat.
        let shown = (!(is_covered || charges_late && request.may_be_late)).then(|| {
            self.evaluate(ledger, &found, self.latest, |demand| {
                may_refuse_here(ledger, demand)
                    && (request.idempotency.is_none() || demand.binds_repeats())
            })
        });
        let (is_late, mut overruled) = (ledger.is_late(request, &demands), None);
        let start = match (shown, own) {
            (_, Evaluation::Refuse(refusal)) if is_late => {
                (is_covered, overruled) = (false, Some(refusal));
                self.clock
            }
            (Some(Evaluation::Refuse(refusal)), _) | (_, Evaluation::Refuse(refusal)) => {
                let standings = found
                    .iter()
                    .map(|found| self.standing_of(ledger, *found, self.clock));
                return decided(request, standings.collect(), Verdict::Refused(refusal));
            }
            (_, Evaluation::Admit(start)) => start,
            (_, Evaluation::Full(index)) => {
                return Err(Rejection::LimitFull(
                    ledger.policy().limits[index].name.clone(),
                ));
            }
            (_, Evaluation::Lent(_)) => unreachable!("only the ledger's windows are lent"),
        };
        let mut tentative = self
            .private
            .charge(ledger, &demands, self.clock.into(), start)?;
        (tentative.is_late, tentative.refusal) = (is_late, overruled);
        let delay_ms = start.since(self.clock);
        if !is_covered {
            request.min_delay_ms = delay_ms;
            request.borrow = may_borrow;
            request.reports = self.reports_for(ledger, &found, may_borrow);
            return Ok(Step::Ask(tentative));
        }

        let mut private = self.finish(ledger, tentative, Spent::All).into_iter();
        let standings = found.iter().filter_map(|found| match found.0.is_private() {
            true => private.next(),
            false => Some(self.spend(ledger, *found)),
        });
        decided(
            request,
            standings.collect(),
            Verdict::Admitted(Admission {
                delay_ms,
                ..Admission::default()
            }),
        )
    }

    /// Ends a [`Step::Ask`]. Gives the standings of the limits that the ledger does not count.
    pub fn finish(&mut self, ledger: &Ledger, tentative: Tentative, spent: Spent) -> Vec<Standing> {
        self.private.settle(ledger, tentative, self.clock, spent)
    }

    /// How any of the demands would be refused, as far as this node can tell. For those who wait.
    pub fn foresee(&mut self, ledger: &Ledger, demands: &[Demand], now: Now) -> Option<Refusal> {
        self.tick(ledger, now);
        let counters = counters(ledger, demands);
        match self.evaluate(ledger, &paired(demands, &counters), self.clock, |_| true) {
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
        let counted = found.iter().filter(|found| counts(found.0));
        let counted: SmallVec<[_; 4]> = counted
            .map(|it| (it.0, self.counter(ledger, *it)))
            .collect();
        let counted = counted
            .iter()
            .map(|(demand, counter)| (*demand, counter.as_deref()));
        evaluate(counted, now.into(), now)
    }

    fn counter<'a>(
        &'a self,
        ledger: &'a Ledger,
        (demand, shared): Found<'a>,
    ) -> Option<Cow<'a, Counter>> {
        match demand.is_private() {
            true => self.private.counter(ledger, demand),
            false => shared.map(Cow::Borrowed),
        }
    }

    /// Where a counter stands, with what this node has spent and not yet reported.
    pub fn standing(&self, ledger: &Ledger, demand: &Demand, now: Time) -> Standing {
        self.standing_of(ledger, (demand, ledger.counter(demand).as_deref()), now)
    }

    fn standing_of(&self, ledger: &Ledger, found: Found, now: Time) -> Standing {
        let counter = self.counter(ledger, found);
        let counter = counter.as_deref();
        let mut standing = found.0.standing(counter, now);
        let open = counter
            .and_then(Counter::window)
            .filter(|window| now < window.end);
        // A recalled slice is about to be reported in full, or already counts as spent.
        let slice = open.and_then(|window| window.slice_of(self.me));
        if let Some(slice) = slice.filter(|slice| slice.recalled_at.is_none()) {
            standing.level.add(self.tallies.spent(slice) - slice.spent);
        }
        standing
    }

    fn spendable<'a>(&self, (demand, shared): Found<'a>) -> Option<&'a Slice> {
        shared?
            .window()?
            .spendable(self.me, demand.allowance?, self.latest)
    }

    fn covers(&self, found @ (demand, _): Found) -> bool {
        let left = || {
            self.spendable(found)
                .map_or(0, |slice| self.tallies.left(slice))
        };
        is_decided_here(demand) || demand.in_turn().amount <= left()
    }

    fn spend(&mut self, ledger: &Ledger, found @ (demand, _): Found) -> Standing {
        let mut standing = self.standing_of(ledger, found, self.clock);
        match self.spendable(found) {
            Some(slice) if demand.amount > 0 => {
                standing.level.add(demand.amount);
                if !demand.dry_run {
                    self.tallies.of(slice, || ledger.counter_id(demand)).spent += demand.amount;
                }
            }
            // Only a size is weighed and not counted.
            _ => standing.would_refuse = demand.allowance.is_some_and(|most| demand.amount > most),
        }
        standing
    }

    /// Reports on the demands' slices, and hands back those that are too small to serve the request.
    fn reports_for(&mut self, ledger: &Ledger, found: &[Found], may_borrow: bool) -> Vec<Report> {
        let mut reports = Vec::new();
        for &(demand, shared) in found {
            let window = shared.and_then(Counter::window);
            if let Some(slice) = window.and_then(|window| window.slice_of(self.me)) {
                let is_useless = may_borrow && !self.covers((demand, shared));
                let tally = self.tallies.of(slice, || ledger.counter_id(demand));
                tally.hand_back |= is_useless;
                reports.push(tally.clone());
            }
        }
        reports
    }

    /// Stops spending from these slices. The next reports hand them back.
    pub fn hand_back(&mut self, ledger: &Ledger, recalls: Vec<Recall>) {
        for recall in recalls {
            if let Some(slice) = ledger.slice(&recall.counter, recall.slice) {
                self.tallies.of(slice, || recall.counter).hand_back = true;
            }
        }
    }

    /// For when a snapshot may have skipped recalls.
    pub fn hand_back_all(&mut self, ledger: &Ledger) {
        self.hand_back(ledger, ledger.slices_of(self.me));
    }

    /// Hands everything back, and borrows no more.
    pub fn retire(&mut self, ledger: &Ledger) {
        self.is_retired = true;
        self.hand_back_all(ledger);
    }

    pub fn slices(&self) -> usize {
        self.tallies.count()
    }

    /// Everything that the replica does not show yet. A lost report is simply made again.
    pub fn reports(&mut self, ledger: &Ledger) -> Vec<Report> {
        self.tallies.unsettled(ledger)
    }

    /// Frees a bounded number of ended counters of the limits that are not shared.
    pub fn sweep(&mut self, ledger: &Ledger, now: Now) {
        self.tick(ledger, now);
        self.private.sweep(ledger, self.clock);
    }
}

/// Whether the demand needs nothing from the ledger.
fn is_decided_here(demand: &Demand) -> bool {
    demand.is_private() || !demand.is_counted()
}

/// Whether a replica that is a moment behind is still right to refuse the demand: so it is for a
/// count that only time brings down.
fn may_refuse_here(ledger: &Ledger, demand: &Demand) -> bool {
    is_decided_here(demand)
        || matches!(demand.limit.kind, Kind::Rate(_)) && !ledger.is_corrected(demand.index)
}
