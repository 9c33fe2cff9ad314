//! Following a leap of cluster time, and going back with the clocks: what was kept at the leap is
//! merged with what was admitted since.
//!
//! A leap and its undoing each read the whole ledger once, as a start does.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use crate::ledger::counter::{ChargedSpan, Counter, Ending, HeldAmount};
use crate::ledger::state::idempotency::IdempotencyRecord;
use crate::ledger::state::leap::{Kept, KeptId, KeptTable, MAX_LEAPS};
use crate::ledger::state::loans::Loan;
use crate::ledger::table::Record;
use crate::ledger::{
    Ban, ChargeKind, Demand, Digest, Key, LEAP_MS, Leap, Ledger, Reservation, ReservationId, Stamp,
    Tenant, Time,
};
use crate::policy::{ACCOUNT_KEY, Kind, MAX_TTL_MS};

/// Whether a leap would end its counters, which are therefore kept. A quota's periods stay anyway.
fn is_kept(kind: &Kind) -> bool {
    matches!(kind, Kind::Rate(_) | Kind::Lockout(_))
}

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

type Expired = (ReservationId, Arc<Reservation>);

/// In the order of their expiry.
fn expired_in(kept: &KeptTable) -> Vec<Expired> {
    let expired = kept.view().iter().filter_map(|record| match record {
        (KeptId::Reservation(id), Kept::Expired(open)) => Some((*id, open.clone())),
        _ => None,
    });
    let mut expired: Vec<_> = expired.collect();
    expired.sort_by_key(|(id, open)| (open.expires_at, *id));
    expired
}

