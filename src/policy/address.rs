//! IP addresses as keys.
//!
//! A host counts once however its address reaches us: with a port, wrapped in IPv6, or as any of
//! the addresses in the /64 that one IPv6 subscriber holds.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::problem::{Fault, quote};

const SUBSCRIBER_PREFIX: u8 = 64;
/// The IPv6 ranges whose last 32 bits are an IPv4 address: IPv4-mapped, and NAT64's well-known one.
const IPV4_WRAPPERS: [Ipv6Net; 2] = [
    Ipv6Net::new_assert(Ipv6Addr::new(0, 0, 0, 0, 0, 0xffff, 0, 0), 96),
    Ipv6Net::new_assert(Ipv6Addr::new(0x64, 0xff9b, 0, 0, 0, 0, 0, 0), 96),
];

/// A request's value: one address, or a whole /64 as [`counted_as`] writes it.
pub(super) fn parse(value: &str) -> Option<IpNet> {
    let value = value.trim();
    if let Some(address) = value.strip_suffix("/64") {
        return Some(
            Ipv6Net::new_assert(address.parse().ok()?, SUBSCRIBER_PREFIX)
                .trunc()
                .into(),
        );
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

fn unwrap_ipv4(network: IpNet) -> IpNet {
    match network {
        IpNet::V6(inner) if IPV4_WRAPPERS.iter().any(|wrapper| wrapper.contains(&inner)) => {
            let address = Ipv4Addr::from_bits(inner.addr().to_bits() as u32);
            Ipv4Net::new_assert(address, inner.prefix_len() - 96).into()
        }
        _ => network,
    }
}

pub(super) fn counted_as(address: IpNet) -> String {
    match address.addr() {
        IpAddr::V4(address) => address.to_string(),
        IpAddr::V6(address) => Ipv6Net::new_assert(address, SUBSCRIBER_PREFIX)
            .trunc()
            .to_string(),
    }
}

/// An address or a CIDR range in a policy.
pub(super) fn read_network(text: &str) -> Result<IpNet, Fault> {
    let (address, prefix) = match text.trim().split_once('/') {
        Some((address, prefix)) => (address, Some(prefix)),
        None => (text.trim(), None),
    };
    let network = address
        .parse::<IpAddr>()
        .ok()
        .and_then(|address| match prefix {
            Some(prefix) => IpNet::new(address, prefix.parse().ok()?).ok(),
            None => Some(address.into()),
        });
    match network {
        None => Err(
            Fault::new(format!("{} is not an address or a network", quote(text)))
                .fix(r#"write it like "192.0.2.7", "10.0.0.0/8" or "2001:db8::/32""#),
        ),
        Some(network) if network != network.trunc() => Err(Fault::new(format!(
            "{} could be one address or its whole network",
            quote(text)
        ))
        .fix(format!(
            r#"write "{}" or "{}""#,
            network.addr(),
            network.trunc()
        ))),
        Some(network) => Ok(unwrap_ipv4(network)),
    }
}

/// Networks in ascending order, none inside another, so that one binary search tests them all.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Networks(Vec<IpNet>);

impl Networks {
    pub const NONE: Networks = Networks(Vec::new());

    pub fn new(mut networks: Vec<IpNet>) -> Networks {
        networks.sort_unstable_by_key(|network| (network.network(), network.prefix_len()));
        networks.dedup_by(|later, earlier| earlier.contains(&*later));
        Networks(networks)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, address: IpNet) -> bool {
        let after = self
            .0
            .partition_point(|network| network.network() <= address.network());
        self.0[..after]
            .last()
            .is_some_and(|network| network.contains(&address))
    }

    pub fn iter(&self) -> impl Iterator<Item = &IpNet> {
        self.0.iter()
    }
}
