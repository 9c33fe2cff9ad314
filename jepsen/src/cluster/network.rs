//! The addresses of the nodes, and what lies between them.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use anyhow::{Context, Result};
use tokio::task::JoinSet;

use super::namespaces;
use super::proxy::{Condition, Link};
use crate::testbed::Links;

const PEER_PORT: u16 = 7500;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Wiring {
    /// On loopback, with a proxy on every directed link.
    Proxies,
    Namespaces,
    /// On loopback, where nodes find each other by host name and nothing can be cut.
    Names,
}

pub struct Network {
    pub wiring: Wiring,
    pub apis: Arc<[SocketAddr]>,
    pub peers: Vec<SocketAddr>,
    links: BTreeMap<(usize, usize), (Arc<Link>, SocketAddr)>,
    _proxies: JoinSet<()>,
}

impl Network {
    pub async fn build(wiring: Wiring, nodes: usize) -> Result<Network> {
        let addresses = |port| -> Result<Vec<SocketAddr>> {
            let address = |node| match wiring {
                Wiring::Namespaces => Ok((namespaces::address(node), port).into()),
                Wiring::Proxies | Wiring::Names => free_address(),
            };
            (0..nodes).map(address).collect()
        };
        let (apis, peers) = (addresses(7400)?, addresses(PEER_PORT)?);
        let (mut links, mut proxies) = (BTreeMap::new(), JoinSet::new());
        match wiring {
            Wiring::Proxies => {
                let all: Vec<usize> = (0..nodes).collect();
                for (from, to) in calls(&all, &all) {
                    links.insert((from, to), Link::open(peers[to], &mut proxies).await?);
                }
            }
            Wiring::Namespaces => namespaces::build(nodes)?,
            Wiring::Names => {}
        }
        Ok(Network {
            wiring,
            apis: apis.into(),
            peers,
            links,
            _proxies: proxies,
        })
    }

    /// Where one node must call to reach another.
    pub fn route(&self, from: usize, to: usize) -> String {
        match self.links.get(&(from, to)) {
            Some((_, proxy)) => proxy.to_string(),
            None if self.wiring == Wiring::Names => {
                let (name, port) = (super::name(to), self.peers[to].port());
                format!("{name}{}:{port}", super::protocol::DOMAIN)
            }
            None => self.peers[to].to_string(),
        }
    }

    pub fn link(&self, from: usize, to: usize) -> &Link {
        &self.links[&(from, to)].0
    }
}

impl Links for Network {
    fn nodes(&self) -> usize {
        self.peers.len()
    }

    fn set(&self, (from, to): (usize, usize), condition: Condition) {
        self.link(from, to).set(condition);
    }

    fn reset(&self, (from, to): (usize, usize)) {
        self.link(from, to).reset();
    }

    fn cut(&self, cut: &[(usize, usize)]) -> Result<()> {
        if self.wiring == Wiring::Namespaces {
            return namespaces::cut(self.peers.len(), cut, PEER_PORT);
        }
        for (ends, (link, _)) in &self.links {
            link.set(Condition {
                holds_requests: cut.contains(ends),
                holds_replies: cut.contains(ends),
                ..Condition::default()
            });
        }
        Ok(())
    }

    fn hits(&self) -> Result<u64> {
        match self.wiring {
            Wiring::Namespaces => namespaces::dropped_packets(self.peers.len()),
            Wiring::Proxies | Wiring::Names => {
                Ok(self.links.values().map(|(link, _)| link.hits()).sum())
            }
        }
    }
}

/// The directed links from some nodes to others.
pub fn calls(from: &[usize], to: &[usize]) -> Vec<(usize, usize)> {
    let pairs = from.iter().flat_map(|&a| to.iter().map(move |&b| (a, b)));
    pairs.filter(|(a, b)| a != b).collect()
}

/// The links in both directions.
pub fn between(left: &[usize], right: &[usize]) -> Vec<(usize, usize)> {
    [calls(left, right), calls(right, left)].concat()
}

/// A loopback address of this process's own, and a port below the ephemeral ones, so that nobody
/// takes it while its node is down.
fn free_address() -> Result<SocketAddr> {
    static NEXT_PORT: AtomicU16 = AtomicU16::new(21_000);
    let host = Ipv4Addr::from_bits(0x7f40_0000 | std::process::id());
    let mut candidates =
        (0..100).map(|_| SocketAddr::from((host, NEXT_PORT.fetch_add(1, Relaxed))));
    // Never listened on: a child that is being started meanwhile could keep a listener alive.
    let is_free = |address: &SocketAddr| {
        tokio::net::TcpSocket::new_v4()
            .is_ok_and(|socket| socket.set_reuseaddr(true).is_ok() && socket.bind(*address).is_ok())
    };
    candidates.find(is_free).context("no loopback port is free")
}
