//! The cluster secret and TLS, and what strangers and idle callers can cost a node.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;

use super::{POLICY, command, run, run_at};
use crate::common::{await_log, places_of, request, statuses};
use crate::support::cluster::Cluster;
use crate::support::machine::Turn;
use crate::support::node::Node;
use crate::support::wait_until;

fn with_flag(cluster: Cluster, flag: &str, value: impl Fn(&str) -> String) -> Cluster {
    cluster.with_command(|name, command| {
        command.retain(|word| !word.starts_with(flag));
        command.extend(
            Some(value(name))
                .filter(|it| !it.is_empty())
                .map(|it| format!("{flag}={it}")),
        );
    })
}

#[test]
fn the_cluster_secret_is_rotated_one_node_at_a_time_and_keeps_others_out() {
    let mut cluster = Cluster::new(3, POLICY);
    for secrets in ["old-s3cret", "old-s3cret,new-s3cret", "new-s3cret"] {
        cluster = with_flag(cluster, "--cluster-secret", |_| secrets.into());
        for node in &cluster.nodes {
            node.kill();
            cluster.start_stopped();
        }
    }
    for wrong in ["old-s3cret", ""] {
        let secret = |name: &str| if name == "n3" { wrong } else { "new-s3cret" }.to_owned();
        cluster = with_flag(cluster, "--cluster-secret", secret);
        cluster[2].kill();
        let before = cluster[2].log().len();
        cluster[2].spawn();
        wait_until("the cause", || {
            cluster[2].log()[before..].contains("another --cluster-secret")
        });
        cluster[2]
            .check(&request("spend", "a"))
            .fails(503, "no_quorum");
        cluster[2].kill();
        cluster.leader().check(&request("spend", "a")).is(200);
    }
    assert!(
        cluster
            .nodes
            .iter()
            .all(|node| !node.log().contains("s3cret"))
    );
}

#[test]
fn whoever_answers_at_a_peers_address_is_not_sent_the_secret() {
    let cluster = with_flag(Cluster::new(2, POLICY), "--cluster-secret", |_| {
        "s3cret".into()
    });
    let impostor = TcpListener::bind(&cluster[1].peer_address).unwrap();
    cluster[0].spawn();
    let (mut stream, _) = impostor.accept().unwrap();
    // Its own challenge will do for an answer, and draws out its greeting.
    let (mut challenge, mut greeting) = ([0; 44], Vec::new());
    stream.read_exact(&mut challenge).unwrap();
    stream.write_all(&challenge).unwrap();
    stream.read_to_end(&mut greeting).unwrap();
    assert!(!places_of("n1", &greeting).is_empty());
    assert!(places_of("s3cret", &[&challenge[..], &greeting].concat()).is_empty());
}

fn certs(folder: &Path, rest: &str) {
    run(&mut command(&format!("certs {} {rest}", folder.display()))).exits(0);
}

#[test]
fn with_certs_the_api_has_tls_and_peers_need_the_same_authority() {
    let cluster = Cluster::new(3, POLICY);
    let [ours, second, theirs] = ["ours", "second", "theirs"].map(|it| cluster.dir.path().join(it));
    certs(&ours, "");
    certs(
        &second,
        &format!("n2.example --authority {}", ours.display()),
    );
    certs(&theirs, "");
    assert!(!second.join("ca.key").exists());
    for key in ["ca.key", "tls.key"] {
        assert_eq!(
            ours.join(key).metadata().unwrap().permissions().mode() & 0o777,
            0o600
        );
    }
    let folder = |name: &str| {
        if name == "n2" { &second } else { &ours }
            .display()
            .to_string()
    };
    let cluster = with_flag(cluster, "--certs", folder);
    cluster.nodes.iter().for_each(Node::spawn);
    let trusting = |folder: &Path, line: &str| format!("{line} --ca {}/ca.crt", folder.display());
    for node in &cluster.nodes {
        wait_until("a quorum", || {
            run_at(node, &trusting(&ours, "status")).code == Some(0)
        });
        run_at(node, &trusting(&ours, "check spend account=a")).exits(0);
    }
    run_at(&cluster[0], &trusting(&theirs, "status"))
        .exits(1)
        .complains("certificate");
    run_at(&cluster[0], "status").exits(1).complains("--ca");

    // It trusts the cluster's authority, so only its own certificate can keep it out.
    std::fs::copy(ours.join("ca.crt"), theirs.join("ca.crt")).unwrap();
    cluster[2].kill();
    let cluster = with_flag(cluster, "--certs", |_| theirs.display().to_string());
    cluster[2].spawn();
    await_log(&cluster[2], "cannot work with n1");
    await_log(&cluster[2], "cannot work with n2");
    assert_eq!(cluster[2].log().matches("ready to decide").count(), 1);
    let usage = trusting(&ours, "usage units account=a --json");
    run_at(&cluster[0], &usage).has(json!({"used": 3}));
}

fn resident_mib(node: &Node) -> u64 {
    let metrics = node.get("/metrics").text;
    let line = metrics
        .lines()
        .find_map(|it| it.strip_prefix("quorate_resident_memory_bytes "));
    line.unwrap().parse::<u64>().unwrap() >> 20
}

#[test]
fn ten_thousand_idle_or_slow_connections_cost_bounded_memory() {
    let _turn = Turn::alone();
    let limit = getrlimit(Resource::Nofile);
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: limit.maximum,
            ..limit
        },
    )
    .unwrap();
    let cluster = with_flag(Cluster::new(3, POLICY), "--cluster-secret", |_| {
        "s3cret".into()
    })
    .started();
    let (leader, followers) = cluster.roles();
    let before_mib = resident_mib(leader);
    let hold = |address: &str, first_bytes: &[u8]| {
        let mut stream = TcpStream::connect(address).unwrap();
        // A stranger on the peer port may have been dropped already.
        stream.write_all(first_bytes).ok();
        stream
    };
    let slow: [&[u8]; 4] = [
        b"",
        b"PRI * HT",
        b"POST /v1/check HTTP/1.1\r\nHost: localhost\r\nX-Slow: ",
        b"POST /v1/check HTTP/1.1\r\nHost: localhost\r\nContent-Length: 60000\r\n\r\n{",
    ];
    let callers: Vec<_> = (0..10_000)
        .map(|turn| hold(&leader.address, slow[turn % 4]))
        .collect();
    let claims: [&[u8]; 3] = [b"", b"\0\0\x3f\xff", b"\0\xff\xff\xff"];
    followers[0].kill();
    followers[0].spawn();
    let strangers: Vec<_> = (0..2000)
        .map(|turn| hold(&leader.peer_address, claims[turn % 3]))
        .collect();

    followers[0].wait_ready();
    assert_eq!(statuses(&cluster, 30, &request("spend", "a")), [200; 30]);
    let grown_mib = resident_mib(leader).saturating_sub(before_mib);
    assert!(
        grown_mib < 300,
        "{grown_mib} MiB for {} connections",
        callers.len() + strangers.len()
    );
}
