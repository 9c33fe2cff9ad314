//! The members' wall clocks. Each is one opinion, and none is ever used alone.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::cluster_time::ClockReading;
use crate::consensus::transport::Peers;
use crate::consensus::transport::message::{Reply, Rpc};
use crate::env::clock::{self, Instant, Moment, timeout_at};
use crate::ledger::Time;
use crate::storage::NodeId;

const CLOCKS_AGREE_MS: u64 = 2000;

/// This machine's.
pub fn wall() -> Time {
    Time(clock::wall_ms())
}

/// The clocks of the `voters` that answer within `limit`, and how many make a majority. Once a
/// majority has answered, the rest get only `grace`.
pub async fn read_walls(
    peers: &Peers,
    me: NodeId,
    voters: BTreeSet<NodeId>,
    limit: Duration,
    grace: Duration,
) -> (Vec<ClockReading>, usize) {
    let read = |voter| async move {
        let asked = Moment::now();
        let time = match voter == me {
            true => wall(),
            false => peers.by_node(voter)?.probe(limit).await?.wall,
        };
        let received = Moment::now();
        Some(ClockReading {
            time,
            asked,
            received,
        })
    };
    let majority = voters.len() / 2 + 1;
    let mut calls: FuturesUnordered<_> = voters.into_iter().map(read).collect();
    let mut walls = Vec::new();
    while walls.len() < majority
        && let Some(wall) = calls.next().await
    {
        walls.extend(wall);
    }
    let until = Instant::now() + grace;
    while let Ok(Some(wall)) = timeout_at(until, calls.next()).await {
        walls.extend(wall);
    }
    (walls, majority)
}

/// The time of day. `cluster` time may still be ahead after clocks were put right, and this machine's
/// clock may be the one that is wrong. So if they differ the members are asked, and cluster time only
/// breaks a tie.
pub async fn real_time(peers: &Peers, cluster: Option<Time>, limit: Duration) -> Time {
    let Some(cluster) = cluster.filter(|it| it.0.abs_diff(wall().0) > CLOCKS_AGREE_MS) else {
        return wall();
    };
    let replies = peers.ask_all(&Rpc::Probe, limit).await.into_iter();
    let theirs = replies.filter_map(|(_, reply)| match reply {
        Reply::Probe(health) => Some(health.wall),
        _ => None,
    });
    let mut clocks: Vec<_> = theirs.chain([wall()]).collect();
    clocks.extend(clocks.len().is_multiple_of(2).then_some(cluster));
    clocks.sort();
    clocks[clocks.len() / 2]
}
