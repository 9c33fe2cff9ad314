//! Usage, lists, accounts, the policy and the cluster's status. The Rust client asks for none of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::{Balance, Bearer, Dropped, Journal, Keys, Place, Reservation, is_default};

/// One counter.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Usage {
    /// The limit's name.
    pub name: Arc<str>,
    pub kind: String,
    pub keys: Keys,
    /// Of a counter whose window requests state.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window_ms: Option<u64>,
    /// With any top-ups and grants. Null, like `remaining`, when unlimited.
    #[schema(required)]
    pub limit: Option<u64>,
    /// Confirmed plus reserved.
    pub used: u64,
    pub confirmed: u64,
    pub reserved: u64,
    #[schema(required)]
    pub remaining: Option<u64>,
    /// What top-ups have added in this period.
    #[serde(default, skip_serializing_if = "is_default")]
    pub top_up: u64,
    /// A quota's grants that can be spent now, in the order of spending.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grants: Option<Vec<Balance>>,
    #[schema(required)]
    pub reset_at: Option<String>,
    /// A quota's last closed periods that saw any use, newest first. Lists leave it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history: Option<Vec<PastPeriod>>,
    /// From this time on, `history` lacks no period that saw any use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history_from: Option<String>,
}

/// A quota's period that has closed.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PastPeriod {
    pub start: String,
    pub end: String,
    #[schema(required)]
    pub limit: Option<u64>,
    pub used: u64,
    pub confirmed: u64,
    pub reserved: u64,
    /// How much of `confirmed` was paid by grants, which `limit` leaves out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub granted: u64,
}

/// A page of one limit's counters, most used first.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Counters {
    pub counters: Vec<Usage>,
    /// The `cursor` of the next page, or null on the last.
    #[schema(required)]
    pub next_cursor: Option<String>,
}

/// A page of open reservations, oldest first.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Reservations {
    pub reservations: Vec<Reservation>,
    /// The `cursor` of the next page, or null on the last.
    #[schema(required)]
    pub next_cursor: Option<String>,
}

/// The body of a refund, a top-up or a reset.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AdjustBody {
    /// The limit's name.
    pub name: String,
    #[serde(default)]
    pub keys: Keys,
    #[serde(default, deserialize_with = "super::whole::optional")]
    pub units: Option<u64>,
    /// A time in the period to refund; by default, now.
    pub at: Option<String>,
    /// A repeat with this key changes nothing, for 35 days or, of a reset, for 24 hours.
    pub idempotency_key: Option<String>,
}

/// A counter after a refund, a top-up or a reset.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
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
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AccountBody {
    /// Lets an answer be sent back as it came. It must be the id in the path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// A plan of the policy.
    pub plan: Option<String>,
    /// For limits with `per_seat`; by default, 1.
    #[serde(default, deserialize_with = "super::whole::optional")]
    pub seats: Option<u64>,
    /// For `{account_type}`; by default, `account`.
    #[serde(rename = "type")]
    pub account_type: Option<String>,
    /// Limits' names, with values that beat the plan's.
    pub overrides: Option<Map<String, Value>>,
    /// The IANA zone of its quotas' periods.
    pub time_zone: Option<String>,
    /// The day that its monthly periods start.
    #[serde(default, deserialize_with = "super::whole::optional")]
    pub billing_day: Option<u64>,
    /// A change that is made at its `at`. It has any of the fields above, as a merge patch does.
    pub scheduled: Option<Map<String, Value>>,
    /// By quota: what the account used elsewhere in the open period. It replaces what was last given so.
    #[serde(
        default,
        skip_serializing_if = "is_default",
        deserialize_with = "super::whole::by_name"
    )]
    pub usage: BTreeMap<String, u64>,
}

/// A stored account.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Account {
    pub id: String,
    #[schema(required)]
    pub plan: Option<String>,
    pub seats: u64,
    #[serde(rename = "type")]
    pub account_type: String,
    pub overrides: Map<String, Value>,
    #[schema(required)]
    pub time_zone: Option<String>,
    #[schema(required)]
    pub billing_day: Option<u64>,
    /// A change that waits for its `at`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scheduled: Option<Map<String, Value>>,
    #[serde(flatten)]
    pub place: Option<Place>,
}

/// A page of stored accounts, in the order of their ids.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Accounts {
    pub accounts: Vec<Account>,
    /// The `cursor` of the next page, or null on the last.
    #[schema(required)]
    pub next_cursor: Option<String>,
}

/// An account that has been erased.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Erased {
    /// The keyed hash that stands for its id in the audit trail.
    pub erased: String,
    #[serde(flatten)]
    pub place: Option<Place>,
}

