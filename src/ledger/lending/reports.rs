//! Counting what holders have admitted, or may have.

use crate::env::landmark;
use crate::ledger::counter::Counter;
use crate::ledger::value::terms::Shape;
use crate::ledger::{Admitted, Demand, Incarnation, Ledger, Report, Spend, Time};
use crate::policy::{ACCOUNT_KEY, Algorithm};

/// A counter is kept this long past its end, so that a report still finds what it adds to. An older
/// admission is counted as if it had been made this long ago.
pub const REPORT_GRACE_MS: u64 = 500;

impl Ledger {
    pub(in crate::ledger) fn take_report(&mut self, report: &Report, from: Incarnation) {
        if let Some(node) = report.joins_as
            && self.holders().get(from).is_none()
        {
            (self.lending.holders).join(from, node, report.number.saturating_sub(1));
        }
        let holder = self.holders().get(from);
        let Some(holder) = holder.filter(|it| it.reported + 1 == report.number) else {
            return landmark::reached(landmark::REPORT_DROPPED);
        };
        let (stopped_by, rules) = (holder.stopped_by(), self.rules().clone());
        if stopped_by != Time::NEVER {
            landmark::reached(landmark::LOST_HOLDER_RETURNED);
        }
        for admitted in &report.admitted {
            let Some(index) = self.limit_of(admitted.counter.table) else {
                continue;
            };
            let key = admitted.counter.key.clone();
            let position = rules.policy.limits[index]
                .per
                .iter()
                .position(|it| it == ACCOUNT_KEY);
            let own = position.and_then(|it| key.parts().nth(it));
            if self.drops_as_erased(own, admitted.spend.at) {
                continue;
            }
            let account = match &admitted.account {
                Some(id) => self.account(id),
                None => self.access(index).account_in(&key),
            };
            let account = account.cloned();
            let mut demand = Demand::new(&rules, index, key, account.as_deref(), 0);
            demand.tenant = admitted.tenant;
            self.access(index).apply_override(&mut demand);
            // Its share was left unused for as long as this would have counted.
            if stopped_by == Time::NEVER
                || self.stamp.known < stopped_by.plus(demand.terms().lasts_ms)
            {
                self.count(&demand, admitted, stopped_by);
            }
        }
        let earliest = || report.admitted.iter().map(|it| it.spend.at).min();
        if let Some(keys) = &report.grower
            && !self.drops_as_erased(keys.get(ACCOUNT_KEY), earliest().unwrap_or_default())
        {
            self.note_grower(keys.clone());
        }
        self.lending
            .holders
            .hear(from, report.answers, self.stamp.now);
        if report.leaves {
            self.lending.holders.remove(from);
        }
    }

    fn count(&mut self, demand: &Demand, admitted: &Admitted, stopped_by: Time) {
        let now = self.stamp.now;
        let oldest = (now.minus(REPORT_GRACE_MS)).max(self.holders().doubted_until.min(now));
        let spend = admitted.spend.within(oldest, now);
        self.charge_lost_shares(demand, spend.latest());
        self.edit_for(demand, |counter| match counter {
            // It has been charged for the holder's whole share.
            Counter::Bucket(bucket) if stopped_by < bucket.at => {}
            _ => counter.count(demand, spend),
        });
        let owner = admitted.account.as_deref();
        if !self.drops_as_erased(owner, admitted.spend.at) {
            self.note_owner(demand, owner);
        }
    }

    /// A holder that had stopped by this time has admitted nothing that counts at `now`.
    fn horizon(&self, now: Time) -> Time {
        let limits = self.policy().limits.iter();
        now.minus(
            limits
                .map(|it| Shape::of(it).longest_ms())
                .max()
                .unwrap_or(0),
        )
    }

    /// How many holders' shares of some limit are left unused.
    pub fn lost_holders(&self, now: Time) -> usize {
        if !self.holders().has_lost() {
            return 0;
        }
        let holders = self.holders().since(self.horizon(now));
        holders.filter(|holder| !holder.is_active()).count()
    }

    pub(in crate::ledger) fn forget_lost_holders(&mut self) {
        if self.holders().has_lost() {
            let steady = self.stamp.known.minus(self.rules().undoable_ms);
            let horizon = self.horizon(steady.minus(REPORT_GRACE_MS));
            self.lending.holders.forget(horizon);
        }
    }

    /// Comes before a counter is written at `at`. A bucket takes on what lost holders may have spent.
    pub(in crate::ledger) fn charge_lost_shares(&mut self, demand: &Demand, at: Time) {
        if !demand.is_shared_rate() {
            return;
        }
        let is_bucket = matches!(demand.rate().algorithm, Algorithm::TokenBucket { .. });
        if !is_bucket
            || self
                .holders()
                .since(Time(0))
                .all(|it| at <= it.stopped_by())
        {
            return;
        }
        let shares = self.shares(&self.find(demand), self.stamp.known.min(at));
        let units = shares.map_or(0, |it| it.out(|holder| holder.stopped_by() < at));
        if units > 0 {
            landmark::reached(landmark::LOST_SHARE_CHARGED);
            let spend = Spend {
                at,
                units,
                ..Spend::default()
            };
            self.edit_for(demand, |it| it.count(demand, spend));
        }
    }
}
