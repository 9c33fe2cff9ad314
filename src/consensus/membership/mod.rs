//! Who is in the cluster.
//!
//! A node's [`identity`] comes from its data directory, and [`bootstrap`] gets it into a cluster. A
//! [`change`] may be asked for at any node, and the [`leader`] makes it. Each node keeps [`track`] of
//! the others.

mod bootstrap;
mod change;
mod identity;
mod leader;
pub mod track;

pub use self::bootstrap::Bootstrap;
pub use self::change::{Change, Changes};
pub use self::identity::{Halt, Me, objection};
pub use self::leader::Coordinator;
