//! Applying a log entry: move the time on, end what is due, and execute each new proposal's commands.

mod access;
mod adjust;
mod audit;
mod decide;
mod erase;
mod events;
mod extend;
mod grants;
mod leap;
mod record;
mod settings;
mod settle;
mod wallets;

use std::sync::Arc;

use super::lending::REPORT_GRACE_MS;
use super::state::Discarded;
use super::state::audit::Trail;
use super::{
    Answer, Append, Batch, Command, Executed, Incarnation, Ledger, Outcome, Place, Rejection,
    Stamp, Time,
};
use crate::env::landmark;
use crate::policy::Kind;

/// The most reservations that expire, and the most records that are freed, in one batch.
pub const STEP: usize = 4096;

/// What applying a batch means for the node that applied it.
#[derive(Debug, Default)]
pub struct Applied {
    pub answers: Vec<Answer>,
    /// How many recalls it made. The ledger's state has them too, so they may be missed.
    pub recalls: u64,
    pub discarded: Discarded,
    /// What the journal has gained.
    pub appended: Vec<Append>,
}

impl Ledger {
    /// Applies the log entry at `index`, and says what it means for the node that is running as `me`.
    pub fn apply(&mut self, index: u64, batch: &Batch, me: Incarnation) -> Applied {
        let (before, leapt_ms) = (self.stamp.now, self.leaps.leapt_ms);
        let recalls = self.holders().recalls;
        self.follow_leader(batch);
        self.advance(batch.stamp, batch.sweep);
        let at = self.stamp.now;
        debug_assert!(
            before <= at || self.leaps.leapt_ms < leapt_ms,
            "cluster time goes back only when a leap is undone"
        );
        let (mut answers, mut offsets) = (Vec::new(), 0..);
        for proposal in &batch.proposals {
            if !self.watermarks.advance(proposal) {
                landmark::reached(landmark::DUPLICATE_DROPPED);
                continue;
            }
            let (is_mine, is_timely) = (proposal.incarnation == me, at <= proposal.deadline);
            let commands = proposal.commands.iter().filter(|_| is_timely);
            let mut outcomes = Vec::new();
            for (command, offset) in commands.zip(&mut offsets) {
                let recalls = self.holders().recalls;
                let outcome = self.execute(command, proposal.incarnation, is_mine);
                if is_mine {
                    outcomes.push(Executed {
                        outcome: outcome.unwrap_or_else(Outcome::Rejected),
                        place: Place { index, offset, at },
                        has_recalled: recalls < self.holders().recalls,
                    });
                }
            }
            if is_mine {
                answers.push(Answer {
                    sequence: proposal.sequence,
                    outcomes: is_timely.then_some(outcomes),
                });
            }
        }
        self.follow_new_calendars_v1();
        let recalls = self.holders().recalls - recalls;
        self.has_noted_grower = false;
        let discarded = std::mem::take(&mut self.discarded);
        let (settings, steady) = (self.policy().journal(), at.minus(self.rules().undoable_ms));
        let mut appended = self.journal.append(&self.charges, index, at, settings);
        self.journal.trim(steady, settings);
        self.charges.clear();
        let (trail, settings) = (&mut self.trail.manifest, Trail::settings(settings));
        appended.extend(trail.append(&self.changes, index, at, settings));
        trail.trim(steady, settings);
        self.changes.clear();
        self.note_erasing_entry(index, batch);
        Applied {
            appended,
            answers,
            recalls,
            discarded,
        }
    }

    /// Only the outcome may depend on `is_mine`, never the state.
    fn execute(
        &mut self,
        command: &Command,
        asker: Incarnation,
        is_mine: bool,
    ) -> Result<Outcome, Rejection> {
        self.check_erasing(command)?;
        match command {
            Command::Seed { policy, salt } => self.seed(policy, *salt),
            Command::Decide(request) if request.record.is_some() => self.record(request),
            Command::Decide(request) => self.decide(request, asker, is_mine),
            Command::Settle(id, settlement) => self.settle(*id, settlement),
            Command::Tallies(tallies) => {
                self.take_tallies(tallies);
                Ok(Outcome::Done)
            }
            Command::Report(report) => {
                self.take_report(report, asker);
                Ok(Outcome::Done)
            }
            Command::Revoke(holder) => {
                (self.lending.holders).revoke(|it| it.incarnation == *holder);
                Ok(Outcome::Done)
            }
            Command::Draft(piece) => {
                (self.drafts).add(piece, self.stamp.now, &mut self.discarded.drafts)?;
                Ok(Outcome::Done)
            }
            Command::SetPolicy { .. } | Command::SetDraft { .. } => {
                let (new, force) = self.policy_of(command)?;
                self.set_policy(&new, force, None)
            }
            Command::SetAccount {
                id,
                account,
                only_if,
            } => self.set_account(id, account.as_ref(), only_if.as_ref()),
            Command::Adjust {
                limit,
                keys,
                adjustment,
                idempotency,
                reference,
            } => self.adjust(limit, keys, *adjustment, *idempotency, reference),
            Command::Grant { limit, keys, terms } => self.grant(limit, keys, terms),
            Command::Void(id) => self.void(id),
            Command::SetOverride { limit, keys, value } => self.set_override(limit, keys, *value),
            Command::Delivery(delivery) => {
                self.outbox.note(delivery);
                Ok(Outcome::Done)
            }
            Command::By { by, edit, command } => match edit {
                Some(edit) => self.set_policy_by(by, edit, command),
                None => self.audited(by, command, |it| it.execute(command, asker, is_mine)),
            },
            Command::IssueToken(hash, token) => self.issue_token(*hash, token),
            Command::RevokeToken { by, name } => self.revoke_token(by, name),
            Command::SetBan { by, keys, terms } => self.set_ban(by, keys, terms.as_ref()),
            Command::Erase(step) => self.erase(step),
            Command::Members(step) => self.note_members(step),
        }
    }

