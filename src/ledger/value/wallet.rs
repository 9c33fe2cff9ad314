//! One counter's grants, and which of them paid for what.
//!
//! The counter goes on counting all that is used. The wallet beside it knows how much of that its grants
//! paid for, and the rest is the allowance's. So a counter with no grants has no wallet, and what an
//! ended grant paid for stays paid. Draws are kept by their time, and so follow any edit of the calendar.

use serde::{Deserialize, Serialize};

use super::grant::{Grant, GrantTerms};
use super::tenant::Tenant;
use super::time::Time;
use super::usage::{Credit, PeriodUsage, add};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Wallet {
    /// In the order of their serials.
    pub grants: Vec<Grant>,
    /// Oldest first, so that a refund can undo the latest.
    runs: Vec<Run>,
    /// How many grants there have been.
    made: u32,
    /// What an import last put in a period, and when.
    pub imported: Option<(Time, u64)>,
    /// When it must next be looked at.
    pub due: Time,
    pub tenant: Tenant,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Source {
    /// With its top-ups.
    Allowance,
    /// By its serial, or 0 once it is forgotten.
    Grant(u32),
    /// Work that was done, and that nothing had room for. The next grant pays for it.
    Overdraft,
    /// Reserved of any grant.
    Held,
}

/// Where the units of one charge came from, in order.
pub type Draws = Vec<(Source, u64)>;

/// Units that one source paid in a row, within one period.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Run {
    at: Time,
    /// Of that period, as it was then.
    end: Time,
    source: Source,
    units: u64,
}

/// The period that is charged.
#[derive(Debug, Clone, Copy)]
pub struct Basis {
    /// What the wallet's methods charge or give back, they also put in its figures.
    pub period: PeriodUsage,
    /// With its top-ups.
    pub limit: Option<u64>,
    pub now: Time,
}

impl Run {
    fn is_in(&self, period: &PeriodUsage) -> bool {
        period.start <= self.at && self.at < period.end
    }
}

fn total(draws: &[(Source, u64)]) -> u64 {
    draws.iter().map(|it| it.1).sum()
}

/// Keeps the first `units`, and gives the rest.
fn split_off(draws: &mut Draws, mut units: u64) -> Draws {
    let mut rest = Draws::new();
    for (source, own) in draws.iter_mut() {
        let kept = units.min(*own);
        rest.push((*source, *own - kept));
        (*own, units) = (kept, units - kept);
    }
    draws.retain(|it| it.1 > 0);
    rest
}

impl Wallet {
    /// For a counter that may already be overdrawn. What is over only since its limit was lowered is no debt.
    pub fn new(basis: &Basis) -> Wallet {
        let (mut wallet, period) = (Wallet::default(), basis.period);
        if let Some(limit) = basis.limit.zip(period.last_limit).map(|(a, b)| a.max(b)) {
            let over = period.used().saturating_sub(limit).min(period.confirmed);
            wallet.note(basis, Source::Overdraft, over);
        }
        wallet
    }

    pub fn add(&mut self, terms: GrantTerms, made_at: Time) {
        self.made += 1;
        self.grants.push(Grant {
            terms,
            serial: self.made,
            made_at,
            spent: 0,
            reserved: 0,
            spent_at: made_at,
            voided_at: None,
            is_announced: false,
        });
    }

    pub fn find(&self, id: &str) -> Option<usize> {
        self.grants.iter().position(|it| *it.terms.id == *id)
    }

    /// The position of the grant that was made of what a period left over.
    pub fn rollover_of(&self, period: &PeriodUsage) -> Option<usize> {
        (self.grants.iter()).position(|it| it.start() == period.end && it.is_rollover())
    }

    fn position(&self, source: Source) -> Option<usize> {
        let Source::Grant(serial) = source else {
            return None;
        };
        self.grants
            .binary_search_by_key(&serial, |it| it.serial)
            .ok()
    }

    fn grant(&mut self, source: Source) -> Option<&mut Grant> {
        self.position(source).map(|index| &mut self.grants[index])
    }

    fn sum(&self, period: &PeriodUsage, counts: impl Fn(Source) -> bool) -> u64 {
        let runs = self
            .runs
            .iter()
            .filter(|it| it.is_in(period) && counts(it.source));
        runs.map(|it| it.units).sum()
    }

    /// How much of what the period has confirmed was paid by grants.
    pub fn paid(&self, period: &PeriodUsage) -> u64 {
        self.sum(period, |it| matches!(it, Source::Grant(_)))
    }

