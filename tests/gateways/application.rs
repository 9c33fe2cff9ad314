//! What stands behind the gateway.

use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use clap::Parser;
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};

use crate::example;
use crate::gateway::TOKEN;
use crate::support::cluster::Cluster;
use crate::support::http::Client;
use crate::support::machine::Ports;
use crate::support::process::{Process, isolated};

/// No policy here limits this path, and the application does not record it.
pub const PING: &str = "/ping";

type Record = Arc<Mutex<Vec<Received>>>;

#[derive(Debug)]
pub struct Received {
    pub head: Parts,
    pub body: Bytes,
}

impl Received {
    /// Every value of a header. An empty one counts as absent.
    pub fn header(&self, name: &str) -> Vec<&str> {
        let values = self.head.headers.get_all(name).iter();
        let values = values.map(|value| value.to_str().unwrap());
        values.filter(|value| !value.is_empty()).collect()
    }
}

pub struct Application {
    record: Record,
    runtime: Runtime,
    /// A program that serves in place of the runtime, and the directory of its log.
    program: Option<(Process, TempDir)>,
    ports: Ports,
}

impl Application {
    /// Answers 200 and records each request. See [`answer`] for the exceptions.
    pub fn recording() -> Application {
        let application = Application::idle();
        let router = Router::new()
            .fallback(answer)
            .with_state(application.record.clone());
        let listener = TcpListener::bind(application.ports.address(0));
        let listener = application.runtime.block_on(listener).unwrap();
        let serving = axum::serve(listener, router).into_future();
        application.runtime.spawn(serving);
        application
    }

    /// examples/upstream.rs, which records nothing.
    pub fn example(cluster: &Cluster) -> Application {
        let application = Application::idle();
        let mut arguments = vec![
            "upstream".to_owned(),
            format!("--listen={}", application.ports.address(0)),
            format!("--token={TOKEN}"),
        ];
        let nodes = cluster.nodes.iter();
        arguments.extend(nodes.map(|node| format!("--url=http://{}", node.address)));
        let options = example::Options::parse_from(arguments);
        let serving = async { example::serve(options).await.unwrap() };
        application.runtime.spawn(serving);
        application
    }

    /// tests/gateways/express/application.js, which records nothing.
    pub fn express() -> Application {
        let (mut application, dir) = (Application::idle(), tempfile::tempdir().unwrap());
        let mut command = isolated("node");
        let script = concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/gateways/express/application.js"
        );
        command.arg(script).arg(application.port().to_string());
        // Where Debian puts Express, which only Debian's own Node knows.
        command.env("NODE_PATH", "/usr/share/nodejs");
        application.program = Some((Process::spawn(&mut command, &dir.path().join("log")), dir));
        application
    }

    fn idle() -> Application {
        let mut runtime = Builder::new_multi_thread();
        Application {
            record: Record::default(),
            runtime: runtime.worker_threads(1).enable_all().build().unwrap(),
            program: None,
            ports: Ports::claim(),
        }
    }

    pub fn port(&self) -> u16 {
        self.ports.port(0)
    }

    /// A client that goes round the gateway.
    pub fn client(&self) -> Client {
        Client::new(&self.ports.address(0))
    }

    /// The requests that have arrived since the last call.
    pub fn take(&self) -> Vec<Received> {
        std::mem::take(&mut self.record.lock())
    }

    #[track_caller]
    pub fn take_one(&self) -> Received {
        let mut received = self.take();
        assert!(received.len() == 1, "not one request: {received:?}");
        received.remove(0)
    }

    #[track_caller]
    pub fn assert_untouched(&self) {
        let received = self.take();
        assert!(received.is_empty(), "the application got {received:?}");
    }
}

async fn answer(State(record): State<Record>, head: Parts, body: Bytes) -> Response {
    let cors = [("access-control-allow-origin", "https://app.example.com")];
    let response = match head.uri.path() {
        PING => return "pong".into_response(),
        "/v1/broken" => (StatusCode::INTERNAL_SERVER_ERROR, "broken").into_response(),
        "/v1/moved" => [("x-accel-redirect", "/v1/items")].into_response(),
        "/generate" => [("x-tokens", "600")].into_response(),
        "/v1/cors" => cors.into_response(),
        _ => "served".into_response(),
    };
    record.lock().push(Received { head, body });
    response
}
