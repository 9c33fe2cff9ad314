//! Grants and overrides: what one counter has beside its plan.

use axum::Extension;
use serde_json::{Value, json};

use crate::api::access::Role::Admin;
use crate::api::failure::Failure;
use crate::api::json::{Json, merge};
use crate::api::route::examples::{NOW, placed};
use crate::api::route::{Body, Detail, Detailed, Params, Reply, Route, Segment, Shared, schemas};
use crate::api::text;
use crate::ledger::{GrantTerms, Granted, Place};
use crate::limiter::{Limiter, Overridden};
use crate::wire::{Code::*, Grant, GrantBody, Grants, Keys, Override, OverrideBody, Overrides};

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
    let in_query = |name: &str, about: &str, schema: Value| json!({"name": name, "in": "query", "description": about, "schema": schema});
    let paged = |route: Route| {
        route
            .parameter(in_query(
                "cursor",
                "The `next_cursor` of the page before.",
                json!({"type": "string"}),
            ))
            .parameter(in_query(
                "limit",
                "The most on a page.",
                json!(text::page_size_schema().build()),
            ))
    };
    let grants = [
        Route::new(Admin, "POST /v1/grants", create_grant)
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
        paged(Route::new(Admin, "GET /v1/grants", list_grants))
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
        Route::new(Admin, "DELETE /v1/grants/{id}", void_grant)
            .in_path("As it was given.", schemas::short_text(), id)
            .summary("Void what is left of a grant")
            .gives("The grant afterwards.", placed(voided))
            .fails([UnknownGrant, UpgradePending]),
    ];
    let overrides = [
        Route::new(Admin, "PUT /v1/overrides/{name}", put_override)
            .summary("Give one counter a value of its own")
            .takes(own)
            .gives("As it is now.", placed(stored.clone()))
            .fails([UnknownLimit, MissingKey, UpgradePending]),
        paged(Route::new(
            Admin,
            "GET /v1/overrides/{name}",
            list_overrides,
        ))
        .summary("List a limit's overrides")
        .gives(
            "A page of those that have the keys given.",
            json!({"overrides": [stored], "next_cursor": null}),
        )
        .fails([UnknownLimit]),
        Route::new(Admin, "DELETE /v1/overrides/{name}", delete_override)
            .summary("Take a counter's own value away")
            .gives("As it was.", placed(stored))
            .fails([UnknownLimit, MissingKey, UnknownOverride, UpgradePending]),
    ];
    let overrides =
        overrides.map(|it| it.in_path("A limit of the policy.", schemas::short_text(), "monthly"));
    grants.into_iter().chain(overrides).collect()
}

async fn create_grant(limiter: Shared, body: Body<GrantBody>) -> Detailed<Grant> {
    let (granted, place) = limiter.admin.grant(body?.0).await?;
    let grant = describe(&limiter, granted, Some(place))?;
    let detail = json!({"id": grant.id, "name": grant.name, "keys": grant.keys, "units": grant.units, "replayed": grant.replayed});
    Ok((Extension(Detail(detail.to_string())), Json(grant)))
}

async fn void_grant(limiter: Shared, id: Segment) -> Reply<Grant> {
    let (granted, place) = limiter.admin.void(&id?).await?;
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
    let Granted {
        limit,
        keys,
        grant,
        now,
        replayed,
    } = granted;
    let mut keys = text::keys(keys.iter());
    limiter.reads.mask([&mut keys])?;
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
    } = grant.terms;
    Ok(Grant {
        id,
        name: limit,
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
        replayed,
        place: place.map(text::place),
    })
}

async fn put_override(
    limiter: Shared,
    name: Segment,
    body: Body<OverrideBody>,
) -> Detailed<Override> {
    detailed(&limiter, limiter.admin.put_override(&name?, body?.0).await?)
}

async fn delete_override(limiter: Shared, name: Segment, keys: Params<Keys>) -> Detailed<Override> {
    detailed(
        &limiter,
        limiter.admin.delete_override(&name?, &keys?.0).await?,
    )
}

fn detailed(limiter: &Limiter, (overridden, place): (Overridden, Place)) -> Detailed<Override> {
    let mut answer = describe_override(limiter, overridden)?;
    let detail = Detail(json!(answer).to_string());
    answer.place = Some(text::place(place));
    Ok((Extension(detail), Json(answer)))
}

async fn list_overrides(limiter: Shared, name: Segment, query: Params<Keys>) -> Reply<Overrides> {
    let mut keys = query?.0;
    let (cursor, size) = text::take_page(&mut keys)?;
    let page = limiter.admin.overrides(&name?, &keys, cursor, size).await?;
    let overrides = page
        .items
        .into_iter()
        .map(|it| describe_override(&limiter, it));
    Ok(Json(Overrides {
        overrides: overrides.collect::<Result<_, _>>()?,
        next_cursor: page.next.map(text::cursor),
    }))
}

fn describe_override(limiter: &Limiter, overridden: Overridden) -> Result<Override, Failure> {
    let mut keys = text::keys(overridden.keys.iter());
    limiter.reads.mask([&mut keys])?;
    Ok(Override {
        name: overridden.limit,
        keys,
        limit: overridden.value.allowance.to_json(),
        expires_at: text::end(overridden.value.expires_at),
        place: None,
    })
}
