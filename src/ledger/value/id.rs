//! What the ledger's things are known by.

use serde::{Deserialize, Serialize};

use super::key::Key;
use super::tenant::Tenant;

/// One start of one node, drawn at random. Shares and proposals belong to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Incarnation(pub u64);

/// One limit's table of counters. Never used twice in one cluster.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableId(pub u64);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CounterId {
    pub table: TableId,
    pub key: Key,
}

/// Of a slice in format 1. Never used twice in one cluster.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SliceId(pub u64);

/// Drawn by the node that asks: a time, 64 random bits, and then 16 that follow from its tenant.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ReservationId(pub u64, pub u64);

impl ReservationId {
    pub fn new(drawn: (u64, u64), tenant: Tenant) -> ReservationId {
        let [first, second, ..] = tenant.0;
        ReservationId(
            drawn.0,
            drawn.1 << 16 | u64::from(u16::from_le_bytes([first, second])),
        )
    }

    /// The same for all of one account's reservations, so that a queue can be fair to their settlements.
    pub fn lane(self) -> u16 {
        self.1 as u16
    }
}

pub type Digest = [u8; 16];
