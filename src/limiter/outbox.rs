//! The ledger's outbox, as the sender of webhooks and the status see it.

use std::sync::Arc;

use super::Error;
use super::handle::{LedgerHandle, deadline};
use super::keys::{digest, shown};
use crate::ledger::{Command, Delivery, Digest, Event, ReceiverHealth, Time, codec};
use crate::wire;

/// An event that this node is to send.
pub struct Outgoing {
    pub number: u64,
    /// The same at every node, and unlike any other event's, even after a restore.
    pub id: Digest,
    pub event: Arc<Event>,
    /// The event's, as the present policy lets them be shown.
    pub keys: wire::Keys,
    pub url: String,
    pub health: ReceiverHealth,
}

pub struct OutboxStatus {
    pub has_receiver: bool,
    pub waiting: usize,
    pub health: ReceiverHealth,
}

pub struct Events {
    pub(super) ledger: Arc<LedgerHandle>,
}

impl Events {
    /// At the leader, the first event from the number `untried` on, or else from `retry` on, or else
    /// the oldest.
    pub fn outgoing(&self, untried: u64, retry: u64) -> Option<Outgoing> {
        let outgoing = {
            let ledger = self.ledger.read().ok()?;
            let (number, event) = (ledger.outbox().next_from(untried))
                .filter(|(number, _)| *number >= untried)
                .or_else(|| ledger.outbox().next_from(retry))?;
            let keys = shown(&ledger, &event.keys);
            Outgoing {
                number,
                id: digest(&ledger, [b"event", &*codec::encode(&(number, &event))]).ok()?,
                event,
                keys,
                url: ledger.policy().notify.as_ref()?.url.clone(),
                health: ledger.outbox().health().clone(),
            }
        };
        (self.ledger.consensus.status().role == "leader").then_some(outgoing)
    }

    pub async fn real_time(&self) -> Time {
        self.ledger.consensus.real_time().await
    }

    pub async fn note_delivery(&self, delivery: Delivery) -> Result<(), Error> {
        let noted = self.ledger.submit(Command::Delivery(delivery), deadline());
        noted.await.map(drop)
    }

    /// As this node's replica has it, with or without a quorum.
    pub fn status(&self) -> OutboxStatus {
        let ledger = self.ledger.consensus.ledger();
        OutboxStatus {
            has_receiver: ledger.policy().notify.is_some(),
            waiting: ledger.outbox().waiting(),
            health: ledger.outbox().health().clone(),
        }
    }
}
