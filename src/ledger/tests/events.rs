//! What raises an event, and what becomes of it in the outbox.

use super::*;
use crate::ledger::outbox::MAX_EVENTS;

const QUOTA: &str =
    "kind = 'quota', limit = 100, period = 'month', warn_at = [80, 95], per = ['account']";
const NONE: [&str; 0] = [];

fn notifying(limit: &str, url: &str) -> String {
    format!("{}[notify]\nurl = '{url}'", policy_of(&[limit]))
}

fn scene(limit: &str) -> Scene {
    Scene::new(&notifying(limit, "http://localhost"))
}

impl Scene {
    fn deliver(&mut self, delivery: Delivery) {
        self.run(Command::Delivery(delivery)).unwrap();
    }

    /// Accepts all that waits, after a trip through a checkpoint.
    fn news(&mut self) -> Vec<String> {
        let digest = self.ledger.freeze().digest();
        self.ledger = reloaded(&self.ledger);
        assert_eq!(self.ledger.freeze().digest(), digest);
        let mut news = Vec::new();
        while let Some((number, event)) = self.ledger.outbox().next_from(0) {
            news.push(match event.news {
                News::Warning(percent, spending) => format!("{percent}% at {}", spending.used),
                News::Exhausted(spending) => format!("exhausted at {}", spending.used),
                News::Locked { until } => format!("locked for {} ms", until.since(event.at)),
            });
            self.deliver(Delivery::Accepted(number));
        }
        news
    }

    fn news_of(&mut self, cost: u64) -> Vec<String> {
        self.check(cost);
        self.news()
    }
}

#[test]
fn each_threshold_is_announced_once_a_period() {
    let mut scene = scene(QUOTA);
    assert_eq!(scene.news_of(79), NONE);
    assert_eq!(scene.news_of(1), ["80% at 80"]);
    assert_eq!(scene.news_of(1), NONE);

    // Not again after a refund, a top-up or a reset.
    let at = None;
    scene.adjust(Adjustment::Refund { units: 50, at }).unwrap();
    assert_eq!(scene.news_of(69), ["95% at 100", "exhausted at 100"]);
    assert_eq!(scene.news_of(1), NONE);
    scene.adjust(Adjustment::TopUp { units: 100 }).unwrap();
    scene.adjust(Adjustment::Reset).unwrap();
    assert_eq!(scene.news_of(200), NONE);

    scene.at("2027-02-01T00:00:00Z");
    let all = ["80% at 100", "95% at 100", "exhausted at 100"];
    assert_eq!(scene.news_of(100), all);
    scene.at("2027-03-01T00:00:00Z").sweep();
    assert_eq!(scene.ledger.records().notices, 0);
}

#[test]
fn reserved_units_count_and_so_do_those_that_a_confirm_adds() {
    let mut scene = scene(QUOTA);
    let first = scene.reserve(85);
    assert_eq!(scene.news(), ["80% at 85"]);
    scene.release(first).unwrap();
    let second = scene.reserve(85);
    assert_eq!(scene.news(), NONE);
    scene.confirm(second, 96).unwrap();
    assert_eq!(scene.news(), ["95% at 96"]);
}

#[test]
fn a_refusal_exhausts_a_quota_that_is_mostly_used() {
    let mut scene = scene(QUOTA);
    scene.check(50);
    assert_eq!(scene.news_of(60), NONE);
    scene.check(20);
    scene.ask(scene.request(40).with(|part| part.dry_run = true));
    assert_eq!(scene.news_of(1_000_000), NONE);
    assert_eq!(scene.news_of(40), ["exhausted at 70"]);
    assert_eq!(scene.news_of(40), NONE);
}

#[test]
fn nothing_is_raised_by_a_dry_run_in_shadow_or_without_a_receiver() {
    let mut dry = scene(QUOTA);
    dry.ask(dry.request(100).with(|part| part.dry_run = true));
    assert_eq!(dry.news(), NONE);
    assert_eq!(scene(&format!("{QUOTA}, shadow = true")).news_of(100), NONE);
    assert_eq!(scene(&QUOTA.replace("100", "0")).news_of(1), NONE);
    let unlimited = QUOTA.replace("100", "'unlimited'");
    assert_eq!(scene(&unlimited).news_of(100), NONE);
    assert_eq!(Scene::with(&[QUOTA]).news_of(100), NONE);
}

#[test]
fn a_period_that_runs_on_is_not_announced_again() {
    let mut scene = scene(QUOTA);
    assert_eq!(scene.news_of(80), ["80% at 80"]);
    let billing_day = Some(15);
    scene.set_account(Account {
        billing_day,
        ..account()
    });
    scene.at("2027-02-10T00:00:00Z").sweep();
    assert_eq!(scene.news_of(1), NONE);
    assert_eq!(scene.at("2027-02-15T00:00:00Z").news_of(80), ["80% at 80"]);
}

