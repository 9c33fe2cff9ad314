//! The least that the log must hold: a small file outside sled, rewritten after every sync.
//!
//! It never claims more than is durable, so a log that falls short of it is damaged. It has a fixed
//! size within one sector, which a disk writes whole or not at all.

use std::fs::{File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::{Ballot, Fault, NodeId, Position, seal};

pub const FILE: &str = "floor";

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Floor {
    pub vote: Option<Ballot>,
    pub last: Option<Position>,
    /// How far a start may replay the log by itself.
    pub committed: Option<Position>,
}

/// The owner, then three optional values of three words each, each behind a word that says whether
/// it is there. Words are byte arrays, which the codec does not shorten.
type Layout = ([u8; 8], [[[u8; 8]; 4]; 3]);

impl Floor {
    fn layout(&self, owner: NodeId) -> Layout {
        let position = |at: Position| [1, at.term, at.leader, at.index];
        let ballot = |vote: Ballot| [1, vote.term, vote.node, vote.elected.into()];
        let values = [
            self.vote.map(ballot),
            self.last.map(position),
            self.committed.map(position),
        ];
        let words = values.map(|value| value.unwrap_or_default().map(u64::to_le_bytes));
        (owner.to_le_bytes(), words)
    }

    fn from_layout((_, words): Layout) -> Floor {
        let [vote, last, committed] = words.map(|value| {
            let [present, rest @ ..] = value.map(u64::from_le_bytes);
            (present == 1).then_some(rest)
        });
        let position = |[term, leader, index]: [u64; 3]| Position {
            term,
            leader,
            index,
        };
        Floor {
            vote: vote.map(|[term, node, elected]| Ballot {
                term,
                node,
                elected: elected == 1,
            }),
            last: last.map(position),
            committed: committed.map(position),
        }
    }
}

pub struct FloorFile {
    file: File,
    owner: NodeId,
    written: Floor,
    synced: bool,
}

impl FloorFile {
    pub fn create(root: &Path, owner: NodeId) -> io::Result<()> {
        let file = File::create(root.join(FILE))?;
        file.write_all_at(&seal::encode(&Floor::default().layout(owner)), 0)?;
        file.sync_all()
    }

    pub fn open(root: &Path, owner: NodeId) -> Result<FloorFile, Fault> {
        let path = root.join(FILE);
        if !path.try_exists()? {
            return Err(Fault::Damaged(format!("the file `{FILE}` is missing")));
        }
        let mut file = OpenOptions::new().read(true).write(true).open(path)?;
        let mut sealed = Vec::new();
        file.read_to_end(&mut sealed)?;
        let layout: Layout = seal::decode(&sealed, &format_args!("the file `{FILE}`"))?;
        if layout.0 != owner.to_le_bytes() {
            let cause = format!("the file `{FILE}` belongs to another node");
            return Err(Fault::Damaged(cause));
        }
        // A floor that was lowered just before a kill must not come back after a power cut.
        file.sync_data()?;
        Ok(FloorFile {
            file,
            owner,
            written: Floor::from_layout(layout),
            synced: true,
        })
    }

    pub fn get(&self) -> Floor {
        self.written
    }

    pub fn write(&mut self, floor: Floor) -> io::Result<()> {
        if floor != self.written {
            let sealed = seal::encode(&floor.layout(self.owner));
            self.file.write_all_at(&sealed, 0)?;
            (self.written, self.synced) = (floor, false);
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
