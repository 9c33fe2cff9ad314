//! The API's errors: the status, code and meaning of each, and the body that carries one.

use std::sync::Arc;

use http::StatusCode;
use serde::{Deserialize, Serialize};

use super::Place;

/// Makes the enum and its table from one list, so that they have the same order.
macro_rules! codes {
    ($($variant:ident: $status:literal $name:literal $meaning:literal,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Code { $($variant),* }

        const CODES: &[(Code, u16, &str, &str)] = &[$((Code::$variant, $status, $name, $meaning)),*];
    };
}

codes! {
    InvalidJson: 400 "invalid_json" "the body is not a JSON object",
    InvalidRequest: 400 "invalid_request" "a field or parameter is unknown, missing or out of range",
    UnknownOperation: 400 "unknown_operation" "the policy has no such operation",
    NoRoute: 400 "no_route" "no operation has a route for this method and path",
    MissingKey: 400 "missing_key" "a limit counts by a key that the request lacks",
    UnknownAmount: 400 "unknown_amount" "the policy has no such amount",
    MissingAmount: 400 "missing_amount" "a limit counts an amount that the request lacks, and that has no default",
    CountTooLarge: 400 "count_too_large" "a quota's count would pass 2^53 - 1",
    BehindHistory: 400 "behind_history" "the time is before the periods that the quota keeps",
    ForeignCursor: 400 "foreign_cursor" "the cursor is from another cluster's journal, or from past the backup that this one was restored from",
    MissingSize: 400 "missing_size" "a size limit applies, and the request has no size",
    ReservationRequired: 400 "reservation_required" "the operation has a lockout, so it needs a reserve",
    IdempotencyUnsupported: 400 "idempotency_unsupported" "the operation has a lockout, so it takes no idempotency key",
    WouldWait: 400 "would_wait" "a call in a batch may not wait: send it alone, or with a wait_ms of 0",
    UnknownPlan: 400 "unknown_plan" "the policy has no such plan",
    InvalidPolicy: 400 "invalid_policy" "the policy has the mistakes listed in `problems`",
    Unauthorized: 401 "unauthorized" "the token is missing, unknown, expired or revoked",
    Forbidden: 403 "forbidden" "the token's role, or its list of operations, does not allow this",
    Banned: 403 "banned" "the request has keys that are banned",
    ForeignHost: 403 "foreign_host" "the Host header does not name this machine, and the node has no token: \
        call it as localhost or 127.0.0.1, or start it with --check-token and --admin-token",
    ForeignOrigin: 403 "foreign_origin" "the Origin header is another site's, and the node has no token, \
        so it takes no call from a web page but its own",
    NoRouteAtGateway: 403 "no_route" "no operation takes this request, and the policy refuses such requests",
    NotFound: 404 "not_found" "there is no such endpoint; decisions are at POST /v1/check",
    UnknownLimit: 404 "unknown_limit" "the policy has no such limit",
    UnknownReservation: 404 "unknown_reservation" "it was never made, or it ended over 5 minutes ago, or expired over an hour ago",
    UnknownAccount: 404 "unknown_account" "no such account is stored",
    UnknownGrant: 404 "unknown_grant" "it was never made, or it ended over 400 days ago",
    UnknownOverride: 404 "unknown_override" "the counter has no override",
    UnknownToken: 404 "unknown_token" "no issued token has this name",
    UnknownBan: 404 "unknown_ban" "no ban has just these keys",
    UnknownVersion: 404 "unknown_version" "the policy never had this version, or it is no longer kept",
    UnknownMember: 404 "unknown_member" "no member has this name",
    MethodNotAllowed: 405 "method_not_allowed" "this route does not take this method; the Allow header lists those it does",
    BodyTimeout: 408 "body_timeout" "the body did not arrive within 10 s",
    IdempotencyConflict: 409 "idempotency_conflict" "the idempotency key was used for a different request",
    DoesNotFit: 409 "does_not_fit" "the extra units do not fit a quota that refuses overage",
    AlreadyConfirmed: 409 "already_confirmed" "the reservation was confirmed",
    AlreadyReleased: 409 "already_released" "the reservation was released",
    Expired: 409 "expired" "the reservation has expired",
    TooManyGrants: 409 "too_many_grants" "the counter lists 5,000 grants",
    TokenExists: 409 "token_exists" "an issued token has this name",
    TooManyTokens: 409 "too_many_tokens" "the cluster has 10,000 issued tokens",
    TooManyBanShapes: 409 "too_many_ban_shapes" "bans already go by 32 different sets of key names",
    OpenCluster: 409 "open_cluster" "this node takes calls with no token, so an issued one would guard nothing: start the nodes with --admin-token first",
    WouldDropCounters: 409 "would_drop_counters" "the limits in `drops` would lose live counters",
    WouldOrphanAccounts: 409 "would_orphan_accounts" "accounts have a plan, or override a limit, that the policy lacks",
    WouldBreakBans: 409 "would_break_bans" "bans go by a key whose `type` or `secret` the policy changes",
    UpgradePending: 409 "upgrade_pending" "this needs a newer format, which the members in `held_by` hold back",
    WouldLoseQuorum: 409 "would_lose_quorum" "too few of the voters that would remain are answering",
    NameTaken: 409 "name_taken" "a member with another data directory has this name",
    NodeUnreachable: 409 "node_unreachable" "the leader cannot reach that node",
    NodeUnsuitable: 409 "node_unsuitable" "that node cannot take this part",
    JournalTrimmed: 410 "journal_trimmed" "the journal no longer reaches back so far; see `keep` and `max_bytes` under [journal]",
    ChargesLost: 410 "charges_lost" "no member has the charges that come next",
    PolicyChanged: 412 "policy_changed" "the policy is no longer the version in If-Match",
    BodyTooLarge: 413 "body_too_large" "the body is over 64 KiB, a batch over 1 MiB, or a policy over 4 MiB",
    NoQuorum: 503 "no_quorum" "this node cannot reach a majority of the cluster",
    NoPolicy: 503 "no_policy" "the cluster has no policy yet; give it one with `quorate policy apply`",
    Overloaded: 503 "overloaded" "this node has more requests than it can carry",
    StateFull: 503 "state_full" "the cluster or the limit holds as much as it may, or the account holds its share of that",
    JournalUnavailable: 503 "journal_unavailable" "this node lacks a part of the journal, and a member that may have it does not answer",
    ShuttingDown: 503 "shutting_down" "this node is stopping; ask another",
}

impl Code {
    /// `None` for a code that is newer than this build. Of two that share a name, it is the first.
    pub fn named(name: &str) -> Option<Code> {
        CODES.iter().find(|row| row.2 == name).map(|row| row.0)
    }

    pub fn status(self) -> StatusCode {
        StatusCode::from_u16(CODES[self as usize].1).expect("it has three digits")
    }

    pub fn name(self) -> &'static str {
        CODES[self as usize].2
    }

    /// For `/openapi.json`, and the message of a failure that has no more to say.
    pub fn meaning(self) -> &'static str {
        CODES[self as usize].3
    }
}

/// Any answer that is neither a success nor a limit's refusal.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct Failure {
    /// `false` on a 503 and for a ban, so that a caller who reads only this fails closed.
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

/// A limit whose live counters a policy cannot keep.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct Dropped {
    pub limit: Arc<str>,
    pub counters: usize,
}

/// A mistake in a policy.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct Problem {
    pub line: usize,
    pub column: usize,
    pub message: String,
    #[cfg_attr(feature = "server", schema(required))]
    pub fix: Option<String>,
}

#[cfg(test)]
mod tests {
    use super::CODES;

    #[test]
    fn the_manual_lists_each_code_beside_its_status() {
        let (_, errors) = include_str!("../../docs/api.md")
            .split_once("\n## Errors")
            .unwrap();
        for (_, status, name, _) in CODES {
            let is_listed = errors
                .lines()
                .any(|line| match Vec::from_iter(line.split('|'))[..] {
                    [_, statuses, codes, _] => {
                        statuses.contains(&status.to_string())
                            && codes.contains(&format!("`{name}`"))
                    }
                    _ => false,
                });
            assert!(is_listed, "{status} {name}");
        }
    }
}
