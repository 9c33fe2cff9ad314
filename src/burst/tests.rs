//! Slices and unshared limits, step by step. Every node here reads the scene's one ledger.

use super::*;
use crate::ledger::tests::{MINUTE, Scene, account, policy_of};
use crate::ledger::{Account, Adjustment, Batch, Command, Outcome, Proposal, Stamp};

const WINDOW: &str = "kind = 'rate', limit = { per_seat = 100 }, window = '60s'";

struct Node {
    burst: Burst,
    sequence: u64,
}

#[derive(Debug, PartialEq)]
enum Got {
    /// With what remains of the first limit.
    Local(u64),
    Leader(u64),
    RefusedLocally,
    Refused,
    Recalled,
}

impl Node {
    fn new(id: u64) -> Node {
        Node {
            burst: Burst::new(Incarnation(id)),
            sequence: 0,
        }
    }

    fn submit(&mut self, scene: &mut Scene, stamp: Stamp, command: Command) -> Outcome {
        self.sequence += 1;
        let incarnation = self.burst.holder.me;
        let proposals = vec![Proposal {
            incarnation,
            sequence: self.sequence,
            deadline: Time::NEVER,
            commands: vec![command],
        }];
        let mut applied = scene.ledger.apply(
            0,
            &Batch {
                stamp,
                sweep: true,
                proposals,
                format: scene.format,
                ..Batch::default()
            },
            incarnation,
        );
        applied
            .answers
            .remove(0)
            .outcomes
            .unwrap()
            .remove(0)
            .outcome
    }

    fn check(&mut self, scene: &mut Scene) -> Got {
        self.check_at(scene, scene.now.into())
    }

    fn check_at(&mut self, scene: &mut Scene, stamp: Stamp) -> Got {
        self.ask(scene, stamp, scene.request(1))
    }

    fn ask(&mut self, scene: &mut Scene, stamp: Stamp, mut request: ResolvedRequest) -> Got {
        let now = Now {
            earliest: stamp.now,
            latest: stamp.now,
        };
        let left = |decision: &Decision| match decision.verdict {
            Verdict::Admitted(_) => decision.standings[0].level.remaining,
            Verdict::Refused(_) => None,
        };
        match self.burst.decide(&scene.ledger, &mut request, now).unwrap() {
            Step::Decided(decision) => left(&decision).map_or(Got::RefusedLocally, Got::Local),
            Step::Ask(tentative) => {
                let got = match self.submit(scene, stamp, Command::Decide(request)) {
                    Outcome::Decision(decision) => {
                        left(&decision).map_or(Got::Refused, Got::Leader)
                    }
                    _ => Got::Recalled,
                };
                self.burst.finish(
                    &scene.ledger,
                    tentative,
                    if matches!(got, Got::Leader(_)) {
                        Spent::All
                    } else {
                        Spent::Nothing
                    },
                );
                got
            }
        }
    }

    fn report(&mut self, scene: &mut Scene) {
        let reports = self.burst.reports(&scene.ledger);
        self.submit(scene, scene.now.into(), Command::Report(reports));
    }

    fn hand_back(&mut self, scene: &mut Scene) {
        self.burst.hand_back_all(&scene.ledger);
        self.report(scene);
    }

    /// How many checks are admitted before one is not, and what that one got.
    fn drain(&mut self, scene: &mut Scene) -> (usize, Got) {
        let mut answers = (0..).map(|count| (count, self.check(scene)));
        answers
            .find(|(_, got)| !matches!(got, Got::Local(_) | Got::Leader(_)))
            .unwrap()
    }
}

#[test]
fn remaining_is_exact_at_one_node_whenever_it_reports() {
    let (mut scene, mut node) = (Scene::with(&[WINDOW]), Node::new(7));
    let mut local = 0;
    for left in (0..100).rev() {
        let got = node.check(scene.wait(300));
        assert!(
            got == Got::Local(left) || got == Got::Leader(left),
            "{got:?} at {left}"
        );
        local += usize::from(got == Got::Local(left));
        if left % 7 == 0 {
            node.report(&mut scene);
        }
    }
    assert!(local >= 85, "{local}");
    assert_eq!(node.check(&mut scene), Got::RefusedLocally);
}

#[test]
fn a_silent_holder_forfeits_a_third_and_a_late_hand_back_still_counts() {
    let (mut scene, mut busy, mut silent) = (Scene::with(&[WINDOW]), Node::new(7), Node::new(8));
    assert_eq!(
        [silent.check(&mut scene), silent.check(&mut scene)],
        [Got::Leader(99), Got::Local(98)]
    );
    assert_eq!(busy.drain(&mut scene), (66, Got::Recalled));
    assert_eq!(busy.check(scene.wait(399)), Got::Recalled);
    assert_eq!(busy.check(scene.wait(1)), Got::RefusedLocally);
    silent.hand_back(&mut scene);
    assert_eq!(busy.drain(&mut scene).0, 32);
}

