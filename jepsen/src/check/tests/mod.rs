//! Small histories, each once as a right cluster would give it and once with one thing wrong.

mod books;
mod confirms;
mod credits;
mod porcupine;
mod rates;
mod webhooks;

use super::*;
use crate::fault::Fault;
use crate::history::{Digest, Handle, Injection, Level, Place, Probe, Stall, Wedge};
use crate::workload::MIDNIGHT_MS;

/// Midnight comes 5 s in.
const CLOCK_MS: u64 = MIDNIGHT_MS - 5000;
const CLEAN: [&str; 0] = [];

/// One subject on three healthy nodes. Each call takes 1 ms and is next in the log.
struct Script {
    history: History,
    workload: Workload,
    now_ms: u64,
}

fn check_of(cost: u64) -> Request {
    Request::Check { cost, key: None }
}

fn reserve(cost: u64, ttl_ms: u64) -> Request {
    Request::Reserve {
        cost,
        key: None,
        ttl_ms,
    }
}

fn confirm(id: &str, units: Option<u64>) -> Request {
    Request::Confirm {
        id: id.into(),
        units,
    }
}

fn settled(state: &str, units: u64) -> Answer {
    Answer::Settled {
        state: state.into(),
        units,
    }
}

impl Script {
    fn new(workload: Workload) -> Script {
        let mut history = History::default();
        (history.start.nodes, history.start.clock_ms) = (3, CLOCK_MS);
        (history.end.load_ended_us, history.end.at_us) = (20_000_000, 30_000_000);
        let digest = Digest {
            digest: "same".into(),
            applied_index: 9,
        };
        history.end.digests = vec![Some(digest); 3];
        for tick in 0..300 {
            let probe = |node| Probe {
                node,
                at_us: tick * 100_000,
                term: 1,
                format: Some(2),
            };
            history.probes.extend((0..3).map(probe));
        }
        Script {
            history,
            workload,
            now_ms: 10,
        }
    }

    fn call(&mut self, request: Request, answer: Answer, used: &[u64]) -> &mut Call {
        let level = |(&(name, limit), &used): (&(&str, Limit), &u64)| Level {
            name: name.into(),
            limit: match limit {
                Limit::Prepaid | Limit::Capped => workload::ALLOWANCE,
                _ if limit.is_rate() && !matches!(limit, Limit::Window { .. }) => 0,
                _ => model::Model::new(formats::Format::New).level(limit, 0).1,
            },
            would_refuse: false,
            used,
            reset_ms: Some(CLOCK_MS + 1010),
        };
        let (index, at_ms) = (self.history.calls.len() as u64, CLOCK_MS + self.now_ms);
        self.history.calls.push(Call {
            node: 0,
            sent_us: self.now_ms * 1000,
            answered_us: self.now_ms * 1000 + 1000,
            workload: self.workload,
            subject: 0,
            request,
            answer,
            place: Some(Place {
                index,
                offset: 0,
                at_ms,
            }),
            limits: self.workload.limits().iter().zip(used).map(level).collect(),
            delay_ms: None,
            uncharged: None,
        });
        self.now_ms += 2;
        self.history.calls.last_mut().unwrap()
    }

    /// A reservation's id is `r` and the number of its call.
    fn admit(&mut self, request: Request, used: &[u64]) -> &mut Call {
        let (cost, reservation) = match request {
            Request::Check { cost, .. } | Request::Record { cost, .. } => (cost, None),
            Request::Reserve { cost, ttl_ms, .. } => {
                let id = format!("r{}", self.history.calls.len()).into();
                let expires_ms = CLOCK_MS + self.now_ms + ttl_ms;
                (cost, Some(Handle { id, expires_ms }))
            }
            _ => unreachable!(),
        };
        self.call(
            request,
            Answer::Admitted {
                cost,
                reservation,
                replayed: None,
            },
            used,
        )
    }

