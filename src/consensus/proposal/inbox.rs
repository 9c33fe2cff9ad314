//! Where proposals wait at the leader while the entry before them commits.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::consensus::votes::Votes;
use crate::ledger::{Command, Incarnation, Proposal};

/// A heavier proposal gets an entry to itself.
const MAX_BATCH_BYTES: usize = 1 << 20;
const MAX_INBOX_BYTES: usize = 32 << 20;
const MAX_INBOX_INCARNATIONS: usize = 1024;

pub struct Inbox {
    votes: Votes,
    waiting: Mutex<Waiting>,
    pub arrived: Notify,
}

impl Inbox {
    pub fn new(votes: Votes) -> Inbox {
        Inbox {
            votes,
            waiting: Mutex::default(),
            arrived: Notify::new(),
        }
    }

    /// Takes a proposal for the log, and says whether it did. It is lost if the term ends first.
    pub fn offer(&self, proposal: Arc<Proposal>) -> bool {
        let is_taken = self.votes.own().is_some() && self.waiting.lock().push(proposal);
        self.arrived.notify_one();
        is_taken
    }

    /// As many as one entry holds.
    pub fn take_batch(&self) -> Vec<Proposal> {
        self.waiting.lock().take_batch()
    }

    pub fn clear(&self) {
        *self.waiting.lock() = Waiting::default();
    }
}

#[derive(Default)]
struct Waiting {
    proposals: VecDeque<(Arc<Proposal>, usize)>,
    bytes: usize,
    /// The last sequence taken from each node in this term. The ledger would ignore a copy
    /// anyway, but a slow disk should not have to write it.
    taken: HashMap<Incarnation, u64>,
}

impl Waiting {
    fn push(&mut self, proposal: Arc<Proposal>) -> bool {
        if self.taken.get(&proposal.incarnation) >= Some(&proposal.sequence) {
            return true;
        }
        let weight = proposal.commands.iter().map(Command::weight).sum();
        if self.bytes + weight > MAX_INBOX_BYTES {
            return false;
        }
        if self.taken.len() > MAX_INBOX_INCARNATIONS {
            self.taken.clear();
        }
        self.taken.insert(proposal.incarnation, proposal.sequence);
        self.bytes += weight;
        self.proposals.push_back((proposal, weight));
        true
    }

    fn take_batch(&mut self) -> Vec<Proposal> {
        let (mut proposals, mut bytes) = (Vec::new(), 0);
        while let Some((proposal, weight)) = self
            .proposals
            .pop_front_if(|(_, weight)| bytes == 0 || bytes + *weight <= MAX_BATCH_BYTES)
        {
            bytes += weight;
            proposals.push(Arc::unwrap_or_clone(proposal));
        }
        self.bytes -= bytes;
        proposals
    }
}
