//! Real `quorate serve` processes, each with the shim preloaded. None outlives the suite.

pub mod machine;
pub mod namespaces;
pub mod network;
#[path = "../../shim/protocol.rs"]
pub mod protocol;
pub mod proxy;

use std::fs::{self, File};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions};
use tokio::process::{Child, Command};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use self::machine::Machine;
use self::network::{Network, Wiring};
use self::protocol::Word;
use crate::client::Api;
use crate::fault::Fault;
use crate::receiver::{self, Receiver};
use crate::testbed::{Endpoints, Evidence, Links, Testbed};

const SHIM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/shim.so"));
pub const POLL: Duration = Duration::from_millis(20);

pub struct Plan {
    pub binary: PathBuf,
    /// The last release, if the nodes are to start on it.
    pub old_binary: Option<PathBuf>,
    pub nodes: usize,
    pub policy: String,
    pub wiring: Wiring,
    pub checkpoint_entries: u64,
    /// How far every right clock is ahead of the host's.
    pub clock_offset_ms: i64,
}

/// The ways in which a process may end by itself.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Exit {
    /// Status 0, when it was asked to.
    Clean,
    /// Status 1, when it cannot trust its disk.
    Refusal,
    /// SIGKILL, from the shim.
    Fuse,
}

impl Exit {
    fn explains(self, status: ExitStatus) -> bool {
        match self {
            Exit::Clean => status.code() == Some(0),
            Exit::Refusal => status.code() == Some(1),
            Exit::Fuse => status.signal() == Some(Signal::KILL.as_raw()),
        }
    }
}

pub struct Node {
    pub machine: Machine,
    process: Option<Child>,
    pub may_exit: Option<Exit>,
    /// Its next start is on the last release.
    pub is_old: bool,
}

pub struct Cluster {
    pub plan: Plan,
    pub nodes: Vec<Node>,
    pub network: Arc<Network>,
    pub api: Api,
    pub crashes: Vec<String>,
    folder: PathBuf,
    receiver: Arc<Receiver>,
    receiving: (SocketAddr, JoinSet<()>),
}

pub fn name(node: usize) -> String {
    format!("n{}", node + 1)
}

impl Cluster {
    /// Starts every node, under a folder that holds no earlier cluster, and waits until all decide.
    pub async fn launch(folder: &Path, plan: Plan) -> Result<Cluster> {
        fs::create_dir_all(folder)?;
        let folder = folder.canonicalize()?;
        fs::write(folder.join("shim.so"), SHIM)?;
        fs::write(folder.join("policy.toml"), &plan.policy)?;
        let network = Arc::new(Network::build(plan.wiring, plan.nodes).await?);
        let receiver = Arc::<Receiver>::default();
        let own_address = match plan.wiring {
            Wiring::Namespaces => namespaces::SWITCH,
            Wiring::Proxies | Wiring::Names => Ipv4Addr::LOCALHOST,
        };
        let mut cluster = Cluster {
            receiving: receiver.clone().serve(own_address).await?,
            receiver,
            nodes: Vec::new(),
            api: Api::new(network.apis.clone()),
            crashes: Vec::new(),
            plan,
            network,
            folder,
        };
        for node in cluster.all() {
            let machine = Machine::create(cluster.folder.join(name(node)))?;
            machine.set(Word::ClockOffsetMs, cluster.plan.clock_offset_ms);
            cluster.nodes.push(Node {
                machine,
                process: None,
                may_exit: None,
                is_old: cluster.plan.old_binary.is_some(),
            });
            cluster.start(node)?;
        }
        cluster.ready().await?;
        let shimmed = |node: &Node| node.machine.get(Word::ClockReads) > 0;
        let complaint = "the nodes did not load the shim, which needs a binary linked to glibc";
        ensure!(cluster.nodes.iter().all(shimmed), complaint);
        Ok(cluster)
    }

    pub fn machine(&self, node: usize) -> &Machine {
        &self.nodes[node].machine
    }

    fn binary(&self, node: usize) -> &Path {
        let old = self.plan.old_binary.as_ref();
        old.filter(|_| self.nodes[node].is_old)
            .unwrap_or(&self.plan.binary)
    }