    fn refuse(&mut self, request: Request, limit: usize, used: &[u64]) -> &mut Call {
        let by = self.workload.limits()[limit].0.into();
        self.call(request, Answer::Refused { by }, used)
    }

    fn unplaced(&mut self, request: Request, answer: Answer) -> &mut Call {
        let call = self.call(request, answer, &[]);
        call.place = None;
        call
    }

    fn lose(&mut self, request: Request) -> &mut Call {
        self.unplaced(request, Answer::Unknown("timeout".into()))
    }

    fn turn_away(&mut self, node: usize) -> &mut Call {
        let call = self.unplaced(check_of(5), Answer::NotApplied("no_quorum".into()));
        call.node = node;
        call
    }

    /// The first node answers no probe in between.
    fn silence(&mut self, from_ms: u64, to_ms: u64) {
        let span = from_ms * 1000..to_ms * 1000;
        (self.history.probes).retain(|it| it.node != 0 || !span.contains(&it.at_us));
    }

    fn read(&mut self, request: Request, confirmed: u64, reserved: u64) -> &mut Call {
        self.unplaced(
            request,
            Answer::Usage {
                confirmed,
                reserved,
                reset_ms: None,
                earlier: 0,
            },
        )
    }

    /// Aims at the first node.
    fn fault(&mut self, fault: Fault, from_ms: u64, to_ms: u64) -> &mut Injection {
        self.history.injections.push(Injection {
            fault,
            nodes: vec![0],
            cut_off: Vec::from_iter((fault == Fault::IsolateLeader).then_some(0)),
            took_effect: true,
            began_us: from_ms * 1000,
            active_us: from_ms * 1000,
            healing_us: to_ms * 1000,
            healed_us: to_ms * 1000,
        });
        self.history.injections.last_mut().unwrap()
    }

    fn serve_everywhere(&mut self, at_ms: u64) {
        self.now_ms = at_ms;
        for node in 0..3 {
            let call = self.admit(check_of(1), &[0]);
            (call.workload, call.subject, call.node) = (Workload::Slots, 99, node);
            (call.limits[0].name, call.limits[0].limit) = ("slots".into(), 3);
        }
    }

    /// Starts on the last release. The last old node goes at the first time, and the probes show
    /// the new format from the second.
    fn upgrade(&mut self, times_ms: Option<(u64, u64)>) {
        self.history.start.faults.push(Fault::Upgrade);
        self.history.upgraded_us = times_ms.map(|times| times.0 * 1000);
        for probe in &mut self.history.probes {
            let has_moved = times_ms.is_some_and(|times| probe.at_us >= times.1 * 1000);
            probe.format = Some(if has_moved { 2 } else { 1 });
        }
    }

    fn stall(&mut self, from_ms: u64, to_ms: u64) {
        let (from_us, to_us) = (from_ms * 1000, to_ms * 1000);
        self.history.stalls.push(Stall { from_us, to_us });
    }
}

/// The checkers that object to a script, apart from the second opinion, which must never be alone.
fn objections(workload: Workload, write: impl FnOnce(&mut Script)) -> Vec<&'static str> {
    let mut checkers = all_objections(workload, write);
    assert_ne!(checkers, ["porcupine"]);
    checkers.retain(|checker| *checker != "porcupine");
    checkers
}

fn all_objections(workload: Workload, write: impl FnOnce(&mut Script)) -> Vec<&'static str> {
    let mut script = Script::new(workload);
    write(&mut script);
    script.history.calls.sort_by_key(|call| call.sent_us);
    let violations = check(&script.history).violations;
    let mut checkers: Vec<_> = violations.iter().map(|it| it.checker).collect();
    checkers.dedup();
    checkers
}

#[test]
fn a_check_is_charged_once() {
    let second_reads = |used| {
        objections(Workload::Quota, |script| {
            script.admit(check_of(5), &[5]);
            script.admit(check_of(5), &[used]);
        })
    };
    assert_eq!(second_reads(10), CLEAN);
    assert_eq!(second_reads(15), ["model"]);
    assert_eq!(second_reads(5), ["model"]);
}

