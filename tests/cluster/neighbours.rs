//! What one caller does must not make another's calls fail.

use std::io::Write;
use std::net::TcpStream;

use bytes::Bytes;
use serde_json::{Value, json};

use crate::common::{Load, await_log, converge, costing, request, with};
use crate::support::cluster::Cluster;
use crate::support::http::Client;
use crate::support::node::Node;
use crate::support::wait_until;

const POLICY: &str = r#"
[limits]
units = { kind = "quota", limit = 1_000_000, period = "month", per = ["account"] }
devices = { kind = "rate", limit = 1000, window = "1h", per = ["device"], max_keys = 4000 }

[operations]
spend = { limits = ["units"] }
ping = { limits = ["devices"] }
"#;

/// Gives the call with a number.
type Body<'a> = &'a dyn Fn(usize) -> Value;

/// Sends batches to each node in turn until a call is refused, and says how many were admitted.
fn flood(cluster: &Cluster, path: &str, body: impl Fn(usize) -> Value) -> usize {
    let mut admitted = 0;
    for round in 0..100 {
        let calls = (0..200).map(|it| json!({"path": path, "body": body(round * 200 + it)}));
        let batch = json!({"calls": Vec::from_iter(calls)});
        let answered = cluster[round].post("/v1/batch", &batch).is(200);
        let answers = answered["answers"].as_array().unwrap();
        admitted += answers.iter().filter(|it| it["status"] == 200).count();
        let is_full = |it: &&Value| it["body"]["error"]["code"] == "state_full";
        if let Some(refused) = answers.iter().find(is_full) {
            let message = refused["body"]["error"]["message"].as_str().unwrap();
            assert!(message.contains("holds its share"), "{message}");
            return admitted;
        }
    }
    panic!("the flood was never stopped")
}

fn ping(account: &str, device: usize) -> Value {
    json!({"operation": "ping", "keys": {"account": account, "device": format!("{account}{device}")}})
}

#[test]
fn no_bad_neighbour() {
    let keyed = |number: usize| {
        with(
            &costing("spend", "hog", 0),
            json!({"idempotency_key": number.to_string()}),
        )
    };
    let held = |_| with(&request("spend", "hog"), json!({"ttl_ms": 86_400_000}));
    let floods: [(_, _, Body, _); 3] = [
        ("max_records = 1600", "/v1/check", &keyed, 1500..=1500),
        ("max_bytes = '1MB'", "/v1/reserve", &held, 880..=930),
        ("", "/v1/check", &|number| ping("hog", number), 3750..=3750),
    ];
    for (state, path, body, share) in floods {
        let cluster = Cluster::start(3, &format!("{POLICY}[state]\n{state}\n"));
        let admitted = flood(&cluster, path, body);
        assert!(share.contains(&admitted), "{state}: {admitted}");
        cluster.crash_and_restart();
        for (number, node) in cluster.nodes.iter().enumerate() {
            node.post(path, &body(99_999)).fails(503, "state_full");
            node.check(&ping("quiet", number)).is(200);
            let key = json!({"idempotency_key": number.to_string()});
            node.confirm(&node.reserve(&with(&request("spend", "quiet"), key)).is(200))
                .is(200);
            let status = node.status();
            assert_eq!(
                status["records"]["largest"][0]["keys"],
                json!({"account": "hog"})
            );
            assert_eq!(status.number("/records/largest/0/percent"), 93);
            let (tag, metrics) = (
                status.string("/records/largest/0/tag"),
                node.get("/metrics").text,
            );
            assert!(metrics.contains(&format!(
                "quorate_account_state_ratio{{tag=\"{tag}\"}} 0.93"
            )));
            assert!(!metrics.contains("hog"));
        }
        cluster[0]
            .put_account("hog", &json!({"overrides": {"units": 0}}))
            .is(200);
        converge(&cluster);
    }
}