    fn command(&self, node: usize) -> Result<Command> {
        let (machine, network) = (self.machine(node), &self.network);
        let mut command = Command::new(self.binary(node));
        if network.wiring == Wiring::Namespaces {
            command = Command::new("ip");
            command.args(["netns", "exec", &name(node)]);
            command.arg(self.binary(node));
        }
        command.args(["serve", "--node", &name(node), "--policy", "policy.toml"]);
        command.args(["--webhook-secret", receiver::SECRET]);
        command.arg("--data-dir").arg(machine.data());
        command.arg(format!("--listen={}", network.apis[node]));
        command.arg(format!(
            "--checkpoint-entries={}",
            self.plan.checkpoint_entries
        ));
        if self.plan.nodes > 1 {
            let peer = |to| format!("{}={}", name(to), network.route(node, to));
            let peers: Vec<String> = self.all().into_iter().map(peer).collect();
            command.arg(format!("--peers={}", peers.join(",")));
            command.arg(format!("--peer-listen={}", network.peers[node]));
        }
        if network.wiring == Wiring::Namespaces {
            command.arg("--insecure");
        }
        // The caller's own QUORATE_* settings must not reach these nodes.
        let inherited = [
            "PATH",
            "RUST_LOG",
            "RUST_BACKTRACE",
            crate::planted::VARIABLE,
        ];
        let is_inherited = |name: &std::ffi::OsString| inherited.iter().any(|kept| name == kept);
        let log = File::options()
            .create(true)
            .append(true)
            .open(machine.log())?;
        command
            .current_dir(&self.folder)
            .env_clear()
            .envs(std::env::vars_os().filter(|(name, _)| is_inherited(name)))
            // Relative, since the variable cannot hold a path with a space.
            .env("LD_PRELOAD", "./shim.so")
            .env("HTTP_PROXY", format!("http://{}", self.receiving.0))
            .env(protocol::HOME_VARIABLE, &machine.home)
            .env(
                protocol::ADDRESS_VARIABLE,
                network.peers[node].ip().to_string(),
            )
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .kill_on_drop(true);
        let die_with_parent = || {
            Ok(process::set_parent_process_death_signal(Some(
                Signal::KILL,
            ))?)
        };
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(die_with_parent) };
        Ok(command)
    }

    /// Makes every host name, at the next start, point to this address.
    pub fn move_peers(&mut self, address: IpAddr) {
        let network = Arc::get_mut(&mut self.network).expect("no fault holds the network");
        for peer in &mut network.peers {
            peer.set_ip(address);
        }
    }

    fn judge_exit(&mut self, node: usize, status: ExitStatus) {
        if !(self.nodes[node].may_exit).is_some_and(|exit| exit.explains(status)) {
            let words = self.last_words(node);
            (self.crashes).push(format!("{} ended ({status}): {words}", name(node)));
        }
    }

    pub fn pid(&mut self, node: usize) -> Option<u32> {
        self.is_running(node).then_some(())?;
        self.nodes[node].process.as_ref()?.id()
    }
}

impl Testbed for Cluster {
    fn endpoints(&self) -> Arc<dyn Endpoints> {
        Arc::new(self.api.clone())
    }

    fn links(&self) -> Arc<dyn Links> {
        self.network.clone()
    }

    fn clock_offset_ms(&self) -> i64 {
        self.plan.clock_offset_ms
    }

    fn start(&mut self, node: usize) -> Result<()> {
        if self.is_running(node) {
            return Ok(());
        }
        let started = self.command(node)?.spawn();
        let process =
            started.with_context(|| format!("cannot run {}", self.binary(node).display()))?;
        self.nodes[node].process = Some(process);
        self.nodes[node].may_exit = None;
        Ok(())
    }

    fn is_running(&mut self, node: usize) -> bool {
        let Some(process) = &mut self.nodes[node].process else {
            return false;
        };
        let Ok(Some(status)) = process.try_wait() else {
            return true;
        };
        self.nodes[node].process = None;
        self.judge_exit(node, status);
        false
    }

    fn last_words(&self, node: usize) -> String {
        let log = fs::read(self.machine(node).log()).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<&str> = log.lines().collect();
        lines[lines.len().saturating_sub(4)..].join("\n")
    }

