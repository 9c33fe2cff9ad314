//! The operations' descriptors, as one tree for each domain.
//!
//! Each entry takes the exact value, else the first wildcard that matches, else the bare key. A
//! choice is never taken back, and only a descriptor that ends at the last entry applies.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use super::key::MAX_KEYS;
use super::pattern::{Pattern, join, matches};
use crate::policy::problem::{Fault, Span, quote};

/// The entry by which a descriptor may name its operation.
pub const OPERATION_ENTRY: &str = "operation";
/// Each entry may fill a key.
pub const MAX_ENTRIES: usize = MAX_KEYS;
/// Four bytes of text can make a branch of some 400 bytes.
const MAX_TOTAL_ENTRIES: usize = 250_000;
/// How many of the wildcards before it a wildcard is compared with, to keep loading linear.
const MAX_COMPARED: usize = 64;

#[derive(Debug)]
pub struct Descriptor {
    pub domain: String,
    pub patterns: Vec<Pattern>,
    /// The key that each of the patterns fills.
    pub key_names: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Descriptors {
    domains: HashMap<String, Domain>,
    total_entries: usize,
    /// In the order of the text.
    pub targets: Vec<Target>,
}

#[derive(Debug)]
pub struct Target {
    pub descriptor: Descriptor,
    pub operation: Arc<str>,
    pub span: Span,
}

#[derive(Debug, Default)]
struct Domain {
    root: Branch,
    has_operation_key: bool,
}

#[derive(Debug, Default)]
struct Branch {
    /// By a bare key, or by a key and its value joined.
    literals: HashMap<String, Branch>,
    /// In the order of the text.
    wildcards: Vec<Wildcard>,
    /// Positions in `wildcards`, by their parts joined with `*`.
    spellings: HashMap<String, Vec<usize>>,
    /// The position in [`Descriptors::targets`] of the descriptor that ends here.
    end: Option<usize>,
}

#[derive(Debug)]
struct Wildcard {
    parts: Vec<String>,
    branch: Branch,
}

impl fmt::Display for Descriptor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&show(&self.domain, &self.patterns))
    }
}

fn show(domain: &str, patterns: &[Pattern]) -> String {
    let entries: Vec<String> = patterns.iter().map(Pattern::to_string).collect();
    format!("{} {entries:?}", domain.escape_debug())
}

impl Descriptors {
    pub fn insert(&mut self, target: Target) -> Result<(), Fault> {
        let descriptor = &target.descriptor;
        let was_full = self.total_entries > MAX_TOTAL_ENTRIES;
        self.total_entries += descriptor.patterns.len();
        if was_full {
            // The policy is refused already, and once is enough to say so.
            return Ok(());
        }
        if self.total_entries > MAX_TOTAL_ENTRIES {
            let message = format!("the descriptors have more than {MAX_TOTAL_ENTRIES} entries");
            return Err(Fault::new(message).fix("cover similar values with a bare key"));
        }
        let domain = self.domains.entry(descriptor.domain.clone()).or_default();
        let mut branch = &mut domain.root;
        for pattern in &descriptor.patterns {
            domain.has_operation_key |= pattern.has_key(OPERATION_ENTRY);
            branch = branch.grow(pattern.parts());
        }
        if let Some(first) = branch.end.map(|position| &self.targets[position]) {
            return Err(Fault::new(format!(
                "the descriptor {} matches the same entries as {} of operation {}",
                quote(&descriptor.to_string()),
                quote(&first.descriptor.to_string()),
                quote(&first.operation),
            ))
            .fix("a descriptor has one operation: keep one, and list all its limits there"));
        }
        branch.end = Some(self.targets.len());
        self.targets.push(target);
        Ok(())
    }

    pub fn find(&self, domain: &str, entries: &[(&str, &str)]) -> Option<&Target> {
        let root = &self.domains.get(domain)?.root;
        let last = (entries.iter()).try_fold(root, |branch, (key, value)| branch.next(key, value));
        Some(&self.targets[last?.end?])
    }

