//! The bookkeeping that gets each of this node's commands applied at most once. It does no I/O and
//! reads no clock.
//!
//! Commands wait in a queue, and leave it in numbered proposals that may be sent any number of
//! times. A command joins a second proposal only once the ledger has shown that its first will
//! never be applied. So one that is in the queue is surely not applied, and any other may be.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::oneshot;

use super::Unavailable;
use crate::ledger::{Answer, Command, Decided, ProcessId, Proposal, Time};

/// With few under way, the queue fills while they commit, and proposals grow with the load.
const MAX_PENDING: usize = 2;
const MAX_PROPOSAL_COMMANDS: usize = 2048;
/// A heavier command travels alone.
const MAX_PROPOSAL_BYTES: usize = 256 << 10;
const MAX_QUEUED_COMMANDS: usize = 32_768;
const MAX_QUEUED_BYTES: usize = 32 << 20;
/// Leaves room for the rest of a frame or a log entry.
const MAX_COMMAND_BYTES: usize = crate::ledger::codec::MAX_BYTES / 2;

type Reply = Result<Decided, Unavailable>;
pub type Receipt = oneshot::Receiver<Reply>;

struct Caller {
    deadline: Instant,
    /// `None` once the caller has been answered.
    reply: Option<oneshot::Sender<Reply>>,
}

impl Caller {
    fn answer(&mut self, reply: Reply) {
        if let Some(sender) = self.reply.take() {
            sender.send(reply).ok();
        }
    }

    /// Says whether the caller still waits. If it is too late for that, it is told `why`.
    fn waits(&mut self, now: Instant, why: Unavailable) -> bool {
        if self.deadline <= now {
            self.answer(Err(why));
        }
        self.reply.as_ref().is_some_and(|reply| !reply.is_closed())
    }
}

struct Queued {
    command: Command,
    weight: usize,
    caller: Caller,
}

struct Pending {
    proposal: Arc<Proposal>,
    /// One for each command.
    callers: Vec<Caller>,
}

pub struct Proposer {
    process: ProcessId,
    queue: VecDeque<Queued>,
    queued_bytes: usize,
    /// In order of sequence.
    pending: VecDeque<Pending>,
    last_sequence: u64,
    last_deadline: Time,
}

impl Proposer {
    pub fn new(process: ProcessId) -> Proposer {
        Proposer {
            process,
            queue: VecDeque::new(),
            queued_bytes: 0,
            pending: VecDeque::new(),
            last_sequence: 0,
            last_deadline: Time(0),
        }
    }

    pub fn push(&mut self, command: Command, deadline: Instant) -> Result<Receipt, Unavailable> {
        let weight = command.weight();
        if self.queue.len() >= MAX_QUEUED_COMMANDS
            || self.queued_bytes + weight > MAX_QUEUED_BYTES
            || weight > MAX_COMMAND_BYTES
        {
            return Err(Unavailable::Overloaded);
        }
        let (reply, receipt) = oneshot::channel();
        let reply = Some(reply);
        self.queued_bytes += weight;
        self.queue.push_back(Queued {
            command,
            weight,
            caller: Caller { deadline, reply },
        });
        Ok(receipt)
    }

    pub fn can_propose(&self) -> bool {
        !self.queue.is_empty() && self.pending.len() < MAX_PENDING
    }

    /// The first pending proposal after `sequence`, or else a new one. `time` is cluster time `now`.
    pub fn next_after(&mut self, sequence: u64, now: Instant, time: Time) -> Option<Arc<Proposal>> {
        let mut pending = self.pending.iter().map(|pending| &pending.proposal);
        match pending.find(|proposal| proposal.sequence > sequence) {
            Some(proposal) => Some(proposal.clone()),
            None if self.can_propose() => self.propose(now, time),
            None => None,
        }
    }

    fn propose(&mut self, now: Instant, time: Time) -> Option<Arc<Proposal>> {
        let size = self.queue.len().min(MAX_PROPOSAL_COMMANDS);
        let (mut commands, mut callers) = (Vec::with_capacity(size), Vec::with_capacity(size));
        let mut bytes = 0;
        while commands.len() < size
            && let Some(mut queued) = self
                .queue
                .pop_front_if(|next| bytes == 0 || bytes + next.weight <= MAX_PROPOSAL_BYTES)
        {
            self.queued_bytes -= queued.weight;
            if queued.caller.waits(now, Unavailable::NoQuorum) {
                bytes += queued.weight;
                commands.push(queued.command);
                callers.push(queued.caller);
            }
        }
        let patience = callers.iter().map(|caller| caller.deadline - now).max()?;
        self.last_sequence += 1;
        self.last_deadline = time
            .plus(patience.as_millis() as u64)
            .max(self.last_deadline);
        let proposal = Arc::new(Proposal {
            process: self.process,
            sequence: self.last_sequence,
            deadline: self.last_deadline,
            commands,
        });
        self.pending.push_back(Pending {
            proposal: proposal.clone(),
            callers,
        });
        Some(proposal)
    }

