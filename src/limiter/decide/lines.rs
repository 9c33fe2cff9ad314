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
use crate::ledger::{CounterId, Tenant};

const MAX_WAITING: usize = 10_000;
/// As with the state, an account may have so many times what is still free.
const SHARE_OF_FREE: usize = 15;

#[derive(Default)]
pub struct Lines(Mutex<State>);

#[derive(Default)]
struct State {
    lines: HashMap<CounterId, Line>,
    waiting: usize,
    by_tenant: HashMap<[u8; 4], usize>,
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
    tenant: Tenant,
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
        tenant: Tenant,
        counter: CounterId,
        amount: u64,
        until: Instant,
    ) -> Result<Ticket<'_>, Unavailable> {
        let head = {
            let mut state = self.0.lock();
            // No line is longer than the room that is left, so that one cannot crowd out the rest.
            let ahead = state.lines.get(&counter).map_or(0, |line| line.waiting);
            let (own, free) = (state.by_tenant.get(&tenant.0), MAX_WAITING - state.waiting);
            if ahead >= free || own.is_some_and(|own| *own >= SHARE_OF_FREE * free) {
                return Err(Unavailable::Overloaded);
            }
            *state.by_tenant.entry(tenant.0).or_default() += 1;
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
            tenant,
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
        if let Some(own) = state.by_tenant.remove(&self.tenant.0).filter(|it| *it > 1) {
            state.by_tenant.insert(self.tenant.0, own - 1);
        }
        if let Some(line) = state.lines.get_mut(&self.counter) {
            line.waiting -= 1;
            line.wanted -= u128::from(self.amount);
            if line.waiting == 0 {
                state.lines.remove(&self.counter);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::TableId;

    #[tokio::test]
    async fn an_account_with_many_counters_leaves_places_for_others() {
        let (lines, mut tickets) = (Lines::default(), Vec::new());
        let join = async |tenant, number| {
            let counter = CounterId {
                table: TableId(number),
                key: ["a"].into_iter().collect(),
            };
            lines
                .join(Tenant([tenant; 4]), counter, 1, Instant::now())
                .await
        };
        while let Ok(ticket) = join(1, tickets.len() as u64).await {
            tickets.push(ticket);
        }
        assert_eq!(tickets.len(), 9375);
        assert!(join(2, u64::MAX).await.is_ok());
        tickets.clear();
        assert!(lines.0.lock().by_tenant.is_empty());
    }
}
