//! An operator's refund, top-up or reset of one counter.

use std::sync::Arc;

use crate::ledger::counter::{Counter, Periods};
use crate::ledger::state::counters::Reset;
use crate::ledger::state::idempotency::IdempotencyRecord;
use crate::ledger::state::reservation::LATE_MS;
use crate::ledger::table::Record;
use crate::ledger::{
    Account, Adjusted, Adjustment, Admission, Charge, ChargeKind, CounterId, Demand, Idempotency,
    Key, Keys, Ledger, Outcome, Reference, Rejection, Reservation, Rules, Time,
};
use crate::policy::{ACCOUNT_KEY, Kind, MAX_COUNT, MAX_TTL_MS};

/// How long the idempotency key of a refund or a top-up lasts. Payment providers repeat a notification
/// for days, and some once more after a month.
const PAYMENT_KEY_MS: u64 = 35 * 24 * 3_600_000;

impl Ledger {
    pub(super) fn adjust(
        &mut self,
        name: &str,
        keys: &Keys,
        adjustment: Adjustment,
        idempotency: Option<Idempotency>,
        reference: &Option<Arc<Reference>>,
    ) -> Result<Outcome, Rejection> {
        let (rules, now) = (self.rules().clone(), self.stamp.now);
        let (index, key, account) = self.named(name, keys)?;
        let demand = self.demand_of_operator(&rules, index, key, account.as_deref(), keys);
        let adjusted = |ledger: &Ledger, units, replayed| {
            Ok(Outcome::Adjusted(Adjusted {
                units,
                replayed,
                usage: ledger.usage(name, keys, now)?,
            }))
        };
        let unsuitable = |why| {
            let limit = demand.limit.name.clone();
            Err(Rejection::Unsuitable { limit, why })
        };

        if let Some(first) = self.first_request(idempotency)? {
            return adjusted(self, first.units, true);
        }
        let opens_counter =
            matches!(adjustment, Adjustment::TopUp { .. }) && self.counter(&demand).is_none();
        self.check_admins_room(usize::from(idempotency.is_some()) + usize::from(opens_counter))?;

        let owner = self.tables[index].owners.get(&demand.key);
        let owner = owner.filter(|_| keys.get(ACCOUNT_KEY).is_none()).cloned();
        let note = |ledger: &mut Ledger, kind, at, units: i64| {
            // The other keys, unlike a request's, say nothing of what was charged.
            let account = keys.iter().filter(|it| {
                it.0 == ACCOUNT_KEY || demand.limit.per.iter().any(|name| name == it.0)
            });
            let owner = owner.iter().map(|it| (ACCOUNT_KEY, &*it.0));
            let keys = Keys::new(owner.chain(account), Vec::new());
            let mut charge = Charge::new(kind, at, &keys, reference);
            charge.quotas.push((demand.limit.name.clone(), units));
            ledger.note_charge(charge);
        };

        let units = match adjustment {
            Adjustment::Refund { .. } | Adjustment::TopUp { .. } | Adjustment::Import { .. }
                if !demand.is_quota() =>
            {
                return unsuitable("is not a quota");
            }
            Adjustment::Refund { at: Some(at), .. } if at > now => {
                return Err(Rejection::FutureTime);
            }
            Adjustment::Refund { units, at } => {
                let units = self.refund(&demand, units, at.unwrap_or(now));
                note(self, ChargeKind::Refund, at.unwrap_or(now), -(units as i64));
                units
            }
            Adjustment::Import { units } => {
                let earlier = self.wallet(&demand).and_then(|it| it.imported);
                let replaced = self.import(&demand, units)?;
                if let Some((at, units)) = earlier.and_then(|it| self.withdraw(&demand, it)) {
                    note(self, ChargeKind::Import, at, -(units as i64));
                }
                note(
                    self,
                    ChargeKind::Import,
                    now,
                    units as i64 - replaced as i64,
                );
                units
            }
            // Open reservations, top-ups and the history are not the operator's to forgive here.
            Adjustment::Reset if demand.is_quota() => {
                let units = self.refund(&demand, u64::MAX, now);
                note(self, ChargeKind::Reset, now, -(units as i64));
                units
            }
            Adjustment::TopUp { units } => {
                let limit = self.standing(&demand, now).level.allowance.unwrap_or(0);
                if rules.format.meters() && limit + units > MAX_COUNT {
                    return Err(Rejection::TooLarge(demand.limit.name.clone()));
                }
                if opens_counter && !rules.format.shares_room() {
                    self.check_keys(&demand, 1)?;
                }
                self.edit_for(&demand, |counter| {
                    counter.periods().top_up(&demand, now, units)
                });
                if let Some(id) = keys.get(ACCOUNT_KEY) {
                    self.note_owner(&demand, Some(id));
                }
                units
            }
            Adjustment::Reset if demand.limit.kind == Kind::Size => {
                return unsuitable("has no counters");
            }
            Adjustment::Reset if demand.is_unshared() => {
                return unsuitable("is counted by each node alone");
            }
            Adjustment::Reset => match self.reset(&demand) {
                Some(units) => units,
                None => return Ok(Outcome::Recalled),
            },
        };
        if let Some(idempotency) = idempotency {
            let mut record = IdempotencyRecord::new(
                idempotency,
                (&rules, rules.asker(keys, &[index])),
                units,
                &Admission::default(),
                now,
            );
            if adjustment != Adjustment::Reset && rules.format.charges_only_work() {
                record.until = now.plus(PAYMENT_KEY_MS);
            }
            self.idempotency.insert(&idempotency.key, record);
        }
        adjusted(self, units, false)
    }

