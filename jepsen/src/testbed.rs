//! What a run needs of a cluster, whether its nodes are processes or simulated.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use fastrand::Rng;
use futures_util::future::{BoxFuture, join_all};
use reqwest::Method;
use rustix::process::Signal;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::cluster::protocol::Word;
use crate::cluster::proxy::Condition;
use crate::cluster::{Exit, POLL, name};
use crate::fault::Fault;
use crate::history::Answer;
use crate::receiver::Receiver;

/// A status and a body, or what the lack of an answer says of the request.
pub type Exchange = Result<(u16, Vec<u8>), Answer>;

/// The HTTP API of every node.
pub trait Endpoints: Send + Sync {
    fn nodes(&self) -> usize;

    /// Sends it once.
    fn send(
        &self,
        node: usize,
        method: Method,
        path: &str,
        body: String,
        limit: Duration,
    ) -> BoxFuture<'static, Exchange>;

    /// The body of a prompt 200.
    fn get(&self, node: usize, path: &str) -> BoxFuture<'static, Option<Value>> {
        let sent = self.send(
            node,
            Method::GET,
            path,
            String::new(),
            Duration::from_secs(1),
        );
        Box::pin(async move {
            let (_, body) = sent.await.ok().filter(|(status, _)| *status == 200)?;
            serde_json::from_slice(&body).ok()
        })
    }
}

/// The directed links between the nodes. A link carries the connections that one makes to another.
pub trait Links: Send + Sync {
    fn nodes(&self) -> usize;
    /// Cuts just these, and makes all others whole.
    fn cut(&self, cut: &[(usize, usize)]) -> Result<()>;
    fn set(&self, link: (usize, usize), condition: Condition);
    /// Breaks every open connection, and loses what it held.
    fn reset(&self, link: (usize, usize));
    /// Grows whenever a fault gets in the way of real traffic.
    fn hits(&self) -> Result<u64>;
}

/// How to tell, when a fault ends, that it took effect.
pub enum Evidence {
    Known(bool),
    NetworkHitsAbove(u64),
    Grew(usize, Word, i64),
    /// At any of these nodes.
    FuseBurnt(Vec<usize>),
}

#[allow(async_fn_in_trait, reason = "a run stays on the task that began it")]
pub trait Testbed {
    fn endpoints(&self) -> Arc<dyn Endpoints>;
    fn links(&self) -> Arc<dyn Links>;
    /// How far every right clock is ahead of the host's.
    fn clock_offset_ms(&self) -> i64;
    /// Does nothing to a node that runs.
    fn start(&mut self, node: usize) -> Result<()>;
    /// Notes a crash, if the node has ended for no reason.
    fn is_running(&mut self, node: usize) -> bool;
    /// Says whether there was a process to get it.
    fn signal(&mut self, node: usize, signal: Signal) -> bool;
    /// Kills the nodes at the same moment and waits for their end. Says whether any was running.
    async fn kill(&mut self, nodes: &[usize]) -> Result<bool>;
    /// A fault gives this process a reason to end by itself, in this way and no other.
    fn may_exit(&mut self, node: usize) -> &mut Option<Exit>;
    /// Whether its next start keeps to the old format.
    fn is_old(&mut self, node: usize) -> &mut bool;
    fn word(&self, node: usize, word: Word) -> i64;
    fn set_word(&self, node: usize, word: Word, value: i64);
    /// Cuts the power of a dead node. Unless `is_torn`, all that was not synced is lost. Returns how
    /// many writes were.
    fn lose_unsynced(&self, node: usize, is_torn: bool, rng: &mut Rng) -> Result<usize>;
    /// Takes all its data from a dead node.
    fn wipe(&self, node: usize) -> Result<()>;
    /// One of the faults that only this kind of cluster has.
    async fn inject(&mut self, fault: Fault, nodes: &[usize], rng: &mut Rng) -> Result<Evidence>;
    fn last_words(&self, node: usize) -> String;
    /// The nodes that ended in a way that no fault explains.
    fn crashes(&self) -> Vec<String>;
    fn receiver(&self) -> &Receiver;

    fn all(&self) -> Vec<usize> {
        (0..self.endpoints().nodes()).collect()
    }

    fn others(&self, some: &[usize]) -> Vec<usize> {
        let all = self.all().into_iter();
        all.filter(|node| !some.contains(node)).collect()
    }

    fn old_nodes(&mut self) -> Vec<usize> {
        let all = self.all().into_iter();
        all.filter(|&node| *self.is_old(node)).collect()
    }

    async fn status(&self, node: usize) -> Value {
        self.endpoints()
            .get(node, "/v1/status")
            .await
            .unwrap_or_default()
    }

    /// The node that leads with a quorum.
    async fn leader(&self) -> Option<usize> {
        let statuses = join_all(self.all().into_iter().map(|node| self.status(node))).await;
        let leads = |status: &Value| status["role"] == "leader" && status["has_quorum"] == true;
        statuses.iter().position(leads)
    }

    /// Waits until every node can decide.
    async fn ready(&mut self) -> Result<()> {
        let deadline = Instant::now() + Duration::from_secs(12);
        for node in self.all() {
            while self.status(node).await["has_quorum"] != true {
                let dead = self.all().into_iter().find(|&node| !self.is_running(node));
                if let Some(node) = dead.or((Instant::now() > deadline).then_some(node)) {
                    bail!(
                        "{} did not get ready: {}",
                        name(node),
                        self.last_words(node)
                    );
                }
                sleep(POLL).await;
            }
        }
        Ok(())
    }
}
