//! What a node says about itself, and its backups.

use std::convert::Infallible;

use axum::Extension;
use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use metrics::{counter, gauge};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use serde_json::json;

use super::members;
use crate::api::access::Role::{Admin, Check, Read};
use crate::api::access::Token;
use crate::api::failure::Failure;
use crate::api::json::Json;
use crate::api::route::{Reply, Route, Shared, examples};
use crate::api::text;
use crate::env::disk::disk;
use crate::ledger::Format;
use crate::limiter::{OutboxStatus, Status};
use crate::wire::{self, Code::*};

const BYTES: &str = "application/octet-stream";

pub fn routes() -> Vec<Route> {
    let digest = json!({"digest": "8c1f5a0e7b3d49c2a6e0f4d81b97c35a", "applied_index": 812});
    let backup = "All that was decided before the call, for `quorate restore`.";
    let gauge = "quorate_member_up{member=\"n2\"} 1\n";
    vec![
        Route::new(Check, "GET /v1/status", get_status)
            .without_quorum()
            .summary("Read the status")
            .gives("With or without a quorum.", examples::status()),
        Route::new(Read, "GET /v1/digest", get_digest)
            .without_quorum()
            .summary("Hash this node's ledger")
            .gives("With or without a quorum.", digest)
            .fails([Overloaded, ShuttingDown]),
        // It changes nothing, but it takes everything away.
        Route::new(Admin, "GET /v1/backup", get_backup)
            .audited()
            .summary("Take a backup")
            .answers(200, backup)
            .with_body(200, BYTES, json!({}))
            .fails([JournalUnavailable]),
        Route::new(None, "GET /healthz", get_health)
            .summary("See that the process serves")
            .gives_text("text/plain", "It does.", "ok\n"),
        Route::new(None, "GET /readyz", get_readiness)
            .summary("See that the node can decide")
            .gives_text("text/plain", "It can.", "ready\n")
            .fails([NoQuorum, ShuttingDown]),
        Route::new(None, "GET /metrics", get_metrics)
            .summary("Read the metrics")
            .gives_text("text/plain", "Prometheus text.", gauge),
    ]
}

async fn get_status(limiter: Shared, token: Extension<Token>) -> Reply<wire::Status> {
    let (status, outbox) = (limiter.status(), limiter.events.status());
    let (cluster, records, health) = (status.cluster, status.records, outbox.health);
    let largest = status.largest.into_iter().map(|(keys, it)| wire::Holding {
        keys,
        tag: it.tenant.to_string(),
        records: it.size.records,
        bytes: it.size.bytes,
        cap: it.cap.to_owned(),
        limit: it.limit,
        percent: it.fullness / 10_000,
    });
    Ok(Json(wire::Status {
        members: members::describe(&cluster),
        format: Some(members::format(&cluster)),
        node: cluster.node,
        role: cluster.role.to_owned(),
        leader: cluster.leader,
        has_quorum: status.is_ready,
        cluster_id: cluster.cluster_id,
        version: env!("CARGO_PKG_VERSION").to_owned(),
        term: cluster.term,
        applied_index: cluster.applied_index,
        checkpoint_index: cluster.checkpoint_index,
        purged_index: cluster.purged_index,
        policy_version: status.policy_version,
        records: wire::Records {
            total: status.size.records,
            max: status.max.records,
            bytes: status.size.bytes,
            max_bytes: status.max.bytes,
            largest: largest.filter(|_| token.role.includes(Read)).collect(),
            counters: records.counters,
            accounts: records.accounts,
            open_reservations: records.open_reservations,
            ended_reservations: records.ended_reservations,
            idempotency_keys: records.idempotency_keys,
        },
        token: Some(wire::Bearer {
            name: token.name(),
            role: token.role,
        }),
        journal: status.journal.map(|it| wire::Journal {
            enabled: it.settings.is_enabled,
            charges: it.charges,
            bytes: it.bytes,
            max_bytes: it.settings.max_bytes,
            oldest_at: it.oldest.map(|(at, _)| text::instant(at)),
            missing_bytes: it.missing_bytes,
        }),
        notify: (outbox.has_receiver || outbox.waiting > 0).then(|| wire::Notify {
            waiting: outbox.waiting,
            dropped: health.dropped,
            failures: health.failures,
            unreachable: health.is_unreachable(),
            last_error: health.last_error.as_deref().map(str::to_owned),
        }),
        leap: status.leap.map(|(leap, undone_at)| wire::Leap {
            from: text::instant(leap.from),
            to: text::instant(leap.to),
            undone_at: undone_at.map(text::instant),
            undoable_until: (undone_at.is_none()).then(|| text::instant(leap.undoable_until())),
        }),
    }))
}

async fn get_digest(limiter: Shared) -> Reply<wire::Digest> {
    let (applied_index, digest) = limiter.reads.digest().await?;
    Ok(Json(wire::Digest {
        digest: format!("{digest:032x}"),
        applied_index,
    }))
}

