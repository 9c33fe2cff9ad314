//! How long the leader keeps its log for one peer.
//!
//! openraft purges nothing while it streams to a peer that is behind the purge point, so a peer
//! that never catches up would fill the leader's disk. Yet a peer that does gain must keep its
//! entries, or one slow snapshot would only ever end in another.

use std::collections::VecDeque;
use std::time::Duration;

use crate::env::clock::Instant;

/// How long the log is kept for a peer that gets no nearer to its end.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// How long it is kept after a call has failed, so that a reset costs no snapshot.
const RECONNECT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Retention {
    /// The index of a snapshot on its way, and until when the entries after it stay.
    snapshot: Option<(u64, Instant)>,
    stream: Option<Stream>,
}

struct Stream {
    stored: u64,
    /// Both since the peer last gained.
    least_lag: u64,
    most_lag: u64,
    until: Instant,
}

impl Retention {
    pub fn sending_snapshot(&mut self, index: u64, until: Instant) {
        (self.snapshot, self.stream) = (Some((index, until)), None);
    }

    /// The peer has stored the entries up to `index`, of those `committed` when they were sent.
    pub fn stored(&mut self, index: u64, committed: u64, now: Instant) {
        let lag = committed.saturating_sub(index);
        match &mut self.stream {
            Some(stream) if lag > stream.least_lag.max(stream.most_lag / 2) => {
                (stream.stored, stream.most_lag) = (index, stream.most_lag.max(lag));
            }
            stream => {
                *stream = Some(Stream {
                    stored: index,
                    least_lag: lag,
                    most_lag: lag,
                    until: now + PATIENCE,
                });
            }
        }
    }

    pub fn stream_broke(&mut self, now: Instant) {
        if let Some(stream) = &mut self.stream {
            stream.until = stream.until.min(now + RECONNECT);
        }
    }

    /// The entries after this index must stay.
    pub fn needs_log_after(&self, now: Instant) -> Option<u64> {
        let stream = self.stream.as_ref().map(|it| (it.stored, it.until));
        let holds = self.snapshot.into_iter().chain(stream);
        let live = holds.filter(|(_, until)| now < *until);
        live.map(|(index, _)| index).min()
    }
}

/// The limit on all of that: whatever a peer needs, only so many bytes of log are kept for it.
#[derive(Default)]
pub struct Ceiling {
    /// The indexes of checkpoints, each with all the bytes that had been logged by then.
    checkpoints: VecDeque<(u64, u64)>,
}

impl Ceiling {
    pub fn checkpointed(&mut self, index: u64, logged_bytes: u64) {
        self.checkpoints.push_back((index, logged_bytes));
    }

    /// The index up to which the log must go, of a log that is gone up to `purged`.
    pub fn must_purge(&mut self, purged: u64, logged_bytes: u64, most_bytes: u64) -> u64 {
        self.checkpoints.retain(|(index, _)| *index > purged);
        let is_old = |(_, then): &&(u64, u64)| logged_bytes - then > most_bytes;
        self.checkpoints
            .iter()
            .rfind(is_old)
            .map_or(0, |(index, _)| *index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What is kept for a peer that starts 1,000 entries behind a log that grows by 100 a second.
    fn kept_after(seconds: u64, entries_per_s: u64) -> Option<u64> {
        let (mut retention, began) = (Retention::default(), Instant::now());
        let at = |second| began + Duration::from_secs(second);
        for second in 0..=seconds {
            let committed = 1000 + 100 * second;
            retention.stored(committed.min(entries_per_s * second), committed, at(second));
        }
        retention.needs_log_after(at(seconds))
    }

    #[test]
    fn the_log_is_kept_for_as_long_as_a_peer_gains() {
        assert_eq!(kept_after(60, 101), Some(6060));
        assert_eq!(kept_after(60, 500), Some(7000));
    }

    #[test]
    fn a_peer_that_falls_further_behind_is_given_up() {
        assert_eq!(kept_after(9, 99), Some(891));
        assert_eq!(kept_after(10, 99), None);
    }

    #[test]
    fn a_peer_that_was_level_and_has_halved_its_lag_since_is_kept() {
        let (mut retention, began) = (Retention::default(), Instant::now());
        for (second, index, committed) in [(0, 100, 100), (5, 200, 1000), (9, 1100, 1500)] {
            retention.stored(index, committed, began + Duration::from_secs(second));
        }
        assert_eq!(retention.needs_log_after(began + PATIENCE), Some(1100));
        retention.stream_broke(began + PATIENCE);
        assert_eq!(retention.needs_log_after(began + PATIENCE), Some(1100));
        assert_eq!(
            retention.needs_log_after(began + PATIENCE + RECONNECT),
            None
        );
    }

    #[test]
    fn no_peer_holds_more_than_the_ceiling() {
        let mut ceiling = Ceiling::default();
        (1..=5).for_each(|step| ceiling.checkpointed(10 * step, 100 * step));
        assert_eq!(ceiling.must_purge(0, 500, 400), 0);
        assert_eq!(ceiling.must_purge(0, 500, 250), 20);
        assert_eq!(ceiling.must_purge(20, 500, 250), 0);
    }

    #[test]
    fn a_snapshot_gives_a_fresh_start_and_outlasts_a_broken_stream() {
        let (mut retention, now) = (Retention::default(), Instant::now());
        retention.stored(10, 10, now);
        retention.sending_snapshot(500, now + PATIENCE);
        retention.stored(600, 900, now + PATIENCE / 2);
        assert_eq!(retention.needs_log_after(now + PATIENCE / 2), Some(500));
        assert_eq!(retention.needs_log_after(now + PATIENCE), Some(600));
        retention.stream_broke(now + PATIENCE / 2);
        assert_eq!(retention.needs_log_after(now + PATIENCE / 2), Some(500));
        assert_eq!(retention.needs_log_after(now + PATIENCE), None);
    }
}
