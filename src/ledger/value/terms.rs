//! How much of a rate is lent. What a dead holder may cost, by guarantee 2, sets the bounds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::account::Account;
use crate::policy::{ACCOUNT_KEY, Kind, Limit, LimitValue, Policy};

/// A holder has at most a third of a window of up to this length, and 2% of a longer one.
const SHORT_WINDOW_MS: u64 = 60_000;

/// The standing shares may add up to the whole of a window of up to this length, and to half of others.
const BRIEF_WINDOW_MS: u64 = 2000;

#[derive(Debug, Clone, Copy, Default)]
pub struct Terms {
    /// What each holder has without asking. It need only cover the time between two reports, and the
    /// larger it is, the sooner a counter has to be closed.
    pub share: u64,
    /// The most that those may add up to.
    pub all_shares: u64,
    /// The largest slice.
    pub most: u64,
    /// How long an admission counts.
    pub lasts_ms: u64,
}

/// What a limit's terms follow from, beside an account's allowance.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    window_ms: u64,
    burst: Option<u64>,
    pub is_by_account: bool,
    /// See [`Limit::local_allowances`].
    allowances: Option<(u64, u64)>,
}

impl Shape {
    pub fn of(limit: &Limit) -> Shape {
        Shape {
            window_ms: match &limit.kind {
                Kind::Rate(rate) => rate.window_ms,
                _ => 0,
            },
            burst: limit.burst(),
            is_by_account: limit.per.iter().any(|name| name == ACCOUNT_KEY),
            allowances: limit.local_allowances,
        }
    }

    /// For an account to which the limit comes to `allowance`.
    pub fn terms(self, allowance: Option<u64>) -> Terms {
        let own = self.plain(allowance.unwrap_or(0));
        let nothing = Terms {
            share: 0,
            most: 0,
            ..own
        };
        match self.allowances {
            None => nothing,
            // Accounts on different plans may meet at a counter, and must agree on its shares.
            Some((least, _)) if !self.is_by_account => Terms {
                most: own.most,
                lasts_ms: own.lasts_ms,
                ..self.plain(least)
            },
            // A lost holder is remembered only for as long as the policy's own values need.
            Some((least, _)) if allowance < Some(least) && own.lasts_ms > self.longest_ms() => {
                nothing
            }
            Some(_) => Terms {
                share: own.share.min(self.largest_share()),
                ..own
            },
        }
    }

    /// For a counter with an override. It keeps the standing share that it would have without, so that
    /// nodes need not agree on when the override begins or ends.
    pub fn overridden(self, planned: Option<u64>, allowance: Option<u64>) -> Terms {
        let own = self.plain(allowance.unwrap_or(0));
        Terms {
            most: own.most * u64::from(self.allowances.is_some()),
            lasts_ms: own.lasts_ms,
            ..self.terms(planned)
        }
    }

    /// The most of each figure, over counters that have these allowances.
    pub fn widest(self, allowances: &[Option<u64>]) -> Terms {
        let each = allowances.iter().map(|it| self.terms(*it));
        each.fold(Terms::default(), |a, b| Terms {
            share: a.share.max(b.share),
            all_shares: a.all_shares.max(b.all_shares),
            most: a.most.max(b.most),
            lasts_ms: a.lasts_ms.max(b.lasts_ms),
        })
    }

    /// No counter of the limit has a larger standing share.
    pub fn largest_share(self) -> u64 {
        match self.allowances {
            None => 0,
            Some((_, largest)) if self.is_by_account => self.plain(largest).share.max(1),
            Some((least, _)) => self.plain(least).share,
        }
    }

    /// No admission that is lent counts for longer.
    pub fn longest_ms(self) -> u64 {
        (self.allowances).map_or(0, |(least, _)| self.plain(least).lasts_ms)
    }

    fn plain(self, allowance: u64) -> Terms {
        let size = self.burst.map_or(allowance, |burst| burst.min(allowance));
        let (share, most) = match self.window_ms <= SHORT_WINDOW_MS {
            true => (size / 20, size / 3),
            false => (
                (allowance / 100).min(size / 20),
                (allowance / 50).min(size / 3),
            ),
        };
        Terms {
            share: share.max(1).min(most),
            all_shares: match self.window_ms <= BRIEF_WINDOW_MS {
                true => size,
                false => size / 2,
            },
            most,
            lasts_ms: match self.burst {
                Some(burst) if burst > allowance => {
                    (self.window_ms.saturating_mul(burst)).div_ceil(allowance.max(1))
                }
                _ => self.window_ms,
            },
        }
    }
}

/// All that a policy says about one limit's shares, so that it can outlive the policy.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Schedule {
    pub shape: Shape,
    allowance: LimitValue,
    plans: BTreeMap<String, LimitValue>,
}

impl Schedule {
    /// Of the limits at these positions, in their order.
    pub fn of(policy: &Policy, positions: impl Iterator<Item = usize>) -> Vec<Schedule> {
        let mut plans = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (plan, allowances) in &policy.plans {
            for (index, allowance) in allowances {
                (plans.entry(*index).or_default()).insert(plan.clone(), allowance.clone());
            }
        }
        let schedule = |index: usize| Schedule {
            shape: Shape::of(&policy.limits[index]),
            allowance: policy.limits[index].allowance.clone(),
            plans: plans.remove(&index).unwrap_or_default(),
        };
        positions.map(schedule).collect()
    }

    /// The largest standing share of `account`, in the limit called `name`.
    pub fn share(&self, name: &str, account: Option<&Account>) -> u64 {
        let own = account.and_then(|it| it.overrides.get(name));
        let planned = account.and_then(|it| self.plans.get(it.plan.as_ref()?));
        let values = own.into_iter().chain(planned).chain([&self.allowance]);
        self.shape
            .widest(&Account::allowances(account, values))
            .share
    }
}
