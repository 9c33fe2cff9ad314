//! Replays each subject's decisions through the [`Model`], in log order.
//!
//! Between two decisions, deadlines may pass, the format may move, and any unknown call that had
//! been sent may take effect, once at most. The replay keeps every world that explains all answers
//! so far. A decision that no world explains is a violation, and so is a read that matches no world
//! of its time.

use std::collections::{HashMap, VecDeque};

use super::formats::{Format, Move};
use super::model::{self, Model, Span};
use super::{Findings, Subjects};
use crate::history::{Answer, Call, History, Request};
use crate::workload::{PER_SEAT, Workload};

/// Past this many worlds at once, a subject is left to the other checkers.
const MOST_WORLDS: usize = 20_000;
const CONTEXT_CALLS: usize = 5;
const HOUR_MS: u64 = 3_600_000;

#[derive(Clone)]
struct World {
    model: Model,
    /// A bit for each unknown call that has taken effect.
    spent: u128,
}

enum Stop<'a> {
    Unexplained(&'static str, String, Vec<&'a Call>),
    TooManyWorlds,
}

pub fn check(history: &History, subjects: &Subjects, findings: &mut Findings) {
    let is_policy = |call: &&Call| matches!(call.request, Request::Policy(_));
    let policies: Vec<&Call> = history.calls.iter().filter(is_policy).collect();
    let bounds = Span {
        earliest: history.start.clock_ms.saturating_sub(HOUR_MS),
        latest: history.start.clock_ms + history.end.at_us / 1000 + HOUR_MS,
    };
    let moved = Move::of(history);
    let (mut replayed, mut abandoned) = (0, 0);
    let is_modelled = |workload: Workload| !workload.is_rate() && !workload.has_grants();
    for (&(workload, _), calls) in subjects.iter().filter(|it| is_modelled(it.0.0)) {
        let mut calls: Vec<&Call> = calls.iter().copied().filter(|it| !is_policy(it)).collect();
        if workload == Workload::Changes {
            calls.extend(relevant_policies(&policies, &calls));
        }
        match Replay::new(workload, &calls, moved).run(bounds) {
            Ok(()) => replayed += 1,
            Err(Stop::TooManyWorlds) => abandoned += 1,
            Err(Stop::Unexplained(checker, why, calls)) => findings.violation(checker, why, &calls),
        }
    }
    findings.count("subjects replayed", replayed);
    findings.count("subjects with too many unknowns to replay", abandoned);
    if abandoned * 10 > replayed {
        let doubt = format!("{abandoned} subjects had too many unknown calls to be replayed.");
        findings.doubts.push(doubt);
    }
}

/// The changes of policy from the last one before a subject's first call to its last decision.
fn relevant_policies<'a>(policies: &[&'a Call], calls: &[&Call]) -> Vec<&'a Call> {
    let first_us = calls.first().map_or(0, |call| call.sent_us);
    let before = policies.iter().filter(|it| it.answered_us < first_us);
    let from = before.filter_map(|policy| policy.place).max();
    let to = calls.iter().filter_map(|call| call.place).max().max(from);
    let relevant = |policy: &&Call| policy.place.is_none() || (from..=to).contains(&policy.place);
    policies.iter().copied().filter(relevant).collect()
}

/// A gap is the time before the decision with its number, or after the last one.
struct Read<'a> {
    call: &'a Call,
    first_gap: usize,
    last_gap: usize,
}

struct Replay<'a> {
    workload: Workload,
    moved: Move,
    /// That of the subject's first call.
    format: Format,
    log: Vec<&'a Call>,
    unknown: Vec<&'a Call>,
    unexplained_reads: Vec<Read<'a>>,
}

