//! What a request asks of each of its limits. No counter is read here.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::table::{Holdings, Lack, check_cap};
use super::value::terms::{Shape, Terms};
use super::{
    Account, Accounts, Credit, Key, Keys, Level, Rejection, ResolvedPart, ResolvedRequest, Rules,
    Standing, Stated, Tenant, WINDOW_KEY,
};
use crate::policy::{
    self, Counts, Kind, Limit, MAX_COUNT, Operation, Overage, Policy, Quota, Rate,
};

/// Why code that meets a counter may count on the kind of its limit.
pub const SAME_KIND: &str = "a limit's counters are dropped when its kind changes";

/// What a request asks of one counter.
#[derive(Debug, Clone)]
pub struct Demand<'a> {
    pub rules: &'a Rules,
    /// The limit's position in the policy.
    pub index: usize,
    pub limit: &'a Limit,
    pub key: Key,
    pub account: Option<&'a Account>,
    /// Who holds the counter once this is charged to it.
    pub tenant: Tenant,
    /// `None` when there is no limit.
    pub allowance: Option<u64>,
    /// What that would be without the counter's override, if it has one.
    pub planned: Option<Option<u64>>,
    /// The allowance that the request stated.
    pub stated: Option<u64>,
    pub credit: Credit,
    pub amount: u64,
    /// The number of the request's part that makes it.
    pub part: usize,
    /// What the request's earlier parts take from the same counter.
    pub ahead: u64,
    pub dry_run: bool,
    /// A dry run whose caller will charge after the work.
    pub is_probe: bool,
    /// It is an estimate of 0 for work that does cost, so there must be room for one unit.
    needs_room: bool,
    /// Nobody would wait out a delay.
    pub is_immediate: bool,
}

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
            allowance: Account::allowance(account, &rules.policy, index, &key),
            planned: None,
            stated: None,
            credit: Credit::default(),
            key,
            account,
            tenant: Tenant::NONE,
            amount,
            part: 0,
            ahead: 0,
            dry_run: false,
            is_probe: false,
            needs_room: false,
            is_immediate: false,
        }
    }

    /// With the allowance that its request stated, if it did.
    pub fn stating(self, stated: Option<u64>) -> Self {
        let allowance = stated.or(self.allowance);
        Demand {
            allowance,
            stated,
            ..self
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

    /// The same demand, for this much more.
    pub fn plus(&self, units: u64) -> Demand<'a> {
        Demand {
            amount: self.amount.saturating_add(units).min(MAX_COUNT + 1),
            ..self.clone()
        }
    }

    fn shares_counter_with(&self, other: &Demand) -> bool {
        self.index == other.index && self.key == other.key
    }

    /// Whether each node counts this for itself, outside the ledger.
    pub fn is_unshared(&self) -> bool {
        matches!(&self.limit.kind, Kind::Rate(rate) if !rate.shared)
    }

    pub(super) fn terms(&self) -> Terms {
        match self.planned {
            None => Shape::of(self.limit).terms(self.allowance),
            Some(planned) => Shape::of(self.limit).overridden(planned, self.allowance),
        }
    }

    /// Whether a node can ever admit it by itself.
    pub fn is_lendable(&self) -> bool {
        self.terms().most >= self.amount.max(1)
    }

    pub fn is_shared_rate(&self) -> bool {
        matches!(&self.limit.kind, Kind::Rate(rate) if rate.shared)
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
            Kind::Size => true,
            Kind::Quota(_) | Kind::Concurrency | Kind::Lockout(_) => false,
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

    /// Whether it can raise an event. Without `[notify]`, and in shadow, nothing does.
    pub(super) fn is_watched(&self) -> bool {
        self.rules.policy.notify.is_some() && !self.limit.shadow && !self.dry_run
    }

    pub fn is_rate(&self) -> bool {
        matches!(self.limit.kind, Kind::Rate(_))
    }

    pub(super) fn is_quota(&self) -> bool {
        matches!(self.limit.kind, Kind::Quota(_))
    }

    pub(super) fn rate(&self) -> Rate {
        rate_of(self.limit, &self.key).expect(SAME_KIND)
    }

    /// Whether the units that do not fit go uncharged.
    pub(super) fn is_capped(&self) -> bool {
        let overage = self.limit.quota().and_then(|it| it.overage);
        overage == Some(Overage::Cap) && !self.limit.shadow
    }

    pub(super) fn quota(&self) -> &'a Quota {
        match &self.limit.kind {
            Kind::Quota(quota) => quota,
            _ => unreachable!("{SAME_KIND}"),
        }
    }

    pub(super) fn standing(&self, level: Level) -> Standing {
        Standing {
            limit: self.index,
            part: self.part,
            key: self.key.clone(),
            level,
            amount: self.amount,
            would_refuse: false,
        }
    }

    /// Refuses to add `more` counters to the `keys` that its limit has.
    pub fn check_keys(
        &self,
        keys: usize,
        holdings: &Holdings,
        more: usize,
    ) -> Result<(), Rejection> {
        let held = || (holdings.of(self.tenant).records, holdings.most_records());
        check_cap(self.limit.max_keys, keys as u64, more as u64, held).map_err(|lack| match lack {
            Lack::Full => Rejection::LimitFull(self.limit.name.clone()),
            Lack::Share => Rejection::LimitShareUsed(self.limit.name.clone()),
        })
    }
}

pub fn operation<'a>(policy: &'a Policy, name: &str) -> Result<&'a Operation, Rejection> {
    let names = policy.operations.keys().map(|name| &**name);
    (policy.operations.get(name)).ok_or_else(|| Rejection::UnknownOperation {
        name: name.to_owned(),
        closest: policy::closest(name, names).map(str::to_owned),
    })
}

