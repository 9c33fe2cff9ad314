//! What time does to a quota's [`Wallet`]: periods roll over, a debt is paid, and old grants go.
//!
//! The first two are worked out whenever a counter is read, and kept when it is written. So the end of
//! a period costs nothing, however many counters it concerns.

use std::borrow::Cow;

use super::{DAY_MS, Periods, calendar, too_old_at};
use crate::ledger::value::grant::ROLLOVER_PREFIX;
use crate::ledger::value::wallet::{Basis, Source, Wallet};
use crate::ledger::{Demand, Grant, GrantTerms, PeriodUsage, Time};
use crate::policy::Rollover;

/// How long a grant is listed after its end. A payment provider's repeat finds it for as long.
const LISTED_MS: u64 = 400 * DAY_MS;
/// The receiver of webhooks is told this long before a grant expires.
const NOTICE_MS: u64 = 3 * DAY_MS;

impl Basis {
    /// A closed period keeps the limit that it had, whatever plan has come since.
    pub fn of(demand: &Demand, period: PeriodUsage, now: Time) -> Basis {
        let limit = match period.end <= now && demand.rules.format.meters() {
            true => period.last_limit,
            false => period.limit(demand),
        };
        Basis { period, limit, now }
    }
}

impl Grant {
    /// `None` if there is nothing to tell, whatever the time.
    pub fn notice_at(&self) -> Option<Time> {
        let is_wanted = !self.is_announced && !self.is_rollover() && self.voided_at.is_none();
        let end = Some(self.terms.expires_at).filter(|it| is_wanted && *it != Time::NEVER)?;
        (!self.is_used_up()).then_some(end.minus(NOTICE_MS).max(self.start()))
    }

    fn forgotten_at(&self) -> Time {
        let end = self
            .voided_at
            .unwrap_or(Time::NEVER)
            .min(self.terms.expires_at);
        match self.is_rollover() {
            _ if self.reserved > 0 => Time::NEVER,
            true => end.plus(DAY_MS),
            false if end == Time::NEVER && self.is_used_up() => self.spent_at.plus(LISTED_MS),
            false => end.plus(LISTED_MS),
        }
    }
}

impl Wallet {
    fn left_over(&self, period: &PeriodUsage, rollover: Rollover) -> u64 {
        let allowance = period
            .last_limit
            .map_or(0, |it| it.saturating_sub(period.top_up));
        allowance
            .saturating_sub(self.own_use(period))
            .min(rollover.max)
    }

    /// The wallet as it is `now`, if there is one. Periods that ended by `rolls_after` leave nothing over.
    pub fn at<'a>(
        stored: Option<&'a Wallet>,
        periods: &Periods,
        demand: &Demand,
        rolls_after: Time,
        now: Time,
    ) -> Option<Cow<'a, Wallet>> {
        let mut basis = Basis::of(demand, periods.open_at(demand, now), now);
        let mut wallet = stored.map_or_else(|| Cow::Owned(Wallet::new(&basis)), Cow::Borrowed);
        // Its period is open again, since an edit or a leap was undone.
        let is_early = |it: &Grant| it.is_rollover() && basis.period.start < it.start();
        if wallet.grants.iter().any(is_early) {
            wallet.to_mut().remove(Source::Allowance, is_early);
        }
        let rolled = wallet
            .grants
            .iter()
            .filter(|it| it.is_rollover())
            .map(Grant::start);
        // Nothing rolls over from before the counter's first use.
        let first_use = periods.read(|list| list.first().map_or(Time::NEVER, |it| it.start));
        let after = rolled.fold(first_use.max(rolls_after), Time::max);
        if let Some(rollover) = demand
            .quota()
            .rollover
            .filter(|_| after < basis.period.start)
        {
            wallet
                .to_mut()
                .roll_over(periods, demand, &basis.period, rollover, after);
        }
        if wallet.payable_debt(&basis) > 0 {
            wallet.to_mut().pay_debt(&mut basis);
        }
        (stored.is_some() || !wallet.grants.is_empty()).then_some(wallet)
    }

    /// Makes the grants that are still live, of the periods that ended past `after`.
    fn roll_over(
        &mut self,
        periods: &Periods,
        demand: &Demand,
        open: &PeriodUsage,
        rollover: Rollover,
        after: Time,
    ) {
        let calendar = calendar(demand);
        let ends = std::iter::successors(Some(open.end), |end| Some(calendar.bounds(*end).1));
        let mut ends = Vec::from_iter(ends.take(rollover.periods as usize));
        let (mut end, mut made) = (open.start, Vec::new());
        while after < end
            && let Some(expires_at) = ends.pop()
        {
            let period = periods.period(demand, periods.mark_at(demand, end.minus(1)));
            let terms = GrantTerms {
                id: format!("{ROLLOVER_PREFIX}{}", period.start.timestamp()).into(),
                units: self.left_over(&period, rollover),
                priority: 0,
                starts_at: Some(end),
                expires_at,
                note: None,
            };
            made.push((terms, period.start));
            end = period.start;
        }
        made.into_iter()
            .rev()
            .for_each(|(terms, start)| self.add(terms, start));
    }

    /// Follows a change: a closed period may now leave more over, or less, and what was given back may
    /// pay a debt. Also forgets what is old, and sets when to look again.
    pub fn review(
        &mut self,
        demand: &Demand,
        changed: &PeriodUsage,
        open: &PeriodUsage,
        now: Time,
    ) {
        if let Some((rollover, index)) = demand.quota().rollover.zip(self.rollover_of(changed)) {
            let (left_over, grant) = (self.left_over(changed, rollover), &mut self.grants[index]);
            grant.terms.units = left_over.max(grant.spent + grant.reserved);
        }
        let open = if changed.end <= now { open } else { changed };
        self.pay_debt(&mut Basis::of(demand, *open, now));
        // Nothing goes that a leap of the clocks has only made look old.
        let undoable_ms = demand.rules.undoable_ms;
        let steady = now.minus(undoable_ms);
        self.remove(Source::Grant(0), |it| it.forgotten_at() <= steady);
        self.forget_runs(open.start.minus(undoable_ms), |end| {
            too_old_at(demand, end) <= steady
        });

        let has_debt = self.has_debt();
        let each = self.grants.iter().flat_map(|it| {
            // While all that is left of it is reserved, there is nothing to tell.
            let notice = it
                .notice_at()
                .filter(|at| now < *at || it.remaining(now) > 0);
            let start = Some(it.start()).filter(|start| has_debt && now < *start);
            [Some(it.forgotten_at().plus(undoable_ms)), notice, start]
        });
        let last = self
            .paid_until()
            .map(|end| too_old_at(demand, end))
            .max(self.imported.map(|_| open.end));
        let last = last.map(|it| it.plus(undoable_ms).max(now.plus(DAY_MS)));
        self.due = each.flatten().min().or(last).unwrap_or(now);
    }
}
