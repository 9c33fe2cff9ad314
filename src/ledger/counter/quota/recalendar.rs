//! What a new period, zone or billing day does to a quota's open period, and how undoing it
//! restores what was.
//!
//! The open period keeps its usage. With a new length it ends at the next new boundary. With a new
//! zone or day it ends at the new boundary nearest to the end that it had when it opened, which is
//! remembered as its [`Origin`] for as long as that could matter. So edits never add up, and a return
//! to an earlier calendar joins again whatever periods were opened meanwhile. Those are remembered
//! too, since the return may itself be undone.

use super::periods::{Origin, Periods, Undo, Unpacked};
use crate::ledger::value::usage::add;
use crate::ledger::{Calendar, PeriodUsage, Time};
use crate::policy::Period;

/// Beyond this many, the oldest of the periods that one join took in can no longer be told apart.
const MAX_JOINED: usize = 1024;

/// One edit, of a quota or of its account, as one counter sees it.
pub struct NewCalendar {
    pub revision: u32,
    pub at: Time,
    pub before: Calendar,
    pub after: Calendar,
}

impl Undo {
    /// When the last period ends that an edit could bring back.
    pub fn until(&self) -> Time {
        let ends = self.origins.iter().map(|origin| origin.end);
        ends.max().unwrap_or_default()
    }

    /// Forgets what has ended by `now`, and the parts of periods that are no longer kept.
    pub fn forget_old(&mut self, now: Time, kept_from: Time) {
        self.origins.retain(|origin| now < origin.end);
        let is_needed = !self.origins.is_empty();
        self.joined.retain(|it| is_needed && kept_from <= it.start);
    }

    pub fn forget_after(&mut self, now: Time) {
        self.origins.retain(|origin| origin.start <= now);
        self.joined.retain(|it| it.end <= now);
    }

    fn origin(&self, period: Period) -> Option<Origin> {
        self.origins.iter().copied().find(|it| it.period == period)
    }
}

impl PeriodUsage {
    /// Parts with a first period that it had absorbed. Settling and refunds may have lowered it since.
    fn give_up(&mut self, mut part: PeriodUsage) -> PeriodUsage {
        for (own, its) in [
            (&mut self.confirmed, &mut part.confirmed),
            (&mut self.reserved, &mut part.reserved),
            (&mut self.top_up, &mut part.top_up),
        ] {
            *its = (*its).min(*own);
            *own -= *its;
        }
        self.start = part.end;
        part
    }

    /// Parts with as much of its top-up as is unused, and says how much that is.
    fn give_up_top_up(&mut self) -> u64 {
        let room = self.last_limit.map(|it| it.saturating_sub(self.used()));
        let unused = room.unwrap_or(self.top_up).min(self.top_up);
        self.top_up -= unused;
        self.last_limit = self.last_limit.map(|limit| limit - unused);
        unused
    }
}

impl Periods {
    /// `earlier` has the edits before this one, oldest first.
    pub fn follow(&mut self, edit: &NewCalendar, earlier: &[NewCalendar]) {
        self.change(|periods| {
            let open = periods.list.last().copied().filter(|it| edit.at < it.end);
            let is_open = |origin: &Origin| open.is_some_and(|it| it.start == origin.start);
            (periods.undo.origins).retain(|it| edit.at < it.end || is_open(it));
            if let (None, Some(period)) = (periods.undo.origin(edit.before.period), open) {
                periods.undo.origins.push(Origin {
                    start: period.start,
                    end: period.end,
                    period: edit.before.period,
                    revision: edit.revision,
                });
            }

            let keeps_length = edit.before.period == edit.after.period;
            let own = periods.undo.origin(edit.after.period);
            if let Some(origin) = unopened_origin(periods, own, edit, earlier).or(own) {
                let origins = &mut periods.undo.origins;
                origins.retain(|it| it.period != origin.period);
                let end = edit.after.nearest_boundary(origin.end);
                if end > edit.at || keeps_length && is_open(&origin) {
                    // The edits since are undone, and there is no returning to them.
                    origins.retain(|it| it.revision < origin.revision);
                    origins.push(origin);
                    return end_at(periods, origin.start, end, edit);
                }
                origins.extend(Some(origin).filter(|it| !is_open(it)));
            }
            let Some(open) = open else { return };
            let end = match keeps_length {
                true => edit.after.nearest_boundary(open.end),
                false => edit.after.bounds(edit.at).1,
            };
            end_at(periods, open.start, end, edit);
        });
    }
}

