//! The kinds of fault.

use serde::{Deserialize, Serialize};

/// The most by which all clocks are ever wrong together.
pub const COMMON_JUMP_MS: u64 = 20_000;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Fault {
    /// kill -9 of one node
    Kill,
    /// kill -9 of a majority
    KillMajority,
    /// kill -9 of every node
    KillAll,
    /// SIGTERM to one node
    Stop,
    /// SIGSTOP to one node
    Pause,
    /// The leader reaches nobody
    IsolateLeader,
    /// A majority and a minority
    Halves,
    /// Two sides that share one node
    Bridge,
    /// One node can call the others but not be called, or the reverse
    OneWay,
    /// Partitions that come and go within a second
    Flap,
    /// Slow links
    Delay,
    /// Connections that break while a reply is on its way
    Reset,
    /// The wall clocks of a minority, with the leader, jump by up to 40 days
    Clock,
    /// All wall clocks jump by up to 20 s
    ClockAll,
    /// One node or all die, and lose what they had not synced
    PowerCut,
    /// One node's syncs hang
    StallDisk,
    /// One node's writes fail
    FullDisk,
    /// A node restarts with one bit changed in one file
    FlipBit,
    /// A node restarts with one file cut short
    CutFile,
    /// A node dies while it writes a checkpoint
    KillCheckpoint,
    /// A follower falls behind the log's start, and dies while it receives a snapshot
    KillSnapshot,
    /// A node loses its data, and is replaced under its name
    Replace,
    /// A node is removed, and is added again with no data
    Rejoin,
    /// The lead is passed to a follower
    TransferLeader,
    /// A node restarts on the other build: forward, or back while another node is still old
    Upgrade,
    /// All wall clocks leap ahead by up to 40 days, and are put right (simulated only)
    Leap,
    /// A machine sleeps, and its timers with it (simulated only)
    Suspend,
    /// Links that lose, hold back and reorder messages at random (simulated only)
    Lossy,
    /// Some nodes die between two writes or messages, often with their power (simulated only)
    Crash,
    /// The leader dies, and the others as they vote (simulated only)
    CrashElection,
    /// Some nodes die as their shares are recalled (simulated only)
    CrashRecall,
    /// Some nodes die half way through writing a long entry (simulated only)
    CrashWrite,
}

impl Fault {
    pub fn needs_peers(self) -> bool {
        use Fault::{Clock, CrashElection, KillSnapshot, Rejoin, Replace, TransferLeader};
        self.is_network()
            || matches!(
                self,
                Clock | CrashElection | KillSnapshot | Replace | Rejoin | TransferLeader
            )
    }

    pub fn needs_simulation(self) -> bool {
        use Fault::{Crash, CrashElection, CrashRecall, CrashWrite, Leap, Lossy, Suspend};
        matches!(
            self,
            Leap | Suspend | Lossy | Crash | CrashElection | CrashRecall | CrashWrite
        )
    }

    /// They are about how sled reads its files, and the simulator has no sled.
    pub fn needs_processes(self) -> bool {
        matches!(self, Fault::FlipBit | Fault::CutFile)
    }

    /// Whether a node may lose what it had synced.
    pub fn destroys_data(self) -> bool {
        use Fault::{CutFile, FlipBit, Rejoin, Replace};
        matches!(self, Replace | Rejoin | FlipBit | CutFile)
    }

    pub fn needs_proxy(self) -> bool {
        matches!(self, Fault::Delay | Fault::Reset | Fault::Lossy)
    }

    pub fn is_network(self) -> bool {
        use Fault::{Bridge, Flap, Halves, IsolateLeader, OneWay};
        self.needs_proxy() || matches!(self, IsolateLeader | Halves | Bridge | OneWay | Flap)
    }

    /// Whether it may end or pause the processes that it aims at.
    pub fn halts(self) -> bool {
        !self.is_background() && !matches!(self, Fault::StallDisk | Fault::TransferLeader)
    }

    /// Whether it leaves processes, disks and roles alone, so that a fault of theirs can be laid over it.
    pub fn is_background(self) -> bool {
        self.is_network() || matches!(self, Fault::Clock | Fault::ClockAll | Fault::Leap)
    }
}
