//! What the gateways' front ends share, and forward-auth.

mod answer;
mod forward_auth;
mod forwarded;

use std::sync::Arc;

pub use self::answer::{Answer, QUORATE_RESERVATION};
pub use self::forward_auth::{ForwardAuth, routes};
pub use self::forwarded::{Forwarded, size};
use super::access::Tokens;
use crate::limiter::Decisions;

pub struct Gate {
    pub decisions: Arc<Decisions>,
    pub tokens: Arc<Tokens>,
}
