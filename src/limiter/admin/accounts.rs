//! Listing, reading, replacing, patching and deleting accounts.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use serde_json::{Map, Value};

use super::Admin;
use crate::consensus::Unavailable;
use crate::env::clock::Instant;
use crate::env::courtesy::throttled;
use crate::ledger::{
    Account, Adjustment, Command, Keys, Ledger, Outcome, Place, Rejection, Scheduled, limit_index,
};
use crate::limiter::Error;
use crate::limiter::bounds::{count, in_range, instant, short_text};
use crate::limiter::handle::{deadline, unexpected};
use crate::limiter::keys::canonical_id;
use crate::limiter::read::Page;
use crate::policy::{self, ACCOUNT_KEY, LimitValue, MAX_ACCOUNT_TYPE_BYTES, MAX_COUNT, Policy};
use crate::wire::{AccountBody, whole};

fn read_type(text: String) -> Result<String, Error> {
    match (1..=MAX_ACCOUNT_TYPE_BYTES).contains(&text.len()) {
        true => Ok(text),
        false => Err(Error::Invalid(format!(
            "type: must be 1 to {MAX_ACCOUNT_TYPE_BYTES} bytes"
        ))),
    }
}

/// `old` is the account being patched: an override that it keeps may have outlived its limit.
fn read_override(
    policy: &Policy,
    name: &str,
    value: Value,
    old: Option<&Account>,
) -> Result<LimitValue, Error> {
    let mut kept = old.into_iter().flat_map(Account::all_overrides);
    if let Some((_, kept)) = kept.find(|it| it.0 == name && it.1.to_json() == value) {
        return Ok(kept.clone());
    }
    let index = limit_index(policy, short_text("overrides: a name", name)?);
    let limit = &policy.limits[index.map_err(|why| Error::Invalid(format!("overrides: {why}")))?];
    LimitValue::from_json(&whole::within(value), limit, policy)
        .map_err(|why| Error::Invalid(format!("overrides.{name}: {why}")))
}

/// All but its `id` and its `usage`.
pub fn read_account(
    policy: &Policy,
    body: AccountBody,
    old: Option<&Account>,
) -> Result<Account, Error> {
    if let Some(zone) = &body.time_zone {
        policy::time_zone(short_text("time_zone", zone)?)
            .map_err(|why| Error::Invalid(format!("time_zone: {why}")))?;
    }
    let overrides = body
        .overrides
        .into_iter()
        .flatten()
        .filter(|it| !it.1.is_null());
    let overrides = overrides
        .map(|(name, value)| Ok((name.clone(), read_override(policy, &name, value, old)?)));
    let scheduled = body
        .scheduled
        .map(|fields| read_scheduled(policy, fields, old));
    let scheduled = scheduled.transpose().map_err(|error| match error {
        Error::Invalid(why) => Error::Invalid(format!("scheduled: {why}")),
        other => other,
    });
    let billing_day = body
        .billing_day
        .map(|day| in_range("billing_day", day, 1, 31));
    Ok(Account {
        plan: (body
            .plan
            .map(|plan| short_text("plan", &plan).map(str::to_owned)))
        .transpose()?,
        seats: count("seats", body.seats.unwrap_or(Account::DEFAULT_SEATS))?,
        account_type: read_type(
            body.account_type
                .unwrap_or_else(|| Account::DEFAULT_TYPE.to_owned()),
        )?,
        overrides: overrides.collect::<Result<_, Error>>()?,
        time_zone: body.time_zone,
        billing_day: billing_day.transpose()?.map(|day| day as i8),
        scheduled: scheduled?.map(Box::new),
    })
}

/// A merge patch, in which null gives a field its default.
fn read_scheduled(
    policy: &Policy,
    mut fields: Map<String, Value>,
    old: Option<&Account>,
) -> Result<Scheduled, Error> {
    let at = fields
        .remove("at")
        .ok_or_else(|| Error::Invalid("at is missing".to_owned()))?;
    let at = instant("at", at.as_str().unwrap_or_default())?;
    if let Some(field) = ["id", "scheduled", "usage"]
        .into_iter()
        .find(|it| fields.contains_key(*it))
    {
        return Err(Error::Invalid(format!("{field}: cannot be scheduled")));
    }
    if fields.is_empty() {
        return Err(Error::Invalid("it names no field to change".to_owned()));
    }
    let body = serde_path_to_error::deserialize(Value::from(fields.clone()));
    let then = read_account(
        policy,
        body.map_err(|why| Error::Invalid(why.to_string()))?,
        old,
    )?;
    let (has, overrides) = (|field| fields.contains_key(field), fields.get("overrides"));
    let named = overrides
        .and_then(Value::as_object)
        .into_iter()
        .flat_map(Map::keys);
    Ok(Scheduled {
        at,
        clears_overrides: overrides.is_some_and(Value::is_null),
        overrides: named
            .map(|name| (name.clone(), then.overrides.get(name).cloned()))
            .collect(),
        plan: has("plan").then_some(then.plan),
        seats: has("seats").then_some(then.seats),
        account_type: has("type").then_some(then.account_type),
        time_zone: has("time_zone").then_some(then.time_zone),
        billing_day: has("billing_day").then_some(then.billing_day),
    })
}

