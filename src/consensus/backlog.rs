//! Which decisions are turned away when the log cannot keep up. It reads no clock.
//!
//! A long queue is no overload by itself: one builds up in every change of leader, and is gone a
//! moment later. Only once proposal after proposal has left commands behind is the queue kept
//! short, so that callers get a quick refusal instead of a late answer. Those who have next to
//! nothing in it are still let in, so a flooding account is refused and its neighbours are not.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use crate::ledger::Command;
use crate::policy::ACCOUNT_KEY;

/// How long the log must have been behind before the queue is kept short, and how long it must
/// have kept up before that ends.
pub const SPELL: Duration = Duration::from_millis(300);
/// Accounts share lanes by a hash that they cannot predict.
const LANES: usize = 1024;
/// A lane with fewer decisions in the queue than this is not the cause of any overload.
pub const MODEST: u32 = 4;

#[derive(Clone, Copy)]
pub struct Lane(usize);

/// How full the queue is.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Fill {
    /// It will be gone with the next proposals.
    Low,
    High,
    /// What room is left is for others than a flood.
    NearlyFull,
}

pub struct Backlog {
    hasher: RandomState,
    queued: Vec<u32>,
    /// When the log was first and last seen behind, with no long break between.
    behind: Option<(Instant, Instant)>,
    has_shed: bool,
}

impl Default for Backlog {
    fn default() -> Backlog {
        Backlog {
            hasher: RandomState::new(),
            queued: vec![0; LANES],
            behind: None,
            has_shed: false,
        }
    }
}

impl Backlog {
    /// Only decisions have a lane. All else finishes work or steers the cluster, and is never shed.
    pub fn lane(&self, command: &Command) -> Option<Lane> {
        let Command::Decide(request) = command else {
            return None;
        };
        let keys = &request.first.keys;
        let hash = match keys.get(ACCOUNT_KEY) {
            Some(account) => self.hasher.hash_one(account),
            None => self.hasher.hash_one(keys.iter().next()),
        };
        Some(Lane(hash as usize % LANES))
    }

    pub fn sheds(&mut self, lane: Lane, fill: Fill) -> bool {
        let is_overloaded = (self.behind).is_some_and(|(first, last)| last - first >= SPELL);
        let too_full = match is_overloaded {
            true => Fill::High,
            false => Fill::NearlyFull,
        };
        let sheds = fill >= too_full && self.queued[lane.0] >= MODEST;
        self.has_shed |= sheds;
        sheds
    }

    pub fn enter(&mut self, lane: Option<Lane>) {
        lane.into_iter().for_each(|lane| self.queued[lane.0] += 1);
    }

    pub fn leave(&mut self, lane: Option<Lane>) {
        lane.into_iter().for_each(|lane| self.queued[lane.0] -= 1);
    }

    pub fn proposed(&mut self, left_some: bool, now: Instant) {
        self.behind.take_if(|(_, last)| now - *last > SPELL);
        if std::mem::take(&mut self.has_shed) || left_some {
            self.behind.get_or_insert((now, now)).1 = now;
        }
    }
}
