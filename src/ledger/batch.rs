//! What a log entry holds, and how each proposal in it is applied at most once.
//!
//! A process numbers its proposals in order. The ledger applies one only if its number is above
//! every number seen from that process, and its deadline has not passed. So a copy does nothing,
//! and a proposer that sees a later number applied knows that the earlier ones never will be.
//! Outcomes are not stored or sent: the proposer takes them from its own replica's apply.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Command, Outcome, Recall, Stamp, Time, codec};

/// One start of one node, drawn at random. Slices and proposals belong to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ProcessId(pub u64);

/// One log entry: the proposals that reached the leader while the entry before was committing.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    pub stamp: Stamp,
    /// Frees a bounded number of expired records first. See [`super::Ledger::next_due`].
    pub sweep: bool,
    pub proposals: Vec<Proposal>,
}

impl Batch {
    /// The format goes inside, because nodes of other versions store and pass these bytes on.
    pub fn encode(&self) -> Vec<u8> {
        codec::encode(&(codec::FORMAT, self))
    }

    pub fn decode(mut bytes: &[u8]) -> Result<Batch, codec::Error> {
        codec::take_format(&mut bytes)?;
        codec::decode(bytes)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Proposal {
    pub process: ProcessId,
    /// Counts from 1.
    pub sequence: u64,
    /// Must never be earlier than the deadline of a lower `sequence`: the ledger forgets a process
    /// once its last deadline has passed.
    pub deadline: Time,
    pub commands: Vec<Command>,
}

/// What applying a batch means for the process that applied it.
#[derive(Debug, Default)]
pub struct Applied {
    pub answers: Vec<Answer>,
    pub recalls: Vec<Recall>,
}

/// The fate of one of this process's proposals. No lower `sequence` can be applied after it.
#[derive(Debug)]
pub struct Answer {
    pub sequence: u64,
    /// One for each command, or `None` if the deadline had passed and nothing was done.
    pub outcomes: Option<Vec<Decided>>,
}

#[derive(Debug)]
pub struct Decided {
    pub outcome: Outcome,
    pub place: Place,
}

/// Where and when in the log a command was decided.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Place {
    pub index: u64,
    pub offset: u32,
    pub at: Time,
}

/// The last proposal seen from each process that may still have one under way.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Watermarks(BTreeMap<ProcessId, (u64, Time)>);

impl Watermarks {
    /// Records the proposal, unless it or a later one was seen before.
    pub fn advance(&mut self, proposal: &Proposal) -> bool {
        let mark = self.0.entry(proposal.process).or_default();
        let is_new = proposal.sequence > mark.0;
        if is_new {
            *mark = (proposal.sequence, proposal.deadline);
        }
        is_new
    }

    pub fn forget_before(&mut self, now: Time) {
        self.0.retain(|_, (_, deadline)| *deadline >= now);
    }
}
