//! The queue of spans, and the task that sends them. No call waits for either: a span that finds the
//! queue full is dropped, and counted.

use std::sync::Arc;
use std::time::Duration;

use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderValue};
use metrics::{Counter, counter};
use prost::Message;
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinHandle;

use super::context::{Parent, Sampler};
use super::otlp::{Attribute, Export, Span};
use super::settings::Settings;
use crate::env::clock::{sleep, timeout};
use crate::env::random;

const SPANS: &str = "quorate_spans_total";
const TRIES: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(30);
/// What a collector may add to a node's stop.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(500);

pub struct Tracer {
    sampler: Sampler,
    joins: bool,
    queue: mpsc::Sender<Span>,
    batch_spans: usize,
    has_batch: Arc<Notify>,
    dropped: Counter,
}

impl Tracer {
    /// `describe` is called only for a span that is sampled, and has room.
    pub fn record(&self, parent: Option<Parent>, describe: impl FnOnce(&mut Span)) {
        let parent = parent.filter(|_| self.joins);
        let trace = (parent.as_ref()).map_or_else(|| random::draw::<u128>().max(1), |it| it.trace);
        if !self.sampler.keeps(trace, parent.as_ref()) {
            return;
        }
        let Ok(place) = self.queue.try_reserve() else {
            return self.dropped.increment(1);
        };
        let parent = parent.map(|it| (it.span, it.state));
        let mut span = Span::new(trace, random::draw::<u64>().max(1), parent);
        describe(&mut span);
        place.send(span);
        if self.queue.max_capacity() - self.queue.capacity() >= self.batch_spans {
            self.has_batch.notify_one();
        }
    }
}

pub struct Exporter {
    stop: watch::Sender<bool>,
    task: JoinHandle<()>,
}

impl Exporter {
    /// Sends what is queued, if the collector is quick.
    pub async fn finish(self) {
        self.stop.send_replace(true);
        timeout(FLUSH_TIMEOUT, self.task).await.ok();
    }
}

/// `node` is this node's name.
pub fn start(mut settings: Settings, node: String) -> (Arc<Tracer>, Exporter) {
    let origin = settings.url.origin().ascii_serialization();
    tracing::info!("sending spans to {origin}");
    (settings.resource.entry("service.instance.id".to_owned())).or_insert(node);
    let media_type = match settings.is_json {
        true => "application/json",
        false => "application/x-protobuf",
    };
    (settings.headers).insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    let (queue, spans) = mpsc::channel(settings.queue_spans);
    let (stop, stopping) = watch::channel(false);
    let tracer = Arc::new(Tracer {
        sampler: settings.sampler,
        joins: settings.joins,
        queue,
        batch_spans: settings.batch_spans,
        has_batch: Arc::default(),
        dropped: counter!(SPANS, "outcome" => "dropped"),
    });
    let task = tokio::spawn(export(settings, spans, tracer.has_batch.clone(), stopping));
    (tracer, Exporter { stop, task })
}

async fn export(
    mut settings: Settings,
    mut queue: mpsc::Receiver<Span>,
    has_batch: Arc<Notify>,
    mut stopping: watch::Receiver<bool>,
) {
    let [exported, failed] = ["exported", "failed"].map(|it| counter!(SPANS, "outcome" => it));
    let resource = settings.resource.iter();
    let resource = Vec::from_iter(resource.map(|(key, value)| Attribute::text(key, value)));
    let mut was_failing = false;
    loop {
        if queue.len() < settings.batch_spans {
            tokio::select! {
                () = has_batch.notified() => {}
                () = sleep(settings.delay) => {}
                _ = stopping.wait_for(|it| *it) => if queue.is_empty() { return },
            }
        }
        let queued = std::iter::from_fn(|| queue.try_recv().ok());
        let spans = Vec::from_iter(queued.take(settings.batch_spans));
        let count = spans.len() as u64;
        if count == 0 {
            continue;
        }
        let sent = send(&mut settings, Export::new(resource.clone(), spans)).await;
        match (&sent, was_failing) {
            (Ok(()), true) => tracing::info!("the collector takes spans again"),
            (Err(why), false) => tracing::warn!(
                why,
                "spans are lost, since the collector does not take them"
            ),
            _ => {}
        }
        was_failing = sent.is_err();
        if was_failing { &failed } else { &exported }.increment(count);
    }
}

/// Tries again after the failures that OTLP calls transient.
async fn send(settings: &mut Settings, export: Export) -> Result<(), String> {
    let body = match settings.is_json {
        true => serde_json::to_vec(&export).expect("it is JSON"),
        false => export.encode_to_vec(),
    };
    drop(export);
    let mut tries = 0;
    loop {
        let (url, headers) = (settings.url.as_str(), settings.headers.clone());
        let (why, is_transient, asked) = match settings.web.send(url, headers, body.clone()).await {
            Ok((status, _)) if status.is_success() => return Ok(()),
            Ok((status, headers)) => (
                format!("it answered {status}"),
                matches!(status.as_u16(), 429 | 502..=504),
                retry_after(&headers),
            ),
            Err(silence) => (silence.why, true, None),
        };
        tries += 1;
        if !is_transient || tries == TRIES {
            return Err(why);
        }
        let pause = (FIRST_PAUSE * 2_u32.pow(tries - 1)).mul_f64(0.5 + random::draw::<f64>());
        sleep(pause.max(asked.unwrap_or_default())).await;
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let seconds = headers.get(RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds).min(MAX_RETRY_AFTER))
}
