//! The bookkeeping that gets each of this node's commands applied at most once. It does no I/O and
//! reads no clock.
//!
//! Commands wait in a queue, and leave it in numbered proposals that may be sent any number of
//! times. A command joins a second proposal only once the ledger has shown that its first will
//! never be applied. So one that is in the queue is surely not applied, and any other may be.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::oneshot;

use super::queue::{Caller, MAX_PROPOSAL_BYTES, Proposed, Queue};
use super::shedding::{Asker, REFUSAL_EVERY, SMALL_COMMITS, Strain};
use crate::consensus::Unavailable;
use crate::env::clock::Instant;
use crate::env::landmark;
use crate::ledger::{Answer, Command, Incarnation, Proposal, Time};

/// With few under way, the queue fills while they commit, and proposals grow with the load.
const MAX_PENDING: usize = 2;
const MAX_PROPOSAL_COMMANDS: usize = 2048;

// Every pending proposal may span the same change of leader, which says nothing of the disk.
const _: () = assert!(SMALL_COMMITS > MAX_PENDING);

pub type Receipt = oneshot::Receiver<Proposed>;

struct Pending {
    proposal: Arc<Proposal>,
    made: Instant,
    /// The commands that were under way then.
    ahead: usize,
    /// It left commands in the queue.
    is_full: bool,
    /// One for each command.
    callers: Vec<Caller>,
}

pub struct Proposer {
    incarnation: Incarnation,
    queue: Queue,
    /// In order of sequence.
    pending: VecDeque<Pending>,
    last_sequence: u64,
    last_deadline: Time,
}

impl Proposer {
    pub fn new(incarnation: Incarnation) -> Proposer {
        Proposer {
            incarnation,
            queue: Queue::default(),
            pending: VecDeque::new(),
            last_sequence: 0,
            last_deadline: Time(0),
        }
    }

    pub fn push(
        &mut self,
        command: Command,
        asker: Option<Asker>,
        now: Instant,
        deadline: Instant,
    ) -> Result<Receipt, Unavailable> {
        let (reply, receipt) = oneshot::channel();
        let caller = Caller {
            lane: self.queue.lane(asker),
            asked: now,
            deadline,
            reply: Some(reply),
        };
        self.queue.push(command, caller)?;
        Ok(receipt)
    }

    /// Bounds its refusals to what so many cores can spare.
    pub fn run_on(&mut self, cores: u32) {
        self.queue.shedding.refusal_every = REFUSAL_EVERY / cores;
    }

    pub fn share_strain(&mut self, strain: Strain) -> Option<Instant> {
        self.queue.shedding.share(strain)
    }

    pub fn strain(&self) -> Strain {
        self.queue.shedding.strain
    }

    pub fn can_propose(&self) -> bool {
        !self.queue.is_empty() && self.pending.len() < MAX_PENDING
    }

    pub fn has_pending_after(&self, sequence: u64) -> bool {
        (self.pending.back()).is_some_and(|last| last.proposal.sequence > sequence)
    }

    /// The first pending proposal after `sequence`, or else a new one. `time` is cluster time `now`.
    pub fn next_after(&mut self, sequence: u64, now: Instant, time: Time) -> Option<Arc<Proposal>> {
        let mut pending = self.pending.iter().map(|pending| &pending.proposal);
        match pending.find(|proposal| proposal.sequence > sequence) {
            Some(proposal) => Some(proposal.clone()),
            None if self.can_propose() => self.propose(now, time),
            None => None,
        }
    }

    fn propose(&mut self, now: Instant, time: Time) -> Option<Arc<Proposal>> {
        let most = MAX_PROPOSAL_COMMANDS.min(self.queue.shedding.proposal_size());
        let size = self.queue.len().min(most);
        let (mut commands, mut callers) = (Vec::with_capacity(size), Vec::with_capacity(size));
        let mut bytes = 0;
        while commands.len() < size
            && let Some(mut queued) = self.queue.pop_if(now, |weight| {
                bytes == 0 || bytes + weight <= MAX_PROPOSAL_BYTES
            })
        {
            if queued.caller.waits(now, Unavailable::Overloaded) {
                bytes += queued.weight;
                commands.push(queued.command);
                callers.push(queued.caller);
            }
        }
        let asked = callers.iter().map(|caller| caller.asked).min()?;
        // A heavy report passes the queue alone, and its short wait says nothing of the rest.
        let passed = self.queue.head_asked().unwrap_or(asked);
        self.queue.shedding.proposed(now - asked.min(passed), now);
        let patience = callers.iter().map(|caller| caller.deadline - now).max()?;
        self.last_sequence += 1;
        self.last_deadline = time
            .plus(patience.as_millis() as u64)
            .max(self.last_deadline);
        let proposal = Arc::new(Proposal {
            incarnation: self.incarnation,
            sequence: self.last_sequence,
            deadline: self.last_deadline,
            commands,
        });
        self.pending.push_back(Pending {
            proposal: proposal.clone(),
            made: now,
            ahead: self.pending.iter().map(|it| it.callers.len()).sum(),
            is_full: !self.queue.is_empty(),
            callers,
        });
        Some(proposal)
    }

    /// Takes an answer from this node's own apply. They must come in the order of the log.
    pub fn settle(&mut self, mut answer: Answer, now: Instant) {
        let mut passed_over = Vec::new();
        while let Some(mut pending) = self
            .pending
            .pop_front_if(|pending| pending.proposal.sequence <= answer.sequence)
        {
            let is_answered = pending.proposal.sequence == answer.sequence;
            match answer.outcomes.take_if(|_| is_answered) {
                Some(outcomes) => {
                    let (commands, took) = (pending.ahead + outcomes.len(), now - pending.made);
                    (self.queue.shedding).committed(commands, took, pending.is_full);
                    let answers = pending.callers.iter_mut().zip(outcomes);
                    answers.for_each(|(caller, decided)| caller.answer(Ok(decided)));
                }
                None => passed_over.push(pending),
            }
        }
        for Pending {
            proposal, callers, ..
        } in passed_over.into_iter().rev()
        {
            landmark::reached(landmark::PROPOSAL_PASSED_OVER);
            let commands = Arc::unwrap_or_clone(proposal).commands;
            for (command, caller) in commands.into_iter().zip(callers).rev() {
                self.queue.put_back(command, caller);
            }
        }
    }

    /// Answers the callers whose time is up, and forgets what nobody waits for. There is a quorum, so
    /// one that is still in the queue has met more work than the log takes.
    pub fn expire(&mut self, now: Instant) {
        if self.queue.is_empty() && self.pending.is_empty() {
            self.queue.shedding.kept_up(now);
        }
        (self.queue).retain(|caller| caller.waits(now, Unavailable::Overloaded));
        self.pending.retain_mut(|pending| {
            let callers = pending.callers.iter_mut();
            callers.fold(false, |any, caller| {
                caller.waits(now, Unavailable::Unknown) | any
            })
        });
    }

    /// Gives up on the proposals under way, whose answers may have been skipped.
    pub fn fail_pending(&mut self) {
        for mut caller in self.pending.drain(..).flat_map(|pending| pending.callers) {
            caller.answer(Err(Unavailable::Unknown));
        }
    }

    /// Lets the next proposal have an earlier deadline than the last.
    pub fn forget_deadline(&mut self) {
        self.last_deadline = Time(0);
    }

    pub fn fail_all(&mut self) {
        self.fail_pending();
        self.queue.retain(|caller| {
            caller.answer(Err(Unavailable::NoQuorum));
            false
        });
    }
}

#[cfg(test)]
mod tests;
