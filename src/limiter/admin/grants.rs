//! Grants and overrides: what one counter has beside its plan.

use std::sync::Arc;

use super::Admin;
use crate::env::courtesy::throttled;
use crate::ledger::{
    Command, GrantTerms, Granted, Keys, Outcome, Override, Place, ROLLOVER_PREFIX, Time,
    counter_key, limit_index,
};
use crate::limiter::Error;
use crate::limiter::bounds::{in_range, instant, label, short_text};
use crate::limiter::handle::{deadline, unexpected};
use crate::limiter::keys::{counter_keys, is_counted_by, read_keys};
use crate::limiter::read::{Page, tie_break};
use crate::policy::{Allowance, MAX_COUNT};
use crate::wire::{self, GrantBody, OverrideBody};

pub struct Overridden {
    pub limit: Arc<str>,
    pub keys: Keys,
    pub value: Override,
}

pub fn has_all(keys: &Keys, wanted: &Keys) -> bool {
    wanted
        .iter()
        .all(|(name, value)| keys.get(name) == Some(value))
}

pub fn end(text: &Option<String>) -> Result<Time, Error> {
    text.as_ref()
        .map_or(Ok(Time::NEVER), |text| instant("expires_at", text))
}

pub fn read_terms(body: &GrantBody) -> Result<GrantTerms, Error> {
    let terms = GrantTerms {
        id: label("id", &body.id)?.into(),
        units: in_range("units", body.units, 1, MAX_COUNT)?,
        priority: body.priority.unwrap_or(0),
        starts_at: body
            .starts_at
            .as_ref()
            .map(|it| instant("starts_at", it))
            .transpose()?,
        expires_at: end(&body.expires_at)?,
        note: body
            .note
            .as_ref()
            .map(|it| label("note", it).map(Arc::from))
            .transpose()?,
    };
    let fault = if ["", ".", ".."].contains(&&*terms.id) {
        "id: must not be empty, `.` or `..`".to_owned()
    } else if terms.id.starts_with(ROLLOVER_PREFIX) {
        format!("id: only a quota's rollover makes ids that begin with `{ROLLOVER_PREFIX}`")
    } else if Some(terms.expires_at) <= terms.starts_at {
        "expires_at: must be after starts_at".to_owned()
    } else {
        return Ok(terms);
    };
    Err(Error::Invalid(fault))
}

impl Admin {
    /// Catches up, and reads the keys that name a counter of the limit.
    async fn counter(
        &self,
        what: &'static str,
        limit: &str,
        keys: &wire::Keys,
    ) -> Result<Keys, Error> {
        self.ledger.catch_up(deadline()).await?;
        self.ledger.require_metering(what)?;
        // A key that is ignored would give to more than was meant.
        counter_keys(&*self.ledger.read()?, limit, keys, true)
    }

    async fn submit_grant(&self, by: &str, command: Command) -> Result<(Granted, Place), Error> {
        match self.ledger.submit_by(by, command, deadline()).await? {
            (Outcome::Granted(granted), place) => Ok((granted, place)),
            (other, _) => unexpected(&other),
        }
    }

    pub async fn grant(&self, body: GrantBody, by: &str) -> Result<(Granted, Place), Error> {
        let terms = read_terms(&body)?;
        let keys = self.counter("a grant", &body.name, &body.keys).await?;
        self.submit_grant(
            by,
            Command::Grant {
                limit: body.name,
                keys,
                terms,
            },
        )
        .await
    }

    pub async fn void(&self, id: &str, by: &str) -> Result<(Granted, Place), Error> {
        self.ledger.readiness()?;
        self.ledger.require_metering("a grant")?;
        self.submit_grant(by, Command::Void(label("id", id)?.into()))
            .await
    }

