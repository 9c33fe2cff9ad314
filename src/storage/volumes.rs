//! The log's sled databases: the current volume, and the one before it while that has live entries.
//!
//! sled does not give back the room of removed records, so purged entries are never removed one by
//! one. A purge that reaches into the current volume starts a new one, and the old one goes as a
//! whole once a later purge has passed its end. The notes are in the current volume alone.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;

use serde::{Deserialize, Serialize};

use super::recovery::{Note, read_note};
use super::shelf::{Row, Shelf};
use super::{Fault, Position, directory, seal};

/// The folder of the first volume.
pub const FIRST: &str = "log";
const PREFIX: &str = "log-";
/// Holds the [`Index`]. With none, the first volume is the only one.
const INDEX: &str = "volumes";
const NEXT_INDEX: &str = "volumes.replacing";

/// A smaller volume is not worth the syncs that a new one takes.
const SMALL_BYTES: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
struct Index {
    current: String,
    /// Entries below this index are in `older`. Any later ones there mean nothing.
    starts_at: u64,
    older: String,
}

pub fn is_own(root: &Path, name: &str) -> bool {
    is_volume(root, name) || [INDEX, NEXT_INDEX].contains(&name)
}

/// Strict, since an operator may well keep a folder of their own under such a name.
fn is_volume(root: &Path, name: &str) -> bool {
    let holds = |file| root.join(name).join(file).is_file();
    match name.strip_prefix(PREFIX) {
        Some(id) => id.len() == 16 && id.bytes().all(|byte| byte.is_ascii_hexdigit()),
        None => name == FIRST && (holds("conf") || holds("db")),
    }
}

pub struct Volumes {
    root: PathBuf,
    index: Index,
    current: Shelf,
    older: Option<Shelf>,
    /// The next volume is made beside the writer, which would otherwise wait for several syncs.
    next: Option<(String, JoinHandle<Result<Shelf, Fault>>)>,
}

impl Volumes {
    pub fn first(root: &Path, shelf: Shelf) -> Volumes {
        Volumes {
            root: root.to_owned(),
            index: Index {
                current: FIRST.to_owned(),
                starts_at: 0,
                older: String::new(),
            },
            current: shelf,
            older: None,
            next: None,
        }
    }

    pub fn open(root: &Path) -> Result<Volumes, Fault> {
        let index: Index = match fs::read(root.join(INDEX)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Ok(Volumes::first(root, Shelf::open(&root.join(FIRST))?));
            }
            sealed => seal::decode(&sealed?, &format_args!("the file `{INDEX}`"))?,
        };
        let current = Shelf::open(&root.join(&index.current))?;
        let purged = read_note(&current, Note::Purged)?;
        let older = (Position::index_after(purged) < index.starts_at)
            .then(|| Shelf::open(&root.join(&index.older)))
            .transpose()?;
        Ok(Volumes {
            index,
            older,
            ..Volumes::first(root, current)
        })
    }

    /// Whether `name` is a volume that a crash left unfinished, or not yet removed.
    pub fn is_left_over(&self, name: &str) -> bool {
        let is_used =
            name == self.index.current || self.older.is_some() && name == self.index.older;
        is_volume(&self.root, name) && !is_used
    }

    /// The only volume that is written to. If the older one could lose changes to damage, the
    /// entries that they replaced would pass for the true ones.
    pub fn current(&self) -> &Shelf {
        &self.current
    }

    /// The volume that an entry is in.
    pub fn holding(&self, index: u64) -> &Shelf {
        let older = self.older.as_ref().filter(|_| index < self.index.starts_at);
        older.unwrap_or(&self.current)
    }

    /// Gives up the older volume's entries from `index` on, once the current one has durably lost
    /// its own.
    pub fn end_older_at(&mut self, index: u64) -> Result<(), Fault> {
        if index < self.index.starts_at {
            self.index.starts_at = index;
            directory::replace(&self.root, NEXT_INDEX, INDEX, &self.index)?;
        }
        Ok(())
    }

    /// Frees what it can, once the note of a purge up to `purged` is synced.
    pub fn purged(&mut self, purged: Position) -> Result<(), Fault> {
        if purged.index + 1 < self.index.starts_at {
            return Ok(());
        }
        self.discard_older();
        if self.next.is_none() && self.current.bytes()? >= SMALL_BYTES {
            let name = format!("{PREFIX}{:016x}", rand::random::<u64>());
            let path = self.root.join(&name);
            let making = std::thread::Builder::new().spawn(move || Shelf::create(&path))?;
            self.next = Some((name, making));
        }
        Ok(())
    }

    /// Goes on in the next volume if one is ready, or will be and `waits`. All must be synced.
    pub fn turn(&mut self, last: Option<Position>, waits: bool) -> Result<(), Fault> {
        let Some((name, making)) = self.next.take_if(|next| waits || next.1.is_finished()) else {
            return Ok(());
        };
        let next = making
            .join()
            .expect("sled does not panic on a new folder")?;
        for note in Note::ALL.map(|note| note as u64) {
            let sealed = self.current.get(Row::Notes, note)?;
            next.put(Row::Notes, note, &sealed, |_| Ok(()))?;
        }
        next.sync()?;
        let index = Index {
            current: name,
            starts_at: Position::index_after(last),
            older: self.index.current.clone(),
        };
        directory::replace(&self.root, NEXT_INDEX, INDEX, &index)?;
        self.index = index;
        self.older = Some(std::mem::replace(&mut self.current, next));
        if read_note(&self.current, Note::Purged)? == last {
            self.discard_older();
        }
        Ok(())
    }

    fn discard_older(&mut self) {
        if let Some(older) = self.older.take() {
            older.discard(self.root.join(&self.index.older));
        }
    }
}
