//! There is one journal. A reader that follows it from node to node gets each charge once, in the order
//! in which every node gives them in the end, and is never told that it is at the end when it is not.

use std::collections::{BTreeMap, BTreeSet};

use super::formats::Move;
use super::{Findings, Timeline};
use crate::books::{Books, Charge};
use crate::cluster::name;
use crate::history::History;

/// Each account's charges, in order.
pub type Journal<'a> = BTreeMap<&'a str, Vec<&'a Charge>>;

pub fn describe(charge: Option<&Charge>) -> String {
    let json = |it| serde_json::to_string(it).expect("charges are plain data");
    charge.map_or("nothing".into(), json)
}

/// Gives the books and the journal, if they are fit to be compared with the calls.
pub fn check<'a>(
    history: &'a History,
    timeline: &Timeline,
    findings: &mut Findings,
) -> Option<(&'a Books, Journal<'a>)> {
    let (books, end, moved) = (history.end.books.as_ref()?, &history.end, Move::of(history));
    let followed = Vec::from_iter(history.pages.iter().flat_map(|page| &page.charges));
    findings.count("charges that a reader followed", followed.len());
    let complaints = pages(history, &followed, moved).chain(order(history, &followed, moved));
    complaints.for_each(|complaint| findings.violation("journal", complaint, &[]));
    // An upgrade that ends with the load, or never, is the `upgrade` checker's concern.
    if !moved.is_known_by(end.load_ended_us) && !books.refusals.is_empty() {
        let doubt = "The books could not be read, since the upgrade was not through.";
        findings.doubts.push(doubt.into());
        return None;
    }
    if let Some(refusal) = books.refusals.first() {
        findings.violation("journal", format!("In the end, {refusal}"), &[]);
        return None;
    }
    if !books.is_closed {
        let message = match books.holds_units() {
            true => "In the end, an export or a grant still had reserved units.",
            false => "The journal, the exports and the grants could not all be read in the end.",
        };
        match timeline.stalled(end.load_ended_us, end.at_us) {
            true => findings.doubts.push(message.into()),
            false => findings.violation("journal", message.into(), &[]),
        }
        return None;
    }
    for (node, whole) in books.journals.iter().enumerate() {
        let pair = |number| (followed.get(number).copied(), whole.get(number));
        let mut numbers = 0..followed.len().max(whole.len());
        if let Some(number) = numbers.find(|number| pair(*number).0 != pair(*number).1) {
            let (node, (read, stored)) = (name(node), pair(number));
            let (read, stored) = (describe(read), describe(stored));
            let message =
                format!("After {number} charges the reader got {read}, but {node} has {stored}.");
            findings.violation("journal", message, &[]);
            return None;
        }
    }
    let mut journal = Journal::new();
    for charge in followed {
        journal
            .entry(&charge.keys.account)
            .or_default()
            .push(charge);
    }
    Some((books, journal))
}

/// The pages that were refused for no reason, or that ended before a charge that had been decided.
fn pages(history: &History, followed: &[&Charge], moved: Move) -> impl Iterator<Item = String> {
    let calls = history.calls.iter();
    let mut decided =
        Vec::from_iter(calls.filter_map(|it| Some((it.answered_us, it.place?.index))));
    decided.sort_unstable();
    let mut decided = decided.into_iter().peekable();
    let (mut passed, mut known_index) = (0, None);
    history.pages.iter().filter_map(move |page| {
        passed += page.charges.len();
        while let Some((_, index)) = decided.next_if(|it| it.0 < page.sent_us) {
            known_index = known_index.max(Some(index));
        }
        let next = followed.get(passed).copied();
        let deed = match &page.refusal {
            Some((404 | 409, _)) if !moved.is_known_by(page.sent_us) => return None,
            Some((status, body)) => format!("gave the reader {status} {body}"),
            None if !moved.may_be_made_by(page.answered_us) => {
                "had a journal in the old format".into()
            }
            None if !page.has_more && next.is_some_and(|it| Some(it.log_index) <= known_index) => {
                format!("said that the journal ended, before {}", describe(next))
            }
            None => return None,
        };
        let (node, seconds) = (name(page.node), page.sent_us as f64 / 1e6);
        Some(format!("At {seconds:.3} s {node} {deed}."))
    })
}

/// The charges that came twice, out of the log's order, or from before the move to the new format.
fn order(history: &History, followed: &[&Charge], moved: Move) -> impl Iterator<Item = String> {
    let old = (history.calls.iter()).filter(|it| !moved.may_be_made_by(it.answered_us));
    let last_old = old.filter_map(|it| Some(it.place?.index)).max();
    let (mut ids, mut last_index) = (BTreeSet::new(), 0);
    followed.iter().filter_map(move |charge| {
        let earlier_index = std::mem::replace(&mut last_index, charge.log_index);
        let fault = match () {
            () if !ids.insert(&charge.id) => "twice",
            () if charge.log_index < earlier_index => "out of the log's order",
            () if Some(charge.log_index) <= last_old => "that was made in the old format",
            () => return None,
        };
        Some(format!(
            "The reader got a charge {fault}: {}",
            describe(Some(charge))
        ))
    })
}
