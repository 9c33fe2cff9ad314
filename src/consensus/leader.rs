//! What only the leader does: stamping and committing batches, running cluster time, giving proofs.
//!
//! One entry is under way at a time, and the next holds every proposal that came meanwhile, so the
//! cost of a sync is shared by as many commands as the load brings.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use openraft::impls::ProgressResponder;
use openraft::type_config::alias::VoteOf;
use openraft::{LinearizerOption, ReadPolicy, ServerState};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::clock::{self, Moment};
use super::message::Reply;
use super::time::{self, LeaderClock, PROOF_LIFE, Reading};
use super::{Core, election, upgrade};
use crate::ledger::{Batch, Command, Format, ProcessId, Proposal, Stamp, Zones};
use crate::storage::{Ballot, EncodedBatch, NodeId, Types};

/// A heavier proposal gets an entry to itself.
const MAX_BATCH_BYTES: usize = 1 << 20;
const MAX_INBOX_BYTES: usize = 32 << 20;
const MAX_INBOX_PROCESSES: usize = 1024;
const SWEEP_CHECK_EVERY: Duration = Duration::from_millis(50);
const STEER_EVERY: Duration = Duration::from_millis(250);
const CLOCKS_DISAGREE: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_millis(10);
const WALL_TIMEOUT: Duration = Duration::from_millis(400);
/// How long the voters beyond a majority get to give their time.
const WALL_GRACE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Leadership {
    inbox: Mutex<Inbox>,
    arrived: Notify,
    /// Set from when this node, as leader, has committed its first stamp.
    office: watch::Sender<Option<Arc<Office>>>,
}

struct Office {
    ballot: Ballot,
    clock: Mutex<LeaderClock>,
    /// That of the entries that it writes.
    format: Mutex<Format>,
    /// Held from an entry's stamp until Raft has it. Two that swapped could read as an undone leap.
    writing: tokio::sync::Mutex<()>,
}

impl Office {
    /// Whether cluster time has leapt, or gone back, and the ledger here does not show it yet.
    fn has_unrecorded_leap(&self, core: &Core) -> bool {
        core.replica.format().undoes_leaps()
            && self.clock.lock().leapt_ms() != core.replica.last_stamp().leapt_ms
    }
}

#[derive(Default)]
struct Inbox {
    proposals: VecDeque<(Arc<Proposal>, usize)>,
    bytes: usize,
    /// The last sequence taken from each process in this term. The ledger would ignore a copy
    /// anyway, but a slow disk should not have to write it.
    taken: HashMap<ProcessId, u64>,
}

impl Inbox {
    fn push(&mut self, proposal: Arc<Proposal>) -> bool {
        if self.taken.get(&proposal.process) >= Some(&proposal.sequence) {
            return true;
        }
        let weight = proposal.commands.iter().map(Command::weight).sum();
        if self.bytes + weight > MAX_INBOX_BYTES {
            return false;
        }
        if self.taken.len() > MAX_INBOX_PROCESSES {
            self.taken.clear();
        }
        self.taken.insert(proposal.process, proposal.sequence);
        self.bytes += weight;
        self.proposals.push_back((proposal, weight));
        true
    }

    fn take_batch(&mut self) -> Vec<Proposal> {
        let (mut proposals, mut bytes) = (Vec::new(), 0);
        while let Some((proposal, weight)) = self
            .proposals
            .pop_front_if(|(_, weight)| bytes == 0 || bytes + *weight <= MAX_BATCH_BYTES)
        {
            bytes += weight;
            proposals.push(Arc::unwrap_or_clone(proposal));
        }
        self.bytes -= bytes;
        proposals
    }
}

/// Takes a proposal for the log, and says whether it did. It is lost if the term ends first.
pub fn offer(core: &Core, proposal: Arc<Proposal>) -> bool {
    let is_taken = core.own_ballot().is_some() && core.leadership.inbox.lock().push(proposal);
    core.leadership.arrived.notify_one();
    is_taken
}

