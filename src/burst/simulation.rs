//! A seeded cluster of ledgers and bursts, a millisecond at a time, with no threads or sockets.
//!
//! Raft is taken as given: there is one log, which each replica applies in order and at its own
//! pace. All around it can go wrong. Proposals are lost, late, doubled and reordered; nodes restart,
//! lose touch, and skip entries by snapshot; callers hang up; cluster time jumps ahead, and leaps
//! ahead and back. Unlike a caller, the judge here knows the true time of each admission.

use std::collections::{BTreeMap, BTreeSet};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::{Burst, Step};
use crate::ledger::tests::{keys, part, policy_of, reloaded, time};
use crate::ledger::*;

const PROOF_MS: u64 = 1000;
const RUN_MS: u64 = 7000;
const ALGORITHMS: [&str; 3] = ["fixed", "sliding", "token_bucket"];
/// Allowances and windows.
const LIMITS: [(u64, u64); 5] = [(5, 1000), (12, 700), (40, 2300), (120, 1500), (100, 70_000)];

#[derive(Debug, Clone, Copy)]
struct Call {
    key: u64,
    cost: u64,
}

struct Node {
    id: Incarnation,
    ledger: Ledger,
    applied: usize,
    burst: Burst,
    sequence: u64,
    deadline: Time,
    /// The calls that wait for the ledger, by sequence.
    asked: BTreeMap<u64, Call>,
    /// Calls to try again, each with its time.
    retries: Vec<(u64, Call)>,
    /// When the proof was taken, and cluster time then.
    proof: Option<(u64, Time)>,
    cut_off_until: u64,
}

/// An answer that a caller got.
#[derive(Debug)]
struct Told {
    call: Call,
    /// True cluster time, less any leap.
    at: Time,
    /// Whoever decided it went by a time that had leapt.
    is_in_leap: bool,
    is_admitted: bool,
    is_local: bool,
}

struct World {
    random: StdRng,
    has_faults: bool,
    algorithm: &'static str,
    limit: u64,
    window_ms: u64,
    /// Real time.
    ms: u64,
    /// Cluster time at each real millisecond.
    clock: Vec<Time>,
    leapt_ms: i64,
    /// When the leap that is under way will be undone.
    undo_at: Option<u64>,
    undone_at: Option<u64>,
    log: Vec<Batch>,
    leader: Ledger,
    nodes: Vec<Node>,
    in_transit: Vec<(u64, Proposal)>,
    told: Vec<Told>,
    /// The keys in use are the last three below this.
    keys: u64,
    /// The keys and ends of the fixed windows that the ledger has had, outside leaps.
    windows: BTreeSet<(u64, Time)>,
}

impl World {
    fn new(seed: u64, has_faults: bool) -> World {
        let algorithm = ALGORITHMS[seed as usize % 3];
        let (limit, window_ms) = LIMITS[seed as usize % 5];
        let mut world = World {
            random: StdRng::seed_from_u64(seed),
            has_faults,
            algorithm,
            limit,
            window_ms,
            ms: 0,
            clock: vec![time("2027-01-01T00:00:00Z")],
            leapt_ms: 0,
            undo_at: None,
            undone_at: None,
            log: Vec::new(),
            leader: Ledger::default(),
            nodes: Vec::new(),
            in_transit: Vec::new(),
            told: Vec::new(),
            keys: 3,
            windows: BTreeSet::new(),
        };
        let fields = format!(
            "kind = 'rate', counts = 'units', per = ['account'], limit = {limit}, \
             window = '{window_ms}ms', algorithm = '{algorithm}'"
        );
        let commands = vec![Command::Seed {
            policy: policy_of(&[&fields]).into(),
            salt: [0; 32],
        }];
        world.commit(vec![Proposal {
            incarnation: Incarnation(0),
            sequence: 1,
            deadline: Time::NEVER,
            commands,
        }]);
        for index in 0..[1, 3, 3, 5][seed as usize % 4] {
            let node = world.started(index);
            world.nodes.push(node);
        }
        world
    }

