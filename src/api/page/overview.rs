//! What the page polls. None of it adds to the log.

use std::sync::Arc;

use axum::Extension;
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::balance::{self, ShownCounter};
use super::spending::get_spending;
use crate::api::access::{Role::Read, Token};
use crate::api::http::{members, reservations};
use crate::api::json::{Json, merge};
use crate::api::route::{Params, Reply, Route, Shared, examples};
use crate::api::text;
use crate::consensus::Traffic;
use crate::ledger::{Account, Time};
use crate::limiter::TRAFFIC_SECONDS;
use crate::policy::{Kind, Limit, PERIODS, word_for};
use crate::wire::{self, Code::*};

/// Less than the nodes keep, since a survey is shared for a while and their clocks differ a little.
const SECONDS: u64 = TRAFFIC_SECONDS - 10;

pub fn routes() -> Vec<Route> {
    let cluster = json!({
        "node": "n1", "at": examples::NOW, "leader": "n1", "format": {"active": 2, "newest": 2, "held_by": []}, "traffic_from": "2027-01-10T09:15:41.000Z",
        "members": [{
            "name": "n1", "address": "127.0.0.1:7500", "voter": true, "lag": 0,
            "version": env!("CARGO_PKG_VERSION"), "newest_format": 2,
            "report": {
                "role": "leader", "has_quorum": true, "term": 1, "applied_index": 812,
                "admitted": [4, 6, 0], "refused": [0, 1, 3],
            },
        }],
    });
    let shown = |usage| merge(usage, json!({"grants": null}));
    let highlights = json!({
        "at": examples::NOW, "nearest": [shown(examples::counter())], "refusing": [],
        "reservations": [examples::open_reservation()],
        "totals": {"from_80": 0, "from_95": 0, "refusing": 0, "reservations": 1},
    });
    let usages = json!({
        "account": {"plan": "pro", "seats": 5, "overridden": [], "scheduled": null},
        "usages": [examples::rate_usage(), shown(examples::raised_usage())],
    });
    let spending =
        json!({"days": [{"date": "2027-01-10", "quotas": {}}], "latest": [examples::charge()]});
    let outline = json!({
        "version": 1, "secret_keys": [], "amounts": [], "text": examples::POLICY,
        "operations": [{"name": "export", "cost": 250, "limits": ["burst", "monthly"]}],
        "limits": [{
            "name": "burst", "kind": "rate", "limit": 10, "per": ["account"], "window_ms": 10_000,
            "period": null, "optional": false, "shadow": false, "delays": false, "unshared": false,
            "amount": null, "from_request": false, "rolls_over": false,
        }],
    });
    vec![
        Route::new(Read, "GET /v1/overview", get_overview)
            .without_quorum()
            .summary("Survey the members")
            .gives("With or without a quorum.", cluster)
            .fails([Overloaded, ShuttingDown]),
        Route::new(Read, "GET /v1/overview/highlights", get_highlights)
            .summary("List what is nearly spent, refusing or held")
            .gives("Three lists.", highlights),
        Route::new(Read, "GET /v1/overview/usage", get_usages)
            .summary("Read every counter of some keys")
            .gives("The counters.", usages),
        Route::new(Read, "GET /v1/overview/spending", get_spending)
            .summary("Read an account's use by day, and its latest charges")
            .gives("From the journal.", spending)
            .fails([JournalUnavailable]),
        Route::new(Read, "GET /v1/overview/policy", get_outline)
            .without_quorum()
            .summary("Read the policy in outline")
            .gives("With or without a quorum.", outline),
    ]
}

/// The whole cluster, as far as one node can reach it.
#[derive(Serialize, ToSchema)]
struct Overview {
    /// The node that answers.
    node: String,
    /// Cluster time or, without a quorum, this node's clock.
    at: String,
    /// Null unless a member that answered leads, with a quorum.
    #[schema(required)]
    leader: Option<String>,
    /// When the first second of each member's `admitted` and `refused` began.
    traffic_from: String,
    members: Vec<OverviewMember>,
    format: wire::Format,
}

#[derive(Serialize, ToSchema)]
struct OverviewMember {
    name: String,
    /// Where its peers reach it.
    address: String,
    voter: bool,
    /// Of its build, once it has been heard from.
    #[schema(required)]
    version: Option<String>,
    /// The newest that its build knows.
    #[schema(required)]
    newest_format: Option<u32>,
    /// Entries behind the leader. Null when there is no `leader`.
    #[schema(required)]
    lag: Option<u64>,
    /// Null if it did not answer in time.
    #[schema(required)]
    report: Option<MemberReport>,
}

/// What a member says of itself.
#[derive(Serialize, ToSchema)]
struct MemberReport {
    #[schema(example = "follower")]
    role: String,
    has_quorum: bool,
    term: u64,
    applied_index: u64,
    /// Requests in each whole second since `traffic_from`, dry runs aside. A restart zeroes them.
    admitted: Vec<u32>,
    refused: Vec<u32>,
}

