//! The leader's care of the membership: it runs errands, one at a time, and promotes learners.
//!
//! Voters change one at a time, and only if a majority of those that remain answers. A node votes
//! only once it holds a quorum proof, which shows that it is less than a second behind.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use openraft::{ChangeMembers, Membership};
use tokio::time::{sleep, timeout};

use super::errand::unknown_member;
use super::link::Peer;
use super::message::{Cause, Errand, Health, Objection, Reply, Request, Verdict};
use super::settings::MAX_MEMBERS;
use super::{Core, election, leader};
use crate::storage::{Member, NodeId};
use crate::wire::names::is_nowhere;

type Roster = Membership<NodeId, Member>;

const TEND_EVERY: Duration = Duration::from_millis(100);
const TURN_TIMEOUT: Duration = Duration::from_secs(1);
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
const COMMIT_TIMEOUT: Duration = Duration::from_secs(3);
/// A node that is told to leave finishes its requests and hands back its slices within this.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(5);
const LEAVE_POLL: Duration = Duration::from_millis(10);

enum Setback {
    Objection(Objection),
    /// Not now, or not at this node.
    Later,
}

impl From<Objection> for Setback {
    fn from(objection: Objection) -> Setback {
        Setback::Objection(objection)
    }
}

/// `None` if the errand should be tried again, at whoever leads by then.
pub async fn run(core: &Arc<Core>, errand: Errand) -> Option<Verdict> {
    core.own_ballot()?;
    let turn = timeout(TURN_TIMEOUT, core.steward.clone().lock_owned())
        .await
        .ok()?;
    // In a task of its own, so that a caller who hangs up leaves no change half made.
    let core = core.clone();
    let run = tokio::spawn(async move { (carry_out(&core, errand).await, drop(turn)).0 });
    match run.await.ok()? {
        Ok(changed) => Some(Ok(changed)),
        Err(Setback::Objection(objection)) => Some(Err(objection)),
        Err(Setback::Later) => None,
    }
}

async fn carry_out(core: &Core, errand: Errand) -> Result<bool, Setback> {
    let roster = settled(core).await?;
    let gone = || Cause::UnknownMember.because("that node is no longer a member".into());
    match errand {
        Errand::Add {
            name,
            address,
            may_replace,
        } => add(core, &roster, name, address, may_replace).await,
        Errand::Remove(node) => remove(core, &roster, node).await,
        Errand::Move(node, address) => {
            relocate(
                core,
                node,
                roster.get_node(&node).ok_or_else(gone)?,
                address,
            )
            .await
        }
        Errand::LeadTo(node) if node == core.me.node => Ok(false),
        Errand::LeadTo(node) => pass_lead(core, &roster, Some(node)).await,
        Errand::LeadAwayFrom(node) if node != core.me.node => Ok(false),
        Errand::LeadAwayFrom(_) => pass_lead(core, &roster, None).await,
        // A leader whose membership is no later than the asker's is an old copy, and no judge.
        Errand::Find(_, since) if core.me.members_index() <= since => Ok(false),
        Errand::Find(node, _) => Ok(roster.get_node(&node).map(|_| false).ok_or_else(gone)?),
    }
}

/// The membership, if this node leads and no change is under way.
async fn settled(core: &Core) -> Result<Roster, Setback> {
    let Reply::Proof { .. } = leader::prove(core).await else {
        return Err(Setback::Later);
    };
    let read = core.raft.with_raft_state(|state| {
        let state = &state.membership_state;
        let is_committed = state.committed().log_id() == state.effective().log_id();
        is_committed.then(|| state.effective().membership().clone())
    });
    let roster = timeout(COMMIT_TIMEOUT, read)
        .await
        .ok()
        .and_then(Result::ok)
        .flatten();
    let roster = roster.filter(|roster| roster.get_joint_config().len() == 1);
    roster.ok_or(Setback::Later)
}

pub async fn is_settled(core: &Core) -> bool {
    settled(core).await.is_ok()
}

/// A node that stops being a voter stays as a learner.
async fn commit(core: &Core, change: ChangeMembers<NodeId, Member>) -> Result<bool, Setback> {
    match timeout(COMMIT_TIMEOUT, core.raft.change_membership(change, true)).await {
        Ok(Ok(_)) => Ok(true),
        _ => Err(Setback::Later),
    }
}

