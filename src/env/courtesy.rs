//! Keeping long work from holding up a request that wakes on its core.
//!
//! Such a request may wait for some milliseconds, until the kernel's next tick, even behind a thread of
//! the lowest priority, which under full load would starve besides. So long work yields the core often.
//! Others also crowd onto the remaining cores, and the kernel moves them only to one that is idle. So while
//! they take what is yielded, the work sleeps now and then. Neither costs anything on a core that nobody wants.

use std::cell::Cell;
use std::future::poll_fn;
use std::ops::Range;
use std::task::Poll;
use std::time::Duration;

use super::clock::{Instant, Moment, sleep};
use super::world::simulated;

const YIELD_EVERY: Duration = Duration::from_micros(50);
/// After a long wait, the work goes on for this part of that before it yields again.
const PART_OF_WAIT: u32 = 4;
/// A yield that takes so long has let another thread run, and the core then counts as wanted for a while.
const TAKEN: Duration = Duration::from_micros(30);
const WANTED_FOR: Duration = Duration::from_millis(20);
/// A [`Throttle`] rests as often, so that it needs no naps besides.
const NAP_EVERY: Duration = Duration::from_micros(200);
const NAP: Duration = Duration::from_micros(50);
const ALLOCATIONS_IN_STEP: u32 = 32;

