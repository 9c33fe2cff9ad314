//! Commands are applied once, and only with a quorum, whatever happens to nodes and links.
//!
//! No test here depends on how fast the machine is, so each allows a caller to be told `Unknown`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::cluster::{Cluster, Link, RARELY, deadline, spend, until};
use crate::consensus::time::wall;
use crate::consensus::{Consensus, Unavailable};
use crate::env::clock::Instant;
use crate::ledger::{Command, Outcome};

/// Clients that spend through one node until told to stop. Client N pays N at a time.
struct Load {
    clients: Vec<JoinHandle<(u64, u64)>>,
    answered: Arc<AtomicU64>,
    stopping: Arc<AtomicBool>,
}

impl Load {
    fn start(node: Consensus, clients: u64) -> Load {
        let (answered, stopping) = (Arc::<AtomicU64>::default(), Arc::<AtomicBool>::default());
        let client = |cost: u64| {
            let (node, answered, stopping) = (node.clone(), answered.clone(), stopping.clone());
            tokio::spawn(async move {
                let (mut admitted, mut unknown) = (0, 0);
                while !stopping.load(Relaxed) {
                    match spend(&node, &cost.to_string(), cost)
                        .await
                        .map(|it| it.outcome)
                    {
                        Ok(Outcome::Decision(decision)) => {
                            admitted += 1;
                            answered.fetch_add(1, Relaxed);
                            let standing = &decision.standings[0];
                            assert!(standing.key.parts().eq([cost.to_string()]));
                            let possible = admitted * cost..=(admitted + unknown) * cost;
                            assert!(possible.contains(&standing.level.used));
                        }
                        Ok(other) => panic!("{other:?}"),
                        Err(Unavailable::Unknown) => unknown += 1,
                        Err(_) => sleep(Duration::from_millis(5)).await,
                    }
                }
                (admitted, unknown)
            })
        };
        Load {
            clients: (1..=clients).map(client).collect(),
            answered,
            stopping,
        }
    }

    async fn advance(&self, answers: u64) {
        let goal = self.answered.load(Relaxed) + answers;
        until("the load advances", || {
            (self.answered.load(Relaxed) >= goal).then_some(())
        })
        .await;
    }

    /// Checks every running node's ledger against what the clients were told.
    async fn verify(self, cluster: &Cluster) {
        self.stopping.store(true, Relaxed);
        for (cost, client) in (1..).zip(join_all(self.clients).await) {
            let (admitted, unknown) = client.unwrap();
            for number in 0..cluster.nodes.len() {
                if cluster.nodes[number].running.is_some() {
                    let used = cluster.used(number, &cost.to_string()).await;
                    assert!((admitted * cost..=(admitted + unknown) * cost).contains(&used));
                }
            }
        }
    }
}

#[tokio::test]
async fn a_cluster_of_one_keeps_its_ledger_through_purges_and_restarts() {
    let mut cluster = Cluster::seeded(1, 20).await;
    let load = Load::start(cluster.node(0), 1);
    until("the log is purged", || {
        (cluster.node(0).status().purged_index > 0).then_some(())
    })
    .await;
    load.verify(&cluster).await;
    let used = cluster.used(0, "1").await;
    for _ in 0..2 {
        cluster.stop(0).await;
        cluster.start(0).await;
        assert_eq!(cluster.used(0, "1").await, used);
    }
}

#[tokio::test]
async fn every_node_restarts_twice_after_a_purge_and_nothing_is_lost() {
    let mut cluster = Cluster::seeded(3, 20).await;
    let load = Load::start(cluster.node(1), 1);
    let all_purged = || (0..3).all(|number| cluster.node(number).status().purged_index > 0);
    until("every log is purged", || all_purged().then_some(())).await;
    load.verify(&cluster).await;
    let used = cluster.used(0, "1").await;
    for _ in 0..2 {
        for number in 0..3 {
            cluster.stop(number).await;
        }
        for number in 0..3 {
            cluster.start(number).await;
        }
        for number in 0..3 {
            assert_eq!(cluster.used(number, "1").await, used);
        }
    }
}

#[tokio::test]
async fn commands_are_applied_in_the_order_of_the_calls_and_share_entries() {
    let cluster = Cluster::seeded(1, RARELY).await;
    let node = cluster.ready(0).await;
    let calls: Vec<_> = (0..2000).map(|_| spend(&node, "a", 1)).collect();
    let decided = join_all(calls).await.into_iter().flatten();
    let places: Vec<_> = decided
        .map(|it| (it.place.index, it.place.offset))
        .collect();
    assert!(places.is_sorted_by(|a, b| a < b));
    assert!(places.iter().any(|(_, offset)| *offset > 0));
}

#[tokio::test]
async fn each_caller_is_charged_once_while_its_nodes_links_keep_breaking() {
    let cluster = Cluster::seeded(3, RARELY).await;
    let follower = (cluster.leader().await + 1) % 3;
    let load = Load::start(cluster.node(follower), 50);
    for _ in 0..10 {
        load.advance(200).await;
        cluster.set_links(&[follower], Link::Broken);
        sleep(Duration::from_millis(10)).await;
        cluster.set_links(&[follower], Link::Open);
    }
    load.verify(&cluster).await;
}

