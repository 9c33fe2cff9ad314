//! Keeps long work from holding a core for more than a moment.
//!
//! A lower priority would not do: under full load the work would starve, and sled's shared threads
//! would inherit it.

use std::time::{Duration, Instant};

const WORK_FOR: Duration = Duration::from_micros(200);
const REST_TIMES: u32 = 3;
/// Time spent waiting for a slow disk needs no rest.
const LONGEST_REST: Duration = Duration::from_millis(3);

pub struct Pace {
    rested: Instant,
}

impl Pace {
    pub fn start() -> Pace {
        Pace {
            rested: Instant::now(),
        }
    }

    /// To be called between small steps. It blocks.
    pub fn step(&mut self) {
        let worked = self.rested.elapsed();
        if worked >= WORK_FOR {
            std::thread::sleep((worked * REST_TIMES).min(LONGEST_REST));
            self.rested = Instant::now();
        }
    }
}
