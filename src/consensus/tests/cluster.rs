//! Whole nodes inside the test's process, with real disks and a faulty relay on every link.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tempfile::{TempDir, tempdir};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::consensus::{
    Consensus, Dashboard, Host, Notice, Refused, Settings, Traffic, Unavailable,
};
use crate::env::clock::Instant;
use crate::ledger::{Command, Executed, Incarnation, Keys, ResolvedRequest};

const POLICY: &str = r#"
[limits.units]
kind = "quota"
period = "forever"
limit = "unlimited"
per = ["user"]

[operations.spend]
limits = ["units"]
"#;

/// Entries between checkpoints, for a test that wants none.
pub const RARELY: u64 = u64::MAX;

const PATIENCE: Duration = Duration::from_secs(60);

pub async fn until<T>(what: &str, mut condition: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = condition() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        sleep(Duration::from_millis(5)).await;
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Link {
    Open,
    /// Takes bytes, and passes none on.
    Silent,
    /// Closes every connection.
    Broken,
    Slow {
        bytes_per_ms: u64,
    },
}

#[derive(Default)]
pub struct Events {
    pub halted: Option<String>,
    pub snapshots: usize,
}

struct Quiet;

impl Dashboard for Quiet {
    fn traffic(&self) -> Traffic {
        Traffic::new()
    }

    fn refusals(&self) -> Vec<Refused> {
        Vec::new()
    }
}

pub struct Node {
    pub running: Option<Consensus>,
    pub directory: PathBuf,
    pub events: Arc<Mutex<Events>>,
    address: Arc<Mutex<Option<SocketAddr>>>,
    peers: Vec<(String, String)>,
}

pub struct Cluster {
    pub nodes: Vec<Node>,
    pub checkpoint_entries: u64,
    links: BTreeMap<(usize, usize), watch::Sender<Link>>,
    root: TempDir,
    copies: usize,
}

impl Cluster {
    /// A cluster none of whose nodes runs yet.
    pub async fn plan(size: usize, checkpoint_entries: u64) -> Cluster {
        let root = tempdir().unwrap();
        let node = |number| Node {
            running: None,
            directory: root.path().join(name(number)),
            events: Arc::default(),
            address: Arc::default(),
            peers: Vec::new(),
        };
        let mut nodes: Vec<_> = (0..size).map(node).collect();
        let mut links = BTreeMap::new();
        for (from, to) in (0..size * size).map(|pair| (pair / size, pair % size)) {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let address = format!("localhost:{}", listener.local_addr().unwrap().port());
            nodes[from]
                .peers
                .extend((size > 1).then_some((name(to), address)));
            let (link, state) = watch::channel(Link::Open);
            tokio::spawn(relay(listener, nodes[to].address.clone(), state));
            links.insert((from, to), link);
        }
        Cluster {
            nodes,
            checkpoint_entries,
            links,
            root,
            copies: 0,
        }
    }

    pub async fn seeded(size: usize, checkpoint_entries: u64) -> Cluster {
        let mut cluster = Cluster::plan(size, checkpoint_entries).await;
        for number in 0..size {
            cluster.start(number).await;
        }
        let seed = Command::Seed {
            policy: POLICY.to_owned().into(),
            salt: [0; 32],
        };
        while cluster
            .ready(0)
            .await
            .propose(seed.clone(), None, deadline())
            .await
            .is_err()
        {}
        for number in 0..size {
            cluster.used(number, "nobody").await;
        }
        cluster
    }

    pub async fn start(&mut self, number: usize) {
        // Another test may take the free port first.
        while let Err(error) = self.try_start(number).await {
            assert!(error.to_string().contains("cannot listen"), "{error:#}");
            self.move_directory(number);
        }
    }

    pub async fn try_start(&mut self, number: usize) -> anyhow::Result<()> {
        let node = &mut self.nodes[number];
        let peer_listen = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let settings = Settings {
            node: Some(name(number)),
            peer_listen: Some(peer_listen),
            peers: node.peers.clone(),
            checkpoint_entries: self.checkpoint_entries,
            checkpoint_bytes: u64::MAX,
            ..Settings::new(node.directory.clone())
        };
        let (noticed, halted) = (node.events.clone(), node.events.clone());
        let notice = Box::new(move |notice| {
            noticed.lock().snapshots += usize::from(matches!(notice, Notice::Replaced));
        });
        let halt = Box::new(move |reason| halted.lock().halted = Some(reason));
        let host = Host {
            incarnation: Incarnation(rand::random()),
            notice,
            dashboard: Arc::new(Quiet),
            halt,
        };
        node.running = Some(Consensus::start(settings, host).await?);
        *node.address.lock() = Some(peer_listen);
        Ok(())
    }

    pub async fn stop(&mut self, number: usize) {
        let node = &mut self.nodes[number];
        *node.address.lock() = None;
        let running = node.running.take().unwrap();
        running.shutdown().await;
        running.store.close().await;
        self.move_directory(number);
    }

    /// sled may hold its lock for a while after it is closed, which only a new process escapes.
    fn move_directory(&mut self, number: usize) {
        self.nodes[number].directory = self.copy_directory(number);
    }

    pub fn copy_directory(&mut self, number: usize) -> PathBuf {
        let copy = self.new_directory();
        copy_tree(&self.nodes[number].directory, &copy);
        copy
    }

    pub fn new_directory(&mut self) -> PathBuf {
        self.copies += 1;
        self.root.path().join(self.copies.to_string())
    }

    pub fn node(&self, number: usize) -> Consensus {
        self.nodes[number].running.clone().unwrap()
    }

    pub async fn ready(&self, number: usize) -> Consensus {
        let node = self.node(number);
        until("the node has a proof", || node.proof()).await;
        node
    }

    pub async fn leader(&self) -> usize {
        let leads = |node: &Node| {
            let running = node.running.as_ref();
            running.is_some_and(|node| node.status().role == "leader" && node.proof().is_some())
        };
        until("a node leads", || self.nodes.iter().position(leads)).await
    }

    pub async fn halted(&self, number: usize) -> String {
        until("the node halts", || {
            self.nodes[number].events.lock().halted.take()
        })
        .await
    }

    /// Sets the links in both directions between `group` and everyone else.
    pub fn set_links(&self, group: &[usize], state: Link) {
        for ((from, to), link) in &self.links {
            if group.contains(from) != group.contains(to) {
                link.send_replace(state);
            }
        }
    }

    /// What `user` has spent, by a linearizable read of this node's own ledger.
    pub async fn used(&self, number: usize, user: &str) -> u64 {
        loop {
            let node = self.ready(number).await;
            if let Ok(now) = node.catch_up(deadline()).await {
                let usage = node.ledger().usage("units", &keys(user), now.earliest);
                return usage.unwrap().standing.level.used;
            }
        }
    }
}

/// A node that outlived its directory would end the process, and every other test with it.
impl Drop for Cluster {
    fn drop(&mut self) {
        let stop_all = || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_time()
                .build()
                .unwrap();
            for node in self.nodes.iter().flat_map(|node| &node.running) {
                runtime.block_on(node.shutdown());
            }
        };
        // The test's own thread is inside a runtime, where it may not block.
        std::thread::scope(|scope| drop(scope.spawn(stop_all)));
    }
}

