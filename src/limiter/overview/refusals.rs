//! The counters that refused a request in the last minute: one node's, and all nodes' together.
//!
//! The ledger cannot tell: a refusal changes nothing in it, and most never reach it. Each limit has
//! room of its own, so that a flood against one does not hide the others.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use super::highlights::MOST;
use crate::consensus::Refused;
use crate::env::clock::Instant;
use crate::env::random::Keyed;
use crate::ledger::{Key, Keys, Ledger, Level, Standing, Time, Usage};
use crate::limiter::Error;
use crate::limiter::handle::LedgerHandle;
use crate::limiter::keys::is_exposed;
use crate::policy::ACCOUNT_KEY;

const KEEP_FOR: Duration = Duration::from_secs(60);
/// A limit keeps at least this many of the counters that refused last, and at most twice as many.
const GENERATION: usize = 256;
/// For the list that a peer is sent.
const MAX_LIST_BYTES: usize = 256 << 10;
const BYTES_PER_ITEM: usize = 64;

#[derive(Clone, Default)]
pub struct Refusals(BTreeMap<Arc<str>, Counters>);

/// One limit's. When `newer` is full it replaces `older`, so nothing is ever searched for eviction.
#[derive(Clone)]
struct Counters {
    per: Vec<String>,
    last_at: Instant,
    newer: HashMap<Key, (Instant, Level), Keyed>,
    older: HashMap<Key, (Instant, Level), Keyed>,
}

impl Refusals {
    pub fn note(&mut self, limit: &Arc<str>, per: &[String], standing: &Standing, now: Instant) {
        let counters = match self.0.get_mut(limit) {
            Some(counters) if counters.per == per => counters,
            _ => self.begin(limit, per, now),
        };
        if counters.newer.len() == GENERATION {
            std::mem::swap(&mut counters.newer, &mut counters.older);
            counters.newer.clear();
        }
        counters.last_at = now;
        (counters.newer).insert(standing.key.clone(), (now, standing.level));
    }

    fn begin(&mut self, limit: &Arc<str>, per: &[String], now: Instant) -> &mut Counters {
        // Those of earlier policies would add up.
        (self.0).retain(|name, it| name != limit && now - it.last_at < KEEP_FOR);
        self.0.entry(limit.clone()).or_insert(Counters {
            per: per.to_vec(),
            last_at: now,
            newer: HashMap::default(),
            older: HashMap::default(),
        })
    }

    /// The limits take turns, each with its latest first.
    pub fn list(mut self, now: Instant) -> Vec<Refused> {
        let mut all = Vec::new();
        for (limit, counters) in &mut self.0 {
            counters.older.extend(counters.newer.drain());
            let aged = (counters.older.iter()).map(|(key, (at, level))| (now - *at, key, level));
            let mut recent: Vec<_> = aged.filter(|(age, ..)| *age < KEEP_FOR).collect();
            recent.sort_by_key(|(age, ..)| *age);
            let per = &counters.per;
            all.extend((0..).zip(recent).map(|(turn, it)| (turn, limit, per, it)));
        }
        all.sort_by_key(|(turn, ..): &(usize, _, _, _)| *turn);
        let mut bytes = 0;
        let fitting = all.into_iter().take_while(|(.., (_, key, _))| {
            bytes += BYTES_PER_ITEM + key.size();
            bytes <= MAX_LIST_BYTES
        });
        let refused = fitting.map(|(_, limit, per, (age, key, level))| Refused {
            limit: limit.clone(),
            keys: (per.iter().cloned().zip(key.parts().map(str::to_owned))).collect(),
            age_ms: age.as_millis() as u64,
            allowance: level.allowance,
            remaining: level.remaining,
            used: level.used,
            reserved: level.reserved,
            reset_at: level.reset_at,
        });
        refused.collect()
    }
}

pub struct Refusing {
    /// Each as it stood at its last refusal, and when that was. The limits take turns, so that a
    /// flood against one does not hide the others.
    pub counters: Vec<(Usage, Time)>,
    /// Of all that the nodes remember.
    pub total: usize,
    /// It shows no account that was erased up to this entry.
    pub(super) erased_index: u64,
}

impl Refusing {
    pub(super) async fn of(handle: &LedgerHandle) -> Result<Refusing, Error> {
        let mut all = handle.consensus.refusals().await?;
        all.sort_by(|a, b| (&a.limit, &a.keys, a.age_ms).cmp(&(&b.limit, &b.keys, b.age_ms)));
        all.dedup_by(|a, b| (&a.limit, &a.keys) == (&b.limit, &b.keys));
        // Not by age, so that the list stands still while the same counters go on refusing.
        all.sort_by_key(|refused| Reverse(refused.used));

        let (ledger, now) = handle.proven()?;
        all.retain(|refused| {
            is_current(&ledger, refused) && !is_erased(&ledger, refused, now.earliest)
        });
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
            erased_index: ledger.erased_index(),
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

/// Whether its account has been erased since. Ages take up to a second to come from the other nodes.
fn is_erased(ledger: &Ledger, refused: &Refused, now: Time) -> bool {
    let account = refused.keys.iter().find(|key| key.0 == ACCOUNT_KEY);
    let erased_at = account.and_then(|key| ledger.erased_at(&key.1));
    erased_at.is_some_and(|at| now.since(at) <= refused.age_ms + 1000)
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

#[cfg(test)]
mod tests {
    use super::*;

    fn note(refusals: &mut Refusals, limit: &str, account: &str, at: Instant) {
        let standing = Standing {
            limit: 0,
            amount: 1,
            part: 0,
            key: [account].into_iter().collect(),
            level: Level::default(),
            would_refuse: false,
        };
        refusals.note(&limit.into(), &["account".to_owned()], &standing, at);
    }

    #[test]
    fn a_counter_is_listed_once_and_for_a_minute_after_its_last_refusal() {
        let (mut refusals, start) = (Refusals::default(), Instant::now());
        let second = Duration::from_secs(1);
        for (account, at) in [("a", start), ("b", start), ("a", start + second)] {
            note(&mut refusals, "units", account, at);
        }
        assert_eq!(refusals.clone().list(start + second).len(), 2);
        let late = refusals.list(start + KEEP_FOR);
        let late: Vec<_> = late.iter().map(|it| (&*it.keys[0].1, it.age_ms)).collect();
        assert_eq!(late, [("a", 59_000)]);
    }

    #[test]
    fn a_flood_takes_bounded_room_and_hides_no_other_limit() {
        let (mut refusals, now) = (Refusals::default(), Instant::now());
        note(&mut refusals, "quiet", "a", now);
        for number in 0..10_000 {
            note(&mut refusals, "flooded", &format!("{number:1000}"), now);
        }
        let flooded = &refusals.0["flooded"];
        assert!(flooded.newer.len() + flooded.older.len() <= 2 * GENERATION);
        let listed = refusals.list(now);
        assert!(listed.len() * 1000 <= MAX_LIST_BYTES);
        assert_eq!(&*listed[1].limit, "quiet");
    }
}
