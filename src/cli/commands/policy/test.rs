//! `quorate policy test`: plays each case against a policy file, and says which answers differ.

use std::path::Path;
use std::process::ExitCode;

use serde_json::{Value, json};

use super::play::{Mismatch, Stop, headers, play};
use crate::cli::failure::{InvalidFile, exit_code, misuse};
use crate::cli::file;
use crate::cli::output::{
    BAD, GOOD, clean, counted, paint, print_line, show_value, stdout_has_color,
};
use crate::policy::{
    Case, Expected, Fault, MAX_CASES_BYTES, Problems, Report, Severity, Span, read_cases,
};

pub fn run(policy: &Path, cases: &Path, as_json: bool) -> anyhow::Result<ExitCode> {
    if file::is_stdin(policy) && file::is_stdin(cases) {
        return Err(misuse("only one of the two files can be stdin"));
    }
    let policy = file::read_policy(policy)?;
    let (name, text) = (file::name(cases), file::read_text(cases, MAX_CASES_BYTES)?);
    let invalid = |problems| InvalidFile {
        name: name.clone(),
        code: "invalid_cases",
        verdict: "is not a valid file of cases",
        text: text.clone(),
        problems,
    };
    let cases = read_cases(&text, &policy).map_err(invalid)?;

    let (mut results, mut mistakes) = (Vec::new(), Vec::new());
    for case in &cases {
        match play(&policy, case) {
            Ok(()) => results.push((case, None)),
            Err(Stop::Differs(mismatch)) => results.push((case, Some(mismatch))),
            // The file's accounts are a step of every case.
            Err(Stop::Invalid(span, _)) if mistakes.iter().any(|(at, _)| *at == span) => {}
            Err(Stop::Invalid(span, fault)) => mistakes.push((span, fault)),
        }
    }
    if !mistakes.is_empty() {
        return Err(invalid(placed(&text, mistakes)).into());
    }

    let failed = results.iter().filter(|it| it.1.is_some()).count();
    let passed = results.len() - failed;
    let results = results.iter().map(|(case, it)| (*case, it.as_deref()));
    if as_json {
        let cases = Vec::from_iter(results.map(|(case, it)| to_json(&text, case, it)));
        print_line(&json!({"passed": passed, "failed": failed, "cases": cases}).to_string())?;
        return Ok(exit_code(failed == 0));
    }
    for (case, mismatch) in results {
        let title = clean(&case.name);
        print_line(&match mismatch {
            None => format!("{}    {title}", paint("ok", GOOD)),
            Some(it) => format!(
                "{}  {title}\n\n{}\n",
                paint("FAIL", BAD),
                show(&name, &text, it)
            ),
        })?;
    }
    let all = counted(cases.len(), "case");
    print_line(&format!("\n{all}: {passed} passed, {failed} failed."))?;
    Ok(exit_code(failed == 0))
}

fn placed(text: &str, faults: impl IntoIterator<Item = (Span, Fault)>) -> Problems {
    let mut report = Report::new();
    for (span, fault) in faults {
        report.add(span, fault);
    }
    report.finish(text, Severity::Error)
}

/// Each difference under its line, and then the whole answer.
fn show(name: &str, text: &str, mismatch: &Mismatch) -> String {
    let or_none = |value: &Value| match value {
        Value::Null => "none".to_owned(),
        value => value.to_string(),
    };
    let faults = mismatch.differences.iter().map(|(expected, found)| {
        let (field, wanted) = (expected.path.join("."), or_none(&expected.value));
        let message = format!("{field}: expected {wanted}, got {}", or_none(found));
        (expected.span.clone(), Fault::new(clean(&message)))
    });
    let differences = placed(text, faults).render(name, text, stdout_has_color());

    let (answer, at) = (&mismatch.answer, mismatch.at.timestamp());
    let request = match mismatch.request {
        (_, 1) => "The request".to_owned(),
        (number, all) => format!("Request {number} of {all}"),
    };
    let mut lines = vec![format!(
        "{request}, at {at}, got {}",
        answer.status.as_u16()
    )];
    if let Some(limit) = answer.body["refused_by"].as_str() {
        lines[0] += &format!(" from {limit}");
    }
    lines[0].push(':');
    lines.extend(answer.body.get("error").map(|it| format!("  error: {it}")));
    let limits = answer.body["limits"].as_array().into_iter().flatten();
    lines.extend(limits.map(|it| {
        let most = it["limit"]
            .as_u64()
            .map_or("unlimited".into(), |it| it.to_string());
        format!(
            "  {}: {} used of {most}",
            show_value(&it["name"]),
            it["used"]
        )
    }));
    let headers = headers(answer).into_iter();
    lines.extend(headers.map(|(name, value)| format!("  {name}: {}", show_value(&value))));
    let lines = Vec::from_iter(lines.iter().map(|line| clean(line)));
    format!("{differences}\n\n{}", lines.join("\n"))
}

fn to_json(text: &str, case: &Case, mismatch: Option<&Mismatch>) -> Value {
    let Some(mismatch) = mismatch else {
        return json!({"name": case.name, "passed": true});
    };
    let difference = |(expected, found): &(Expected, Value)| {
        let line = text[..expected.span.start].matches('\n').count() + 1;
        let field = expected.path.join(".");
        json!({"line": line, "field": field, "expected": expected.value, "actual": found})
    };
    let answer = &mismatch.answer;
    json!({
        "name": case.name,
        "passed": false,
        "request": mismatch.request.0,
        "at": format!("{:.3}", mismatch.at.timestamp()),
        "differences": Vec::from_iter(mismatch.differences.iter().map(difference)),
        "answer": {"status": answer.status.as_u16(), "headers": headers(answer), "body": answer.body},
    })
}
