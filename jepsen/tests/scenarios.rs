//! Faults that consensus and storage layers are known to get wrong, each scripted on a real cluster.
//!
//! They take minutes and need the `quorate` binary, so they run only on request:
//! `cargo build --workspace && cargo test --workspace --test scenarios -- --ignored --test-threads 1`

mod stage;

use std::fs;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use futures_util::future::join_all;
use jepsen::cluster::network::{Wiring, between};
use jepsen::cluster::protocol::Word;
use jepsen::cluster::proxy::Condition;
use jepsen::cluster::{Exit, machine, name};
use jepsen::testbed::{Endpoints, Links, Testbed};
use reqwest::Method;
use rustix::process::Signal;
use serde_json::json;
use stage::{Spender, Stage, eventually, send, spend, usage};
use tokio::time::{Instant, sleep, sleep_until};

const NO_CHECKPOINTS: u64 = 1_000_000;
const SECOND: Duration = Duration::from_secs(1);

fn hold_replies() -> Condition {
    Condition {
        holds_replies: true,
        ..Condition::default()
    }
}

#[tokio::test]
#[ignore = "runs a cluster"]
async fn a_forwarded_check_whose_reply_is_lost_is_charged_once() {
    let stage = Stage::start(3, NO_CHECKPOINTS).await;
    let (leader, follower) = stage.roles().await;
    let link = stage.network.link(follower, leader);
    spend(&stage.api, follower, "large", "warm-up", 1).await;
    link.set(hold_replies());
    let lose_the_reply = async {
        eventually("the leader charges it", async || {
            stage.used(leader).await == 5
        })
        .await;
        link.reset();
        link.set(Condition::default());
    };
    let ((status, _), ()) = tokio::join!(stage.check(follower, 5), lose_the_reply);
    assert!(link.hits() > 0);
    assert_eq!((status, stage.used(follower).await), (200, 5));
}

#[tokio::test]
#[ignore = "runs a cluster"]
async fn answers_reach_their_own_callers_over_a_link_that_drops() {
    let stage = Stage::start(3, NO_CHECKPOINTS).await;
    let (leader, follower) = stage.roles().await;
    let until = Instant::now() + 4 * SECOND;
    let client = async |cost: u64| {
        let (mut admitted, mut unknown, mut turn) = (0, 0, 0);
        while Instant::now() < until {
            turn += 1;
            let id = format!("client-{cost}-{turn}");
            let request = stage.api.request(follower, Method::POST, "/v1/check");
            let body = json!({"operation": "large", "keys": {"account": "main"}, "cost": cost});
            let (status, body) = send(request.header("X-Request-Id", &id).json(&body)).await;
            assert_eq!(body["request_id"], id);
            match status {
                200 => {
                    assert_eq!(body["cost"], cost);
                    admitted += cost;
                }
                503 => unknown += cost * u64::from(body["outcome"] == "unknown"),
                _ => panic!("{status} {body}"),
            }
        }
        (admitted, unknown)
    };
    let drop_the_link = async {
        let link = stage.network.link(follower, leader);
        while Instant::now() < until {
            sleep(SECOND / 5).await;
            link.set(hold_replies());
            sleep(SECOND / 10).await;
            link.reset();
            link.set(Condition::default());
        }
    };
    let (spent, ()) = tokio::join!(join_all((1..=50).map(client)), drop_the_link);
    assert!(spent.iter().all(|(admitted, _)| *admitted > 0));
    let admitted: u64 = spent.iter().map(|spent| spent.0).sum();
    let unknown: u64 = spent.iter().map(|spent| spent.1).sum();
    assert!((admitted..=admitted + unknown).contains(&stage.used(leader).await));
}

#[tokio::test]
#[ignore = "runs a cluster"]
async fn a_power_cut_of_every_node_loses_no_admitted_unit() {
    let mut stage = Stage::start(3, NO_CHECKPOINTS).await;
    stage.admit(&[0, 1, 2], 100).await;
    stage.kill(&[0, 1, 2]).await.unwrap();
    for node in 0..3 {
        stage.machine(node).lose_unsynced(|_| 0).unwrap();
    }
    stage.revive().await;
    assert_eq!(stage.used(0).await, 100);
}

