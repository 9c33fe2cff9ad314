//! What a webhook carries.

use serde::Serialize;
use utoipa::ToSchema;

use super::Keys;

/// The body of a webhook.
#[derive(Debug, Serialize, ToSchema)]
pub struct Event {
    #[serde(rename = "type")]
    pub kind: EventKind,
    /// When it happened, in cluster time.
    pub timestamp: String,
    pub data: EventData,
}

#[derive(Debug, Serialize, ToSchema)]
pub enum EventKind {
    #[serde(rename = "quota.warning")]
    Warning,
    #[serde(rename = "quota.exhausted")]
    Exhausted,
    #[serde(rename = "lockout.locked")]
    Locked,
    #[serde(rename = "grant.expiring")]
    Expiring,
}

/// The counter that an event is about, as it stood then.
#[derive(Debug, Serialize, ToSchema)]
pub struct EventData {
    /// The limit's name.
    pub name: String,
    /// The value of a secret key is given as its hash, and any other credential is sealed.
    pub keys: Keys,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub used: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remaining: Option<u64>,
    /// Of a warning: the percentage that was reached.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub threshold: Option<u32>,
    /// When the quota's period ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reset_at: Option<String>,
    /// When the lock ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub locked_until: Option<String>,
    /// The id of a grant, whose units are `limit`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grant: Option<String>,
    /// When the grant ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<String>,
}
