//! A check or a reserve: every limit is weighed first, and then all are charged or none.

use std::borrow::Cow;
use std::sync::Arc;

use smallvec::SmallVec;

use super::books::Owner;
use super::counter::{Counter, Stake};
use super::idempotency::Memo;
use super::reservation::{Hold, Reservation};
use super::{
    Admission, Claim, Decision, Keys, Ledger, Outcome, ProcessId, Rejection, Request, Ruling,
    Standing, Time, Verdict, claims, new_counters, operation, weigh,
};
use crate::policy::{ACCOUNT_KEY, Kind};

impl Ledger {
    pub(super) fn decide(
        &mut self,
        request: &Request,
        asker: ProcessId,
    ) -> Result<Outcome, Rejection> {
        self.take_reports(&request.reports);
        if request.policy_version != self.policy_version {
            return Err(Rejection::Outdated);
        }
        let now = self.stamp.now;
        let rules = self.rules.clone();
        let accounts = self.accounts_of(request);
        let mut claims = claims(&rules, &accounts, request)?;
        let is_late = self.is_late(request, &claims);
        for claim in claims
            .iter()
            .filter(|claim| claim.is_probe && claim.counts_units())
        {
            self.books.cover_mut(claim.index).is_probed = true;
        }
        claims.retain(|claim| !claim.is_private());
        if self.recall_held_over(&claims) {
            return Ok(Outcome::Recalled);
        }
        // Nobody would settle a reservation for work that is over.
        let unreserved = is_late.then(|| Request {
            reserve: None,
            ..request.clone()
        });
        let request = unreserved.as_ref().unwrap_or(request);

        let repeated = self.recall_memo(request.idempotency)?.map(Memo::replay);
        let binds = |claim: &Claim| repeated.is_none() || claim.binds_repeats();

        let binding = claims.iter().filter(|claim| binds(claim));
        let ruling = {
            let found: SmallVec<[_; 4]> =
                binding.clone().map(|it| (it, self.counter(it))).collect();
            let found = found
                .iter()
                .map(|(claim, counter)| (*claim, counter.as_deref()));
            weigh(found, self.stamp, now.plus(request.min_delay_ms))
        };
        let (standings, verdict) = match ruling {
            Ruling::Full(index) => {
                return Err(Rejection::LimitFull(
                    rules.policy.limits[index].name.clone(),
                ));
            }
            Ruling::Lent(limits) => {
                for claim in claims.iter().filter(|claim| limits.contains(&claim.index)) {
                    self.recall(claim);
                }
                return Ok(Outcome::Recalled);
            }
            Ruling::Refuse(refusal) if is_late => {
                self.make_room_for(binding, request, true)?;
                let (standings, _) = self.charge(&claims, binds, request, true, now);
                (standings, Verdict::Refused(refusal))
            }
            Ruling::Refuse(refusal) => {
                let standings = claims.iter().map(|claim| self.standing(claim, now));
                let standings: Vec<_> = standings.collect();
                for (claim, standing) in claims.iter().zip(&standings) {
                    if refusal.is_by(standing) && self.watches(claim) {
                        self.watch_quota(claim, standing.level, standing.level, true);
                    }
                }
                (standings, Verdict::Refused(refusal))
            }
            Ruling::Admit(start) => {
                let is_first = repeated.is_none();
                self.make_room_for(binding, request, is_first)?;
                let (standings, holds) = self.charge(&claims, binds, request, is_first, start);
                for claim in claims
                    .iter()
                    .filter(|claim| request.borrow && !claim.dry_run)
                {
                    self.lend(claim, asker);
                }
                let admission = match repeated {
                    Some(admission) => admission,
                    None => self.record(request, holds, start)?,
                };
                (standings, Verdict::Admitted(admission))
            }
        };
        drop(claims);
        Ok(Outcome::Decision(Decision {
            policy: rules.policy.clone(),
            accounts,
            standings,
            verdict,
        }))
    }

    /// Whether the request is taken for the charge that a probe announced.
    pub fn is_late(&self, request: &Request, claims: &[Claim]) -> bool {
        request.may_be_late && claims.iter().any(|claim| self.is_probed(claim.index))
    }

