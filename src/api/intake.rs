//! Reading requests no faster than they are begun.
//!
//! HTTP/2 makes a task of every request that has arrived, thousands for each connection, and none of them knows
//! of a queue or a bound until it runs. So while many have yet to, a connection reads a little, and then
//! waits for its own. They need nothing from it to begin.

use std::io;
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Poll, ready};

use futures_util::task::AtomicWaker;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// Of one listener.
const CROWD: usize = 1024;
/// At most about a hundred requests.
const SIP_BYTES: usize = 2 << 10;

/// One connection's requests that have yet to be begun.
pub struct Intake {
    all: Arc<AtomicUsize>,
    own: AtomicUsize,
    reader: AtomicWaker,
    is_exempt: AtomicBool,
}

/// To be dropped when its request is begun.
pub struct Arrival(Arc<Intake>);

impl Intake {
    /// `all` is the count of the listener's connections together.
    pub fn new(all: Arc<AtomicUsize>) -> Arc<Intake> {
        let (own, reader, is_exempt) = Default::default();
        Arc::new(Intake {
            all,
            own,
            reader,
            is_exempt,
        })
    }

    /// For HTTP/1.1, which has one request at a time.
    pub fn exempt(&self) {
        self.is_exempt.store(true, SeqCst);
    }

    pub fn arrival(self: &Arc<Self>) -> Arrival {
        self.all.fetch_add(1, SeqCst);
        self.own.fetch_add(1, SeqCst);
        Arrival(self.clone())
    }

    pub fn pace<S>(self: &Arc<Self>, stream: S) -> Paced<S> {
        Paced {
            stream,
            intake: self.clone(),
            has_sipped: false,
        }
    }
}

impl Drop for Arrival {
    fn drop(&mut self) {
        self.0.all.fetch_sub(1, SeqCst);
        if self.0.own.fetch_sub(1, SeqCst) == 1 {
            self.0.reader.wake();
        }
    }
}

pub struct Paced<S> {
    stream: S,
    intake: Arc<Intake>,
    has_sipped: bool,
}

impl<S: AsyncRead + Unpin> AsyncRead for Paced<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.intake.all.load(SeqCst) < CROWD || self.intake.is_exempt.load(SeqCst) {
            return Pin::new(&mut self.stream).poll_read(context, buffer);
        }
        // HTTP/2 hands out no request until there is nothing more to read.
        if mem::take(&mut self.has_sipped) {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        self.intake.reader.register(context.waker());
        if self.intake.own.load(SeqCst) > 0 {
            return Poll::Pending;
        }
        let mut sip = [0; SIP_BYTES];
        let mut sip = ReadBuf::new(&mut sip[..buffer.remaining().min(SIP_BYTES)]);
        ready!(Pin::new(&mut self.stream).poll_read(context, &mut sip))?;
        buffer.put_slice(sip.filled());
        self.has_sipped = true;
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Paced<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::io::{AsyncReadExt, repeat};

    use super::*;

    #[tokio::test]
    async fn in_a_crowd_a_connection_reads_a_little_and_waits_for_its_own_requests() {
        let all = Arc::<AtomicUsize>::default();
        let [flood, quiet] = [(); 2].map(|()| Intake::new(all.clone()));
        let reads = |intake: &Arc<Intake>| {
            let mut stream = intake.pace(repeat(7));
            [(); 3].map(|()| stream.read(&mut [0; 9000]).now_or_never()?.ok())
        };
        let mut crowd = Vec::from_iter((1..CROWD).map(|_| flood.arrival()));
        assert_eq!(reads(&flood), [Some(9000); 3]);
        crowd.push(flood.arrival());
        assert_eq!(reads(&flood), [None; 3]);
        assert_eq!(reads(&quiet), [Some(SIP_BYTES), None, Some(SIP_BYTES)]);

        let (own, mut stream) = (quiet.arrival(), quiet.pace(repeat(7)));
        let waiting = tokio::spawn(async move { stream.read_u8().await.ok() });
        tokio::task::yield_now().await;
        assert!(!waiting.is_finished());
        drop(own);
        assert_eq!(waiting.await.unwrap(), Some(7));

        quiet.exempt();
        assert_eq!(reads(&quiet), [Some(9000); 3]);
    }
}
