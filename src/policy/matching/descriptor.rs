//! From the descriptors that Envoy sends to operations and keys.
//!
//! No message here repeats an entry's value, which may be a secret.

use std::collections::HashSet;

use crate::policy::model::descriptors::{Descriptor, OPERATION_ENTRY};
use crate::policy::{
    ACCOUNT_KEY, Kind, MAX_COUNT, MAX_KEY_BYTES, MAX_KEYS, Operation, Policy, Routed, quote,
    shortened,
};

const ADDRESS_ENTRY: &str = "remote_address";
const METHOD_ENTRY: &str = "method";
const PATH_ENTRY: &str = "path";
const SIZE_ENTRY: &str = "size";

type Entries<'a> = [(&'a str, &'a str)];
type Keys = Vec<(String, String)>;

#[derive(Debug, Clone, PartialEq)]
pub enum Described<'a> {
    /// One, unless the descriptor has a path that can be read in several ways.
    Operations(Vec<Match<'a>>),
    Unmatched,
    /// It picked an operation that another descriptor's operation `replaces`.
    Replaced,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Match<'a> {
    pub operation: &'a Operation,
    /// Only `account` and the keys that the operation's limits count by, each once.
    pub keys: Keys,
    pub size: Option<u64>,
}

impl<'a> Described<'a> {
    /// Its operation, unless that is in doubt.
    fn operation(&self) -> Option<&'a Operation> {
        match self {
            Described::Operations(all) if all.len() == 1 => Some(all[0].operation),
            _ => None,
        }
    }
}