async fn add(
    core: &Core,
    roster: &Roster,
    name: String,
    address: Option<String>,
    may_replace: bool,
) -> Result<bool, Setback> {
    let old = roster.nodes().find(|(_, member)| member.name == name);
    if old.is_some_and(|(_, old)| old.is_leaving) {
        return Err(Setback::Later);
    }
    let member = match (address, old) {
        (Some(address), _) if core.me.settings.listed(&name) != Some(&address) => Member {
            name: name.clone(),
            address,
            ..Member::default()
        },
        (None, Some((_, old))) => old.clone(),
        _ if core.me.settings.listed(&name).is_some() => core.me.settings.member(&name),
        _ if may_replace => return Err(unknown_member(core, &name).into()),
        _ => {
            let message = format!("{name} is not in --peers; give its address as {name}=HOST:PORT");
            return Err(Cause::Unsuitable.because(message).into());
        }
    };
    let node = interview(core, roster, &member).await?;
    match old {
        Some((old, _)) if *old == node && roster.get_node(old) == Some(&member) => {
            return Ok(false);
        }
        Some((old, _)) if *old == node => {
            return commit(core, ChangeMembers::SetNodes([(node, member)].into())).await;
        }
        Some((old, _)) if may_replace => drop(remove(core, roster, *old).await?),
        Some(_) => {
            let message = format!(
                "a member with another data directory is named {name}. If that directory is lost, \
                 run `quorate member replace {name} {}`; otherwise choose another --node",
                member.address
            );
            return Err(Cause::NameTaken.because(message).into());
        }
        None if roster.nodes().count() >= MAX_MEMBERS => {
            let message = format!("a cluster has at most {MAX_MEMBERS} members");
            return Err(Cause::Unsuitable.because(message).into());
        }
        None => {}
    }
    let address = member.address.clone();
    commit(core, ChangeMembers::AddNodes([(node, member)].into())).await?;
    tracing::info!(target: "audit", member = name, address, "added as a learner");
    Ok(true)
}

/// The id of the node at `member`'s address, if it is a member already or could become one.
async fn interview(core: &Core, roster: &Roster, member: &Member) -> Result<NodeId, Objection> {
    let (name, addresses) = (&member.name, core.peers.addresses(member));
    let address = addresses[0].clone();
    let greeted = Peer::new(&core.me, name, None, addresses).greet().await;
    let (_, hello) = greeted.map_err(|error| {
        Cause::NodeUnreachable.because(format!(
            "the leader cannot work with {name} at {address}: {error}. The node must be running, \
             on an empty data directory and with --join or --peers"
        ))
    })?;
    if let Err(why) = core.me.check_build(&hello) {
        return Err(Cause::Unsuitable.because(format!("{name} at {address} is too old: {why}")));
    }
    let active = core.replica.format();
    if let Some(hold) = hello.hold_format().filter(|hold| *hold < active) {
        return Err(Cause::Unsuitable.because(format!(
            "{name} at {address} has --hold-format {hold}, but the cluster has moved to format \
             {active} and cannot go back. Start it without that flag"
        )));
    }
    let is_ours = |it: &crate::storage::Cluster| Some(it) == core.me.cluster.get();
    let is_newcomer = hello.is_new && hello.cluster.as_ref().is_none_or(is_ours);
    if !is_newcomer && roster.get_node(&hello.node).is_none() {
        return Err(Cause::Unsuitable.because(format!(
            "{name} at {address} has the data of another cluster, or of a removed member. Start it \
             on an empty directory, with --join or --peers"
        )));
    }
    if let Some(Member { name, address, .. }) = roster
        .nodes()
        .map(|it| it.1)
        .find(|it| is_nowhere(&it.address))
    {
        return Err(Cause::Unsuitable.because(format!(
            "nobody could call {name} at {address}; restart it with --advertise HOST:PORT"
        )));
    }
    Ok(hello.node)
}

async fn relocate(
    core: &Core,
    node: NodeId,
    old: &Member,
    address: String,
) -> Result<bool, Setback> {
    if old.address == address {
        return Ok(false);
    }
    let member = Member {
        address: address.clone(),
        is_listed: false,
        ..old.clone()
    };
    if node != core.me.node {
        let there = Peer::new(&core.me, &old.name, Some(node), vec![address.clone()]);
        there.greet().await.map_err(|_| Setback::Later)?;
    }
    commit(core, ChangeMembers::SetNodes([(node, member)].into())).await?;
    tracing::info!(target: "audit", member = old.name, address, "moved");
    Ok(true)
}

