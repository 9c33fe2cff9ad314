//! Reading the journal. Every node gives the same pages, and fetches what it lacks before it answers.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use tokio::sync::Semaphore;

use super::bounds::short_text;
use super::error::{Cursor, Error};
use super::handle::{LedgerHandle, deadline};
use super::keys::{canonical_id, shown};
use crate::consensus::{Mended, Unavailable};
use crate::env::clock::{Instant, timeout_at};
use crate::env::courtesy::make_way;
use crate::env::threads::blocking;
use crate::ledger::{Manifest, Rejection, Time, limit_index};
use crate::storage::journal::{Found, Line, Query, search};
use crate::wire;

const SEARCHES_AT_ONCE: usize = 4;
/// What the page shows of an account, and for how long that is added up at most.
const DAYS: usize = 31;
const LATEST: usize = 20;
const SUMMING: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Filter {
    pub account: Option<String>,
    pub name: Option<String>,
    pub from: Option<Time>,
    pub to: Option<Time>,
}

/// A charge, with its keys made fit to be shown.
pub struct Listed {
    pub id: Cursor,
    pub keys: wire::Keys,
    pub line: Line,
}

pub struct ChargePage {
    pub charges: Vec<Listed>,
    pub next: Cursor,
    pub has_more: bool,
}

/// One account's last month.
pub struct Spending {
    /// Units by quota, for each day in its zone, oldest first. A day that the journal cannot give whole is left out.
    pub days: Vec<(Date, BTreeMap<Arc<str>, i64>)>,
    /// Newest first.
    pub latest: Vec<Listed>,
}

pub struct Charges {
    ledger: Arc<LedgerHandle>,
    searches: Arc<Semaphore>,
}

pub(super) fn cursor(manifest: &Manifest, number: u64) -> Cursor {
    Cursor {
        number,
        cluster: manifest.cluster_of(number),
    }
}

impl Charges {
    pub(super) fn new(ledger: Arc<LedgerHandle>) -> Charges {
        let searches = Arc::new(Semaphore::new(SEARCHES_AT_ONCE));
        Charges { ledger, searches }
    }

    /// The next charges that pass the filter. There are none only at the journal's end.
    pub async fn page(
        &self,
        after: Option<Cursor>,
        filter: Filter,
        most: usize,
    ) -> Result<ChargePage, Error> {
        self.ledger.catch_up(deadline()).await?;
        self.ledger.require_metering("the journal")?;
        let _pin = self.ledger.consensus.journal().pin();
        let (manifest, mut query) = self.query(filter, most)?;
        match after {
            Some(it) if !manifest.continues(it.cluster, it.number) => {
                return Err(Error::ForeignCursor);
            }
            Some(it) if it.number < query.after => {
                let count = query.after - it.number;
                let oldest = manifest.segments.front().map_or_else(
                    || "now".to_owned(),
                    |it| format!("{:.3}", it.opened_at.timestamp()),
                );
                return Err(Error::JournalTrimmed(format!(
                    "after: the next {count} charges have left the journal, which reaches back to {oldest}; leave `after` out to go on from there"
                )));
            }
            Some(it) => query.after = it.number,
            None if let Some(until) = manifest
                .dropped_until
                .filter(|it| query.from > Time(0) && query.from <= *it) =>
            {
                return Err(Error::JournalTrimmed(format!(
                    "from: the journal is whole only after {:.3}",
                    until.timestamp()
                )));
            }
            None => {}
        }
        let found = self.search(&manifest, query).await?;
        Ok(ChargePage {
            next: cursor(&manifest, found.passed),
            has_more: found.passed < manifest.charges,
            charges: self.listed(&manifest, found.lines)?,
        })
    }

    /// From the oldest charge on.
    fn query(&self, filter: Filter, most: usize) -> Result<(Arc<Manifest>, Query), Error> {
        let ledger = self.ledger.read()?;
        let policy = ledger.policy();
        // A slip of the pen must not pass for a quota with no charges.
        if let Some(name) = &filter.name {
            let limit = &policy.limits[limit_index(policy, short_text("name", name)?)?];
            if limit.quota().is_none() {
                return Err(Rejection::Unsuitable {
                    limit: limit.name.clone(),
                    why: "is not a quota",
                }
                .into());
            }
        }
        let query = Query {
            after: ledger.journal().dropped(),
            account: filter
                .account
                .map(|id| canonical_id(policy, &id))
                .transpose()?,
            name: filter.name,
            from: filter.from.unwrap_or(Time(0)),
            to: filter.to.unwrap_or(Time::NEVER),
            most,
        };
        Ok((Arc::new(ledger.journal().clone()), query))
    }

