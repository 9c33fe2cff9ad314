//! What the ledger holds, and the reads and writes that every command shares.

pub mod access;
pub mod audit;
pub mod bans;
pub mod counters;
pub mod drafts;
pub mod edits;
pub mod erasures;
pub mod holders;
pub mod idempotency;
pub mod journal;
pub mod leap;
pub mod loans;
pub mod outbox;
pub mod reservation;
mod settings;
pub mod tokens;
pub mod versions;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use smallvec::SmallVec;

use self::access::Access;
use self::audit::{Change, Trail};
use self::bans::Bans;
use self::counters::{CounterTable, CounterTables, Counters, GrantId, Owner, Reset};
use self::drafts::{Draft, Drafts};
use self::erasures::{Erased, Erasures};
use self::holders::Holders;
use self::idempotency::IdempotencyRecord;
use self::journal::{Manifest, Segment};
use self::leap::{KeptTable, Leaps};
use self::loans::Lending;
use self::outbox::Outbox;
use self::reservation::{Ended, Reservation};
use self::settings::Settings;
use self::tokens::Tokens;
use self::versions::Versions;
use super::command::batch::Watermarks;
use super::counter::Counter;
use super::demand::demands;
use super::table::Table;
use super::{
    Account, Accounts, Charge, CounterId, Demand, Digest, Format, Found, Idempotency, Key, Keys,
    MemberChange, Rejection, ReservationId, ResolvedRequest, Rules, Stamp, Standing, TableId,
    Tenant, Time,
};
use crate::policy::{ACCOUNT_KEY, Kind, Policy};

#[derive(Debug, Default)]
pub struct Ledger {
    pub(super) stamp: Stamp,
    /// The key that secrets are hashed with. A cluster has none until it is seeded.
    pub(super) salt: Option<[u8; 32]>,
    pub(super) settings: Settings,
    /// How many policies there have been.
    pub(super) policy_version: u64,
    pub(super) tables: CounterTables,
    pub(super) open: Table<ReservationId, Arc<Reservation>>,
    pub(super) ended: Table<ReservationId, Ended>,
    /// How many reservations have expired.
    pub(super) expired: u64,
    pub(super) idempotency: Table<Digest, IdempotencyRecord>,
    pub(super) outbox: Outbox,
    pub(super) lending: Lending,
    pub(super) resets: Table<CounterId, Reset>,
    pub(super) grant_ids: Table<Arc<str>, GrantId>,
    pub(super) journal: Manifest,
    pub(super) trail: Trail,
    pub(super) tokens: Tokens,
    pub(super) bans: Bans,
    pub(super) erasures: Erasures,
    pub(super) versions: Versions,
    pub(super) drafts: Drafts,
    /// The tenants that held most when they last added something, each with the key that names it.
    pub(super) largest: Vec<(Tenant, Keys)>,
    /// The source of the ids of tables and of format 1's slices, and of the serials of resets and erasures.
    pub(super) next_id: u64,
    pub(super) watermarks: Watermarks,
    pub(super) leaps: Leaps,
    /// What each pending leap would destroy.
    pub(super) kept: Vec<KeptTable>,

    // These are not stored, and mean nothing between batches.
    /// In format 1, the accounts whose zone or billing day has changed.
    pub(super) new_calendars: BTreeSet<Arc<str>>,
    /// Counts the writes to counters, so that a refusal can assert that it made none.
    pub(super) writes: u64,
    /// Whether a decision in this batch has been weighed for `largest`.
    pub(super) has_noted_grower: bool,
    /// Whether a report in this batch has named an account that was erased.
    pub(super) names_erased: bool,
    pub(super) discarded: Discarded,
    /// Those of this batch so far.
    pub(super) charges: Vec<Charge>,
    pub(super) changes: Vec<Change>,
}

/// What the ledger no longer needs, and takes long to free.
#[derive(Debug, Default)]
pub struct Discarded {
    pub(super) policies: Vec<Arc<Policy>>,
    pub(super) drafts: Vec<Draft>,
    pub(super) tables: Vec<CounterTable>,
}