    /// Takes what only a leader says: a newer format, newer zone rules, a leap of cluster time.
    fn follow_leader(&mut self, batch: &Batch) {
        let moves = batch.format > self.format();
        if moves {
            let rules = Arc::make_mut(&mut self.settings.rules);
            (rules.format, rules.history_from) = (batch.format, self.stamp.now);
            let quotas = self.limits_where(|kind| matches!(kind, Kind::Quota(_)));
            if quotas.iter().any(|it| self.tables[*it].counters.len() > 0) {
                self.journal.lack(self.stamp.now);
            }
            if self.policy_version > 0 {
                let text = &self.settings.rules.policy.text;
                self.versions.push(self.policy_version, None, None, text);
            }
            // Format 1 has kept nothing by which to undo a leap that its entries have seen.
            if batch.leapt_ms.unsigned_abs() > batch.stamp.now.since(self.stamp.now) {
                self.leaps.leapt_ms = batch.leapt_ms;
            }
        }
        if let Some(zones) = &batch.zones
            && (moves || zones.is_newer_than(&self.rules().zones))
        {
            Arc::make_mut(&mut self.settings.rules).zones = zones.clone();
        }
        if batch.format.meters() {
            self.journal.enter(batch.cluster);
            self.trail.manifest.enter(batch.cluster);
        }
        if batch.format.undoes_leaps() {
            self.follow_leaps(batch.stamp, batch.leapt_ms);
        }
    }

    fn advance(&mut self, stamp: Stamp, sweep: bool) {
        let now = self.stamp.now.max(stamp.now);
        let known = self.stamp.known.max(stamp.known).min(now);
        self.stamp = Stamp { now, known };
        self.lending.holders.note_time(self.stamp);
        // A copy of a proposal would be timely again if a leap were undone.
        let steady = now.minus(self.rules().undoable_ms);
        self.watermarks.forget_before(steady);
        for _ in 0..STEP {
            let Some(id) = self.settings.accounts.first_due(now).cloned() else {
                break;
            };
            self.change_as_scheduled(&id);
        }
        for _ in 0..STEP {
            let Some((id, overdue)) = self.open.pop_due(now) else {
                break;
            };
            self.expire(id, &overdue);
        }
        if !sweep {
            return;
        }
        let mut budget = STEP;
        self.ended.sweep(now, &mut budget);
        self.idempotency.sweep(now, &mut budget);
        self.forget_lost_holders();
        self.end_loans(&mut budget);
        self.lending.lowered.sweep(steady, &mut budget);
        // A counter has to stay for as long as a holder may add to it.
        self.sweep_counters(known.minus(self.report_grace_ms()), &mut budget);
        self.settings.billing.sweep(steady, &mut budget);
        self.resets.sweep(steady, &mut budget);
        self.sweep_grants_and_overrides(&mut budget);
        self.bans.sweep(steady, &mut budget);
        self.sweep_erasures(&mut budget);
        self.tables.drop_empty();
        self.drafts.sweep(now, &mut self.discarded.drafts);
        for (leap, kept) in self.leaps.pending.iter().zip(&mut self.kept) {
            kept.sweep(now.minus(leap.ahead_ms), &mut budget);
        }
    }

    fn report_grace_ms(&self) -> u64 {
        REPORT_GRACE_MS * u64::from(!self.holders().is_empty())
    }

    fn sweep_counters(&mut self, now: Time, budget: &mut usize) {
        let used = Vec::from_iter(self.tables.used().map(|it| it.0));
        for &index in &used {
            while *budget > 0
                && let Some(key) = self.tables[index].counters.first_due(now).cloned()
            {
                *budget -= 1;
                self.write(index, &key, |access, all| access.free(all, &key, now));
            }
        }
        for index in used {
            (self.tables).change(index, |table| table.announced.sweep(now, budget));
        }
    }

    /// When a batch with `sweep` set next has work to do.
    pub fn next_due(&self) -> Option<Time> {
        let Stamp { now, known } = self.stamp;
        let counters = match self.tables.next_due().plus(self.report_grace_ms()) {
            // The last sweep had to leave it, and another at once would too.
            due if known < due && due <= now => now.plus(now.since(known).min(100)),
            due => due,
        };
        let due = [
            counters,
            self.lending.loans.next_due(),
            (self.lending.lowered.next_due()).plus(self.rules().undoable_ms),
            self.resets.next_due().plus(self.rules().undoable_ms),
            self.next_expiry(),
            self.grants_and_overrides_due(),
            (self.journal.next_due(self.policy().journal())).plus(self.rules().undoable_ms),
            (self
                .audit()
                .next_due(Trail::settings(self.policy().journal())))
            .plus(self.rules().undoable_ms),
            self.bans.table.next_due().plus(self.rules().undoable_ms),
            self.erasures.done.next_due(),
            self.drafts.next_due(),
            self.ended.next_due(),
            self.idempotency.next_due(),
            (self.settings.billing.next_due()).plus(self.rules().undoable_ms),
        ];
        let leaps = self.leaps.pending.iter().zip(&self.kept);
        let kept =
            leaps.flat_map(|(it, kept)| [kept.next_due().plus(it.ahead_ms), it.undoable_until()]);
        kept.chain(due).min().filter(|due| *due != Time::NEVER)
    }

    /// When the next reservation expires, or the next scheduled change is due. Any batch from then on sees to it.
    pub fn next_expiry(&self) -> Time {
        self.open.next_due().min(self.settings.accounts.next_due())
    }
}
