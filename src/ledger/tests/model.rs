//! Each kind of limit against a naive model that keeps every admission and finds a wait by trying
//! one millisecond after another. Equal answers mean that a retry at the advertised time is
//! admitted, and one a millisecond earlier is not.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

#[derive(Debug, Clone, Copy)]
enum Rule {
    Fixed,
    Aligned,
    Sliding,
    Bucket { burst: u64 },
}

#[derive(Debug, Clone, Copy)]
struct Rate {
    rule: Rule,
    limit: u64,
    window_ms: u64,
}

impl Rate {
    fn fields(self) -> String {
        let rule = match self.rule {
            Rule::Fixed => "align = false".to_owned(),
            Rule::Aligned => "align = true".to_owned(),
            Rule::Sliding => "algorithm = 'sliding'".to_owned(),
            Rule::Bucket { burst } => format!("algorithm = 'token_bucket', burst = {burst}"),
        };
        format!(
            "kind = 'rate', counts = 'units', limit = {}, window = '{}ms', {rule}",
            self.limit, self.window_ms
        )
    }

    /// Whether `cost` may join the admissions in `log`, none of which is later than `at`.
    fn fits(self, log: &[(u64, u64)], at: u64, cost: u64) -> bool {
        let since = |start: u64| {
            cost + log
                .iter()
                .filter(|entry| entry.0 >= start)
                .map(|entry| entry.1)
                .sum::<u64>()
        };
        match self.rule {
            Rule::Aligned => since(at - at % self.window_ms) <= self.limit,
            Rule::Sliding => since(at + 1 - self.window_ms) <= self.limit,
            Rule::Fixed => {
                let times = log.iter().map(|entry| entry.0).chain([at]);
                since(times.fold(0, |start, at| {
                    if at >= start + self.window_ms {
                        at
                    } else {
                        start
                    }
                })) <= self.limit
            }
            Rule::Bucket { burst } => log.iter().map(|entry| entry.0).chain([at]).all(|start| {
                since(start) * self.window_ms <= burst * self.window_ms + (at - start) * self.limit
            }),
        }
    }
}

fn any_rate() -> impl Strategy<Value = Rate> {
    let bucket = (1..9_u64).prop_map(|burst| Rule::Bucket { burst });
    let rule = prop_oneof![
        Just(Rule::Fixed),
        Just(Rule::Aligned),
        Just(Rule::Sliding),
        bucket
    ];
    (rule, 1..7_u64, 2..25_u64).prop_map(|(rule, limit, window_ms)| Rate {
        rule,
        limit,
        window_ms,
    })
}

/// Pauses and costs.
fn any_checks() -> impl Strategy<Value = Vec<(u64, u64)>> {
    prop::collection::vec((prop_oneof![Just(0), 0..4_u64, 0..40_u64], 0..5_u64), 1..50)
}

#[derive(Debug, Clone, Copy)]
enum Step {
    Wait(u64),
    Reserve(u64),
    /// Of the open reservation at this position.
    Confirm(usize, u64),
    Release(usize, bool),
    /// A reserve whose caller hangs up, and so never settles it.
    HangUp(u64),
    /// The clocks leap this far ahead, and are put right at once.
    Leap(u64),
}

fn any_steps(tick_ms: u64) -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        2 => (0..7_u64, 0..2_u64).prop_map(move |(ticks, short)| Step::Wait((ticks * tick_ms).saturating_sub(short))),
        4 => (0..6_u64).prop_map(Step::Reserve),
        1 => (0..6_u64).prop_map(Step::HangUp),
        1 => prop_oneof![2 * HOUR..3 * DAY, DAY..9999 * DAY].prop_map(Step::Leap),
        1 => (0..3_usize, 0..8_u64).prop_map(|(which, units)| Step::Confirm(which, units)),
        2 => (0..3_usize, prop::bool::weighted(0.8)).prop_map(|(which, strike)| Step::Release(which, strike)),
    ];
    prop::collection::vec(step, 1..80)
}

