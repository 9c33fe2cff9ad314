//! What the holders may have admitted of one counter that the ledger does not show.

use crate::ledger::counter::Counter;
use crate::ledger::state::holders::{Holder, Holders};
use crate::ledger::state::loans::Loan;
use crate::ledger::value::terms::Terms;
use crate::ledger::{
    CounterId, Demand, Found, Incarnation, Key, Ledger, Lent, PROOFS_GONE_MS, Time,
};
use crate::policy::ACCOUNT_KEY;

pub struct Shares<'a> {
    pub(super) terms: Terms,
    pub(super) loan: Option<&'a Loan>,
    holders: &'a Holders,
    /// The share before a change of policy, and of the counter's account, each with its recall.
    lowered: [Option<(u64, u64)>; 2],
    now: Time,
    /// A holder that had stopped by then no longer matters to this counter.
    since: Time,
}

impl Ledger {
    /// `None` if nothing of the demand's limit can be out. Every holder's time has reached `now`.
    pub fn shares(&self, found: &Found, now: Time) -> Option<Shares<'_>> {
        let (demand, lending) = (found.demand, &self.lending);
        if lending.holders.is_empty() || !demand.is_shared_rate() {
            return None;
        }
        let terms = demand.terms();
        // A bucket is charged for a lost holder when it is next written.
        let charged_before = match found.counter.as_deref() {
            Some(Counter::Bucket(bucket)) => bucket.at.minus(1),
            _ => Time(0),
        };
        let has_loans = lending.loans.len() > 0;
        Some(Shares {
            terms,
            loan: (has_loans.then(|| lending.loans.get(&self.counter_id(demand)))).flatten(),
            holders: &lending.holders,
            lowered: self.lowered(demand),
            now,
            since: now.minus(terms.lasts_ms).max(charged_before),
        })
    }

    fn lowered(&self, demand: &Demand) -> [Option<(u64, u64)>; 2] {
        if self.lending.lowered.len() == 0 {
            return [None; 2];
        }
        let table = self.table_id(demand.index);
        let mut named = demand.limit.per.iter().zip(demand.key.parts());
        let account = named.find(|(name, _)| *name == ACCOUNT_KEY);
        [
            Some(Key::default()),
            account.map(|(_, id)| Key::from_iter([id])),
        ]
        .map(|key| {
            let lowered = self.lending.lowered.get(&CounterId { table, key: key? })?;
            Some((
                lowered.share_of(&demand.limit.name, demand.account),
                lowered.recall,
            ))
        })
    }

    /// The demand's counter, with all that is out of it.
    pub(in crate::ledger) fn find_with_shares<'a>(&'a self, demand: &'a Demand<'a>) -> Found<'a> {
        let found = self.find(demand);
        let shares = self.shares(&found, self.stamp.known);
        let lent = shares.map_or_else(Lent::default, |it| it.lent());
        Found { lent, ..found }
    }
}

impl Shares<'_> {
    /// The most that `holder` may have admitted and not yet see in its replica.
    pub fn spendable_by(&self, holder: Incarnation) -> u64 {
        let slice = self.loan.and_then(|loan| loan.slice_of(holder));
        let slice = slice.filter(|it| it.recalled.is_none());
        let is_open = self.loan.is_none_or(|loan| loan.closed.is_none());
        let is_small = self.standing_in_all() <= self.terms.all_shares;
        let share = self.terms.share * u64::from(is_open && is_small);
        match self.holders.get(holder).is_some_and(Holder::is_active) {
            true => slice.map_or(0, |it| it.units).max(share),
            false => 0,
        }
    }

    /// What the standing shares come to while the counter is open.
    pub(super) fn standing_in_all(&self) -> u64 {
        (self.terms.share).saturating_mul(self.holders.since(self.since).count() as u64)
    }

    pub fn lent(&self) -> Lent {
        let mut lost = self.holders.since(self.since).filter(|it| !it.is_active());
        let last = lost.next().map_or(Time(0), |holder| {
            (holder.stopped_by()).min(self.now.plus(PROOFS_GONE_MS))
        });
        Lent {
            units: self.out(|_| true),
            lost: self.out(|holder| !holder.is_active()),
            lost_until: last.plus(self.terms.lasts_ms),
        }
    }

    pub fn out_to_others(&self, holder: Incarnation) -> u64 {
        self.out(|other| other.incarnation != holder)
    }

    /// The most that the holders which `count` may have admitted between them.
    pub(super) fn out(&self, counts: impl Fn(&Holder) -> bool) -> u64 {
        let (mut standing, mut larger) = (0_u64, 0_u64);
        for holder in self.holders.since(self.since).filter(|it| counts(it)) {
            let has = |recall: Option<u64>| recall.is_none_or(|it| holder.answered < it);
            let has_share = has(self.loan.and_then(|loan| loan.closed));
            let former = self.lowered.iter().flatten();
            let former = former.filter(|(_, recall)| has_share && has(Some(*recall)));
            let slice = self.loan.and_then(|loan| loan.slice_of(holder.incarnation));
            let slice = slice.filter(|it| has(it.recalled)).map(|it| it.units);
            let share = self.terms.share * u64::from(has_share);
            match former.map(|(share, _)| *share).chain(slice).max() {
                Some(units) => larger = larger.saturating_add(units.max(share)),
                None => standing = standing.saturating_add(share),
            }
        }
        // No node spends a standing share while they add up to more.
        larger.saturating_add(standing.min(self.terms.all_shares))
    }
}
