//! Who is calling: a request's id and address, and the role that its token gives.

use std::fmt;
use std::net::IpAddr;

use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, HeaderName, HeaderValue};

use super::failure::Failure;
use crate::env::random;
use crate::wire::{Code, request_id};

pub const X_REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const QUORATE_TOKEN: HeaderName = HeaderName::from_static("quorate-token");

/// What the listener knows of a request, among its extensions.
#[derive(Clone)]
pub struct Caller {
    pub request_id: RequestId,
    pub address: IpAddr,
}

#[derive(Clone)]
pub struct RequestId(pub HeaderValue);

impl RequestId {
    pub fn of(headers: &HeaderMap) -> RequestId {
        RequestId(request_id(headers.get(X_REQUEST_ID), random::ulid))
    }

    pub fn as_str(&self) -> &str {
        self.0.to_str().expect("a request id is ASCII")
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Check,
    Admin,
}

/// The tokens that a node accepts.
#[derive(Default)]
pub struct Tokens(Vec<Token>);

#[derive(Clone, Copy)]
pub struct Token {
    pub role: Role,
    /// Hashes compare in constant time. `None` stands for every caller of a node with no tokens.
    hash: Option<blake3::Hash>,
}

impl Tokens {
    pub fn new(check: &[String], admin: &[String]) -> Tokens {
        let check = check.iter().map(|token| (Role::Check, token));
        let all = check.chain(admin.iter().map(|token| (Role::Admin, token)));
        let hashed = all.map(|(role, token)| Token {
            role,
            hash: Some(blake3::hash(token.as_bytes())),
        });
        Tokens(hashed.collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn admit(&self, headers: &HeaderMap) -> Result<Token, Failure> {
        let bearer = headers.get(AUTHORIZATION).and_then(|value| {
            let (scheme, token) = value.as_bytes().split_at_checked("bearer ".len())?;
            (scheme.eq_ignore_ascii_case(b"bearer ")).then(|| token.trim_ascii())
        });
        let how = "`Authorization: Bearer` or `Quorate-Token` (for a command, --token)";
        (self.identify(bearer, headers)).ok_or_else(|| unauthorized(how))
    }

    /// A gateway passes the client's own `Authorization` along, so only `Quorate-Token` counts.
    pub fn admit_gateway(&self, headers: &HeaderMap) -> Result<Token, Failure> {
        (self.identify(None, headers)).ok_or_else(|| unauthorized("`Quorate-Token`"))
    }

    /// Of the tokens offered, the one with the highest role. With no tokens set, anyone is an admin.
    fn identify(&self, bearer: Option<&[u8]>, headers: &HeaderMap) -> Option<Token> {
        if self.is_empty() {
            let (role, hash) = (Role::Admin, None);
            return Some(Token { role, hash });
        }
        let own = headers.get(QUORATE_TOKEN).map(HeaderValue::as_bytes);
        let hashes = bearer.into_iter().chain(own).map(blake3::hash);
        let known = hashes.flat_map(|hash| self.0.iter().filter(move |it| it.hash == Some(hash)));
        known.max_by_key(|token| token.role).copied()
    }
}

fn unauthorized(how: &str) -> Failure {
    let message = format!("the token is missing or unknown; send one as {how}");
    Failure::new(Code::Unauthorized, message)
}

impl Token {
    /// Tells tokens apart in a log, and is too short to stand for one.
    pub fn fingerprint(&self) -> String {
        (self.hash).map_or("none".to_owned(), |hash| hash.to_hex()[..8].to_owned())
    }
}

/// The fingerprints, in the order in which the tokens were given.
impl fmt::Display for Tokens {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [check, admin] = [Role::Check, Role::Admin].map(|role| {
            let tokens = self.0.iter().filter(|token| token.role == role);
            Vec::from_iter(tokens.map(Token::fingerprint)).join(", ")
        });
        write!(
            f,
            "the check tokens [{check}] and the admin tokens [{admin}]"
        )
    }
}
