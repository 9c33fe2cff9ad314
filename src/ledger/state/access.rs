//! The one way to a stored counter: each read, charge or other change first follows the edits that
//! the counter has missed. It serves the ledger's tables, and those of a node's unshared limits.

use std::borrow::Cow;
use std::sync::Arc;

use super::counters::{Counters, Owner, TableMeta};
use super::edits::{Billing, Edits, Timing};
use super::settings::Settings;
use crate::ledger::counter::{Counter, HeldAmount, Periods, Stored};
use crate::ledger::table::{Record, Table, View};
use crate::ledger::value::wallet::Basis;
use crate::ledger::{
    Account, Credit, Demand, Key, Level, Override, ReservationId, Rules, Stamp, Standing, Tenant,
    Time, Wallet, stated_window_ms,
};
use crate::policy::{ACCOUNT_KEY, Limit};

/// What one limit's counters go by, borrowed from the ledger or from a frozen view of it.
pub struct Access<'a> {
    pub rules: &'a Rules,
    /// The number of the latest edit.
    pub revision: u32,
    pub index: usize,
    pub edits: &'a Edits<Timing>,
    pub owners: &'a View<Key, Owner>,
    pub accounts: &'a View<Arc<str>, Arc<Account>>,
    /// `None` while it is empty.
    pub billing: Option<&'a View<Arc<str>, Edits<Billing>>>,
    /// Each `None` while it is empty, too.
    pub overrides: Option<&'a View<Key, Override>>,
    pub wallets: Option<&'a View<Key, Wallet>>,
    pub rolls_after: Time,
    pub now: Time,
}

/// The same, with a hold on all that it needs, so that it can be read while the ledger moves on.
pub struct FrozenAccess {
    rules: Arc<Rules>,
    revision: u32,
    index: usize,
    edits: Edits<Timing>,
    owners: View<Key, Owner>,
    accounts: View<Arc<str>, Arc<Account>>,
    billing: Option<View<Arc<str>, Edits<Billing>>>,
    overrides: Option<View<Key, Override>>,
    wallets: Option<View<Key, Wallet>>,
    rolls_after: Time,
    now: Time,
}

impl FrozenAccess {
    pub fn new(live: Access, rules: Arc<Rules>, now: Time) -> FrozenAccess {
        FrozenAccess {
            rules,
            revision: live.revision,
            index: live.index,
            edits: live.edits.clone(),
            owners: live.owners.clone(),
            accounts: live.accounts.clone(),
            billing: live.billing.cloned(),
            overrides: live.overrides.cloned(),
            wallets: live.wallets.cloned(),
            rolls_after: live.rolls_after,
            now,
        }
    }

    pub fn get(&self) -> Access<'_> {
        Access {
            rules: &self.rules,
            revision: self.revision,
            index: self.index,
            edits: &self.edits,
            owners: &self.owners,
            accounts: &self.accounts,
            billing: self.billing.as_ref(),
            overrides: self.overrides.as_ref(),
            wallets: self.wallets.as_ref(),
            rolls_after: self.rolls_after,
            now: self.now,
        }
    }
}

pub struct Charged {
    pub standing: Standing,
    /// If not, it only shows where the counter would stand.
    pub is_written: bool,
    /// What must be settled later.
    pub held: Option<HeldAmount>,
    /// The level before, of a quota that can raise events.
    pub before: Option<Level>,
}

/// What a limit keeps beside its counters, under the same keys.
type Companions<'a> = (
    &'a Table<Key, Owner>,
    &'a Table<Key, Override>,
    &'a Table<Key, Wallet>,
);

