//! Injects faults in episodes: one fault or two at once, a wait, and a healing of everything.
//!
//! The seed fixes the order of faults and their lengths. Each is recorded with whether it really
//! met the node: bytes held, a clock read, a sync stalled, a process killed.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use futures_util::future::join_all;
use rustix::process::Signal;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use crate::check::RECOVERY_US;
use crate::client::Client;
use crate::cluster::network::{between, calls};
use crate::cluster::protocol::Word;
use crate::cluster::proxy::Condition;
use crate::cluster::{Exit, POLL, name};
use crate::fault::{COMMON_JUMP_MS, Fault};
use crate::history::{Event, Injection, Request, Wedge};
use crate::load::Load;
use crate::membership::{self, Change};
use crate::testbed::{Evidence, Links, Testbed};
use crate::workload::{DAY_MS, PER_SEAT, Workload};

/// Long enough for a cut-off node to be seen past its second of grace.
const SHORTEST_HOLD_MS: u64 = 1500;

/// How hard faults follow each other.
#[derive(Debug, Clone, Copy)]
pub struct Tempo {
    /// A fault lasts from this long to twice as long.
    pub hold_ms: u64,
    /// One episode in so many has a second fault.
    pub overlap_one_in: u8,
}

impl Tempo {
    pub const STEADY: Tempo = Tempo {
        hold_ms: SHORTEST_HOLD_MS,
        overlap_one_in: 3,
    };
}

pub struct Nemesis<'a, C> {
    pub cluster: &'a mut C,
    pub tempo: Tempo,
    pub client: Client,
    pub load: Arc<Load>,
    pub rng: Rng,
    /// A node has returned to the last release.
    pub has_gone_back: bool,
}

impl<C: Testbed> Nemesis<'_, C> {
    /// Goes through the faults in random order until the deadline, and leaves all healed.
    pub async fn run(&mut self, faults: &[Fault], until: Instant) -> Result<()> {
        let (mut deck, mut has_just_upgraded) = (Vec::new(), false);
        let mut quiet = Duration::from_millis(2000).min((until - Instant::now()) / 4);
        while !faults.is_empty()
            && Instant::now() + quiet + Duration::from_millis(SHORTEST_HOLD_MS) < until
        {
            sleep(quiet).await;
            if deck.is_empty() {
                deck = faults.to_vec();
                deck.retain(|fault| *fault != Fault::Upgrade);
                self.rng.shuffle(&mut deck);
            }
            // An upgrade has many steps, so it gets every other turn until it is through.
            has_just_upgraded =
                !self.cluster.old_nodes().is_empty() && (!has_just_upgraded || deck.is_empty());
            let next = has_just_upgraded.then_some(Fault::Upgrade);
            let Some(fault) = next.or_else(|| deck.pop()) else {
                break;
            };
            let mut episode = vec![fault];
            let mixes = |other: &Fault| other.is_background() != episode[0].is_background();
            if let Some(other) = deck.iter().position(mixes)
                && self.rng.u8(..self.tempo.overlap_one_in) == 0
            {
                episode.push(deck.remove(other));
                episode.sort_by_key(|fault| !fault.is_background());
            }
            // How many numbers an episode draws depends on timing, so it gets its own generator.
            let rng = self.rng.fork();
            if !self.episode(&episode, rng, until).await? {
                // Another fault could now take the last copy of the data.
                break;
            }
            let longest_ms = if self.rng.u8(..5) == 0 { 3500 } else { 1000 };
            quiet = Duration::from_millis(self.rng.u64(300..longest_ms));
        }
        Ok(())
    }

    /// Says whether every node healed.
    async fn episode(&mut self, faults: &[Fault], mut rng: Rng, until: Instant) -> Result<bool> {
        let recorder = self.client.recorder.clone();
        let hold = Duration::from_millis(rng.u64(self.tempo.hold_ms..2 * self.tempo.hold_ms));
        if faults.iter().any(|fault| fault.destroys_data()) {
            self.await_whole_journals().await;
        }
        let leader = self.cluster.leader().await.unwrap_or_default();
        let mut episode = Episode {
            cluster: self.cluster,
            client: &self.client,
            load: &self.load,
            has_gone_back: &mut self.has_gone_back,
            rng,
            leader,
            until,
            stopped: None,
            change: None,
            agitators: JoinSet::new(),
        };
        let mut injected = Vec::new();
        for &fault in faults {
            let began_us = recorder.now_us();
            let (nodes, cut_off, evidence) = episode.inject(fault).await?;
            injected.push((fault, nodes, cut_off, evidence, began_us, recorder.now_us()));
            sleep(Duration::from_millis(episode.rng.u64(..200))).await;
        }
        sleep_until(until.min(Instant::now() + hold)).await;
        let effects = injected.iter().map(|it| episode.took_effect(&it.3));
        let effects = effects.collect::<Result<Vec<bool>>>()?;
        let healing_us = recorder.now_us();
        let complaints = episode.heal().await?;
        let healed_us = recorder.now_us();
        let is_whole = complaints.is_empty();
        for complaint in complaints {
            let (from_us, to_us) = (healing_us, healed_us);
            recorder.record(Event::Wedge(Wedge {
                complaint,
                from_us,
                to_us,
            }));
        }
        for (injected, took_effect) in injected.into_iter().zip(effects) {
            let (fault, nodes, cut_off, _, began_us, active_us) = injected;
            recorder.record(Event::Fault(Injection {
                fault,
                nodes,
                cut_off,
                took_effect,
                began_us,
                active_us,
                healing_us,
                healed_us,
            }));
        }
        self.await_service().await;
        Ok(is_whole)
    }

    /// What an operator waits for before a replacement, since one node may have a charge's only copy.
    async fn await_whole_journals(&self) {
        let deadline = Instant::now() + Duration::from_micros(RECOVERY_US);
        for node in self.cluster.all() {
            let missing =
                async || self.cluster.status(node).await["journal"]["missing_bytes"].as_u64();
            while missing().await > Some(0) && Instant::now() < deadline {
                sleep(POLL).await;
            }
        }
    }

    /// Asks each node for a decision of the leader's until it gives one, or its time is over.
    async fn await_service(&self) {
        let deadline = Instant::now() + Duration::from_micros(RECOVERY_US);
        let ask = async |node| {
            let subject = self.load.enroll(Workload::Slots);
            while Instant::now() < deadline {
                let request = Request::Check { cost: 1, key: None };
                let call = self.client.call(node, Workload::Slots, subject, request);
                // A check of slots holds none, so one that goes unrecorded has changed nothing.
                if (timeout_at(deadline, call).await).is_ok_and(|call| call.place.is_some()) {
                    return;
                }
                sleep(POLL).await;
            }
        };
        join_all(self.cluster.all().into_iter().map(ask)).await;
    }
}

