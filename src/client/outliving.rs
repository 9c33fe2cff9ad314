//! Work that must be finished even if its caller stops waiting.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::time::timeout;

/// A future that, if it is dropped, goes on in a task of its own for up to `grace`. Until then it
/// runs in its caller's task, whose locals and tracing span a handler may rely on.
pub struct Outliving<T: Send + 'static> {
    work: Option<Pin<Box<dyn Future<Output = T> + Send>>>,
    grace: Duration,
    /// Takes an output that nobody waits for.
    on_unclaimed: Option<Box<dyn FnOnce(T) + Send>>,
    runtime: Handle,
}

impl<T: Send + 'static> Outliving<T> {
    pub fn new(
        work: impl Future<Output = T> + Send + 'static,
        grace: Duration,
        on_unclaimed: impl FnOnce(T) + Send + 'static,
    ) -> Outliving<T> {
        Outliving {
            work: Some(Box::pin(work)),
            grace,
            on_unclaimed: Some(Box::new(on_unclaimed)),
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
        if let Some((work, on_unclaimed)) = self.work.take().zip(self.on_unclaimed.take()) {
            let grace = self.grace;
            let finish = async move { timeout(grace, work).await.map(on_unclaimed) };
            self.runtime.spawn(finish);
        }
    }
}
