//! Grants and overrides: what one counter has beside its plan.

use std::sync::Arc;

use axum::Extension;
use serde_json::{Value, json};

use crate::api::access::Token;
use crate::api::failure::Failure;
use crate::api::json::{Json, merge};
use crate::api::route::examples::{NOW, placed};
use crate::api::route::{Body, Params, Reply, Route, Segment, Shared, schemas};
use crate::api::text;
use crate::ledger::{self, GrantTerms, Granted, Place, Time};
use crate::limiter::{Limiter, Overridden};
use crate::wire::Role::{Billing, Read};
use crate::wire::{Code::*, Grant, GrantBody, Grants, Keys, Override, OverrideBody, Overrides};

fn in_query(name: &str, about: &str, schema: Value) -> Value {
    json!({"name": name, "in": "query", "description": about, "schema": schema})
}

/// For a list whose other parameters are keys.
pub fn paged(route: Route) -> Route {
    let (text, size) = (json!({"type": "string"}), text::page_size_schema().build());
    route
        .parameter(in_query(
            "cursor",
            "The `next_cursor` of the page before.",
            text,
        ))
        .parameter(in_query("limit", "The most on a page.", json!(size)))
}

pub fn routes() -> Vec<Route> {
    let (id, end) = ("pay_1042", "2037-01-01T00:00:00.000Z");
    let given = json!({"id": id, "name": "monthly", "keys": {"account": "acme"}, "units": 5000, "expires_at": end, "note": "A prepaid pack"});
    let figures = json!({"spent": 0, "reserved": 0, "remaining": 5000, "expired": 0, "voided": 0, "priority": 0, "starts_at": NOW});
    let grant = merge(given.clone(), figures);
    let voided = merge(
        grant.clone(),
        json!({"remaining": 0, "voided": 5000, "voided_at": NOW}),
    );
    let own = json!({"keys": {"account": "acme"}, "limit": 2500, "expires_at": end});
    let stored = merge(json!({"name": "monthly"}), own.clone());
    let grants = [
        Route::new(Billing, "POST /v1/grants", create_grant)
            .summary("Give a counter units beside its allowance")
            .note("A repeat of the id adds nothing, until 400 days after the grant's end.")
            .takes(given)
            .gives("The grant.", placed(grant.clone()))
            .leads_to(&["void_grant"], "/id")
            .fails([
                UnknownLimit,
                MissingKey,
                CountTooLarge,
                IdempotencyConflict,
                TooManyGrants,
                UpgradePending,
            ]),
        paged(Route::new(Read, "GET /v1/grants", list_grants))
            .parameter(in_query(
                "name",
                "Only this quota's. With all its keys, rollovers are listed too.",
                schemas::short_text(),
            ))
            .summary("List grants")
            .gives(
                "A page, oldest first.",
                json!({"grants": [grant], "next_cursor": null}),
            )
            .fails([UnknownLimit]),
        Route::new(Billing, "DELETE /v1/grants/{id}", void_grant)
            .in_path("As it was given.", schemas::short_text(), id)
            .summary("Void what is left of a grant")
            .gives("The grant afterwards.", placed(voided))
            .fails([UnknownGrant, UpgradePending]),
    ];
    let overrides = [
        Route::new(Billing, "PUT /v1/overrides/{name}", put_override)
            .summary("Give one counter a value of its own")
            .takes(own)
            .gives("As it is now.", placed(stored.clone()))
            .fails([UnknownLimit, MissingKey, UpgradePending]),
        paged(Route::new(Read, "GET /v1/overrides/{name}", list_overrides))
            .summary("List a limit's overrides")
            .gives(
                "A page of those that have the keys given.",
                json!({"overrides": [stored], "next_cursor": null}),
            )
            .fails([UnknownLimit]),
        Route::new(Billing, "DELETE /v1/overrides/{name}", delete_override)
            .summary("Take a counter's own value away")
            .gives("As it was.", placed(stored))
            .fails([UnknownLimit, MissingKey, UnknownOverride, UpgradePending]),
    ];
    let overrides =
        overrides.map(|it| it.in_path("A limit of the policy.", schemas::short_text(), "monthly"));
    grants.into_iter().chain(overrides).collect()
}

