//! What a client's calls share, and one call's deadline and pauses between rounds of the nodes.

use std::sync::Arc;
use std::time::Duration;

use http::Method;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until};

use super::pacer::Pacer;
use super::{Error, meters};
use crate::client::transport::{self, Reply, Tally, Transport};

/// A running node answers within 2 s. The rest is room for the network.
pub const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(3);
/// A pause leaves this much of the deadline: an attempt that is cut short only adds doubt.
const ROOM_TO_ASK: Duration = Duration::from_millis(500);
/// Stands for any longer deadline, which an `Instant` may not hold.
const LONGEST: Duration = Duration::from_hours(24 * 3650);
const BACK_OFF_S: [u64; 6] = [1, 2, 4, 8, 16, 30];
/// How often a pause looks for a flush, and so how often a call tries again during one.
const FLUSH_PAUSE: Duration = Duration::from_secs(1);
const JITTER: f64 = 0.2;

pub struct Shared {
    pub transport: Transport,
    pub deadline: Duration,
    pub pacer: Option<Mutex<Pacer>>,
    /// Each piece of work that may outlive its caller holds a receiver, so a flush can wait for them.
    pub unfinished: watch::Sender<()>,
    /// Each flush that is waiting holds a clone.
    pub flushes: Arc<()>,
}

impl Shared {
    pub fn spawn<T: Send + 'static>(
        &self,
        runtime: &Handle,
        work: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        let unfinished = self.unfinished.subscribe();
        runtime.spawn(async move {
            let _unfinished = unfinished;
            work.await
        })
    }

    fn is_flushing(&self) -> bool {
        Arc::strong_count(&self.flushes) > 1
    }

    /// A flush cuts it short, since the program may end before a long one does.
    async fn pause(&self, span: Duration) {
        let end = Instant::now() + span;
        loop {
            sleep_until(end.min(Instant::now() + FLUSH_PAUSE)).await;
            if Instant::now() >= end || self.is_flushing() {
                return;
            }
        }
    }

    /// Makes a call in a task of its own, which goes on if its caller stops waiting.
    pub async fn see_through<T: Send + 'static>(
        &self,
        call: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Result<T, Error> {
        let task = self.spawn(&Handle::current(), call);
        task.await.unwrap_or_else(|error| {
            Err(Error::Unavailable {
                message: error.to_string(),
                may_have_spent: true,
            })
        })
    }
}

pub struct Call {
    /// The route's last word.
    pub name: &'static str,
    pub tally: Tally,
    deadline: Instant,
    failed_rounds: usize,
}

impl Call {
    pub fn new(name: &'static str, deadline: Duration) -> Call {
        Call {
            name,
            tally: Tally::default(),
            deadline: Instant::now() + deadline.min(LONGEST),
            failed_rounds: 0,
        }
    }

    pub fn request<'a>(&self, method: Method, path: &[&'a str]) -> transport::Request<'a> {
        let mut request = transport::Request::new(method, path);
        (request.timeout, request.deadline) = (ATTEMPT_TIMEOUT, Some(self.deadline));
        request
    }

    /// A decision or a settlement, which may share a batch.
    pub fn post<'a>(&self, path: &[&'a str]) -> transport::Request<'a> {
        let mut request = self.request(Method::POST, path);
        request.is_batchable = true;
        request
    }

    /// Sends a request whose repeat does no harm, until it has an answer that `read` accepts.
    pub async fn repeat<T>(
        &mut self,
        client: &Shared,
        mut request: transport::Request<'_>,
        read: impl Fn(Reply) -> Result<T, transport::Error>,
    ) -> Result<T, Error> {
        request.is_repeatable = true;
        loop {
            let round = client.transport.round(&request, &mut self.tally, &read);
            match round.await {
                Ok(answer) => return Ok(answer),
                Err(error) => self.back_off(client, error).await?,
            }
        }
    }

    /// The longest that the call can wait, and still ask in time.
    pub fn spare(&self) -> Duration {
        let left = self.deadline.duration_since(Instant::now());
        left.saturating_sub(ROOM_TO_ASK)
    }

    /// Pauses after a round that failed, or ends the call if another is unsafe, useless or late.
    pub async fn back_off(
        &mut self,
        client: &Shared,
        error: transport::Error,
    ) -> Result<(), Error> {
        let pause = match client.is_flushing() {
            true => FLUSH_PAUSE,
            false => pause_after(self.failed_rounds, rand::random_range(-1.0..=1.0)),
        };
        let is_unsafe = matches!(error, transport::Error::InDoubt(_));
        if is_unsafe || error.is_final() || pause > self.spare() {
            return Err(Error::failed(error, self.tally.is_in_doubt));
        }
        self.failed_rounds += 1;
        client.pause(pause).await;
        Ok(())
    }

    pub fn finish<T>(self, result: Result<T, Error>) -> Result<T, Error> {
        meters::count(self.name, self.tally.attempts, result.as_ref().err());
        result
    }
}

/// `luck` is from -1 to 1.
fn pause_after(earlier_pauses: usize, luck: f64) -> Duration {
    let seconds = BACK_OFF_S[earlier_pauses.min(BACK_OFF_S.len() - 1)];
    Duration::from_secs(seconds).mul_f64(1.0 + JITTER * luck)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_thirty_seconds_give_or_take_a_fifth() {
        let ms =
            |luck| (0..8).map(move |n| (pause_after(n, luck).as_secs_f64() * 1e3).round() as u64);
        let middle = [1, 2, 4, 8, 16, 30, 30, 30];
        assert!(ms(0.0).eq(middle.map(|s| s * 1000)));
        assert!(ms(-1.0).eq(middle.map(|s| s * 800)));
        assert!(ms(1.0).eq(middle.map(|s| s * 1200)));
    }

    #[test]
    fn any_deadline_can_be_held() {
        assert!(Call::new("check", Duration::MAX).spare() > Duration::from_hours(24));
        assert_eq!(Call::new("check", Duration::ZERO).spare(), Duration::ZERO);
    }
}
