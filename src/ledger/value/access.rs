//! Who may call and who may not: issued tokens, and bans.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::time::Time;
use crate::wire::Role;

/// What is known of a token. Its secret is never stored, and its hash is kept beside this.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct IssuedToken {
    pub name: Arc<str>,
    pub role: Role,
    /// `None` for all.
    pub operations: Option<Box<[Arc<str>]>>,
    pub created_at: Time,
    pub created_by: Arc<str>,
    /// May be [`Time::NEVER`].
    pub expires_at: Time,
}

/// BLAKE3 of a secret, which has too many random bits to be guessed from it.
pub type TokenHash = [u8; 32];

impl IssuedToken {
    pub fn allows(&self, operation: &str) -> bool {
        (self.operations.as_ref()).is_none_or(|all| all.iter().any(|it| **it == *operation))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Ban {
    pub created_at: Time,
    /// May be [`Time::NEVER`].
    pub expires_at: Time,
    pub note: Option<Arc<str>>,
}
