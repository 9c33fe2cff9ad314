//! A peer's messages, as calls to openraft. `None` means that Raft has stopped.

use std::time::Duration;

use openraft::raft::{AppendEntriesRequest, AppendError, TransferLeaderRequest, VoteRequest};

use super::machine::Raft;
use crate::consensus::transport::message::{AppendEntries, Reply, RequestVote};
use crate::consensus::votes::Votes;
use crate::env::clock::sleep;
use crate::env::landmark;
use crate::storage::{LogId, NodeId, Vote};

/// How long a heartbeat's reply waits for Raft.
const HEARTBEAT_PATIENCE: Duration = Duration::from_millis(10);

/// The log lacks an entry that this node has acknowledged, so it must not go on.
pub struct LostEntries;

pub async fn append_entries(
    raft: &Raft,
    votes: &Votes,
    append: AppendEntries,
) -> Option<Result<Reply, LostEntries>> {
    let is_followed = || votes.last() == Some(append.vote);
    let is_heartbeat = append.entries.is_empty() && append.is_acknowledged;
    let taken = raft.append_entries(AppendEntriesRequest {
        vote: append.vote.into(),
        prev_log_id: append.previous.map(Into::into),
        entries: append.entries.into_iter().map(Into::into).collect(),
        leader_commit: append.committed.map(Into::into),
    });
    let response = tokio::select! {
        biased;
        response = taken => response.ok()?,
        // Raft holds every reply until the log is synced, so a slow disk would cost the leader its
        // majority. A heartbeat's reply claims only that no later vote has been cast here.
        true = async { sleep(HEARTBEAT_PATIENCE).await; is_followed() }, if is_heartbeat => {
            landmark::reached(landmark::HEARTBEAT_ANSWERED_EARLY);
            return Some(Ok(Reply::Done));
        }
    };
    Some(match response {
        Ok(_) => Ok(Reply::Done),
        Err(AppendError::HigherVote(higher)) => Ok(Reply::Outvoted(higher.into())),
        Err(AppendError::Conflict { .. }) if append.is_acknowledged => Err(LostEntries),
        Err(AppendError::Conflict { .. }) => Ok(Reply::Conflict),
    })
}

pub async fn request_vote(
    raft: &Raft,
    votes: &Votes,
    asked: RequestVote,
    is_pre_vote: bool,
) -> Option<Reply> {
    // The frame does not name the leader that stepped aside, but its heir stands in the very next
    // term. So a late transfer from an earlier leader cannot cut the present one's lease short.
    let stepped_aside = |leader: &Vote| asked.is_transfer && leader.term + 1 == asked.vote.term;
    let request = VoteRequest {
        vote: asked.vote.into(),
        last_log_id: asked.last.map(Into::into),
        leadership_transfer_from: votes.leader().filter(stepped_aside).map(Into::into),
    };
    let response = match is_pre_vote {
        true => raft.pre_vote(request).await.ok()?,
        false => raft.vote(request).await.ok()?,
    };
    Some(Reply::Vote {
        is_granted: response.vote_granted,
        vote: response.vote.into(),
        last: response.last_log_id.map(Into::into),
    })
}

pub async fn transfer_lead(
    raft: &Raft,
    from: Vote,
    heir: NodeId,
    last: Option<LogId>,
) -> Option<Reply> {
    let transfer = TransferLeaderRequest::new(from.into(), heir, last.map(Into::into));
    let handled = raft.handle_transfer_leader(transfer).await.ok()?;
    handled.ok().map(|_| Reply::Done)
}
