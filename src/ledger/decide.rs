//! A check or a reserve: every limit is weighed first, and then all are charged or none.

use std::borrow::Cow;
use std::sync::Arc;

use smallvec::SmallVec;

use super::books::Owner;
use super::counter::{Counter, HeldAmount};
use super::idempotency::Memo;
use super::reservation::{Hold, Reservation};
use super::{
    Admission, Decision, Demand, Evaluation, Incarnation, Keys, Ledger, Outcome, Rejection,
    ResolvedRequest, Standing, Time, Verdict, demands, evaluate, new_counters, operation,
};
use crate::policy::{ACCOUNT_KEY, Kind};

impl Ledger {
    pub(super) fn decide(
        &mut self,
        request: &ResolvedRequest,
        asker: Incarnation,
    ) -> Result<Outcome, Rejection> {
        self.take_reports(&request.reports);
        if request.policy_version != self.policy_version {
            return Err(Rejection::Outdated);
        }
        let now = self.stamp.now;
        let rules = self.rules.clone();
        let accounts = self.accounts_of(request);
        let mut demands = demands(&rules, &accounts, request)?;
        let is_late = self.is_late(request, &demands);
        for demand in demands
            .iter()
            .filter(|demand| demand.is_probe && demand.counts_units())
        {
            self.books.cover_mut(demand.index).is_probed = true;
        }
        demands.retain(|demand| !demand.is_private());
        if self.recall_held_over(&demands) {
            return Ok(Outcome::Recalled);
        }
        // Nobody would settle a reservation for work that is over.
        let unreserved = is_late.then(|| ResolvedRequest {
            reserve: None,
            ..request.clone()
        });
        let request = unreserved.as_ref().unwrap_or(request);

        let repeated = self.recall_memo(request.idempotency)?.map(Memo::replay);
        let binds = |demand: &Demand| repeated.is_none() || demand.binds_repeats();

        let binding = demands.iter().filter(|demand| binds(demand));
        let evaluation = {
            let found: SmallVec<[_; 4]> =
                binding.clone().map(|it| (it, self.counter(it))).collect();
            let found = found
                .iter()
                .map(|(demand, counter)| (*demand, counter.as_deref()));
            evaluate(found, self.stamp, now.plus(request.min_delay_ms))
        };
        let (standings, verdict) = match evaluation {
            Evaluation::Full(index) => {
                return Err(Rejection::LimitFull(
                    rules.policy.limits[index].name.clone(),
                ));
            }
            Evaluation::Lent(limits) => {
                for demand in demands
                    .iter()
                    .filter(|demand| limits.contains(&demand.index))
                {
                    self.recall(demand);
                }
                return Ok(Outcome::Recalled);
            }
            Evaluation::Refuse(refusal) if is_late => {
                self.make_room_for(binding, request, true)?;
                let (standings, _) = self.charge(&demands, binds, request, true, now);
                (standings, Verdict::Refused(refusal))
            }
            Evaluation::Refuse(refusal) => {
                let standings = demands.iter().map(|demand| self.standing(demand, now));
                let standings: Vec<_> = standings.collect();
                for (demand, standing) in demands.iter().zip(&standings) {
                    if refusal.is_by(standing) && self.watches(demand) {
                        self.watch_quota(demand, standing.level, standing.level, true);
                    }
                }
                (standings, Verdict::Refused(refusal))
            }
            Evaluation::Admit(start) => {
                let is_first = repeated.is_none();
                self.make_room_for(binding, request, is_first)?;
                let (standings, holds) = self.charge(&demands, binds, request, is_first, start);
                for demand in demands
                    .iter()
                    .filter(|demand| request.borrow && !demand.dry_run)
                {
                    self.lend(demand, asker);
                }
                let admission = match repeated {
                    Some(admission) => admission,
                    None => self.record(request, holds, start)?,
                };
                (standings, Verdict::Admitted(admission))
            }
        };
        drop(demands);
        let decision = Decision::new(&rules.policy, request, accounts, standings, verdict, now);
        Ok(Outcome::Decision(decision))
    }

    /// Whether the request is taken for the charge that a probe announced.
    pub fn is_late(&self, request: &ResolvedRequest, demands: &[Demand]) -> bool {
        request.may_be_late && demands.iter().any(|demand| self.is_probed(demand.index))
    }

