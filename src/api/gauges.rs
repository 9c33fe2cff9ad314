//! `/metrics`: what has been counted, and the gauges, which are read anew for each scrape.

use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use metrics::{counter, gauge};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

use crate::env::disk;
use crate::ledger::Format;
use crate::limiter::{Limiter, OutboxStatus, Status};

pub fn metrics(limiter: &Limiter, counted: &PrometheusHandle) -> Response {
    // A recorder of their own, so that those of a removed member or a lost lead disappear.
    let gauges = PrometheusBuilder::new().build_recorder();
    metrics::with_local_recorder(&gauges, || {
        set_gauges(&limiter.status());
        set_outbox(&limiter.events.status());
    });
    let text = counted.render() + &gauges.handle().render();
    ([(CONTENT_TYPE, "text/plain; version=0.0.4")], text).into_response()
}

fn set_gauges(status: &Status) {
    let cluster = &status.cluster;
    gauge!("quorate_build_info", "version" => env!("CARGO_PKG_VERSION")).set(1);
    for (name, value) in [
        ("quorate_has_quorum", status.is_ready.into()),
        ("quorate_is_leader", (cluster.role == "leader").into()),
        ("quorate_format_active", cluster.format.0.into()),
        ("quorate_format_newest", Format::NEWEST.0.into()),
        ("quorate_term", cluster.term),
        ("quorate_applied_index", cluster.applied_index),
        ("quorate_checkpoint_index", cluster.checkpoint_index),
        ("quorate_records", status.records.total() as u64),
        ("quorate_records_max", status.max_records),
        (
            "quorate_open_reservations",
            status.records.open_reservations as u64,
        ),
        ("quorate_waiting_requests", status.waiting as u64),
        ("quorate_slices", status.slices as u64),
    ] {
        gauge!(name).set(value as f64);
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
}

fn set_outbox(outbox: &OutboxStatus) {
    gauge!("quorate_webhook_outbox").set(outbox.waiting as f64);
    gauge!("quorate_webhook_unreachable").set(u8::from(outbox.health.is_unreachable()));
    counter!("quorate_webhook_dropped_total").absolute(outbox.health.dropped);
}

fn resident_bytes() -> Option<u64> {
    let status = String::from_utf8(disk::read("/proc/self/status".as_ref()).ok()?).ok()?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(line.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}
