//! How a node gets into a cluster, and finds out that it is no longer in it.
//!
//! A cluster forms once: the member whose name sorts first waits until every member says that it has
//! none, then stores a random cluster id with all their node ids. The others take that record from
//! any peer that names them in it, so a crash at any step loses nothing. Any later node waits until
//! a leader has put it in the log, and calls it by its id.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::change::{CALL_TIMEOUT, Changes};
use super::identity::{Me, replacement};
use crate::consensus::raft::{Raft, Replica};
use crate::consensus::settings::MAX_MEMBERS;
use crate::consensus::transport::message::{Cause, Hello, Reply, ResolvedChange, Rpc};
use crate::consensus::transport::{Peer, Peers, mismatch};
use crate::env::clock::{sleep, timeout};
use crate::env::random;
use crate::storage::{Cluster, Member, MemberState};
use crate::wire::names::is_nowhere;

const FORMING_POLL: Duration = Duration::from_millis(50);
const FORMED_POLL: Duration = Duration::from_millis(500);
/// Several of a leader's attempts to reach a member.
const LISTEN_FIRST: Duration = Duration::from_millis(300);

/// Tells the operator what to do, once.
#[derive(Default)]
pub struct Advice(VecDeque<String>);

impl Advice {
    fn give(&mut self, advice: String) {
        if !self.0.contains(&advice) {
            tracing::warn!("{advice}");
            self.0.truncate(MAX_MEMBERS);
            self.0.push_front(advice);
        }
    }
}

fn outside(me: &Me, cluster: u64, has_namesake: bool) -> String {
    me.is_outside.store(true, Ordering::Relaxed);
    let (name, address) = (&me.name, me.settings.address(&me.name));
    let remedy = match has_namesake {
        true => format!(
            "The member {name} has lost its data, and cannot vote without it. Put its directory \
             back, or run `quorate member replace {name}`. If most members have lost theirs, see \
             `quorate recover --help`"
        ),
        false => format!("To let it in, run `quorate member add {name}={address}`"),
    };
    format!(
        "the data directory {} is empty, but cluster {cluster:016x} has already formed, so this node \
         waits and decides nothing. {remedy}",
        me.directory.path().display(),
    )
}

/// Greets a peer while forming, and tells the operator what holds the cluster up.
async fn greet(peer: &Peer, names: &[String]) -> Option<Hello> {
    let greeted = peer.greet().await;
    match &greeted {
        Ok((_, hello)) if hello.cluster.is_none() && hello.members != names => {
            let cause = format!("its --peers names {:?}, and ours {names:?}", hello.members);
            peer.note(Some(&mismatch(cause)));
        }
        other => peer.note(other.as_ref().err()),
    }
    greeted.ok().map(|(_, hello)| hello)
}

/// A cluster of one that meets another would serve beside it with counts of its own. But one that
/// was restored is meant to outlast the remains of the old, as long as they have no quorum.
fn must_yield(me: &Me, other_is_serving: bool) -> bool {
    other_is_serving || me.cluster.get().is_some_and(|ours| !ours.is_restored)
}

/// Another cluster has a member of this name at this address.
fn check_claims(me: &Me, advice: &mut Advice) -> Result<(), String> {
    let Some(((theirs, is_serving), ours)) = me.claimant.lock().take().zip(me.cluster.get()) else {
        return Ok(());
    };
    // Its own cluster was looking for the member that it has since replaced.
    if theirs == ours.id {
        return Ok(());
    }
    let claim = format!(
        "cluster {theirs:016x} looks for its member {} here, but the data directory {} belongs to \
         cluster {:016x}. Stop the nodes of the first or, to be their member, {}",
        me.name,
        me.directory.path().display(),
        ours.id,
        replacement(&me.name),
    );
    if me.is_alone() && must_yield(me, is_serving) {
        return Err(claim);
    }
    advice.give(claim);
    Ok(())
}

pub struct Bootstrap {
    pub me: Arc<Me>,
    pub raft: Raft,
    pub peers: Arc<Peers>,
    pub replica: Arc<Replica>,
    pub changes: Arc<Changes>,
}

impl Bootstrap {
    /// Returns only with the reason why this node does not belong where it was started.
    pub async fn run(&self) -> String {
        let me = &self.me;
        let mut advice = Advice::default();
        // The first node of a cluster that grew has no flag that says so. If its disk was lost, only
        // the others' calls can keep it from starting over.
        if me.cluster.get().is_none()
            && self.peers.contacts.is_empty()
            && me.settings.peer_listen.is_some()
        {
            sleep(me.settings.timeouts().stretch(LISTEN_FIRST)).await;
        }
        while me.cluster.get().is_none() {
            let claimant = *me.claimant.lock();
            match claimant {
                _ if !me.settings.join.is_empty() => self.ask_to_join(&mut advice).await,
                Some((cluster, _)) => advice.give(outside(me, cluster, true)),
                None => self.try_to_form(&mut advice).await,
            }
            if me.cluster.get().is_none() {
                let is_outside = me.is_outside.load(Ordering::Relaxed);
                sleep(if is_outside {
                    FORMED_POLL
                } else {
                    FORMING_POLL
                })
                .await;
            }
        }
        self.initialize().await;
        loop {
            if let Err(reason) = check_claims(me, &mut advice) {
                return reason;
            }
            let has_proof = self.replica.proofs.now().is_some();
            if (!has_proof || me.is_alone())
                && let Err(reason) = self.check_surroundings(&mut advice).await
            {
                return reason;
            }
            let is_named = self.replica.membership.lock().1.has(me.node);
            match me.state() {
                MemberState::New if is_named => me.become_a(MemberState::Member).await,
                // The entry that added this node may have been lost with its leader.
                MemberState::New => self.ask_to_join(&mut advice).await,
                MemberState::Member if !has_proof => self.check_membership().await,
                _ => {}
            }
            self.announce_address().await;
            sleep(if me.state() == MemberState::New {
                FORMING_POLL
            } else {
                FORMED_POLL
            })
            .await;
        }
    }

