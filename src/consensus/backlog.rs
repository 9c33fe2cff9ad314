//! Which decisions are turned away when the log cannot keep up. It reads no clock.
//!
//! A long wait is no overload by itself: there is one in every change of leader, and it is over a
//! moment later. Only once proposal after proposal has waited long is the queue kept short, so that
//! callers get a quick refusal instead of a late answer. An account with less than an even share of
//! the queue is still let in, so a flood is refused and its neighbours are not.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use crate::ledger::Command;
use crate::policy::ACCOUNT_KEY;

/// A command that has waited this long for a proposal shows that the log is behind.
const LATE: Duration = Duration::from_millis(250);
/// How long the log must have been behind before the queue is kept short, and how long it must
/// have kept up before that ends.
const SPELL: Duration = Duration::from_millis(500);
/// The wait that the queue is then kept to. Much less would leave the syncs too few to share them.
const WAIT: Duration = Duration::from_millis(100);
const LEAST_ROOM: usize = 256;
/// Accounts share lanes by a hash that they cannot predict.
const LANES: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
pub struct Lane(usize);

pub struct Backlog {
    hasher: RandomState,
    queued: Vec<usize>,
    busy_lanes: usize,
    /// When the log was first and last seen behind, with no long break between.
    behind: Option<(Instant, Instant)>,
    /// How many commands the log takes in [`WAIT`], as last seen while it was behind.
    room: usize,
    has_shed: bool,
}

impl Default for Backlog {
    fn default() -> Backlog {
        Backlog {
            hasher: RandomState::new(),
            queued: vec![0; LANES],
            busy_lanes: 0,
            behind: None,
            room: LEAST_ROOM,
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

    /// Whether to turn a decision away from a queue of this `length`. What is left of one that
    /// `is_nearly_full` is kept for others than a flood, overload or not.
    pub fn sheds(&mut self, lane: Lane, length: usize, is_nearly_full: bool) -> bool {
        match self.is_overloaded() && length >= self.room {
            true => self.exceeds_share(lane, self.room),
            false => is_nearly_full && self.exceeds_share(lane, length / 2),
        }
    }

    /// Whether to turn a decision away at the head of the queue. That clears what piled up before
    /// the overload was known for one, which would otherwise keep everyone waiting.
    pub fn sheds_late(&mut self, lane: Lane, waited: Duration) -> bool {
        self.is_overloaded() && waited >= SPELL && self.exceeds_share(lane, self.room)
    }

    fn is_overloaded(&self) -> bool {
        (self.behind).is_some_and(|(first, last)| last - first >= SPELL)
    }

    fn exceeds_share(&mut self, lane: Lane, room: usize) -> bool {
        let exceeds = self.queued[lane.0] >= (room / self.busy_lanes.max(1)).max(1);
        self.has_shed |= exceeds;
        exceeds
    }

    pub fn enter(&mut self, lane: Option<Lane>) {
        if let Some(Lane(lane)) = lane {
            self.busy_lanes += usize::from(self.queued[lane] == 0);
            self.queued[lane] += 1;
        }
    }

    pub fn leave(&mut self, lane: Option<Lane>) {
        if let Some(Lane(lane)) = lane {
            self.queued[lane] -= 1;
            self.busy_lanes -= usize::from(self.queued[lane] == 0);
        }
    }

    /// Takes note that nothing waits long.
    pub fn kept_up(&mut self, now: Instant) {
        self.behind.take_if(|(_, last)| now - *last > SPELL);
    }

    /// Takes note of a proposal whose first command has `waited`.
    pub fn proposed(&mut self, commands: usize, waited: Duration, now: Instant) {
        if std::mem::take(&mut self.has_shed) || waited >= LATE {
            // A command that was waiting already shows that there was no break.
            (self.behind).take_if(|(_, last)| now - *last > SPELL + waited);
            self.behind.get_or_insert((now, now)).1 = now;
            let growth = WAIT.div_duration_f64(waited).min(2.0);
            self.room = ((commands as f64 * growth) as usize).max(LEAST_ROOM);
        } else {
            self.kept_up(now);
        }
    }
}
