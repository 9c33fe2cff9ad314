//! Usage, accounts, the policy and the cluster's status.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Keys, Place, is_default};

#[derive(Debug, Serialize, Deserialize)]
pub struct Usage {
    pub name: Arc<str>,
    pub kind: String,
    pub keys: Keys,
    /// With any top-up. Null, like `remaining`, when unlimited.
    pub limit: Option<u64>,
    pub used: u64,
    pub confirmed: u64,
    pub reserved: u64,
    pub remaining: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub top_up: u64,
    pub reset_at: Option<String>,
    /// A quota's last closed periods that saw any use, newest first. Lists leave it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history: Option<Vec<PastPeriod>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PastPeriod {
    pub start: String,
    pub end: String,
    pub limit: Option<u64>,
    pub used: u64,
    pub confirmed: u64,
    pub reserved: u64,
}

/// A page of one limit's counters, most used first.
#[derive(Debug, Serialize, Deserialize)]
pub struct Counters {
    pub counters: Vec<Usage>,
    pub next_cursor: Option<String>,
}

/// The body of a refund, a top-up or a reset.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AdjustBody {
    pub name: String,
    #[serde(default)]
    pub keys: Keys,
    pub units: Option<u64>,
    pub at: Option<String>,
    pub idempotency_key: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Adjusted {
    /// What was given back, added or cleared.
    pub units: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub replayed: bool,
    #[serde(flatten)]
    pub usage: Usage,
    #[serde(flatten)]
    pub place: Place,
}

/// The body of `PUT /v1/accounts/{id}`, and what a merge patch is applied to.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AccountBody {
    /// Lets an answer be sent back as it came. It must be the id in the path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    pub plan: Option<String>,
    pub seats: Option<u64>,
    #[serde(rename = "type")]
    pub account_type: Option<String>,
    pub overrides: Option<Map<String, Value>>,
    pub time_zone: Option<String>,
    pub billing_day: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Account {
    pub id: String,
    pub plan: Option<String>,
    pub seats: u64,
    #[serde(rename = "type")]
    pub account_type: String,
    pub overrides: Map<String, Value>,
    pub time_zone: Option<String>,
    pub billing_day: Option<u64>,
    #[serde(flatten)]
    pub place: Option<Place>,
}

/// What `PUT /v1/policy` changed or, with `?dry_run=true`, would change.
#[derive(Debug, Serialize, Deserialize)]
pub struct PolicyChange {
    pub applied: bool,
    pub changes: Vec<String>,
    pub drops: Vec<Dropped>,
    /// The plans and overridden limits that stored accounts name and the policy lacks.
    pub orphans: Vec<String>,
    pub warnings: Vec<String>,
    #[serde(flatten)]
    pub place: Option<Place>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Dropped {
    pub limit: Arc<str>,
    pub counters: usize,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Problem {
    pub line: usize,
    pub column: usize,
    pub message: String,
    pub fix: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub node: String,
    pub role: String,
    pub leader: Option<String>,
    /// Whether this node can decide now.
    pub has_quorum: bool,
    pub members: Vec<Member>,
    pub cluster_id: Option<String>,
    pub version: String,
    pub term: u64,
    pub applied_index: u64,
    pub checkpoint_index: u64,
    pub purged_index: u64,
    pub policy_version: u64,
    pub records: Records,
    /// Absent when the policy has no `[notify]` and no event waits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notify: Option<Notify>,
}

/// How the webhooks stand.
#[derive(Debug, Serialize, Deserialize)]
pub struct Notify {
    /// Events that the receiver has yet to accept.
    pub waiting: usize,
    /// Events that found the outbox full, since the cluster began.
    pub dropped: u64,
    /// Deliveries that have failed in a row.
    pub failures: u32,
    /// Seven or more have.
    pub unreachable: bool,
    /// Why the last delivery failed, if it did.
    pub last_error: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    pub address: String,
    pub voter: bool,
    /// From the node that answers, in the last second or two.
    pub reachable: bool,
    /// Entries behind the leader, which alone knows it.
    pub lag: Option<u64>,
    /// Of its build, once it has been heard from.
    pub version: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Members {
    /// In the answer to a change: `false` if all was as asked already.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changed: Option<bool>,
    pub leader: Option<String>,
    pub members: Vec<Member>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AddBody {
    pub name: String,
    pub address: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReplaceBody {
    pub address: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LeaderBody {
    pub name: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Records {
    pub total: usize,
    pub max: u64,
    pub counters: usize,
    pub accounts: usize,
    pub open_reservations: usize,
    pub ended_reservations: usize,
    pub idempotency_keys: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Digest {
    pub digest: String,
    pub applied_index: u64,
}
