//! Changes of membership, made over the API as an operator would make them.
//!
//! A change begins under whatever other fault is in force, and is repeated until it is accepted.
//! Healing finishes it, so at most one node is ever missing from the voters.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::check::RECOVERY_US;
use crate::client::TIMEOUT;
use crate::cluster::{Exit, POLL, name};
use crate::testbed::{Endpoints, Testbed};

const RETRY_AFTER: Duration = Duration::from_millis(200);
/// For the cluster to recover, and then for the new node to catch up.
const FINISH_WITHIN: Duration = Duration::from_micros(2 * RECOVERY_US);

/// A replacement or a removal that is under way.
pub struct Change {
    node: usize,
    is_removal: bool,
    asking: JoinSet<Result<()>>,
}

impl Change {
    /// Gives the node an empty disk, and asks for it to take its own place.
    pub async fn replace(cluster: &mut impl Testbed, node: usize) -> Result<Change> {
        cluster.kill(&[node]).await?;
        cluster.wipe(node)?;
        cluster.start(node)?;
        let path = format!("/v1/members/{}/replace", name(node));
        let mut asking = JoinSet::new();
        asking.spawn(insist(
            cluster.endpoints(),
            node,
            Method::POST,
            path,
            Some(json!({})),
        ));
        Ok(Change {
            node,
            is_removal: false,
            asking,
        })
    }

    pub fn remove(cluster: &mut impl Testbed, node: usize) -> Change {
        *cluster.may_exit(node) = Some(Exit::Clean);
        let path = format!("/v1/members/{}", name(node));
        let mut asking = JoinSet::new();
        asking.spawn(insist(
            cluster.endpoints(),
            node,
            Method::DELETE,
            path,
            None,
        ));
        Change {
            node,
            is_removal: true,
            asking,
        }
    }

    /// Makes the node a voter again, once all other faults are gone. If the cluster does not let
    /// it, says why.
    pub async fn finish(mut self, cluster: &mut impl Testbed) -> Option<String> {
        let (node, mut step) = (self.node, "the change to be accepted");
        let steps = async {
            self.asking.join_next().await.expect("it was spawned")??;
            if self.is_removal {
                step = "the removed process to end";
                while cluster.is_running(node) {
                    sleep(POLL).await;
                }
                cluster.wipe(node)?;
                cluster.start(node)?;
                step = "it to be added";
                let (path, body) = ("/v1/members".into(), json!({"name": name(node)}));
                insist(cluster.endpoints(), node, Method::POST, path, Some(body)).await?;
            }
            step = "it to vote";
            while !votes(&*cluster.endpoints(), node).await {
                sleep(POLL).await;
            }
            anyhow::Ok(())
        };
        let why = match timeout(FINISH_WITHIN, steps).await {
            Ok(finished) => format!("{:#}", finished.err()?),
            Err(_) => format!("after {FINISH_WITHIN:?} the suite still waited for {step}"),
        };
        Some(format!(
            "{} did not become a voter again: {why}.",
            name(node)
        ))
    }
}

/// Says whether the cluster passed the lead to this node.
pub async fn transfer_lead(api: &dyn Endpoints, asked: usize, heir: usize) -> bool {
    let body = json!({"name": name(heir)}).to_string();
    let answer = api.send(asked, Method::POST, "/v1/leader", body, TIMEOUT);
    answer.await.is_ok_and(|(status, _)| status == 200)
}

/// Asks each of the other nodes in turn, until one has made the change to `node`.
async fn insist(
    api: Arc<dyn Endpoints>,
    node: usize,
    method: Method,
    path: String,
    body: Option<Value>,
) -> Result<()> {
    let mut others = (0..api.nodes()).filter(|&other| other != node).cycle();
    loop {
        let asked = others.next().expect("a change needs peers");
        let body = body.as_ref().map(Value::to_string).unwrap_or_default();
        let answer = api.send(asked, method.clone(), &path, body, FINISH_WITHIN);
        if let Ok((status, text)) = answer.await {
            match status {
                200 => return Ok(()),
                // An earlier call took effect, though its answer did not say so.
                404 if method == Method::DELETE => return Ok(()),
                409 if method == Method::POST && votes(&*api, node).await => return Ok(()),
                409 | 503 => {}
                status => bail!(
                    "{method} {path} gave {status} {}",
                    String::from_utf8_lossy(&text)
                ),
            }
        }
        sleep(RETRY_AFTER).await;
    }
}

/// Whether every node, this one too, has it for a voter. The others alone may mean its former self.
async fn votes(api: &dyn Endpoints, node: usize) -> bool {
    let is_it = |member: &Value| member["name"] == name(node) && member["voter"] == true;
    for witness in 0..api.nodes() {
        let status = api.get(witness, "/v1/status").await.unwrap_or_default();
        let mut members = status["members"].as_array().into_iter().flatten();
        if status["has_quorum"] != true || !members.any(is_it) {
            return false;
        }
    }
    true
}
