//! What the gateways' front ends share, and forward-auth.

mod answer;
mod forward_auth;
mod forwarded;

pub use self::answer::{Answer, QUORATE_RESERVATION};
pub use self::forward_auth::{ForwardAuth, routes};
pub use self::forwarded::{Forwarded, size};
