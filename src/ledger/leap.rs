//! Leaps of cluster time, and undoing them.
//!
//! When a majority of clocks jump far ahead, nothing tells that from a cluster that was switched off
//! for as long, so cluster time follows: periods end and holds expire. But for a week the ledger keeps
//! what the leap would destroy. If the clocks come back, so does cluster time, and with it all that
//! was kept. What was admitted meanwhile stays counted.
//!
//! A leap and its undoing each read the whole ledger once, as a start does.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::counter::{Counter, Ending, Mark, Stake, Stored};
use super::idempotency::Memo;
use super::reservation::{Ended, LATE_MS};
use super::table::{Record, Table};
use super::{
    Claim, CounterId, Digest, Key, Ledger, Reservation, ReservationId, Stamp, State, Time,
};
use crate::policy::{Kind, MAX_TTL_MS};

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

/// One step back of cluster time.
#[derive(Clone, Copy)]
struct Turn {
    /// The time that it goes back to.
    now: Time,
    back_ms: u64,
    /// Where the leap had taken it.
    leapt_to: Time,
}

impl Turn {
    /// When something really happened that is on record at `at`, or in a period that starts then.
    fn real(self, at: Time) -> Time {
        match at > self.now {
            true => at.max(self.leapt_to).minus(self.back_ms).min(self.now),
            false => at,
        }
    }
}

fn keys_of<K: std::hash::Hash + Ord + Clone, V: Record>(table: &Table<K, V>) -> Vec<K> {
    table.view().iter().map(|(key, _)| key.clone()).collect()
}

type Expired = (ReservationId, Arc<Reservation>);

