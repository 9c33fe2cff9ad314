//! One step of a case: a request, a move of the clock, or an operator's change.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::expect::{Expect, read_expect};
use crate::policy::parse::fields::{Entry, Fields};
use crate::policy::parse::value::{
    boolean, choice, count, count_between, duration_ms, expected, size_bytes, string, text,
};
use crate::policy::problem::{Fault, Report, Span, closest, one_of, quote};
use crate::policy::{MAX_TTL_MS, MAX_WAIT_MS, Policy};
use crate::wire::{AccountBody, CheckBody, GrantBody, Keys};

const MAX_REPEAT: u64 = 1_000_000;
/// Ten years.
const MAX_DURATION_MS: u64 = 3653 * 86_400_000;

const REPEATING: &[&str] = &["repeat", "every", "expect"];
const CHARGING: &[&str] = &[
    "keys",
    "cost",
    "amounts",
    "size",
    "limits",
    "idempotency_key",
];
/// The field that says what a step does, and the others that it then takes.
const VERBS: [(&str, &[&[&str]]); 9] = [
    ("check", &[REPEATING, CHARGING, &["dry_run", "wait"]]),
    ("reserve", &[REPEATING, CHARGING, &["wait", "ttl", "then"]]),
    ("record", &[REPEATING, CHARGING, &["at"]]),
    ("confirm", &[REPEATING, &["units", "amounts"]]),
    ("release", &[REPEATING, &["strike"]]),
    ("advance", &[]),
    ("advance_to", &[]),
    ("accounts", &[]),
    ("grant", &[]),
];

#[derive(Clone)]
pub struct Step {
    pub span: Span,
    pub action: Action,
}

#[derive(Clone)]
pub enum Action {
    Ask(Box<Requests>),
    Advance(u64),
    AdvanceTo(Timestamp),
    /// Each with its id, and where that is written.
    Accounts(Vec<(String, AccountBody, Span)>),
    Grant(Arc<GrantBody>),
}

/// One call, made `repeat` times.
#[derive(Clone)]
pub struct Requests {
    pub call: Call,
    pub repeat: u64,
    pub every_ms: u64,
    pub expect: Expect,
}

/// A `target` is an operation or a method and path, as it was written. A settlement takes the oldest
/// reservation of its target that no step has settled.
#[derive(Clone)]
pub enum Call {
    Check(CheckBody),
    Record(CheckBody),
    Reserve {
        target: String,
        body: CheckBody,
        /// The settlement that follows each admission at once.
        then: Option<Box<Call>>,
    },
    Confirm {
        target: String,
        units: Option<u64>,
        amounts: BTreeMap<String, u64>,
    },
    Release {
        target: String,
        strike: Option<bool>,
    },
}

/// What the steps of one case share.
pub(super) struct Scope<'p> {
    policy: &'p Policy,
    keys: Keys,
    /// The targets of its reserves so far.
    reserved: Vec<String>,
}

impl Scope<'_> {
    pub fn new(policy: &Policy, keys: Keys) -> Scope<'_> {
        Scope {
            policy,
            keys,
            reserved: Vec::new(),
        }
    }
}

pub(super) fn read_step(report: &mut Report, entry: &Entry, scope: &mut Scope) -> Option<Step> {
    let children = entry.children(report).filter(|_| !report.is_full())?;
    let verb_of = |child: &Entry| VERBS.into_iter().find(|it| it.0 == child.name);
    let mut verbs = (children.iter()).filter_map(|child| Some((child.clone(), verb_of(child)?)));
    let Some((head, (verb, groups))) = verbs.next() else {
        let all = || VERBS.into_iter().map(|it| it.0);
        let fault = Fault::new("the step does not say what it does")
            .fix(format!("give it one of {}", one_of(all())))
            .suggest(children.first().and_then(|it| closest(it.name, all())));
        report.add(entry.node.span(), fault);
        return None;
    };
    if let Some((second, _)) = verbs.next() {
        let message = format!("one step cannot both `{verb}` and `{}`", second.name);
        let fault = Fault::new(message).fix("make two steps of it");
        report.add(second.name_span, fault);
        return None;
    }
    let span = head.node.span();
    let known = [&[verb][..], &groups.concat()].concat();
    let title = format!("a step with `{verb}`");
    let fields = &mut Fields::new(report, title, span.clone(), children, &known);
    let action = match verb {
        "advance" => Action::Advance(fields.optional(verb, duration)?),
        "advance_to" => Action::AdvanceTo(fields.optional(verb, time)?),
        "accounts" => return read_accounts(fields.report, &head),
        "grant" => Action::Grant(fields.optional(verb, typed)?),
        _ => {
            let call = read_call(fields, verb, scope);
            let repeat = fields.read_or("repeat", 1, |it| count_between(it, 1, MAX_REPEAT));
            if fields.lacks("repeat") {
                fields.needless("every", "it is the time between repeats", "add `repeat`");
            }
            let every_ms = fields.read_or("every", 0, duration);
            let expect = read_expect(fields, scope.policy, repeat, &span);
            Action::Ask(Box::new(Requests {
                call: call?,
                repeat,
                every_ms,
                expect,
            }))
        }
    };
    Some(Step { span, action })
}

