//! What a front end must know of a caller before it asks for a decision.

use std::sync::Arc;

use super::Decisions;
use crate::ledger::{IssuedToken, ReservationId};
use crate::limiter::Error;
use crate::limiter::handle::deadline;
use crate::wire::TOKEN_PREFIX;

impl Decisions {
    /// `None` unless the secret is that of an issued token which has not expired. It takes a quorum
    /// proof, so no node honours a token for more than a second after it was revoked.
    pub fn issued_token(&self, secret: &[u8]) -> Result<Option<Arc<IssuedToken>>, Error> {
        if !secret.starts_with(TOKEN_PREFIX.as_bytes()) {
            return Ok(None);
        }
        let hash = blake3::hash(secret);
        let (ledger, now) = self.ledger.proven()?;
        let token = ledger.tokens().get(hash.as_bytes());
        Ok(token.filter(|it| now.latest < it.expires_at).cloned())
    }

    pub fn has_bans(&self) -> bool {
        self.ledger.consensus.ledger().has_bans()
    }

    /// `None` if the reservation has ended for good.
    pub async fn operation_of(&self, id: ReservationId) -> Result<Option<Arc<str>>, Error> {
        if let Ok(operation) = self.ledger.read()?.operation_of(id) {
            return Ok(operation);
        }
        self.ledger.consensus.catch_up(deadline()).await?;
        Ok(self.ledger.read()?.operation_of(id)?)
    }
}
