//! Making a new log, reading one back at a start, and telling a crash from damage.
//!
//! A crash loses only what was never synced, which lies above the mark. Anything missing at or
//! below the mark was acknowledged to someone, so the node must not start without it.

use std::path::Path;

use super::mark::{DurableMark, MarkFile};
use super::segments::{Note, Segments, read_note};
use crate::env::disk::disk;
use crate::env::landmark;
use crate::storage::checkpoint::{Checkpoint, Manifest};
use crate::storage::layout::{CHECKPOINT_PREFIX, FIRST_SEGMENT, RESTORED};
use crate::storage::records::{RecordStore, Row};
use crate::storage::{Directory, Fault, LogId, NodeId, Vote, envelope};

pub struct Recovered {
    pub segments: Segments,
    pub mark: MarkFile,
    pub vote: Option<Vote>,
    pub purged: Option<LogId>,
    /// The last entry, or else `purged`.
    pub last: Option<LogId>,
    pub checkpoint: Option<Checkpoint>,
}

/// With a `checkpoint`, the log begins after it, as if its last leader's entries had been purged.
pub fn create(
    root: &Path,
    owner: NodeId,
    checkpoint: Option<&Checkpoint>,
) -> Result<Segments, Fault> {
    MarkFile::create(root, owner)?;
    let path = root.join(FIRST_SEGMENT);
    if disk().exists(&path)? {
        disk().remove_folder(&path)?;
    }
    let mut notes = vec![(Note::Owner, envelope::encode(&owner))];
    if let Some(checkpoint) = checkpoint {
        checkpoint.set_current(true);
        let last = checkpoint.meta().last.expect("it stands for an entry");
        let vote = Vote {
            term: last.term,
            node: last.leader,
            elected: false,
        };
        notes.extend([
            (Note::Manifest, envelope::encode(&checkpoint.manifest)),
            (Note::Purged, envelope::encode(&last)),
            (Note::Vote, envelope::encode(&vote)),
        ]);
    }
    let records = RecordStore::create(&path)?;
    for (note, sealed) in notes {
        records.put(Row::Notes, note as u64, &sealed, |_| Ok(()))?;
    }
    records.sync()?;
    Ok(Segments::first(root, records))
}

/// `made` is the checkpoint, if this process has just written it and still has it open.
pub fn recover(
    directory: &Directory,
    mut segments: Segments,
    owner: NodeId,
    made: Option<Checkpoint>,
) -> Result<Recovered, Fault> {
    let root = directory.path();
    let mark = MarkFile::open(root, owner)?;
    let notes = segments.current();
    match read_note::<NodeId>(notes, Note::Owner)? {
        Some(stored) if stored == owner => {}
        Some(_) => return Err(Fault::Damaged("the log belongs to another node".into())),
        None => return Err(Fault::Damaged("the log has lost its contents".into())),
    }
    let vote = read_note(notes, Note::Vote)?;
    let purged = read_note(notes, Note::Purged)?;
    let manifest: Option<Manifest> = read_note(notes, Note::Manifest)?;
    let last = last_whole_entry(&segments, purged)?;
    check_mark(mark.get(), vote, last)?;
    if purged > manifest.as_ref().and_then(|manifest| manifest.meta.last) {
        let cause = "no checkpoint covers the entries that were purged";
        return Err(Fault::Damaged(cause.into()));
    }

    let current = manifest.as_ref().map(Manifest::folder);
    let checkpoint = manifest
        .map(|manifest| made.map_or_else(|| Checkpoint::open(root, manifest), Ok))
        .transpose()?;

    // What a crash left half done: an entry cut short, a checkpoint or a segment unfinished or replaced.
    let end = LogId::index_after(last);
    while segments
        .current()
        .remove_last(Row::Entries, end..u64::MAX)?
    {
        landmark::reached(landmark::ENTRY_CUT_SHORT);
    }
    segments.current().sync()?;
    segments.end_older_at(end)?;
    // A segment goes only once the index that does without it is durable.
    directory.sync()?;
    for name in disk().list(root)? {
        let is_replaced = name.starts_with(CHECKPOINT_PREFIX) && Some(&name) != current.as_ref();
        if is_replaced || segments.is_left_over(&name) {
            landmark::reached(landmark::LEFT_OVER_REMOVED);
            disk().remove_folder(&root.join(name)).ok();
        }
    }
    if directory.is_restored() {
        disk().remove_file(&root.join(RESTORED))?;
        directory.sync()?;
    }
    Ok(Recovered {
        segments,
        mark,
        vote,
        purged,
        last,
        checkpoint,
    })
}

fn last_whole_entry(segments: &Segments, purged: Option<LogId>) -> Result<Option<LogId>, Fault> {
    let mut last = purged;
    loop {
        match segments.entry(LogId::index_after(last)) {
            Ok(entry) => last = Some(entry.log_id),
            // Whether the log may end here is for the mark to say.
            Err(Fault::Damaged(_)) => return Ok(last),
            Err(other) => return Err(other),
        }
    }
}

fn check_mark(mark: DurableMark, vote: Option<Vote>, last: Option<LogId>) -> Result<(), Fault> {
    let (whole, synced) = (LogId::index_after(last), LogId::index_after(mark.last));
    if whole < synced || last < mark.last {
        return Err(Fault::Damaged(format!(
            "the log was synced up to entry {}, but is whole only before entry {whole}",
            synced - 1
        )));
    }
    if vote < mark.vote {
        return Err(Fault::Damaged("the log has lost its last vote".into()));
    }
    Ok(())
}
