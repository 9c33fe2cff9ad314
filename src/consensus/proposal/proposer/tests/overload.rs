//! Shedding, against a model of the log.

use super::*;
use crate::ledger::{
    Admitted, CounterId, Report, ReservationId, ResolvedRequest, Settlement, Spend, TableId, Tenant,
};

fn decision() -> Command {
    Command::Decide(ResolvedRequest::default())
}

fn account(number: u32) -> Option<Asker> {
    Some(Asker::of(Tenant(number.to_le_bytes())))
}

fn report_of(number: u64, admissions: usize) -> Command {
    let admitted = Admitted {
        tenant: Default::default(),
        counter: CounterId {
            table: TableId(1),
            key: ["a"].into_iter().collect(),
        },
        account: None,
        spend: Spend::default(),
    };
    Command::Report(Arc::new(Report {
        number,
        admitted: vec![admitted; admissions],
        ..Report::default()
    }))
}

/// A log that takes `entry_ms` for an entry and 0.2 ms more for each command: under 5 a millisecond.
struct Log {
    bench: Bench,
    entry_ms: u64,
    now_ms: u64,
    /// The proposal under way, its size, and when it is applied.
    committing: Option<(u64, usize, u64)>,
    receipts: Vec<Receipt>,
}

#[derive(Default)]
struct Seen {
    /// By account.
    shed: [usize; 2],
    applied: usize,
    longest_queue: usize,
}

impl Log {
    fn new() -> Log {
        Log {
            bench: Bench::new(),
            entry_ms: 10,
            now_ms: 0,
            committing: None,
            receipts: Vec::new(),
        }
    }

    /// Two accounts that do not share a lane.
    fn accounts(&self) -> [Option<Asker>; 2] {
        let lane = |asker| self.bench.proposer.queue.lane(asker);
        let other = (1..).map(account).find(|it| lane(*it) != lane(account(0)));
        [account(0), other.unwrap()]
    }

    /// Runs with each account asking this many times a millisecond.
    fn run(&mut self, for_ms: u64, rates: [usize; 2], has_leader: bool) -> Seen {
        let (mut seen, accounts) = (Seen::default(), self.accounts());
        for ms in self.now_ms..self.now_ms + for_ms {
            let (now, deadline) = (self.bench.at(ms), self.bench.at(ms + 60_000));
            if let Some((sequence, size, _)) = self.committing.take_if(|it| it.2 <= ms) {
                self.bench.settle_at(ms, sequence, Some(size as u32));
                seen.applied += size;
            }
            let proposer = &mut self.bench.proposer;
            if has_leader && self.committing.is_none() {
                self.committing = proposer.next_after(0, now, Time(ms)).map(|proposal| {
                    let size = proposal.commands.len();
                    (
                        proposal.sequence,
                        size,
                        ms + self.entry_ms + size as u64 / 5,
                    )
                });
            }
            for (account, asker) in accounts.into_iter().enumerate() {
                for _ in 0..rates[account] {
                    match proposer.push(decision(), asker, now, deadline) {
                        Ok(receipt) => self.receipts.push(receipt),
                        Err(_) => seen.shed[account] += 1,
                    }
                }
            }
            seen.longest_queue = seen.longest_queue.max(proposer.queue.len());
        }
        self.now_ms += for_ms;
        seen
    }
}

#[test]
fn what_piles_up_in_a_change_of_leader_is_not_shed() {
    for (gap_ms, rate) in [(800, 2), (700, 3), (400, 4), (900, 4)] {
        let mut log = Log::new();
        log.run(100, [rate, 0], true);
        for _ in 0..2 {
            assert_eq!(log.run(gap_ms, [rate, 0], false).shed, [0, 0]);
            assert_eq!(log.run(6000, [rate, 0], true).shed, [0, 0], "{rate}");
        }
    }
}

