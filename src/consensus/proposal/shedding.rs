//! Load shedding: which decisions are turned away when the log cannot keep up. It reads no clock.
//!
//! A long wait is no overload by itself: there is one in every change of leader, and it is over a
//! moment later. Only once proposal after proposal has waited long is the queue kept short, so that
//! callers get a quick refusal instead of a late answer. An account with less than an even share of
//! the queue is still let in, so a flood is refused and its neighbours are not.

use std::hash::BuildHasher;
use std::time::Duration;

use crate::env::clock::Instant;
use crate::env::random::Keyed;
use crate::ledger::{ReservationId, Tenant};

/// A command that has waited this much longer than [`Shedding::wait`] shows that the log is behind.
const MARGIN: Duration = Duration::from_millis(150);
/// How long the log must have been behind before the queue is kept short, and how long it must
/// have kept up before that ends.
const SPELL: Duration = Duration::from_millis(500);
/// The wait that the queue is then kept to. Much less would leave the syncs too few to share them.
const LEAST_WAIT: Duration = Duration::from_millis(100);
/// A slow disk or link needs a longer wait to carry as much, up to what a caller's deadline allows.
const COMMITS_IN_WAIT: u32 = 4;
const MOST_WAIT: Duration = Duration::from_millis(600);
/// A full proposal takes at least as long as so many empty ones, so that little is lost on their syncs.
const COMMITS_IN_PROPOSAL: u32 = 10;
/// In an overload, a sixth of the log's time is given up for the sake of the quiet accounts.
const COMMITS_IN_OVERLOAD: u32 = 6;
/// So few commands add little to the time of a commit.
const SMALL: usize = 32;
/// The quickest of this many small proposals is taken for the time of a commit.
pub const SMALL_COMMITS: usize = 3;
/// A lane's first so many are never put behind another's.
const FEW: usize = 64;
const LEAST_ROOM: usize = 256;
/// At this pace, refusals take about a tenth of a core.
pub const REFUSAL_EVERY: Duration = Duration::from_micros(125);
/// While the CPU is short, to refuse a command of up to this weight saves little of it. So such a refusal
/// counts as several.
pub const LIGHT_BYTES: usize = 1 << 10;
const LIGHT_REFUSALS: u32 = 8;
const REFUSAL_BURST: Duration = Duration::from_millis(50);
/// Accounts share lanes by a hash that they cannot predict.
const LANES: usize = 1024;

/// Whose a command is. What steers the cluster is nobody's.
#[derive(Clone, Copy, Hash)]
pub enum Asker {
    Account([u8; 4]),
    /// Apart from its checks, so that those do not hold them up. Ids that the replica does not know have
    /// no lane, since anybody can make up as many as they like.
    Settlements(Option<u16>),
}

impl Asker {
    pub fn of(tenant: Tenant) -> Asker {
        Asker::Account(tenant.0)
    }