#[test]
fn an_unknown_call_takes_effect_once_at_most_and_at_any_later_time() {
    let reads = |used: [u64; 3]| {
        objections(Workload::Quota, |script| {
            script.admit(check_of(1), &[used[0]]);
            script.lose(check_of(5));
            script.admit(check_of(1), &[used[1]]);
            script.now_ms = 15_000;
            script.admit(check_of(1), &[used[2]]);
        })
    };
    for right in [[1, 2, 3], [1, 7, 8], [1, 2, 8]] {
        assert_eq!(reads(right), CLEAN);
    }
    for wrong in [[6, 7, 8], [1, 7, 13], [1, 7, 3], [1, 4, 5]] {
        assert_eq!(reads(wrong), ["model"]);
    }
}

#[test]
fn a_call_that_was_not_applied_spends_nothing() {
    let found = objections(Workload::Quota, |script| {
        script.stall(0, 5);
        script.turn_away(0);
        script.admit(check_of(1), &[6]);
    });
    assert_eq!(found, ["model"]);
}

#[test]
fn an_unknown_reserve_holds_its_units_no_longer_than_its_ttl() {
    let later_reads = |used| {
        objections(Workload::Quota, |script| {
            script.lose(reserve(5, 100));
            script.admit(check_of(1), &[6]);
            script.now_ms = 500;
            script.admit(check_of(1), &[used]);
        })
    };
    assert_eq!(later_reads(2), CLEAN);
    assert_eq!(later_reads(7), ["model"]);
}

#[test]
fn a_quota_admits_just_what_fits() {
    let after = |spent, admit| {
        objections(Workload::Quota, |script| {
            script.admit(check_of(spent), &[spent]);
            match admit {
                true => script.admit(check_of(2), &[spent + 2]),
                false => script.refuse(check_of(2), 0, &[spent]),
            };
        })
    };
    assert_eq!([after(98, true), after(99, false)], [CLEAN; 2]);
    assert_eq!([after(99, true), after(98, false)], [["model"]; 2]);
}

#[test]
fn a_reservation_expires_on_time_unless_extended() {
    let confirm_at = |time_ms, extend, answer| {
        objections(Workload::Quota, |script| {
            script.upgrade(None);
            script.admit(reserve(5, 100), &[5]);
            if extend {
                let request = Request::Extend {
                    id: "r0".into(),
                    ttl_ms: 200,
                };
                script.call(request, settled("open", 5), &[]);
            }
            script.now_ms = time_ms;
            script.call(confirm("r0", Some(3)), answer, &[]);
        })
    };
    let expired = || Answer::Rejected("expired".into());
    assert_eq!(confirm_at(109, false, settled("confirmed", 3)), CLEAN);
    assert_eq!(confirm_at(110, false, expired()), CLEAN);
    assert_eq!(confirm_at(110, true, settled("confirmed", 3)), CLEAN);
    assert_eq!(confirm_at(110, false, settled("confirmed", 3)), ["model"]);
    assert_eq!(confirm_at(109, false, expired()), ["model"]);
}

#[test]
fn a_refusal_by_one_limit_spends_nothing_in_another() {
    let window_reads = |count| {
        objections(Workload::Several, |script| {
            script.admit(check_of(69), &[1, 0, 69]);
            script.refuse(check_of(2), 2, &[1, 0, 69]);
            script.admit(check_of(1), &[count, 0, 70]);
        })
    };
    assert_eq!(window_reads(2), CLEAN);
    assert_eq!(window_reads(3), ["model", "under"]);
}

#[test]
fn slots_are_taken_until_they_expire() {
    let fourth_at = |time_ms, used| {
        objections(Workload::Slots, |script| {
            for taken in 1..=3 {
                script.admit(reserve(1, 100), &[taken]);
            }
            script.now_ms = time_ms;
            script.admit(reserve(1, 100), &[used]);
        })
    };
    assert_eq!(fourth_at(110, 3), CLEAN);
    assert_eq!(fourth_at(100, 3), ["model"]);
}

