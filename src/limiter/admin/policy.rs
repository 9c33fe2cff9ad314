//! A new policy. It is parsed and checked here, since apply never validates.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Admin;
use crate::env::clock::throttled;
use crate::env::threads::blocking;
use crate::ledger::{Account, Command, Outcome, Place, PolicyEdit, Rejection, codec};
use crate::limiter::Error;
use crate::limiter::handle::{deadline, in_turn, unexpected};
use crate::policy::Policy;

/// A shorter policy is compiled in a few milliseconds.
const LONG_POLICY_BYTES: usize = 32 << 10;
/// If more than this differs, the audit trail has only the versions and their hashes.
const MAX_SETTINGS_BYTES: usize = 128 << 10;

/// The versions that a new policy may replace.
pub enum Expected {
    /// Any, or none.
    Nothing,
    Some,
    OneOf(Vec<u64>),
}

impl Expected {
    fn check(&self, version: u64) -> Result<(), Error> {
        let is_met = match self {
            Expected::Nothing => true,
            Expected::Some => version > 0,
            Expected::OneOf(versions) => versions.contains(&version),
        };
        is_met.then_some(()).ok_or(Error::PolicyChanged(version))
    }
}

pub struct PolicyChange {
    /// The one that is in force now.
    pub version: u64,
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

    /// Gives the policy that `new` has replaced, and the version that `new` is.
    async fn replace_policy(
        &self,
        new: &Arc<Policy>,
        force: bool,
        expected: &Expected,
        by: &str,
    ) -> Result<(Arc<Policy>, u64, Place), Error> {
        loop {
            let (replaces, old, is_audited) = {
                let ledger = self.ledger.read()?;
                let is_audited = ledger.format().audits();
                (ledger.policy_version(), ledger.policy().clone(), is_audited)
            };
            expected.check(replaces)?;
            let text = new.text.clone().into();
            let mut command = Command::SetPolicy { text, force };
            if is_audited {
                let new = new.clone();
                let settings = blocking(move || old.differences(&new)).await;
                let mut settings = settings.map_err(|_| Error::ShuttingDown)?;
                if codec::encode(&settings).len() > MAX_SETTINGS_BYTES {
                    settings = Default::default();
                }
                command = Command::By {
                    by: by.into(),
                    edit: Some(PolicyEdit { replaces, settings }.into()),
                    command: command.into(),
                };
            }
            self.prepare(&new.text).await?;
            match self.ledger.submit(command, deadline()).await {
                Ok((Outcome::PolicySet(old, version), place)) => return Ok((old, version, place)),
                Ok((other, _)) => unexpected(&other),
                // Another policy came first.
                Err(Error::Rejected(Rejection::Outdated, _)) => {}
                Err(error) => return Err(error),
            }
        }
    }

    pub async fn set_policy(
        &self,
        text: String,
        force: bool,
        dry_run: bool,
        expected: Expected,
        by: &str,
    ) -> Result<PolicyChange, Error> {
        self.ledger.catch_up(deadline()).await?;
        if !matches!(expected, Expected::Nothing) {
            self.ledger.require_metering("If-Match")?;
        }
        let accounts = self.ledger.read()?.accounts();
        let checked = in_turn(&self.ledger.policy_checks, move || {
            let new = Policy::parse(&text).map_err(Error::BadPolicy)?;
            if new.is_empty() {
                let message = "the policy is empty; if you sent a file with curl, use --data-binary, since -d joins its lines";
                return Err(Error::Invalid(message.to_owned()));
            }
            Ok((orphans(&new, throttled(accounts.iter())), Arc::new(new)))
        });
        let (orphans, new) = checked.await??;
        let mut version = self.ledger.read()?.policy_version();
        expected.check(version)?;
        self.ledger.check_policy(&new)?;
        self.ledger.read()?.check_bans_under(&new)?;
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
            let replaced = self.replace_policy(&new, force, &expected, by).await?;
            (old, version, place) = (replaced.0, replaced.1, Some(replaced.2));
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
            version,
            changes,
            drops,
            orphans,
            needs_force,
            warnings,
            place,
        })
    }
}
