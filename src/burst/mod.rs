//! What a node decides by itself, with no message: most checks of rates, and most refusals.
//!
//! [`Burst::decide`] looks at the node's replica of the ledger, and does one of three things:
//!
//! - It **admits**, if each limit is covered by this node's share of it ([`holder`]), has
//!   `shared = false` ([`unshared`]), or counts nothing.
//! - It **refuses**, if the replica shows a spent rate. Only time brings such a count down, so a replica
//!   that is a moment behind is still right, and a flood never reaches the leader. A rate that a confirm
//!   can lower is left to the ledger.
//! - Otherwise it says to **ask** the ledger, after a report of what this node has admitted.
//!
//! # Invariants
//!
//! `ledger/lending/mod.rs` has why shares never take a limit over. This is the holder's part of that:
//!
//! - **Shares are read from the replica at every spend.** So no lost message or skipped entry can hide a
//!   slice or a recall.
//! - **What the replica does not show stays within this node's share**, and fits with all the other
//!   shares spent in full. It is reported until the replica shows it.
//! - **An admission must fit by the earliest that cluster time could be, and counts from the latest.**
//!   Where a window may have ended between the two, the ledger decides.
//! - **Nothing is decided without a live quorum proof**, which is where a [`Now`] comes from. So a node
//!   that is cut off, and hears of no recall, lowered limit or jump of time, stops within a second.
//! - **A request is all or nothing.** Shares are spent only once every limit is known to fit, and an
//!   unshared charge is taken back if the ledger refuses.
//!
//! # What it leaves out
//!
//! Like the ledger, it reads no clock and sends nothing: the limiter passes the time in, and proposes
//! the reports. It admits no reserve or request with an idempotency key, and delays nothing by a shared
//! limit. Nothing here survives a restart.

mod holder;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
mod unshared;

use std::borrow::Cow;
use std::sync::Arc;

use smallvec::SmallVec;

use self::holder::Holder;
use self::unshared::Unshared;
pub use self::unshared::{Spent, Tentative};
use crate::ledger::{
    Admission, Admitted, Decision, Demand, Evaluation, Found, Incarnation, Ledger, Lent, Now,
    Refusal, Rejection, Report, ResolvedRequest, Spend, Standing, Time, Verdict, evaluate,
};
use crate::policy::{ACCOUNT_KEY, Algorithm, Kind, Rate};

/// Well inside the 200 ms by which `remaining` may trail other nodes' spending.
pub const REPORT_EVERY_MS: u64 = 80;

/// A share is refilled early once half of it is spent, if that is at least so many units.
const WORTH_A_REFILL: u64 = 4;

/// Reports add counters whether there is room or not, so within this of a cap the ledger adds them.
const SPARE_COUNTERS: usize = 1024;

pub struct Burst {
    holder: Holder,
    unshared: Unshared,
    /// It goes back only when a leap is undone, though a newer proof's bound may.
    clock: Time,
    /// The ledger's running total of leaps, when `clock` was set.
    leapt_ms: i64,
    /// The latest that cluster time may be. By this, no shared window serves or refuses past its end.
    latest: Time,
    /// `clock` is past the latest that the proof allows, so the ledger may still count what it has ended.
    is_ahead: bool,
    /// When the last report was made.
    reported_at: Time,
    is_report_due: bool,
}

#[derive(Debug)]
pub enum Step {
    Decided(Decision),
    /// The request must go to the ledger, and the answer to [`Burst::finish`].
    Ask(Tentative),
}

