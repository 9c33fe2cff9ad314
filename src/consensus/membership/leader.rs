//! The leader's care of the membership: it makes changes, one at a time, and promotes learners.
//!
//! Voters change one at a time, and only if a majority of those that remain answers. A node votes
//! only once it holds a quorum proof, which shows that it is less than a second behind.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use openraft::ChangeMembers;
use tokio::sync::Mutex;

use super::identity::Me;
use crate::consensus::journal::Keeper;
use crate::consensus::raft::{self, Election, Leader, Raft};
use crate::consensus::settings::MAX_MEMBERS;
use crate::consensus::transport::message::{
    Cause, ChangeResult, Objection, Reply, ResolvedChange, Rpc,
};
use crate::consensus::transport::{Peer, Peers};
use crate::consensus::votes::Votes;
use crate::env::clock::{sleep, timeout};
use crate::storage::{Member, NodeId};
use crate::wire::names::is_nowhere;

type Membership = openraft::Membership<NodeId, Member>;

const TEND_EVERY: Duration = Duration::from_millis(100);
const TURN_TIMEOUT: Duration = Duration::from_secs(1);
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
const COMMIT_TIMEOUT: Duration = Duration::from_secs(3);
/// A node that is told to leave finishes its requests and hands back its shares within this.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(5);
const LEAVE_POLL: Duration = Duration::from_millis(10);
/// A new member fetches a short journal within this.
const FETCH_TIMEOUT: Duration = Duration::from_secs(3);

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

pub struct Coordinator {
    pub me: Arc<Me>,
    pub raft: Raft,
    pub votes: Votes,
    pub peers: Arc<Peers>,
    pub leader: Arc<Leader>,
    pub election: Arc<Election>,
    pub keeper: Arc<Keeper>,
    /// Held while the membership is changed.
    pub turn: Arc<Mutex<()>>,
}

impl Coordinator {
    /// `None` if the change should be tried again, at whoever leads by then.
    pub async fn run(self: &Arc<Self>, change: ResolvedChange) -> Option<ChangeResult> {
        self.votes.own()?;
        let turn = timeout(TURN_TIMEOUT, self.turn.clone().lock_owned())
            .await
            .ok()?;
        // In a task of its own, so that a caller who hangs up leaves no change half made.
        let coordinator = self.clone();
        let run = tokio::spawn(async move { (coordinator.carry_out(change).await, drop(turn)).0 });
        match run.await.ok()? {
            Ok(changed) => Some(Ok(changed)),
            Err(Setback::Objection(objection)) => Some(Err(objection)),
            Err(Setback::Later) => None,
        }
    }

    async fn carry_out(&self, change: ResolvedChange) -> Result<bool, Setback> {
        let membership = self.settled().await?;
        let gone = || Cause::UnknownMember.because("that node is no longer a member".into());
        match change {
            ResolvedChange::Add {
                name,
                address,
                may_replace,
            } => self.add(&membership, name, address, may_replace).await,
            ResolvedChange::Remove(node) => self.remove(&membership, node).await,
            ResolvedChange::Move(node, address) => {
                self.relocate(node, membership.get_node(&node).ok_or_else(gone)?, address)
                    .await
            }
            ResolvedChange::LeadTo(node) if node == self.me.node => Ok(false),
            ResolvedChange::LeadTo(node) => self.pass_lead(&membership, Some(node)).await,
            ResolvedChange::LeadAwayFrom(node) if node != self.me.node => Ok(false),
            ResolvedChange::LeadAwayFrom(_) => self.pass_lead(&membership, None).await,
            // A leader whose membership is no later than the asker's is an old copy, and no judge.
            ResolvedChange::Find(_, since) if self.me.members_index() <= since => Ok(false),
            ResolvedChange::Find(node, _) => {
                Ok(membership.get_node(&node).map(|_| false).ok_or_else(gone)?)
            }
        }
    }

    /// The membership, if this node leads and no change is under way.
    async fn settled(&self) -> Result<Membership, Setback> {
        let Reply::Proof { .. } = self.leader.prove().await else {
            return Err(Setback::Later);
        };
        let read = self.raft.with_raft_state(|state| {
            let state = &state.membership_state;
            let is_committed = state.committed().log_id() == state.effective().log_id();
            is_committed.then(|| state.effective().membership().clone())
        });
        let membership = timeout(COMMIT_TIMEOUT, read)
            .await
            .ok()
            .and_then(Result::ok)
            .flatten();
        let membership = membership.filter(|membership| membership.get_joint_config().len() == 1);
        membership.ok_or(Setback::Later)
    }

    pub async fn is_settled(&self) -> bool {
        self.settled().await.is_ok()
    }

    /// A node that stops being a voter stays as a learner.
    async fn commit(&self, change: ChangeMembers<NodeId, Member>) -> Result<bool, Setback> {
        match timeout(COMMIT_TIMEOUT, self.raft.change_membership(change, true)).await {
            Ok(Ok(_)) => Ok(true),
            _ => Err(Setback::Later),
        }
    }

