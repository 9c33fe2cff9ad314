//! A quota's periods, streamed from one frozen view while the ledger moves on.

use std::sync::Arc;

use tokio::sync::{Semaphore, mpsc};

use super::Error;
use super::bounds::short_text;
use super::handle::{LedgerHandle, READER_PATIENCE, deadline};
use super::keys::shown;
use crate::consensus::Unavailable;
use crate::env::clock::timeout_at;
use crate::env::courtesy::throttled;
use crate::env::threads::blocking;
use crate::ledger::{Bound, Command, Row, limit_index};
use crate::policy::Limit;
use crate::wire;

/// Makes bytes of rows, each with its keys made fit to be shown. It runs off the threads that decide.
pub type Writer = fn(&Limit, Vec<(wire::Keys, Row)>) -> Vec<u8>;

const EXPORTS_AT_ONCE: usize = 4;
const ROWS_IN_PIECE: usize = 256;

pub struct Exports {
    ledger: Arc<LedgerHandle>,
    turns: Arc<Semaphore>,
}

pub struct Export {
    pub limit: Limit,
    /// `None` comes last, and only if nothing is missing.
    pub pieces: mpsc::Receiver<Option<Vec<u8>>>,
}

impl Exports {
    pub(super) fn new(ledger: Arc<LedgerHandle>) -> Exports {
        let turns = Arc::new(Semaphore::new(EXPORTS_AT_ONCE));
        Exports { ledger, turns }
    }

    pub async fn start(
        &self,
        name: &str,
        range: [Option<Bound>; 2],
        write: Writer,
    ) -> Result<Export, Error> {
        let turn = timeout_at(deadline(), self.turns.clone().acquire_owned()).await;
        let turn = turn.map_err(|_| Unavailable::Overloaded)?;
        // Catching up would miss a charge that has its time and is not yet committed. After an entry
        // of its own, nothing can come to a period that the ledger has left.
        self.ledger.submit(Command::NOTHING, deadline()).await?;
        let (mut rows, limit) = {
            let ledger = self.ledger.read()?;
            let rows = ledger.export(short_text("name", name)?, range, ledger.stamp().now)?;
            (
                throttled(rows),
                ledger.policy().limits[limit_index(ledger.policy(), name)?].clone(),
            )
        };
        let ((sender, pieces), handle, own) = (
            mpsc::channel(2),
            self.ledger.clone(),
            Arc::new(limit.clone()),
        );
        tokio::spawn(async move {
            let _turn = turn;
            loop {
                let (handle, limit) = (handle.clone(), own.clone());
                let next = blocking(move || {
                    let some = Vec::from_iter(rows.by_ref().take(ROWS_IN_PIECE));
                    // While a snapshot loads, there is no policy to say which keys are secret.
                    let ledger = handle.read().ok()?;
                    let some = Vec::from_iter(
                        some.into_iter().map(|row| (shown(&ledger, &row.keys), row)),
                    );
                    drop(ledger);
                    Some(((!some.is_empty()).then(|| write(&limit, some)), rows))
                });
                let Ok(Some((piece, rest))) = next.await else {
                    return;
                };
                let is_last = piece.is_none();
                if sender.send_timeout(piece, READER_PATIENCE).await.is_err() || is_last {
                    return;
                }
                rows = rest;
            }
        });
        Ok(Export { limit, pieces })
    }
}
