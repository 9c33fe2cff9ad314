//! Every answer that is neither a success nor a limit's refusal: its status, code and message.

use std::sync::Arc;

use axum::Extension;
use axum::body::Body;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};

use super::{json, text};
use crate::consensus::Unavailable;
use crate::ledger::{Place, Rejection, State};
use crate::limiter::{Error, Pending};
use crate::wire;

/// The server writes the body, once it can add the request id.
#[derive(Debug, Clone)]
pub struct Failure {
    pub status: StatusCode,
    cause: Box<wire::Cause>,
    pub may_have_applied: bool,
    place: Option<Place>,
}

impl Failure {
    pub fn new(status: StatusCode, code: &str, message: impl ToString) -> Failure {
        let cause = wire::Cause {
            code: code.to_owned(),
            message: message.to_string(),
            ..wire::Cause::default()
        };
        Failure {
            status,
            cause: Box::new(cause),
            may_have_applied: false,
            place: None,
        }
    }

    pub fn invalid(message: impl ToString) -> Failure {
        Failure::new(StatusCode::BAD_REQUEST, "invalid_request", message)
    }

    pub fn wrong_method() -> Failure {
        let message = "this route does not take this method; the Allow header lists those it does";
        Failure::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "method_not_allowed",
            message,
        )
    }

    fn unavailable(code: &str, message: &str) -> Failure {
        Failure::new(StatusCode::SERVICE_UNAVAILABLE, code, message)
    }

    fn held_by(mut self, pending: Pending) -> Failure {
        self.cause.held_by = pending.holders.into_iter().map(|it| it.name).collect();
        self
    }

    /// Counts the failure, and gives what the caller is told.
    pub fn report(self) -> wire::Cause {
        metrics::counter!("quorate_errors_total", "code" => self.cause.code.clone()).increment(1);
        *self.cause
    }

    pub fn headers(&self) -> HeaderMap {
        HeaderMap::from_iter(match self.status {
            StatusCode::SERVICE_UNAVAILABLE => Some((RETRY_AFTER, HeaderValue::from(1))),
            StatusCode::UNAUTHORIZED => {
                Some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")))
            }
            _ => None,
        })
    }

    pub fn body(self, request_id: &str) -> Body {
        tracing::debug!(target: "decision", request_id, code = self.cause.code, "failed");
        let is_unavailable = self.status == StatusCode::SERVICE_UNAVAILABLE;
        let outcome = if self.may_have_applied {
            "unknown"
        } else {
            "not_applied"
        };

        json::body(&wire::Failure {
            allowed: is_unavailable.then_some(false),
            request_id: request_id.to_owned(),
            outcome: is_unavailable.then(|| outcome.to_owned()),
            place: self.place.map(text::place),
            error: self.report(),
        })
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (
            self.status,
            self.headers(),
            [(CONTENT_TYPE, json::MEDIA_TYPE)],
            Extension(self),
        )
            .into_response()
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        match error {
            Error::Invalid(message) => Failure::invalid(message),
            Error::NoRoute(message) => Failure::new(StatusCode::BAD_REQUEST, "no_route", message),
            Error::MissingKey(message) => {
                Failure::new(StatusCode::BAD_REQUEST, "missing_key", message)
            }
            Error::Unmatched { .. } => Failure::new(
                StatusCode::FORBIDDEN,
                "no_route",
                "no operation takes this request, and the policy refuses such requests",
            ),
            Error::NoPolicy => Failure::unavailable(
                "no_policy",
                "the cluster has no policy yet; give it one with `quorate policy apply`",
            ),
            Error::UnknownAccount => Failure::new(
                StatusCode::NOT_FOUND,
                "unknown_account",
                "no such account is stored",
            ),
            Error::BadPolicy(problems) => {
                let mut failure =
                    Failure::new(StatusCode::BAD_REQUEST, "invalid_policy", &problems);
                failure
                    .cause
                    .problems
                    .extend(problems.0.into_iter().map(|problem| wire::Problem {
                        line: problem.line,
                        column: problem.column,
                        message: problem.message,
                        fix: problem.fix,
                    }));
                failure
            }
            Error::Rejected(rejection, place) => Failure {
                place,
                ..rejection.into()
            },
            Error::UpgradePending(pending) => {
                let message = format!("a quota's `history` {pending}");
                Failure::new(StatusCode::CONFLICT, "upgrade_pending", message).held_by(pending)
            }
            Error::RejectedUntil(rejection, place, pending) => {
                let mut failure = Failure::from(Error::Rejected(rejection, Some(place)));
                failure.cause.message += &format!(". To charge it all the same {pending}");
                failure.held_by(pending)
            }
            Error::Unavailable(Unavailable::NoQuorum) => Failure::unavailable(
                "no_quorum",
                "this node cannot reach a majority of the cluster",
            ),
            Error::Unavailable(Unavailable::Unknown) => Failure {
                may_have_applied: true,
                ..Failure::unavailable(
                    "no_quorum",
                    "no majority answered in time; the request may still take effect",
                )
            },
            Error::Unavailable(Unavailable::Overloaded) => Failure::unavailable(
                "overloaded",
                "this node has more requests than it can carry",
            ),
            Error::ShuttingDown => {
                Failure::unavailable("shutting_down", "this node is stopping; ask another")
            }
        }
    }
}

