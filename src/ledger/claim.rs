//! What a request asks of each of its limits, and whether all of them can give it.
//!
//! The leader and the nodes both decide with [`weigh`], so there is one rule for what fits.

use std::borrow::Cow;
use std::sync::Arc;

use smallvec::SmallVec;

use super::counter::{Counter, Fit};
use super::{
    Account, Key, Keys, Ledger, Part, Refusal, Rejection, Request, Rules, Stamp, Standing, Time,
};
use crate::policy::{self, ACCOUNT_KEY, Counts, Kind, Limit, MAX_COUNT, Operation, Policy};

/// A demand on one counter.
#[derive(Debug, Clone)]
pub struct Claim<'a> {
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

pub type Claims<'a> = SmallVec<[Claim<'a>; 4]>;

impl<'a> Claim<'a> {
    pub fn new(
        rules: &'a Rules,
        index: usize,
        key: Key,
        account: Option<&'a Account>,
        amount: u64,
    ) -> Self {
        Claim {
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

    /// The claim that has to fit: this one on top of the earlier parts'.
    pub fn in_turn(&self) -> Cow<'_, Claim<'a>> {
        if self.ahead == 0 && !self.needs_room {
            return Cow::Borrowed(self);
        }
        Cow::Owned(Claim {
            amount: (self.amount.max(self.needs_room.into()) + self.ahead).min(MAX_COUNT + 1),
            ahead: 0,
            needs_room: false,
            ..self.clone()
        })
    }

    pub fn shares_counter_with(&self, other: &Claim) -> bool {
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

/// The claims of a request, part by part in the order of deciding.
pub fn claims<'a>(
    rules: &'a Rules,
    accounts: &'a Accounts,
    request: &Request,
) -> Result<Claims<'a>, Rejection> {
    let mut claims = Claims::new();
    // Where the claims of the present request's readings begin.
    let mut readings = 0;
    for (number, (part, account)) in request.parts().zip(accounts).enumerate() {
        let (earlier, reserves) = (claims.len(), number == 0 && request.reserve.is_some());
        if !part.is_reading {
            readings = earlier;
        }
        let operation = operation(&rules.policy, &part.operation)?;
        let is_blind =
            reserves && part.cost == 0 && operation.cost > 0 && rules.format.charges_all_work();
        for &index in &operation.limits {
            let limit = &rules.policy.limits[index];
            let demand = demand(limit, part);
            if let Ok(Some((key, amount))) = &demand
                && let Some(first) = (claims[readings..earlier].iter_mut())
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
            let Some((key, amount)) = demand? else {
                continue;
            };
            let mut claim = Claim {
                part: number,
                dry_run: part.dry_run,
                is_probe: part.is_probe,
                needs_room: is_blind && amount == 0,
                is_immediate: request.is_immediate,
                ..Claim::new(rules, index, key, account.as_deref(), amount)
            };
            let takes_first = |other: &&Claim| {
                other.shares_counter_with(&claim) && other.is_counted() && !other.dry_run
            };
            claim.ahead = claims[..earlier]
                .iter()
                .rfind(takes_first)
                .map_or(0, |other| (other.amount + other.ahead).min(MAX_COUNT + 1));
            claims.push(claim);
        }
    }
    Ok(claims)
}

/// Which of a limit's counters a part asks, and for how much, unless the limit skips it.
fn demand(limit: &Limit, part: &Part) -> Result<Option<(Key, u64)>, Rejection> {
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

/// Of claims that have no counter yet, those that may be refused for the lack of room: one for each
/// counter, with how many its limit has gained by then.
pub fn new_counters<'c, 'a>(
    claims: impl Iterator<Item = &'c Claim<'a>>,
) -> SmallVec<[(&'c Claim<'a>, usize); 4]> {
    let mut new = SmallVec::<[(&Claim, usize); 4]>::new();
    for claim in claims.filter(|claim| !claim.limit.shadow) {
        // Only a later part can name a limit again.
        let earlier = if claim.part > 0 { &new[..] } else { &[] };
        if !earlier
            .iter()
            .any(|(other, _)| other.shares_counter_with(claim))
        {
            let before = earlier
                .iter()
                .filter(|(other, _)| other.index == claim.index)
                .count();
            new.push((claim, before + 1));
        }
    }
    new
}

impl Ledger {
    pub fn account_of(&self, keys: &Keys) -> Option<&Arc<Account>> {
        self.account(keys.get(ACCOUNT_KEY)?)
    }

    pub fn accounts_of(&self, request: &Request) -> Accounts {
        request
            .parts()
            .map(|part| self.account_of(&part.keys).cloned())
            .collect()
    }
}

#[derive(Debug, PartialEq)]
pub enum Ruling {
    /// Every claim fits, if the work is put off until this time.
    Admit(Time),
    Refuse(Refusal),
    /// Nothing refuses outright, but these limits fit only if slices come back.
    Lent(Vec<usize>),
    /// This limit can book no more.
    Full(usize),
}

/// Rules on all the claims together, and changes nothing. Of several refusals, it names the one
/// with the longest wait, and of equal waits the first.
pub fn weigh<'c, 'a: 'c>(
    claims: impl Iterator<Item = (&'c Claim<'a>, Option<&'c Counter>)> + Clone,
    stamp: Stamp,
    mut start: Time,
) -> Ruling {
    // One limit's delay can land in a window that another has filled, so go on until all agree.
    loop {
        let mut refusal: Option<Refusal> = None;
        let (mut lent, mut full, mut agreed) = (Vec::new(), None, start);
        for (claim, counter) in claims.clone().filter(|(claim, _)| !claim.limit.shadow) {
            let max_delay_ms = claim.max_delay_ms();
            let from = if max_delay_ms > 0 { start } else { stamp.now };
            let mut refuse = |retry_at: Option<Time>| {
                let wait = |retry_at: Option<Time>| retry_at.unwrap_or(Time::NEVER);
                if refusal.is_none_or(|other| wait(retry_at) > wait(other.retry_at)) {
                    refusal = Some(Refusal {
                        limit: claim.index,
                        part: claim.part,
                        retry_at,
                    });
                }
            };
            match Counter::fit(counter, &claim.in_turn(), stamp, from) {
                Fit::At(at) if at <= from => {}
                Fit::At(Time::NEVER) => refuse(None),
                Fit::At(at) if at.since(stamp.now) <= max_delay_ms => agreed = agreed.max(at),
                Fit::At(at) => refuse(Some(at.minus(max_delay_ms))),
                Fit::Lent => lent.push(claim.index),
                Fit::Full => full = Some(claim.index),
            }
        }
        match (refusal, full) {
            (Some(refusal), _) => return Ruling::Refuse(refusal),
            (_, Some(index)) => return Ruling::Full(index),
            _ if !lent.is_empty() => return Ruling::Lent(lent),
            _ if agreed == start => return Ruling::Admit(start),
            _ => start = agreed,
        }
    }
}
