//! Sends the ledger's events to the policy's receiver, one at a time, from whichever node leads.
//!
//! No decision waits for any of this. What came of an attempt goes into the ledger, so every node
//! shows it, and a new leader carries on from there.

mod post;
mod signer;

use std::sync::Arc;
use std::time::Duration;

use metrics::counter;

use self::post::{Blame, Failed, Poster};
pub use self::signer::{HOW_TO_MAKE, Signer};
use crate::env::clock::{Instant, sleep, sleep_until};
use crate::ledger::{Delivery, UNREACHABLE_AFTER};
use crate::limiter::{Events, Outgoing};

const LOOK_EVERY: Duration = Duration::from_millis(100);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const PROBE_EVERY: Duration = Duration::from_secs(10);
const MAX_REASONS: usize = 16;
const DELIVERIES: &str = "quorate_webhook_deliveries_total";

pub async fn deliver(events: Arc<Events>, signer: Signer) {
    let delivered = counter!(DELIVERIES, "outcome" => "delivered");
    let failed = counter!(DELIVERIES, "outcome" => "failed");
    let mut poster = Poster::new(signer);
    // New events go first. Retries go round the rest, so that one that is never accepted blocks none.
    let (mut untried, mut retry) = (0, 0);
    let mut reasons = Vec::new();
    loop {
        let Some(outgoing) = events.outgoing(untried, retry) else {
            sleep(LOOK_EVERY).await;
            continue;
        };
        let result = poster.post(&outgoing, events.real_time().await).await;
        let blame = result.as_ref().err().map(|failure| failure.blame);
        let is_first_try = outgoing.number >= untried;
        match (blame, is_first_try) {
            (Some(Blame::Receiver), _) => {}
            (_, true) => untried = outgoing.number + 1,
            (_, false) => retry = outgoing.number + 1,
        }
        let Err(failure) = result else {
            delivered.increment(1);
            note_success(&events, &outgoing).await;
            continue;
        };
        failed.increment(1);
        note_failure(&events, &outgoing, &failure, &mut reasons).await;

        let pause = match failure.blame {
            Blame::Gone => PROBE_EVERY,
            Blame::Event if is_first_try => FIRST_PAUSE,
            _ => pause_after(outgoing.health.failures + 1),
        };
        let until = Instant::now() + pause.max(failure.retry_after);
        // A corrected URL is tried at once.
        let is_same = || (events.outgoing(0, 0)).is_none_or(|it| it.url == outgoing.url);
        while Instant::now() < until && is_same() {
            sleep_until(until.min(Instant::now() + LOOK_EVERY)).await;
        }
    }
}

async fn note_success(events: &Events, outgoing: &Outgoing) {
    if outgoing.health.is_unreachable() {
        tracing::info!("the receiver of webhooks is back");
    }
    // If this is lost, the event is sent again.
    let noted = events.note_delivery(Delivery::Accepted(outgoing.number));
    if noted.await.is_err() {
        sleep(FIRST_PAUSE).await;
    }
}

/// `reasons` are those that probes have met. Only a new one is written, to the ledger and the log,
/// so that an idle cluster comes to rest.
async fn note_failure(
    events: &Events,
    outgoing: &Outgoing,
    Failed { why, blame, .. }: &Failed,
    reasons: &mut Vec<String>,
) {
    let health = &outgoing.health;
    if !health.is_unreachable() {
        reasons.clear();
    } else if reasons.contains(why) || reasons.len() == MAX_REASONS {
        return;
    }
    reasons.push(why.clone());
    match *blame == Blame::Gone || health.failures + 1 >= UNREACHABLE_AFTER {
        true => tracing::error!(why, "the receiver of webhooks is unreachable"),
        false => tracing::warn!(why, "a webhook was not delivered, and will be tried again"),
    }
    let delivery = match blame {
        Blame::Gone => Delivery::Gone(why.as_str().into()),
        _ => Delivery::Failed(why.as_str().into()),
    };
    events.note_delivery(delivery).await.ok();
}

fn pause_after(failures: u32) -> Duration {
    match failures {
        UNREACHABLE_AFTER.. => PROBE_EVERY,
        _ => FIRST_PAUSE * 2_u32.pow(failures - 1),
    }
}
