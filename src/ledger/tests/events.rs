//! What raises an event, and what becomes of it in the outbox.

use super::*;
use crate::ledger::state::outbox::MAX_EVENTS;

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
            news.push(match event.news.clone() {
                News::Warning(percent, spending) => format!("{percent}% at {}", spending.used),
                News::Exhausted(spending) => format!("exhausted at {}", spending.used),
                News::Locked { until } => format!("locked for {} ms", until.since(event.at)),
                News::Expiring { id, remaining, .. } => format!("{id} expires with {remaining}"),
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

const ALL: [&str; 3] = ["80% at 100", "95% at 100", "exhausted at 100"];

#[test]
fn each_threshold_is_announced_once_as_it_is_passed() {
    let mut scene = scene(QUOTA);
    assert_eq!(scene.news_of(79), NONE);
    assert_eq!(scene.news_of(1), ["80% at 80"]);
    assert_eq!(scene.news_of(1), NONE);
    assert_eq!(scene.news_of(19), ALL[1..]);
    assert_eq!(scene.news_of(1), NONE);

    assert_eq!(scene.at("2027-02-01T00:00:00Z").news_of(100), ALL);
    assert_eq!(scene.at("2027-03-01T00:00:00Z").news_of(1), NONE);
    assert_eq!(scene.ledger.records().notices, 0);
}

#[test]
fn whatever_takes_use_back_under_a_threshold_rearms_it() {
    let mut scene = scene(QUOTA);
    assert_eq!(scene.news_of(100), ALL);
    scene
        .adjust(Adjustment::Refund {
            units: 10,
            at: None,
        })
        .unwrap();
    assert_eq!(scene.news_of(10), ALL[1..]);
    scene.adjust(Adjustment::Reset).unwrap();
    assert_eq!(scene.news_of(100), ALL);
    scene.adjust(Adjustment::TopUp { units: 900 }).unwrap();
    assert_eq!(scene.news_of(900), ALL.map(|news| format!("{news}0")));
    let overrides = [(
        "a".to_owned(),
        crate::policy::Allowance::Exactly(9100).into(),
    )]
    .into();
    scene.set_account(Account {
        overrides,
        ..account()
    });
    assert_eq!(scene.news_of(9000), ALL.map(|news| format!("{news}00")));
}

#[test]
fn events_go_by_confirmed_units() {
    let mut scene = scene(QUOTA);
    let id = scene.reserve(100);
    assert_eq!(scene.news_of(1), NONE);
    scene.confirm(id, 2).unwrap();
    assert_eq!(scene.news(), NONE);
    let id = scene.reserve(1);
    scene.confirm(id, 80).unwrap();
    assert_eq!(scene.news(), ["80% at 82"]);
    assert_eq!(scene.news_of(18), ALL[1..]);
}

#[test]
fn a_refusal_exhausts_a_quota_only_if_no_operation_fits_any_more() {
    let mut cheap = scene(QUOTA);
    cheap.check(55);
    assert_eq!(cheap.news_of(50), NONE);

    let text = notifying(QUOTA, "http://localhost").replace("[notify]", "cost = 30\n[notify]");
    let mut dear = Scene::new(&text);
    dear.check(60);
    assert_eq!(dear.news_of(50), NONE);
    assert_eq!(dear.news_of(15), NONE);
    assert_eq!(dear.news_of(30), ["exhausted at 75"]);
    assert_eq!(dear.news_of(30), NONE);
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
    scene
        .run(Command::SetPolicy {
            text: text.into(),
            force,
        })
        .unwrap();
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
            news: event.news.clone(),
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
fn format_1s_notes_count_as_keys_and_go_with_their_limit() {
    let policy = notifying(&format!("{QUOTA}, max_keys = 1"), "http://localhost");
    let mut scene = Scene::in_format(Format::ONE, &policy);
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
    scene
        .run(Command::SetPolicy {
            text: text.into(),
            force,
        })
        .unwrap();
    assert_eq!(scene.ledger.records().notices, 0);
}

/// As in [`super::format`].
#[test]
fn format_1_of_events_is_unchanged() {
    let mut scene = Scene::in_format(
        Format::ONE,
        &format!(
            "{}[notify]\nurl = 'http://localhost'",
            policy_of(&[QUOTA, "kind = 'lockout', limit = 1, lock = '1m'"])
        ),
    );
    let id = scene.reserve(100);
    scene.release(id).unwrap();
    let deliveries = [Delivery::Accepted(9), Delivery::Failed("refused".into())];
    let proposal = Proposal {
        incarnation: ME,
        sequence: 0,
        deadline: Time(0),
        commands: deliveries.clone().map(Command::Delivery).into(),
    };
    let log = codec::encode(&ProposalV1::from(&proposal));
    assert_eq!(log[4..], *b"\x07\x00\x09\x07\x01\x07refused");
    deliveries.into_iter().for_each(|it| scene.deliver(it));
    assert_eq!(scene.ledger.outbox().waiting(), 4);
    assert_eq!(
        scene.ledger.freeze().digest(),
        153879178493044586100584052299000025401
    );
}

#[test]
fn warnings_go_by_what_is_left_and_not_by_all_that_was_ever_bought() {
    let mut scene = scene(&QUOTA.replace("100", "0").replace("month", "forever"));
    for pack in 1..=6 {
        scene.give(&format!("pack-{pack}"), 100, None);
        assert_eq!(scene.news_of(79), NONE, "{pack}");
        assert_eq!(scene.news_of(1).len(), 1, "{pack}");
        assert_eq!(scene.news_of(20).len(), 2, "{pack}");
    }
}

#[test]
fn a_grant_holds_off_the_warnings_of_the_allowance() {
    let mut scene = scene(QUOTA);
    scene.give("pack", 100, None);
    assert_eq!(scene.news_of(159), NONE);
    assert_eq!(scene.news_of(1), ["80% at 160"]);
    assert_eq!(scene.news_of(40), ["95% at 200", "exhausted at 200"]);
}

#[test]
fn a_grant_with_units_left_is_announced_once_three_days_before_its_end() {
    let mut scene = scene(QUOTA);
    for id in ["spent", "voided", "held", "half"] {
        scene.give(id, 10, Some(5 * DAY));
    }
    scene.check(10);
    scene.void("voided");
    let id = scene.idle(2 * DAY - SECOND).reserve(10);
    scene.check(5);
    assert_eq!(scene.idle(SECOND - 1).news(), NONE);
    assert_eq!(scene.idle(1).news(), ["half expires with 5"]);
    scene.confirm(id, 3).unwrap();
    assert_eq!(scene.idle(0).news(), ["held expires with 7"]);
    scene.give("brief", 10, Some(HOUR));
    assert_eq!(scene.idle(9 * DAY).news(), ["brief expires with 10"]);
}
