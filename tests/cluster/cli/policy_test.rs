//! `quorate policy test`.

use std::collections::{BTreeSet, VecDeque};

use serde_json::{Value, json};

use super::{POLICY, Run, command, run, saved, write};
use crate::support::cluster::Cluster;

/// One of each kind. No window or period ends while a real node is asked.
const KINDS: &str = r#"
[limits]
fixed = { kind = "rate", limit = 9, window = "1h", per = ["account"], counts = "units" }
sliding = { kind = "rate", algorithm = "sliding", limit = 12, window = "1h", per = ["account"] }
alone = { kind = "rate", limit = 7, window = "1h", per = ["account"], shared = false }
trial = { kind = "rate", limit = 2, window = "1h", per = ["account"], shadow = true }
units = { kind = "quota", limit = { per_seat = 15 }, period = "forever", per = ["account"], status = 402 }
slots = { kind = "concurrency", limit = 2, per = ["account"] }
guesses = { kind = "lockout", limit = 3, window = "1h", lock = "2h", per = ["account"] }
body = { kind = "size", limit = 100 }

[plans.pro]
fixed = 40

[operations]
browse = { limits = ["fixed", "sliding", "trial"] }
spend = { limits = ["alone", "body", "units"] }
job = { limits = ["slots", "units"], ttl = "1h" }
login = { limits = ["guesses"], ttl = "1h" }
"#;

fn test(policy: &str, cases: impl AsRef<[u8]>, flags: &str) -> Run {
    let dir = tempfile::tempdir().unwrap();
    write(dir.path(), "policy.toml", policy);
    write(dir.path(), "cases.toml", cases);
    run(command(&format!("policy test policy.toml cases.toml {flags}")).current_dir(&dir))
}

/// A file of one case, whose first step is on line 5.
fn case(steps: &str) -> String {
    format!("[[cases]]\nname = 'it'\nkeys.account = 'acme'\nsteps = [\n{steps}\n]\n")
}

#[test]
fn the_shipped_cases_pass_and_their_policies_are_strictly_valid() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/cluster/policies");
    let quorate = |line: String| run(command(&line).current_dir(folder)).exits(0);
    for (name, cases) in [("seats", 5), ("ai-api", 2)] {
        quorate(format!("policy validate --strict {name}.toml"));
        quorate(format!("policy test {name}.toml cases/{name}.toml"))
            .prints(&format!("{cases} cases: {cases} passed, 0 failed."));
    }
}

#[test]
fn a_case_gets_the_answers_that_a_node_gives() {
    let cluster = Cluster::start(1, KINDS);
    let node = &cluster[0];
    let terms = json!({"plan": "pro", "seats": 3});
    node.put_account("b", &terms).is(200);
    let mut steps = vec![json!({"accounts": {"b": terms}})];
    let mut open = [const { VecDeque::new() }; 2];
    let (mut seed, mut refusers) = (7_u64, BTreeSet::new());
    for _ in 0..160 {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let pick = |shift: u64, among: u64| ((seed >> shift) % among) as usize;
        let which = pick(20, 4);
        let operation = ["browse", "spend", "job", "login"][which];
        let held = which.checked_sub(2).map(|it| &mut open[it]);
        let keys = json!({"account": (["a", "b"][pick(30, 2)])});
        let (cost, size) = (pick(40, 4), pick(50, 120));
        let body = json!({"operation": operation, "keys": keys, "cost": cost, "size": size});
        let step = |verb: &str| json!({verb: operation, "keys": keys, "cost": cost, "size": size});
        let (mut step, answer) = match held {
            None => (step("check"), node.check(&body)),
            Some(held) if held.is_empty() || pick(58, 3) > 0 => {
                let answer = node.reserve(&body);
                held.extend(answer["reservation"]["id"].as_str().map(str::to_owned));
                (step("reserve"), answer)
            }
            Some(held) => {
                let verb = ["release", "release", "confirm"][pick(35, 3)];
                let path = format!("/v1/reservations/{}/{verb}", held.pop_front().unwrap());
                (json!({verb: operation}), node.post(&path, &json!({})))
            }
        };
        step["expect"]["status"] = answer.status.into();
        if let Some(limit) = answer["refused_by"].as_str() {
            step["expect"]["refused_by"] = limit.into();
            step["expect"]["error"]["code"] = answer["error"]["code"].clone();
            refusers.insert(limit.to_owned());
        }
        for limit in answer["limits"].as_array().into_iter().flatten() {
            let name = limit["name"].as_str().unwrap();
            for field in ["limit", "remaining", "used"] {
                step["expect"][field][name] = limit[field].clone();
            }
            step["expect"]["would_refuse"][name] = (limit["would_refuse"] == true).into();
        }
        for name in ["RateLimit-Remaining", "RateLimit-Policy", "Quota-Used"] {
            let value = answer.header(name).map_or(false.into(), Value::from);
            step["expect"]["headers"][name] = value;
        }
        steps.push(step);
    }
    assert!(refusers.len() >= 6, "{refusers:?}");
    let cases = json!({"cases": [{"name": "as a node", "steps": steps}]});
    test(KINDS, toml::to_string(&cases).unwrap(), "")
        .exits(0)
        .prints("ok as a node");
}

