//! The commands that are in no proposal, with their weight and their lanes kept in step.

use std::collections::VecDeque;

use tokio::sync::oneshot;

use super::shedding::{Lane, Shedding};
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
    lane: Option<Lane>,
    is_crowding: bool,
    pub caller: Caller,
}

impl Queued {
    /// A settlement finishes work, and is never shed.
    fn lane_to_shed(&self) -> Option<Lane> {
        self.lane
            .filter(|_| matches!(self.command, Command::Decide(_)))
    }
}

#[derive(Default)]
pub struct Queue {
    /// Other nodes wait for these, so they go first. Their sender bounds them, so they starve nothing.
    reports: VecDeque<Queued>,
    items: VecDeque<Queued>,
    /// Of the lanes that had many waiting in a long queue. These go last.
    crowd: VecDeque<Queued>,
    bytes: usize,
    pub shedding: Shedding,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.reports.len() + self.items.len() + self.crowd.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn head_asked(&self) -> Option<Instant> {
        let heads = self.items.front().into_iter().chain(self.crowd.front());
        heads.map(|queued| queued.caller.asked).min()
    }

    pub fn push(&mut self, command: Command, caller: Caller) -> Result<(), Unavailable> {
        let (mut queued, length) = (self.measure(command, caller), self.len());
        let is_nearly_full =
            length >= MAX_QUEUED_COMMANDS / 4 * 3 || self.bytes >= MAX_QUEUED_BYTES / 4 * 3;
        if length >= MAX_QUEUED_COMMANDS
            || self.bytes + queued.weight > MAX_QUEUED_BYTES
            || queued.weight > MAX_COMMAND_BYTES
            || (queued.lane_to_shed()).is_some_and(|lane| {
                self.shedding
                    .sheds(lane, length, is_nearly_full, queued.caller.asked)
            })
        {
            return Err(Unavailable::Overloaded);
        }
        let is_long = length >= self.shedding.proposal_size() || self.bytes >= MAX_PROPOSAL_BYTES;
        queued.is_crowding = (queued.lane).is_some_and(|it| self.shedding.is_crowding(it, is_long));
        self.enter(&queued).push_back(queued);
        Ok(())
    }

    /// Takes back, at the head, a command that was let in before.
    pub fn put_back(&mut self, command: Command, caller: Caller) {
        let queued = self.measure(command, caller);
        self.enter(&queued).push_front(queued);
    }

    /// The first command, if its weight `fits`. One that is shed for being late comes answered.
    pub fn pop_if(&mut self, now: Instant, fits: impl FnOnce(usize) -> bool) -> Option<Queued> {
        let lines = [&mut self.reports, &mut self.items, &mut self.crowd];
        let line = lines.into_iter().find(|line| !line.is_empty())?;
        let mut queued = line.pop_front_if(|next| fits(next.weight))?;
        self.bytes -= queued.weight;
        self.shedding.leave(queued.lane, queued.is_crowding);
        let waited = now - queued.caller.asked;
        if (queued.lane_to_shed()).is_some_and(|lane| self.shedding.sheds_late(lane, waited)) {
            queued.caller.answer(Err(Unavailable::Overloaded));
        }
        Some(queued)
    }

    pub fn retain(&mut self, mut stays: impl FnMut(&mut Caller) -> bool) {
        let mut keeps = |queued: &mut Queued| {
            let stays = stays(&mut queued.caller);
            if !stays {
                self.bytes -= queued.weight;
                self.shedding.leave(queued.lane, queued.is_crowding);
            }
            stays
        };
        self.reports.retain_mut(&mut keeps);
        self.items.retain_mut(&mut keeps);
        self.crowd.retain_mut(keeps);
    }

    fn measure(&self, command: Command, caller: Caller) -> Queued {
        Queued {
            weight: command.weight(),
            lane: self.shedding.lane(&command),
            is_crowding: false,
            command,
            caller,
        }
    }

    /// Counts it in, and gives the line that it belongs in.
    fn enter(&mut self, queued: &Queued) -> &mut VecDeque<Queued> {
        self.bytes += queued.weight;
        self.shedding.enter(queued.lane, queued.is_crowding);
        match queued.command {
            Command::Report(_) => &mut self.reports,
            _ if queued.is_crowding => &mut self.crowd,
            _ => &mut self.items,
        }
    }
}