impl From<Rejection> for Failure {
    fn from(rejection: Rejection) -> Failure {
        use StatusCode as Status;
        let (status, code) = match &rejection {
            Rejection::UnknownOperation { .. } => (Status::BAD_REQUEST, "unknown_operation"),
            Rejection::UnknownPlan { .. } => (Status::BAD_REQUEST, "unknown_plan"),
            Rejection::MissingKey { .. } => (Status::BAD_REQUEST, "missing_key"),
            Rejection::MissingSize(_) => (Status::BAD_REQUEST, "missing_size"),
            Rejection::ReservationRequired(_) => (Status::BAD_REQUEST, "reservation_required"),
            Rejection::IdempotencyUnsupported(_) => {
                (Status::BAD_REQUEST, "idempotency_unsupported")
            }
            Rejection::Unsuitable { .. } | Rejection::FutureRefund => {
                (Status::BAD_REQUEST, "invalid_request")
            }

            Rejection::UnknownLimit { .. } => (Status::NOT_FOUND, "unknown_limit"),
            Rejection::UnknownReservation => (Status::NOT_FOUND, "unknown_reservation"),
            Rejection::IdempotencyConflict => (Status::CONFLICT, "idempotency_conflict"),
            Rejection::Ended(State::Confirmed) => (Status::CONFLICT, "already_confirmed"),
            Rejection::Ended(State::Released) => (Status::CONFLICT, "already_released"),
            Rejection::Ended(State::Expired | State::Open) => (Status::CONFLICT, "expired"),
            Rejection::DoesNotFit(_) => (Status::CONFLICT, "does_not_fit"),
            Rejection::WouldDrop(_) => (Status::CONFLICT, "would_drop_counters"),
            Rejection::WouldOrphan(_) => (Status::CONFLICT, "would_orphan_accounts"),
            Rejection::LimitFull(_) | Rejection::StateFull => {
                (Status::SERVICE_UNAVAILABLE, "state_full")
            }
            Rejection::Outdated => (Status::SERVICE_UNAVAILABLE, "overloaded"),
        };
        let mut failure = Failure::new(status, code, &rejection);
        if let Rejection::WouldDrop(drops) = rejection {
            failure.cause.drops = dropped(drops);
        }
        failure
    }
}

impl From<PathRejection> for Failure {
    fn from(rejection: PathRejection) -> Failure {
        Failure::invalid(rejection.body_text())
    }
}

impl From<QueryRejection> for Failure {
    fn from(rejection: QueryRejection) -> Failure {
        Failure::invalid(rejection.body_text())
    }
}

pub fn dropped(drops: Vec<(Arc<str>, usize)>) -> Vec<wire::Dropped> {
    drops
        .into_iter()
        .map(|(limit, counters)| wire::Dropped { limit, counters })
        .collect()
}
