//! What holders tell the ledger.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::ledger::{CounterId, Keys, SliceId, Spend, Tenant};

/// All that a node has admitted by itself since its last report. The ledger takes a holder's reports
/// once each and in order, so one that may have been lost is simply sent again.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub number: u64,
    /// The last recall that the node had seen. It spends nothing more of what that asked back.
    pub answers: u64,
    pub admitted: Vec<Admitted>,
    /// The node is no holder yet, and this is the id of its data directory.
    pub joins_as: Option<u64>,
    /// The node will spend nothing more, and gives everything back.
    pub leaves: bool,
    /// Who asked for the first new counter, so that a tenant that holds much gets a name.
    pub grower: Option<Keys>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Admitted {
    pub counter: CounterId,
    /// The stored account whose plan it went by, unless the counter's key names it.
    pub account: Option<Arc<str>>,
    pub tenant: Tenant,
    pub spend: Spend,
}

impl Admitted {
    pub fn weight(&self) -> usize {
        22 + self.counter.key.size() + self.account.as_deref().map_or(0, str::len)
    }
}

impl Report {
    pub fn weight(&self) -> usize {
        24 + self.admitted.iter().map(Admitted::weight).sum::<usize>()
    }
}

/// Format 1's report on one slice. `spent` is a running total, so it may be lost or repeated.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub counter: CounterId,
    pub slice: SliceId,
    pub spent: u64,
    /// The holder will spend no more, and the rest goes back to the window.
    pub hand_back: bool,
}

impl Tally {
    pub fn weight(&self) -> usize {
        24 + self.counter.key.size()
    }
}
