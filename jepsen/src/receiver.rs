//! The receiver of the nodes' webhooks. It takes down those of the `webhooks` workload, and turns
//! some of them away.

use std::future::ready;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::Result;
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::history::Webhook;
use crate::workload::Workload;

/// No such host exists. Real nodes have the receiver for their proxy, so the policy needs no port.
pub const URL: &str = "http://receiver.test/hooks";
pub const SECRET: &str = "whsec_AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";

/// A node does something else about each.
const FAILURES: [StatusCode; 3] = [
    StatusCode::INTERNAL_SERVER_ERROR,
    StatusCode::SERVICE_UNAVAILABLE,
    StatusCode::BAD_REQUEST,
];
const FAILS_ONE_IN: usize = 16;
/// This attempt alone is told that the receiver is gone, which costs 10 s.
const GONE_AT: usize = 50;

#[derive(Default)]
pub struct Receiver(Mutex<Vec<Webhook>>);

impl Receiver {
    pub fn take(&self, headers: &HeaderMap, body: &str) -> StatusCode {
        let event: Value = serde_json::from_str(body).unwrap_or_default();
        let data = &event["data"];
        if data["name"] != Workload::Webhooks.limits()[0].0 {
            return StatusCode::OK;
        }
        let mut taken = self.0.lock();
        let status = match (taken.len() + 1) % FAILS_ONE_IN {
            _ if taken.len() == GONE_AT => StatusCode::GONE,
            0 => FAILURES[taken.len() % FAILURES.len()],
            _ => StatusCode::OK,
        };
        let id = headers.get("webhook-id").and_then(|id| id.to_str().ok());
        let account = data["keys"]["account"].as_str().unwrap_or_default();
        taken.push(Webhook {
            id: id.unwrap_or_default().into(),
            subject: account.rsplit('-').next().and_then(|it| it.parse().ok()),
            threshold: data["threshold"].as_u64(),
            used: data["used"].as_u64().unwrap_or_default(),
            is_accepted: status.is_success(),
        });
        status
    }

    pub fn taken(&self) -> Vec<Webhook> {
        self.0.lock().clone()
    }

    /// Serves for as long as the tasks live.
    pub async fn serve(self: Arc<Self>, ip: Ipv4Addr) -> Result<(SocketAddr, JoinSet<()>)> {
        let (listener, mut tasks) = (TcpListener::bind((ip, 0)).await?, JoinSet::new());
        let address = listener.local_addr()?;
        let take = move |headers: HeaderMap, body: String| ready(self.take(&headers, &body));
        let routes = axum::Router::new().fallback(take);
        tasks.spawn(async move { drop(axum::serve(listener, routes).await) });
        Ok((address, tasks))
    }
}
