//! Three clocks: [`Instant`] for timeouts, [`Moment`] for the lives of quorum proofs, and the wall.
//!
//! `Instant` and the timers are tokio's, whose time belongs to the runtime that a node is given.

use std::ops::Add;
use std::time::{Duration, SystemTime};

pub use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::world::simulated;

/// A reading of this machine's monotonic clock.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(Duration);

impl Moment {
    pub(super) const ZERO: Moment = Moment(Duration::ZERO);

    /// Counts suspend, so that a proof does not outlive a machine's sleep.
    pub fn now() -> Moment {
        simulated().map_or_else(Moment::real, |world| Moment(world.uptime()))
    }

    #[cfg(target_os = "linux")]
    pub(super) fn real() -> Moment {
        let time = rustix::time::clock_gettime(rustix::time::ClockId::Boottime);
        Moment(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    }

    #[cfg(not(target_os = "linux"))]
    pub(super) fn real() -> Moment {
        use std::sync::LazyLock;
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        Moment(START.elapsed())
    }

    pub fn since(self, earlier: Moment) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

impl Add<Duration> for Moment {
    type Output = Moment;

    fn add(self, duration: Duration) -> Moment {
        Moment(self.0 + duration)
    }
}

/// This machine's time of day, in milliseconds since 1970. It may be wrong, and may go back.
pub fn wall_ms() -> u64 {
    if let Some(world) = simulated() {
        return world.wall_ms();
    }
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    since_epoch.as_millis() as u64
}

/// The same in nanoseconds, for spans.
pub fn wall_ns() -> u64 {
    if let Some(world) = simulated() {
        return world.wall_ms() * 1_000_000;
    }
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    since_epoch.as_nanos() as u64
}

/// Keeps long work on a thread of its own from holding a core for more than a moment.
///
/// A lower priority would not do: under full load the work would starve, and sled's shared threads
/// would inherit it.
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
