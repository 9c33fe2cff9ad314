//! Only the data directories that formed a cluster ever take part in it.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::cluster::{Cluster, Link, RARELY, spend, until};

async fn spend_one(cluster: &Cluster, number: usize) {
    while spend(&cluster.ready(number).await, "a", 1).await.is_err() {}
}

#[tokio::test]
async fn a_cluster_forms_only_with_every_member_and_survives_restarts_meanwhile() {
    let mut cluster = Cluster::plan(3, RARELY).await;
    cluster.start(0).await;
    cluster.start(1).await;
    let first = cluster.node(0);
    let missing = &first.observer.peers.contacts[1];
    until("the third is missed", || missing.is_gone().then_some(())).await;
    assert_eq!(
        (first.status().role, first.status().cluster_id),
        ("forming", None)
    );

    cluster.stop(0).await;
    cluster.start(2).await;
    cluster.start(0).await;
    let id = until("the cluster has an id", || {
        cluster.node(0).status().cluster_id
    })
    .await;
    for number in 0..3 {
        cluster.stop(number).await;
    }
    for number in 0..3 {
        cluster.start(number).await;
    }
    for number in 0..3 {
        assert_eq!(cluster.ready(number).await.status().cluster_id.unwrap(), id);
    }
}

#[tokio::test]
async fn a_wiped_node_waits_and_the_others_serve_on() {
    // The first node is the one that forms clusters.
    for wiped in [0, 1] {
        let mut cluster = Cluster::seeded(3, RARELY).await;
        cluster.stop(wiped).await;
        cluster.nodes[wiped].directory = cluster.new_directory();
        cluster.start(wiped).await;
        let is_outside = || (cluster.node(wiped).status().role == "joining").then_some(());
        until("the node has found the cluster", is_outside).await;
        spend_one(&cluster, 2).await;
        let node = cluster.node(wiped);
        assert_eq!((node.status().term, node.proof()), (0, None));
    }
}

#[tokio::test]
async fn a_node_from_another_cluster_halts_and_the_others_serve_on() {
    let mut other = Cluster::seeded(3, RARELY).await;
    other.stop(2).await;
    let mut cluster = Cluster::seeded(3, RARELY).await;
    cluster.stop(2).await;
    cluster.nodes[2].directory = other.copy_directory(2);
    cluster.start(2).await;
    assert!(cluster.halted(2).await.contains("another cluster"));
    spend_one(&cluster, 0).await;
    assert!(cluster.node(2).proof().is_none());
    assert!(
        cluster.nodes[..2]
            .iter()
            .all(|node| node.events.lock().halted.is_none())
    );
}

#[tokio::test]
async fn a_node_whose_log_went_back_halts_and_stays_down() {
    let mut cluster = Cluster::seeded(3, RARELY).await;
    // Only a leader that saw the node's later entries can tell, so an election spoils an attempt.
    let (stale, leader) = loop {
        let leader = cluster.leader().await;
        let (stale, term) = ((leader + 1) % 3, cluster.node(leader).status().term);
        cluster.stop(stale).await;
        let old_copy = cluster.copy_directory(stale);
        cluster.start(stale).await;
        spend_one(&cluster, stale).await;
        let lag = || cluster.node(leader).status().members[stale].lag;
        until("the entry is stored", || {
            lag().is_none_or(|lag| lag == 0).then_some(())
        })
        .await;
        cluster.stop(stale).await;
        cluster.nodes[stale].directory = old_copy;
        cluster.start(stale).await;
        let halted = || cluster.nodes[stale].events.lock().halted.is_some();
        let is_over = || halted() || cluster.node(leader).status().term > term;
        until("the node halts", || is_over().then_some(())).await;
        if halted() {
            break (stale, leader);
        }
    };
    assert!(cluster.halted(stale).await.contains("it is an old copy"));
    assert!(cluster.node(stale).proof().is_none());
    cluster.stop(stale).await;
    spend_one(&cluster, leader).await;
    cluster.set_links(&[stale], Link::Silent);
    let refusal = cluster.try_start(stale).await.unwrap_err();
    assert!(refusal.to_string().contains("it is an old copy"));
}

#[tokio::test]
async fn the_peer_port_hangs_up_on_other_protocols() {
    let cluster = Cluster::seeded(3, RARELY).await;
    let address = &cluster.node(0).status().members[1].address;
    for junk in [&b"GET / HTTP/1.1\r\n\r\n"[..], b"\0\0\0\x03abc", b"\0\0"] {
        let mut stream = TcpStream::connect(address).await.unwrap();
        stream.write_all(junk).await.unwrap();
        let mut answer = Vec::new();
        stream.read_to_end(&mut answer).await.ok();
        assert!(answer.len() < 200);
    }
    spend_one(&cluster, 1).await;
}
