//! `Burst::decide` where it needs no other node: spending a share, and refusing a spent window.

use criterion::Criterion;
use quorate::internals::{Burst, Command, Now, Step, Verdict};

use crate::replica::{ME, NOW, Replica, batch};

pub fn bench(criterion: &mut Criterion) {
    let now = Now {
        earliest: NOW,
        latest: NOW,
    };
    for (name, operation, keys, admits) in [
        ("spend", "window", 1, true),
        ("spend", "window", 1000, true),
        ("refuse", "tight", 1000, false),
    ] {
        let (mut replica, mut burst) = (Replica::seeded(), Burst::new(ME, 1));
        let requests = (0..keys).map(|key| replica.request(operation, key));
        let mut requests: Vec<_> = requests.collect();
        replica.admit(&mut batch(requests.iter().cloned().map(Command::Decide)));
        let joins = burst.report(&replica.ledger).map(Command::Report);
        replica.apply(&mut batch(joins));
        let mut next = 0;
        criterion.bench_function(&format!("shares/{name}/{keys} keys"), |bencher| {
            bencher.iter(|| {
                next = (next + 1) % keys;
                let step = burst.decide(&replica.ledger, &mut requests[next], now);
                let Ok(Step::Decided(decision)) = step else {
                    panic!("it was not decided here: {step:?}");
                };
                assert_eq!(matches!(decision.verdict, Verdict::Admitted(_)), admits);
                decision
            });
        });
    }
}
