//! Tokens, secrets and certificates that change under a running node, and gateways' certificates.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::{Certificate, ClientBuilder, Identity};
use rustix::process::Signal;
use tonic::Code as Grpc;

use crate::common::{await_log, request};
use crate::grpc::{self, RATE_LIMIT, messages::RateLimitResponse};
use crate::support::cluster::Cluster;
use crate::support::http::{Answer, Client, builder};
use crate::support::machine::{Ports, Turn};
use crate::support::node::{Node, metric};
use crate::support::process::quorate;
use crate::support::wait_until;

const POLICY: &str = r#"
[limits]
units = { kind = "quota", limit = 100_000_000, period = "forever", per = ["account"] }
[operations]
spend = { limits = ["units"] }
"#;
/// A little over what a peer's connection lasts once its secret or authority is gone.
const GRACE: Duration = Duration::from_millis(5500);

/// What `quorate certs` makes: a new authority, and a certificate of it.
struct Made {
    authority: String,
    certificate: String,
    key: String,
}

impl Made {
    fn new() -> Made {
        let dir = tempfile::tempdir().unwrap();
        let made = quorate().arg("certs").arg(dir.path()).output().unwrap();
        assert!(made.status.success(), "{made:?}");
        let [authority, certificate, key] = ["ca.crt", "tls.crt", "tls.key"]
            .map(|it| fs::read_to_string(dir.path().join(it)).unwrap());
        Made {
            authority,
            certificate,
            key,
        }
    }

    fn files(&self) -> [(&'static str, &str); 3] {
        [
            ("ca.crt", &self.authority),
            ("tls.key", &self.key),
            ("tls.crt", &self.certificate),
        ]
    }

    fn identity(&self) -> Identity {
        Identity::from_pem(format!("{}{}", self.certificate, self.key).as_bytes()).unwrap()
    }
}

fn trusting(authorities: &str) -> ClientBuilder {
    builder().tls_certs_only(Certificate::from_pem_bundle(authorities.as_bytes()).unwrap())
}

fn folder(node: &Node) -> PathBuf {
    node.data_dir.with_extension("secrets")
}

/// Gives each node each flag, for the file of that name in its own [`folder`]. `certs` is the folder.
fn reading(cluster: Cluster, flags: &[&str]) -> Cluster {
    for node in &cluster.nodes {
        let folder = folder(node);
        fs::create_dir(&folder).unwrap();
        let flag = |name: &&str| {
            format!(
                "--{name}={}",
                folder.join(name.replace("certs", "")).display()
            )
        };
        node.change_command(|command| command.extend(flags.iter().map(flag)));
    }
    cluster
}

/// Writes as a shell does at `n1`, as an editor does at `n2`, and as Kubernetes does at `n3`.
fn write(node: &Node, files: &[(&str, &str)]) {
    let folder = folder(node);
    if node.name == "n3" {
        return swap_link(&folder, files);
    }
    for (name, text) in files {
        let draft = folder.join(if node.name == "n1" { name } else { "draft" });
        fs::write(&draft, text).unwrap();
        fs::rename(draft, folder.join(name)).unwrap();
    }
}

fn swap_link(folder: &Path, files: &[(&str, &str)]) {
    let (data, new) = (
        folder.join("..data"),
        folder.join(format!("..{}", rand::random::<u64>())),
    );
    fs::create_dir(&new).unwrap();
    for old in fs::read_dir(&data)
        .into_iter()
        .flatten()
        .map(Result::unwrap)
    {
        fs::copy(old.path(), new.join(old.file_name())).unwrap();
    }
    for (name, text) in files {
        fs::write(new.join(name), text).unwrap();
        symlink(Path::new("..data").join(name), folder.join(name)).ok();
    }
    let old = fs::read_link(&data);
    symlink(&new, folder.join("..link")).unwrap();
    fs::rename(folder.join("..link"), data).unwrap();
    old.iter().for_each(|old| fs::remove_dir_all(old).unwrap());
}

fn readings(node: &Node, flag: &str) -> usize {
    node.log().matches(&format!("read --{flag} again")).count()
}

/// Writes the files, and waits until each node has read those of each flag.
#[track_caller]
fn rotate(nodes: &[Node], flags: &[&str], files: &[(&str, &str)]) {
    let counts = || {
        Vec::from_iter(
            nodes
                .iter()
                .flat_map(|node| flags.iter().map(|it| readings(node, it))),
        )
    };
    let before = counts();
    nodes.iter().for_each(|node| write(node, files));
    wait_until("the files to be read", || {
        counts().iter().zip(&before).all(|(now, then)| now > then)
    });
}

fn call(client: &Client, token: &str, call: &str) -> reqwest::Result<Answer> {
    let (method, path) = call.split_once(' ').unwrap();
    let body = (method == "POST").then(|| request("spend", "a").to_string());
    client.send(
        method,
        path,
        &[("quorate-token", token)],
        body.unwrap_or_default(),
    )
}

fn await_ready(client: &Client) {
    wait_until("the node to be ready", || {
        call(client, "", "GET /readyz").is_ok_and(|it| it.status == 200)
    });
}

/// Ends the callers when the test fails, too.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn tokens_the_cluster_secret_and_the_authority_rotate_under_load_with_no_failed_call() {
    let _turn = Turn::alone();
    let flags = [
        "check-token-file",
        "admin-token-file",
        "cluster-secret-file",
        "certs",
    ];
    let cluster = reading(Cluster::new(3, POLICY), &flags);
    let secrets = |ages: &[&str]| {
        ["check", "admin", "cluster"]
            .map(|kind| String::from_iter(ages.iter().map(|age| format!("{age}-{kind}-s3cret\n"))))
    };
    let set = |ages: &[&str], authorities: &str| {
        let texts = secrets(ages);
        let files = flags.into_iter().zip(texts.iter().map(String::as_str));
        rotate(
            &cluster.nodes,
            &flags,
            &Vec::from_iter(files.chain([("ca.crt", authorities)])),
        );
    };
    let (old, new) = (Made::new(), Made::new());
    let both = format!("{}{}", old.authority, new.authority);
    for node in &cluster.nodes {
        write(
            node,
            &Vec::from_iter(
                flags
                    .into_iter()
                    .zip(secrets(&["old"]).iter().map(String::as_str)),
            ),
        );
        write(node, &old.files());
        node.spawn();
    }
    let connect =
        |node: &Node, authorities: &str| Client::secure(&node.address, trusting(authorities));
    cluster
        .nodes
        .iter()
        .for_each(|node| await_ready(&connect(node, &old.authority)));

