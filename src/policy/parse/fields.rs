//! Walks TOML tables, keeping each value's place in the text.
//!
//! A fault is recorded and reading goes on, so one pass finds them all. A value that is `None` has
//! been reported already, and nothing that depends on it may be reported again.

use std::collections::{BTreeSet, HashSet};

use serde_json::{Number, Value};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::value::expected;
use crate::policy::check_name;
use crate::policy::problem::{Fault, Report, Span, closest, one_of, quote};

const MAX_DEPTH: usize = 16;

/// Words that other limiters use, and the field here that does that job.
const SYNONYMS: [(&str, &str); 12] = [
    ("type", "kind"),
    ("max", "limit"),
    ("rate", "limit"),
    ("requests", "limit"),
    ("by", "per"),
    ("key", "per"),
    ("keys", "per"),
    ("interval", "window"),
    ("duration", "window"),
    ("tz", "time_zone"),
    ("path", "routes"),
    ("paths", "routes"),
];

pub type Node<'a> = &'a Spanned<DeValue<'a>>;

/// One `name = value` of a table.
#[derive(Clone)]
pub struct Entry<'a> {
    pub name: &'a str,
    pub name_span: Span,
    pub node: Node<'a>,
}

impl<'a> Entry<'a> {
    /// The entries of this entry's table.
    pub fn children(&self, report: &mut Report) -> Option<Vec<Entry<'a>>> {
        let fault = match self.node.get_ref() {
            DeValue::Table(table) => return Some(entries(table)),
            DeValue::Array(_) => Fault::new("expected a table, found a list")
                .fix("a table's heading has single brackets and a name, as in `[limits.api]`"),
            _ => to_json(self.node).map_or_else(|fault| fault, |found| expected("a table", &found)),
        };
        report.add(self.name_span.clone(), fault.about(self.name));
        None
    }

    /// The same, where the writer chooses the names.
    pub fn named_children(&self, report: &mut Report) -> Option<Vec<Entry<'a>>> {
        let children = self.children(report)?;
        for child in &children {
            report.check(child.name_span.clone(), check_name(child.name));
        }
        Some(children)
    }

    pub fn read<T>(
        &self,
        report: &mut Report,
        read: impl FnOnce(&Value) -> Result<T, Fault>,
    ) -> Option<T> {
        let result = to_json(self.node).and_then(|value| read(&value));
        report.check(
            self.node.span(),
            result.map_err(|fault| fault.about(self.name)),
        )
    }
}

/// A table's entries, in the order that they were written.
pub fn entries<'a>(table: &'a DeTable<'a>) -> Vec<Entry<'a>> {
    let mut entries: Vec<Entry> = table
        .iter()
        .map(|(name, node)| Entry {
            name: name.get_ref(),
            name_span: name.span(),
            node,
        })
        .collect();
    entries.sort_by_key(|entry| entry.name_span.start);
    entries
}

pub fn to_json(node: Node) -> Result<Value, Fault> {
    to_json_within(node, MAX_DEPTH)
}

fn to_json_within(node: Node, depth: usize) -> Result<Value, Fault> {
    let inner = |node| match depth {
        0 => Err(Fault::new(format!("nested more than {MAX_DEPTH} deep"))),
        _ => to_json_within(node, depth - 1),
    };
    let number = |number: Option<Number>, written: &str| {
        let fault = || Fault::new(format!("the number {} is out of range", quote(written)));
        number.map(Value::Number).ok_or_else(fault)
    };
    match node.get_ref() {
        DeValue::String(text) => Ok(text.as_ref().into()),
        DeValue::Boolean(flag) => Ok((*flag).into()),
        DeValue::Datetime(datetime) => Ok(datetime.to_string().into()),
        DeValue::Integer(integer) => {
            let parsed = i64::from_str_radix(integer.as_str(), integer.radix());
            number(parsed.ok().map(Number::from), &integer.to_string())
        }
        DeValue::Float(float) => number(
            float.as_str().parse().ok().and_then(Number::from_f64),
            float.as_str(),
        ),
        DeValue::Array(items) => items.iter().map(inner).collect(),
        DeValue::Table(table) => entries(table)
            .into_iter()
            .map(|entry| Ok((entry.name, inner(entry.node)?)))
            .collect(),
    }
}

/// A table whose fields have fixed names.
pub struct Fields<'a, 'r> {
    pub report: &'r mut Report,
    /// What the table is, as in "limit `api`".
    title: String,
    title_span: Span,
    present: Vec<Entry<'a>>,
    /// Entries reported as wrong, each with the field that it seems to stand for.
    mistaken: Vec<(&'static str, Entry<'a>)>,
}

