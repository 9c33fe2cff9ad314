//! The time of a simulation, and a digest of all that has happened in it.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

#[derive(Default)]
pub struct Trace {
    now_ms: AtomicU64,
    hasher: Mutex<DefaultHasher>,
    /// How often each was reached, by any node.
    pub landmarks: Mutex<BTreeMap<String, u64>>,
}

impl Trace {
    /// True time, since the start.
    pub fn now_ms(&self) -> u64 {
        self.now_ms.load(Relaxed)
    }

    pub fn tick(&self) {
        self.now_ms.fetch_add(1, Relaxed);
    }

    pub fn note(&self, event: impl Hash) {
        (self.now_ms(), event).hash(&mut *self.hasher.lock());
    }

    pub fn digest(&self) -> String {
        format!("{:016x}", self.hasher.lock().finish())
    }
}
