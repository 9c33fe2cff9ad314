//! What time it is for the cluster, and whether this node may act on that.
//!
//! The leader runs [`cluster_time`], steered by the voters' [`walls`]. Each node learns it, between
//! two bounds, from its quorum [`proof`].

mod cluster_time;
mod proof;
mod walls;

pub use self::cluster_time::{ClockReading, LastStamp, LeaderClock, PROOF_LIFE, spread};
pub use self::proof::Proofs;
pub use self::walls::{read_walls, real_time, wall};
