//! `/v1/overview` and the routes under it, which the page polls. None of them adds to the log.

mod cluster;
mod highlights;
mod policy;
mod usage;

pub use self::cluster::{Overview, cluster};
pub use self::highlights::{Highlights, highlights};
pub use self::policy::{Outline, policy};
pub use self::usage::{Usages, usage};
