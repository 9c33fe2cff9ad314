//! Every answer that is neither a success nor a limit's refusal, and the [`Code`] that each
//! error of the layers below comes to.

use std::sync::Arc;

use axum::Extension;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};

use super::text;
use crate::consensus::{Cause, Objection, Unavailable};
use crate::ledger::{AUDIT_BASE, Rejection, State};
use crate::limiter::{Error, Pending};
use crate::wire::{self, Code};

/// The server writes the body, once it can add the request id.
#[derive(Debug, Clone)]
pub struct Failure {
    pub status: StatusCode,
    body: Box<wire::Failure>,
}

impl Failure {
    pub fn new(code: Code, message: impl ToString) -> Failure {
        let (status, mut body) = (code.status(), Box::<wire::Failure>::default());
        (body.error.code, body.error.message) = (code.name().to_owned(), message.to_string());
        if status == StatusCode::SERVICE_UNAVAILABLE {
            (body.allowed, body.outcome) = (Some(false), Some("not_applied".to_owned()));
        } else if code == Code::Banned {
            body.allowed = Some(false);
        }
        Failure { status, body }
    }

    pub fn invalid(message: impl ToString) -> Failure {
        Failure::new(Code::InvalidRequest, message)
    }

    fn held_by(mut self, pending: Pending) -> Failure {
        self.body.error.held_by = pending.holders.into_iter().map(|it| it.name).collect();
        self
    }

    pub fn may_have_applied(&self) -> bool {
        self.body.outcome.as_deref() == Some("unknown")
    }

    /// Counts the failure, and gives what the caller is told.
    pub fn report(self) -> Box<wire::Failure> {
        let code = self.body.error.code.clone();
        metrics::counter!("quorate_errors_total", "code" => code).increment(1);
        self.body
    }

    pub fn headers(&self) -> HeaderMap {
        HeaderMap::from_iter(match self.status.as_u16() {
            401 => Some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
            503 => Some((RETRY_AFTER, HeaderValue::from(1))),
            _ => None,
        })
    }

    pub fn body(mut self, request_id: &str) -> Box<wire::Failure> {
        tracing::debug!(target: "decision", request_id, code = self.body.error.code, "failed");
        self.body.request_id = request_id.to_owned();
        self.report()
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.status, self.headers(), Extension(self)).into_response()
    }
}

impl From<Code> for Failure {
    fn from(code: Code) -> Failure {
        Failure::new(code, code.meaning())
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        match error {
            Error::Invalid(message) => Failure::invalid(message),
            Error::NoRoute(message) => Failure::new(Code::NoRoute, message),
            Error::MissingKey(message) => Failure::new(Code::MissingKey, message),
            Error::Unmatched { .. } => Code::NoRouteAtGateway.into(),
            Error::WouldWait => Code::WouldWait.into(),
            Error::NoPolicy => Code::NoPolicy.into(),
            Error::UnknownAccount => Code::UnknownAccount.into(),
            Error::BadPolicy(problems) => {
                let mut failure = Failure::new(Code::InvalidPolicy, &problems);
                failure.body.error.problems = problems.to_wire();
                failure
            }
            Error::Rejected(rejection, place) => {
                let mut failure = Failure::from(rejection);
                failure.body.place = place.map(text::place);
                failure
            }
            Error::UnknownOverride => Code::UnknownOverride.into(),
            Error::UnknownVersion => Code::UnknownVersion.into(),
            Error::PolicyChanged(version) => {
                let message = format!(
                    "the policy is at version {version}, which is not the one in If-Match; read it again"
                );
                Failure::new(Code::PolicyChanged, message)
            }
            Error::Forbidden(message) => Failure::new(Code::Forbidden, message),
            Error::ForeignCursor => Code::ForeignCursor.into(),
            Error::JournalTrimmed(message) => Failure::new(Code::JournalTrimmed, message),
            Error::ChargesLost(last) => {
                let lines = if last.number > AUDIT_BASE {
                    "entries"
                } else {
                    "charges"
                };
                let message = format!(
                    "no member has the {lines} that come next; to go on past them, give after={}",
                    text::charge_id(last)
                );
                Failure::new(Code::ChargesLost, message)
            }
            Error::JournalUnavailable => Code::JournalUnavailable.into(),
            Error::NeedsMetering(_) => Code::UpgradePending.into(),
            Error::UpgradePending(what, pending) => {
                let message = format!("{what} {pending}");
                Failure::new(Code::UpgradePending, message).held_by(pending)
            }
            Error::RejectedUntil(rejection, place, pending) => {
                let mut failure = Failure::from(Error::Rejected(rejection, Some(place)));
                failure.body.error.message += &format!(". To charge it all the same {pending}");
                failure.held_by(pending)
            }
            Error::Unavailable(Unavailable::Unknown) => {
                let message = "no majority answered in time; the request may still take effect";
                let mut failure = Failure::new(Code::NoQuorum, message);
                failure.body.outcome = Some("unknown".to_owned());
                failure
            }
            Error::Unavailable(Unavailable::NoQuorum) => Code::NoQuorum.into(),
            Error::Unavailable(Unavailable::Overloaded) => Code::Overloaded.into(),
            Error::ShuttingDown => Code::ShuttingDown.into(),
        }
    }
}

