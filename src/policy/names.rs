//! The names that a section declares, for checking the places that refer to them.
//!
//! A name counts as declared however broken its table is, so one mistake is reported once.

use std::collections::BTreeSet;

use super::fields::{Entry, Fields, entries};
use super::problem::{Fault, Report, Span, quote};

pub(super) struct Names<'a> {
    section: &'static str,
    noun: &'static str,
    /// `None` if the section is no table, so that any name may have been meant.
    declared: Option<BTreeSet<&'a str>>,
}

impl<'a> Names<'a> {
    /// The names in `section`, and in any misspelling of it.
    pub fn declared_in(root: &Fields<'a, '_>, section: &'static str, noun: &'static str) -> Self {
        let tables = root
            .entry(section)
            .into_iter()
            .chain(root.mistaken_for(section));
        let children: Option<Vec<Vec<Entry>>> = tables
            .map(|table| table.node.get_ref().as_table().map(entries))
            .collect();
        let declared =
            children.map(|children| children.iter().flatten().map(|entry| entry.name).collect());
        Names {
            section,
            noun,
            declared,
        }
    }

    /// Reports `name` unless it is declared.
    pub fn check(&self, report: &mut Report, name: &str, span: Span) -> bool {
        let Some(declared) = self.declared.as_ref().filter(|names| !names.contains(name)) else {
            return true;
        };
        let fault = Fault::new(format!("unknown {} {}", self.noun, quote(name)))
            .fix(format!("declare it under `[{}]`", self.section))
            .suggest(report.closest(name, declared.iter().copied()));
        report.add(span, fault);
        false
    }
}
