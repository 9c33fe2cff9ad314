//! A new policy, or a new state of an account.

use std::mem;
use std::sync::Arc;

use crate::ledger::counter::Periods;
use crate::ledger::state::counters::{CounterTable, CounterTables, TableMeta};
use crate::ledger::state::edits::{Billing, Edits, Timing};
use crate::ledger::state::leap::{Kept, KeptId};
use crate::ledger::table::Record;
use crate::ledger::{
    Account, Calendar, Command, Demand, Key, Ledger, Outcome, PolicyText, Rejection,
    ResolvedRequest, Rules, TableId, Time,
};
use crate::policy::{self, ACCOUNT_KEY, Kind, Limit, Period, Policy};

/// Whether what `limit` has counted under `rules` still means the same under `new`.
fn counts_alike(rules: &Rules, limit: &Limit, new: &Policy) -> bool {
    let is_forever =
        |it: &Limit| matches!(&it.kind, Kind::Quota(it) if it.period == Period::Forever);
    let counts_alike = |index: usize| match rules.format.follows_edits() {
        true => {
            (limit.counts(), &limit.amount)
                == (new.limits[index].counts(), &new.limits[index].amount)
        }
        false => !is_forever(limit) || is_forever(&new.limits[index]),
    };
    rules.policy.keeps_counters(&limit.name, new)
        && new.limit_index(&limit.name).is_some_and(counts_alike)
}

impl Ledger {
    pub(super) fn seed(
        &mut self,
        policy: &PolicyText,
        salt: [u8; 32],
    ) -> Result<Outcome, Rejection> {
        if self.policy_version == 0 && !policy.as_str().is_empty() {
            self.set_policy(policy.policy(), true, None)?;
        }
        let salt = self.salt.get_or_insert(salt);
        Arc::make_mut(&mut self.settings.rules).take_salt(salt);
        Ok(Outcome::Done)
    }

    /// The limits whose live counters `new` could not keep, each with how many it has.
    fn dropped_by(&self, new: &Policy) -> Vec<(Arc<str>, usize)> {
        (self.tables.used())
            .map(|(index, table)| (&self.policy().limits[index], table.live()))
            .filter(|(limit, count)| *count > 0 && !counts_alike(self.rules(), limit, new))
            .map(|(limit, count)| (limit.name.clone(), count))
            .collect()
    }

    /// Why `new` is applied only by force, if it is.
    pub fn harm_by(&self, new: &Policy) -> Option<Rejection> {
        let dropped = self.dropped_by(new);
        if !dropped.is_empty() {
            return Some(Rejection::WouldDrop(dropped));
        }
        let orphaned = self.settings.census.orphaned(self.policy(), new);
        (!orphaned.is_empty() && self.format().follows_edits())
            .then_some(Rejection::WouldOrphan(orphaned))
    }

    /// Refuses a policy under which some ban would silently match nobody, or show a credential.
    pub fn check_bans_under(&self, new: &Policy) -> Result<(), Rejection> {
        let is_changed = |name: &&String| !self.policy().key(name).stores_like(new.key(name));
        let changed = self.bans.names().find(is_changed);
        changed.map_or(Ok(()), |name| Err(Rejection::WouldBreakBans(name.clone())))
    }

    /// The policy that a command sets, and whether by force. A draft is used up, whatever comes of that.
    pub(super) fn policy_of(
        &mut self,
        command: &Command,
    ) -> Result<(Arc<Policy>, bool), Rejection> {
        match command {
            Command::SetPolicy { text, force } => Ok((text.policy().clone(), *force)),
            Command::SetDraft { draft, force } => {
                let draft = self.drafts.take(*draft)?;
                let policy = draft.policy();
                self.discarded.drafts.push(draft);
                Ok((policy, *force))
            }
            _ => unreachable!("only a policy comes with an edit"),
        }
    }

