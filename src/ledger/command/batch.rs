//! What a log entry holds, and how each proposal in it is applied at most once.
//!
//! An incarnation (one start of one node) numbers its proposals in order. The ledger applies one only
//! if its number is above all that it has seen from there, and its deadline has not passed. So a copy
//! does nothing, and a proposer that sees a later number applied knows that the earlier ones never
//! will be. Outcomes are not stored or sent: the proposer takes them from its own replica's apply.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Command;
use super::outcome::{Outcome, Place};
use crate::ledger::{Format, Incarnation, Stamp, Time, Zones};

/// One log entry: the proposals that reached the leader while the entry before was committing.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    /// The first batch in a newer format moves the ledger to it. It comes first in every format.
    pub format: Format,
    pub stamp: Stamp,
    /// The sum of cluster time's leaps, less those that were undone. It is a running total, so that
    /// a copy of a batch repeats no leap.
    pub leapt_ms: i64,
    /// The leader's zone rules, if the ledger has none or older ones.
    pub zones: Option<Arc<Zones>>,
    /// The id of the leader's cluster. A restored one has another, and so gives no charge an id that was given before.
    pub cluster: u64,
    /// Frees a bounded number of expired records first. See [`crate::ledger::Ledger::next_due`].
    pub sweep: bool,
    pub proposals: Vec<Proposal>,
}

impl Batch {
    pub fn commands(&self) -> impl Iterator<Item = &Command> {
        let all = self.proposals.iter().flat_map(|it| &it.commands);
        all.map(Command::bare)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Proposal {
    pub incarnation: Incarnation,
    /// Counts from 1.
    pub sequence: u64,
    /// Must not be earlier than the deadline of a lower `sequence`, unless a leap was undone since:
    /// the ledger forgets an incarnation once its last deadline has passed.
    pub deadline: Time,
    pub commands: Vec<Command>,
}

/// The fate of one of this node's proposals. No lower `sequence` can be applied after it.
#[derive(Debug)]
pub struct Answer {
    pub sequence: u64,
    /// One for each command, or `None` if the deadline had passed and nothing was done.
    pub outcomes: Option<Vec<Executed>>,
}

#[derive(Debug)]
pub struct Executed {
    pub outcome: Outcome,
    pub place: Place,
    /// Holders may go by what was before it until they have answered a recall.
    pub has_recalled: bool,
}

/// The last proposal seen from each incarnation that may still have one under way.
#[derive(Debug, Default)]
pub struct Watermarks(pub BTreeMap<Incarnation, (u64, Time)>);

impl Watermarks {
    /// Records the proposal, unless it or a later one was seen before.
    pub fn advance(&mut self, proposal: &Proposal) -> bool {
        let mark = self.0.entry(proposal.incarnation).or_default();
        let is_new = proposal.sequence > mark.0;
        if is_new {
            *mark = (proposal.sequence, proposal.deadline.max(mark.1));
        }
        is_new
    }

    pub fn forget_before(&mut self, now: Time) {
        self.0.retain(|_, (_, deadline)| *deadline >= now);
    }
}
