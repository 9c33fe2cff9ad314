//! Formats: the versions of what is stored and sent, and of what applying it computes.
//!
//! The active format is ledger state. It moves with the first entry that is written in a newer one,
//! which the leader does once every member has a build that knows it. Until then entries, proposals
//! and checkpoints are encoded as the older build encodes them, and applied by its rules, so an old
//! log replays to the state that its callers were told.
//!
//! The live types are those of the newest format. Each earlier one has a folder here with its frozen
//! types, and the ledger asks [`Format`] wherever a rule has changed since.

mod twin;
pub mod v1;

use std::fmt;

use serde::{Deserialize, Serialize};

use super::codec::{self, Error};
use crate::policy::{Kind, Policy, Quota};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Format(pub u32);

impl Format {
    pub const ONE: Format = Format(1);
    pub const TWO: Format = Format(2);
    pub const NEWEST: Format = Format::TWO;

    pub fn is_known(self) -> bool {
        (Format::ONE..=Format::NEWEST).contains(&self)
    }

    /// The format that an entry, or the first chunk of a checkpoint, begins with.
    pub fn of(mut bytes: &[u8]) -> Result<Format, Error> {
        Format::take(&mut bytes)
    }

    pub(super) fn take(bytes: &mut &[u8]) -> Result<Format, Error> {
        let format: Format = codec::take(bytes)?;
        match format.is_known() {
            true => Ok(format),
            false => Err(Error::Format(format.0)),
        }
    }

    /// The oldest format whose builds all read this policy.
    pub fn needed_by(policy: &Policy) -> Format {
        let has_history = |kind: &Kind| matches!(kind, Kind::Quota(it) if it.history.is_some());
        match policy.limits.iter().any(|limit| has_history(&limit.kind)) {
            true => Format::TWO,
            false => Format::ONE,
        }
    }
}

/// The rules that have changed, each with what held before.
impl Format {
    /// Before: only if the policy said so.
    pub fn records_overage(self, quota: &Quota) -> bool {
        quota
            .record_overage
            .unwrap_or(self.records_overage_by_default())
    }

    pub fn records_overage_by_default(self) -> bool {
        self >= Format::TWO
    }

    /// No rate refuses a confirm, any expired reservation takes one for an hour, a refused one still
    /// costs its estimate, and an estimate of 0 needs room. Before, such work went uncharged.
    pub fn charges_all_work(self) -> bool {
        self >= Format::TWO
    }

    /// Before: a rate of units kept what was released or expired, and counted a repeat again. The
    /// key of a top-up or a refund lasted a day.
    pub fn charges_only_work(self) -> bool {
        self >= Format::TWO
    }

    /// Nothing replaces a window whose slices may still be spent. Before, a cost of 0 did.
    pub(super) fn guards_lent_windows(self) -> bool {
        self >= Format::TWO
    }

    /// Before: any success cleared the strikes, also those against an address.
    pub(super) fn keeps_strangers_strikes(self) -> bool {
        self >= Format::TWO
    }

    /// Events, and the wait for a quota, go by confirmed units. Before, reserved ones counted alike.
    pub(super) fn goes_by_confirmed(self) -> bool {
        self >= Format::TWO
    }

    /// History reaches back by time, and a counter knows its account. Before, it had 13 periods.
    pub(super) fn keeps_whole_history(self) -> bool {
        self >= Format::TWO
    }

    /// Open windows and periods follow an edit, and one that would harm accounts or counts is
    /// refused. Before, they kept their ends, which only an account's calendar moved, and only on.
    pub(super) fn follows_edits(self) -> bool {
        self >= Format::TWO
    }

    /// Before: cluster time never went back.
    pub fn undoes_leaps(self) -> bool {
        self >= Format::TWO
    }
}

/// An empty log is of format 1, since a build that knows no other may have begun it.
impl Default for Format {
    fn default() -> Format {
        Format::ONE
    }
}

impl fmt::Display for Format {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
