//! `/v1/accounts/{id}`.

use axum::body::Body;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::response::Response;
use serde_json::{Map, Value, json};

use super::{Failure, Shared, json, text};
use crate::ledger::{Account, Place};
use crate::wire::{self, AccountBody};

type Id = Result<Path<String>, PathRejection>;

pub async fn get(State(limiter): Shared, id: Id) -> Result<Response, Failure> {
    let Path(id) = id?;
    let account = limiter.admin.account(&id).await?;
    Ok(json::answer(&describe(&id, &account, None)))
}

pub async fn put(State(limiter): Shared, id: Id, body: Body) -> Result<Response, Failure> {
    let Path(id) = id?;
    let (account, place) = limiter
        .admin
        .put_account(&id, json::read(body).await?)
        .await?;
    Ok(json::answer(&describe(&id, &account, Some(place))))
}

pub async fn patch(State(limiter): Shared, id: Id, body: Body) -> Result<Response, Failure> {
    let Path(id) = id?;
    let patch: Value = json::read(body).await?;
    // Merging drops a null, so a misspelt field would vanish unless it is refused first.
    json::parse::<AccountBody>(patch.to_string().as_bytes())?;
    let patched = limiter.admin.patch_account(&id, |old| {
        let mut merged = old.map_or(json!({}), |old| json!(describe(&id, old, None)));
        merge(&mut merged, &patch);
        json::parse(merged.to_string().as_bytes())
    });
    let (account, place) = patched.await?;
    Ok(json::answer(&describe(&id, &account, Some(place))))
}

pub async fn delete(State(limiter): Shared, id: Id) -> Result<Response, Failure> {
    let Path(id) = id?;
    let (account, place) = limiter.admin.delete_account(&id).await?;
    Ok(json::answer(&describe(&id, &account, Some(place))))
}

/// JSON merge patch (RFC 7396).
fn merge(target: &mut Value, patch: &Value) {
    let Value::Object(changes) = patch else {
        *target = patch.clone();
        return;
    };
    let mut fields = match target.take() {
        Value::Object(fields) => fields,
        _ => Map::new(),
    };
    for (name, change) in changes {
        match change {
            Value::Null => drop(fields.remove(name)),
            _ => merge(fields.entry(name).or_insert(Value::Null), change),
        }
    }
    *target = fields.into();
}

fn describe(id: &str, account: &Account, place: Option<Place>) -> wire::Account {
    wire::Account {
        id: id.to_owned(),
        plan: account.plan.clone(),
        seats: account.seats,
        account_type: account.account_type.clone(),
        overrides: account
            .overrides
            .iter()
            .map(|(name, allowance)| (name.clone(), allowance.to_json()))
            .collect(),
        time_zone: account.time_zone.clone(),
        billing_day: account.billing_day.map(|day| day.unsigned_abs().into()),
        place: place.map(text::place),
    }
}
