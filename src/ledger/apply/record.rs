//! A record: work that is done, and is charged whether it fits or not, in the period of its time.

use smallvec::SmallVec;

use super::decide::Confirmed;
use crate::ledger::counter::{ChargedSpan, HeldAmount};
use crate::ledger::state::idempotency::IdempotencyRecord;
use crate::ledger::{
    Admission, Amounts, Decision, Demand, Ending, Ledger, Outcome, Rejection, ReservationId,
    ResolvedRequest, Size, Time, Verdict,
};
use crate::policy::ACCOUNT_KEY;

/// A caller's clock may be so far ahead. Its work counts as done now.
const CLOCK_SKEW_MS: u64 = 60_000;
/// What a closed period may add to its counter.
const PERIOD_BYTES: u64 = 112;

impl Ledger {
    pub(super) fn record(&mut self, request: &ResolvedRequest) -> Result<Outcome, Rejection> {
        if request.policy_version != self.policy_version {
            return Err(Rejection::Outdated);
        }
        self.catch_up_accounts(request);
        let (rules, now, at) = (
            self.rules().clone(),
            self.stamp.now,
            self.time_of_work(request),
        );
        if request.record.and_then(|it| it.at) > Some(now.plus(CLOCK_SKEW_MS)) {
            return Err(Rejection::FutureTime);
        }
        let accounts = self.accounts_of(request);
        let mut demands = self.demands(&rules, &accounts, request, now)?;
        demands.retain(|demand| !demand.is_unshared());
        demands.retain(|it| !it.limit.shadow || self.check_history(it, at).is_ok());
        let first = self.first_request(request.idempotency)?;
        let admission = match first.map(IdempotencyRecord::replay) {
            Some(replay) => replay,
            None => {
                let uncharged = self.fit_to_periods(&mut demands, at)?;
                self.charge_work(request, &demands, at, uncharged)?
            }
        };
        let standings = demands.into_iter().map(|mut demand| {
            self.refine(&mut demand, now);
            self.standing(&demand, now)
        });
        let (standings, verdict) = (standings.collect(), Verdict::Admitted(admission));
        let decision = Decision::new(&rules.policy, request, accounts, standings, verdict, now);
        Ok(Outcome::Decision(decision))
    }

    /// Refuses a time whose period a quota no longer keeps.
    fn check_history(&self, demand: &Demand, at: Time) -> Result<(), Rejection> {
        let now = self.stamp.now;
        if demand.is_quota()
            && self.period_at(demand, at).end <= now
            && let Some(from) = self.history_from(demand, now).filter(|it| at < *it)
        {
            let (field, limit) = ("at", demand.limit.name.clone());
            return Err(Rejection::BehindHistory { field, limit, from });
        }
        Ok(())
    }

    /// Refuses what a quota's period could not keep. Cuts each capped demand to what fits, and gives the rest.
    fn fit_to_periods(&self, demands: &mut [Demand], at: Time) -> Result<Amounts, Rejection> {
        let mut uncharged = Vec::new();
        for demand in demands.iter_mut().filter(|it| it.is_quota()) {
            let (limit, mark) = (&demand.limit.name, self.period_at(demand, at));
            self.check_history(demand, at)?;
            self.cut_shadow(demand, Some(mark), 0);
            if demand.is_capped() {
                let fitting = demand.amount.min(self.room(demand, mark, at));
                uncharged.extend(
                    (fitting < demand.amount).then(|| (limit.clone(), demand.amount - fitting)),
                );
                demand.amount = fitting;
            }
            self.check_sum(demand, Some(mark), demand.amount)?;
        }
        Ok(uncharged.into_iter().collect())
    }

    fn charge_work(
        &mut self,
        request: &ResolvedRequest,
        demands: &[Demand],
        at: Time,
        uncharged: Amounts,
    ) -> Result<Admission, Rejection> {
        let now = self.stamp.now;
        let closed = |demand: &Demand| {
            demand
                .is_quota()
                .then(|| self.period_at(demand, at))
                .filter(|it| it.end <= now)
        };
        let closed: SmallVec<[_; 4]> = demands.iter().map(closed).collect();
        let found: SmallVec<[_; 4]> = demands.iter().map(|it| self.find(it)).collect();
        let new = found.iter().filter(|it| it.counter.is_none());
        let grower = self.check_room_for(request, new, None, request.idempotency.is_some())?;
        for (demand, _) in demands.iter().zip(&closed).filter(|it| it.1.is_some()) {
            self.check_room(demand.tenant, Size::part(PERIOD_BYTES))?;
        }
        drop(found);

        let mut confirmed = Confirmed::new();
        for (demand, closed) in demands.iter().zip(closed) {
            match closed {
                None => drop(self.charge(demand, request, now, None, &mut confirmed)),
                Some(mark) => {
                    self.charge_closed(demand, mark, at);
                    self.note_owner(demand, request.first.keys.get(ACCOUNT_KEY));
                    confirmed.push(demand);
                }
            }
            self.recall_if_overdrawn(demand);
        }
        self.note_request(request, &confirmed, uncharged.clone());
        self.note_growing_part(request, grower);
        self.remember(
            request,
            None,
            Vec::new(),
            Admission {
                uncharged,
                ..Admission::default()
            },
        )
    }

    fn charge_closed(&mut self, demand: &Demand, mark: ChargedSpan, at: Time) {
        self.tables.change(demand.index, |table| {
            table.meta.counts_from = table.meta.counts_from.min(at)
        });
        self.edit_wallet(demand, Some(mark), |wallet, basis| {
            wallet.spend(basis, at, demand.amount)
        });
        let nothing = HeldAmount {
            id: ReservationId(0, 0),
            mark,
            amount: 0,
            open: false,
        };
        let stamp = self.stamp;
        self.edit_for(demand, |counter| {
            counter.settle(demand, stamp, nothing, Ending::Used)
        });
    }
}
