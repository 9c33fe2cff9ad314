//! Checks, reserves and reservations.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Keys, is_default};

/// The body of `POST /v1/check` and `POST /v1/reserve`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CheckBody {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operation: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    pub keys: Keys,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idempotency_key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait_ms: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub dry_run: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decider {
    Local,
    Leader,
}

/// Where in the log, and when in cluster time, the ledger decided something.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Place {
    pub log_index: u64,
    pub log_offset: u32,
    pub decided_at: String,
}

/// An admission, or a limit's refusal.
#[derive(Debug, Serialize, Deserialize)]
pub struct Decision {
    pub allowed: bool,
    pub request_id: String,
    pub decided: Decider,
    #[serde(flatten)]
    pub place: Option<Place>,
    pub operation: Arc<str>,
    pub cost: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub dry_run: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reservation: Option<ReservationHandle>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub delay_ms: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub replayed: bool,
    /// On a replay: what has become of the first request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
    /// On a replay: what the first request's confirm stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refused_by: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// Absent from an admission, and null when waiting cannot help.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_after_ms: Option<Option<u64>>,
    pub limits: Vec<LimitState>,
    /// The policy's error object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Value>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ReservationHandle {
    pub id: String,
    pub expires_at: String,
}

/// Where one limit stands after the decision.
#[derive(Debug, Serialize, Deserialize)]
pub struct LimitState {
    pub name: Arc<str>,
    /// Null, like `remaining`, when unlimited.
    pub limit: Option<u64>,
    pub remaining: Option<u64>,
    pub used: u64,
    pub reset_at: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub shadow: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub would_refuse: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ConfirmBody {
    pub units: Option<u64>,
    pub result: Option<Box<RawValue>>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReleaseBody {
    pub strike: Option<bool>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExtendBody {
    pub ttl_ms: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Reservation {
    pub id: String,
    /// `open`, `confirmed`, `released` or `expired`.
    pub state: String,
    /// Held while it is open, and charged once it has ended.
    pub units: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operation: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keys: Option<Keys>,
    #[serde(flatten)]
    pub place: Option<Place>,
}

/// A page of open reservations, oldest first.
#[derive(Debug, Serialize, Deserialize)]
pub struct Reservations {
    pub reservations: Vec<Reservation>,
    pub next_cursor: Option<String>,
}
