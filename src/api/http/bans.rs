//! Making, listing and lifting bans.

use axum::Extension;
use serde_json::json;

use super::grants::paged;
use crate::api::access::Token;
use crate::api::failure::Failure;
use crate::api::json::Json;
use crate::api::route::examples::{NOW, placed};
use crate::api::route::{Body, Params, Reply, Route, Shared};
use crate::api::text;
use crate::ledger::{self, Place};
use crate::limiter::Limiter;
use crate::wire::Role::{Billing, Read};
use crate::wire::{Ban, BanBody, Bans, Code::*, Keys};

pub fn routes() -> Vec<Route> {
    let given = json!({"keys": {"account": "acme"}, "note": "Unpaid since March"});
    let ban = json!({"keys": given["keys"], "created_at": NOW, "expires_at": null, "note": given["note"]});
    vec![
        Route::new(Billing, "POST /v1/bans", create_ban)
            .summary("Ban keys")
            .note("A check or a reserve that has all of them gets 403 `banned`. It replaces a ban of the same keys.")
            .takes(given)
            .gives("The ban.", placed(ban.clone()))
            .fails([TooManyBanShapes, UpgradePending]),
        paged(Route::new(Read, "GET /v1/bans", list_bans))
            .summary("List bans")
            .gives("A page of those that have the keys given, oldest first.", json!({"bans": [ban], "next_cursor": null})),
        Route::new(Billing, "DELETE /v1/bans", delete_ban)
            .summary("Lift a ban")
            .gives("As it was.", placed(ban))
            .fails([UnknownBan, UpgradePending]),
    ]
}

async fn create_ban(limiter: Shared, token: Extension<Token>, body: Body<BanBody>) -> Reply<Ban> {
    let (keys, ban, place) = limiter.admin.ban(body?.0, &token.name()).await?;
    masked(&limiter, &keys, &ban, Some(place)).map(Json)
}

async fn delete_ban(limiter: Shared, token: Extension<Token>, keys: Params<Keys>) -> Reply<Ban> {
    let (keys, ban, place) = limiter.admin.lift_ban(&keys?.0, &token.name()).await?;
    masked(&limiter, &keys, &ban, Some(place)).map(Json)
}

async fn list_bans(limiter: Shared, query: Params<Keys>) -> Reply<Bans> {
    let mut keys = query?.0;
    let (cursor, size) = text::take_page(&mut keys)?;
    let page = limiter.admin.bans(&keys, cursor, size).await?;
    let bans = (page.items.iter()).map(|(keys, ban)| masked(&limiter, keys, ban, None));
    Ok(Json(Bans {
        bans: bans.collect::<Result<_, _>>()?,
        next_cursor: page.next.map(text::cursor),
    }))
}

fn masked(
    limiter: &Limiter,
    keys: &ledger::Keys,
    ban: &ledger::Ban,
    place: Option<Place>,
) -> Result<Ban, Failure> {
    let mut keys = text::keys(keys.iter());
    limiter.reads.mask([&mut keys])?;
    Ok(describe(keys, ban, place))
}

pub fn describe(keys: Keys, ban: &ledger::Ban, place: Option<Place>) -> Ban {
    Ban {
        keys,
        created_at: text::instant(ban.created_at),
        expires_at: text::end(ban.expires_at),
        note: ban.note.clone(),
        place: place.map(text::place),
    }
}
