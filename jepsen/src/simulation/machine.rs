//! One simulated machine: its clocks, its disk, and the node's process on it.

use std::future::pending;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use futures_util::future::BoxFuture;
use http::{HeaderMap, StatusCode};
use http_body_util::{BodyExt, Full};
use parking_lot::Mutex;
use quorate::internals::world::{self, Accepted, Stream, World};
use quorate::internals::{DRAIN_TIMEOUT, Settings, Signer, embed, landmark};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{advance, sleep, timeout};

use super::disk::{Crash, Disk, Gate};
use super::network::{Network, address};
use super::trace::Trace;
use crate::cluster::Exit;
use crate::cluster::protocol::Word;
use crate::receiver::{self, Receiver};

/// The step by which all simulated time moves.
pub const TICK: Duration = Duration::from_millis(1);

pub type Call = (http::Request<Full<Bytes>>, oneshot::Sender<(u16, Vec<u8>)>);

/// What a machine is built with.
#[derive(Debug, Clone, Copy)]
pub struct Hardware {
    /// How much its monotonic clocks gain, in millionths.
    pub drift_ppm: u64,
    /// The most that its disk takes for a sync, while it is well.
    pub disk_ms: u64,
}

pub enum Process {
    None,
    Starting(Box<Settings>, String),
    Running,
    /// By itself, or with `None` by a kill. Its tasks may still run, to no effect.
    Ended(Option<Exit>),
}

/// Kills the process after some more writes and messages, from a landmark on.
#[derive(Clone, Copy)]
pub struct Fuse {
    pub after: Option<&'static str>,
    pub crash: Crash,
}

pub struct State {
    pub process: Process,
    /// How the last process ended by itself, until somebody has looked.
    pub exit: Option<Exit>,
    pub last_words: String,
    pub is_paused: bool,
    pub is_asleep: bool,
    /// The same that the shim has in a real node.
    pub words: [i64; Word::Fuse as usize + 1],
    pub fuse: Fuse,
    /// Open while the node serves its API.
    pub calls: Option<mpsc::UnboundedSender<Call>>,
    pub terminate: Arc<Notify>,
    /// Its consensus has been told to stop, and so may fail.
    is_closing: bool,
    /// What becomes of the disk once the process is gone.
    crash: Crash,
    rng: Rng,
}

impl State {
    pub fn is_running(&self) -> bool {
        matches!(self.process, Process::Starting(..) | Process::Running)
    }

    pub fn end(&mut self, exit: Option<Exit>) {
        if self.is_running() {
            (self.process, self.calls) = (Process::Ended(exit), None);
        }
    }

    /// Comes before each thing that the process does to the world.
    fn act(&mut self, is_on_disk: bool) -> io::Result<()> {
        let left = &mut self.words[Word::Fuse as usize];
        if *left > 0 && self.fuse.after.is_none() {
            *left -= 1;
            if *left == 0 {
                self.crash = self.fuse.crash;
                self.end(Some(Exit::Fuse));
            }
        }
        if !self.is_running() {
            return Err(io::Error::other("the process has ended"));
        }
        if is_on_disk && self.words[Word::Full as usize] != 0 {
            self.words[Word::DiskHits as usize] += 1;
            return Err(ErrorKind::StorageFull.into());
        }
        Ok(())
    }
}

pub struct Machine {
    pub node: usize,
    pub state: Arc<Mutex<State>>,
    pub disk: Disk,
    hardware: Hardware,
    network: Arc<Network>,
    receiver: Arc<Receiver>,
    trace: Arc<Trace>,
}

fn gate(node: usize, state: &Arc<Mutex<State>>, trace: &Arc<Trace>, is_on_disk: bool) -> Gate {
    let (state, trace) = (state.clone(), trace.clone());
    Arc::new(move |what| {
        trace.note((node, what));
        state.lock().act(is_on_disk)
    })
}

