//! What a step expects of its answers.

use serde_json::Value;

use crate::policy::model::words::show_duration;
use crate::policy::parse::fields::{Entry, Fields};
use crate::policy::parse::value::{boolean, count, count_between, duration_ms, expected, string};
use crate::policy::problem::{Fault, Report, Span, closest, quote};
use crate::policy::{MAX_COUNT, Policy};

const FIELDS: [&str; 15] = [
    "status",
    "refused_by",
    "admitted",
    "operation",
    "replayed",
    "retry_after",
    "delay",
    "waited",
    "limit",
    "remaining",
    "used",
    "uncharged",
    "would_refuse",
    "headers",
    "error",
];

type Read<'a> = &'a dyn Fn(&Value) -> Result<Value, Fault>;

#[derive(Clone, Default)]
pub struct Expect {
    /// Of every repeat.
    pub each: Vec<Expected>,
    /// Of the last.
    pub last: Vec<Expected>,
}

/// One value in an answer. Null stands for its absence.
#[derive(Clone)]
pub struct Expected {
    /// Such as `remaining`, `burst`. A header's name is in lower case.
    pub path: Vec<String>,
    /// A duration is as [`show_duration`] writes it, so that equal ones compare equal.
    pub value: Value,
    pub span: Span,
}

/// A step that expects nothing else expects a 200, so no request goes unchecked.
pub(super) fn read_expect(step: &mut Fields, policy: &Policy, repeat: u64, span: &Span) -> Expect {
    let mut all = Vec::new();
    if let Some(entry) = step.entry("expect")
        && let Some(children) = entry.children(step.report)
    {
        let title = "`expect`".to_owned();
        let fields = Fields::new(step.report, title, entry.name_span, children, &FIELDS);
        for entry in Vec::from_iter(FIELDS.iter().filter_map(|it| fields.entry(it))) {
            read_field(step.report, &entry, policy, repeat, &mut all);
        }
    }
    let is_any = |it: &Expected, names: &[&str]| names.contains(&&*it.path[0]);
    let has = |names: &[&str]| all.iter().any(|it| is_any(it, names));
    let is_counted = has(&["admitted"]);
    if !has(&["status", "refused_by", "admitted"]) {
        all.push(Expected {
            path: vec!["status".to_owned()],
            value: 200.into(),
            span: span.clone(),
        });
    }
    let is_of_each = |it: &Expected| !is_counted && is_any(it, &["status", "refused_by"]);
    let (each, last) = all.into_iter().partition(is_of_each);
    Expect { each, last }
}

fn read_field(
    report: &mut Report,
    entry: &Entry,
    policy: &Policy,
    repeat: u64,
    all: &mut Vec<Expected>,
) {
    let path = vec![entry.name.to_owned()];
    let whole = |value: &Value| count(value).map(Value::from);
    let flag = |value: &Value| boolean(value).map(Value::from);
    let duration = |value: &Value| Ok(show_duration(duration_ms(value, MAX_COUNT)?).into());
    let read: Read = match entry.name {
        "status" => &|value| count_between(value, 200, 599).map(Value::from),
        "admitted" => &|value| count_between(value, 0, repeat).map(Value::from),
        "operation" => &|value| string(value).map(Value::from),
        "refused_by" => &|value| limit_name(&string(value)?, policy).map(Value::from),
        "retry_after" => &|value| word_or(value, "never", &duration),
        "delay" | "waited" => &duration,
        "replayed" | "would_refuse" => &flag,
        "limit" | "remaining" => &|value| word_or(value, "unlimited", &whole),
        "used" | "uncharged" => &whole,
        "headers" => &header,
        _ => return read_error(report, entry, path, all),
    };
    let is_by_limit = matches!(
        entry.name,
        "limit" | "remaining" | "used" | "uncharged" | "would_refuse"
    );
    if !is_by_limit && entry.name != "headers" {
        return all.extend(leaf(report, entry, path, read));
    }
    if is_by_limit && entry.node.get_ref().as_table().is_none() {
        let limit = policy.limits.first().map_or("burst", |it| &it.name);
        entry.read::<()>(report, |found| {
            let fix = format!("name the limit, as in `{}.{limit} = {found}`", entry.name);
            Err(expected("a table", found).fix(fix))
        });
        return;
    }
    for child in entry.children(report).unwrap_or_default() {
        let name = match is_by_limit {
            true => report.check(child.name_span.clone(), limit_name(child.name, policy)),
            false => Some(child.name.to_ascii_lowercase()),
        };
        let path = name.map(|name| vec![entry.name.to_owned(), name]);
        all.extend(path.and_then(|path| leaf(report, &child, path, read)));
    }
}

/// A policy shapes its errors as it likes, so any field may be named, at any depth.
fn read_error(report: &mut Report, entry: &Entry, path: Vec<String>, all: &mut Vec<Expected>) {
    let is_table = entry.node.get_ref().as_table().is_some();
    // A deeper table is compared whole, which bounds the recursion.
    if path.len() > 1 && !is_table || path.len() > 8 {
        return all.extend(leaf(report, entry, path, &|value| Ok(value.clone())));
    }
    for child in entry.children(report).unwrap_or_default() {
        let path = [&path[..], &[child.name.to_owned()]].concat();
        read_error(report, &child, path, all);
    }
}

fn leaf(report: &mut Report, entry: &Entry, path: Vec<String>, read: Read) -> Option<Expected> {
    Some(Expected {
        path,
        value: entry.read(report, read)?,
        span: entry.node.span(),
    })
}

fn word_or(value: &Value, word: &str, read: Read) -> Result<Value, Fault> {
    match value == word {
        true => Ok(value.clone()),
        false => read(value),
    }
}

fn header(value: &Value) -> Result<Value, Fault> {
    match value {
        Value::String(_) => Ok(value.clone()),
        Value::Number(number) => Ok(number.to_string().into()),
        Value::Bool(false) => Ok(Value::Null),
        _ => Err(expected(
            "text, a number, or `false` for no such header",
            value,
        )),
    }
}

fn limit_name(name: &str, policy: &Policy) -> Result<String, Fault> {
    if policy.limit_index(name).is_some() {
        return Ok(name.to_owned());
    }
    let names = policy.limits.iter().map(|it| &*it.name);
    let fault = Fault::new(format!("the policy has no limit {}", quote(name)));
    Err(fault.suggest(closest(name, names)))
}
