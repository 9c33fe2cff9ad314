//! An operator's calls: a new policy, and refunds, top-ups and resets.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::request::{count, counter_keys, digest, idempotency_key, short_text};
use super::{Error, Limiter, deadline, unexpected};
use crate::ledger::{
    Account, Adjusted, Adjustment, Command, Idempotency, Outcome, Place, Time, codec, counter_key,
    limit_index,
};
use crate::policy::{Kind, Period, Policy};
use crate::wire::AdjustBody;

pub struct PolicyChange {
    pub changes: Vec<String>,
    pub drops: Vec<(Arc<str>, usize)>,
    pub orphans: Vec<String>,
    pub needs_force: bool,
    pub warnings: Vec<String>,
    /// `None` for a dry run.
    pub place: Option<Place>,
}

#[derive(Clone, Copy)]
pub enum Adjusting {
    Refund,
    TopUp,
    Reset,
}

/// What stored accounts name that `policy` lacks, with one of those accounts.
fn orphans<'a>(
    policy: &Policy,
    accounts: impl Iterator<Item = (&'a Arc<str>, &'a Arc<Account>)>,
) -> Vec<String> {
    let mut found = BTreeMap::new();
    for (id, account) in accounts {
        let plan = account
            .plan
            .iter()
            .filter(|plan| !policy.plans.contains_key(*plan));
        let overrides = account
            .overrides
            .keys()
            .filter(|name| policy.limit_index(name).is_none());
        let plan = plan.map(|name| ("the plan", name));
        for lacking in plan.chain(overrides.map(|name| ("the overridden limit", name))) {
            let (count, first) = found.entry(lacking).or_insert((0_u64, id));
            (*count, *first) = (*count + 1, id.min(first));
        }
    }
    let line = |((what, name), (count, first))| match count {
        1 => format!("{what} {name:?} of the account {first:?}"),
        _ => format!("{what} {name:?} of {count} accounts, such as {first:?}"),
    };
    found.into_iter().map(line).collect()
}

impl Limiter {
    pub async fn set_policy(
        &self,
        text: String,
        force: bool,
        dry_run: bool,
    ) -> Result<PolicyChange, Error> {
        self.catch_up(deadline()).await?;
        let accounts = self.ledger()?.accounts();
        let checked = self.scan(move || {
            let new = Policy::parse(&text).map_err(Error::BadPolicy)?;
            if new.is_empty() {
                let message = "the policy is empty; if you sent a file with curl, use --data-binary, since -d joins its lines";
                return Err(Error::Invalid(message.to_owned()));
            }
            Ok((orphans(&new, accounts.iter()), new))
        });
        let (orphans, new) = checked.await??;
        self.check_policy(&new)?;
        let warnings = new.warnings.0.iter().map(ToString::to_string).collect();
        let (mut old, drops, needs_force) = {
            let ledger = self.ledger()?;
            (
                ledger.policy().clone(),
                ledger.dropped_by(&new),
                ledger.harm_by(&new).is_some(),
            )
        };
        let mut place = None;
        if !dry_run {
            (old, place) = match self
                .submit(
                    Command::SetPolicy {
                        text: new.text.clone().into(),
                        force,
                    },
                    deadline(),
                )
                .await?
            {
                (Outcome::PolicySet(old), place) => (old, Some(place)),
                (other, _) => unexpected(&other),
            };
        }
        let records_overage = self
            .consensus
            .ledger()
            .format()
            .records_overage_by_default();
        let changes = tokio::task::block_in_place(|| old.changes(&new, records_overage));
        Ok(PolicyChange {
            changes,
            drops,
            orphans,
            needs_force,
            warnings,
            place,
        })
    }

    pub async fn counts_forever(&self, limit: &str) -> Result<bool, Error> {
        let policy = self.policy().await?;
        let kind = &policy.limits[limit_index(&policy, short_text("name", limit)?)?].kind;
        Ok(matches!(kind, Kind::Quota(quota) if quota.period == Period::Forever))
    }

    pub async fn adjust(
        &self,
        adjusting: Adjusting,
        body: AdjustBody,
    ) -> Result<(Adjusted, Place), Error> {
        let adjustment = read_adjustment(adjusting, &body)?;
        let deadline = deadline();
        self.catch_up(deadline).await?;
        let (keys, idempotency) = {
            let ledger = self.ledger()?;
            // A key that is ignored would make a reset clear more than was meant.
            let is_strict = adjustment == Adjustment::Reset;
            let keys = counter_keys(&ledger, &body.name, &body.keys, is_strict)?;
            let index = limit_index(ledger.policy(), &body.name)?;
            let counter = counter_key(&ledger.policy().limits[index], &keys)?;
            let idempotency = body.idempotency_key.as_deref().map(|key| {
                let scope = ["adjustment", idempotency_key(key)?, &body.name];
                Ok::<_, Error>(Idempotency {
                    key: digest(&ledger, scope.into_iter().chain(counter.parts()))?,
                    content: digest(&ledger, [codec::encode(&adjustment)])?,
                    cost: 0,
                    is_cost_stated: false,
                })
            });
            (keys, idempotency.transpose()?)
        };
        match self
            .submit(
                Command::Adjust {
                    limit: body.name,
                    keys,
                    adjustment,
                    idempotency,
                },
                deadline,
            )
            .await?
        {
            (Outcome::Adjusted(adjusted), place) => Ok((adjusted, place)),
            (other, _) => unexpected(&other),
        }
    }
}

fn read_adjustment(adjusting: Adjusting, body: &AdjustBody) -> Result<Adjustment, Error> {
    let invalid = |message: &str| Error::Invalid(message.to_owned());
    let units = || {
        count(
            "units",
            body.units.ok_or_else(|| invalid("units is missing"))?,
        )
    };
    match (adjusting, &body.at) {
        (Adjusting::Refund, at) => {
            let at = at.as_deref().map(str::parse::<jiff::Timestamp>).transpose();
            let at = at.map_err(|_| {
                invalid("at: expected an RFC 3339 time, such as 2027-01-31T12:00:00Z")
            })?;
            Ok(Adjustment::Refund {
                units: units()?,
                at: at.map(Time::from),
            })
        }
        (_, Some(_)) => Err(invalid("at: only a refund takes it")),
        (Adjusting::TopUp, None) => Ok(Adjustment::TopUp { units: units()? }),
        (Adjusting::Reset, None) if body.units.is_some() => {
            Err(invalid("units: a reset clears the whole counter"))
        }
        (Adjusting::Reset, None) => Ok(Adjustment::Reset),
    }
}