    async fn add(
        &self,
        membership: &Membership,
        name: String,
        address: Option<String>,
        may_replace: bool,
    ) -> Result<bool, Setback> {
        let old = membership.nodes().find(|(_, member)| member.name == name);
        if old.is_some_and(|(_, old)| old.is_leaving) {
            return Err(Setback::Later);
        }
        let member = match (address, old) {
            (Some(address), _) if self.me.settings.listed(&name) != Some(&address) => Member {
                name: name.clone(),
                address,
                ..Member::default()
            },
            (None, Some((_, old))) => old.clone(),
            _ if self.me.settings.listed(&name).is_some() => self.me.settings.member(&name),
            _ if may_replace => return Err(self.me.unknown_member(&name).into()),
            _ => {
                let message =
                    format!("{name} is not in --peers; give its address as {name}=HOST:PORT");
                return Err(Cause::Unsuitable.because(message).into());
            }
        };
        let node = self.interview(membership, &member).await?;
        match old {
            Some((old, _)) if *old == node && membership.get_node(old) == Some(&member) => {
                return Ok(false);
            }
            Some((old, _)) if *old == node => {
                return self
                    .commit(ChangeMembers::SetNodes([(node, member)].into()))
                    .await;
            }
            Some((old, _)) if may_replace => drop(self.remove(membership, *old).await?),
            Some(_) => {
                let message = format!(
                    "a member with another data directory is named {name}. If that directory is lost, \
                 run `quorate member replace {name} {}`; otherwise choose another --node",
                    member.address
                );
                return Err(Cause::NameTaken.because(message).into());
            }
            None if membership.nodes().count() >= MAX_MEMBERS => {
                let message = format!("a cluster has at most {MAX_MEMBERS} members");
                return Err(Cause::Unsuitable.because(message).into());
            }
            None => {}
        }
        let address = member.address.clone();
        self.commit(ChangeMembers::AddNodes([(node, member)].into()))
            .await?;
        tracing::info!(target: "audit", member = name, address, "added as a learner");
        Ok(true)
    }