async fn get_overview(limiter: Shared) -> Reply<Overview> {
    let survey = limiter.overview.survey().await?;
    let leader = survey.leader();
    let now = survey.at.0 / 1000;
    let seconds = now.saturating_sub(SECONDS)..now;
    let series = |traffic: &Traffic, outcome: usize| {
        let count = |second| traffic.get(&second).map_or(0, |counts| counts[outcome]);
        seconds.clone().map(count).collect()
    };
    let members = survey.status.members.iter().map(|member| OverviewMember {
        name: member.name.clone(),
        address: member.address.clone(),
        voter: member.voter,
        version: member.build.as_ref().map(|it| it.version.clone()),
        newest_format: member.build.as_ref().map(|it| it.newest_format.0),
        lag: leader.and_then(|(_, node)| node.lags.get(&member.name).copied()),
        report: (survey.nodes.get(&member.name)).map(|node| MemberReport {
            role: node.role.clone(),
            has_quorum: node.has_proof,
            term: node.term,
            applied_index: node.applied_index,
            admitted: series(&node.traffic, 0),
            refused: series(&node.traffic, 1),
        }),
    });
    Ok(Json(Overview {
        node: survey.status.node.clone(),
        at: text::instant(survey.at),
        leader: leader.map(|(name, _)| name.clone()),
        traffic_from: text::instant(Time(seconds.start * 1000)),
        members: members.collect(),
        format: members::format(&survey.status),
    }))
}

/// Each list has up to 50 items.
#[derive(Serialize, ToSchema)]
struct Highlights {
    /// When the walk over the ledger began. One walk serves all callers for 2 s or more.
    at: String,
    /// Counters of all quotas, by the share of its own limit that each has used.
    nearest: Vec<ShownCounter>,
    /// Counters that refused a request in the last minute, at any node. The limits take turns, each
    /// with its most used first.
    refusing: Vec<RefusingCounter>,
    /// The oldest that are open.
    reservations: Vec<wire::Reservation>,
    totals: HighlightTotals,
}

/// A counter as it stood at its last refusal.
#[derive(Serialize, ToSchema)]
struct RefusingCounter {
    #[serde(flatten)]
    usage: wire::Usage,
    refused_at: String,
}

/// Over the whole ledger.
#[derive(Serialize, ToSchema)]
struct HighlightTotals {
    /// Counters of quotas that have used 80% of their limit or more.
    from_80: usize,
    from_95: usize,
    /// A node remembers at least the last 256 of each limit.
    refusing: usize,
    reservations: usize,
}

async fn get_highlights(limiter: Shared) -> Reply<Highlights> {
    let found = limiter.overview.highlights().await?;
    let refused = limiter.overview.refusing().await?;
    let usages = balance::describe(&limiter, refused.counters.iter().map(|it| &it.0), false)?;
    let times = refused.counters.iter().map(|it| text::instant(it.1));
    let refusing = usages.into_iter().zip(times);
    let refusing = refusing.map(|(it, refused_at)| RefusingCounter {
        usage: it.usage,
        refused_at,
    });
    Ok(Json(Highlights {
        at: text::instant(found.at),
        nearest: balance::describe(&limiter, &found.nearest, false)?,
        refusing: refusing.collect(),
        reservations: reservations::describe_open(&limiter, &found.reservations)?,
        totals: HighlightTotals {
            from_80: found.from_80,
            from_95: found.from_95,
            refusing: refused.total,
            reservations: found.all_reservations,
        },
    }))
}

#[derive(Serialize, ToSchema)]
struct Usages {
    /// Null unless the keys name a stored account.
    #[schema(required)]
    account: Option<AccountTerms>,
    /// One for each limit that counts by exactly these keys.
    usages: Vec<ShownCounter>,
}

/// What decides an account's limits.
#[derive(Serialize, ToSchema)]
struct AccountTerms {
    #[schema(required)]
    plan: Option<String>,
    seats: u64,
    /// Those of `usages` for which it has a value of its own.
    overridden: Vec<Arc<str>>,
    #[schema(required)]
    scheduled: Option<ScheduledTerms>,
}

/// The account after a change that waits for its time.
#[derive(Serialize, ToSchema)]
struct ScheduledTerms {
    at: String,
    #[schema(required)]
    plan: Option<String>,
    seats: u64,
    /// The account's other fields that change then.
    also: Vec<&'static str>,
}

async fn get_usages(limiter: Shared, keys: Params<wire::Keys>) -> Reply<Usages> {
    let (account, usages) = limiter.reads.usages(&keys?.0)?;
    let account = account.map(|account| {
        let overridden = usages.iter().filter_map(|usage| {
            let limit = &usage.policy.limits[usage.standing.limit];
            let value_of = |name: &str| {
                let position = limit.per.iter().position(|it| it == name)?;
                usage.standing.key.parts().nth(position)
            };
            let own = account.overrides.get(&*limit.name)?.pick(value_of);
            own.map(|_| limit.name.clone())
        });
        AccountTerms {
            plan: account.plan.clone(),
            seats: account.seats,
            overridden: overridden.collect(),
            scheduled: scheduled_terms(&account),
        }
    });
    let usages = balance::describe(&limiter, &usages, true)?;
    Ok(Json(Usages { account, usages }))
}