#[test]
fn a_slow_disk_sheds_a_flood_and_nothing_before_or_after_it() {
    for (entry_ms, rate) in [(110, 3), (150, 3), (300, 2)] {
        let mut log = Log {
            entry_ms,
            ..Log::new()
        };
        assert_eq!(log.run(5000, [rate, 0], true).shed, [0, 0], "{entry_ms}");
        assert!(log.run(4000, [12, 0], true).shed[0] > 0, "{entry_ms}");
        log.run(4000, [rate, 0], true);
        assert_eq!(log.run(3000, [rate, 0], true).shed, [0, 0], "{entry_ms}");
    }
}

#[test]
fn three_times_the_load_is_shed_from_the_flood_alone_until_it_ends() {
    let mut log = Log::new();
    log.run(2500, [14, 1], true);
    let seen = log.run(2000, [14, 1], true);
    assert_eq!(seen.shed[1], 0);
    assert!(seen.applied >= 2000 * 4, "{}", seen.applied);
    // A fifth of a second of work.
    assert!(seen.longest_queue < 1000, "{}", seen.longest_queue);
    assert!(log.bench.try_push("policy", 60_000).is_ok());

    log.run(1500, [1, 1], true);
    assert_eq!(log.run(800, [1, 1], false).shed, [0, 0]);
}

#[test]
fn a_flood_leaves_room_for_others_even_before_it_counts_as_an_overload() {
    let mut log = Log::new();
    let seen = log.run(500, [100, 1], false);
    assert!(seen.shed[0] > 0 && seen.shed[1] == 0);
    assert!(seen.longest_queue < MAX_QUEUED_COMMANDS);
}

#[test]
fn bursts_that_the_log_can_carry_do_not_keep_an_overload_going() {
    let mut log = Log::new();
    assert!(log.run(3000, [14, 0], true).shed[0] > 0);
    let shed = [(); 8].map(|()| {
        log.run(300, [0, 0], true);
        log.run(1, [1, 0], true);
        log.run(20, [0, 0], true);
        log.run(1, [350, 0], true).shed[0]
    });
    assert_eq!(shed[4..], [0; 4]);
}

#[test]
fn a_change_of_leader_does_not_pass_for_a_slow_disk() {
    let mut log = Log::new();
    log.run(100, [1, 0], true);
    log.run(100, [0, 0], true);
    let mut sequence = log.bench.proposer.last_sequence;
    let _receipts = [(); MAX_PENDING].map(|()| {
        let receipt = log.bench.push("a", 60_000);
        sequence = log.bench.next(sequence, 200).unwrap().0;
        receipt
    });
    log.run(320, [14, 0], false);
    for earlier in (0..MAX_PENDING as u64).rev() {
        log.bench.settle_at(520, sequence - earlier, Some(1));
    }
    log.run(3000, [14, 0], true);
    let longest = log.run(2000, [14, 0], true).longest_queue;
    assert!(longest < 1000, "{longest}");
}

#[test]
fn reports_go_ahead_of_a_flood_in_their_order() {
    let mut log = Log::new();
    log.run(300, [14, 0], false);
    let report = |number| report_of(number, 1);
    let (now, deadline) = (log.bench.at(300), log.bench.at(2000));
    let proposer = &mut log.bench.proposer;
    let _receipts = [1, 2].map(|it| proposer.push(report(it), None, now, deadline).unwrap());
    let proposal = proposer.next_after(0, now, Time(300)).unwrap();
    assert_eq!(proposal.commands[..2], [report(1), report(2)]);
}

#[test]
fn a_report_that_travels_alone_does_not_put_shedding_off() {
    let mut bench = Bench::new();
    let deadline = bench.at(9000);
    let mut receipts = Vec::new();
    let mut fill = |proposer: &mut Proposer, now| {
        let before = receipts.len();
        while let Ok(receipt) = proposer.push(decision(), account(1), now, deadline) {
            receipts.push(receipt);
        }
        receipts.len() - before
    };
    fill(&mut bench.proposer, bench.start);
    for ms in [300, 500, 850] {
        let now = bench.at(ms);
        fill(&mut bench.proposer, now);
        let report = (ms == 500).then(|| report_of(1, MAX_PROPOSAL_BYTES / 20));
        let receipt =
            report.map(|report| bench.proposer.push(report, None, now, deadline).unwrap());
        let proposal = bench.proposer.next_after(0, now, Time(ms)).unwrap();
        assert_eq!(proposal.commands.len() == 1, receipt.is_some());
        let size = proposal.commands.len() as u32;
        bench.settle_at(ms + 200, proposal.sequence, Some(size));
    }
    let now = bench.at(1050);
    assert_eq!(fill(&mut bench.proposer, now), 0);
}

