//! Long policies on their way through the log.
//!
//! As one entry, a long text would hold up every decision behind it, and so would compiling it. So it
//! comes in pieces, each node compiles it while it goes on deciding, and a short command then sets it.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use crate::ledger::{Piece, Rejection, Time};
use crate::policy::Policy;

const MAX_DRAFTS: usize = 4;
/// After its last piece. Its sender has given up by then.
const KEPT_MS: u64 = 300_000;

/// Its clones share one compilation.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Draft {
    pieces: Vec<Arc<str>>,
    is_whole: bool,
    until: Time,
    #[serde(skip)]
    compiled: Arc<OnceLock<Arc<Policy>>>,
}

impl Draft {
    /// Until it is compiled, this does that. It waits for no other thread that is at it, which may be giving way.
    pub fn policy(&self) -> Arc<Policy> {
        self.compiled.get().cloned().unwrap_or_else(|| {
            let own = Arc::new(Policy::compile(&self.pieces.concat()));
            self.compiled.get_or_init(|| own).clone()
        })
    }
}

#[derive(Debug, Default)]
pub struct Drafts(pub(in crate::ledger) BTreeMap<u64, Draft>);

impl Drafts {
    /// One that has all its pieces.
    pub fn whole(&self, id: u64) -> Option<&Draft> {
        self.0.get(&id).filter(|it| it.is_whole)
    }

    /// Spares this node the compiling of a draft that will be the text of `policy`.
    pub fn foresee(&self, id: u64, policy: &Arc<Policy>) {
        if let Some(draft) = self.0.get(&id) {
            draft.compiled.get_or_init(|| policy.clone());
        }
    }

    /// A first piece may push the stalest draft out, whose sender is then told to try again.
    pub(in crate::ledger) fn add(
        &mut self,
        piece: &Piece,
        now: Time,
        discarded: &mut Vec<Draft>,
    ) -> Result<(), Rejection> {
        let has = self.0.get(&piece.draft).map_or(0, |it| it.pieces.len());
        if piece.index != has || self.whole(piece.draft).is_some() {
            return Err(Rejection::Busy);
        }
        if has == 0 && self.0.len() >= MAX_DRAFTS {
            let stalest = self.0.iter().map(|(id, it)| (it.until, *id)).min();
            discarded.extend(stalest.and_then(|it| self.0.remove(&it.1)));
        }
        let draft = self.0.entry(piece.draft).or_default();
        draft.pieces.push(piece.text.clone());
        (draft.is_whole, draft.until) = (piece.turn_ms.is_some(), now.plus(KEPT_MS));
        Ok(())
    }

    pub(in crate::ledger) fn take(&mut self, id: u64) -> Result<Draft, Rejection> {
        let draft = self.0.remove(&id).filter(|it| it.is_whole);
        draft.ok_or(Rejection::Busy)
    }

    pub(in crate::ledger) fn next_due(&self) -> Time {
        (self.0.values().map(|it| it.until)).fold(Time::NEVER, Time::min)
    }

    pub(in crate::ledger) fn sweep(&mut self, now: Time, discarded: &mut Vec<Draft>) {
        let due = self.0.extract_if(.., |_, it| it.until <= now);
        discarded.extend(due.map(|it| it.1));
    }
}