/// A process's runtime, whose time passes only when it is told to.
pub struct Running {
    runtime: Runtime,
    /// The uptime that its timers have reached.
    reached_ms: u64,
}

impl Machine {
    pub fn new(
        node: usize,
        hardware: Hardware,
        rng: Rng,
        network: Arc<Network>,
        receiver: Arc<Receiver>,
        trace: Arc<Trace>,
    ) -> Machine {
        let state = Arc::new(Mutex::new(State {
            process: Process::None,
            exit: None,
            last_words: String::new(),
            is_paused: false,
            is_asleep: false,
            words: Default::default(),
            fuse: Fuse {
                after: Some(landmark::CHECKPOINT_BEGUN),
                crash: Crash::Kill,
            },
            calls: None,
            terminate: Arc::default(),
            is_closing: false,
            crash: Crash::Kill,
            rng,
        }));
        Machine {
            disk: Disk::new(gate(node, &state, &trace, true)),
            node,
            state,
            hardware,
            network,
            receiver,
            trace,
        }
    }

    /// Lets its process run for this millisecond, and sees to its start and its end.
    pub fn step(&'static self, running: &mut Option<Running>) {
        world::enter(Some(self));
        let now_ms = self.uptime().as_millis() as u64;
        let mut state = self.state.lock();
        let (is_paused, is_asleep) = (state.is_paused, state.is_asleep);
        if matches!(state.process, Process::Starting(..))
            && let Process::Starting(settings, policy) =
                std::mem::replace(&mut state.process, Process::Running)
        {
            self.network.set_dark(self.node, false);
            let runtime = paused_runtime();
            runtime.spawn(self.main(*settings, policy));
            *running = Some(Running {
                runtime,
                reached_ms: now_ms - 1,
            });
        }
        let is_running = state.is_running();
        drop(state);
        match running {
            // Timers do not count the time of a suspend. They do count that of a pause.
            Some(process) if is_running && is_asleep => process.reached_ms = now_ms,
            Some(process) if is_running && !is_paused => {
                let behind = Duration::from_millis(now_ms - process.reached_ms);
                process.reached_ms = now_ms;
                process.runtime.block_on(async {
                    if behind > TICK {
                        advance(behind - TICK).await;
                    }
                    // Time moves on only once no task can.
                    sleep(TICK).await;
                });
            }
            _ => {}
        }
        self.clean_up(running);
        world::enter(None);
    }

    fn clean_up(&self, running: &mut Option<Running>) {
        let mut state = self.state.lock();
        let Process::Ended(exit) = state.process else {
            return;
        };
        let crash = std::mem::replace(&mut state.crash, Crash::Kill);
        self.network.set_dark(self.node, crash != Crash::Kill);
        drop(state);
        *running = None;
        let state = &mut *self.state.lock();
        self.disk.crash(crash, &mut state.rng);
        (state.process, state.exit, state.terminate) = (Process::None, exit, Arc::default());
        (state.is_paused, state.is_asleep, state.is_closing) = (false, false, false);
    }

    /// What `quorate serve` does, with a channel for its listener.
    async fn main(&'static self, settings: Settings, policy: String) {
        let signer = Signer::new(&[receiver::SECRET.into()]).expect("it is base64");
        let (limiter, routes) = match embed(settings, policy, signer).await {
            Ok((limiter, routes)) => (limiter, Arc::new(routes)),
            Err(error) => return self.halt(format!("{error:#}")),
        };
        let (sender, mut calls) = mpsc::unbounded_channel::<Call>();
        let terminate = self.state.lock().terminate.clone();
        self.state.lock().calls = Some(sender);
        let mut under_way = JoinSet::new();
        let mut serve = |(request, mut reply): Call| {
            let routes = routes.clone();
            while under_way.try_join_next().is_some() {}
            under_way.spawn(async move {
                let answer = async {
                    let Ok(response) = routes.answer(request, address(self.node).ip()).await;
                    let status = response.status().as_u16();
                    Some((
                        status,
                        response.into_body().collect().await.ok()?.to_bytes().into(),
                    ))
                };
                let answer = tokio::select! {
                    answer = answer => answer,
                    () = reply.closed() => None,
                };
                if let Some(answer) = answer.filter(|_| self.state.lock().act(false).is_ok()) {
                    reply.send(answer).ok();
                }
            });
        };
        let accept = async {
            while let Some(call) = calls.recv().await {
                serve(call);
            }
            pending().await
        };
        let stop = async {
            tokio::select! {
                () = terminate.notified() => {}
                () = limiter.removed() => {}
            }
            limiter.begin_closing().await;
        };
        tokio::select! {
            () = accept => {}
            () = stop => {}
        }
        self.state.lock().calls = None;
        drop(calls);
        timeout(DRAIN_TIMEOUT, under_way.join_all()).await.ok();
        self.state.lock().is_closing = true;
        limiter.close().await;
        self.state.lock().end(Some(Exit::Clean));
    }
}

