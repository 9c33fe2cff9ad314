//! Reading the log back at a start, and telling a crash from damage.
//!
//! A crash loses only what was never synced, which lies above the floor. Anything missing at or
//! below the floor was acknowledged to someone, so the node must not start without it.

use std::fs;
use std::path::Path;

use serde::de::DeserializeOwned;

use super::checkpoint::{self, Checkpoint, Manifest};
use super::floor::{Floor, FloorFile};
use super::shelf::{Row, Shelf};
use super::volumes::{self, Volumes};
use super::{Ballot, Directory, Fault, NodeId, Position, Record, restore, seal};

/// The single values that the log holds beside its entries. The numbers are the format.
#[derive(Debug, Clone, Copy)]
pub enum Note {
    Owner = 0,
    Vote = 1,
    /// The last entry that was purged. Entries up to it may linger, and mean nothing.
    Purged = 2,
    Manifest = 3,
}

impl Note {
    pub const ALL: [Note; 4] = [Note::Owner, Note::Vote, Note::Purged, Note::Manifest];
}

pub struct Recovered {
    pub volumes: Volumes,
    pub floor: FloorFile,
    pub vote: Option<Ballot>,
    pub purged: Option<Position>,
    /// The last entry, or else `purged`.
    pub last: Option<Position>,
    pub checkpoint: Option<Checkpoint>,
}

pub fn create_log(root: &Path, owner: NodeId) -> Result<Shelf, Fault> {
    let path = root.join(volumes::FIRST);
    if path.try_exists()? {
        fs::remove_dir_all(&path)?;
    }
    let shelf = Shelf::create(&path)?;
    shelf.put(
        Row::Notes,
        Note::Owner as u64,
        &seal::encode(&owner),
        |_| Ok(()),
    )?;
    shelf.sync()?;
    Ok(shelf)
}

/// `made` is the checkpoint, if this process has just written it and still has it open.
pub fn recover(
    directory: &Directory,
    mut volumes: Volumes,
    owner: NodeId,
    made: Option<Checkpoint>,
) -> Result<Recovered, Fault> {
    let root = directory.path();
    let floor = FloorFile::open(root, owner)?;
    let notes = volumes.current();
    match read_note::<NodeId>(notes, Note::Owner)? {
        Some(stored) if stored == owner => {}
        Some(_) => return Err(Fault::Damaged("the log belongs to another node".into())),
        None => return Err(Fault::Damaged("the log has lost its contents".into())),
    }
    let vote = read_note(notes, Note::Vote)?;
    let purged = read_note(notes, Note::Purged)?;
    let manifest: Option<Manifest> = read_note(notes, Note::Manifest)?;
    let last = last_whole_entry(&volumes, purged)?;
    check_floor(floor.get(), vote, last)?;
    if purged > manifest.as_ref().and_then(|manifest| manifest.summary.last) {
        let cause = "no checkpoint covers the entries that were purged";
        return Err(Fault::Damaged(cause.into()));
    }

    let current = manifest.as_ref().map(Manifest::folder);
    let checkpoint = manifest
        .map(|manifest| made.map_or_else(|| Checkpoint::open(root, manifest), Ok))
        .transpose()?;

    // What a crash left half done: an entry cut short, a checkpoint or a volume unfinished or replaced.
    let end = Position::index_after(last);
    while volumes.current().remove_last(Row::Entries, end..u64::MAX)? {}
    volumes.current().sync()?;
    volumes.end_older_at(end)?;
    // A volume goes only once the index that does without it is durable.
    directory.sync()?;
    for name in directory.names()? {
        let is_replaced = name.starts_with(checkpoint::PREFIX) && Some(&name) != current.as_ref();
        if is_replaced || volumes.is_left_over(&name) {
            fs::remove_dir_all(root.join(name)).ok();
        }
    }
    if directory.is_restored() {
        fs::remove_file(root.join(restore::FILE))?;
    }
    directory.sync()?;
    Ok(Recovered {
        volumes,
        floor,
        vote,
        purged,
        last,
        checkpoint,
    })
}

pub fn read_entry(volumes: &Volumes, index: u64) -> Result<Record, Fault> {
    decode_entry(&volumes.holding(index).get(Row::Entries, index)?, index)
}

fn decode_entry(sealed: &[u8], index: u64) -> Result<Record, Fault> {
    let record: Record = seal::decode(sealed, &format_args!("log entry {index}"))?;
    if record.position.index != index {
        return Err(Fault::Damaged(format!("log entry {index} is misplaced")));
    }
    Ok(record)
}

pub fn read_note<T: DeserializeOwned>(shelf: &Shelf, note: Note) -> Result<Option<T>, Fault> {
    let sealed = shelf.get(Row::Notes, note as u64)?;
    (!sealed.is_empty())
        .then(|| seal::decode(&sealed, &format_args!("the log's {note:?} record")))
        .transpose()
}

fn last_whole_entry(
    volumes: &Volumes,
    purged: Option<Position>,
) -> Result<Option<Position>, Fault> {
    let mut last = purged;
    loop {
        let index = Position::index_after(last);
        match decode_entry(&volumes.holding(index).get(Row::Entries, index)?, index) {
            Ok(record) => last = Some(record.position),
            // Whether the log may end here is for the floor to say.
            Err(Fault::Damaged(_)) => return Ok(last),
            Err(other) => return Err(other),
        }
    }
}

fn check_floor(floor: Floor, vote: Option<Ballot>, last: Option<Position>) -> Result<(), Fault> {
    let (whole, synced) = (
        Position::index_after(last),
        Position::index_after(floor.last),
    );
    if whole < synced || last < floor.last {
        return Err(Fault::Damaged(format!(
            "the log was synced up to entry {}, but is whole only before entry {whole}",
            synced - 1
        )));
    }
    if vote < floor.vote {
        return Err(Fault::Damaged("the log has lost its last vote".into()));
    }
    Ok(())
}