async fn create_grant(
    limiter: Shared,
    token: Extension<Token>,
    body: Body<GrantBody>,
) -> Reply<Grant> {
    let (granted, place) = limiter.admin.grant(body?.0, &token.name()).await?;
    describe(&limiter, granted, Some(place)).map(Json)
}

async fn void_grant(limiter: Shared, token: Extension<Token>, id: Segment) -> Reply<Grant> {
    let (granted, place) = limiter.admin.void(&id?, &token.name()).await?;
    describe(&limiter, granted, Some(place)).map(Json)
}

async fn list_grants(limiter: Shared, query: Params<Keys>) -> Reply<Grants> {
    let mut keys = query?.0;
    let (cursor, size) = text::take_page(&mut keys)?;
    let name = text::take(&mut keys, "name").filter(|it| !it.is_empty());
    let page = limiter
        .admin
        .grants(name.as_deref(), &keys, cursor, size)
        .await?;
    let grants = page
        .items
        .into_iter()
        .map(|it| describe(&limiter, it, None));
    Ok(Json(Grants {
        grants: grants.collect::<Result<_, _>>()?,
        next_cursor: page.next.map(text::cursor),
    }))
}

fn describe(limiter: &Limiter, granted: Granted, place: Option<Place>) -> Result<Grant, Failure> {
    let mut keys = text::keys(granted.keys.iter());
    limiter.reads.mask([&mut keys])?;
    Ok(Grant {
        replayed: granted.replayed,
        place: place.map(text::place),
        ..describe_grant(granted.limit, keys, &granted.grant, granted.now)
    })
}

pub fn describe_grant(name: Arc<str>, keys: Keys, grant: &ledger::Grant, now: Time) -> Grant {
    let (remaining, start) = (grant.remaining(now), grant.start());
    let voided = grant.unused() * u64::from(grant.voided_at.is_some());
    let expired = grant.unused() - remaining - voided;
    let GrantTerms {
        id,
        units,
        priority,
        expires_at,
        note,
        ..
    } = grant.terms.clone();
    Grant {
        id,
        name,
        keys,
        units,
        spent: grant.spent,
        reserved: grant.reserved,
        remaining,
        expired,
        voided,
        priority,
        starts_at: text::instant(start),
        expires_at: text::end(expires_at),
        voided_at: grant.voided_at.map(text::instant),
        note,
        replayed: false,
        place: None,
    }
}

async fn put_override(
    limiter: Shared,
    token: Extension<Token>,
    name: Segment,
    body: Body<OverrideBody>,
) -> Reply<Override> {
    let (new, place) = limiter
        .admin
        .put_override(&name?, body?.0, &token.name())
        .await?;
    masked(&limiter, new, Some(place)).map(Json)
}

async fn delete_override(
    limiter: Shared,
    token: Extension<Token>,
    name: Segment,
    keys: Params<Keys>,
) -> Reply<Override> {
    let (old, place) = limiter
        .admin
        .delete_override(&name?, &keys?.0, &token.name())
        .await?;
    masked(&limiter, old, Some(place)).map(Json)
}

async fn list_overrides(limiter: Shared, name: Segment, query: Params<Keys>) -> Reply<Overrides> {
    let mut keys = query?.0;
    let (cursor, size) = text::take_page(&mut keys)?;
    let page = limiter.admin.overrides(&name?, &keys, cursor, size).await?;
    let overrides = page.items.into_iter().map(|it| masked(&limiter, it, None));
    Ok(Json(Overrides {
        overrides: overrides.collect::<Result<_, _>>()?,
        next_cursor: page.next.map(text::cursor),
    }))
}

fn masked(limiter: &Limiter, it: Overridden, place: Option<Place>) -> Result<Override, Failure> {
    let mut keys = text::keys(it.keys.iter());
    limiter.reads.mask([&mut keys])?;
    Ok(Override {
        place: place.map(text::place),
        ..describe_override(it.limit, keys, &it.value)
    })
}

pub fn describe_override(name: Arc<str>, keys: Keys, value: &ledger::Override) -> Override {
    Override {
        name,
        keys,
        limit: value.allowance.to_json(),
        expires_at: text::end(value.expires_at),
        place: None,
    }
}
