//! Plays one case in a sandbox of its own, up to the first answer that is not as expected.

use std::collections::{HashMap, VecDeque};

use serde_json::{Map, Value, json};

use crate::api::Verb;
use crate::api::sandbox::{self, Answer};
use crate::ledger::Time;
use crate::limiter::{Error, Sandbox};
use crate::policy::{
    Action, Call, Case, Expected, Fault, Policy, Requests, Span, quote, show_duration,
};
use crate::wire::{ConfirmBody, ReleaseBody};

/// The start of the year 3000, well short of where calendars stop.
const LATEST: Time = Time(32_503_680_000_000);

/// Why a case did not pass.
pub enum Stop {
    Differs(Box<Mismatch>),
    /// A step could not be carried out, which is a mistake in the file.
    Invalid(Span, Fault),
}

pub struct Mismatch {
    /// Which of the step's requests it was, from 1, and how many the step has.
    pub request: (u64, u64),
    pub at: Time,
    pub answer: Answer,
    /// Each with what was found in its place.
    pub differences: Vec<(Expected, Value)>,
}

struct Player {
    sandbox: Sandbox,
    /// By target, oldest first: the ids of the reservations that no step has settled.
    reservations: HashMap<String, VecDeque<String>>,
}

pub fn play(policy: &Policy, case: &Case) -> Result<(), Stop> {
    let start = within_bounds(case.start.into(), &case.span)?;
    let mut player = Player {
        sandbox: Sandbox::new(policy, start).map_err(|it| refused(it, &case.span))?,
        reservations: HashMap::new(),
    };
    let mut steps = case.steps.iter();
    steps.try_for_each(|step| player.step(&step.action, &step.span))
}

impl Player {
    fn step(&mut self, action: &Action, span: &Span) -> Result<(), Stop> {
        match action {
            Action::Ask(requests) => self.ask(requests, span),
            Action::Advance(ms) => self.advance_to(self.sandbox.now().plus(*ms), span),
            Action::AdvanceTo(time) => self.advance_to((*time).into(), span),
            Action::Accounts(accounts) => accounts.iter().try_for_each(|(id, body, span)| {
                let stored = self.sandbox.put_account(id, body.clone());
                stored.map_err(|error| refused(error, span))
            }),
            Action::Grant(body) => (self.sandbox.grant(body)).map_err(|it| refused(it, span)),
        }
    }

    fn advance_to(&mut self, time: Time, span: &Span) -> Result<(), Stop> {
        let now = self.sandbox.now();
        if time < now {
            let message = format!("the clock is already at {}", now.timestamp());
            let fault = Fault::new(message).fix("give the case an earlier `start`");
            return Err(Stop::Invalid(span.clone(), fault));
        }
        self.sandbox.advance_to(within_bounds(time, span)?);
        Ok(())
    }

    fn ask(&mut self, requests: &Requests, span: &Span) -> Result<(), Stop> {
        let (expect, mut admitted) = (&requests.expect, 0_u64);
        for number in 1..=requests.repeat {
            if number > 1 && requests.every_ms > 0 {
                self.advance_to(self.sandbox.now().plus(requests.every_ms), span)?;
            }
            let at = self.sandbox.now();
            let answer = self.call(&requests.call, span)?;
            admitted += u64::from(answer.status.is_success());
            let seen = observe(&answer, admitted, self.sandbox.now().since(at));
            let last = expect.last.iter().filter(|_| number == requests.repeat);
            let compared = expect.each.iter().chain(last).map(|expected| {
                let found = expected.path.iter().fold(&seen, |value, name| &value[name]);
                (expected, found)
            });
            let differing = compared.filter(|(expected, found)| expected.value != **found);
            let mut differences = Vec::from_iter(differing.map(|it| (it.0.clone(), it.1.clone())));
            // Or a misspelt operation would pass for one that admits nothing.
            let mut stated = expect.each.iter().chain(&expect.last);
            if !answer.status.is_success()
                && seen["refused_by"].is_null()
                && differences.is_empty()
                && stated.all(|it| it.path != ["status"])
            {
                let expected = Expected {
                    path: vec!["status".to_owned()],
                    value: 200.into(),
                    span: span.clone(),
                };
                differences.push((expected, seen["status"].clone()));
            }
            if !differences.is_empty() {
                return Err(Stop::Differs(Box::new(Mismatch {
                    request: (number, requests.repeat),
                    at,
                    answer,
                    differences,
                })));
            }
        }
        Ok(())
    }