    /// Takes an answer from this node's own apply. They must come in the order of the log.
    pub fn settle(&mut self, mut answer: Answer) {
        let mut passed_over = Vec::new();
        while let Some(mut pending) = self
            .pending
            .pop_front_if(|pending| pending.proposal.sequence <= answer.sequence)
        {
            let is_answered = pending.proposal.sequence == answer.sequence;
            match answer.outcomes.take_if(|_| is_answered) {
                Some(outcomes) => {
                    let answers = pending.callers.iter_mut().zip(outcomes);
                    answers.for_each(|(caller, decided)| caller.answer(Ok(decided)));
                }
                None => passed_over.push(pending),
            }
        }
        for Pending { proposal, callers } in passed_over.into_iter().rev() {
            let commands = Arc::unwrap_or_clone(proposal).commands;
            for (command, caller) in commands.into_iter().zip(callers).rev() {
                let weight = command.weight();
                self.queued_bytes += weight;
                self.queue.push_front(Queued {
                    command,
                    weight,
                    caller,
                });
            }
        }
    }

    /// Answers the callers whose time is up, and forgets what nobody waits for.
    pub fn expire(&mut self, now: Instant) {
        self.queue
            .retain_mut(|queued| queued.caller.waits(now, Unavailable::NoQuorum));
        self.queued_bytes = self.queue.iter().map(|queued| queued.weight).sum();
        self.pending.retain_mut(|pending| {
            let callers = pending.callers.iter_mut();
            callers.fold(false, |any, caller| {
                caller.waits(now, Unavailable::Unknown) | any
            })
        });
    }

    /// Gives up on the proposals under way, whose answers may have been skipped.
    pub fn fail_pending(&mut self) {
        for mut caller in self.pending.drain(..).flat_map(|pending| pending.callers) {
            caller.answer(Err(Unavailable::Unknown));
        }
    }

