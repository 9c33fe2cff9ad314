//! A receiver of webhooks that accepts them all.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Router;
use axum::http::HeaderMap;
use axum::routing::post;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};

pub const SECRET_FLAG: &str = "--webhook-secret=whsec_AQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQE=";

pub struct Receiver {
    pub url: String,
    /// By id, so that a repeated delivery counts once.
    events: Arc<Mutex<BTreeMap<String, Value>>>,
    _runtime: Runtime,
}

impl Receiver {
    pub fn start() -> Receiver {
        let mut builder = Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        let events = Arc::new(Mutex::new(BTreeMap::new()));
        let received = events.clone();
        let accept = move |headers: HeaderMap, body: String| async move {
            let id = headers["webhook-id"].to_str().unwrap().to_owned();
            (received.lock()).insert(id, serde_json::from_str(&body).unwrap());
        };
        runtime.spawn(axum::serve(listener, Router::new().route("/", post(accept))).into_future());
        Receiver {
            url,
            events,
            _runtime: runtime,
        }
    }

    /// The account and the type of each event, sorted.
    pub fn events(&self) -> Vec<(String, String)> {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let name = |event: &Value| {
            (
                text(&event["data"]["keys"]["account"]),
                text(&event["type"]),
            )
        };
        let mut events: Vec<_> = self.events.lock().values().map(name).collect();
        events.sort();
        events
    }
}
