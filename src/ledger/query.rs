//! Reading the ledger: one counter's usage, one reservation, and frozen views for the lists and the export.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use jiff::civil::Date;
use jiff::tz::TimeZone;

use super::counter::{ChargedSpan, Counter, Periods, Stored};
use super::state::access::{Access, FrozenAccess};
use super::table::View;
use super::value::usage::add;
use super::{
    Account, Calendar, Demand, Granted, Key, Keys, Ledger, Override, PeriodUsage, Rejection,
    Reservation, ReservationId, Settled, Time, Usage, counter_key, limit_index,
};
use crate::policy::ACCOUNT_KEY;

/// One end of a range of periods, by their starts.
#[derive(Debug, Clone, Copy)]
pub enum Bound {
    /// In each period's own zone.
    Date(Date),
    Instant(Time),
}

impl Bound {
    pub fn time(self, zone: &TimeZone) -> Time {
        match self {
            Bound::Date(date) => zone
                .to_timestamp(date.into())
                .map_or(Time::NEVER, Time::from),
            Bound::Instant(time) => time,
        }
    }
}

/// One period of one counter.
#[derive(Debug)]
pub struct Row {
    pub keys: Keys,
    pub account: Option<Arc<Account>>,
    pub period: PeriodUsage,
    /// With top-ups, and without grants.
    pub limit: Option<u64>,
    /// How much of what is confirmed was paid by grants.
    pub granted: u64,
    /// It is over, and no reservation in it can still be confirmed.
    pub is_final: bool,
}

/// With no history.
fn usage_of(
    access: &Access,
    mut demand: Demand,
    account: Option<&Arc<Account>>,
    counter: Option<&Counter>,
) -> Usage {
    let wallet = access
        .has_grants()
        .then(|| access.apply_grants(&mut demand, counter));
    Usage {
        policy: demand.rules.policy.clone(),
        account: account.cloned(),
        standing: Counter::standing(counter, &demand, access.now),
        period: match counter {
            Some(Counter::Quota(periods)) => Some(periods.open_at(&demand, access.now)),
            _ => None,
        },
        history: Vec::new(),
        history_from: None,
        wallet: wallet.flatten().map(|it| Box::new(it.into_owned())),
        now: access.now,
    }
}

/// The closed periods in which a reservation can still be confirmed, by their counters' keys.
type Unsettled = BTreeMap<Key, Vec<ChargedSpan>>;

fn rows_of(
    access: &Access,
    key: &Key,
    stored: Option<&Stored>,
    range: [Option<Bound>; 2],
    unsettled: &Unsettled,
) -> Vec<Row> {
    let (demand, counter) = (access.demand(key), stored.map(|it| access.read(key, it)));
    let (periods, account) = (Counter::periods_of(counter.as_deref()), access.account(key));
    let calendar = Calendar::new(&access.rules.zones, demand.quota(), demand.account);
    let [from, to] = range.map(|bound| bound.map(|it| it.time(&calendar.zone)));
    let wallet = access
        .has_grants()
        .then(|| access.wallet(&demand, &periods))
        .flatten();
    let is_wanted = |it: &&PeriodUsage| from <= Some(it.start) && to.is_none_or(|to| it.start < to);
    let row = |period: &PeriodUsage| {
        let is_over = period.end <= access.now;
        let mut marks = unsettled.get(key).into_iter().flatten();
        Row {
            keys: Keys::of_counter(demand.limit, key),
            account: account.cloned(),
            period: *period,
            limit: if is_over {
                period.last_limit
            } else {
                demand.allowance.map(|it| add(it, period.top_up))
            },
            granted: wallet.as_ref().map_or(0, |it| it.paid(period)),
            is_final: is_over
                && period.reserved == 0
                && !marks.any(|it| it.start < period.end && period.start < it.end),
        }
    };
    periods.read(|list| {
        // A hold that is of nothing, or has expired, keeps no period stored, and may yet charge it.
        let marks = unsettled.get(key).into_iter().flatten();
        let pending = marks.map(|mark| periods.period(&demand, *mark));
        let pending = Vec::from_iter(pending.filter(|it| !list.contains(it)));
        list.iter()
            .chain(&pending)
            .filter(is_wanted)
            .map(row)
            .collect()
    })
}

