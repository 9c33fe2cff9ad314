//! openraft's calls, as requests to a peer.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use openraft::{RaftNetworkFactory, RaftNetworkV2};

use super::link::{Peer, allowance};
use super::message::{Append, Candidacy, Reply, Request};
use super::peers::Peers;
use super::{Settings, snapshot};
use crate::storage::{Ballot, Checkpoint, Member, NodeId, Record, Types};

const CALL_TIMEOUT: Duration = Duration::from_secs(1);
const BACKOFF: Duration = Duration::from_millis(50);

pub struct Network {
    peers: Arc<Peers>,
    call_timeout: Duration,
}

impl Network {
    pub fn new(peers: Arc<Peers>, settings: &Settings) -> Network {
        Network {
            peers,
            call_timeout: settings.stretch(CALL_TIMEOUT),
        }
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Client;

    // Each call takes a connection of its own, so one kind of client serves every kind of traffic.
    async fn new_client(&mut self, node: NodeId, member: &Member) -> Client {
        Client {
            peers: self.peers.clone(),
            peer: self.peers.meet(node, member),
            call_timeout: self.call_timeout,
        }
    }
}

pub struct Client {
    peers: Arc<Peers>,
    peer: Arc<Peer>,
    call_timeout: Duration,
}

fn failed(error: io::Error) -> Unreachable<Types> {
    Unreachable::new(&error)
}

fn unexpected(reply: &Reply) -> RPCError<Types> {
    Unreachable::from_string(format_args!("it answered {reply:?}")).into()
}

fn candidacy(request: &VoteRequest<Types>) -> Candidacy {
    Candidacy {
        ballot: request.vote.into(),
        last: request.last_log_id.map(Into::into),
        is_transfer: request.leadership_transfer_from.is_some(),
    }
}

impl Client {
    async fn call(&self, request: Request, bytes: usize) -> Result<Reply, RPCError<Types>> {
        let reply = self
            .peer
            .call(&request, allowance(self.call_timeout, bytes))
            .await;
        Ok(reply.map_err(failed)?)
    }

    async fn canvass(&self, request: Request) -> Result<VoteResponse<Types>, RPCError<Types>> {
        match self.call(request, 0).await? {
            Reply::Vote {
                is_granted,
                ballot,
                last,
            } => Ok(VoteResponse {
                vote: ballot.into(),
                vote_granted: is_granted,
                last_log_id: last.map(Into::into),
            }),
            other => Err(unexpected(&other)),
        }
    }

    fn acknowledge(&self, ballot: Ballot, index: Option<u64>) {
        let mut acknowledged = self.peer.acknowledged.lock();
        *acknowledged = index.map(|index| (ballot, index)).max(*acknowledged);
    }

    fn is_acknowledged(&self, ballot: Ballot, index: u64) -> bool {
        let acknowledged = *self.peer.acknowledged.lock();
        acknowledged.is_some_and(|(to, last)| to == ballot && index <= last)
    }
}

impl RaftNetworkV2<Types> for Client {
    type SnapshotData = Arc<Checkpoint>;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let ballot = Ballot::from(request.vote);
        let previous = request.prev_log_id.map(|previous| previous.index);
        let is_acknowledged = previous.is_none_or(|index| self.is_acknowledged(ballot, index));
        let last = request.entries.last().map(|entry| entry.log_id);
        let records: Vec<Record> = request.entries.into_iter().map(Record::from).collect();
        if records.is_empty() && self.peers.hushed.load(Ordering::Relaxed) {
            return Err(Unreachable::from_string("heartbeats are held back").into());
        }
        // Only a failure ends a stream of entries. Raft then purges, and sends a snapshot.
        let purge_asked = self.peers.purge_asked.load(Ordering::Relaxed);
        if !records.is_empty() && previous.unwrap_or(0) < purge_asked {
            return Err(Unreachable::from_string("it is too far behind for entries").into());
        }
        let newest = last.map(|last| last.index);
        let committed = request.leader_commit.map_or(0, |id| id.index);
        let bytes = records.iter().map(Record::weight).sum();
        let append = Append {
            ballot,
            previous: request.prev_log_id.map(Into::into),
            records,
            committed: request.leader_commit.map(Into::into),
            is_acknowledged,
        };
        let reply = self.call(Request::Append(append), bytes).await;
        if let Some(newest) = newest {
            let mut retention = self.peer.retention.lock();
            match reply {
                Ok(Reply::Done) => retention.stored(newest, committed, Instant::now()),
                _ => retention.stream_broke(Instant::now()),
            }
        }
        match (reply?, request.prev_log_id) {
            (Reply::Done, _) => {
                self.acknowledge(ballot, newest.or(previous));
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
        self.canvass(Request::Vote(candidacy(&request))).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.canvass(Request::PreVote(candidacy(&request))).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let transfer = Request::Transfer {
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
            reply = snapshot::send(&self.peer, vote.into(), &snapshot.snapshot) => reply,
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
