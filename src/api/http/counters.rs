//! Usage, the list of a limit's counters, and refunds, top-ups and resets.

use axum::Extension;
use serde::Deserialize;
use serde_json::json;
use utoipa::ToSchema;

use crate::api::access::{Caller, Token};
use crate::api::failure::Failure;
use crate::api::json::Json;
use crate::api::route::examples::{self, adjusted};
use crate::api::route::{Body, Params, Reply, Route, Segment, Shared, schemas};
use crate::api::text;
use crate::ledger;
use crate::limiter::{Adjusting, Limiter};
use crate::wire::Role::{Admin, Billing, Check, Read};
use crate::wire::{AdjustBody, Adjusted, Balance, Code::*, Counters, Keys, PastPeriod, Usage};

pub fn routes() -> Vec<Route> {
    let page = json!({"counters": [examples::counter()], "next_cursor": null});
    let units =
        |units: u64| json!({"name": "monthly", "keys": {"account": "acme"}, "units": units});
    let counter = json!({"name": "burst", "keys": {"account": "acme"}});
    let afterwards = "The counter afterwards.";
    let routes = [
        Route::new(Check, "GET /v1/usage/{name}", get_usage)
            .summary("Read a counter")
            .gives("The counter.", examples::usage())
            .fails([UnknownLimit, MissingKey, Forbidden]),
        Route::new(Read, "GET /v1/counters/{name}", list_counters)
            .summary("List a limit's counters")
            .gives("A page, most used first.", page)
            .fails([UnknownLimit]),
        Route::new(Check, "POST /v1/refund", refund)
            .also(Billing)
            .audited()
            .summary("Give confirmed units back")
            .note("A check token may refund a quota whose period is `forever`, and no other.")
            .takes_as("RefundBody", units(50))
            .gives(afterwards, adjusted(examples::usage(), 50))
            .fails([UnknownLimit, MissingKey, IdempotencyConflict, StateFull])
            .fails([Forbidden]),
        Route::new(Billing, "POST /v1/top-up", top_up)
            .summary("Raise a quota for this period")
            .takes_as("TopUpBody", units(500))
            .gives(afterwards, adjusted(examples::raised_usage(), 500))
            .fails([
                CountTooLarge,
                UnknownLimit,
                MissingKey,
                IdempotencyConflict,
                StateFull,
            ]),
        Route::new(Admin, "POST /v1/reset", reset)
            .summary("Clear a counter or a lock")
            .takes_as("ResetBody", counter)
            .gives(afterwards, adjusted(examples::rate_usage(), 7))
            .fails([UnknownLimit, MissingKey, IdempotencyConflict, StateFull]),
    ];
    let about = "A limit of the policy.";
    Vec::from(routes.map(|it| it.in_path(about, schemas::short_text(), "monthly")))
}

/// A token with `operations` has to do only with their limits.
fn admit_limit(limiter: &Limiter, token: &Token, name: &str) -> Result<(), Failure> {
    let Some(operations) = token.issued().and_then(|it| it.operations.as_ref()) else {
        return Ok(());
    };
    let (_, policy) = limiter.overview.own_policy();
    let operations = operations.iter().filter_map(|it| policy.operations.get(it));
    let mut limits = operations.flat_map(|it| policy.limits_at(&it.limits));
    match limits.any(|it| *it.name == *name) {
        true => Ok(()),
        false => Err(Failure::new(
            Forbidden,
            "none of the token's operations has this limit",
        )),
    }
}

