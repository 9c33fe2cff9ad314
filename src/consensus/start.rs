//! Starting a node: its data directory, its peer port, its thread and its tasks.

use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use tokio::runtime::Handle;
use tokio::task::JoinSet;

use super::handle::Consensus;
use super::journal::Keeper;
use super::membership::{self, Bootstrap, Changes, Coordinator, Halt, Me, track};
use super::proposal::{Forwarder, Inbox};
use super::raft::{
    self, Compaction, Election, Followers, Inbound, Leader, Machine, Network, Raft, Replica,
};
use super::server::Server;
use super::status::{Dashboard, Observer};
use super::transport::Peers;
use super::transport::message::Build;
use super::votes::Votes;
use super::{Settings, upgrade};
use crate::env::clock::Instant;
use crate::env::net::Listener;
use crate::env::random;
use crate::env::threads::{NO_THREAD, Thread, blocking};
use crate::ledger::{Format, Incarnation};
use crate::storage::{Cluster, Directory, Identity, Journal, Store};

/// What consensus needs from the rest of the node.
pub struct Host {
    pub incarnation: Incarnation,
    pub notice: raft::OnNotice,
    pub dashboard: Arc<dyn Dashboard>,
    pub halt: Halt,
}

impl Consensus {
    /// Returns once the data directory is open and the peer port is bound. Forming a cluster and
    /// electing a leader go on in the background.
    pub async fn start(settings: Settings, host: Host) -> anyhow::Result<Consensus> {
        // A counter that appears only with its first event hides that event from a rate.
        for name in [
            "quorate_checkpoints_total",
            "quorate_snapshots_installed_total",
            "quorate_leader_changes_total",
            "quorate_journal_fetched_bytes_total",
        ] {
            metrics::counter!(name).increment(0);
        }
        let thread = Thread::spawn("consensus", "replica").await;
        let thread = Arc::new(thread.context(NO_THREAD)?);
        let boot = boot(settings, host, thread.clone(), Handle::current());
        thread.runtime.spawn(boot).await?
    }
}

/// Gives each owner the handles that it needs, and starts their tasks.
async fn boot(
    settings: Settings,
    host: Host,
    thread: Arc<Thread>,
    callers: Handle,
) -> anyhow::Result<Consensus> {
    let dashboard = host.dashboard.clone();
    let (me, store, replica) = blocking(move || open(&settings, host)).await??;
    let (settings, timeouts) = (&me.settings, me.settings.timeouts());
    let votes = Votes {
        node: me.node,
        cast: store.votes(),
    };
    let peers = Arc::new(Peers::new(
        me.clone(),
        &me.name,
        &settings.peers,
        &settings.join,
    ));
    let (followers, inbox) = (
        Arc::<Followers>::default(),
        Arc::new(Inbox::new(votes.clone())),
    );

    let network = Network {
        peers: peers.clone(),
        followers: followers.clone(),
        timeouts,
    };
    let machine = Machine::new(
        me.node,
        replica.clone(),
        store.clone(),
        me.directory.clone(),
    );
    let raft = Raft::build(
        me.node,
        raft::config(timeouts)?,
        network,
        store.clone(),
        machine,
    )
    .await;
    let directory = settings.data_dir.display();
    let raft = raft.with_context(|| format!("the log in {directory} cannot be replayed"))?;

    let forwarder = Forwarder {
        votes: votes.clone(),
        submissions: replica.submissions.clone(),
        inbox: inbox.clone(),
        peers: peers.clone(),
        timeouts,
        callers,
    };
    let founded = me.clone();
    let leader = Arc::new(Leader {
        cluster: Box::new(move || founded.cluster.get().map_or(0, |it| it.id)),
        raft: raft.clone(),
        votes: votes.clone(),
        peers: peers.clone(),
        replica: replica.clone(),
        inbox: inbox.clone(),
        timeouts,
        build: Build::own(settings.hold_format),
        state: Default::default(),
    });
    let election = Arc::new(Election {
        raft: raft.clone(),
        store: store.clone(),
        votes: votes.clone(),
        peers: peers.clone(),
        followers: followers.clone(),
        proofs: replica.proofs.clone(),
        timeouts,
        state: me.state.subscribe(),
        heard_at: Instant::now().into(),
        is_stopping: false.into(),
    });
    let compaction = Compaction {
        raft: raft.clone(),
        store: store.clone(),
        replica: replica.clone(),
        followers,
        every_entries: settings.checkpoint_entries,
        every_bytes: settings.checkpoint_bytes,
    };
    let inbound = Arc::new(Inbound {
        raft: raft.clone(),
        store: store.clone(),
        root: me.directory.path().to_owned(),
        slot: Arc::default(),
    });
    let keeper = Arc::new(Keeper {
        replica: replica.clone(),
        peers: peers.clone(),
    });
    let coordinator = Arc::new(Coordinator {
        keeper: keeper.clone(),
        me: me.clone(),
        raft: raft.clone(),
        votes: votes.clone(),
        peers: peers.clone(),
        leader: leader.clone(),
        election: election.clone(),
        turn: Arc::default(),
    });
    let changes = Arc::new(Changes {
        me: me.clone(),
        raft: raft.clone(),
        votes: votes.clone(),
        peers: peers.clone(),
        proofs: replica.proofs.clone(),
        coordinator: coordinator.clone(),
    });
    let bootstrap = Bootstrap {
        me: me.clone(),
        raft: raft.clone(),
        peers: peers.clone(),
        replica: replica.clone(),
        changes: changes.clone(),
    };
    let observer = Arc::new(Observer {
        me: me.clone(),
        raft: raft.clone(),
        votes: votes.clone(),
        peers: peers.clone(),
        replica: replica.clone(),
        dashboard,
    });
    let server = Arc::new(Server {
        keeper: keeper.clone(),
        me: me.clone(),
        raft: raft.clone(),
        votes: votes.clone(),
        peers: peers.clone(),
        leader: leader.clone(),
        election: election.clone(),
        inbox,
        inbound: inbound.clone(),
        changes: changes.clone(),
        observer: observer.clone(),
    });

    let mut tasks = JoinSet::new();
    if let Some(listener) = go_live(&bootstrap).await? {
        tasks.spawn(server.serve(listener));
    }
    let applied = replica.clone();
    tasks.spawn(forwarder.run(move || applied.format()));
    tasks.spawn(leader.clone().lead());
    tasks.spawn(leader.clone().renew_proofs());
    tasks.spawn(upgrade::run(leader, coordinator.clone(), observer.clone()));
    tasks.spawn(replica.submissions.clone().expire());
    tasks.spawn(election.clone().keep_watch());
    tasks.spawn(election.clone().watch_disk());
    tasks.spawn(inbound.drop_abandoned());
    tasks.spawn(compaction.run());
    tasks.spawn(keeper.clone().write());
    tasks.spawn(keeper.clone().tend());
    tasks.spawn(coordinator.tend());
    tasks.spawn(track::leaders(me.clone(), votes));
    tasks.spawn(track::health(me.clone(), peers.clone()));
    tasks.spawn(track::members(me.clone(), peers, raft));
    tokio::spawn(supervise(bootstrap, tasks));
    Ok(Consensus {
        thread,
        me,
        store,
        replica,
        election,
        changes,
        observer,
        keeper,
    })
}

