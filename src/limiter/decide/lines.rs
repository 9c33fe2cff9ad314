//! Where requests with `wait_ms` queue: one first-come, first-served line for each counter.
//!
//! Only the head of a line tries again. A request leaves its line by being dropped, so a caller
//! that hangs up loses its place at once.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::consensus::Unavailable;
use crate::env::clock::{Instant, timeout_at};
use crate::ledger::CounterId;

const MAX_WAITING: usize = 10_000;

#[derive(Default)]
pub struct Lines(Mutex<State>);

#[derive(Default)]
struct State {
    lines: HashMap<CounterId, Line>,
    waiting: usize,
}

struct Line {
    /// One permit, which the semaphore gives out in the order of asking.
    head: Arc<Semaphore>,
    waiting: usize,
    /// What all in the line ask for together.
    wanted: u128,
}

/// A place in a line.
pub struct Ticket<'a> {
    lines: &'a Lines,
    pub counter: CounterId,
    amount: u64,
    turn: Option<OwnedSemaphorePermit>,
}

impl Lines {
    pub fn waiting(&self) -> usize {
        self.0.lock().waiting
    }

    /// What the requests that wait for this counter ask for, if any do.
    pub fn wanted(&self, counter: &CounterId) -> Option<u64> {
        let wanted = self.0.lock().lines.get(counter)?.wanted;
        Some(u64::try_from(wanted).unwrap_or(u64::MAX))
    }

    /// Joins a line, and returns at its head or at `until`, whichever comes first.
    pub async fn join(
        &self,
        counter: CounterId,
        amount: u64,
        until: Instant,
    ) -> Result<Ticket<'_>, Unavailable> {
        let head = {
            let mut state = self.0.lock();
            // No line is longer than the room that is left, so that one cannot crowd out the rest.
            let ahead = state.lines.get(&counter).map_or(0, |line| line.waiting);
            if state.waiting + ahead >= MAX_WAITING {
                return Err(Unavailable::Overloaded);
            }
            state.waiting += 1;
            let line = state.lines.entry(counter.clone()).or_insert_with(|| Line {
                head: Arc::new(Semaphore::new(1)),
                waiting: 0,
                wanted: 0,
            });
            line.waiting += 1;
            line.wanted += u128::from(amount);
            line.head.clone()
        };
        let mut ticket = Ticket {
            lines: self,
            counter,
            amount,
            turn: None,
        };
        let turn = timeout_at(until, head.acquire_owned()).await;
        ticket.turn = turn.ok().and_then(Result::ok);
        Ok(ticket)
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        let mut state = self.lines.0.lock();
        state.waiting -= 1;
        if let Some(line) = state.lines.get_mut(&self.counter) {
            line.waiting -= 1;
            line.wanted -= u128::from(self.amount);
            if line.waiting == 0 {
                state.lines.remove(&self.counter);
            }
        }
    }
}
