//! Answering peers. Until a caller has shown that it is of this cluster, it can only ask to join.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

use super::journal::Keeper;
use super::membership::{Changes, Me};
use super::proposal::Inbox;
use super::raft::{self, Election, Inbound, Leader, LostEntries, Raft};
use super::status::Observer;
use super::transport::message::{Hello, Reply, ResolvedChange, Rpc};
use super::transport::{Connection, Local, Peers, mismatch};
use super::votes::Votes;
use crate::env::clock::{sleep, timeout};
use crate::env::net::{Listener, Stream};
use crate::ledger::Format;
use crate::storage::MemberState;

const MAX_CONNECTIONS: usize = 512;
/// One more displaces the oldest, so that strangers who say nothing cannot keep a member waiting.
const MAX_HANDSHAKES: usize = 256;
/// Also the time that the largest frame gets to arrive.
const IDLE_TIMEOUT: Duration = Duration::from_secs(90);

fn is_application(rpc: &Rpc, hello: &Hello) -> bool {
    matches!(rpc, Rpc::Change { change: ResolvedChange::Add { name, may_replace: false, .. }, .. } if *name == hello.name)
}

pub struct Server {
    pub me: Arc<Me>,
    pub raft: Raft,
    pub votes: Votes,
    pub peers: Arc<Peers>,
    pub leader: Arc<Leader>,
    pub election: Arc<Election>,
    pub inbox: Arc<Inbox>,
    pub inbound: Arc<Inbound>,
    pub changes: Arc<Changes>,
    pub observer: Arc<Observer>,
    pub keeper: Arc<Keeper>,
}

impl Server {
    pub async fn serve(self: Arc<Self>, mut listener: Listener) {
        let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        let mut handshakes = VecDeque::<JoinHandle<()>>::new();
        loop {
            let Ok((stream, from)) = listener.accept().await else {
                // Out of file descriptors, most likely. Trying again at once would spin.
                sleep(Duration::from_millis(50)).await;
                continue;
            };
            handshakes.retain(|handshake| !handshake.is_finished());
            if handshakes.len() >= MAX_HANDSHAKES {
                handshakes.pop_front().iter().for_each(JoinHandle::abort);
            }
            let (server, room) = (self.clone(), room.clone());
            handshakes.push_back(tokio::spawn(async move {
                let log =
                    move |error| tracing::debug!("the peer connection from {from} ended: {error}");
                let (connection, hello) = match server.welcome(stream).await {
                    Ok(welcomed) => welcomed,
                    Err(error) => return log(error),
                };
                if let Ok(place) = room.try_acquire_owned() {
                    tokio::spawn(async move {
                        server.converse(connection, hello).await.unwrap_or_else(log);
                        drop(place);
                    });
                }
            }));
            // A flood of connections must not hold up the heartbeats on this thread.
            tokio::task::yield_now().await;
        }
    }

    async fn welcome(&self, stream: Box<dyn Stream>) -> io::Result<(Connection, Hello)> {
        let (me, active) = (self.me.clone(), self.me.format());
        // Even a node of another cluster gets a hello, to tell its operator what is wrong.
        let answer = move |hello: Hello| async move {
            me.clone().heed(&hello);
            me.learn(&hello).await;
            let is_member = me.members().contains_key(&hello.node);
            // An applicant that is too old gets the reason with the answer to its application.
            let format = if hello.is_application() {
                Format::ONE
            } else {
                active
            };
            (
                me.hello(&hello.name, is_member.then_some(hello.node)),
                format,
            )
        };
        // In a task of its own, so that a displaced handshake leaves no write half made.
        let answer = move |hello| async move { tokio::spawn(answer(hello)).await.ok() };
        Connection::accept(&self.me.settings.credentials, stream, answer).await
    }

    async fn converse(&self, mut connection: Connection, hello: Hello) -> io::Result<()> {
        let is_applicant = hello.is_application();
        if !is_applicant {
            self.me.admit(&hello).map_err(mismatch)?;
            connection.trust();
        }
        if let Some(peer) = self.peers.by_node(hello.node) {
            peer.has_called(&hello);
        }

        loop {
            let rpc = timeout(IDLE_TIMEOUT, connection.receive()).await??;
            if self.me.is_retired() || is_applicant && !is_application(&rpc, &hello) {
                return Err(mismatch("one of the two is no member".into()));
            }
            let reply = tokio::select! {
                biased;
                reply = self.answer(rpc) => reply.unwrap_or(Reply::Declined),
                // A caller that waits sends nothing, so this one has given up.
                _ = connection.receive::<Rpc>() => return Ok(()),
            };
            connection.send(&reply).await?;
        }
    }

    /// `None` is sent as `Declined`.
    async fn answer(&self, rpc: Rpc) -> Option<Reply> {
        let (raft, votes, inbox) = (&self.raft, &self.votes, &self.inbox);
        match rpc {
            Rpc::Append(append) => {
                self.election.heard_from(append.vote);
                let appended = raft::append_entries(raft, votes, append).await?;
                appended.map_err(|LostEntries| self.me.retire()).ok()
            }
            Rpc::PreVote(asked) => raft::request_vote(raft, votes, asked, true).await,
            Rpc::Vote(asked) => raft::request_vote(raft, votes, asked, false).await,
            Rpc::Transfer { from, heir, last } => raft::transfer_lead(raft, from, heir, last).await,
            Rpc::Snapshot { transfer, step } => Some(self.inbound.receive(transfer, step).await),
            Rpc::ProposeV1(proposal) => inbox
                .offer(Arc::new(proposal.into()))
                .then_some(Reply::Done),
            Rpc::Propose(proposal) => inbox.offer(proposal).then_some(Reply::Done),
            Rpc::Prove => Some(self.leader.prove().await),
            Rpc::Probe => Some(Reply::Probe(self.election.health())),
            Rpc::Change {
                change,
                is_passed_on,
            } => {
                let changed = match is_passed_on {
                    true => self.changes.coordinator.run(change).await,
                    false => self.changes.to_leader(change).await,
                };
                changed.map(Reply::Changed)
            }
            Rpc::Leave(vote) => {
                // Only the leader's word counts.
                votes.last().filter(|last| *last == vote)?;
                let me = self.me.clone();
                let leave = tokio::spawn(async move { me.become_a(MemberState::Removed).await });
                leave.await.ok().map(|()| Reply::Done)
            }
            Rpc::Journal { segment, range } => self.keeper.serve(segment, range).await,
            Rpc::Lack => self.keeper.lack().await.map(Reply::Lack),
            Rpc::Status => Some(Reply::Status(self.observer.node_status())),
            Rpc::Refusals => Some(Reply::Refusals(self.observer.dashboard.refusals())),
        }
    }
}
