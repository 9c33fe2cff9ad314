//! Keeping long work from holding up a request that wakes on its core.
//!
//! Such a request may wait for some milliseconds, until the kernel's next tick, even behind a thread of
//! the lowest priority, which under full load would starve besides. So long work yields the core often.
//! That costs nothing while no other thread wants it.

use std::cell::Cell;
use std::time::Duration;

use super::clock::{Instant, Moment};
use super::world::simulated;

const YIELD_EVERY: Duration = Duration::from_micros(50);
/// After a long wait, the work goes on for this part of that before it yields again.
const PART_OF_WAIT: u32 = 4;
const ALLOCATIONS_IN_STEP: u32 = 32;

// The allocator reads these, so they must need neither allocation nor a destructor.
thread_local! {
    static NEXT_YIELD: Cell<Moment> = const { Cell::new(Moment::ZERO) };
    /// Until the next step, or 0 outside [`making_way`].
    static ALLOCATIONS_LEFT: Cell<u32> = const { Cell::new(0) };
}

/// To be called between the small steps of long work, with the ledger not locked.
pub fn make_way() {
    if simulated().is_none() {
        yield_if_due();
    }
}

fn yield_if_due() {
    let before = Moment::real();
    if NEXT_YIELD.get() <= before {
        std::thread::yield_now();
        let now = Moment::real();
        NEXT_YIELD.set(now + YIELD_EVERY.max(now.since(before) / PART_OF_WAIT));
    }
}

/// For work that has no steps of its own, such as a library's parser: it makes way as it allocates and
/// frees memory. It must take no lock that a decision needs.
pub fn making_way<T>(work: impl FnOnce() -> T) -> T {
    ALLOCATIONS_LEFT.set(ALLOCATIONS_IN_STEP * u32::from(simulated().is_none()));
    let result = work();
    ALLOCATIONS_LEFT.set(0);
    result
}

/// About how long work that makes way takes on a busy machine, if it took so long on an idle one.
pub fn at_worst(took: Duration) -> Duration {
    took * (PART_OF_WAIT + 2)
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
    ALLOCATIONS_LEFT.set(ALLOCATIONS_IN_STEP);
    yield_if_due();
}

/// Between the steps of work that nobody waits for.
pub fn rest() {
    std::thread::sleep(Duration::from_millis(1));
}

/// For work that can take its time: it also rests, and so leaves most of a core and the disk to others.
pub struct Throttle {
    rested: Instant,
}

impl Throttle {
    const WORK_FOR: Duration = Duration::from_micros(200);
    const REST_TIMES: u32 = 3;
    /// Time spent waiting for a slow disk needs no rest.
    const LONGEST_REST: Duration = Duration::from_millis(3);

    pub fn start() -> Throttle {
        let rested = Instant::now();
        Throttle { rested }
    }

    /// To be called between small steps. It blocks.
    pub fn step(&mut self) {
        let worked = self.rested.elapsed();
        if worked >= Self::WORK_FOR {
            std::thread::sleep((worked * Self::REST_TIMES).min(Self::LONGEST_REST));
            self.rested = Instant::now();
        } else {
            make_way();
        }
    }
}

/// A walk over small records that rests as a [`Throttle`] does. It blocks.
pub fn throttled<T>(records: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
    /// Few enough for the throttle, and enough that reading the clock costs little.
    const RECORDS_PER_STEP: usize = 128;
    let mut throttle = Throttle::start();
    records.enumerate().map(move |(number, record)| {
        if number.is_multiple_of(RECORDS_PER_STEP) {
            throttle.step();
        }
        record
    })
}
