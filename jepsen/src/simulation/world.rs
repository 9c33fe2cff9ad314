//! The simulated machines as a cluster that a run can use, and the loop that moves their time.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use futures_util::future::BoxFuture;
use quorate::internals::{Format, Settings, landmark};
use reqwest::Method;
use rustix::process::Signal;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::disk::Crash;
use super::machine::{Fuse, Hardware, Machine, Process, TICK, paused_runtime};
use super::network::{Network, address};
use super::trace::Trace;
use crate::cluster::protocol::Word;
use crate::cluster::{Exit, name};
use crate::fault::Fault;
use crate::history::{Answer, CONNECTION_LOST, NO_CONNECTION, TIMED_OUT};
use crate::receiver::Receiver;
use crate::testbed::{Endpoints, Evidence, Exchange, Links, Testbed};

#[derive(Debug)]
pub struct Plan {
    /// One for each node.
    pub hardware: Vec<Hardware>,
    pub latency_ms: u64,
    pub checkpoint_entries: u64,
    pub policy: String,
    /// What a right clock reads at the start.
    pub clock_ms: u64,
    /// The nodes start with `--hold-format 1`, in the place of the last release.
    pub starts_old: bool,
}

/// They live as long as the process, which runs one seed.
#[derive(Clone)]
pub struct World {
    machines: &'static [Machine],
    network: Arc<Network>,
    receiver: Arc<Receiver>,
    trace: Arc<Trace>,
}

impl World {
    pub fn new(plan: &Plan, rng: &mut Rng, trace: &Arc<Trace>) -> World {
        let nodes = plan.hardware.len();
        let network = Arc::new(Network::new(
            nodes,
            plan.latency_ms,
            rng.fork(),
            trace.clone(),
        ));
        let receiver = Arc::<Receiver>::default();
        let machines = plan.hardware.iter().enumerate().map(|(node, hardware)| {
            let (network, receiver, trace) = (network.clone(), receiver.clone(), trace.clone());
            let machine = Machine::new(node, *hardware, rng.fork(), network, receiver, trace);
            machine.state.lock().words[Word::ClockOffsetMs as usize] = plan.clock_ms as i64;
            machine
        });
        World {
            machines: Vec::from_iter(machines).leak(),
            network,
            receiver,
            trace: trace.clone(),
        }
    }

    /// Runs the machines until `driver`, which has true time, is done. `on_step` is told whose turn it is.
    pub fn run<T>(&self, driver: impl Future<Output = T>, on_step: impl Fn(usize)) -> T {
        let (runtime, mut driver) = (paused_runtime(), pin!(driver));
        let mut running = Vec::from_iter(self.machines.iter().map(|_| None));
        loop {
            if let Ok(done) = runtime.block_on(async { timeout(TICK, &mut driver).await }) {
                return done;
            }
            self.trace.tick();
            self.network.deliver();
            for (machine, running) in self.machines.iter().zip(&mut running) {
                on_step(machine.node);
                machine.step(running);
            }
        }
    }
}

impl Endpoints for World {
    fn nodes(&self) -> usize {
        self.machines.len()
    }

    fn send(
        &self,
        node: usize,
        method: Method,
        path: &str,
        body: String,
        limit: Duration,
    ) -> BoxFuture<'static, Exchange> {
        let request = http::Request::builder().method(method).uri(path);
        let request = request
            .body(body.into())
            .expect("the suite's paths are valid");
        let (reply, answer) = oneshot::channel();
        let calls = self.machines[node].state.lock().calls.clone();
        let is_sent = calls.is_some_and(|calls| calls.send((request, reply)).is_ok());
        Box::pin(async move {
            if !is_sent {
                return Err(Answer::NotApplied(NO_CONNECTION.into()));
            }
            let answer = timeout(limit, answer).await;
            let answer = answer.map_err(|_| Answer::Unknown(TIMED_OUT.into()))?;
            answer.map_err(|_| Answer::Unknown(CONNECTION_LOST.into()))
        })
    }
}

pub struct Cluster {
    world: World,
    plan: Plan,
    may_exit: Vec<Option<Exit>>,
    is_old: Vec<bool>,
    crashes: Vec<String>,
}

impl Cluster {
    pub fn new(world: World, plan: Plan) -> Cluster {
        Cluster {
            may_exit: vec![None; world.nodes()],
            is_old: vec![plan.starts_old; world.nodes()],
            crashes: Vec::new(),
            world,
            plan,
        }
    }

    fn machine(&self, node: usize) -> &'static Machine {
        &self.world.machines[node]
    }

    fn settings(&self, node: usize) -> Settings {
        let peer = |node| (name(node), address(node).to_string());
        let others = self.all().into_iter().filter(|_| self.world.nodes() > 1);
        Settings {
            node: Some(name(node)),
            peer_listen: Some(address(node)),
            peers: others.map(peer).collect(),
            checkpoint_entries: self.plan.checkpoint_entries,
            hold_format: self.is_old[node].then_some(Format::ONE),
            ..Settings::new("/var/quorate".into())
        }
    }
}