    /// What comes before a hole is given first, so a hole is an error only where nothing does.
    async fn search(&self, manifest: &Arc<Manifest>, mut query: Query) -> Result<Found, Error> {
        let (consensus, mut mended) = (&self.ledger.consensus, None);
        loop {
            let turn = timeout_at(deadline(), self.searches.clone().acquire_owned()).await;
            let turn = turn.map_err(|_| Unavailable::Overloaded)?;
            let (journal, known, asked) =
                (consensus.journal().clone(), manifest.clone(), query.clone());
            let erased = self.ledger.read()?.erased();
            let searched =
                blocking(move || (search(&journal, &known, &erased, &asked), drop(turn)).0).await;
            let found = searched
                .map_err(|_| Error::ShuttingDown)?
                .map_err(|error| {
                    tracing::error!("{error}");
                    Error::JournalUnavailable
                })?;
            let Some(hole) = found.hole else {
                return Ok(found);
            };
            match mended.filter(|(segment, _)| *segment == hole.segment) {
                None => mended = Some((hole.segment, consensus.mend(hole.segment).await)),
                Some(_) if !found.lines.is_empty() => return Ok(found),
                Some((_, Mended::Lost)) => {
                    return Err(Error::ChargesLost(cursor(manifest, hole.last)));
                }
                Some(_) => return Err(Error::JournalUnavailable),
            }
            query.after = found.lines.first().map_or(found.passed, |it| it.number - 1);
        }
    }

    fn listed(
        &self,
        manifest: &Manifest,
        lines: impl IntoIterator<Item = Line>,
    ) -> Result<Vec<Listed>, Error> {
        // The ledger is not held for a whole page, which would keep an entry and so all decisions waiting.
        let listed = |line: Line| {
            make_way();
            let ledger = self.ledger.read()?;
            Ok(Listed {
                id: cursor(manifest, line.number),
                keys: shown(&ledger, &line.charge.keys_under(ledger.policy())),
                line,
            })
        };
        lines.into_iter().map(listed).collect()
    }

    /// It is for the page, and so does not catch up first. It reads from today back, as far as its bound allows.
    pub async fn spending(&self, account: String) -> Result<Spending, Error> {
        let _pin = self.ledger.consensus.journal().pin();
        let (manifest, mut query) = self.query(
            Filter {
                account: Some(account),
                ..Filter::default()
            },
            10_000,
        )?;
        let (zone, now) = {
            let (ledger, now) = self.ledger.proven()?;
            let zone = query
                .account
                .as_ref()
                .and_then(|id| ledger.account(id)?.time_zone.as_ref());
            let zone = zone.and_then(|name| ledger.rules().zones.get(name).cloned());
            (zone.unwrap_or(TimeZone::UTC), now.latest)
        };
        let today = zone.to_datetime(now.timestamp()).date();
        let start = |day: Date| zone.to_timestamp(day.into()).map_or(Time(0), Time::from);
        let dates = std::iter::successors(Some(today), |it| it.yesterday().ok()).take(DAYS);
        let mut days: BTreeMap<Time, (Date, BTreeMap<Arc<str>, i64>)> = dates
            .map(|day| (start(day), (day, BTreeMap::new())))
            .collect();
        query.from = days.keys().next().copied().unwrap_or(Time(0));
        let (mut latest, mut unread_until) = (Vec::new(), manifest.dropped_until);
        let (mut part, until) = (Manifest::clone(&manifest), Instant::now() + SUMMING);
        part.segments = VecDeque::new();
        for &segment in manifest.segments.iter().rev() {
            if segment.latest < query.from {
                continue;
            } else if until < Instant::now() {
                unread_until = unread_until.max(Some(segment.latest));
                continue;
            }
            part.segments = [segment].into();
            let (part, mut last) = (Arc::new(part.clone()), VecDeque::new());
            query.after = segment.first - 1;
            while query.after < segment.last {
                let found = match self.search(&part, query.clone()).await {
                    Err(Error::ChargesLost(lost)) => {
                        unread_until = unread_until.max(Some(segment.latest));
                        query.after = lost.number;
                        continue;
                    }
                    found => found?,
                };
                query.after = found.passed;
                for line in found.lines {
                    if let Some((_, (_, sums))) = days.range_mut(..=line.charge.at).next_back() {
                        for (name, units) in &line.charge.quotas {
                            let sum = sums.entry(name.clone()).or_default();
                            *sum = sum.saturating_add(*units);
                        }
                    }
                    last.push_front(line);
                    last.truncate(LATEST);
                }
            }
            latest.extend(last.into_iter().take(LATEST - latest.len()));
        }
        days.retain(|start, _| unread_until < Some(*start));
        Ok(Spending {
            days: days.into_values().collect(),
            latest: self.listed(&manifest, latest)?,
        })
    }
}
