//! Who holds a record, and how much room records take.

use std::fmt;
use std::hash::Hasher;
use std::iter::Sum;
use std::ops::{Add, Sub};

use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;

/// A keyed hash of the account whose request made a record. Format 1's records have [`Tenant::NONE`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tenant(pub [u8; 4]);

impl Tenant {
    pub const NONE: Tenant = Tenant([0; 4]);

    pub fn new(secret: &[u8; 16], (name, value): (&str, &str)) -> Tenant {
        let mut hasher = SipHasher13::new_with_key(secret);
        // No text has the byte between them.
        for part in [name.as_bytes(), &[0xff], value.as_bytes()] {
            hasher.write(part);
        }
        Tenant((hasher.finish() as u32).max(1).to_le_bytes())
    }
}

impl fmt::Display for Tenant {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:08x}", u32::from_le_bytes(self.0))
    }
}

/// The bytes are what a 64-bit build takes, rounded up. Replicas must agree on them, so they are
/// numbers of the format, and no `size_of` or capacity.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Size {
    pub records: u64,
    pub bytes: u64,
}

impl Size {
    pub const ZERO: Size = Size::part(0);

    pub const fn record(bytes: u64) -> Size {
        Size { records: 1, bytes }
    }

    /// Of what belongs to some record, and is none itself.
    pub const fn part(bytes: u64) -> Size {
        Size { records: 0, bytes }
    }

    /// Of a text that has an allocation to itself.
    pub fn text_bytes(text: &str) -> u64 {
        32 + text.len() as u64
    }

    pub fn times(self, count: usize) -> Size {
        self.combine(self, |it, _| it * count as u64)
    }

    pub fn combine(self, other: Size, each: impl Fn(u64, u64) -> u64) -> Size {
        Size {
            records: each(self.records, other.records),
            bytes: each(self.bytes, other.bytes),
        }
    }
}

impl Add for Size {
    type Output = Size;

    fn add(self, other: Size) -> Size {
        self.combine(other, u64::add)
    }
}

impl Sub for Size {
    type Output = Size;

    fn sub(self, other: Size) -> Size {
        self.combine(other, u64::sub)
    }
}

impl Sum for Size {
    fn sum<I: Iterator<Item = Size>>(sizes: I) -> Size {
        sizes.fold(Size::ZERO, Size::add)
    }
}
