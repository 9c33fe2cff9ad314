//! Random numbers that nobody outside can predict, and the ids and hashers made of them.

use std::hash::BuildHasher;

use rand::distr::{Distribution, StandardUniform};
use siphasher::sip::SipHasher13;
use ulid::Ulid;

pub fn draw<T>() -> T
where
    StandardUniform: Distribution<T>,
{
    rand::random()
}

pub fn ulid() -> Ulid {
    Ulid::from_parts(super::clock::wall_ms(), draw())
}

/// Hashes as the standard library does, under a key from [`draw`]. For a table whose order shows.
#[derive(Debug, Clone)]
pub struct Keyed(SipHasher13);

impl Keyed {
    /// Under a key that is no secret, for a table that stays empty.
    pub fn known() -> Keyed {
        Keyed(SipHasher13::new())
    }
}

impl Default for Keyed {
    fn default() -> Keyed {
        Keyed(SipHasher13::new_with_keys(draw(), draw()))
    }
}

impl BuildHasher for Keyed {
    type Hasher = SipHasher13;

    fn build_hasher(&self) -> SipHasher13 {
        self.0
    }
}
