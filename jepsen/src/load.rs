//! Clients that each stay with one node and share a few subjects of every workload.
//!
//! A subject retires after about a hundred answers, and sooner if some are unknown. That keeps it
//! near its limit, and keeps the number of ways to explain its history small.

use std::mem::replace;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::client::Client;
use crate::history::{Answer, Call, Request};
use crate::workload::{DAY_MS, Limit, MAX_SEATS, MAX_TTL_MS, PER_SEAT, Workload};

const MAX_COST: u64 = 5;
/// An unknown answer ages a subject as much as this many others.
const UNKNOWN_AGE: u64 = 25;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(25);

struct Subject {
    workload: Workload,
    number: u64,
    answers_left: u64,
    /// Reservations that no client has tried to end.
    open: Vec<Arc<str>>,
    last_settled: Option<Arc<str>>,
    /// Requests with an idempotency key, which is each one's position.
    keyed: Vec<Request>,
    /// The requests that have given grants.
    grants: Vec<Request>,
    /// An override and a schedule are each asked for once.
    has_override: bool,
    has_schedule: bool,
    /// Cluster time at its last decision.
    now_ms: Option<u64>,
}

impl Subject {
    fn new(workload: Workload, number: u64, rng: &mut Rng) -> Subject {
        Subject {
            workload,
            number,
            answers_left: match () {
                () if workload == Workload::Crowded => u64::MAX,
                () if workload.has_grants() => 120,
                () if workload == Workload::ColdLong => rng.u64(1..90),
                () if workload.is_cold() => rng.u64(1..30),
                () if workload.is_hot() => rng.u64(900..2400),
                () if workload.is_rate() => rng.u64(180..480),
                () => rng.u64(60..160),
            },
            open: Vec::new(),
            last_settled: None,
            keyed: Vec::new(),
            grants: Vec::new(),
            has_override: false,
            has_schedule: false,
            now_ms: None,
        }
    }

    fn next(&mut self, rng: &mut Rng) -> Request {
        if self.workload.has_grants()
            && let Some(request) = self.meter(rng)
        {
            return request;
        }
        let has_quota = self.workload.quota().is_some();
        let changes = self.workload == Workload::Changes;
        let holds_tokens = matches!(self.workload.limits(), [(_, Limit::PacedUnits(_))]);
        let credits = self.workload == Workload::Credits;
        let settlement = match rng.u8(..100) {
            0 if self.workload == Workload::Reseated => {
                return Request::Seats(rng.u64(1..=MAX_SEATS));
            }
            ..70 if self.workload == Workload::Crowded => return Request::Invent(rng.u32(..)),
            _ if self.workload.is_rate() && !holds_tokens => {
                return Request::Check { cost: 1, key: None };
            }
            0..10 if has_quota => return Request::Usage,
            10..15 if credits => return Request::Refund(rng.u64(1..=3 * MAX_COST)),
            15..18 if credits => return Request::TopUp(rng.u64(1..=MAX_COST)),
            18..20 if credits => return Request::Reset,
            10..18 if changes => return Request::Seats(rng.u64(1..=MAX_SEATS)),
            18..20 if changes => return Request::Policy(PER_SEAT[rng.usize(..PER_SEAT.len())]),
            20..26 => self.last_settled.clone(),
            26..62 if !self.open.is_empty() => {
                Some(self.open.swap_remove(rng.usize(..self.open.len())))
            }
            _ => None,
        };
        match settlement {
            Some(id) => self.settle(id, rng),
            None if self.workload == Workload::Retries => self.keyed(rng),
            None => self.spend(None, rng),
        }
    }

    /// One of the requests that only a quota with grants gets, in about two calls of five.
    fn meter(&mut self, rng: &mut Rng) -> Option<Request> {
        let cost = rng.u64(1..=MAX_COST);
        Some(match rng.u16(..400) {
            0 if !replace(&mut self.has_override, true) => Request::Override,
            1..3 if !replace(&mut self.has_schedule, true) => Request::Schedule {
                at_ms: self.now_ms? + rng.u64(..1000),
            },
            3..35 => {
                let lasts_ms = (rng.u8(..3) != 0).then(|| ttl_ms(rng));
                self.grants.push(Request::Grant {
                    id: format!("grant-{}-{}", self.number, self.grants.len()).into(),
                    units: rng.u64(1..=3 * MAX_COST),
                    priority: rng.i32(-1..=1),
                    expires_ms: self.now_ms.zip(lasts_ms).map(|(now, lasts)| now + lasts),
                });
                self.grants.last()?.clone()
            }
            35..47 => rng.choice(&self.grants)?.clone(),
            47..57 => match rng.choice(&self.grants)? {
                Request::Grant { id, .. } => Request::Void(id.clone()),
                _ => unreachable!("only grants are kept"),
            },
            57..70 => Request::Grants,
            70..90 => Request::Record { cost, at_ms: None },
            90..115 => {
                let ago_ms = [rng.u64(..2000), rng.u64(..60_000), rng.u64(..2 * DAY_MS)];
                let at_ms = Some(self.now_ms? - rng.choice(ago_ms)?);
                Request::Record { cost, at_ms }
            }
            115..160 => Request::Resize {
                id: rng.choice(&self.open)?.clone(),
                units: rng.u64(..=2 * MAX_COST),
            },
            160..172 if self.workload == Workload::Grants => Request::Refund(2 * cost),
            _ => return None,
        })
    }