async fn remove(core: &Core, roster: &Roster, node: NodeId) -> Result<bool, Setback> {
    let Some(member) = roster.get_node(&node) else {
        return Ok(false);
    };
    let mut voters: BTreeSet<_> = roster.voter_ids().collect();
    if voters.remove(&node) {
        check_quorum(core, &voters).await?;
        if node == core.me.node {
            return pass_lead(core, roster, None).await;
        }
    }
    if !member.is_leaving {
        let leaving = Member {
            is_leaving: true,
            ..member.clone()
        };
        let steps = vec![
            ChangeMembers::SetNodes([(node, leaving)].into()),
            ChangeMembers::RemoveVoters([node].into()),
        ];
        commit(core, ChangeMembers::Batch(steps)).await?;
    }
    // As a learner it still gets the log, so its callers see a clean stop and no slice is lost.
    if let Some((peer, ballot)) = core.peers.by_node(node).zip(core.own_ballot())
        && let Ok(Reply::Done) = peer.call(&Request::Leave(ballot), PROBE_TIMEOUT).await
    {
        let gone = async {
            while peer.probe(PROBE_TIMEOUT).await.is_some() {
                sleep(LEAVE_POLL).await;
            }
        };
        timeout(LEAVE_TIMEOUT, gone).await.ok();
    }
    commit(core, ChangeMembers::RemoveNodes([node].into())).await?;
    tracing::info!(target: "audit", member = member.name, "removed");
    Ok(true)
}

async fn is_fit(core: &Core, node: NodeId) -> bool {
    let health = match core.peers.by_node(node) {
        Some(peer) => peer.probe(PROBE_TIMEOUT).await,
        None => (node == core.me.node).then(|| election::health(core)),
    };
    matches!(
        health,
        Some(Health {
            wants_lead: true,
            has_proof: true,
            ..
        })
    )
}

async fn fit_among(core: &Core, nodes: impl Iterator<Item = NodeId>) -> BTreeSet<NodeId> {
    let probes = nodes.map(async |node| is_fit(core, node).await.then_some(node));
    join_all(probes).await.into_iter().flatten().collect()
}

async fn check_quorum(core: &Core, voters: &BTreeSet<NodeId>) -> Result<(), Objection> {
    let fit = fit_among(core, voters.iter().copied()).await;
    if fit.len() > voters.len() / 2 {
        return Ok(());
    }
    let unfit = voters
        .difference(&fit)
        .filter_map(|node| core.me.name_of(*node));
    Err(Cause::WouldLoseQuorum.because(match voters.len() {
        0 => "this is the last voter, and a cluster needs one".to_owned(),
        count => format!(
            "that would lose the quorum: only {} of the {count} voters left would be up and caught \
             up. Bring back or remove {} first",
            fit.len(),
            unfit.collect::<Vec<_>>().join(", ")
        ),
    }))
}

/// Never succeeds here: the next leader finds the errand done.
async fn pass_lead(core: &Core, roster: &Roster, heir: Option<NodeId>) -> Result<bool, Setback> {
    let is_heir = |node: &NodeId| *node != core.me.node && heir.is_none_or(|heir| heir == *node);
    let heirs = fit_among(core, roster.voter_ids().filter(is_heir)).await;
    if heirs.is_empty() {
        let message = match heir.and_then(|heir| core.me.name_of(heir)) {
            Some(name) => format!("{name} cannot lead: it is not a voter that is up and caught up"),
            None => "no other voter is up and caught up".to_owned(),
        };
        return Err(Cause::Unsuitable.because(message).into());
    }
    election::pass_lead(core, heirs, None).await;
    Err(Setback::Later)
}

/// Finishes a change that a leader left half made, and promotes the learners that have caught up.
pub async fn tend(core: Arc<Core>) {
    loop {
        sleep(TEND_EVERY).await;
        let roster = core.membership();
        if core.own_ballot().is_none() {
            continue;
        }
        if roster.get_joint_config().len() > 1 {
            let _turn = core.steward.lock().await;
            commit(&core, ChangeMembers::AddVoterIds([].into()))
                .await
                .ok();
        }
        for (node, _) in roster.nodes().filter(|(_, member)| member.is_leaving) {
            run(&core, Errand::Remove(*node)).await;
        }
        for learner in fit_among(&core, roster.non_write_voter_ids()).await {
            let _turn = core.steward.lock().await;
            promote(&core, learner).await.ok();
        }
    }
}

async fn promote(core: &Core, node: NodeId) -> Result<(), Setback> {
    let roster = settled(core).await?;
    let is_staying = roster.get_node(&node).is_some_and(|it| !it.is_leaving);
    if is_staying && roster.non_write_voter_ids().any(|learner| learner == node) {
        check_quorum(core, &roster.voter_ids().chain([node]).collect()).await?;
        commit(core, ChangeMembers::AddVoterIds([node].into())).await?;
        tracing::info!(target: "audit", member = core.me.name_of(node), "promoted to voter");
    }
    Ok(())
}
