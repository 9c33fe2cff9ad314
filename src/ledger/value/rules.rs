//! What the ledger decides by, apart from its records: the policy, and the rules of its format.

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use crate::ledger::{Format, Time, Zones};
use crate::policy::Policy;

#[derive(Debug, Clone)]
pub struct Rules {
    pub format: Format,
    pub policy: Arc<Policy>,
    pub zones: Arc<Zones>,
    /// How far cluster time may yet be turned back. History is kept as if it had been.
    pub undoable_ms: u64,
    /// When a cluster that had run in format 1 left it. Earlier history may have been cut short.
    pub history_from: Time,
}

impl Default for Rules {
    fn default() -> Rules {
        Rules {
            format: Format::default(),
            policy: Arc::default(),
            zones: Zones::bundled().clone(),
            undoable_ms: 0,
            history_from: Time(0),
        }
    }
}

/// A policy in the log. Its proposer has validated it, so every node only compiles it.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct PolicyText {
    text: String,
    #[serde(skip)]
    compiled: OnceLock<Arc<Policy>>,
}

impl PolicyText {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The first call takes time in proportion to the text. See [`crate::ledger::Batch::compile`].
    pub(in crate::ledger) fn policy(&self) -> &Arc<Policy> {
        (self.compiled).get_or_init(|| Arc::new(Policy::compile(&self.text)))
    }
}

impl From<String> for PolicyText {
    fn from(text: String) -> PolicyText {
        let compiled = OnceLock::new();
        PolicyText { text, compiled }
    }
}

impl PartialEq for PolicyText {
    fn eq(&self, other: &PolicyText) -> bool {
        self.text == other.text
    }
}
