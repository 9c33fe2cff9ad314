//! Spans, sent as OTLP's JSON to a collector on loopback. tests/deploy/ sends protobuf to a real one.

use std::net::TcpListener;
use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::common::{await_log, request};
use crate::grpc::{self, AUTHORIZATION, RATE_LIMIT};
use crate::support::cluster::Cluster;
use crate::support::http::{builder, holds};
use crate::support::machine::Ports;
use crate::support::node::Node;
use crate::support::{wait_for, wait_until};

const POLICY: &str = r#"
[limits]
units = { kind = "quota", limit = 100, period = "forever", per = ["account"] }
[operations]
spend = { limits = ["units"], routes = ["GET /{account}"] }
"#;
const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

struct Collector {
    endpoint: String,
    /// Each `ResourceSpans`, with the headers that it came with.
    received: Arc<Mutex<Vec<(HeaderMap, Value)>>>,
    _runtime: Runtime,
}

impl Collector {
    /// It is busy for the first `refusals` requests.
    fn start(refusals: usize) -> Collector {
        let (runtime, received) = (Runtime::new().unwrap(), Arc::<Mutex<Vec<_>>>::default());
        let listener = runtime
            .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
            .unwrap();
        let endpoint = format!(
            "OTEL_EXPORTER_OTLP_ENDPOINT=http://{}",
            listener.local_addr().unwrap()
        );
        let (kept, refusals) = (received.clone(), Arc::new(Mutex::new(0..refusals)));
        let take = async move |headers: HeaderMap, body: String| {
            if refusals.lock().next().is_some() {
                return StatusCode::SERVICE_UNAVAILABLE;
            }
            let body: Value = serde_json::from_str(&body).unwrap();
            kept.lock()
                .push((headers, body["resourceSpans"][0].clone()));
            StatusCode::OK
        };
        runtime.spawn(
            axum::serve(listener, Router::new().route("/v1/traces", post(take))).into_future(),
        );
        Collector {
            endpoint,
            received,
            _runtime: runtime,
        }
    }

    fn watching(&self, cluster: Cluster, variables: &[&str]) -> Cluster {
        let own = [&self.endpoint, "OTEL_EXPORTER_OTLP_PROTOCOL=http/json"];
        cluster
            .with_variables(&[&own, variables].concat())
            .started()
    }

    /// With their attributes as objects.
    fn spans(&self) -> Vec<Value> {
        let received = self.received.lock();
        let spans = received
            .iter()
            .flat_map(|it| it.1["scopeSpans"][0]["spans"].as_array().unwrap());
        spans.map(flattened).collect()
    }

    #[track_caller]
    fn assert_child(&self, parent: u64, expected: Value) {
        let is_child = |span: &Value| span["parentSpanId"] == format!("{parent:016x}");
        let span = wait_for("a span", || self.spans().into_iter().find(is_child));
        let time = |name: &str| span[name].as_str().unwrap().parse::<u64>().unwrap();
        assert!(time("startTimeUnixNano") < time("endTimeUnixNano"));
        let common = json!({"traceId": TRACE, "kind": 2});
        assert!(holds(&span, &common) && holds(&span, &expected), "{span:#}");
    }
}

fn flattened(owner: &Value) -> Value {
    let mut flat = owner.clone();
    for pair in owner["attributes"].as_array().unwrap() {
        let value = pair["value"].as_object().unwrap().values().next().unwrap();
        flat[pair["key"].as_str().unwrap()] = value.clone();
    }
    flat
}

fn parent(span: u64) -> String {
    format!("00-{TRACE}-{span:016x}-01")
}

fn send(node: &Node, traceparent: &str, call: &str, body: &Value) -> u16 {
    let (method, path) = call.split_once(' ').unwrap();
    let headers = [
        ("traceparent", traceparent),
        ("tracestate", "vendor=1"),
        ("quorate-token", "s3cret"),
    ];
    let answer = node.client().send(method, path, &headers, body.to_string());
    answer.unwrap().status
}

