//! Why the work may not be done, or a reservation was not settled.

use std::time::Duration;

use super::{Refusal, Replay};
use crate::client::transport;
use crate::wire::Code;

/// Bad input that an application's own callers can cause. Any other is a fault in its setup.
const CALLERS_FAULTS: [Code; 6] = [
    Code::InvalidRequest,
    Code::MissingKey,
    Code::MissingSize,
    Code::NoRoute,
    Code::IdempotencyUnsupported,
    Code::BodyTooLarge,
];

/// Why a call did not succeed. No message holds a token or a key's value.
///
/// The client has already made every retry that is safe and that fits the deadline.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A rate limit refused.
    #[error("the rate limit {} is used up", .0.refused_by)]
    RateLimited(Box<Refusal>),
    /// A quota has too little left in this period.
    #[error("the quota {} has too little left", .0.refused_by)]
    QuotaSpent(Box<Refusal>),
    /// A `forever` quota, which caps things owned, is full.
    #[error("the cap {} is reached", .0.refused_by)]
    CapReached(Box<Refusal>),
    /// The request is over a size limit.
    #[error("the request is over the size limit {}", .0.refused_by)]
    TooLarge(Box<Refusal>),
    /// A concurrency limit has no free slot. [`Request::wait`](super::Request::wait) queues for one.
    #[error("the concurrency limit {} has no free slot", .0.refused_by)]
    NoSlot(Box<Refusal>),
    /// A lockout refused.
    #[error("locked out by {}", .0.refused_by)]
    LockedOut(Box<Refusal>),
    /// A limit of a kind that is newer than this client refused.
    #[error("refused by the limit {}", .0.refused_by)]
    Refused(Box<Refusal>),
    /// The request has keys that are banned.
    #[error("the request has keys that are banned")]
    #[non_exhaustive]
    Banned,
    /// This repeats an admitted request, so the work must not be done again.
    #[error("a request with this idempotency key was already admitted")]
    Replayed(Box<Replay>),
    /// The idempotency key was used for another operation, cost or fingerprint, or the grant's id
    /// for another grant.
    #[error("this idempotency key was used for another request")]
    #[non_exhaustive]
    Conflict,
    /// The pacer's next turn is too late for the deadline. Nothing was sent.
    #[error("the pacer's next turn is in {wait:.1?}, too late for the deadline")]
    #[non_exhaustive]
    Paced {
        /// How far off that turn is.
        wait: Duration,
    },
    /// Bad input, which changed nothing.
    #[error("{message}")]
    #[non_exhaustive]
    Invalid {
        /// The API's code, such as `missing_key`.
        code: String,
        /// What is wrong, and with which field.
        message: String,
    },
    /// The token is missing or wrong.
    #[error("{message}")]
    #[non_exhaustive]
    Unauthorized {
        /// What the node said.
        message: String,
    },
    /// The units to confirm do not fit a limit. The reservation is still open, and a drop of its
    /// guard charges the units reserved.
    #[error("{message}")]
    #[non_exhaustive]
    DoesNotFit {
        /// What the node said.
        message: String,
    },
    /// The reservation has already ended in another way.
    #[error("{message}")]
    #[non_exhaustive]
    Ended {
        /// `expired`, `already_confirmed`, `already_released` or `unknown_reservation`.
        code: String,
        /// What the node said.
        message: String,
    },
    /// The cluster or a limit is at a cap on its state, or the account holds its share of that.
    #[error("{message}")]
    #[non_exhaustive]
    StateFull {
        /// What the node said.
        message: String,
    },
    /// No node decided within the deadline, or it was not safe to ask again.
    #[error("Quorate is unavailable: {message}")]
    #[non_exhaustive]
    Unavailable {
        /// What went wrong last, and at which address.
        message: String,
        /// An attempt had no clear answer, and may have taken effect.
        may_have_spent: bool,
    },
}

impl Error {
    /// The refusal, whichever kind of limit it came from.
    pub fn refusal(&self) -> Option<&Refusal> {
        match self {
            Error::RateLimited(refusal)
            | Error::QuotaSpent(refusal)
            | Error::CapReached(refusal)
            | Error::TooLarge(refusal)
            | Error::NoSlot(refusal)
            | Error::LockedOut(refusal)
            | Error::Refused(refusal) => Some(refusal),
            _ => None,
        }
    }

    pub(in crate::client) fn is_callers_fault(&self) -> bool {
        matches!(self, Error::Invalid { code, .. } if CALLERS_FAULTS.iter().any(|it| it.name() == code))
    }

    pub(super) fn invalid(message: impl Into<String>) -> Error {
        Error::Invalid {
            code: Code::InvalidRequest.name().to_owned(),
            message: message.into(),
        }
    }

    pub(super) fn refused(kind: Option<&str>, refusal: Refusal) -> Error {
        let limit = refusal
            .limits
            .iter()
            .find(|it| it.name == refusal.refused_by);
        let variant = match kind {
            Some("rate") => Error::RateLimited,
            Some("quota") if limit.is_some_and(|it| it.reset_at.is_none()) => Error::CapReached,
            Some("quota") => Error::QuotaSpent,
            Some("size") => Error::TooLarge,
            Some("concurrency") => Error::NoSlot,
            Some("lockout") => Error::LockedOut,
            _ => Error::Refused,
        };
        variant(Box::new(refusal))
    }

    pub(super) fn failed(error: transport::Error, may_have_spent: bool) -> Error {
        let message = error.to_string();
        if !error.is_final() {
            return Error::Unavailable {
                message,
                may_have_spent,
            };
        }
        let transport::Error::Failed { failure, .. } = error else {
            return Error::invalid(message);
        };
        let code = failure.error.code;
        match Code::named(&code) {
            Some(Code::Banned) => Error::Banned,
            Some(Code::IdempotencyConflict) => Error::Conflict,
            Some(Code::Unauthorized | Code::Forbidden) => Error::Unauthorized { message },
            Some(Code::DoesNotFit) => Error::DoesNotFit { message },
            Some(Code::StateFull) => Error::StateFull { message },
            Some(Code::AlreadyConfirmed | Code::AlreadyReleased) => Error::Ended { code, message },
            Some(Code::Expired | Code::UnknownReservation) => Error::Ended { code, message },
            _ => Error::Invalid { code, message },
        }
    }
}
