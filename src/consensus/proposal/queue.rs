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

impl Queued {
    fn is_report(&self) -> bool {
        matches!(self.command, Command::Report(_))
    }
}

#[derive(Default)]
pub struct Queue {
    items: VecDeque<Queued>,
    bytes: usize,
    reports: usize,
    pub shedding: Shedding,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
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
        // Other nodes wait for a report, so it passes all but the reports before it. Their sender
        // bounds them, so they cannot starve the decisions.
        let is_first =
            |items: &VecDeque<Queued>| items.iter().take(self.reports).all(Queued::is_report);
        let place = match queued.is_report() && is_first(&self.items) {
            true => self.reports,
            false => length,
        };
        self.enter(&queued);
        self.items.insert(place, queued);
        Ok(())
    }

    /// Takes back, at the head, a command that was let in before.
    pub fn put_back(&mut self, command: Command, caller: Caller) {
        let queued = self.measure(command, caller);
        self.enter(&queued);
        self.items.push_front(queued);
    }

    /// The first command, if its weight `fits`. One that is shed for being late comes answered.
    pub fn pop_if(&mut self, now: Instant, fits: impl FnOnce(usize) -> bool) -> Option<Queued> {
        let mut queued = self.items.pop_front_if(|next| fits(next.weight))?;
        self.bytes -= queued.weight;
        self.reports -= usize::from(queued.is_report());
        self.shedding.leave(queued.lane);
        let waited = now - queued.caller.asked;
        if (queued.lane).is_some_and(|lane| self.shedding.sheds_late(lane, waited)) {
            queued.caller.answer(Err(Unavailable::Overloaded));
        }
        Some(queued)
    }

    pub fn retain(&mut self, mut stays: impl FnMut(&mut Caller) -> bool) {
        self.items.retain_mut(|queued| {
            let stays = stays(&mut queued.caller);
            if !stays {
                self.bytes -= queued.weight;
                self.reports -= usize::from(queued.is_report());
                self.shedding.leave(queued.lane);
            }
            stays
        });
    }

    fn measure(&self, command: Command, caller: Caller) -> Queued {
        Queued {
            weight: command.weight(),
            lane: self.shedding.lane(&command),
            command,
            caller,
        }
    }

    fn enter(&mut self, queued: &Queued) {
        self.bytes += queued.weight;
        self.reports += usize::from(queued.is_report());
        self.shedding.enter(queued.lane);
    }
}