    /// How much of what the period has confirmed has no run: it came before the wallet, or was imported.
    pub fn unexplained(&self, period: &PeriodUsage) -> u64 {
        period
            .confirmed
            .saturating_sub(self.sum(period, |it| it != Source::Held))
    }

    /// How much of the period's use falls on its allowance.
    pub fn own_use(&self, period: &PeriodUsage) -> u64 {
        let granted = self.sum(period, |it| matches!(it, Source::Grant(_) | Source::Held));
        period.used().saturating_sub(granted)
    }

    /// Whether a grant has ended, or was used up before the newest began.
    fn is_past(&self, now: Time) -> impl Fn(&Grant) -> bool + use<> {
        let live = self
            .grants
            .iter()
            .filter(|it| it.is_live(now) && it.terms.units > 0);
        let newest = live.map(|it| (it.start(), it.serial)).max();
        move |it| it.has_ended(now) || it.is_used_up() && Some((it.spent_at, it.serial)) < newest
    }

    /// The grants that a caller is shown, in the order of spending.
    pub fn present(&self, now: Time) -> Vec<&Grant> {
        let is_past = self.is_past(now);
        let is_shown = |it: &&Grant| it.is_live(now) && it.terms.units > 0 && !is_past(it);
        let mut grants = Vec::from_iter(self.grants.iter().filter(is_shown));
        grants.sort_by_key(|it| it.order());
        grants
    }

    pub fn credit(&self, basis: &Basis) -> Credit {
        let (period, now) = (&basis.period, basis.now);
        let live = self.grants.iter().filter(|it| it.is_live(now));
        let (left, own) = (live.map(Grant::unused).fold(0, add), self.own_use(period));
        // A lowered allowance takes nothing from the grants.
        let over = basis
            .limit
            .filter(|_| left > 0)
            .map_or(0, |it| own.saturating_sub(it));
        let is_past = self.is_past(now);
        let is_of_past = |source| match source {
            Source::Grant(_) => self
                .position(source)
                .is_none_or(|it| is_past(&self.grants[it])),
            _ => false,
        };
        let later = self
            .grants
            .iter()
            .filter(|it| now < it.start() && it.remaining(now) > 0);
        Credit {
            units: add(add(period.used() - own, over), left),
            left,
            past: self.sum(period, is_of_past) + over,
            next_start: later.map(Grant::start).min(),
        }
    }

    /// What could pay for work at `at`, in the order of spending, each with what it has left.
    fn sources(&self, basis: &Basis, at: Time) -> Draws {
        let period = &basis.period;
        // What a period left over cannot pay for that same period.
        let may_pay = |it: &&Grant| {
            let from = if it.is_rollover() { period.start } else { at };
            it.start() <= from && it.remaining(basis.now) > 0
        };
        let grants = self
            .grants
            .iter()
            .filter(may_pay)
            .map(|it| (it.order(), Source::Grant(it.serial), it.unused()));
        // What a closed period left over is gone from it as far as that has been drawn on.
        let rolled = self.rollover_of(period).map(|index| &self.grants[index]);
        let taken = self.own_use(period) + rolled.map_or(0, |it| it.spent + it.reserved);
        let room = basis.limit.map_or(u64::MAX, |it| it.saturating_sub(taken));
        let allowance = ((0, period.end, period.start, 0), Source::Allowance, room);
        let mut all = Vec::from_iter(grants.chain([allowance]));
        all.sort_by_key(|it| it.0);
        all.into_iter().map(|it| (it.1, it.2)).collect()
    }

    pub fn room(&self, basis: &Basis, at: Time) -> u64 {
        self.sources(basis, at)
            .iter()
            .map(|it| it.1)
            .fold(0, u64::saturating_add)
    }

    fn plan(&self, basis: &Basis, at: Time, units: u64) -> Draws {
        let mut draws = self.sources(basis, at);
        draws.push((Source::Overdraft, u64::MAX));
        split_off(&mut draws, units);
        draws
    }

    fn note(&mut self, basis: &Basis, source: Source, units: u64) {
        let PeriodUsage { start, end, .. } = basis.period;
        // Holds that are confirmed in turn would make a run each, so past a few they go by source.
        let is_merged = source == Source::Held || self.runs.len() > 4 * self.grants.len() + 256;
        let own = self
            .runs
            .iter_mut()
            .rev()
            .filter(|it| it.end == end && start <= it.at);
        let mut own = own.filter(|it| (it.source == Source::Held) == (source == Source::Held));
        let last = own.find(|it| it.source == source || !is_merged);
        match last.filter(|it| it.source == source) {
            Some(run) => run.units += units,
            None if units == 0 => {}
            None => {
                let at = basis.now.min(end.minus(1)).max(start);
                self.runs.push(Run {
                    at,
                    end,
                    source,
                    units,
                });
            }
        }
    }