async fn get_backup(limiter: Shared) -> Result<Response, Failure> {
    let (_, mut bytes) = limiter.admin.backup().await?;
    let body = stream::poll_fn(move |context| {
        (bytes.poll_recv(context)).map(|bytes| bytes.map(Ok::<_, Infallible>))
    });
    Ok(([(CONTENT_TYPE, BYTES)], Body::from_stream(body)).into_response())
}

async fn get_health() -> Response {
    "ok\n".into_response()
}

async fn get_readiness(limiter: Shared) -> Result<Response, Failure> {
    limiter.decisions.readiness()?;
    Ok("ready\n".into_response())
}

/// What has been counted, and the gauges, which are read anew for each scrape.
async fn get_metrics(limiter: Shared, counted: Extension<PrometheusHandle>) -> Response {
    // A recorder of their own, so that those of a removed member or a lost lead disappear.
    let gauges = PrometheusBuilder::new().build_recorder();
    metrics::with_local_recorder(&gauges, || {
        set_gauges(&limiter.status(), &limiter.events.status());
    });
    let text = counted.render() + &gauges.handle().render();
    ([(CONTENT_TYPE, "text/plain; version=0.0.4")], text).into_response()
}

fn set_gauges(status: &Status, outbox: &OutboxStatus) {
    let (cluster, records) = (&status.cluster, status.records);
    gauge!("quorate_build_info", "version" => env!("CARGO_PKG_VERSION")).set(1);
    for (name, value) in [
        ("quorate_has_quorum", status.is_ready.into()),
        ("quorate_is_leader", (cluster.role == "leader").into()),
        ("quorate_format_active", cluster.format.0.into()),
        ("quorate_format_newest", Format::NEWEST.0.into()),
        ("quorate_term", cluster.term),
        ("quorate_applied_index", cluster.applied_index),
        ("quorate_checkpoint_index", cluster.checkpoint_index),
        ("quorate_records", status.size.records),
        ("quorate_records_max", status.max.records),
        ("quorate_state_bytes", status.size.bytes),
        ("quorate_state_bytes_max", status.max.bytes),
        ("quorate_open_reservations", records.open_reservations as _),
        ("quorate_waiting_requests", status.waiting as u64),
        (
            "quorate_requests_waiting_for_cpu",
            status.waiting_for_cpu as u64,
        ),
        ("quorate_lost_shares", status.lost_holders as u64),
        ("quorate_slices", status.unshown_counters as u64),
    ] {
        gauge!(name).set(value as f64);
    }
    if let Some(journal) = &status.journal {
        gauge!("quorate_journal_bytes").set(journal.bytes as f64);
        gauge!("quorate_journal_bytes_max").set(journal.settings.max_bytes as f64);
        gauge!("quorate_journal_missing_bytes").set(journal.missing_bytes as f64);
        gauge!("quorate_journal_reach_seconds")
            .set(journal.oldest.map_or(0, |it| it.1 / 1000) as f64);
        gauge!("quorate_journal_keep_seconds").set((journal.settings.keep_ms / 1000) as f64);
    }
    for (_, holding) in &status.largest {
        let tag = holding.tenant.to_string();
        gauge!("quorate_account_state_ratio", "tag" => tag).set(holding.fullness as f64 / 1e6);
    }
    for member in &cluster.members {
        let label = [("member", member.name.clone())];
        gauge!("quorate_member_up", &label).set(u8::from(member.reachable));
        gauge!("quorate_member_voter", &label).set(u8::from(member.voter));
        let holds = cluster.holders().any(|it| it.name == member.name);
        gauge!("quorate_member_holds_format", &label).set(u8::from(holds));
        if let Some(lag) = member.lag {
            gauge!("quorate_member_lag_entries", &label).set(lag as f64);
        }
    }
    counter!("quorate_reservations_expired_total").absolute(status.expired_reservations);
    let leap = status.leap.filter(|(_, undone_at)| undone_at.is_none());
    gauge!("quorate_clock_leap_seconds").set(leap.map_or(0.0, |it| it.0.ahead_ms as f64 / 1000.0));
    if let Some(skew_ms) = cluster.clock_skew_ms {
        gauge!("quorate_clock_skew_seconds").set(skew_ms as f64 / 1000.0);
    }
    if let Some(bytes) = resident_bytes() {
        gauge!("quorate_resident_memory_bytes").set(bytes as f64);
    }
    gauge!("quorate_webhook_outbox").set(outbox.waiting as f64);
    gauge!("quorate_webhook_unreachable").set(u8::from(outbox.health.is_unreachable()));
    counter!("quorate_webhook_dropped_total").absolute(outbox.health.dropped);
}

fn resident_bytes() -> Option<u64> {
    let status = String::from_utf8(disk().read("/proc/self/status".as_ref()).ok()?).ok()?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(line.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}