#[test]
fn each_front_end_makes_a_child_of_its_callers_span_with_no_secret_in_it() {
    let (collector, ports) = (Collector::start(1), Ports::claim());
    let flags = [
        "--admin-token=s3cret".to_owned(),
        format!("--envoy-listen={}", ports.address(0)),
    ];
    let cluster = Cluster::new(1, POLICY).with_command(|_, it| it.extend(flags.clone()));
    let cluster = collector.watching(
        cluster,
        &[
            "OTEL_BSP_SCHEDULE_DELAY=20",
            "OTEL_SERVICE_NAME=limits",
            "OTEL_RESOURCE_ATTRIBUTES=service.name=other, region=eu%20west",
            "OTEL_EXPORTER_OTLP_HEADERS=authorization=Bearer%20hunter2",
        ],
    );
    let (node, spend) = (&cluster[0], request("spend", "s3cret"));
    let dear = json!({"operation": "spend", "keys": {"account": "s3cret"}, "cost": 101});
    let batch = json!({"calls": [{"path": "/v1/check", "body": spend}, {"path": "/v1/check", "body": dear}]});
    for (number, call, body, expected) in [
        (
            1,
            "POST /v1/check",
            &spend,
            json!({
                "name": "POST /v1/check", "traceState": "vendor=1", "http.response.status_code": "200",
                "quorate.operation": "spend", "quorate.allowed": true, "quorate.decided": "leader",
            }),
        ),
        (
            2,
            "POST /v1/reserve",
            &dear,
            json!({"quorate.refused_by": "units", "quorate.allowed": false, "status": {"code": 0}}),
        ),
        (
            3,
            "POST /v1/check",
            &request("s3cret", "a"),
            json!({"quorate.error": "unknown_operation", "status": {"code": 0}}),
        ),
        (
            4,
            "POST /v1/batch",
            &batch,
            json!({"quorate.decisions": "2", "quorate.refusals": "1"}),
        ),
        (
            5,
            "GET /v1/auth/s3cret?s3cret",
            &json!({}),
            json!({"name": "GET /v1/auth/{path}", "quorate.allowed": true}),
        ),
        (
            6,
            "PUT /v1/accounts/s3cret",
            &json!({}),
            json!({"name": "PUT /v1/accounts/{id}"}),
        ),
    ] {
        send(node, &parent(number), call, body);
        collector.assert_child(number, expected);
    }

    let ask = |method, traceparent: &str, message: Vec<u8>| {
        let url = format!("http://{}/{method}", ports.address(0));
        let metadata = [("quorate-token", "s3cret"), ("traceparent", traceparent)];
        grpc::call::<()>(builder(), &url, &metadata, &message).unwrap();
    };
    ask(
        RATE_LIMIT,
        &parent(7),
        grpc::limit_request("operation=spend account=s3cret"),
    );
    collector.assert_child(
        7,
        json!({"name": RATE_LIMIT, "rpc.grpc.status_code": "0", "quorate.allowed": true}),
    );
    // The gateway's own span comes before its client's.
    for (gateway, expected) in [(parent(8), 8), (String::new(), 9)] {
        let client = [("traceparent", &*parent(9))];
        ask(
            AUTHORIZATION,
            &gateway,
            grpc::check_request("GET /s3cret", &client),
        );
        collector.assert_child(expected, json!({"name": AUTHORIZATION}));
    }

    assert_eq!(
        send(
            node,
            &parent(10).replace("a-01", "a-00"),
            "POST /v1/check",
            &spend
        ),
        200
    );
    assert_eq!(send(node, &parent(11), "GET /readyz", &json!({})), 200);
    assert_eq!(send(node, "nonsense", "POST /v1/check", &spend), 200);
    let is_root = |span: &Value| span["parentSpanId"] == "" && span["traceId"] != TRACE;
    wait_until("a new trace", || collector.spans().iter().any(is_root));
    assert_eq!(collector.spans().len(), 10);

    let received = collector.received.lock();
    assert_eq!(received[0].0["authorization"], "Bearer hunter2");
    let resource =
        json!({"service.name": "limits", "region": "eu west", "service.instance.id": "n1"});
    assert!(holds(&flattened(&received[0].1["resource"]), &resource));
    assert!(!format!("{received:?}").contains("s3cret") && !node.log().contains("hunter2"));
}

#[test]
fn a_node_samples_as_it_is_told_and_sends_what_is_left_as_it_stops() {
    let collector = Collector::start(0);
    let variables = [
        "OTEL_TRACES_SAMPLER=parentbased_always_off",
        "OTEL_BSP_SCHEDULE_DELAY=3600000",
    ];
    let cluster = collector.watching(Cluster::new(1, POLICY), &variables);
    cluster[0].check(&request("spend", "a")).is(200);
    send(
        &cluster[0],
        &parent(1),
        "POST /v1/check",
        &request("spend", "a"),
    );
    cluster[0].stop();
    collector.assert_child(1, json!({}));
    assert_eq!(collector.spans().len(), 1);
}

#[test]
fn a_collector_that_never_answers_costs_only_spans() {
    let mute = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!(
        "OTEL_EXPORTER_OTLP_ENDPOINT=http://{}/s3cret",
        mute.local_addr().unwrap()
    );
    let variables = [
        &endpoint,
        "OTEL_BSP_MAX_QUEUE_SIZE=8",
        "OTEL_EXPORTER_OTLP_TIMEOUT=200",
    ];
    let cluster = Cluster::new(1, POLICY).with_variables(&variables).started();
    let node = &cluster[0];
    for _ in 0..100 {
        node.check(&request("spend", "a")).is(200);
    }
    let spans = |outcome| node.metric(&format!("spans_total{{outcome=\"{outcome}\"}}"));
    await_log(node, "spans are lost");
    wait_until("the loss to be counted", || spans("failed") > Some(0.0));
    assert!(spans("dropped") > Some(0.0) && spans("exported") == Some(0.0));
    assert!(!node.log().contains("s3cret"));
    node.stop();
}

#[test]
fn a_protocol_that_is_not_built_is_refused_unless_tracing_is_off() {
    let collector = Collector::start(0);
    let variables = [&collector.endpoint, "OTEL_EXPORTER_OTLP_PROTOCOL=grpc"];
    let cluster = Cluster::new(1, POLICY).with_variables(&variables);
    cluster[0].spawn();
    assert_eq!(cluster[0].wait_exit().code(), Some(2));
    await_log(&cluster[0], "use http/protobuf or http/json");
    assert!(!cluster[0].data_dir.exists());

    let cluster = cluster
        .with_variables(&["OTEL_SDK_DISABLED=true"])
        .started();
    assert_eq!(
        send(
            &cluster[0],
            &parent(1),
            "POST /v1/check",
            &request("spend", "a")
        ),
        200
    );
    assert!(!cluster[0].get("/metrics").text.contains("spans_total"));
    cluster[0].stop();
    assert!(collector.spans().is_empty());
}
