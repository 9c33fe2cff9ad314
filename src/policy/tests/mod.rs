//! The policy language, tested from the outside: text in, meaning or problems out.

mod changes;
mod descriptors;
mod gateway;
mod keys;
mod limits;
mod metering;
mod problems;
mod refusals;
mod routes;
mod texts;
mod values;

use proptest::test_runner::{Config, RngSeed};

use super::{Limit, Policy, problem::Problem};

const SEATS: &str = include_str!("../../../cluster/policies/seats.toml");
const ENDPOINTS: &str = include_str!("../../../cluster/policies/endpoints.toml");

pub fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

#[track_caller]
pub fn load(text: &str) -> Policy {
    Policy::parse(text).unwrap_or_else(|problems| panic!("{problems}\nin\n{text}"))
}

/// The text of a policy with one limit, `a`.
fn with_limit(fields: &str) -> String {
    format!("[limits]\na = {{ {fields} }}\n")
}

#[track_caller]
fn limit(fields: &str) -> Limit {
    load(&with_limit(fields)).limits.remove(0)
}

#[track_caller]
fn errors(text: &str) -> Vec<Problem> {
    match Policy::parse(text) {
        Ok(_) => panic!("loaded:\n{text}"),
        Err(problems) => problems.0,
    }
}

/// Asserts that there is exactly one problem, so no follow-on noise, and that it says `part`.
#[track_caller]
pub fn assert_only(problems: &[Problem], part: &str) {
    let said: Vec<String> = problems.iter().map(Problem::to_string).collect();
    assert!(
        said.len() == 1 && said[0].contains(part),
        "expected only {part:?}, got {said:#?}"
    );
}

#[track_caller]
fn refused(text: &str, part: &str) {
    assert_only(&errors(text), part);
}