    fn spend(&self, key: Option<u64>, rng: &mut Rng) -> Request {
        let cost = rng.u64(1..=MAX_COST);
        if self.workload != Workload::Lockout && rng.u8(..3) == 0 {
            return Request::Check { cost, key };
        }
        let ttl_ms = ttl_ms(rng);
        Request::Reserve { cost, key, ttl_ms }
    }

    fn keyed(&mut self, rng: &mut Rng) -> Request {
        let count = self.keyed.len();
        if count == 0 || rng.bool() {
            self.keyed.push(self.spend(Some(count as u64), rng));
            return self.keyed[count].clone();
        }
        let mut repeat = self.keyed[rng.usize(count.saturating_sub(4)..count)].clone();
        if let Request::Check { cost, .. } | Request::Reserve { cost, .. } = &mut repeat
            && rng.u8(..10) == 0
        {
            *cost = *cost % MAX_COST + 1;
        }
        repeat
    }

    fn settle(&mut self, id: Arc<str>, rng: &mut Rng) -> Request {
        self.last_settled = Some(id.clone());
        let lockout = self.workload == Workload::Lockout;
        match rng.u8(..10) {
            0 => {
                self.open.push(id.clone());
                let ttl_ms = ttl_ms(rng);
                Request::Extend { id, ttl_ms }
            }
            draw if draw < if lockout { 7 } else { 4 } => {
                let strike = !lockout || rng.u8(..4) != 0;
                Request::Release { id, strike }
            }
            _ => {
                let corrects = self.workload.quota().is_some() && rng.bool();
                let units = corrects.then(|| rng.u64(..=2 * MAX_COST));
                Request::Confirm { id, units }
            }
        }
    }

    fn learn(&mut self, call: &Call) {
        if let Answer::Admitted { reservation, .. } = &call.answer {
            self.open.extend(reservation.iter().map(|it| it.id.clone()));
        }
        self.now_ms = call.place.map(|place| place.at_ms).or(self.now_ms);
        let age = match call.is_unknown() {
            true => UNKNOWN_AGE,
            false => call.is_answered().into(),
        };
        self.answers_left = self.answers_left.saturating_sub(age);
    }
}

/// Mostly short enough to race with a settlement, and now and then long enough to outlast a leader.
fn ttl_ms(rng: &mut Rng) -> u64 {
    let longest = if rng.u8(..4) == 0 { MAX_TTL_MS } else { 300 };
    rng.u64(10..=longest)
}

/// How many of its subjects are in use at once, and the share of the calls that each gets.
fn lanes_and_weight(workload: Workload) -> (usize, usize) {
    match () {
        () if workload.is_cold() => (4, 1),
        () if workload == Workload::Crowded => (2, 1),
        () if workload.is_hot() => (2, 3),
        () if workload.is_rate() => (1, 2),
        () => (3, 1),
    }
}

pub struct Load {
    live: Vec<Mutex<Subject>>,
    /// A call goes to one of these in `live`. A rate stands here more often, so that it is used up.
    lots: Vec<usize>,
    /// The workload of every subject so far, by its number.
    all: Mutex<Vec<Workload>>,
}

impl Load {
    pub fn new(workloads: &[Workload], rng: &mut Rng) -> Load {
        let lanes = |&workload: &Workload| vec![workload; lanes_and_weight(workload).0];
        let all: Vec<Workload> = workloads.iter().flat_map(lanes).collect();
        let subject = |(number, &workload)| Mutex::new(Subject::new(workload, number, rng));
        let lots = |(lane, &workload)| vec![lane; lanes_and_weight(workload).1];
        Load {
            lots: all.iter().enumerate().flat_map(lots).collect(),
            live: (0..).zip(&all).map(subject).collect(),
            all: Mutex::new(all),
        }
    }

    pub fn enroll(&self, workload: Workload) -> u64 {
        let mut all = self.all.lock();
        all.push(workload);
        all.len() as u64 - 1
    }

    pub fn subjects(&self) -> Vec<(u64, Workload)> {
        (0..).zip(self.all.lock().iter().copied()).collect()
    }

    /// One client. It starts a call at most every `interval` on average, and none after `until`.
    pub async fn drive(
        self: Arc<Load>,
        client: Client,
        node: usize,
        mut rng: Rng,
        interval: Duration,
        until: Instant,
    ) {
        while Instant::now() < until {
            let mut next = Instant::now() + interval.mul_f64(2.0 * rng.f64());
            let lane = &self.live[self.lots[rng.usize(..self.lots.len())]];
            let (workload, number, request) = {
                let mut subject = lane.lock();
                if subject.answers_left == 0 {
                    let workload = subject.workload;
                    *subject = Subject::new(workload, self.enroll(workload), &mut rng);
                }
                (subject.workload, subject.number, subject.next(&mut rng))
            };
            let call = client.call(node, workload, number, request).await;
            if let Some(mut subject) = Some(lane.lock()).filter(|it| it.number == number) {
                subject.learn(&call);
            }
            if !call.is_answered() {
                next = next.max(Instant::now() + PAUSE_AFTER_FAILURE);
            }
            if next > Instant::now() {
                sleep_until(next.min(until)).await;
            }
        }
    }
}