    pub fn fail_all(&mut self) {
        self.fail_pending();
        self.queued_bytes = 0;
        for mut queued in self.queue.drain(..) {
            queued.caller.answer(Err(Unavailable::NoQuorum));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::ledger::{Outcome, Place};

    struct Bench {
        proposer: Proposer,
        start: Instant,
    }

    impl Bench {
        fn new() -> Bench {
            Bench {
                proposer: Proposer::new(ProcessId(1)),
                start: Instant::now(),
            }
        }

        fn at(&self, ms: u64) -> Instant {
            self.start + Duration::from_millis(ms)
        }

        fn try_push(&mut self, text: &str, deadline_ms: u64) -> Result<Receipt, Unavailable> {
            let command = Command::SetPolicy {
                text: text.into(),
                force: false,
            };
            self.proposer.push(command, self.at(deadline_ms))
        }

        fn push(&mut self, text: &str, deadline_ms: u64) -> Receipt {
            self.try_push(text, deadline_ms).unwrap()
        }

        /// The sequence of the proposal to send after `sequence`, and its commands' texts.
        fn next(&mut self, sequence: u64, ms: u64) -> Option<(u64, String)> {
            let proposal = self.proposer.next_after(sequence, self.at(ms), Time(ms))?;
            let texts = proposal.commands.iter().map(|command| match command {
                Command::SetPolicy { text, .. } => text.as_str(),
                other => panic!("{other:?} was never pushed"),
            });
            Some((proposal.sequence, texts.collect()))
        }

        fn settle(&mut self, sequence: u64, commands: Option<u32>) {
            let decided = |offset| Decided {
                outcome: Outcome::Done,
                place: Place {
                    index: sequence,
                    offset,
                    at: Time(0),
                },
            };
            let outcomes = commands.map(|commands| (0..commands).map(decided).collect());
            self.proposer.settle(Answer { sequence, outcomes });
        }
    }

    fn reply(receipt: &mut Receipt) -> Option<Result<(u64, u32), Unavailable>> {
        let reply = receipt.try_recv().ok()?;
        Some(reply.map(|decided| (decided.place.index, decided.place.offset)))
    }

    #[test]
    fn commands_gather_behind_two_proposals_and_each_caller_gets_its_own_outcome() {
        let mut bench = Bench::new();
        let mut a = bench.push("a", 1000);
        assert_eq!(bench.next(0, 0), Some((1, "a".into())));
        let _b = bench.push("b", 1000);
        assert_eq!(bench.next(1, 0), Some((2, "b".into())));
        let (mut c, mut d) = (bench.push("c", 1000), bench.push("d", 1000));
        assert_eq!(bench.next(2, 0), None);
        bench.settle(1, Some(1));
        assert_eq!(bench.next(2, 0), Some((3, "cd".into())));
        bench.settle(2, Some(1));
        bench.settle(3, Some(2));
        let replies = [&mut a, &mut c, &mut d].map(reply);
        assert_eq!(
            replies,
            [(1, 0), (3, 0), (3, 1)].map(|place| Some(Ok(place)))
        );
    }

    #[test]
    fn a_resend_is_the_same_proposal_and_its_second_answer_changes_nothing() {
        let mut bench = Bench::new();
        let mut a = bench.push("a", 1000);
        bench.next(0, 0);
        let mut b = bench.push("b", 1000);
        assert_eq!(bench.next(0, 500), Some((1, "a".into())));
        assert_eq!(bench.next(1, 500), Some((2, "b".into())));
        bench.settle(1, Some(1));
        bench.settle(1, None);
        assert_eq!((reply(&mut a), reply(&mut b)), (Some(Ok((1, 0))), None));
        assert_eq!(bench.next(2, 500), None);
    }

    #[test]
    fn a_proposal_that_was_overtaken_or_late_goes_again_in_order() {
        let mut bench = Bench::new();
        let mut a = bench.push("a", 1000);
        bench.next(0, 0);
        let _b = bench.push("b", 1000);
        bench.next(1, 0);
        let _c = bench.push("c", 1000);
        bench.settle(2, None);
        assert_eq!(bench.next(2, 0), Some((3, "abc".into())));
        let mut d = bench.push("d", 1000);
        bench.next(3, 0);
        bench.settle(4, Some(1));
        assert_eq!((reply(&mut a), reply(&mut d)), (None, Some(Ok((4, 0)))));
        assert_eq!(bench.next(4, 0), Some((5, "abc".into())));
    }

    #[test]
    fn a_caller_who_was_told_unknown_is_not_proposed_again() {
        let mut bench = Bench::new();
        let (mut a, _b) = (bench.push("a", 100), bench.push("b", 1000));
        bench.next(0, 0);
        bench.proposer.expire(bench.at(100));
        assert_eq!(reply(&mut a), Some(Err(Unavailable::Unknown)));
        bench.settle(1, None);
        assert_eq!(bench.next(1, 100), Some((2, "b".into())));
    }

    #[test]
    fn only_what_was_never_sent_is_surely_not_applied() {
        let ends: [fn(&mut Bench); 2] = [
            |bench| bench.proposer.expire(bench.at(1000)),
            |bench| bench.proposer.fail_all(),
        ];
        for end in ends {
            let mut bench = Bench::new();
            let mut sent = bench.push("a", 1000);
            bench.next(0, 0);
            let mut queued = bench.push("b", 1000);
            end(&mut bench);
            assert_eq!(reply(&mut sent), Some(Err(Unavailable::Unknown)));
            assert_eq!(reply(&mut queued), Some(Err(Unavailable::NoQuorum)));
            assert_eq!(bench.next(0, 1000), None);
        }
    }

    #[test]
    fn a_snapshot_ends_what_was_sent_and_spares_the_queue() {
        let mut bench = Bench::new();
        let mut sent = bench.push("a", 1000);
        bench.next(0, 0);
        let _queued = bench.push("b", 1000);
        bench.proposer.fail_pending();
        assert_eq!(reply(&mut sent), Some(Err(Unavailable::Unknown)));
        assert_eq!(bench.next(0, 0), Some((2, "b".into())));
    }

    #[test]
    fn a_caller_who_hung_up_before_the_send_is_left_out() {
        let mut bench = Bench::new();
        drop(bench.push("a", 1000));
        let _b = bench.push("b", 1000);
        assert_eq!(bench.next(0, 0), Some((1, "b".into())));
    }

    #[test]
    fn deadlines_never_fall() {
        let mut bench = Bench::new();
        let mut receipts = Vec::new();
        for (sequence, deadline_ms) in [(0, 1500), (1, 200)] {
            receipts.push(bench.push("a", deadline_ms));
            let proposal = bench
                .proposer
                .next_after(sequence, bench.at(100), Time(5100));
            assert_eq!(proposal.unwrap().deadline, Time(6500));
        }
    }

    #[test]
    fn the_queue_is_bounded_in_count_and_bytes_and_a_heavy_command_travels_alone() {
        let mut bench = Bench::new();
        let light: Vec<_> = std::iter::from_fn(|| bench.try_push("", 1000).ok()).collect();
        assert_eq!(light.len(), MAX_QUEUED_COMMANDS);
        bench.proposer.fail_all();

        let policy = "p".repeat(4 << 20);
        let _first = bench.push("a", 1000);
        let heavy: Vec<_> = std::iter::from_fn(|| bench.try_push(&policy, 1000).ok()).collect();
        assert_eq!(heavy.len(), 7);
        assert_eq!(bench.next(0, 0), Some((1, "a".into())));
        assert_eq!(bench.next(1, 0).unwrap().1.len(), policy.len());
    }
}