impl Ledger {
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
        let [undoable_ms, ..] = self.leaps.undoable();
        if undoable_ms != self.rules().undoable_ms {
            Arc::make_mut(&mut self.settings.rules).undoable_ms = undoable_ms;
        }
    }

    fn forget_leap(&mut self, index: usize) {
        self.leaps.pending.remove(index);
        self.kept.remove(index);
    }

    fn leap(&mut self, to: Time, length_ms: u64) {
        let mut kept = KeptTable::default();
        for index in self.limits_where(is_kept) {
            for (key, stored) in self.tables[index].counters.view().iter() {
                let id = KeptId::Counter(self.tables[index].counter_id(key));
                kept.load(id, Kept::Counter(stored.clone()));
            }
        }
        for (id, ended) in self.ended.view().iter() {
            kept.load(KeptId::Reservation(*id), Kept::Ended(ended.clone()));
        }
        for (key, record) in self.idempotency.view().iter() {
            let record = Kept::Idempotency(Box::new(record.clone()));
            kept.load(KeptId::Idempotency(*key), record);
        }
        kept.finish_loading();
        if self.kept.len() == MAX_LEAPS {
            self.forget_leap(1);
        }
        self.kept.push(kept);
        for earlier in &mut self.leaps.pending {
            earlier.ahead_ms += length_ms;
        }
        let (from, ahead_ms) = (to.minus(length_ms), length_ms);
        self.leaps.pending.push(Leap { from, to, ahead_ms });
    }

    /// Goes back by the latest leap that reaches so far. A table's order differs between nodes, so
    /// each record is changed by itself, or in an order of its own.
    fn turn_back(&mut self, stamp: Stamp, back_ms: u64) {
        let (now, known) = (stamp.now, stamp.known.min(stamp.now));
        self.stamp = Stamp { now, known };
        let reaches = |leap: &Leap| back_ms <= leap.ahead_ms + LEAP_MS;
        let index = self.leaps.pending.iter().rposition(reaches).unwrap_or(0);
        self.leaps.pending.truncate(index + 1);
        self.kept.truncate(index + 1);
        let leap = self.leaps.pending.last().copied();
        let mut kept = self.kept.pop().unwrap_or_default();
        let turn = Turn {
            now,
            back_ms,
            leapt_to: leap.map_or(now, |leap| leap.to),
        };

        self.journal.turn_back(now);
        self.trail.manifest.turn_back(now);
        self.turn_back_operations(turn);
        self.turn_back_edits_and_quotas(turn);
        self.turn_back_accounts(&mut kept, now);
        self.turn_back_lending(now);
        self.turn_back_reservations(turn);
        self.turn_back_idempotency(turn, &kept);
        for record in kept.view().iter() {
            match record {
                (KeptId::Reservation(id), Kept::Ended(it)) => self.ended.insert(id, it.clone()),
                (KeptId::Idempotency(key), Kept::Idempotency(it)) => {
                    self.idempotency.insert_if_absent(key, it);
                }
                _ => {}
            }
        }
        let expired = expired_in(&kept);
        for (id, open) in &expired {
            self.reopen(*id, open, turn);
            for table in self.kept.iter_mut().chain([&mut kept]) {
                table.remove(&KeptId::Reservation(*id));
            }
        }
        self.turn_back_rates(turn, &kept, &expired);

        self.kept.extend(leap.map(|_| kept));
        for leap in &mut self.leaps.pending {
            leap.ahead_ms = leap.ahead_ms.saturating_sub(back_ms);
            leap.to = leap.to.min(leap.from.plus(leap.ahead_ms));
        }
        while (self.leaps.pending.last()).is_some_and(|leap| leap.ahead_ms <= LEAP_MS) {
            self.forget_leap(self.kept.len() - 1);
        }
        self.leaps.undone = leap.map(|leap| (leap, now));
    }

    /// Lets `change` at a counter, with the demand of nothing that its account would make.
    fn edit_as_owner(
        &mut self,
        index: usize,
        key: &Key,
        tenant: Tenant,
        change: impl FnOnce(&mut Counter, Demand),
    ) {
        self.write(index, key, |access, counters| {
            access.edit(counters, key, tenant, |it| change(it, access.demand(key)));
        });
    }

    fn turn_back_edits_and_quotas(&mut self, turn: Turn) {
        let real = |at| turn.real(at);
        for index in 0..self.tables.len() {
            (self.tables).change(index, |table| table.meta.edits.change_times(real));
        }
        (self.settings.billing).edit_where(|_| true, |_, edits| edits.change_times(real));
        (self.grant_ids).edit_where(|_| true, |_, id| id.review_at = turn.now);
        for index in self.limits_where(|kind| matches!(kind, Kind::Quota(_))) {
            for key in self.tables[index].counters.keys_where(|_, _| true) {
                self.edit_as_owner(index, &key, Tenant::NONE, |counter, demand| {
                    counter.periods().turn_back(&demand, turn.now, real);
                });
            }
            self.tables.change(index, |table| {
                table.meta.rolls_after = table.meta.rolls_after.map(real);
                table.wallets.edit_where(
                    |_| true,
                    |_, wallet| {
                        wallet.change_times(real);
                        wallet.due = turn.now;
                    },
                );
            });
        }
    }

    /// Takes back the scheduled changes whose time has not really come.
    fn turn_back_accounts(&mut self, kept: &mut KeptTable, now: Time) {
        let mut ids = kept.keys_where(|_, it| matches!(it, Kept::Account(_)) && now < it.due());
        ids.sort();
        for key in ids {
            if let (KeptId::Account(id), Some(Kept::Account(old))) = (&key, kept.remove(&key)) {
                self.store_account(id, Some(&old)).ok();
            }
        }
    }

    /// Gives bans, erasures and changes of members their real times. A ban lasts as long as was asked.
    fn turn_back_operations(&mut self, turn: Turn) {
        let is_new = |ban: &Ban| ban.created_at > turn.now;
        self.bans.table.edit_where(is_new, |_, ban| {
            let back_ms = ban.created_at.since(turn.real(ban.created_at));
            ban.created_at = ban.created_at.minus(back_ms);
            if ban.expires_at != Time::NEVER {
                ban.expires_at = ban.expires_at.minus(back_ms);
            }
        });
        (self.erasures.done).edit_where(|it| it.at > turn.now, |_, it| it.at = turn.real(it.at));
        (self.trail.intended.iter_mut()).for_each(|it| it.0 = turn.real(it.0));
    }

    fn turn_back_lending(&mut self, now: Time) {
        self.lending.holders.turn_back(now);
        let end = |_: &_, loan: &mut Loan| (loan.until, loan.awaited) = (now, (0, now));
        self.lending.loans.edit_where(|_| true, end);
    }

    fn turn_back_reservations(&mut self, turn: Turn) {
        for id in self.open.keys_where(|_, _| true) {
            let open = self.open.get(&id).map(|it| self.turned_back(it, turn));
            self.open.edit(&id, |slot| *slot = open);
        }
        for id in self.ended.keys_where(|_, _| true) {
            if let Some(mut ended) = self.ended.get(&id).cloned() {
                ended.until = ended.until.minus(turn.back_ms);
                ended.late = ended.late.map(|it| self.turned_back(&it, turn));
                self.ended.insert(&id, ended);
            }
        }
    }

    fn turned_back(&self, open: &Reservation, turn: Turn) -> Arc<Reservation> {
        let mut open = open.clone();
        let is_new = open.starts_at >= turn.leapt_to;
        if is_new || open.expires_at > turn.now.max(open.starts_at).plus(MAX_TTL_MS) {
            open.expires_at = open.expires_at.minus(turn.back_ms);
        }
        if !is_new {
            return Arc::new(open);
        }
        open.starts_at = open.starts_at.minus(turn.back_ms);
        open.reserved_at = open.reserved_at.map(|at| turn.real(at));
        for hold in &mut open.holds {
            let Some(index) = self.limit_of(hold.counter.table) else {
                continue;
            };
            let demand = self.access(index).demand(&hold.counter.key);
            let ChargedSpan { start, end } = hold.held.mark;
            hold.held.mark = match demand.limit.kind {
                Kind::Quota(_) => self.period_at(&demand, turn.real(start)),
                _ => ChargedSpan {
                    start: start.minus(turn.back_ms),
                    end: end.minus(turn.back_ms),
                },
            };
        }
        Arc::new(open)
    }

    /// Takes back an expiry. Rates and lockouts get their holds back with the kept counters.
    fn reopen(&mut self, id: ReservationId, open: &Reservation, turn: Turn) {
        let (rules, account) = (self.rules().clone(), self.account_of(&open.keys).cloned());
        let (work, late) = (
            open.work(),
            self.ended.get(&id).and_then(|it| it.late.clone()),
        );
        let mut charge = open.charge(
            ChargeKind::Expiry,
            id,
            &work,
            open.reserved_at.unwrap_or(turn.now),
        );
        for (demand, hold) in self.demands_of(&rules, account.as_deref(), open, &work) {
            let mut charged = demand.amount * u64::from(open.confirm_on_expiry);
            if demand.is_quota() {
                charged = charged.min(self.period(&demand, Some(hold.held.mark)).confirmed);
                charge
                    .quotas
                    .push((demand.limit.name.clone(), -(charged as i64)));
                let mut settled = late.iter().flat_map(|it| &it.holds);
                let paid = settled
                    .find(|it| it.counter == hold.counter)
                    .unwrap_or(hold);
                self.edit_wallet(&demand, Some(hold.held.mark), |wallet, basis| {
                    wallet.unconfirm(basis, &paid.draws, charged);
                    wallet.hold(basis, &hold.draws);
                });
            }
            self.edit_for(&demand, |it| match it {
                Counter::Quota(periods) => periods.reopen(&demand, hold.held, charged),
                Counter::Slots(_) => drop(it.charge(&demand, turn.now.into(), turn.now, Some(id))),
                _ => {}
            });
            self.note_owner(&demand, open.keys.get(ACCOUNT_KEY));
        }
        self.note_charge(charge);
        self.ended.remove(&id);
        self.open.insert(&id, self.turned_back(open, turn));
    }

    fn turn_back_rates(&mut self, turn: Turn, kept: &KeptTable, expired: &[Expired]) {
        for index in self.limits_where(is_kept) {
            let table = &self.tables[index];
            let is_new = |key: &Key| kept.get(&KeptId::Counter(table.counter_id(key))).is_none();
            for key in table.counters.keys_where(|key, _| is_new(key)) {
                self.edit_counter(index, &key, |counter| counter.shift_back(turn.back_ms));
            }
        }
        let mut expiries = BTreeMap::<_, Vec<_>>::new();
        for (_, open) in expired {
            let (_, work, ending) = open.on_expiry();
            for hold in (open.holds.iter()).filter(|it| !self.was_reset(it, open.serial)) {
                let Some(index) = self.limit_of(hold.counter.table) else {
                    continue;
                };
                let expiry = (
                    hold.held,
                    hold.amount_for(&self.policy().limits[index], &work),
                    ending,
                );
                expiries.entry(&hold.counter).or_default().push(expiry);
            }
        }
        for (id, record) in kept.view().iter() {
            if let (KeptId::Counter(id), Kept::Counter(stored)) = (id, record)
                && let Some(index) = self.limit_of(id.table)
            {
                let (key, expiries) = (&id.key, expiries.remove(id).unwrap_or_default());
                let mut old = self.access(index).read(key, stored).into_owned();
                if let Counter::Lockout(strikes) = &mut old {
                    strikes.open.retain(|id| self.open.get(id).is_some());
                }
                self.edit_as_owner(index, key, stored.tenant, |counter, demand| {
                    rejoin(counter, old, &expiries, demand, turn)
                });
            }
        }
    }

    fn turn_back_idempotency(&mut self, turn: Turn, kept: &KeptTable) {
        let turn_back = |key: &Digest, record: &mut IdempotencyRecord| match kept
            .get(&KeptId::Idempotency(*key))
        {
            Some(Kept::Idempotency(old)) if old.until == record.until => record.clone_from(old),
            _ => {
                let expiry = record.reservation.as_mut().map(|it| &mut it.1);
                for time in expiry.into_iter().chain([&mut record.until]) {
                    *time = time.minus(turn.back_ms);
                }
            }
        };
        self.idempotency.edit_where(|_| true, turn_back);
    }
}

/// Puts a counter from before a leap in the place of the live one, with what that has gained since.
/// The `expiries` that the leap caused are taken back, so what they did is neither gain nor loss.
fn rejoin(
    counter: &mut Counter,
    old: Counter,
    expiries: &[(HeldAmount, u64, Ending)],
    mut demand: Demand,
    turn: Turn,
) {
    let live = mem::replace(counter, old);
    let (mut lapsed, leapt) = (counter.clone(), turn.now.plus(turn.back_ms));
    for &(held, amount, ending) in expiries {
        demand.amount = amount;
        lapsed.settle(&demand, leapt.into(), held, ending);
    }
    if let (Counter::Lockout(old), Counter::Lockout(lapsed), Counter::Lockout(live)) =
        (&mut *counter, &lapsed, &live)
    {
        return old.absorb(lapsed, live, turn.leapt_to, turn.back_ms);
    }
    let used = |counter| Counter::level(Some(counter), &demand, leapt).used;
    demand.amount = used(&live).saturating_sub(used(&lapsed));
    if demand.amount > 0 {
        counter.charge(&demand, turn.now.into(), turn.now, None);
    }
}
