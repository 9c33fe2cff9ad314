//! openraft's calls, as requests to a peer.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use parking_lot::Mutex;

use super::retention::Retention;
use super::snapshot;
use crate::consensus::settings::Timeouts;
use crate::consensus::transport::message::{AppendEntries, Reply, RequestVote, Rpc};
use crate::consensus::transport::{Peer, Peers, allowance};
use crate::env::clock::Instant;
use crate::env::landmark;
use crate::storage::{Checkpoint, Entry, Member, NodeId, Types, Vote};

const CALL_TIMEOUT: Duration = Duration::from_secs(1);
const BACKOFF: Duration = Duration::from_millis(50);

/// What a leader must know and decide about replication, beyond what openraft does.
#[derive(Default)]
pub struct Followers {
    by_node: Mutex<BTreeMap<NodeId, Arc<Follower>>>,
    /// While set, no heartbeat is sent.
    pub is_muted: AtomicBool,
    /// Raft has been asked to purge the log up to this index.
    pub purge_asked: AtomicU64,
}

#[derive(Default)]
struct Follower {
    /// The last index that it has said it stores, and to which leader.
    acknowledged: Mutex<Option<(Vote, u64)>>,
    retention: Mutex<Retention>,
}

impl Followers {
    /// The entries after this index must stay.
    pub fn needed_after(&self) -> u64 {
        let (all, now) = (self.by_node.lock(), Instant::now());
        let needed = (all.values()).filter_map(|it| it.retention.lock().needs_log_after(now));
        needed.min().unwrap_or(u64::MAX)
    }
}

pub struct Network {
    pub peers: Arc<Peers>,
    pub followers: Arc<Followers>,
    pub timeouts: Timeouts,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Client;

    // Each call takes a connection of its own, so one kind of client serves every kind of traffic.
    async fn new_client(&mut self, node: NodeId, member: &Member) -> Client {
        let mut all = self.followers.by_node.lock();
        all.retain(|node, _| self.peers.by_node(*node).is_some());
        Client {
            followers: self.followers.clone(),
            follower: all.entry(node).or_default().clone(),
            peer: self.peers.meet(node, member),
            call_timeout: self.timeouts.stretch(CALL_TIMEOUT),
        }
    }
}

pub struct Client {
    followers: Arc<Followers>,
    follower: Arc<Follower>,
    peer: Arc<Peer>,
    call_timeout: Duration,
}

fn failed(error: io::Error) -> Unreachable<Types> {
    Unreachable::new(&error)
}

fn unexpected(reply: &Reply) -> RPCError<Types> {
    Unreachable::from_string(format_args!("it answered {reply:?}")).into()
}

fn request_vote(request: &VoteRequest<Types>) -> RequestVote {
    RequestVote {
        vote: request.vote.into(),
        last: request.last_log_id.map(Into::into),
        is_transfer: request.leadership_transfer_from.is_some(),
    }
}

impl Client {
    async fn call(&self, rpc: Rpc, bytes: usize) -> Result<Reply, RPCError<Types>> {
        let reply = self
            .peer
            .call(&rpc, allowance(self.call_timeout, bytes))
            .await;
        Ok(reply.map_err(failed)?)
    }

    async fn ask_for_vote(&self, rpc: Rpc) -> Result<VoteResponse<Types>, RPCError<Types>> {
        match self.call(rpc, 0).await? {
            Reply::Vote {
                is_granted,
                vote,
                last,
            } => Ok(VoteResponse {
                vote: vote.into(),
                vote_granted: is_granted,
                last_log_id: last.map(Into::into),
            }),
            other => Err(unexpected(&other)),
        }
    }

    fn acknowledge(&self, vote: Vote, index: Option<u64>) {
        let mut acknowledged = self.follower.acknowledged.lock();
        *acknowledged = index.map(|index| (vote, index)).max(*acknowledged);
    }

    fn is_acknowledged(&self, vote: Vote, index: u64) -> bool {
        let acknowledged = *self.follower.acknowledged.lock();
        acknowledged.is_some_and(|(to, last)| to == vote && index <= last)
    }
}

impl RaftNetworkV2<Types> for Client {
    type SnapshotData = Arc<Checkpoint>;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let vote = Vote::from(request.vote);
        let previous = request.prev_log_id.map(|previous| previous.index);
        let is_acknowledged = previous.is_none_or(|index| self.is_acknowledged(vote, index));
        let last = request.entries.last().map(|entry| entry.log_id);
        let entries: Vec<Entry> = request.entries.into_iter().map(Entry::from).collect();
        if entries.is_empty() && self.followers.is_muted.load(Ordering::Relaxed) {
            landmark::reached(landmark::LEADER_MUTED);
            return Err(Unreachable::from_string("heartbeats are held back").into());
        }
        // Only a failure ends a stream of entries. Raft then purges, and sends a snapshot.
        let purge_asked = self.followers.purge_asked.load(Ordering::Relaxed);
        if !entries.is_empty() && previous.unwrap_or(0) < purge_asked {
            return Err(Unreachable::from_string("it is too far behind for entries").into());
        }
        let newest = last.map(|last| last.index);
        let committed = request.leader_commit.map_or(0, |id| id.index);
        let bytes = entries.iter().map(Entry::weight).sum();
        let append = AppendEntries {
            vote,
            previous: request.prev_log_id.map(Into::into),
            entries,
            committed: request.leader_commit.map(Into::into),
            is_acknowledged,
        };
        let reply = self.call(Rpc::Append(append), bytes).await;
        if let Some(newest) = newest {
            let mut retention = self.follower.retention.lock();
            match reply {
                Ok(Reply::Done) => retention.stored(newest, committed, Instant::now()),
                _ => retention.stream_broke(Instant::now()),
            }
        }
        match (reply?, request.prev_log_id) {
            (Reply::Done, _) => {
                self.acknowledge(vote, newest.or(previous));
                Ok(Ok(last.or(request.prev_log_id)))
            }
            // openraft must never see a peer deny what it has acknowledged. That peer stops itself.
            (Reply::Conflict, Some(log_id)) if !is_acknowledged => {
                Ok(Err(AppendError::Conflict { log_id, hint: None }))
            }
            (Reply::Outvoted(higher), _) => Ok(Err(AppendError::HigherVote(higher.into()))),
            (other, _) => Err(unexpected(&other)),
        }
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_for_vote(Rpc::Vote(request_vote(&request))).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_for_vote(Rpc::PreVote(request_vote(&request)))
            .await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let transfer = Rpc::Transfer {
            from: (*request.from_leader()).into(),
            heir: *request.to_node_id(),
            last: request.last_log_id().map(|last| (*last).into()),
        };
        match self.call(transfer, 0).await? {
            Reply::Done => Ok(Ok(())),
            other => Err(unexpected(&other)),
        }
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, Arc<Checkpoint>>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let reply = tokio::select! {
            reply = snapshot::send(&self.peer, &self.follower.retention, vote.into(), &snapshot.snapshot) => reply,
            closed = cancel => return Err(closed.into()),
        };
        match reply.map_err(failed)? {
            Reply::Done => {
                self.acknowledge(
                    vote.into(),
                    snapshot.meta.last_log_id.map(|last| last.index),
                );
                Ok(SnapshotResponse::new(vote))
            }
            Reply::Outvoted(higher) => Ok(SnapshotResponse::new(higher.into())),
            other => Err(unexpected(&other).into()),
        }
    }

    fn backoff(&self) -> Option<Backoff> {
        Some(Backoff::new(std::iter::repeat(BACKOFF)))
    }
}
