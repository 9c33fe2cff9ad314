//! The API's answers to calls that no node gets: what `policy test` compares.

use axum::http::{HeaderMap, StatusCode};
use serde_json::{Value, json};

use super::check::{self, Verb};
use super::reservations;
use crate::api::failure::Failure;
use crate::api::{decision, text};
use crate::ledger::Settlement;
use crate::limiter::{Error, Sandbox};
use crate::wire::CheckBody;

/// The same for every call, so that a case can expect an error that quotes it.
const REQUEST_ID: &str = "test";

pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Value,
}

impl From<Error> for Answer {
    fn from(error: Error) -> Answer {
        Failure::from(error).into()
    }
}

impl From<Failure> for Answer {
    fn from(failure: Failure) -> Answer {
        Answer {
            status: failure.status,
            headers: failure.headers(),
            body: json!(failure.body(REQUEST_ID)),
        }
    }
}

pub fn decide(sandbox: &mut Sandbox, verb: Verb, body: &CheckBody) -> Answer {
    let decided = sandbox.decide(|policy| check::request(policy, body, verb, REQUEST_ID));
    decided.map_or_else(Answer::from, |decision| {
        let (status, body) = check::describe(&decision, REQUEST_ID, body.dry_run);
        let mut headers = HeaderMap::new();
        decision::write_headers(&mut headers, &decision, usize::MAX);
        Answer {
            status,
            headers,
            body: json!(body),
        }
    })
}

pub fn settle(sandbox: &mut Sandbox, id: &str, settlement: impl Into<Settlement>) -> Answer {
    let settle = || -> Result<Answer, Failure> {
        let id = text::parse_reservation_id(id)?;
        let settled = sandbox.settle(id, settlement.into())?;
        Ok(Answer {
            status: StatusCode::OK,
            headers: HeaderMap::new(),
            body: json!(reservations::describe(id, settled, None)),
        })
    };
    settle().unwrap_or_else(Answer::from)
}
