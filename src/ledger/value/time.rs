//! Cluster time. The ledger reads no clock: every time comes in as an argument.

use serde::{Deserialize, Serialize};

/// After this long by the leader's clock, no earlier quorum proof is alive by its holder's.
pub const PROOFS_GONE_MS: u64 = 1100;

/// Milliseconds of cluster time since the Unix epoch.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Time(pub u64);

impl Time {
    /// Later than every real time: the end of what never ends.
    pub const NEVER: Time = Time(u64::MAX);

    pub fn plus(self, ms: u64) -> Time {
        Time(self.0.saturating_add(ms))
    }

    pub fn minus(self, ms: u64) -> Time {
        Time(self.0.saturating_sub(ms))
    }

    /// Milliseconds from `earlier` to this, or 0 if it is not earlier.
    pub fn since(self, earlier: Time) -> u64 {
        self.0.saturating_sub(earlier.0)
    }

    /// The same instant for calendars and display, which stop at the year 9999.
    pub fn timestamp(self) -> jiff::Timestamp {
        i64::try_from(self.0)
            .ok()
            .and_then(|ms| jiff::Timestamp::from_millisecond(ms).ok())
            .unwrap_or(jiff::Timestamp::MAX)
    }
}

impl From<jiff::Timestamp> for Time {
    fn from(timestamp: jiff::Timestamp) -> Time {
        Time(u64::try_from(timestamp.as_millisecond()).unwrap_or(0))
    }
}

/// The time that a leader puts on a batch.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub now: Time,
    /// A time that [`Now::latest`] has reached on every node that still holds a quorum proof. It is
    /// `now`, except for as long as proofs from before a jump of cluster time may be alive.
    pub known: Time,
}

/// A time with no jump behind it.
impl From<Time> for Stamp {
    fn from(now: Time) -> Stamp {
        Stamp { now, known: now }
    }
}

/// What a node with a quorum proof knows of cluster time: unless it has jumped since the proof,
/// it lies between these two. `earliest` never goes back, so it is the later of them for a while if a
/// restarted leader has only the log and slow clocks to go by.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Now {
    pub earliest: Time,
    pub latest: Time,
}
