//! What a request asks of each of its limits, and whether all of them can give it.
//!
//! The leader and the nodes both decide with [`evaluate`], so there is one rule for what fits.

use std::borrow::Cow;
use std::sync::Arc;

use smallvec::SmallVec;

use super::counter::{Counter, Fit};
use super::{
    Account, Key, Keys, Ledger, Refusal, Rejection, ResolvedPart, ResolvedRequest, Rules, Stamp,
    Standing, Time,
};
use crate::policy::{self, ACCOUNT_KEY, Counts, Kind, Limit, MAX_COUNT, Operation, Policy};

/// What a request asks of one counter.
#[derive(Debug, Clone)]
pub struct Demand<'a> {
    pub rules: &'a Rules,
    /// The limit's position in the policy.
    pub index: usize,
    pub limit: &'a Limit,
    pub key: Key,
    pub account: Option<&'a Account>,
    /// `None` when there is no limit.
    pub allowance: Option<u64>,
    pub amount: u64,
    /// The number of the request's part that makes it.
    pub part: usize,
    /// What the request's earlier parts take from the same counter.
    pub ahead: u64,
    pub dry_run: bool,
    pub is_probe: bool,
    /// It is an estimate of 0 for work that does cost, so there must be room for one unit.
    needs_room: bool,
    is_immediate: bool,
}

/// The account of each part of a request.
pub type Accounts = SmallVec<[Option<Arc<Account>>; 1]>;

pub type Demands<'a> = SmallVec<[Demand<'a>; 4]>;

impl<'a> Demand<'a> {
    pub fn new(
        rules: &'a Rules,
        index: usize,
        key: Key,
        account: Option<&'a Account>,
        amount: u64,
    ) -> Self {
        Demand {
            rules,
            index,
            limit: &rules.policy.limits[index],
            key,
            account,
            allowance: Account::allowance(account, &rules.policy, index),
            amount,
            part: 0,
            ahead: 0,
            dry_run: false,
            is_probe: false,
            needs_room: false,
            is_immediate: false,
        }
    }

    /// The demand that has to fit: this one on top of the earlier parts'.
    pub fn in_turn(&self) -> Cow<'_, Demand<'a>> {
        if self.ahead == 0 && !self.needs_room {
            return Cow::Borrowed(self);
        }
        Cow::Owned(Demand {
            amount: (self.amount.max(self.needs_room.into()) + self.ahead).min(MAX_COUNT + 1),
            ahead: 0,
            needs_room: false,
            ..self.clone()
        })
    }

    pub fn shares_counter_with(&self, other: &Demand) -> bool {
        self.index == other.index && self.key == other.key
    }

    /// Whether each node counts this for itself, outside the ledger.
    pub fn is_private(&self) -> bool {
        matches!(&self.limit.kind, Kind::Rate(rate) if !rate.shared)
    }

    /// Whether admitting this is written down anywhere.
    pub fn is_counted(&self) -> bool {
        match self.limit.kind {
            Kind::Size => false,
            Kind::Rate(_) | Kind::Lockout(_) => self.allowance.is_some(),
            Kind::Concurrency | Kind::Quota(_) => true,
        }
    }

    /// A repeat is still a request, to sizes and to rates of requests, but its work was paid for.
    pub fn binds_repeats(&self) -> bool {
        match self.limit.kind {
            Kind::Rate(_) => !(self.counts_units() && self.rules.format.charges_only_work()),
            _ => self.limit.kind == Kind::Size,
        }
    }

    pub fn counts_units(&self) -> bool {
        self.limit.counts() == Counts::Units
    }

    pub fn max_delay_ms(&self) -> u64 {
        match &self.limit.kind {
            Kind::Rate(rate) if !self.limit.shadow && !self.is_immediate => rate.max_delay_ms,
            _ => 0,
        }
    }

