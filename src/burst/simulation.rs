//! A seeded cluster of ledgers and bursts, a millisecond at a time, with no threads or sockets.
//!
//! Raft is taken as given: there is one log, which each replica applies in order and at its own
//! pace. All around it can go wrong. Proposals are lost, late, doubled and reordered; nodes restart,
//! lose touch, and skip entries by snapshot; callers hang up; cluster time jumps ahead, and leaps
//! ahead and back.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::{Burst, Step};
use crate::ledger::tests::{keys, policy_of, reloaded, time};
use crate::ledger::*;

const PROOF_MS: u64 = 1000;
const RUN_MS: u64 = 7000;
/// Each limit's allowance and window.
const LIMITS: [(u64, u64); 2] = [(120, 1500), (200, 2300)];

struct Node {
    id: Incarnation,
    ledger: Ledger,
    applied: usize,
    burst: Burst,
    sequence: u64,
    deadline: Time,
    /// The costs of requests that wait for the ledger, by sequence.
    asked: BTreeMap<u64, u64>,
    /// Requests to try again, each with its time.
    retries: Vec<(u64, u64)>,
    /// When the proof was taken, and cluster time then.
    proof: Option<(u64, Time)>,
    cut_off_until: u64,
}

/// An answer that a caller got: when, for what cost, and each limit's window by its end.
struct Told {
    at: u64,
    cost: u64,
    ends: Vec<Time>,
    refused_by: Option<usize>,
    is_local: bool,
}

struct World {
    random: StdRng,
    has_faults: bool,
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
    /// When the leader first counted in a window after the one with this limit and end.
    replaced: BTreeMap<(usize, Time), u64>,
    open_ends: [Time; 2],
    /// Where undoing a leap made one window of two: the limit, both ends, and the use of both then.
    joined: Vec<(usize, [Time; 2], u64)>,
}

impl World {
    fn new(seed: u64, has_faults: bool) -> World {
        let fields = LIMITS.map(|(limit, ms)| {
            format!("kind = 'rate', counts = 'units', limit = {limit}, window = '{ms}ms'")
        });
        let mut world = World {
            random: StdRng::seed_from_u64(seed),
            has_faults,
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
            replaced: BTreeMap::new(),
            open_ends: [Time(0); 2],
            joined: Vec::new(),
        };
        let commands = vec![Command::Seed {
            policy: policy_of(&[&fields[0], &fields[1]]).into(),
            salt: [0; 32],
        }];
        world.commit(vec![Proposal {
            incarnation: Incarnation(0),
            sequence: 1,
            deadline: Time::NEVER,
            commands,
        }]);
        for _ in 0..[1, 3, 3, 5][seed as usize % 4] {
            let node = world.started();
            world.nodes.push(node);
        }
        world
    }