impl<'a> Access<'a> {
    /// It borrows no counter, so that the table's can be changed meanwhile.
    pub fn new(
        settings: &'a Settings,
        index: usize,
        meta: &'a TableMeta,
        (owners, overrides, wallets): Companions<'a>,
        now: Time,
    ) -> Access<'a> {
        Access {
            rules: &settings.rules,
            revision: settings.revision,
            index,
            edits: &meta.edits,
            owners: owners.view(),
            accounts: settings.accounts.view(),
            billing: (settings.billing.len() > 0).then(|| settings.billing.view()),
            overrides: (overrides.len() > 0).then(|| overrides.view()),
            wallets: (wallets.len() > 0).then(|| wallets.view()),
            rolls_after: meta.rolls_after.unwrap_or_default(),
            now,
        }
    }

    pub fn override_of(&self, key: &Key) -> Option<Override> {
        self.overrides?
            .get(key)
            .copied()
            .filter(|it| self.now < it.expires_at)
    }

    /// Gives a demand its counter's own value, if that has one.
    pub fn apply_override(&self, demand: &mut Demand) {
        if let Some(own) = self.override_of(&demand.key) {
            demand.planned.get_or_insert(demand.allowance);
            demand.allowance = own.allowance.for_seats(Account::seats_of(demand.account));
        }
    }

    /// Whether any of the limit's counters may have a wallet.
    pub fn has_grants(&self) -> bool {
        self.wallets.is_some() || self.limit().quota().is_some_and(|it| it.rollover.is_some())
    }

    /// As it is now, if the counter has one.
    pub fn wallet(&self, demand: &Demand, periods: &Periods) -> Option<Cow<'a, Wallet>> {
        let stored = self.wallets.and_then(|all| all.get(&demand.key));
        Wallet::at(stored, periods, demand, self.rolls_after, self.now)
    }

    /// Gives a demand what its counter's grants add to the open period, and gives their wallet.
    pub fn apply_grants(
        &self,
        demand: &mut Demand,
        counter: Option<&Counter>,
    ) -> Option<Cow<'a, Wallet>> {
        let periods = Counter::periods_of(counter);
        let wallet = self.wallet(demand, &periods);
        let basis = || Basis::of(demand, periods.open_at(demand, self.now), self.now);
        demand.credit = wallet
            .as_ref()
            .map_or_else(Credit::default, |it| it.credit(&basis()));
        wallet
    }

    fn limit(&self) -> &'a Limit {
        &self.rules.policy.limits[self.index]
    }

    fn account_id<'k>(&'k self, key: &'k Key) -> Option<&'k str> {
        match self.limit().per.iter().position(|name| name == ACCOUNT_KEY) {
            Some(position) => key.parts().nth(position),
            None => self.owners.get(key).map(|owner| &*owner.0),
        }
    }

    /// The account whose plan and calendar a counter goes by.
    pub fn account(&self, key: &Key) -> Option<&'a Arc<Account>> {
        self.accounts.get(self.account_id(key)?)
    }

    /// The same, if the counter's key names it.
    pub fn account_in(&self, key: &Key) -> Option<&'a Arc<Account>> {
        let position = self.limit().per.iter().position(|it| it == ACCOUNT_KEY)?;
        self.accounts.get(key.parts().nth(position)?)
    }

    /// The demand of nothing that this account would make of the counter.
    pub fn demand(&self, key: &Key) -> Demand<'a> {
        let account = self.account(key).map(Arc::as_ref);
        let mut demand = Demand::new(self.rules, self.index, key.clone(), account, 0);
        self.apply_override(&mut demand);
        demand
    }

    /// The counter as it is after the edits that it has missed. It is copied only if there are any.
    pub fn read<'c>(&self, key: &Key, stored: &'c Stored) -> Cow<'c, Counter> {
        let is_quota = matches!(stored.counter, Counter::Quota(_));
        let billing = self.billing.filter(|_| is_quota);
        let billing = billing.and_then(|all| all.get(self.account_id(key)?));
        let last = billing.map_or(0, Edits::last_revision);
        if last.max(self.edits.last_revision()) <= stored.revision {
            return Cow::Borrowed(&stored.counter);
        }
        // A window that requests state is none of the policy's business.
        if stated_window_ms(self.limit(), key).is_some() {
            return Cow::Borrowed(&stored.counter);
        }
        let (mut counter, limit) = (stored.counter.clone(), self.limit());
        if let Counter::Quota(periods) = &mut counter {
            let (zones, account) = (&self.rules.zones, self.account(key).map(Arc::as_ref));
            let edits = self.edits.new_calendars(zones, limit, account, billing);
            let missed = edits.partition_point(|edit| edit.revision <= stored.revision);
            (missed..edits.len()).for_each(|next| periods.follow(&edits[next], &edits[..next]));
        } else {
            self.edits.retime(&mut counter, limit, stored.revision);
        }
        Cow::Owned(counter)
    }

    pub fn get<'c>(&self, counters: &'c Counters, key: &Key) -> Option<Cow<'c, Counter>> {
        Some(self.read(key, counters.get(key)?))
    }

    /// Brings a table's entry up to date where it lies, or makes a blank one.
    fn open<'c>(&self, key: &Key, tenant: Tenant, slot: &'c mut Option<Stored>) -> &'c mut Counter {
        let stored = slot.get_or_insert_with(|| Stored {
            counter: Counter::blank(&self.limit().kind),
            revision: self.revision,
            tenant,
        });
        if tenant != Tenant::NONE {
            stored.tenant = tenant;
        }
        if stored.revision < self.revision
            && let Cow::Owned(revised) = self.read(key, stored)
        {
            stored.counter = revised;
        }
        stored.revision = self.revision;
        &mut stored.counter
    }

    /// Lets `change` at a counter. One that is left blank is not kept.
    pub fn edit<R>(
        &self,
        counters: &mut Counters,
        key: &Key,
        tenant: Tenant,
        change: impl FnOnce(&mut Counter) -> R,
    ) -> R {
        counters.edit(key, |slot| change(self.open(key, tenant, slot)))
    }

    /// Charges an admitted demand, as [`Counter::charge`] does. Nothing is written for a dry run, or
    /// unless the table `has_room`: a limit in shadow then goes uncounted, as it may
    /// not refuse.
    pub fn charge(
        &self,
        counters: &mut Counters,
        has_room: bool,
        demand: &Demand,
        stamp: Stamp,
        start: Time,
        id: Option<ReservationId>,
    ) -> Charged {
        let is_watched = demand.is_quota() && demand.is_watched();
        let before = |it: &Counter| is_watched.then(|| Counter::level(Some(it), demand, stamp.now));
        if !demand.is_counted() || demand.dry_run || !has_room {
            let blank = || Cow::Owned(Counter::blank(&demand.limit.kind));
            let counter = self.get(counters, &demand.key).unwrap_or_else(blank);
            return Charged {
                standing: counter.as_if_charged(demand, stamp, start, id),
                is_written: false,
                held: None,
                before: before(&counter),
            };
        }
        self.edit(counters, &demand.key, demand.tenant, |counter| {
            let before = before(counter);
            let (standing, mark) = counter.charge(demand, stamp, start, id);
            let held = id.map(|id| HeldAmount {
                id,
                mark,
                amount: demand.amount,
                open: true,
            });
            Charged {
                standing,
                is_written: true,
                held,
                before,
            }
        })
    }

    /// Frees a counter that was due by `now`, unless an edit or a longer history gives it more time.
    pub fn free(&self, counters: &mut Counters, key: &Key, now: Time) {
        counters.edit(key, |slot| {
            if let Counter::Quota(periods) = self.open(key, Tenant::NONE, slot)
                && self.rules.format.keeps_whole_history()
            {
                let demand = Demand::new(self.rules, self.index, key.clone(), None, 0);
                periods.renew(&demand, now);
            }
            slot.take_if(|stored| stored.due() <= now);
        });
    }
}
