//! IP addresses as keys, and the client's among those of its proxies.
//!
//! A host counts once however its address reaches us: with a port, wrapped in IPv6, or as any of
//! the addresses in the /64 that one IPv6 subscriber holds.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use crate::policy::Gateway;

const SUBSCRIBER_PREFIX: u8 = 64;
/// The IPv6 ranges whose last 32 bits are an IPv4 address: IPv4-mapped, and NAT64's well-known one.
const IPV4_WRAPPERS: [Ipv6Net; 2] = [
    Ipv6Net::new_assert(Ipv6Addr::new(0, 0, 0, 0, 0, 0xffff, 0, 0), 96),
    Ipv6Net::new_assert(Ipv6Addr::new(0x64, 0xff9b, 0, 0, 0, 0, 0, 0), 96),
];

/// A request's value: one address, or a whole /64 as [`counted_as`] writes it.
pub fn parse(value: &str) -> Option<IpNet> {
    let value = value.trim();
    if let Some(address) = value.strip_suffix("/64") {
        return Some(subscriber(address.parse().ok()?).into());
    }
    let address = (value.parse::<IpAddr>().ok())
        .or_else(|| value.parse::<SocketAddr>().ok().map(|socket| socket.ip()))
        .or_else(|| parse_decorated_ipv6(value).map(IpAddr::V6))?;
    Some(unwrap_ipv4(address.into()))
}

/// An address in brackets, with or without a port, or with a zone such as `%eth0`.
fn parse_decorated_ipv6(value: &str) -> Option<Ipv6Addr> {
    let inner = match value.strip_prefix('[') {
        None => value,
        Some(rest) => match rest.split_once(']')? {
            (inner, "") => inner,
            (inner, port) => port.strip_prefix(':')?.parse::<u16>().ok().map(|_| inner)?,
        },
    };
    inner.split('%').next()?.parse().ok()
}

pub fn unwrap_ipv4(network: IpNet) -> IpNet {
    match network {
        IpNet::V6(inner) if IPV4_WRAPPERS.iter().any(|wrapper| wrapper.contains(&inner)) => {
            let address = Ipv4Addr::from_bits(inner.addr().to_bits() as u32);
            Ipv4Net::new_assert(address, inner.prefix_len() - 96).into()
        }
        _ => network,
    }
}

pub fn counted_as(address: IpNet) -> String {
    match address.addr() {
        IpAddr::V4(address) => address.to_string(),
        IpAddr::V6(address) => subscriber(address).to_string(),
    }
}

fn subscriber(address: Ipv6Addr) -> Ipv6Net {
    Ipv6Net::new_assert(address, SUBSCRIBER_PREFIX).trunc()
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
            if !parse(hop).is_some_and(|it| self.trusted_proxies.contains(it)) {
                break;
            }
        }
        client
    }
}
