//! Shares and unshared limits, step by step. Every node here reads the scene's one ledger.

use super::*;
use crate::ledger::tests::{HOUR, MINUTE, SECOND, Said, Scene, account, policy_of};
use crate::ledger::{Account, Adjustment, Batch, Command, Format, Outcome, Proposal};

const WINDOW: &str = "kind = 'rate', limit = { per_seat = 100 }, window = '60s', per = ['account']";
const ALGORITHMS: [&str; 3] = ["fixed", "sliding", "token_bucket"];

struct Node {
    burst: Burst,
    sequence: u64,
    /// It reports nothing, and answers no recall.
    is_silent: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Got {
    /// With what remains of the first limit.
    Local(u64),
    Leader(u64),
    RefusedLocally,
    Refused,
    Recalled,
}

impl Node {
    fn submit(&mut self, scene: &mut Scene, command: Command) -> Outcome {
        self.sequence += 1;
        let incarnation = self.burst.holder.me;
        let batch = Batch {
            stamp: scene.now.into(),
            sweep: true,
            proposals: vec![Proposal {
                incarnation,
                sequence: self.sequence,
                deadline: Time::NEVER,
                commands: vec![command],
            }],
            format: scene.format,
            ..Batch::default()
        };
        let mut applied = scene.ledger.apply(0, &batch, incarnation);
        let mut outcomes = applied.answers.remove(0).outcomes.unwrap();
        outcomes.remove(0).outcome
    }

    fn report(&mut self, scene: &mut Scene) {
        if !self.is_silent
            && let Some(report) = self.burst.report(&scene.ledger)
        {
            self.submit(scene, Command::Report(report));
        }
    }

    fn ask(&mut self, scene: &mut Scene, mut request: ResolvedRequest) -> Got {
        let now = Now {
            earliest: scene.now,
            latest: scene.now,
        };
        let left = |decision: &Decision| match decision.verdict {
            Verdict::Admitted(_) => decision.standings[0].level.remaining,
            Verdict::Refused(_) => None,
        };
        let step = self.burst.decide(&scene.ledger, &mut request, now).unwrap();
        if self.burst.is_report_due() {
            self.report(scene);
        }
        let tentative = match step {
            Step::Decided(it) => return left(&it).map_or(Got::RefusedLocally, Got::Local),
            Step::Ask(tentative) => tentative,
        };
        let (got, spent) = match self.submit(scene, Command::Decide(request)) {
            Outcome::Decision(it) => match left(&it) {
                Some(left) => (Got::Leader(left), Spent::All),
                None => (Got::Refused, Spent::Nothing),
            },
            _ => (Got::Recalled, Spent::Nothing),
        };
        self.burst.finish(&scene.ledger, tentative, spent);
        got
    }
}

struct Cluster {
    scene: Scene,
    nodes: Vec<Node>,
}

impl Cluster {
    fn of(nodes: u64, limits: &[&str]) -> Cluster {
        Cluster::on(nodes, Scene::with(limits))
    }

    fn on(nodes: u64, scene: Scene) -> Cluster {
        let mut cluster = Cluster {
            scene,
            nodes: Vec::new(),
        };
        (0..nodes).for_each(|node| cluster.start(node));
        cluster
    }

    /// Adds a new incarnation of `node`.
    fn start(&mut self, node: u64) {
        self.nodes.push(Node {
            burst: Burst::new(Incarnation(100 + self.nodes.len() as u64), node),
            sequence: 0,
            is_silent: false,
        });
        self.report();
        self.report();
    }

    fn report(&mut self) {
        (self.nodes.iter_mut()).for_each(|node| node.report(&mut self.scene));
    }

    /// Tries again after a recall, as the limiter does.
    fn ask(&mut self, node: usize, request: &ResolvedRequest) -> Got {
        for _ in 0..4 {
            match self.nodes[node].ask(&mut self.scene, request.clone()) {
                Got::Recalled => self.report(),
                got => return got,
            }
            if (self.scene.ledger.holders().active()).count() > self.speaking() {
                self.scene.wait(400);
            }
        }
        Got::Recalled
    }

