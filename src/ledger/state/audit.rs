//! A line of the audit trail: one change that was not a decision.
//!
//! The trail is a second run of the journal's segments, with numbers and bounds of its own. So it is
//! stored, mended and backed up as charges are, and no flood of those pushes it out.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::journal::Manifest;
use crate::ledger::{
    Account, Action, Ban, Digest, Grant, IssuedToken, Keys, Line, MemberChange, Members, Override,
    PolicySettings, Time,
};
use crate::policy::{ACCOUNT_KEY, Journal};

pub const KEEP_MS: u64 = 400 * 24 * 3_600_000;
const MAX_BYTES: u64 = 1 << 30;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub action: Action,
    pub at: Time,
    /// The token's name.
    pub by: Arc<str>,
    /// The keyed hash of the account that it is about, which an erasure leaves.
    pub subject: Option<Digest>,
    /// Of a limit, a token or a member.
    pub name: Arc<str>,
    pub keys: Keys,
    /// The names of the keys that were sealed when it was made.
    pub credentials: Box<[Box<str>]>,
    /// Before and after.
    pub values: [Option<Value>; 2],
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Value {
    Policy {
        version: u64,
        hash: [u8; 32],
        /// Those that differ, or `None` if they are too many.
        settings: Option<PolicySettings>,
    },
    Account(Arc<Account>),
    Counter {
        limit: Option<u64>,
        used: u64,
        /// Afterwards: what was moved, and a time in the period of a refund that named one.
        moved: Option<(u64, Option<Time>)>,
    },
    Override(Override),
    Grant(Grant),
    Token(Arc<IssuedToken>),
    Ban(Ban),
    Members(Members),
    /// It would not fit a block.
    TooLarge,
}

impl Change {
    pub fn is_erased(&self) -> bool {
        self.subject.is_some() && self.account().is_none()
    }
}

impl Line for Change {
    fn at(&self) -> Time {
        self.at
    }

    fn account(&self) -> Option<&str> {
        self.keys.get(ACCOUNT_KEY)
    }

    fn erase(&mut self) {
        (self.name, self.keys, self.credentials, self.values) = Default::default();
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Trail {
    pub manifest: Manifest,
    /// The changes of members that have yet to be concluded, each with when it was begun.
    pub intended: Vec<(Time, MemberChange)>,
}

impl Default for Trail {
    fn default() -> Trail {
        Trail {
            manifest: Manifest::of_audit(),
            intended: Vec::new(),
        }
    }
}

impl Trail {
    /// It is kept for no shorter than charges are, and also when those are not.
    pub fn settings(charges: Journal) -> Journal {
        Journal {
            is_enabled: true,
            keep_ms: charges.keep_ms.max(KEEP_MS),
            max_bytes: MAX_BYTES,
        }
    }
}