#[test]
fn what_is_owned_is_announced_at_most_once_in_thirty_days() {
    let mut scene = scene(&QUOTA.replace("month", "forever"));
    assert_eq!(scene.news_of(80), ["80% at 80"]);
    assert_eq!(scene.wait(30 * DAY - 1).news_of(1), NONE);
    assert_eq!(scene.wait(1).news_of(1), ["80% at 82"]);
}

#[test]
fn each_lock_is_announced_whether_a_release_or_an_expiry_sets_it() {
    let mut scene = scene("kind = 'lockout', limit = 2, lock = '1m', per = ['account']");
    let attempts = [scene.reserve(1), scene.reserve(1)];
    scene.release(attempts[0]).unwrap();
    assert_eq!(scene.news(), NONE);
    scene.release(attempts[1]).unwrap();
    scene.try_reserve(1);
    assert_eq!(scene.news(), ["locked for 60000 ms"]);

    scene.wait(MINUTE).reserve_for(1, SECOND);
    scene.reserve_for(1, SECOND);
    scene.wait(SECOND).sweep();
    assert_eq!(scene.news(), ["locked for 60000 ms"]);
}

#[test]
fn seven_failures_mark_the_receiver_until_a_success_or_a_new_url() {
    let mut scene = scene(QUOTA);
    scene.check(95);
    let fail_seven_times = |scene: &mut Scene| {
        for _ in 0..7 {
            assert!(!scene.ledger.outbox().health().is_unreachable());
            scene.deliver(Delivery::Failed("refused".into()));
        }
        assert!(reloaded(&scene.ledger).outbox().health().is_unreachable());
    };
    fail_seven_times(&mut scene);
    scene.deliver(Delivery::Accepted(1));
    fail_seven_times(&mut scene);
    let (text, force) = (notifying(QUOTA, "http://localhost/new"), false);
    scene.run(Command::SetPolicy { text, force }).unwrap();
    fail_seven_times(&mut scene);
    assert_eq!(scene.news(), ["80% at 95"]);

    scene.deliver(Delivery::Failed("from a deposed leader".into()));
    assert_eq!(scene.ledger.outbox().health().failures, 0);
}

#[test]
fn a_full_outbox_drops_new_events_and_refuses_no_request() {
    let mut scene = scene(QUOTA);
    scene.check(80);
    let (_, event) = scene.ledger.outbox().next_from(0).unwrap();
    for _ in 2..MAX_EVENTS {
        let (limit, keys) = (event.limit.clone(), event.keys.clone());
        (scene.ledger.outbox).raise(Event {
            limit,
            keys,
            ..*event
        });
    }
    assert_eq!(scene.check(20), Said::Yes);
    let outbox = scene.ledger.outbox();
    assert_eq!((outbox.waiting(), outbox.health().dropped), (MAX_EVENTS, 1));

    scene.deliver(Delivery::Accepted(0));
    scene.check(1);
    let (_, last) = scene.ledger.outbox().next_from(MAX_EVENTS as u64).unwrap();
    assert!(matches!(last.news, News::Exhausted(_)), "{last:?}");
}

#[test]
fn notes_of_what_was_announced_count_as_keys_and_go_with_their_limit() {
    let mut scene = scene(&format!("{QUOTA}, max_keys = 1"));
    let id = scene.reserve(80);
    scene.release(id).unwrap();
    assert_eq!(scene.news(), ["80% at 80"]);
    let records = scene.ledger.records();
    assert_eq!((records.counters, records.notices), (0, 1));
    let keys = Keys::new([("account", "other")], Vec::new());
    let other = scene.request(80).with(|part| part.keys = keys);
    assert!(matches!(
        scene.run(Command::Decide(other)),
        Err(Rejection::LimitFull(_))
    ));

    let (text, force) = (policy_of(&["kind = 'concurrency', limit = 1"]), true);
    scene.run(Command::SetPolicy { text, force }).unwrap();
    assert_eq!(scene.ledger.records().notices, 0);
}

/// As in [`super::format`].
#[test]
fn format_1_of_events_is_unchanged() {
    let mut scene = Scene::new(&format!(
        "{}[notify]\nurl = 'http://localhost'",
        policy_of(&[QUOTA, "kind = 'lockout', limit = 1, lock = '1m'"])
    ));
    let id = scene.reserve(100);
    scene.release(id).unwrap();
    let deliveries = [Delivery::Accepted(9), Delivery::Failed("refused".into())];
    let log = codec::encode(&deliveries.clone().map(Command::Delivery));
    assert_eq!(log, b"\x07\x00\x09\x07\x01\x07refused");
    deliveries.into_iter().for_each(|it| scene.deliver(it));
    assert_eq!(scene.ledger.outbox().waiting(), 4);
    assert_eq!(
        scene.ledger.freeze().digest(),
        153879178493044586100584052299000025401
    );
}