impl From<Rejection> for Failure {
    fn from(rejection: Rejection) -> Failure {
        let code = match &rejection {
            Rejection::UnknownOperation { .. } => Code::UnknownOperation,
            Rejection::UnknownPlan { .. } => Code::UnknownPlan,
            Rejection::MissingKey { .. } => Code::MissingKey,
            Rejection::MissingSize(_) => Code::MissingSize,
            Rejection::ReservationRequired(_) => Code::ReservationRequired,
            Rejection::IdempotencyUnsupported(_) => Code::IdempotencyUnsupported,
            Rejection::Unsuitable { .. } | Rejection::FutureTime | Rejection::AlreadyExpired => {
                Code::InvalidRequest
            }
            Rejection::UnknownAmount { .. } => Code::UnknownAmount,
            Rejection::MissingAmount { .. } => Code::MissingAmount,
            Rejection::BehindHistory { .. } => Code::BehindHistory,
            Rejection::TooLarge(_) => Code::CountTooLarge,
            Rejection::UnknownGrant => Code::UnknownGrant,
            Rejection::TooManyGrants(_) => Code::TooManyGrants,
            Rejection::UnknownLimit { .. } => Code::UnknownLimit,
            Rejection::UnknownReservation => Code::UnknownReservation,
            Rejection::IdempotencyConflict | Rejection::GrantConflict => Code::IdempotencyConflict,
            Rejection::Ended(State::Confirmed) => Code::AlreadyConfirmed,
            Rejection::Ended(State::Released) => Code::AlreadyReleased,
            Rejection::Ended(State::Expired | State::Open) => Code::Expired,
            Rejection::DoesNotFit(_) => Code::DoesNotFit,
            Rejection::WouldDrop(_) => Code::WouldDropCounters,
            Rejection::WouldOrphan(_) => Code::WouldOrphanAccounts,
            Rejection::LimitFull(_)
            | Rejection::StateFull
            | Rejection::LimitShareUsed(_)
            | Rejection::ShareUsed => Code::StateFull,
            Rejection::WouldBreakBans(_) => Code::WouldBreakBans,
            Rejection::TokenExists => Code::TokenExists,
            Rejection::TooManyTokens => Code::TooManyTokens,
            Rejection::UnknownToken => Code::UnknownToken,
            Rejection::UnknownBan => Code::UnknownBan,
            Rejection::TooManyBanShapes => Code::TooManyBanShapes,
            Rejection::Banned => Code::Banned,
            Rejection::Outdated | Rejection::Erasing | Rejection::Busy => Code::Overloaded,
        };
        let mut failure = Failure::new(code, &rejection);
        if let Rejection::WouldDrop(drops) = rejection {
            failure.body.error.drops = dropped(drops);
        }
        failure
    }
}

impl From<Objection> for Failure {
    fn from(objection: Objection) -> Failure {
        let code = match objection.cause {
            Cause::UnknownMember => Code::UnknownMember,
            Cause::NameTaken => Code::NameTaken,
            Cause::NodeUnreachable => Code::NodeUnreachable,
            Cause::Unsuitable => Code::NodeUnsuitable,
            Cause::WouldLoseQuorum => Code::WouldLoseQuorum,
        };
        Failure::new(code, objection)
    }
}

impl From<PathRejection> for Failure {
    fn from(rejection: PathRejection) -> Failure {
        Failure::invalid(rejection.body_text())
    }
}

impl From<QueryRejection> for Failure {
    fn from(rejection: QueryRejection) -> Failure {
        let text = rejection.body_text();
        Failure::invalid(text.trim_start_matches("Failed to deserialize query string: "))
    }
}

pub fn dropped(drops: Vec<(Arc<str>, usize)>) -> Vec<wire::Dropped> {
    let dropped = |(limit, counters)| wire::Dropped { limit, counters };
    drops.into_iter().map(dropped).collect()
}
