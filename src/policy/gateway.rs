//! `[gateway]`: whom forward-auth believes, and what it does with a request that matches nothing.

use std::net::{Ipv4Addr, Ipv6Addr};

use ipnet::{Ipv4Net, Ipv6Net};
use serde_json::Value;

use super::Policy;
use super::address::{self, Networks};
use super::fields::{Entry, Fields, unplaced};
use super::names::Names;
use super::problem::Report;
use super::value::{self, Choices, choice};

pub(super) const REFUSES_UNMATCHED: &Choices<bool> = &[("allow", false), ("refuse", true)];

#[derive(Debug, Clone, PartialEq)]
pub struct Gateway {
    pub refuses_unmatched: bool,
    pub(super) trusted_proxies: Networks,
}

impl Default for Gateway {
    fn default() -> Gateway {
        Gateway {
            refuses_unmatched: false,
            trusted_proxies: Networks::new(vec![
                Ipv4Net::new_assert(Ipv4Addr::LOCALHOST, 8).trunc().into(),
                Ipv6Net::from(Ipv6Addr::LOCALHOST).into(),
            ]),
        }
    }
}

impl Gateway {
    /// The client among a request's hops, which run from left to right and end with the TCP peer.
    /// It is the rightmost that is no trusted proxy, since a client can invent all that is left of
    /// it. That entry may be no address at all, and is then for the caller to refuse.
    pub fn client_address<'a>(
        &self,
        forwarded_for: impl DoubleEndedIterator<Item = &'a str>,
    ) -> Option<&'a str> {
        let mut client = None;
        for hop in forwarded_for.rev().map(str::trim) {
            if hop.is_empty() {
                continue;
            }
            client = Some(hop);
            if !address::parse(hop).is_some_and(|it| self.trusted_proxies.contains(it)) {
                break;
            }
        }
        client
    }
}

/// The operations must have been read already.
pub(super) fn read_gateway(
    report: &mut Report,
    entry: &Entry,
    operation_names: &Names,
    policy: &mut Policy,
) {
    let known = ["trusted_proxies", "unmatched", "reserve"];
    let Some(mut fields) = Fields::open(report, "table", entry, &known) else {
        return;
    };
    policy.gateway.refuses_unmatched =
        fields.read_or("unmatched", false, |value| choice(value, REFUSES_UNMATCHED));
    if !fields.lacks("trusted_proxies") {
        let read = |value: &Value| address::read_network(value::text(value)?);
        policy.gateway.trusted_proxies =
            Networks::new(unplaced(fields.list("trusted_proxies", read)));
    }
    for (name, span) in fields.list("reserve", |value| value::text(value).map(str::to_owned)) {
        operation_names.check(fields.report, &name, span);
        if let Some(operation) = policy.operations.get_mut(name.as_str()) {
            operation.gateway_reserves = true;
        }
    }
}
