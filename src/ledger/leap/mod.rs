//! Leaps of cluster time, and undoing them.
//!
//! When a majority of clocks jump far ahead, nothing tells that from a cluster that was switched off
//! for as long, so cluster time follows: periods end and holds expire. But for a week the ledger keeps
//! what the leap would destroy. If the clocks come back, so does cluster time, and with it all that
//! was kept. What was admitted meanwhile stays counted.
//!
//! A leap and its undoing each read the whole ledger once, as a start does.

mod undo;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::counter::Stored;
use super::idempotency::Memo;
use super::reservation::{Ended, LATE_MS};
use super::table::{Record, Table};
use super::{CounterId, Digest, Ledger, Reservation, ReservationId, Stamp, State, Time};
use crate::policy::Kind;

/// A jump of more than this is a leap: an hour, and what reading two clocks may add to it.
pub const LEAP_MS: u64 = 3_600_500;

/// How long a leap can be undone, not counting later leaps: seven days, and time to notice.
const UNDOABLE_MS: u64 = 7 * 24 * 3_600_000 + LEAP_MS;

/// Beyond this many, the second oldest can be undone only together with the first.
const MAX_LEAPS: usize = 8;

pub type Undoable = [u64; MAX_LEAPS];

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Leap {
    pub from: Time,
    pub to: Time,
    /// How far cluster time is ahead of where it would be without this leap and those after it.
    pub ahead_ms: u64,
}

impl Leap {
    pub fn undoable_until(&self) -> Time {
        self.from.plus(UNDOABLE_MS).plus(self.ahead_ms)
    }

    /// What the time would be at `now` without it.
    fn steady(&self, now: Time) -> Time {
        now.minus(self.ahead_ms)
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Leaps {
    /// As in the last batch.
    pub leapt_ms: i64,
    /// Those that can still be undone, oldest first.
    pub pending: Vec<Leap>,
    /// The last one that was, and when.
    pub undone: Option<(Leap, Time)>,
}

impl Leaps {
    /// How far back each pending leap would take cluster time. The unused places hold 0.
    pub fn undoable(&self) -> Undoable {
        std::array::from_fn(|index| self.pending.get(index).map_or(0, |leap| leap.ahead_ms))
    }

    /// The leap that an operator should know of, and when it was undone if it was.
    pub fn latest(&self, now: Time) -> Option<(Leap, Option<Time>)> {
        let undone = self.undone.filter(|(_, at)| now < at.plus(UNDOABLE_MS));
        let undone = undone.map(|(leap, at)| (leap, Some(at)));
        let pending = self.pending.last().map(|leap| (*leap, None));
        pending
            .into_iter()
            .chain(undone)
            .max_by_key(|(leap, _)| leap.from)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) enum KeptId {
    Counter(CounterId),
    Reservation(ReservationId),
    Memo(Digest),
}

/// A record as it was before a leap. It is due by the time that it would be without the leap.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) enum Kept {
    /// A rate's or a lockout's. A quota's periods stay where they are.
    Counter(Stored),
    /// One that was open at the leap, and has expired since.
    Expired(Arc<Reservation>),
    Ended(Ended),
    Memo(Box<Memo>),
}

impl Record for Kept {
    fn due(&self) -> Time {
        match self {
            Kept::Counter(stored) => stored.due(),
            Kept::Expired(held) => held.expires_at.plus(LATE_MS),
            Kept::Ended(ended) => ended.due(),
            Kept::Memo(memo) => memo.due(),
        }
    }
}

pub(super) type KeptTable = Table<KeptId, Kept>;

impl Ledger {
    pub fn leaps(&self) -> &Leaps {
        &self.leaps
    }

    /// Takes in the leap, or the undoing, that a batch's running total shows.
    pub(super) fn follow_leaps(&mut self, stamp: Stamp, leapt_ms: i64) {
        let change_ms = leapt_ms.abs_diff(self.leaps.leapt_ms);
        if leapt_ms > self.leaps.leapt_ms {
            self.leap(stamp.now, change_ms);
        } else if change_ms > 0 {
            self.turn_back(stamp, change_ms);
        }
        self.leaps.leapt_ms = leapt_ms;
        while (self.leaps.pending.first()).is_some_and(|leap| leap.undoable_until() <= stamp.now) {
            self.forget_leap(0);
        }
        let undoable_ms = self.leaps.pending.first().map_or(0, |leap| leap.ahead_ms);
        if undoable_ms != self.rules.undoable_ms {
            Arc::make_mut(&mut self.rules).undoable_ms = undoable_ms;
        }
    }

    fn forget_leap(&mut self, index: usize) {
        self.leaps.pending.remove(index);
        self.kept.remove(index);
    }

    fn leap(&mut self, to: Time, length_ms: u64) {
        let mut kept = KeptTable::default();
        for (limit, book) in self.policy().limits.iter().zip(self.books.all()) {
            if matches!(limit.kind, Kind::Rate(_) | Kind::Lockout(_)) {
                for (key, stored) in book.counters.view().iter() {
                    let (book, key) = (book.cover.id, key.clone());
                    kept.load(
                        KeptId::Counter(CounterId { book, key }),
                        Kept::Counter(stored.clone()),
                    );
                }
            }
        }
        for (id, ended) in self.ended.view().iter() {
            kept.load(KeptId::Reservation(*id), Kept::Ended(ended.clone()));
        }
        for (key, memo) in self.memos.view().iter() {
            kept.load(KeptId::Memo(*key), Kept::Memo(Box::new(memo.clone())));
        }
        kept.finish_loading();
        if self.kept.len() == MAX_LEAPS {
            self.forget_leap(1);
        }
        self.kept.push(kept);
        self.leaps.pending.push(Leap {
            from: to.minus(length_ms),
            to,
            ahead_ms: 0,
        });
        self.leaps
            .pending
            .iter_mut()
            .for_each(|leap| leap.ahead_ms += length_ms);
    }

    /// Keeps a reservation that is expiring, for the leaps that it was open at.
    pub(super) fn keep_expired(&mut self, id: ReservationId, held: &Arc<Reservation>) {
        for (leap, kept) in self.leaps.pending.iter().zip(&mut self.kept) {
            if held.starts_at < leap.to {
                kept.insert(&KeptId::Reservation(id), Kept::Expired(held.clone()));
            }
        }
    }

    /// What a caller has said of a reservation stands, whatever becomes of a leap.
    pub(super) fn keep_settled(
        &mut self,
        id: ReservationId,
        held: &Reservation,
        state: State,
        result: Option<&Arc<str>>,
    ) {
        for kept in &mut self.kept {
            kept.remove(&KeptId::Reservation(id));
            let Some(key) = held.memo else { continue };
            kept.edit(&KeptId::Memo(key), |slot| {
                if let Some(Kept::Memo(memo)) = slot
                    && memo.reservation.is_some_and(|it| it.0 == id)
                {
                    (memo.state, memo.result) = (state, result.cloned());
                    slot.take_if(|_| state == State::Released);
                }
            });
        }
    }

    pub(super) fn sweep_kept(&mut self, budget: &mut usize) {
        for (leap, kept) in self.leaps.pending.iter().zip(&mut self.kept) {
            kept.sweep(leap.steady(self.stamp.now), budget);
        }
    }

    pub(super) fn next_kept_due(&self) -> Time {
        let each = self.leaps.pending.iter().zip(&self.kept);
        let each = each.map(|(leap, kept)| {
            kept.next_due()
                .plus(leap.ahead_ms)
                .min(leap.undoable_until())
        });
        each.min().unwrap_or(Time::NEVER)
    }
}