#[tokio::test]
async fn each_caller_is_charged_once_through_the_loss_of_two_leaders_of_five() {
    let mut cluster = Cluster::seeded(5, RARELY).await;
    for _ in 0..2 {
        let leader = cluster.leader().await;
        let mut others = (0..5).filter(|number| *number != leader);
        let follower = others
            .find(|number| cluster.nodes[*number].running.is_some())
            .unwrap();
        let before = cluster.used(follower, "shared").await;
        let node = cluster.ready(follower).await;
        let calls: Vec<_> = (0..500).map(|_| spend(&node, "shared", 1)).collect();
        cluster.stop(leader).await;
        let replies = join_all(calls).await;
        let count = |wanted| {
            replies
                .iter()
                .filter(|it| it.as_ref().err() == wanted)
                .count() as u64
        };
        let (admitted, unknown) = (count(None), count(Some(&Unavailable::Unknown)));
        assert_ne!(cluster.leader().await, leader);
        let spent = cluster.used(follower, "shared").await - before;
        assert!((admitted..=admitted + unknown).contains(&spent));
    }
}

#[tokio::test]
async fn a_leader_and_one_follower_of_five_lose_their_proofs_and_recover() {
    let cluster = Cluster::seeded(5, RARELY).await;
    let leader = cluster.leader().await;
    let (minority, outsider) = ([leader, (leader + 1) % 5], (leader + 2) % 5);
    cluster.set_links(&minority, Link::Silent);
    for node in minority.map(|number| cluster.node(number)) {
        until("the proof lapses", || node.proof().is_none().then_some(())).await;
        assert_eq!(
            spend(&node, "a", 1).await.unwrap_err(),
            Unavailable::NoQuorum
        );
        assert_eq!(
            node.catch_up(deadline()).await.unwrap_err(),
            Unavailable::NoQuorum
        );
        assert_eq!(node.proof(), None);
    }
    let load = Load::start(cluster.node(outsider), 2);
    load.advance(10).await;
    assert!(
        minority
            .iter()
            .all(|number| cluster.node(*number).proof().is_none())
    );
    cluster.set_links(&minority, Link::Open);
    load.verify(&cluster).await;
    assert_eq!(cluster.used(leader, "a").await, 0);
}

#[tokio::test]
async fn a_leader_that_reaches_one_follower_of_five_does_not_block_an_election() {
    let mut cluster = Cluster::seeded(5, RARELY).await;
    let leader = cluster.leader().await;
    let [bridge, far, dead] = [1, 2, 3].map(|step| (leader + step) % 5);
    cluster.stop(dead).await;
    cluster.set_links(&[leader], Link::Silent);
    cluster.set_links(&[bridge], Link::Open);
    let old = cluster.node(leader).status().node;
    let has_new_leader = || {
        cluster
            .node(far)
            .status()
            .leader
            .filter(|name| *name != old)
    };
    until("another node leads", has_new_leader).await;
    let load = Load::start(cluster.node(far), 1);
    load.advance(10).await;
    cluster.set_links(&[leader], Link::Open);
    load.verify(&cluster).await;
}

#[tokio::test]
async fn a_leader_that_hands_over_still_gets_its_commands_through() {
    let cluster = Cluster::seeded(3, RARELY).await;
    let leader = cluster.leader().await;
    let load = Load::start(cluster.node(leader), 5);
    load.advance(50).await;
    let patience = deadline();
    while cluster.leader().await == leader {
        assert!(Instant::now() < patience, "the lead was never passed on");
        cluster.node(leader).hand_over().await;
    }
    load.advance(50).await;
    load.verify(&cluster).await;
}

#[tokio::test]
async fn a_slow_snapshot_outlives_newer_checkpoints_and_the_follower_catches_up() {
    let mut cluster = Cluster::seeded(3, 20).await;
    let leader = cluster.leader().await;
    let (late, node) = ((leader + 1) % 3, cluster.node(leader));
    cluster.stop(late).await;
    let users: Vec<_> = (0..1000).map(|user| format!("{user:0>900}")).collect();
    while !join_all(users.iter().map(|user| spend(&node, user, 1)))
        .await
        .iter()
        .all(Result::is_ok)
    {}
    let load = Load::start(node.clone(), 1);
    let missed = node.status().applied_index;
    let purged = |number| number == late || cluster.node(number).status().purged_index > missed;
    until("the entries are purged", || {
        (0..3).all(purged).then_some(())
    })
    .await;

    cluster.set_links(&[late], Link::Slow { bytes_per_ms: 500 });
    let sent = node.status().checkpoint_index;
    cluster.start(late).await;
    cluster.ready(late).await;
    assert!(node.status().checkpoint_index > sent);
    assert!(cluster.nodes[late].events.lock().snapshots > 0);
    load.verify(&cluster).await;

    cluster.stop(late).await;
    cluster.start(late).await;
    let digests = || [leader, late].map(|number| cluster.node(number).freeze().1.digest());
    until("the ledgers agree", || {
        Some(digests()).filter(|[a, b]| a == b)
    })
    .await;
}

#[tokio::test]
async fn the_largest_policy_is_replicated() {
    let cluster = Cluster::seeded(3, RARELY).await;
    let mut text = cluster.node(0).ledger().policy().text.to_string();
    text.push_str(&format!("#{}\n", "x".repeat(1022)).repeat(4095));
    let command = Command::SetPolicy {
        text: text.clone().into(),
        force: false,
    };
    while cluster
        .ready(1)
        .await
        .propose(command.clone(), None, deadline())
        .await
        .is_err()
    {}
    for number in 0..3 {
        cluster.used(number, "a").await;
        assert!(cluster.node(number).ledger().policy().text[..] == text);
    }
}

#[tokio::test]
async fn an_idle_cluster_writes_no_entries_and_its_time_keeps_up_with_the_clock() {
    let cluster = Cluster::seeded(3, RARELY).await;
    let node = cluster.ready(2).await;
    let (before, start) = (node.status(), wall());
    let now = || node.proof().filter(|now| now.earliest > start.plus(700));
    let now = until("cluster time advances", now).await;
    assert!(now.earliest <= wall().plus(5) && now.earliest <= now.latest);
    let after = node.status();
    assert!(after.applied_index == before.applied_index || after.term > before.term);
}
