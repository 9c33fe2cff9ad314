//! Keeps a handler and its reservation alive together, so that no work goes uncharged.

use std::future::{pending, poll_fn};
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};

use crate::client::public::{Error, Reservation};

/// Bounds how often a reservation is extended.
const LEAST_TTL: Duration = Duration::from_secs(1);

/// Runs `work`, and extends the reservation each time that half of its `ttl` has passed.
pub async fn extending<T>(reservation: &Reservation, work: impl Future<Output = T>) -> T {
    let mut renew = pin!(async {
        sleep(reservation.ttl() / 2).await;
        let ttl = reservation.ttl().max(LEAST_TTL);
        loop {
            match reservation.extend(ttl).await {
                Ok(()) => sleep(ttl / 2).await,
                Err(Error::Unavailable { .. }) => sleep(LEAST_TTL / 2).await,
                Err(_) => break,
            }
        }
        // One that has expired can still be confirmed.
        pending::<()>().await;
    });
    let mut work = pin!(work);
    poll_fn(|context| {
        let done = work.as_mut().poll(context);
        if done.is_pending() {
            let _ = renew.as_mut().poll(context);
        }
        done
    })
    .await
}

/// A future that, if it is dropped, goes on in a task of its own for up to `grace`. Until then it
/// runs in its caller's task, whose locals and tracing span a handler may rely on.
pub struct Outliving<T: Send + 'static> {
    work: Option<Pin<Box<dyn Future<Output = T> + Send>>>,
    grace: Duration,
    runtime: Handle,
}

impl<T: Send + 'static> Outliving<T> {
    pub fn new(work: impl Future<Output = T> + Send + 'static, grace: Duration) -> Outliving<T> {
        Outliving {
            work: Some(Box::pin(work)),
            grace,
            runtime: Handle::current(),
        }
    }
}

impl<T: Send + 'static> Future for Outliving<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<T> {
        // Taken out, so that one that panics is not resumed.
        let mut work = self.work.take().expect("it is not polled after its end");
        let done = work.as_mut().poll(context);
        self.work = done.is_pending().then_some(work);
        done
    }
}

impl<T: Send + 'static> Drop for Outliving<T> {
    fn drop(&mut self) {
        if let Some(work) = self.work.take() {
            let grace = self.grace;
            self.runtime
                .spawn(async move { timeout(grace, work).await });
        }
    }
}
