//! A check or a reserve: every limit is evaluated first, and then all are charged or none.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::ledger::state::idempotency::IdempotencyRecord;
use crate::ledger::state::reservation::Hold;
use crate::ledger::{
    Admission, Decision, Demand, Evaluation, Found, Incarnation, Ledger, Level, Outcome, Rejection,
    Reservation, Reserve, ResolvedRequest, Standing, Time, Verdict, check_new_counters, demands,
    evaluate, operation,
};
use crate::policy::{ACCOUNT_KEY, Kind};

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
        let (rules, now, writes) = (self.rules().clone(), self.stamp.now, self.writes);
        let accounts = self.accounts_of(request);
        let mut demands = demands(&rules, &accounts, request)?;
        let is_late = self.is_late(request, &demands);
        for probe in demands.iter().filter(|it| it.is_probe && it.counts_units()) {
            (self.tables).change(probe.index, |table| table.meta.is_probed = true);
        }
        demands.retain(|demand| !demand.is_unshared());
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
                lent.for_each(|demand| self.recall(demand));
                return Ok(Outcome::Recalled);
            }
        };

        let mut standings = Vec::with_capacity(if is_mine { demands.len() } else { 0 });
        let mut holds = Vec::new();
        // A late charge is for work that is done, so it counts even if it is refused.
        if let Some(refusal) = refusal.filter(|_| !is_late) {
            standings.extend(found.iter().filter(|_| is_mine).map(|it| it.standing(now)));
            drop(found);
            self.watch_refusal(&demands, refusal);
            debug_assert_eq!(self.writes, writes, "a refusal changes no counter");
        } else {
            let is_keyed = request.idempotency.is_some() && (is_first || refusal.is_some());
            self.check_room_for(binding, reserve.is_some(), is_keyed)?;
            drop(found);
            for demand in &demands {
                if !binds(demand) {
                    standings.extend(is_mine.then(|| self.standing(demand, now)));
                    continue;
                }
                let (standing, hold) = self.charge(demand, request, start, reserve);
                // Delayed work is counted ahead of its time, so only what starts now must fit now.
                debug_assert!(is_late || start > now || !is_over(demand, standing.level));
                standings.extend(is_mine.then_some(standing));
                holds.extend(hold);
                if refusal.is_some() {
                    self.recall_if_overdrawn(demand);
                }
            }
        }
        if request.borrow && refusal.is_none() {
            let charged = demands.iter().filter(|demand| !demand.dry_run);
            charged.for_each(|demand| self.lend(demand, asker));
        }
        drop(demands);
        let verdict = match (refusal, replay) {
            (Some(refusal), _) => Verdict::Refused(refusal),
            (None, Some(replay)) => Verdict::Admitted(replay),
            (None, None) => Verdict::Admitted(self.record(request, reserve, holds, start)?),
        };
        if !is_mine {
            return Ok(Outcome::Done);
        }
        let decision = Decision::new(&rules.policy, request, accounts, standings, verdict, now);
        Ok(Outcome::Decision(decision))
    }

    /// Refuses a request whose counters, reservation and idempotency key are more than may be added.
    fn check_room_for<'c, 'a: 'c>(
        &self,
        found: impl Iterator<Item = &'c Found<'a>>,
        reserves: bool,
        is_keyed: bool,
    ) -> Result<(), Rejection> {
        // Only a reservation takes a slot. Anything else just needs one to be free.
        let writes = |it: &Demand| it.limit.kind != Kind::Concurrency || reserves && it.part == 0;
        let missing = found.filter(|it| it.counter.is_none() && writes(it.demand));
        let keys = |limit: usize| self.tables[limit].keys();
        let counters = check_new_counters(missing.map(|it| it.demand), keys)?;
        self.check_room(counters + usize::from(reserves) + usize::from(is_keyed))
    }

    fn charge(
        &mut self,
        demand: &Demand,
        request: &ResolvedRequest,
        start: Time,
        reserve: Option<Reserve>,
    ) -> (Standing, Option<Hold>) {
        let (index, stamp) = (demand.index, self.stamp);
        // Only units can turn out otherwise, so a rate that counts requests has nothing to settle.
        let is_held = demand.part == 0 && (!demand.is_rate() || demand.counts_units());
        let id = reserve.filter(|_| is_held).map(|reserve| reserve.id);
        // The limits that may refuse have had their room checked.
        let has_room = !demand.limit.shadow || self.has_room_for(demand, 1);
        if has_room && !demand.dry_run {
            self.charge_lost_shares(demand, stamp.now);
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
        });
        (charged.standing, hold)
    }

    /// Stores the reservation and the idempotency key of a request that has been charged.
    fn record(
        &mut self,
        request: &ResolvedRequest,
        reserve: Option<Reserve>,
        holds: Vec<Hold>,
        start: Time,
    ) -> Result<Admission, Rejection> {
        let (part, now) = (&request.first, self.stamp.now);
        let mut admission = Admission::after(start.since(now));
        if part.dry_run {
            return Ok(admission);
        }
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
            };
            self.open.insert(&reserve.id, Arc::new(reservation));
            admission.reservation = Some((reserve.id, expires_at));
        }
        if let Some(idempotency) = request.idempotency {
            let record = IdempotencyRecord::new(idempotency, part.cost, &admission, now);
            self.idempotency.insert(&idempotency.key, record);
        }
        Ok(admission)
    }
}

/// Whether charging the demand has taken an enforced limit past what it allows.
fn is_over(demand: &Demand, level: Level) -> bool {
    let most = (level.allowance).map(|it| demand.limit.burst().unwrap_or(it));
    !demand.limit.shadow && demand.amount > 0 && most.is_some_and(|most| level.used > most)
}
