//! An event as its receiver sees it.

use jiff::fmt::temporal::DateTimePrinter;
use jiff::tz::Offset;

use crate::ledger::{News, Spending, Time};
use crate::limiter::Outgoing;
use crate::wire;

pub fn payload(Outgoing { event, keys, .. }: &Outgoing) -> wire::Event {
    let (kind, threshold, spending, locked_until) = match event.news {
        News::Warning(percent, spending) => ("quota.warning", Some(percent), Some(spending), None),
        News::Exhausted(spending) => ("quota.exhausted", None, Some(spending), None),
        News::Locked { until } => ("lockout.locked", None, None, Some(until)),
    };
    wire::Event {
        kind: kind.to_owned(),
        timestamp: instant(event.at),
        data: wire::EventData {
            name: event.limit.to_string(),
            keys: keys.clone(),
            limit: Some(event.allowance),
            used: spending.map(|it| it.used),
            remaining: spending.map(|it| event.allowance.saturating_sub(it.used)),
            threshold,
            reset_at: spending.and_then(reset_at),
            locked_until: locked_until.map(instant),
        },
    }
}

fn instant(time: Time) -> String {
    format!("{:.3}", time.timestamp())
}

fn reset_at(spending: Spending) -> Option<String> {
    let (at, offset_s) = spending.reset_at?;
    let offset = Offset::from_seconds(offset_s).ok()?;
    Some(DateTimePrinter::new().timestamp_with_offset_to_string(&at.timestamp(), offset))
}