fn read_call(fields: &mut Fields, verb: &str, scope: &mut Scope) -> Option<Call> {
    let amounts = fields.read_or("amounts", BTreeMap::new(), |value| {
        let all = value
            .as_object()
            .ok_or_else(|| expected("a table", value))?;
        let amount = |(name, it): (&String, &Value)| Ok((name.clone(), count(it)?));
        all.iter().map(amount).collect()
    });
    if matches!(verb, "confirm" | "release") {
        let units = fields.optional("units", count);
        let strike = fields.optional("strike", boolean);
        let target = fields.optional(verb, |value| reserved(value, scope))?;
        return Some(match verb {
            "confirm" => Call::Confirm {
                target,
                units,
                amounts,
            },
            _ => Call::Release { target, strike },
        });
    }
    let mut keys: Keys = fields.read_or("keys", Keys::default(), typed);
    let is_inherited = |pair: &&(String, String)| keys.0.iter().all(|own| own.0 != pair.0);
    let inherited = Vec::from_iter(scope.keys.0.iter().filter(is_inherited).cloned());
    keys.0.extend(inherited);
    let mut body = CheckBody {
        keys,
        amounts,
        cost: fields.optional("cost", count),
        size: fields.optional("size", size_bytes),
        limits: fields.read_or("limits", BTreeMap::new(), typed),
        idempotency_key: fields.optional("idempotency_key", string),
        dry_run: fields.read_or("dry_run", false, boolean),
        wait_ms: fields.optional("wait", |it| duration_ms(it, MAX_WAIT_MS)),
        ttl_ms: fields.optional("ttl", |it| duration_ms(it, MAX_TTL_MS)),
        at: fields.optional("at", time).map(|it| it.to_string()),
        ..CheckBody::default()
    };
    let confirms = fields.optional("then", choice(&[("confirm", true), ("release", false)]));
    let target = fields.optional(verb, string)?;
    // No operation's name has a space.
    match target.trim().split_once(' ') {
        Some((method, path)) => {
            (body.method, body.path) = (Some(method.to_uppercase()), Some(path.trim().to_owned()))
        }
        None => body.operation = Some(target.clone()),
    }
    let settlement = |confirms| match (confirms, target.clone()) {
        (true, target) => Call::Confirm {
            target,
            units: None,
            amounts: BTreeMap::new(),
        },
        (false, target) => Call::Release {
            target,
            strike: None,
        },
    };
    Some(match verb {
        "check" => Call::Check(body),
        "record" => Call::Record(body),
        _ => {
            if !scope.reserved.contains(&target) {
                scope.reserved.push(target.clone());
            }
            let then = confirms.map(settlement).map(Box::new);
            Call::Reserve { target, body, then }
        }
    })
}

fn reserved(value: &Value, scope: &Scope) -> Result<String, Fault> {
    let target = string(value)?;
    if scope.reserved.contains(&target) {
        return Ok(target);
    }
    let fault = Fault::new(format!("no earlier step reserves {}", quote(&target)));
    Err(fault.fix("write here what its `reserve` has"))
}

pub(super) fn read_accounts(report: &mut Report, entry: &Entry) -> Option<Step> {
    let children = entry.children(report)?;
    let accounts = children.iter().filter_map(|it| {
        Some((
            it.name.to_owned(),
            it.read(report, typed)?,
            it.name_span.clone(),
        ))
    });
    Some(Step {
        span: entry.name_span.clone(),
        action: Action::Accounts(accounts.collect()),
    })
}

/// Reads a value as the API reads the same part of a body.
pub(super) fn typed<T: DeserializeOwned>(value: &Value) -> Result<T, Fault> {
    serde_path_to_error::deserialize(value).map_err(|why| Fault::new(why.to_string()))
}

fn duration(value: &Value) -> Result<u64, Fault> {
    duration_ms(value, MAX_DURATION_MS)
}

pub(super) fn time(value: &Value) -> Result<Timestamp, Fault> {
    let fix = "write a time with its offset, as in 2029-02-01T00:00:00Z";
    let time = text(value).ok().and_then(|it| it.parse().ok());
    let time = time.ok_or_else(|| expected("a time", value).fix(fix))?;
    match time >= Timestamp::UNIX_EPOCH {
        true => Ok(time),
        false => Err(Fault::new("it is before 1970")),
    }
}