pub fn paused_runtime() -> Runtime {
    let runtime = Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build();
    runtime.expect("only I/O can fail")
}

impl World for Machine {
    fn uptime(&self) -> Duration {
        Duration::from_nanos(self.trace.now_ms() * (1_000_000 + self.hardware.drift_ppm))
    }

    fn wall_ms(&self) -> u64 {
        let words = &mut self.state.lock().words;
        words[Word::ClockReads as usize] += 1;
        self.trace
            .now_ms()
            .strict_add_signed(words[Word::ClockOffsetMs as usize])
    }

    fn connect(&'static self, to: SocketAddr) -> BoxFuture<'static, io::Result<Box<dyn Stream>>> {
        let gate = gate(self.node, &self.state, &self.trace, false);
        Box::pin(self.network.clone().connect(self.node, to, gate))
    }

    fn listen(&self) -> mpsc::UnboundedReceiver<Accepted> {
        let gate = gate(self.node, &self.state, &self.trace, false);
        self.network.listen(self.node, gate)
    }

    fn post(
        &'static self,
        headers: HeaderMap,
        body: String,
    ) -> BoxFuture<'static, Option<StatusCode>> {
        Box::pin(async move {
            if self.state.lock().act(false).is_err() {
                return pending().await;
            }
            // Now and then the request is lost, or its answer.
            let luck = self.state.lock().rng.u8(..100);
            let status = (luck != 0).then(|| self.receiver.take(&headers, &body));
            let way_back = self.state.lock().rng.u32(1..=5) * TICK;
            sleep(way_back).await;
            status.filter(|_| luck != 1)
        })
    }

    fn disk(&self) -> &dyn world::Disk {
        &self.disk
    }

    fn delay(&'static self, is_for_disk: bool) -> BoxFuture<'static, ()> {
        let most_ms = if is_for_disk {
            self.hardware.disk_ms
        } else {
            1
        };
        let delay = Duration::from_millis(self.state.lock().rng.u64(..=most_ms));
        let is_stalled = move || {
            let words = &mut self.state.lock().words;
            let is_stalled = is_for_disk && words[Word::Stalled as usize] != 0;
            words[Word::DiskHits as usize] += i64::from(is_stalled);
            is_stalled
        };
        Box::pin(async move {
            sleep(delay).await;
            while is_stalled() {
                sleep(10 * TICK).await;
            }
        })
    }

    fn halt(&self, reason: String) {
        let mut state = self.state.lock();
        if state.is_running() && !(state.is_closing && reason.starts_with("consensus has failed")) {
            state.last_words = reason;
            state.end(Some(Exit::Refusal));
        }
    }

    fn reached(&self, landmark: &'static str) {
        let mut state = self.state.lock();
        if state.is_running() {
            *self
                .trace
                .landmarks
                .lock()
                .entry(landmark.to_owned())
                .or_default() += 1;
            if state.words[Word::Fuse as usize] > 0 {
                state.fuse.after.take_if(|after| *after == landmark);
            }
        }
    }
}
