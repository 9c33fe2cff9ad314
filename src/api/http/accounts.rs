//! Accounts: their plans, seats and overrides.

use axum::Extension;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use crate::api::access::Token;
use crate::api::failure::Failure;
use crate::api::json::{self, Json, merge};
use crate::api::route::examples::{account, placed};
use crate::api::route::{Body, Params, Reply, Route, Segment, Shared, schemas};
use crate::api::text;
use crate::ledger::{self, Digest, Place, Scheduled};
use crate::policy::LimitValue;
use crate::wire::Role::{Billing, Read};
use crate::wire::{Account, AccountBody, Accounts, Code::*, Deleted, Erased};

/// An id may be empty, and a cursor may not.
const CURSOR_PREFIX: &str = "acc_";

pub fn routes() -> Vec<Route> {
    let overrides = json!({"monthly": 500_000});
    let patched = account(overrides.clone());
    let routes = [
        Route::new(Billing, "PUT /v1/accounts/{id}", put_account)
            .summary("Create or replace an account")
            .takes(json!({"plan": "pro", "seats": 5, "time_zone": "Asia/Tokyo"}))
            .gives("As it is now.", placed(account(json!({}))))
            .leads_to(&["patch_account", "get_account", "delete_account"], "/id")
            .fails([UnknownPlan, CountTooLarge, StateFull, UpgradePending]),
        Route::new(Billing, "PATCH /v1/accounts/{id}", patch_account)
            .summary("Create or change an account")
            .takes(json!({"overrides": overrides}))
            .gives("As it is now.", placed(patched.clone()))
            .fails([UnknownPlan, CountTooLarge, StateFull, UpgradePending]),
        Route::new(Read, "GET /v1/accounts/{id}", get_account)
            .summary("Read an account")
            .gives("The account.", patched.clone())
            .fails([UnknownAccount]),
        Route::new(Read, "GET /v1/accounts", list_accounts)
            .summary("List accounts")
            .gives(
                "A page, in the order of the ids.",
                json!({"accounts": [patched], "next_cursor": null}),
            ),
        Route::new(Billing, "DELETE /v1/accounts/{id}", delete_account)
            .summary("Delete an account")
            .note("What it has used stays used, unless it is erased.")
            .gives(
                "As it was or, after an erasure, only a hash of its id.",
                placed(patched),
            )
            .fails([UnknownAccount, UpgradePending]),
    ];
    let about = "The value of the key `account`.";
    Vec::from(routes.map(|it| it.in_path(about, schemas::short_text(), "acme")))
}

async fn put_account(
    limiter: Shared,
    token: Extension<Token>,
    id: Segment,
    body: Body<AccountBody>,
) -> Reply<Account> {
    let id = id?.0;
    let (account, place) = limiter
        .admin
        .put_account(&id, body?.0, &token.name())
        .await?;
    Ok(Json(describe(&id, &account, Some(place))))
}

/// A JSON merge patch of an account, in which null unsets a field.
#[derive(Deserialize, ToSchema)]
#[schema(value_type = AccountBody)]
struct AccountPatch(Value);

async fn patch_account(
    limiter: Shared,
    token: Extension<Token>,
    id: Segment,
    body: Body<AccountPatch>,
) -> Reply<Account> {
    let (id, Json(AccountPatch(patch))) = (id?.0, body?);
    // Merging drops a null, so a misspelt field would vanish unless it is refused first.
    json::parse::<AccountBody>(patch.to_string().as_bytes())?;
    let by = token.name();
    let patched = limiter.admin.patch_account(&id, &by, |old| {
        let mut new = merge(
            json!(old.map(|old| describe(&id, old, None))),
            patch.clone(),
        );
        // It is replaced whole, since its nulls are for when it is made.
        if let Some(scheduled) = patch.get("scheduled") {
            new["scheduled"] = scheduled.clone();
        }
        // So is a value by key that becomes one by seats, or the other way round.
        for (name, value) in schemas::fields(&patch["overrides"]) {
            let is_of_other_kind = |field| {
                value.get(field).is_some_and(|it| !it.is_null())
                    != new["overrides"][name].get(field).is_some()
            };
            let has_kind = ["by", "per_seat"]
                .iter()
                .any(|field| value.get(field).is_some_and(|it| !it.is_null()));
            if has_kind && ["by", "per_seat"].into_iter().any(is_of_other_kind) {
                new["overrides"][name] = merge(Value::Null, value.clone());
            }
        }
        json::parse(new.to_string().as_bytes())
    });
    let (account, place) = patched.await?;
    Ok(Json(describe(&id, &account, Some(place))))
}