    pub fn settling(known: Option<ReservationId>) -> Asker {
        Asker::Settlements(known.map(ReservationId::lane))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lane(usize);

/// When the log was first and last seen behind, with no long break between.
struct Spell {
    first: Instant,
    last: Instant,
    first_wait: Duration,
    is_overload: bool,
}

/// What the log is told by the queue for the CPU, which lies ahead of it. Whichever of the two holds a flood
/// back, the other sees little of it. So after an overload of one, the other sheds as soon as it is behind, or
/// the flood would pile up in each by turns.
#[derive(Clone, Copy, Default)]
pub struct Strain {
    /// How long a ready task waits for a core, if that is long or callers wait for their turn.
    pub behind: Option<Duration>,
    /// When it last turned a request away, or heard that the log was overloaded, if that was lately. So an
    /// overload of the log lasts until its commands wait little, and a lull in a flood does not end it.
    pub shed_at: Option<Instant>,
}

pub struct Shedding {
    hasher: Keyed,
    queued: Vec<usize>,
    busy_lanes: usize,
    behind: Option<Spell>,
    /// How many commands the log takes in [`Shedding::wait`], as last seen.
    room: usize,
    has_shed: bool,
    /// The least time between two refusals, on average.
    pub refusal_every: Duration,
    pub strain: Strain,
    refused_until: Option<Instant>,
    /// How long the last small proposals took.
    small_commits: [Duration; SMALL_COMMITS],
}

impl Default for Shedding {
    fn default() -> Shedding {
        Shedding {
            hasher: Keyed::default(),
            queued: vec![0; LANES],
            busy_lanes: 0,
            behind: None,
            room: LEAST_ROOM,
            has_shed: false,
            refusal_every: Duration::ZERO,
            strain: Strain::default(),
            refused_until: None,
            small_commits: [MOST_WAIT; SMALL_COMMITS],
        }
    }
}

impl Shedding {
    pub fn lane(&self, asker: Asker) -> Lane {
        Lane(self.hasher.hash_one(asker) as usize % LANES)
    }

    /// How many commands a proposal should have at most. Whoever comes next waits for those under way,
    /// so they are kept to a part of the wait. A slow disk or link needs each to carry all that it can.
    pub fn proposal_size(&self) -> usize {
        let commits = match self.is_overloaded() {
            true => COMMITS_IN_OVERLOAD,
            false => COMMITS_IN_PROPOSAL,
        };
        let part = (self.commit() * commits).div_duration_f64(LEAST_WAIT);
        match part < 1.0 || self.is_overloaded() && self.wait() == LEAST_WAIT {
            true => ((self.room as f64 * part.clamp(1.0 / 3.0, 1.0)) as usize).max(LEAST_ROOM / 2),
            false => usize::MAX,
        }
    }

    pub fn has_many(&self, Lane(lane): Lane) -> bool {
        self.queued[lane] >= FEW
    }

    /// Whether to turn a decision away from a queue of this `length`.
    pub fn sheds(&mut self, lane: Lane, weight: usize, length: usize, now: Instant) -> bool {
        self.is_overloaded()
            && length >= self.room
            && self.exceeds_share(lane, self.room)
            && self.may_refuse(weight, now)
    }

    /// What is left of a queue that is nearly full is kept for others than a flood, overload or not.
    pub fn floods(&mut self, lane: Lane, length: usize) -> bool {
        let room = match self.is_overloaded() {
            true => self.room.min(length / 2),
            false => length / 2,
        };
        self.exceeds_share(lane, room)
    }

    /// Whether to turn a decision away at the head of the queue. That clears what piled up before
    /// the overload was known for one, which would otherwise keep everyone waiting.
    pub fn sheds_late(&mut self, lane: Lane, waited: Duration) -> bool {
        self.is_overloaded()
            && waited >= SPELL.max(self.wait() * 2)
            && self.exceeds_share(lane, self.room)
    }

    /// Refusals that took all the CPU would leave the log none. The rest of a flood waits behind all others.
    fn may_refuse(&mut self, weight: usize, now: Instant) -> bool {
        let is_light = self.strain.behind.is_some() && weight <= LIGHT_BYTES;
        let every = self.refusal_every * if is_light { LIGHT_REFUSALS } else { 1 };
        let from = self.refused_until.map_or(now, |until| until.max(now));
        let may = from - now < REFUSAL_BURST;
        self.refused_until = Some(from + every * u32::from(may));
        may
    }

    fn is_overloaded(&self) -> bool {
        (self.behind.as_ref()).is_some_and(|spell| spell.is_overload)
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

    /// Gives the last time at which the log was overloaded, if it still is.
    pub fn share(&mut self, strain: Strain) -> Option<Instant> {
        self.strain = strain;
        Some(self.behind.as_ref().filter(|it| it.is_overload)?.last)
    }

    /// Takes note that nothing waits long.
    pub fn kept_up(&mut self, now: Instant) {
        self.behind.take_if(|spell| now - spell.last > SPELL);
    }

    /// The wait that the queue is kept to in an overload.
    fn wait(&self) -> Duration {
        (self.commit() * COMMITS_IN_WAIT).clamp(LEAST_WAIT, MOST_WAIT)
    }

    fn commit(&self) -> Duration {
        self.small_commits.into_iter().fold(MOST_WAIT, Ord::min)
    }

    /// Takes note of how long a proposal took to be applied, with the `commands` in and ahead of it.
    /// One that was quick and not `is_full` shows only that the log takes at least so much.
    pub fn committed(&mut self, commands: usize, took: Duration, is_full: bool) {
        // A disk that turns slow in an overload meets no small proposal, only the least allowed.
        let is_least = self.is_overloaded() && self.room == LEAST_ROOM;
        if commands <= SMALL || is_least && took > self.wait() {
            self.small_commits.rotate_right(1);
            self.small_commits[0] = took;
        }
        // A proposal may have only a third of the room, and must still be able to show more.
        let growth = self.wait().div_duration_f64(took).min(6.0);
        let least = match is_full || took >= self.wait() {
            true => LEAST_ROOM,
            false => self.room,
        };
        self.room = ((commands as f64 * growth) as usize).max(least);
    }

    /// Takes note of a proposal, made when the oldest command had `waited`.
    pub fn proposed(&mut self, waited: Duration, now: Instant) {
        let is_overloaded = self.is_overloaded();
        let is_expected = self.strain.shed_at.is_some_and(|at| now - at < SPELL);
        let margin = MARGIN * u32::from(!is_expected);
        if !std::mem::take(&mut self.has_shed) && waited < self.wait() + margin {
            return self.kept_up(now);
        }
        // A command that was waiting already shows that there was no break. A wait that has fallen
        // shows that the log is catching up.
        self.behind.take_if(|spell| {
            now - spell.last > SPELL + waited || !is_overloaded && waited < spell.first_wait
        });
        let spell = self.behind.get_or_insert(Spell {
            first: now,
            last: now,
            first_wait: waited,
            is_overload: false,
        });
        spell.last = now;
        spell.is_overload |= is_expected || now - spell.first >= SPELL;
    }
}
