//! The replicated state machine: (state, time, command) in, outcome out.
//!
//! It reads no clock, draws no random number that decides anything, and does no I/O, so equal
//! batches give equal ledgers on every node. A command either takes its whole effect or none.

mod account;
mod admin;
mod batch;
mod books;
mod calendar;
pub mod codec;
mod command;
mod counter;
mod decide;
mod demand;
mod edits;
mod format;
mod idempotency;
mod key;
mod leap;
mod lending;
mod outbox;
mod outcome;
mod query;
mod reservation;
mod rules;
mod snapshot;
mod table;
#[cfg(test)]
pub mod tests;
mod time;
mod watch;
mod zones;

use std::collections::BTreeSet;
use std::sync::Arc;

use self::account::Census;
pub use self::account::{Account, Named};
use self::batch::Watermarks;
pub use self::batch::{Answer, Applied, Batch, Executed, Incarnation, Place, Proposal};
use self::books::Books;
pub use self::books::{CounterId, TableId};
pub use self::calendar::Calendar;
pub use self::command::{
    Adjustment, Command, Digest, Idempotency, Report, Reserve, ResolvedPart, ResolvedRequest,
    Settlement,
};
pub use self::counter::{Counter, Ending, HeldAmount, Slice, SliceId, Stored};
pub use self::demand::{
    Accounts, Demand, Evaluation, counter_key, demands, evaluate, limit_index, new_counters,
    operation,
};
use self::edits::{Billing, Edits};
pub use self::format::Format;
pub use self::format::v1::Proposal as ProposalV1;
use self::idempotency::Memo;
pub use self::key::{Key, Keys};
use self::leap::KeptTable;
pub use self::leap::{LEAP_MS, Leap, Leaps, Undoable};
pub use self::lending::{Recall, is_lendable};
pub use self::outbox::{
    Delivery, Event, News, Outbox, ReceiverHealth, Spending, UNREACHABLE_AFTER,
};
pub use self::outcome::{
    Adjusted, Admission, Decision, Level, Outcome, Refusal, Rejection, Replay, Settled, Standing,
    Verdict,
};
pub use self::query::Usage;
use self::reservation::Ended;
pub use self::reservation::{Reservation, ReservationId, State};
pub use self::rules::{PolicyText, Rules};
pub use self::snapshot::{Frozen, Loader};
pub use self::table::{Record, Table};
pub use self::time::{Now, Stamp, Time};
pub use self::zones::Zones;
use crate::policy::Policy;

/// The most reservations that expire, and the most records that are freed, in one batch.
const STEP: usize = 4096;

#[derive(Debug, Default)]
pub struct Ledger {
    stamp: Stamp,
    /// The key that secrets are hashed with. A cluster has none until it is seeded.
    salt: Option<[u8; 32]>,
    rules: Arc<Rules>,
    /// How many policies there have been.
    policy_version: u64,
    books: Books,
    accounts: Table<Arc<str>, Arc<Account>>,
    census: Census,
    /// The edits of accounts' zones and billing days.
    billing: Table<Arc<str>, Edits<Billing>>,
    /// The number of the latest edit, of those or of the policy.
    revision: u64,
    open: Table<ReservationId, Arc<Reservation>>,
    ended: Table<ReservationId, Ended>,
    /// How many reservations have expired.
    expired: u64,
    memos: Table<Digest, Memo>,
    outbox: Outbox,
    /// The source of book and slice ids.
    next_id: u64,
    watermarks: Watermarks,
    leaps: Leaps,
    /// What each pending leap would destroy.
    kept: Vec<KeptTable>,