    /// Takes up to `units` out of the latest runs that `is_picked`, and says whose they were.
    fn undo(&mut self, mut units: u64, is_picked: impl Fn(&Run) -> bool) -> Draws {
        let mut undone = Draws::new();
        for run in self.runs.iter_mut().rev().filter(|it| is_picked(it)) {
            let part = units.min(run.units);
            (run.units, units) = (run.units - part, units - part);
            undone.extend((part > 0).then_some((run.source, part)));
        }
        self.runs.retain(|it| it.units > 0);
        for (source, units) in &undone {
            self.grant(*source)
                .into_iter()
                .for_each(|it| it.spent -= units);
        }
        undone
    }

    fn pay(&mut self, basis: &mut Basis, draws: &[(Source, u64)]) {
        for &(source, units) in draws {
            if let Some(grant) = self.grant(source) {
                (grant.spent, grant.spent_at) = (grant.spent + units, basis.now);
            }
            self.note(basis, source, units);
            basis.period.confirmed += units;
        }
    }

    /// Confirms `units` of work that was done at `at`.
    pub fn spend(&mut self, basis: &mut Basis, at: Time, units: u64) -> Draws {
        let draws = self.plan(basis, at, units);
        self.pay(basis, &draws);
        draws
    }

    pub fn hold(&mut self, basis: &mut Basis, draws: &[(Source, u64)]) {
        for &(source, units) in draws {
            if let Some(grant) = self.grant(source) {
                grant.reserved += units;
                self.note(basis, Source::Held, units);
            }
            basis.period.reserved += units;
        }
    }

    fn release(&mut self, basis: &mut Basis, draws: &[(Source, u64)]) {
        let (period, mut granted) = (basis.period, 0);
        for &(source, units) in draws {
            if let Some(grant) = self.grant(source) {
                grant.reserved -= units;
                granted += units;
            }
        }
        let is_held = |run: &Run| run.source == Source::Held;
        let found = total(&self.undo(granted, |it| is_held(it) && it.is_in(&period)));
        // An edit may have parted the hold from its run.
        self.undo(granted - found, is_held);
        basis.period.reserved = period.reserved.saturating_sub(total(draws));
    }

    /// A hold's draws in full: what it had before there was a wallet, and what a grant paid that has
    /// been taken back, are the allowance's.
    fn complete(&self, draws: &[(Source, u64)], held: u64, is_open: bool) -> Draws {
        // If the wallet went with that grant, another may have its serial now.
        let has = |source, units| {
            (self.position(source)).is_some_and(|it| !is_open || units <= self.grants[it].reserved)
        };
        let known = draws.iter().map(|&(source, units)| match source {
            Source::Grant(_) if !has(source, units) => (Source::Allowance, units),
            _ => (source, units),
        });
        let earlier = (Source::Allowance, held.saturating_sub(total(draws)));
        let mut all = Draws::from_iter([earlier].into_iter().chain(known));
        split_off(&mut all, held);
        all
    }

    /// Makes an open hold of `held` units one of `units`.
    pub fn resize(
        &mut self,
        basis: &mut Basis,
        draws: &[(Source, u64)],
        held: u64,
        units: u64,
    ) -> Draws {
        let mut kept = self.complete(draws, held, true);
        let returned = split_off(&mut kept, units);
        self.release(basis, &returned);
        let more = self.plan(basis, basis.now, units.saturating_sub(held));
        self.hold(basis, &more);
        for (source, units) in more {
            match kept.iter_mut().find(|it| it.0 == source) {
                Some(earlier) => earlier.1 += units,
                None => kept.push((source, units)),
            }
        }
        kept
    }

    /// Takes back the confirming of `held` units, and gives the draws that a refund has not taken meanwhile.
    pub fn unconfirm(&mut self, basis: &mut Basis, draws: &[(Source, u64)], held: u64) -> Draws {
        let (period, mut undone) = (basis.period, Draws::new());
        let mut unexplained = self.unexplained(&period);
        for (source, units) in self.complete(draws, held, false) {
            let found = total(&self.undo(units, |it| it.source == source && it.is_in(&period)));
            let runless = (units - found).min(unexplained) * u64::from(source == Source::Allowance);
            unexplained -= runless;
            undone.push((source, found + runless));
        }
        // What is missing was an overdraft that a grant has since paid, or was refunded.
        undone.extend(self.refund(basis, held.saturating_sub(total(&undone))));
        undone.push((Source::Allowance, held.saturating_sub(total(&undone))));
        basis.period.confirmed = period.confirmed.saturating_sub(held);
        undone
    }

