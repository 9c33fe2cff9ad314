//! `Ledger::apply` of an entry of checks on live counters, at the node that proposed them.

use criterion::{Criterion, Throughput};
use quorate::internals::Command;

use crate::replica::{Replica, batch};

const CHECKS: usize = 128;

pub fn bench(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("apply");
    group.throughput(Throughput::Elements(CHECKS as u64));
    for (operation, keys) in [
        ("quota", 1),
        ("quota", 1000),
        ("quota", 100_000),
        ("window", 1000),
        ("both", 1000),
    ] {
        let mut replica = Replica::seeded();
        let check = |number| Command::Decide(replica.request(operation, number % keys));
        let entry = |first| batch((first..first + CHECKS).map(check));
        let mut entries: Vec<_> = (0..keys).step_by(CHECKS).map(entry).collect();
        entries.iter_mut().for_each(|entry| replica.admit(entry));
        let mut next = 0;
        group.bench_function(format!("{operation}/{keys} keys"), |bencher| {
            bencher.iter(|| {
                next = (next + 1) % entries.len();
                replica.admit(&mut entries[next]);
            });
        });
    }
    group.finish();
}
