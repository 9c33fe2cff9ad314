//! An operator's refund, top-up or reset of one counter.

use std::sync::Arc;

use crate::ledger::counter::Counter;
use crate::ledger::state::counters::Reset;
use crate::ledger::state::idempotency::IdempotencyRecord;
use crate::ledger::state::reservation::LATE_MS;
use crate::ledger::table::Record;
use crate::ledger::{
    Adjusted, Adjustment, Admission, CounterId, Demand, Idempotency, Keys, Ledger, Outcome,
    Rejection, Reservation, Time,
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
    ) -> Result<Outcome, Rejection> {
        let (rules, now) = (self.rules().clone(), self.stamp.now);
        let (index, key, account) = self.named(name, keys)?;
        let mut demand = Demand::new(&rules, index, key, account.as_deref(), 0);
        demand.tenant = rules.tenant(rules.asker(keys, &[index]));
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

        let units = match adjustment {
            Adjustment::Refund { .. } | Adjustment::TopUp { .. } if !demand.is_quota() => {
                return unsuitable("is not a quota");
            }
            Adjustment::Refund { at: Some(at), .. } if at > now => {
                return Err(Rejection::FutureRefund);
            }
            Adjustment::Refund { units, at } => self.edit_counter(index, &demand.key, |counter| {
                counter.periods().refund(units, at.unwrap_or(now))
            }),
            Adjustment::TopUp { units } => {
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
                demand.tenant,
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

    /// Clears a counter and says how much that freed, unless shares have to come back first.
    fn reset(&mut self, demand: &Demand) -> Option<u64> {
        let (found, stamp) = (self.find_with_shares(demand), self.stamp);
        let awaits_slices = found.window().is_some_and(|it| it.awaits_slices(stamp));
        if awaits_slices || found.lent.units > found.lent.lost {
            // It waits for everything, or the next check would open the counter again.
            self.recall(&demand.plus(MAX_COUNT));
            return None;
        }
        let mut freed = found.standing(stamp.now).level.used;
        if self.is_corrected(demand.index) {
            match self.format().bounds_work() {
                true => self.note_reset(demand),
                false => self.drop_holds_v1(&self.counter_id(demand)),
            }
        }
        self.edit_counter(demand.index, &demand.key, |counter| match counter {
            // Open reservations, top-ups and the history are not the operator's to forgive here.
            Counter::Quota(periods) => freed = periods.refund(u64::MAX, stamp.now),
            _ => *counter = Counter::blank(&demand.limit.kind),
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
