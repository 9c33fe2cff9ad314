//! What a request says of its work beside its cost: named amounts, and what ties it to the caller's records.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::key::Keys;
use super::tenant::Size;
use crate::policy::Limit;

/// Counts by name, in the order of the names.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Amounts(Box<[(Arc<str>, u64)]>);

impl Amounts {
    pub fn get(&self, name: &str) -> Option<u64> {
        self.iter().find(|it| **it.0 == *name).map(|it| it.1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Arc<str>, u64)> {
        self.0.iter().map(|(name, count)| (name, *count))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// With these in the place of its own.
    pub fn with(&self, newer: &Amounts) -> Amounts {
        newer.0.iter().chain(&self.0).cloned().collect()
    }

    pub fn heap_bytes(&self) -> u64 {
        self.iter().map(|it| 24 + Size::text_bytes(it.0)).sum()
    }
}

/// Of two with one name, the first counts.
impl FromIterator<(Arc<str>, u64)> for Amounts {
    fn from_iter<I: IntoIterator<Item = (Arc<str>, u64)>>(pairs: I) -> Amounts {
        let mut pairs = Vec::from_iter(pairs);
        pairs.sort_by(|a, b| a.0.cmp(&b.0));
        pairs.dedup_by(|a, b| a.0 == b.0);
        Amounts(pairs.into())
    }
}

/// How much some work comes to.
#[derive(Debug, Clone, Default)]
pub struct Work {
    pub units: u64,
    pub amounts: Amounts,
}

impl Work {
    /// With what a confirm or an extend has stated in the place of its own.
    pub fn revised(&self, units: Option<u64>, amounts: &Amounts) -> Work {
        Work {
            units: units.unwrap_or(self.units),
            amounts: self.amounts.with(amounts),
        }
    }

    /// To a limit that counts units.
    pub fn count_for(&self, limit: &Limit) -> u64 {
        (limit.amount.as_ref()).map_or(self.units, |name| self.amounts.get(name).unwrap_or(0))
    }
}

/// What a request states for a limit with `from_request`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Stated {
    pub allowance: Option<u64>,
    pub window_ms: Option<u64>,
}

/// What the journal keeps of a request, so that its caller can find it again.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reference {
    pub request_id: Box<str>,
    pub labels: Keys,
}

impl Reference {
    pub fn heap_bytes(&self) -> u64 {
        96 + Size::text_bytes(&self.request_id) + self.labels.heap_bytes()
    }
}
