mod overload;

use std::time::Duration;

use super::*;
use crate::consensus::proposal::queue::MAX_QUEUED_COMMANDS;
use crate::ledger::{Executed, Outcome, Place};

struct Bench {
    proposer: Proposer,
    start: Instant,
}

impl Bench {
    fn new() -> Bench {
        Bench {
            proposer: Proposer::new(Incarnation(1)),
            start: Instant::now(),
        }
    }

    fn at(&self, ms: u64) -> Instant {
        self.start + Duration::from_millis(ms)
    }

    fn try_push(&mut self, text: &str, deadline_ms: u64) -> Result<Receipt, Unavailable> {
        let command = Command::SetPolicy {
            text: text.to_owned().into(),
            force: false,
        };
        self.proposer
            .push(command, None, self.start, self.at(deadline_ms))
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
        self.settle_at(60_000, sequence, commands);
    }

    fn settle_at(&mut self, ms: u64, sequence: u64, commands: Option<u32>) {
        let decided = |offset| Executed {
            has_recalled: false,
            outcome: Outcome::Done,
            place: Place {
                index: sequence,
                offset,
                at: Time(0),
            },
        };
        let outcomes = commands.map(|commands| (0..commands).map(decided).collect());
        self.proposer
            .settle(Answer { sequence, outcomes }, self.at(ms));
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
    let expire: fn(&mut Bench) = |bench| bench.proposer.expire(bench.at(1000));
    for (end, cause) in [
        (expire, Unavailable::Overloaded),
        (|bench| bench.proposer.fail_all(), Unavailable::NoQuorum),
    ] {
        let mut bench = Bench::new();
        let mut sent = bench.push("a", 1000);
        bench.next(0, 0);
        let mut queued = bench.push("b", 1000);
        end(&mut bench);
        assert_eq!(reply(&mut sent), Some(Err(Unavailable::Unknown)));
        assert_eq!(reply(&mut queued), Some(Err(cause)));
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

#[test]
fn a_resend_is_told_from_a_new_proposal() {
    let mut bench = Bench::new();
    let _a = bench.push("a", 1000);
    assert!(!bench.proposer.has_pending_after(0));
    bench.next(0, 0);
    assert!(bench.proposer.has_pending_after(0));
    assert!(!bench.proposer.has_pending_after(1));
}
