//! An extend: a reservation gets more time, or holds another total, which must fit all its limits or none.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::ledger::counter::{Ending, HeldAmount};
use crate::ledger::state::reservation::{Band, Hold};
use crate::ledger::{
    Account, Decision, Demand, Evaluation, Ledger, Outcome, Refusal, Rejection, Reservation,
    ReservationId, Size, Verdict, Work, evaluate,
};
use crate::policy::ACCOUNT_KEY;

/// Past so many holds in one rate, the oldest counts as used, whatever the reservation comes to.
const MAX_BANDS: usize = 16;

/// What a new total asks of one counter: the demand has how much more, and this its hold's position and total.
type Change<'a> = (Demand<'a>, usize, u64);

impl Ledger {
    /// Gives the outcome if the new total does not fit, or not yet. The reservation is then as it was.
    pub(super) fn extend(
        &mut self,
        id: ReservationId,
        mut open: Reservation,
        ttl_ms: Option<u64>,
        work: Option<Work>,
    ) -> Result<Option<Outcome>, Rejection> {
        (open.holds).retain(|hold| !self.was_reset(hold, open.serial));
        if let Some(work) = work {
            let (rules, account) = (self.rules().clone(), self.account_of(&open.keys).cloned());
            let demands = self
                .demands_of(&rules, account.as_deref(), &open, &work)
                .into_iter();
            let last = demands.filter(|(_, hold)| hold.counts_units && hold.band.to.is_none());
            let changes = last.map(|(mut demand, hold)| {
                let position = open.holds.iter().position(|it| std::ptr::eq(it, hold));
                let total = demand.amount;
                (demand.amount, demand.is_immediate) =
                    (total.saturating_sub(hold.held.amount), true);
                (demand, position.expect("it is one of them"), total)
            });
            let changes = Vec::from_iter(changes);
            if let Some(outcome) = self.refuse_growth(&open, &work, &account, &changes)? {
                return Ok(Some(outcome));
            }
            for change in &changes {
                self.resize(id, &mut open, change);
            }
            for (demand, ..) in &changes {
                self.bound_bands(&mut open, demand);
            }
            (open.units, open.amounts) = (work.units, work.amounts);
        }
        if let Some(ttl_ms) = ttl_ms {
            let expires_at = open.starts_at.max(self.stamp.now).plus(ttl_ms);
            self.edit_record(id, &open, |it| it.reservation = Some((id, expires_at)));
            open.expires_at = expires_at;
        }
        self.open.insert(&id, Arc::new(open));
        Ok(None)
    }

    fn refuse_growth(
        &mut self,
        open: &Reservation,
        work: &Work,
        account: &Option<Arc<Account>>,
        changes: &[Change],
    ) -> Result<Option<Outcome>, Rejection> {
        let (now, mut present, mut refusal) = (self.stamp.now, Vec::new(), None);
        for (demand, position, _) in changes.iter().filter(|it| it.0.amount > 0) {
            let mark = demand
                .is_quota()
                .then(|| self.mark_of(demand, &open.holds[*position], open));
            mark.map_or(Ok(()), |_| self.check_sum(demand, mark, demand.amount))?;
            // A hold stays in the period of its reserve, where no wait makes room.
            match mark.filter(|mark| self.period(demand, Some(*mark)).end <= now) {
                None => present.push(demand.clone()),
                Some(mark)
                    if demand.limit.shadow || demand.amount <= self.room(demand, mark, now) => {}
                Some(_) => {
                    refusal = Some(Refusal {
                        limit: demand.index,
                        part: 0,
                        retry_at: None,
                    })
                }
            }
        }
        let found: SmallVec<[_; 4]> = present.iter().map(|it| self.find_with_shares(it)).collect();
        let evaluation = refusal.map_or_else(
            || evaluate(found.iter(), self.stamp, now),
            Evaluation::Refuse,
        );
        drop(found);
        match evaluation {
            Evaluation::Admit(_) => {
                let rates = present.iter().filter(|it| it.is_rate());
                let more: Size = rates.map(|it| Hold::size(&it.key)).sum();
                self.check_room(open.tenant, more).map(|()| None)
            }
            Evaluation::Full(rejection) => Err(rejection),
            Evaluation::Lent(limits) => {
                let lent = present.iter().filter(|it| limits.contains(&it.index));
                lent.for_each(|demand| self.recall(demand));
                Ok(Some(Outcome::Recalled))
            }
            Evaluation::Refuse(refusal) => {
                self.watch_refusal(&present, refusal);
                Ok(Some(Outcome::Decision(Decision {
                    policy: self.policy().clone(),
                    parts: [(open.operation.clone(), work.units)].into(),
                    accounts: [account.clone()].into(),
                    standings: changes.iter().map(|it| self.standing(&it.0, now)).collect(),
                    verdict: Verdict::Refused(refusal),
                    now,
                    place: None,
                })))
            }
        }
    }

    /// A quota's hold takes the new total. A rate keeps the most that it has held, and counts more from now.
    fn resize(
        &mut self,
        id: ReservationId,
        open: &mut Reservation,
        (demand, position, total): &Change,
    ) {
        let (stamp, mark) = (
            self.stamp,
            self.mark_of(demand, &open.holds[*position], open),
        );
        let hold = &mut open.holds[*position];
        if demand.is_quota() {
            let (held, mut whole) = (HeldAmount { mark, ..hold.held }, demand.clone());
            whole.amount = *total;
            let draws = self.edit_wallet(demand, Some(mark), |wallet, basis| {
                wallet.resize(basis, &hold.draws, held.amount, *total)
            });
            self.edit_for(demand, |counter| counter.periods().resize(&whole, held));
            (hold.held, hold.draws) = (
                HeldAmount {
                    amount: *total,
                    ..held
                },
                draws.unwrap_or_default(),
            );
        } else if demand.amount > 0 {
            self.charge_lost_shares(demand, stamp.now);
            let (mark, is_window) = self.edit_for(demand, |counter| {
                (
                    counter.charge(demand, stamp, stamp.now, Some(id)).1,
                    counter.window().is_some(),
                )
            });
            if is_window && mark.end == hold.held.mark.end {
                hold.held.amount = *total;
            } else {
                let (from, amount) = (hold.band.from + hold.held.amount, demand.amount);
                let next = Hold {
                    held: HeldAmount {
                        mark,
                        amount,
                        ..hold.held
                    },
                    band: Band { from, to: None },
                    ..hold.clone()
                };
                hold.band.to = Some(from);
                open.holds.push(next);
            }
        }
        self.note_owner(demand, open.keys.get(ACCOUNT_KEY));
    }

    fn bound_bands(&mut self, open: &mut Reservation, demand: &Demand) {
        let (counter, stamp) = (self.counter_id(demand), self.stamp);
        let mut own = (0..open.holds.len()).filter(|it| open.holds[*it].counter == counter);
        if let Some(oldest) = own.next().filter(|_| own.count() >= MAX_BANDS) {
            let (held, mut demand) = (open.holds.remove(oldest).held, demand.clone());
            demand.amount = held.amount;
            self.edit_for(&demand, |counter| {
                counter.settle(&demand, stamp, held, Ending::Used)
            });
        }
    }
}