    /// Refuses a request whose admission would need more records than may be added.
    fn make_room_for<'c, 'a: 'c>(
        &self,
        demands: impl Iterator<Item = &'c Demand<'a>>,
        request: &ResolvedRequest,
        is_first: bool,
    ) -> Result<(), Rejection> {
        let mut records = 0;
        if is_first {
            records +=
                usize::from(request.reserve.is_some()) + usize::from(request.idempotency.is_some());
        }
        let new = new_counters(demands.filter(|demand| self.needs_counter(demand, request)));
        for (demand, counters) in &new {
            self.make_room_in(demand, *counters)?;
        }
        self.make_room(records + new.len())
    }

    fn needs_counter(&self, demand: &Demand, request: &ResolvedRequest) -> bool {
        let only_looks = demand.limit.kind == Kind::Concurrency
            && (demand.part > 0 || request.reserve.is_none());
        demand.is_counted() && !only_looks && self.counter(demand).is_none()
    }

    fn charge(
        &mut self,
        demands: &[Demand],
        binds: impl Fn(&Demand) -> bool,
        request: &ResolvedRequest,
        is_first: bool,
        start: Time,
    ) -> (Vec<Standing>, Vec<Hold>) {
        let stamp = self.stamp;
        let reservation = request
            .reserve
            .filter(|_| is_first)
            .map(|reserve| reserve.id);
        let mut standings = Vec::with_capacity(demands.len());
        let mut holds = Vec::new();
        for demand in demands {
            if !binds(demand) {
                standings.push(self.standing(demand, stamp.now));
                continue;
            }
            // Only units can turn out otherwise, so a rate that counts requests has nothing to settle.
            let is_rate = matches!(demand.limit.kind, Kind::Rate(_));
            let id = reservation.filter(|_| {
                demand.part == 0 && demand.is_counted() && (!is_rate || demand.counts_units())
            });
            let charge =
                |slot: &mut Option<Counter>| Counter::charge(slot, demand, stamp, start, id);
            // A limit in shadow that is out of room goes uncounted, as it may not refuse.
            let is_crowded_out = demand.limit.shadow
                && self.counter(demand).is_none()
                && self.make_room_in(demand, 1).and(self.make_room(1)).is_err();
            if demand.dry_run || is_crowded_out || !demand.is_counted() {
                standings.push(charge(&mut self.counter(demand).map(Cow::into_owned)).0);
                continue;
            }
            let before = self
                .watches(demand)
                .then(|| self.standing(demand, stamp.now).level);
            let (standing, mark) = self.edit_counter(demand.index, &demand.key, charge);
            if let Some(before) = before {
                self.watch_quota(demand, before, standing.level, false);
            }
            if let Some(part) = request.parts().nth(demand.part) {
                self.note_owner(demand, &part.keys);
            }
            standings.push(standing);
            if let Some(id) = id {
                if is_rate {
                    self.books.cover_mut(demand.index).is_corrected = true;
                }
                holds.push(Hold {
                    counter: self.counter_id(demand),
                    stake: HeldAmount {
                        id,
                        mark,
                        amount: demand.amount,
                        open: true,
                    },
                    counts_units: demand.counts_units(),
                });
            }
        }
        (standings, holds)
    }

    /// Remembers whose plan a counter went by, so that a list can show the value that was used. A
    /// quota's counter lives long enough for an account to be stored later.
    pub(super) fn note_owner(&mut self, demand: &Demand, keys: &Keys) {
        let per = &demand.limit.per;
        if per.is_empty()
            || per.iter().any(|name| name == ACCOUNT_KEY)
            || !self.format().keeps_whole_history()
        {
            return;
        }
        let matters = demand.account.is_some() || matches!(demand.limit.kind, Kind::Quota(_));
        let id = keys.get(ACCOUNT_KEY).filter(|_| matters);
        self.books.change(demand.index, |book| {
            if id.is_none() && book.owners.len() == 0 {
                return;
            }
            let is_new = book.owners.get(&demand.key).map(|owner| &*owner.0) != id;
            if is_new && book.counters.get(&demand.key).is_some() {
                book.owners
                    .edit(&demand.key, |slot| *slot = id.map(|id| Owner(id.into())));
            }
        });
    }

    /// Stores the reservation and the idempotency key of a request that has been charged.
    fn record(
        &mut self,
        request: &ResolvedRequest,
        holds: Vec<Hold>,
        start: Time,
    ) -> Result<Admission, Rejection> {
        let now = self.stamp.now;
        let mut admission = Admission {
            delay_ms: start.since(now),
            ..Admission::default()
        };
        let part = &request.first;
        if part.dry_run {
            return Ok(admission);
        }
        if let Some(reserve) = request.reserve {
            let expires_at = start.plus(reserve.ttl_ms);
            let reservation = Reservation {
                operation: part.operation.clone(),
                keys: part.keys.clone(),
                units: part.cost,
                starts_at: start,
                expires_at,
                confirm_on_expiry: operation(self.policy(), &part.operation)?.confirm_on_expiry,
                memo: request.idempotency.map(|idempotency| idempotency.key),
                holds,
            };
            self.open.insert(&reserve.id, Arc::new(reservation));
            admission.reservation = Some((reserve.id, expires_at));
        }
        if let Some(idempotency) = request.idempotency {
            let memo = Memo::new(idempotency, part.cost, &admission, now);
            self.memos.insert(&idempotency.key, memo);
        }
        Ok(admission)
    }
}
