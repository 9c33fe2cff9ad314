//! The counters that refused a request at this process in the last minute.
//!
//! The ledger cannot tell: a refusal changes nothing in it, and most never reach it. Like the
//! metrics, these belong to the process, and start anew with it. Each limit has room of its own,
//! so that a flood against one does not hide the others.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::message::Refused;
use crate::ledger::{Key, Level, Standing};
use crate::policy::Limit;

const KEEP_FOR: Duration = Duration::from_secs(60);
/// A limit keeps at least this many of the counters that refused last, and at most twice as many.
const GENERATION: usize = 256;
/// For the list that a peer is sent.
const MAX_LIST_BYTES: usize = 256 << 10;
const BYTES_PER_ITEM: usize = 64;

static REFUSALS: Mutex<Refusals> = Mutex::new(Refusals(BTreeMap::new()));

pub fn note(limit: &Limit, standing: &Standing) {
    let now = Instant::now();
    (REFUSALS.lock()).note(&limit.name, &limit.per, standing, now);
}

pub(super) fn recent() -> Vec<Refused> {
    // Sorted outside the lock, which refusals wait for.
    let copy = REFUSALS.lock().clone();
    copy.list(Instant::now())
}

#[derive(Clone, Default)]
struct Refusals(BTreeMap<Arc<str>, Counters>);

/// One limit's. When `newer` is full it replaces `older`, so nothing is ever searched for eviction.
#[derive(Clone)]
struct Counters {
    per: Vec<String>,
    last_at: Instant,
    newer: HashMap<Key, (Instant, Level)>,
    older: HashMap<Key, (Instant, Level)>,
}

impl Refusals {
    fn note(&mut self, limit: &Arc<str>, per: &[String], standing: &Standing, now: Instant) {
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
            newer: HashMap::new(),
            older: HashMap::new(),
        })
    }

    /// The limits take turns, each with its latest first.
    fn list(mut self, now: Instant) -> Vec<Refused> {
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

#[cfg(test)]
mod tests {
    use super::*;

    fn note(refusals: &mut Refusals, limit: &str, account: &str, at: Instant) {
        let standing = Standing {
            limit: 0,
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
