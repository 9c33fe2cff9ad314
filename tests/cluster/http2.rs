//! One HTTP/2 connection, used as a busy gateway uses it, at each of a node's listeners.

use std::time::Duration;

use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use h2::{Reason, SendStream};
use rustix::process::Signal;
use serde_json::json;
use tokio::net::TcpStream;

use crate::common::request;
use crate::support::PATIENCE;
use crate::support::cluster::Cluster;
use crate::support::machine::Ports;
use crate::support::node::Node;

const POLICY: &str = r#"
[limits]
units = { kind = "quota", limit = 100_000, period = "month", per = ["account"] }
[operations]
spend = { limits = ["units"] }
"#;

struct Connection {
    sender: SendRequest<Bytes>,
    url: String,
    body: Bytes,
}

/// A call whose body has yet to be sent.
type Call = (ResponseFuture, SendStream<Bytes>);

impl Connection {
    async fn open(address: &str, path: &str, body: Vec<u8>) -> Connection {
        let stream = TcpStream::connect(address).await.unwrap();
        // Room for all the answers, which are left unread.
        let mut client = h2::client::Builder::new();
        client.initial_connection_window_size(16 << 20);
        let (sender, connection) = client.handshake(stream).await.unwrap();
        tokio::spawn(connection);
        let (url, body) = (format!("http://{address}{path}"), body.into());
        let mut connection = Connection { sender, url, body };
        // The node's settings come before its first answer.
        let first = connection.begin(&[]).await;
        connection.finish(vec![first]).await;
        connection
    }

    async fn begin(&mut self, cookies: &[String]) -> Call {
        let mut request = http::Request::post(&self.url);
        for cookie in cookies {
            request = request.header("cookie", cookie);
        }
        self.sender = self.sender.clone().ready().await.unwrap();
        let request = request.body(()).unwrap();
        self.sender.send_request(request, false).unwrap()
    }

    async fn begin_many(&mut self, count: usize) -> Vec<Call> {
        let mut calls = Vec::new();
        for _ in 0..count {
            calls.push(self.begin(&[]).await);
        }
        calls
    }

    /// Sends the bodies, and asserts that each call succeeds.
    async fn finish(&self, mut calls: Vec<Call>) {
        for (_, stream) in &mut calls {
            stream.send_data(self.body.clone(), false).unwrap();
            stream.send_data(Bytes::new(), true).unwrap();
        }
        for (response, _) in calls {
            let response = response.await.unwrap();
            assert_eq!(response.status(), 200);
            // Only a failure has it among the headers.
            assert_eq!(response.headers().get("grpc-status"), None);
        }
    }
}

/// Also asserts that `calls` were charged at the HTTP listener.
fn at_each_listener(calls: u64, test: impl AsyncFn(&Node, Connection)) {
    let ports = Ports::claim();
    let cluster = Cluster::new(1, POLICY)
        .with_command(|_, command| command.push(format!("--envoy-listen={}", ports.address(0))))
        .started();
    let node = &cluster[0];
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let check = request("spend", "a").to_string().into_bytes();
    for (address, path, body) in [
        (&node.address, "/v1/check", check),
        (
            &ports.address(0),
            "/grpc.health.v1.Health/Check",
            vec![0; 5],
        ),
    ] {
        let run = async { test(node, Connection::open(address, path, body).await).await };
        let ran = runtime.block_on(async { tokio::time::timeout(PATIENCE, run).await });
        ran.expect("the calls hang");
    }
    let used = json!({"used": calls + 1});
    node.usage("units?account=a").has(used);
}

#[test]
fn calls_that_are_cancelled_early_cost_the_others_nothing() {
    at_each_listener(20, async |node, mut connection| {
        let mut kept = connection.begin_many(10).await;
        // So that it reads each call and its cancellation together.
        node.signal(Signal::STOP);
        let written = || tokio::time::sleep(Duration::from_millis(100));
        let cancelled = connection.begin_many(300).await;
        written().await;
        for (_, mut stream) in cancelled {
            stream.send_reset(Reason::CANCEL);
        }
        written().await;
        node.signal(Signal::CONT);
        kept.extend(connection.begin_many(10).await);
        connection.finish(kept).await;
    });
}

#[test]
fn a_thousand_calls_are_taken_at_once() {
    at_each_listener(1000, async |_, mut connection| {
        let mut calls = connection.begin_many(1000).await;
        // The last is answered while all the others are open.
        connection.finish(calls.split_off(999)).await;
        connection.finish(calls).await;
    });
}

#[test]
fn large_headers_are_taken() {
    at_each_listener(2, async |_, mut connection| {
        let many = (0..60).map(|number| format!("{number:~<1024}")).collect();
        for cookies in [vec!["~".repeat(60 << 10)], many] {
            let call = connection.begin(&cookies).await;
            connection.finish(vec![call]).await;
        }
    });
}