    // These two are empty between batches.
    recalls: Vec<Recall>,
    new_calendars: BTreeSet<Arc<str>>,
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
    /// Applies the log entry at `index`, and says what it means for the process `me`.
    pub fn apply(&mut self, index: u64, batch: &Batch, me: Incarnation) -> Applied {
        self.follow_leader(batch);
        self.advance(batch.stamp, batch.sweep);
        let at = self.stamp.now;
        let mut answers = Vec::new();
        let mut offsets = 0..;
        for proposal in &batch.proposals {
            if !self.watermarks.advance(proposal) {
                continue;
            }
            let is_mine = proposal.incarnation == me;
            let is_timely = at <= proposal.deadline;
            let mut outcomes = Vec::new();
            for (command, offset) in proposal
                .commands
                .iter()
                .filter(|_| is_timely)
                .zip(&mut offsets)
            {
                let outcome = self
                    .execute(command, proposal.incarnation)
                    .unwrap_or_else(Outcome::Rejected);
                if is_mine {
                    outcomes.push(Executed {
                        outcome,
                        place: Place { index, offset, at },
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
        let recalls = self.recalls.drain(..).filter(|recall| recall.holder == me);
        Applied {
            answers,
            recalls: recalls.collect(),
        }
    }

    /// Takes what only a leader says: a newer format, newer zone rules, a leap of cluster time.
    fn follow_leader(&mut self, batch: &Batch) {
        let moves = batch.format > self.format();
        if moves {
            let rules = Arc::make_mut(&mut self.rules);
            (rules.format, rules.history_from) = (batch.format, self.stamp.now);
            // Format 1 has kept nothing by which to undo a leap that its entries have seen.
            if batch.leapt_ms.unsigned_abs() > batch.stamp.now.since(self.stamp.now) {
                self.leaps.leapt_ms = batch.leapt_ms;
            }
        }
        if let Some(zones) = &batch.zones
            && (moves || zones.is_newer_than(&self.rules.zones))
        {
            Arc::make_mut(&mut self.rules).zones = zones.clone();
        }
        if batch.format.undoes_leaps() {
            self.follow_leaps(batch.stamp, batch.leapt_ms);
        }
    }

    fn advance(&mut self, stamp: Stamp, sweep: bool) {
        let now = self.stamp.now.max(stamp.now);
        self.stamp = Stamp {
            now,
            known: self.stamp.known.max(stamp.known).min(now),
        };
        // A copy of a proposal would be timely again if a leap were undone.
        let steady = now.minus(self.rules.undoable_ms);
        self.watermarks.forget_before(steady);
        for _ in 0..STEP {
            let Some((id, overdue)) = self.open.pop_due(now) else {
                break;
            };
            self.expire(id, &overdue);
        }
        if sweep {
            let mut budget = STEP;
            self.ended.sweep(now, &mut budget);
            self.memos.sweep(now, &mut budget);
            // A window has to stay for as long as a slice of it may be spent.
            self.sweep_counters(self.stamp.known, &mut budget);
            self.billing.sweep(steady, &mut budget);
            self.sweep_kept(&mut budget);
        }
    }

    fn execute(&mut self, command: &Command, asker: Incarnation) -> Result<Outcome, Rejection> {
        match command {
            Command::Seed { policy, salt } => self.seed(policy, *salt),
            Command::Decide(request) => self.decide(request, asker),
            Command::Settle(id, settlement) => self.settle(*id, settlement),
            Command::Report(reports) => {
                self.take_reports(reports);
                Ok(Outcome::Done)
            }
            Command::SetPolicy { text, force } => self.set_policy(text.policy(), *force),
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
            } => self.adjust(limit, keys, *adjustment, *idempotency),
            Command::Delivery(delivery) => {
                self.outbox.note(delivery);
                Ok(Outcome::Done)
            }
        }
    }

    pub fn stamp(&self) -> Stamp {
        self.stamp
    }

    pub fn salt(&self) -> Option<&[u8; 32]> {
        self.salt.as_ref()
    }

    pub fn rules(&self) -> &Rules {
        &self.rules
    }

    pub fn format(&self) -> Format {
        self.rules.format
    }

    pub fn policy(&self) -> &Arc<Policy> {
        &self.rules.policy
    }

    pub fn expired_reservations(&self) -> u64 {
        self.expired
    }

    pub fn policy_version(&self) -> u64 {
        self.policy_version
    }

    pub fn outbox(&self) -> &Outbox {
        &self.outbox
    }

    /// When a batch with `sweep` set next has work to do.
    pub fn next_due(&self) -> Option<Time> {
        let unknown_ms = self.stamp.now.since(self.stamp.known);
        let counters = match self.books.next_due() {
            // The last sweep had to leave it, and another at once would too.
            due if self.stamp.known < due && due <= self.stamp.now => {
                self.stamp.now.plus(unknown_ms.min(100))
            }
            due => due,
        };
        let due = [
            counters,
            self.open.next_due(),
            self.ended.next_due(),
            self.memos.next_due(),
            self.billing.next_due().plus(self.rules.undoable_ms),
            self.next_kept_due(),
        ];
        due.into_iter().min().filter(|due| *due != Time::NEVER)
    }

    /// When the next reservation expires. Any batch from then on will end it.
    pub fn next_expiry(&self) -> Time {
        self.open.next_due()
    }

    pub fn records(&self) -> Records {
        Records {
            counters: self.books.len(),
            accounts: self.accounts.len(),
            open_reservations: self.open.len(),
            ended_reservations: self.ended.len(),
            idempotency_keys: self.memos.len(),
            notices: self.books.announced() + self.outbox.waiting(),
        }
    }

    pub fn book_id(&self, limit: usize) -> TableId {
        self.books.all()[limit].cover.id
    }

    /// The position in the policy of the limit that a book belongs to, if it still does.
    pub fn limit_of(&self, book: TableId) -> Option<usize> {
        self.books.position(book)
    }

    pub fn counter_id(&self, demand: &Demand) -> CounterId {
        CounterId {
            book: self.book_id(demand.index),
            key: demand.key.clone(),
        }
    }

    /// Whether a confirm can lower this limit's counters, so that a replica a moment behind may
    /// show one as spent that is not.
    pub fn is_corrected(&self, limit: usize) -> bool {
        self.books.all()[limit].cover.is_corrected
    }

    /// Whether a probe has marked this limit as one that callers charge afterwards.
    pub fn is_probed(&self, limit: usize) -> bool {
        self.books.all()[limit].cover.is_probed
    }

    pub fn standing(&self, demand: &Demand, now: Time) -> Standing {
        demand.standing(self.counter(demand).as_deref(), now)
    }

    fn make_room(&self, records: usize) -> Result<(), Rejection> {
        match records == 0 || (self.records().total() + records) as u64 <= self.policy().max_records
        {
            true => Ok(()),
            false => Err(Rejection::StateFull),
        }
    }

    fn make_room_in(&self, demand: &Demand, counters: usize) -> Result<(), Rejection> {
        // A note of what was announced outlives a counter that is given back whole.
        let book = &self.books.all()[demand.index];
        let keys = book.counters.len().max(book.announced.len());
        match (keys + counters) as u64 <= demand.limit.max_keys {
            true => Ok(()),
            false => Err(Rejection::LimitFull(demand.limit.name.clone())),
        }
    }
}
