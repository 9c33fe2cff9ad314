//! Why a call has no answer. A limit's refusal is an answer, and so not among these.

use std::fmt;

use crate::consensus::{MemberStatus, Unavailable};
use crate::ledger::{Format, Place, Rejection};
use crate::policy::Problems;

#[derive(Debug)]
pub enum Error {
    /// The message names the field.
    Invalid(String),
    NoRoute(String),
    MissingKey(String),
    /// With none, all of a gateway's requests would pass unmatched.
    NoPolicy,
    /// A call in a batch would have to queue for room.
    WouldWait,
    /// No operation takes a gateway's request.
    Unmatched {
        is_refused: bool,
    },
    UnknownAccount,
    UnknownOverride,
    UnknownVersion,
    /// The policy is at this version, which is none of those that the caller expects.
    PolicyChanged(u64),
    /// The caller's token does not allow it, and the message says why.
    Forbidden(String),
    ForeignCursor,
    /// The message says from when the journal is whole.
    JournalTrimmed(String),
    /// No member has the charges up to this place.
    ChargesLost(Cursor),
    JournalUnavailable,
    BadPolicy(Problems),
    /// With a place if the ledger, and not this node, rejected it.
    Rejected(Rejection, Option<Place>),
    /// What it names needs a newer format than the cluster is at.
    UpgradePending(&'static str, Pending),
    /// The same, where the members cannot be asked yet. No front end sees it.
    NeedsMetering(&'static str),
    /// The ledger rejected it, and in a newer format would not have.
    RejectedUntil(Rejection, Place, Pending),
    Unavailable(Unavailable),
    ShuttingDown,
}

impl From<Rejection> for Error {
    fn from(rejection: Rejection) -> Error {
        Error::Rejected(rejection, None)
    }
}

impl From<Unavailable> for Error {
    fn from(unavailable: Unavailable) -> Error {
        Error::Unavailable(unavailable)
    }
}

/// A place in the journal: after the charge with this number, which that cluster made.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Cursor {
    pub number: u64,
    pub cluster: u64,
}

/// A move to a newer format that has yet to happen.
#[derive(Debug)]
pub struct Pending {
    pub(super) active: Format,
    pub(super) needed: Format,
    pub holders: Vec<MemberStatus>,
}

impl fmt::Display for Pending {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (active, needed) = (self.active, self.needed);
        write!(
            formatter,
            "needs format {needed}, and the cluster is at format {active}"
        )?;
        let holders = self
            .holders
            .iter()
            .map(|it| format!("{} ({})", it.name, it.why_it_holds(active)));
        match holders.collect::<Vec<_>>().join(", ") {
            none if none.is_empty() => formatter.write_str(", which it is about to leave"),
            holders => write!(formatter, ", held back by {holders}"),
        }
    }
}