pub fn limit_index(policy: &Policy, name: &str) -> Result<usize, Rejection> {
    let names = policy.limits.iter().map(|limit| &*limit.name);
    (policy.limit_index(name)).ok_or_else(|| Rejection::UnknownLimit {
        name: name.to_owned(),
        closest: policy::closest(name, names).map(str::to_owned),
    })
}

/// The key of the counter that an operator names.
pub fn counter_key(limit: &Limit, keys: &Keys) -> Result<Key, Rejection> {
    let window_ms = keys.get(WINDOW_KEY).filter(|_| limit.from_request);
    key_for(limit, keys, window_ms.and_then(|it| it.parse().ok()))
}

/// A window other than the limit's own has a counter of its own: its length is a last part of the key.
fn key_for(limit: &Limit, keys: &Keys, window_ms: Option<u64>) -> Result<Key, Rejection> {
    let key = keys
        .select(&limit.per)
        .map_err(|key| Rejection::MissingKey {
            key: key.to_owned(),
            limit: limit.name.clone(),
        })?;
    Ok(match (&limit.kind, window_ms) {
        (Kind::Rate(rate), Some(window_ms)) if window_ms != rate.window_ms => {
            key.parts().chain([&*window_ms.to_string()]).collect()
        }
        _ => key,
    })
}

/// The window of the counter under `key`, if it is not the limit's.
pub fn stated_window_ms(limit: &Limit, key: &Key) -> Option<u64> {
    let part = limit
        .from_request
        .then(|| key.parts().nth(limit.per.len()))??;
    part.parse().ok()
}

/// The limit as a rate, with the window of the counter under `key`.
fn rate_of(limit: &Limit, key: &Key) -> Option<Rate> {
    let Kind::Rate(rate) = limit.kind else {
        return None;
    };
    let window_ms = stated_window_ms(limit, key).unwrap_or(rate.window_ms);
    Some(Rate { window_ms, ..rate })
}

/// The demands of a request, part by part in the order of deciding, as yet without overrides and grants.
pub(super) fn demands<'a>(
    rules: &'a Rules,
    accounts: &'a Accounts,
    request: &ResolvedRequest,
) -> Result<SmallVec<[Demand<'a>; 4]>, Rejection> {
    let mut demands = SmallVec::<[Demand; 4]>::new();
    // Where the demands of the present request's readings begin.
    let mut readings = 0;
    for (number, (part, account)) in request.parts().zip(accounts).enumerate() {
        let (earlier, reserves) = (demands.len(), number == 0 && request.reserve.is_some());
        if !part.is_reading {
            readings = earlier;
        }
        let operation = operation(&rules.policy, &part.operation)?;
        let tenant = rules.tenant(rules.asker(&part.keys, &operation.limits));
        let is_blind =
            reserves && part.cost == 0 && operation.cost > 0 && rules.format.charges_all_work();
        for &index in &operation.limits {
            let limit = &rules.policy.limits[index];
            // Work that is over takes no slot, and has no size to refuse.
            if request.record.is_some() && !matches!(limit.kind, Kind::Rate(_) | Kind::Quota(_)) {
                continue;
            }
            let stated = part.stated.iter().find(|it| it.0 == index);
            let stated = stated.map_or_else(Stated::default, |it| it.1);
            let asked = asked_of(limit, part, stated.window_ms);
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
                tenant,
                part: number,
                dry_run: part.dry_run,
                is_probe: part.is_probe,
                needs_room: amount == 0 && (is_blind || reserves && limit.amount.is_some()),
                is_immediate: request.is_immediate,
                ..Demand::new(rules, index, key, account.as_deref(), amount)
                    .stating(stated.allowance)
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
fn asked_of(
    limit: &Limit,
    part: &ResolvedPart,
    window_ms: Option<u64>,
) -> Result<Option<(Key, u64)>, Rejection> {
    if part.keys.exempts_any(&limit.per) {
        return Ok(None);
    }
    let amount = match limit.kind {
        Kind::Size => part
            .size
            .ok_or_else(|| Rejection::MissingSize(limit.name.clone())),
        _ if let Some(name) = &limit.amount => match part.amounts.get(name) {
            // A confirm may yet bring it.
            None if limit.shadow => Ok(0),
            amount => amount.ok_or_else(|| Rejection::MissingAmount {
                amount: name.clone(),
                limit: limit.name.clone(),
            }),
        },
        _ if limit.counts() == Counts::Units => Ok(part.cost),
        _ => Ok(1),
    };
    match (key_for(limit, &part.keys, window_ms), amount) {
        (Ok(key), Ok(amount)) => Ok(Some((key, amount))),
        (Ok(_), Err(missing @ Rejection::MissingAmount { .. })) => Err(missing),
        // A limit in shadow must not turn away a caller who does not send its key yet.
        _ if limit.optional || limit.shadow => Ok(None),
        (Err(missing), _) | (_, Err(missing)) => Err(missing),
    }
}

/// Those of the demands with no counter that each make one, with how many that makes in their limit so
/// far. A limit in shadow may not refuse, so it is left out.
pub fn new_counters<'a>(
    missing: impl Iterator<Item = &'a Demand<'a>>,
) -> SmallVec<[(&'a Demand<'a>, usize); 4]> {
    let mut new = SmallVec::<[(&Demand, usize); 4]>::new();
    for demand in missing.filter(|it| it.is_counted() && !it.limit.shadow) {
        // Only a later part can name a limit again.
        let earlier = if demand.part > 0 { &new[..] } else { &[] };
        if !earlier.iter().any(|it| it.0.shares_counter_with(demand)) {
            let added = earlier.iter().filter(|it| it.0.index == demand.index);
            new.push((demand, added.count() + 1));
        }
    }
    new
}
