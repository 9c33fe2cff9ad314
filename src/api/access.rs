//! Who is calling: a request's id and address, and what its token lets it do.
//!
//! The flags' tokens are this node's own, and need neither the ledger nor a quorum. Issued tokens are
//! in the ledger, and hold only where a quorum proof vouches that they have not been revoked.

use std::net::IpAddr;
use std::sync::Arc;

use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, HeaderName, HeaderValue};
use metrics::counter;
use parking_lot::RwLock;

use super::failure::Failure;
use crate::env::random;
use crate::ledger::{IssuedToken, ReservationId};
use crate::limiter::{Decisions, Error, Part};
pub use crate::wire::Role;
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

/// Among the extensions of a request whose connection has a gateway's certificate.
#[derive(Clone, Copy)]
pub struct Certified;

/// The way in that a request takes, which says where its token may be.
#[derive(Clone, Copy, PartialEq)]
pub enum Via {
    Api,
    /// The gateway passes the client's own `Authorization` along, so that is not read.
    ForwardAuth,
    /// The client's headers are inside the message, so the metadata is all the gateway's.
    Grpc {
        is_certified: bool,
    },
}

impl Via {
    pub fn count_unauthorized(self, calls: u64) {
        let via = match self {
            Via::Api => "api",
            Via::ForwardAuth => "forward_auth",
            Via::Grpc { .. } => "grpc",
        };
        counter!("quorate_unauthorized_total", "via" => via).increment(calls);
    }

    fn unauthorized(self) -> Failure {
        let how = match self {
            Via::Api => "`Authorization: Bearer` or `Quorate-Token` (for a command, --token)",
            Via::ForwardAuth => "`Quorate-Token`",
            Via::Grpc { .. } => {
                "`Quorate-Token` or `Authorization: Bearer` in the metadata, or show a client \
                 certificate of the authority in --envoy-client-ca"
            }
        };
        self.count_unauthorized(1);
        let message = format!("{}; send one as {how}", Code::Unauthorized.meaning());
        Failure::new(Code::Unauthorized, message)
    }

    fn offered(self, headers: &HeaderMap) -> [Option<&[u8]>; 2] {
        let bearer = || {
            let value = headers.get(AUTHORIZATION)?.as_bytes();
            let (scheme, token) = value.split_at_checked("bearer ".len())?;
            (scheme.eq_ignore_ascii_case(b"bearer ")).then(|| token.trim_ascii())
        };
        [
            (self != Via::ForwardAuth).then(bearer).flatten(),
            headers.get(QUORATE_TOKEN).map(HeaderValue::as_bytes),
        ]
    }
}

/// The tokens that a node has from its flags and their files.
#[derive(Default)]
pub struct Tokens {
    /// Hashes compare in constant time.
    hashes: RwLock<Vec<(Role, blake3::Hash)>>,
    /// Settled at the start, so that no later change of a file can open the node.
    is_guarded: bool,
}

impl Tokens {
    pub fn new(check: &[String], admin: &[String]) -> Tokens {
        let tokens = Tokens {
            is_guarded: !(check.is_empty() && admin.is_empty()),
            ..Tokens::default()
        };
        tokens.replace(Role::Check, check);
        tokens.replace(Role::Admin, admin);
        tokens
    }

    /// Makes these the tokens of `role`.
    pub fn replace(&self, role: Role, tokens: &[String]) {
        let mut hashes = self.hashes.write();
        hashes.retain(|known| known.0 != role);
        hashes.extend(tokens.iter().map(|it| (role, blake3::hash(it.as_bytes()))));
    }

    /// Whether the node was started with none, and so lets anyone in.
    pub fn is_open(&self) -> bool {
        !self.is_guarded
    }

    /// For the log: the fingerprints, in the order in which the tokens were given.
    pub fn describe(&self, role: Role) -> String {
        let hashes = self.hashes.read();
        let own = hashes.iter().filter(|known| known.0 == role);
        let fingerprints = Vec::from_iter(own.map(|known| fingerprint(&known.1)));
        format!("the {role} tokens [{}]", fingerprints.join(", "))
    }

    /// Of those offered, the one that may do most.
    fn find(&self, offered: [Option<&[u8]>; 2]) -> Option<Token> {
        self.is_guarded.then_some(())?;
        let offered = offered.map(|secret| secret.map(blake3::hash));
        let hashes = self.hashes.read();
        let known = hashes.iter().filter(|it| offered.contains(&Some(it.1)));
        let &(role, hash) = known.max_by_key(|it| it.0 == Role::Admin)?;
        let source = Source::Flag(hash);
        Some(Token { role, source })
    }
}