impl<'a> Replay<'a> {
    fn new(workload: Workload, calls: &[&'a Call], moved: Move) -> Replay<'a> {
        let those = |test: fn(&Call) -> bool| calls.iter().copied().filter(move |call| test(call));
        let mut log: Vec<&Call> =
            those(|call| call.place.is_some() && call.is_answered()).collect();
        log.sort_by_key(|call| call.place);
        let unknown = those(|call| match call.request {
            Request::Usage | Request::FinalUsage => false,
            _ => call.is_unknown() || call.answer == Answer::Changed && call.place.is_none(),
        });
        let reads = those(|call| matches!(call.answer, Answer::Usage { .. })).map(|call| {
            let before = log.iter().rposition(|it| it.answered_us < call.sent_us);
            let after = log.iter().position(|it| it.sent_us > call.answered_us);
            Read {
                call,
                first_gap: before.map_or(0, |number| number + 1),
                last_gap: after.unwrap_or(log.len()),
            }
        });
        Replay {
            workload,
            moved,
            format: match calls.iter().all(|call| moved.precedes(call)) {
                true => Format::New,
                false => Format::Old,
            },
            unknown: unknown.collect(),
            unexplained_reads: reads.collect(),
            log,
        }
    }

    fn run(mut self, bounds: Span) -> Result<(), Stop<'a>> {
        if self.unknown.len() > u128::BITS as usize {
            return Err(Stop::TooManyWorlds);
        }
        let model = Model::new(self.format);
        let mut worlds = vec![World { model, spent: 0 }];
        let mut earliest = bounds.earliest;
        for (gap, call) in self.log.clone().into_iter().enumerate() {
            let latest = call.place.map_or(earliest, |place| place.at_ms);
            earliest = earliest.min(latest);
            worlds = self.explore(worlds, Span { earliest, latest }, call.answered_us)?;
            self.explain_reads(gap, &worlds)?;
            worlds = self.decide(gap, worlds, latest)?;
            earliest = latest;
        }
        if !self.unexplained_reads.is_empty() {
            // Later policies are left out. Under the widest, an unknown call can do all that it
            // could under any other.
            for world in &mut worlds {
                world.model.per_seat = PER_SEAT.into_iter().fold(0, u64::max);
            }
            worlds = self.explore(worlds, Span { earliest, ..bounds }, u64::MAX)?;
            self.explain_reads(self.log.len(), &worlds)?;
        }
        Ok(())
    }

    /// All that may come of these worlds within a gap. Of two with the same model, one that has
    /// spent no unknown call that the other still has is enough.
    fn explore(
        &self,
        worlds: Vec<World>,
        gap: Span,
        until_us: u64,
    ) -> Result<Vec<World>, Stop<'a>> {
        let sent = |(_, call): &(usize, &&Call)| call.sent_us <= until_us;
        let unknown: Vec<(usize, &&Call)> = self.unknown.iter().enumerate().filter(sent).collect();
        let may_move =
            |model: &Model| model.format == Format::Old && self.moved.may_be_made_by(until_us);
        if let ([only], []) = (&worlds[..], &unknown[..])
            && only.model.lapses(self.workload, gap.latest).is_empty()
            && !may_move(&only.model)
        {
            return Ok(worlds);
        }
        let period = |time_ms| model::period(self.workload, time_ms);
        let mut seen: HashMap<Model, Vec<u128>> = HashMap::new();
        let (mut queue, mut count) = (VecDeque::from(worlds), 0);
        while let Some(World { model, spent }) = queue.pop_front() {
            let known = seen.entry(model.clone()).or_default();
            if known.iter().any(|other| other & spent == *other) {
                continue;
            }
            known.retain(|other| other & spent != spent);
            known.push(spent);
            count += 1;
            if count > MOST_WORLDS {
                return Err(Stop::TooManyWorlds);
            }
            for model in model.lapses(self.workload, gap.latest) {
                queue.push_front(World { model, spent });
            }
            if may_move(&model) {
                let mut model = model.clone();
                model.format = Format::New;
                queue.push_front(World { model, spent });
            }
            let is_possible = |(bit, call): &&(usize, &&Call)| {
                spent & 1 << bit == 0 && self.may_decide(&model, call)
            };
            for &(bit, call) in unknown.iter().filter(is_possible) {
                let (number, spent) = (self.log.len() + bit, spent | 1 << bit);
                for period in period(gap.earliest)..=period(gap.latest) {
                    let results = model.decide(number, call, gap, period).into_iter();
                    let changed = results.filter(|(next, _)| *next != model);
                    queue.extend(changed.map(|(model, _)| World { model, spent }));
                }
            }
        }
        let mut worlds = Vec::new();
        for (model, ways) in seen {
            let world = |spent| World {
                model: model.clone(),
                spent,
            };
            worlds.extend(ways.into_iter().map(world));
        }
        Ok(worlds)
    }

