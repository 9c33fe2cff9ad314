//! What the gateways' front ends share, and forward-auth.

mod answer;
mod forward_auth;
mod forwarded;

use std::sync::Arc;

pub use self::answer::{Answer, QUORATE_RESERVATION};
pub use self::forward_auth::ForwardAuth;
pub use self::forwarded::{Forwarded, size};
use super::Tokens;
use crate::limiter::Limiter;

pub struct Gate {
    pub limiter: Arc<Limiter>,
    pub tokens: Arc<Tokens>,
}