    /// Confirms `units` in the place of a hold. What the hold had pays first, even of a grant that has
    /// ended since, and the rest of that goes back to where it came from.
    pub fn settle(
        &mut self,
        basis: &mut Basis,
        draws: &[(Source, u64)],
        held: u64,
        is_open: bool,
        units: u64,
    ) -> Draws {
        let mut kept = match is_open {
            true => self.complete(draws, held, true),
            false => self.unconfirm(basis, draws, held),
        };
        if is_open {
            self.release(basis, &kept);
        }
        split_off(&mut kept, units);
        self.pay(basis, &kept);
        let more = self.spend(basis, basis.now, units - total(&kept));
        [kept, more].concat()
    }

    /// Gives confirmed units back, the latest first.
    pub fn refund(&mut self, basis: &mut Basis, units: u64) -> Draws {
        let (period, units) = (basis.period, units.min(basis.period.confirmed));
        basis.period.confirmed -= units;
        self.undo(units, |it| it.source != Source::Held && it.is_in(&period))
    }

    /// How much of the period's overdraft its grants can pay now.
    pub fn payable_debt(&self, basis: &Basis) -> u64 {
        let debt = self.sum(&basis.period, |it| it == Source::Overdraft);
        match basis.limit.filter(|_| debt > 0) {
            Some(limit) => debt
                .min(self.own_use(&basis.period).saturating_sub(limit))
                .min(self.room(basis, basis.now)),
            None => 0,
        }
    }

    pub fn pay_debt(&mut self, basis: &mut Basis) {
        let units = self.payable_debt(basis);
        if units == 0 {
            return;
        }
        let (draws, period) = (self.plan(basis, basis.now, units), basis.period);
        self.undo(units, |it| {
            it.source == Source::Overdraft && it.is_in(&period)
        });
        basis.period.confirmed = period.confirmed.saturating_sub(units);
        self.pay(basis, &draws);
    }

    pub fn has_debt(&self) -> bool {
        self.runs.iter().any(|it| it.source == Source::Overdraft)
    }

    /// Removes the grants that `is_picked`. What they have paid is the `heir`'s from then on.
    pub fn remove(&mut self, heir: Source, is_picked: impl Fn(&Grant) -> bool) {
        let removed = Vec::from_iter(self.grants.extract_if(.., |it| is_picked(it)));
        for grant in removed {
            self.undo(grant.reserved, |it| it.source == Source::Held);
            let own = self
                .runs
                .iter_mut()
                .filter(|it| it.source == Source::Grant(grant.serial));
            own.for_each(|run| run.source = heir);
        }
        self.runs.dedup_by(|later, run| {
            let is_same = (later.source, later.end) == (run.source, run.end);
            run.units += later.units * u64::from(is_same);
            is_same
        });
    }

    /// Forgets what was paid before `before`, in periods whose end `is_too_old`.
    pub fn forget_runs(&mut self, before: Time, is_too_old: impl Fn(Time) -> bool) {
        (self.runs)
            .retain(|it| before <= it.at || it.source == Source::Held || !is_too_old(it.end));
        self.imported.take_if(|it| it.0 < before);
    }

    /// The end of the last period that a grant has paid in.
    pub fn paid_until(&self) -> Option<Time> {
        let paid = self
            .runs
            .iter()
            .filter(|it| matches!(it.source, Source::Grant(_)));
        paid.map(|it| it.end).max()
    }

    /// Moves all that has happened to the times that `real` gives.
    pub fn change_times(&mut self, real: impl Fn(Time) -> Time) {
        // About right, which is enough: a run is forgotten by its end, and found by its time.
        for run in self.runs.iter_mut().filter(|it| it.end != Time::NEVER) {
            run.end = run.end.minus(run.at.since(real(run.at)));
        }
        let grants = self.grants.iter_mut().flat_map(|it| {
            [&mut it.made_at, &mut it.spent_at]
                .into_iter()
                .chain(&mut it.voided_at)
        });
        let others = (self.runs.iter_mut().map(|it| &mut it.at))
            .chain(self.imported.iter_mut().map(|it| &mut it.0));
        grants.chain(others).for_each(|time| *time = real(*time));
    }

    /// About the memory that it takes.
    pub fn bytes(&self) -> u64 {
        let texts = |it: &Grant| it.terms.id.len() + it.terms.note.as_deref().map_or(0, str::len);
        let grants = self.grants.iter().map(|it| 208 + texts(it) as u64);
        176 + grants.sum::<u64>() + 48 * self.runs.len() as u64
    }
}
