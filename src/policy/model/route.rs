//! A route as it is written.

use std::borrow::Cow;
use std::fmt;

use percent_encoding::percent_decode_str;

use super::key::MAX_KEYS;
use super::words::check_name;
use crate::policy::problem::{Fault, closest, quote};

/// Bounds the depth of the router's tree, and so of its recursion.
const MAX_SEGMENTS: usize = 64;

pub const ANY_METHOD: &str = "*";
/// A closed list, so that a slip such as `PSOT` cannot leave an endpoint without its limits.
const METHODS: [&str; 21] = [
    ANY_METHOD,
    "GET",
    "HEAD",
    "POST",
    "PUT",
    "PATCH",
    "DELETE",
    "OPTIONS",
    "CONNECT",
    "TRACE",
    "QUERY",
    "PURGE",
    "PROPFIND",
    "PROPPATCH",
    "MKCOL",
    "COPY",
    "MOVE",
    "LOCK",
    "UNLOCK",
    "REPORT",
    "SEARCH",
];

#[derive(Debug)]
pub struct Route {
    pub method: &'static str,
    pub segments: Vec<Segment>,
}

#[derive(Debug)]
pub enum Segment {
    Literal(String),
    /// `{name}`: one segment.
    Parameter(String),
    /// `{*name}`: all the segments that are left, even none.
    Rest(String),
}

impl Route {
    pub fn parse(text: &str) -> Result<Route, Fault> {
        let (method, path) = match text.split_whitespace().collect::<Vec<_>>()[..] {
            [method, path] if path.starts_with('/') => (method, path),
            _ => {
                return Err(
                    Fault::new(format!("{} is not a method and a path", quote(text)))
                        .fix(r#"write it like "GET /users/{user}", with `*` for any method"#),
                );
            }
        };
        let Some(method) = METHODS
            .into_iter()
            .find(|known| known.eq_ignore_ascii_case(method))
        else {
            return Err(Fault::new(format!("unknown method {}", quote(method)))
                .fix("give each route one HTTP method, or `*` for any")
                .suggest(closest(method, METHODS)));
        };
        if path.contains(['?', '#']) {
            return Err(
                Fault::new(format!("{} has a query or a fragment", quote(path)))
                    .fix("remove it: only the path is matched"),
            );
        }
        let written = path.split('/').filter(|segment| !segment.is_empty());
        if written.clone().count() > MAX_SEGMENTS {
            return Err(Fault::new(format!(
                "a route has at most {MAX_SEGMENTS} segments"
            )));
        }
        let segments = written.map(Segment::parse).collect::<Result<_, _>>()?;
        let route = Route { method, segments };
        route.check_parameters().map(|()| route)
    }

    fn check_parameters(&self) -> Result<(), Fault> {
        let mut names = Vec::new();
        for (position, segment) in self.segments.iter().enumerate() {
            match segment {
                Segment::Literal(_) => {}
                Segment::Rest(name) if position + 1 < self.segments.len() => {
                    return Err(Fault::new(format!("`{{*{name}}}` must end the path"))
                        .fix(format!("`{{{name}}}` matches one segment")));
                }
                Segment::Parameter(name) | Segment::Rest(name) if names.contains(&name) => {
                    return Err(
                        Fault::new(format!("two parameters are named {}", quote(name)))
                            .fix("rename one: each becomes a key"),
                    );
                }
                Segment::Parameter(name) | Segment::Rest(name) => names.push(name),
            }
        }
        if names.len() > MAX_KEYS {
            return Err(Fault::new(format!(
                "a route has at most {MAX_KEYS} parameters"
            )));
        }
        Ok(())
    }

    /// The keys that the segments of a path give, which this route is known to match.
    pub fn parameters(&self, path: &[Cow<str>]) -> Vec<(String, String)> {
        let reached = self.segments.iter().take(path.len()).enumerate();
        reached
            .filter_map(|(position, segment)| match segment {
                Segment::Literal(_) => None,
                Segment::Parameter(name) => Some((name.clone(), path[position].to_string())),
                Segment::Rest(name) => Some((name.clone(), path[position..].join("/"))),
            })
            .collect()
    }
}

impl Segment {
    fn parse(text: &str) -> Result<Segment, Fault> {
        let fault = |cause: &str| Fault::new(format!("the segment {} {cause}", quote(text)));
        let braced = text
            .strip_prefix('{')
            .and_then(|text| text.strip_suffix('}'));
        if braced.unwrap_or(text).contains(['{', '}']) {
            return Err(fault("is only partly a parameter")
                .fix("a parameter is a whole segment, as in `/files/{file}`"));
        }
        if let Some(name) = braced {
            return match name.strip_prefix('*') {
                Some(name) => check_name(name).map(|()| Segment::Rest(name.to_owned())),
                None => check_name(name).map(|()| Segment::Parameter(name.to_owned())),
            };
        }
        // As literals, other routers' wildcards would load and then never match.
        if text.starts_with([':', '<']) || text.contains('*') {
            return Err(fault("is not how a parameter is written")
                .fix("`{name}` matches one segment, and `{*name}` the rest of the path"));
        }
        match percent_decode_str(text).decode_utf8() {
            Ok(literal) if !literal.contains('/') && literal != "." && literal != ".." => {
                Ok(Segment::Literal(literal.into_owned()))
            }
            _ => Err(fault("can never match")
                .fix("a path is decoded as UTF-8, and loses `.` and `..`, before it is matched")),
        }
    }
}

impl fmt::Display for Route {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let segments = self.segments.iter().map(|segment| match segment {
            Segment::Literal(text) => text.escape_debug().to_string(),
            Segment::Parameter(name) => format!("{{{name}}}"),
            Segment::Rest(name) => format!("{{*{name}}}"),
        });
        write!(
            formatter,
            "{} /{}",
            self.method,
            segments.collect::<Vec<_>>().join("/")
        )
    }
}
