//! The counters that refused a request in the last minute, at whichever node.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::highlights::MOST;
use super::secrets::is_exposed;
use super::{Error, Limiter};
use crate::consensus::Refused;
use crate::ledger::{Keys, Ledger, Time, Usage};

pub struct Refusing {
    /// Each as it stood at its last refusal, and when that was. The limits take turns, so that a
    /// flood against one does not hide the others.
    pub counters: Vec<(Usage, Time)>,
    /// Of all that the nodes remember.
    pub total: usize,
}

impl Refusing {
    pub(super) async fn of(limiter: &Limiter) -> Result<Refusing, Error> {
        let mut all = limiter.consensus.refusals().await?;
        all.sort_by(|a, b| (&a.limit, &a.keys, a.age_ms).cmp(&(&b.limit, &b.keys, b.age_ms)));
        all.dedup_by(|a, b| (&a.limit, &a.keys) == (&b.limit, &b.keys));
        // Not by age, so that the list stands still while the same counters go on refusing.
        all.sort_by_key(|refused| Reverse(refused.used));

        let (ledger, now) = limiter.proven()?;
        all.retain(|refused| is_current(&ledger, refused));
        let mut turns = BTreeMap::<_, usize>::new();
        let mut in_turn = BTreeMap::new();
        for refused in &all {
            let turn = turns.entry(&refused.limit).or_default();
            in_turn.insert((*turn, &refused.limit), refused);
            *turn += 1;
        }
        let first = in_turn.into_values().take(MOST);
        let counters = first.map(|refused| describe(&ledger, refused, now.earliest));
        Ok(Refusing {
            counters: counters.collect::<Result<_, _>>()?,
            total: all.len(),
        })
    }
}

/// Whether the present policy still has this counter.
fn is_current(ledger: &Ledger, refused: &Refused) -> bool {
    let (policy, keys) = (ledger.policy(), &refused.keys);
    let limit = policy.limit_index(&refused.limit);
    limit.is_some_and(|it| (policy.limits[it].per.iter()).eq(keys.iter().map(|key| &key.0)))
        && !keys.iter().any(|key| is_exposed(ledger, &key.0, &key.1))
}

/// The figures are the refusing node's, since no other has those of a limit that is not shared.
fn describe(ledger: &Ledger, refused: &Refused, now: Time) -> Result<(Usage, Time), Error> {
    let keys = refused.keys.iter().map(|(name, value)| (&**name, &**value));
    let mut usage = ledger.usage(&refused.limit, &Keys::new(keys, Vec::new()), now)?;
    let level = &mut usage.standing.level;
    (level.allowance, level.remaining) = (refused.allowance, refused.remaining);
    (level.used, level.reserved) = (refused.used, refused.reserved);
    level.reset_at = refused.reset_at;
    Ok((usage, Time(now.0.saturating_sub(refused.age_ms))))
}
