//! Erasing an account, in bounded steps.
//!
//! 1. `Begin` deletes the account and bans it, so that it gains no records, and recalls what the
//!    holders have yet to report.
//! 2. No index says which records are an account's. So the leader searches a frozen view for their
//!    [`Trace`]s, and has them removed some hundreds at a time, until a search finds none.
//! 3. `Finish` notes how far the journal has come, under a hash of the id, and lifts the ban.
//!
//! What is under way is ledger state, so any later leader takes it up.

use std::sync::Arc;

use crate::ledger::state::audit::KEEP_MS;
use crate::ledger::state::erasures::{Erasing, Erasure, Reach};
use crate::ledger::state::leap::KeptId;
use crate::ledger::{
    Action, Batch, Change, Command, CounterId, Erase, Keys, Ledger, Outcome, Rejection, Settlement,
    Trace,
};
use crate::policy::ACCOUNT_KEY;

const MAX_PENDING: usize = 1000;

impl Ledger {
    /// Refuses what would give a record to an account that is being erased.
    pub(super) fn check_erasing(&self, command: &Command) -> Result<(), Rejection> {
        let pending = &self.erasures.progress.pending;
        let is_erasing = match command.bare() {
            _ if pending.is_empty() => false,
            Command::Decide(request) => request.parts().any(|it| self.is_erasing(&it.keys)),
            Command::SetAccount { id, .. } => pending.contains_key(id),
            Command::Adjust { keys, .. }
            | Command::Grant { keys, .. }
            | Command::SetOverride { keys, .. }
            | Command::SetBan { keys, .. } => self.is_erasing(keys),
            _ => false,
        };
        match command {
            _ if !is_erasing => Ok(()),
            Command::Decide(request) if request.record.is_none() => Err(Rejection::Banned),
            _ => Err(Rejection::Erasing),
        }
    }

    pub(super) fn erase(&mut self, step: &Erase) -> Result<Outcome, Rejection> {
        let id_of = |serial: u64| Some(self.erasing().find(|it| it.1 == serial)?.0.clone());
        match step {
            Erase::Begin { by, id } => return self.begin_erasure(by, id).map(Outcome::Erasing),
            Erase::Remove(serial, traces) => {
                if let Some(id) = id_of(*serial) {
                    traces.iter().for_each(|it| self.remove_trace(&id, it));
                    let erasing = self.erasures.progress.pending.get_mut(&id);
                    erasing.into_iter().for_each(|it| it.has_removed = true);
                }
            }
            Erase::Finish(serial) => {
                if let Some(id) = id_of(*serial) {
                    self.finish_erasure(&id);
                }
            }
        }
        Ok(Outcome::Done)
    }

    fn begin_erasure(&mut self, by: &Arc<str>, id: &Arc<str>) -> Result<u64, Rejection> {
        let pending = &self.erasures.progress.pending;
        if let Some(erasing) = pending.get(id) {
            return Ok(erasing.serial);
        } else if pending.len() >= MAX_PENDING {
            return Err(Rejection::Busy);
        }
        let has_removed = self.account(id).is_some();
        if has_removed {
            self.store_account(id, None)?;
        }
        self.forget_kept(&KeptId::Account(id.clone()));
        self.next_id += 1;
        let erasing = Erasing {
            serial: self.next_id,
            by: by.clone(),
            has_removed,
        };
        self.erasures.progress.pending.insert(id.clone(), erasing);
        self.tell_holders();
        Ok(self.next_id)
    }