    fn may_decide(&self, model: &Model, call: &Call) -> bool {
        model.format == Format::New || !self.moved.precedes(call)
    }

    fn decide(
        &self,
        number: usize,
        mut worlds: Vec<World>,
        now: u64,
    ) -> Result<Vec<World>, Stop<'a>> {
        let call = self.log[number];
        let period = model::period(self.workload, now);
        let when = Span {
            earliest: now,
            latest: now,
        };
        worlds.retain(|world| world.model.horizon() > now);
        // A move that came too early is the `upgrade` checker's to report.
        if self.moved.may_be_made_by(call.answered_us) {
            worlds.retain(|world| self.may_decide(&world.model, call));
        }
        let mut explaining = Vec::new();
        for &World { ref model, spent } in &worlds {
            let results = model.decide(number, call, when, period).into_iter();
            let right = results.filter(|(model, due)| model.explains(call, due, now));
            explaining.extend(right.map(|(model, _)| World { model, spent }));
        }
        if !explaining.is_empty() {
            return Ok(explaining);
        }
        let simplest = worlds.iter().min_by_key(|world| world.spent.count_ones());
        let simplest = simplest.expect("every deadline can be passed");
        let mut message = "Nothing explains the last answer.".to_owned();
        if let Some((model, due)) = simplest.model.decide(number, call, when, period).first() {
            message += &format!(" The model gives {due:?}");
            for (name, limit) in self.workload.limits() {
                let (used, allowed) = model.level(*limit, period);
                message += &format!(", {name} {used}/{allowed}");
            }
            message += ".";
        }
        Err(Stop::Unexplained(
            "model",
            message,
            self.context(number, call),
        ))
    }

    fn explain_reads(&mut self, gap: usize, worlds: &[World]) -> Result<(), Stop<'a>> {
        let workload = self.workload;
        self.unexplained_reads.retain(|read| {
            let Answer::Usage {
                confirmed,
                reserved,
                reset_ms,
                ..
            } = read.call.answer
            else {
                unreachable!("only answered reads are kept");
            };
            let period = model::period(workload, reset_ms.unwrap_or(0).saturating_sub(1));
            let matches = |world: &World| world.model.usage(period) == (confirmed, reserved);
            gap < read.first_gap || !worlds.iter().any(matches)
        });
        let mut reads = self.unexplained_reads.iter();
        match reads.find(|read| read.last_gap.max(read.first_gap) <= gap) {
            Some(read) => {
                let message = "The usage was at no time during the last call what it read.";
                let context = self.context(gap, read.call);
                Err(Stop::Unexplained("read", message.into(), context))
            }
            None => Ok(()),
        }
    }

    /// The unknown calls, the decisions just before a gap, and then the call at fault.
    fn context(&self, gap: usize, call: &'a Call) -> Vec<&'a Call> {
        let unknown = self
            .unknown
            .iter()
            .filter(|it| it.sent_us <= call.answered_us);
        let decided = &self.log[gap.saturating_sub(CONTEXT_CALLS)..gap];
        let earlier = unknown.take(CONTEXT_CALLS).chain(decided);
        earlier.copied().chain([call]).collect()
    }
}