    /// The demand of nothing by which an operator's command reaches a counter.
    pub(super) fn demand_of_operator<'a>(
        &self,
        rules: &'a Rules,
        index: usize,
        key: Key,
        account: Option<&'a Account>,
        keys: &Keys,
    ) -> Demand<'a> {
        let mut demand = Demand::new(rules, index, key, account, 0);
        demand.tenant = rules.tenant(rules.asker(keys, &[index]));
        self.refine(&mut demand, self.stamp.now);
        demand
    }

    /// Gives back up to `units` of the period that holds `at`, and says how many.
    fn refund(&mut self, demand: &Demand, units: u64, at: Time) -> u64 {
        let mark = self.period_at(demand, at);
        self.edit_wallet(demand, Some(mark), |wallet, basis| {
            wallet.refund(basis, units)
        });
        self.edit_counter(demand.index, &demand.key, |counter| {
            counter.periods().refund(units, at)
        })
    }

    /// Says how many of an earlier import's units these have taken the place of. They are the allowance's alone.
    fn import(&mut self, demand: &Demand, units: u64) -> Result<u64, Rejection> {
        let (now, period) = (self.stamp.now, self.period(demand, None));
        let wallet = self.wallet(demand).unwrap_or_default();
        let earlier = wallet.imported.filter(|(at, _)| period.start <= *at);
        let replaced = earlier.map_or(0, |(_, units)| units.min(wallet.unexplained(&period)));
        self.check_sum(demand, None, units.saturating_sub(replaced))?;
        self.open_wallet(demand, |wallet, _| {
            wallet.imported = (units > 0).then_some((now, units))
        });
        self.edit_for(demand, |counter| {
            counter.periods().replace(demand, now, replaced, units)
        });
        Ok(replaced)
    }

    /// Takes back an earlier import that was meant for what is now the open period, and that a change of
    /// the calendar has left in a closed one. Gives its time, and how many units that was.
    fn withdraw(&mut self, demand: &Demand, (at, units): (Time, u64)) -> Option<(Time, u64)> {
        let closed = self.period(demand, Some(self.period_at(demand, at)));
        let now = self.stamp.now;
        if now < closed.end || at < Periods::calendar_start(demand, now) {
            return None;
        }
        let units = units.min(self.wallet(demand).unwrap_or_default().unexplained(&closed));
        let refund = |counter: &mut Counter| counter.periods().refund(units, at);
        (units > 0).then(|| (at, self.edit_counter(demand.index, &demand.key, refund)))
    }

    /// Clears a counter and says how much that freed, unless shares have to come back first.
    fn reset(&mut self, demand: &Demand) -> Option<u64> {
        let (found, stamp) = (self.find_with_shares(demand), self.stamp);
        let awaits_slices = found.window().is_some_and(|it| it.awaits_slices(stamp));
        if awaits_slices || found.lent.units > found.lent.lost {
            // It waits for everything, or the next check would open the counter again.
            self.recall(&demand.plus(MAX_COUNT));
            return None;
        }
        let freed = found.standing(stamp.now).level.used;
        if self.is_corrected(demand.index) {
            match self.format().bounds_work() {
                true => self.note_reset(demand),
                false => self.drop_holds_v1(&self.counter_id(demand)),
            }
        }
        self.edit_counter(demand.index, &demand.key, |counter| {
            *counter = Counter::blank(&demand.limit.kind)
        });
        self.reopen_shares(demand);
        Some(freed)
    }

    /// The note outlasts all that the counter has counted, and then the longest reservation. One
    /// that is extended drops its hold.
    fn note_reset(&mut self, demand: &Demand) {
        let stored = self.tables[demand.index].counters.get(&demand.key);
        let counted_until = stored.map_or(Time(0), Record::due).max(self.stamp.now);
        self.next_id += 1;
        let (serial, until) = (self.next_id, counted_until.plus(MAX_TTL_MS + LATE_MS));
        self.resets.edit(&self.counter_id(demand), |slot| {
            let until = slot.map_or(until, |earlier| earlier.until.max(until));
            *slot = Some(Reset { serial, until });
        });
    }

    /// Format 1 has no [`Reset`], and reads every reservation.
    fn drop_holds_v1(&mut self, counter: &CounterId) {
        let holds = |it: &Arc<Reservation>| it.holds.iter().any(|hold| hold.counter == *counter);
        let part = |it: &mut Arc<Reservation>| {
            (Arc::make_mut(it).holds).retain(|hold| hold.counter != *counter);
        };
        self.open.edit_where(holds, |_, open| part(open));
        self.ended.edit_where(
            |ended| ended.late.iter().any(holds),
            |_, ended| ended.late.iter_mut().for_each(part),
        );
    }
}