#[test]
fn the_third_failure_locks() {
    let admitted_at = |time_ms| {
        objections(Workload::Lockout, |script| {
            for strikes in 1..=3 {
                script.admit(reserve(1, 10), &[strikes]);
            }
            script.now_ms = 24;
            script.refuse(reserve(1, 10), 0, &[3]);
            script.now_ms = time_ms;
            script.admit(reserve(1, 10), &[1]);
        })
    };
    assert_eq!(admitted_at(24 + workload::LOCK_MS), CLEAN);
    assert_eq!(admitted_at(23 + workload::LOCK_MS), ["model"]);
}

#[test]
fn an_expiry_fails_when_it_is_due_and_not_when_it_is_noticed() {
    let after_the_strike = |used| {
        objections(Workload::Lockout, |script| {
            script.admit(reserve(1, 10), &[1]);
            script.now_ms = 20 + workload::STRIKE_MS;
            script.admit(reserve(1, 10), &[used]);
        })
    };
    assert_eq!(after_the_strike(1), CLEAN);
    assert_eq!(after_the_strike(2), ["model"]);
}

#[test]
fn a_repeat_is_replayed_and_not_charged() {
    let repeat = |lost, state: Option<&str>, used| {
        objections(Workload::Retries, |script| {
            let request = Request::Check {
                cost: 4,
                key: Some(1),
            };
            match lost {
                true => script.lose(request.clone()),
                false => script.admit(request.clone(), &[4]),
            };
            let replayed = state.map(String::from);
            script.call(
                request,
                Answer::Admitted {
                    cost: 4,
                    reservation: None,
                    replayed,
                },
                &[used],
            );
        })
    };
    assert_eq!(repeat(false, Some("confirmed"), 4), CLEAN);
    assert_eq!(repeat(true, Some("confirmed"), 4), CLEAN);
    assert_eq!(repeat(true, None, 4), CLEAN);
    assert_eq!(repeat(true, None, 8), ["model"]);
    assert_eq!(repeat(false, None, 8), ["model"]);
}

#[test]
fn units_count_in_the_period_of_their_reserve() {
    let new_day_reads = |used| {
        objections(Workload::Period, |script| {
            script.now_ms = 4990;
            script.admit(reserve(5, 100), &[5]);
            script.now_ms = 5000;
            script.call(confirm("r0", None), settled("confirmed", 5), &[]);
            script.admit(check_of(1), &[used]);
        })
    };
    assert_eq!(new_day_reads(1), CLEAN);
    assert_eq!(new_day_reads(6), ["model"]);
}

#[test]
fn a_quota_follows_seats_and_policy_at_once() {
    let limit_reads = |limit| {
        objections(Workload::Changes, |script| {
            script
                .call(Request::Policy(55), Answer::Changed, &[])
                .subject = 7;
            script.call(Request::Seats(2), Answer::Changed, &[]);
            script.admit(check_of(1), &[1]).limits[0].limit = limit;
        })
    };
    assert_eq!(limit_reads(110), CLEAN);
    assert_eq!([limit_reads(80), limit_reads(55)], [["model"]; 2]);
}

#[test]
fn a_read_sees_all_that_was_answered_before_it() {
    let read = |sent_ms: u64, confirmed| {
        objections(Workload::Quota, |script| {
            script.admit(check_of(5), &[5]);
            script.admit(check_of(5), &[10]);
            script.read(Request::Usage, confirmed, 0).sent_us = sent_ms * 1000;
            script.admit(check_of(5), &[15]);
        })
    };
    assert_eq!([read(14, 10), read(12, 5), read(12, 10)], [CLEAN; 3]);
    assert_eq!([read(14, 5), read(14, 15), read(12, 7)], [["read"]; 3]);
}

