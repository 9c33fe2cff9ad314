//! Answering peers. Until a caller has shown that it is of this cluster, it can only ask to join.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use openraft::raft::{
    AppendEntriesRequest, AppendError, TransferLeaderRequest, VoteRequest, VoteResponse,
};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::connection::{Connection, mismatch};
use super::errand;
use super::message::{Append, Candidacy, Errand, Hello, Reply, Request};
use super::{Core, election, leader, refusals, snapshot, steward, survey};
use crate::ledger::Format;
use crate::storage::{Ballot, Standing, Types};

const MAX_CONNECTIONS: usize = 512;
/// One more displaces the oldest, so that strangers who say nothing cannot keep a member waiting.
const MAX_HANDSHAKES: usize = 256;
/// Also the time that the largest frame gets to arrive.
const IDLE_TIMEOUT: Duration = Duration::from_secs(90);
/// How long a heartbeat's reply waits for Raft.
const HEARTBEAT_PATIENCE: Duration = Duration::from_millis(10);

pub async fn serve(core: Arc<Core>, listener: TcpListener) {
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
        let (core, room) = (core.clone(), room.clone());
        handshakes.push_back(tokio::spawn(async move {
            let log =
                move |error| tracing::debug!("the peer connection from {from} ended: {error}");
            let (connection, hello) = match welcome(&core, stream).await {
                Ok(welcomed) => welcomed,
                Err(error) => return log(error),
            };
            if let Ok(place) = room.try_acquire_owned() {
                tokio::spawn(async move {
                    converse(&core, connection, hello).await.unwrap_or_else(log);
                    drop(place);
                });
            }
        }));
        // A flood of connections must not hold up the heartbeats on this thread.
        tokio::task::yield_now().await;
    }
}

async fn welcome(core: &Arc<Core>, stream: TcpStream) -> io::Result<(Connection, Hello)> {
    let (me, active) = (core.me.clone(), core.replica.format());
    // Even a node of another cluster gets a hello, to tell its operator what is wrong.
    let answer = move |hello: Hello| async move {
        me.heed(&hello);
        me.learn(&hello).await;
        let is_member = me.members().contains_key(&hello.node);
        // An applicant that is too old gets the reason with the answer to its errand.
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
    Connection::accept(&core.me.settings.credentials, stream, answer).await
}

async fn converse(core: &Arc<Core>, mut connection: Connection, hello: Hello) -> io::Result<()> {
    let is_applicant = hello.is_application();
    if !is_applicant {
        core.me.admit(&hello).map_err(mismatch)?;
        connection.trust();
    }
    if let Some(peer) = core.peers.by_node(hello.node) {
        peer.has_called(&hello);
    }

    loop {
        let request = timeout(IDLE_TIMEOUT, connection.receive()).await??;
        if core.me.is_retired() || is_applicant && !is_application(&request, &hello) {
            return Err(mismatch("one of the two is no member".into()));
        }
        let reply = tokio::select! {
            biased;
            reply = answer(core, request) => reply.unwrap_or(Reply::Declined),
            // A caller that waits sends nothing, so this one has given up.
            _ = connection.receive::<Request>() => return Ok(()),
        };
        connection.send(&reply).await?;
    }
}

fn is_application(request: &Request, hello: &Hello) -> bool {
    matches!(request, Request::Errand { errand: Errand::Add { name, may_replace: false, .. }, .. } if *name == hello.name)
}

async fn answer(core: &Arc<Core>, request: Request) -> Option<Reply> {
    Some(match request {
        Request::Append(append) => take_entries(core, append).await?,
        Request::PreVote(it) => verdict(core.raft.pre_vote(canvass(core, it)).await.ok()?),
        Request::Vote(it) => verdict(core.raft.vote(canvass(core, it)).await.ok()?),
        Request::Transfer { from, heir, last } => {
            let transfer = TransferLeaderRequest::new(from.into(), heir, last.map(Into::into));
            core.raft
                .handle_transfer_leader(transfer)
                .await
                .ok()?
                .ok()?;
            Reply::Done
        }
        Request::ProposeV1(it) => {
            leader::offer(core, Arc::new(it.into())).then_some(Reply::Done)?
        }
        Request::Propose(proposal) => leader::offer(core, proposal).then_some(Reply::Done)?,
        Request::Prove => leader::prove(core).await,
        Request::Probe => Reply::Probe(election::health(core)),
        Request::Errand {
            errand,
            is_passed_on,
        } => Reply::Errand(match is_passed_on {
            true => steward::run(core, errand).await?,
            false => errand::to_leader(core, errand).await?,
        }),
        Request::Leave(ballot) => {
            // Only the leader's word counts.
            core.store.vote().filter(|vote| *vote == ballot)?;
            let me = core.me.clone();
            tokio::spawn(async move { me.become_a(Standing::Removed).await })
                .await
                .ok()?;
            Reply::Done
        }
        Request::Survey => Reply::Survey(survey::sketch(core)),
        Request::Refusals => Reply::Refusals(refusals::recent()),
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
            return Some(Reply::Done);
        }
    };
    Some(match response {
        Ok(_) => Reply::Done,
        Err(AppendError::HigherVote(higher)) => Reply::Outvoted(higher.into()),
        Err(AppendError::Conflict { .. }) if append.is_acknowledged => {
            core.me.retire();
            Reply::Declined
        }
        Err(AppendError::Conflict { .. }) => Reply::Conflict,
    })
}

fn canvass(core: &Core, candidacy: Candidacy) -> VoteRequest<Types> {
    // The frame does not name the leader that stepped aside, but its heir stands in the very next
    // term. So a late transfer from an earlier leader cannot cut the present one's lease short.
    let stepped_aside = |leader: &Ballot| {
        candidacy.is_transfer && leader.elected && leader.term + 1 == candidacy.ballot.term
    };
    VoteRequest {
        vote: candidacy.ballot.into(),
        last_log_id: candidacy.last.map(Into::into),
        leadership_transfer_from: core.store.vote().filter(stepped_aside).map(Into::into),
    }
}

fn verdict(response: VoteResponse<Types>) -> Reply {
    Reply::Vote {
        is_granted: response.vote_granted,
        ballot: response.vote.into(),
        last: response.last_log_id.map(Into::into),
    }
}
