//! Real `quorate` processes on loopback, and the means to talk to them.
//!
//! Everything here is synchronous, and cleans up when it is dropped. A test waits on a condition,
//! and sleeps only where the passing of time is what it tests.

pub mod cluster;
pub mod http;
pub mod machine;
pub mod node;
pub mod process;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

/// Long enough that only a fault, never a busy machine, runs it out.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Polls until `probe` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

/// Polls until `holds` is true.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// Runs `job(0)` to `job(count - 1)`, `width` at a time, and gives their results in that order.
pub fn in_parallel<T: Send>(count: usize, width: usize, job: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let next = AtomicUsize::new(0);
    let start = std::sync::Barrier::new(width);
    let work = || {
        start.wait();
        std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|&index| index < count)
            .map(|index| (index, job(index)))
            .collect::<Vec<_>>()
    };
    let mut results: Vec<_> = thread::scope(|scope| {
        let workers: Vec<_> = (0..width).map(|_| scope.spawn(work)).collect();
        workers
            .into_iter()
            .flat_map(|worker| worker.join().expect("a parallel job failed"))
            .collect()
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