/// The commands that put in what an account has used elsewhere.
pub fn read_usage(
    ledger: &Ledger,
    id: &str,
    usage: BTreeMap<String, u64>,
) -> Result<Vec<Command>, Error> {
    let policy = ledger.policy();
    let command = |(name, units): (String, u64)| {
        let index = limit_index(policy, short_text("usage: a name", &name)?);
        let limit = &policy.limits[index.map_err(|why| Error::Invalid(format!("usage: {why}")))?];
        if limit.quota().is_none() || limit.per != [ACCOUNT_KEY] {
            return Err(Error::Invalid(format!(
                "usage.{name}: only a quota that counts by `account` alone takes it; for any other, use /v1/record"
            )));
        }
        let units = count(&format!("usage.{name}"), units)?;
        let keys = Keys::new([(ACCOUNT_KEY, id)], Vec::new());
        // The ledger would refuse this too, but only once the account is stored.
        let usage = ledger.usage(&name, &keys, ledger.stamp().now)?;
        let replaced = usage.wallet.and_then(|it| it.imported).map_or(0, |it| it.1);
        if usage.standing.level.used.saturating_sub(replaced) + units > MAX_COUNT {
            return Err(Rejection::TooLarge(limit.name.clone()).into());
        }
        Ok(Command::Adjust {
            adjustment: Adjustment::Import { units },
            limit: name,
            keys,
            idempotency: None,
            reference: None,
        })
    };
    usage.into_iter().map(command).collect()
}

impl Admin {
    pub async fn account(&self, id: &str) -> Result<Arc<Account>, Error> {
        self.ledger.catch_up(deadline()).await?;
        let ledger = self.ledger.read()?;
        let account = ledger.account(&canonical_id(ledger.policy(), id)?);
        account.cloned().ok_or(Error::UnknownAccount)
    }

    /// In the order of their ids, from after the id `cursor`.
    pub async fn accounts(
        &self,
        plan: Option<String>,
        prefix: String,
        cursor: Option<Arc<str>>,
        size: usize,
    ) -> Result<Page<(Arc<str>, Arc<Account>), Arc<str>>, Error> {
        self.ledger.catch_up(deadline()).await?;
        let all = self.ledger.read()?.accounts();
        let scan = self.ledger.scan(move || {
            let listed = throttled(all.iter())
                .filter(|(id, it)| id.starts_with(&prefix) && (plan.is_none() || plan == it.plan));
            let placed = listed.map(|(id, it)| (id.clone(), (id.clone(), it.clone())));
            Page::of(placed, cursor, size)
        });
        scan.await
    }

    pub async fn put_account(
        &self,
        id: &str,
        body: AccountBody,
        by: &str,
    ) -> Result<(Arc<Account>, Place), Error> {
        let deadline = deadline();
        self.ledger.catch_up(deadline).await?;
        let id = canonical_id(self.ledger.read()?.policy(), id)?;
        self.store_account(id, body, None, by, deadline).await
    }

    /// Stores what `patch` makes of the account, as one step whatever other changes race with it.
    pub async fn patch_account<E: From<Error>>(
        &self,
        id: &str,
        by: &str,
        patch: impl Fn(Option<&Account>) -> Result<AccountBody, E>,
    ) -> Result<(Arc<Account>, Place), E> {
        let deadline = deadline();
        self.ledger.catch_up(deadline).await?;
        loop {
            let id = canonical_id(self.ledger.read()?.policy(), id)?;
            let old = self.ledger.read()?.account(&id).cloned();
            match self
                .store_account(id, patch(old.as_deref())?, Some(old), by, deadline)
                .await
            {
                Err(Error::Rejected(Rejection::Outdated, _)) => {}
                result => return Ok(result?),
            }
        }
    }

    async fn store_account(
        &self,
        id: Arc<str>,
        mut body: AccountBody,
        only_if: Option<Option<Arc<Account>>>,
        by: &str,
        deadline: Instant,
    ) -> Result<(Arc<Account>, Place), Error> {
        let policy = self.ledger.read()?.policy().clone();
        if (body.id.take())
            .is_some_and(|given| canonical_id(&policy, &given).ok().as_ref() != Some(&id))
        {
            return Err(Error::Invalid(
                "id: differs from the id in the path".to_owned(),
            ));
        }
        let imports = read_usage(&*self.ledger.read()?, &id, std::mem::take(&mut body.usage))?;
        let account = Arc::new(read_account(
            &policy,
            body,
            only_if.iter().flatten().next().map(Arc::as_ref),
        )?);
        let later_zone = account
            .scheduled
            .iter()
            .filter_map(|it| it.time_zone.as_ref()?.as_ref());
        (account.time_zone.iter().chain(later_zone))
            .try_for_each(|it| self.ledger.check_zone(Some(it)))?;
        if account.scheduled.is_some()
            || !imports.is_empty()
            || account.overrides.values().any(|it| it.by_key().is_some())
        {
            self.ledger
                .require_metering("an account with `scheduled`, `usage` or a value by key")?;
        }
        let command = Command::SetAccount {
            id,
            account: Some(account.clone()),
            only_if,
        };
        let (_, place) = self.ledger.submit_by(by, command, deadline).await?;
        // After the account, whose billing day says which period is open.
        for imported in join_all(
            imports
                .into_iter()
                .map(|it| self.ledger.submit_by(by, it, deadline)),
        )
        .await
        {
            imported.map_err(|error| match error {
                Error::Unavailable(_) => Unavailable::Unknown.into(),
                other => other,
            })?;
        }
        Ok((
            account.changed_by(place.at).map_or(account, Arc::new),
            place,
        ))
    }

    pub async fn delete_account(&self, id: &str, by: &str) -> Result<(Arc<Account>, Place), Error> {
        let id = canonical_id(self.ledger.read()?.policy(), id)?;
        let command = Command::SetAccount {
            id,
            account: None,
            only_if: None,
        };
        match self.ledger.submit_by(by, command, deadline()).await? {
            (Outcome::AccountSet(old), place) => Ok((old.ok_or(Error::UnknownAccount)?, place)),
            (other, _) => unexpected(&other),
        }
    }
}