    /// Oldest first: those of the quota, or of any, whose counters have these keys.
    pub async fn grants(
        &self,
        name: Option<&str>,
        keys: &wire::Keys,
        cursor: Option<u128>,
        size: usize,
    ) -> Result<Page<Granted>, Error> {
        let now = self.ledger.catch_up(deadline()).await?;
        let placed = |it: Granted| {
            let order =
                u128::from(it.grant.made_at.0) << 80 | u128::from(it.grant.serial as u16) << 64;
            (
                order
                    | u128::from(tie_break((
                        &it.limit,
                        &it.grant.terms.id,
                        it.keys.iter().collect::<Vec<_>>(),
                    ))),
                it,
            )
        };
        let (all, wanted) = {
            let ledger = self.ledger.read()?;
            let policy = ledger.policy();
            let index = name
                .map(|it| Ok::<_, Error>(limit_index(policy, short_text("name", it)?)?))
                .transpose()?;
            let wanted = read_keys(&ledger, &keys.0, &[], true)?;
            let limits =
                index.map_or_else(|| (0..policy.limits.len()).collect(), |index| vec![index]);
            if let Some((stray, _)) = wanted
                .iter()
                .find(|it| !is_counted_by(policy, &limits, it.0))
            {
                return Err(Error::Invalid(format!(
                    "{stray}: no such parameter, and no key that the quota counts by"
                )));
            }
            if let Some(limit) = index
                .map(|it| &policy.limits[it])
                .filter(|it| counter_key(it, &wanted).is_ok())
            {
                let usage = ledger.usage(&limit.name, &wanted, now)?;
                let grants = usage
                    .wallet
                    .iter()
                    .flat_map(|it| &it.grants)
                    .filter(|it| it.terms.units > 0);
                let granted = grants.map(|it| Granted::new(limit, &usage.standing.key, it, now));
                return Ok(Page::of(granted.map(placed), cursor, size));
            }
            (ledger.grants(index, now), wanted)
        };
        let scan = self.ledger.scan(move || {
            // Rollovers are stored only once their counter is used, so a list of them would have gaps.
            let listed =
                throttled(all).filter(|it| !it.grant.is_rollover() && has_all(&it.keys, &wanted));
            Page::of(listed.map(placed), cursor, size)
        });
        scan.await
    }

    pub async fn put_override(
        &self,
        name: &str,
        body: OverrideBody,
        by: &str,
    ) -> Result<(Overridden, Place), Error> {
        let keys = self.counter("an override", name, &body.keys).await?;
        let policy = self.ledger.read()?.policy().clone();
        let kind = &policy.limits[limit_index(&policy, name)?].kind;
        let allowance = Allowance::from_json(&wire::whole::within(body.limit), kind);
        let value = Override {
            allowance: allowance.map_err(|why| Error::Invalid(format!("limit: {why}")))?,
            expires_at: end(&body.expires_at)?,
        };
        let (keys, _, place) = self.set_override(name, keys, Some(value), by).await?;
        Ok((
            Overridden {
                limit: name.into(),
                keys,
                value,
            },
            place,
        ))
    }

    pub async fn delete_override(
        &self,
        name: &str,
        keys: &wire::Keys,
        by: &str,
    ) -> Result<(Overridden, Place), Error> {
        let keys = self.counter("an override", name, keys).await?;
        let (keys, old, place) = self.set_override(name, keys, None, by).await?;
        Ok((
            Overridden {
                limit: name.into(),
                keys,
                value: old.ok_or(Error::UnknownOverride)?,
            },
            place,
        ))
    }

    async fn set_override(
        &self,
        name: &str,
        keys: Keys,
        value: Option<Override>,
        by: &str,
    ) -> Result<(Keys, Option<Override>, Place), Error> {
        let command = Command::SetOverride {
            limit: name.to_owned(),
            keys,
            value,
        };
        match self.ledger.submit_by(by, command, deadline()).await? {
            (Outcome::OverrideSet(keys, old), place) => Ok((keys, old, place)),
            (other, _) => unexpected(&other),
        }
    }

    /// Those of the limit's counters that have these keys.
    pub async fn overrides(
        &self,
        name: &str,
        keys: &wire::Keys,
        cursor: Option<u128>,
        size: usize,
    ) -> Result<Page<Overridden>, Error> {
        let now = self.ledger.catch_up(deadline()).await?;
        let (policy, index, all, wanted) = {
            let ledger = self.ledger.read()?;
            let (wanted, index) = (
                counter_keys(&ledger, name, keys, true)?,
                limit_index(ledger.policy(), name)?,
            );
            (
                ledger.policy().clone(),
                index,
                ledger.overrides(index),
                wanted,
            )
        };
        let scan = self.ledger.scan(move || {
            let limit = &policy.limits[index];
            let live = throttled(all.iter())
                .filter(|it| now < it.1.expires_at)
                .map(|(key, value)| {
                    let keys = Keys::of_counter(limit, key);
                    (
                        u128::from(tie_break(key)),
                        Overridden {
                            limit: limit.name.clone(),
                            keys,
                            value: *value,
                        },
                    )
                });
            Page::of(live.filter(|it| has_all(&it.1.keys, &wanted)), cursor, size)
        });
        scan.await
    }
}