    fn started(&mut self) -> Node {
        let id = Incarnation(self.random.random());
        Node {
            id,
            ledger: reloaded(&self.leader),
            applied: self.log.len(),
            burst: Burst::new(id),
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
        let turns_back = self.leapt_ms < self.leader.leaps().leapt_ms;
        let leapt_now = self.now().plus(self.leader.leaps().leapt_ms.unsigned_abs());
        self.leader
            .apply(self.log.len() as u64, &batch, Incarnation(0));
        self.log.push(batch);
        for (limit, name) in ["a", "b"].into_iter().enumerate() {
            let level = self
                .leader
                .usage(name, &keys(&[]), self.now())
                .unwrap()
                .standing
                .level;
            let end = level.reset_at.unwrap();
            if level.used > 0 && end != self.open_ends[limit] {
                let last = self.open_ends[limit];
                if turns_back && leapt_now < last {
                    self.joined.push((limit, [last, end], level.used));
                } else {
                    self.replaced.insert((limit, last), self.ms);
                }
                // A window that comes back with the clocks has counted all its slices as spent.
                self.replaced.remove(&(limit, end));
                self.open_ends[limit] = end;
            }
        }
    }

    fn send(&mut self, index: usize, command: Command) -> u64 {
        let now = self.now();
        let node = &mut self.nodes[index];
        node.sequence += 1;
        node.deadline = node.deadline.max(now.plus(300));
        let proposal = Proposal {
            incarnation: node.id,
            sequence: node.sequence,
            deadline: node.deadline,
            commands: vec![command],
        };
        let is_lost = self.ms < node.cut_off_until || self.fault(10);
        for _ in 0..if is_lost {
            0
        } else {
            1 + usize::from(self.fault(5))
        } {
            let delay = match () {
                () if self.fault(20) => self.random.random_range(0..2000),
                () if self.fault(3) => self.random.random_range(0..20),
                () => 2,
            };
            self.in_transit.push((self.ms + delay, proposal.clone()));
        }
        proposal.sequence
    }

    fn tell(&mut self, cost: u64, decision: &Decision, is_local: bool) {
        if cost == 0 {
            return;
        }
        let ends = decision
            .standings
            .iter()
            .map(|standing| standing.level.reset_at.unwrap())
            .collect();
        let refused_by = match decision.verdict {
            Verdict::Admitted(_) => None,
            Verdict::Refused(refusal) => Some(refusal.limit),
        };
        self.told.push(Told {
            at: self.ms,
            cost,
            ends,
            refused_by,
            is_local,
        });
    }

    fn check(&mut self, index: usize, cost: u64) {
        let node = &mut self.nodes[index];
        let Some((taken, then)) = node.proof.filter(|proof| self.ms - proof.0 < PROOF_MS) else {
            return;
        };
        let now = then.plus(self.ms - taken);
        let mut request = ResolvedRequest {
            policy_version: 1,
            first: crate::ledger::tests::part("op", &[], cost),
            // It cannot be served from a slice, so it meets the ledger's window.
            reserve: (cost == 0 && self.ms.is_multiple_of(2)).then_some(Reserve {
                id: ReservationId(self.ms, index as u64),
                ttl_ms: 100,
            }),
            ..ResolvedRequest::default()
        };
        let now = Now {
            earliest: now.minus(2),
            latest: now.plus(2),
        };
        match node.burst.decide(&node.ledger, &mut request, now).unwrap() {
            Step::Decided(decision) => self.tell(cost, &decision, true),
            Step::Ask(_) => {
                let sequence = self.send(index, Command::Decide(request));
                // A caller that hangs up is told nothing, and its request goes on.
                if !self.fault(20) {
                    self.nodes[index].asked.insert(sequence, cost);
                }
            }
        }
    }

    /// Applies the log on one node, and says whether that recalled a slice.
    fn apply(&mut self, index: usize) -> bool {
        let mut is_recalled = false;
        while let Some(batch) = self.log.get(self.nodes[index].applied) {
            let node = &mut self.nodes[index];
            let applied = node.ledger.apply(node.applied as u64, batch, node.id);
            node.applied += 1;
            // Consensus takes an undone leap out of the proof as it applies the entry.
            if let Some((_, then)) = &mut node.proof
                && then.since(batch.stamp.now) > LEAP_MS / 2
            {
                node.proof = None;
            }
            is_recalled |= !applied.recalls.is_empty();
            node.burst.hand_back(&node.ledger, applied.recalls);
            for answer in applied.answers {
                let cost = self.nodes[index].asked.remove(&answer.sequence);
                match (cost, answer.outcomes.as_deref()) {
                    (
                        Some(cost),
                        Some(
                            [
                                Executed {
                                    outcome: Outcome::Decision(decision),
                                    ..
                                },
                            ],
                        ),
                    ) => self.tell(cost, decision, false),
                    (Some(cost), _) => self.nodes[index].retries.push((self.ms + 5, cost)),
                    (None, _) => {}
                }
            }
        }
        is_recalled
    }

    fn run_node(&mut self, index: usize) {
        if self.fault(4000) {
            self.nodes[index] = self.started();
        }
        if self.fault(1500) {
            self.nodes[index].cut_off_until = self.ms + self.random.random_range(0..1500);
        }
        let mut must_report = self.ms.is_multiple_of(50);
        if self.ms >= self.nodes[index].cut_off_until && self.random.random_ratio(1, 2) {
            if self.log.len() > self.nodes[index].applied + 2 && self.fault(3) {
                let node = &mut self.nodes[index];
                (node.ledger, node.applied) = (reloaded(&self.leader), self.log.len());
                node.burst.hand_back_all(&node.ledger);
                node.proof = None;
            }
            must_report |= self.apply(index);
            if self.nodes[index]
                .proof
                .is_none_or(|proof| self.ms - proof.0 >= 100)
            {
                self.nodes[index].proof = Some((self.ms, self.now()));
            }
        }
        let node = &mut self.nodes[index];
        let reports = if must_report {
            node.burst.reports(&node.ledger)
        } else {
            Vec::new()
        };
        let retries: Vec<_> = node
            .retries
            .extract_if(.., |retry| retry.0 <= self.ms)
            .collect();
        if !reports.is_empty() {
            self.send(index, Command::Report(reports));
        }
        retries
            .into_iter()
            .for_each(|(_, cost)| self.check(index, cost));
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
            time = time.plus(self.random.random_range(0..3000));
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
        let (load, most) = (
            self.random.random_range(0.03..0.3),
            self.random.random_range(1..4),
        );
        while self.ms < RUN_MS + 200 {
            self.tick();
            if self.ms < RUN_MS && self.random.random_bool(load) {
                // The lower of two draws, so that some nodes sit on slices that others need.
                let index = [(); 2]
                    .map(|()| self.random.random_range(0..self.nodes.len()))
                    .into_iter()
                    .min();
                if self.random.random_bool(0.2) {
                    self.check(index.unwrap(), 0);
                }
                let cost = self.random.random_range(1..=most);
                self.check(index.unwrap(), cost);
            }
            (0..self.nodes.len()).for_each(|index| self.run_node(index));
            let arrived: Vec<_> = self
                .in_transit
                .extract_if(.., |sent| sent.0 <= self.ms)
                .map(|sent| sent.1)
                .collect();
            if !arrived.is_empty() {
                self.commit(arrived);
            }
        }
        self
    }

    /// What callers were admitted for, by limit and window.
    fn admitted(&self) -> BTreeMap<(usize, Time), u64> {
        let mut sums = BTreeMap::new();
        for told in self.told.iter().filter(|told| told.refused_by.is_none()) {
            for window in told.ends.iter().copied().enumerate() {
                *sums.entry(window).or_default() += told.cost;
                let is_late =
                    told.is_local && self.replaced.get(&window).is_some_and(|at| *at <= told.at);
                assert!(
                    !is_late,
                    "at {} ms, a slice of {window:?} was spent after the next window had opened",
                    told.at
                );
            }
        }
        sums
    }
}

#[test]
fn no_window_is_ever_over() {
    let (mut local, mut full, mut joined) = (0, 0, 0);
    for seed in 0..180 {
        let world = World::new(seed, true).run();
        for ((limit, _), sum) in world.admitted() {
            assert!(sum <= LIMITS[limit].0, "seed {seed}: {sum} admitted");
            full += usize::from(sum == LIMITS[limit].0);
        }
        for &(limit, ends, used) in &world.joined {
            let admitted = world.admitted();
            let sum: u64 = ends
                .iter()
                .filter_map(|end| admitted.get(&(limit, *end)))
                .sum();
            assert!(
                sum <= used.max(LIMITS[limit].0),
                "seed {seed}: {sum} admitted"
            );
            joined += 1;
        }
        local += world
            .told
            .iter()
            .filter(|told| told.is_local && told.refused_by.is_none())
            .count();
        for node in world
            .nodes
            .iter()
            .filter(|node| node.applied == world.log.len())
        {
            assert_eq!(
                node.ledger.freeze().digest(),
                world.leader.freeze().digest(),
                "seed {seed}"
            );
        }
    }
    assert!(
        local > 10_000 && full > 100 && joined > 20,
        "the runs did too little: {local} local, {full} full, {joined} joined"
    );
}

#[test]
fn with_no_fault_no_window_is_under() {
    let mut refusals = 0;
    for seed in 0..60 {
        let world = World::new(seed, false).run();
        let admitted = world.admitted();
        for told in &world.told {
            let Some(limit) = told.refused_by else {
                continue;
            };
            let sum = admitted[&(limit, told.ends[limit])];
            assert!(
                sum <= LIMITS[limit].0 && sum + told.cost > LIMITS[limit].0,
                "seed {seed}: refused at {sum}"
            );
            refusals += 1;
        }
        assert!(
            world
                .nodes
                .iter()
                .all(|node| node.asked.is_empty() && node.retries.is_empty()),
            "seed {seed}"
        );
    }
    assert!(
        refusals > 10_000,
        "the runs did too little: {refusals} refusals"
    );
}
