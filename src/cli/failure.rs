//! How a command that failed says so, to people or to a script.

use std::process::ExitCode;

use serde_json::json;

use super::output::{BAD, clean, note, note_problems, print_line, stderr_has_color, styled};
use crate::client;
use crate::policy::Problems;

/// A command line that parses, yet makes no sense.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Misuse(String);

pub fn misuse(message: impl Into<String>) -> anyhow::Error {
    Misuse(message.into()).into()
}

#[derive(Debug, thiserror::Error)]
#[error("{name} {verdict}")]
pub struct InvalidFile {
    pub name: String,
    /// The error's, under `--json`.
    pub code: &'static str,
    pub verdict: &'static str,
    pub text: String,
    pub problems: Problems,
}

pub fn exit_code(succeeded: bool) -> ExitCode {
    ExitCode::from(u8::from(!succeeded))
}

pub fn report(error: &anyhow::Error, as_json: bool) {
    if as_json && print_line(&error_json(error)).is_ok() {
        return;
    }
    if let Some(invalid) = error.downcast_ref::<InvalidFile>() {
        note_problems(&invalid.name, &invalid.text, &invalid.problems);
    }
    let label = styled("error:", BAD, stderr_has_color());
    note(&format!("{label} {}", clean(&format!("{error:#}"))));
    match error.downcast_ref() {
        Some(error @ (client::Error::Unreachable(_) | client::Error::Silent { .. }))
            if ["certificate", "invalid HTTP version"]
                .iter()
                .any(|sign| error.to_string().contains(sign)) =>
        {
            note(
                "If the node has --certs, give its authority with --ca, and call it by a name in its certificate.",
            );
        }
        Some(client::Error::Unreachable(_)) => {
            note("Name a running node with --url, or start a local cluster with `quorate dev`.");
        }
        Some(client::Error::Failed { failure, .. }) => {
            for problem in &failure.error.problems {
                let line = format!("  line {}: {}", problem.line, problem.message);
                note(&clean(&line));
            }
        }
        _ => {}
    }
}

/// An error in the API's own shape, so that a script reads all of them alike.
fn error_json(error: &anyhow::Error) -> String {
    let mut cause = json!({"code": "failed", "message": format!("{error:#}")});
    if let Some(error) = error.downcast_ref::<client::Error>() {
        if let Some(json) = error.json() {
            return json.trim_end().to_owned();
        }
        cause["code"] = error.code().into();
        if matches!(error, client::Error::InDoubt(_)) {
            return json!({"outcome": "unknown", "error": cause}).to_string();
        }
    } else if let Some(invalid) = error.downcast_ref::<InvalidFile>() {
        cause["code"] = invalid.code.into();
        cause["problems"] = json!(invalid.problems.to_wire());
    } else if error.is::<Misuse>() {
        cause["code"] = "usage".into();
    }
    json!({"error": cause}).to_string()
}