fn name(number: usize) -> String {
    format!("n{}", number + 1)
}

pub fn deadline() -> Instant {
    Instant::now() + Duration::from_secs(10)
}

fn keys(user: &str) -> Keys {
    Keys::new([("user", user)], Vec::new())
}

pub fn spend(
    node: &Consensus,
    user: &str,
    cost: u64,
) -> impl Future<Output = Result<Executed, Unavailable>> + use<> {
    let request = ResolvedRequest {
        policy_version: 1,
        first: crate::ledger::tests::part("spend", &[("user", user)], cost),
        ..ResolvedRequest::default()
    };
    node.propose(Command::Decide(request), None, deadline())
}

/// Skips what vanishes meanwhile: a replaced checkpoint is removed in the background.
fn copy_tree(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for entry in std::fs::read_dir(from).into_iter().flatten().flatten() {
        let target = to.join(entry.file_name());
        match entry.path().is_dir() {
            true => copy_tree(&entry.path(), &target),
            false => drop(std::fs::copy(entry.path(), target)),
        }
    }
}

async fn relay(
    listener: TcpListener,
    target: Arc<Mutex<Option<SocketAddr>>>,
    state: watch::Receiver<Link>,
) {
    while let Ok((mut near, _)) = listener.accept().await {
        let (target, mut state) = (*target.lock(), state.clone());
        tokio::spawn(async move {
            let mut far = TcpStream::connect(target?).await.ok()?;
            near.set_nodelay(true).and(far.set_nodelay(true)).ok()?;
            let ((near_in, near_out), (far_in, far_out)) = (near.split(), far.split());
            let (out, back) = (state.clone(), state.clone());
            tokio::select! {
                biased;
                _ = state.wait_for(|link| *link == Link::Broken) => None,
                ended = pump(near_in, far_out, out) => ended,
                ended = pump(far_in, near_out, back) => ended,
            }
        });
    }
}

async fn pump(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    mut state: watch::Receiver<Link>,
) -> Option<()> {
    let mut buffer = vec![0; 16 << 10];
    loop {
        let length = from
            .read(&mut buffer)
            .await
            .ok()
            .filter(|length| *length > 0)?;
        let link = *state.wait_for(|link| *link != Link::Silent).await.ok()?;
        if let Link::Slow { bytes_per_ms } = link {
            sleep(Duration::from_millis(length as u64 / bytes_per_ms)).await;
        }
        to.write_all(&buffer[..length]).await.ok()?;
    }
}
