//! A check or a reserve: every limit is evaluated first, and then all are charged or none.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::ledger::counter::Counter;
use crate::ledger::state::idempotency::IdempotencyRecord;
use crate::ledger::state::reservation::{Band, Hold};
use crate::ledger::{
    Admission, Amounts, Charge, ChargeKind, Decision, Demand, Evaluation, Found, Incarnation, Keys,
    Ledger, Level, Outcome, Rejection, Reservation, Reserve, ResolvedRequest, Size, Standing, Time,
    Verdict, evaluate, new_counters, operation,
};
use crate::policy::{ACCOUNT_KEY, Kind};

/// The demands that have been charged to quotas for good.
pub type Confirmed<'a> = SmallVec<[&'a Demand<'a>; 4]>;

impl Ledger {
    /// Every replica charges, and only the asker's (`is_mine`) builds the answer.
    pub(super) fn decide(
        &mut self,
        request: &ResolvedRequest,
        asker: Incarnation,
        is_mine: bool,
    ) -> Result<Outcome, Rejection> {
        self.take_tallies(&request.tallies);
        if request.policy_version != self.policy_version {
            return Err(Rejection::Outdated);
        }
        self.catch_up_accounts(request);
        let (rules, now, writes) = (self.rules().clone(), self.stamp.now, self.writes);
        let accounts = self.accounts_of(request);
        let mut demands = self.demands(&rules, &accounts, request, now)?;
        let is_late = self.is_late(request, &demands);
        for probe in demands.iter().filter(|it| it.is_probe && it.counts_units()) {
            (self.tables).change(probe.index, |table| table.meta.is_probed = true);
        }
        demands.retain(|demand| !demand.is_unshared());
        (demands.iter_mut()).for_each(|demand| self.cut_shadow(demand, None, 0));
        let first = self.first_request(request.idempotency)?;
        let replay = first.map(IdempotencyRecord::replay);
        let is_first = replay.is_none();
        let binds = |demand: &Demand| is_first || demand.binds_repeats();
        // Nobody would settle a reservation for work that is over.
        let reserve = request.reserve.filter(|_| is_first && !is_late);

        let found: SmallVec<[_; 4]> = demands.iter().map(|it| self.find_with_shares(it)).collect();
        let binding = found.iter().filter(|it| binds(it.demand));
        let earliest = now.plus(request.min_delay_ms);
        let (start, refusal) = match evaluate(binding.clone(), self.stamp, earliest) {
            Evaluation::Admit(start) => (start, None),
            Evaluation::Refuse(refusal) => (now, Some(refusal)),
            Evaluation::Full(rejection) => return Err(rejection),
            Evaluation::Lent(limits) => {
                drop(found);
                let lent = demands.iter().filter(|it| limits.contains(&it.index));
                for demand in lent.clone().filter(|_| !is_late) {
                    self.check_room_for_loan(demand)?;
                }
                lent.for_each(|demand| self.recall(demand));
                return Ok(Outcome::Recalled);
            }
        };

        let mut standings = Vec::with_capacity(if is_mine { demands.len() } else { 0 });
        let (mut holds, mut grower) = (Vec::new(), None);
        // A late charge is for work that is done, so it counts even if it is refused.
        if let Some(refusal) = refusal.filter(|_| !is_late) {
            standings.extend(found.iter().filter(|_| is_mine).map(|it| it.standing(now)));
            drop(found);
            self.watch_refusal(&demands, refusal);
            debug_assert_eq!(self.writes, writes, "a refusal changes no counter");
        } else {
            let is_keyed = request.idempotency.is_some() && (is_first || refusal.is_some());
            // Any other has just been found to fit.
            let may_overflow = |it: &&Demand| {
                it.is_quota() && (is_late || it.allowance.is_none()) && !it.limit.shadow
            };
            for demand in binding.clone().map(|it| it.demand).filter(may_overflow) {
                self.check_sum(demand, None, demand.ahead + demand.amount)?;
            }
            // Work that is done is charged to the counters that it has, whatever they grow by.
            let growing = binding.filter(|it| !is_late || it.counter.is_none());
            grower = self.check_room_for(request, growing, reserve, is_keyed)?;
            drop(found);
            let mut confirmed = Confirmed::new();
            for demand in &demands {
                if !binds(demand) {
                    standings.extend(is_mine.then(|| self.standing(demand, now)));
                    continue;
                }
                let (standing, hold) = self.charge(demand, request, start, reserve, &mut confirmed);
                // Delayed work is counted ahead of its time, so only what starts now must fit now.
                debug_assert!(is_late || start > now || !is_over(demand, standing.level));
                standings.extend(is_mine.then_some(standing));
                holds.extend(hold);
                if refusal.is_some() {
                    self.recall_if_overdrawn(demand);
                }
            }
            self.note_request(request, &confirmed, Amounts::default());
        }
        if request.borrow && refusal.is_none() {
            let charged = demands.iter().filter(|demand| !demand.dry_run);
            charged.for_each(|demand| self.lend(demand, asker));
        }
        drop(demands);
        let verdict = match (refusal, replay) {
            (Some(refusal), _) => Verdict::Refused(refusal),
            (None, Some(replay)) => Verdict::Admitted(replay),
            (None, None) => {
                let admission = Admission::after(start.since(now));
                Verdict::Admitted(self.remember(request, reserve, holds, admission)?)
            }
        };
        self.note_growing_part(request, grower);
        if !is_mine {
            return Ok(Outcome::Done);
        }
        let decision = Decision::new(&rules.policy, request, accounts, standings, verdict, now);
        Ok(Outcome::Decision(decision))
    }