#[test]
fn units_are_conserved() {
    let ends_with = |confirmed, reserved| {
        objections(Workload::Quota, |script| {
            script.admit(reserve(5, 100), &[5]);
            script.call(confirm("r0", Some(3)), settled("confirmed", 3), &[]);
            script.lose(check_of(4));
            script.now_ms = 26_000;
            script.read(Request::FinalUsage, confirmed, reserved);
        })
    };
    assert_eq!([ends_with(3, 0), ends_with(7, 0)], [CLEAN; 2]);
    for (confirmed, reserved) in [(2, 0), (8, 0), (3, 5)] {
        assert_eq!(ends_with(confirmed, reserved), ["read", "conservation"]);
    }
}

#[test]
fn the_log_agrees_with_real_time() {
    let second = |index, sent_us| {
        objections(Workload::Slots, |script| {
            script
                .admit(check_of(1), &[0])
                .place
                .as_mut()
                .unwrap()
                .index = 5;
            let call = script.admit(check_of(1), &[0]);
            call.sent_us = sent_us;
            call.place = Some(Place {
                index,
                offset: 0,
                at_ms: CLOCK_MS + 10,
            });
        })
    };
    assert_eq!([second(6, 12_000), second(4, 10_500)], [CLEAN; 2]);
    assert_eq!([second(4, 12_000), second(5, 10_500)], [["order"]; 2]);
}

#[test]
fn cluster_time_follows_the_right_clocks_and_never_goes_back() {
    let second_at = |time_ms, fault| {
        objections(Workload::Slots, |script| {
            script.fault(fault, 1, 2);
            script.admit(check_of(1), &[0]);
            script
                .admit(check_of(1), &[0])
                .place
                .as_mut()
                .unwrap()
                .at_ms = CLOCK_MS + time_ms;
            script.serve_everywhere(4000);
            script.history.calls[2..]
                .iter_mut()
                .for_each(|call| call.place.as_mut().unwrap().at_ms += 100);
        })
    };
    assert_eq!(second_at(500, Fault::Clock), CLEAN);
    assert_eq!(second_at(3000, Fault::ClockAll), CLEAN);
    assert_eq!(second_at(3000, Fault::Clock), ["clock"]);
    assert_eq!(second_at(9, Fault::ClockAll), ["clock"]);
}

fn admit_locally(script: &mut Script, count: usize) {
    for number in 0..count {
        let call = script.admit(check_of(1), &[1]);
        (call.node, call.place) = (number % 3, None);
    }
}

#[test]
fn no_window_is_over() {
    let admits = |count, last_end_ms: u64| {
        objections(Workload::Burst, |script| {
            admit_locally(script, count);
            script.now_ms = script.now_ms.max((last_end_ms - 1000).min(1010));
            script.admit(check_of(1), &[1]).limits[0].reset_ms = Some(CLOCK_MS + last_end_ms);
        })
    };
    assert_eq!([admits(44, 1010), admits(45, 2010)], [CLEAN; 2]);
    assert_eq!(
        [admits(45, 1010), admits(45, 1011), admits(45, 9000)],
        [["over"]; 3]
    );
}

#[test]
fn an_admission_counts_in_the_window_that_it_was_made_in() {
    let admits = |at_ms, end_ms| {
        objections(Workload::Cold, |script| {
            script.now_ms = 1010;
            for used in 1..=5 {
                script.admit(check_of(1), &[used]).limits[0].reset_ms = Some(CLOCK_MS + 2010);
            }
            script.refuse(check_of(1), 0, &[5]).limits[0].reset_ms = Some(CLOCK_MS + 2010);
            script.now_ms = at_ms;
            admit_locally(script, 1);
            script.history.calls[6].limits[0].reset_ms = Some(CLOCK_MS + end_ms);
        })
    };
    assert_eq!(admits(1009, 1010), CLEAN);
    assert_eq!([admits(1015, 1010), admits(1015, 2015)], [["over"]; 2]);
}