    pub fn standing(&self, counter: Option<&Counter>, now: Time) -> Standing {
        Standing {
            limit: self.index,
            part: self.part,
            key: self.key.clone(),
            level: Counter::level(counter, self, now),
            would_refuse: false,
        }
    }
}

pub fn operation<'a>(policy: &'a Policy, name: &str) -> Result<&'a Operation, Rejection> {
    policy
        .operations
        .get(name)
        .ok_or_else(|| Rejection::UnknownOperation {
            name: name.to_owned(),
            closest: policy::closest(name, policy.operations.keys().map(|name| &**name))
                .map(str::to_owned),
        })
}

pub fn limit_index(policy: &Policy, name: &str) -> Result<usize, Rejection> {
    policy
        .limit_index(name)
        .ok_or_else(|| Rejection::UnknownLimit {
            name: name.to_owned(),
            closest: policy::closest(name, policy.limits.iter().map(|limit| &*limit.name))
                .map(str::to_owned),
        })
}

pub fn counter_key(limit: &Limit, keys: &Keys) -> Result<Key, Rejection> {
    keys.select(&limit.per)
        .map_err(|key| Rejection::MissingKey {
            key: key.to_owned(),
            limit: limit.name.clone(),
        })
}

/// The demands of a request, part by part in the order of deciding.
pub fn demands<'a>(
    rules: &'a Rules,
    accounts: &'a Accounts,
    request: &ResolvedRequest,
) -> Result<Demands<'a>, Rejection> {
    let mut demands = Demands::new();
    // Where the demands of the present request's readings begin.
    let mut readings = 0;
    for (number, (part, account)) in request.parts().zip(accounts).enumerate() {
        let (earlier, reserves) = (demands.len(), number == 0 && request.reserve.is_some());
        if !part.is_reading {
            readings = earlier;
        }
        let operation = operation(&rules.policy, &part.operation)?;
        let is_blind =
            reserves && part.cost == 0 && operation.cost > 0 && rules.format.charges_all_work();
        for &index in &operation.limits {
            let limit = &rules.policy.limits[index];
            let asked = asked_of(limit, part);
            if let Ok(Some((key, amount))) = &asked
                && let Some(first) = (demands[readings..earlier].iter_mut())
                    .find(|other| other.index == index && other.key == *key)
            {
                first.amount = first.amount.max(*amount);
                continue;
            }
            if matches!(limit.kind, Kind::Lockout(_)) && !limit.shadow {
                if request.idempotency.is_some() {
                    return Err(Rejection::IdempotencyUnsupported(limit.name.clone()));
                }
                if !reserves && !part.dry_run {
                    return Err(Rejection::ReservationRequired(limit.name.clone()));
                }
            }
            let Some((key, amount)) = asked? else {
                continue;
            };
            let mut demand = Demand {
                part: number,
                dry_run: part.dry_run,
                is_probe: part.is_probe,
                needs_room: is_blind && amount == 0,
                is_immediate: request.is_immediate,
                ..Demand::new(rules, index, key, account.as_deref(), amount)
            };
            let takes_first = |other: &&Demand| {
                other.shares_counter_with(&demand) && other.is_counted() && !other.dry_run
            };
            demand.ahead = demands[..earlier]
                .iter()
                .rfind(takes_first)
                .map_or(0, |other| (other.amount + other.ahead).min(MAX_COUNT + 1));
            demands.push(demand);
        }
    }
    Ok(demands)
}

/// Which of a limit's counters a part asks, and for how much, unless the limit skips it.
fn asked_of(limit: &Limit, part: &ResolvedPart) -> Result<Option<(Key, u64)>, Rejection> {
    if part.keys.exempts_any(&limit.per) {
        return Ok(None);
    }
    let amount = match limit.kind {
        Kind::Size => part
            .size
            .ok_or_else(|| Rejection::MissingSize(limit.name.clone())),
        _ if limit.counts() == Counts::Units => Ok(part.cost),
        _ => Ok(1),
    };
    match (counter_key(limit, &part.keys), amount) {
        (Ok(key), Ok(amount)) => Ok(Some((key, amount))),
        // A limit in shadow must not turn away a caller who does not send its key yet.
        _ if limit.optional || limit.shadow => Ok(None),
        (Err(missing), _) | (_, Err(missing)) => Err(missing),
    }
}

