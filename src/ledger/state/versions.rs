//! The last policies, so that one can be put back.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::ledger::Time;
use crate::policy::Source;

const MAX_VERSIONS: usize = 50;
/// Of their texts together. It is eight of the longest.
const MAX_BYTES: usize = 32 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub struct PolicyVersion {
    pub version: u64,
    /// `None` for the one that a cluster had when it left format 1.
    pub at: Option<Time>,
    /// The token's name. The first policy of a cluster has none.
    pub by: Option<Arc<str>>,
    pub text: Source,
}

#[derive(Debug, Default)]
pub struct Versions(pub(in crate::ledger) BTreeMap<u64, Arc<PolicyVersion>>);

impl Versions {
    /// The newest first.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<PolicyVersion>> {
        self.0.values().rev()
    }

    pub(in crate::ledger) fn push(
        &mut self,
        version: u64,
        at: Option<Time>,
        by: Option<&Arc<str>>,
        text: &Source,
    ) {
        let new = PolicyVersion {
            version,
            at,
            by: by.cloned(),
            text: text.clone(),
        };
        self.0.insert(version, Arc::new(new));
        while self.0.len() > MAX_VERSIONS
            || self.iter().map(|it| it.text.len()).sum::<usize>() > MAX_BYTES
        {
            self.0.pop_first();
        }
    }
}
