//! A gateway's request: one or more operations, which the front end picks out of the policy.

use super::request::{Prepared, count, is_counted_by, read_keys, reserve};
use super::{Error, Limiter, Ruled};
use crate::ledger::{Ledger, Part, Request};
use crate::policy::{Operation, Policy};
use crate::wire;

pub struct Picked<'a> {
    pub operation: &'a Operation,
    /// As they came. Those that the operation does not count by are dropped unread.
    pub keys: Vec<(String, String)>,
    pub cost: u64,
    pub size: Option<u64>,
    pub hits: Hits,
    /// It is another reading of the same path as the one before it.
    pub is_reading: bool,
}

/// What Envoy's `hits_addend` says of a part.
#[derive(Clone, Copy, PartialEq)]
pub enum Hits {
    Unstated,
    /// 0: the part must fit, and is charged after the work.
    Probe,
    /// More: the cost of work that is about to be done, or has been.
    Stated,
}

impl Picked<'_> {
    pub fn reserves(&self) -> bool {
        self.operation.gateway_reserves && self.hits != Hits::Probe && !self.is_reading
    }
}

impl Limiter {
    /// Decides all that `pick` gives together. Only the first may be one that reserves.
    pub async fn decide_picked(
        &self,
        mut pick: impl FnMut(&Policy) -> Result<Vec<Picked<'_>>, Error>,
    ) -> Result<Ruled, Error> {
        let read = |ledger: &Ledger| match ledger.policy_version() {
            0 => Err(Error::NoPolicy),
            _ => prepare(ledger, pick(ledger.policy())?),
        };
        let ruled = self.decide_by(read).await;
        if let Err(Error::Unmatched { is_refused: false }) = ruled {
            metrics::counter!("quorate_unmatched_total").increment(1);
        }
        ruled
    }
}

fn prepare(ledger: &Ledger, picked: Vec<Picked>) -> Result<Prepared, Error> {
    let waits = picked.iter().map(|picked| picked.operation.wait_ms);
    let wait_ms = waits.min().unwrap_or(0);
    let may_be_late = may_be_late(ledger, &picked, wait_ms);
    // Each try of a queued charge would count.
    let wait_ms = if may_be_late { 0 } else { wait_ms };
    let mut picked = picked.into_iter();
    let first = picked
        .next()
        .ok_or(Error::Unmatched { is_refused: false })?;
    let others = picked.map(|other| match other.reserves() {
        true => Err(Error::Invalid("two descriptors name operations in `[gateway] reserve`, and a request has one reservation".to_owned())),
        false => part(ledger, other),
    });
    let request = Request {
        policy_version: ledger.policy_version(),
        reserve: first.reserves().then(|| reserve(first.operation.ttl_ms)),
        // A gateway passes an admitted request on at once.
        is_immediate: true,
        may_be_late,
        first: part(ledger, first)?,
        others: others.collect::<Result<_, _>>()?,
        ..Request::default()
    };
    Ok(Prepared { request, wait_ms })
}

/// Whether this could be the charge that a probe announced.
fn may_be_late(ledger: &Ledger, picked: &[Picked], wait_ms: u64) -> bool {
    // An operation that reserves is never probed.
    if picked.iter().any(Picked::reserves) {
        return false;
    }
    let stated = || picked.iter().filter(|it| it.hits == Hits::Stated);
    // This holds beside a `hits_addend` of 0 too: one of a late call's amounts may be nothing.
    let mut limits = stated().flat_map(|it| &it.operation.limits);
    if limits.any(|limit| ledger.is_probed(*limit)) {
        return true;
    }
    // The replica may not show a limit's first probe yet, so the ledger has the last word.
    let has_probe = picked.iter().any(|it| it.hits == Hits::Probe);
    stated().next().is_some() && !has_probe && wait_ms == 0
}

fn part(ledger: &Ledger, mut picked: Picked) -> Result<Part, Error> {
    let operation = picked.operation;
    picked
        .keys
        .retain(|(name, _)| is_counted_by(ledger.policy(), &operation.limits, name));
    Ok(Part {
        operation: operation.name.clone(),
        keys: read_keys(ledger, &wire::Keys(picked.keys), &[], false)?,
        cost: count("cost", picked.cost)?,
        size: picked.size.map(|size| count("size", size)).transpose()?,
        dry_run: picked.hits == Hits::Probe,
        is_probe: picked.hits == Hits::Probe,
        is_reading: picked.is_reading,
    })
}