    pub(super) fn set_policy(
        &mut self,
        new: &Arc<Policy>,
        force: bool,
        by: Option<&Arc<str>>,
    ) -> Result<Outcome, Rejection> {
        self.check_bans_under(new)?;
        if let Some(harm) = self.harm_by(new).filter(|_| !force) {
            return Err(harm);
        }
        let (old, follows_edits) = (self.policy().clone(), self.format().follows_edits());
        if follows_edits {
            self.settings.revise()?;
        }
        let old_tables = Vec::from_iter(self.tables.iter().map(|table| table.meta.id));
        let tables = mem::take(&mut self.tables).into_vec().into_iter();
        let mut kept = Vec::from_iter(tables.map(Some));
        let now = self.stamp.now;
        let rolls_after = |limit: &Limit| limit.quota().and_then(|it| it.rollover).map(|_| now);
        let (rules, meters) = (self.rules().clone(), self.format().meters());
        let steady = now.minus(rules.undoable_ms);
        let tables = new.limits.iter().map(|limit| {
            let is_kept = |it: &usize| counts_alike(&self.settings.rules, &old.limits[*it], new);
            let index = old.limit_index(&limit.name).filter(is_kept);
            let Some((index, mut table)) = index.and_then(|it| Some((it, kept[it].take()?))) else {
                self.next_id += 1;
                return CounterTable::new(TableMeta {
                    id: TableId(self.next_id - 1),
                    is_corrected: false,
                    is_probed: false,
                    edits: Edits::default(),
                    rolls_after: rolls_after(limit),
                    counts_from: if meters { steady } else { Time(0) },
                    whole_from: Time(0),
                });
            };
            table.meta.rolls_after = table.meta.rolls_after.or(rolls_after(limit));
            let reach = |limit: &Limit| limit.quota().map(|it| (it.period, it.history));
            if meters && reach(&old.limits[index]) != reach(limit) {
                let demand = Demand::new(&rules, index, Key::default(), None, 0);
                let from = Periods::history_from(&demand, steady).unwrap_or_default();
                if table.meta.counts_from < from {
                    table.meta.whole_from = table.meta.whole_from.max(from);
                }
            }
            let (before, revision) = (Timing::of(&old.limits[index]), self.settings.revision);
            if follows_edits && before != Timing::of(limit) {
                table.meta.edits.push(revision, self.stamp.now, before);
            }
            table
        });
        self.tables = CounterTables::new(tables.collect());
        let dropped = kept.into_iter().flatten();
        (self.discarded.tables).extend(dropped.filter(CounterTable::is_used));
        self.discarded.policies.push(old.clone());
        if old.notify != new.notify {
            self.outbox.forget_failures();
        }
        Arc::make_mut(&mut self.settings.rules).policy = new.clone();
        self.policy_version += 1;
        if self.format().audits() {
            (self.versions).push(self.policy_version, Some(now), by, &new.text);
        }
        self.note_lowered_policy(&old, &old_tables);
        Ok(Outcome::PolicySet(old, self.policy_version))
    }

    pub(super) fn set_account(
        &mut self,
        id: &Arc<str>,
        account: Option<&Arc<Account>>,
        only_if: Option<&Option<Arc<Account>>>,
    ) -> Result<Outcome, Rejection> {
        let old = self.account(id).cloned();
        if only_if.is_some_and(|expected| *expected != old) {
            return Err(Rejection::Outdated);
        }
        let plans = &self.policy().plans;
        // A plan that has left the policy must not stand in the way of other changes.
        let is_kept = |name: &String| old.iter().flat_map(|it| it.plans()).any(|it| it == name);
        let mut named = account.iter().flat_map(|it| it.plans());
        if let Some(name) = named
            .find(|it| !plans.contains_key(*it) && !is_kept(it))
            .cloned()
        {
            let closest = policy::closest(&name, plans.keys().map(String::as_str));
            let closest = closest.map(str::to_owned);
            return Err(Rejection::UnknownPlan { name, closest });
        }
        self.check_admins_room(usize::from(old.is_none() && account.is_some()))?;
        let changed = account
            .and_then(|it| it.changed_by(self.stamp.now))
            .map(Arc::new);
        self.store_account(id, changed.as_ref().or(account))?;
        for kept in &mut self.kept {
            kept.remove(&KeptId::Account(id.clone()));
        }
        Ok(Outcome::AccountSet(old))
    }