    fn started(&mut self, index: usize) -> Node {
        let id = Incarnation(self.random.random());
        Node {
            id,
            ledger: reloaded(&self.leader),
            applied: self.log.len(),
            burst: Burst::new(id, index as u64),
            sequence: 0,
            deadline: Time(0),
            asked: BTreeMap::new(),
            retries: Vec::new(),
            proof: None,
            cut_off_until: 0,
        }
    }

    fn fault(&mut self, one_in: u32) -> bool {
        self.has_faults && self.random.random_ratio(1, one_in)
    }

    fn now(&self) -> Time {
        self.clock[self.ms as usize]
    }

    fn commit(&mut self, proposals: Vec<Proposal>) {
        let oldest_proof = self.ms.saturating_sub(PROOF_MS);
        let known = match self.undone_at.is_some_and(|at| at >= oldest_proof) {
            true => Time(0),
            false => self.clock[oldest_proof as usize].plus(self.ms - oldest_proof),
        };
        let batch = Batch {
            stamp: Stamp {
                now: self.now(),
                known,
            },
            sweep: self.random.random(),
            proposals,
            format: Format::NEWEST,
            leapt_ms: self.leapt_ms,
            ..Batch::default()
        };
        self.leader
            .apply(self.log.len() as u64, &batch, Incarnation(0));
        self.log.push(batch);
        for key in (self.keys - 3..self.keys).filter(|_| self.leapt_ms == 0) {
            let usage =
                (self.leader).usage("a", &keys(&[("account", &key.to_string())]), self.now());
            let level = usage.unwrap().standing.level;
            if level.used > 0 {
                self.windows.insert((key, level.reset_at.unwrap()));
            }
        }
    }

    fn send(&mut self, index: usize, commands: Vec<Command>) -> u64 {
        let now = self.now();
        let node = &mut self.nodes[index];
        node.sequence += 1;
        node.deadline = node.deadline.max(now.plus(300));
        let proposal = Proposal {
            incarnation: node.id,
            sequence: node.sequence,
            deadline: node.deadline,
            commands,
        };
        let is_lost = self.ms < node.cut_off_until || self.fault(10);
        let copies = 1 + usize::from(self.fault(5));
        for _ in (0..copies).filter(|_| !is_lost) {
            let delay = match () {
                () if self.fault(20) => self.random.random_range(0..2000),
                () if self.fault(3) => self.random.random_range(0..20),
                () => 2,
            };
            self.in_transit.push((self.ms + delay, proposal.clone()));
        }
        proposal.sequence
    }

    /// Sends the next report, after all that the replica does not show.
    fn report(&mut self, index: usize) {
        let Node { burst, ledger, .. } = &mut self.nodes[index];
        burst.report(ledger);
        let reports = burst.unshown_reports(ledger).cloned();
        let commands = Vec::from_iter(reports.map(Command::Report));
        if !commands.is_empty() {
            self.send(index, commands);
        }
    }

    fn tell(&mut self, call: Call, decision: &Decision, at: Time, is_local: bool) {
        self.told.push(Told {
            call,
            at,
            is_in_leap: decision.now.since(self.clock[0]) > LEAP_MS / 2,
            is_admitted: decision.refusal().is_none(),
            is_local,
        });
    }

    fn check(&mut self, index: usize, call: Call) {
        let node = &mut self.nodes[index];
        let Some((taken, then)) = node.proof.filter(|proof| self.ms - proof.0 < PROOF_MS) else {
            return;
        };
        let mut request = ResolvedRequest {
            policy_version: 1,
            first: part("op", &[("account", &call.key.to_string())], call.cost),
            ..ResolvedRequest::default()
        };
        let now = then.plus(self.ms - taken);
        let now = Now {
            earliest: now.minus(2),
            latest: now.plus(2),
        };
        let step = node.burst.decide(&node.ledger, &mut request, now).unwrap();
        if node.burst.is_report_due() {
            self.report(index);
        }
        match step {
            Step::Decided(decision) => {
                let at = self.now().minus(self.leapt_ms.unsigned_abs());
                self.tell(call, &decision, at, true);
            }
            Step::Ask(_) => {
                let sequence = self.send(index, vec![Command::Decide(request)]);
                // A caller that hangs up is told nothing, and its request goes on.
                if !self.fault(20) {
                    self.nodes[index].asked.insert(sequence, call);
                }
            }
        }
    }

