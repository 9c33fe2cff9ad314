//! What the ledger decides by, apart from its records: the policy, and the rules of its format.

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use crate::ledger::{Format, Keys, Tenant, Time, Zones};
use crate::policy::{ACCOUNT_KEY, Policy};

#[derive(Debug, Clone)]
pub struct Rules {
    pub format: Format,
    pub policy: Arc<Policy>,
    pub zones: Arc<Zones>,
    /// How far cluster time may yet be turned back. History is kept as if it had been.
    pub undoable_ms: u64,
    /// When a cluster that had run in format 1 left it. Earlier history may have been cut short.
    pub history_from: Time,
    /// Follows from the cluster's salt, so that nobody can pick an id that passes for another's.
    pub tenant_key: [u8; 16],
}

impl Rules {
    /// The key that says who is asking. With no account, it is the first of the limit that counts by
    /// the most keys: the user in `per = ["user", "file"]`.
    pub fn asker<'k>(&self, keys: &'k Keys, limits: &[usize]) -> Option<(&'k str, &'k str)> {
        let pair = |name: &str| keys.iter().find(|pair| pair.0 == name);
        pair(ACCOUNT_KEY).or_else(|| {
            let limits = self.policy.limits_at(limits);
            let firsts = limits.filter_map(|it| Some((it.per.len(), pair(it.per.first()?)?)));
            firsts.max_by_key(|first| first.0).map(|first| first.1)
        })
    }

    /// Requests with no keys are one tenant.
    pub fn tenant(&self, asker: Option<(&str, &str)>) -> Tenant {
        match self.format.shares_room() {
            true => Tenant::new(&self.tenant_key, asker.unwrap_or_default()),
            false => Tenant::NONE,
        }
    }

    /// Further bits of the same, for a record that names no account and must not pass for another's.
    pub fn tenant_check(&self, asker: Option<(&str, &str)>) -> [u8; 2] {
        let [first, second, ..] = self.tenant(asker.map(|(name, value)| (value, name))).0;
        [first, second]
    }

    pub(in crate::ledger) fn take_salt(&mut self, salt: &[u8; 32]) {
        let key = blake3::derive_key("quorate tenants", salt);
        self.tenant_key.copy_from_slice(&key[..16]);
    }
}

impl Default for Rules {
    fn default() -> Rules {
        Rules {
            format: Format::default(),
            policy: Arc::default(),
            zones: Zones::bundled().clone(),
            undoable_ms: 0,
            history_from: Time(0),
            tenant_key: [0; 16],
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

    /// The first call takes time in proportion to the text.
    pub fn policy(&self) -> &Arc<Policy> {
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
