//! Calls between two nodes.

use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::timeout;

use super::cluster::{Cluster, Link, RARELY};
use crate::consensus::transport::Local;
use crate::consensus::transport::message::{Hello, Rpc};

#[tokio::test]
async fn a_call_that_a_power_cut_left_unanswered_ends_when_the_peer_is_back() {
    let cluster = Cluster::seeded(3, RARELY).await;
    let [caller, callee] = [0, 1].map(|number| cluster.node(number).observer.clone());
    let (peer, hour) = (
        caller.peers.by_node(callee.me.node).unwrap(),
        Duration::from_secs(3600),
    );
    peer.probe(hour).await.unwrap();
    cluster.set_links(&[1], Link::Silent);
    let mut call = pin!(peer.call(&Rpc::Status, hour));
    assert!(call.as_mut().now_or_never().is_none());

    let mut hello = callee.me.hello(&caller.me.name, None);
    hello
        .extensions
        .insert(Hello::INCARNATION.into(), "another".into());
    peer.has_called(&hello);
    let ended = timeout(Duration::from_secs(60), call).await;
    assert!(ended.expect("it still waits").is_err());
}