    /// Applies the log on one node, and says whether that recalled anything.
    fn apply(&mut self, index: usize) -> bool {
        let mut is_recalled = false;
        while let Some(batch) = self.log.get(self.nodes[index].applied) {
            let node = &mut self.nodes[index];
            let applied = node.ledger.apply(node.applied as u64, batch, node.id);
            let at = batch.stamp.now.minus(batch.leapt_ms.unsigned_abs());
            node.applied += 1;
            // Consensus takes an undone leap out of the proof as it applies the entry.
            node.proof
                .take_if(|(_, then)| then.since(batch.stamp.now) > LEAP_MS / 2);
            is_recalled |= applied.recalls > 0;
            for answer in applied.answers {
                let Some(call) = self.nodes[index].asked.remove(&answer.sequence) else {
                    continue;
                };
                match answer.outcomes.map(|mut it| it.remove(0).outcome) {
                    Some(Outcome::Decision(decision)) => self.tell(call, &decision, at, false),
                    _ => self.nodes[index].retries.push((self.ms + 10, call)),
                }
            }
        }
        is_recalled
    }

    fn run_node(&mut self, index: usize) {
        if self.fault(4000) {
            self.nodes[index] = self.started(index);
        }
        if self.fault(1500) {
            self.nodes[index].cut_off_until = self.ms + self.random.random_range(0..2500);
        }
        let mut must_report = self.ms.is_multiple_of(50);
        if self.ms >= self.nodes[index].cut_off_until && self.random.random_ratio(1, 2) {
            if self.log.len() > self.nodes[index].applied + 2 && self.fault(3) {
                let node = &mut self.nodes[index];
                (node.ledger, node.applied) = (reloaded(&self.leader), self.log.len());
                node.proof = None;
            }
            must_report |= self.apply(index);
            if (self.nodes[index].proof).is_none_or(|proof| self.ms - proof.0 >= 100) {
                self.nodes[index].proof = Some((self.ms, self.now()));
            }
        }
        if must_report {
            self.report(index);
        }
        let retries = &mut self.nodes[index].retries;
        let due = Vec::from_iter(retries.extract_if(.., |retry| retry.0 <= self.ms));
        due.into_iter().for_each(|it| self.check(index, it.1));
    }

    fn tick(&mut self) {
        let mut time = self.now().plus(1);
        let leaps = self.fault(10_000);
        let leap_ms = match self.undo_at {
            Some(at) if at == self.ms => -self.leapt_ms,
            None if leaps => self.random.random_range(LEAP_MS + 1..99 * LEAP_MS) as i64,
            _ => 0,
        };
        if leap_ms == 0 && self.fault(2000) {
            time = time.plus(self.random.random_range(100..3000));
        }
        self.clock.push(Time(time.0.strict_add_signed(leap_ms)));
        self.ms += 1;
        if leap_ms != 0 {
            self.leapt_ms += leap_ms;
            self.undone_at = (leap_ms < 0).then_some(self.ms).or(self.undone_at);
            self.undo_at = (leap_ms > 0).then(|| self.ms + self.random.random_range(250..2500));
            self.commit(Vec::new());
        }
    }

    fn run(mut self) -> World {
        let load = self.random.random_range(0.03..0.4);
        let most = self.random.random_range(1..=(self.limit / 20).clamp(1, 3));
        while self.ms < RUN_MS + 200 {
            self.tick();
            self.keys += u64::from(self.random.random_ratio(1, 1200));
            if self.ms < RUN_MS && self.random.random_bool(load) {
                // The lower of two draws, so that some nodes sit on shares that others need.
                let draws = [(); 2].map(|()| self.random.random_range(0..self.nodes.len()));
                let call = Call {
                    key: self.random.random_range(self.keys - 3..self.keys),
                    cost: self.random.random_range(1..=most),
                };
                self.check(draws[0].min(draws[1]), call);
            }
            (0..self.nodes.len()).for_each(|index| self.run_node(index));
            let arrived = self.in_transit.extract_if(.., |sent| sent.0 <= self.ms);
            let arrived = Vec::from_iter(arrived.map(|sent| sent.1));
            let is_due = self.leader.next_due().is_some_and(|due| due <= self.now());
            if !arrived.is_empty() || is_due && self.ms.is_multiple_of(50) {
                self.commit(arrived);
            }
        }
        self
    }

