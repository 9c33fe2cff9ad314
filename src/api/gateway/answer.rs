//! What a gateway is told, before it is put in any one protocol's terms.

use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use serde_json::json;

use crate::api::server::RequestId;
use crate::api::{Failure, decision, headers, text};
use crate::consensus::Unavailable;
use crate::ledger::{Decision, Verdict};
use crate::limiter::Error;
use crate::policy::MAX_SUBJECT_BYTES;

pub const QUORATE_RESERVATION: HeaderName = HeaderName::from_static("quorate-reservation");

#[derive(Default)]
pub struct Answer {
    pub status: StatusCode,
    /// For the client.
    pub headers: HeaderMap,
    /// For the upstream.
    pub reservation: Option<HeaderValue>,
    /// `{"error": ...}`, unless the request may pass.
    pub refusal: Option<String>,
    /// This node cannot decide and has spent nothing, so another may be asked.
    pub is_unready: bool,
}

impl Answer {
    pub fn of(result: Result<Decision, Error>, request_id: &RequestId) -> Answer {
        match result {
            Ok(decision) => Answer::decided(&decision, request_id),
            Err(Error::Unmatched { is_refused: false }) => Answer::default(),
            Err(error) => Answer {
                is_unready: matches!(
                    error,
                    Error::Unavailable(Unavailable::NoQuorum) | Error::ShuttingDown
                ),
                ..Failure::from(error).into()
            },
        }
    }

    fn decided(decision: &Decision, request_id: &RequestId) -> Answer {
        decision::log(decision, request_id);
        let mut answer = Answer::default();
        headers::write(&mut answer.headers, decision, MAX_SUBJECT_BYTES);
        match &decision.verdict {
            Verdict::Admitted(admission) => {
                let id = admission
                    .reservation
                    .map(|(id, _)| text::reservation_id(id));
                answer.reservation = id.map(|id| id.try_into().expect("an id is ASCII"));
            }
            Verdict::Refused(refusal) => {
                let (status, error) = decision::explain(decision, *refusal, request_id.as_str());
                answer.status = status;
                answer.refusal = Some(json!({ "error": error }).to_string());
            }
        }
        answer
    }
}

impl From<Failure> for Answer {
    fn from(failure: Failure) -> Answer {
        Answer {
            status: failure.status,
            headers: failure.headers(),
            refusal: Some(json!({ "error": failure.report() }).to_string()),
            ..Answer::default()
        }
    }
}
