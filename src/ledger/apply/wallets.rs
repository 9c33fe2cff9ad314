//! The one way to change a wallet. It comes before the change of the counter that it belongs to.

use std::borrow::Cow;

use crate::ledger::counter::{ChargedSpan, Counter};
use crate::ledger::value::wallet::Basis;
use crate::ledger::{Demand, Ledger, PeriodUsage, Rejection, Tenant, Time, Wallet};
use crate::policy::MAX_COUNT;

/// `None` if the stored wallet is up to date, and can be changed where it lies.
fn revised(wallet: Cow<Wallet>) -> Option<Wallet> {
    match wallet {
        Cow::Owned(wallet) => Some(wallet),
        Cow::Borrowed(_) => None,
    }
}

impl Ledger {
    /// The period of a mark, or with none the open one.
    pub(super) fn period(&self, demand: &Demand, mark: Option<ChargedSpan>) -> PeriodUsage {
        let counter = self.counter(demand);
        let periods = Counter::periods_of(counter.as_deref());
        mark.map_or_else(
            || periods.open_at(demand, self.stamp.now),
            |it| periods.period(demand, it),
        )
    }

    pub(super) fn wallet(&self, demand: &Demand) -> Option<Cow<'_, Wallet>> {
        let access = Some(self.access(demand.index)).filter(|it| it.has_grants())?;
        access.wallet(
            demand,
            &Counter::periods_of(self.counter(demand).as_deref()),
        )
    }

    /// How many more units of work at `at` a quota has room for, in the period of the mark.
    pub(super) fn room(&self, demand: &Demand, mark: ChargedSpan, at: Time) -> u64 {
        let basis = Basis::of(demand, self.period(demand, Some(mark)), self.stamp.now);
        self.wallet(demand).unwrap_or_default().room(&basis, at)
    }

    /// Refuses to take a period past the largest count, where the rest would be lost.
    pub(super) fn check_sum(
        &self,
        demand: &Demand,
        mark: Option<ChargedSpan>,
        more: u64,
    ) -> Result<(), Rejection> {
        match self.format().meters() && self.period(demand, mark).used() + more > MAX_COUNT {
            true => Err(Rejection::TooLarge(demand.limit.name.clone())),
            false => Ok(()),
        }
    }

    /// A quota in shadow may not refuse, so its demand is cut to that, in the place of `held` units.
    pub(super) fn cut_shadow(&self, demand: &mut Demand, mark: Option<ChargedSpan>, held: u64) {
        if demand.limit.shadow && demand.is_quota() && self.format().meters() {
            let room = MAX_COUNT - self.period(demand, mark).used();
            demand.amount = (demand.amount).min((held + room).saturating_sub(demand.ahead));
        }
    }

    /// Lets `change` at the counter's wallet, if it has one.
    pub(super) fn edit_wallet<R>(
        &mut self,
        demand: &Demand,
        mark: Option<ChargedSpan>,
        change: impl FnOnce(&mut Wallet, &mut Basis) -> R,
    ) -> Option<R> {
        let revised = revised(self.wallet(demand)?);
        Some(self.store_wallet(demand, revised, mark, change))
    }

    /// The same, with a new one if it has none.
    pub(super) fn open_wallet<R>(
        &mut self,
        demand: &Demand,
        change: impl FnOnce(&mut Wallet, &mut Basis) -> R,
    ) -> R {
        let revised = self.wallet(demand).and_then(revised);
        self.store_wallet(demand, revised, None, change)
    }

    fn store_wallet<R>(
        &mut self,
        demand: &Demand,
        revised: Option<Wallet>,
        mark: Option<ChargedSpan>,
        change: impl FnOnce(&mut Wallet, &mut Basis) -> R,
    ) -> R {
        let (now, open) = (self.stamp.now, self.period(demand, None));
        let mut basis = Basis::of(
            demand,
            mark.map_or(open, |_| self.period(demand, mark)),
            now,
        );
        let edit = |slot: &mut Option<Wallet>| {
            *slot = revised.or(slot.take());
            let wallet = slot.get_or_insert_with(|| Wallet::new(&basis));
            let result = change(wallet, &mut basis);
            wallet.review(demand, &basis.period, &open, now);
            if demand.tenant != Tenant::NONE {
                wallet.tenant = demand.tenant;
            }
            result
        };
        (self.tables).change(demand.index, |it| it.wallets.edit(&demand.key, edit))
    }
}
