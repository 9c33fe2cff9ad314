//! The ways in which web frameworks cut a request's path into segments.
//!
//! Quorate does not know which framework will serve a request. So it reads the path in each common
//! way, and no spelling is cheaper than a route that it may be served as.

use std::borrow::Cow;
use std::fmt::Write;

use percent_encoding::percent_decode_str;
use smallvec::SmallVec;

pub(super) type Segments<'a> = SmallVec<[Cow<'a, str>; 8]>;

/// One framework's rules.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Dialect {
    /// What parts two segments even when it is percent-encoded.
    separators: &'static [char],
    /// Servlet containers drop `;name=value` from each segment.
    drops_semicolons: bool,
    /// Express and Rails take `..` for a parameter's value.
    keeps_dots: bool,
}

impl Dialect {
    /// Decodes first and then splits, as WSGI servers do.
    pub const PLAIN: Dialect = Dialect {
        separators: &['/'],
        drops_semicolons: false,
        keeps_dots: false,
    };
    /// Splits first, so that `a%2Fb` is one segment, as most other routers do.
    pub const ENCODED_SLASHES: Dialect = Dialect {
        separators: &[],
        ..Dialect::PLAIN
    };

    /// Those that may differ on this path, with [`Dialect::PLAIN`] first.
    pub fn all_for(path: &str) -> SmallVec<[Dialect; 2]> {
        let mut all = SmallVec::from_slice(&[Dialect::PLAIN]);
        if has(path, b'/', false) {
            all.push(Dialect::ENCODED_SLASHES);
        }
        if has(path, b'\\', true) {
            all.push(Dialect {
                separators: &['/', '\\'],
                ..Dialect::PLAIN
            });
        }
        let mut double = |change: fn(&mut Dialect)| {
            let count = all.len();
            all.extend_from_slice(&all.clone());
            all[count..].iter_mut().for_each(change);
        };
        if path.contains(';') {
            double(|dialect| dialect.drops_semicolons = true);
        }
        if has_dot_segment(path) {
            double(|dialect| dialect.keeps_dots = true);
        }
        all
    }

    /// The segments, percent-decoded once, without empty ones.
    pub fn split(self, path: &str) -> Segments<'_> {
        let mut segments = Segments::new();
        let mut push = |segment| match Cow::as_ref(&segment) {
            "" => {}
            "." if !self.keeps_dots => {}
            ".." if !self.keeps_dots => drop(segments.pop()),
            _ => segments.push(segment),
        };
        for written in path.split('/') {
            let end = written.find(';').filter(|_| self.drops_semicolons);
            match decode(&written[..end.unwrap_or(written.len())]) {
                Cow::Borrowed(text) => text.split(self.separators).for_each(|it| push(it.into())),
                Cow::Owned(text) => {
                    (text.split(self.separators)).for_each(|it| push(it.to_owned().into()));
                }
            }
        }
        segments
    }
}

/// A request's target without its query.
pub(super) fn of_target(target: &str) -> Result<&str, String> {
    // The message leaves the path out, since a parameter may be a secret.
    if !target.starts_with('/') {
        return Err("`path` must start with `/`".to_owned());
    }
    Ok(&target[..target.find(['?', '#']).unwrap_or(target.len())])
}

/// Whether any dialect finds a `.` or a `..` in the path.
pub(super) fn has_dot_segment(path: &str) -> bool {
    let is_dots = |piece: &str| matches!(piece, "." | "..");
    has(path, b'.', true) && decode(path).split(['/', '\\', ';']).any(is_dots)
}

/// What a last segment is without a format, which Rails and others let follow any route.
pub(super) fn stems(segment: &str) -> impl Iterator<Item = &str> {
    let (first, last) = (segment.find('.'), segment.rfind('.'));
    let ends = last.into_iter().chain(first.filter(|_| first != last));
    ends.map(|end| &segment[..end])
}

/// Whether the path has `byte` percent-encoded or, with `or_bare`, as it is.
fn has(path: &str, byte: u8, or_bare: bool) -> bool {
    let encodes = |after: &str| {
        let digits = after.get(..2);
        digits.is_some_and(|digits| u8::from_str_radix(digits, 16) == Ok(byte))
    };
    or_bare && path.as_bytes().contains(&byte) || path.split('%').skip(1).any(encodes)
}

/// A byte that is no part of UTF-8, such as Latin-1's `%E9`, stays encoded.
fn decode(text: &str) -> Cow<'_, str> {
    if !text.contains('%') {
        return text.into();
    }
    let bytes: Vec<u8> = percent_decode_str(text).collect();
    let mut decoded = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        decoded += chunk.valid();
        for byte in chunk.invalid() {
            write!(decoded, "%{byte:02X}").expect("a string takes any text");
        }
    }
    decoded.into()
}