    let caller = Mutex::new(("old-check-s3cret", old.authority.clone()));
    let (admitted, stopped, failures) = (
        AtomicUsize::new(0),
        AtomicBool::new(false),
        Mutex::new(Vec::new()),
    );
    let keep_calling = |node: &Node| {
        // One connection lasts through it all, and others are made all the time.
        let lasting = connect(node, &both);
        while !stopped.load(Relaxed) {
            let (token, authorities) = caller.lock().clone();
            let fresh = connect(node, &authorities);
            for client in [&fresh, &lasting, &lasting, &fresh] {
                match call(client, token, "POST /v1/check") {
                    Ok(answer) if answer.status == 200 => drop(admitted.fetch_add(1, Relaxed)),
                    other => failures.lock().push(format!("{}: {other:?}", node.name)),
                }
            }
        }
    };
    let runs_on = || {
        let target = admitted.load(Relaxed) + 200;
        wait_until("the load to be answered", || {
            admitted.load(Relaxed) >= target
        });
    };
    thread::scope(|scope| {
        let _stop = Stop(&stopped);
        for node in cluster.nodes.iter().chain(&cluster.nodes) {
            scope.spawn(|| keep_calling(node));
        }
        runs_on();
        set(&["old", "new"], &both);
        *caller.lock() = ("new-check-s3cret", both.clone());
        runs_on();

        // For a while the key does not go with the certificate.
        cluster
            .nodes
            .iter()
            .for_each(|node| write(node, &[("tls.key", &new.key)]));
        cluster
            .nodes
            .iter()
            .for_each(|node| await_log(node, "tls.key does not go with tls.crt"));
        runs_on();
        rotate(&cluster.nodes, &["certs"], &[("tls.crt", &new.certificate)]);
        caller.lock().1 = new.authority.clone();
        runs_on();

        set(&["new"], &new.authority);
        thread::sleep(GRACE);
        runs_on();
    });
    assert_eq!(*failures.lock(), Vec::<String>::new());

