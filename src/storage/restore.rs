//! Starting a new cluster from a backup, or from the directory of a lost cluster's survivor.
//!
//! Both leave just one file, a backup. The first start draws the ids and makes it a checkpoint, so a
//! restored directory has no name yet, and two copies of one never pass for the same node.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::backup::{self, Flaw, Frame};
use super::recovery::{self, Note, Recovered};
use super::shelf::{Row, Shelf, guarded};
use super::volumes::Volumes;
use super::{
    Ballot, Checkpoint, Content, Directory, Draft, Error, Fault, Identity, Member, NodeId,
    Position, Roster, Summary, seal,
};
use crate::ledger::{Batch, Ledger, ProcessId, Time};

pub const FILE: &str = "restored";
const PARTIAL: &str = ".restoring";
/// The whole file, while the node's old ones are moved out of the way.
const RECOVERING: &str = "recovering";

impl From<Flaw> for Fault {
    fn from(flaw: Flaw) -> Fault {
        match flaw {
            Flaw::Format(format) => Fault::Format(format),
            Flaw::Io(error) => Fault::Io(error),
            flaw => Fault::Damaged(format!("the file `{FILE}` {flaw}")),
        }
    }
}

impl Directory {
    pub fn is_restored(&self) -> bool {
        self.path().join(FILE).exists()
    }

    pub fn is_half_restored(&self) -> bool {
        self.path().join(PARTIAL).exists()
    }

    /// Returns the folder that the old files went to, if a recovery was under way.
    pub(super) fn finish_recovery(&self) -> io::Result<Option<PathBuf>> {
        let root = self.path();
        if !root.join(RECOVERING).try_exists()? {
            return Ok(None);
        }
        let aside = tempfile::Builder::new()
            .prefix(".before-recover-")
            .tempdir_in(root)?
            .keep();
        for name in self.own_names()? {
            fs::rename(root.join(&name), aside.join(name))?;
        }
        super::sync_path(&aside)?;
        self.sync()?;
        self.commit(RECOVERING, FILE).map(|()| Some(aside))
    }

    /// Makes a new directory into one that starts with `ledger`.
    pub fn restore(&self, index: u64, taken_at: Time, ledger: &Ledger) -> Result<(), Error> {
        let restore = || {
            self.write_partial(index, taken_at, ledger)
                .and_then(|()| self.commit(PARTIAL, FILE))
        };
        restore().map_err(|error| Fault::Io(error).at(self.path()))
    }

    fn write_partial(&self, index: u64, taken_at: Time, ledger: &Ledger) -> io::Result<()> {
        let mut options = File::options();
        let options = options.write(true).create(true).truncate(true).mode(0o600);
        let mut file = options.open(self.path().join(PARTIAL))?;
        backup::write(index, taken_at, ledger.freeze())
            .try_for_each(|bytes| file.write_all(&bytes))?;
        file.sync_all()
    }

    fn commit(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path().join(from), self.path().join(to))?;
        self.sync()
    }
}

/// Gives a new log the restored ledger as its checkpoint, with `member` as the only voter.
pub(super) fn plant(
    root: &Path,
    log: &Shelf,
    owner: NodeId,
    member: Member,
) -> Result<Checkpoint, Fault> {
    let mut draft = None;
    let file = File::open(root.join(FILE))?;
    backup::read(file, |frame| -> Result<(), Fault> {
        match (frame, &mut draft) {
            (Frame::Head(head), _) => {
                // The index goes on, so that `log_index` in answers keeps its order.
                let last = Some(Position {
                    term: 1,
                    leader: owner,
                    index: head.index,
                });
                let roster = Roster::of_one(owner, member.clone());
                let summary = Summary {
                    last,
                    roster_at: last,
                    roster,
                };
                draft = Some(Draft::begin(root, summary).map_err(|error| error.fault)?);
            }
            (Frame::Chunk { bytes, .. }, Some(draft)) => {
                draft.push(&bytes).map_err(|error| error.fault)?
            }
            _ => {}
        }
        Ok(())
    })?;
    let checkpoint = draft
        .expect("a backup has a head")
        .finish()
        .map_err(|error| error.fault)?;
    checkpoint.set_current(true);
    let last = checkpoint.summary().last.expect("it was set above");
    let vote = Ballot {
        term: last.term,
        node: owner,
        elected: false,
    };
    for (note, sealed) in [
        (Note::Manifest, seal::encode(&checkpoint.manifest)),
        (Note::Purged, seal::encode(&last)),
        (Note::Vote, seal::encode(&vote)),
    ] {
        log.put(Row::Notes, note as u64, &sealed, |_| Ok(()))?;
    }
    log.sync().map(|()| checkpoint)
}

/// All that a stopped node has stored.
pub struct Remains {
    pub ledger: Ledger,
    /// The last entry in its log.
    pub index: u64,
    /// The last entry that it knows a majority to have had.
    pub committed: u64,
    pub members: Vec<Member>,
}

impl Remains {
    /// Takes in the entries that may not have been committed too: their callers may have been told
    /// that they were, and a charge that is kept by mistake breaks no limit.
    pub fn read(directory: &Directory, identity: &Identity) -> Result<Remains, Error> {
        let root = directory.path();
        let read = || {
            let Recovered {
                volumes,
                floor,
                last,
                checkpoint,
                ..
            } = recovery::recover(directory, Volumes::open(root)?, identity.node, None)?;
            let (mut ledger, mut summary) = match checkpoint {
                Some(it) => (
                    it.load().map_err(|error| error.fault)?,
                    it.summary().clone(),
                ),
                None => Default::default(),
            };
            let committed = floor
                .get()
                .committed
                .map_or(0, |it| it.index)
                .max(summary.index());
            for index in Position::index_after(summary.last)..Position::index_after(last) {
                let record = recovery::read_entry(&volumes, index)?;
                match record.content {
                    Content::Blank => {}
                    Content::Roster(roster) => summary.roster = roster,
                    Content::Batch(encoded) => {
                        let damage =
                            |error| Fault::Damaged(format!("log entry {index} holds {error}"));
                        ledger.apply(
                            index,
                            &Batch::decode(&encoded.0).map_err(damage)?,
                            ProcessId(0),
                        );
                    }
                }
                summary.last = Some(record.position);
            }
            Ok(Remains {
                ledger,
                index: summary.index(),
                committed: committed.min(summary.index()),
                members: summary.roster.members().cloned().collect(),
            })
        };
        guarded(root, read).map_err(|fault| fault.at(root))
    }

    /// Makes the directory a restored one. Returns the folder within it that has the old files.
    pub fn recover(&self, directory: &Directory) -> Result<PathBuf, Error> {
        let root = directory.path();
        let recover = || {
            directory.write_partial(self.index, self.ledger.stamp().now, &self.ledger)?;
            directory.commit(PARTIAL, RECOVERING)?;
            Ok(directory.finish_recovery()?.unwrap_or_default())
        };
        recover().map_err(|error| Fault::Io(error).at(root))
    }
}
