//! Picks the most specific route for a request, from a tree of path segments.
//!
//! The path ranks first, segment by segment from the left: a literal, then `{name}`, then
//! `{*name}`. The method only breaks ties. A search visits no branch twice, and the order in which
//! the routes were written never matters.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use super::route::{ANY_METHOD, Route, Segment};
use crate::policy::problem::{Fault, Span, quote};

/// Two bytes of text can make a branch of some 600 bytes, so the text's size is no bound on memory.
const MAX_TOTAL_SEGMENTS: usize = 250_000;

#[derive(Debug, Default)]
pub struct Router {
    root: Branch,
    total_segments: usize,
    has_capitals: bool,
    /// In the order of the text.
    pub targets: Vec<Target>,
}

#[derive(Debug)]
pub struct Target {
    pub route: Route,
    pub operation: Arc<str>,
    pub span: Span,
}

#[derive(Debug, Default)]
struct Branch {
    literals: HashMap<String, Branch>,
    /// The literals that are not in lower case, by their lower case.
    capitalised: HashMap<String, Vec<String>>,
    parameter: Option<Box<Branch>>,
    /// The routes that end here.
    ends: Methods,
    /// The routes whose `{*name}` starts here.
    rests: Methods,
}

/// The routes of one path: a method, and a position in [`Router::targets`].
#[derive(Debug, Default)]
struct Methods(Vec<(&'static str, usize)>);

impl Router {
    pub fn insert(&mut self, route: Route, operation: Arc<str>, span: Span) -> Result<(), Fault> {
        let was_full = self.total_segments > MAX_TOTAL_SEGMENTS;
        self.total_segments += route.segments.len();
        if was_full {
            // The policy is refused already, and once is enough to say so.
            return Ok(());
        }
        if self.total_segments > MAX_TOTAL_SEGMENTS {
            let message = format!("the routes have more than {MAX_TOTAL_SEGMENTS} segments in all");
            return Err(Fault::new(message).fix("cover similar paths with a parameter"));
        }
        let mut branch = &mut self.root;
        for segment in &route.segments {
            branch = match segment {
                Segment::Literal(text) => {
                    if has_capitals(text) && !branch.literals.contains_key(text) {
                        self.has_capitals = true;
                        let spellings = branch.capitalised.entry(text.to_lowercase());
                        spellings.or_default().push(text.clone());
                    }
                    branch.literals.entry(text.clone()).or_default()
                }
                Segment::Parameter(_) => branch.parameter.get_or_insert_default(),
                Segment::Rest(_) => branch,
            };
        }
        let methods = match route.segments.last() {
            Some(Segment::Rest(_)) => &mut branch.rests,
            _ => &mut branch.ends,
        };
        if let Some(position) = methods.exactly(route.method) {
            let first = &self.targets[position];
            return Err(Fault::new(format!(
                "the route {} matches the same requests as {} of operation {}",
                quote(&route.to_string()),
                quote(&first.route.to_string()),
                quote(&first.operation),
            ))
            .fix("a request has one operation: keep one route, and list all its limits there"));
        }
        methods.0.push((route.method, self.targets.len()));
        self.targets.push(Target {
            route,
            operation,
            span,
        });
        Ok(())
    }

    pub fn find(&self, method: &str, path: &[Cow<str>]) -> Option<&Target> {
        self.root
            .find(method, path)
            .map(|position| &self.targets[position])
    }

    /// The best routes to a router that ignores case, as Express and ASP.NET do. There are several
    /// if they differ only in case, and none if case cannot matter.
    pub fn find_in_any_case(&self, method: &str, path: &[Cow<str>]) -> Vec<&Target> {
        if !self.has_capitals && !path.iter().any(|segment| has_capitals(segment)) {
            return Vec::new();
        }
        let positions = find_in_any_case(&[&self.root], method, path).into_iter();
        positions.map(|position| &self.targets[position]).collect()
    }

    /// Whether more specific routes take every request that `route` matches. That can only happen
    /// to a `{*name}`: any other route is the best match for values that no literal spells.
    pub fn hides(&self, route: &Route) -> bool {
        let mut branch = &self.root;
        for segment in &route.segments {
            let next = match segment {
                Segment::Literal(text) => branch.literals.get(text),
                Segment::Parameter(_) => branch.parameter.as_deref(),
                Segment::Rest(_) => return branch.takes_every_length(route.method),
            };
            branch = next.expect("the route was inserted");
        }
        false
    }
}

fn has_capitals(text: &str) -> bool {
    text.chars()
        .any(|letter| !letter.to_lowercase().eq([letter]))
}

/// [`Branch::find`], over all the branches that differ only in case at once.
fn find_in_any_case(branches: &[&Branch], method: &str, path: &[Cow<str>]) -> Vec<usize> {
    if branches.is_empty() {
        return Vec::new();
    }
    let all = || branches.iter();
    let mut found = Vec::new();
    match path.split_first() {
        None => found.extend(all().filter_map(|it| it.ends.best(method))),
        Some((segment, rest)) => {
            let lower = segment.to_lowercase();
            let literals: Vec<_> = all().flat_map(|it| it.spellings_of(&lower)).collect();
            found = find_in_any_case(&literals, method, rest);
            if found.is_empty() {
                let parameters: Vec<_> = all().filter_map(|it| it.parameter.as_deref()).collect();
                found = find_in_any_case(&parameters, method, rest);
            }
        }
    }
    if found.is_empty() {
        found.extend(all().filter_map(|it| it.rests.best(method)));
    }
    found
}

impl Branch {
    fn spellings_of(&self, lower: &str) -> impl Iterator<Item = &Branch> {
        let capitalised = self.capitalised.get(lower).into_iter().flatten();
        let capitalised = capitalised.map(|text| &self.literals[text]);
        self.literals.get(lower).into_iter().chain(capitalised)
    }

    fn find(&self, method: &str, path: &[Cow<str>]) -> Option<usize> {
        let specific = match path.split_first() {
            None => self.ends.best(method),
            Some((segment, rest)) => (self.literals.get(&**segment).into_iter())
                .chain(self.parameter.as_deref())
                .find_map(|branch| branch.find(method, rest)),
        };
        specific.or_else(|| self.rests.best(method))
    }

    fn takes_every_length(&self, method: &str) -> bool {
        self.ends.best(method).is_some()
            && self.parameter.as_ref().is_some_and(|next| {
                next.rests.best(method).is_some() || next.takes_every_length(method)
            })
    }
}

impl Methods {
    fn exactly(&self, method: &str) -> Option<usize> {
        let found = self
            .0
            .iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(method));
        found.map(|(_, position)| *position)
    }

    fn best(&self, method: &str) -> Option<usize> {
        let exact = self.exactly(method);
        // A browser's preflight carries no credentials, so it has no keys to be counted by.
        if method.eq_ignore_ascii_case("OPTIONS") {
            return exact;
        }
        exact
            .or_else(|| {
                method
                    .eq_ignore_ascii_case("HEAD")
                    .then(|| self.exactly("GET"))?
            })
            .or_else(|| self.exactly(ANY_METHOD))
    }
}