/// Of demands that have no counter yet, those that may be refused for the lack of room: one for each
/// counter, with how many its limit has gained by then.
pub fn new_counters<'c, 'a>(
    demands: impl Iterator<Item = &'c Demand<'a>>,
) -> SmallVec<[(&'c Demand<'a>, usize); 4]> {
    let mut new = SmallVec::<[(&Demand, usize); 4]>::new();
    for demand in demands.filter(|demand| !demand.limit.shadow) {
        // Only a later part can name a limit again.
        let earlier = if demand.part > 0 { &new[..] } else { &[] };
        if !earlier
            .iter()
            .any(|(other, _)| other.shares_counter_with(demand))
        {
            let before = earlier
                .iter()
                .filter(|(other, _)| other.index == demand.index)
                .count();
            new.push((demand, before + 1));
        }
    }
    new
}

impl Ledger {
    pub fn account_of(&self, keys: &Keys) -> Option<&Arc<Account>> {
        self.account(keys.get(ACCOUNT_KEY)?)
    }

    pub fn accounts_of(&self, request: &ResolvedRequest) -> Accounts {
        request
            .parts()
            .map(|part| self.account_of(&part.keys).cloned())
            .collect()
    }
}

#[derive(Debug, PartialEq)]
pub enum Evaluation {
    /// Every demand fits, if the work is put off until this time.
    Admit(Time),
    Refuse(Refusal),
    /// Nothing refuses outright, but these limits fit only if slices come back.
    Lent(Vec<usize>),
    /// This limit can book no more.
    Full(usize),
}

/// Rules on all the demands together, and changes nothing. Of several refusals, it names the one
/// with the longest wait, and of equal waits the first.
pub fn evaluate<'c, 'a: 'c>(
    demands: impl Iterator<Item = (&'c Demand<'a>, Option<&'c Counter>)> + Clone,
    stamp: Stamp,
    mut start: Time,
) -> Evaluation {
    // One limit's delay can land in a window that another has filled, so go on until all agree.
    loop {
        let mut refusal: Option<Refusal> = None;
        let (mut lent, mut full, mut agreed) = (Vec::new(), None, start);
        for (demand, counter) in demands.clone().filter(|(demand, _)| !demand.limit.shadow) {
            let max_delay_ms = demand.max_delay_ms();
            let from = if max_delay_ms > 0 { start } else { stamp.now };
            let mut refuse = |retry_at: Option<Time>| {
                let wait = |retry_at: Option<Time>| retry_at.unwrap_or(Time::NEVER);
                if refusal.is_none_or(|other| wait(retry_at) > wait(other.retry_at)) {
                    refusal = Some(Refusal {
                        limit: demand.index,
                        part: demand.part,
                        retry_at,
                    });
                }
            };
            match Counter::fit(counter, &demand.in_turn(), stamp, from) {
                Fit::At(at) if at <= from => {}
                Fit::At(Time::NEVER) => refuse(None),
                Fit::At(at) if at.since(stamp.now) <= max_delay_ms => agreed = agreed.max(at),
                Fit::At(at) => refuse(Some(at.minus(max_delay_ms))),
                Fit::Lent => lent.push(demand.index),
                Fit::Full => full = Some(demand.index),
            }
        }
        match (refusal, full) {
            (Some(refusal), _) => return Evaluation::Refuse(refusal),
            (_, Some(index)) => return Evaluation::Full(index),
            _ if !lent.is_empty() => return Evaluation::Lent(lent),
            _ if agreed == start => return Evaluation::Admit(start),
            _ => start = agreed,
        }
    }
}
