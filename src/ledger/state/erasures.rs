//! The accounts that are being erased, and the hashes of those that have been.
//!
//! The journal is too long to rewrite within a command. So the ledger only notes how far it reached
//! at each erasure. Readers and backups leave out what that covers, and each node scrubs its own files.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::audit::Change;
use crate::ledger::table::{Record, Table, View};
use crate::ledger::{AUDIT_BASE, Block, Charge, Digest, Size, Time};

#[derive(Debug, Default)]
pub struct Erasures {
    pub progress: Progress,
    /// By the hash of the id.
    pub done: Table<Digest, Erasure>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Progress {
    /// By id.
    pub pending: BTreeMap<Arc<str>, Erasing>,
    /// The log up to this entry may name an erased account. It is 0 before the first erasure.
    pub log_index: u64,
    /// That of the last erasure.
    pub reach: Reach,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Erasing {
    pub serial: u64,
    /// The token's name.
    pub by: Arc<str>,
    pub has_removed: bool,
}

/// The numbers of the last charge and the last change before an erasure.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Reach(pub [u64; 2]);

impl Reach {
    fn covers(self, number: u64) -> bool {
        number <= self.0[usize::from(number > AUDIT_BASE)]
    }
}

/// It lasts until the journal has dropped all that it covers.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Erasure {
    pub reach: Reach,
    pub at: Time,
    pub review_at: Time,
    /// The audit trail has named the id since, so erasing it again is no mere repeat.
    pub is_used_again: bool,
}

impl Record for Erasure {
    fn due(&self) -> Time {
        self.review_at
    }

    fn size(&self, _: u64) -> Size {
        Size::part(72)
    }
}

/// What stands for an account once its id is gone.
pub fn subject(salt: Option<&[u8; 32]>, id: &str) -> Digest {
    let mut hasher = blake3::Hasher::new_keyed(salt.unwrap_or(&[0; 32]));
    let (hasher, mut digest) = (hasher.update(b"erased ").update(id.as_bytes()), [0; 16]);
    hasher.finalize_xof().fill(&mut digest);
    digest
}

/// A frozen view of the erasures that are done.
#[derive(Debug, Clone, Default)]
pub struct Erased(Option<Arc<Frozen>>);

#[derive(Debug)]
struct Frozen {
    salt: Option<[u8; 32]>,
    reach: Reach,
    done: View<Digest, Erasure>,
}

impl Erasures {
    pub fn freeze(&self, salt: Option<[u8; 32]>) -> Erased {
        Erased((self.done.len() > 0).then(|| {
            let (reach, done) = (self.progress.reach, self.done.view().clone());
            Arc::new(Frozen { salt, reach, done })
        }))
    }
}

impl Erased {
    /// Whether any line from this number on may be hidden.
    pub fn reaches(&self, number: u64) -> bool {
        self.0.as_ref().is_some_and(|it| it.reach.covers(number))
    }

    /// Whether the line with this number was the account's before it was erased.
    pub fn hides(&self, number: u64, id: &str) -> bool {
        let frozen = self.0.as_ref().filter(|_| self.reaches(number));
        let erasure = frozen.and_then(|it| it.done.get(&subject(it.salt.as_ref(), id)));
        erasure.is_some_and(|it| it.reach.covers(number))
    }

    /// The blocks among a segment's bytes that have lines to hide: each one's place, and its bytes
    /// without them. It calls `rest` between small steps.
    pub fn patches(
        &self,
        segment: u64,
        bytes: &[u8],
        mut rest: impl FnMut(),
    ) -> Vec<(usize, Vec<u8>)> {
        let hides = |number, id: &str| self.hides(number, id);
        let blocks = Block::find(bytes).take_while(|_| self.reaches(segment));
        let patches = blocks.filter_map(|place| {
            rest();
            let block = match segment > AUDIT_BASE {
                true => Block::erase::<Change>(&bytes[place.clone()], hides),
                false => Block::erase::<Charge>(&bytes[place.clone()], hides),
            };
            Some((place.start, block?))
        });
        patches.collect()
    }
}
