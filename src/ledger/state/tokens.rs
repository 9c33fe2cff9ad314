//! The issued tokens, by name and by the hash of their secrets.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::ledger::table::{Record, Table};
use crate::ledger::{IssuedToken, TokenHash};

impl Record for (TokenHash, Arc<IssuedToken>) {}

#[derive(Debug, Default)]
pub struct Tokens {
    pub(in crate::ledger) by_name: Table<Arc<str>, (TokenHash, Arc<IssuedToken>)>,
    /// It follows from the table, and is not stored.
    by_hash: BTreeMap<TokenHash, Arc<IssuedToken>>,
}

impl Tokens {
    pub fn is_empty(&self) -> bool {
        self.by_hash.is_empty()
    }

    pub fn get(&self, hash: &TokenHash) -> Option<&Arc<IssuedToken>> {
        self.by_hash.get(hash)
    }

    /// In no order.
    pub fn all(&self) -> Vec<Arc<IssuedToken>> {
        self.by_hash.values().cloned().collect()
    }

    pub(in crate::ledger) fn insert(&mut self, hash: TokenHash, token: Arc<IssuedToken>) {
        self.by_name.insert(&token.name, (hash, token.clone()));
        self.by_hash.insert(hash, token);
    }

    pub(in crate::ledger) fn remove(&mut self, name: &Arc<str>) -> Option<Arc<IssuedToken>> {
        self.by_hash.remove(&self.by_name.remove(name)?.0)
    }
}