impl Discarded {
    /// Frees the large tables a shard at a time, with a call of `rest` after each.
    pub fn free(self, rest: fn()) {
        for table in self.tables {
            let shards = Vec::from_iter(table.counters.view().pieces().skip(1));
            drop(table);
            for shard in shards {
                drop(shard);
                rest();
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.policies.is_empty() && self.drafts.is_empty() && self.tables.is_empty()
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Records {
    pub counters: usize,
    pub accounts: usize,
    pub open_reservations: usize,
    pub ended_reservations: usize,
    pub idempotency_keys: usize,
    /// Events that wait, and notes of what was announced. Neither is refused for lack of room.
    pub notices: usize,
}

impl Records {
    pub fn total(self) -> usize {
        self.counters
            + self.accounts
            + self.open_reservations
            + self.ended_reservations
            + self.idempotency_keys
            + self.notices
    }
}

impl Ledger {
    pub fn stamp(&self) -> Stamp {
        self.stamp
    }

    pub fn salt(&self) -> Option<&[u8; 32]> {
        self.salt.as_ref()
    }

    pub fn rules(&self) -> &Arc<Rules> {
        &self.settings.rules
    }

    pub fn format(&self) -> Format {
        self.rules().format
    }

    pub fn policy(&self) -> &Arc<Policy> {
        &self.rules().policy
    }

    pub fn policy_version(&self) -> u64 {
        self.policy_version
    }

    pub fn expired_reservations(&self) -> u64 {
        self.expired
    }

    pub fn outbox(&self) -> &Outbox {
        &self.outbox
    }

    pub fn journal(&self) -> &Manifest {
        &self.journal
    }

    pub fn audit(&self) -> &Manifest {
        &self.trail.manifest
    }

    /// The journal's two runs of segments: the charges, and the audit trail.
    pub fn manifests(&self) -> [&Manifest; 2] {
        [self.journal(), self.audit()]
    }

    pub fn segments(&self) -> impl Iterator<Item = &Segment> {
        self.manifests().into_iter().flat_map(|it| &it.segments)
    }

    pub fn member_changes(&self) -> &[(Time, MemberChange)] {
        &self.trail.intended
    }

    pub fn tokens(&self) -> &Tokens {
        &self.tokens
    }

    pub fn bans(&self) -> &Bans {
        &self.bans
    }

    pub fn versions(&self) -> &Versions {
        &self.versions
    }

    pub fn drafts(&self) -> &Drafts {
        &self.drafts
    }

    /// Whether any request could be banned.
    pub fn has_bans(&self) -> bool {
        !self.bans.is_empty() || !self.erasures.progress.pending.is_empty()
    }

    /// An account is banned while it is being erased.
    pub fn is_banned(&self, keys: &Keys, now: Time) -> bool {
        self.bans.cover(keys, now) || self.is_erasing(keys)
    }

    pub(super) fn is_erasing(&self, keys: &Keys) -> bool {
        (keys.get(ACCOUNT_KEY)).is_some_and(|id| self.erasures.progress.pending.contains_key(id))
    }

    /// The accounts that are being erased, each with the serial of its erasure.
    pub fn erasing(&self) -> impl Iterator<Item = (&Arc<str>, u64)> {
        let pending = self.erasures.progress.pending.iter();
        pending.map(|(id, it)| (id, it.serial))
    }

    pub fn erased(&self) -> Erased {
        self.erasures.freeze(self.salt)
    }

    /// The log up to this entry may name an erased account. It grows with each erasure, from 0.
    pub fn erased_index(&self) -> u64 {
        self.erasures.progress.log_index
    }

    pub fn erased_at(&self, id: &str) -> Option<Time> {
        Some(self.erasures.done.get(&self.subject(id))?.at)
    }

    /// For a holder's late report: whether the account is being erased, or has been since `at`. If so, this entry
    /// too must leave the disks.
    pub(super) fn drops_as_erased(&mut self, account: Option<&str>, at: Time) -> bool {
        let is_erased = account.is_some_and(|id| {
            self.erasures.progress.pending.contains_key(id)
                || self.erased_index() > 0 && self.erased_at(id) > Some(at)
        });
        self.names_erased |= is_erased;
        is_erased
    }

    /// The keyed hash that stands for an account in the audit trail.
    pub fn subject(&self, id: &str) -> Digest {
        erasures::subject(self.salt(), id)
    }

    /// Puts a charge in the journal, unless it moves nothing.
    pub(super) fn note_charge(&mut self, mut charge: Charge) {
        let moves = charge.quotas.iter().any(|it| it.1 != 0) || !charge.uncharged.is_empty();
        if !moves || !self.format().meters() {
            return;
        }
        if !self.policy().journal().is_enabled {
            return self.journal.lack(charge.at);
        }
        charge.credentials = charge.keys.credentials(self.policy());
        self.charges.push(charge);
    }

    pub fn leaps(&self) -> &Leaps {
        &self.leaps
    }

    pub fn holders(&self) -> &Holders {
        &self.lending.holders
    }

    pub fn account(&self, id: &str) -> Option<&Arc<Account>> {
        self.settings.accounts.get(id)
    }

    pub fn account_of(&self, keys: &Keys) -> Option<&Arc<Account>> {
        self.account(keys.get(ACCOUNT_KEY)?)
    }

    pub fn accounts_of(&self, request: &ResolvedRequest) -> Accounts {
        let keys = request.parts().map(|part| &part.keys);
        keys.map(|keys| self.account_of(keys).cloned()).collect()
    }

    pub fn remembers(&self, idempotency: Idempotency) -> bool {
        self.first_request(Some(idempotency)) != Ok(None)
    }

    /// The first request under this key, if it is still remembered.
    pub(super) fn first_request(
        &self,
        repeat: Option<Idempotency>,
    ) -> Result<Option<&IdempotencyRecord>, Rejection> {
        let Some(repeat) = repeat else {
            return Ok(None);
        };
        let first = self.idempotency.get(&repeat.key);
        match first.filter(|first| self.stamp.now < first.until) {
            Some(first) if !first.is_repeated_by(repeat) => Err(Rejection::IdempotencyConflict),
            first => Ok(first),
        }
    }

    pub fn records(&self) -> Records {
        Records {
            counters: self.tables.counters,
            accounts: self.settings.accounts.len(),
            open_reservations: self.open.len(),
            ended_reservations: self.ended.len(),
            idempotency_keys: self.idempotency.len(),
            notices: self.tables.announced + self.outbox.waiting(),
        }
    }
}

/// Counters. A limit is known by its position in the policy.
impl Ledger {
    pub fn table_id(&self, limit: usize) -> TableId {
        self.tables[limit].meta.id
    }

    /// The limit that a table belongs to, if it still does.
    pub fn limit_of(&self, table: TableId) -> Option<usize> {
        self.tables.positions.get(&table).copied()
    }

    pub(super) fn limits_where(&self, is_picked: fn(&Kind) -> bool) -> Vec<usize> {
        let limits = &self.policy().limits;
        let picked = (0..limits.len()).filter(|index| is_picked(&limits[*index].kind));
        picked.collect()
    }

    /// Whether a confirm can lower this limit's counters, so that a replica a moment behind may
    /// show one as spent that is not.
    pub fn is_corrected(&self, limit: usize) -> bool {
        self.tables[limit].meta.is_corrected
    }

    /// Whether a probe has marked this limit as one that callers charge afterwards.
    pub fn is_probed(&self, limit: usize) -> bool {
        self.tables[limit].meta.is_probed
    }

    /// Whether the request is taken for the charge that a probe announced.
    pub fn is_late(&self, request: &ResolvedRequest, demands: &[Demand]) -> bool {
        request.may_be_late && demands.iter().any(|demand| self.is_probed(demand.index))
    }

    pub fn counter_id(&self, demand: &Demand) -> CounterId {
        self.tables[demand.index].counter_id(&demand.key)
    }

    pub fn access(&self, limit: usize) -> Access<'_> {
        let table = &self.tables[limit];
        let notes = (&table.owners, &table.overrides, &table.wallets);
        Access::new(&self.settings, limit, &table.meta, notes, self.stamp.now)
    }

    pub fn counter(&self, demand: &Demand) -> Option<Cow<'_, Counter>> {
        let counters = &self.tables[demand.index].counters;
        self.access(demand.index).get(counters, &demand.key)
    }

    /// The demands of a request at `now`, part by part in the order of deciding.
    pub fn demands<'a>(
        &self,
        rules: &'a Rules,
        accounts: &'a Accounts,
        request: &ResolvedRequest,
        now: Time,
    ) -> Result<SmallVec<[Demand<'a>; 4]>, Rejection> {
        let mut demands = demands(rules, accounts, request)?;
        if let Some(at) = request.record.and_then(|it| it.at) {
            demands.retain(|it| !it.is_rate() || now < at.plus(it.rate().window_ms));
        }
        demands
            .iter_mut()
            .for_each(|demand| self.refine(demand, now));
        Ok(demands)
    }

    /// Gives a demand its counter's override and grants.
    pub fn refine(&self, demand: &mut Demand, now: Time) {
        let access = Access {
            now,
            ..self.access(demand.index)
        };
        access.apply_override(demand);
        if access.has_grants() {
            let counter = self.counter(demand);
            access.apply_grants(demand, counter.as_deref());
        }
    }

    pub fn find<'a>(&'a self, demand: &'a Demand<'a>) -> Found<'a> {
        Found::new(demand, self.counter(demand))
    }

    pub fn standing(&self, demand: &Demand, now: Time) -> Standing {
        self.find(demand).standing(now)
    }

    /// Lets `write` at the counter under `key`. If that removes it, its notes go too.
    pub(super) fn write<R>(
        &mut self,
        limit: usize,
        key: &Key,
        write: impl FnOnce(Access, &mut Counters) -> R,
    ) -> R {
        self.writes += 1;
        self.tables.change(limit, |table| {
            let (meta, records) = table.parts_mut();
            let before = records.counters.len();
            let notes = (&records.owners, &records.overrides, &records.wallets);
            let access = Access::new(&self.settings, limit, meta, notes, self.stamp.now);
            let result = write(access, &mut records.counters);
            if records.counters.len() < before {
                records.forget(key);
            }
            result
        })
    }

    pub(super) fn edit_counter<R>(
        &mut self,
        limit: usize,
        key: &Key,
        change: impl FnOnce(&mut Counter) -> R,
    ) -> R {
        self.write(limit, key, |access, all| {
            access.edit(all, key, Tenant::NONE, change)
        })
    }

    /// The same for a demand's counter, which its tenant holds from then on.
    pub(super) fn edit_for<R>(
        &mut self,
        demand: &Demand,
        change: impl FnOnce(&mut Counter) -> R,
    ) -> R {
        let (key, tenant) = (&demand.key, demand.tenant);
        self.write(demand.index, key, |access, all| {
            access.edit(all, key, tenant, change)
        })
    }

    /// Remembers whose plan a counter went by, so that a list can show the value that was used. A
    /// quota's counter lives long enough for an account to be stored later.
    pub(super) fn note_owner(&mut self, demand: &Demand, account: Option<&str>) {
        let (per, key) = (&demand.limit.per, &demand.key);
        let needs_none = per.is_empty() || per.iter().any(|name| name == ACCOUNT_KEY);
        if needs_none || !self.format().keeps_whole_history() {
            return;
        }
        let matters = demand.account.is_some() || demand.is_quota();
        let id = account.filter(|_| matters);
        self.tables.change(demand.index, |table| {
            if id.is_none() && table.owners.len() == 0 {
                return;
            }
            let is_new = table.owners.get(key).map(|owner| &*owner.0) != id;
            if is_new && table.counters.get(key).is_some() {
                let owner = id.map(|id| Owner(id.into(), demand.tenant));
                table.owners.edit(key, |slot| *slot = owner);
            }
        });
    }
}