/// In the order of their expiry.
fn expired_in(kept: &KeptTable) -> Vec<Expired> {
    let expired = kept.view().iter().filter_map(|record| match record {
        (KeptId::Reservation(id), Kept::Expired(held)) => Some((*id, held.clone())),
        _ => None,
    });
    let mut expired: Vec<_> = expired.collect();
    expired.sort_by_key(|(id, held)| (held.expires_at, *id));
    expired
}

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

    /// Goes back by the latest leap that reaches so far. A table's order differs between nodes, so
    /// each record is changed by itself, or in an order of its own.
    fn turn_back(&mut self, stamp: Stamp, back_ms: u64) {
        self.stamp = Stamp {
            known: stamp.known.min(stamp.now),
            ..stamp
        };
        let reaches = |leap: &Leap| back_ms <= leap.ahead_ms + LEAP_MS;
        let index = self.leaps.pending.iter().rposition(reaches).unwrap_or(0);
        self.leaps.pending.truncate(index + 1);
        self.kept.truncate(index + 1);
        let leap = self.leaps.pending.last().copied();
        let mut kept = self.kept.pop().unwrap_or_default();
        let turn = Turn {
            now: stamp.now,
            back_ms,
            leapt_to: leap.map_or(stamp.now, |leap| leap.to),
        };

        self.turn_back_edits(turn);
        self.turn_back_quotas(turn);
        self.turn_back_reservations(turn, &kept);
        let expired = expired_in(&kept);
        for (id, held) in &expired {
            self.reopen(*id, held, turn);
            for table in self.kept.iter_mut().chain([&mut kept]) {
                table.remove(&KeptId::Reservation(*id));
            }
        }
        self.turn_back_rates(turn, &kept, &expired);
        self.turn_back_memos(turn, &kept);

        self.kept.extend(leap.map(|_| kept));
        for leap in &mut self.leaps.pending {
            leap.ahead_ms = leap.ahead_ms.saturating_sub(back_ms);
            leap.to = leap.to.min(leap.from.plus(leap.ahead_ms));
        }
        while (self.leaps.pending.last()).is_some_and(|leap| leap.ahead_ms <= LEAP_MS) {
            self.forget_leap(self.kept.len() - 1);
        }
        self.leaps.undone = leap.map(|leap| (leap, stamp.now));
    }

    fn turn_back_edits(&mut self, turn: Turn) {
        for index in 0..self.books.all().len() {
            self.books
                .cover_mut(index)
                .edits
                .change_times(|at| turn.real(at));
        }
        for id in keys_of(&self.billing) {
            self.billing.edit(&id, |edits| {
                edits.as_mut().map(|it| it.change_times(|at| turn.real(at)))
            });
        }
    }

    /// Lets `change` at a counter, with the claim of nothing that its account would make.
    fn edit_as_owner<R>(
        &mut self,
        index: usize,
        key: &Key,
        change: impl FnOnce(&mut Option<Counter>, Claim) -> R,
    ) -> R {
        let (rules, account) = (self.rules.clone(), self.reader(index).account(key).cloned());
        let claim = Claim::new(&rules, index, key.clone(), account.as_deref(), 0);
        self.edit_counter(index, key, |slot| change(slot, claim))
    }

    fn turn_back_quotas(&mut self, turn: Turn) {
        for index in 0..self.books.all().len() {
            if !matches!(self.policy().limits[index].kind, Kind::Quota(_)) {
                continue;
            }
            for key in keys_of(&self.books.all()[index].counters) {
                self.edit_as_owner(index, &key, |slot, claim| {
                    Counter::periods(slot).turn_back(&claim, turn.now, |at| turn.real(at));
                });
            }
        }
    }

    fn turn_back_reservations(&mut self, turn: Turn, kept: &KeptTable) {
        for id in keys_of(&self.open) {
            let held = self.open.get(&id).map(|held| self.turned_back(held, turn));
            self.open.edit(&id, |slot| *slot = held);
        }
        for id in keys_of(&self.ended) {
            let ended = self.ended.get(&id).map(|ended| Ended {
                until: ended.until.minus(turn.back_ms),
                late: ended.late.as_ref().map(|held| self.turned_back(held, turn)),
                ..ended.clone()
            });
            self.ended.edit(&id, |slot| *slot = ended);
        }
        for (id, record) in kept.view().iter() {
            if let (KeptId::Reservation(id), Kept::Ended(ended)) = (id, record) {
                self.ended.insert(id, ended.clone());
            }
        }
    }

    fn turned_back(&self, held: &Reservation, turn: Turn) -> Arc<Reservation> {
        let mut held = held.clone();
        let is_new = held.starts_at >= turn.leapt_to;
        if is_new || held.expires_at > turn.now.max(held.starts_at).plus(MAX_TTL_MS) {
            held.expires_at = held.expires_at.minus(turn.back_ms);
        }
        if !is_new {
            return Arc::new(held);
        }
        held.starts_at = held.starts_at.minus(turn.back_ms);
        for hold in &mut held.holds {
            let Some(index) = self.books.position(hold.counter.book) else {
                continue;
            };
            let (key, Mark { start, end }) = (hold.counter.key.clone(), hold.stake.mark);
            let account = self.reader(index).account(&key).map(Arc::as_ref);
            let claim = Claim::new(&self.rules, index, key, account, 0);
            hold.stake.mark = match claim.limit.kind {
                Kind::Quota(_) => self.period_at(&claim, turn.real(start)),
                _ => Mark {
                    start: start.minus(turn.back_ms),
                    end: end.minus(turn.back_ms),
                },
            };
        }
        Arc::new(held)
    }

    /// Takes back an expiry. Rates and lockouts get their stakes back with the kept counters.
    fn reopen(&mut self, id: ReservationId, held: &Reservation, turn: Turn) {
        let (rules, account) = (self.rules.clone(), self.account_of(&held.keys).cloned());
        for hold in &held.holds {
            let Some(claim) = self.claim_of(&rules, account.as_deref(), hold, held.units) else {
                continue;
            };
            let charged = if held.confirm_on_expiry {
                claim.amount
            } else {
                0
            };
            self.edit_counter(claim.index, &claim.key, |slot| match claim.limit.kind {
                Kind::Quota(_) => Counter::periods(slot).reopen(&claim, hold.stake, charged),
                Kind::Concurrency => drop(Counter::charge(
                    slot,
                    &claim,
                    turn.now.into(),
                    turn.now,
                    Some(id),
                )),
                _ => {}
            });
            self.note_owner(&claim, &held.keys);
        }
        self.ended.remove(&id);
        self.open.insert(&id, self.turned_back(held, turn));
    }

    fn turn_back_rates(&mut self, turn: Turn, kept: &KeptTable, expired: &[Expired]) {
        for index in 0..self.books.all().len() {
            if !matches!(
                self.policy().limits[index].kind,
                Kind::Rate(_) | Kind::Lockout(_)
            ) {
                continue;
            }
            let book = self.book_id(index);
            for key in keys_of(&self.books.all()[index].counters) {
                let id = KeptId::Counter(CounterId {
                    book,
                    key: key.clone(),
                });
                if kept.get(&id).is_none() {
                    self.edit_counter(index, &key, |slot| {
                        slot.as_mut().map(|it| it.shift_back(turn.back_ms))
                    });
                }
            }
        }
        let mut expiries = BTreeMap::<_, Vec<_>>::new();
        for (_, held) in expired {
            let (_, units, ending) = held.on_expiry();
            for hold in &held.holds {
                let expiry = (hold.stake, hold.amount_for(units), ending);
                expiries.entry(&hold.counter).or_default().push(expiry);
            }
        }
        for (id, record) in kept.view().iter() {
            if let (KeptId::Counter(id), Kept::Counter(stored)) = (id, record)
                && let Some(index) = self.books.position(id.book)
            {
                let (key, expiries) = (&id.key, expiries.remove(id).unwrap_or_default());
                let mut old = self.reader(index).read(key, stored).into_owned();
                if let Counter::Lockout(strikes) = &mut old {
                    strikes.open.retain(|id| self.open.get(id).is_some());
                }
                self.edit_as_owner(index, key, |slot, claim| {
                    rejoin(slot, old, &expiries, claim, turn)
                });
            }
        }
    }

    fn turn_back_memos(&mut self, turn: Turn, kept: &KeptTable) {
        for key in keys_of(&self.memos) {
            let old = kept.get(&KeptId::Memo(key));
            self.memos.edit(&key, |slot| {
                let Some(memo) = slot else { return };
                if matches!(old, Some(Kept::Memo(old)) if old.until == memo.until) {
                    *slot = None;
                    return;
                }
                memo.until = memo.until.minus(turn.back_ms);
                memo.reservation = memo
                    .reservation
                    .map(|(id, at)| (id, at.minus(turn.back_ms)));
            });
        }
        for (id, record) in kept.view().iter() {
            if let (KeptId::Memo(key), Kept::Memo(memo)) = (id, record) {
                self.memos.edit(key, |slot| {
                    slot.get_or_insert_with(|| (**memo).clone());
                });
            }
        }
    }
}