#[tokio::test]
#[ignore = "runs a cluster"]
async fn a_follower_killed_in_mid_checkpoint_counts_nothing_twice() {
    let mut stage = Stage::start(3, 100).await;
    let (leader, follower) = stage.roles().await;
    let others = stage.others(&[follower]);
    for calls in [2, 5, 8, 11] {
        stage.admit(&others, 150).await;
        stage.nodes[follower].may_exit = Some(Exit::Fuse);
        stage.machine(follower).set(Word::Fuse, calls);
        stage.admit(&others, 350).await;
        eventually("the follower dies", async || !stage.is_running(follower)).await;
        stage.revive().await;
    }
    // A read is served from the node's own ledger, and the digests show that it is the leader's.
    assert_eq!(
        [stage.used(follower).await, stage.used(leader).await],
        [2000; 2]
    );
    stage.assert_replicas_agree().await;
}

#[tokio::test]
#[ignore = "runs a cluster"]
async fn a_purged_log_survives_two_restarts_with_no_write_between() {
    let mut stage = Stage::start(3, 50).await;
    stage.admit(&[0, 1, 2], 500).await;
    let spent_at = stage.index(0, "applied_index").await;
    let filler = Spender::start(&stage.api, 0, Duration::ZERO);
    for node in 0..3 {
        let purged = async || stage.index(node, "purged_index").await > spent_at;
        eventually("the log is purged", purged).await;
    }
    filler.stop().await;
    for _ in 0..2 {
        stage.kill(&[0, 1, 2]).await.unwrap();
        stage.revive().await;
    }
    assert_eq!(stage.used(0).await, 500);
    stage.assert_replicas_agree().await;
}

#[tokio::test]
#[ignore = "runs a cluster"]
async fn a_follower_catches_up_through_a_snapshot_that_outlasts_checkpoints() {
    // At 25 entries a second, that is a checkpoint every 2 s.
    let mut stage = Stage::start(3, 50).await;
    let (leader, follower) = stage.roles().await;
    stage.kill(&[follower]).await.unwrap();
    let left_at = stage.index(leader, "applied_index").await;
    let (accounts, name_bytes) = (1000, 1000);
    for account in 0..accounts {
        let name = String::from_iter((0..name_bytes).map(|_| fastrand::alphanumeric()));
        assert_eq!(
            spend(&stage.api, leader, "large", &name, 1).await.0,
            200,
            "{account}"
        );
    }
    let filler = Spender::start(&stage.api, leader, Duration::ZERO);
    let purged = async || stage.index(leader, "purged_index").await > left_at + accounts;
    eventually("the log is purged", purged).await;
    filler.stop().await;

    stage.network.link(leader, follower).set(Condition {
        bytes_per_s: Some(accounts * name_bytes / 10),
        ..Condition::default()
    });
    let load = Spender::start(&stage.api, leader, SECOND / 25);
    let (began, checkpoint) = (
        Instant::now(),
        stage.index(leader, "checkpoint_index").await,
    );
    stage.cluster.start(follower).unwrap();
    let readyz = async || {
        send(stage.api.request(follower, Method::GET, "/readyz"))
            .await
            .0
    };
    eventually("the follower is ready", async || readyz().await == 200).await;
    assert!(began.elapsed() >= 10 * SECOND);
    assert!(stage.index(leader, "checkpoint_index").await >= checkpoint + 100);
    load.stop().await;
    stage.assert_replicas_agree().await;
}

