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
    pub dry_run: bool,
}

impl Picked<'_> {
    pub fn reserves(&self) -> bool {
        self.operation.gateway_reserves && !self.dry_run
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
        first: part(ledger, first)?,
        others: others.collect::<Result<_, _>>()?,
        ..Request::default()
    };
    Ok(Prepared { request, wait_ms })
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
        dry_run: picked.dry_run,
        ..Part::default()
    })
}