#[test]
fn a_key_for_retries_costs_a_check_of_rates_nothing() {
    let cluster = Cluster::start(1, POLICY);
    let (node, key) = (&cluster[0], json!({"idempotency_key": "quorate-retry:1"}));
    wait_until("a local decision", || {
        node.check(&with(&ping("a", 1), key.clone())).is(200)["decided"] == "local"
    });
    let spend = with(&request("spend", "a"), key);
    node.check(&spend).is(200);
    node.check(&spend).is(200).has(json!({"replayed": true}));
    node.status()
        .has(json!({"records": {"idempotency_keys": 1}}));
}

/// A node whose shell has first run `ulimit` with these arguments.
fn limited(arguments: &str, policy: &str) -> Cluster {
    let script = format!(r#"ulimit {arguments} && exec "$@""#);
    let shell = ["sh", "-c", &script, "sh"].map(String::from);
    Cluster::new(1, policy)
        .with_command(|_, words| drop(words.splice(..0, shell.clone())))
        .with_command(|_, words| words.push("--checkpoint-entries=10".into()))
        .started()
}

#[test]
fn idle_connections_take_neither_the_nodes_files_nor_a_callers_place() {
    let cluster = limited("-n 300", POLICY);
    let node = &cluster[0];
    let _idle = Vec::from_iter((0..600).map(|_| TcpStream::connect(&node.address).unwrap()));
    let has_checkpoints = |node: &Node| node.status().number("/checkpoint_index") > 50;
    wait_until("checkpoints", || {
        let new = Client::new(&node.address);
        let body = request("spend", "a").to_string();
        new.send("POST", "/v1/check", &[], body).unwrap().is(200);
        has_checkpoints(node)
    });
    assert!(!node.log().contains("cannot accept"), "{}", node.log());
}

#[test]
fn uploads_that_stall_give_their_room_to_other_batches() {
    let cluster = Cluster::start_alone(1, POLICY);
    let stall = |_| {
        let mut stream = TcpStream::connect(&cluster[0].address).unwrap();
        let head = "POST /v1/batch HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000000\r\n\r\n{";
        stream.write_all(head.as_bytes()).unwrap();
        stream
    };
    let _stalled = Vec::from_iter((0..14).map(stall));
    let call = json!({"path": "/v1/check", "body": request("spend", "quiet")});
    let batch = json!({"calls": vec![call; 200]});
    for _ in 0..5 {
        cluster[0].post("/v1/batch", &batch).is(200);
    }
    assert_eq!(cluster[0].usage("units?account=quiet")["used"], 1000);
}

/// Asks so many times on one HTTP/2 connection, and takes 1,000 bytes of each answer.
async fn leave_unread(node: &Node, path: &str, times: usize) -> Vec<h2::RecvStream> {
    let stream = tokio::net::TcpStream::connect(&node.address).await.unwrap();
    let mut client = h2::client::Builder::new();
    client
        .initial_window_size(1000)
        .initial_connection_window_size(16 << 20);
    let (mut sender, connection) = client.handshake::<_, Bytes>(stream).await.unwrap();
    tokio::spawn(connection);
    let mut bodies = Vec::new();
    for _ in 0..times {
        sender = sender.ready().await.unwrap();
        let request = http::Request::get(format!("http://{}{path}", node.address));
        let (answer, _) = (sender.send_request(request.body(()).unwrap(), true)).unwrap();
        bodies.push(answer.await.unwrap().into_body());
    }
    bodies
}

async fn read_on(mut body: h2::RecvStream) -> Option<Vec<u8>> {
    let mut text = Vec::new();
    while let Some(piece) = body.data().await {
        let piece = piece.ok()?;
        body.flow_control().release_capacity(piece.len()).ok()?;
        text.extend(piece);
    }
    Some(text)
}

#[test]
fn short_answers_that_pile_up_unread_cost_their_caller_its_connection() {
    let policy = format!("{POLICY}# {}\n", "x".repeat(15 << 10));
    let cluster = Cluster::start_alone(1, &policy);
    let (node, runtime) = (&cluster[0], tokio::runtime::Runtime::new().unwrap());
    let leave = |times| runtime.block_on(leave_unread(node, "/v1/policy", times));
    let closed = || node.metric(r#"connections_shed_total{fate="stalled"}"#);
    // Some 5,100 fit in 96 MiB.
    let (mut first, mut second) = (leave(3000), leave(1950));
    assert_eq!(closed(), None);
    let mut third = leave(300);
    await_log(node, "left too many answers unread");
    assert_eq!(closed(), Some(1.0));

    let read = |body| Some(runtime.block_on(read_on(body))? == policy.as_bytes());
    assert_eq!(
        [&mut first, &mut second, &mut third].map(|it| read(it.remove(0))),
        [None, Some(true), Some(true)]
    );
}

#[test]
fn answers_that_nobody_reads_give_their_room_to_those_that_are_read() {
    let policy = format!("{POLICY}# {}\n", "x".repeat(1 << 20));
    let cluster = Cluster::start_alone(1, &policy);
    let (node, runtime) = (&cluster[0], tokio::runtime::Runtime::new().unwrap());
    let mut unread = runtime.block_on(leave_unread(node, "/v1/policy", 100));
    // 63 of them fit in 64 MiB.
    assert_eq!(node.metric("answers_cut_total"), Some(37.0));
    assert!(node.get("/v1/policy").text == policy);

    let read = |body| Some(runtime.block_on(read_on(body))? == policy.as_bytes());
    assert_eq!(
        [0, 98].map(|it| read(unread.remove(it))),
        [None, Some(true)]
    );
}

#[test]
#[cfg(target_os = "linux")]
fn the_kernel_is_not_left_holding_what_nobody_reads() {
    let cluster = Cluster::start_alone(1, &format!("{POLICY}# {}\n", "x".repeat(1 << 20)));
    let stall = |_| {
        let mut stream = TcpStream::connect(&cluster[0].address).unwrap();
        let head = "GET /v1/policy HTTP/1.1\r\nHost: localhost\r\n\r\n";
        stream.write_all(head.as_bytes()).unwrap();
        stream.peek(&mut [0]).unwrap();
        stream
    };
    let _stalled = Vec::from_iter((0..100).map(stall));
    // So the node still had them all.
    assert_eq!(cluster[0].metric("answers_cut_total"), Some(37.0));
}

#[test]
fn changes_that_pile_up_are_refused_and_hold_up_neither_reads_nor_checks() {
    let cluster = Cluster::start_alone(1, POLICY);
    let (node, runtime) = (&cluster[0], tokio::runtime::Runtime::new().unwrap());
    let bodies = runtime.block_on(async {
        let stream = tokio::net::TcpStream::connect(&node.address).await.unwrap();
        let mut bodies = Vec::new();
        let (mut sender, connection) = h2::client::handshake(stream).await.unwrap();
        tokio::spawn(connection);
        for _ in 0..4096 {
            sender = sender.ready().await.unwrap();
            let request = http::Request::put(format!("http://{}/v1/accounts/a", node.address));
            bodies.push((sender.send_request(request.body(()).unwrap(), false)).unwrap());
        }
        bodies
    });
    let mut one_more = TcpStream::connect(&node.address).unwrap();
    let head = "PUT /v1/accounts/a HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n";
    one_more.write_all(head.as_bytes()).unwrap();
    let refused = || node.metric(r#"errors_total{code="overloaded"}"#);
    wait_until("one is refused", || refused() == Some(1.0));

    let change = || node.send("PUT", "/v1/accounts/b", "{}");
    change().fails(503, "overloaded");
    node.get("/v1/accounts").is(200);
    node.check(&request("spend", "quiet")).is(200);
    drop(bodies);
    wait_until("there is room again", || change().status == 200);
}

#[test]
fn a_node_warns_if_its_memory_cannot_hold_the_cap() {
    let cluster = Cluster::start(1, &format!("{POLICY}[state]\nmax_bytes = '100TiB'\n"));
    await_log(&cluster[0], "a ledger at its max_bytes of 100.0 TiB needs");
}

#[test]
fn a_long_policy_fails_no_check() {
    let cluster = Cluster::start_alone(3, POLICY);
    let more = (0..4000).map(|number| {
        format!("[limits.l{number}]\nkind = 'rate'\nlimit = 9\nwindow = '1m'\nper = ['account']\n[operations.o{number}]\nlimits = ['l{number}']\n")
    });
    let (policy, term) = (
        String::from(POLICY) + &String::from_iter(more),
        cluster[0].status().number("/term"),
    );
    let answers = Load::during(
        &Vec::from_iter(&cluster.nodes),
        &request("spend", "a"),
        |load| {
            cluster[1].send("PUT", "/v1/policy", policy).is(200);
            load.runs_on();
        },
    );
    answers.into_iter().for_each(|it| drop(it.is(200)));
    cluster[2].check(&request("o3999", "a")).is(200);
    assert_eq!(cluster[0].status().number("/term"), term);
    cluster.crash_and_restart();
    cluster[0].check(&request("o3999", "b")).is(200);
}

#[test]
fn long_policies_that_are_sent_at_once_are_each_set_whole() {
    let cluster = Cluster::start(3, POLICY);
    // The pieces are cut inside these characters, unless care is taken.
    let texts = ["é", "€", "😀"].map(|it| format!("{POLICY}# {}\n", it.repeat(60_000)));
    std::thread::scope(|scope| {
        for (node, text) in cluster.nodes.iter().zip(&texts) {
            scope.spawn(|| node.send("PUT", "/v1/policy", text.clone()).is(200));
        }
    });
    let version = |number| {
        cluster[0]
            .get(&format!("/v1/policy/versions/{number}"))
            .text
    };
    let stored = [2, 3, 4].map(version);
    assert!(texts.iter().all(|it| stored.contains(it)));
}

#[test]
fn a_long_policy_that_would_drop_counters_is_refused_before_it_is_sent() {
    let cluster = Cluster::start(3, POLICY);
    cluster[0].check(&request("spend", "a")).is(200);
    let text = format!(
        "{}# {}\n",
        POLICY.replace("units", "credits"),
        "x".repeat(2 << 20)
    );
    let before = cluster[0].status().number("/applied_index");
    (cluster[0].send("PUT", "/v1/policy", text.clone())).fails(409, "would_drop_counters");
    // It has 64 pieces.
    assert!(cluster[0].status().number("/applied_index") < before + 32);

    cluster[0]
        .send("PUT", "/v1/policy?force=true", text)
        .is(200);
    cluster[0].check(&request("spend", "a")).is(200);
    converge(&cluster);
}

#[test]
fn only_an_admin_is_told_who_holds_the_most() {
    let flags = [
        "--check-token=check-token-of-the-test",
        "--admin-token=admin-token-of-the-test",
    ];
    let cluster = Cluster::new(1, POLICY).with_command(|_, it| it.extend(flags.map(String::from)));
    let node = &cluster[0];
    node.spawn();
    node.wait_ready();
    let send = |role: &str, method, path, body: String| {
        let token = format!("{role}-token-of-the-test");
        node.client()
            .send(method, path, &[("Quorate-Token", &token)], body)
            .unwrap()
            .is(200)
    };
    send(
        "check",
        "POST",
        "/v1/check",
        request("spend", "acme").to_string(),
    );
    for (role, is_told) in [("check", false), ("admin", true)] {
        assert_eq!(
            send(role, "GET", "/v1/status", String::new())
                .text
                .contains("acme"),
            is_told
        );
    }
}