impl<'a, 'r> Fields<'a, 'r> {
    /// Opens the table of `entry`, which is a `noun`, and reports each field that is not `known`.
    pub fn open(
        report: &'r mut Report,
        noun: &str,
        entry: &Entry<'a>,
        known: &[&'static str],
    ) -> Option<Self> {
        if report.is_full() {
            return None;
        }
        let children = entry.children(report)?;
        let title = format!("{noun} {}", quote(entry.name));
        let span = entry.name_span.clone();
        Some(Fields::new(report, title, span, children, known))
    }

    pub fn new(
        report: &'r mut Report,
        title: String,
        title_span: Span,
        entries: Vec<Entry<'a>>,
        known: &[&'static str],
    ) -> Self {
        let (present, unknown): (Vec<_>, Vec<_>) = entries
            .into_iter()
            .partition(|entry| known.contains(&entry.name));
        let mut mistaken = Vec::new();
        for entry in unknown {
            if report.is_full() {
                break;
            }
            let synonym = SYNONYMS
                .iter()
                .find(|(word, field)| *word == entry.name && known.contains(field));
            let meant = synonym
                .map(|(_, field)| *field)
                .or_else(|| closest(entry.name, known.iter().copied()));
            let fault = Fault::new(format!("unknown field {} in {title}", quote(entry.name)))
                .fix(format!("expected {}", one_of(known.iter().copied())))
                .suggest(meant);
            report.add(entry.name_span.clone(), fault);
            mistaken.extend(meant.map(|field| (field, entry)));
        }
        Fields {
            report,
            title,
            title_span,
            present,
            mistaken,
        }
    }

    pub fn entry(&self, field: &str) -> Option<Entry<'a>> {
        self.present
            .iter()
            .find(|entry| entry.name == field)
            .cloned()
    }

    /// The entries that seem to be misspellings of `field`.
    pub fn mistaken_for(&self, field: &str) -> Vec<Entry<'a>> {
        let matching = self.mistaken.iter().filter(|(meant, _)| *meant == field);
        matching.map(|(_, entry)| entry.clone()).collect()
    }

    /// Whether `field` was left out, as opposed to written rightly or wrongly.
    pub fn lacks(&self, field: &str) -> bool {
        self.entry(field).is_none() && self.mistaken_for(field).is_empty()
    }

    pub fn read<T>(
        &mut self,
        field: &str,
        default: T,
        read: impl FnOnce(&Value) -> Result<T, Fault>,
    ) -> Option<T> {
        if self.lacks(field) {
            return Some(default);
        }
        self.optional(field, read)
    }

    /// For a field that nothing else depends on, so that a wrong value counts as none.
    pub fn optional<T>(
        &mut self,
        field: &str,
        read: impl FnOnce(&Value) -> Result<T, Fault>,
    ) -> Option<T> {
        self.entry(field)?.read(self.report, read)
    }

    /// The same, with a default.
    pub fn read_or<T>(
        &mut self,
        field: &str,
        default: T,
        read: impl FnOnce(&Value) -> Result<T, Fault>,
    ) -> T {
        self.optional(field, read).unwrap_or(default)
    }

    pub fn require<T>(
        &mut self,
        field: &str,
        example: &str,
        read: impl FnOnce(&Value) -> Result<T, Fault>,
    ) -> Option<T> {
        if self.lacks(field) {
            let fault = Fault::new(format!("{} has no `{field}`", self.title))
                .fix(format!("add one, as in `{field} = {example}`"));
            self.report.add(self.title_span.clone(), fault);
        }
        self.optional(field, read)
    }

    /// The items of a list that could be read, each with its place. None may come twice.
    pub fn list<T>(
        &mut self,
        field: &str,
        read: impl Fn(&Value) -> Result<T, Fault>,
    ) -> Vec<(T, Span)> {
        let Some(entry) = self.entry(field) else {
            return Vec::new();
        };
        let DeValue::Array(nodes) = entry.node.get_ref() else {
            let fix = format!("put it in square brackets: `{field} = [...]`");
            entry.read::<()>(self.report, |found| Err(expected("a list", found).fix(fix)));
            return Vec::new();
        };
        let mut seen = HashSet::new();
        let mut items = Vec::new();
        for node in nodes.iter() {
            if self.report.is_full() {
                break;
            }
            let item = Entry {
                node,
                ..entry.clone()
            }
            .read(self.report, |value| {
                let item = read(value)?;
                let written = value
                    .as_str()
                    .map_or_else(|| value.to_string(), str::to_owned);
                match seen.replace(written) {
                    None => Ok(item),
                    Some(written) => {
                        Err(Fault::new(format!("{} is listed twice", quote(&written)))
                            .fix("remove one"))
                    }
                }
            });
            items.extend(item.map(|item| (item, node.span())));
        }
        items
    }

    /// A list of names, each of which must be `declared`.
    pub fn references(
        &mut self,
        field: &str,
        declared: &Names,
        read: impl Fn(&Value) -> Result<String, Fault>,
    ) -> Vec<String> {
        let names = self.list(field, read);
        for (name, span) in &names {
            declared.check(self.report, name, span.clone());
        }
        unplaced(names)
    }

    /// Reports `field`, if it is there, and reads it no further.
    pub fn refuse(&mut self, field: &str, why: &str, fix: &str) {
        if let Some(position) = self.present.iter().position(|entry| entry.name == field) {
            let entry = self.present.remove(position);
            self.report.add(
                entry.name_span,
                Fault::new(format!("`{field}` {why}")).fix(fix),
            );
        }
    }

    /// The same, for a field that would have no effect.
    pub fn needless(&mut self, field: &str, why: &str, fix: &str) {
        self.refuse(field, &format!("has no effect: {why}"), fix);
    }

    /// Takes `field` as an attempt at `meant`, which is then not reported as missing.
    pub fn mistake(&mut self, field: &str, meant: &'static str) {
        self.mistaken
            .extend(self.entry(field).map(|entry| (meant, entry)));
    }
}

/// The items of a list without their places.
pub fn unplaced<T>(items: Vec<(T, Span)>) -> Vec<T> {
    items.into_iter().map(|(item, _)| item).collect()
}

/// The names that a section declares, for checking the places that refer to them. A name counts
/// however broken its table is, so one mistake is reported once.
pub struct Names<'a> {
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
