//! What a new period, zone or billing day does to a quota's open period, and how undoing it
//! restores what was.
//!
//! The open period keeps its usage. With a new length it ends at the next new boundary. With a new
//! zone or day it ends at the new boundary nearest to the end that it had when it opened, which is
//! remembered as its [`Origin`] for as long as that could matter. So edits never add up, and a return
//! to an earlier calendar joins again whatever periods were opened meanwhile. Those are remembered
//! too, since the return may itself be undone.

use serde::{Deserialize, Serialize};

use super::{Periods, Tab, Tabs, add};
use crate::ledger::{Calendar, Time};
use crate::policy::Period;

/// Beyond this many, the oldest of the periods that one join took in can no longer be told apart.
const MAX_JOINED: usize = 1024;

/// One edit, of a quota or of its account, as one counter sees it.
pub struct NewCalendar {
    pub revision: u64,
    pub at: Time,
    pub before: Calendar,
    pub after: Calendar,
}

/// What undoing edits needs.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Undo {
    /// At most one for each length of period.
    origins: Vec<Origin>,
    /// Closed periods that are now part of a longer one, oldest first.
    joined: Vec<Tab>,
}

/// A period as it was before any edit.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Origin {
    start: Time,
    end: Time,
    period: Period,
    /// Of the first edit that met it.
    revision: u64,
}

impl Undo {
    pub fn is_empty(&self) -> bool {
        self.origins.is_empty() && self.joined.is_empty()
    }

    /// When the last period ends that an edit could bring back.
    pub fn until(&self) -> Time {
        let ends = self.origins.iter().map(|origin| origin.end);
        ends.max().unwrap_or_default()
    }

    /// Forgets what has ended by `now`, and the parts of periods that are no longer kept.
    pub fn forget_old(&mut self, now: Time, kept_from: Time) {
        self.origins.retain(|origin| now < origin.end);
        let is_needed = !self.origins.is_empty();
        self.joined
            .retain(|tab| is_needed && kept_from <= tab.start);
    }

    pub fn forget_after(&mut self, now: Time) {
        self.origins.retain(|origin| origin.start <= now);
        self.joined.retain(|tab| tab.end <= now);
    }

    fn origin(&self, period: Period) -> Option<Origin> {
        self.origins.iter().copied().find(|it| it.period == period)
    }
}

impl Periods {
    /// `earlier` has the edits before this one, oldest first.
    pub fn follow(&mut self, edit: &NewCalendar, earlier: &[NewCalendar]) {
        self.0.change(|tabs| {
            let open = tabs.list.last().copied().filter(|tab| edit.at < tab.end);
            let is_open = |origin: &Origin| open.is_some_and(|tab| tab.start == origin.start);
            (tabs.undo.origins).retain(|it| edit.at < it.end || is_open(it));
            if let (None, Some(tab)) = (tabs.undo.origin(edit.before.period), open) {
                tabs.undo.origins.push(Origin {
                    start: tab.start,
                    end: tab.end,
                    period: edit.before.period,
                    revision: edit.revision,
                });
            }

            let keeps_length = edit.before.period == edit.after.period;
            let own = tabs.undo.origin(edit.after.period);
            if let Some(origin) = unopened_origin(tabs, own, edit, earlier).or(own) {
                let origins = &mut tabs.undo.origins;
                origins.retain(|it| it.period != origin.period);
                let end = edit.after.nearest_boundary(origin.end);
                if end > edit.at || keeps_length && is_open(&origin) {
                    // The edits since are undone, and there is no returning to them.
                    origins.retain(|it| it.revision < origin.revision);
                    origins.push(origin);
                    return end_at(tabs, origin.start, end, edit);
                }
                origins.extend(Some(origin).filter(|it| !is_open(it)));
            }
            match open {
                Some(tab) if keeps_length => {
                    end_at(tabs, tab.start, edit.after.nearest_boundary(tab.end), edit);
                }
                Some(tab) => end_at(tabs, tab.start, edit.after.bounds(edit.at).1, edit),
                None => {}
            }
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
    tabs: &Tabs,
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
    let is_closed = |tab: &Tab| tab.end < undone.at || tab.end <= start;
    let closed = (tabs.list.iter().chain(&tabs.undo.joined)).filter(|tab| is_closed(tab));
    tabs.list.last().filter(|tab| !is_closed(tab))?;
    Some(Origin {
        start: closed.map(|tab| tab.end).fold(start, Time::max),
        end,
        period: edit.after.period,
        revision: undone.revision,
    })
}

/// Makes one period of all those from `start` on. An `end` that has passed closes it at once.
fn end_at(tabs: &mut Tabs, start: Time, end: Time, edit: &NewCalendar) {
    let mut parts = take_apart(tabs, start);
    let before = parts.partition_point(|tab| tab.end <= start);
    tabs.list.extend(parts.drain(..before));
    let (boundary, next) = edit.after.bounds(edit.at);
    if end > edit.at || edit.at <= start {
        let end = if end > edit.at { end } else { next };
        return join(tabs, parts, start, end, edit);
    }
    // What is known to lie past the boundary stays open, or going to and fro would renew the quota.
    let mut open =
        parts.split_off(parts.partition_point(|it| it.start < boundary || it.start <= start));
    let end = open.first().map_or(edit.at, |tab| tab.start);
    // A top-up was paid for, and must not be lost to a period that is cut short.
    if let Some(top_up) = parts
        .last_mut()
        .map(Tab::give_up_top_up)
        .filter(|it| *it > 0)
    {
        if open.is_empty() {
            open.push(Tab {
                start: end,
                end: next,
                ..Tab::default()
            });
        }
        open[0].top_up = add(open[0].top_up, top_up);
    }
    join(tabs, parts, start, end, edit);
    if !open.is_empty() {
        join(tabs, open, end, next, edit);
    }
}

fn join(tabs: &mut Tabs, mut parts: Vec<Tab>, start: Time, end: Time, edit: &NewCalendar) {
    let mut whole = Tab {
        start,
        end,
        ..Tab::default()
    };
    parts.iter().for_each(|tab| whole.absorb(*tab));
    tabs.list.push(whole);
    // The sweep then works out how much longer the history needs it.
    tabs.keep_until = end;

    parts.retain(|tab| {
        start <= tab.start && tab.start < tab.end && tab.end <= edit.at && tab.end < end
    });
    while parts.len() > MAX_JOINED {
        let second = parts.remove(1);
        parts[0].absorb(second);
        parts[0].end = second.end;
    }
    tabs.undo.joined.extend(parts);
}

/// Removes the periods that reach past `start`, and gives them as they were before any join.
fn take_apart(tabs: &mut Tabs, start: Time) -> Vec<Tab> {
    let first = tabs.list.partition_point(|tab| tab.end <= start);
    let mut parts = Vec::new();
    for mut tab in tabs.list.drain(first..) {
        let (start, end) = (tab.start, tab.end);
        let is_within = |part: &mut Tab| start <= part.start && part.end <= end;
        for part in tabs.undo.joined.extract_if(.., is_within) {
            parts.push(tab.give_up(part));
        }
        parts.push(tab);
    }
    parts
}
