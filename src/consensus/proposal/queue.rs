//! The commands that are in no proposal, with their weight and their lanes kept in step.

use std::collections::VecDeque;

use tokio::sync::oneshot;

use super::shedding::{Lane, Shedding};
use crate::consensus::Unavailable;
use crate::env::clock::Instant;
use crate::ledger::{Command, Executed};

pub const MAX_QUEUED_COMMANDS: usize = 32_768;
const MAX_QUEUED_BYTES: usize = 32 << 20;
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
    pub caller: Caller,
}

#[derive(Default)]
pub struct Queue {
    /// Other nodes wait for these, so they go first. Their sender bounds them, so they starve nothing.
    reports: VecDeque<Queued>,
    items: VecDeque<Queued>,
    bytes: usize,
    pub shedding: Shedding,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.reports.len() + self.items.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn head_asked(&self) -> Option<Instant> {
        self.items.front().map(|queued| queued.caller.asked)
    }

    pub fn push(&mut self, command: Command, caller: Caller) -> Result<(), Unavailable> {
        let (queued, length) = (self.measure(command, caller), self.len());
        let is_nearly_full =
            length >= MAX_QUEUED_COMMANDS / 4 * 3 || self.bytes >= MAX_QUEUED_BYTES / 4 * 3;
        if length >= MAX_QUEUED_COMMANDS
            || self.bytes + queued.weight > MAX_QUEUED_BYTES
            || queued.weight > MAX_COMMAND_BYTES
            || (queued.lane).is_some_and(|lane| self.shedding.sheds(lane, length, is_nearly_full))
        {
            return Err(Unavailable::Overloaded);
        }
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
        let line = match self.reports.is_empty() {
            true => &mut self.items,
            false => &mut self.reports,
        };
        let mut queued = line.pop_front_if(|next| fits(next.weight))?;
        self.bytes -= queued.weight;
        self.shedding.leave(queued.lane);
        let waited = now - queued.caller.asked;
        if (queued.lane).is_some_and(|lane| self.shedding.sheds_late(lane, waited)) {
            queued.caller.answer(Err(Unavailable::Overloaded));
        }
        Some(queued)
    }

    pub fn retain(&mut self, mut stays: impl FnMut(&mut Caller) -> bool) {
        let mut keeps = |queued: &mut Queued| {
            let stays = stays(&mut queued.caller);
            if !stays {
                self.bytes -= queued.weight;
                self.shedding.leave(queued.lane);
            }
            stays
        };
        self.reports.retain_mut(&mut keeps);
        self.items.retain_mut(keeps);
    }

    fn measure(&self, command: Command, caller: Caller) -> Queued {
        Queued {
            weight: command.weight(),
            lane: self.shedding.lane(&command),
            command,
            caller,
        }
    }

    /// Counts it in, and gives the line that it belongs in.
    fn enter(&mut self, queued: &Queued) -> &mut VecDeque<Queued> {
        self.bytes += queued.weight;
        self.shedding.enter(queued.lane);
        match queued.command {
            Command::Report(_) => &mut self.reports,
            _ => &mut self.items,
        }
    }
}
