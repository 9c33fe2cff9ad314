//! What a node has admitted by itself, as it tells the ledger.

use serde::{Deserialize, Serialize};

use super::time::Time;

/// Units that were admitted between `at` and [`Spend::latest`]. The lengths keep it short in the log.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Spend {
    pub at: Time,
    pub spread_ms: u64,
    /// Until the end of the window that the callers were told of.
    pub lasts_ms: u64,
    pub units: u64,
}

impl Spend {
    pub fn latest(self) -> Time {
        self.at.plus(self.spread_ms)
    }

    pub fn until(self) -> Time {
        self.at.plus(self.lasts_ms)
    }

    /// The same spend, moved so that it lies between these two times.
    pub fn within(self, from: Time, to: Time) -> Spend {
        let late_ms = from.since(self.latest());
        let (latest, until) = (
            self.latest().plus(late_ms).min(to),
            self.until().plus(late_ms),
        );
        let at = self.at.clamp(from, to);
        Spend {
            at,
            spread_ms: latest.since(at),
            lasts_ms: until.since(at),
            units: self.units,
        }
    }
}
