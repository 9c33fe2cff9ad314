//! The commands that are in no proposal, with their weight and their lanes kept in step.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound::{Excluded, Unbounded};

use tokio::sync::oneshot;

use super::shedding::{Asker, Lane, Shedding};
use crate::consensus::Unavailable;
use crate::env::clock::Instant;
use crate::ledger::{Command, Executed};

pub const MAX_QUEUED_COMMANDS: usize = 32_768;
const MAX_QUEUED_BYTES: usize = 32 << 20;
/// A heavier command travels alone.
pub const MAX_PROPOSAL_BYTES: usize = 256 << 10;
/// Leaves room for the rest of a frame or a log entry.
const MAX_COMMAND_BYTES: usize = crate::ledger::codec::MAX_BYTES / 2;

pub type Proposed = Result<Executed, Unavailable>;

pub struct Caller {
    pub lane: Option<Lane>,
    pub asked: Instant,
    pub deadline: Instant,
    /// `None` once the caller has been answered.
    pub reply: Option<oneshot::Sender<Proposed>>,
}

impl Caller {
    pub fn answer(&mut self, reply: Proposed) {
        if let Some(sender) = self.reply.take() {
            sender.send(reply).ok();
        }
    }

    /// Says whether the caller still waits. If it is too late for that, it is told `why`.
    pub fn waits(&mut self, now: Instant, why: Unavailable) -> bool {
        if self.deadline <= now {
            self.answer(Err(why));
        }
        self.reply.as_ref().is_some_and(|reply| !reply.is_closed())
    }
}

pub struct Queued {
    pub command: Command,
    pub weight: usize,
    pub caller: Caller,
}

impl Queued {
    fn new(command: Command, caller: Caller) -> Queued {
        Queued {
            weight: command.weight(),
            command,
            caller,
        }
    }

    /// A settlement finishes work, and is turned away only from a queue that is nearly full.
    fn lane_to_shed(&self) -> Option<Lane> {
        (self.caller.lane).filter(|_| matches!(self.command, Command::Decide(_)))
    }
}

#[derive(Default)]
pub struct Queue {
    /// Other nodes wait for these, so they go first. Their sender bounds them, so they starve nothing.
    reports: VecDeque<Queued>,
    items: VecDeque<Queued>,
    /// Of the lanes that had many waiting in a long queue. These go last, and take turns. None is empty.
    crowd: BTreeMap<Lane, VecDeque<Queued>>,
    last_turn: Option<Lane>,
    length: usize,
    bytes: usize,
    pub shedding: Shedding,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.length
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn lane(&self, asker: Option<Asker>) -> Option<Lane> {
        asker.map(|it| self.shedding.lane(it))
    }

    pub fn head_asked(&self) -> Option<Instant> {
        let lines = self.crowd.values().chain([&self.items]);
        lines.filter_map(|it| Some(it.front()?.caller.asked)).min()
    }

    pub fn push(&mut self, command: Command, caller: Caller) -> Result<(), Unavailable> {
        let (lane, now, length) = (caller.lane, caller.asked, self.length);
        let queued = Queued::new(command, caller);
        let bytes = self.bytes + queued.weight;
        let exceeds = |sixteenths| {
            length >= MAX_QUEUED_COMMANDS / 16 * sixteenths
                || bytes > MAX_QUEUED_BYTES / 16 * sixteenths
        };
        // The last sixteenth is for what steers the cluster.
        if exceeds(if lane.is_some() { 15 } else { 16 })
            || queued.weight > MAX_COMMAND_BYTES
            || lane.is_some_and(|lane| exceeds(12) && self.shedding.floods(lane, length))
            || (queued.lane_to_shed())
                .is_some_and(|lane| self.shedding.sheds(lane, queued.weight, length, now))
        {
            return Err(Unavailable::Overloaded);
        }
        let is_long = length >= self.shedding.proposal_size() || self.bytes >= MAX_PROPOSAL_BYTES;
        // One that passed its own lane's earlier commands would be out of order.
        let crowding =
            lane.filter(|it| self.crowd.contains_key(it) || is_long && self.shedding.has_many(*it));
        self.enter(&queued, crowding).push_back(queued);
        Ok(())
    }

    /// Takes back, at the head, a command that was let in before.
    pub fn put_back(&mut self, command: Command, caller: Caller) {
        let queued = Queued::new(command, caller);
        self.enter(&queued, None).push_front(queued);
    }

    /// The first command, if its weight `fits`. One that is shed for being late comes answered.
    pub fn pop_if(&mut self, now: Instant, fits: impl FnOnce(usize) -> bool) -> Option<Queued> {
        let fits = |next: &mut Queued| fits(next.weight);
        let mut queued = if !self.reports.is_empty() {
            self.reports.pop_front_if(fits)?
        } else if !self.items.is_empty() {
            self.items.pop_front_if(fits)?
        } else {
            self.pop_crowd_if(fits)?
        };
        (self.length, self.bytes) = (self.length - 1, self.bytes - queued.weight);
        self.shedding.leave(queued.caller.lane);
        let waited = now - queued.caller.asked;
        if (queued.lane_to_shed()).is_some_and(|lane| self.shedding.sheds_late(lane, waited)) {
            queued.caller.answer(Err(Unavailable::Overloaded));
        }
        Some(queued)
    }

    fn pop_crowd_if(&mut self, fits: impl FnOnce(&mut Queued) -> bool) -> Option<Queued> {
        let later = self
            .crowd
            .range((self.last_turn.map_or(Unbounded, Excluded), Unbounded));
        let lane = *later.chain(&self.crowd).next()?.0;
        let line = self.crowd.get_mut(&lane)?;
        let queued = line.pop_front_if(fits)?;
        if line.is_empty() {
            self.crowd.remove(&lane);
        }
        self.last_turn = Some(lane);
        Some(queued)
    }

    pub fn retain(&mut self, mut stays: impl FnMut(&mut Caller) -> bool) {
        let mut keeps = |queued: &mut Queued| {
            let stays = stays(&mut queued.caller);
            if !stays {
                (self.length, self.bytes) = (self.length - 1, self.bytes - queued.weight);
                self.shedding.leave(queued.caller.lane);
            }
            stays
        };
        self.reports.retain_mut(&mut keeps);
        self.items.retain_mut(&mut keeps);
        self.crowd.retain(|_, line| {
            line.retain_mut(&mut keeps);
            !line.is_empty()
        });
    }

    /// Counts it in, and gives the line that it belongs in.
    fn enter(&mut self, queued: &Queued, crowding: Option<Lane>) -> &mut VecDeque<Queued> {
        (self.length, self.bytes) = (self.length + 1, self.bytes + queued.weight);
        self.shedding.enter(queued.caller.lane);
        match (&queued.command, crowding) {
            (Command::Report(_), _) => &mut self.reports,
            (_, Some(lane)) => self.crowd.entry(lane).or_default(),
            _ => &mut self.items,
        }
    }
}