#[test]
fn a_neighbours_burst_takes_turns_with_a_flood() {
    let mut log = Log::new();
    log.run(1, [10_000, 0], false);
    log.run(1, [0, 300], false);
    let quiet = log.receipts.split_off(10_000);
    let queue = &mut log.bench.proposer.queue;
    let order = std::iter::from_fn(|| queue.pop_if(log.bench.start, |_| true));
    let lanes = Vec::from_iter(order.map(|it| it.caller.lane));
    let last = lanes.iter().rposition(|it| *it != lanes[0]).unwrap();
    assert_eq!((quiet.len(), lanes.len()), (300, 10_300));
    // The flood's first fill one proposal.
    assert!(last < 2 * MAX_PROPOSAL_COMMANDS + 2 * 300, "{last}");
}

#[test]
fn one_accounts_settlements_leave_room_for_others() {
    let (mut log, id) = (Log::new(), ReservationId(1, 1));
    let (now, deadline) = (log.bench.start, log.bench.at(9000));
    let (settler, queue) = (Some(Asker::settling(Some(id))), &log.bench.proposer.queue);
    let other = (0..)
        .map(account)
        .find(|it| queue.lane(*it) != queue.lane(settler));
    let release = Command::Settle(id, Settlement::Release { strike: false });
    let proposer = &mut log.bench.proposer;
    while let Ok(receipt) = proposer.push(release.clone(), settler, now, deadline) {
        log.receipts.push(receipt);
    }
    assert!(log.receipts.len() <= MAX_QUEUED_COMMANDS / 4 * 3);
    assert!(
        proposer
            .push(decision(), other.unwrap(), now, deadline)
            .is_ok()
    );
    assert!(log.bench.try_push("policy", 9000).is_ok());
}

#[test]
fn refusals_keep_to_their_pace_and_the_rest_of_a_flood_waits() {
    let mut log = Log::new();
    log.bench.proposer.run_on(1);
    log.run(2000, [14, 1], true);
    let shed = log.run(500, [24, 1], true).shed;
    assert!((3500..=4500).contains(&shed[0]) && shed[1] == 0, "{shed:?}");
}

/// Runs while the queue for the CPU says every 10 ms whether it is shedding. Gives the longest queue,
/// how many were shed, and whether the log last said that it is overloaded.
fn beside_the_cpu(log: &mut Log, for_ms: u64, rate: usize, sheds: bool) -> (usize, usize, bool) {
    (0..for_ms / 10).fold((0, 0, false), |(longest, shed, _), _| {
        let (behind, shed_at) = (None, sheds.then(|| log.bench.at(log.now_ms)));
        let overloaded_at = log.bench.proposer.share_strain(Strain { behind, shed_at });
        let seen = log.run(10, [rate, 0], true);
        let longest = longest.max(seen.longest_queue);
        (longest, shed + seen.shed[0], overloaded_at.is_some())
    })
}

#[test]
fn a_flood_that_was_shed_for_want_of_a_core_is_given_no_time_to_pile_up() {
    let [expected, unexpected] = [true, false].map(|sheds| {
        let mut log = Log::new();
        log.run(1000, [1, 0], true);
        let (longest, _, is_overloaded) = beside_the_cpu(&mut log, 2000, 14, sheds);
        assert!(is_overloaded);
        assert!(!beside_the_cpu(&mut log, 3000, 1, sheds).2);
        longest
    });
    assert!(2 * expected < unexpected, "{expected}, {unexpected}");
}

#[test]
fn a_flood_of_local_checks_sheds_nothing_from_a_log_that_keeps_up() {
    let mut log = Log::new();
    log.run(1000, [1, 0], true);
    let (_, shed, is_overloaded) = beside_the_cpu(&mut log, 3000, 4, true);
    assert_eq!((shed, is_overloaded), (0, false));
}