struct Episode<'a, C> {
    cluster: &'a mut C,
    client: &'a Client,
    load: &'a Load,
    has_gone_back: &'a mut bool,
    rng: Rng,
    leader: usize,
    until: Instant,
    /// It was asked to end, so it must not be left running.
    stopped: Option<usize>,
    change: Option<Change>,
    /// Faults that keep acting until they are healed.
    agitators: JoinSet<Result<()>>,
}

impl<C: Testbed> Episode<'_, C> {
    /// Returns the nodes that it aims at, and those that it leaves without a quorum.
    async fn inject(&mut self, fault: Fault) -> Result<(Vec<usize>, Vec<usize>, Evidence)> {
        let order = self.victims(fault);
        let (victim, count) = (order[0], order.len());
        let nodes = match fault {
            Fault::KillAll | Fault::ClockAll | Fault::Leap | Fault::CrashElection => &order,
            Fault::Flap | Fault::Delay | Fault::Reset | Fault::Lossy => &order,
            Fault::Crash | Fault::CrashRecall | Fault::CrashWrite => {
                &order[..self.rng.usize(1..=count)]
            }
            Fault::PowerCut if self.rng.u8(..3) != 0 => &order,
            Fault::KillMajority => &order[..count / 2 + 1],
            Fault::Halves | Fault::Bridge | Fault::Clock => &order[..count / 2],
            _ => &order[..1],
        };
        let rest = &order[nodes.len()..];
        // With one voter removed, the smaller side of a partition is still no majority.
        let cut_off = match fault {
            Fault::IsolateLeader | Fault::Halves => nodes,
            Fault::KillMajority => rest,
            _ => &[],
        };
        let evidence = match fault {
            Fault::Kill | Fault::KillMajority | Fault::KillAll => {
                Evidence::Known(self.cluster.kill(nodes).await?)
            }
            Fault::Stop => {
                let signalled = self.cluster.signal(victim, Signal::TERM);
                *self.cluster.may_exit(victim) = Some(Exit::Clean);
                self.stopped = Some(victim);
                Evidence::Known(signalled)
            }
            Fault::Pause => Evidence::Known(self.cluster.signal(victim, Signal::STOP)),
            Fault::IsolateLeader | Fault::Halves => self.cut(&between(nodes, rest))?,
            Fault::Bridge => self.cut(&between(nodes, &rest[1..]))?,
            Fault::OneWay if self.rng.bool() => self.cut(&calls(nodes, rest))?,
            Fault::OneWay => self.cut(&calls(rest, nodes))?,
            Fault::Flap => self.agitate(flap)?,
            Fault::Delay => self.agitate(delay)?,
            Fault::Reset => self.agitate(lose_replies)?,
            Fault::Clock => self.jump(nodes, &[5000, 90_000, DAY_MS, 40 * DAY_MS], true),
            Fault::ClockAll => self.jump(nodes, &[500, 3000, COMMON_JUMP_MS], true),
            Fault::Leap => self.jump(nodes, &[DAY_MS / 12, 3 * DAY_MS, 40 * DAY_MS], false),
            Fault::PowerCut => self.cut_power(nodes).await?,
            Fault::StallDisk => self.break_disk(victim, Word::Stalled),
            Fault::FullDisk => self.break_disk(victim, Word::Full),
            Fault::Lossy => self.agitate(lose_anything)?,
            Fault::FlipBit
            | Fault::CutFile
            | Fault::Suspend
            | Fault::Crash
            | Fault::CrashElection
            | Fault::CrashRecall => self.cluster.inject(fault, nodes, &mut self.rng).await?,
            Fault::CrashWrite => self.interrupt_entry(nodes).await?,
            Fault::KillCheckpoint => self.light_fuse(victim),
            Fault::KillSnapshot => self.interrupt_snapshot(victim).await?,
            // Healing sees both through. The format may move while the node is no member, so it
            // comes back on the new build.
            Fault::Replace => {
                self.install_new_build(victim);
                self.change = Some(Change::replace(self.cluster, victim).await?);
                Evidence::Known(true)
            }
            Fault::Rejoin => {
                self.install_new_build(victim);
                self.change = Some(Change::remove(self.cluster, victim));
                Evidence::Known(true)
            }
            Fault::TransferLeader => {
                let asked = self.rng.usize(..count);
                Evidence::Known(
                    membership::transfer_lead(&*self.cluster.endpoints(), asked, victim).await,
                )
            }
            Fault::Upgrade => self.change_build(victim).await?,
        };
        Ok((nodes.to_vec(), cut_off.to_vec(), evidence))
    }

    /// All nodes in random order, with the leader first more often than not.
    fn victims(&mut self, fault: Fault) -> Vec<usize> {
        let mut order = self.cluster.others(&[self.leader]);
        self.rng.shuffle(&mut order);
        let position = match fault {
            Fault::IsolateLeader | Fault::Clock | Fault::CrashElection => 0,
            Fault::KillSnapshot | Fault::TransferLeader => order.len(),
            _ if self.rng.bool() => 0,
            _ => self.rng.usize(..=order.len()),
        };
        order.insert(position, self.leader);
        if fault == Fault::Upgrade {
            // One node goes back, as soon as most are new but not all.
            let old = self.cluster.old_nodes();
            let goes_back = !*self.has_gone_back && old.len() <= order.len() / 2;
            order.sort_by_key(|node| old.contains(node) == goes_back);
        }
        order
    }

    /// The node starts at once, so that the format may move under another fault.
    async fn change_build(&mut self, node: usize) -> Result<Evidence> {
        if self.rng.bool() {
            *self.cluster.may_exit(node) = Some(Exit::Clean);
            self.cluster.signal(node, Signal::TERM);
            let deadline = Instant::now() + Duration::from_millis(SHORTEST_HOLD_MS);
            while self.cluster.is_running(node) && Instant::now() < deadline {
                sleep(POLL).await;
            }
        }
        self.cluster.kill(&[node]).await?;
        if *self.cluster.is_old(node) {
            self.install_new_build(node);
        } else {
            (*self.cluster.is_old(node), *self.has_gone_back) = (true, true);
        }
        self.cluster.start(node)?;
        Ok(Evidence::Known(true))
    }

    fn install_new_build(&mut self, node: usize) {
        if self.cluster.old_nodes() == [node] {
            let at_us = self.client.recorder.now_us();
            self.client.recorder.record(Event::Upgraded { at_us });
        }
        *self.cluster.is_old(node) = false;
    }

    fn cut(&self, links: &[(usize, usize)]) -> Result<Evidence> {
        let before = self.cluster.links().hits()?;
        self.cluster.links().cut(links)?;
        Ok(Evidence::NetworkHitsAbove(before))
    }

    fn agitate<F>(&mut self, agitator: fn(Arc<dyn Links>, Rng) -> F) -> Result<Evidence>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let network = self.cluster.links();
        let before = network.hits()?;
        self.agitators.spawn(agitator(network, self.rng.fork()));
        Ok(Evidence::NetworkHitsAbove(before))
    }

    fn jump(&mut self, nodes: &[usize], sizes_ms: &[u64], may_go_back: bool) -> Evidence {
        let size_ms = sizes_ms[self.rng.usize(..sizes_ms.len())] as i64;
        let jump_ms = if may_go_back && self.rng.u8(..3) == 0 {
            -size_ms
        } else {
            size_ms
        };
        for &node in nodes {
            let offset_ms = self.cluster.clock_offset_ms() + jump_ms;
            self.cluster.set_word(node, Word::ClockOffsetMs, offset_ms);
        }
        self.watch(nodes[0], Word::ClockReads)
    }

    fn watch(&self, node: usize, word: Word) -> Evidence {
        Evidence::Grew(node, word, self.cluster.word(node, word))
    }

    async fn cut_power(&mut self, nodes: &[usize]) -> Result<Evidence> {
        self.cluster.kill(nodes).await?;
        let (torn, mut lost) = (self.rng.u8(..3) == 0, 0);
        for &node in nodes {
            lost += self.cluster.lose_unsynced(node, torn, &mut self.rng)?;
        }
        Ok(Evidence::Known(lost > 0))
    }

    fn break_disk(&mut self, node: usize, how: Word) -> Evidence {
        let evidence = self.watch(node, Word::DiskHits);
        *self.cluster.may_exit(node) = self.cluster.is_running(node).then_some(Exit::Refusal);
        self.cluster.set_word(node, how, 1);
        evidence
    }

    fn light_fuse(&mut self, node: usize) -> Evidence {
        *self.cluster.may_exit(node) = self.cluster.is_running(node).then_some(Exit::Fuse);
        let calls = self.rng.i64(1..=12);
        self.cluster.set_word(node, Word::Fuse, calls);
        Evidence::FuseBurnt(vec![node])
    }

    /// The policy is the long entry.
    async fn interrupt_entry(&mut self, nodes: &[usize]) -> Result<Evidence> {
        let lit = self.cluster.inject(Fault::CrashWrite, nodes, &mut self.rng);
        let (evidence, workload) = (lit.await?, Workload::Changes);
        let policy = Request::Policy(PER_SEAT[self.rng.usize(..PER_SEAT.len())]);
        let subject = self.load.enroll(workload);
        (self.client.call(self.leader, workload, subject, policy)).await;
        Ok(evidence)
    }

    async fn interrupt_snapshot(&mut self, node: usize) -> Result<Evidence> {
        self.cluster.kill(&[node]).await?;
        let index = async |field| self.cluster.status(self.leader).await[field].as_u64();
        // Its log may run a little past what the leader had applied.
        let held = index("applied_index").await.unwrap_or(u64::MAX);
        let deadline = self.until.min(Instant::now() + Duration::from_secs(5));
        while index("purged_index").await.unwrap_or(0) <= held.saturating_add(5) {
            if Instant::now() > deadline {
                return Ok(Evidence::Known(false));
            }
            sleep(POLL).await;
        }
        self.cluster.start(node)?;
        Ok(self.light_fuse(node))
    }

    fn took_effect(&self, evidence: &Evidence) -> Result<bool> {
        Ok(match *evidence {
            Evidence::Known(took_effect) => took_effect,
            Evidence::NetworkHitsAbove(before) => self.cluster.links().hits()? > before,
            Evidence::Grew(node, word, before) => self.cluster.word(node, word) > before,
            Evidence::FuseBurnt(ref nodes) => nodes
                .iter()
                .any(|&it| self.cluster.word(it, Word::Fuse) == 0),
        })
    }

    /// Returns a complaint for each node that would not heal.
    async fn heal(mut self) -> Result<Vec<String>> {
        self.agitators.abort_all();
        while let Some(ended) = self.agitators.join_next().await {
            ended.unwrap_or(Ok(()))?;
        }
        let cluster = self.cluster;
        cluster.kill(self.stopped.as_slice()).await?;
        cluster.links().cut(&[])?;
        for node in cluster.all() {
            cluster.set_word(node, Word::ClockOffsetMs, cluster.clock_offset_ms());
            for word in [Word::Stalled, Word::Full, Word::Fuse] {
                cluster.set_word(node, word, 0);
            }
            cluster.signal(node, Signal::CONT);
        }
        let mut complaints = Vec::new();
        if let Some(change) = self.change {
            complaints.extend(change.finish(cluster).await);
        }
        for node in cluster.all() {
            // One that is on its way out must be gone before it can be started again.
            if cluster.may_exit(node).is_some() {
                let deadline = Instant::now() + Duration::from_micros(RECOVERY_US);
                sleep(Duration::from_millis(100)).await;
                while cluster.is_running(node) && cluster.status(node).await.is_null() {
                    if Instant::now() > deadline && cluster.kill(&[node]).await? {
                        let node = name(node);
                        complaints.push(format!(
                            "{node} neither answered nor ended in 5 s of healing."
                        ));
                    }
                    sleep(POLL).await;
                }
            }
            cluster.start(node)?;
            *cluster.may_exit(node) = None;
        }
        Ok(complaints)
    }
}

