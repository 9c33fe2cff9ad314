//! How much of a rate is lent. What a dead holder may cost, by guarantee 2, sets the bounds.

use crate::ledger::Demand;
use crate::policy::{ACCOUNT_KEY, Kind, Limit};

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

/// Whether a node can ever admit the demand by itself.
pub fn is_lendable(demand: &Demand) -> bool {
    Terms::of(demand.limit, demand.allowance).most >= demand.amount.max(1)
}

pub fn is_by_account(limit: &Limit) -> bool {
    limit.per.iter().any(|name| name == ACCOUNT_KEY)
}

impl Terms {
    /// For an account to which the limit comes to `allowance`.
    pub fn of(limit: &Limit, allowance: Option<u64>) -> Terms {
        let own = Terms::plain(limit, allowance.unwrap_or(0));
        let Some((least, largest)) = limit.local_allowances else {
            let lasts_ms = own.lasts_ms;
            return Terms {
                lasts_ms,
                ..Terms::default()
            };
        };
        // Accounts on different plans may meet at a counter, and must agree on its shares.
        if !is_by_account(limit) {
            let (most, lasts_ms) = (own.most, own.lasts_ms);
            return Terms {
                most,
                lasts_ms,
                ..Terms::plain(limit, least)
            };
        }
        // A lost holder is remembered only for as long as the policy's own values need.
        if allowance < Some(least) && own.lasts_ms > Terms::longest_ms(limit) {
            return Terms {
                share: 0,
                most: 0,
                ..own
            };
        }
        let share = (own.share).min(Terms::plain(limit, largest).share.max(1));
        Terms { share, ..own }
    }

    /// No counter of the limit has a larger standing share.
    pub fn largest_share(limit: &Limit) -> u64 {
        match limit.local_allowances {
            None => 0,
            Some((_, largest)) if is_by_account(limit) => Terms::plain(limit, largest).share.max(1),
            Some((least, _)) => Terms::plain(limit, least).share,
        }
    }

    /// No admission that is lent counts for longer.
    pub fn longest_ms(limit: &Limit) -> u64 {
        let least = limit.local_allowances.map_or(0, |(least, _)| least);
        Terms::plain(limit, least).lasts_ms
    }

    fn plain(limit: &Limit, allowance: u64) -> Terms {
        let Kind::Rate(rate) = &limit.kind else {
            return Terms::default();
        };
        let size = limit
            .burst()
            .map_or(allowance, |burst| burst.min(allowance));
        let (share, most) = match rate.window_ms <= SHORT_WINDOW_MS {
            true => (size / 20, size / 3),
            false => (
                (allowance / 100).min(size / 20),
                (allowance / 50).min(size / 3),
            ),
        };
        let lasts_ms = match limit.burst() {
            Some(burst) if burst > allowance => {
                (rate.window_ms.saturating_mul(burst)).div_ceil(allowance.max(1))
            }
            _ => rate.window_ms,
        };
        Terms {
            share: share.max(1).min(most),
            all_shares: match rate.window_ms <= BRIEF_WINDOW_MS {
                true => size,
                false => size / 2,
            },
            most,
            lasts_ms,
        }
    }
}
