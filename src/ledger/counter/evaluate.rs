//! Whether all of a request's demands fit. The ledger and a node that decides alone both ask
//! [`evaluate`], so there is one rule for it.

use std::borrow::Cow;

use super::types::Fit;
use super::{Counter, Window};
use crate::ledger::{Demand, Refusal, Rejection, Stamp, Standing, Time};

/// A demand, with its counter if it has one.
pub struct Found<'a> {
    pub demand: &'a Demand<'a>,
    pub counter: Option<Cow<'a, Counter>>,
}

impl Found<'_> {
    pub fn window(&self) -> Option<&Window> {
        self.counter.as_deref()?.window()
    }

    pub fn standing(&self, now: Time) -> Standing {
        Counter::standing(self.counter.as_deref(), self.demand, now)
    }
}

#[derive(Debug, PartialEq)]
pub enum Evaluation {
    /// Every demand fits, if the work is put off until this time.
    Admit(Time),
    Refuse(Refusal),
    /// Nothing refuses outright, but these limits fit only if slices come back.
    Lent(Vec<usize>),
    /// A counter can take no more slots, strikes or bookings.
    Full(Rejection),
}

/// Judges all the demands together, for work that starts no sooner than `start`, and changes nothing.
/// Of several refusals, it names the one with the longest wait, and of equal waits the first.
pub fn evaluate<'c, 'a: 'c>(
    found: impl Iterator<Item = &'c Found<'a>> + Clone,
    stamp: Stamp,
    mut start: Time,
) -> Evaluation {
    // One limit's delay can land in a window that another has filled, so go on until all agree.
    loop {
        let mut refusal: Option<Refusal> = None;
        let (mut lent, mut full, mut agreed) = (Vec::new(), None, start);
        for Found { demand, counter } in found.clone().filter(|it| !it.demand.limit.shadow) {
            let max_delay_ms = demand.max_delay_ms();
            let from = if max_delay_ms > 0 { start } else { stamp.now };
            let mut refuse = |retry_at: Option<Time>| {
                let wait = |retry_at: Option<Time>| retry_at.unwrap_or(Time::NEVER);
                if refusal.is_none_or(|other| wait(retry_at) > wait(other.retry_at)) {
                    refusal = Some(Refusal {
                        limit: demand.index,
                        part: demand.part,
                        retry_at,
                    });
                }
            };
            match Counter::fit(counter.as_deref(), &demand.in_turn(), stamp, from) {
                Fit::At(at) if at <= from => {}
                Fit::At(Time::NEVER) => refuse(None),
                Fit::At(at) if at.since(stamp.now) <= max_delay_ms => agreed = agreed.max(at),
                Fit::At(at) => refuse(Some(at.minus(max_delay_ms))),
                Fit::Lent => lent.push(demand.index),
                Fit::Full => full = Some(&demand.limit.name),
            }
        }
        match (refusal, full) {
            (Some(refusal), _) => return Evaluation::Refuse(refusal),
            (_, Some(name)) => return Evaluation::Full(Rejection::LimitFull(name.clone())),
            _ if !lent.is_empty() => return Evaluation::Lent(lent),
            _ if agreed == start => return Evaluation::Admit(start),
            _ => start = agreed,
        }
    }
}
