//! A client's request as a gateway describes it, and the operations and keys that it comes to.
//!
//! No message here quotes a header's value, which may be a secret.

use std::borrow::Cow;

use axum::http::HeaderMap;
use percent_encoding::{AsciiSet, percent_encode};

use crate::limiter::{Charging, Error, Part, is_counted_by};
use crate::policy::{Operation, Policy};

pub const FORWARDED_FOR: &str = "X-Forwarded-For";

pub struct Forwarded<'a> {
    pub method: &'a str,
    pub path: &'a str,
    pub size: Option<u64>,
    pub headers: &'a HeaderMap,
    /// The address that the request came from, which goes after those in `X-Forwarded-For`.
    pub last_hop: Option<&'a str>,
    /// A ban may go by a key that none of the operation's limits counts by.
    pub has_bans: bool,
}

impl Forwarded<'_> {
    pub fn parts<'p>(&self, policy: &'p Policy) -> Result<Vec<Part<'p>>, Error> {
        let routed = policy.route_with(self.method, self.path, self.headers);
        let routed = routed.map_err(Error::Invalid)?;
        let is_refused = policy.gateway.refuses_unmatched;
        if routed.readings.is_empty() || is_refused && !routed.is_listed {
            return Err(Error::Unmatched { is_refused });
        }
        let readings = routed.readings.into_iter().enumerate();
        let parts = readings.map(|(number, (operation, mut keys))| {
            self.add_keys(policy, operation, &mut keys)?;
            Ok(Part {
                operation,
                found: keys,
                cost: operation.cost,
                size: self.size,
                charging: Charging::Now,
                is_reading: number > 0,
                stated: None,
            })
        });
        parts.collect()
    }

    fn add_keys(
        &self,
        policy: &Policy,
        operation: &Operation,
        keys: &mut Vec<(String, String)>,
    ) -> Result<(), Error> {
        for (name, rule) in policy.key_rules() {
            let header = rule.header.as_deref();
            let is_counted = is_counted_by(policy, &operation.limits, name);
            if !(is_counted || self.has_bans)
                || header.is_none() && keys.iter().any(|key| key.0 == name)
            {
                continue;
            }
            let value = if rule.is_address()
                && header.is_none_or(|it| it.eq_ignore_ascii_case(FORWARDED_FOR))
            {
                self.client_address(policy)
            } else {
                match header {
                    Some(header) if is_counted => only(self.headers, header)?,
                    // A ban on someone else must not make this request invalid.
                    Some(header) => (self.headers.get(header))
                        .and_then(|it| str::from_utf8(it.as_bytes()).ok())
                        .filter(|it| !it.is_empty()),
                    None => None,
                }
            };
            if let Some(value) = value {
                // The gateway vouches for the header, while the client writes the path.
                keys.retain(|key| key.0 != name);
                keys.push((name.to_owned(), value.to_owned()));
            }
        }
        Ok(())
    }

    fn client_address(&self, policy: &Policy) -> Option<&str> {
        // A client may write anything to the left of what the proxies add, and it must not matter.
        let lines = self.headers.get_all(FORWARDED_FOR).iter();
        let entries = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b','));
        let entries = entries.map(|entry| str::from_utf8(entry).map_or("?", str::trim));
        policy.gateway.client_address(entries.chain(self.last_hop))
    }
}

/// The value of a header that may come once. An empty one is absent.
fn only_bytes<'a>(headers: &'a HeaderMap, name: &str) -> Result<Option<&'a [u8]>, Error> {
    let mut values = headers.get_all(name).iter().map(|value| value.as_bytes());
    match (values.next(), values.next()) {
        (_, Some(_)) => Err(Error::Invalid(format!("the header {name} is repeated"))),
        (value, None) => Ok(value.filter(|value| !value.is_empty())),
    }
}

fn only<'a>(headers: &'a HeaderMap, name: &str) -> Result<Option<&'a str>, Error> {
    let text = only_bytes(headers, name)?.map(str::from_utf8).transpose();
    text.map_err(|_| Error::Invalid(format!("the header {name} is not UTF-8")))
}

/// A part of the client's request line, which may be in any encoding: bytes outside ASCII come
/// percent-encoded.
pub fn required<'a>(headers: &'a HeaderMap, name: &str) -> Result<Cow<'a, str>, Error> {
    let missing = || format!("the header {name} is missing: the gateway must set it");
    let bytes = only_bytes(headers, name)?.ok_or_else(|| Error::Invalid(missing()))?;
    Ok(percent_encode(bytes, &AsciiSet::EMPTY).into())
}

pub fn size(headers: &HeaderMap, name: &str) -> Result<Option<u64>, Error> {
    let size = only(headers, name)?.map(str::parse).transpose();
    size.map_err(|_| Error::Invalid(format!("the header {name} is not a number of bytes")))
}