#[test]
fn time_passes_for_windows_locks_queues_delays_and_plans() {
    let policy = r#"
        [limits]
        bucket = { kind = "rate", algorithm = "token_bucket", limit = 2, window = "1s" }
        paced = { kind = "rate", limit = 1, window = "10s", on_exceed = "delay", max_delay = "1m" }
        guesses = { kind = "lockout", limit = 2, window = "1m", lock = "15m" }
        slots = { kind = "concurrency", limit = 1 }
        daily = { kind = "quota", limit = 5, period = "day", per = ["account"], overage = "cap" }
        [plans.pro]
        daily = 50
        [operations]
        fetch = { limits = ["bucket"] }
        send = { limits = ["paced"] }
        login = { limits = ["guesses"] }
        job = { limits = ["slots"], ttl = "20s" }
        spend = { limits = ["daily"] }
    "#;
    let steps = r#"
        { check = "fetch", repeat = 20, every = "250ms", expect.admitted = 11 },
        { check = "fetch", wait = "5s", expect.waited = "250ms" },
        { check = "fetch", wait = "100ms", expect = { status = 429, waited = "0s", retry_after = "500ms" } },
        { check = "send", repeat = 2, expect.delay = "10s" },
        { reserve = "login", then = "confirm", repeat = 5 },
        { reserve = "login", then = "release", repeat = 2 },
        { reserve = "login", expect = { refused_by = "guesses", retry_after = "15min" } },
        { advance = "15min" },
        { reserve = "login" },
        { reserve = "job" },
        { reserve = "job", wait = "30s", expect.waited = "20s" },
        { release = "job", expect = { status = 409, error.code = "expired" } },
        { accounts.acme = { plan = "pro", scheduled = { at = 2029-01-17T00:00:00Z, seats = 2, overrides.daily = 7 } } },
        { check = "spend", idempotency_key = "k", repeat = 2, expect = { replayed = true, used.daily = 1, limit.daily = 50 } },
        { advance = "2d" },
        { check = "spend", cost = 8, expect = { status = 429, limit.daily = 7, retry_after = "never" } },
        { record = "spend", cost = 8, expect = { uncharged.daily = 1, headers.Retry-After = false } },
    "#;
    test(policy, case(steps), "").exits(0);
}

#[test]
fn a_difference_is_shown_at_its_line_and_other_cases_still_run() {
    let first = case(
        "{ check = 'search' },\n{ check = 'search', expect = { remaining.burst = 1, headers.Quota-Used = 2 } },",
    );
    let second = case("{ check = 'search', repeat = 5 }").replace("'it'", "\"five\\u001b[2J\"");
    let third = case("{ check = 'search', expect.used.burst = 1 }").replace("'it'", "'fresh'");
    let cases = [first, second, third].concat();
    test(POLICY, &cases, "")
        .exits(1)
        .prints("FAIL it")
        .prints("remaining.burst: expected 1, got 0\n --> cases.toml:6:50")
        .never_says("headers.quota-used")
        .prints("status: expected 200, got 429")
        .prints("Request 3 of 5, at 2029-01-15T12:00:00Z, got 429 from burst:")
        .prints("retry-after: 3600")
        .prints("ok fresh")
        .prints("3 cases: 1 passed, 2 failed.")
        .never_says("\u{1b}");
    let difference = json!({"line": 6, "field": "remaining.burst", "expected": 1, "actual": 0});
    test(POLICY, &cases, "--json").exits(1).has(json!({
        "passed": 1,
        "failed": 2,
        "cases": [
            {"name": "it", "passed": false, "differences": [difference]},
            {"request": 3, "answer": {"status": 429, "body": {"refused_by": "burst"}}},
            {"name": "fresh", "passed": true},
        ],
    }));
}

