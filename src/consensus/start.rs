//! Starting a node: its data directory, its peer port, its thread and its tasks.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Handle};
use tokio::sync::{oneshot, watch};
use tokio::task::{JoinSet, spawn_blocking};

use super::identity::{self, Halt, Me};
use super::machine::{self, Machine};
use super::network::Network;
use super::peers::{self, Peers};
use super::replica::Replica;
use super::{Consensus, Core, Listener, Raft, Settings};
use super::{belonging, election, forward, leader, proof, server, snapshot, steward};
use crate::ledger::Format;
use crate::storage::{Cluster, Directory, Identity, Store};

pub const NO_THREAD: &str = "the process is out of memory, or may start no more threads";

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
            .spawn(run)
            .context(NO_THREAD)?;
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
    let core = thread
        .runtime
        .spawn(boot(settings, notice, halt, Handle::current()))
        .await??;
    Ok(Consensus { core, thread })
}

async fn boot(
    settings: Settings,
    notice: Listener,
    halt: Halt,
    callers: Handle,
) -> anyhow::Result<Arc<Core>> {
    let open = {
        let settings = settings.clone();
        move || open(&settings, notice, halt)
    };
    let (me, store, replica) = spawn_blocking(open).await??;
    let peers = Arc::new(Peers::new(me.clone()));
    let machine = Machine::new(replica.clone(), store.clone(), me.directory.clone());
    let (config, network) = (
        election::config(&settings)?,
        Network::new(peers.clone(), &settings),
    );
    let raft = Raft::build(me.node, config, network, store.clone(), machine).await;
    let raft = raft.with_context(|| {
        format!(
            "the log in {} cannot be replayed",
            settings.data_dir.display()
        )
    })?;
    let core = Arc::new(Core {
        callers,
        raft,
        store,
        me,
        peers,
        replica,
        leadership: Default::default(),
        inbound: Default::default(),
        steward: Arc::default(),
        heard_at: Instant::now().into(),
        leaving: AtomicBool::new(false),
    });
    // Only now, so that peers are refused during a long replay instead of being left to wait.
    let listener = listen(&settings).await;
    core.raft.run();
    let read = core
        .raft
        .with_raft_state(|state| state.membership_state.effective().clone());
    core.peers.follow(&*read.await?);
    let (me, is_alone) = (&core.me, core.me.is_alone());
    let is_founder = |cluster: &Cluster| cluster.founders.values().any(|it| *it == me.node);
    let members = Vec::from_iter(me.members().into_values());
    settings.check_members(&me.name, &members, me.cluster.get().is_some_and(is_founder))?;
    if is_alone {
        belonging::check_surroundings(&core, &mut Default::default())
            .await
            .map_err(|reason| anyhow!(reason))?;
    }
    let needs_no_port =
        settings.peer_listen.is_none() && core.peers.contacts.is_empty() && members.len() <= 1;
    let listener = match listener {
        Err(error) if needs_no_port => {
            tracing::info!("no other node can join this one: {error:#}");
            None
        }
        listener => Some(listener?),
    };
    tokio::spawn(supervise(core.clone(), listener));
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
    let name = settings.name(stored.as_ref())?;
    check_hold(settings, directory.format())?;
    let (store, identity) = match stored {
        Some(identity) => match identity::objection(&directory, &identity) {
            Some(objection) => bail!(objection),
            None => (Store::open(directory.clone(), &identity)?, identity),
        },
        None if directory.is_restored() => {
            let mut identity = Identity::new(name.clone());
            identity.cluster = Some(Cluster {
                id: rand::random(),
                founders: [(name.clone(), identity.node)].into(),
                is_restored: true,
            });
            let store = Store::restore(directory.clone(), &identity, settings.member(&name))?;
            tracing::info!("the restored data now belongs to {name}, a new cluster of one");
            (store, identity)
        }
        None if directory.is_half_restored() => bail!(
            "a restore into {} did not finish; run `quorate restore` again",
            directory.path().display()
        ),
        None => {
            let identity = Identity::new(name);
            (Store::create(directory.clone(), &identity)?, identity)
        }
    };
    store.warn_of_votes_slower_than(settings.stretch(election::ELECTION_MIN));
    let replica = match store.checkpoint() {
        Some(checkpoint) => Replica::new(checkpoint.load()?, checkpoint.summary(), notice),
        None => Replica::new(Default::default(), &Default::default(), notice),
    };
    directory.raise_format(replica.format())?;
    check_hold(settings, replica.format())?;
    let replica = Arc::new(replica);
    let me = Me::new(
        identity,
        settings.clone(),
        directory,
        store.clone(),
        replica.clone(),
        halt,
    );
    Ok((Arc::new(me), store, replica))
}

/// Whoever gives the flag counts on being able to go back.
fn check_hold(settings: &Settings, stored: Format) -> anyhow::Result<()> {
    match settings.hold_format.filter(|hold| *hold < stored) {
        Some(hold) => bail!(
            "--hold-format {hold} comes too late: the data directory {} has format {stored}, and a \
             cluster cannot go back. Leave the flag out",
            settings.data_dir.display()
        ),
        None => Ok(()),
    }
}

async fn listen(settings: &Settings) -> anyhow::Result<TcpListener> {
    let address = settings.peer_socket();
    TcpListener::bind(address).await.with_context(|| {
        format!(
            "cannot listen for peers on {address}; stop whatever uses that port, or choose another \
             address with --peer-listen"
        )
    })
}

/// None of the tasks ever ends, and the node cannot do without any of them.
async fn supervise(core: Arc<Core>, listener: Option<TcpListener>) {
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
    tasks.spawn(machine::compact(core.clone()));
    tasks.spawn(peers::follow_membership(core.clone()));
    tasks.spawn(steward::tend(core.clone()));

    let failure = |cause: String| {
        format!("consensus has failed: {cause}. Nothing acknowledged is lost; start the node again")
    };
    let reason = tokio::select! {
        reason = belonging::belong(&core) => reason,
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
