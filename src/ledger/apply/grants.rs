//! What an operator gives one counter: grants, and a value of its own.

use std::sync::Arc;

use crate::ledger::state::counters::GrantId;
use crate::ledger::{
    Demand, GrantTerms, Granted, Key, Keys, Ledger, News, Outcome, Override, Rejection, Time,
    Wallet,
};
use crate::policy::{ACCOUNT_KEY, MAX_COUNT};

/// A counter lists no more. A decision reads them all.
const MAX_GRANTS: usize = 5000;
const REVIEW_ID_MS: u64 = 400 * 24 * 3_600_000;

impl Ledger {
    pub(super) fn grant(
        &mut self,
        name: &str,
        keys: &Keys,
        terms: &GrantTerms,
    ) -> Result<Outcome, Rejection> {
        let (rules, now) = (self.rules().clone(), self.stamp.now);
        let (index, key, account) = self.named(name, keys)?;
        let demand = self.demand_of_operator(&rules, index, key, account.as_deref(), keys);
        let limit = demand.limit.name.clone();
        if !demand.is_quota() {
            return Err(Rejection::Unsuitable {
                limit,
                why: "is not a quota",
            });
        }
        if let Some((other, key, first)) = self.find_grant(&terms.id) {
            // A repeat may work its times out anew.
            return match (other, &key, first.grant.terms.units) == (index, &demand.key, terms.units)
            {
                true => Ok(Outcome::Granted(Granted {
                    replayed: true,
                    ..first
                })),
                false => Err(Rejection::GrantConflict),
            };
        }
        if terms.expires_at <= now {
            return Err(Rejection::AlreadyExpired);
        }
        let wallet = self.wallet(&demand).unwrap_or_default();
        if wallet.grants.len() >= MAX_GRANTS {
            return Err(Rejection::TooManyGrants(limit));
        }
        let unused = wallet
            .grants
            .iter()
            .map(|it| it.remaining(now))
            .fold(0, u64::saturating_add);
        let period = self.period(&demand, None);
        let own = demand.allowance.map_or(0, |it| it + period.top_up);
        if unused.saturating_add(own + wallet.paid(&period) + terms.units) > MAX_COUNT {
            return Err(Rejection::TooLarge(limit));
        }
        self.open_wallet(&demand, |wallet, _| wallet.add(terms.clone(), now));
        if let Some(id) = keys.get(ACCOUNT_KEY) {
            self.note_owner(&demand, Some(id));
        }
        let (counter, review_at) = (self.counter_id(&demand), now.plus(REVIEW_ID_MS));
        self.grant_ids
            .insert(&terms.id, GrantId { counter, review_at });
        self.granted(&terms.id, false)
    }

    pub(super) fn void(&mut self, id: &str) -> Result<Outcome, Rejection> {
        let (index, key, found) = self.find_grant(id).ok_or(Rejection::UnknownGrant)?;
        let (now, has_ended) = (self.stamp.now, found.grant.voided_at.is_some());
        // One that a leap has expired may come back, and must then be void.
        if !has_ended && now.minus(self.rules().undoable_ms) < found.grant.terms.expires_at {
            self.tend_wallet(index, &key, |wallet| {
                let index = wallet.find(id).expect("it was just found");
                wallet.grants[index].voided_at = Some(now);
            });
        }
        self.granted(id, has_ended)
    }

    fn granted(&self, id: &str, replayed: bool) -> Result<Outcome, Rejection> {
        let (_, _, found) = self.find_grant(id).ok_or(Rejection::UnknownGrant)?;
        Ok(Outcome::Granted(Granted { replayed, ..found }))
    }

    /// With its limit's position and its counter's key.
    fn find_grant(&self, id: &str) -> Option<(usize, Key, Granted)> {
        let counter = &self.grant_ids.get(id)?.counter;
        let index = self.limit_of(counter.table)?;
        let wallet = self.tables[index].wallets.get(&counter.key)?;
        let (limit, grant) = (
            &self.policy().limits[index],
            &wallet.grants[wallet.find(id)?],
        );
        Some((
            index,
            counter.key.clone(),
            Granted::new(limit, &counter.key, grant, self.stamp.now),
        ))
    }