/// What is left to say of an account that is gone.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
#[expect(clippy::large_enum_variant, reason = "it is one answer")]
pub enum Deleted {
    Account(Account),
    Erased(Erased),
}

/// What `PUT /v1/policy` changed or, with `?dry_run=true`, would change.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PolicyChange {
    pub applied: bool,
    pub changes: Vec<String>,
    pub drops: Vec<Dropped>,
    /// The plans and overridden limits that stored accounts name and the policy lacks.
    pub orphans: Vec<String>,
    /// It drops live counters, or takes away what accounts name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub needs_force: bool,
    /// What looks like a mistake.
    pub warnings: Vec<String>,
    #[serde(flatten)]
    pub place: Option<Place>,
}

/// The cluster as one node sees it.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Status {
    pub node: String,
    pub role: String,
    #[schema(required)]
    pub leader: Option<String>,
    /// Whether this node can decide now.
    pub has_quorum: bool,
    pub members: Vec<Member>,
    #[schema(required)]
    pub cluster_id: Option<String>,
    pub version: String,
    pub term: u64,
    pub applied_index: u64,
    pub checkpoint_index: u64,
    pub purged_index: u64,
    pub policy_version: u64,
    pub records: Records,
    /// Absent at format 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub journal: Option<Journal>,
    /// Absent when the policy has no `[notify]` and no event waits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notify: Option<Notify>,
    /// Absent from a node of version 0.1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<Format>,
    /// The last leap of cluster time, while it can be undone and for a week after it was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leap: Option<Leap>,
    /// The caller's own. Absent from a node of version 0.1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<Bearer>,
}

/// The version of what the cluster stores and computes.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Format {
    pub active: u32,
    /// The newest that this node's build knows.
    pub newest: u32,
    /// The members that keep the cluster from it: too old, held by a flag, or not answering.
    pub held_by: Vec<String>,
}

/// A jump of over an hour: a majority of clocks went ahead, or the cluster was stopped for so long.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Leap {
    pub from: String,
    pub to: String,
    /// Until this cluster time, putting the clocks right undoes it.
    #[schema(required)]
    pub undoable_until: Option<String>,
    #[schema(required)]
    pub undone_at: Option<String>,
}

/// How the webhooks stand.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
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
    #[schema(required)]
    pub last_error: Option<String>,
}

/// A node of the cluster.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Member {
    pub name: String,
    /// Where the other nodes call it.
    pub address: String,
    pub voter: bool,
    /// From the node that answers, in the last second or two.
    pub reachable: bool,
    /// Entries behind the leader, which alone knows it.
    #[schema(required)]
    pub lag: Option<u64>,
    /// Of its build, once it has been heard from.
    #[schema(required)]
    pub version: Option<String>,
    /// The newest format that its build knows.
    #[schema(required)]
    pub newest_format: Option<u32>,
    /// Its `--hold-format`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold_format: Option<u32>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Members {
    /// In the answer to a change: `false` if all was as asked already.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changed: Option<bool>,
    #[schema(required)]
    pub leader: Option<String>,
    pub members: Vec<Member>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AddBody {
    pub name: String,
    /// Its peer address, as `HOST:PORT`. A name in the leader's `--peers` needs none.
    pub address: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ReplaceBody {
    /// The new node's peer address; by default, the old one's.
    pub address: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct LeaderBody {
    /// A voter; by default, the one with the longest log.
    pub name: Option<String>,
}

/// What the ledger holds.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Records {
    pub total: u64,
    pub max: u64,
    pub counters: usize,
    pub accounts: usize,
    pub open_reservations: usize,
    pub ended_reservations: usize,
    pub idempotency_keys: usize,
    /// About the memory that they take.
    #[serde(default)]
    pub bytes: u64,
    #[serde(default)]
    pub max_bytes: u64,
    /// Up to five accounts that hold the most, the largest first. Only an admin is told them.
    #[serde(default)]
    pub largest: Vec<Holding>,
}

/// What one account holds, or a little more.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Holding {
    /// The account, or the key that stands in for one.
    pub keys: Keys,
    /// Stands for it in metrics and alerts.
    pub tag: String,
    pub records: u64,
    pub bytes: u64,
    /// The cap that it holds most of: `max_records`, `max_bytes`, or the `max_keys` of `limit`.
    pub cap: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<Arc<str>>,
    pub percent: u64,
}

/// A hash of one node's ledger. Nodes at the same index have the same.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Digest {
    pub digest: String,
    pub applied_index: u64,
}