    /// A pause is waited for: the threads run on, and
    /// answer calls, until one of them has taken the signal.
    fn signal(&mut self, node: usize, signal: Signal) -> bool {
        let halted = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        let pid = self.pid(node).and_then(|pid| Pid::from_raw(pid as i32));
        pid.is_some_and(|pid| {
            process::kill_process(pid, signal).is_ok()
                && (signal != Signal::STOP || process::waitid(WaitId::Pid(pid), halted).is_ok())
        })
    }

    async fn kill(&mut self, nodes: &[usize]) -> Result<bool> {
        let mut any = false;
        for &node in nodes {
            any |= self.signal(node, Signal::KILL);
        }
        for &node in nodes {
            if let Some(mut process) = self.nodes[node].process.take() {
                let status = process.wait().await?;
                // It may have been on its way out already.
                if status.signal() != Some(Signal::KILL.as_raw()) {
                    self.judge_exit(node, status);
                }
            }
        }
        Ok(any)
    }

    fn may_exit(&mut self, node: usize) -> &mut Option<Exit> {
        &mut self.nodes[node].may_exit
    }

    fn is_old(&mut self, node: usize) -> &mut bool {
        &mut self.nodes[node].is_old
    }

    fn word(&self, node: usize, word: Word) -> i64 {
        self.machine(node).get(word)
    }

    fn set_word(&self, node: usize, word: Word, value: i64) {
        self.machine(node).set(word, value);
    }

    fn lose_unsynced(&self, node: usize, is_torn: bool, rng: &mut Rng) -> Result<usize> {
        let kept = |all| if is_torn { rng.usize(..=all) } else { 0 };
        Ok(self.machine(node).lose_unsynced(kept)?)
    }

    fn wipe(&self, node: usize) -> Result<()> {
        Ok(self.machine(node).wipe()?)
    }

    /// Damage to a file. A node that refuses it gets its bytes back. One that starts must live with it.
    async fn inject(&mut self, fault: Fault, nodes: &[usize], rng: &mut Rng) -> Result<Evidence> {
        let node = nodes[0];
        self.kill(&[node]).await?;
        self.machine(node).back_up()?;
        let mut files = machine::files(&self.machine(node).data())?;
        // Half of the time, only the files that hold the bulk of the data.
        let smallest_bytes = if rng.bool() { 1 } else { 4096 };
        files.retain(|path| path.metadata().is_ok_and(|it| it.len() >= smallest_bytes));
        if self.plan.nodes == 1 {
            // Nothing could bring a lone node's charges or audit trail back.
            files.retain(|path| {
                path.extension()
                    .is_none_or(|it| it != "charges" && it != "audit")
            });
        }
        let Some(path) = rng.choice(files) else {
            return Ok(Evidence::Known(false));
        };
        let mut bytes = fs::read(&path)?;
        // Long runs of zeros are padding.
        let written: Vec<usize> = (0..bytes.len()).filter(|&at| bytes[at] != 0).collect();
        let at = rng.choice(written).unwrap_or_default();
        match fault {
            Fault::FlipBit => bytes[at] ^= 1 << rng.u8(..8),
            _ => bytes.truncate(at),
        }
        fs::write(path, bytes)?;
        self.start(node)?;
        self.nodes[node].may_exit = Some(Exit::Refusal);
        let deadline = Instant::now() + Duration::from_secs(3);
        while self.status(node).await.is_null() {
            if !self.is_running(node) || Instant::now() > deadline {
                self.kill(&[node]).await?;
                self.machine(node).restore()?;
                break;
            }
            sleep(POLL).await;
        }
        Ok(Evidence::Known(true))
    }

    fn crashes(&self) -> Vec<String> {
        self.crashes.clone()
    }

    fn receiver(&self) -> &Receiver {
        &self.receiver
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_explains_one_way_to_end() {
        let (zero, one, panic, abort, kill, segv) = (0, 1 << 8, 101 << 8, 6, 9, 11);
        let explained = |exit: Exit| {
            let all = [zero, one, panic, abort, kill, segv].into_iter();
            Vec::from_iter(all.filter(|&raw| exit.explains(ExitStatus::from_raw(raw))))
        };
        assert_eq!(explained(Exit::Clean), [zero]);
        assert_eq!(explained(Exit::Refusal), [one]);
        assert_eq!(explained(Exit::Fuse), [kill]);
    }
}
