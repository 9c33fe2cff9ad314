//! Evidence of who was running when, so that a busy host is not taken for a broken product.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use crate::client::Client;
use crate::history::{Event, Probe, Recorder, Stall};

const INTERVAL: Duration = Duration::from_millis(100);
const STALL_US: u64 = 300_000;

pub async fn node(client: Client, node: usize) {
    loop {
        let status = client.api.get(node, "/v1/status").await.unwrap_or_default();
        if let Some(term) = status["term"].as_u64() {
            let probe = Probe {
                node,
                at_us: client.recorder.now_us(),
                term,
                format: status["format"]["active"].as_u64(),
            };
            client.recorder.record(Event::Probe(probe));
        }
        sleep(INTERVAL).await;
    }
}

/// Times a sleep and a sync on the nodes' own disk, which no injected fault touches.
pub async fn host(recorder: Arc<Recorder>, scratch: File) {
    /// Records the round also when the run ends in the middle of it.
    struct Round<'a>(&'a Recorder, u64);

    impl Drop for Round<'_> {
        fn drop(&mut self) {
            let (from_us, to_us) = (self.1, self.0.now_us());
            if to_us - from_us > STALL_US {
                self.0.record(Event::Stall(Stall { from_us, to_us }));
            }
        }
    }

    let scratch = Arc::new(scratch);
    loop {
        let _round = Round(&recorder, recorder.now_us());
        sleep(INTERVAL).await;
        let file = scratch.clone();
        let sync = move || file.write_all_at(b".", 0).and_then(|()| file.sync_data());
        if !matches!(tokio::task::spawn_blocking(sync).await, Ok(Ok(()))) {
            // A disk that fails is as good an excuse as one that hangs.
            sleep(Duration::from_micros(STALL_US)).await;
        }
    }
}
