//! Tokens and their roles, bans, the audit trail, and the policy's versions.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::{Keys, Place};

/// Every issued secret begins so. It tells one from a flag's token, and lets a scanner find one that has leaked.
pub const TOKEN_PREFIX: &str = "qrt_";

/// Ten years. A ban with no `ttl_ms` lasts until it is lifted.
pub const MAX_BAN_MS: u64 = 3650 * 24 * 3_600_000;

/// What a token may do.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Check,
    Read,
    Billing,
    Admin,
}

impl Role {
    pub const ALL: [Role; 4] = [Role::Check, Role::Read, Role::Billing, Role::Admin];

    pub fn name(self) -> &'static str {
        match self {
            Role::Check => "check",
            Role::Read => "read",
            Role::Billing => "billing",
            Role::Admin => "admin",
        }
    }

    /// Whether it may do all that `other` may. Only an admin includes `check`.
    pub fn includes(self, other: Role) -> bool {
        self == other || self == Role::Admin || (self, other) == (Role::Billing, Role::Read)
    }
}

impl fmt::Display for Role {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl FromStr for Role {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Role, Self::Err> {
        let found = Role::ALL.into_iter().find(|it| it.name() == name);
        found.ok_or("expected check, read, billing or admin")
    }
}

/// The token that a call was made with.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Bearer {
    pub name: String,
    pub role: Role,
}

/// A token to issue.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenBody {
    /// Stands for it in the audit trail. Up to 64 letters, digits and `-_.@`.
    #[schema(pattern = "^[A-Za-z0-9][A-Za-z0-9_.@-]{0,63}$")]
    pub name: String,
    pub role: Role,
    /// For a `check` token: the only operations that it may ask about. By default, all.
    #[schema(min_items = 1, max_items = 256)]
    pub operations: Option<Vec<String>>,
    /// By default, never.
    pub expires_at: Option<String>,
}

/// An issued token.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub name: Arc<str>,
    pub role: Role,
    /// Null for all.
    #[schema(required)]
    pub operations: Option<Vec<Arc<str>>>,
    pub created_at: String,
    /// The name of the token that issued it.
    pub created_by: Arc<str>,
    #[schema(required)]
    pub expires_at: Option<String>,
    /// The secret. Only the call that issues it answers it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    #[serde(flatten)]
    pub place: Option<Place>,
}

/// All issued tokens, by name. One that has expired is listed until it is deleted.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Tokens {
    pub tokens: Vec<Token>,
}

/// Keys to refuse.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BanBody {
    /// A request is banned if it has all of them.
    pub keys: Keys,
    /// By default, until it is lifted.
    #[serde(default, deserialize_with = "super::whole::optional")]
    pub ttl_ms: Option<u64>,
    /// For operators. A banned caller is not told it.
    pub note: Option<String>,
}

/// A ban.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Ban {
    pub keys: Keys,
    pub created_at: String,
    #[schema(required)]
    pub expires_at: Option<String>,
    #[schema(required)]
    pub note: Option<Arc<str>>,
    #[serde(flatten)]
    pub place: Option<Place>,
}

/// A page of bans, oldest first.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Bans {
    pub bans: Vec<Ban>,
    /// The `cursor` of the next page, or null on the last.
    #[schema(required)]
    pub next_cursor: Option<String>,
}

/// One change that was not a decision.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct AuditEntry {
    /// The same at every node and for ever. It is also the cursor of what comes after it.
    pub id: String,
    pub at: String,
    /// The name of the token that made the change.
    pub token: String,
    /// Such as `account.set`.
    pub action: String,
    /// What was changed: an id, a name, or a limit and keys.
    pub target: String,
    /// Null where there was nothing, or where an erasure has removed it.
    pub before: Value,
    pub after: Value,
    pub log_index: u64,
}

/// A page of the audit trail.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Audit {
    pub entries: Vec<AuditEntry>,
    /// The `after` of the next page. At the end it gives what is changed later.
    pub next_cursor: String,
    /// Whether the trail goes on past this page already.
    pub has_more: bool,
}

/// A policy that the cluster has had.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PolicyVersion {
    /// In quotes, it is the `ETag`.
    pub version: u64,
    /// Null, like `token`, for a policy from before versions were kept.
    #[schema(required)]
    pub at: Option<String>,
    /// The name of the token that applied it.
    #[schema(required)]
    pub token: Option<Arc<str>>,
    /// The length of its text.
    pub bytes: u64,
    /// The BLAKE3 hash of its text.
    pub hash: String,
}

/// The last 50 policies, newest first. The first is in force.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PolicyVersions {
    pub versions: Vec<PolicyVersion>,
}
