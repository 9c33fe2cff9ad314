//! How many connections callers may have, and which one goes when there are too many.
//!
//! A node that has run out of files can neither write its log nor reach its peers, so some are kept
//! back. At the bound a new connection takes the place of an idle one, so that idle ones shut nobody
//! out. That is picked by second chance: one that has been used since the last look goes round again.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use crate::env::clock::timeout;

const MAX_CONNECTIONS: u64 = 20_000;
/// For the log, the checkpoints, the peers and the webhooks.
const KEPT_FILES: u64 = 256;
/// A new connection is turned away if none of so many is idle.
const LOOK_AT: usize = 64;
/// So many of the kept files may be connections that were evicted, and are finishing their answers.
const CLOSING: usize = 64;
const EVICTION_TIMEOUT: Duration = Duration::from_millis(100);

/// Of all listeners together.
pub struct Connections {
    most: usize,
    room: Arc<Semaphore>,
    /// The oldest first. Those that have closed are dropped in passing.
    open: Mutex<VecDeque<Weak<Connection>>>,
}

#[derive(Default)]
pub struct Connection {
    under_way: AtomicUsize,
    was_used: AtomicBool,
    evicted: Notify,
    is_closed: AtomicBool,
}

/// A request that has not been answered in full.
pub struct Call(Arc<Connection>);

impl Drop for Call {
    fn drop(&mut self) {
        self.0.under_way.fetch_sub(1, Relaxed);
    }
}

impl Connection {
    pub fn begin(self: &Arc<Self>) -> Call {
        self.under_way.fetch_add(1, Relaxed);
        self.was_used.store(true, Relaxed);
        Call(self.clone())
    }

    pub fn is_idle(&self) -> bool {
        self.under_way.load(Relaxed) == 0
    }

    /// Ends when it has to make room.
    pub async fn evicted(&self) {
        self.evicted.notified().await;
    }

    /// Evicts it without the answers that it has yet to send.
    pub fn close(&self) {
        if !self.is_closed.swap(true, Relaxed) {
            count_shed("stalled");
            self.evicted.notify_one();
        }
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }
}

fn count_shed(fate: &'static str) {
    metrics::counter!("quorate_connections_shed_total", "fate" => fate).increment(1);
}

impl Connections {
    /// For a process that may have this many files open.
    pub fn within(files: u64) -> Connections {
        let most = (files - KEPT_FILES.min(files / 2)).min(MAX_CONNECTIONS) as usize;
        Connections {
            most,
            room: Arc::new(Semaphore::new(most + CLOSING)),
            open: Mutex::default(),
        }
    }

    /// `None` turns the new connection away. The permit must be held until its socket is closed.
    pub(super) async fn admit(&self) -> Option<(Arc<Connection>, OwnedSemaphorePermit)> {
        if self.room.available_permits() <= CLOSING {
            let has_evicted = self.evict();
            count_shed(if has_evicted { "evicted" } else { "refused" });
            has_evicted.then_some(())?;
        }
        let place = timeout(EVICTION_TIMEOUT, self.room.clone().acquire_owned());
        let place = place.await.ok()?.ok()?;
        let (connection, mut open) = (Arc::<Connection>::default(), self.open.lock());
        if open.len() >= 2 * self.most {
            open.retain(|it| it.strong_count() > 0);
        }
        open.push_back(Arc::downgrade(&connection));
        Some((connection, place))
    }

    fn evict(&self) -> bool {
        let (mut open, mut passed) = (self.open.lock(), Vec::new());
        let mut victim = None;
        while victim.is_none()
            && passed.len() < LOOK_AT
            && let Some(next) = open.pop_front()
        {
            match next.upgrade() {
                Some(it) if !it.was_used.swap(false, Relaxed) && it.is_idle() => victim = Some(it),
                other => passed.extend(other),
            }
        }
        let first_idle = || Some(passed.remove(passed.iter().position(|it| it.is_idle())?));
        let victim = victim.or_else(first_idle);
        open.extend(passed.iter().map(Arc::downgrade));
        victim.inspect(|it| it.evicted.notify_one()).is_some()
    }
}
