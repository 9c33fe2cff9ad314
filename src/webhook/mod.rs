//! Sends the ledger's events to the policy's receiver, one at a time, from whichever node leads.
//!
//! No decision waits for any of this. What came of an attempt goes into the ledger, so every node
//! shows it, and a new leader carries on from there.

mod payload;
mod post;
mod signer;

use std::sync::Arc;
use std::time::Duration;

use metrics::counter;
use tokio::time::{Instant, sleep};

use self::post::Poster;
pub use self::signer::{HOW_TO_MAKE, Signer};
use crate::ledger::{Delivery, UNREACHABLE_AFTER};
use crate::limiter::{Limiter, Outgoing};

const LOOK_EVERY: Duration = Duration::from_millis(100);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const PROBE_EVERY: Duration = Duration::from_secs(10);
const DELIVERIES: &str = "quorate_webhook_deliveries_total";

pub async fn deliver(limiter: Arc<Limiter>, signer: Signer) {
    let delivered = counter!(DELIVERIES, "outcome" => "delivered");
    let failed = counter!(DELIVERIES, "outcome" => "failed");
    let mut poster = Poster::new(signer);
    // It goes round the outbox, so that an event that is never accepted does not block the rest.
    let mut from = 0;
    loop {
        let Some(outgoing) = limiter.outgoing(from) else {
            from = 0;
            sleep(LOOK_EVERY).await;
            continue;
        };
        let Err(failure) = poster.post(&outgoing).await else {
            delivered.increment(1);
            if outgoing.health.is_unreachable() {
                tracing::info!("the receiver of webhooks is back");
            }
            // If this is lost, the event is sent again.
            let noted = limiter.note_delivery(Delivery::Accepted(outgoing.number));
            if noted.await.is_err() {
                sleep(FIRST_PAUSE).await;
            }
            from = outgoing.number + 1;
            continue;
        };
        failed.increment(1);
        note_failure(&limiter, &outgoing, failure.why).await;
        from = outgoing.number + u64::from(failure.may_be_this_event);

        let until = Instant::now() + pause_after(outgoing.health.failures + 1);
        // A corrected URL is tried at once.
        let is_same = || {
            limiter
                .outgoing(from)
                .is_none_or(|it| it.url == outgoing.url)
        };
        while Instant::now() < until && is_same() {
            tokio::time::sleep_until(until.min(Instant::now() + LOOK_EVERY)).await;
        }
    }
}

async fn note_failure(limiter: &Limiter, outgoing: &Outgoing, why: String) {
    let health = &outgoing.health;
    // Probes that keep failing alike write nothing, to the ledger or the log.
    if health.is_unreachable() && health.last_error.as_deref() == Some(&why) {
        return;
    }
    match health.failures + 1 {
        UNREACHABLE_AFTER.. => tracing::error!(why, "the receiver of webhooks is unreachable"),
        _ => tracing::warn!(why, "a webhook was not delivered, and will be tried again"),
    }
    limiter
        .note_delivery(Delivery::Failed(why.into()))
        .await
        .ok();
}

fn pause_after(failures: u32) -> Duration {
    match failures {
        UNREACHABLE_AFTER.. => PROBE_EVERY,
        _ => FIRST_PAUSE * 2_u32.pow(failures - 1),
    }
}
