//! Keeping long work from holding up a request that wakes on its core.
//!
//! Such a request may wait for some milliseconds, until the kernel's next tick, even behind a thread of
//! the lowest priority. So long work yields the core often. That costs nothing while no other thread
//! wants it, and leaves the work about a tenth of its usual share while many do.

use std::cell::Cell;
use std::time::Duration;

use super::clock::Moment;
use super::world::simulated;

const YIELD_EVERY: Duration = Duration::from_micros(150);
const ALLOCATIONS_IN_STEP: u32 = 32;
/// After this, someone is waiting for work that a busy machine has all but starved.
const COURTEOUS_FOR: Duration = Duration::from_secs(2);

// The allocator reads these, so they must need neither allocation nor a destructor.
thread_local! {
    static YIELDED: Cell<Moment> = const { Cell::new(Moment::ZERO) };
    /// Until the next step, or 0 outside [`making_way`].
    static ALLOCATIONS_LEFT: Cell<u32> = const { Cell::new(0) };
    static UNTIL: Cell<Moment> = const { Cell::new(Moment::ZERO) };
}

/// To be called between the small steps of long work, with the ledger not locked.
pub fn make_way() {
    if simulated().is_none() {
        step(Moment::real());
    }
}

fn step(now: Moment) {
    if now.since(YIELDED.get()) >= YIELD_EVERY {
        std::thread::yield_now();
        YIELDED.set(Moment::real());
    }
}

/// For work that has no steps of its own, such as a library's parser: it makes way as it allocates and
/// frees memory. It must take no lock that a decision needs.
pub fn making_way<T>(work: impl FnOnce() -> T) -> T {
    if simulated().is_some() {
        return work();
    }
    UNTIL.set(Moment::real() + COURTEOUS_FOR);
    ALLOCATIONS_LEFT.set(ALLOCATIONS_IN_STEP);
    let result = work();
    ALLOCATIONS_LEFT.set(0);
    result
}

/// About how long [`making_way`] takes on a busy machine, for work that took so long on an idle one.
pub fn at_worst(took: Duration) -> Duration {
    (took * 10).min(COURTEOUS_FOR + took * 2)
}

/// The allocator calls this each time.
#[inline]
pub fn note_allocation() {
    match ALLOCATIONS_LEFT.get() {
        0 => {}
        1 => end_step(),
        left => ALLOCATIONS_LEFT.set(left - 1),
    }
}

#[cold]
fn end_step() {
    let now = Moment::real();
    ALLOCATIONS_LEFT.set(ALLOCATIONS_IN_STEP * u32::from(now < UNTIL.get()));
    step(now);
}