    pub fn has_domain(&self, domain: &str) -> bool {
        self.domains.contains_key(domain)
    }

    /// Whether `operation` is a key like any other in this domain's patterns.
    pub fn has_operation_key(&self, domain: &str) -> bool {
        (self.domains.get(domain)).is_some_and(|domain| domain.has_operation_key)
    }

    /// The first entry of `descriptor` whose every match a wildcard takes first.
    pub fn hidden_entry<'a>(&'a self, descriptor: &'a Descriptor) -> Option<&'a Pattern> {
        let is_hidden = |(branch, pattern): &(&Branch, &Pattern)| {
            let parts = pattern.parts();
            // A wildcard that matches a text with a stand-in for `*` matches whatever `*` takes.
            let (text, rivals) = match branch.position(&parts) {
                Some(position) => (parts.join("\0"), &branch.wildcards[..position]),
                None if pattern.is_bare() => (join(&parts[0], "\0"), &branch.wildcards[..]),
                None => return false,
            };
            (rivals.iter().take(MAX_COMPARED)).any(|rival| matches(&rival.parts, &text))
        };
        self.steps(descriptor).find(is_hidden).map(|step| step.1)
    }

    /// Each place where wildcards compete, with their order.
    pub fn wildcard_orders(&self) -> BTreeMap<String, Vec<String>> {
        let mut orders = BTreeMap::<String, BTreeMap<usize, String>>::new();
        for descriptor in self.targets.iter().map(|target| &target.descriptor) {
            for (depth, (branch, pattern)) in self.steps(descriptor).enumerate() {
                if branch.wildcards.len() > 1
                    && let Some(position) = branch.position(&pattern.parts())
                {
                    let place = show(&descriptor.domain, &descriptor.patterns[..depth]);
                    let order = orders.entry(place).or_default();
                    order.insert(position, format!("{:?}", pattern.to_string()));
                }
            }
        }
        let in_order = |(place, order): (_, BTreeMap<_, _>)| (place, order.into_values().collect());
        orders.into_iter().map(in_order).collect()
    }

    /// Each pattern of a descriptor that was inserted, with the branch that it starts from.
    fn steps<'a>(
        &'a self,
        descriptor: &'a Descriptor,
    ) -> impl Iterator<Item = (&'a Branch, &'a Pattern)> {
        let mut next = &self.domains[&descriptor.domain].root;
        descriptor.patterns.iter().map(move |pattern| {
            let (branch, parts) = (next, pattern.parts());
            next = match branch.position(&parts) {
                Some(position) => &branch.wildcards[position].branch,
                None => &branch.literals[&parts[0]],
            };
            (branch, pattern)
        })
    }
}

impl Branch {
    fn position(&self, parts: &[String]) -> Option<usize> {
        let mut alike = self.spellings.get(&parts.join("*"))?.iter().copied();
        alike.find(|position| self.wildcards[*position].parts == parts)
    }

    fn grow(&mut self, parts: Vec<String>) -> &mut Branch {
        if let [literal] = &parts[..] {
            return self.literals.entry(literal.clone()).or_default();
        }
        let position = self.position(&parts).unwrap_or_else(|| {
            let position = self.wildcards.len();
            let alike = self.spellings.entry(parts.join("*")).or_default();
            alike.push(position);
            let branch = Branch::default();
            self.wildcards.push(Wildcard { parts, branch });
            position
        });
        &mut self.wildcards[position].branch
    }

    fn next(&self, key: &str, value: &str) -> Option<&Branch> {
        let joined = join(key, value);
        let first_match = || self.wildcards.iter().find(|it| matches(&it.parts, &joined));
        self.spelled(&joined)
            .or_else(|| first_match().map(|wildcard| &wildcard.branch))
            .or_else(|| self.spelled(key))
    }

    /// An entry that spells a wildcard out is an exact match for it too.
    fn spelled(&self, text: &str) -> Option<&Branch> {
        let wildcard = || Some(&self.wildcards[*self.spellings.get(text)?.first()?].branch);
        self.literals.get(text).or_else(wildcard)
    }
}
