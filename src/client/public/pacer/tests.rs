//! The pacer on a clock that stands still, so that each wait shows a turn's place in line.

use serde_json::json;

use super::*;
use crate::client::public::Request;

struct Scene {
    pacer: Pacer,
    now: Instant,
}

fn body(operation: &str, account: &str) -> CheckBody {
    Request::operation(operation).key("account", account).body
}

impl Scene {
    fn new() -> Scene {
        Scene {
            pacer: Pacer::default(),
            now: Instant::now(),
        }
    }

    /// Makes a request, which is admitted under `limits` and advertises `policy`. Gives its wait.
    fn ask(&mut self, request: &CheckBody, policy: &str, limits: &[(&str, Option<u64>)]) -> u128 {
        let turn = self.pacer.book(request, self.now, Duration::MAX).unwrap();
        let limits = limits
            .iter()
            .map(|(name, limit)| json!({"name": name, "limit": limit, "remaining": 1, "used": 1}));
        let decision = json!({
            "allowed": true, "request_id": "r", "decided": "local", "operation": "o", "cost": 1,
            "limits": limits.collect::<Vec<_>>(),
        });
        let decision = serde_json::from_str(&decision.to_string()).unwrap();
        let mut headers = HeaderMap::new();
        headers.insert("ratelimit-policy", policy.parse().unwrap());
        headers.insert("ratelimit-remaining", 1.into());
        self.pacer
            .learn(request, &turn.limits, &decision, &headers, self.now);
        turn.wait.as_millis()
    }

    /// Under one limit of 80 a minute, which is a turn a second.
    fn ask_api(&mut self, operation: &str, account: &str) -> u128 {
        self.ask(&body(operation, account), "80;w=60", &[("api", Some(80))])
    }
}

#[test]
fn a_window_holds_three_quarters_of_the_limit_in_either_draft() {
    for policy in ["300;w=60", r#""api";q=300;w=60"#] {
        let mut scene = Scene::new();
        let waits = (0..400).map(|_| scene.ask(&body("read", "a"), policy, &[("api", Some(300))]));
        assert_eq!(waits.filter(|ms| *ms < 60_000).count(), 225);
    }
}

#[test]
fn idle_time_earns_no_burst() {
    let mut scene = Scene::new();
    scene.ask_api("read", "a");
    scene.now += Duration::from_hours(1);
    assert_eq!(
        [(); 3].map(|()| scene.ask_api("read", "a")),
        [0, 1000, 2000]
    );
}

#[test]
fn operations_share_a_limits_turns_and_callers_do_not() {
    let mut scene = Scene::new();
    // The first request of an operation cannot know its limits, and takes its turn afterwards.
    let waits = ["read", "write", "read", "write"].map(|name| scene.ask_api(name, "a"));
    assert_eq!(waits, [0, 0, 2000, 3000]);
    assert_eq!(scene.ask_api("read", "b"), 0);
    assert_eq!(
        [(); 2].map(|()| scene.ask(&body("free", "a"), "", &[])),
        [0, 0]
    );
}

#[test]
fn the_slowest_of_the_limits_seen_sets_the_pace() {
    let (mut scene, read) = (Scene::new(), body("read", "a"));
    let limits = [("second", Some(8)), ("minute", Some(40))];
    scene.ask(&read, "40;w=60", &limits);
    assert_eq!(
        [(); 2].map(|()| scene.ask(&read, "8;w=1", &limits)),
        [2000, 4000]
    );
}

#[test]
fn a_changed_or_lifted_limit_is_followed() {
    let (mut scene, read) = (Scene::new(), body("read", "a"));
    scene.ask_api("read", "a");
    assert_eq!(scene.ask(&read, "160;w=60", &[("api", Some(160))]), 1000);
    assert_eq!(scene.ask(&read, "", &[("api", None)]), 1500);
    assert_eq!(scene.ask(&read, "0;w=60", &[("api", Some(0))]), 0);
    assert_eq!(scene.ask_api("read", "a"), 0);
}

#[test]
fn a_turn_that_is_too_far_off_is_not_booked() {
    let mut scene = Scene::new();
    scene.ask_api("read", "a");
    let late = scene
        .pacer
        .book(&body("read", "a"), scene.now, Duration::from_millis(999));
    assert_eq!(late.err(), Some(Duration::from_secs(1)));
    assert_eq!(scene.ask_api("read", "a"), 1000);
}

#[test]
fn idle_callers_are_forgotten_and_busy_ones_kept() {
    let mut scene = Scene::new();
    for stranger in 0..3 * GENERATION {
        if stranger % 1000 == 0 {
            assert_eq!(scene.ask_api("read", "busy"), stranger as u128);
        }
        scene.pacer.lanes(&body("read", &stranger.to_string()));
        assert!(scene.pacer.recent.len() + scene.pacer.older.len() <= 2 * GENERATION);
    }
}
