//! Sharing the CPU among accounts, when there is too little of it.
//!
//! Left alone, requests would wait in their sockets and in the runtime's queue, where nothing knows
//! whose they are. So while the runtime is behind, each is read and then waits in a fair [`queue`].
//! One task lets a few go on, and then goes to the back of the runtime's queue itself. That keeps the
//! runtime's queue short, and holds nobody up while a core is free.

mod order;
mod queue;

use std::hash::{BuildHasher, Hash};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Notify, oneshot};

pub use self::order::Order;
use self::queue::FairQueue;
pub use self::queue::Purpose;
use crate::consensus::{Strain, Unavailable};
use crate::env::clock::Instant;
use crate::env::courtesy::pass;
use crate::env::random::Keyed;
use crate::env::threads::blocking;

/// The runtime is behind if its queue holds this much work.
const BEHIND: Duration = Duration::from_millis(20);
/// That is measured once in so many requests.
const MEASURE_EVERY: u32 = 128;

pub struct Turn {
    /// Says whether the request is in time.
    given: Option<oneshot::Receiver<bool>>,
    /// These two keep an [`Order`].
    earlier: Option<oneshot::Receiver<()>>,
    _going_on: Option<oneshot::Sender<()>>,
}

impl Turn {
    fn of(given: oneshot::Receiver<bool>) -> Turn {
        Turn {
            given: Some(given),
            earlier: None,
            _going_on: None,
        }
    }

    pub async fn wait(self) -> Result<(), Unavailable> {
        OptionFuture::from(self.earlier).await;
        match OptionFuture::from(self.given).await {
            None | Some(Ok(true)) => Ok(()),
            Some(_) => Err(Unavailable::Overloaded),
        }
    }
}

pub struct Turns {
    is_behind: AtomicBool,
    requests: AtomicU32,
    has_work: Notify,
    hasher: Keyed,
    queue: Mutex<FairQueue<oneshot::Sender<bool>>>,
}

impl Turns {
    pub fn new() -> Turns {
        Turns {
            is_behind: AtomicBool::new(false),
            requests: AtomicU32::new(0),
            has_work: Notify::new(),
            hasher: Keyed::default(),
            queue: Mutex::new(FairQueue::new(Handle::current().metrics().num_workers())),
        }
    }

    /// What a request must wait for, if anything. `asker` gives the key that says whose it is.
    pub fn take<K: Hash>(
        &self,
        purpose: Purpose,
        asker: impl FnOnce() -> K,
    ) -> Result<Option<Turn>, Unavailable> {
        if !self.is_behind.load(Relaxed) {
            if (self.requests.fetch_add(1, Relaxed)).is_multiple_of(MEASURE_EVERY) {
                self.has_work.notify_one();
            }
            return Ok(None);
        }
        let (account, mut turn) = (self.hasher.hash_one(asker()), None);
        let caller = || {
            let (sender, receiver) = oneshot::channel();
            turn = Some(Turn::of(receiver));
            sender
        };
        self.queue
            .lock()
            .join(account, purpose, Instant::now(), caller);
        self.has_work.notify_one();
        turn.map(Some).ok_or(Unavailable::Overloaded)
    }

    /// To be awaited before the error for a bad request goes out. Those may be nobody's, and a flood of
    /// them would fill the runtime's queue like any other, so they share one line.
    pub async fn hold_back(&self) {
        if let Ok(Some(turn)) = self.take(Purpose::Settle, || ()) {
            turn.wait().await.ok();
        }
    }

    pub fn waiting(&self) -> usize {
        self.queue.lock().len()
    }

    /// Gives the turns, for as long as it is polled. `tell` is [`crate::consensus::Consensus::share_strain`].
    pub async fn run(&self, tell: impl Fn(Strain) -> Option<Instant>) {
        loop {
            let started = Instant::now();
            go_to_the_back().await;
            let now = Instant::now();
            let (called, shed_at) = {
                let mut queue = self.queue.lock();
                (queue.round(now), queue.shed_at)
            };
            let is_behind = now - started >= BEHIND || !called.is_empty();
            self.is_behind.store(is_behind, Relaxed);
            let behind = is_behind.then(|| now - started);
            if let shed_at @ Some(_) = tell(Strain { behind, shed_at }) {
                let mut queue = self.queue.lock();
                queue.shed_at = queue.shed_at.max(shed_at);
            }
            for (caller, is_in_time) in called {
                caller.send(is_in_time).ok();
            }
            if !is_behind {
                self.has_work.notified().await;
            }
        }
    }
}

/// Lets every task run that is ready now: those of this worker, and then those in the runtime's shared
/// queue, where a task goes that another thread wakes.
async fn go_to_the_back() {
    pass().await;
    blocking(|| ()).await.ok();
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tokio::task::JoinSet;

    use super::*;

    #[tokio::test]
    async fn once_the_runtime_is_behind_a_quiet_account_passes_a_flood() {
        let turns = Arc::new(Turns::new());
        let giver = turns.clone();
        tokio::spawn(async move { giver.run(|_| None).await });
        let take = |account| turns.take(Purpose::Begin, || account).unwrap();
        let mut flood = vec![loop {
            // Other work has the only core.
            let began = Instant::now();
            while began.elapsed() < BEHIND / 16 {}
            match take("hog") {
                Some(turn) => break turn,
                None if turns.requests.load(Relaxed) % 32 == 1 => tokio::task::yield_now().await,
                None => {}
            }
        }];
        flood.extend((0..2000).map(|_| take("hog").unwrap()));
        let quiet = take("quiet").unwrap();
        quiet.wait().await.unwrap();
        assert!(turns.waiting() > 1000, "{}", turns.waiting());
        JoinSet::from_iter(flood.into_iter().map(Turn::wait))
            .join_all()
            .await;
        assert_eq!(turns.waiting(), 0);
    }
}