    pub(super) fn note_growing_part(&mut self, request: &ResolvedRequest, grower: Option<usize>) {
        if let Some(part) = grower.and_then(|number| request.parts().nth(number))
            && !std::mem::replace(&mut self.has_noted_grower, true)
        {
            self.note_grower(Keys::new(part.asker(self.rules()), Vec::new()));
        }
    }

    /// Puts a charge in the journal for each part of the request that has confirmed units.
    pub(super) fn note_request(
        &mut self,
        request: &ResolvedRequest,
        confirmed: &Confirmed,
        mut uncharged: Amounts,
    ) {
        let kind = request
            .record
            .map_or(ChargeKind::Check, |_| ChargeKind::Record);
        let at = self.time_of_work(request);
        for (number, part) in request.parts().enumerate() {
            let own = confirmed.iter().filter(|it| it.part == number);
            if own.clone().next().is_some() {
                self.note_charge(Charge {
                    operation: Some(part.operation.clone()),
                    amounts: part.amounts.clone(),
                    quotas: own
                        .map(|it| (it.limit.name.clone(), it.amount as i64))
                        .collect(),
                    uncharged: std::mem::take(&mut uncharged),
                    ..Charge::new(kind, at, &part.keys, &request.reference)
                });
            }
        }
    }

    pub(super) fn time_of_work(&self, request: &ResolvedRequest) -> Time {
        let stated = request.record.and_then(|it| it.at);
        stated.unwrap_or(Time::NEVER).min(self.stamp.now)
    }