#[tokio::test]
#[ignore = "runs a cluster"]
async fn a_follower_that_is_always_too_slow_does_not_keep_the_leader_from_purging() {
    let stage = Stage::start(3, 20).await;
    let (leader, follower) = stage.roles().await;
    // Fast enough that no call times out, which would end the stream of entries by itself.
    stage.network.link(leader, follower).set(Condition {
        bytes_per_s: Some(80_000),
        ..Condition::default()
    });
    let name = "a".repeat(1000);
    let outrun = async || {
        join_all((0..20).map(|_| spend(&stage.api, leader, "large", &name, 1))).await;
        let purged = stage.index(leader, "purged_index").await;
        purged > stage.index(follower, "applied_index").await + 40
    };
    eventually("the leader purges what the follower lacks", outrun).await;
    stage.network.cut(&[]).unwrap();
    stage.assert_replicas_agree().await;
}

#[tokio::test]
#[ignore = "runs a cluster"]
async fn a_node_refuses_a_checkpoint_with_a_flipped_bit() {
    let mut stage = Stage::start(3, 20).await;
    stage.admit(&[0, 1, 2], 42).await;
    let data = stage.machine(0).data();
    let checkpoints = || {
        let files = machine::files(&data).unwrap_or_default().into_iter();
        let in_checkpoint = |path: &_| format!("{path:?}").contains("/checkpoint-");
        Vec::from_iter(files.filter(|path| in_checkpoint(path) && path.ends_with("db")))
    };
    // Where each checkpoint falls is a matter of timing. Within 20 entries of the end, none is due.
    let settled = async || {
        let due_at = stage.index(0, "checkpoint_index").await + 20;
        stage.index(0, "applied_index").await < due_at && checkpoints().len() == 1
    };
    eventually("one checkpoint is current", settled).await;
    stage.kill(&[0]).await.unwrap();
    let path = &checkpoints()[0];
    let mut bytes = fs::read(path).unwrap();
    let counter = bytes.windows(4).rposition(|bytes| bytes == b"main");
    bytes[counter.expect("the checkpoint holds the counter's key")] ^= 1;
    fs::write(path, bytes).unwrap();

    stage.cluster.start(0).unwrap();
    stage.nodes[0].may_exit = Some(Exit::Refusal);
    eventually("the node gives up", async || !stage.is_running(0)).await;
    assert_eq!(stage.crashes, [""; 0]);
    let words = stage.last_words(0);
    assert!(
        words.contains("is damaged") && words.contains("checkpoint-"),
        "{words}"
    );
    for node in [1, 2] {
        assert_eq!(stage.used(node).await, 42);
        assert_eq!(spend(&stage.api, node, "large", "other", 1).await.0, 200);
    }
}

#[tokio::test]
#[ignore = "runs a cluster"]
async fn a_reservation_expires_on_time_through_two_changes_of_leader() {
    let mut stage = Stage::start(3, NO_CHECKPOINTS).await;
    let id = stage.reserve(0, 10_000).await;
    let began = Instant::now();
    for seconds in [4, 8] {
        sleep_until(began + seconds * SECOND).await;
        let (leader, follower) = stage.roles().await;
        assert_eq!(usage(&stage.api, follower, "large").await["reserved"], 7);
        stage.kill(&[leader]).await.unwrap();
        assert_ne!(stage.roles().await.0, leader);
        stage.revive().await;
    }
    sleep_until(began + 12 * SECOND).await;
    let expired = stage.api.get(0, &format!("/v1/reservations/{id}")).await;
    assert_eq!(expired.unwrap()["state"], "expired");
    assert_eq!(stage.used(0).await, 0);
    assert_eq!(stage.confirm(0, &id).await.0, 200);
    assert_eq!(stage.used(0).await, 7);
}

#[tokio::test]
#[ignore = "runs a cluster"]
async fn a_check_that_waited_at_a_paused_leader_is_not_admitted() {
    let mut stage = Stage::start(3, NO_CHECKPOINTS).await;
    let (paused, follower) = stage.roles().await;
    let api = stage.api.clone();
    assert!(stage.signal(paused, Signal::STOP));
    let resume_at = Instant::now() + 5 * SECOND;
    assert_ne!(stage.roles().await.0, paused);
    let spend_all = async {
        assert_eq!(usage(&api, follower, "ten").await["used"], 0);
        for _ in 0..10 {
            assert_eq!(spend(&api, follower, "ten", "main", 1).await.0, 200);
        }
        sleep_until(resume_at).await;
        assert!(stage.signal(paused, Signal::CONT));
    };
    let ((status, body), ()) = tokio::join!(spend(&api, paused, "ten", "main", 1), spend_all);
    assert!([429, 503].contains(&status), "{status} {body}");
    assert_eq!(usage(&api, paused, "ten").await["used"], 10);
}