    fn call(&mut self, call: &Call, span: &Span) -> Result<Answer, Stop> {
        Ok(match call {
            Call::Check(body) => sandbox::decide(&mut self.sandbox, Verb::Check, body),
            Call::Record(body) => sandbox::decide(&mut self.sandbox, Verb::Record, body),
            Call::Reserve { target, body, then } => {
                let answer = sandbox::decide(&mut self.sandbox, Verb::Reserve, body);
                let id = answer.body["reservation"]["id"].as_str();
                let Some(id) = id.filter(|_| answer.body["replayed"] != true) else {
                    return Ok(answer);
                };
                let open = self.reservations.entry(target.clone()).or_default();
                let Some(settlement) = then else {
                    open.push_back(id.to_owned());
                    return Ok(answer);
                };
                open.push_front(id.to_owned());
                let settled = self.call(settlement, span)?;
                match settled.status.is_success() {
                    true => answer,
                    false => settled,
                }
            }
            Call::Confirm {
                target,
                units,
                amounts,
            } => {
                let (id, amounts) = (self.take_reservation(target, span)?, amounts.clone());
                let body = ConfirmBody {
                    units: *units,
                    amounts,
                    result: None,
                };
                sandbox::settle(&mut self.sandbox, &id, body)
            }
            Call::Release { target, strike } => {
                let id = self.take_reservation(target, span)?;
                sandbox::settle(&mut self.sandbox, &id, ReleaseBody { strike: *strike })
            }
        })
    }

    fn take_reservation(&mut self, target: &str, span: &Span) -> Result<String, Stop> {
        let oldest = (self.reservations.get_mut(target)).and_then(VecDeque::pop_front);
        oldest.ok_or_else(|| {
            let message = format!("no reservation of {} is left to settle", quote(target));
            Stop::Invalid(span.clone(), Fault::new(message))
        })
    }
}

/// The answer in the terms of `expect`.
fn observe(answer: &Answer, admitted: u64, waited_ms: u64) -> Value {
    let body = &answer.body;
    let by_limit = |value: &dyn Fn(&Value) -> Value| {
        let limits = body["limits"].as_array().into_iter().flatten();
        // Of a limit that two readings of a path have, the first stands.
        let named = (limits.rev()).filter_map(|it| Some((it["name"].as_str()?.into(), value(it))));
        Map::from_iter(named)
    };
    let or_unlimited = |value: &Value| value.as_u64().map_or("unlimited".into(), Value::from);
    let wait = |ms: &Value| ms.as_u64().map_or("never".to_owned(), show_duration);
    json!({
        "status": answer.status.as_u16(),
        "refused_by": body["refused_by"],
        "admitted": admitted,
        "operation": body["operation"],
        "replayed": body["replayed"] == true,
        "retry_after": body.get("retry_after_ms").map(wait),
        "delay": show_duration(body["delay_ms"].as_u64().unwrap_or(0)),
        "waited": show_duration(waited_ms),
        "limit": by_limit(&|it| or_unlimited(&it["limit"])),
        "remaining": by_limit(&|it| or_unlimited(&it["remaining"])),
        "used": by_limit(&|it| it["used"].clone()),
        "would_refuse": by_limit(&|it| (it["would_refuse"] == true).into()),
        "uncharged": body["uncharged"],
        "headers": headers(answer),
        "error": body["error"],
    })
}

pub fn headers(answer: &Answer) -> Map<String, Value> {
    let headers = answer.headers.iter();
    Map::from_iter(headers.map(|(name, value)| (name.to_string(), value.to_str().ok().into())))
}

fn within_bounds(time: Time, span: &Span) -> Result<Time, Stop> {
    let fault = || Fault::new("this takes the clock past the year 2999");
    (Some(time).filter(|time| *time < LATEST)).ok_or_else(|| Stop::Invalid(span.clone(), fault()))
}

fn refused(error: Error, span: &Span) -> Stop {
    let answer = Answer::from(error);
    let message = answer.body["error"]["message"].as_str().unwrap_or_default();
    Stop::Invalid(span.clone(), Fault::new(message))
}