    /// Refuses a request whose admission would need more records than may be added.
    fn make_room_for<'c, 'a: 'c>(
        &self,
        claims: impl Iterator<Item = &'c Claim<'a>>,
        request: &Request,
        is_first: bool,
    ) -> Result<(), Rejection> {
        let mut records = 0;
        if is_first {
            records +=
                usize::from(request.reserve.is_some()) + usize::from(request.idempotency.is_some());
        }
        let new = new_counters(claims.filter(|claim| self.needs_counter(claim, request)));
        for (claim, counters) in &new {
            self.make_room_in(claim, *counters)?;
        }
        self.make_room(records + new.len())
    }

    fn needs_counter(&self, claim: &Claim, request: &Request) -> bool {
        let only_looks =
            claim.limit.kind == Kind::Concurrency && (claim.part > 0 || request.reserve.is_none());
        claim.is_counted() && !only_looks && self.counter(claim).is_none()
    }

    fn charge(
        &mut self,
        claims: &[Claim],
        binds: impl Fn(&Claim) -> bool,
        request: &Request,
        is_first: bool,
        start: Time,
    ) -> (Vec<Standing>, Vec<Hold>) {
        let stamp = self.stamp;
        let reservation = request
            .reserve
            .filter(|_| is_first)
            .map(|reserve| reserve.id);
        let mut standings = Vec::with_capacity(claims.len());
        let mut holds = Vec::new();
        for claim in claims {
            if !binds(claim) {
                standings.push(self.standing(claim, stamp.now));
                continue;
            }
            // Only units can turn out otherwise, so a rate that counts requests has nothing to settle.
            let is_rate = matches!(claim.limit.kind, Kind::Rate(_));
            let id = reservation.filter(|_| {
                claim.part == 0 && claim.is_counted() && (!is_rate || claim.counts_units())
            });
            let charge =
                |slot: &mut Option<Counter>| Counter::charge(slot, claim, stamp, start, id);
            // A limit in shadow that is out of room goes uncounted, as it may not refuse.
            let is_crowded_out = claim.limit.shadow
                && self.counter(claim).is_none()
                && self.make_room_in(claim, 1).and(self.make_room(1)).is_err();
            if claim.dry_run || is_crowded_out || !claim.is_counted() {
                standings.push(charge(&mut self.counter(claim).map(Cow::into_owned)).0);
                continue;
            }
            let before = self
                .watches(claim)
                .then(|| self.standing(claim, stamp.now).level);
            let (standing, mark) = self.edit_counter(claim.index, &claim.key, charge);
            if let Some(before) = before {
                self.watch_quota(claim, before, standing.level, false);
            }
            if let Some(part) = request.parts().nth(claim.part) {
                self.note_owner(claim, &part.keys);
            }
            standings.push(standing);
            if let Some(id) = id {
                if is_rate {
                    self.books.cover_mut(claim.index).is_corrected = true;
                }
                holds.push(Hold {
                    counter: self.counter_id(claim),
                    stake: Stake {
                        id,
                        mark,
                        amount: claim.amount,
                        open: true,
                    },
                    counts_units: claim.counts_units(),
                });
            }
        }
        (standings, holds)
    }

    /// Remembers whose plan a counter went by, so that a list can show the value that was used. A
    /// quota's counter lives long enough for an account to be stored later.
    pub(super) fn note_owner(&mut self, claim: &Claim, keys: &Keys) {
        let per = &claim.limit.per;
        if per.is_empty()
            || per.iter().any(|name| name == ACCOUNT_KEY)
            || !self.format().keeps_whole_history()
        {
            return;
        }
        let matters = claim.account.is_some() || matches!(claim.limit.kind, Kind::Quota(_));
        let id = keys.get(ACCOUNT_KEY).filter(|_| matters);
        self.books.change(claim.index, |book| {
            if id.is_none() && book.owners.len() == 0 {
                return;
            }
            let is_new = book.owners.get(&claim.key).map(|owner| &*owner.0) != id;
            if is_new && book.counters.get(&claim.key).is_some() {
                book.owners
                    .edit(&claim.key, |slot| *slot = id.map(|id| Owner(id.into())));
            }
        });
    }

    /// Stores the reservation and the idempotency key of a request that has been charged.
    fn record(
        &mut self,
        request: &Request,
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
