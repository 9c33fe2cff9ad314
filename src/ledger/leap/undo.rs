//! Going back with the clocks: what a leap's tables kept is merged with what was admitted since.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Kept, KeptId, KeptTable, LEAP_MS, Leap};
use crate::ledger::counter::{Counter, Ending, HeldAmount, Mark};
use crate::ledger::reservation::Ended;
use crate::ledger::table::{Record, Table};
use crate::ledger::{CounterId, Demand, Key, Ledger, Reservation, ReservationId, Stamp, Time};
use crate::policy::{Kind, MAX_TTL_MS};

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
    /// Goes back by the latest leap that reaches so far. A table's order differs between nodes, so
    /// each record is changed by itself, or in an order of its own.
    pub(super) fn turn_back(&mut self, stamp: Stamp, back_ms: u64) {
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

    /// Lets `change` at a counter, with the demand of nothing that its account would make.
    fn edit_as_owner<R>(
        &mut self,
        index: usize,
        key: &Key,
        change: impl FnOnce(&mut Option<Counter>, Demand) -> R,
    ) -> R {
        let (rules, account) = (self.rules.clone(), self.reader(index).account(key).cloned());
        let demand = Demand::new(&rules, index, key.clone(), account.as_deref(), 0);
        self.edit_counter(index, key, |slot| change(slot, demand))
    }

    fn turn_back_quotas(&mut self, turn: Turn) {
        for index in 0..self.books.all().len() {
            if !matches!(self.policy().limits[index].kind, Kind::Quota(_)) {
                continue;
            }
            for key in keys_of(&self.books.all()[index].counters) {
                self.edit_as_owner(index, &key, |slot, demand| {
                    Counter::periods(slot).turn_back(&demand, turn.now, |at| turn.real(at));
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
            let demand = Demand::new(&self.rules, index, key, account, 0);
            hold.stake.mark = match demand.limit.kind {
                Kind::Quota(_) => self.period_at(&demand, turn.real(start)),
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
            let Some(demand) = self.claim_of(&rules, account.as_deref(), hold, held.units) else {
                continue;
            };
            let charged = if held.confirm_on_expiry {
                demand.amount
            } else {
                0
            };
            self.edit_counter(demand.index, &demand.key, |slot| match demand.limit.kind {
                Kind::Quota(_) => Counter::periods(slot).reopen(&demand, hold.stake, charged),
                Kind::Concurrency => drop(Counter::charge(
                    slot,
                    &demand,
                    turn.now.into(),
                    turn.now,
                    Some(id),
                )),
                _ => {}
            });
            self.note_owner(&demand, &held.keys);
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
                self.edit_as_owner(index, key, |slot, demand| {
                    rejoin(slot, old, &expiries, demand, turn)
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
    expiries: &[(HeldAmount, u64, Ending)],
    mut demand: Demand,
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
        demand.amount = amount;
        Counter::settle(&mut lapsed, &demand, leapt.into(), stake, ending);
    }
    if let Counter::Lockout(strikes) = &mut old {
        if let (Some(Counter::Lockout(later)), Some(Counter::Lockout(lapsed))) = (&live, &lapsed) {
            strikes.absorb(lapsed, later, turn.leapt_to, turn.back_ms);
        }
        *slot = Some(old);
        return;
    }
    let used = |counter| Counter::level(counter, &demand, leapt).used;
    demand.amount = used(live.as_ref()).saturating_sub(used(lapsed.as_ref()));
    *slot = Some(old);
    if demand.amount > 0 {
        Counter::charge(slot, &demand, turn.now.into(), turn.now, None);
    }
}