#[test]
fn every_kind_of_expectation_can_fail() {
    for (expect, message) in [
        ("status = 429", "status: expected 429, got 200"),
        ("refused_by = 'burst'", r#"expected "burst", got none"#),
        ("admitted = 0", "admitted: expected 0, got 1"),
        ("operation = 'job'", r#"expected "job", got "search""#),
        ("replayed = true", "expected true, got false"),
        ("retry_after = '60s'", r#"expected "1min", got none"#),
        ("delay = '1s'", r#"expected "1s", got "0s""#),
        ("waited = '1s'", r#"expected "1s", got "0s""#),
        ("limit.units = 'unlimited'", "got 100"),
        ("used.slots = 0", "used.slots: expected 0, got none"),
        ("uncharged.units = 1", "expected 1, got none"),
        ("would_refuse.trial = true", "expected true, got false"),
        ("headers.Quota-Used = false", r#"expected none, got "1""#),
        ("error.a.b = 1", "error.a.b: expected 1, got none"),
    ] {
        let step = format!("{{ check = 'search', expect = {{ {expect} }} }}");
        test(POLICY, case(&step), "").exits(1).prints(message);
    }
    // A failure is not a limit's refusal.
    test(POLICY, case("{ check = 'serch', expect.admitted = 0 }"), "")
        .exits(1)
        .prints("status: expected 200, got 400")
        .prints("unknown_operation");
}

#[test]
fn a_mistake_in_the_cases_is_named_with_its_line() {
    for (step, message) in [
        ("{ check = 'search', repaet = 2 }", "did you mean `repeat`?"),
        ("{ chek = 'search' }", "did you mean `check`?"),
        ("{ check = 'search', expect.staus = 1 }", "mean `status`?"),
        ("{ check = 'search', expect.used.brust = 1 }", "`burst`?"),
        ("{ check = 'search', expect.used = 1 }", "name the limit"),
        ("{ check = 'search', ttl = '1s' }", "unknown field `ttl`"),
        ("{ check = 'search', every = '1s' }", "has no effect"),
        ("{ check = 'search', advance = '1s' }", "make two steps"),
        ("{ check = 'search', repeat = 0 }", "between 1 and 1000000"),
        ("{ advance = 10 }", "has no unit"),
        ("{ advance_to = 2029-02-01 }", "with its offset"),
        ("{ advance_to = 2020-01-01T00:00:00Z }", "already at 2029"),
        ("{ advance_to = 9000-01-01T00:00:00Z }", "past the year"),
        ("{ confirm = 'job' }", "no earlier step reserves `job`"),
        (
            "{ reserve = 'job' }, { release = 'job', repeat = 2 }",
            "left",
        ),
        ("{ accounts.acme.plan = 'gold' }", "gold"),
        ("{ accounts.acme.sets = 2 }", "unknown field `sets`"),
    ] {
        let cases = case(&format!("{step}, {{ check = 'spend' }}"));
        test(POLICY, &cases, "")
            .exits(1)
            .complains(message)
            .complains("cases.toml:5:")
            .never_says("passed");
    }
    test(POLICY, case("{ check = 'search', a = 1, b = 2 }"), "--json")
        .exits(1)
        .has(json!({"error": {"code": "invalid_cases", "problems": [{"line": 5}, {"line": 5}]}}));
    let valid = case("{ check = 'search' }");
    for (cases, message) in [
        (String::new(), "there is no case"),
        (case("{ advance = '1s' }"), "makes no request"),
        (valid.repeat(2), "two cases are named `it`"),
        (valid.replace("[[cases]]", "[cases]"), "double brackets"),
        (valid.replace("[[cases]]", "[[case]]"), "mean `cases`?"),
        (valid.replace("'it'", "“it”"), "curly quotes"),
    ] {
        test(POLICY, cases, "").exits(1).complains(message);
    }
    test("limits.a.kind = 'rat'", &valid, "")
        .exits(1)
        .complains("policy.toml is not a valid policy");
    run(&mut command("policy test - -")).exits(2);
}

#[test]
fn cases_are_read_however_they_are_saved() {
    let cases =
        case("{ check = 'GET /café/search', keys.account = 'café', expect.used.burst = 2 }");
    for saved in saved::variants(&cases) {
        test(POLICY, saved, "")
            .exits(1)
            .prints("used.burst: expected 2, got 1\n --> cases.toml:5:");
    }
}

#[test]
fn the_manuals_cases_pass() {
    let manual = include_str!("../../../docs/policy-tests.md");
    let (_, rest) = manual.split_once("```toml\n").unwrap();
    let (cases, _) = rest.split_once("```").unwrap();
    let policy = include_str!("../../../cluster/policies/dev.toml");
    test(policy, cases, "").exits(0).prints("2 passed");
}