#[test]
fn a_lost_process_forfeits_a_third_at_most() {
    let refuses_after = |count, more: fn(&mut Script)| {
        objections(Workload::Burst, |script| {
            admit_locally(script, count);
            script.fault(Fault::Kill, 100, 1000);
            script.now_ms = 600;
            more(script);
            let refusal = script.refuse(check_of(1), 0, &[45]);
            (refusal.node, refusal.place) = (1, None);
            script.serve_everywhere(2000);
        })
    };
    assert_eq!(refuses_after(30, |_| ()), CLEAN);
    assert_eq!(refuses_after(29, |_| ()), ["under"]);
    assert_eq!(
        refuses_after(29, |script| _ = script.lose(check_of(1))),
        CLEAN
    );
    assert_eq!(
        refuses_after(28, |script| _ = script.lose(check_of(1))),
        ["under"]
    );
    assert_eq!(refuses_after(1, |script| _ = script.turn_away(2)), CLEAN);
    let election = |script: &mut Script| script.history.probes[10].term = 2;
    assert_eq!(refuses_after(1, election), CLEAN);
}

fn has_doubt(script: &Script, words: &str) -> bool {
    let doubts = check(&script.history).doubts;
    doubts.iter().any(|doubt| doubt.contains(words))
}

#[test]
fn a_run_without_faults_must_judge_a_refusal() {
    let mut script = Script::new(Workload::Burst);
    script.history.start.workloads = vec![Workload::Burst];
    admit_locally(&mut script, 45);
    assert!(has_doubt(&script, "no refusal"));
    script.refuse(check_of(1), 0, &[45]).place = None;
    assert!(!has_doubt(&script, "no refusal"));
    script.stall(20, 30);
    assert!(has_doubt(&script, "no refusal"));
}

#[test]
fn a_reservation_that_is_left_over_never_passes() {
    let ends_with = |reserved, excuse: fn(&mut Script)| {
        let mut script = Script::new(Workload::Quota);
        excuse(&mut script);
        script.now_ms = 26_000;
        script.read(Request::FinalUsage, 0, reserved);
        let violations = check(&script.history).violations;
        let is_leak = violations.iter().any(|it| it.checker == "conservation");
        (is_leak, has_doubt(&script, "still held reservations"))
    };
    let stall = |script: &mut Script| script.stall(21_000, 22_000);
    let jump = |script: &mut Script| _ = script.fault(Fault::ClockAll, 100, 1000);
    assert_eq!(ends_with(0, stall), (false, false));
    assert_eq!(ends_with(5, stall), (false, true));
    assert_eq!(ends_with(5, jump), (true, false));
}

#[test]
fn no_window_is_under_while_healthy() {
    let refuses_after = |count, trouble: fn(&mut Script)| {
        objections(Workload::Burst, |script| {
            admit_locally(script, count);
            trouble(script);
            script.refuse(check_of(1), 0, &[45]).place = None;
        })
    };
    assert_eq!(refuses_after(45, |_| ()), CLEAN);
    assert_eq!(refuses_after(44, |_| ()), ["under"]);
    assert_eq!(refuses_after(44, |script| script.stall(20, 30)), CLEAN);
    assert_eq!(
        refuses_after(44, |script| script.lose(check_of(1)).node = 1),
        CLEAN
    );
    let silence = |script: &mut Script| script.history.probes.retain(|probe| probe.node != 2);
    assert_eq!(refuses_after(44, silence), CLEAN);
}

#[test]
fn a_node_that_is_cut_off_fails_closed() {
    let admits = |node, sent_ms: u64, answered_ms: u64| {
        objections(Workload::Slices, |script| {
            script.fault(Fault::IsolateLeader, 100, 1500);
            script.now_ms = sent_ms;
            let call = script.admit(check_of(1), &[1]);
            (call.node, call.place, call.answered_us) = (node, None, answered_ms * 1000);
            script.serve_everywhere(2000);
        })
    };
    assert_eq!(admits(0, 1101, 1102), ["fail-closed"]);
    assert_eq!(
        [
            admits(1, 1101, 1102),
            admits(0, 1099, 1400),
            admits(0, 1400, 1600)
        ],
        [CLEAN; 3]
    );
}