/// Confirms with a majority that this node leads, and says what a replica must have applied.
pub async fn prove(core: &Core) -> Reply {
    let prove = async {
        core.own_ballot()?;
        let mut offices = core.leadership.office.subscribe();
        let office = offices.wait_for(Option::is_some).await.ok()?.clone()?;
        // It may wait for the heartbeat that is under way, and then for its own.
        let read_index =
            LinearizerOption::from(ReadPolicy::ReadIndex).with_wait_timeout(PROOF_LIFE);
        let confirmed = core.raft.get_read_linearizer(read_index).await.ok()?;
        let last = confirmed.read_log_id();
        if last.committed_leader_id().term != office.ballot.term {
            return None;
        }
        let now = Moment::now();
        let time = office.clock.lock().time(now);
        // A jump that only this process knew of would be undone by its restart.
        if core.replica.last_stamp().has_missed_jump(time, now) || office.has_unrecorded_leap(core)
        {
            commit(core, &office, Batch::default()).await;
        }
        Some(Reply::Proof {
            index: last.index(),
            time,
        })
    };
    let proof = timeout(PROOF_LIFE, prove).await;
    proof.ok().flatten().unwrap_or(Reply::Declined)
}

pub async fn lead(core: Arc<Core>) {
    election::for_each_leader(&core, |ballot| serve_term(&core, ballot)).await;
}

/// Clears the desk however the term ends.
struct Term<'a>(&'a Leadership);

impl Drop for Term<'_> {
    fn drop(&mut self) {
        self.0.office.send_replace(None);
        *self.0.inbox.lock() = Inbox::default();
    }
}

async fn serve_term(core: &Core, ballot: Ballot) {
    if ballot.node != core.me.node {
        return;
    }
    let _term = Term(&core.leadership);
    let Some(office) = take_office(core, ballot).await else {
        return;
    };
    core.leadership.office.send_replace(Some(office.clone()));
    let move_to = |format| {
        *office.format.lock() = format;
        commit(core, &office, Batch::default())
    };
    let upgrade = upgrade::move_when_allowed(core, move_to);
    tokio::join!(steer(core, &office), commit_batches(core, &office), upgrade);
}

async fn take_office(core: &Core, ballot: Ballot) -> Option<Arc<Office>> {
    // Raft opens a term with a blank entry. Once that is applied, so is every earlier stamp.
    let leader_id = VoteOf::<Types>::from(ballot).leader_id;
    let wait = core.raft.wait(None);
    let is_current = |metrics: &openraft::RaftMetrics<Types>| {
        let applied_by = metrics.last_applied.map(|applied| applied.leader_id);
        metrics.state == ServerState::Leader && applied_by == Some(leader_id)
    };
    wait.metrics(is_current, "the term's first entry")
        .await
        .ok()?;

    // A new cluster decides nothing by old rules, and nor does a node that has nobody to wait for.
    let mut format = core.replica.format();
    let is_new = core.replica.last_stamp().stamp == Stamp::default();
    if format < Format::NEWEST && (is_new || core.me.is_alone()) {
        format = format.max(upgrade::allowed_by_all(core).await);
    }

    let proofs = &core.replica.proofs;
    let clock = loop {
        // With a live proof the time is known, and a change of leader should not wait.
        let grace = proofs.now().map_or(WALL_GRACE, |_| Duration::ZERO);
        let (walls, majority) = read_walls(core, grace).await;
        if walls.len() >= majority {
            let last = core.replica.last_stamp();
            break LeaderClock::take_over(last, proofs.last(), &walls, majority, Moment::now());
        }
        sleep(RETRY_AFTER).await;
    };
    let office = Arc::new(Office {
        ballot,
        clock: Mutex::new(clock),
        format: Mutex::new(format),
        writing: tokio::sync::Mutex::default(),
    });
    // The next leader must find this clock in the log before anyone holds a proof from it.
    commit(core, &office, Batch::default()).await;
    Some(office)
}

