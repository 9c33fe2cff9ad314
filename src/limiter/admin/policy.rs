//! A new policy. It is parsed and checked here, since apply never validates.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::Admin;
use crate::consensus::Unavailable;
use crate::env::clock::{Instant, sleep, sleep_until, throttled};
use crate::env::courtesy::{at_worst, making_way};
use crate::env::random;
use crate::env::threads::{blocking, discard};
use crate::ledger::{Account, Command, Draft, Outcome, Piece, Place, PolicyEdit, Rejection, codec};
use crate::limiter::Error;
use crate::limiter::handle::{deadline, in_turn, unexpected};
use crate::policy::Policy;

/// Of a policy. So much adds little to a commit, and is compiled in a few milliseconds.
const PIECE_BYTES: usize = 32 << 10;
/// After a piece, decisions have the log for as long as that took, up to this.
const LONGEST_REST: Duration = Duration::from_millis(5);
/// After such a commit, as between distant nodes, so many go together, or the caller would not wait for all.
const SLOW_COMMIT: Duration = Duration::from_millis(50);
const SLOW_PIECES: usize = 8;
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

async fn compare<T: Send + 'static>(
    old: &Arc<Policy>,
    new: &Arc<Policy>,
    how: impl FnOnce(&Policy, &Policy) -> T + Send + 'static,
) -> Result<T, Error> {
    let (old, new) = (old.clone(), new.clone());
    let compared = blocking(move || making_way(|| how(&old, &new)));
    compared.await.map_err(|_| Error::ShuttingDown)
}

impl Admin {
    /// Sends a long policy ahead, and gives every node the time to compile it.
    async fn send_draft(&self, mut text: &str) -> Result<u64, Error> {
        let (draft, mut index, mut times) = (random::draw(), 0, 1);
        while !text.is_empty() {
            let (piece, rest) = text.split_at(text.floor_char_boundary(times * PIECE_BYTES));
            let piece = Command::Draft(Piece {
                draft,
                index,
                is_last: rest.is_empty(),
                text: piece.into(),
            });
            let started = Instant::now();
            match self.ledger.submit(piece, deadline()).await {
                // Whatever has become of the piece, the policy is not set.
                Err(Error::Unavailable(Unavailable::Unknown)) => {
                    return self.ledger.read().and(Err(Unavailable::Overloaded.into()));
                }
                sent => sent?,
            };
            (text, index) = (rest, index + 1);
            times = if started.elapsed() < SLOW_COMMIT {
                1
            } else {
                SLOW_PIECES
            };
            sleep(started.elapsed().min(LONGEST_REST)).await;
        }
        let (started, whole) = (
            Instant::now(),
            self.ledger.read()?.drafts().whole(draft).cloned(),
        );
        let compiled = blocking(move || making_way(|| whole.as_ref().map(Draft::prepare))).await;
        compiled.map_err(|_| Error::ShuttingDown)?;
        // A busier node would hold up its own log until it had finished.
        sleep_until(started + at_worst(started.elapsed())).await;
        Ok(draft)
    }

    /// Gives the policy that `new` has replaced, and the version that `new` is.
    async fn replace_policy(
        &self,
        new: &Arc<Policy>,
        force: bool,
        expected: &Expected,
        by: &str,
    ) -> Result<(Arc<Policy>, u64, Place), Error> {
        let is_drafted = new.text.len() > PIECE_BYTES && self.ledger.read()?.format().bounds_work();
        let set = if is_drafted {
            let draft = self.send_draft(&new.text).await?;
            Command::SetDraft { draft, force }
        } else {
            let text = new.text.to_string().into();
            Command::SetPolicy { text, force }
        };
        loop {
            let (replaces, old, is_audited) = {
                let ledger = self.ledger.read()?;
                let is_audited = ledger.format().audits();
                (ledger.policy_version(), ledger.policy().clone(), is_audited)
            };
            expected.check(replaces)?;
            let mut command = set.clone();
            if is_audited {
                let settings = compare(&old, new, |old, new| {
                    let settings = Some(old.differences(new));
                    settings.filter(|it| codec::encode(it).len() <= MAX_SETTINGS_BYTES)
                });
                let settings = settings.await?.unwrap_or_default();
                command = Command::By {
                    by: by.into(),
                    edit: Some(PolicyEdit { replaces, settings }.into()),
                    command: command.into(),
                };
            }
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
            let new = making_way(|| Policy::parse(&text)).map_err(Error::BadPolicy)?;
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
        let changes = compare(&old, &new, move |old, new| {
            old.changes(new, records_overage)
        })
        .await?;
        discard((old, new));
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
