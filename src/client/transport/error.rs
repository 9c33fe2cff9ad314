//! Why a request has no answer, and whether it may have taken effect all the same.

use reqwest::StatusCode;

use crate::wire::{Code, Failure};

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// Nothing could be sent.
    #[error("{0}")]
    Invalid(String),
    /// Each address that was tried, with the cause.
    #[error("cannot connect to {}", .0.join(", or to "))]
    Unreachable(Vec<String>),
    #[error("{url} did not answer ({cause})")]
    Silent { url: String, cause: String },
    #[error("{url} answered {status}, but not as a Quorate node does")]
    Foreign { url: String, status: StatusCode },
    #[error("{}", failure.error.message)]
    Failed {
        status: StatusCode,
        failure: Box<Failure>,
        json: String,
    },
    #[error("{0}; the request may have taken effect, so it was not sent again")]
    InDoubt(Box<Error>),
}

impl Error {
    pub(super) fn invalid(message: impl Into<String>) -> Error {
        Error::Invalid(message.into())
    }

    /// For an answer that is not the one that was asked for.
    pub(super) fn answered(url: String, status: StatusCode, json: String) -> Error {
        match serde_json::from_str(&json) {
            Ok(failure) => Error::Failed {
                status,
                failure,
                json,
            },
            Err(_) => Error::Foreign { url, status },
        }
    }

    pub(super) fn transport(url: &str, error: reqwest::Error) -> Error {
        let never_left = error.is_connect();
        let cause = if error.is_timeout() {
            "timed out".to_owned()
        } else {
            // The request's own URL may hold the value of a secret key.
            let error = error.without_url();
            let mut cause: &dyn std::error::Error = &error;
            while let Some(source) = cause.source() {
                cause = source;
            }
            cause.to_string()
        };
        if never_left {
            return Error::Unreachable(vec![format!("{url}: {cause}")]);
        }
        let url = url.to_owned();
        Error::Silent { url, cause }
    }

    pub(super) fn timed_out(url: &str) -> Error {
        Error::Silent {
            url: url.to_owned(),
            cause: "timed out".to_owned(),
        }
    }

    /// One error for a request that failed at every node: what a node said, if any was reached.
    pub(super) fn most_telling(errors: Vec<Error>) -> Error {
        let mut unreachable = Vec::new();
        for error in errors {
            match error {
                Error::Unreachable(addresses) => unreachable.extend(addresses),
                error => return error,
            }
        }
        Error::Unreachable(unreachable)
    }

    /// Whether every node would say the same, now and a moment later.
    pub fn is_final(&self) -> bool {
        match self {
            Error::Invalid(_) => true,
            Error::Failed { status, .. } => {
                status.is_client_error() && *status != StatusCode::REQUEST_TIMEOUT
                    || self.is(Code::StateFull)
            }
            _ => false,
        }
    }

    pub(super) fn may_have_applied(&self) -> bool {
        match self {
            Error::Invalid(_) | Error::Unreachable(_) => false,
            Error::Failed { status, .. } if status.is_client_error() => false,
            Error::Failed { failure, .. } => failure.outcome.as_deref() != Some("not_applied"),
            Error::Silent { .. } | Error::Foreign { .. } | Error::InDoubt(_) => true,
        }
    }

    /// The API's code for the error, or a code of the client's own if no node gave one.
    pub fn code(&self) -> &str {
        match self {
            Error::Invalid(_) => Code::InvalidRequest.name(),
            Error::Unreachable(_) => "unreachable",
            Error::Silent { .. } => "no_answer",
            Error::Foreign { .. } => "unexpected_answer",
            Error::Failed { failure, .. } => &failure.error.code,
            Error::InDoubt(error) => error.code(),
        }
    }

    pub fn is(&self, code: Code) -> bool {
        self.code() == code.name()
    }

    /// The error as a node sent it.
    #[cfg(feature = "server")]
    pub fn json(&self) -> Option<&str> {
        match self {
            Error::Failed { json, .. } => Some(json),
            Error::InDoubt(error) => error.json(),
            _ => None,
        }
    }
}
