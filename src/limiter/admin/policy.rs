//! A new policy. It is parsed and checked here, since apply never validates.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::Admin;
use crate::consensus::Unavailable;
use crate::env::clock::{Instant, sleep};
use crate::env::courtesy::{Rounds, at_worst, making_way, throttled};
use crate::env::random;
use crate::env::threads::{blocking, clean_up};
use crate::ledger::{
    Account, Command, Outcome, Piece, Place, PolicyEdit, PolicySettings, Rejection, codec,
};
use crate::limiter::Error;
use crate::limiter::handle::{deadline, in_turn, unexpected};
use crate::policy::Policy;

/// Of a policy. So much adds little to a commit, and is compiled in a few milliseconds.
const PIECE_BYTES: usize = 32 << 10;
/// Between distant nodes, the caller would not wait for so many small ones.
const SLOW_PIECE_BYTES: usize = 8 * PIECE_BYTES;
const LONGEST_TURN: Duration = Duration::from_secs(1);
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

/// The changes as lines, and as the audit trail has them.
type Compared = (Vec<String>, Option<[PolicySettings; 2]>);

impl Admin {
    async fn compare(&self, old: Arc<Policy>, new: Arc<Policy>) -> Result<Compared, Error> {
        let format = self.ledger.consensus.ledger().format();
        let compare = move || {
            let both = old.compare(&new, format.records_overage_by_default());
            let settings = both.differences(MAX_SETTINGS_BYTES);
            let settings = settings.filter(|it| codec::encode(it).len() <= MAX_SETTINGS_BYTES);
            (both.changes(), settings)
        };
        let compared = blocking(|| making_way(compare)).await;
        compared.map_err(|_| Error::ShuttingDown)
    }

    /// Sends a long policy ahead, and gives every node the time to compile it. Here that `took` so long.
    async fn send_draft(&self, new: &Arc<Policy>, took: Duration) -> Result<u64, Error> {
        let (mut text, turn) = (&*new.text, took.min(LONGEST_TURN));
        let (draft, mut index) = (random::draw(), 0);
        let mut rounds = Rounds::of(PIECE_BYTES, SLOW_PIECE_BYTES);
        while !text.is_empty() {
            let (piece, rest) = text.split_at(text.floor_char_boundary(rounds.size));
            let piece = Command::Draft(Piece {
                draft,
                index,
                turn_ms: rest.is_empty().then_some(turn.as_millis() as u64),
                text: piece.into(),
            });
            match rounds.run(self.ledger.submit(piece, deadline())).await {
                // Whatever has become of the piece, the policy is not set.
                Err(Error::Unavailable(Unavailable::Unknown)) => {
                    return self.ledger.read().and(Err(Unavailable::Overloaded.into()));
                }
                sent => sent?,
            };
            if index == 0 {
                self.ledger.read()?.drafts().foresee(draft, new);
            }
            (text, index) = (rest, index + 1);
        }
        // A node that has not finished would hold up its own log until it had.
        let others = self.ledger.read()?.holders().active().skip(1).count();
        sleep(turn * others as u32 + at_worst(turn)).await;
        Ok(draft)
    }

    /// Gives what `new` has changed, and the version that it is.
    async fn replace_policy(
        &self,
        (new, took): (&Arc<Policy>, Duration),
        force: bool,
        harm: Option<Rejection>,
        expected: &Expected,
        by: &str,
    ) -> Result<(Vec<String>, u64, Place), Error> {
        let is_drafted = new.text.len() > PIECE_BYTES && self.ledger.read()?.format().bounds_work();
        let set = if is_drafted {
            // Apply would refuse it, but only after every node had been sent it and compiled it.
            harm.filter(|_| !force).map_or(Ok(()), Err)?;
            let draft = self.send_draft(new, took).await?;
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
            let (mut changes, settings) = self.compare(old, new.clone()).await?;
            let mut command = set.clone();
            if is_audited {
                command = Command::By {
                    by: by.into(),
                    edit: Some(PolicyEdit { replaces, settings }.into()),
                    command: command.into(),
                };
            }
            match self.ledger.submit(command, deadline()).await {
                Ok((Outcome::PolicySet(old, version), place)) => {
                    // Format 1 sets it even if another came first.
                    if version > replaces + 1 {
                        changes = self.compare(old.clone(), new.clone()).await?.0;
                    }
                    clean_up(|| drop(old));
                    return Ok((changes, version, place));
                }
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
            let started = Instant::now();
            let mut new = making_way(|| Policy::parse(&text)).map_err(Error::BadPolicy)?;
            let took = started.elapsed();
            if new.is_empty() {
                let message = "the policy is empty; if you sent a file with curl, use --data-binary, since -d joins its lines";
                return Err(Error::Invalid(message.to_owned()));
            }
            let orphans = orphans(&new, throttled(accounts.iter()));
            let warnings = std::mem::take(&mut new.warnings).0;
            let warnings = Vec::from_iter(warnings.iter().map(ToString::to_string));
            Ok((orphans, warnings, Arc::new(new), took))
        });
        let (orphans, mut warnings, new, took) = checked.await??;
        let version = self.ledger.read()?.policy_version();
        expected.check(version)?;
        self.ledger.check_policy(&new)?;
        self.ledger.read()?.check_bans_under(&new)?;
        let size = self.ledger.read()?.size();
        for (cap, most, used) in [
            ("max_records", new.max_records, size.records),
            ("max_bytes", new.max_bytes(), size.bytes),
        ] {
            warnings.extend((used > most).then(|| {
                format!("{cap} is {most}, and the state is at {used}: requests that need room may get 503")
            }));
        }
        let harm = self.ledger.read()?.harm_by(&new);
        let needs_force = harm.is_some();
        let drops = match &harm {
            Some(Rejection::WouldDrop(drops)) => drops.clone(),
            _ => Vec::new(),
        };
        let (changes, version, place) = if dry_run {
            let old = self.ledger.read()?.policy().clone();
            (self.compare(old, new.clone()).await?.0, version, None)
        } else {
            let replaced = self.replace_policy((&new, took), force, harm, &expected, by);
            let (changes, version, place) = replaced.await?;
            (changes, version, Some(place))
        };
        clean_up(|| drop(new));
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
