//! An answer that is costly to make, shared by all who ask for it at about the same time.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;

use crate::env::clock::Instant;
use crate::limiter::Error;

/// An answer is kept for this many times as long as it took to make, if that is more than asked.
const REST_TIMES: u32 = 4;

/// The last answer, and until when it will do.
type Slot<T> = Option<(Arc<T>, Instant)>;

pub struct Recent<T>(Arc<Mutex<Slot<T>>>);

impl<T> Default for Recent<T> {
    fn default() -> Recent<T> {
        Recent(Arc::default())
    }
}

impl<T: Send + Sync + 'static> Recent<T> {
    /// However many ask, `make` runs for one at a time, and for at most a fifth of the time.
    pub async fn get(
        &self,
        keep_for: Duration,
        make: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Result<Arc<T>, Error> {
        self.get_if(|_| true, keep_for, make).await
    }

    /// The same, except that an answer is made anew at once if it may not be shown.
    pub async fn get_if(
        &self,
        may_show: impl Fn(&T) -> bool,
        keep_for: Duration,
        make: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Result<Arc<T>, Error> {
        let mut slot = self.0.clone().lock_owned().await;
        let started = Instant::now();
        if let Some((answer, _)) = slot
            .as_ref()
            .filter(|(it, until)| started < *until && may_show(it))
        {
            return Ok(answer.clone());
        }
        // In a task of its own, so that a caller who hangs up does not have the next start over.
        let renew = tokio::spawn(async move {
            let answer = Arc::new(make.await?);
            let rest = keep_for.max(started.elapsed() * REST_TIMES);
            *slot = Some((answer.clone(), Instant::now() + rest));
            Ok(answer)
        });
        renew.await.map_err(|_| Error::ShuttingDown)?
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[tokio::test]
    async fn an_answer_is_finished_and_shared_though_its_caller_hangs_up() {
        let recent = Recent::default();
        assert!(recent.get(HOUR, async { Ok(1) }).now_or_never().is_none());
        assert_eq!(*recent.get(HOUR, async { Ok(2) }).await.unwrap(), 1);
    }

    #[tokio::test]
    async fn a_slow_answer_is_kept_for_longer_than_asked() {
        let recent = Recent::default();
        let slow = async {
            tokio::time::sleep(Duration::from_millis(250)).await;
            Ok(1)
        };
        recent.get(Duration::ZERO, slow).await.unwrap();
        let next = recent.get(Duration::ZERO, async { Ok(2) }).await;
        assert_eq!(*next.unwrap(), 1);
    }

    #[tokio::test]
    async fn a_failure_is_not_kept() {
        let recent = Recent::default();
        let failed = recent.get(HOUR, async { Err(Error::NoPolicy) }).await;
        assert!(failed.is_err());
        assert_eq!(*recent.get(HOUR, async { Ok(2) }).await.unwrap(), 2);
    }
}