/// Tells tokens apart, and is too short to stand for one.
fn fingerprint(hash: &blake3::Hash) -> String {
    hash.to_hex()[..8].to_owned()
}

/// What every front end needs: the way to a decision, and who may take it.
#[derive(Clone)]
pub struct Gate {
    pub decisions: Arc<Decisions>,
    pub tokens: Arc<Tokens>,
}

impl Gate {
    /// The caller's token, if its role includes one of `roles`.
    pub fn admit(&self, headers: &HeaderMap, via: Via, roles: &[Role]) -> Result<Token, Failure> {
        let offered = via.offered(headers);
        let flagged = match self.tokens.find(offered) {
            Some(token) if token.has_any(roles) => return Ok(token),
            other => other,
        };
        let (role, source) = match self.issued(offered, roles)?.or(flagged) {
            Some(token) if token.has_any(roles) => return Ok(token),
            Some(token) => return Err(token.lacks(roles)),
            // By the flags alone: a replica is empty while it loads, which must not open a node.
            None if self.tokens.is_open() => (Role::Admin, Source::Nothing),
            None if via == (Via::Grpc { is_certified: true }) => (Role::Check, Source::Certificate),
            None => return Err(via.unauthorized()),
        };
        Ok(Token { role, source })
    }

    fn issued(&self, offered: [Option<&[u8]>; 2], roles: &[Role]) -> Result<Option<Token>, Error> {
        let mut found = None::<Token>;
        for secret in offered.into_iter().flatten() {
            if found.as_ref().is_none_or(|it| !it.has_any(roles))
                && let Some(issued) = self.decisions.issued_token(secret)?
            {
                let (role, source) = (issued.role, Source::Issued(issued));
                found = Some(Token { role, source });
            }
        }
        Ok(found)
    }
}

/// A caller that has been let in.
#[derive(Clone)]
pub struct Token {
    pub role: Role,
    source: Source,
}

#[derive(Clone)]
enum Source {
    /// The node has no tokens.
    Nothing,
    Flag(blake3::Hash),
    Certificate,
    Issued(Arc<IssuedToken>),
}

impl Token {
    /// What the audit trail calls it.
    pub fn name(&self) -> String {
        match &self.source {
            Source::Nothing => "anonymous".to_owned(),
            Source::Flag(hash) => format!("flag:{}", fingerprint(hash)),
            Source::Certificate => "certificate".to_owned(),
            Source::Issued(issued) => issued.name.to_string(),
        }
    }

    /// Whether it stands for anyone who calls a node with no tokens.
    pub fn is_open(&self) -> bool {
        matches!(self.source, Source::Nothing)
    }

    pub fn issued(&self) -> Option<&Arc<IssuedToken>> {
        match &self.source {
            Source::Issued(issued) => Some(issued),
            _ => None,
        }
    }

    fn has_any(&self, roles: &[Role]) -> bool {
        roles.iter().any(|role| self.role.includes(*role))
    }

    /// The failure of a call that needs one of `roles`.
    pub fn lacks(&self, roles: &[Role]) -> Failure {
        let names = Vec::from_iter(including(roles).map(Role::name)).join(" or ");
        let message = format!(
            "this needs a token with the role {names}, and this one's is {}",
            self.role
        );
        Failure::new(Code::Forbidden, message)
    }

    /// A request stands or falls whole, so each of its operations must be the token's.
    pub fn admit_parts(&self, parts: &[Part]) -> Result<(), Error> {
        let mut operations = parts.iter().map(|part| &part.operation.name);
        operations.try_for_each(|name| self.admit_operation(name))
    }

    pub async fn admit_reservation(
        &self,
        decisions: &Decisions,
        id: ReservationId,
    ) -> Result<(), Error> {
        if self.issued().is_some_and(|it| it.operations.is_some())
            && let Some(operation) = Box::pin(decisions.operation_of(id)).await?
        {
            self.admit_operation(&operation)?;
        }
        Ok(())
    }

    fn admit_operation(&self, name: &str) -> Result<(), Error> {
        match self.issued() {
            Some(issued) if !issued.allows(name) => Err(Error::Forbidden(format!(
                "the operation {name:?} is not among this token's `operations`"
            ))),
            _ => Ok(()),
        }
    }
}

/// Every role that includes one of `roles`.
pub fn including(roles: &[Role]) -> impl Iterator<Item = Role> {
    (Role::ALL.into_iter()).filter(|role| roles.iter().any(|it| role.includes(*it)))
}
