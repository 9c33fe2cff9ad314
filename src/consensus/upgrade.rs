//! When the cluster moves to a newer format.
//!
//! Every hello says which formats its sender's build knows. The leader moves the cluster once every
//! member, learners too, has just said that it may. So a member that is down holds it back: it may be
//! on its way to the older build. No member is added meanwhile, and afterwards none that is too old.

use std::sync::Arc;
use std::time::Duration;

use super::membership::Coordinator;
use super::raft::Leader;
use super::status::Observer;
use crate::env::clock::sleep;
use crate::ledger::Format;
use crate::storage::Vote;

const CHECK_EVERY: Duration = Duration::from_millis(100);

pub async fn run(leader: Arc<Leader>, coordinator: Arc<Coordinator>, observer: Arc<Observer>) {
    let work = |vote| move_when_allowed(vote, &leader, &coordinator, &observer);
    leader.votes.for_each_leader(work).await;
}

/// Runs for as long as `vote` stands, if it made this node the leader.
async fn move_when_allowed(
    vote: Vote,
    leader: &Leader,
    coordinator: &Coordinator,
    observer: &Observer,
) {
    while vote.node == leader.votes.node && leader.replica.format() < Format::NEWEST {
        sleep(CHECK_EVERY).await;
        // What was last heard is enough to wait by, and saves a connection to each member.
        if observer.status().holders().next().is_some() {
            continue;
        }
        let _turn = coordinator.turn.lock().await;
        if coordinator.is_settled().await {
            let allowed = leader.allowed_by_all().await;
            if allowed > leader.replica.format() {
                leader.move_to(vote, allowed).await;
            }
        }
    }
}
