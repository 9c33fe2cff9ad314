//! The parts of answers that HTTP/2 has taken, and cannot send because their callers do not read.
//!
//! An HTTP/1.1 connection holds one answer, but this one thousands, and a stream that waits for its caller's
//! window cannot be ended alone. So when they take too much memory together, the connection that has the oldest
//! is closed.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::connections::Connection;

/// More than one connection's short answers can take, even if all its streams end at once.
const MAX_BYTES: usize = 96 << 20;
/// What a stream and its task take beside.
const STREAM_BYTES: usize = 4 << 10;

#[derive(Default)]
pub struct Unsent(Mutex<Frames>);

#[derive(Default)]
struct Frames {
    /// The oldest first, each with what it takes.
    by_number: BTreeMap<u64, (usize, Arc<Connection>)>,
    last_number: u64,
    bytes: usize,
}

impl Unsent {
    /// The same bytes, which count until they are dropped.
    pub fn count(self: &Arc<Self>, data: Bytes, connection: &Arc<Connection>) -> Bytes {
        let (mut frames, bytes) = (self.0.lock(), STREAM_BYTES + data.len());
        while frames.bytes + bytes > MAX_BYTES
            && let Some((_, stalled)) = frames.by_number.values().next().cloned()
        {
            stalled.close();
            // They are about to be freed, so no other connection need go for them.
            let own = |_: &u64, it: &mut (_, _)| Arc::ptr_eq(&it.1, &stalled);
            let freed = frames.by_number.extract_if(.., own).map(|it| it.1.0);
            frames.bytes -= freed.sum::<usize>();
        }
        if connection.is_closed() {
            return data;
        }
        let number = frames.last_number + 1;
        (frames.last_number, frames.bytes) = (number, frames.bytes + bytes);
        frames.by_number.insert(number, (bytes, connection.clone()));
        drop(frames);
        Bytes::from_owner(Counted {
            unsent: self.clone(),
            number,
            data,
        })
    }
}

struct Counted {
    unsent: Arc<Unsent>,
    number: u64,
    data: Bytes,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        let mut frames = self.unsent.0.lock();
        frames.bytes -= frames.by_number.remove(&self.number).map_or(0, |it| it.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_connections_with_the_oldest_are_closed_and_only_at_the_bound() {
        let unsent = Arc::<Unsent>::default();
        let data = Bytes::from(vec![7; MAX_BYTES / 4 - STREAM_BYTES]);
        let connections = [(); 3].map(|()| Arc::<Connection>::default());
        let count = |number: usize| unsent.count(data.clone(), &connections[number]);
        let closed = || connections.each_ref().map(|it| it.is_closed());

        let stalled = [count(0), count(1), count(0)];
        assert!((0..10).all(|_| count(2) == data));
        let busy = count(2);
        assert_eq!(closed(), [false; 3]);
        let last = [count(2), count(2)];
        assert_eq!(closed(), [true, false, false]);
        drop((stalled, busy, last));
        assert_eq!(unsent.0.lock().bytes, 0);
    }
}