impl NewCalendar {
    /// Whether it returns to the calendar that `earlier` left, in the period in which that was.
    fn undoes(&self, earlier: &NewCalendar) -> bool {
        earlier.before == self.after && self.after.bounds(self.at).0 <= earlier.at
    }
}

/// The period that the counter would be in, if `edit` undoes one that left it no origin.
fn unopened_origin(
    periods: &Unpacked,
    own: Option<Origin>,
    edit: &NewCalendar,
    earlier: &[NewCalendar],
) -> Option<Origin> {
    // An undoing is final once the period that it brought back is over.
    let is_final = |index: usize, it: &NewCalendar| {
        it.after.bounds(it.at).1 <= edit.at && earlier[..index].iter().any(|first| it.undoes(first))
    };
    let (_, undone) = earlier.iter().enumerate().find(|(index, it)| {
        own.is_none_or(|own| it.revision < own.revision) && edit.undoes(it) && !is_final(*index, it)
    })?;
    let (start, end) = edit.after.bounds(edit.at);
    let is_closed = |period: &PeriodUsage| period.end < undone.at || period.end <= start;
    let closed = (periods.list.iter().chain(&periods.undo.joined)).filter(|it| is_closed(it));
    periods.list.last().filter(|it| !is_closed(it))?;
    Some(Origin {
        start: closed.map(|it| it.end).fold(start, Time::max),
        end,
        period: edit.after.period,
        revision: undone.revision,
    })
}

/// Makes one period of all those from `start` on. An `end` that has passed closes it at once.
fn end_at(periods: &mut Unpacked, start: Time, end: Time, edit: &NewCalendar) {
    let mut parts = take_apart(periods, start);
    let before = parts.partition_point(|it| it.end <= start);
    periods.list.extend(parts.drain(..before));
    let (boundary, next) = edit.after.bounds(edit.at);
    if end > edit.at || edit.at <= start {
        let end = if end > edit.at { end } else { next };
        return join(periods, parts, start, end, edit);
    }
    // What is known to lie past the boundary stays open, or going to and fro would renew the quota.
    let mut open =
        parts.split_off(parts.partition_point(|it| it.start < boundary || it.start <= start));
    let end = open.first().map_or(edit.at, |period| period.start);
    // A top-up was paid for, and must not be lost to a period that is cut short.
    let top_up = parts.last_mut().map_or(0, PeriodUsage::give_up_top_up);
    if top_up > 0 {
        if open.is_empty() {
            open.push(PeriodUsage::unused(end, next));
        }
        open[0].top_up = add(open[0].top_up, top_up);
    }
    join(periods, parts, start, end, edit);
    if !open.is_empty() {
        join(periods, open, end, next, edit);
    }
}

fn join(
    periods: &mut Unpacked,
    mut parts: Vec<PeriodUsage>,
    start: Time,
    end: Time,
    edit: &NewCalendar,
) {
    let mut whole = PeriodUsage::unused(start, end);
    parts.iter().for_each(|it| whole.absorb(*it));
    periods.list.push(whole);
    // The sweep then works out how much longer the history needs it.
    periods.keep_until = end;

    parts.retain(|it| start <= it.start && it.start < it.end && it.end <= edit.at && it.end < end);
    while parts.len() > MAX_JOINED {
        let second = parts.remove(1);
        parts[0].absorb(second);
        parts[0].end = second.end;
    }
    periods.undo.joined.extend(parts);
}

/// Removes the periods that reach past `start`, and gives them as they were before any join.
fn take_apart(periods: &mut Unpacked, start: Time) -> Vec<PeriodUsage> {
    let first = periods.list.partition_point(|it| it.end <= start);
    let mut parts = Vec::new();
    for mut period in periods.list.drain(first..) {
        let (start, end) = (period.start, period.end);
        let is_within = |part: &mut PeriodUsage| start <= part.start && part.end <= end;
        for part in periods.undo.joined.extract_if(.., is_within) {
            parts.push(period.give_up(part));
        }
        parts.push(period);
    }
    parts
}
