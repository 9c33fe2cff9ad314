//! The log's sled databases: the current segment, and the one before it while that has live entries.
//!
//! sled does not give back the room of removed records, so purged entries are never removed one by
//! one. A purge that reaches into the current segment starts a new one, and the old one goes as a
//! whole once a later purge has passed its end. The notes are in the current segment alone.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::env::disk::disk;
use crate::env::landmark;
use crate::env::random;
use crate::env::threads::Background;
use crate::storage::layout::{self, FIRST_SEGMENT, NEXT_SEGMENTS, SEGMENT_PREFIX, SEGMENTS};
use crate::storage::records::{RecordStore, Row};
use crate::storage::{Entry, Fault, LogId, envelope};

/// A smaller segment is not worth the syncs that a new one takes.
const SMALL_BYTES: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
struct Index {
    current: String,
    /// Entries below this index are in `older`. Any later ones there mean nothing.
    starts_at: u64,
    /// Empty before there has been one.
    older: String,
}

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

pub fn read_note<T: DeserializeOwned>(
    records: &RecordStore,
    note: Note,
) -> Result<Option<T>, Fault> {
    let sealed = records.get(Row::Notes, note as u64)?;
    (!sealed.is_empty())
        .then(|| envelope::decode(&sealed, &format_args!("the log's {note:?} record")))
        .transpose()
}

/// Which entries the log's files may still hold, purged or not.
#[derive(Debug, Clone, Copy, Default)]
pub struct Extent {
    /// No earlier entry is in any file.
    pub oldest: u64,
    /// Where the current segment starts, if there is an older one.
    pub older_ends_at: Option<u64>,
}

pub struct Segments {
    root: PathBuf,
    index: Index,
    current: RecordStore,
    older: Option<RecordStore>,
    /// Where that starts, or 0 if this process has not seen it begun.
    older_starts_at: u64,
    /// The next segment is made beside the writer, which would otherwise wait for several syncs.
    next: Option<(String, Background<Result<RecordStore, Fault>>)>,
}

impl Segments {
    pub fn first(root: &Path, records: RecordStore) -> Segments {
        Segments {
            root: root.to_owned(),
            index: Index {
                current: FIRST_SEGMENT.to_owned(),
                starts_at: 0,
                older: String::new(),
            },
            current: records,
            older: None,
            older_starts_at: 0,
            next: None,
        }
    }

    pub fn open(root: &Path) -> Result<Segments, Fault> {
        let index: Index = match disk().read(&root.join(SEGMENTS)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Ok(Segments::first(
                    root,
                    RecordStore::open(&root.join(FIRST_SEGMENT))?,
                ));
            }
            sealed => envelope::decode(&sealed?, &format_args!("the file `{SEGMENTS}`"))?,
        };
        let current = RecordStore::open(&root.join(&index.current))?;
        let purged = read_note(&current, Note::Purged)?;
        let older = (LogId::index_after(purged) < index.starts_at)
            .then(|| RecordStore::open(&root.join(&index.older)))
            .transpose()?;
        Ok(Segments {
            index,
            older,
            ..Segments::first(root, current)
        })
    }

    /// Whether `name` is a segment that a crash left unfinished, or not yet removed.
    pub fn is_left_over(&self, name: &str) -> bool {
        let is_used =
            name == self.index.current || self.older.is_some() && name == self.index.older;
        layout::is_segment(&self.root, name) && !is_used
    }

    /// The only segment that is written to. If the older one could lose changes to damage, the
    /// entries that they replaced would pass for the true ones.
    pub fn current(&self) -> &RecordStore {
        &self.current
    }

    pub fn entry(&self, index: u64) -> Result<Entry, Fault> {
        let older = self.older.as_ref().filter(|_| index < self.index.starts_at);
        let sealed = older.unwrap_or(&self.current).get(Row::Entries, index)?;
        let entry: Entry = envelope::decode(&sealed, &format_args!("log entry {index}"))?;
        if entry.log_id.index != index {
            return Err(Fault::Damaged(format!("log entry {index} is misplaced")));
        }
        Ok(entry)
    }

    /// Gives up the older segment's entries from `index` on, once the current one has durably lost
    /// its own.
    pub fn end_older_at(&mut self, index: u64) -> Result<(), Fault> {
        if index < self.index.starts_at {
            self.index.starts_at = index;
            self.store_index()?;
        }
        Ok(())
    }

    /// Frees what it can, once the note of a purge up to `purged` is synced.
    pub fn purged(&mut self, purged: LogId) -> Result<(), Fault> {
        if purged.index + 1 < self.index.starts_at {
            return Ok(());
        }
        self.discard_older();
        if self.current.bytes()? >= SMALL_BYTES {
            self.begin_next()?;
        }
        Ok(())
    }

    pub fn extent(&self) -> Extent {
        let older_ends_at = self.older.as_ref().map(|_| self.index.starts_at);
        let oldest = older_ends_at.map_or(self.index.starts_at, |it| it.min(self.older_starts_at));
        Extent {
            oldest,
            older_ends_at,
        }
    }

    /// Makes the next segment, unless there are two already.
    pub fn begin_next(&mut self) -> Result<(), Fault> {
        if self.next.is_none() && self.older.is_none() {
            let name = format!("{SEGMENT_PREFIX}{:016x}", random::draw::<u64>());
            let path = self.root.join(&name);
            let making = Background::start(move || RecordStore::create(&path))?;
            self.next = Some((name, making));
        }
        Ok(())
    }

    /// Goes on in the next segment if one is ready, or will be and `waits`. All must be synced.
    pub fn turn(&mut self, last: Option<LogId>, waits: bool) -> Result<(), Fault> {
        let Some((name, making)) = self.next.take_if(|next| waits || next.1.is_done()) else {
            return Ok(());
        };
        let next = making.wait()?;
        for note in Note::ALL.map(|note| note as u64) {
            let sealed = self.current.get(Row::Notes, note)?;
            next.put(Row::Notes, note, &sealed, |_| Ok(()))?;
        }
        next.sync()?;
        self.older_starts_at = self.index.starts_at;
        self.index = Index {
            current: name,
            starts_at: LogId::index_after(last),
            older: self.index.current.clone(),
        };
        self.store_index()?;
        landmark::reached(landmark::SEGMENT_TURNED);
        self.older = Some(std::mem::replace(&mut self.current, next));
        if read_note(&self.current, Note::Purged)? == last {
            self.discard_older();
        }
        Ok(())
    }

    fn store_index(&self) -> Result<(), Fault> {
        let index = envelope::encode(&self.index);
        Ok(layout::replace(
            &self.root,
            NEXT_SEGMENTS,
            SEGMENTS,
            &index,
        )?)
    }

    fn discard_older(&mut self) {
        if let Some(older) = self.older.take() {
            older.discard(self.root.join(&self.index.older));
        }
    }
}
