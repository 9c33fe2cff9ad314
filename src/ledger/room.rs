//! The caps on the state, and each tenant's share of them.
//!
//! Only a decision is ever refused for room. The bytes that a settlement may add are counted in its
//! reservation from the start, and an admin's changes are made whatever the caps.

use std::sync::Arc;

use super::counter::Counter;
use super::state::idempotency::IdempotencyRecord;
use super::state::loans::Loan;
use super::table::{Holdings, Lack, Record, check_cap};
use super::{Demand, Found, Idempotency, Keys, Ledger, Rejection, Size, Tenant};

/// How many tenants have their names kept.
const NAMED: usize = 5;

/// Under one part in so many of a total, a tenant is lost in the error of [`Holdings`].
const NOTICEABLE: u64 = 64;

/// What one of the largest tenants holds, or a little more.
#[derive(Debug, Clone)]
pub struct Holding {
    pub tenant: Tenant,
    /// The one that names it, if any does.
    pub keys: Keys,
    pub size: Size,
    /// The cap that it holds most of, the limit if that is a `max_keys`, and how many parts in a million.
    pub cap: &'static str,
    pub limit: Option<Arc<str>>,
    pub fullness: u64,
}

impl Ledger {
    /// Of all tables but the limits'.
    fn other_holdings(&self) -> [&Holdings; 11] {
        [
            self.open.holdings(),
            self.ended.holdings(),
            self.idempotency.holdings(),
            self.lending.loans.holdings(),
            self.lending.lowered.holdings(),
            self.resets.holdings(),
            self.grant_ids.holdings(),
            self.settings.accounts.holdings(),
            self.settings.billing.holdings(),
            self.bans.table.holdings(),
            self.erasures.done.holdings(),
        ]
    }

    /// What counts against `max_records` and `max_bytes`.
    pub fn size(&self) -> Size {
        let mut size = self.tables.size + self.other_holdings().iter().map(|it| it.total).sum();
        if !self.format().shares_room() {
            size.records = self.records().total() as u64;
        }
        size
    }

    pub fn held_by(&self, tenant: Tenant) -> Size {
        let limits = self.tables.used().flat_map(|it| it.1.holdings());
        let all = limits.chain(self.other_holdings());
        all.map(|holdings| holdings.of(tenant)).sum()
    }

    pub(super) fn check_room(&self, tenant: Tenant, more: Size) -> Result<(), Rejection> {
        if more == Size::ZERO {
            return Ok(());
        }
        let (policy, size) = (self.policy(), self.size());
        let held = |measure: fn(Size) -> u64| {
            let named = self.largest.iter().map(|it| measure(self.held_by(it.0)));
            (measure(self.held_by(tenant)), named.max().unwrap_or(0))
        };
        let bytes = more.bytes * u64::from(self.format().shares_room());
        check_cap(policy.max_records, size.records, more.records, || {
            held(|it| it.records)
        })
        .and_then(|()| {
            check_cap(policy.max_bytes(), size.bytes, bytes, || {
                held(|it| it.bytes)
            })
        })
        .map_err(|lack| match lack {
            Lack::Full => Rejection::StateFull,
            Lack::Share => Rejection::ShareUsed,
        })
    }

    /// Format 1 refuses an admin too.
    pub(super) fn check_admins_room(&self, records: usize) -> Result<(), Rejection> {
        match self.format().shares_room() {
            true => Ok(()),
            false => self.check_room(Tenant::NONE, Size::record(0).times(records)),
        }
    }

    /// For an application's refund, which the ledger cannot tell from an admin's.
    pub fn check_room_for_key(&self, tenant: Tenant, key: Idempotency) -> Result<(), Rejection> {
        match self.remembers(key) {
            true => Ok(()),
            false => self.check_room(tenant, IdempotencyRecord::SIZE),
        }
    }

    pub(super) fn check_keys(&self, demand: &Demand, more: usize) -> Result<(), Rejection> {
        let table = &self.tables[demand.index];
        demand.check_keys(table.keys(), table.counters.holdings(), more)
    }

    /// Whether there is room for what so many charges like this one would add.
    pub fn has_room_for(&self, found: &Found, charges: impl FnOnce() -> usize) -> bool {
        let demand = found.demand;
        let growth = Counter::growth(found.counter.as_deref(), demand, self.stamp.now);
        if growth == Size::ZERO {
            return true;
        }
        let growth = growth.times(charges());
        self.check_keys(demand, growth.records as usize).is_ok()
            && self.check_room(demand.tenant, growth).is_ok()
    }

    /// Refuses to close or lend a counter, if that takes a record for which there is no room.
    pub(super) fn check_room_for_loan(&self, demand: &Demand) -> Result<(), Rejection> {
        match self.lending.loans.get(&self.counter_id(demand)) {
            Some(_) => Ok(()),
            None => self.check_room(demand.tenant, Loan::default().size(demand.key.heap_bytes())),
        }
    }

    /// A tenant that is lost among the others has none.
    fn holding(&self, tenant: Tenant, keys: &Keys) -> Option<Holding> {
        let (policy, total, size) = (self.policy(), self.size(), self.held_by(tenant));
        let limits = self.tables.used().map(|(index, table)| {
            let (limit, holdings) = (&policy.limits[index], table.counters.holdings());
            let (held, total) = (holdings.of(tenant).records, holdings.total.records);
            (held, total, limit.max_keys, ("max_keys", Some(&limit.name)))
        });
        let caps = limits.chain([
            (
                size.records,
                total.records,
                policy.max_records,
                ("max_records", None),
            ),
            (
                size.bytes,
                total.bytes,
                policy.max_bytes(),
                ("max_bytes", None),
            ),
        ]);
        // Whoever has a limit's only counter is not large for that.
        let noticeable = caps.filter(|(held, total, ..)| *held > 1 && held * NOTICEABLE >= *total);
        let parts = noticeable
            .map(|(held, _, most, cap)| (held.saturating_mul(1_000_000) / most.max(1), cap));
        let (fullness, (cap, limit)) = parts.max_by_key(|it| it.0)?;
        Some(Holding {
            fullness,
            cap,
            limit: limit.cloned(),
            tenant,
            keys: keys.clone(),
            size,
        })
    }

    /// The largest first.
    pub fn largest_holdings(&self) -> Vec<Holding> {
        let all = self.largest.iter();
        let mut all = Vec::from_iter(all.filter_map(|(tenant, keys)| self.holding(*tenant, keys)));
        all.sort_by_key(|it| std::cmp::Reverse((it.fullness, it.size.bytes)));
        all
    }

    /// Keeps the name of one who has just added to the state, if it is among the largest. It is enough
    /// to ask this of a few: a large tenant is soon among them.
    pub(super) fn note_grower(&mut self, keys: Keys) {
        let tenant = self.rules().tenant(keys.iter().next());
        let is_named = self.largest.iter().any(|it| it.0 == tenant);
        if tenant == Tenant::NONE || is_named || self.holding(tenant, &keys).is_none() {
            return;
        }
        self.largest.push((tenant, keys));
        let largest = self.largest_holdings().into_iter().take(NAMED);
        self.largest = largest.map(|it| (it.tenant, it.keys)).collect();
    }
}