    /// The times and costs of a key's admissions outside leaps, in order.
    fn admitted(&self, key: u64) -> Vec<(Time, u64)> {
        let told = self.told.iter().filter(|it| it.call.key == key);
        let admitted = told.filter(|it| it.is_admitted && !it.is_in_leap);
        let mut admitted = Vec::from_iter(admitted.map(|it| (it.at, it.call.cost)));
        admitted.sort();
        admitted
    }

    /// What a perfect limiter would show as used at `now`, if it also counted what came up to
    /// `slack_ms` before its span or after it. A fixed window is the one that the ledger had.
    fn used(&self, key: u64, admitted: &[(Time, u64)], now: Time, slack_ms: u64) -> f64 {
        let until = now.plus(slack_ms);
        let sum = |from: Time| {
            let counted = admitted
                .iter()
                .filter(|it| from.minus(slack_ms) <= it.0 && it.0 <= until);
            counted.map(|it| it.1 as f64).sum()
        };
        match self.algorithm {
            "sliding" => sum(now.minus(self.window_ms - 1)),
            "fixed" => {
                let mut later = self
                    .windows
                    .range((key, now.plus(1).minus(slack_ms))..(key + 1, Time(0)));
                let start = later
                    .next()
                    .map_or(now, |(_, end)| end.minus(self.window_ms));
                sum(start.min(now))
            }
            _ => {
                let refill = |ms: u64| (ms * self.limit) as f64 / self.window_ms as f64;
                let (mut debt, mut at) = (0.0, Time(0));
                for &(time, cost) in admitted.iter().filter(|it| it.0 <= until) {
                    debt = f64::max(debt - refill(time.since(at).min(1 << 30)), 0.0) + cost as f64;
                    at = time;
                }
                debt - refill(now.since(at)) + refill(slack_ms + at.since(now))
            }
        }
    }
}

#[test]
fn no_limit_is_ever_over() {
    let (mut local, mut full, mut lost) = (0, 0, 0);
    for seed in 0..180 {
        let world = World::new(seed, true).run();
        for key in 0..world.keys {
            let admitted = world.admitted(key);
            for &(at, _) in &admitted {
                let used = world.used(key, &admitted, at, 0);
                assert!(
                    used <= world.limit as f64 + 1e-6,
                    "seed {seed}: {used} of key {key} at {at:?}"
                );
                full += usize::from(used > world.limit as f64 - 1.0);
            }
        }
        local += (world.told.iter().filter(|it| it.is_local && it.is_admitted)).count();
        lost += usize::from(world.leader.holders().has_lost());
        for node in world
            .nodes
            .iter()
            .filter(|it| it.applied == world.log.len())
        {
            let digests = [&node.ledger, &world.leader].map(|it| it.freeze().digest());
            assert_eq!(digests[0], digests[1], "seed {seed}");
        }
    }
    assert!(
        local > 10_000 && full > 1000 && lost > 100,
        "the runs did too little: {local} local, {full} full, {lost} lost"
    );
}

#[test]
fn with_no_fault_no_limit_is_under() {
    let mut refusals = 0;
    for seed in 0..60 {
        let world = World::new(seed, false).run();
        for key in 0..world.keys {
            let admitted = world.admitted(key);
            for told in world
                .told
                .iter()
                .filter(|it| it.call.key == key && !it.is_admitted)
            {
                // A window may be opened by the later of two nodes, and a bucket charged with its report.
                let slack_ms = if world.algorithm == "sliding" { 4 } else { 60 };
                let used = world.used(key, &admitted, told.at, slack_ms);
                let wanted = used + told.call.cost as f64;
                assert!(
                    wanted > world.limit as f64,
                    "seed {seed}: {told:?} at {used}"
                );
                refusals += 1;
            }
        }
        let is_idle = |node: &Node| node.asked.is_empty() && node.retries.is_empty();
        assert!(world.nodes.iter().all(is_idle), "seed {seed}");
    }
    assert!(
        refusals > 10_000,
        "the runs did too little: {refusals} refusals"
    );
}
