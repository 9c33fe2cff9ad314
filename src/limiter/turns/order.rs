//! Keeping one account's calls in a batch in their order.
//!
//! Turns are given on another thread, and not at all once the runtime has caught up. So a call could
//! begin before an earlier one has noticed its turn, and take a quota's last units from it.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::Turn;
use crate::ledger::Tenant;

/// For each account, what ends when its last call goes on. The calls must all be polled by one task.
#[derive(Default)]
pub struct Order(Mutex<BTreeMap<[u8; 4], oneshot::Receiver<()>>>);

impl Order {
    /// What a call must wait for, if anything.
    pub fn keep(&self, turn: Option<Turn>, tenant: impl FnOnce() -> Tenant) -> Option<Turn> {
        let mut last = self.0.lock();
        if turn.is_none() && last.is_empty() {
            return None;
        }
        let (going_on, gone) = oneshot::channel();
        Some(Turn {
            given: turn.and_then(|it| it.given),
            earlier: last.insert(tenant().0, gone),
            _going_on: Some(going_on),
        })
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_call_waits_for_the_earlier_ones_of_its_account_alone() {
        let (order, (give, given)) = (Order::default(), oneshot::channel());
        assert!(order.keep(None, || Tenant([1; 4])).is_none());
        let wait =
            |turn, account| Box::pin(order.keep(turn, || Tenant([account; 4])).unwrap().wait());
        let (first, mut second, other) =
            (wait(Some(Turn::of(given)), 1), wait(None, 1), wait(None, 2));
        assert_eq!(other.now_or_never(), Some(Ok(())));
        give.send(true).unwrap();
        assert_eq!((&mut second).now_or_never(), None);
        assert_eq!(
            [first, second].map(FutureExt::now_or_never),
            [Some(Ok(())); 2]
        );
    }
}
