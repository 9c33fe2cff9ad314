//! Linearizable reads: each waits until this replica has all that was answered before it began.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Instant;

use super::request::counter_keys;
use super::{Error, Limiter, deadline};
use crate::consensus;
use crate::ledger::{
    Claim, Command, Keys, Leap, Ledger, Records, Rejection, Reservation, ReservationId, Settled,
    Time, Usage, limit_index, operation,
};
use crate::policy::{Kind, Policy};
use crate::wire;

/// A stretch of a list, and the position to go on from if there is more.
pub struct Page<T> {
    pub items: Vec<T>,
    pub next: Option<u128>,
}

impl<T> Page<T> {
    /// The first `size` items whose positions come after `cursor`. Holds no more than a page at once.
    fn of(all: impl Iterator<Item = (u128, T)>, cursor: Option<u128>, size: usize) -> Page<T> {
        let (mut first, mut has_more) = (BTreeMap::new(), false);
        for (position, item) in all.filter(|(position, _)| Some(*position) > cursor) {
            first.insert(position, item);
            if first.len() > size {
                first.pop_last();
                has_more = true;
            }
        }
        let next = first.keys().next_back().copied().filter(|_| has_more);
        Page {
            items: first.into_values().collect(),
            next,
        }
    }
}

impl Limiter {
    /// Catches up, and gives the time to read the ledger at.
    pub(super) async fn catch_up(&self, deadline: Instant) -> Result<Time, Error> {
        let now = self.consensus.catch_up(deadline).await?.earliest;
        if self.ledger()?.next_expiry() <= now {
            // The leader has yet to notice, and any entry will do.
            self.submit(Command::Report(Vec::new()), deadline).await?;
        }
        Ok(now.max(self.ledger()?.stamp().now))
    }

    /// Runs a walk over a frozen view away from the threads that decide, one walk at a time.
    pub(super) async fn scan<T: Send + 'static>(
        &self,
        walk: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        let turn =
            tokio::time::timeout_at(deadline().into(), self.scans.clone().acquire_owned()).await;
        let turn = turn.map_err(|_| consensus::Unavailable::Overloaded)?;
        let walked = tokio::task::spawn_blocking(move || (walk(), drop(turn)).0).await;
        walked.map_err(|_| Error::ShuttingDown)
    }

    pub async fn usage(&self, name: &str, keys: &wire::Keys) -> Result<Usage, Error> {
        let now = self.catch_up(deadline()).await?;
        let ledger = self.ledger()?;
        let keys = counter_keys(&ledger, name, keys, false)?;
        self.usage_in(&ledger, name, &keys, now)
    }

    /// The ledger's figures, with what this node has spent and not reported.
    pub(super) fn usage_in(
        &self,
        ledger: &Ledger,
        name: &str,
        keys: &Keys,
        now: Time,
    ) -> Result<Usage, Error> {
        let mut usage = ledger.usage(name, keys, now)?;
        let (index, key) = (usage.standing.limit, usage.standing.key.clone());
        let claim = Claim::new(ledger.rules(), index, key, usage.account.as_deref(), 0);
        usage.standing = self.slices.burst.lock().standing(ledger, &claim, now);
        Ok(usage)
    }

    /// A limit's counters, most used first.
    pub async fn counters(
        &self,
        name: &str,
        only_spent: bool,
        cursor: Option<u128>,
        size: usize,
    ) -> Result<Page<Usage>, Error> {
        let now = self.catch_up(deadline()).await?;
        let counters = {
            let ledger = self.ledger()?;
            let limit = &ledger.policy().limits[limit_index(ledger.policy(), name)?];
            if matches!(&limit.kind, Kind::Rate(rate) if !rate.shared) {
                let why = "is counted by each node alone; ask a node for a key's usage";
                return Err(Rejection::Unsuitable {
                    limit: limit.name.clone(),
                    why,
                }
                .into());
            }
            ledger.counters(name)?
        };
        self.scan(move || {
            let listed = counters.into_usages(now).filter(|usage| {
                let level = usage.standing.level;
                level.used > 0 && (!only_spent || level.remaining == Some(0))
            });
            let placed = listed.map(|usage| {
                let tie_break =
                    BuildHasherDefault::<DefaultHasher>::default().hash_one(&usage.standing.key);
                (
                    u128::from(!usage.standing.level.used) << 64 | u128::from(tie_break),
                    usage,
                )
            });
            Page::of(placed, cursor, size)
        })
        .await
    }

    pub async fn reservation(
        &self,
        id: ReservationId,
    ) -> Result<(Settled, Option<Arc<Reservation>>), Error> {
        self.catch_up(deadline()).await?;
        let ledger = self.ledger()?;
        Ok((
            ledger.reservation(id)?,
            ledger.open_reservation(id).cloned(),
        ))
    }

    /// Open reservations, oldest first.
    pub async fn reservations(
        &self,
        only: Option<String>,
        cursor: Option<u128>,
        size: usize,
    ) -> Result<Page<(ReservationId, Arc<Reservation>)>, Error> {
        self.catch_up(deadline()).await?;
        if let Some(name) = &only {
            operation(self.ledger()?.policy(), name)?;
        }
        let open = self.ledger()?.open_reservations();
        self.scan(move || {
            let listed = open
                .iter()
                .filter(|(_, held)| only.as_deref().is_none_or(|name| *held.operation == *name));
            Page::of(
                listed.map(|(id, held)| {
                    (
                        u128::from(id.0) << 64 | u128::from(id.1),
                        (*id, held.clone()),
                    )
                }),
                cursor,
                size,
            )
        })
        .await
    }

    pub async fn policy(&self) -> Result<Arc<Policy>, Error> {
        self.catch_up(deadline()).await?;
        Ok(self.ledger()?.policy().clone())
    }

    /// The applied index and a hash of this node's own ledger, with or without a quorum.
    pub async fn digest(&self) -> Result<(u64, u128), Error> {
        let consensus = self.consensus.clone();
        self.scan(move || {
            let (index, frozen) = consensus.freeze();
            (index, frozen.digest())
        })
        .await
    }

    /// The slices from which this node has spent more than the ledger shows yet.
    pub fn slices(&self) -> usize {
        self.slices.burst.lock().slices()
    }

    pub fn status(&self) -> Status {
        let (cluster, is_ready) = (self.consensus.status(), self.readiness().is_ok());
        let ledger = self.consensus.ledger();
        let now = self
            .consensus
            .proof()
            .map_or(ledger.stamp().now, |now| now.earliest);
        Status {
            leap: ledger.leaps().latest(now),
            expired_reservations: ledger.expired_reservations(),
            cluster,
            is_ready,
            policy_version: ledger.policy_version(),
            records: ledger.records(),
            max_records: ledger.policy().max_records,
            waiting: self.lines.waiting(),
        }
    }
}

pub struct Status {
    pub cluster: consensus::Status,
    pub is_ready: bool,
    pub policy_version: u64,
    pub records: Records,
    pub max_records: u64,
    pub waiting: usize,
    /// With the time that it was undone, if it was.
    pub leap: Option<(Leap, Option<Time>)>,
    pub expired_reservations: u64,
}