fn scheduled_terms(account: &Account) -> Option<ScheduledTerms> {
    let at = account.scheduled.as_ref()?.at;
    let then = account.changed_by(at)?;
    let fields = [
        ("type", then.account_type != account.account_type),
        ("overrides", then.overrides != account.overrides),
        ("time_zone", then.time_zone != account.time_zone),
        ("billing_day", then.billing_day != account.billing_day),
    ];
    Some(ScheduledTerms {
        at: text::instant(at),
        plan: then.plan,
        seats: then.seats,
        also: fields.iter().filter(|it| it.1).map(|it| it.0).collect(),
    })
}

/// The policy that the answering node has, with or without a quorum.
#[derive(Serialize, ToSchema)]
struct Outline {
    /// The `policy_version` of the status.
    version: u64,
    limits: Vec<OutlinedLimit>,
    /// In the order of their names.
    operations: Vec<OutlinedOperation>,
    /// What a request can bring beside its cost.
    amounts: Vec<OutlinedAmount>,
    /// The names of the keys that are secret, or sealed as credentials.
    secret_keys: Vec<String>,
    /// The TOML.
    text: String,
}

#[derive(Serialize, ToSchema)]
struct OutlinedLimit {
    name: Arc<str>,
    #[schema(example = "quota")]
    kind: &'static str,
    /// As in the policy: a number, `"unlimited"`, `{"per_seat", "min", "max"}` or `{"by", "values", "default"}`.
    limit: Value,
    per: Vec<String>,
    /// A rate's or a lockout's.
    #[schema(required)]
    window_ms: Option<u64>,
    /// A quota's.
    #[schema(required, example = "month")]
    period: Option<&'static str>,
    optional: bool,
    shadow: bool,
    /// Whether it puts a request off before it would refuse one.
    delays: bool,
    /// Whether each node counts it alone.
    unshared: bool,
    /// What it counts in the place of a request's cost.
    #[schema(required)]
    amount: Option<Arc<str>>,
    /// Whether a request may state its value.
    from_request: bool,
    /// Whether what a period leaves of it is kept for the next.
    rolls_over: bool,
}

#[derive(Serialize, ToSchema)]
struct OutlinedAmount {
    name: Arc<str>,
    #[schema(required)]
    default: Option<u64>,
}

#[derive(Serialize, ToSchema)]
struct OutlinedOperation {
    name: Arc<str>,
    cost: u64,
    /// In the order of deciding.
    limits: Vec<Arc<str>>,
}

async fn get_outline(limiter: Shared, token: Extension<Token>) -> Reply<Outline> {
    let (version, policy) = limiter.overview.own_policy();
    let text = text::policy_for(token.role, &policy.text);
    let name = |index: &usize| policy.limits[*index].name.clone();
    let operations = policy.operations.values().map(|it| OutlinedOperation {
        name: it.name.clone(),
        cost: it.cost,
        limits: it.limits.iter().map(name).collect(),
    });
    let mut operations: Vec<_> = operations.collect();
    operations.sort_by(|a, b| a.name.cmp(&b.name));
    let amounts = policy.amounts.iter().map(|(name, default)| OutlinedAmount {
        name: name.clone(),
        default: *default,
    });
    let secrets = (policy.key_rules()).filter(|(_, rule)| rule.secret || rule.is_sealed);
    Ok(Json(Outline {
        version,
        limits: policy.limits.iter().map(outline).collect(),
        operations,
        amounts: amounts.collect(),
        secret_keys: secrets.map(|(name, _)| name.to_owned()).collect(),
        text,
    }))
}

fn outline(limit: &Limit) -> OutlinedLimit {
    let (window_ms, period) = match &limit.kind {
        Kind::Rate(rate) => (Some(rate.window_ms), None),
        Kind::Lockout(lockout) => (Some(lockout.window_ms), None),
        Kind::Quota(quota) => (None, Some(word_for(quota.period, PERIODS))),
        Kind::Size | Kind::Concurrency => (None, None),
    };
    OutlinedLimit {
        name: limit.name.clone(),
        kind: limit.kind.name(),
        limit: limit.allowance.to_json(),
        per: limit.per.clone(),
        window_ms,
        period,
        optional: limit.optional,
        shadow: limit.shadow,
        delays: matches!(&limit.kind, Kind::Rate(rate) if rate.max_delay_ms > 0),
        unshared: matches!(&limit.kind, Kind::Rate(rate) if !rate.shared),
        amount: limit.amount.clone(),
        from_request: limit.from_request,
        rolls_over: limit.quota().is_some_and(|it| it.rollover.is_some()),
    }
}