    async fn try_to_form(&self, advice: &mut Advice) {
        let me = &self.me;
        let names = me.settings.founders(&me.name);
        let mut founders = BTreeMap::from([(me.name.clone(), me.node)]);
        let contacts = self.peers.contacts.iter();
        let mut hellos: FuturesUnordered<_> = contacts.map(|peer| greet(peer, &names)).collect();
        while let Some(hello) = hellos.next().await {
            let Some(hello) = hello else { continue };
            me.learn(&hello).await;
            match &hello.cluster {
                _ if me.cluster.get().is_some() => return,
                Some(cluster) => {
                    return advice.give(outside(me, cluster.id, hello.members.contains(&me.name)));
                }
                None if hello.members == names => drop(founders.insert(hello.name, hello.node)),
                None => {}
            }
        }
        if names.first() == Some(&me.name) && founders.len() == names.len() {
            let id = random::draw();
            me.enter(Cluster {
                id,
                founders,
                is_restored: false,
            })
            .await;
        }
    }

    /// Writes the first entry of the log. Raft refuses that on every start but the first.
    async fn initialize(&self) {
        let me = &self.me;
        let founders = me.cluster.get().map(|cluster| &cluster.founders);
        if let Some(founders) = founders.filter(|all| all.values().next() == Some(&me.node)) {
            let member = |(name, node): (&String, &_)| (*node, me.settings.member(name));
            let voters: BTreeMap<_, Member> = founders.iter().map(member).collect();
            self.raft.initialize(voters).await.ok();
        }
    }

    async fn ask_to_join(&self, advice: &mut Advice) {
        let me = &self.me;
        let rpc = Rpc::Change {
            change: ResolvedChange::Add {
                name: me.name.clone(),
                address: Some(me.settings.address(&me.name)),
                may_replace: false,
            },
            is_passed_on: false,
        };
        for contact in self.peers.contacts.iter().filter(|it| it.name.is_empty()) {
            me.is_outside.store(true, Ordering::Relaxed);
            let ask = async { contact.greet().await?.0.call(&rpc).await };
            let reply = timeout(CALL_TIMEOUT, ask).await;
            let reply = reply.unwrap_or_else(|late| Err(late.into()));
            contact.note(reply.as_ref().err());
            match reply {
                Ok(Reply::Changed(Ok(_))) => return sleep(FORMED_POLL).await,
                Ok(Reply::Changed(Err(objection))) => {
                    return advice.give(format!(
                        "this node cannot join, and decides nothing: {objection}"
                    ));
                }
                _ => {}
            }
        }
    }

    /// A node that was removed while it was away hears of that from nobody unless it asks.
    async fn check_membership(&self) {
        let since = {
            let (index, membership) = &*self.replica.membership.lock();
            // If it has applied its own removal, no later membership need ever come.
            index.saturating_sub(u64::from(!membership.has(self.me.node)))
        };
        let answer = self
            .changes
            .ask_around(ResolvedChange::Find(self.me.node, since))
            .await;
        if matches!(answer, Some(Err(objection)) if objection.cause == Cause::UnknownMember) {
            self.me.become_a(MemberState::Removed).await;
        }
    }

    /// Has the log say where this node is now, unless everyone's `--peers` does.
    async fn announce_address(&self) {
        let me = &self.me;
        if let Some(member) = me.members().get(&me.node)
            && let Some(address) = me.settings.given_address(&me.name)
            && member.address != address
            && !is_nowhere(&address)
            && (!member.is_listed || me.settings.peers.is_empty())
        {
            self.changes
                .ask_around(ResolvedChange::Move(me.node, address))
                .await;
        }
    }

    /// One stranger among the peers is that node's mistake, and a majority of them is this node's.
    pub async fn check_surroundings(&self, advice: &mut Advice) -> Result<(), String> {
        let me = &self.me;
        let ours = me.cluster.get().map_or(0, |cluster| cluster.id);
        let tolerated = me.settings.peers.len().max(me.members().len()).max(2) / 2;
        let mut strangers = BTreeMap::<u64, usize>::new();
        let contacts = self.peers.contacts.iter();
        let mut hellos: FuturesUnordered<_> = contacts.map(|peer| peer.greet()).collect();
        while let Some(greeted) = hellos.next().await {
            let Ok((
                _,
                Hello {
                    name,
                    cluster: Some(Cluster { id: theirs, .. }),
                    has_proof,
                    ..
                },
            )) = greeted
            else {
                continue;
            };
            if theirs == ours {
                continue;
            }
            let count = strangers.entry(theirs).or_default();
            *count += 1;
            let complaint = format!(
                "the data directory {} belongs to cluster {ours:016x}, but {name}, which --peers or \
             --join names, is in another cluster, {theirs:016x}. Check those flags and --data-dir. \
             If that is the right cluster, {}",
                me.directory.path().display(),
                replacement(&me.name),
            );
            match me.is_alone() {
                true if must_yield(me, has_proof) => return Err(complaint),
                false if *count > tolerated => return Err(complaint),
                false if has_proof => advice.give(complaint),
                _ => {}
            }
        }
        Ok(())
    }
}
