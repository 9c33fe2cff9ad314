//! The JSON that the HTTP API takes and gives, and its errors, shared by the server and the client.
//!
//! Requests refuse unknown fields. Answers accept them, so that a client outlasts a newer server.
//! Times are RFC 3339 text.
//!
//! The server derives `/openapi.json` from these types and their comments. There, an answer's
//! `Option` is left out when it is `None`, unless it is marked `schema(required)`: then it is null.

#[cfg(feature = "server")]
mod access;
#[cfg(feature = "server")]
mod admin;
mod batch;
mod decision;
mod error;
#[cfg(feature = "server")]
mod event;
mod keys;
#[cfg(feature = "server")]
mod metering;
pub mod names;
pub mod overrides;
mod request_id;
pub mod whole;

pub use self::batch::{
    Answers, BatchAnswer, BatchBody, BatchCall, MAX_BATCH_BYTES, MAX_BATCH_CALLS,
};
pub use self::decision::{
    CheckBody, ConfirmBody, Decider, Decision, ExtendBody, LimitState, Place, ReleaseBody,
    Reservation, ReservationHandle, StatedLimit,
};
pub use self::error::{Code, Dropped, Failure, Problem};
pub use self::keys::Keys;
pub use self::request_id::request_id;
#[cfg(feature = "server")]
pub use self::{access::*, admin::*, event::*, metering::*};

/// The most bytes in a request's body, a policy and a batch aside.
pub const MAX_BODY_BYTES: usize = 64 << 10;
/// The most JSON in a confirm's `result`.
pub const MAX_RESULT_BYTES: usize = 4096;
pub const MAX_LABELS: usize = 8;
/// Of a label's name or value, and of a grant's id or note.
pub const MAX_LABEL_BYTES: usize = 256;
/// An idempotency key that begins so covers only the retries of one call, for 5 minutes.
pub const RETRY_KEY_PREFIX: &str = "quorate-retry:";
/// A longer `X-Request-Id` is not used.
pub const MAX_REQUEST_ID_BYTES: usize = 128;
/// The last words of a limit's headers, whose prefixes the policy picks.
pub const HEADER_SUFFIXES: [&str; 8] = [
    "limit",
    "remaining",
    "warning",
    "used",
    "cost",
    "reset",
    "scope",
    "subject",
];

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
