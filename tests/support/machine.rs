//! Shares the machine's cores and ports among the tests.

use std::cell::RefCell;
use std::net::TcpListener;
use std::sync::{Arc, Weak};

use parking_lot::{Condvar, Mutex};

/// How many ordinary tests may run nodes at once.
const SEATS: usize = 2;

static FREE_SEATS: Mutex<usize> = Mutex::new(SEATS);
static SEAT_FREED: Condvar = Condvar::new();
/// Held while waiting, so that a test that needs every seat is not overtaken for ever.
static FRONT_OF_QUEUE: Mutex<()> = Mutex::new(());

thread_local! {
    static HELD: RefCell<Weak<Turn>> = const { RefCell::new(Weak::new()) };
}

/// The right to run nodes. A test that asks again gets the turn that it already holds.
pub struct Turn {
    seats: usize,
}

impl Turn {
    pub fn shared() -> Arc<Turn> {
        Turn::take(1)
    }

    /// For a test of a deadline: no other test runs nodes meanwhile.
    pub fn alone() -> Arc<Turn> {
        Turn::take(SEATS)
    }

    fn take(seats: usize) -> Arc<Turn> {
        if let Some(turn) = HELD.with_borrow(Weak::upgrade) {
            return turn;
        }
        let _front = FRONT_OF_QUEUE.lock();
        let mut free = FREE_SEATS.lock();
        SEAT_FREED.wait_while(&mut free, |free| *free < seats);
        *free -= seats;
        let turn = Arc::new(Turn { seats });
        HELD.set(Arc::downgrade(&turn));
        turn
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        *FREE_SEATS.lock() += self.seats;
        SEAT_FREED.notify_all();
    }
}

/// A run of loopback ports that no other test, in this process or another, will take.
///
/// They lie below the ephemeral range, so no outgoing connection takes one while its node restarts.
/// A listener on the port before the run is the claim, and ends with the process.
pub struct Ports {
    first: u16,
    _claim: TcpListener,
}

impl Ports {
    pub const COUNT: u16 = 127;

    pub fn claim() -> Ports {
        let bind = |port| TcpListener::bind(("127.0.0.1", port)).ok();
        super::wait_for("a free run of ports", || {
            let base = rand::random_range(100..250) * (Ports::COUNT + 1);
            let claim = bind(base)?;
            let free = (1..=Ports::COUNT).all(|offset| is_unused(base + offset));
            free.then_some(Ports {
                first: base + 1,
                _claim: claim,
            })
        })
    }

    pub fn port(&self, index: usize) -> u16 {
        assert!(index < usize::from(Ports::COUNT));
        self.first + index as u16
    }

    pub fn address(&self, index: usize) -> String {
        format!("127.0.0.1:{}", self.port(index))
    }
}

/// Asks by connecting: a trial listener could live on for a moment in another thread's fork.
fn is_unused(port: u16) -> bool {
    std::net::TcpStream::connect(("127.0.0.1", port)).is_err()
}
