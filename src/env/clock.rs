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