impl Burst {
    /// `node` is the id of the data directory that `me` runs on.
    pub fn new(me: Incarnation, node: u64) -> Burst {
        Burst {
            holder: Holder::new(me, node),
            unshared: Unshared::default(),
            clock: Time(0),
            leapt_ms: 0,
            latest: Time(0),
            is_ahead: false,
            reported_at: Time(0),
            is_report_due: false,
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
        (self.latest, self.is_ahead) = (self.clock.max(now.latest), now.latest < self.clock);
        self.holder.catch_up(ledger);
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
        let mut demands = ledger.demands(ledger.rules(), &accounts, request, clock)?;
        if request.idempotency.is_some_and(|it| ledger.remembers(it)) {
            let paid_for =
                (demands.iter_mut()).filter(|it| it.is_unshared() && !it.binds_repeats());
            paid_for.for_each(|demand| demand.amount = 0);
        }
        if request.record.is_some() {
            self.is_report_due |= (demands.iter()).any(|it| it.limit.local_allowances.is_some());
            let charged = self
                .unshared
                .charge(ledger, &accounts, &demands, clock, clock);
            return charged.map(Step::Ask);
        }
        let found: SmallVec<[_; 4]> = demands.iter().map(|it| ledger.find(it)).collect();
        let decided = |request: &ResolvedRequest, standings, verdict| {
            let (policy, accounts) = (ledger.policy(), accounts.clone());
            let decision = Decision::new(policy, request, accounts, standings, verdict, clock);
            Ok(Step::Decided(decision))
        };

        let may_borrow = !self.holder.is_retired
            && ledger.format().lends_shares()
            && request.reserve.is_none()
            && request.idempotency.is_none()
            && (demands.iter()).all(|it| is_decided_here(it) || it.is_lendable());
        // Envoy may probe with a cost of 0 and charge after the work. The ledger must see a limit's
        // first probe, so as to take such a late charge even when it does not fit.
        let charges_late = ledger.format().charges_all_work();
        let is_first_probe =
            |it: &Demand| it.is_probe && it.counts_units() && !ledger.is_probed(it.index);
        let is_covered = may_borrow
            && found.iter().all(|found| self.covers(ledger, found))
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
            // The ledger's answer should show what this node has admitted before.
            self.is_report_due |= (demands.iter()).any(|it| it.limit.local_allowances.is_some());
            (request.min_delay_ms, request.borrow) = (delay_ms, may_borrow);
            return Ok(Step::Ask(tentative));
        }

        let mut unshared = self.finish(ledger, tentative, Spent::All).into_iter();
        let standings = found.iter().filter_map(|it| match it.demand.is_unshared() {
            true => unshared.next(),
            false => Some(self.spend(ledger, it, request)),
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
        let counted = counted.map(|it| self.with_unshown(ledger, self.here(ledger, it), now));
        let counted: SmallVec<[_; 4]> = counted.collect();
        evaluate(counted.iter(), now.into(), now)
    }

    /// The counter that decides at this node: its own if the limit is unshared, else the replica's.
    /// Of all that is out, it has only what lost holders have.
    fn here<'a>(&'a self, ledger: &Ledger, found: &'a Found<'a>) -> Found<'a> {
        if found.demand.is_unshared() {
            return self.unshared.find(ledger, found.demand);
        }
        let mut here = Found::new(found.demand, found.counter.as_deref().map(Cow::Borrowed));
        if ledger.holders().has_lost()
            && let Some(lent) = ledger.shares(found, self.clock).map(|it| it.lent())
        {
            let units = lent.lost;
            here.lent = Lent { units, ..lent };
        }
        here
    }

