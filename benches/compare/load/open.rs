//! Open loops: requests arrive on a schedule, whatever became of the earlier ones.
//!
//! A delay counts from when its request was due, so a stall is charged to every request that it
//! held up, and not only to those that were on the wire.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::pin::pin;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hdrhistogram::Histogram;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};
use tokio::io::unix::AsyncFd;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::{Answer, Connection, Load, PATIENCE, Requests, Tally};

/// Arrivals closer than this go out in bunches, since a wake-up for each would cost too much.
const SHORTEST_TICK: Duration = Duration::from_micros(100);
/// One call in so many takes the connection that has been idle for longest, or a node would close it.
const COLDEST_EVERY: u64 = 32;

/// Connections that are ready for a schedule.
pub struct Arrivals {
    pool: Rc<Pool>,
    interval: Duration,
    connections: usize,
    is_impatient: bool,
}

struct Pool {
    requests: Rc<Requests>,
    idle: RefCell<VecDeque<Connection>>,
    /// A permit for each idle connection.
    room: Semaphore,
}

impl Load {
    pub async fn arrivals(&self, per_second: f64, connections: usize) -> Result<Arrivals> {
        let pool = Pool {
            requests: self.requests.clone(),
            idle: RefCell::new(self.connect(connections).await?.into()),
            room: Semaphore::new(connections),
        };
        Ok(Arrivals {
            pool: Rc::new(pool),
            interval: Duration::try_from_secs_f64(1.0 / per_second)?,
            connections,
            is_impatient: false,
        })
    }
}

impl Arrivals {
    /// A request that finds every connection busy is dropped, and leaves no sample. Under overload
    /// it would queue without end.
    pub fn impatient(mut self) -> Arrivals {
        self.is_impatient = true;
        self
    }

    /// Sends for as long as `work` takes, and then waits for the answers.
    pub async fn during<T>(self, work: impl Future<Output = Result<T>>) -> Result<(Samples, T)> {
        let started = Instant::now();
        let ticker = Ticker::new(self.interval.max(SHORTEST_TICK))?;
        let (mut work, mut calls, mut samples) = (pin!(work), JoinSet::new(), Vec::new());
        let (mut due, mut number) = (started + self.interval, 0);
        let outcome = loop {
            let outcome = tokio::select! {
                biased;
                outcome = &mut work => Some(outcome?),
                tick = ticker.tick() => tick.map(|()| None)?,
            };
            let now = Instant::now();
            while let Some(ended) = calls.try_join_next() {
                samples.push(ended??);
            }
            while due <= now {
                if !self.is_impatient || calls.len() < self.connections {
                    calls.spawn_local(self.pool.clone().call(number, due));
                    number += 1;
                }
                due += self.interval;
            }
            if let Some(outcome) = outcome {
                break outcome;
            }
        };
        let no_answer = "a request got no answer";
        while let Some(ended) = timeout(PATIENCE, calls.join_next())
            .await
            .context(no_answer)?
        {
            samples.push(ended??);
        }
        Ok((Samples(samples), outcome))
    }

    pub async fn for_turn(self, turn: Duration) -> Result<Samples> {
        let wait = async {
            tokio::time::sleep(turn).await;
            Ok(())
        };
        Ok(self.during(wait).await?.0)
    }
}

impl Pool {
    async fn call(self: Rc<Pool>, number: u64, due: Instant) -> Result<Sample> {
        let _permit = self.room.acquire().await?;
        let connection = match number.is_multiple_of(COLDEST_EVERY) {
            true => self.idle.borrow_mut().pop_front(),
            false => self.idle.borrow_mut().pop_back(),
        };
        let mut connection = connection.context("a call has failed")?;
        let answer = connection.call(&self.requests, number).await?;
        self.idle.borrow_mut().push_back(connection);
        let delay = due.elapsed();
        Ok(Sample { due, delay, answer })
    }
}

/// The kernel's timer. Tokio's rounds up to a millisecond, which is longer than most answers take.
struct Ticker(AsyncFd<OwnedFd>);

impl Ticker {
    fn new(period: Duration) -> Result<Ticker> {
        let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
        let timer = timerfd_create(TimerfdClockId::Monotonic, flags)?;
        let schedule = Itimerspec {
            it_interval: period.try_into()?,
            it_value: period.try_into()?,
        };
        timerfd_settime(&timer, TimerfdTimerFlags::empty(), &schedule)?;
        // SAFETY: an owned descriptor stays open, and the same, until it is dropped.
        let timer = unsafe { AsyncFd::register(timer) };
        Ok(Ticker(timer.map_err(std::io::Error::from)?))
    }

    async fn tick(&self) -> Result<()> {
        self.0.readable().await?.clear_ready();
        match rustix::io::read(self.0.get_ref(), &mut [0; 8]) {
            Ok(_) | Err(rustix::io::Errno::AGAIN) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Sample {
    pub due: Instant,
    pub delay: Duration,
    pub answer: Answer,
}

pub struct Samples(pub Vec<Sample>);

impl Samples {
    pub fn only(&self, is_kept: impl FnMut(&Sample) -> bool) -> Samples {
        Samples(self.0.iter().copied().filter(is_kept).collect())
    }

    pub fn due_in(&self, span: &Range<Instant>) -> Samples {
        self.only(|sample| span.contains(&sample.due))
    }

    pub fn tally(&self) -> Tally {
        let mut tally = Tally::default();
        self.0.iter().for_each(|sample| tally.note(sample.answer));
        tally
    }

    pub fn delays(&self) -> Delays {
        let mut histogram = Histogram::new(3).expect("3 digits are within its range");
        for sample in &self.0 {
            histogram += sample.delay.as_micros() as u64;
        }
        Delays(histogram)
    }
}

pub struct Delays(Histogram<u64>);

impl Delays {
    /// In seconds. With no samples it is not a number, which meets no target.
    pub fn quantile(&self, quantile: f64) -> f64 {
        match self.0.is_empty() {
            true => f64::NAN,
            false => self.0.value_at_quantile(quantile) as f64 / 1e6,
        }
    }
}
