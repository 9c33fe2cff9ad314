//! Whether all of a request's demands fit. The ledger and a node that decides alone both ask
//! [`evaluate`], so there is one rule for it.

use std::borrow::Cow;

use super::types::Fit;
use super::{Counter, Window};
use crate::env::landmark;
use crate::ledger::{Demand, PROOFS_GONE_MS, Refusal, Rejection, Spend, Stamp, Standing, Time};

/// A demand, with its counter if it has one.
pub struct Found<'a> {
    pub demand: &'a Demand<'a>,
    pub counter: Option<Cow<'a, Counter>>,
    pub lent: Lent,
}

/// What holders may have admitted that a counter does not show.
#[derive(Debug, Clone, Copy, Default)]
pub struct Lent {
    pub units: u64,
    /// Those of them that no recall will bring back.
    pub lost: u64,
    /// When the lost ones stop counting.
    pub lost_until: Time,
}

impl<'a> Found<'a> {
    /// With nothing lent.
    pub fn new(demand: &'a Demand<'a>, counter: Option<Cow<'a, Counter>>) -> Found<'a> {
        let lent = Lent::default();
        Found {
            demand,
            counter,
            lent,
        }
    }

    pub fn window(&self) -> Option<&Window> {
        self.counter.as_deref()?.window()
    }

    pub fn standing(&self, now: Time) -> Standing {
        self.less_lost(Counter::standing(self.counter.as_deref(), self.demand, now))
    }

    /// Where a rate stands once these spends are counted too.
    pub fn standing_with(&self, now: Time, spends: impl Iterator<Item = Spend>) -> Standing {
        let level = Counter::level_with(self.counter.as_deref(), self.demand, now, spends);
        self.less_lost(self.demand.standing(level))
    }

    /// Lost shares are not shown as used, but nobody is told of units that only they make up.
    fn less_lost(&self, mut standing: Standing) -> Standing {
        let remaining = &mut standing.level.remaining;
        *remaining = remaining.map(|left| if left <= self.lent.lost { 0 } else { left });
        standing
    }

    /// Whether the demand fits at once, on top of `units` that the counter does not show.
    pub fn fits_after(&self, units: u64, stamp: Stamp) -> bool {
        self.fit_after(units, stamp, stamp.now) == Fit::At(stamp.now)
    }

    fn fit_after(&self, units: u64, stamp: Stamp, from: Time) -> Fit {
        let (counter, demand) = (self.counter.as_deref(), self.demand.in_turn());
        match units == 0 || demand.amount == 0 {
            true => Counter::fit(counter, &demand, stamp, from),
            false => Counter::fit(counter, &demand.plus(units), stamp, from),
        }
    }

    fn fit(&self, stamp: Stamp, from: Time) -> Fit {
        let (lent, after) = (self.lent, |units| self.fit_after(units, stamp, from));
        if lent.units == 0 || self.demand.in_turn().amount == 0 {
            return after(0);
        }
        if from == stamp.now && self.fits_after(lent.units, stamp) {
            return Fit::At(from);
        }
        let at = match (after(0), after(lent.lost)) {
            (Fit::At(at), Fit::At(later)) if at < later => {
                landmark::reached(landmark::SHARE_LOST);
                // They are judged by the time that is known, which lags after a jump.
                let lost_until = match stamp.now < lent.lost_until {
                    true => lent.lost_until,
                    false => stamp.now.plus(PROOFS_GONE_MS),
                };
                // That is only an estimate: good for a retry, and not for the start of delayed work.
                later.min(at.max(lost_until).plus(self.demand.max_delay_ms()))
            }
            (Fit::At(at), Fit::At(_)) => at,
            (Fit::At(_), other) | (other, _) => return other,
        };
        // More use cannot undo a refusal, but it would move the start of delayed work.
        let is_refused =
            at == Time::NEVER || at > from.max(stamp.now.plus(self.demand.max_delay_ms()));
        match is_refused || lent.units == lent.lost {
            true => Fit::At(at),
            false => Fit::Lent,
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Evaluation {
    /// Every demand fits, if the work is put off until this time.
    Admit(Time),
    Refuse(Refusal),
    /// Nothing refuses outright, but these limits fit only if shares come back.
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
        for found in found.clone().filter(|it| !it.demand.limit.shadow) {
            let (demand, max_delay_ms) = (found.demand, found.demand.max_delay_ms());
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
            match found.fit(stamp, from) {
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