async fn steer(core: &Core, office: &Office) {
    let mut disagreed = false;
    loop {
        sleep(STEER_EVERY).await;
        let (walls, majority) = read_walls(core, WALL_GRACE).await;
        let last = core.replica.last_stamp();
        office
            .clock
            .lock()
            .undo_leap(last, &walls, majority, Moment::now());
        office.clock.lock().steer(&walls, majority, Moment::now());
        if office.has_unrecorded_leap(core) {
            commit(core, office, Batch::default()).await;
        }
        let spread = time::spread(&walls, Moment::now());
        if spread > CLOCKS_DISAGREE && !disagreed {
            tracing::warn!(
                "the nodes' clocks are {} s apart; set them right",
                spread.as_secs()
            );
        }
        disagreed = spread > CLOCKS_DISAGREE;
    }
}

/// Reads the wall clocks of the voters that answer, and says how many voters make a majority.
async fn read_walls(core: &Core, grace: Duration) -> (Vec<Reading>, usize) {
    // While the voters change, time goes by the old ones: a commit needs their majority too.
    let voters = core
        .membership()
        .get_joint_config()
        .first()
        .cloned()
        .unwrap_or_default();
    let majority = voters.len() / 2 + 1;
    let calls = voters.into_iter().map(|voter| read_wall(core, voter));
    let mut calls: FuturesUnordered<_> = calls.collect();
    let mut walls = Vec::new();
    while walls.len() < majority
        && let Some(wall) = calls.next().await
    {
        walls.extend(wall);
    }
    let until = Instant::now() + grace;
    while let Ok(Some(wall)) = timeout_at(until, calls.next()).await {
        walls.extend(wall);
    }
    (walls, majority)
}

async fn read_wall(core: &Core, voter: NodeId) -> Option<Reading> {
    let asked = Moment::now();
    let time = match voter == core.me.node {
        true => clock::wall(),
        false => {
            core.peers
                .by_node(voter)?
                .probe(core.stretch(WALL_TIMEOUT))
                .await?
                .wall
        }
    };
    Some(Reading {
        time,
        asked,
        received: Moment::now(),
    })
}

async fn commit_batches(core: &Core, office: &Office) {
    let mut sweep_check = Instant::now();
    loop {
        let mut sweep = false;
        if Instant::now() >= sweep_check {
            let due = core.replica.try_read().and_then(|ledger| ledger.next_due());
            sweep = due.is_some_and(|due| due <= office.clock.lock().time(Moment::now()));
            if !sweep {
                sweep_check = Instant::now() + SWEEP_CHECK_EVERY;
            }
        }
        let proposals = core.leadership.inbox.lock().take_batch();
        if proposals.is_empty() && !sweep {
            timeout_at(sweep_check, core.leadership.arrived.notified())
                .await
                .ok();
            continue;
        }
        let commands: usize = proposals
            .iter()
            .map(|proposal| proposal.commands.len())
            .sum();
        if commands > 0 {
            metrics::histogram!("quorate_batch_commands").record(commands as f64);
        }
        let batch = Batch {
            sweep,
            proposals,
            ..Batch::default()
        };
        let started = Instant::now();
        commit(core, office, batch).await;
        // A sweep does a bounded amount of work, so another may be due. Decisions get a turn first.
        if sweep {
            sweep_check = Instant::now() + started.elapsed().min(SWEEP_CHECK_EVERY);
        }
    }
}

/// Returns once the batch is applied here. Raft refuses writes while a majority is out of reach,
/// and a copy of a batch does no harm, so every failure is worth another try.
async fn commit(core: &Core, office: &Office, mut batch: Batch) {
    let leader_id = VoteOf::<Types>::from(office.ballot).leader_id;
    loop {
        let turn = office.writing.lock().await;
        batch.format = *office.format.lock();
        batch.zones = core.replica.lacks_zones().then(|| Zones::bundled().clone());
        (batch.stamp, batch.leapt_ms) = {
            let clock = office.clock.lock();
            (clock.stamp(Moment::now()), clock.leapt_ms())
        };
        let entry = EncodedBatch(batch.encode().into());
        let (responder, applied) = ProgressResponder::complete_only();
        let write = core
            .raft
            .write(entry)
            .with_leader(leader_id)
            .responder(responder);
        let is_queued = write.await.is_ok();
        drop(turn);
        if is_queued && matches!(applied.await, Ok(Ok(_))) {
            return;
        }
        sleep(RETRY_AFTER).await;
    }
}