    /// Counts this node's own admissions against a demand, as those of a holder that is never to answer.
    fn with_unshown<'a>(&self, ledger: &Ledger, mut found: Found<'a>, now: Time) -> Found<'a> {
        let unshown = self.holder.unshown(&ledger.counter_id(found.demand));
        if unshown.clone().next().is_some() {
            let left = |standing: Standing| standing.level.remaining.unwrap_or(0);
            let shown = left(found.standing(now));
            let units =
                found.lent.lost + shown.saturating_sub(left(found.standing_with(now, unshown)));
            // Beyond that, only the ledger can say when there will be room.
            let size = found.demand.limit.burst().or(found.demand.allowance);
            if Some(units + found.demand.in_turn().amount) <= size {
                (found.lent.units, found.lent.lost) = (units, units);
                found.lent.lost_until = Time::NEVER;
            }
        }
        found
    }

    /// Where a counter stands, with what this node has admitted and its replica does not show.
    pub fn standing(&mut self, ledger: &Ledger, demand: &Demand, now: Time) -> Standing {
        self.holder.catch_up(ledger);
        self.standing_of(ledger, &ledger.find(demand), now)
    }

    fn standing_of(&self, ledger: &Ledger, found: &Found, now: Time) -> Standing {
        let (here, counter) = (self.here(ledger, found), ledger.counter_id(found.demand));
        match found.demand.is_shared_rate() {
            true => here.standing_with(now, self.holder.unshown(&counter)),
            false => here.standing(now),
        }
    }

    fn covers(&self, ledger: &Ledger, found: &Found) -> bool {
        let (demand, me) = (found.demand, self.holder.me);
        let amount = demand.in_turn().amount;
        if is_decided_here(demand) || amount == 0 {
            return true;
        }
        let Some(shares) = ledger.shares(found, self.clock) else {
            return false;
        };
        let unshown = self.holder.unshown(&ledger.counter_id(demand));
        let spent: u64 = unshown.clone().map(|spend| spend.units).sum();
        let under_way =
            || SPARE_COUNTERS + ledger.holders().active().count() * self.holder.counters();
        self.holder.may_spend()
            && !self.is_ahead
            && spent + amount <= shares.spendable_by(me)
            && found.fits_after(spent + shares.out_to_others(me), self.clock.into())
            && ledger.has_room_for(found, under_way)
            && self
                .window_end(found, unshown)
                .is_none_or(|end| self.latest < end)
    }

    /// The end of the fixed window that an admission would now be in.
    fn window_end(&self, found: &Found, unshown: impl Iterator<Item = Spend>) -> Option<Time> {
        match rate_of(found.demand)?.algorithm {
            Algorithm::Fixed { .. } => found.standing_with(self.clock, unshown).level.reset_at,
            Algorithm::Sliding | Algorithm::TokenBucket { .. } => None,
        }
    }

    fn spend(&mut self, ledger: &Ledger, found: &Found, request: &ResolvedRequest) -> Standing {
        let (demand, clock) = (found.demand, self.clock);
        let Some(rate) = rate_of(demand).filter(|_| demand.is_counted()) else {
            // It is a size, or has no limit. Only in shadow can it be too large and still be here.
            let would_refuse = demand.allowance.is_some_and(|most| demand.amount > most);
            return Standing {
                would_refuse,
                ..found.standing(clock)
            };
        };
        let counter = ledger.counter_id(demand);
        let unshown = self.holder.unshown(&counter);
        let end = self.window_end(found, unshown.clone());
        let spend = Spend {
            at: clock,
            spread_ms: self.latest.since(clock),
            lasts_ms: end.map_or(rate.window_ms, |end| end.since(clock)),
            units: demand.amount,
        };
        let all = unshown.chain([spend]);
        let standing = self.here(ledger, found).standing_with(clock, all.clone());
        if demand.amount == 0 || demand.dry_run {
            return standing;
        }

        let spent: u64 = all.map(|spend| spend.units).sum();
        let crosses_half = |share: u64| (spent - demand.amount..spent).contains(&(share / 2));
        let needs_refill = spent >= WORTH_A_REFILL
            && (ledger.shares(found, clock))
                .is_some_and(|it| crosses_half(it.spendable_by(self.holder.me)));
        let part = request.parts().nth(demand.part);
        let keys = part.map(|part| &part.keys);
        let is_named = || demand.limit.per.iter().any(|name| name == ACCOUNT_KEY);
        let account = keys.filter(|_| demand.account.is_some() && !is_named());
        let admitted = Admitted {
            counter,
            tenant: demand.tenant,
            account: account
                .and_then(|keys| keys.get(ACCOUNT_KEY))
                .map(Arc::from),
            spend,
        };
        let is_in_known_window = end.is_some() && found.window().map(|it| it.end) == end;
        self.holder.spend(admitted, is_in_known_window);
        if found.counter.is_none() {
            self.holder.note_grower(|| part?.asker(demand.rules));
        }
        // A quiet node's admission is reported at once.
        self.is_report_due |= needs_refill
            || self.holder.has_full_report()
            || clock.since(self.reported_at) > 2 * REPORT_EVERY_MS;
        standing
    }

    /// Whether the next report should not wait for its time.
    pub fn is_report_due(&self) -> bool {
        self.is_report_due
    }

    /// The next report, if there is anything to say. Reports must reach the ledger in order.
    pub fn report(&mut self, ledger: &Ledger) -> Option<Arc<Report>> {
        self.holder.catch_up(ledger);
        self.is_report_due = false;
        let report = self.holder.report(ledger)?;
        if !report.admitted.is_empty() {
            self.reported_at = self.clock;
        }
        Some(report)
    }

    /// The reports that the replica does not show, in order.
    pub fn unshown_reports(
        &mut self,
        ledger: &Ledger,
    ) -> impl DoubleEndedIterator<Item = &Arc<Report>> {
        self.holder.catch_up(ledger);
        self.holder.sent()
    }

    pub fn is_holder(&self, ledger: &Ledger) -> bool {
        ledger.holders().get(self.holder.me).is_some()
    }

    /// Spends no more. The next report hands everything back.
    pub fn retire(&mut self) {
        self.holder.is_retired = true;
    }

    /// How many counters have admissions that the replica does not show.
    pub fn unshown_counters(&self) -> usize {
        self.holder.counters()
    }

    /// Frees a bounded number of the unshared limits' ended counters.
    pub fn sweep(&mut self, ledger: &Ledger, now: Now) {
        self.tick(ledger, now);
        self.unshared.sweep(ledger, self.clock);
    }
}

fn rate_of<'a>(demand: &Demand<'a>) -> Option<&'a Rate> {
    match &demand.limit.kind {
        Kind::Rate(rate) => Some(rate),
        _ => None,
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
