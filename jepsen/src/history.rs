//! All that a run saw: `history.jsonl`, one [`Event`] a line, from a start to an end.
//!
//! Times that end in `_us` are on the suite's monotonic clock, from the start. Those in `_ms` are
//! lengths, or cluster time since the Unix epoch. A call is timed from before it is sent until
//! after it is read, so a slow suite only ever widens the span in which it may have taken effect.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::books::{Books, Grant, Page};
use crate::fault::Fault;
use crate::operator;
use crate::workload::Workload;

pub const FILE: &str = "history.jsonl";
pub const FORMAT: u32 = 2;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Start(Start),
    Call(Call),
    Probe(Probe),
    Page(Page),
    Fault(Injection),
    /// From this time on, no member may be left on the last release.
    Upgraded {
        at_us: u64,
    },
    /// The suite itself, or the disk under it, was held up.
    Stall(Stall),
    Wedge(Wedge),
    End(End),
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Start {
    pub format: u32,
    pub command: String,
    pub nodes: usize,
    pub workloads: Vec<Workload>,
    pub faults: Vec<Fault>,
    /// What a right clock read at the start.
    pub clock_ms: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Call {
    /// From 0, for the node named `n1`.
    pub node: usize,
    pub sent_us: u64,
    pub answered_us: u64,
    pub workload: Workload,
    pub subject: u64,
    pub request: Request,
    pub answer: Answer,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub place: Option<Place>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub limits: Vec<Level>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delay_ms: Option<u64>,
    /// What a capped quota had no room for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uncharged: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[rustfmt::skip]
pub enum Request {
    Check { cost: u64, key: Option<u64> },
    Reserve { cost: u64, key: Option<u64>, ttl_ms: u64 },
    /// A check by the hostile account, under this key of its own making.
    Invent(u32),
    Confirm { id: Arc<str>, units: Option<u64> },
    Release { id: Arc<str>, strike: bool },
    Extend { id: Arc<str>, ttl_ms: u64 },
    Refund(u64),
    TopUp(u64),
    Reset,
    Seats(u64),
    /// Sets the value of a seat, for every subject.
    Policy(u64),
    Record { cost: u64, at_ms: Option<u64> },
    /// An extension to this many units.
    Resize { id: Arc<str>, units: u64 },
    Grant { id: Arc<str>, units: u64, priority: i32, expires_ms: Option<u64> },
    Void(Arc<str>),
    /// Gives the counter a value of its own.
    Override,
    /// Puts the account on the plan, from this time on.
    Schedule { at_ms: u64 },
    /// Lists them.
    Grants,
    Usage,
    /// The read after the load has ended.
    FinalUsage,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Admitted {
        cost: u64,
        reservation: Option<Handle>,
        /// On a replay, the first request's state.
        replayed: Option<String>,
    },
    Refused {
        by: String,
    },
    Settled {
        state: String,
        units: u64,
    },
    /// A 404 or 409, or the ledger's 400, by its code.
    Rejected(String),
    /// The node lacks what was asked for, or may not use it yet.
    Premature(String),
    /// All that a counter has, or the one that was given or voided.
    Grants(Vec<Grant>),
    Changed,
    /// The units that a refund, a top-up or a reset moved.
    Adjusted(u64),
    Usage {
        confirmed: u64,
        reserved: u64,
        reset_ms: Option<u64>,
        /// Confirmed in closed periods.
        earlier: u64,
    },
    /// It never reached the node, or the node says that it had no effect.
    NotApplied(String),
    /// It may take effect at any time after it was sent.
    Unknown(String),
    /// Nothing that the API may answer to this request.
    Malformed(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Handle {
    pub id: Arc<str>,
    pub expires_ms: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    pub index: u64,
    pub offset: u64,
    pub at_ms: u64,
}

/// Where a limit stood after a decision.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Level {
    pub name: String,
    pub limit: u64,
    pub used: u64,
    pub reset_ms: Option<u64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub would_refuse: bool,
}

/// A node answered a request for its status, which needs no other node.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Probe {
    pub node: usize,
    pub at_us: u64,
    pub term: u64,
    /// The active format. The last release does not say.
    pub format: Option<u64>,
}

/// A fault was wholly in force from `active_us` to `healing_us`, and absent outside the other two.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Injection {
    pub fault: Fault,
    pub nodes: Vec<usize>,
    /// Nodes that it left with no way to a majority.
    pub cut_off: Vec<usize>,
    pub took_effect: bool,
    pub began_us: u64,
    pub active_us: u64,
    pub healing_us: u64,
    pub healed_us: u64,
}

impl Injection {
    pub fn touches(&self, from_us: u64, to_us: u64) -> bool {
        self.began_us <= to_us && from_us <= self.healed_us
    }
}

/// The faults were gone, but the suite waited in vain for a node to heal.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Wedge {
    pub complaint: String,
    pub from_us: u64,
    pub to_us: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Stall {
    pub from_us: u64,
    pub to_us: u64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct End {
    pub load_ended_us: u64,
    pub at_us: u64,
    /// How far the host's wall clock moved against its monotonic one.
    pub clock_drift_ms: u64,
    /// Each node's last answer.
    pub digests: Vec<Option<Digest>>,
    /// Nodes that ended in a way that no fault explains, with their last words.
    pub crashes: Vec<String>,
    #[serde(default)]
    pub webhooks: Vec<Webhook>,
    #[serde(default)]
    pub books: Option<Books>,
    #[serde(default)]
    pub operator: Option<operator::Verdict>,
}

/// One attempt to deliver a quota's event.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Webhook {
    pub id: String,
    pub subject: Option<u64>,
    /// `None` says that the quota is exhausted.
    pub threshold: Option<u64>,
    pub used: u64,
    pub is_accepted: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Digest {
    pub digest: String,
    pub applied_index: u64,
}

/// Why a call got no answer at all. Any other reason is the code of a 503.
pub const NO_CONNECTION: &str = "no connection";
pub const TIMED_OUT: &str = "timeout";
pub const CONNECTION_LOST: &str = "connection lost";

impl Request {
    /// Whether it changes something in a way that the old format cannot.
    pub fn is_new(&self) -> bool {
        use Request::{Grant, Override, Record, Resize, Schedule, Void};
        matches!(
            self,
            Record { .. } | Resize { .. } | Grant { .. } | Void(_) | Override | Schedule { .. }
        )
    }
}

impl Call {
    pub fn is_premature(&self) -> bool {
        matches!(self.answer, Answer::Premature(_))
    }

    pub fn is_refused_room(&self) -> bool {
        matches!(&self.answer, Answer::NotApplied(code) if code == "state_full")
    }

    /// A refusal for room is a decision, and no sign of trouble.
    pub fn has_failed(&self) -> bool {
        !self.is_answered() && !self.is_refused_room() && !self.is_premature()
    }

    pub fn is_503(&self) -> bool {
        matches!(&self.answer, Answer::NotApplied(why) | Answer::Unknown(why)
            if ![NO_CONNECTION, TIMED_OUT, CONNECTION_LOST].contains(&why.as_str()))
    }

    pub fn is_unknown(&self) -> bool {
        matches!(self.answer, Answer::Unknown(_) | Answer::Malformed(_))
    }

    pub fn is_answered(&self) -> bool {
        !self.is_unknown() && !matches!(self.answer, Answer::NotApplied(_) | Answer::Premature(_))
    }

    pub fn is_admitted(&self) -> bool {
        matches!(self.answer, Answer::Admitted { .. })
    }

    pub fn latency_us(&self) -> u64 {
        self.answered_us.saturating_sub(self.sent_us)
    }
}

#[derive(Debug, Default)]
pub struct History {
    pub start: Start,
    /// In the order in which they were sent.
    pub calls: Vec<Call>,
    pub probes: Vec<Probe>,
    pub pages: Vec<Page>,
    pub injections: Vec<Injection>,
    pub upgraded_us: Option<u64>,
    pub stalls: Vec<Stall>,
    pub wedges: Vec<Wedge>,
    pub end: End,
}

impl History {
    pub fn sent_between(&self, from_us: u64, to_us: u64) -> impl Iterator<Item = &Call> {
        let first = self.calls.partition_point(|call| call.sent_us < from_us);
        let calls = self.calls[first..].iter();
        calls.take_while(move |call| call.sent_us <= to_us)
    }

    pub fn read(path: &Path) -> Result<History> {
        let lines = (1..).zip(BufReader::new(File::open(path)?).lines());
        let lines = lines.filter(|(_, line)| !line.as_ref().is_ok_and(|it| it.trim().is_empty()));
        History::of(lines.map(|(number, line)| {
            serde_json::from_str(&line?).with_context(|| format!("line {number}"))
        }))
    }

    /// Refuses a history that was cut short: the calls that it lacks could explain anything.
    pub fn of(events: impl Iterator<Item = Result<Event>>) -> Result<History> {
        let mut history = History::default();
        let mut ended = false;
        for event in events {
            match event? {
                Event::Start(start) if start.format != FORMAT => {
                    bail!(
                        "it has format {}, and this build reads {FORMAT}",
                        start.format
                    )
                }
                Event::Start(start) => history.start = start,
                Event::Call(call) => history.calls.push(call),
                Event::Probe(probe) => history.probes.push(probe),
                Event::Page(page) => history.pages.push(page),
                Event::Fault(injection) => history.injections.push(injection),
                Event::Upgraded { at_us } => history.upgraded_us = Some(at_us),
                Event::Stall(stall) => history.stalls.push(stall),
                Event::Wedge(wedge) => history.wedges.push(wedge),
                Event::End(end) => (history.end, ended) = (end, true),
            }
        }
        ensure!(history.start.nodes > 0, "it has no start");
        ensure!(ended, "it has no end, so the run did not finish");
        let is_known = |call: &Call| call.node < history.start.nodes;
        ensure!(
            history.calls.iter().all(is_known),
            "a call names a node that the run did not have"
        );
        history.calls.sort_by_key(|call| call.sent_us);
        Ok(history)
    }
}

/// Takes down a history as it happens, and keeps its clock.
pub struct Recorder {
    started: Instant,
    sink: Mutex<Sink>,
}

enum Sink {
    /// Turns into the first error, so that a history with a hole never gets an end.
    File(std::io::Result<BufWriter<File>>),
    Memory(Vec<Event>),
}

impl Recorder {
    pub fn create(path: &Path) -> Result<Recorder> {
        let file = BufWriter::with_capacity(1 << 18, File::create(path)?);
        Ok(Recorder::to(Sink::File(Ok(file))))
    }

    pub fn in_memory() -> Recorder {
        Recorder::to(Sink::Memory(Vec::new()))
    }

    fn to(sink: Sink) -> Recorder {
        Recorder {
            started: Instant::now(),
            sink: Mutex::new(sink),
        }
    }

    pub fn now_us(&self) -> u64 {
        self.started.elapsed().as_micros() as u64
    }

    pub fn record(&self, event: Event) {
        match &mut *self.sink.lock() {
            Sink::Memory(events) => events.push(event),
            Sink::File(file) => {
                if let Ok(Err(error)) = file.as_mut().map(|file| file.write_all(&event.line())) {
                    *file = Err(error);
                }
            }
        }
    }

    /// Gives the events that are in memory.
    pub fn finish(&self, end: End) -> Result<Vec<Event>> {
        self.record(Event::End(end));
        match &mut *self.sink.lock() {
            Sink::Memory(events) => Ok(std::mem::take(events)),
            Sink::File(Ok(file)) => Ok(file.flush().map(|()| Vec::new())?),
            Sink::File(Err(error)) => bail!("the history cannot be written: {error}"),
        }
    }
}

impl Event {
    pub fn line(&self) -> Vec<u8> {
        let mut line = serde_json::to_vec(self).expect("events are plain data");
        line.push(b'\n');
        line
    }
}
