//! `/v1/overview` and the routes under it, which the page polls. None of them adds to the log.

mod cluster;
mod highlights;
mod policy;
mod usage;

pub use self::cluster::cluster;
pub use self::highlights::highlights;
pub use self::policy::policy;
pub use self::usage::usage;