// The allocator reads these, so they must need neither allocation nor a destructor.
thread_local! {
    static PAUSES: Cell<Pauses> = const { Cell::new(Pauses::FIRST) };
    /// Until the next step, or 0 outside [`making_way`].
    static ALLOCATIONS_LEFT: Cell<u32> = const { Cell::new(0) };
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Pause {
    Yield,
    Nap,
}

impl Pause {
    fn take(self, from: Moment) {
        match self {
            Pause::Yield => std::thread::yield_now(),
            Pause::Nap => std::thread::sleep(NAP),
        }
        PAUSES.set(PAUSES.get().after(self, from..Moment::real()));
    }
}

/// When a thread's next are due.
#[derive(Clone, Copy)]
struct Pauses {
    next: Moment,
    next_nap: Moment,
    wanted_until: Moment,
}

impl Pauses {
    const FIRST: Pauses = Pauses {
        next: Moment::ZERO,
        next_nap: Moment::ZERO,
        wanted_until: Moment::ZERO,
    };

    fn due(self, now: Moment) -> Option<Pause> {
        let naps = (self.next_nap..self.wanted_until).contains(&now);
        (self.next <= now).then_some(if naps { Pause::Nap } else { Pause::Yield })
    }

    fn after(mut self, pause: Pause, Range { start, end }: Range<Moment>) -> Pauses {
        match pause {
            Pause::Yield if end.since(start) >= TAKEN => self.wanted_until = end + WANTED_FOR,
            Pause::Yield => {}
            Pause::Nap => self.next_nap = end + NAP_EVERY,
        }
        self.next = end + YIELD_EVERY.max(end.since(start) / PART_OF_WAIT);
        self
    }
}

/// To be called between the small steps of long work, with the ledger not locked.
pub fn make_way() {
    pause_as(|due| due);
}

/// The same on a thread that may have others' requests to answer.
pub fn make_way_awake() {
    pause_as(|_| Pause::Yield);
}

fn pause_as(choose: fn(Pause) -> Pause) {
    if simulated().is_none()
        && let now = Moment::real()
        && let Some(due) = PAUSES.get().due(now)
    {
        choose(due).take(now);
    }
}

/// For work that has no steps of its own, such as a library's parser: it makes way as it allocates and
/// frees memory. It must take no lock that a decision needs.
pub fn making_way<T>(work: impl FnOnce() -> T) -> T {
    let outside = ALLOCATIONS_LEFT.replace(ALLOCATIONS_IN_STEP * u32::from(simulated().is_none()));
    let result = work();
    ALLOCATIONS_LEFT.set(outside);
    result
}

/// About how long work that makes way takes on a busy machine, if it took so long on an idle one.
pub fn at_worst(took: Duration) -> Duration {
    took * (PART_OF_WAIT + 2)
}

/// Within [`making_way`], counts work as of so many allocations. The allocator calls this each time.
#[inline]
pub fn note_work(allocations: u32) {
    match ALLOCATIONS_LEFT.get() {
        0 => {}
        left if left <= allocations => end_step(),
        left => ALLOCATIONS_LEFT.set(left - allocations),
    }
}

#[cold]
fn end_step() {
    ALLOCATIONS_LEFT.set(ALLOCATIONS_IN_STEP);
    make_way();
}

/// Lets this worker's other tasks run that are ready now. tokio's `yield_now` may come back ahead of them.
pub async fn pass() {
    let mut has_passed = false;
    let pass = poll_fn(|context| {
        if std::mem::replace(&mut has_passed, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    });
    pass.await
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
        if worked >= NAP_EVERY {
            std::thread::sleep((worked * Self::REST_TIMES).min(Self::LONGEST_REST));
            let now = Moment::real();
            PAUSES.set(PAUSES.get().after(Pause::Nap, now..now));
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

/// For an operator who sends much to the log: between the rounds, decisions have it to themselves.
pub struct Rounds {
    /// How much to send in the next.
    pub size: usize,
    sizes: [usize; 2],
}

impl Rounds {
    /// After such a round, as between distant nodes, more adds little to its time.
    const SLOW: Duration = Duration::from_millis(50);
    const LONGEST_REST: Duration = Duration::from_millis(5);

    pub fn of(size: usize, when_slow: usize) -> Rounds {
        let sizes = [size, when_slow];
        Rounds { size, sizes }
    }

    /// Then rests for as long as that took, up to a few milliseconds.
    pub async fn run<T>(&mut self, round: impl Future<Output = T>) -> T {
        let started = Instant::now();
        let result = round.await;
        self.size = self.sizes[usize::from(started.elapsed() >= Self::SLOW)];
        sleep(started.elapsed().min(Self::LONGEST_REST)).await;
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MICRO: Duration = Duration::from_micros(1);

    /// The part of a second that the work gets, and its naps, if a yield takes as long as `others` says.
    fn work(others: impl Fn(Duration) -> Duration) -> (f64, u32) {
        let (mut pauses, mut now, mut worked, mut naps) = (Pauses::FIRST, Duration::ZERO, 0, 0);
        while now < Duration::from_secs(1) {
            let start = Moment::ZERO + now;
            let Some(pause) = pauses.due(start) else {
                (now, worked) = (now + MICRO, worked + 1);
                continue;
            };
            naps += u32::from(pause == Pause::Nap);
            now += others(now) + NAP * u32::from(pause == Pause::Nap);
            pauses = pauses.after(pause, start..Moment::ZERO + now);
        }
        ((worked * MICRO).div_duration_f64(now), naps)
    }

    #[test]
    fn work_naps_only_while_others_want_its_core() {
        assert_eq!(work(|_| Duration::ZERO), (1.0, 0));
        let (part, naps) = work(|now| TAKEN * u32::from(now < WANTED_FOR));
        assert!(part > 0.97 && (100..200).contains(&naps), "{part}, {naps}");
    }

    #[test]
    fn work_is_never_slower_than_at_worst() {
        for wait in [30, 200, 1000, 20_000] {
            let (part, _) = work(|_| wait * MICRO);
            assert!(at_worst(MICRO).mul_f64(part) >= MICRO, "{wait}: {part}");
        }
    }

    #[test]
    fn work_still_makes_way_after_a_part_that_does() {
        making_way(|| {
            making_way(|| ());
            assert_ne!(ALLOCATIONS_LEFT.get(), 0);
        });
        assert_eq!(ALLOCATIONS_LEFT.get(), 0);
    }
}
