//! The durable mark, which is the least that the log must hold: a small file outside sled,
//! rewritten after every sync.
//!
//! It never claims more than is durable, so a log that falls short of it is damaged. It has a fixed
//! size within one sector, which a disk writes whole or not at all.

use std::io;
use std::path::Path;

use crate::env::disk::{File, disk};
use crate::storage::layout::{self, MARK};
use crate::storage::{Fault, LogId, NodeId, Vote, envelope};

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct DurableMark {
    pub vote: Option<Vote>,
    pub last: Option<LogId>,
    /// How far a start may replay the log by itself.
    pub committed: Option<LogId>,
}

/// The owner, then three optional values of three words each, each behind a word that says whether
/// it is there. Words are byte arrays, which the codec does not shorten.
type Layout = ([u8; 8], [[[u8; 8]; 4]; 3]);

impl DurableMark {
    fn layout(&self, owner: NodeId) -> Layout {
        let log_id = |at: LogId| [1, at.term, at.leader, at.index];
        let words = |vote: Vote| [1, vote.term, vote.node, vote.elected.into()];
        let values = [
            self.vote.map(words),
            self.last.map(log_id),
            self.committed.map(log_id),
        ];
        let words = values.map(|value| value.unwrap_or_default().map(u64::to_le_bytes));
        (owner.to_le_bytes(), words)
    }

    fn from_layout((_, words): Layout) -> DurableMark {
        let [vote, last, committed] = words.map(|value| {
            let [present, rest @ ..] = value.map(u64::from_le_bytes);
            (present == 1).then_some(rest)
        });
        let log_id = |[term, leader, index]: [u64; 3]| LogId {
            term,
            leader,
            index,
        };
        DurableMark {
            vote: vote.map(|[term, node, elected]| Vote {
                term,
                node,
                elected: elected == 1,
            }),
            last: last.map(log_id),
            committed: committed.map(log_id),
        }
    }
}

pub struct MarkFile {
    file: Box<dyn File>,
    owner: NodeId,
    written: DurableMark,
    synced: bool,
}

impl MarkFile {
    pub fn create(root: &Path, owner: NodeId) -> io::Result<()> {
        let empty = envelope::encode(&DurableMark::default().layout(owner));
        layout::write(&root.join(MARK), &empty)
    }

    pub fn open(root: &Path, owner: NodeId) -> Result<MarkFile, Fault> {
        let path = root.join(MARK);
        if !disk().exists(&path)? {
            return Err(Fault::Damaged(format!("the file `{MARK}` is missing")));
        }
        let (file, sealed) = (disk().open_to_write(&path)?, disk().read(&path)?);
        let layout: Layout = envelope::decode(&sealed, &format_args!("the file `{MARK}`"))?;
        if layout.0 != owner.to_le_bytes() {
            let cause = format!("the file `{MARK}` belongs to another node");
            return Err(Fault::Damaged(cause));
        }
        // A mark that was lowered just before a kill must not come back after a power cut.
        file.sync_data()?;
        Ok(MarkFile {
            file,
            owner,
            written: DurableMark::from_layout(layout),
            synced: true,
        })
    }

    pub fn get(&self) -> DurableMark {
        self.written
    }

    pub fn write(&mut self, mark: DurableMark) -> io::Result<()> {
        if mark != self.written {
            let sealed = envelope::encode(&mark.layout(self.owner));
            self.file.write_at(&sealed, 0)?;
            (self.written, self.synced) = (mark, false);
        }
        Ok(())
    }

    pub fn sync(&mut self) -> io::Result<()> {
        if !self.synced {
            self.file.sync_data()?;
            self.synced = true;
        }
        Ok(())
    }
}
