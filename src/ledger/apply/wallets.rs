//! The one way to change a wallet. It comes before the change of the counter that it belongs to.

use std::borrow::Cow;

use crate::ledger::counter::{ChargedSpan, Counter};
use crate::ledger::value::wallet::Basis;
use crate::ledger::{Demand, Ledger, PeriodUsage, Rejection, Tenant, Time, Wallet};
use crate::policy::MAX_COUNT;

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

    /// Lets `change` at the counter's wallet, if it has one.
    pub(super) fn edit_wallet<R>(
        &mut self,
        demand: &Demand,
        mark: Option<ChargedSpan>,
        change: impl FnOnce(&mut Wallet, &mut Basis) -> R,
    ) -> Option<R> {
        let wallet = self.wallet(demand)?.into_owned();
        Some(self.store_wallet(demand, Some(wallet), mark, change))
    }

    /// The same, with a new one if it has none.
    pub(super) fn open_wallet<R>(
        &mut self,
        demand: &Demand,
        change: impl FnOnce(&mut Wallet, &mut Basis) -> R,
    ) -> R {
        let wallet = self.wallet(demand).map(Cow::into_owned);
        self.store_wallet(demand, wallet, None, change)
    }

    fn store_wallet<R>(
        &mut self,
        demand: &Demand,
        wallet: Option<Wallet>,
        mark: Option<ChargedSpan>,
        change: impl FnOnce(&mut Wallet, &mut Basis) -> R,
    ) -> R {
        let (now, open) = (self.stamp.now, self.period(demand, None));
        let mut basis = Basis::of(
            demand,
            mark.map_or(open, |_| self.period(demand, mark)),
            now,
        );
        let mut wallet = wallet.unwrap_or_else(|| Wallet::new(&basis));
        let result = change(&mut wallet, &mut basis);
        wallet.review(demand, &basis.period, &open, now);
        if demand.tenant != Tenant::NONE {
            wallet.tenant = demand.tenant;
        }
        (self.tables).change(demand.index, |it| {
            it.wallets.edit(&demand.key, |slot| *slot = Some(wallet))
        });
        result
    }
}
