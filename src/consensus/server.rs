//! Answering peers. Nothing but a hello is read from a connection until its sender is known as a
//! member of this cluster.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, TransferLeaderRequest, VoteRequest, VoteResponse,
};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::link::{Connection, HELLO_TIMEOUT, mismatch};
use super::message::{Append, Candidacy, Hello, Reply, Request};
use super::{Core, clock, election, leader, snapshot};
use crate::storage::Types;

const MAX_CONNECTIONS: usize = 512;
/// Also the time that the largest frame gets to arrive.
const IDLE_TIMEOUT: Duration = Duration::from_secs(90);
/// How long a heartbeat's reply waits for Raft.
const HEARTBEAT_PATIENCE: Duration = Duration::from_millis(10);

pub async fn serve(core: Arc<Core>, listener: TcpListener) {
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = room.clone().acquire_owned().await {
        let Ok((stream, from)) = listener.accept().await else {
            // Out of file descriptors, most likely. Trying again at once would spin.
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        let core = core.clone();
        tokio::spawn(async move {
            if let Err(error) = converse(&core, stream).await {
                tracing::debug!("the peer connection from {from} ended: {error}");
            }
            drop(place);
        });
    }
}

async fn converse(core: &Arc<Core>, stream: TcpStream) -> io::Result<()> {
    let mut connection = Connection::new(stream)?;
    let hello = timeout(HELLO_TIMEOUT, connection.receive::<Hello>()).await?;
    if let Ok(hello) = &hello {
        core.me.learn(hello).await;
    }
    // Sent even to a stranger, who needs it to tell its operator what is wrong.
    let caller = hello.as_ref().map_or("", |hello| &hello.name);
    connection.send(&core.me.hello(caller)).await?;
    let hello = hello?;
    core.me.admit(&hello).map_err(mismatch)?;
    connection.trust();
    if let Some(peer) = core.peers.by_name(&hello.name) {
        peer.has_called();
    }

    loop {
        let request = timeout(IDLE_TIMEOUT, connection.receive()).await??;
        let reply = tokio::select! {
            biased;
            reply = answer(core, request) => reply.unwrap_or(Reply::Declined),
            // A caller that waits sends nothing, so this one has given up.
            _ = connection.receive::<Request>() => return Ok(()),
        };
        connection.send(&reply).await?;
    }
}

async fn answer(core: &Arc<Core>, request: Request) -> Option<Reply> {
    Some(match request {
        Request::Append(append) => take_entries(core, append).await?,
        Request::PreVote(candidacy) => verdict(core.raft.pre_vote(canvass(candidacy)).await.ok()?),
        Request::Vote(candidacy) => verdict(core.raft.vote(canvass(candidacy)).await.ok()?),
        Request::Transfer { from, heir, last } => {
            let transfer = TransferLeaderRequest::new(from.into(), heir, last.map(Into::into));
            core.raft
                .handle_transfer_leader(transfer)
                .await
                .ok()?
                .ok()?;
            Reply::Done
        }
        Request::Propose(proposal) => leader::offer(core, proposal).then_some(Reply::Done)?,
        Request::Prove => leader::prove(core).await,
        Request::Probe => Reply::Probe {
            wall: clock::wall(),
            wants_lead: election::wants_lead(core),
        },
        Request::Snapshot { transfer, step } => snapshot::receive(core, transfer, step).await,
    })
}

async fn take_entries(core: &Arc<Core>, append: Append) -> Option<Reply> {
    let is_followed = || core.store.vote() == Some(append.ballot);
    if core.store.vote() <= Some(append.ballot) {
        *core.heard_at.lock() = Instant::now();
    }
    let is_heartbeat = append.records.is_empty() && append.is_acknowledged;
    let taken = core.raft.append_entries(AppendEntriesRequest {
        vote: append.ballot.into(),
        prev_log_id: append.previous.map(Into::into),
        entries: append.records.into_iter().map(Into::into).collect(),
        leader_commit: append.committed.map(Into::into),
    });
    let response = tokio::select! {
        biased;
        response = taken => response.ok()?,
        // Raft holds every reply until the log is synced, so a slow disk would cost the leader its
        // majority. A heartbeat's reply claims only that no later vote has been cast here.
        true = async { sleep(HEARTBEAT_PATIENCE).await; is_followed() }, if is_heartbeat => {
            AppendEntriesResponse::Success
        }
    };
    Some(match response {
        AppendEntriesResponse::Success => Reply::Done,
        AppendEntriesResponse::HigherVote(higher) => Reply::Outvoted(higher.into()),
        AppendEntriesResponse::Conflict if append.is_acknowledged => {
            core.me.retire();
            Reply::Declined
        }
        AppendEntriesResponse::Conflict => Reply::Conflict,
        AppendEntriesResponse::PartialSuccess(_) => Reply::Declined,
    })
}

fn canvass(candidacy: Candidacy) -> VoteRequest<Types> {
    VoteRequest {
        vote: candidacy.ballot.into(),
        last_log_id: candidacy.last.map(Into::into),
        leadership_transfer: candidacy.is_transfer,
    }
}

fn verdict(response: VoteResponse<Types>) -> Reply {
    Reply::Vote {
        is_granted: response.vote_granted,
        ballot: response.vote.into(),
        last: response.last_log_id.map(Into::into),
    }
}