impl Ledger {
    /// The limit and the counter that an operator names. Its account is the one in `keys`, or else the
    /// one that the counter was last charged for.
    pub(super) fn named(
        &self,
        name: &str,
        keys: &Keys,
    ) -> Result<(usize, Key, Option<Arc<Account>>), Rejection> {
        let index = limit_index(self.policy(), name)?;
        let key = counter_key(&self.policy().limits[index], keys)?;
        let account = match keys.get(ACCOUNT_KEY) {
            Some(id) => self.account(id),
            None => self.access(index).account(&key),
        };
        Ok((index, key, account.cloned()))
    }

    /// From when no period is missing from a quota's history. `None` if it has no periods.
    pub(super) fn history_from(&self, demand: &Demand, now: Time) -> Option<Time> {
        let whole_from = self.tables[demand.index].meta.whole_from;
        Periods::history_from(demand, now).map(|from| from.max(whole_from))
    }

    pub fn usage(&self, name: &str, keys: &Keys, now: Time) -> Result<Usage, Rejection> {
        let (index, key, account) = self.named(name, keys)?;
        let access = Access {
            now,
            ..self.access(index)
        };
        let mut demand = Demand::new(self.rules(), index, key, account.as_deref(), 0);
        access.apply_override(&mut demand);
        let counter = self.counter(&demand);
        let mut usage = usage_of(
            &access,
            demand.clone(),
            account.as_ref(),
            counter.as_deref(),
        );
        if demand.is_quota() {
            usage.history_from = self.history_from(&demand, now);
        }
        if let Some(Counter::Quota(periods)) = counter.as_deref() {
            usage.history = periods.history(&demand, usage.history_from, now);
        }
        Ok(usage)
    }

    /// What `read` makes of one limit's counters as they are now, in no order. That holds up no decision.
    /// Each shard is let go once it is read, since changes to it are held twice until then.
    fn walk<T, I, F>(
        &self,
        index: usize,
        now: Time,
        mut read: F,
    ) -> impl Iterator<Item = T> + use<T, I, F>
    where
        I: IntoIterator<Item = T>,
        F: FnMut(&Access, &Key, &Stored) -> I,
    {
        let frozen = FrozenAccess::new(self.access(index), self.rules().clone(), now);
        let shards: Vec<_> = self.tables[index].counters.view().pieces().collect();
        shards.into_iter().flat_map(move |shard| {
            let access = frozen.get();
            Vec::from_iter(
                shard
                    .iter()
                    .flat_map(|(key, stored)| read(&access, key, stored)),
            )
        })
    }

    pub fn counters(
        &self,
        name: &str,
        now: Time,
    ) -> Result<impl Iterator<Item = Usage> + use<>, Rejection> {
        Ok(self.walk(
            limit_index(self.policy(), name)?,
            now,
            |access, key, stored| {
                let (account, counter) = (access.account(key), access.read(key, stored));
                [usage_of(
                    access,
                    access.demand(key),
                    account,
                    Some(&counter),
                )]
            },
        ))
    }

