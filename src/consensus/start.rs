//! Starting a node: its data directory, its peer port, its thread and its tasks.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Handle};
use tokio::sync::{oneshot, watch};
use tokio::task::{JoinSet, spawn_blocking};

use super::identity::{self, Halt, Me};
use super::link::Peers;
use super::machine::{self, Machine};
use super::network::Network;
use super::replica::Replica;
use super::{Consensus, Core, Listener, Raft, Settings};
use super::{election, forward, leader, proof, server, snapshot};
use crate::storage::{Directory, Identity, Store};

/// The thread that runs Raft. It stops when this is dropped, and its tasks with it.
pub struct Thread {
    pub runtime: Handle,
    stop: watch::Sender<bool>,
}

impl Thread {
    async fn spawn() -> anyhow::Result<Thread> {
        let (stop, mut stopping) = watch::channel(false);
        let (report, started) = oneshot::channel();
        let run = move || {
            let mut builder = Builder::new_current_thread();
            match builder.enable_all().thread_name("replica").build() {
                Ok(runtime) => {
                    report.send(Ok(runtime.handle().clone())).ok();
                    runtime.block_on(stopping.wait_for(|stop| *stop)).ok();
                    // A checkpoint that is being written is not worth waiting for.
                    runtime.shutdown_timeout(Duration::from_millis(500));
                }
                Err(error) => drop(report.send(Err(error))),
            }
        };
        std::thread::Builder::new()
            .name("consensus".into())
            .spawn(run)?;
        Ok(Thread {
            runtime: started.await??,
            stop,
        })
    }

    pub async fn stop(&self) {
        self.stop.send_replace(true);
        self.stop.closed().await;
    }
}

pub async fn start(settings: Settings, notice: Listener, halt: Halt) -> anyhow::Result<Consensus> {
    // A counter that appears only with its first event hides that event from a rate.
    for name in [
        "quorate_checkpoints_total",
        "quorate_snapshots_installed_total",
        "quorate_leader_changes_total",
    ] {
        metrics::counter!(name).increment(0);
    }
    let thread = Arc::new(Thread::spawn().await?);
    let core = thread.runtime.spawn(boot(settings, notice, halt)).await??;
    Ok(Consensus { core, thread })
}

async fn boot(settings: Settings, notice: Listener, halt: Halt) -> anyhow::Result<Arc<Core>> {
    let open = {
        let settings = settings.clone();
        move || open(&settings, notice, halt)
    };
    let (me, store, replica) = spawn_blocking(open).await??;
    let peers = Arc::new(Peers::new(me.clone(), &settings.peers));
    let machine = Machine::new(
        replica.clone(),
        store.clone(),
        me.directory.path().to_owned(),
    );
    let (config, network) = (election::config()?, Network(peers.clone()));
    let raft = Raft::build(me.node, config, network, store.clone(), machine).await;
    let raft = raft.with_context(|| {
        format!(
            "the log in {} cannot be replayed",
            settings.data_dir.display()
        )
    })?;
    // Only now, so that peers are refused during a long replay instead of being left to wait.
    let listener = listen(&settings).await?;
    raft.run();

    let core = Arc::new(Core {
        raft,
        store,
        me,
        peers,
        replica,
        leadership: Default::default(),
        inbound: Default::default(),
        heard_at: Instant::now().into(),
        leaving: AtomicBool::new(false),
    });
    tokio::spawn(supervise(core.clone(), settings, listener));
    Ok(core)
}

/// Blocks on the disk.
fn open(
    settings: &Settings,
    notice: Listener,
    halt: Halt,
) -> anyhow::Result<(Arc<Me>, Store, Arc<Replica>)> {
    let (directory, stored) = Directory::claim(&settings.data_dir)?;
    let directory = Arc::new(directory);
    let (name, members) = settings.names(stored.as_ref())?;
    let (store, identity) = match stored {
        Some(identity) if identity.went_back => bail!(identity::went_back(&directory)),
        Some(identity) => (Store::open(directory.clone(), &identity)?, identity),
        None => {
            let identity = Identity {
                node: rand::random(),
                name: name.clone(),
                cluster: None,
                went_back: false,
            };
            (Store::create(directory.clone(), &identity)?, identity)
        }
    };
    let replica = match store.checkpoint() {
        Some(checkpoint) => Replica::new(checkpoint.load()?, checkpoint.summary().index(), notice),
        None => Replica::new(Default::default(), 0, notice),
    };
    let listed = settings.peers.iter().find(|(listed, _)| *listed == name);
    let me = Me {
        node: identity.node,
        address: listed.map_or(settings.peer_listen.to_string(), |(_, address)| {
            address.clone()
        }),
        name,
        members,
        directory,
        halt,
        cluster: identity.cluster.map_or_else(OnceLock::new, OnceLock::from),
        writing: Default::default(),
    };
    Ok((Arc::new(me), store, Arc::new(replica)))
}

async fn listen(settings: &Settings) -> anyhow::Result<Option<TcpListener>> {
    if settings.peers.is_empty() {
        return Ok(None);
    }
    let address = settings.peer_listen;
    let listener = TcpListener::bind(address).await.with_context(|| {
        format!(
            "cannot listen for peers on {address}; stop whatever uses that port, or choose another \
             address with --peer-listen"
        )
    })?;
    Ok(Some(listener))
}

/// None of the tasks ever ends, and the node cannot do without any of them.
async fn supervise(core: Arc<Core>, settings: Settings, listener: Option<TcpListener>) {
    let mut tasks = JoinSet::new();
    if let Some(listener) = listener {
        tasks.spawn(server::serve(core.clone(), listener));
    }
    tasks.spawn(leader::lead(core.clone()));
    tasks.spawn(proof::renew(core.clone()));
    tasks.spawn(forward::forward(core.clone()));
    tasks.spawn(forward::expire(core.clone()));
    tasks.spawn(election::announce(core.clone()));
    tasks.spawn(election::keep_watch(core.clone()));
    tasks.spawn(election::keep_links_warm(core.clone()));
    tasks.spawn(election::watch_disk(core.clone()));
    tasks.spawn(snapshot::drop_abandoned(core.clone()));
    let (entries, bytes) = (settings.checkpoint_entries, settings.checkpoint_bytes);
    tasks.spawn(machine::compact(core.clone(), entries, bytes));

    let failure = |cause: String| {
        format!("consensus has failed: {cause}. Nothing acknowledged is lost; start the node again")
    };
    let reason = tokio::select! {
        reason = identity::belong(&core) => reason,
        cause = raft_failure(&core.raft) => failure(cause),
        ended = tasks.join_next() => failure(format!("a task ended with {ended:?}")),
    };
    core.replica.proofs.withhold();
    (core.me.halt)(reason);
}

async fn raft_failure(raft: &Raft) -> String {
    use openraft::async_runtime::WatchReceiver;
    // These change rarely, and lose their sender when Raft's core stops for any reason.
    let mut server = raft.server_metrics();
    while server.changed().await.is_ok() {}
    match &raft.metrics().borrow_watched().running_state {
        Err(fatal) => fatal.to_string(),
        Ok(()) => "Raft panicked".into(),
    }
}