impl Testbed for Cluster {
    fn endpoints(&self) -> Arc<dyn Endpoints> {
        Arc::new(self.world.clone())
    }

    fn links(&self) -> Arc<dyn Links> {
        self.world.network.clone()
    }

    fn clock_offset_ms(&self) -> i64 {
        self.plan.clock_ms as i64
    }

    fn start(&mut self, node: usize) -> Result<()> {
        if !self.is_running(node) {
            let (settings, policy) = (Box::new(self.settings(node)), self.plan.policy.clone());
            self.machine(node).state.lock().process = Process::Starting(settings, policy);
            self.may_exit[node] = None;
        }
        Ok(())
    }

    fn is_running(&mut self, node: usize) -> bool {
        let mut state = self.machine(node).state.lock();
        if let Some(exit) = state
            .exit
            .take()
            .filter(|exit| Some(*exit) != self.may_exit[node])
        {
            let words = &state.last_words;
            self.crashes
                .push(format!("{} ended ({exit:?}): {words}", name(node)));
        }
        state.is_running()
    }

    fn signal(&mut self, node: usize, signal: Signal) -> bool {
        if !self.is_running(node) {
            return false;
        }
        let mut state = self.machine(node).state.lock();
        match signal {
            Signal::TERM => state.terminate.notify_one(),
            Signal::STOP => state.is_paused = true,
            Signal::CONT => {
                (state.is_paused, state.is_asleep) = (false, false);
                self.world.network.set_dark(node, false);
            }
            _ => state.end(None),
        }
        true
    }

    async fn kill(&mut self, nodes: &[usize]) -> Result<bool> {
        let killed = nodes
            .iter()
            .filter(|node| self.signal(**node, Signal::KILL));
        let any = killed.count() > 0;
        // Each machine needs one turn to clear the process away.
        sleep(2 * TICK).await;
        Ok(any)
    }

    fn may_exit(&mut self, node: usize) -> &mut Option<Exit> {
        &mut self.may_exit[node]
    }

    fn is_old(&mut self, node: usize) -> &mut bool {
        &mut self.is_old[node]
    }

    fn word(&self, node: usize, word: Word) -> i64 {
        self.machine(node).state.lock().words[word as usize]
    }

    fn set_word(&self, node: usize, word: Word, value: i64) {
        let mut state = self.machine(node).state.lock();
        state.words[word as usize] = value;
        if let Word::Fuse = word {
            let crash = [Crash::Kill, Crash::Torn][value as usize % 2];
            let after = Some(landmark::CHECKPOINT_BEGUN);
            state.fuse = Fuse { after, crash };
        }
    }

    fn lose_unsynced(&self, node: usize, is_torn: bool, rng: &mut Rng) -> Result<usize> {
        let crash = if is_torn { Crash::Torn } else { Crash::Total };
        self.world.network.set_dark(node, true);
        Ok(self.machine(node).disk.crash(crash, rng))
    }

    fn wipe(&self, node: usize) -> Result<()> {
        self.machine(node).disk.wipe();
        Ok(())
    }

    async fn inject(
        &mut self,
        fault: Fault,
        mut nodes: &[usize],
        rng: &mut Rng,
    ) -> Result<Evidence> {
        let (after, most_steps) = match fault {
            Fault::Suspend => {
                let is_running = self.is_running(nodes[0]);
                self.machine(nodes[0]).state.lock().is_asleep = is_running;
                self.world.network.set_dark(nodes[0], is_running);
                return Ok(Evidence::Known(is_running));
            }
            Fault::CrashElection => {
                self.kill(&nodes[..1]).await?;
                nodes = &nodes[1..];
                (Some(landmark::VOTE_CAST), 16)
            }
            Fault::CrashRecall => (Some(landmark::SHARES_RECALLED), 10),
            Fault::CrashWrite => (Some(landmark::ENTRY_IN_PARTS), 3),
            _ => (None, 60),
        };
        for &node in nodes {
            self.may_exit[node] = self.is_running(node).then_some(Exit::Fuse);
            let mut state = self.machine(node).state.lock();
            state.words[Word::Fuse as usize] = rng.i64(1..=most_steps);
            let crash = [Crash::Kill, Crash::Torn, Crash::Total][rng.usize(..3)];
            state.fuse = Fuse { after, crash };
        }
        Ok(Evidence::FuseBurnt(nodes.to_vec()))
    }

    fn last_words(&self, node: usize) -> String {
        self.machine(node).state.lock().last_words.clone()
    }

    fn crashes(&self) -> Vec<String> {
        self.crashes.clone()
    }

    fn receiver(&self) -> &Receiver {
        &self.world.receiver
    }
}
