//! Who leads, as far as this node's own vote shows.
//!
//! Raft's metrics stand still while it waits for a stalled disk. The vote does not, so all that must
//! react to a change of leader goes by it.

use std::future::pending;

use tokio::sync::watch;

use crate::storage::{NodeId, Vote};

#[derive(Clone)]
pub struct Votes {
    /// This node.
    pub node: NodeId,
    pub cast: watch::Receiver<Option<Vote>>,
}

impl Votes {
    pub fn last(&self) -> Option<Vote> {
        *self.cast.borrow()
    }

    /// The last vote, if its candidate is known to have won.
    pub fn leader(&self) -> Option<Vote> {
        self.last().filter(|vote| vote.elected)
    }

    /// The vote that made this node leader, unless it has seen a later one.
    pub fn own(&self) -> Option<Vote> {
        self.leader().filter(|vote| vote.node == self.node)
    }

    /// Runs `work` for each leader that this node follows or is, and drops it the moment that this node
    /// votes again. So nothing is ever stuck behind a call to an old leader.
    pub async fn for_each_leader<F: Future<Output = ()>>(&self, work: impl Fn(Vote) -> F) {
        let mut votes = self.cast.clone();
        loop {
            let leader = votes.borrow_and_update().filter(|vote| vote.elected);
            let follow = async {
                if let Some(leader) = leader {
                    work(leader).await;
                }
                pending().await
            };
            tokio::select! {
                biased;
                _ = votes.changed() => {}
                () = follow => {}
            }
        }
    }
}
