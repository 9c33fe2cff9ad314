//! Asking every member for what it alone knows: its role, its traffic, its refusals, its clock
//! and, at the leader, the lags.
//!
//! It needs no quorum. A member that does not answer in time is left out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::link::Peer;
use super::message::{Refused, Reply, Request, Sketch};
use super::{Consensus, Core, Status, Unavailable, clock, refusals, status, traffic};
use crate::ledger::{Format, Time};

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

    /// What each member has refused lately. At format 1 a peer may not know the question, so it is
    /// what this node has.
    pub async fn refusals(&self) -> Result<Vec<Refused>, Unavailable> {
        let mut all = refusals::recent();
        if self.ledger().format() > Format::ONE {
            let core = self.core.clone();
            let ask = async move { ask_all(&core, &Request::Refusals).await };
            let replies = self.thread.runtime.spawn(ask).await;
            for (_, reply) in replies.map_err(|_| Unavailable::NoQuorum)? {
                if let Reply::Refusals(theirs) = reply {
                    all.extend(theirs);
                }
            }
        }
        Ok(all)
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
    let replies = ask_all(&core, &Request::Probe).await.into_iter();
    let theirs = replies.filter_map(|(_, reply)| match reply {
        Reply::Probe(health) => Some(health.wall),
        _ => None,
    });
    let mut clocks: Vec<_> = theirs.chain([clock::wall()]).collect();
    clocks.extend(clocks.len().is_multiple_of(2).then_some(cluster));
    clocks.sort();
    clocks[clocks.len() / 2]
}

/// The replies of the other members, by name.
async fn ask_all(core: &Core, request: &Request) -> Vec<(String, Reply)> {
    let ask = |peer: Arc<Peer>| async move {
        let reply = peer.call(request, core.stretch(CALL_TIMEOUT)).await.ok()?;
        Some((peer.name.clone(), reply))
    };
    // A member that is known to be silent would hold up every survey.
    let peers = core.peers.all().into_iter();
    let replies = join_all(peers.filter(|peer| peer.is_reachable()).map(ask)).await;
    replies.into_iter().flatten().collect()
}

async fn survey(core: Arc<Core>) -> Survey {
    let proof = core.replica.proofs.now();
    let at = proof.map_or_else(clock::wall, |now| now.earliest);
    let replies = ask_all(&core, &Request::Survey).await.into_iter();
    let theirs = replies.filter_map(|(name, reply)| match reply {
        Reply::Survey(sketch) => Some((name, sketch)),
        _ => None,
    });
    let own = (core.me.name.clone(), sketch(&core));
    Survey {
        at,
        status: status::of(&core),
        sketches: theirs.chain([own]).collect(),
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