    /// Lets `change` at a wallet by its counter's own account, and announces the grants that are about to expire.
    pub(super) fn tend_wallet(
        &mut self,
        index: usize,
        key: &Key,
        change: impl FnOnce(&mut Wallet),
    ) {
        let (rules, now) = (self.rules().clone(), self.stamp.now);
        let account = self.access(index).account(key).cloned();
        let mut demand = Demand::new(&rules, index, key.clone(), account.as_deref(), 0);
        self.access(index).apply_override(&mut demand);
        let mut expiring = Vec::new();
        self.edit_wallet(&demand, None, |wallet, _| {
            change(wallet);
            for grant in &mut wallet.grants {
                if grant.notice_at().is_some_and(|at| at <= now) && grant.remaining(now) > 0 {
                    grant.is_announced = true;
                    expiring.push(grant.clone());
                }
            }
        });
        for grant in expiring.into_iter().filter(|_| demand.is_watched()) {
            let (
                remaining,
                GrantTerms {
                    id,
                    units,
                    expires_at,
                    ..
                },
            ) = (grant.remaining(now), grant.terms);
            self.raise(
                &demand,
                units,
                News::Expiring {
                    id,
                    remaining,
                    expires_at,
                },
            );
        }
    }

    /// Comes before a change of a counter's limit, since a period with no use goes by the present one.
    pub(super) fn store_rollovers(&mut self, index: usize, key: &Key) {
        if (self.policy().limits[index].quota()).is_some_and(|it| it.rollover.is_some()) {
            self.tend_wallet(index, key, |_| {});
        }
    }

    pub(super) fn sweep_grants_and_overrides(&mut self, budget: &mut usize) {
        let now = self.stamp.now;
        let steady = now.minus(self.rules().undoable_ms);
        for index in Vec::from_iter(self.tables.used().map(|it| it.0)) {
            while *budget > 0
                && let Some(key) = self.tables[index].wallets.first_due(now).cloned()
            {
                let grants = self.tables[index]
                    .wallets
                    .get(&key)
                    .map_or(0, |it| it.grants.len());
                *budget = budget.saturating_sub(4 + grants / 16);
                self.tend_wallet(index, &key, |_| {});
            }
            (self.tables).change(index, |table| table.overrides.sweep(steady, budget));
        }
        while *budget > 0
            && let Some(id) = self.grant_ids.first_due(now).cloned()
        {
            *budget -= 1;
            let is_listed = self.find_grant(&id).is_some();
            self.grant_ids.edit(&id, |slot| {
                let review_at = now.plus(REVIEW_ID_MS);
                *slot = slot
                    .take()
                    .filter(|_| is_listed)
                    .map(|it| GrantId { review_at, ..it });
            });
        }
    }

    pub(super) fn grants_and_overrides_due(&self) -> Time {
        let undoable_ms = self.rules().undoable_ms;
        let each = self.tables.used().map(|(_, it)| {
            it.wallets
                .next_due()
                .min(it.overrides.next_due().plus(undoable_ms))
        });
        each.fold(self.grant_ids.next_due(), Time::min)
    }

    pub(super) fn set_override(
        &mut self,
        name: &str,
        keys: &Keys,
        value: Option<Override>,
    ) -> Result<Outcome, Rejection> {
        let ((index, key, _), now) = (self.named(name, keys)?, self.stamp.now);
        if value.is_some_and(|it| it.expires_at <= now) {
            return Err(Rejection::AlreadyExpired);
        }
        let old = self.access(index).override_of(&key);
        self.store_rollovers(index, &key);
        (self.tables).change(index, |table| {
            table.overrides.edit(&key, |slot| *slot = value)
        });
        let policy = Arc::clone(self.policy());
        let limit = &policy.limits[index];
        // So that the answer waits until every node goes by it.
        if limit.local_allowances.is_some() && old != value && !self.holders().is_empty() {
            self.lending.holders.recall(now);
        }
        Ok(Outcome::OverrideSet(Keys::of_counter(limit, &key), old))
    }
}