#[test]
fn a_lowered_limit_stops_the_spending_of_slices() {
    let (mut scene, mut node) = (Scene::with(&[WINDOW]), Node::new(7));
    scene.set_account(Account {
        seats: 10,
        ..account()
    });
    assert_eq!(
        [node.check(&mut scene), node.check(&mut scene)],
        [Got::Leader(999), Got::Local(998)]
    );
    scene.set_account(account());
    assert_eq!(node.drain(&mut scene).0, 98);
}

#[test]
fn a_reset_waits_for_what_holders_have_spent() {
    let (mut scene, mut node) = (Scene::with(&[WINDOW]), Node::new(7));
    assert_eq!(
        [node.check(&mut scene), node.check(&mut scene)],
        [Got::Leader(99), Got::Local(98)]
    );
    let reset = Command::Adjust {
        limit: "a".to_owned(),
        keys: scene.request(0).first.keys,
        adjustment: Adjustment::Reset,
        idempotency: None,
    };
    assert!(matches!(scene.run(reset), Ok(Outcome::Recalled)));
    node.hand_back(&mut scene);
    assert_eq!(scene.adjust(Adjustment::Reset), Ok(2));
    assert_eq!(node.drain(&mut scene).0, 100);
}

#[test]
fn after_a_jump_the_next_window_waits_until_no_slice_can_be_spent() {
    let (mut scene, mut holder, mut asker) = (Scene::with(&[WINDOW]), Node::new(7), Node::new(8));
    assert_eq!(holder.check(&mut scene), Got::Leader(99));
    let jumped = Stamp {
        now: scene.now.plus(MINUTE),
        known: scene.now,
    };
    assert_eq!(asker.check_at(&mut scene, jumped), Got::Recalled);
    assert_eq!(asker.check(scene.wait(MINUTE + 1000)), Got::Leader(99));
}

#[test]
fn a_retired_node_holds_and_borrows_nothing() {
    let (mut scene, mut leaving, mut staying) =
        (Scene::with(&[WINDOW]), Node::new(7), Node::new(8));
    assert_eq!(leaving.check(&mut scene), Got::Leader(99));
    leaving.burst.retire(&scene.ledger);
    assert_eq!(leaving.check(&mut scene), Got::Leader(98));
    assert_eq!(leaving.burst.reports(&scene.ledger), []);
    assert_eq!(staying.drain(&mut scene).0, 98);
}

#[test]
fn an_unshared_limit_gives_each_node_the_whole() {
    for algorithm in ["fixed", "sliding", "token_bucket"] {
        let mut scene = Scene::with(&[&format!(
            "{WINDOW}, shared = false, algorithm = '{algorithm}'"
        )]);
        for id in [7, 8] {
            let mut node = Node::new(id);
            assert_eq!(
                (node.drain(&mut scene), node.sequence),
                ((100, Got::RefusedLocally), 0)
            );
        }
    }
}

#[test]
fn the_ledgers_refusal_takes_an_unshared_charge_back() {
    for algorithm in ["fixed", "sliding", "token_bucket"] {
        let unshared = format!(
            "kind = 'rate', limit = 3, window = '1h', shared = false, algorithm = '{algorithm}'"
        );
        let mut scene = Scene::new(&policy_of(&[
            &unshared,
            "kind = 'quota', limit = 1, period = 'day'",
        ]));
        let mut node = Node::new(7);
        assert_eq!(node.drain(&mut scene), (1, Got::Refused));
        assert_eq!(
            [(); 3].map(|()| node.check(&mut scene)),
            [(); 3].map(|()| Got::Refused)
        );
        scene
            .adjust_limit("b", Adjustment::TopUp { units: 9 })
            .unwrap();
        assert_eq!(
            node.drain(&mut scene),
            (2, Got::RefusedLocally),
            "{algorithm}"
        );
    }
}

#[test]
fn two_parts_on_one_counter_never_overdraw_a_slice_or_an_unshared_limit() {
    for sharing in ["true", "false"] {
        let limit = format!("kind = 'rate', limit = 101, window = '60s', shared = {sharing}");
        let (mut scene, mut node) = (Scene::with(&[&limit]), Node::new(7));
        let mut twice = scene.request(1);
        twice.others.push(twice.first.clone());
        let stamp = scene.now.into();
        let answers = [(); 60].map(|()| node.ask(&mut scene, stamp, twice.clone()));
        let count = |is: fn(&Got) -> bool| answers.iter().filter(|got| is(got)).count();
        assert_eq!(
            count(|got| matches!(got, Got::Local(_) | Got::Leader(_))),
            50
        );
        assert!(count(|got| matches!(got, Got::Local(_))) > 35);
        assert_eq!(node.drain(&mut scene).0, 1);
    }
}
