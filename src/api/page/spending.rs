//! What the page shows of one account's journal.

use std::collections::BTreeMap;

use serde::Serialize;
use utoipa::ToSchema;

use crate::api::failure::Failure;
use crate::api::http::billing::describe_charge;
use crate::api::json::Json;
use crate::api::route::{Params, Reply, Shared};
use crate::policy::ACCOUNT_KEY;
use crate::wire::{Charge, Keys};

/// One account's last 31 days.
#[derive(Serialize, ToSchema)]
pub struct Spending {
    /// Oldest first. A day is left out unless the node can add up the whole of it.
    days: Vec<Day>,
    /// Up to 20 charges of the 31 days, newest first.
    latest: Vec<Charge>,
}

#[derive(Serialize, ToSchema)]
struct Day {
    /// In the account's zone, or UTC.
    date: String,
    /// Units by quota.
    quotas: BTreeMap<String, i64>,
}

pub async fn get_spending(limiter: Shared, keys: Params<Keys>) -> Reply<Spending> {
    let account = match &keys?.0.0[..] {
        [(name, id)] if name == ACCOUNT_KEY => id.clone(),
        _ => return Err(Failure::invalid("give the key `account`, and no other")),
    };
    let spending = limiter.charges.spending(account).await?;
    let days = spending.days.into_iter().map(|(date, sums)| Day {
        date: date.to_string(),
        quotas: sums
            .into_iter()
            .map(|(name, units)| (name.to_string(), units))
            .collect(),
    });
    Ok(Json(Spending {
        days: days.collect(),
        latest: spending.latest.into_iter().map(describe_charge).collect(),
    }))
}
