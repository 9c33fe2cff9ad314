//! What a node says about itself. All of it works without a quorum.

use axum::extract::State;
use axum::response::Response;

use super::{Failure, Shared, json, members, text};
use crate::limiter::{OutboxStatus, Status};
use crate::wire;

pub async fn status(State(limiter): Shared) -> Response {
    let Status {
        cluster,
        is_ready,
        policy_version,
        records,
        max_records,
        leap,
        ..
    } = limiter.status();
    let members = members::describe(&cluster);
    json::answer(&wire::Status {
        format: Some(members::format(&cluster)),
        leap: leap.map(|(leap, undone_at)| wire::Leap {
            from: text::instant(leap.from),
            to: text::instant(leap.to),
            undone_at: undone_at.map(text::instant),
            undoable_until: undone_at
                .is_none()
                .then(|| text::instant(leap.undoable_until())),
        }),
        node: cluster.node,
        role: cluster.role.to_owned(),
        leader: cluster.leader,
        has_quorum: is_ready,
        members,
        cluster_id: cluster.cluster_id,
        version: env!("CARGO_PKG_VERSION").to_owned(),
        term: cluster.term,
        applied_index: cluster.applied_index,
        checkpoint_index: cluster.checkpoint_index,
        purged_index: cluster.purged_index,
        policy_version,
        records: wire::Records {
            total: records.total(),
            max: max_records,
            counters: records.counters,
            accounts: records.accounts,
            open_reservations: records.open_reservations,
            ended_reservations: records.ended_reservations,
            idempotency_keys: records.idempotency_keys,
        },
        notify: notify(limiter.events.status()),
    })
}

fn notify(outbox: OutboxStatus) -> Option<wire::Notify> {
    let health = outbox.health;
    (outbox.has_receiver || outbox.waiting > 0).then(|| wire::Notify {
        waiting: outbox.waiting,
        dropped: health.dropped,
        failures: health.failures,
        unreachable: health.is_unreachable(),
        last_error: health.last_error.as_deref().map(str::to_owned),
    })
}

pub async fn digest(State(limiter): Shared) -> Result<Response, Failure> {
    let (applied_index, digest) = limiter.reads.digest().await?;
    Ok(json::answer(&wire::Digest {
        digest: format!("{digest:032x}"),
        applied_index,
    }))
}

pub async fn ready(State(limiter): Shared) -> Result<&'static str, Failure> {
    limiter.decisions.readiness()?;
    Ok("ready\n")
}
