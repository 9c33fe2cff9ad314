//! The load generator: one thread, the same for every system.

mod closed;
mod connection;
pub mod grpc;
mod open;
mod requests;

use std::net::SocketAddr;
use std::ops::AddAssign;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, ensure};

pub use self::connection::{Answer, Connection, Protocol, Socket};
pub use self::open::Samples;
pub use self::requests::{KEY, Keys, Requests, get, post};

/// A system that answers nothing for this long has failed.
const PATIENCE: Duration = Duration::from_secs(20);

/// What to send, and where.
#[derive(Clone)]
pub struct Load {
    pub protocol: Protocol,
    pub addresses: Vec<SocketAddr>,
    pub requests: Rc<Requests>,
}

impl Load {
    pub fn new(
        protocol: Protocol,
        addresses: &[SocketAddr],
        templates: impl IntoIterator<Item = impl Into<Vec<u8>>>,
        keys: Keys,
    ) -> Load {
        Load {
            protocol,
            addresses: addresses.to_vec(),
            requests: Rc::new(Requests::new(templates, keys)),
        }
    }

    pub async fn connect(&self, connections: usize) -> Result<Vec<Connection>> {
        let mut opened = Vec::new();
        for address in self.addresses.iter().cycle().take(connections) {
            opened.push(Connection::open(self.protocol, *address).await?);
        }
        Ok(opened)
    }
}

/// How many of each [`Answer`] came.
#[derive(Debug, Clone, Copy, Default)]
pub struct Tally {
    pub admitted: u64,
    pub refused: u64,
    pub unavailable: u64,
    pub unknown: u64,
}

impl Tally {
    fn note(&mut self, answer: Answer) {
        *match answer {
            Answer::Admitted => &mut self.admitted,
            Answer::Refused => &mut self.refused,
            Answer::Unavailable => &mut self.unavailable,
            Answer::Unknown => &mut self.unknown,
        } += 1;
    }

    pub fn undecided(self) -> u64 {
        self.unavailable + self.unknown
    }

    /// Fails unless the system's own count agrees with its answers.
    pub fn audit(self, counted: u64) -> Result<()> {
        ensure!(
            (self.admitted..=self.admitted + self.unknown).contains(&counted),
            "it counted {counted}, but answered {self:?}"
        );
        Ok(())
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Tally) {
        self.admitted += other.admitted;
        self.refused += other.refused;
        self.unavailable += other.unavailable;
        self.unknown += other.unknown;
    }
}
