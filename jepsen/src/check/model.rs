//! What the API promises for one subject, written from its description and not from the product.
//!
//! The time of an unknown call is known only to lie in a [`Span`], and so are the deadlines that it
//! sets. Passing a deadline is therefore a move of its own, and where the description allows two
//! readings, a move has both results.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::formats::Format;
use crate::history::{Answer, Call, Request};
use crate::workload::{DAY_MS, LOCK_MS, Limit, PER_SEAT, STRIKE_MS, Workload};

/// Cluster time in milliseconds, with both ends included.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Span {
    pub earliest: u64,
    pub latest: u64,
}

impl Span {
    fn plus(self, ms: u64) -> Span {
        Span {
            earliest: self.earliest + ms,
            latest: self.latest + ms,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum State {
    Open(Span),
    Confirmed,
    Released,
    Expired,
}

impl State {
    fn word(self) -> &'static str {
        match self {
            State::Open(_) => "open",
            State::Confirmed => "confirmed",
            State::Released => "released",
            State::Expired => "expired",
        }
    }
}

/// An admitted reserve, or an admitted check with an idempotency key.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Claim {
    /// `None` until some answer names it.
    id: Option<Arc<str>>,
    key: Option<u64>,
    cost: u64,
    units: u64,
    period: u64,
    state: State,
    strike: bool,
    /// It expired in the new format, and no confirm has been taken since.
    takes_late_confirm: bool,
    /// A confirm did not fit, which shows that the work was done.
    is_known_used: bool,
}

impl Claim {
    /// A release or an expiry frees the key, and a late confirm may take it again.
    fn holds(&self, key: Option<u64>) -> bool {
        let is_live = matches!(self.state, State::Open(_) | State::Confirmed);
        is_live && key.is_some() && self.key == key
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Deadline {
    Expiry(usize),
    Window,
    Failure(usize),
    Lock,
}

/// What a call must be told.
#[derive(Debug, PartialEq)]
pub enum Due {
    Admitted { cost: u64 },
    Replayed { cost: u64, state: &'static str },
    RefusedByOneOf(Vec<&'static str>),
    Settled { state: &'static str, units: u64 },
    Rejected(&'static str),
    Changed,
    Adjusted(u64),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Model {
    pub format: Format,
    seats: u64,
    pub per_seat: u64,
    top_up: u64,
    /// Confirmed units by period, with no zeros.
    confirmed: BTreeMap<u64, u64>,
    /// By the number of the call that made each.
    claims: BTreeMap<usize, Claim>,
    /// Its end, and its count.
    window: Option<(Span, u64)>,
    /// When each stops counting.
    failures: Vec<Span>,
    lock: Option<Span>,
}

/// The quota's period that holds a time. No run crosses the end of a month.
pub fn period(workload: Workload, time_ms: u64) -> u64 {
    match workload.quota() {
        Some((_, Limit::Daily { .. })) => time_ms / DAY_MS,
        _ => 0,
    }
}

impl Model {
    pub fn new(format: Format) -> Model {
        Model {
            format,
            seats: 1,
            per_seat: PER_SEAT[0],
            top_up: 0,
            confirmed: BTreeMap::new(),
            claims: BTreeMap::new(),
            window: None,
            failures: Vec::new(),
            lock: None,
        }
    }

    fn open(&self) -> impl Iterator<Item = &Claim> {
        (self.claims.values()).filter(|claim| matches!(claim.state, State::Open(_)))
    }

    /// Confirmed and reserved units.
    pub fn usage(&self, period: u64) -> (u64, u64) {
        let held = self.open().filter(|claim| claim.period == period);
        let confirmed = self.confirmed.get(&period).copied().unwrap_or(0);
        (confirmed, held.map(|claim| claim.units).sum())
    }

    /// How much of a limit is used, and how much it allows.
    pub fn level(&self, limit: Limit, period: u64) -> (u64, u64) {
        let units = || self.usage(period).0 + self.usage(period).1;
        match limit {
            Limit::Window { limit, .. } => (self.window.map_or(0, |window| window.1), limit),
            Limit::SeatWindow { .. }
            | Limit::Paced { .. }
            | Limit::PacedUnits(_)
            | Limit::Crowded => {
                unreachable!("a rate alone is not replayed")
            }
            Limit::Prepaid | Limit::Capped => unreachable!("a quota with grants is not replayed"),
            Limit::Monthly { limit } | Limit::Daily { limit } | Limit::Shadow { limit } => {
                (units(), limit + self.top_up)
            }
            Limit::Size { limit } => (0, limit),
            Limit::PerSeat => (units(), self.seats * self.per_seat),
            Limit::Slots { limit } => (self.open().count() as u64, limit),
            Limit::Lockout { limit } if self.lock.is_some() => (limit, limit),
            Limit::Lockout { limit } => {
                let open = self.open().filter(|claim| claim.strike).count();
                ((open + self.failures.len()) as u64, limit)
            }
        }
    }

    fn deadlines(&self) -> impl Iterator<Item = (Span, Deadline)> {
        let expiries = (self.claims.iter()).filter_map(|(&number, claim)| match claim.state {
            State::Open(expires) => Some((expires, Deadline::Expiry(number))),
            _ => None,
        });
        let failures = self.failures.iter().enumerate();
        expiries
            .chain(failures.map(|(number, &ends)| (ends, Deadline::Failure(number))))
            .chain(self.window.map(|(ends, _)| (ends, Deadline::Window)))
            .chain(self.lock.map(|ends| (ends, Deadline::Lock)))
    }

    /// The time cannot reach this before a deadline has been passed.
    pub fn horizon(&self) -> u64 {
        let ends = self.deadlines().map(|(span, _)| span.latest);
        ends.min().unwrap_or(u64::MAX)
    }

    /// One model for each deadline that may be the next to pass, by `until` at the latest.
    pub fn lapses(&self, workload: Workload, until: u64) -> Vec<Model> {
        let until = until.min(self.horizon());
        let mut results = Vec::new();
        for (mut when, deadline) in self.deadlines().filter(|it| it.0.earliest <= until) {
            when.latest = until;
            let mut next = self.clone();
            match deadline {
                Deadline::Expiry(number) => next.expire(workload, number, when),
                Deadline::Window => next.window = None,
                Deadline::Failure(number) => drop(next.failures.remove(number)),
                Deadline::Lock => {
                    next.lock = None;
                    next.clear_strikes();
                }
            }
            results.push(next);
        }
        results
    }

    /// Every way in which the call with this number may be decided.
    pub fn decide(&self, number: usize, call: &Call, when: Span, period: u64) -> Vec<(Model, Due)> {
        let mut next = self.clone();
        let due = match &call.request {
            Request::Check { .. } | Request::Reserve { .. } => {
                next.spend(number, call, when, period)
            }
            Request::Confirm { id, .. }
            | Request::Release { id, .. }
            | Request::Extend { id, .. } => {
                let mut claims = self.claims.iter();
                match claims.find(|(_, claim)| claim.id.as_ref() == Some(id)) {
                    Some((&number, _)) => next.settle(number, call, when),
                    None => Due::Rejected("unknown_reservation"),
                }
            }
            Request::Refund(units) => next.refund(period, *units),
            Request::Reset => next.refund(period, u64::MAX),
            Request::TopUp(units) => {
                next.top_up += units;
                Due::Adjusted(*units)
            }
            Request::Seats(seats) => {
                next.seats = *seats;
                Due::Changed
            }
            Request::Policy(per_seat) => {
                next.per_seat = *per_seat;
                Due::Changed
            }
            Request::Usage | Request::FinalUsage | Request::Invent(_) => return Vec::new(),
            _ => unreachable!("a quota with grants is not replayed"),
        };
        // A confirm clears the strikes. Whether it also lifts a lock is left open.
        let was_open = next.open().count() < self.open().count();
        let confirms = was_open && next.confirmed != self.confirmed && next.lock.is_some();
        let unlocked = confirms.then(|| {
            let state = State::Confirmed.word();
            let model = Model {
                lock: None,
                ..next.clone()
            };
            (model, Due::Settled { state, units: 0 })
        });
        [(next, due)].into_iter().chain(unlocked).collect()
    }

    fn spend(&mut self, number: usize, call: &Call, when: Span, period: u64) -> Due {
        let (cost, key, state) = match call.request {
            Request::Check { cost, key } => (cost, key, State::Confirmed),
            Request::Reserve { cost, key, ttl_ms } => (cost, key, State::Open(when.plus(ttl_ms))),
            _ => unreachable!("only checks and reserves spend"),
        };
        let id = match &call.answer {
            Answer::Admitted { reservation, .. } => reservation.as_ref().map(|it| it.id.clone()),
            _ => None,
        };
        if let Some(first) = self.claims.values_mut().find(|it| it.holds(key)) {
            if first.cost != cost {
                return Due::Rejected("idempotency_conflict");
            }
            if first.id.is_some() && call.is_admitted() && first.id != id {
                return Due::Rejected("a replay of the first reservation");
            }
            first.id = first.id.take().or(id);
            let state = first.state.word();
            return Due::Replayed { cost, state };
        }
        let limits = call.workload.limits();
        let refuses = |(_, limit): &&(&str, Limit)| {
            let (used, allowed) = self.level(*limit, period);
            match limit {
                Limit::Shadow { .. } => false,
                Limit::Size { .. } => cost > allowed,
                _ => used + if limit.is_quota() { cost } else { 1 } > allowed,
            }
        };
        let refusing: Vec<&str> = limits.iter().filter(refuses).map(|it| it.0).collect();
        if !refusing.is_empty() {
            return Due::RefusedByOneOf(refusing);
        }
        for (_, limit) in limits {
            if let Limit::Window { window_ms, .. } = limit {
                self.window.get_or_insert((when.plus(*window_ms), 0)).1 += 1;
            }
        }
        if state == State::Confirmed {
            self.charge(period, cost);
        }
        if state != State::Confirmed || key.is_some() {
            let claim = Claim {
                id,
                key,
                cost,
                units: cost,
                period,
                state,
                strike: call.workload == Workload::Lockout,
                takes_late_confirm: false,
                is_known_used: false,
            };
            self.claims.insert(number, claim);
        }
        Due::Admitted { cost }
    }

    fn settle(&mut self, number: usize, call: &Call, when: Span) -> Due {
        let Claim {
            state,
            units: held,
            takes_late_confirm,
            ..
        } = self.claims[&number];
        match (&call.request, state) {
            (Request::Confirm { units, .. }, _)
                if matches!(state, State::Open(_)) || takes_late_confirm =>
            {
                if !self.confirm(call.workload, number, *units) {
                    return Due::Rejected("does_not_fit");
                }
            }
            (Request::Release { strike, .. }, State::Open(_)) => {
                self.claim(number).strike &= strike;
                self.fail(call.workload, number, State::Released, when);
            }
            (Request::Extend { ttl_ms, .. }, State::Open(_)) => {
                self.claim(number).state = State::Open(when.plus(*ttl_ms));
            }
            (Request::Confirm { units, .. }, State::Confirmed) if units.unwrap_or(held) == held => {
            }
            (Request::Release { .. }, State::Released) => {}
            (_, State::Confirmed) => return Due::Rejected("already_confirmed"),
            (_, State::Released) => return Due::Rejected("already_released"),
            _ => return Due::Rejected("expired"),
        }
        let Claim { state, units, .. } = self.claims[&number];
        let state = state.word();
        Due::Settled { state, units }
    }

    /// Says whether it was taken.
    fn confirm(&mut self, workload: Workload, number: usize, units: Option<u64>) -> bool {
        let Claim {
            state,
            cost,
            units: held,
            period,
            ..
        } = self.claims[&number];
        let units = units.unwrap_or(cost);
        let must_fit = |quota: &Limit| match quota {
            Limit::Shadow { .. } => false,
            _ => self.format == Format::Old || quota.refuses_overage(),
        };
        let quota = workload.quota().map(|it| it.1).filter(must_fit);
        let level = quota.map(|quota| self.level(quota, period));
        if units > cost && level.is_some_and(|(used, most)| used + units - held > most) {
            if self.format == Format::New {
                self.claim(number).is_known_used = true;
                if state == State::Expired {
                    self.bill(number, cost);
                }
            }
            return false;
        }
        self.bill(number, units);
        self.claim(number).takes_late_confirm = false;
        // An attempt that has expired was a failure, and stays one.
        if matches!(state, State::Open(_)) {
            self.clear_strikes();
        }
        true
    }

    /// Ends a reservation as used, or corrects what its expiry charged.
    fn bill(&mut self, number: usize, units: u64) {
        let before = self.claims[&number].clone();
        if before.state == State::Confirmed {
            *self.confirmed.entry(before.period).or_default() -= before.units;
            self.confirmed.retain(|_, units| *units > 0);
        }
        if before.state == State::Expired && self.claims.values().any(|it| it.holds(before.key)) {
            self.claim(number).key = None;
        }
        let claim = self.claim(number);
        (claim.state, claim.units) = (State::Confirmed, units);
        self.charge(before.period, units);
    }

    fn expire(&mut self, workload: Workload, number: usize, when: Span) {
        self.claim(number).takes_late_confirm = self.format == Format::New;
        match self.claims[&number] {
            Claim {
                is_known_used: true,
                cost,
                ..
            } => self.bill(number, cost),
            _ => self.fail(workload, number, State::Expired, when),
        }
    }

    /// Ends a reservation unused.
    fn fail(&mut self, workload: Workload, number: usize, state: State, when: Span) {
        let claim = self.claim(number);
        (claim.state, claim.units, claim.is_known_used) = (state, 0, false);
        let strike = std::mem::take(&mut claim.strike);
        // Nobody can ask about one whose id nobody was told.
        if claim.id.is_none() {
            self.claims.remove(&number);
        }
        if let [(_, Limit::Lockout { limit })] = workload.limits()
            && strike
        {
            self.failures.push(when.plus(STRIKE_MS));
            self.failures.sort_unstable();
            if self.failures.len() as u64 >= *limit {
                self.failures.clear();
                self.lock = Some(when.plus(LOCK_MS));
            }
        }
    }

    fn clear_strikes(&mut self) {
        self.failures.clear();
        for claim in self.claims.values_mut() {
            claim.strike = false;
        }
    }

    fn charge(&mut self, period: u64, units: u64) {
        if units > 0 {
            *self.confirmed.entry(period).or_default() += units;
        }
    }

    fn refund(&mut self, period: u64, most: u64) -> Due {
        let confirmed = self.confirmed.remove(&period).unwrap_or(0);
        self.charge(period, confirmed.saturating_sub(most));
        Due::Adjusted(confirmed.min(most))
    }

    fn claim(&mut self, number: usize) -> &mut Claim {
        self.claims.get_mut(&number).expect("the caller found it")
    }

    /// Whether a call was told what it was due, where `self` is the model after it.
    pub fn explains(&self, call: &Call, due: &Due, now_ms: u64) -> bool {
        let told = match (&call.answer, due) {
            (
                Answer::Admitted {
                    cost,
                    reservation,
                    replayed: None,
                },
                Due::Admitted { cost: due },
            ) => {
                let expires_ms = match call.request {
                    Request::Reserve { ttl_ms, .. } => Some(now_ms + ttl_ms),
                    _ => None,
                };
                cost == due && reservation.as_ref().map(|it| it.expires_ms) == expires_ms
            }
            (Answer::Admitted { cost, replayed, .. }, Due::Replayed { cost: due, state }) => {
                cost == due && replayed.as_deref() == Some(state)
            }
            (Answer::Refused { by }, Due::RefusedByOneOf(names)) => names.contains(&by.as_str()),
            (
                Answer::Settled { state, units },
                Due::Settled {
                    state: due,
                    units: due_units,
                },
            ) => state == due && (units == due_units || call.workload.quota().is_none()),
            (Answer::Rejected(code), Due::Rejected(due)) => code == due,
            (Answer::Changed, Due::Changed) => true,
            (Answer::Adjusted(units), Due::Adjusted(due)) => units == due,
            _ => false,
        };
        told && call.limits.iter().all(|level| {
            let limit = call.workload.limits().iter().find(|it| it.0 == level.name);
            let period = period(call.workload, now_ms);
            limit.is_some_and(|&(_, limit)| {
                let is_past = matches!(limit, Limit::Shadow { .. }) && level.used > level.limit;
                self.level(limit, period) == (level.used, level.limit)
                    && (!call.is_admitted() || level.would_refuse == is_past)
            })
        })
    }
}
