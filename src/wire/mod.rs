//! The JSON that the HTTP API takes and gives, shared by the server and the client.
//!
//! Requests refuse unknown fields. Answers accept them, so that a client outlasts a newer server.
//! Times are RFC 3339 text.
//!
//! The server derives `/openapi.json` from these types and their comments. There, an answer's
//! `Option` is left out when it is `None`, unless it is marked `schema(required)`: then it is null.

mod admin;
mod decision;
mod event;
mod keys;
pub mod names;
pub mod overrides;
mod request_id;
pub mod whole;

use serde::{Deserialize, Serialize};

pub use self::admin::{
    Account, AccountBody, AddBody, AdjustBody, Adjusted, Counters, Digest, Dropped, Format,
    LeaderBody, Leap, Member, Members, Notify, PastPeriod, PolicyChange, Problem, Records,
    ReplaceBody, Status, Usage,
};
pub use self::decision::{
    CheckBody, ConfirmBody, Decider, Decision, ExtendBody, LimitState, Place, ReleaseBody,
    Reservation, ReservationHandle, Reservations,
};
pub use self::event::{Event, EventData};
pub use self::keys::Keys;
pub use self::request_id::request_id;

/// The most bytes in a request's body, a policy aside.
pub const MAX_BODY_BYTES: usize = 64 << 10;
/// The most JSON in a confirm's `result`.
pub const MAX_RESULT_BYTES: usize = 4096;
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

/// Any answer that is neither a success nor a limit's refusal.
#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct Failure {
    /// `false` on a 503, so that a caller who reads only this fails closed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allowed: Option<bool>,
    pub request_id: String,
    /// On a 503: `not_applied`, or `unknown` if the request may yet have taken effect.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<String>,
    #[serde(flatten)]
    pub place: Option<Place>,
    pub error: Cause,
}

/// Why a request failed.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct Cause {
    /// For programs. The message is for people.
    pub code: String,
    pub message: String,
    /// What is wrong with a policy.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<Problem>,
    /// The limits whose counters a policy would drop.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub drops: Vec<Dropped>,
    /// The members that keep the cluster from the format that this needs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub held_by: Vec<String>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
