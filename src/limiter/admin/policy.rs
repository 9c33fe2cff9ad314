//! A new policy. It is parsed and checked here, since apply never validates.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Admin;
use crate::env::clock::throttled;
use crate::env::threads::blocking;
use crate::ledger::{Account, Command, Outcome, Place};
use crate::limiter::Error;
use crate::limiter::handle::{deadline, in_turn, unexpected};
use crate::policy::Policy;

/// A shorter policy is compiled in a few milliseconds.
const LONG_POLICY_BYTES: usize = 32 << 10;

pub struct PolicyChange {
    pub changes: Vec<String>,
    pub drops: Vec<(Arc<str>, usize)>,
    pub orphans: Vec<String>,
    pub needs_force: bool,
    pub warnings: Vec<String>,
    /// `None` for a dry run.
    pub place: Option<Place>,
}

/// What stored accounts name that `policy` lacks, with one of those accounts.
fn orphans<'a>(
    policy: &Policy,
    accounts: impl Iterator<Item = (&'a Arc<str>, &'a Arc<Account>)>,
) -> Vec<String> {
    let mut found = BTreeMap::new();
    for (id, account) in accounts {
        let plan = account
            .plans()
            .filter(|plan| !policy.plans.contains_key(*plan));
        let overrides = account
            .all_overrides()
            .map(|it| it.0)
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

impl Admin {
    /// Has every node compile a long policy while it goes on deciding, and waits until this one has.
    async fn prepare(&self, text: &str) -> Result<(), Error> {
        if text.len() < LONG_POLICY_BYTES || !self.ledger.read()?.format().bounds_work() {
            return Ok(());
        }
        let command = Command::PreparePolicy(text.to_owned().into());
        self.ledger.submit(command, deadline()).await?;
        let prepared = self.ledger.consensus.prepared();
        let compiled = blocking(move || prepared.map(|text| text.policy().clone())).await;
        compiled.map(drop).map_err(|_| Error::ShuttingDown)
    }

    pub async fn set_policy(
        &self,
        text: String,
        force: bool,
        dry_run: bool,
    ) -> Result<PolicyChange, Error> {
        self.ledger.catch_up(deadline()).await?;
        let accounts = self.ledger.read()?.accounts();
        let checked = in_turn(&self.ledger.policy_checks, move || {
            let new = Policy::parse(&text).map_err(Error::BadPolicy)?;
            if new.is_empty() {
                let message = "the policy is empty; if you sent a file with curl, use --data-binary, since -d joins its lines";
                return Err(Error::Invalid(message.to_owned()));
            }
            Ok((orphans(&new, throttled(accounts.iter())), new))
        });
        let (orphans, new) = checked.await??;
        self.ledger.check_policy(&new)?;
        let mut warnings = Vec::from_iter(new.warnings.0.iter().map(ToString::to_string));
        let size = self.ledger.read()?.size();
        for (cap, most, used) in [
            ("max_records", new.max_records, size.records),
            ("max_bytes", new.max_bytes(), size.bytes),
        ] {
            warnings.extend((used > most).then(|| {
                format!("{cap} is {most}, and the state is at {used}: requests that need room may get 503")
            }));
        }
        let (mut old, drops, needs_force) = {
            let ledger = self.ledger.read()?;
            (
                ledger.policy().clone(),
                ledger.dropped_by(&new),
                ledger.harm_by(&new).is_some(),
            )
        };
        let mut place = None;
        if !dry_run {
            self.prepare(&new.text).await?;
            (old, place) = match self
                .ledger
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
            .ledger
            .consensus
            .ledger()
            .format()
            .records_overage_by_default();
        let changes = blocking(move || old.changes(&new, records_overage)).await;
        let changes = changes.map_err(|_| Error::ShuttingDown)?;
        Ok(PolicyChange {
            changes,
            drops,
            orphans,
            needs_force,
            warnings,
            place,
        })
    }
}