fn all_links(network: &dyn Links) -> impl Iterator<Item = (usize, usize)> + use<> {
    let nodes = Vec::from_iter(0..network.nodes());
    calls(&nodes, &nodes).into_iter()
}

async fn flap(network: Arc<dyn Links>, mut rng: Rng) -> Result<()> {
    let mut nodes: Vec<usize> = (0..network.nodes()).collect();
    loop {
        rng.shuffle(&mut nodes);
        let (minority, majority) = nodes.split_at(nodes.len() / 2);
        network.cut(&between(minority, majority))?;
        sleep(Duration::from_millis(rng.u64(100..700))).await;
        network.cut(&[])?;
        sleep(Duration::from_millis(rng.u64(20..300))).await;
    }
}

async fn delay(network: Arc<dyn Links>, mut rng: Rng) -> Result<()> {
    loop {
        for link in all_links(&*network) {
            let longest_ms = if rng.u8(..4) == 0 { 400 } else { 40 };
            network.set(
                link,
                Condition {
                    delay: Duration::from_millis(rng.u64(..longest_ms)),
                    ..Condition::default()
                },
            );
        }
        sleep(Duration::from_millis(500)).await;
    }
}

/// Lets requests through and breaks the connection before their replies, which forces retries of
/// what has already been done.
async fn lose_replies(network: Arc<dyn Links>, mut rng: Rng) -> Result<()> {
    loop {
        let links = Vec::from_iter(all_links(&*network).filter(|_| rng.bool()));
        for &link in &links {
            network.set(
                link,
                Condition {
                    holds_replies: true,
                    ..Condition::default()
                },
            );
        }
        sleep(Duration::from_millis(rng.u64(10..60))).await;
        for link in links {
            network.reset(link);
            network.set(link, Condition::default());
        }
        sleep(Duration::from_millis(rng.u64(50..250))).await;
    }
}

/// Each call has a connection to itself, so connections that are held, slowed and broken at random
/// give any loss, delay and order of messages.
async fn lose_anything(network: Arc<dyn Links>, mut rng: Rng) -> Result<()> {
    let (links, harm_one_in) = (Vec::from_iter(all_links(&*network)), rng.u8(3..12));
    loop {
        let link = links[rng.usize(..links.len())];
        let mut harms = || rng.u8(..harm_one_in) == 0;
        let (holds_requests, holds_replies, is_slow) = (harms(), harms(), harms());
        if harms() {
            network.reset(link);
        }
        let condition = Condition {
            holds_requests,
            holds_replies,
            delay: Duration::from_millis(if is_slow { rng.u64(..1500) } else { 0 }),
            ..Condition::default()
        };
        network.set(link, condition);
        sleep(Duration::from_millis(rng.u64(1..30))).await;
    }
}