#[test]
fn a_running_node_answers_in_time() {
    let times_out = |excuse: fn(&mut Script)| {
        objections(Workload::Slots, |script| {
            script.lose(check_of(1)).answered_us = 3_000_000;
            excuse(script);
        })
    };
    assert_eq!(times_out(|_| ()), ["deadline"]);
    assert_eq!(times_out(|script| script.stall(1000, 1500)), CLEAN);
    assert_eq!(times_out(|script| script.silence(0, 3000)), ["deadline"]);
}

#[test]
fn only_a_fault_that_halts_a_node_excuses_its_silence() {
    let times_out = |fault, victim, sent_ms: u64| {
        objections(Workload::Slots, |script| {
            script.fault(fault, 100, 1000).nodes = vec![victim];
            script.silence(100, 10_000);
            script.serve_everywhere(1100);
            script.now_ms = sent_ms;
            script.lose(check_of(1)).answered_us = (sent_ms + 3000) * 1000;
        })
    };
    assert_eq!(times_out(Fault::Pause, 0, 200), CLEAN);
    assert_eq!(times_out(Fault::Kill, 0, 1200), CLEAN);
    assert_eq!(times_out(Fault::Kill, 0, 6100), ["deadline"]);
    assert_eq!(times_out(Fault::Pause, 1, 200), ["deadline"]);
    assert_eq!(times_out(Fault::StallDisk, 0, 200), ["deadline"]);
    assert_eq!(times_out(Fault::Flap, 0, 200), ["deadline"]);
}

#[test]
fn a_node_that_stays_wedged_has_not_recovered() {
    let wedged = |stalled| {
        objections(Workload::Slots, |script| {
            let (complaint, from_us, to_us) = ("n1 is silent.".into(), 0, 5_000_000);
            script.history.wedges.push(Wedge {
                complaint,
                from_us,
                to_us,
            });
            if stalled {
                script.stall(1000, 4000);
            }
        })
    };
    assert_eq!(wedged(true), CLEAN);
    assert_eq!(wedged(false), ["recovery"]);
}

#[test]
fn a_node_that_is_cut_off_says_so_at_once() {
    let answers =
        |answer: fn(String) -> Answer, sent_ms: u64, took_ms: u64, more: fn(&mut Script)| {
            objections(Workload::Slots, |script| {
                script.fault(Fault::IsolateLeader, 100, 2500);
                more(script);
                script.now_ms = sent_ms;
                let call = script.unplaced(check_of(1), answer("no_quorum".into()));
                call.answered_us = (sent_ms + took_ms) * 1000;
                script.serve_everywhere(4000);
            })
        };
    let stall = |script: &mut Script| script.stall(1300, 1700);
    let pause = |script: &mut Script| _ = script.fault(Fault::Pause, 200, 2500);
    assert_eq!(answers(Answer::NotApplied, 1200, 500, |_| ()), CLEAN);
    assert_eq!(
        answers(Answer::NotApplied, 1200, 700, |_| ()),
        ["fail-closed"]
    );
    assert_eq!(answers(Answer::Unknown, 1200, 1, |_| ()), ["fail-closed"]);
    assert_eq!(answers(Answer::Unknown, 1000, 700, |_| ()), CLEAN);
    assert_eq!(answers(Answer::Unknown, 2000, 700, |_| ()), CLEAN);
    assert_eq!(answers(Answer::NotApplied, 1200, 700, stall), CLEAN);
    assert_eq!(answers(Answer::NotApplied, 1200, 700, pause), CLEAN);
}

