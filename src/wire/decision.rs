//! Checks, reserves and reservations.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Keys, is_default};

/// The body of a check, a reserve or a record.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct CheckBody {
    /// An operation of the policy. Give it, or `method` and `path`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operation: Option<String>,
    /// With `path`, picks the operation by its routes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    /// Its parameters become keys.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    pub keys: Keys,
    /// The units to charge; by default, the operation's.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(deserialize_with = "super::whole::optional")]
    pub cost: Option<u64>,
    /// Bytes, for a size limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(deserialize_with = "super::whole::optional")]
    pub size: Option<u64>,
    /// For 24 hours, a repeat with this key is answered as a replay. One that begins with
    /// `quorate-retry:` lasts 5 minutes, and a check that has only rates and sizes does without it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idempotency_key: Option<String>,
    /// A repeat with another fingerprint is a conflict.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<String>,
    /// How long a reservation stays open; by default, the operation's.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(deserialize_with = "super::whole::optional")]
    pub ttl_ms: Option<u64>,
    /// How long to queue for room; by default, the operation's.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(deserialize_with = "super::whole::optional")]
    pub wait_ms: Option<u64>,
    /// Answer as if, and spend nothing.
    #[serde(skip_serializing_if = "is_default")]
    pub dry_run: bool,
    /// By the names under the policy's `[amounts]`.
    #[serde(
        default,
        skip_serializing_if = "BTreeMap::is_empty",
        deserialize_with = "super::whole::by_name"
    )]
    pub amounts: BTreeMap<String, u64>,
    /// For limits with `from_request`, by their names.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub limits: BTreeMap<String, StatedLimit>,
    /// Up to 8 short strings, which the journal keeps with the charge.
    #[serde(skip_serializing_if = "is_default")]
    #[cfg_attr(feature = "server", schema(value_type = BTreeMap<String, String>))]
    pub labels: Keys,
    /// Only in a record: when the work was done; by default, now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at: Option<String>,
}

/// A limit as one request states it. What is left out is the policy's.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct StatedLimit {
    #[serde(
        skip_serializing_if = "Option::is_none",
        deserialize_with = "super::whole::optional"
    )]
    pub limit: Option<u64>,
    /// Of a rate. Each length has its own counter.
    #[serde(
        skip_serializing_if = "Option::is_none",
        deserialize_with = "super::whole::optional"
    )]
    pub window_ms: Option<u64>,
}

/// `local` if the node answered alone.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Decider {
    Local,
    Leader,
}

/// Where in the log, and when in cluster time, the ledger decided something.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct Place {
    pub log_index: u64,
    pub log_offset: u32,
    pub decided_at: String,
}

/// An admission, or a limit's refusal.
#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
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
    /// How long to wait before doing the work.
    #[serde(default, skip_serializing_if = "is_default")]
    pub delay_ms: u64,
    /// It repeats an admitted request: do not do the work again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replayed: bool,
    /// On a replay: what has become of the first request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
    /// On a replay: what the first request's confirm stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "server", schema(value_type = Option<Value>))]
    pub result: Option<Box<RawValue>>,
    /// By quota with `overage = "cap"`: the units that did not fit.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub uncharged: BTreeMap<String, u64>,
    /// The limit that refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refused_by: Option<Arc<str>>,
    /// That limit's kind.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// Absent from an admission, and null when waiting cannot help.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "server", schema(value_type = Option<u64>))]
    pub retry_after_ms: Option<Option<u64>>,
    pub limits: Vec<LimitState>,
    /// The policy's error object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Value>,
}

/// A reservation to confirm or release.
#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct ReservationHandle {
    pub id: String,
    pub expires_at: String,
}

/// Where one limit stands after the decision.
#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct LimitState {
    pub name: Arc<str>,
    /// A node of version 0.1 leaves it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<Cow<'static, str>>,
    /// Null, like `remaining`, when unlimited.
    #[cfg_attr(feature = "server", schema(required))]
    pub limit: Option<u64>,
    #[cfg_attr(feature = "server", schema(required))]
    pub remaining: Option<u64>,
    pub used: u64,
    #[cfg_attr(feature = "server", schema(required))]
    pub reset_at: Option<String>,
    /// It counts and never refuses.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shadow: bool,
    /// In shadow: it would have refused.
    #[serde(default, skip_serializing_if = "is_default")]
    pub would_refuse: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct ConfirmBody {
    /// What to charge; by default, what was reserved.
    #[serde(default, deserialize_with = "super::whole::optional")]
    pub units: Option<u64>,
    /// Those that are left out are as they were reserved.
    #[serde(
        default,
        skip_serializing_if = "BTreeMap::is_empty",
        deserialize_with = "super::whole::by_name"
    )]
    pub amounts: BTreeMap<String, u64>,
    /// Up to 4 KiB of JSON, kept for repeats of the idempotency key.
    #[cfg_attr(feature = "server", schema(value_type = Option<Value>))]
    pub result: Option<Box<RawValue>>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct ReleaseBody {
    /// If `false`, a lockout counts no failure.
    pub strike: Option<bool>,
}

/// It needs at least one field. What is left out stays as it is.
#[derive(Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct ExtendBody {
    /// From now.
    #[serde(
        default,
        skip_serializing_if = "Option::is_none",
        deserialize_with = "super::whole::optional"
    )]
    pub ttl_ms: Option<u64>,
    /// The new total, which must fit.
    #[serde(
        default,
        skip_serializing_if = "Option::is_none",
        deserialize_with = "super::whole::optional"
    )]
    pub units: Option<u64>,
    /// The same for these.
    #[serde(
        default,
        skip_serializing_if = "BTreeMap::is_empty",
        deserialize_with = "super::whole::by_name"
    )]
    pub amounts: BTreeMap<String, u64>,
}

/// A reservation, open or ended.
#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct Reservation {
    pub id: String,
    /// `open`, `confirmed`, `released` or `expired`.
    pub state: String,
    /// Held while it is open, and charged once it has ended.
    pub units: u64,
    #[serde(
        default,
        skip_serializing_if = "BTreeMap::is_empty",
        deserialize_with = "super::whole::by_name"
    )]
    pub amounts: BTreeMap<String, u64>,
    /// By quota with `overage = "cap"`: the units that did not fit.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub uncharged: BTreeMap<String, u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operation: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keys: Option<Keys>,
    #[serde(flatten)]
    pub place: Option<Place>,
}