/// Runs Raft, checks that this node was started where it belongs, and gives its peer port.
async fn go_live(bootstrap: &Bootstrap) -> anyhow::Result<Option<Listener>> {
    let Bootstrap {
        me, raft, peers, ..
    } = bootstrap;
    // Only now, so that peers are refused during a long replay instead of being left to wait.
    let listener = listen(&me.settings).await;
    raft.run();
    let stored = raft.with_raft_state(|state| state.membership_state.effective().clone());
    track::set_members(me, peers, &*stored.await?);
    let is_founder = |cluster: &Cluster| cluster.founders.values().any(|it| *it == me.node);
    let members = Vec::from_iter(me.members().into_values());
    (me.settings).check_members(&me.name, &members, me.cluster.get().is_some_and(is_founder))?;
    if me.is_alone() {
        let checked = bootstrap.check_surroundings(&mut Default::default()).await;
        checked.map_err(|reason| anyhow!(reason))?;
    }
    let needs_no_port =
        me.settings.peer_listen.is_none() && peers.contacts.is_empty() && members.len() <= 1;
    match listener {
        Err(error) if needs_no_port => {
            tracing::info!("no other node can join this one: {error:#}");
            Ok(None)
        }
        listener => listener.map(Some),
    }
}

/// Blocks on the disk.
fn open(settings: &Settings, host: Host) -> anyhow::Result<(Arc<Me>, Store, Arc<Replica>)> {
    let (directory, stored) = Directory::claim(&settings.data_dir)?;
    let directory = Arc::new(directory);
    let name = settings.name(stored.as_ref())?;
    check_hold(settings, directory.format())?;
    let (store, identity) = match stored {
        Some(identity) => match membership::objection(&directory, &identity) {
            Some(objection) => bail!(objection),
            None => (Store::open(directory.clone(), &identity)?, identity),
        },
        None if directory.is_restored() => {
            let mut identity = Identity::new(name.clone());
            identity.cluster = Some(Cluster {
                id: random::draw(),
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
    store.warn_of_votes_slower_than(settings.timeouts().stretch(raft::ELECTION_MIN));
    let (ledger, meta) = match store.checkpoint() {
        Some(checkpoint) => (checkpoint.load()?, checkpoint.meta().clone()),
        None => Default::default(),
    };
    let journal = Journal::open(directory.path())?;
    let replica = Replica::new(ledger, journal, &meta, host.incarnation, host.notice);
    directory.raise_format(replica.format())?;
    check_hold(settings, replica.format())?;
    let replica = Arc::new(replica);
    let me = Me::new(
        identity,
        settings.clone(),
        directory,
        store.clone(),
        replica.clone(),
        host.halt,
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

async fn listen(settings: &Settings) -> anyhow::Result<Listener> {
    let address = settings.peer_socket();
    Listener::bind(address).await.with_context(|| {
        format!(
            "cannot listen for peers on {address}; stop whatever uses that port, or choose another \
             address with --peer-listen"
        )
    })
}

/// None of the tasks ever ends, and the node cannot do without any of them.
async fn supervise(bootstrap: Bootstrap, mut tasks: JoinSet<()>) {
    let failure = |cause: String| {
        format!("consensus has failed: {cause}. Nothing acknowledged is lost; start the node again")
    };
    let reason = tokio::select! {
        reason = bootstrap.run() => reason,
        cause = raft::failure(&bootstrap.raft) => failure(cause),
        ended = tasks.join_next() => failure(format!("a task ended with {ended:?}")),
    };
    bootstrap.replica.proofs.withhold();
    (bootstrap.me.halt)(reason);
}