async fn get_account(limiter: Shared, id: Segment) -> Reply<Account> {
    let id = id?.0;
    let account = limiter.admin.account(&id).await?;
    Ok(Json(describe(&id, &account, None)))
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
struct Listing {
    /// Only those that have this plan.
    plan: Option<String>,
    /// Only those whose ids begin so.
    prefix: Option<String>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
    #[schema(schema_with = text::page_size_schema)]
    limit: Option<usize>,
}

async fn list_accounts(limiter: Shared, query: Params<Listing>) -> Reply<Accounts> {
    let query = query?.0;
    let (_, size) = text::parse_page(None, query.limit)?;
    let cursor = query.cursor.filter(|it| !it.is_empty()).map(|cursor| {
        let bytes = cursor
            .strip_prefix(CURSOR_PREFIX)
            .map(|it| BASE64_URL_SAFE_NO_PAD.decode(it));
        let id = bytes.and_then(|it| String::from_utf8(it.ok()?).ok());
        id.ok_or_else(|| Failure::invalid("cursor: not one that a page gave"))
    });
    let (cursor, plan) = (
        cursor.transpose()?.map(Into::into),
        query.plan.filter(|it| !it.is_empty()),
    );
    let prefix = query.prefix.unwrap_or_default();
    let page = limiter.admin.accounts(plan, prefix, cursor, size).await?;
    let accounts = page.items.iter().map(|(id, it)| describe(id, it, None));
    let cursor = |id: &str| CURSOR_PREFIX.to_owned() + &BASE64_URL_SAFE_NO_PAD.encode(id);
    Ok(Json(Accounts {
        accounts: accounts.collect(),
        next_cursor: page.next.as_deref().map(cursor),
    }))
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
struct Deleting {
    /// Also remove all that it has used, and every other trace of its id. It need not be stored.
    erase: bool,
}

async fn delete_account(
    limiter: Shared,
    token: Extension<Token>,
    id: Segment,
    how: Params<Deleting>,
) -> Reply<Deleted> {
    let (id, by) = (id?.0, token.name());
    if how?.erase {
        let (subject, place) = limiter.admin.erase_account(&id, &by).await?;
        let (erased, place) = (erased(&subject), Some(text::place(place)));
        return Ok(Json(Deleted::Erased(Erased { erased, place })));
    }
    let (account, place) = limiter.admin.delete_account(&id, &by).await?;
    Ok(Json(Deleted::Account(describe(&id, &account, Some(place)))))
}

/// What stands for an erased account.
pub fn erased(subject: &Digest) -> String {
    format!("erased:{}", text::hex(subject))
}

pub fn describe(id: &str, account: &ledger::Account, place: Option<Place>) -> Account {
    let overrides = (account.overrides.iter()).map(|(name, it)| (name.clone(), it.to_json()));
    Account {
        id: id.to_owned(),
        plan: account.plan.clone(),
        seats: account.seats,
        account_type: account.account_type.clone(),
        overrides: overrides.collect(),
        time_zone: account.time_zone.clone(),
        billing_day: account.billing_day.map(|day| day.unsigned_abs().into()),
        scheduled: account.scheduled.as_deref().map(describe_scheduled),
        place: place.map(text::place),
    }
}

fn describe_scheduled(change: &Scheduled) -> Map<String, Value> {
    let overrides = (change.overrides.iter())
        .map(|(name, it)| (name, json!(it.as_ref().map(LimitValue::to_json))));
    let overrides = (!change.overrides.is_empty()).then(|| Value::from_iter(overrides));
    let fields = [
        ("at", Some(text::instant(change.at).into())),
        ("plan", change.plan.as_ref().map(|it| json!(it))),
        ("seats", change.seats.map(Value::from)),
        ("type", change.account_type.as_deref().map(Value::from)),
        (
            "overrides",
            overrides.or(change.clears_overrides.then_some(Value::Null)),
        ),
        ("time_zone", change.time_zone.as_ref().map(|it| json!(it))),
        ("billing_day", change.billing_day.map(|it| json!(it))),
    ];
    fields
        .into_iter()
        .filter_map(|(name, value)| Some((name.to_owned(), value?)))
        .collect()
}