#[test]
fn the_majority_serves_through_a_fault() {
    let fails_at = |time_ms, more: fn(&mut Script)| {
        objections(Workload::Slots, |script| {
            script.fault(Fault::Kill, 100, 3000);
            more(script);
            script.now_ms = time_ms;
            script.turn_away(1);
            script.serve_everywhere(4000);
        })
    };
    assert_eq!(fails_at(2700, |_| ()), ["service"]);
    assert_eq!(
        fails_at(2700, |script| script.serve_everywhere(200)),
        ["service"]
    );
    assert_eq!(
        fails_at(2700, |script| script.serve_everywhere(2000)),
        CLEAN
    );
    assert_eq!(fails_at(2500, |_| ()), CLEAN);
    assert_eq!(fails_at(2700, |script| script.stall(500, 900)), CLEAN);
    let no_majority = |script: &mut Script| script.fault(Fault::Halves, 100, 3000).nodes = vec![2];
    assert_eq!(fails_at(2700, no_majority), CLEAN);
}

#[test]
fn a_503_needs_a_cause() {
    let fails_at = |time_ms, cause: fn(&mut Script)| {
        objections(Workload::Slots, |script| {
            cause(script);
            script.serve_everywhere(1100);
            script.now_ms = time_ms;
            script.turn_away(1);
        })
    };
    let kill: fn(&mut Script) = |script| _ = script.fault(Fault::Kill, 100, 1000);
    for cause in [kill, |script| script.stall(500, 1000)] {
        assert_eq!(fails_at(5900, cause), CLEAN);
        assert_eq!(fails_at(6100, cause), ["service"]);
    }
}

#[test]
fn service_returns_after_healing() {
    let serves_at = |time_ms, stalled| {
        objections(Workload::Slots, |script| {
            script.fault(Fault::Kill, 100, 1000);
            script.serve_everywhere(time_ms);
            if stalled {
                script.stall(2000, 4000);
            }
        })
    };
    assert_eq!([serves_at(5900, false), serves_at(6100, true)], [CLEAN; 2]);
    assert_eq!(serves_at(6100, false), ["recovery"]);
}

#[test]
fn replicas_end_the_same() {
    let third = |digest: &str, applied_index| {
        objections(Workload::Slots, |script| {
            script.history.end.digests[2] = Some(Digest {
                digest: digest.into(),
                applied_index,
            });
        })
    };
    assert_eq!(third("same", 9), CLEAN);
    assert_eq!([third("other", 9), third("other", 8)], [["replicas"]; 2]);
}

#[test]
fn odd_answers_and_crashes_are_violations() {
    let found = |write: fn(&mut Script)| objections(Workload::Quota, write);
    assert_eq!(
        found(|script| script.admit(check_of(1), &[1]).place = None),
        ["protocol"]
    );
    assert_eq!(
        found(|script| script.lose(check_of(1)).answer = Answer::Malformed("500".into())),
        ["protocol"]
    );
    assert_eq!(
        found(|script| script.history.end.crashes.push("n1 ended".into())),
        ["crash"]
    );
}

#[test]
fn too_little_work_or_no_fault_is_inconclusive() {
    let verdict = |calls, faults: &[Fault]| {
        let mut script = Script::new(Workload::Slots);
        script.history.start.faults = faults.to_vec();
        for _ in 0..calls {
            script.admit(check_of(1), &[0]);
        }
        check(&script.history).verdict()
    };
    assert_eq!(verdict(FEWEST_ANSWERS, &[]), Verdict::Valid);
    assert_eq!(verdict(FEWEST_ANSWERS - 1, &[]), Verdict::Inconclusive);
    assert_eq!(
        verdict(FEWEST_ANSWERS, &[Fault::Kill]),
        Verdict::Inconclusive
    );
}

#[test]
fn the_report_shows_a_nodes_words_as_text() {
    let mut script = Script::new(Workload::Quota);
    script.lose(check_of(1)).answer = Answer::Malformed("<script>\x1b[2J".into());
    let findings = check(&script.history);
    let page = crate::report::page(&script.history, &findings);
    assert!(page.contains("&lt;script>") && !page.contains("<script>"));
    assert!(!crate::report::text(&script.history, &findings).contains('\x1b'));
}
