//! Changes to the membership, and how one gets from any node to the leader's [`steward`].
//!
//! Every errand may be repeated: it says what should be so, and does nothing if that is so already.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::sleep;

use super::message::{Cause, Errand, Objection, Reply, Request, Verdict};
use super::{Core, Unavailable, steward};
use crate::storage::Standing;

/// A removal takes the longest, since it waits for the node to finish its requests.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const PATIENCE: Duration = Duration::from_secs(15);
const RETRY_AFTER: Duration = Duration::from_millis(50);
/// For what a node asks in the background, and will ask again.
const AROUND_TIMEOUT: Duration = Duration::from_secs(1);

/// What an operator asks for.
#[derive(Debug)]
pub enum Change {
    /// With no address, it is the one that the name has had, or has in `--peers`.
    Add {
        name: String,
        address: Option<String>,
        may_replace: bool,
    },
    Remove(String),
    /// With no name, to any other voter.
    Transfer(Option<String>),
}

pub fn unknown_member(core: &Core, name: &str) -> Objection {
    let mut names: Vec<_> = core.me.members().into_values().map(|it| it.name).collect();
    names.sort();
    let names = names.join(", ");
    Cause::UnknownMember.because(format!("no member is named {name:?}; there are {names}"))
}

/// Returns once this node's own log shows the change.
pub async fn change(core: Arc<Core>, change: Change) -> Result<Verdict, Unavailable> {
    let (proofs, deadline) = (&core.replica.proofs, Instant::now() + PATIENCE);
    proofs.fresh(deadline).await?;
    let errand = match resolve(&core, change) {
        Ok(errand) => errand,
        Err(objection) => return Ok(Err(objection)),
    };
    let insist = async {
        let mut is_repeat = false;
        while Instant::now() < deadline && proofs.now().is_some() {
            if let Some(verdict) = to_leader(&core, errand.clone()).await {
                proofs.fresh(deadline).await.ok();
                return Ok(verdict.map(|changed| changed || is_repeat));
            }
            is_repeat = true;
            sleep(RETRY_AFTER).await;
        }
        Err(Unavailable::Unknown)
    };
    // The leader finishes a removal only when the node has gone, which waits for this answer.
    let is_own_removal = matches!(errand, Errand::Remove(node) if node == core.me.node);
    let mut standing = core.me.standing.subscribe();
    let removed = async { drop(standing.wait_for(|it| *it == Standing::Removed).await) };
    tokio::select! {
        verdict = insist => verdict,
        () = removed, if is_own_removal => Ok(Ok(true)),
    }
}

fn resolve(core: &Core, change: Change) -> Result<Errand, Objection> {
    let find = |name: &str| {
        let membership = core.membership();
        let found = membership.nodes().find(|(_, member)| member.name == name);
        found
            .map(|(node, _)| *node)
            .ok_or_else(|| unknown_member(core, name))
    };
    Ok(match change {
        Change::Add {
            name,
            address,
            may_replace,
        } => Errand::Add {
            name,
            address,
            may_replace,
        },
        Change::Remove(name) => Errand::Remove(find(&name)?),
        Change::Transfer(Some(name)) => Errand::LeadTo(find(&name)?),
        Change::Transfer(None) => {
            Errand::LeadAwayFrom(core.store.vote().map_or(core.me.node, |vote| vote.node))
        }
    })
}

/// `None` if no leader gave a verdict. The errand may have been run all the same.
pub async fn to_leader(core: &Arc<Core>, errand: Errand) -> Option<Verdict> {
    let leader = core.store.vote().filter(|vote| vote.elected)?.node;
    if leader == core.me.node {
        return steward::run(core, errand).await;
    }
    let is_passed_on = true;
    let request = Request::Errand {
        errand,
        is_passed_on,
    };
    let peer = core.peers.by_node(leader)?;
    verdict(peer.call(&request, CALL_TIMEOUT).await.ok()?)
}

/// For a node that may not know the leader: has every peer pass the errand on.
pub async fn ask_around(core: &Arc<Core>, errand: Errand) -> Option<Verdict> {
    if core.own_ballot().is_some() && core.replica.proofs.now().is_some() {
        return steward::run(core, errand).await;
    }
    let is_passed_on = false;
    let request = Request::Errand {
        errand,
        is_passed_on,
    };
    let peers = [core.peers.all(), core.peers.contacts.clone()].concat();
    let calls = peers.iter().map(|peer| peer.call(&request, AROUND_TIMEOUT));
    let mut calls: FuturesUnordered<_> = calls.collect();
    while let Some(reply) = calls.next().await {
        if let Some(verdict) = reply.ok().and_then(verdict) {
            return Some(verdict);
        }
    }
    None
}

fn verdict(reply: Reply) -> Option<Verdict> {
    match reply {
        Reply::Errand(verdict) => Some(verdict),
        _ => None,
    }
}