    fn remove_trace(&mut self, account: &str, trace: &Trace) {
        let kept = match trace {
            Trace::Reservation(id) => {
                // It may hold a part of counters that others share.
                (self.settle(*id, &Settlement::Release { strike: false })).ok();
                self.open.remove(id);
                self.ended.remove(id);
                KeptId::Reservation(*id)
            }
            Trace::Idempotency(key) => {
                self.idempotency.remove(key);
                KeptId::Idempotency(*key)
            }
            Trace::Counter(counter) => {
                self.remove_counter(counter);
                KeptId::Counter(counter.clone())
            }
            // Another account may have taken these two over since the search.
            Trace::Owner(CounterId { table, key }) => {
                if let Some(index) = self.limit_of(*table) {
                    self.tables.change(index, |table| {
                        (table.owners).edit(key, |slot| slot.take_if(|it| *it.0 == *account))
                    });
                }
                return;
            }
            Trace::Grant(id) => {
                self.grant_ids.edit(id, |slot| {
                    slot.take_if(|it| it.counter.key.parts().any(|part| part == account))
                });
                return;
            }
            Trace::Event(number) => {
                self.outbox.events.remove(number);
                if self.outbox.events.is_empty() {
                    self.outbox.forget_failures();
                }
                return;
            }
            Trace::Ban(pairs) => return drop(self.bans.set(pairs, None)),
        };
        self.forget_kept(&kept);
    }

    fn remove_counter(&mut self, counter: &CounterId) {
        self.lending.loans.remove(counter);
        self.lending.lowered.remove(counter);
        self.resets.remove(counter);
        if let Some(index) = self.limit_of(counter.table) {
            self.tables.change(index, |table| {
                table.counters.remove(&counter.key);
                table.announced.remove(&counter.key);
                table.owners.remove(&counter.key);
                table.overrides.remove(&counter.key);
                table.wallets.remove(&counter.key);
            });
        }
    }

    /// So that undoing a leap does not bring it back.
    fn forget_kept(&mut self, id: &KeptId) {
        self.kept.iter_mut().for_each(|it| drop(it.remove(id)));
    }

    fn finish_erasure(&mut self, id: &Arc<str>) {
        let Some(erasing) = self.erasures.progress.pending.remove(id) else {
            return;
        };
        self.settings.billing.remove(id);
        (self.largest).retain(|it| it.1.get(ACCOUNT_KEY) != Some(id));
        let (subject, at) = (self.subject(id), self.stamp.now);
        let reach = Reach([
            self.journal.charges + self.charges.len() as u64,
            self.audit().charges + self.changes.len() as u64,
        ]);
        let erasure = Erasure {
            reach,
            at,
            review_at: at.plus(KEEP_MS),
            is_used_again: false,
        };
        self.erasures.progress.reach = reach;
        let earlier = self.erasures.done.edit(&subject, |it| it.replace(erasure));
        if erasing.has_removed || earlier.is_none_or(|it| it.is_used_again) {
            self.changes.push(Change {
                action: Action::EraseAccount,
                at,
                by: erasing.by,
                subject: Some(subject),
                name: Arc::default(),
                keys: Keys::default(),
                credentials: Box::default(),
                values: [None, None],
            });
        }
        self.tell_holders();
    }

    /// Follows an entry. A step names its account even if it is a late copy, and does nothing.
    pub(super) fn note_erasing_entry(&mut self, index: u64, batch: &Batch) {
        let progress = &mut self.erasures.progress;
        if std::mem::take(&mut self.names_erased)
            || batch.commands().any(|command| match command {
                Command::Erase(Erase::Finish(_)) => true,
                Command::Erase(_) => progress.pending.is_empty(),
                _ => false,
            })
        {
            progress.log_index = index;
        }
    }

    pub(super) fn sweep_erasures(&mut self, budget: &mut usize) {
        let (now, dropped) = (self.stamp.now, self.manifests().map(|it| it.dropped()));
        while *budget > 0
            && let Some((subject, mut erasure)) = self.erasures.done.pop_due(now)
        {
            *budget -= 1;
            if dropped.iter().zip(erasure.reach.0).any(|it| *it.0 < it.1) {
                erasure.review_at = now.plus(KEEP_MS);
                self.erasures.done.insert(&subject, erasure);
            }
        }
    }
}
