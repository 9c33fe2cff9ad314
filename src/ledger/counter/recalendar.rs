//! What a new period, zone or billing day does to a quota's open period, and how undoing it
//! restores what was.
//!
//! The open period keeps its usage. With a new length it ends at the next new boundary. With a new
//! zone or day it ends at the new boundary nearest to the end that it had when it opened, which is
//! remembered as its [`Origin`] for as long as that could matter. So edits never add up, and a return
//! to the first calendar joins again whatever periods were opened meanwhile.

use serde::{Deserialize, Serialize};

use super::{Periods, Tab, Tabs};
use crate::ledger::{Calendar, Time};
use crate::policy::Period;

/// One edit, of a quota or of its account, as one counter sees it.
pub struct NewCalendar {
    pub revision: u64,
    pub at: Time,
    pub before: Calendar,
    pub after: Calendar,
}

/// A period as it was before any edit.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Origin {
    pub start: Time,
    pub end: Time,
    period: Period,
    /// Of the first edit that met it.
    revision: u64,
}

impl Periods {
    /// `earlier` has the edits before this one, oldest first.
    pub fn follow(&mut self, edit: &NewCalendar, earlier: &[NewCalendar]) {
        self.0.change(|tabs| {
            let open = tabs.list.last().copied().filter(|tab| edit.at < tab.end);
            let is_open = |origin: &Origin| open.is_some_and(|tab| tab.start == origin.start);
            let own = tabs.origin.filter(|it| edit.at < it.end || is_open(it));
            let own = own.or(open.map(|tab| Origin {
                start: tab.start,
                end: tab.end,
                period: edit.before.period,
                revision: edit.revision,
            }));
            tabs.origin = unopened_origin(tabs, own, edit, earlier).or(own);
            let Some(origin) = tabs.origin else { return };

            let keeps_length = edit.before.period == edit.after.period;
            if edit.after.period == origin.period {
                let end = edit.after.nearest_boundary(origin.end);
                if end > edit.at || keeps_length && is_open(&origin) {
                    return end_at(tabs, origin.start, end, edit);
                }
                if is_open(&origin) {
                    tabs.origin = None;
                }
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

/// The period that the counter would be in, if `edit` undoes one that came before its first use.
fn unopened_origin(
    tabs: &Tabs,
    own: Option<Origin>,
    edit: &NewCalendar,
    earlier: &[NewCalendar],
) -> Option<Origin> {
    let (start, end) = edit.after.bounds(edit.at);
    let undone = earlier.iter().find(|it| {
        it.before == edit.after
            && start <= it.at
            && own.is_none_or(|own| it.revision < own.revision)
    })?;
    let closed = (tabs.list).partition_point(|tab| tab.end < undone.at || tab.end <= start);
    (closed < tabs.list.len()).then(|| Origin {
        start: tabs.list[..closed]
            .last()
            .map_or(start, |tab| tab.end.max(start)),
        end,
        period: edit.after.period,
        revision: undone.revision,
    })
}

/// Makes one period of all those from `start` on. An `end` that has passed closes it at once.
fn end_at(tabs: &mut Tabs, start: Time, end: Time, edit: &NewCalendar) {
    let end = match end.max(edit.at) {
        end if end > start => end,
        _ => edit.after.bounds(edit.at).1,
    };
    let mut whole = Tab {
        start,
        end,
        ..Tab::default()
    };
    let first = tabs.list.partition_point(|tab| tab.end <= start);
    tabs.list.drain(first..).for_each(|tab| whole.absorb(tab));
    tabs.list.push(whole);
    tabs.keep_until = tabs.keep_until.max(end);
}