    /// A quota's periods that start from the first bound on, and before the second.
    pub fn export(
        &self,
        name: &str,
        range: [Option<Bound>; 2],
        now: Time,
    ) -> Result<impl Iterator<Item = Row> + use<>, Rejection> {
        let index = limit_index(self.policy(), name)?;
        let demand = Demand::new(self.rules(), index, Key::default(), None, 0);
        let limit = demand.limit.name.clone();
        if !demand.is_quota() {
            return Err(Rejection::Unsuitable {
                limit,
                why: "is not a quota",
            });
        }
        let calendar = Calendar::new(&self.rules().zones, demand.quota(), None);
        match (self.history_from(&demand, now), range) {
            (None, [None, None]) => {}
            (None, _) => {
                return Err(Rejection::Unsuitable {
                    limit,
                    why: "never resets, so it has no periods to choose; leave out from and to",
                });
            }
            (Some(from), [Some(bound), _]) if bound.time(&calendar.zone) < from => {
                return Err(Rejection::BehindHistory {
                    field: "from",
                    limit,
                    from,
                });
            }
            (Some(from), [None, Some(bound)]) if bound.time(&calendar.zone) <= from => {
                let field = "to";
                return Err(Rejection::BehindHistory { field, limit, from });
            }
            (Some(_), _) => {}
        }
        let (table, open, ended) = (
            self.table_id(index),
            self.open_reservations(),
            self.ended.view().clone(),
        );
        // By the reader, and not under the ledger's lock.
        let unsettled = Arc::new(LazyLock::new(move || {
            let late = ended
                .iter()
                .filter(|it| now < it.1.until)
                .filter_map(|it| it.1.late.as_ref());
            let holds = open
                .iter()
                .map(|it| it.1)
                .chain(late)
                .flat_map(|it| &it.holds);
            let mut unsettled = Unsettled::new();
            for hold in holds.filter(|it| it.counter.table == table && it.held.mark.end <= now) {
                let marks = unsettled.entry(hold.counter.key.clone()).or_default();
                marks.extend(Some(hold.held.mark).filter(|it| !marks.contains(it)));
            }
            unsettled
        }));
        let frozen = FrozenAccess::new(self.access(index), self.rules().clone(), now);
        let (counters, all) = (
            self.tables[index].counters.view().clone(),
            unsettled.clone(),
        );
        let unstored = std::iter::once_with(move || {
            let keys = all.keys().filter(|key| counters.get(*key).is_none());
            Vec::from_iter(keys.flat_map(|key| rows_of(&frozen.get(), key, None, range, &all)))
        });
        let stored = self.walk(index, now, move |access, key, stored| {
            rows_of(access, key, Some(stored), range, &unsettled)
        });
        Ok(unstored.flatten().chain(stored))
    }

    /// The stored grants of one quota, or of all, as they are now and in no order.
    pub fn grants(&self, only: Option<usize>, now: Time) -> impl Iterator<Item = Granted> + use<> {
        let policy = self.policy().clone();
        let tables = self
            .tables
            .iter()
            .enumerate()
            .filter(|it| it.1.wallets.len() > 0 && only.is_none_or(|only| only == it.0));
        let shards = tables
            .flat_map(|(index, it)| it.wallets.view().pieces().map(move |shard| (index, shard)));
        Vec::from_iter(shards)
            .into_iter()
            .flat_map(move |(index, shard)| {
                let all = shard
                    .iter()
                    .flat_map(|(key, it)| it.grants.iter().map(move |grant| (key, grant)));
                Vec::from_iter(
                    all.map(|(key, grant)| Granted::new(&policy.limits[index], key, grant, now)),
                )
            })
    }

    pub fn overrides(&self, limit: usize) -> View<Key, Override> {
        self.tables[limit].overrides.view().clone()
    }

    pub fn accounts(&self) -> View<Arc<str>, Arc<Account>> {
        self.settings.accounts.view().clone()
    }

    pub fn reservation(&self, id: ReservationId) -> Result<Settled, Rejection> {
        if let Some(open) = self.open.get(&id) {
            return Ok(open.as_settled());
        }
        let ended = self.ended.get(&id).ok_or(Rejection::UnknownReservation)?;
        Ok(Settled {
            state: ended.state,
            units: ended.units,
            expires_at: None,
            amounts: ended.amounts.clone(),
            uncharged: ended.uncharged.clone(),
        })
    }

    pub fn open_reservation(&self, id: ReservationId) -> Option<&Arc<Reservation>> {
        self.open.get(&id)
    }

    /// The operation of a reservation that can still be settled.
    pub fn operation_of(&self, id: ReservationId) -> Result<Option<Arc<str>>, Rejection> {
        let late = || self.ended.get(&id).map(|it| it.late.as_ref());
        let found = self.open.get(&id).map(Some).or_else(late);
        let found = found.ok_or(Rejection::UnknownReservation)?;
        Ok(found.map(|it| it.operation.clone()))
    }

    pub fn open_reservations(&self) -> View<ReservationId, Arc<Reservation>> {
        self.open.view().clone()
    }
}
