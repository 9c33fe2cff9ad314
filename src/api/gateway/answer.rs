//! What a gateway is told, before it is put in any one protocol's terms.

use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::api::access::{RequestId, X_REQUEST_ID};
use crate::api::failure::Failure;
use crate::api::{decision, json, span, text};
use crate::consensus::Unavailable;
use crate::ledger::{Decision, Verdict};
use crate::limiter::Error;
use crate::policy::MAX_SUBJECT_BYTES;

pub const QUORATE_RESERVATION: HeaderName = HeaderName::from_static("quorate-reservation");

/// A limit's error object, or a failure's `code` and `message`.
#[derive(Serialize, ToSchema)]
pub struct GatewayRefusal {
    #[schema(value_type = Object)]
    error: Value,
}

#[derive(Default)]
pub struct Answer {
    pub status: StatusCode,
    /// For the client.
    pub headers: HeaderMap,
    /// For the upstream.
    pub reservation: Option<HeaderValue>,
    /// A [`GatewayRefusal`], unless the request may pass.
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
        decision::write_headers(&mut answer.headers, decision, MAX_SUBJECT_BYTES);
        match &decision.verdict {
            Verdict::Admitted(admission) => {
                let id = admission.reservation.map(|it| text::reservation_id(it.0));
                answer.reservation = id.map(|id| id.try_into().expect("an id is ASCII"));
            }
            Verdict::Refused(refusal) => {
                let (status, error) = decision::explain(decision, *refusal, request_id.as_str());
                answer.status = status;
                answer.refusal = Some(json!(GatewayRefusal { error }).to_string());
            }
        }
        answer
    }

    /// Over gRPC, a refusal is the client's whole response, with no upstream to add to it.
    pub fn complete_refusal(&mut self, request_id: RequestId) {
        if self.refusal.is_some() {
            self.headers.insert(CONTENT_TYPE, json::MEDIA_TYPE);
            self.headers.insert(X_REQUEST_ID, request_id.0);
        }
    }
}

impl From<Failure> for Answer {
    fn from(failure: Failure) -> Answer {
        let (status, headers) = (failure.status, failure.headers());
        let error = failure.report().error;
        span::failed(&error.code);
        let error = json!(error);
        Answer {
            status,
            headers,
            refusal: Some(json!(GatewayRefusal { error }).to_string()),
            ..Answer::default()
        }
    }
}
