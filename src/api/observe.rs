//! What a node says about itself. All of it works without a quorum.

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use metrics::gauge;
use metrics_exporter_prometheus::PrometheusHandle;

use super::{Failure, Shared, json};
use crate::limiter::{Limiter, Status};
use crate::wire;

pub async fn status(State(limiter): Shared) -> Response {
    let Status {
        cluster,
        is_ready,
        policy_version,
        records,
        max_records,
        ..
    } = limiter.status();
    let members = cluster.members.into_iter().map(|member| wire::Member {
        name: member.name,
        address: member.address,
        voter: member.voter,
        reachable: member.reachable,
        lag: member.lag,
    });
    json::answer(&wire::Status {
        node: cluster.node,
        role: cluster.role.to_owned(),
        leader: cluster.leader,
        has_quorum: is_ready,
        members: members.collect(),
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
    })
}

pub async fn digest(State(limiter): Shared) -> Result<Response, Failure> {
    let (applied_index, digest) = limiter.digest().await?;
    Ok(json::answer(&wire::Digest {
        digest: format!("{digest:032x}"),
        applied_index,
    }))
}

pub async fn ready(State(limiter): Shared) -> Result<&'static str, Failure> {
    limiter.readiness()?;
    Ok("ready\n")
}

pub fn metrics(limiter: &Limiter, recorded: &PrometheusHandle) -> Response {
    let status = limiter.status();
    gauge!("quorate_has_quorum").set(u8::from(status.is_ready));
    gauge!("quorate_is_leader").set(u8::from(status.cluster.role == "leader"));
    gauge!("quorate_applied_index").set(status.cluster.applied_index as f64);
    gauge!("quorate_records").set(status.records.total() as f64);
    gauge!("quorate_records_max").set(status.max_records as f64);
    gauge!("quorate_open_reservations").set(status.records.open_reservations as f64);
    gauge!("quorate_waiting_requests").set(status.waiting as f64);
    (
        [(CONTENT_TYPE, "text/plain; version=0.0.4")],
        recorded.render(),
    )
        .into_response()
}