async fn get_usage(
    limiter: Shared,
    token: Extension<Token>,
    name: Segment,
    keys: Params<Keys>,
) -> Reply<Usage> {
    let name = name?.0;
    admit_limit(&limiter, &token, &name)?;
    let usage = limiter.reads.usage(&name, &keys?.0).await?;
    Ok(Json(describe(&limiter, [&usage], true)?.remove(0)))
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
struct Listing {
    /// Only those with nothing left.
    spent: bool,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
    #[schema(schema_with = text::page_size_schema)]
    limit: Option<usize>,
}

async fn list_counters(limiter: Shared, name: Segment, query: Params<Listing>) -> Reply<Counters> {
    let query = query?.0;
    let (cursor, size) = text::parse_page(query.cursor, query.limit)?;
    let page = (limiter.reads.counters(&name?, query.spent, cursor, size)).await?;
    Ok(Json(Counters {
        counters: describe(&limiter, &page.items, false)?,
        next_cursor: page.next.map(text::cursor),
    }))
}

/// An application gives back what its users own; any other refund needs the role `billing`.
async fn refund(
    limiter: Shared,
    token: Extension<Token>,
    caller: Extension<Caller>,
    body: Body<AdjustBody>,
) -> Reply<Adjusted> {
    let Json(body) = body?;
    admit_limit(&limiter, &token, &body.name)?;
    let adjusting = match token.role.includes(Billing) {
        true => Adjusting::Refund,
        false if limiter.reads.counts_forever(&body.name).await? => Adjusting::OwnRefund,
        false => return Err(token.lacks(&[Billing])),
    };
    adjust(&limiter, adjusting, body, &token, &caller).await
}

async fn top_up(
    limiter: Shared,
    token: Extension<Token>,
    caller: Extension<Caller>,
    body: Body<AdjustBody>,
) -> Reply<Adjusted> {
    adjust(&limiter, Adjusting::TopUp, body?.0, &token, &caller).await
}

async fn reset(
    limiter: Shared,
    token: Extension<Token>,
    caller: Extension<Caller>,
    body: Body<AdjustBody>,
) -> Reply<Adjusted> {
    adjust(&limiter, Adjusting::Reset, body?.0, &token, &caller).await
}

async fn adjust(
    limiter: &Limiter,
    adjusting: Adjusting,
    body: AdjustBody,
    token: &Token,
    caller: &Caller,
) -> Reply<Adjusted> {
    let (adjusted, place) = limiter
        .admin
        .adjust(adjusting, body, caller.request_id.as_str(), &token.name())
        .await?;
    let usage = describe(limiter, [&adjusted.usage], true)?.remove(0);
    Ok(Json(Adjusted {
        units: adjusted.units,
        replayed: adjusted.replayed,
        usage,
        place: text::place(place),
    }))
}

/// With the keys made fit to be shown, by the policy as it is now.
pub fn describe<'a>(
    limiter: &Limiter,
    usages: impl IntoIterator<Item = &'a ledger::Usage>,
    with_history: bool,
) -> Result<Vec<Usage>, Failure> {
    let mut usages = Vec::from_iter(usages.into_iter().map(|it| unmasked(it, with_history)));
    let keys = usages.iter_mut().map(|it| &mut it.keys);
    limiter.reads.mask(keys)?;
    Ok(usages)
}

fn unmasked(usage: &ledger::Usage, with_history: bool) -> Usage {
    let (standing, level) = (&usage.standing, usage.standing.level);
    let limit = &usage.policy.limits[standing.limit];
    let boundary = |at| text::boundary(at, limit, usage.account.as_deref());
    let history = usage.history.iter().map(|tab| PastPeriod {
        start: boundary(tab.start),
        end: boundary(tab.end),
        limit: tab.last_limit,
        used: tab.used(),
        confirmed: tab.confirmed,
        reserved: tab.used() - tab.confirmed,
        granted: usage.wallet.as_ref().map_or(0, |it| it.paid(tab)),
    });
    let grants = usage
        .wallet
        .iter()
        .flat_map(|it| it.present(usage.now))
        .map(|it| Balance {
            id: it.terms.id.clone(),
            remaining: it.remaining(usage.now),
            expires_at: text::end(it.terms.expires_at),
        });
    let names = limit.per.iter().map(String::as_str);
    Usage {
        name: limit.name.clone(),
        kind: limit.kind.name().to_owned(),
        keys: text::keys(names.zip(standing.key.parts())),
        window_ms: ledger::stated_window_ms(limit, &standing.key),
        grants: limit.quota().map(|_| grants.collect()),
        limit: level.allowance,
        used: level.used,
        confirmed: level.used - level.reserved,
        reserved: level.reserved,
        remaining: level.remaining,
        top_up: usage.period.map_or(0, |tab| tab.top_up),
        reset_at: level.reset_at.map(boundary),
        history: with_history.then(|| history.collect()),
        history_from: usage.history_from.map(boundary),
    }
}