    /// Makes the account's scheduled change, if that is due.
    pub(super) fn change_as_scheduled(&mut self, id: &Arc<str>) {
        let Some(old) = self.account(id).cloned() else {
            return;
        };
        let Some(new) = old.changed_by(self.stamp.now) else {
            return;
        };
        for (leap, kept) in self.leaps.pending.iter().zip(&mut self.kept) {
            if leap.from < old.due() {
                kept.insert(&KeptId::Account(id.clone()), Kept::Account(old.clone()));
            }
        }
        self.store_account(id, Some(&Arc::new(new))).ok();
    }

    /// Scheduled changes are made in bounded steps, which may not have come to this request's.
    pub(super) fn catch_up_accounts(&mut self, request: &ResolvedRequest) {
        if self.settings.accounts.next_due() <= self.stamp.now {
            let ids = request
                .parts()
                .filter_map(|part| part.keys.get(ACCOUNT_KEY));
            ids.for_each(|id| self.change_as_scheduled(&id.into()));
        }
    }

    pub(super) fn store_account(
        &mut self,
        id: &Arc<str>,
        account: Option<&Arc<Account>>,
    ) -> Result<(), Rejection> {
        let old = self.account(id).cloned();
        for index in self.policy().rolling.clone() {
            if self.policy().limits[index].per == [ACCOUNT_KEY] {
                self.store_rollovers(index, &Key::from_iter([id]));
            }
        }
        let before = Billing::of(old.as_deref());
        if before != Billing::of(account.map(Arc::as_ref)) {
            self.note_billing(id, before)?;
        }
        let settings = &mut self.settings;
        old.iter().for_each(|old| settings.census.count(old, -1));
        account.iter().for_each(|new| settings.census.count(new, 1));
        settings.accounts.edit(id, |slot| *slot = account.cloned());
        self.note_lowered_account(id, old.as_deref());
        Ok(())
    }

    fn note_billing(&mut self, id: &Arc<str>, before: Billing) -> Result<(), Rejection> {
        if !self.format().follows_edits() {
            self.new_calendars.insert(id.clone());
            return Ok(());
        }
        self.settings.revise()?;
        let (revision, now) = (self.settings.revision, self.stamp.now);
        self.settings.billing.edit(id, |edits| {
            edits.get_or_insert_default().push(revision, now, before)
        });
        Ok(())
    }

    /// Format 1 runs the open periods of accounts with a new zone or billing day on to the first new
    /// boundary at or past their ends, once a batch.
    pub(super) fn follow_new_calendars_v1(&mut self) {
        if self.new_calendars.is_empty() {
            return;
        }
        let ids = mem::take(&mut self.new_calendars);
        let (rules, now) = (self.rules().clone(), self.stamp.now);
        for (index, limit) in rules.policy.limits.iter().enumerate() {
            let position = limit.per.iter().position(|name| name == ACCOUNT_KEY);
            let (Kind::Quota(quota), Some(position)) = (&limit.kind, position) else {
                continue;
            };
            let owner = |key: &Key| ids.get(key.parts().nth(position)?);
            let keys = match limit.per.len() {
                1 => ids.iter().map(|id| Key::from_iter([id])).collect(),
                _ => (self.tables[index].counters).keys_where(|key, _| owner(key).is_some()),
            };
            for key in keys {
                let account = owner(&key).and_then(|id| self.account(id));
                let calendar = Calendar::new(&rules.zones, quota, account.map(Arc::as_ref));
                let end = self.edit_counter(index, &key, |it| run_on(it.periods(), &calendar, now));
                if let Some((until, mut announced)) = end.zip(self.announced(index, &key)) {
                    announced.until = until;
                    (self.tables).change(index, |table| table.announced.insert(&key, announced));
                }
            }
        }
    }
}

fn run_on(periods: &mut Periods, calendar: &Calendar, now: Time) -> Option<Time> {
    periods.change(|periods| {
        let open = periods.list.last_mut();
        let open = open.filter(|it| now < it.end && it.end != Time::NEVER)?;
        open.end = match calendar.bounds(open.end) {
            (start, _) if start == open.end => start,
            (_, Time::NEVER) => return None,
            (_, end) => end,
        };
        let until = open.end.plus(13 * Calendar::longest_ms(calendar.period));
        periods.keep_until = periods.keep_until.max(until);
        Some(open.end)
    })
}