    /// The id of the node at `member`'s address, if it is a member already or could become one.
    async fn interview(
        &self,
        membership: &Membership,
        member: &Member,
    ) -> Result<NodeId, Objection> {
        let (name, addresses) = (&member.name, self.peers.addresses(member));
        let address = addresses[0].clone();
        let greeted = Peer::new(self.me.clone(), name, None, addresses)
            .greet()
            .await;
        let (_, hello) = greeted.map_err(|error| {
            Cause::NodeUnreachable.because(format!(
            "the leader cannot work with {name} at {address}: {error}. The node must be running, \
             on an empty data directory and with --join or --peers"
        ))
        })?;
        if let Err(why) = self.me.check_build(&hello) {
            return Err(Cause::Unsuitable.because(format!("{name} at {address} is too old: {why}")));
        }
        let active = self.me.format();
        if let Some(hold) = hello.hold_format().filter(|hold| *hold < active) {
            return Err(Cause::Unsuitable.because(format!(
                "{name} at {address} has --hold-format {hold}, but the cluster has moved to format \
             {active} and cannot go back. Start it without that flag"
            )));
        }
        let is_ours = |it: &crate::storage::Cluster| Some(it) == self.me.cluster.get();
        let is_newcomer = hello.is_new && hello.cluster.as_ref().is_none_or(is_ours);
        if !is_newcomer && membership.get_node(&hello.node).is_none() {
            return Err(Cause::Unsuitable.because(format!(
            "{name} at {address} has the data of another cluster, or of a removed member. Start it \
             on an empty directory, with --join or --peers"
        )));
        }
        if let Some(Member { name, address, .. }) = membership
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

    async fn relocate(&self, node: NodeId, old: &Member, address: String) -> Result<bool, Setback> {
        if old.address == address {
            return Ok(false);
        }
        let member = Member {
            address: address.clone(),
            is_listed: false,
            ..old.clone()
        };
        if node != self.me.node {
            let there = Peer::new(
                self.me.clone(),
                &old.name,
                Some(node),
                vec![address.clone()],
            );
            there.greet().await.map_err(|_| Setback::Later)?;
        }
        self.commit(ChangeMembers::SetNodes([(node, member)].into()))
            .await?;
        tracing::info!(target: "audit", member = old.name, address, "moved");
        Ok(true)
    }

    async fn remove(&self, membership: &Membership, node: NodeId) -> Result<bool, Setback> {
        let Some(member) = membership.get_node(&node) else {
            return Ok(false);
        };
        let mut voters: BTreeSet<_> = membership.voter_ids().collect();
        if voters.remove(&node) {
            self.check_quorum(&voters).await?;
        }
        if !member.is_leaving && self.me.format().meters() {
            self.check_journal(node, &voters).await?;
        }
        // Even one that no longer votes may have been elected, before its removal was committed.
        if node == self.me.node {
            return self.pass_lead(membership, None).await;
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
            self.commit(ChangeMembers::Batch(steps)).await?;
        }
        // As a learner it still gets the log, so its callers see a clean stop and no share is lost.
        if let Some((peer, vote)) = self.peers.by_node(node).zip(self.votes.own())
            && let Ok(Reply::Done) = peer.call(&Rpc::Leave(vote), PROBE_TIMEOUT).await
        {
            let gone = async {
                while peer.probe(PROBE_TIMEOUT).await.is_some() {
                    sleep(LEAVE_POLL).await;
                }
            };
            timeout(LEAVE_TIMEOUT, gone).await.ok();
        }
        self.commit(ChangeMembers::RemoveNodes([node].into()))
            .await?;
        tracing::info!(target: "audit", member = member.name, "removed");
        Ok(true)
    }

    async fn lack(&self, node: NodeId) -> Option<u64> {
        if node == self.me.node {
            return self.keeper.lack().await;
        }
        let peer = self.peers.by_node(node).filter(|it| it.is_reachable())?;
        match peer.call(&Rpc::Lack, PROBE_TIMEOUT).await {
            Ok(Reply::Lack(bytes)) => Some(bytes),
            _ => None,
        }
    }

    /// A member must not take the last copy of any charges with it. One that is down has none to give.
    async fn check_journal(
        &self,
        leaver: NodeId,
        voters: &BTreeSet<NodeId>,
    ) -> Result<(), Objection> {
        let Some(own) = self.lack(leaver).await else {
            return Ok(());
        };
        let has_heir = async || {
            let lacks = join_all(voters.iter().map(|it| self.lack(*it))).await;
            lacks.into_iter().flatten().any(|lack| lack <= own)
        };
        let fetched = async {
            while !has_heir().await {
                sleep(TEND_EVERY).await;
            }
        };
        timeout(FETCH_TIMEOUT, fetched).await.map_err(|_| {
            let message = "no other voter has all the charges that this member has; they are \
                           still fetching the journal, so try again later";
            Cause::Unsuitable.because(message.to_owned())
        })
    }

    async fn is_fit(&self, node: NodeId) -> bool {
        let health = match self.peers.by_node(node) {
            Some(peer) => peer.probe(PROBE_TIMEOUT).await,
            None => (node == self.me.node).then(|| self.election.health()),
        };
        health.is_some_and(|health| health.wants_lead && health.has_proof)
    }

    async fn fit_among(&self, nodes: impl Iterator<Item = NodeId>) -> BTreeSet<NodeId> {
        let probes = nodes.map(|node| async move { self.is_fit(node).await.then_some(node) });
        join_all(probes).await.into_iter().flatten().collect()
    }

    async fn check_quorum(&self, voters: &BTreeSet<NodeId>) -> Result<(), Objection> {
        let fit = self.fit_among(voters.iter().copied()).await;
        if fit.len() > voters.len() / 2 {
            return Ok(());
        }
        let unfit = voters
            .difference(&fit)
            .filter_map(|node| self.me.name_of(*node));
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

    /// Never succeeds here: the next leader finds the change done.
    async fn pass_lead(
        &self,
        membership: &Membership,
        heir: Option<NodeId>,
    ) -> Result<bool, Setback> {
        let is_heir =
            |node: &NodeId| *node != self.me.node && heir.is_none_or(|heir| heir == *node);
        let heirs = self.fit_among(membership.voter_ids().filter(is_heir)).await;
        if heirs.is_empty() {
            let message = match heir.and_then(|heir| self.me.name_of(heir)) {
                Some(name) => {
                    format!("{name} cannot lead: it is not a voter that is up and caught up")
                }
                None => "no other voter is up and caught up".to_owned(),
            };
            return Err(Cause::Unsuitable.because(message).into());
        }
        self.election.pass_lead(heirs, None).await;
        Err(Setback::Later)
    }

    /// Finishes a change that a leader left half made, and promotes the learners that have caught up.
    pub async fn tend(self: Arc<Self>) {
        loop {
            sleep(TEND_EVERY).await;
            let membership = raft::membership(&self.raft);
            if self.votes.own().is_none() {
                continue;
            }
            // This build changes one voter at a time, in one entry. A leader of 0.1.0 takes two.
            if membership.get_joint_config().len() > 1 {
                let _turn = self.turn.lock().await;
                self.commit(ChangeMembers::AddVoterIds([].into()))
                    .await
                    .ok();
            }
            for (node, _) in membership.nodes().filter(|(_, member)| member.is_leaving) {
                self.run(ResolvedChange::Remove(*node)).await;
            }
            for learner in self.fit_among(membership.non_write_voter_ids()).await {
                let _turn = self.turn.lock().await;
                self.promote(learner).await.ok();
            }
        }
    }

    async fn promote(&self, node: NodeId) -> Result<(), Setback> {
        let membership = self.settled().await?;
        let is_staying = membership.get_node(&node).is_some_and(|it| !it.is_leaving);
        if is_staying
            && membership
                .non_write_voter_ids()
                .any(|learner| learner == node)
        {
            self.check_quorum(&membership.voter_ids().chain([node]).collect())
                .await?;
            self.commit(ChangeMembers::AddVoterIds([node].into()))
                .await?;
            tracing::info!(target: "audit", member = self.me.name_of(node), "promoted to voter");
        }
        Ok(())
    }
}
