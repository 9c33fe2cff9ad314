//! Linearizable reads: each waits until this replica has all that was answered before it began.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::Arc;

use super::Error;
use super::bounds::short_text;
use super::handle::{LedgerHandle, deadline};
use super::keys::{self, counter_keys, read_keys};
use super::reporter::Reporter;
use super::turns::Purpose;
use crate::env::courtesy::{Throttle, make_way, throttled};
use crate::ledger::{
    Account, Demand, Keys, Ledger, PolicyVersion, Rejection, Reservation, ReservationId, Settled,
    Time, Usage, limit_index, operation,
};
use crate::policy::{ACCOUNT_KEY, Kind, Period, Policy};
use crate::wire;

/// A stretch of a list, and the position to go on from if there is more.
pub struct Page<T, Position = u128> {
    pub items: Vec<T>,
    pub next: Option<Position>,
}

impl<T, Position: Ord + Clone> Page<T, Position> {
    /// The first `size` items whose positions come after `cursor`. Holds no more than a page at once.
    pub(super) fn of(
        all: impl Iterator<Item = (Position, T)>,
        cursor: Option<Position>,
        size: usize,
    ) -> Self {
        let (mut first, mut has_more) = (BTreeMap::new(), false);
        for (position, item) in all.filter(|(position, _)| Some(position) > cursor.as_ref()) {
            first.insert(position, item);
            if first.len() > size {
                first.pop_last();
                has_more = true;
            }
        }
        let next = first.keys().next_back().cloned().filter(|_| has_more);
        Page {
            items: first.into_values().collect(),
            next,
        }
    }
}

/// Orders what has no order of its own, alike at every node, so that a cursor holds at any.
pub(super) fn tie_break(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

pub struct Reads {
    pub(super) ledger: Arc<LedgerHandle>,
    pub(super) reporter: Arc<Reporter>,
}

impl Reads {
    pub async fn usage(&self, name: &str, keys: &wire::Keys) -> Result<Usage, Error> {
        let deadline = deadline();
        let account = keys.0.iter().find(|pair| pair.0 == ACCOUNT_KEY);
        if let Some(turn) = self
            .ledger
            .turns
            .take(Purpose::Begin, || account.or(keys.0.first()))?
        {
            turn.wait().await?;
        }
        let now = self.ledger.catch_up(deadline).await?;
        let ledger = self.ledger.read()?;
        let keys = counter_keys(&ledger, name, keys, false)?;
        self.usage_in(&ledger, name, &keys, now)
    }

    /// The ledger's figures, with what this node has spent and not reported.
    fn usage_in(
        &self,
        ledger: &Ledger,
        name: &str,
        keys: &Keys,
        now: Time,
    ) -> Result<Usage, Error> {
        let mut usage = ledger.usage(name, keys, now)?;
        let (index, key) = (usage.standing.limit, usage.standing.key.clone());
        let mut demand = Demand::new(ledger.rules(), index, key, usage.account.as_deref(), 0);
        if demand.is_rate() {
            ledger.refine(&mut demand, now);
            usage.standing = self.reporter.burst.lock().standing(ledger, &demand, now);
        }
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
        let deadline = deadline();
        self.reporter.flush(deadline).await;
        let now = self.ledger.catch_up(deadline).await?;
        let counters = {
            let ledger = self.ledger.read()?;
            let limit = &ledger.policy().limits[limit_index(ledger.policy(), name)?];
            if matches!(&limit.kind, Kind::Rate(rate) if !rate.shared) {
                let why = "is counted by each node alone; ask a node for a key's usage";
                return Err(Rejection::Unsuitable {
                    limit: limit.name.clone(),
                    why,
                }
                .into());
            }
            ledger.counters(name, now)?
        };
        self.ledger
            .scan(move || {
                let listed = throttled(counters).filter(|usage| {
                    let level = usage.standing.level;
                    level.used > 0 && (!only_spent || level.remaining == Some(0))
                });
                let placed = listed.map(|usage| {
                    let tie_break = tie_break(&usage.standing.key);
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
        self.ledger.catch_up(deadline()).await?;
        let ledger = self.ledger.read()?;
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
        self.ledger.catch_up(deadline()).await?;
        if let Some(name) = &only {
            operation(self.ledger.read()?.policy(), name)?;
        }
        let open = self.ledger.read()?.open_reservations();
        self.ledger
            .scan(move || {
                let listed = throttled(open.iter()).filter(|(_, held)| {
                    only.as_deref().is_none_or(|name| *held.operation == *name)
                });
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

    /// With its version.
    pub async fn policy(&self) -> Result<(u64, Arc<Policy>), Error> {
        self.ledger.catch_up(deadline()).await?;
        let ledger = self.ledger.read()?;
        Ok((ledger.policy_version(), ledger.policy().clone()))
    }

    /// The newest first.
    pub async fn policy_versions(&self) -> Result<Vec<Arc<PolicyVersion>>, Error> {
        self.ledger.catch_up(deadline()).await?;
        self.ledger.require_metering("the policy's history")?;
        Ok(self.ledger.read()?.versions().iter().cloned().collect())
    }

    pub async fn counts_forever(&self, limit: &str) -> Result<bool, Error> {
        let (_, policy) = self.policy().await?;
        let kind = &policy.limits[limit_index(&policy, short_text("name", limit)?)?].kind;
        Ok(matches!(kind, Kind::Quota(quota) if quota.period == Period::Forever))
    }

    /// The applied index and a hash of this node's own ledger, with or without a quorum.
    pub async fn digest(&self) -> Result<(u64, u128), Error> {
        let consensus = self.ledger.consensus.clone();
        self.ledger
            .scan(move || {
                let (index, frozen) = consensus.freeze();
                let mut throttle = Throttle::start();
                (index, frozen.in_steps(move || throttle.step()).digest())
            })
            .await
    }

    /// The stored account that `keys` name, and their usage of each limit that counts by just those.
    /// It is for the page, and so does not catch up first.
    pub fn usages(&self, keys: &wire::Keys) -> Result<(Option<Arc<Account>>, Vec<Usage>), Error> {
        let (policy, keys, account) = {
            let ledger = self.ledger.read()?;
            let keys = read_keys(&ledger, &keys.0, &[], true)?;
            let account = ledger.account_of(&keys).cloned();
            (ledger.policy().clone(), keys, account)
        };
        let count = keys.iter().count();
        let limits = policy.limits.iter().filter(|limit| {
            limit.kind != Kind::Size && limit.per.len() == count && keys.select(&limit.per).is_ok()
        });
        let usages = limits.map(|limit| {
            make_way();
            let (ledger, now) = self.ledger.proven()?;
            self.usage_in(
                &ledger,
                &limit.name,
                &keys,
                now.earliest.max(ledger.stamp().now),
            )
        });
        Ok((account, usages.collect::<Result<_, _>>()?))
    }

    /// Makes keys fit to be shown. See [`keys::mask`].
    pub fn mask<'a>(&self, all: impl IntoIterator<Item = &'a mut wire::Keys>) -> Result<(), Error> {
        (all.into_iter())
            .try_for_each(|it| self.ledger.read().map(|ledger| keys::mask(&ledger, it)))
    }
}
