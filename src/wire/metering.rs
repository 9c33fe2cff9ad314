//! Grants, overrides, the journal's charges and the export's rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::{Keys, Place, is_default};

/// Units for one counter of a quota, beside its allowance.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GrantBody {
    /// Yours to pick, such as a payment's. A repeat adds nothing.
    pub id: String,
    /// The quota's name.
    pub name: String,
    #[serde(default)]
    pub keys: Keys,
    #[serde(deserialize_with = "super::whole::required")]
    pub units: u64,
    /// By default, now.
    pub starts_at: Option<String>,
    /// By default, never.
    pub expires_at: Option<String>,
    /// The lowest is spent first. The allowance has 0, which is the default.
    #[serde(default, deserialize_with = "super::whole::signed")]
    pub priority: Option<i32>,
    pub note: Option<String>,
}

/// A grant. Its `units` are what is spent, reserved, remaining, expired and voided.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Grant {
    pub id: Arc<str>,
    /// The quota's name.
    pub name: Arc<str>,
    pub keys: Keys,
    pub units: u64,
    pub spent: u64,
    pub reserved: u64,
    pub remaining: u64,
    pub expired: u64,
    pub voided: u64,
    pub priority: i32,
    pub starts_at: String,
    #[schema(required)]
    pub expires_at: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub voided_at: Option<String>,
    #[schema(required)]
    pub note: Option<Arc<str>>,
    /// The call had been made before, and has changed nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replayed: bool,
    #[serde(flatten)]
    pub place: Option<Place>,
}

/// A page of grants, oldest first.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Grants {
    pub grants: Vec<Grant>,
    /// The `cursor` of the next page, or null on the last.
    #[schema(required)]
    pub next_cursor: Option<String>,
}

/// What is left of a grant that can be spent now.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Balance {
    pub id: Arc<str>,
    pub remaining: u64,
    #[schema(required)]
    pub expires_at: Option<String>,
}

/// A value for one counter, which beats the account's and the plan's.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct OverrideBody {
    #[serde(default)]
    pub keys: Keys,
    pub limit: Value,
    /// By default, never.
    pub expires_at: Option<String>,
}

/// One counter's own value.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Override {
    /// The limit's name.
    pub name: Arc<str>,
    pub keys: Keys,
    pub limit: Value,
    #[schema(required)]
    pub expires_at: Option<String>,
    #[serde(flatten)]
    pub place: Option<Place>,
}

/// A page of one limit's overrides, in no order.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Overrides {
    pub overrides: Vec<Override>,
    /// The `cursor` of the next page, or null on the last.
    #[schema(required)]
    pub next_cursor: Option<String>,
}

/// One change of what quotas have confirmed.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Charge {
    /// The same at every node and for ever. It is also the cursor of what comes after it.
    pub id: String,
    /// A time in the periods that it was charged to.
    pub at: String,
    #[serde(rename = "type")]
    pub kind: String,
    /// Null, like `request_id`, where there was none.
    #[schema(required)]
    pub operation: Option<Arc<str>>,
    /// Of a confirm, the reserve's.
    #[schema(required)]
    pub request_id: Option<String>,
    pub keys: Keys,
    #[schema(value_type = BTreeMap<String, String>)]
    pub labels: Keys,
    /// Units by quota. Those that were given back are negative.
    pub quotas: BTreeMap<String, i64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub amounts: BTreeMap<String, u64>,
    /// By quota with `overage = "cap"`: the units that did not fit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub uncharged: BTreeMap<String, u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reservation: Option<String>,
    pub log_index: u64,
    pub decided_at: String,
}

/// A charge as a CloudEvent of version 1.0.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct CloudEvent {
    pub specversion: String,
    pub id: String,
    /// Names the cluster that made it.
    pub source: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub time: String,
    /// The account, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    pub datacontenttype: String,
    pub data: Charge,
}

/// A charge, in the format that was asked for.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
pub enum JournalLine {
    Charge(Charge),
    CloudEvent(CloudEvent),
}

/// A page of the journal, in the order of the log.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Charges {
    pub charges: Vec<JournalLine>,
    /// The `after` of the next page. At the end it gives what is charged later.
    pub next_cursor: String,
    /// Whether the journal goes on past this page already.
    pub has_more: bool,
}

/// One period of one counter.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ExportRow {
    pub keys: Keys,
    /// Null, like `end`, for a quota that never resets.
    #[schema(required)]
    pub start: Option<String>,
    #[schema(required)]
    pub end: Option<String>,
    /// With top-ups and without grants. Null when unlimited.
    #[schema(required)]
    pub limit: Option<u64>,
    pub confirmed: u64,
    pub reserved: u64,
    /// The period is over, and no reservation in it can still be confirmed.
    #[serde(rename = "final")]
    pub is_final: bool,
    /// How much of `confirmed` was paid by grants.
    pub granted: u64,
}

/// What the journal holds.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Journal {
    pub enabled: bool,
    pub charges: u64,
    pub bytes: u64,
    pub max_bytes: u64,
    /// When the oldest charge was made.
    #[schema(required)]
    pub oldest_at: Option<String>,
    /// What this node has yet to fetch from the others.
    pub missing_bytes: u64,
}
