//! Asking every member for what it alone knows: its role, its traffic, its clock and, at the leader,
//! the lags.
//!
//! It needs no quorum. A member that does not answer in time is left out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::link::Peer;
use super::message::{Reply, Request, Sketch};
use super::{Consensus, Core, Status, Unavailable, clock, status, traffic};
use crate::ledger::Time;

const CALL_TIMEOUT: Duration = Duration::from_millis(300);
const CLOCKS_AGREE_MS: u64 = 2000;

pub struct Survey {
    /// When it began, in cluster time or, without a quorum, by this machine's clock.
    pub at: Time,
    /// As this node sees the cluster.
    pub status: Status,
    /// By name, this node's too.
    pub sketches: BTreeMap<String, Sketch>,
}

impl Survey {
    /// The leader that has a quorum. A deposed one may take a second to learn that it has none.
    pub fn leader(&self) -> Option<(&String, &Sketch)> {
        let sketches = self.sketches.iter();
        let leaders = sketches.filter(|(_, it)| it.role == "leader" && it.has_proof);
        leaders.max_by_key(|(_, it)| it.term)
    }
}

impl Consensus {
    pub async fn survey(&self) -> Result<Survey, Unavailable> {
        let survey = self.thread.runtime.spawn(survey(self.core.clone())).await;
        survey.map_err(|_| Unavailable::NoQuorum)
    }

    /// The time of day, for someone outside who compares it with a clock of their own.
    pub async fn real_time(&self) -> Time {
        let own = clock::wall();
        match self.proof().map(|now| now.earliest) {
            Some(cluster) if cluster.0.abs_diff(own.0) > CLOCKS_AGREE_MS => {
                let middle = middle_clock(self.core.clone(), cluster);
                self.thread.runtime.spawn(middle).await.unwrap_or(own)
            }
            _ => own,
        }
    }
}

/// Cluster time may still be ahead after clocks were put right, and this machine's clock may be the
/// one that is wrong. So the members are asked, and cluster time only breaks a tie.
async fn middle_clock(core: Arc<Core>, cluster: Time) -> Time {
    let peers = core.peers.all();
    let reachable = peers.iter().filter(|peer| peer.is_reachable());
    let answers = join_all(reachable.map(|peer| peer.probe(core.stretch(CALL_TIMEOUT)))).await;
    let theirs = answers.into_iter().flatten().map(|health| health.wall);
    let mut clocks: Vec<_> = theirs.chain([clock::wall()]).collect();
    clocks.extend(clocks.len().is_multiple_of(2).then_some(cluster));
    clocks.sort();
    clocks[clocks.len() / 2]
}

async fn survey(core: Arc<Core>) -> Survey {
    let proof = core.replica.proofs.now();
    let at = proof.map_or_else(clock::wall, |now| now.earliest);
    let patience = core.stretch(CALL_TIMEOUT);
    let ask = |peer: Arc<Peer>| async move {
        match peer.call(&Request::Survey, patience).await.ok()? {
            Reply::Survey(sketch) => Some((peer.name.clone(), sketch)),
            _ => None,
        }
    };
    // A member that is known to be silent would hold up every survey.
    let peers = core.peers.all().into_iter();
    let answers = join_all(peers.filter(|peer| peer.is_reachable()).map(ask)).await;
    let own = (core.me.name.clone(), sketch(&core));
    Survey {
        at,
        status: status::of(&core),
        sketches: answers.into_iter().flatten().chain([own]).collect(),
    }
}

pub(super) fn sketch(core: &Core) -> Sketch {
    let status = status::of(core);
    let members = status.members.into_iter();
    Sketch {
        role: status.role.to_owned(),
        has_proof: core.replica.proofs.now().is_some(),
        term: status.term,
        applied_index: status.applied_index,
        lags: members.filter_map(|it| Some((it.name, it.lag?))).collect(),
        traffic: traffic::by_second(),
    }
}