#[tokio::test]
#[ignore = "runs a cluster"]
async fn a_leader_whose_disk_hangs_gives_way() {
    let mut stage = Stage::start(3, NO_CHECKPOINTS).await;
    let (stalled, follower) = stage.roles().await;
    let id = stage.reserve(stalled, 60_000).await;
    stage.nodes[stalled].may_exit = Some(Exit::Refusal);
    stage.machine(stalled).set(Word::Stalled, 1);
    let until = Instant::now() + 20 * SECOND;
    let client = async |node| {
        while Instant::now() < until {
            let sent = Instant::now();
            let (status, body) = spend(&stage.api, node, "large", "other", 1).await;
            assert!(
                sent.elapsed() < 2 * SECOND,
                "{status} took {:?}",
                sent.elapsed()
            );
            // The stalled node is free to end, and then nothing answers.
            assert!(
                [200, 503].contains(&status) || (node, status) == (stalled, 0),
                "{body}"
            );
            sleep(SECOND / 20).await;
        }
    };
    join_all((0..3).map(client)).await;
    assert!(stage.machine(stalled).get(Word::DiskHits) > 0);
    assert_ne!(stage.roles().await.0, stalled);
    assert_eq!(stage.confirm(follower, &id).await.0, 200);
    stage.machine(stalled).set(Word::Stalled, 0);
    stage.revive().await;
    assert_eq!(usage(&stage.api, stalled, "large").await["confirmed"], 7);
}

#[tokio::test]
#[ignore = "runs a cluster"]
async fn a_leader_cut_off_from_four_fails_closed_and_loses_nothing() {
    let mut stage = Stage::start(5, NO_CHECKPOINTS).await;
    let (leader, _) = stage.roles().await;
    let others = stage.others(&[leader]);
    stage.admit(&[leader], 20).await;
    stage.network.cut(&between(&[leader], &others)).unwrap();
    let cut_at = Instant::now();
    // The first request comes while its proof still lives.
    for &other in &others {
        let path = format!("/v1/members/{}", name(other));
        let (status, body) = send(stage.api.request(leader, Method::DELETE, &path)).await;
        assert!([409, 503].contains(&status), "{status} {body}");
    }
    sleep_until(cut_at + SECOND).await;
    for _ in 0..20 {
        let (status, body) = stage.check(leader, 1).await;
        assert_eq!(
            (status, body["outcome"].as_str()),
            (503, Some("not_applied"))
        );
    }
    stage.admit(&others, 20).await;
    stage.network.cut(&[]).unwrap();
    stage.revive().await;
    assert_eq!(stage.used(leader).await, 40);
    for node in stage.all() {
        let status = stage.status(node).await;
        let members = status["members"].as_array().unwrap().iter();
        assert_eq!(
            members.filter(|it| it["voter"] == true).count(),
            5,
            "{status}"
        );
    }
}

#[tokio::test]
#[ignore = "runs a cluster"]
async fn peers_are_found_again_when_their_names_point_elsewhere() {
    let mut stage = Stage::wired(3, NO_CHECKPOINTS, Wiring::Names).await;
    stage.admit(&[0, 1, 2], 30).await;
    stage.kill(&[0, 1, 2]).await.unwrap();
    let IpAddr::V4(old) = stage.network.peers[0].ip() else {
        unreachable!("nodes listen on IPv4");
    };
    stage.move_peers(Ipv4Addr::from_bits(old.to_bits() ^ 0x0080_0000).into());
    stage.revive().await;
    stage.admit(&[0, 1, 2], 3).await;
    assert_eq!(stage.used(0).await, 33);
}