impl Policy {
    /// What each descriptor of one request stands for. An error says why the request is bad.
    pub fn describe(
        &self,
        domain: &str,
        descriptors: &[Vec<(&str, &str)>],
    ) -> Result<Vec<Described<'_>>, String> {
        let describe = |(position, entries): (usize, &Vec<_>)| {
            let described = self.describe_one(domain, entries);
            described.map_err(|why| format!("descriptor {}: {why}", position + 1))
        };
        let described = descriptors.iter().enumerate().map(describe);
        let mut described = described.collect::<Result<Vec<_>, _>>()?;
        let operations = described.iter().filter_map(Described::operation);
        let replaced: HashSet<_> = operations.flat_map(|it| &it.replaces).collect();
        for one in &mut described {
            if let Described::Operations(all) = one {
                all.retain(|it| !replaced.contains(&it.operation.name));
                if all.is_empty() {
                    *one = Described::Replaced;
                }
            }
        }
        Ok(described)
    }

    fn describe_one(&self, domain: &str, entries: &Entries) -> Result<Described<'_>, String> {
        // An ordinary key's value is the client's, who could name an unlimited operation.
        if !self.descriptors.has_operation_key(domain)
            && let Some(name) = first(entries, OPERATION_ENTRY)
        {
            if let Some(operation) = self.operations.get(name) {
                let named = self.by_name(operation, Vec::new(), entries, &[OPERATION_ENTRY])?;
                return Ok(Described::Operations(vec![named]));
            }
            // Among patterns, as in envoyproxy/ratelimit, an entry that no rule knows is no error.
            if !self.descriptors.has_domain(domain) {
                return Err("its `operation` entry names no operation".to_owned());
            }
        }
        // What is wrong with the entries, unless a pattern takes them as ordinary keys.
        let mut fault = None;
        let mut routed = Routed::default();
        if !self.router.targets.is_empty()
            && let Some((method, path)) =
                first(entries, METHOD_ENTRY).zip(first(entries, PATH_ENTRY))
        {
            match self.route(method, path) {
                Ok(found) => routed = found,
                // A malformed URL must not step around its route.
                Err(why) if path.starts_with('/') => return Err(why),
                Err(why) => fault = Some(why),
            }
        }
        let used = [OPERATION_ENTRY, METHOD_ENTRY, PATH_ENTRY];
        let by_route =
            |(operation, parameters)| self.by_name(operation, parameters, entries, &used);
        let all = routed.readings.into_iter().map(by_route);
        let mut all = all.collect::<Result<Vec<_>, _>>()?;
        if !routed.is_listed {
            match self.descriptors.find(domain, entries) {
                Some(target) => {
                    let operation = &self.operations[&target.operation];
                    all.push(self.by_pattern(operation, &target.descriptor, entries)?);
                }
                None if all.is_empty() || self.gateway.refuses_unmatched => {
                    return fault.map_or(Ok(Described::Unmatched), Err);
                }
                None => {}
            }
        }
        Ok(Described::Operations(all))
    }

    /// Takes each entry as the key of its name, but for `size` and those `used` to pick `operation`.
    fn by_name<'a>(
        &'a self,
        operation: &'a Operation,
        mut keys: Keys,
        entries: &Entries,
        used: &[&str],
    ) -> Result<Match<'a>, String> {
        for name in used {
            only(entries, name)?;
        }
        let wanted = self.wanted_keys(operation);
        keys.retain(|(name, _)| wanted.contains(&name.as_str()));
        for name in wanted {
            // As in forward-auth, the path gives way where a key comes from a header.
            let is_settled = self.key(name).header.is_none() && keys.iter().any(|it| it.0 == name);
            if name == SIZE_ENTRY || used.contains(&name) || is_settled {
                continue;
            }
            let value = match only(entries, name)? {
                None if self.key(name).is_address() => only(entries, ADDRESS_ENTRY)?,
                value => value,
            };
            if let Some(value) = value {
                keys.retain(|it| it.0 != name);
                keys.push((name.to_owned(), value.to_owned()));
            }
        }
        if keys.len() > MAX_KEYS {
            return Err(format!("it gives more than {MAX_KEYS} keys"));
        }
        Ok(Match {
            operation,
            keys,
            size: read_size(entries)?,
        })
    }

    /// Takes each entry as the key of the pattern that it matched, even if its value is empty.
    fn by_pattern<'a>(
        &'a self,
        operation: &'a Operation,
        descriptor: &Descriptor,
        entries: &Entries,
    ) -> Result<Match<'a>, String> {
        let mut keys = Vec::new();
        for name in self.wanted_keys(operation) {
            if let Some(depth) = self.depth_of(name, descriptor) {
                let mut value = descriptor.patterns[depth].value_of(entries[depth]);
                // envoyproxy/ratelimit counts by tokens and URLs of any length.
                let rule = self.key(name);
                if value.len() > MAX_KEY_BYTES && rule.key_type.is_none() {
                    value = shortened(rule.canonical(&value)?).into_owned();
                }
                keys.push((name.to_owned(), value));
            }
        }
        if keys.len() > MAX_KEYS {
            return Err(format!("it gives more than {MAX_KEYS} keys"));
        }
        let mut limits = self.limits_at(&operation.limits);
        let size = match limits.any(|limit| limit.kind == Kind::Size) {
            true => read_size(entries)?,
            false => read_size(entries).unwrap_or_default(),
        };
        Ok(Match {
            operation,
            keys,
            size,
        })
    }

    /// Which of a descriptor's entries fills the key `name`.
    pub(in crate::policy) fn depth_of(&self, name: &str, descriptor: &Descriptor) -> Option<usize> {
        let depth = |name: &str| descriptor.key_names.iter().position(|it| it == name);
        depth(name).or_else(|| depth(ADDRESS_ENTRY).filter(|_| self.key(name).is_address()))
    }

    /// In the order of their names.
    fn wanted_keys(&self, operation: &Operation) -> Vec<&str> {
        let limits = self.limits_at(&operation.limits);
        let counted = limits.flat_map(|limit| &limit.per).map(String::as_str);
        let mut names: Vec<&str> = counted.chain([ACCOUNT_KEY]).collect();
        names.sort_unstable();
        names.dedup();
        names
    }
}

/// An entry with an empty value is absent.
fn values<'a>(entries: &Entries<'a>, name: &str) -> impl Iterator<Item = &'a str> {
    let named = entries.iter().filter(move |entry| entry.0 == name);
    named.map(|entry| entry.1).filter(|value| !value.is_empty())
}

fn first<'a>(entries: &Entries<'a>, name: &str) -> Option<&'a str> {
    values(entries, name).next()
}

fn only<'a>(entries: &Entries<'a>, name: &str) -> Result<Option<&'a str>, String> {
    let mut values = values(entries, name);
    match (values.next(), values.next()) {
        (value, None) => Ok(value),
        _ => Err(format!("it has two {} entries", quote(name))),
    }
}

fn read_size(entries: &Entries) -> Result<Option<u64>, String> {
    let read = |text: &str| {
        let size = text.parse().ok().filter(|size| *size <= MAX_COUNT);
        size.ok_or_else(|| format!("its `size` entry is not a number from 0 to {MAX_COUNT}"))
    };
    only(entries, SIZE_ENTRY)?.map(read).transpose()
}
