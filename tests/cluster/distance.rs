//! Nodes that are far apart: each reaches the others through a relay that holds every byte back.

use std::time::Duration;

use serde_json::json;
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use crate::common::{Load, admitted, await_log, request};
use crate::support::cluster::Cluster;
use crate::support::machine::Turn;
use crate::support::{in_parallel, wait_until};

const POLICY: &str = r#"
[limits]
units = { kind = "quota", limit = 100_000, period = "month", per = ["account"] }
burst = { kind = "rate", limit = 100_000, window = "10s", per = ["account"] }
[operations]
spend = { limits = ["units"] }
browse = { limits = ["burst"] }
"#;

/// Three nodes with default flags, not yet started. The relays run for as long as the runtime.
fn apart(round_trip: Duration) -> (Cluster, Runtime) {
    let (cluster, runtime) = (Cluster::new(3, POLICY), Runtime::new().unwrap());
    let mut peers = Vec::new();
    for node in &cluster.nodes {
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        peers.push(format!("{}={}", node.name, listener.local_addr().unwrap()));
        runtime.spawn(relay(listener, node.peer_address.clone(), round_trip));
    }
    let cluster = cluster.with_command(|_, command| {
        command.retain(|flag| !flag.starts_with("--peers="));
        command.push(format!("--peers={}", peers.join(",")));
    });
    (cluster, runtime)
}

async fn relay(listener: TcpListener, target: String, round_trip: Duration) -> io::Result<()> {
    loop {
        let (caller, target) = (listener.accept().await?.0, target.clone());
        tokio::spawn(async move {
            // For TCP's own handshake.
            sleep(round_trip).await;
            let callee = TcpStream::connect(target).await?;
            caller.set_nodelay(true)?;
            callee.set_nodelay(true)?;
            let (caller, callee) = (caller.into_split(), callee.into_split());
            tokio::try_join!(
                carry(caller.0, callee.1, round_trip / 2),
                carry(callee.0, caller.1, round_trip / 2)
            )
        });
    }
}

async fn carry(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, delay: Duration) -> io::Result<()> {
    let (sent, mut under_way) = mpsc::channel(1024);
    let send = async move {
        let mut buffer = vec![0; 16 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            let piece = (Instant::now() + delay, buffer[..length].to_vec());
            sent.send(piece).await.ok();
        }
        Ok(())
    };
    let deliver = async move {
        while let Some((due, bytes)) = under_way.recv().await {
            sleep_until(due).await;
            to.write_all(&bytes).await?;
        }
        Ok(())
    };
    tokio::try_join!(send, deliver).map(drop)
}

#[test]
fn nodes_on_two_continents_serve_keep_their_leader_and_replace_it() {
    let _turn = Turn::alone();
    let (cluster, _relays) = apart(Duration::from_millis(160));
    cluster.start_stopped();
    let (leader, followers) = cluster.roles();
    let term = leader.status().number("/term");

    let all: Vec<_> = cluster.running().collect();
    let answers = Load::during(&all, &request("spend", "a"), |_| {
        in_parallel(3, 3, |turn| {
            for _ in 0..5 {
                cluster[turn].check(&request("browse", "a")).is(200);
                cluster[turn].usage("units?account=a");
            }
        });
    });
    let used = admitted(&answers);
    assert_eq!(used, answers.len());
    for node in &all {
        node.usage("units?account=a").has(json!({"used": used}));
        node.status().has(json!({"term": term}));
        assert!(!node.log().contains("WARN"), "{}", node.log());
    }

    leader.kill();
    cluster.leader();
    for node in followers {
        wait_until("the survivors to serve", || {
            node.check(&request("spend", "b")).status == 200
        });
        node.usage("units?account=a").has(json!({"used": used}));
    }
}

#[test]
fn a_link_that_is_too_slow_is_named_in_the_log() {
    let (cluster, _relays) = apart(Duration::from_millis(400));
    cluster.nodes.iter().for_each(|node| node.spawn());
    await_log(
        &cluster[0],
        "the link to n2 is too slow: a round trip takes 4",
    );
}