/// Puts a counter from before a leap in the place of the live one, with what that has gained since.
/// The `expiries` that the leap caused are taken back, so what they did is neither gain nor loss.
fn rejoin(
    slot: &mut Option<Counter>,
    mut old: Counter,
    expiries: &[(Stake, u64, Ending)],
    mut claim: Claim,
    turn: Turn,
) {
    let mut live = slot.take();
    for counter in live.iter_mut().chain([&mut old]) {
        if let Counter::Window(window) = counter {
            window.forfeit_slices();
        }
    }
    let (mut lapsed, leapt) = (Some(old.clone()), turn.now.plus(turn.back_ms));
    for &(stake, amount, ending) in expiries {
        claim.amount = amount;
        Counter::settle(&mut lapsed, &claim, leapt.into(), stake, ending);
    }
    if let Counter::Lockout(strikes) = &mut old {
        if let (Some(Counter::Lockout(later)), Some(Counter::Lockout(lapsed))) = (&live, &lapsed) {
            strikes.absorb(lapsed, later, turn.leapt_to, turn.back_ms);
        }
        *slot = Some(old);
        return;
    }
    let used = |counter| Counter::level(counter, &claim, leapt).used;
    claim.amount = used(live.as_ref()).saturating_sub(used(lapsed.as_ref()));
    *slot = Some(old);
    if claim.amount > 0 {
        Counter::charge(slot, &claim, turn.now.into(), turn.now, None);
    }
}
