//! Starting a new cluster from a backup, or from the directory of a lost cluster's survivor.
//!
//! Both leave just one file, a backup. The first start draws the ids and makes it a checkpoint, so a
//! restored directory has no name yet, and two copies of one never pass for the same node.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::file::{self as backup, Flaw, Frame, Head};
use crate::env::disk::{File, disk};
use crate::ledger::{Append, Batch, Incarnation, Ledger, Time};
use crate::storage::layout::{self, RECOVERING, RESTORED, RESTORING};
use crate::storage::log::{self, Recovered, Segments};
use crate::storage::records::guarded;
use crate::storage::{
    Checkpoint, Directory, Draft, Error, Fault, Identity, Journal, LogId, Member, Membership,
    NodeId, Payload, SnapshotMeta, Store,
};

impl From<Flaw> for Fault {
    fn from(flaw: Flaw) -> Fault {
        match flaw {
            Flaw::Format(format) => Fault::Format(format),
            Flaw::Io(error) => Fault::Io(error),
            flaw => Fault::Damaged(format!("the file `{RESTORED}` {flaw}")),
        }
    }
}

impl Directory {
    /// Makes a new directory into one that starts with this backup, if all of it is sound.
    pub fn restore(&self, source: impl Read) -> Result<Result<Head, Flaw>, Error> {
        let restore = || {
            let draft = self.path().join(RESTORING);
            let mut copy = Copying {
                source,
                file: disk().create(&draft, 0o600)?,
                offset: 0,
                failure: None,
            };
            let loaded = backup::load(&mut copy).map(|(head, _)| head);
            if loaded.is_err() {
                disk().remove_file(&draft)?;
                return copy.failure.map_or(Ok(loaded), Err);
            }
            copy.file.sync_all()?;
            layout::rename(self.path(), RESTORING, RESTORED).and(Ok(loaded))
        };
        restore().map_err(|error| Fault::Io(error).at(self.path()))
    }
}

/// Writes all that is read through it to a file.
struct Copying<R> {
    source: R,
    file: Box<dyn File>,
    offset: u64,
    /// Of the file, and not of the source.
    failure: Option<io::Error>,
}

impl<R: Read> Read for Copying<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.source.read(buffer)?;
        self.failure = self.file.write_at(&buffer[..length], self.offset).err();
        self.offset += length as u64;
        (self.failure.as_ref()).map_or(Ok(length), |error| Err(error.kind().into()))
    }
}

fn write_as(
    root: &Path,
    name: &str,
    index: u64,
    taken_at: Time,
    ledger: &Ledger,
) -> io::Result<()> {
    let (file, mut offset) = (disk().create(&root.join(RESTORING), 0o600)?, 0);
    for bytes in backup::write(index, taken_at, ledger.freeze(), std::iter::empty()) {
        file.write_at(&bytes, offset)?;
        offset += bytes.len() as u64;
    }
    file.sync_all()?;
    layout::rename(root, RESTORING, name)
}

impl Store {
    /// Makes a restored directory the home of `identity`, its only member. Blocks on the disk.
    pub fn restore(
        directory: Arc<Directory>,
        identity: &Identity,
        member: Member,
    ) -> Result<Store, Error> {
        let write = |root: &Path| checkpoint(root, identity.node, member).map(Some);
        Store::create_from(directory, identity, write)
    }
}

/// The restored ledger as a checkpoint, with `member` as the only voter.
fn checkpoint(root: &Path, owner: NodeId, member: Member) -> Result<Checkpoint, Fault> {
    let (mut draft, journal) = (None, Journal::open(root)?);
    let file = disk().open(&root.join(RESTORED))?;
    backup::read(file, |frame| -> Result<(), Fault> {
        match (frame, &mut draft) {
            (Frame::Head(head), _) => {
                // The index goes on, so that `log_index` in answers keeps its order.
                let last = Some(LogId {
                    term: 1,
                    leader: owner,
                    index: head.index,
                });
                let membership = Membership::of_one(owner, member.clone());
                let meta = SnapshotMeta {
                    last,
                    membership_at: last,
                    membership,
                };
                draft = Some(Draft::begin(root, meta)?);
            }
            (Frame::Chunk { bytes, .. }, Some(draft)) => draft.push(&bytes)?,
            (Frame::Journal(piece), _) => drop(journal.fill(&piece)?),
            _ => {}
        }
        Ok(())
    })?;
    journal.sync()?;
    Ok(draft.expect("a backup has a head").finish()?)
}

/// All that a stopped node has stored.
pub struct Remains {
    pub ledger: Ledger,
    /// The last entry in its log.
    pub index: u64,
    /// The last entry that it knows a majority to have had.
    pub committed: u64,
    pub members: Vec<Member>,
    /// What its log adds to the journal.
    appended: Vec<Append>,
}

impl Remains {
    /// Takes in the entries that may not have been committed too: their callers may have been told
    /// that they were, and a charge that is kept by mistake breaks no limit.
    pub fn read(directory: &Directory, identity: &Identity) -> Result<Remains, Error> {
        let root = directory.path();
        let read = || {
            let Recovered {
                segments,
                mark,
                last,
                checkpoint,
                ..
            } = log::recover(directory, Segments::open(root)?, identity.node, None)?;
            let (mut ledger, mut meta) = match checkpoint {
                Some(it) => (it.load()?, it.meta().clone()),
                None => Default::default(),
            };
            let committed = mark
                .get()
                .committed
                .map_or(0, |it| it.index)
                .max(meta.index());
            let mut appended = Vec::new();
            for index in LogId::index_after(meta.last)..LogId::index_after(last) {
                let entry = segments.entry(index)?;
                match entry.payload {
                    Payload::Blank => {}
                    Payload::Membership(membership) => meta.membership = membership,
                    Payload::Batch(encoded) => {
                        let damage =
                            |error| Fault::Damaged(format!("log entry {index} holds {error}"));
                        let batch = Batch::decode(&encoded.0).map_err(damage)?;
                        appended.extend(ledger.apply(index, &batch, Incarnation(0)).appended);
                    }
                }
                meta.last = Some(entry.log_id);
            }
            Ok(Remains {
                appended,
                ledger,
                index: meta.index(),
                committed: committed.min(meta.index()),
                members: meta.membership.members().cloned().collect(),
            })
        };
        guarded(root, read).map_err(|fault| fault.at(root))
    }

    /// Makes the directory a restored one. Returns the folder within it that has the old files.
    /// The journal stays where it is.
    pub fn recover(&self, directory: &Directory) -> Result<PathBuf, Error> {
        let root = directory.path();
        let journal = Journal::open(root)?;
        // A follower may have applied entries that its own log then lost.
        (self.ledger.manifests().into_iter()).try_for_each(|it| journal.cut_back(it))?;
        journal.append(self.appended.clone());
        journal.sync()?;
        let recover = || {
            let taken_at = self.ledger.stamp().now;
            write_as(root, RECOVERING, self.index, taken_at, &self.ledger)?;
            Ok(directory.finish_recovery()?.unwrap_or_default())
        };
        recover().map_err(|error| Fault::Io(error).at(root))
    }
}
