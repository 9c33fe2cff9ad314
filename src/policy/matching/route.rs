//! The operations that a method and a path pick: one for each way to read the path, and for
//! each method that an override names.

use std::borrow::Cow;
use std::cmp::Reverse;

use http::HeaderMap;

use super::path::{self, Dialect};
use crate::policy::model::route::Segment;
use crate::policy::model::router::Target;
use crate::policy::{Kind, Operation, Policy};
use crate::wire::overrides::{MAX_OVERRIDES, is_method, method_overrides};

/// Far more than any path that a client has reason to send.
const MAX_READINGS: usize = 16;

/// The operation that a route picked, and the keys that the path's parameters gave.
pub type Reading<'a> = (&'a Operation, Vec<(String, String)>);

#[derive(Debug, Default)]
pub struct Routed<'a> {
    /// All of them apply. The first is the one to reserve, and to name in the answer.
    pub readings: Vec<Reading<'a>>,
    /// Whether a route has the path as it is spelled, for each of the request's methods. If not,
    /// the application may just as well serve it as something that the policy does not list.
    pub is_listed: bool,
}

impl Policy {
    /// The most specific route for each reading of the path. An error says why the request is bad.
    pub fn route(&self, method: &str, target: &str) -> Result<Routed<'_>, String> {
        self.route_with(method, target, &HeaderMap::new())
    }

    /// The same, for a request whose headers are at hand.
    pub fn route_with(
        &self,
        method: &str,
        target: &str,
        headers: &HeaderMap,
    ) -> Result<Routed<'_>, String> {
        if !is_method(method) {
            return Err("`method` must be an HTTP method, such as `GET`".to_owned());
        }
        let path = path::of_target(target)?;
        let query = target[path.len()..].strip_prefix('?').unwrap_or_default();
        let overrides = method_overrides(method, query, headers);
        if overrides.len() > MAX_OVERRIDES {
            return Err(format!(
                "the request has more than {MAX_OVERRIDES} method overrides"
            ));
        }
        let mut found = Vec::new();
        let mut is_listed = self.add_readings(method, path, &mut found)?;
        for other in &overrides {
            is_listed &= self.add_readings(other, path, &mut found)?;
        }
        found.sort_by_cached_key(|(target, _)| self.precedence(target));
        let readings = found.into_iter();
        let readings = readings.map(|(target, keys)| (&self.operations[&target.operation], keys));
        Ok(Routed {
            readings: readings.collect(),
            is_listed,
        })
    }

    /// Says whether a route has the path as it is spelled.
    fn add_readings<'a>(
        &'a self,
        method: &str,
        path: &str,
        found: &mut Vec<(&'a Target, Vec<(String, String)>)>,
    ) -> Result<bool, String> {
        let mut is_listed = false;
        for dialect in Dialect::all_for(path) {
            let segments = dialect.split(path);
            let exact = self.router.find(method, &segments);
            is_listed |= exact.is_some()
                && (dialect == Dialect::PLAIN
                    || dialect == Dialect::ENCODED_SLASHES && !path::has_dot_segment(path));
            let in_any_case = self.router.find_in_any_case(method, &segments);
            let without_format = self.find_without_format(method, &segments);
            for target in exact.into_iter().chain(in_any_case).chain(without_format) {
                let keys = target.route.parameters(&segments);
                if (found.iter()).any(|it| it.0.operation == target.operation && it.1 == keys) {
                    continue;
                }
                if found.len() == MAX_READINGS {
                    return Err(format!(
                        "`path` can be read in more than {MAX_READINGS} ways"
                    ));
                }
                found.push((target, keys));
            }
        }
        Ok(is_listed)
    }

    /// The routes that end in a literal, which the path follows with `.json` or the like.
    fn find_without_format(&self, method: &str, segments: &[Cow<str>]) -> Vec<&Target> {
        let mut targets = Vec::new();
        let Some((last, before)) = segments.split_last() else {
            return targets;
        };
        for stem in path::stems(last) {
            let bare = before.iter().map(Cow::as_ref).chain([stem]);
            let bare: path::Segments = bare.map(Cow::Borrowed).collect();
            targets.extend(self.router.find(method, &bare));
            targets.extend(self.router.find_in_any_case(method, &bare));
        }
        // A parameter takes the suffix as a part of its value, so it has nothing to do without.
        targets.retain(|it| {
            matches!(
                it.route.segments.get(before.len()),
                Some(Segment::Literal(_))
            )
        });
        targets
    }

    /// Only a request's first operation is reserved. So one that needs a reservation goes first,
    /// then the dearest, then the most specific.
    fn precedence(&self, target: &Target) -> impl Ord + use<> {
        let operation = &self.operations[&target.operation];
        let kinds = || self.limits_at(&operation.limits).map(|it| &it.kind);
        let need = (
            kinds().any(|kind| matches!(kind, Kind::Lockout(_))),
            operation.gateway_reserves,
            kinds().any(|kind| *kind == Kind::Concurrency),
            !operation.limits.is_empty(),
            operation.cost,
        );
        let vagueness = target.route.segments.iter().map(|segment| match segment {
            Segment::Literal(_) => 0,
            Segment::Parameter(_) => 1,
            Segment::Rest(_) => 2,
        });
        (Reverse(need), vagueness.collect::<Vec<u8>>())
    }
}