    for node in &cluster.nodes {
        assert!(call(&connect(node, &old.authority), "", "GET /healthz").is_err());
        let client = connect(node, &new.authority);
        for token in ["old-check-s3cret", "old-admin-s3cret"] {
            call(&client, token, "GET /v1/status").unwrap().is(401);
        }
        let counters = call(&client, "new-admin-s3cret", "GET /v1/counters/units").unwrap();
        assert_eq!(
            counters.number("/counters/0/used"),
            admitted.load(Relaxed) as u64
        );
        let metrics = call(&client, "", "GET /metrics").unwrap().text;
        assert_eq!(
            metric(&metrics, r#"reload_failed{flag="certs"}"#),
            Some(0.0)
        );
        assert!(!node.log().contains("s3cret"));
    }
    // A node that has never had the old files gets in.
    cluster[2].kill();
    cluster[2].spawn();
    await_ready(&connect(&cluster[2], &new.authority));
}

#[test]
fn a_peer_that_is_left_with_the_old_secret_loses_the_connections_that_it_had() {
    let cluster = reading(Cluster::new(3, POLICY), &["cluster-secret-file"]);
    cluster
        .nodes
        .iter()
        .for_each(|node| write(node, &[("cluster-secret-file", "old")]));
    let cluster = cluster.started();
    let set = |nodes, text| {
        rotate(
            nodes,
            &["cluster-secret-file"],
            &[("cluster-secret-file", text)],
        )
    };
    set(&cluster.nodes[..2], "new");
    await_log(&cluster[2], "another --cluster-secret");
    wait_until("it to lose its quorum", || {
        cluster[2].status()["has_quorum"] == false
    });
    wait_until("the others to decide", || {
        cluster[0].check(&request("spend", "a")).status == 200
    });
    set(&cluster.nodes[2..], "new");
    cluster[2].wait_ready();
}

#[test]
fn a_bad_file_keeps_the_old_values_and_says_so() {
    let flags = [
        "admin-token-file",
        "check-token-file",
        "webhook-secret-file",
    ];
    let cluster = reading(Cluster::new(1, POLICY), &flags);
    write(
        &cluster[0],
        &Vec::from_iter(
            flags
                .into_iter()
                .zip(["old-s3cret\n", "first\n", "whsec_czNjcmV0\n"]),
        ),
    );
    let cluster = cluster
        .with_command(|_, it| it.push("--admin-token=fixed".into()))
        .started();
    let (node, file) = (&cluster[0], folder(&cluster[0]).join(flags[0]));
    let status = |token| {
        call(&node.client(), token, "GET /v1/status")
            .unwrap()
            .status
    };
    let has_failed =
        |flag: &str| node.metric(&format!("reload_failed{{flag=\"{flag}\"}}")) == Some(1.0);
    let large = "x".repeat(100_000) + "\n";
    for (bytes, cause) in [
        (Some(&b""[..]), "is empty"),
        (Some(b"two s3cret words\n"), "must be printable ASCII"),
        (Some(b"\xff\xc0\n"), "not UTF-8"),
        (Some(large.as_bytes()), "over the limit"),
        (None, "is missing"),
    ] {
        bytes
            .map_or_else(|| fs::remove_file(&file), |it| fs::write(&file, it))
            .unwrap();
        node.signal(Signal::HUP);
        await_log(node, cause);
        wait_until("the gauge to rise", || has_failed(flags[0]));
        assert_eq!(
            ["old-s3cret", "", "two"].map(status),
            [200, 401, 401],
            "{cause}"
        );
    }
    write(node, &[(flags[2], "not-base64!\n")]);
    wait_until("the other gauge to rise", || has_failed(flags[2]));

    // Those hold up no other file.
    rotate(&cluster.nodes, &[flags[1]], &[(flags[1], "second\n")]);
    assert_eq!(["first", "second"].map(status), [401, 200]);

    // As Windows PowerShell saves it.
    let utf16 = "\u{feff}new-s3cret\r\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes);
    fs::write(&file, Vec::from_iter(utf16)).unwrap();
    wait_until("the gauge to fall", || !has_failed(flags[0]));
    assert_eq!(
        ["old-s3cret", "new-s3cret", "fixed"].map(status),
        [401, 200, 200]
    );

    // Half a line is no token, though a file that changed after it has been read.
    fs::write(&file, "new-s3cret\nne").unwrap();
    rotate(&cluster.nodes, &[flags[1]], &[(flags[1], "third\n")]);
    assert_eq!(status("ne"), 401);
    assert!(!node.log().contains("s3cret"));
}

#[test]
fn sighup_ends_no_node() {
    let cluster = Cluster::start(1, POLICY);
    cluster[0].signal(Signal::HUP);
    await_log(&cluster[0], "got SIGHUP");
    cluster[0].check(&request("spend", "a")).is(200);
}

#[test]
fn a_gateways_certificate_stands_for_a_check_token_while_its_authority_is_trusted() {
    let (ours, first, second, ports) = (Made::new(), Made::new(), Made::new(), Ports::claim());
    let cluster = reading(Cluster::new(1, POLICY), &["certs", "envoy-client-ca"]).with_command(
        |_, command| {
            command.extend([
                "--admin-token=admin".into(),
                format!("--envoy-listen={}", ports.address(0)),
            ]);
        },
    );
    let node = &cluster[0];
    write(node, &ours.files());
    write(node, &[("envoy-client-ca", &first.authority)]);
    node.spawn();
    assert!(!node.wait_exit().success());
    await_log(node, "needs --cluster-secret");
    node.change_command(|command| command.push("--cluster-secret=s3cret".into()));
    node.spawn();
    let showing = |made: &Made| trusting(&ours.authority).identity(made.identity());
    let api = Client::secure(&node.address, showing(&first));
    await_ready(&api);

    let url = format!("https://{}/{RATE_LIMIT}", ports.address(0));
    let message = grpc::limit_request("operation=spend account=a");
    let ask = |client, metadata: &[_]| {
        grpc::call::<RateLimitResponse>(client, &url, metadata, &message)
            .map(|it| grpc::status(&it))
    };
    assert_eq!(ask(showing(&first), &[]), Ok(200));
    assert_eq!(
        ask(trusting(&ours.authority), &[]),
        Err(Grpc::Unauthenticated)
    );
    assert_eq!(
        ask(
            trusting(&ours.authority),
            &[("authorization", "Bearer admin")]
        ),
        Ok(200)
    );
    assert_eq!(ask(showing(&second), &[]), Err(Grpc::Unknown));
    assert_eq!(ask(showing(&ours), &[]), Err(Grpc::Unknown));
    call(&api, "", "POST /v1/check").unwrap().is(401);
    wait_until("the refusals to be counted", || {
        let metrics = call(&api, "", "GET /metrics").unwrap().text;
        metric(&metrics, r#"unauthorized_total{via="grpc"}"#) == Some(3.0)
    });

    // A message that is empty gets an answer, and not a gRPC status, from a caller that is let in.
    let lasting = Client::secure(&ports.address(0), showing(&first).http2_prior_knowledge());
    let is_let_in = || {
        let headers = [("content-type", "application/grpc")];
        let answer = lasting.send("POST", &format!("/{RATE_LIMIT}"), &headers, [0; 5]);
        answer.is_ok_and(|it| it.header("grpc-status").is_none())
    };
    assert!(is_let_in());
    let both = format!("{}{}", first.authority, second.authority);
    rotate(
        &cluster.nodes,
        &["envoy-client-ca"],
        &[("envoy-client-ca", &both)],
    );
    assert!(is_let_in());
    assert_eq!(ask(showing(&second), &[]), Ok(200));
    rotate(
        &cluster.nodes,
        &["envoy-client-ca"],
        &[("envoy-client-ca", &second.authority)],
    );
    wait_until("the old connection to end", || !is_let_in());

    for (file, text, cause) in [
        (
            "envoy-client-ca",
            &second.authority[..300],
            "cannot read certificates",
        ),
        ("envoy-client-ca", "", "holds no PEM certificate"),
        ("ca.crt", &first.authority, "would refuse this tls.crt"),
    ] {
        write(
            node,
            &[("envoy-client-ca", &second.authority), (file, text)],
        );
        node.signal(Signal::HUP);
        await_log(node, cause);
        assert_eq!(ask(showing(&second), &[]), Ok(200));
    }

    // The node's own files are still bad, which keeps no authority of the gateways' in force.
    write(node, &[("envoy-client-ca", &first.authority)]);
    wait_until("the second authority to go", || {
        ask(showing(&second), &[]).is_err()
    });
    assert_eq!(ask(showing(&first), &[]), Ok(200));
}
