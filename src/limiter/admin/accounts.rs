//! Reading, replacing, patching and deleting accounts.

use std::sync::Arc;

use super::Admin;
use crate::ledger::{Account, Command, Outcome, Place, Rejection, limit_index};
use crate::limiter::Error;
use crate::limiter::bounds::{count, in_range, short_text};
use crate::limiter::handle::{deadline, unexpected};
use crate::policy::{self, ACCOUNT_KEY, Allowance, MAX_ACCOUNT_TYPE_BYTES, Policy};
use crate::wire::AccountBody;

/// The id as requests will give it in the `account` key.
fn canonical_id(policy: &Policy, id: &str) -> Result<Arc<str>, Error> {
    let id = policy.key(ACCOUNT_KEY).canonical(short_text("id", id)?);
    Ok(id
        .map_err(|why| Error::Invalid(format!("id: {why}")))?
        .into())
}

/// `old` is the account being patched: an override that it keeps may have outlived its limit.
fn read_account(
    policy: &Policy,
    id: &str,
    body: AccountBody,
    old: Option<&Account>,
) -> Result<Account, Error> {
    if body
        .id
        .is_some_and(|given| canonical_id(policy, &given).ok().as_deref() != Some(id))
    {
        return Err(Error::Invalid(
            "id: differs from the id in the path".to_owned(),
        ));
    }
    let account_type = body
        .account_type
        .unwrap_or_else(|| Account::DEFAULT_TYPE.to_owned());
    if !(1..=MAX_ACCOUNT_TYPE_BYTES).contains(&account_type.len()) {
        return Err(Error::Invalid(format!(
            "type: must be 1 to {MAX_ACCOUNT_TYPE_BYTES} bytes"
        )));
    }
    if let Some(zone) = &body.time_zone {
        policy::time_zone(short_text("time_zone", zone)?)
            .map_err(|why| Error::Invalid(format!("time_zone: {why}")))?;
    }
    let overrides = body
        .overrides
        .into_iter()
        .flatten()
        .filter(|(_, value)| !value.is_null());
    let overrides = overrides.map(|(name, value)| {
        let kept = old
            .and_then(|old| old.overrides.get(&name))
            .filter(|kept| kept.to_json() == value);
        if let Some(kept) = kept {
            return Ok((name, *kept));
        }
        let index = limit_index(policy, short_text("overrides: a name", &name)?);
        let limit =
            &policy.limits[index.map_err(|why| Error::Invalid(format!("overrides: {why}")))?];
        match Allowance::from_json(&crate::wire::whole::within(value), &limit.kind) {
            Ok(allowance) => Ok((name, allowance)),
            Err(why) => Err(Error::Invalid(format!("overrides.{name}: {why}"))),
        }
    });
    Ok(Account {
        plan: body
            .plan
            .map(|plan| short_text("plan", &plan).map(str::to_owned))
            .transpose()?,
        seats: count("seats", body.seats.unwrap_or(Account::DEFAULT_SEATS))?,
        account_type,
        overrides: overrides.collect::<Result<_, _>>()?,
        time_zone: body.time_zone,
        billing_day: body
            .billing_day
            .map(|day| in_range("billing_day", day, 1, 31))
            .transpose()?
            .map(|day| day as i8),
    })
}

impl Admin {
    pub async fn account(&self, id: &str) -> Result<Arc<Account>, Error> {
        self.ledger.catch_up(deadline()).await?;
        let ledger = self.ledger.read()?;
        let account = ledger.account(&canonical_id(ledger.policy(), id)?);
        account.cloned().ok_or(Error::UnknownAccount)
    }

    pub async fn put_account(
        &self,
        id: &str,
        body: AccountBody,
    ) -> Result<(Arc<Account>, Place), Error> {
        let deadline = deadline();
        self.ledger.catch_up(deadline).await?;
        let policy = self.ledger.read()?.policy().clone();
        let id = canonical_id(&policy, id)?;
        let account = Arc::new(read_account(&policy, &id, body, None)?);
        self.ledger.check_zone(account.time_zone.as_deref())?;
        let command = Command::SetAccount {
            id,
            account: Some(account.clone()),
            only_if: None,
        };
        Ok((account, self.ledger.submit(command, deadline).await?.1))
    }

    /// Stores what `patch` makes of the account, as one step whatever other changes race with it.
    pub async fn patch_account<E: From<Error>>(
        &self,
        id: &str,
        patch: impl Fn(Option<&Account>) -> Result<AccountBody, E>,
    ) -> Result<(Arc<Account>, Place), E> {
        let deadline = deadline();
        self.ledger.catch_up(deadline).await?;
        loop {
            let policy = self.ledger.read()?.policy().clone();
            let id = canonical_id(&policy, id)?;
            let old = self.ledger.read()?.account(&id).cloned();
            let account = Arc::new(read_account(
                &policy,
                &id,
                patch(old.as_deref())?,
                old.as_deref(),
            )?);
            self.ledger.check_zone(account.time_zone.as_deref())?;
            let command = Command::SetAccount {
                id,
                account: Some(account.clone()),
                only_if: Some(old),
            };
            match self.ledger.submit(command, deadline).await {
                Err(Error::Rejected(Rejection::Outdated, _)) => {}
                result => return Ok((account, result?.1)),
            }
        }
    }

    pub async fn delete_account(&self, id: &str) -> Result<(Arc<Account>, Place), Error> {
        let id = canonical_id(self.ledger.read()?.policy(), id)?;
        match self
            .ledger
            .submit(
                Command::SetAccount {
                    id,
                    account: None,
                    only_if: None,
                },
                deadline(),
            )
            .await?
        {
            (Outcome::AccountSet(old), place) => Ok((old.ok_or(Error::UnknownAccount)?, place)),
            (other, _) => unexpected(&other),
        }
    }
}