    /// Refuses a request whose counters, reservation and idempotency key are more than may be added.
    /// Gives the number of the part that adds most, if any adds something.
    pub(super) fn check_room_for<'c, 'a: 'c>(
        &self,
        request: &ResolvedRequest,
        found: impl Iterator<Item = &'c Found<'a>> + Clone,
        reserve: Option<Reserve>,
        is_keyed: bool,
    ) -> Result<Option<usize>, Rejection> {
        let (first, rules, now) = (&request.first, self.rules(), self.stamp.now);
        let mut parts: SmallVec<[_; 2]> = request.parts().map(|_| Size::ZERO).collect();
        let mut add = |part: usize, size| parts[part] = parts[part] + size;
        // Only a reservation takes a slot. Anything else just needs one to be free.
        let writes =
            |it: &Demand| it.limit.kind != Kind::Concurrency || reserve.is_some() && it.part == 0;
        let missing = (found.clone()).filter(|it| it.counter.is_none() && writes(it.demand));
        for (demand, count) in new_counters(missing.map(|it| it.demand)) {
            self.check_keys(demand, count)?;
            add(demand.part, Counter::growth(None, demand, now));
        }
        for it in (found.clone()).filter(|it| it.counter.is_some() && !it.demand.limit.shadow) {
            add(
                it.demand.part,
                Counter::growth(it.counter.as_deref(), it.demand, now),
            );
        }
        // The first charge of a period may store what the last one left over.
        let rolls_over = |it: &&Demand| {
            it.credit.units > 0 && self.tables[it.index].wallets.get(&it.key).is_none()
        };
        for demand in (found.clone()).map(|it| it.demand).filter(rolls_over) {
            add(
                demand.part,
                self.wallet(demand)
                    .map_or(Size::ZERO, |it| Size::part(it.bytes())),
            );
        }
        add(0, IdempotencyRecord::SIZE.times(is_keyed.into()));
        if reserve.is_some() {
            let held = found
                .filter(|it| is_held(it.demand))
                .map(|it| &it.demand.key);
            let keeps_result = request.idempotency.is_some_and(|it| !it.is_brief);
            add(
                0,
                Reservation::size_of(
                    &first.operation,
                    &first.keys,
                    held,
                    (&first.amounts, request.reference.as_deref()),
                    keeps_result,
                ),
            );
        }
        let growth = parts.iter().copied().sum();
        for (part, _) in request.parts().zip(&parts).filter(|it| *it.1 != Size::ZERO) {
            self.check_room(rules.tenant(part.asker(rules)), growth)?;
        }
        let most = (0..parts.len()).max_by_key(|number| parts[*number].bytes);
        Ok(most.filter(|_| growth != Size::ZERO))
    }

    pub(super) fn charge<'a>(
        &mut self,
        demand: &'a Demand<'a>,
        request: &ResolvedRequest,
        start: Time,
        reserve: Option<Reserve>,
        confirmed: &mut Confirmed<'a>,
    ) -> (Standing, Option<Hold>) {
        let (index, stamp) = (demand.index, self.stamp);
        let id = reserve
            .filter(|_| is_held(demand))
            .map(|reserve| reserve.id);
        // The limits that may refuse have had their room checked.
        let has_room = !demand.limit.shadow || self.has_room_for(&self.find(demand), || 1);
        let mut draws = None;
        if has_room && !demand.dry_run {
            self.charge_lost_shares(demand, stamp.now);
            let at = self.time_of_work(request);
            draws = self.edit_wallet(demand, None, |wallet, basis| match id {
                Some(_) => wallet.resize(basis, &[], 0, demand.amount),
                None => wallet.spend(basis, at, demand.amount),
            });
            confirmed.extend((demand.is_quota() && id.is_none()).then_some(demand));
        }
        let charged = self.write(index, &demand.key, |access, counters| {
            access.charge(counters, has_room, demand, stamp, start, id)
        });
        if let Some(before) = charged.before {
            self.watch_quota(demand, before, charged.standing.level, false);
        }
        if let Some(part) = request.parts().nth(demand.part)
            && charged.is_written
        {
            self.note_owner(demand, part.keys.get(ACCOUNT_KEY));
        }
        if charged.held.is_some() && demand.is_rate() {
            (self.tables).change(index, |table| table.meta.is_corrected = true);
        }
        let hold = charged.held.map(|held| Hold {
            counter: self.counter_id(demand),
            held,
            counts_units: demand.counts_units(),
            stated: demand.stated,
            band: Band::default(),
            draws: draws.unwrap_or_default(),
        });
        (charged.standing, hold)
    }

    /// Stores the reservation and the idempotency key of a request that has been charged.
    pub(super) fn remember(
        &mut self,
        request: &ResolvedRequest,
        reserve: Option<Reserve>,
        holds: Vec<Hold>,
        mut admission: Admission,
    ) -> Result<Admission, Rejection> {
        let (part, now) = (&request.first, self.stamp.now);
        let start = now.plus(admission.delay_ms);
        if part.dry_run {
            return Ok(admission);
        }
        let rules = &self.settings.rules;
        let tenant = || rules.tenant(part.asker(rules));
        if let Some(reserve) = reserve {
            let expires_at = start.plus(reserve.ttl_ms);
            let reservation = Reservation {
                operation: part.operation.clone(),
                keys: part.keys.clone(),
                units: part.cost,
                starts_at: start,
                expires_at,
                confirm_on_expiry: operation(self.policy(), &part.operation)?.confirm_on_expiry,
                idempotency_key: request.idempotency.map(|idempotency| idempotency.key),
                holds,
                has_brief_key: request.idempotency.is_some_and(|it| it.is_brief),
                tenant: tenant(),
                amounts: part.amounts.clone(),
                reference: request.reference.clone(),
                reserved_at: self.format().meters().then_some(now),
                serial: self.next_id * u64::from(self.format().bounds_work()),
            };
            self.open.insert(&reserve.id, Arc::new(reservation));
            admission.reservation = Some((reserve.id, expires_at));
        }
        if let Some(idempotency) = request.idempotency {
            let asker = (&**rules, part.asker(rules));
            let record = IdempotencyRecord::new(idempotency, asker, part.cost, &admission, now);
            self.idempotency.insert(&idempotency.key, record);
        }
        Ok(admission)
    }
}

/// Only units can turn out otherwise, so a rate that counts requests has nothing to settle.
fn is_held(demand: &Demand) -> bool {
    demand.part == 0 && (!demand.is_rate() || demand.counts_units())
}

/// Whether charging the demand has taken an enforced limit past what it allows.
fn is_over(demand: &Demand, level: Level) -> bool {
    let most = (level.allowance).map(|it| demand.limit.burst().unwrap_or(it));
    !demand.limit.shadow && demand.amount > 0 && most.is_some_and(|most| level.used > most)
}