#[derive(Clone, Copy)]
struct Attempt {
    id: ReservationId,
    made: u64,
    units: u64,
    is_open: bool,
    has_hung_up: bool,
}

/// The position of the `which`th open attempt whose caller is still there.
fn open_one(attempts: &[Attempt], which: usize) -> Option<usize> {
    (0..attempts.len())
        .filter(|index| attempts[*index].is_open && !attempts[*index].has_hung_up)
        .nth(which)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn rates_decide_as_the_model_does(rates in prop::collection::vec(any_rate(), 1..3), checks in any_checks()) {
        let fields: Vec<_> = rates.iter().map(|rate| rate.fields()).collect();
        let mut scene = Scene::with(&fields.iter().map(String::as_str).collect::<Vec<_>>());
        let mut log = Vec::new();
        for (pause, cost) in checks {
            let now = scene.wait(pause).now.0;
            let fits = |wait: &u64| cost == 0 || rates.iter().all(|rate| rate.fits(&log, now + wait, cost));
            let expected = match Some(1000).filter(fits).and_then(|_| (0..).find(fits)) {
                Some(0) => Said::Yes,
                Some(wait) => Said::Wait(wait),
                None => Said::Never,
            };
            prop_assert_eq!(scene.check(cost), expected);
            log.extend((expected == Said::Yes && cost > 0).then_some((now, cost)));
        }
    }

    #[test]
    fn delayed_work_keeps_to_the_rate(rate in any_rate(), checks in any_checks()) {
        // An unaligned window's bounds depend on the order of booking, which the model leaves out.
        let rate = Rate { rule: if let Rule::Fixed = rate.rule { Rule::Aligned } else { rate.rule }, ..rate };
        let mut scene = Scene::with(&[&format!("{}, on_exceed = 'delay', max_delay = 'forever'", rate.fields())]);
        let mut log = Vec::new();
        for (pause, cost) in checks {
            match scene.wait(pause).check(cost) {
                Said::Yes => log.push((scene.now.0, cost)),
                Said::Delayed(delay_ms) => log.push((scene.now.0 + delay_ms, cost)),
                refused => prop_assert!(refused == Said::Never && !rate.fits(&[], scene.now.0, cost)),
            }
        }
        log.retain(|(_, cost)| *cost > 0);
        log.sort_unstable();
        for (index, &(at, cost)) in log.iter().enumerate() {
            prop_assert!(rate.fits(&log[..index], at, cost));
        }
    }

    #[test]
    fn a_quota_with_slots_decides_as_the_model_does(limit in 0..15_u64, slots in 1..6_usize, records: bool, steps in any_steps(DAY / 8)) {
        let overage = if records { "" } else { ", overage = 'refuse'" };
        let quota = format!("kind = 'quota', limit = {limit}, period = 'day'{overage}");
        let mut were_refused = Vec::new();
        let mut scene = Scene::with(&[&quota, &format!("kind = 'concurrency', limit = {slots}")]);
        let mut attempts: Vec<Attempt> = Vec::new();
        let used = |attempts: &[Attempt], at: u64| attempts.iter().filter(|it| it.made / DAY == at / DAY).map(|it| it.units).sum::<u64>();
        for step in steps {
            let now = scene.now.0;
            match step {
                Step::Wait(ms) => {
                    scene.wait(ms).sweep();
                    for attempt in attempts.iter_mut().filter(|it| it.is_open && it.made + DAY <= now + ms) {
                        let units = if were_refused.contains(&attempt.id) { attempt.units } else { 0 };
                        (attempt.is_open, attempt.units) = (false, units);
                    }
                }
                Step::Leap(ms) => drop(scene.leap(ms as i64).leap(-(ms as i64))),
                Step::Reserve(units) | Step::HangUp(units) => {
                    let (ended, open): (Vec<_>, Vec<_>) = attempts.iter().partition(|it| !it.is_open);
                    let is_over = |attempts: &[Attempt]| used(attempts, now) + units.max(1) > limit;
                    let for_quota = is_over(&attempts).then(|| if is_over(&ended) { DAY - now % DAY } else { SECOND });
                    let for_slot = (open.len() >= slots).then_some(SECOND);
                    let expected = if units.max(1) > limit { Said::Never } else { for_quota.max(for_slot).map_or(Said::Yes, Said::Wait) };
                    let request = scene.reserving(units, DAY);
                    let id = request.reserve.unwrap().id;
                    prop_assert_eq!(scene.ask(request), expected);
                    attempts.extend((expected == Said::Yes).then_some(Attempt { id, made: now, units, is_open: true, has_hung_up: matches!(step, Step::HangUp(_)) }));
                }
                Step::Confirm(which, units) => if let Some(index) = open_one(&attempts, which) {
                    let held = attempts[index];
                    let fits = records || units <= held.units || used(&attempts, held.made) - held.units + units <= limit;
                    were_refused.extend((!fits).then_some(held.id));
                    prop_assert_eq!(scene.confirm(held.id, units).is_ok(), fits);
                    attempts[index] = if fits { Attempt { units, is_open: false, ..held } } else { held };
                },
                Step::Release(which, _) => if let Some(index) = open_one(&attempts, which) {
                    scene.release(attempts.remove(index).id).unwrap();
                },
            }
            prop_assert_eq!(scene.used("a"), used(&attempts, scene.now.0));
            prop_assert_eq!(scene.used("b"), attempts.iter().filter(|it| it.is_open).count() as u64);
        }
    }

    #[test]
    fn a_lockout_decides_as_the_model_does(limit in 1..4_usize, window in 1..30_u64, clears: bool, steps in any_steps(2)) {
        let lock = 15;
        let fields = format!("kind = 'lockout', limit = {limit}, lock = '{lock}ms', window = '{window}ms', clear_on_confirm = {clears}");
        let mut scene = Scene::with(&[&fields]);
        // An ended attempt here is a failure, made at the time that it failed.
        let (mut strikes, mut locked_until) = (Vec::<Attempt>::new(), 0);
        for step in steps {
            let now = scene.now.0;
            strikes.retain(|strike| strike.is_open || now < strike.made + window);
            match step {
                Step::Wait(ms) => drop(scene.wait(ms)),
                Step::Leap(ms) => drop(scene.leap(ms as i64).leap(-(ms as i64))),
                Step::Reserve(_) | Step::HangUp(_) => {
                    let expected = match () {
                        () if now < locked_until => Said::Wait(locked_until - now),
                        () if strikes.len() >= limit => Said::Wait(SECOND),
                        () => Said::Yes,
                    };
                    let request = scene.reserving(1, DAY);
                    let id = request.reserve.unwrap().id;
                    prop_assert_eq!(scene.ask(request), expected);
                    strikes.extend((expected == Said::Yes).then_some(Attempt { id, made: now, units: 1, is_open: true, has_hung_up: matches!(step, Step::HangUp(_)) }));
                }
                Step::Confirm(which, _) => if let Some(index) = open_one(&strikes, which) {
                    scene.confirm(strikes.remove(index).id, 1).unwrap();
                    strikes.retain(|_| !clears);
                },
                Step::Release(which, strike) => if let Some(index) = open_one(&strikes, which) {
                    let attempt = strikes.remove(index);
                    scene.settle(attempt.id, Settlement::Release { strike }).unwrap();
                    strikes.extend(strike.then_some(Attempt { made: now, is_open: false, ..attempt }));
                    if strikes.iter().filter(|it| !it.is_open).count() == limit {
                        (strikes, locked_until) = (Vec::new(), now + lock);
                    }
                },
            }
        }
    }

    #[test]
    fn a_size_decides_as_the_model_does(limit in 0..9_u64, size in 0..9_u64) {
        let mut scene = Scene::with(&[&format!("kind = 'size', limit = {limit}")]);
        let said = scene.ask(scene.request(1).with(|part| part.size = Some(size)));
        prop_assert_eq!(said, if size <= limit { Said::Yes } else { Said::Never });
    }
}
