//! Stands between a client and a real node, and fails as its script says.

use std::collections::VecDeque;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Notify;

use crate::common::serve;
use crate::support::node::Node;
use crate::support::{http, wait_until};

/// What becomes of one request. Those after the script's end pass.
pub enum Step {
    Pass,
    /// The node applies it, and the client gets a 503 `unknown`.
    LoseAnswer,
    /// The node applies it, and its answer waits for [`Relay::open`].
    HoldAnswer,
    /// The answer is as a node of version 0.1 gives it, with no `kind` in its `limits`.
    DropKinds,
    /// The node never sees it.
    Answer(u16, Value),
}

impl Step {
    pub fn unavailable(outcome: &str) -> Step {
        let error = json!({"code": "no_quorum", "message": "there is no quorum"});
        Step::Answer(
            503,
            json!({"request_id": "r", "outcome": outcome, "error": error}),
        )
    }
}

pub struct Relay {
    pub address: String,
    shared: Arc<Shared>,
}

struct Shared {
    node: String,
    http: reqwest::Client,
    script: Mutex<VecDeque<Step>>,
    /// The last word of each request's route, and its body, once the node has dealt with it.
    seen: Mutex<Vec<(String, Value)>>,
    gate: Notify,
}

impl Relay {
    pub fn to(node: &Node, script: impl IntoIterator<Item = Step>) -> Relay {
        let shared = Arc::new(Shared {
            node: node.address.clone(),
            http: http::builder().build().unwrap(),
            script: Mutex::new(script.into_iter().collect()),
            seen: Mutex::default(),
            gate: Notify::new(),
        });
        let address = serve(Router::new().fallback(relay).with_state(shared.clone()));
        Relay { address, shared }
    }

    pub fn routes(&self) -> Vec<String> {
        self.shared
            .seen
            .lock()
            .iter()
            .map(|it| it.0.clone())
            .collect()
    }

    /// One field of each request's body.
    pub fn sent(&self, field: &str) -> Vec<Value> {
        self.shared
            .seen
            .lock()
            .iter()
            .map(|it| it.1[field].clone())
            .collect()
    }

    #[track_caller]
    pub fn wait_seen(&self, count: usize) {
        wait_until("a request at the relay", || self.routes().len() >= count);
    }

    pub fn open(&self) {
        self.shared.gate.notify_one();
    }
}

async fn relay(State(shared): State<Arc<Shared>>, uri: Uri, body: String) -> Response {
    if uri == "/healthz" {
        return StatusCode::OK.into_response();
    }
    let route = uri.path().rsplit('/').next().unwrap().to_owned();
    let seen = (route, serde_json::from_str(&body).unwrap());
    let mut step = shared.script.lock().pop_front().unwrap_or(Step::Pass);
    let mut real = None;
    if !matches!(step, Step::Answer(..)) {
        let request = shared
            .http
            .post(format!("http://{}{}", shared.node, uri.path()));
        let answer = request.body(body).send().await.unwrap();
        real = Some((
            answer.status(),
            answer.headers().clone(),
            answer.bytes().await.unwrap(),
        ));
    }
    shared.seen.lock().push(seen);
    match step {
        Step::LoseAnswer => step = Step::unavailable("unknown"),
        Step::HoldAnswer => shared.gate.notified().await,
        _ => {}
    }
    match step {
        Step::Answer(status, body) => {
            (StatusCode::from_u16(status).unwrap(), body.to_string()).into_response()
        }
        Step::DropKinds => {
            let (status, _, body) = real.unwrap();
            let mut answer: Value = serde_json::from_slice(&body).unwrap();
            for limit in answer
                .get_mut("limits")
                .and_then(Value::as_array_mut)
                .into_iter()
                .flatten()
            {
                limit.as_object_mut().unwrap().remove("kind").unwrap();
            }
            (status, answer.to_string()).into_response()
        }
        _ => real.unwrap().into_response(),
    }
}
