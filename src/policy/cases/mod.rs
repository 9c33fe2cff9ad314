//! A policy's test cases: requests, the time between them, and the answers that they should get.
//!
//! This only reads the file. `quorate policy test` runs it.

mod expect;
mod step;

use std::collections::HashSet;

use toml::de::DeValue;

pub use self::expect::Expected;
pub use self::step::{Action, Call, Requests, Step};
use self::step::{Scope, read_accounts, read_step, time, typed};
use super::Policy;
use super::parse::fields::{Entry, Fields, entries};
use super::parse::syntax::read_toml;
use super::parse::value::{expected, string};
use super::problem::{Fault, Problems, Report, Severity, Span, quote};

pub const MAX_CASES_BYTES: usize = 4 << 20;
/// Fixed, so that a run does not depend on the day. It is a Monday, and mid-month in every zone.
const START: &str = "2029-01-15T12:00:00Z";

pub struct Case {
    pub name: String,
    pub span: Span,
    pub start: jiff::Timestamp,
    /// The file's accounts come first.
    pub steps: Vec<Step>,
}

/// Reads the cases for `policy`, or finds all that is wrong with them.
pub fn read_cases(text: &str, policy: &Policy) -> Result<Vec<Case>, Problems> {
    let mut report = Report::new();
    let cases = read_toml(&mut report, text).map(|document| {
        let (title, known) = ("the cases file".to_owned(), ["start", "accounts", "cases"]);
        let root = Fields::new(&mut report, title, 0..0, entries(&document), &known);
        read_root(root, policy)
    });
    match cases.filter(|_| report.is_empty()) {
        Some(cases) => Ok(cases),
        None => Err(report.finish(text, Severity::Error)),
    }
}

fn read_root(mut root: Fields, policy: &Policy) -> Vec<Case> {
    let start = root.read_or("start", START.parse().expect("it is a time"), time);
    let accounts = root.entry("accounts");
    let accounts = accounts.and_then(|it| read_accounts(root.report, &it));
    let mut cases: Vec<Case> = Vec::new();
    let mut names = HashSet::new();
    for entry in tables(&mut root, "cases", "[[cases]]") {
        let Some(mut case) = read_case(root.report, &entry, policy, start) else {
            continue;
        };
        if !names.insert(case.name.clone()) {
            let fault = Fault::new(format!("two cases are named {}", quote(&case.name)));
            root.report.add(case.span.clone(), fault.fix("rename one"));
        }
        case.steps.splice(..0, accounts.clone());
        cases.push(case);
    }
    // A file that tests nothing must not pass.
    if cases.is_empty() && root.report.is_empty() {
        let fix = "add one: `[[cases]]`, with a `name` and `steps`";
        root.report
            .add(0..0, Fault::new("there is no case").fix(fix));
    }
    cases
}

fn read_case(
    report: &mut Report,
    entry: &Entry,
    policy: &Policy,
    start: jiff::Timestamp,
) -> Option<Case> {
    let children = entry.children(report)?;
    let (title, known) = ("a case".to_owned(), ["name", "start", "keys", "steps"]);
    let mut fields = Fields::new(report, title, entry.node.span(), children, &known);
    let name = fields.require("name", r#""a free account gets ten searches""#, string);
    let start = fields.read_or("start", start, time);
    let mut scope = Scope::new(policy, fields.read_or("keys", <_>::default(), typed));
    let steps = tables(&mut fields, "steps", "[[cases.steps]]");
    let steps = Vec::from_iter(
        steps
            .iter()
            .map(|it| read_step(fields.report, it, &mut scope)),
    );
    let steps = steps.into_iter().collect::<Option<Vec<Step>>>()?;
    let span = fields.entry("name")?.node.span();
    let asks = |step: &Step| matches!(step.action, Action::Ask(_));
    if !steps.iter().any(asks) && fields.report.is_empty() {
        let fix = r#"add one, as in `steps = [{ check = "search" }]`"#;
        let fault = Fault::new("the case makes no request").fix(fix);
        fields.report.add(span.clone(), fault);
    }
    Some(Case {
        name: name?,
        span,
        start,
        steps,
    })
}

/// The items of a list of tables, each of which is written under `heading` or inline.
fn tables<'a>(fields: &mut Fields<'a, '_>, field: &str, heading: &str) -> Vec<Entry<'a>> {
    let Some(entry) = fields.entry(field) else {
        return Vec::new();
    };
    let DeValue::Array(nodes) = entry.node.get_ref() else {
        let fix = format!("head each with `{heading}`, in double brackets");
        entry.read::<()>(fields.report, |it| Err(expected("a list", it).fix(fix)));
        return Vec::new();
    };
    let item = |node: &'a toml::Spanned<DeValue<'a>>| Entry {
        name: entry.name,
        name_span: node.span(),
        node,
    };
    nodes.iter().map(item).collect()
}