    fn speaking(&self) -> usize {
        self.nodes.iter().filter(|node| !node.is_silent).count()
    }

    fn check(&mut self, node: usize) -> Got {
        self.ask(node, &self.scene.request(1))
    }

    /// How many checks are admitted, at these nodes in turn, before one is not.
    fn drain(&mut self, nodes: &[usize]) -> u64 {
        let answers = nodes.iter().cycle().map(|node| self.check(*node));
        let admitted = answers.take_while(|got| matches!(got, Got::Local(_) | Got::Leader(_)));
        admitted.count() as u64
    }

    /// Has a node admit `count` by itself, and never be heard of again.
    fn lose(&mut self, node: usize, count: usize) {
        self.nodes[node].is_silent = true;
        for _ in 0..count {
            assert!(matches!(self.check(node), Got::Local(_)));
        }
    }

    fn revoke(&mut self, node: usize) {
        let holder = self.nodes[node].burst.holder.me;
        self.scene.run(Command::Revoke(holder)).unwrap();
        self.report();
    }
}

fn rate(algorithm: &str, limit: u64, window: &str) -> String {
    format!(
        "kind = 'rate', algorithm = '{algorithm}', limit = {limit}, window = '{window}', per = ['account']"
    )
}

#[test]
fn a_cold_key_is_admitted_locally_and_then_exactly_to_its_limit() {
    for algorithm in ALGORITHMS {
        for (window, least_local) in [("1s", 3), ("1m", 6), ("1h", 50)] {
            for limit in (1..=12).chain([49, 50, 100, 1000]) {
                let mut cluster = Cluster::of(3, &[&rate(algorithm, limit, window)]);
                let what = format!("{algorithm}, {limit} in {window}");
                let is_local = cluster.check(1) == Got::Local(limit - 1);
                assert_eq!(is_local, limit >= least_local, "{what}");
                assert_eq!(cluster.drain(&[0, 1, 2]), limit - 1, "{what}");
                assert_eq!(cluster.check(2), Got::RefusedLocally, "{what}");
            }
        }
    }
}

#[test]
fn remaining_and_the_windows_end_are_exact_at_one_node_whenever_it_reports() {
    for algorithm in ["fixed", "sliding"] {
        let mut cluster = Cluster::of(3, &[&rate(algorithm, 100, "1m")]);
        let (end, mut local) = (cluster.scene.now.plus(MINUTE), 0);
        for left in (0..100).rev() {
            let got = cluster.check(0);
            assert!(
                [Got::Local(left), Got::Leader(left)].contains(&got),
                "{got:?} at {left}"
            );
            local += usize::from(got == Got::Local(left));
            cluster.scene.wait(3);
            if left % 7 == 0 {
                cluster.report();
            }
        }
        assert!(local >= 90, "{local}");
        assert_eq!(cluster.scene.level("a").reset_at, Some(end));
    }
}

#[test]
fn a_hot_key_borrows_a_slice_and_gives_it_back_when_it_has_cooled() {
    for algorithm in ALGORITHMS {
        let limit = format!("{}, counts = 'units'", rate(algorithm, 1000, "1m"));
        let mut cluster = Cluster::of(3, &[&limit]);
        let over_a_share = cluster.scene.request(60);
        let answers = [0, 0, 0, 1].map(|node| cluster.ask(node, &over_a_share));
        use Got::{Leader, Local};
        assert_eq!(
            answers,
            [Leader(940), Leader(880), Local(820), Leader(760)],
            "{algorithm}"
        );
        for _ in 0..3 {
            cluster.report();
            cluster.scene.wait(MINUTE).sweep();
        }
        assert_eq!(cluster.scene.ledger.next_due(), None);
    }
}

#[test]
fn a_lost_holder_costs_its_share_for_one_window() {
    for algorithm in ["fixed", "sliding"] {
        for (window, window_ms, share) in [("1m", MINUTE, 50), ("1h", HOUR, 10)] {
            let mut cluster = Cluster::of(3, &[&rate(algorithm, 1000, window)]);
            cluster.lose(2, share as usize);
            assert_eq!(cluster.drain(&[0, 1]), 1000 - share);
            assert_eq!(cluster.scene.level("a").used, 1000 - share);
            cluster.scene.wait(window_ms + 2 * SECOND).restart();
            assert_eq!(cluster.drain(&[0, 1]), 1000);
        }
    }
}

#[test]
fn a_bucket_that_never_fills_never_gets_a_lost_share_back() {
    let mut cluster = Cluster::of(3, &[&rate("token_bucket", 100, "10s")]);
    cluster.lose(2, 5);
    cluster.revoke(2);
    let mut admitted = cluster.drain(&[0, 1]);
    for _ in 0..30 {
        cluster.scene.wait(SECOND);
        admitted += cluster.drain(&[0, 1]);
    }
    assert_eq!(admitted, 95 + 300);
    cluster.scene.wait(10 * SECOND);
    assert_eq!(cluster.drain(&[0, 1]), 100);
}

#[test]
fn a_holder_that_returns_gives_back_what_it_did_not_spend() {
    let mut cluster = Cluster::of(3, &[WINDOW]);
    cluster.lose(2, 2);
    assert_eq!(cluster.drain(&[0, 1]), 95);
    cluster.scene.wait(10 * SECOND);
    cluster.nodes[2].is_silent = false;
    cluster.report();
    assert_eq!(cluster.drain(&[2, 0]), 3);
}

#[test]
fn however_many_die_a_key_keeps_half_and_is_never_over() {
    let mut cluster = Cluster::of(1, &[WINDOW]);
    let mut unreported = 0;
    for dying in 0..30 {
        cluster.nodes[dying].is_silent = true;
        let request = cluster.scene.request(1);
        let now = Now {
            earliest: cluster.scene.now,
            latest: cluster.scene.now,
        };
        let burst = &mut cluster.nodes[dying].burst;
        while let Ok(Step::Decided(_)) =
            burst.decide(&cluster.scene.ledger, &mut request.clone(), now)
        {
            unreported += 1;
        }
        cluster.start(0);
    }
    assert_eq!((unreported, cluster.drain(&[30])), (50, 50));
}

#[test]
fn a_lowered_limit_leaves_room_for_the_share_that_a_lost_holder_had() {
    let by_policy = |scene: &mut Scene| {
        scene
            .set_policy(&[&rate("fixed", 200, "1m")], false)
            .unwrap()
    };
    let by_account = |scene: &mut Scene| {
        let overrides = [(
            "a".to_owned(),
            crate::policy::Allowance::Exactly(200).into(),
        )]
        .into();
        scene.set_account(Account {
            overrides,
            ..account()
        });
    };
    for lower in [by_policy, by_account] {
        let mut cluster = Cluster::of(3, &[&rate("fixed", 1000, "1m")]);
        cluster.lose(2, 50);
        lower(&mut cluster.scene);
        cluster.scene.restart();
        assert_eq!(cluster.drain(&[0, 1]), 150);
    }
}

#[test]
fn an_edit_of_a_large_plan_costs_a_small_one_nothing_more() {
    let policy = |large: u64| format!("{}[plans.large]\na = {large}\n", policy_of(&[WINDOW]));
    let mut cluster = Cluster::on(3, Scene::new(&policy(100_000)));
    cluster.lose(2, 0);
    let (text, force) = (policy(90_000).into(), false);
    cluster
        .scene
        .run(Command::SetPolicy { text, force })
        .unwrap();
    assert_eq!(cluster.drain(&[0, 1]), 95);
}

#[test]
fn a_bucket_counts_a_holder_that_returns_once() {
    let mut cluster = Cluster::of(3, &[&rate("token_bucket", 1000, "1d")]);
    cluster.lose(2, 7);
    cluster.revoke(2);
    cluster.scene.wait(2 * SECOND);
    cluster.check(0);
    cluster.nodes[2].is_silent = false;
    cluster.report();
    assert_eq!(cluster.drain(&[0, 2]), 1000 - 10 - 1);
}

#[test]
fn a_lowered_limit_stops_the_spending_of_slices() {
    let mut cluster = Cluster::of(3, &[WINDOW]);
    cluster.scene.set_account(Account {
        seats: 10,
        ..account()
    });
    (0..20).for_each(|_| _ = cluster.check(0));
    cluster.scene.set_account(account());
    assert_eq!(cluster.drain(&[0]), 80);
}

#[test]
fn a_reset_waits_for_what_holders_have_admitted() {
    let mut cluster = Cluster::of(3, &[WINDOW]);
    let answers = [0, 0, 1].map(|node| cluster.check(node));
    assert_eq!(answers, [Got::Local(99), Got::Local(98), Got::Local(98)]);
    let reset = Command::Adjust {
        limit: "a".to_owned(),
        keys: cluster.scene.request(0).first.keys,
        adjustment: Adjustment::Reset,
        idempotency: None,
        reference: None,
    };
    assert!(matches!(cluster.scene.run(reset), Ok(Outcome::Recalled)));
    cluster.report();
    assert_eq!(cluster.check(1), Got::Leader(96));
    assert_eq!(cluster.scene.adjust(Adjustment::Reset), Ok(4));
    assert_eq!(
        (cluster.check(2), cluster.drain(&[0])),
        (Got::Local(99), 99)
    );
}

#[test]
fn a_report_counts_once_and_in_the_window_of_its_admissions() {
    let mut cluster = Cluster::of(2, &[&rate("fixed", 100, "1s")]);
    cluster.check(0);
    cluster.scene.wait(990);
    cluster.lose(1, 3);
    cluster.scene.wait(20);
    cluster.check(0);
    let Cluster { scene, nodes } = &mut cluster;
    nodes[1].ask(scene, scene.request(1));
    let report = nodes[1].burst.report(&scene.ledger).unwrap();
    for _ in 0..2 {
        nodes[1].submit(scene, Command::Report(report.clone()));
    }
    assert_eq!(scene.used("a"), 2);
}

#[test]
fn a_late_report_opens_no_window_inside_one_that_has_been_freed() {
    let mut cluster = Cluster::of(2, &[&rate("fixed", 100, "1s")]);
    let end = cluster.scene.now.plus(SECOND);
    cluster.check(0);
    for ms in [500, 400] {
        cluster.scene.wait(ms);
        cluster.lose(1, 1);
    }
    cluster.scene.wait(700).sweep();
    cluster.nodes[1].is_silent = false;
    cluster.report();
    assert!(cluster.scene.level("a").reset_at >= Some(end.plus(SECOND)));
}

#[test]
fn delayed_work_is_booked_behind_what_holders_have_admitted() {
    let delays = format!(
        "{}, on_exceed = 'delay', max_delay = '1h'",
        rate("sliding", 20, "1m")
    );
    let mut cluster = Cluster::of(3, &[&delays]);
    assert_eq!(
        [0, 1].map(|node| cluster.check(node)),
        [Got::Local(19), Got::Local(18)]
    );
    (0..18).for_each(|_| _ = cluster.check(2));
    let next = Command::Decide(cluster.scene.request(1));
    assert!(matches!(cluster.scene.run(next), Ok(Outcome::Recalled)));
    cluster.report();
    assert_eq!(cluster.scene.check(1), Said::Delayed(MINUTE));
}

#[test]
fn no_work_is_delayed_into_a_lost_share() {
    let delays = format!(
        "{}, on_exceed = 'delay', max_delay = '1h'",
        rate("sliding", 20, "1m")
    );
    let mut cluster = Cluster::of(2, &[&delays]);
    cluster.lose(1, 1);
    cluster.revoke(1);
    cluster.scene.wait(30 * SECOND);
    (0..20).for_each(|_| _ = cluster.check(0));
    assert_eq!(cluster.scene.check(1), Said::Delayed(MINUTE));
}

#[test]
fn a_node_whose_time_is_ahead_of_a_new_leaders_admits_nothing_alone() {
    let mut cluster = Cluster::of(1, &[&rate("sliding", 100, "1s")]);
    let (Cluster { scene, nodes }, ahead) = (&mut cluster, 5 * SECOND);
    let now = Now {
        earliest: scene.now.plus(ahead),
        latest: scene.now,
    };
    let step = nodes[0]
        .burst
        .decide(&scene.ledger, &mut scene.request(1), now);
    assert!(matches!(step, Ok(Step::Ask(_))));
}

#[test]
fn a_rate_that_only_the_ledger_decides_has_no_shares_to_lose() {
    let mut cluster = Cluster::of(3, &[WINDOW, "kind = 'quota', limit = 999, period = 'day'"]);
    cluster.lose(2, 0);
    assert_eq!(
        (cluster.check(0), cluster.drain(&[0])),
        (Got::Leader(99), 99)
    );
}

#[test]
fn new_counters_near_a_cap_are_left_to_the_ledger() {
    let mut cluster = Cluster::of(3, &[&format!("{WINDOW}, max_keys = 1000")]);
    assert_eq!(
        [0, 1].map(|node| cluster.check(node)),
        [Got::Leader(99), Got::Local(98)]
    );
}

#[test]
fn a_retired_node_holds_nothing() {
    let mut cluster = Cluster::of(2, &[WINDOW]);
    assert_eq!(
        [0, 0].map(|node| cluster.check(node)),
        [Got::Local(99), Got::Local(98)]
    );
    cluster.nodes[0].burst.retire();
    assert_eq!(cluster.check(0), Got::Leader(97));
    cluster.lose(0, 0);
    assert_eq!(cluster.drain(&[1]), 97);
}

#[test]
fn in_format_1_the_leader_admits_everything() {
    let mut cluster = Cluster::on(3, Scene::in_format(Format::ONE, &policy_of(&[WINDOW])));
    assert_eq!(
        [0, 0].map(|node| cluster.check(node)),
        [Got::Leader(99), Got::Leader(98)]
    );
    assert_eq!(
        (cluster.drain(&[1]), cluster.check(2)),
        (98, Got::RefusedLocally)
    );
}

#[test]
fn an_unshared_limit_gives_each_node_the_whole() {
    for algorithm in ALGORITHMS {
        let mut cluster = Cluster::of(
            2,
            &[&format!(
                "{WINDOW}, shared = false, algorithm = '{algorithm}'"
            )],
        );
        assert_eq!([0, 1].map(|node| cluster.drain(&[node])), [100, 100]);
        assert_eq!(cluster.scene.ledger.records().counters, 0);
    }
}

#[test]
fn the_ledgers_refusal_takes_an_unshared_charge_back() {
    for algorithm in ALGORITHMS {
        let unshared = format!("{}, shared = false", rate(algorithm, 3, "1h"));
        let mut cluster = Cluster::of(1, &[&unshared, "kind = 'quota', limit = 1, period = 'day'"]);
        assert_eq!(cluster.drain(&[0]), 1);
        assert_eq!([0; 3].map(|node| cluster.check(node)), [Got::Refused; 3]);
        let top_up = Adjustment::TopUp { units: 9 };
        cluster.scene.adjust_limit("b", top_up).unwrap();
        assert_eq!(
            (cluster.drain(&[0]), cluster.check(0)),
            (2, Got::RefusedLocally),
            "{algorithm}"
        );
    }
}

#[test]
fn two_parts_on_one_counter_never_overdraw_a_share_or_an_unshared_limit() {
    for sharing in ["true", "false"] {
        let limit = format!("{}, shared = {sharing}", rate("fixed", 101, "1m"));
        let mut cluster = Cluster::of(3, &[&limit]);
        let mut twice = cluster.scene.request(1);
        twice.others.push(twice.first.clone());
        let answers = [0; 60].map(|node| cluster.ask(node, &twice));
        let count = |is: fn(&Got) -> bool| answers.iter().filter(|got| is(got)).count();
        assert_eq!(
            count(|got| matches!(got, Got::Local(_) | Got::Leader(_))),
            50
        );
        assert!(count(|got| matches!(got, Got::Local(_))) > 35);
        assert_eq!(cluster.drain(&[0]), 1);
    }
}
