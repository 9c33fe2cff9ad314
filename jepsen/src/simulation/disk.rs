//! A disk in memory that keeps exactly what it has promised, and of the rest whatever chance wills.
//!
//! After a power cut, each sector of a write that was not synced is there or not, whatever became of
//! the others. So is each creation, rename and removal in a folder that was not synced. A database
//! keeps some prefix of its writes since its last sync, as sled does, and even a kill may cut that.

use std::collections::BTreeMap;
use std::fs::TryLockError;
use std::io::{self, ErrorKind};
use std::ops::{Bound, Range};
use std::path::{Component, Path};
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;
use quorate::internals::world::{self, DATABASE_FILES, DatabaseError};

const SECTOR_BYTES: usize = 512;
/// sled's file starts this large, and takes several times the bytes that are written to it.
const DATABASE_BYTES: u64 = 512 << 10;
const DATABASE_GROWTH: u64 = 6;

/// Is asked before each change, and may fail it.
pub type Gate = Arc<dyn Fn(&str) -> io::Result<()> + Send + Sync>;

type Inode = Arc<Mutex<Content>>;
type Names = BTreeMap<String, Inode>;

/// What a folder or a file holds now, what it held at its last sync, and the changes between.
enum Content {
    Folder {
        names: Names,
        synced: Names,
        /// Each is all or nothing.
        changes: Vec<Vec<(String, Option<Inode>)>>,
    },
    File {
        bytes: Vec<u8>,
        synced: Vec<u8>,
        changes: Vec<Write>,
    },
    Database {
        map: BTreeMap<Vec<u8>, Vec<u8>>,
        /// What each write since the last sync replaced.
        undo: Vec<(Vec<u8>, Option<Vec<u8>>)>,
        written: u64,
    },
}

enum Write {
    Truncate,
    Sector(usize, Vec<u8>),
}

impl Write {
    fn apply(&self, bytes: &mut Vec<u8>) {
        match self {
            Write::Truncate => bytes.clear(),
            Write::Sector(offset, data) => {
                let end = offset + data.len();
                bytes.resize(bytes.len().max(end), 0);
                bytes[*offset..end].copy_from_slice(data);
            }
        }
    }
}

fn set<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) -> Option<V> {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    }
}

impl Content {
    fn folder() -> Inode {
        let (names, synced, changes) = Default::default();
        Arc::new(Mutex::new(Content::Folder {
            names,
            synced,
            changes,
        }))
    }

    fn file() -> Inode {
        let (bytes, synced, changes) = Default::default();
        Arc::new(Mutex::new(Content::File {
            bytes,
            synced,
            changes,
        }))
    }

    fn database() -> Inode {
        let (map, undo, written) = Default::default();
        Arc::new(Mutex::new(Content::Database { map, undo, written }))
    }

    fn names(&self) -> io::Result<&Names> {
        match self {
            Content::Folder { names, .. } => Ok(names),
            _ => Err(ErrorKind::NotADirectory.into()),
        }
    }

    fn link(&mut self, change: Vec<(String, Option<Inode>)>) {
        if let Content::Folder { names, changes, .. } = self {
            for (name, inode) in change.clone() {
                set(names, name, inode);
            }
            changes.push(change);
        }
    }

    fn write(&mut self, write: Write) {
        if let Content::File { bytes, changes, .. } = self {
            write.apply(bytes);
            changes.push(write);
        }
    }

    fn put(&mut self, key: Vec<u8>, value: Option<Vec<u8>>) {
        if let Content::Database { map, undo, written } = self {
            *written += (key.len() + value.as_ref().map_or(0, Vec::len)) as u64;
            undo.push((key.clone(), set(map, key, value)));
        }
    }

    fn sync(&mut self) {
        match self {
            Content::Folder {
                names,
                synced,
                changes,
            } => (*synced, *changes) = (names.clone(), Vec::new()),
            Content::File {
                bytes,
                synced,
                changes,
            } => (*synced, *changes) = (bytes.clone(), Vec::new()),
            Content::Database { undo, .. } => undo.clear(),
        }
    }

    /// Loses changes here and below, and says how many.
    fn crash(&mut self, crash: Crash, rng: &mut Rng) -> usize {
        let mut lost = 0;
        let mut is_kept = |rng: &mut Rng| {
            let is_kept = crash == Crash::Torn && rng.bool();
            lost += usize::from(!is_kept);
            is_kept
        };
        match self {
            Content::Folder {
                names,
                synced,
                changes,
            } => {
                if crash != Crash::Kill {
                    for (name, inode) in changes.drain(..).filter(|_| is_kept(rng)).flatten() {
                        set(synced, name, inode);
                    }
                    *names = synced.clone();
                }
                let below = names.values().map(|it| it.lock().crash(crash, rng));
                lost + below.sum::<usize>()
            }
            Content::File { .. } if crash == Crash::Kill => 0,
            Content::File {
                bytes,
                synced,
                changes,
            } => {
                let kept = changes.drain(..).filter(|_| is_kept(rng));
                kept.for_each(|write| write.apply(synced));
                *bytes = synced.clone();
                lost
            }
            Content::Database { map, undo, .. } => {
                let kept = if crash == Crash::Total {
                    0
                } else {
                    rng.usize(..=undo.len())
                };
                let undone = undo.split_off(kept);
                if crash != Crash::Kill {
                    undo.clear();
                }
                let undone = undone.into_iter().rev();
                undone.map(|(key, old)| set(map, key, old)).count()
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Crash {
    /// Only the process ends.
    Kill,
    /// A power cut, which some of what was not synced survives.
    Torn,
    /// One which none of it does.
    Total,
}

pub struct Disk {
    root: Inode,
    gate: Gate,
}

impl Disk {
    pub fn new(gate: Gate) -> Disk {
        let root = Content::folder();
        Disk { root, gate }
    }

    /// Returns how many changes were lost.
    pub fn crash(&self, crash: Crash, rng: &mut Rng) -> usize {
        self.root.lock().crash(crash, rng)
    }

    pub fn wipe(&self) {
        let (names, synced, changes) = Default::default();
        *self.root.lock() = Content::Folder {
            names,
            synced,
            changes,
        };
    }

    fn find(&self, path: &Path) -> io::Result<Inode> {
        let mut way = vec![self.root.clone()];
        for component in path.components() {
            match component {
                Component::Normal(name) => {
                    let folder = way[way.len() - 1].clone();
                    let found = folder
                        .lock()
                        .names()?
                        .get(&*name.to_string_lossy())
                        .cloned();
                    way.push(found.ok_or(ErrorKind::NotFound)?);
                }
                Component::ParentDir => way.truncate((way.len() - 1).max(1)),
                _ => {}
            }
        }
        Ok(way.swap_remove(way.len() - 1))
    }

    /// The folder that `path` is in, and its name there.
    fn place(&self, path: &Path) -> io::Result<(Inode, String)> {
        let (parent, name) = path
            .parent()
            .zip(path.file_name())
            .ok_or(ErrorKind::InvalidInput)?;
        Ok((self.find(parent)?, name.to_string_lossy().into_owned()))
    }

    fn link(&self, path: &Path, inode: Option<Inode>) -> io::Result<()> {
        let (folder, name) = self.place(path)?;
        (self.gate)("link")?;
        folder.lock().link(vec![(name, inode)]);
        Ok(())
    }

    fn find_or(&self, path: &Path, new: fn() -> Inode) -> io::Result<Opened> {
        if self.find(path).is_err() {
            self.link(path, Some(new()))?;
        }
        self.opened(path)
    }

    fn opened(&self, path: &Path) -> io::Result<Opened> {
        Ok(Opened {
            inode: self.find(path)?,
            gate: self.gate.clone(),
            read_to: 0,
        })
    }
}

impl world::Disk for Disk {
    fn exists(&self, path: &Path) -> io::Result<bool> {
        Ok(self.find(path).is_ok())
    }

    fn is_file(&self, path: &Path) -> bool {
        self.find(path).is_ok_and(|it| it.lock().names().is_err())
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        Ok(self.find(folder)?.lock().names()?.keys().cloned().collect())
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        io::Read::read_to_end(&mut self.opened(path)?, &mut bytes).map(|_| bytes)
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        path.parent()
            .map_or(Ok(()), |parent| self.create_folder(parent))?;
        self.find_or(path, Content::folder).map(drop)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let inode = Some(self.find(from)?);
        if from.parent() != to.parent() {
            return self.link(to, inode).and_then(|()| self.link(from, None));
        }
        let ((folder, old), (_, new)) = (self.place(from)?, self.place(to)?);
        (self.gate)("rename")?;
        folder.lock().link(vec![(old, None), (new, inode)]);
        Ok(())
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.find(path)?;
        self.link(path, None)
    }

    fn remove_folder(&self, path: &Path) -> io::Result<()> {
        for name in self.list(path)? {
            self.link(&path.join(name), None)?;
        }
        self.link(path, None)
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn world::File>> {
        Ok(Box::new(self.opened(path)?))
    }

    fn open_to_write(&self, path: &Path) -> io::Result<Box<dyn world::File>> {
        self.open(path)
    }

    fn create(&self, path: &Path, _: u32) -> io::Result<Box<dyn world::File>> {
        let file = self.find_or(path, Content::file)?;
        file.change("truncate", |it| it.write(Write::Truncate))?;
        Ok(Box::new(file))
    }

    fn open_database(&self, path: &Path) -> Result<Box<dyn world::Database>, DatabaseError> {
        let [conf, db] = DATABASE_FILES.map(|name| path.join(name));
        self.create_folder(path)?;
        self.find_or(&conf, Content::file)?;
        let database = self.find_or(&db, Content::database)?;
        for synced in [&db, &conf, path, &path.join("..")] {
            self.sync(synced)?;
        }
        Ok(Box::new(database))
    }
}

struct Opened {
    inode: Inode,
    gate: Gate,
    read_to: usize,
}

impl Opened {
    fn change(&self, what: &str, change: impl FnOnce(&mut Content)) -> io::Result<()> {
        (self.gate)(what).map(|()| change(&mut self.inode.lock()))
    }
}

impl io::Read for Opened {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Content::File { bytes, .. } = &*self.inode.lock() else {
            return Err(ErrorKind::IsADirectory.into());
        };
        let length = bytes.get(self.read_to..).unwrap_or_default().read(buffer)?;
        self.read_to += length;
        Ok(length)
    }
}

impl world::File for Opened {
    /// A machine runs one process at a time.
    fn try_lock(&self) -> Result<(), TryLockError> {
        Ok(())
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let Content::File { bytes, .. } = &*self.inode.lock() else {
            return Err(ErrorKind::IsADirectory.into());
        };
        io::Read::read(
            &mut bytes.get(offset as usize..).unwrap_or_default(),
            buffer,
        )
    }

    fn write_at(&self, mut bytes: &[u8], offset: u64) -> io::Result<()> {
        let mut offset = offset as usize;
        while !bytes.is_empty() {
            let length = bytes.len().min(SECTOR_BYTES - offset % SECTOR_BYTES);
            let write = Write::Sector(offset, bytes[..length].to_vec());
            self.change("write", |it| it.write(write))?;
            (offset, bytes) = (offset + length, &bytes[length..]);
        }
        Ok(())
    }

    fn sync_all(&self) -> io::Result<()> {
        self.change("sync", Content::sync)
    }

    fn sync_data(&self) -> io::Result<()> {
        self.sync_all()
    }
}

impl world::Database for Opened {
    fn sync(&self) -> Result<(), DatabaseError> {
        Ok(self.change("sync", Content::sync)?)
    }

    fn insert(&self, key: &[u8], value: &[u8]) -> Result<(), DatabaseError> {
        Ok(self.change("insert", |it| it.put(key.to_vec(), Some(value.to_vec())))?)
    }

    fn read(&self, key: &[u8], bytes: &mut Vec<u8>) -> Result<(), DatabaseError> {
        if let Content::Database { map, .. } = &*self.inode.lock() {
            bytes.extend_from_slice(map.get(key).map_or(&[], Vec::as_slice));
        }
        Ok(())
    }

    fn remove_last(&self, keys: Range<&[u8]>) -> Result<bool, DatabaseError> {
        let keys = (Bound::Included(keys.start), Bound::Excluded(keys.end));
        let last = match &*self.inode.lock() {
            Content::Database { map, .. } => map
                .range::<[u8], _>(keys)
                .next_back()
                .map(|it| it.0.clone()),
            _ => None,
        };
        let removed = last.map(|key| self.change("remove", |it| it.put(key, None)));
        Ok(removed.transpose()?.is_some())
    }

    fn bytes(&self) -> io::Result<u64> {
        match &*self.inode.lock() {
            Content::Database { written, .. } => Ok(DATABASE_BYTES + written * DATABASE_GROWTH),
            _ => Err(ErrorKind::InvalidInput.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use world::Disk as _;

    use super::*;

    /// All that `look` finds after a torn power cut, over many seeds.
    fn survivors<T: Ord>(write: impl Fn(&Disk), look: impl Fn(&Disk) -> T) -> Vec<T> {
        let each = (0..200).map(|seed| {
            let disk = Disk::new(Arc::new(|_| Ok(())));
            write(&disk);
            disk.crash(Crash::Torn, &mut Rng::with_seed(seed));
            look(&disk)
        });
        Vec::from_iter(BTreeSet::from_iter(each))
    }

    fn path(text: &str) -> &Path {
        Path::new(text)
    }

    #[test]
    fn a_write_is_torn_and_reordered_by_sector_until_it_is_synced() {
        let write = |disk: &Disk| {
            let file = disk.create(path("/a"), 0).unwrap();
            file.write_at(&[1; 2 * SECTOR_BYTES], 0).unwrap();
            file.sync_all().and(disk.sync(path("/"))).unwrap();
            file.write_at(&[2; 2 * SECTOR_BYTES], 0).unwrap();
        };
        let ends = |disk: &Disk| {
            disk.read(path("/a"))
                .map(|it| (it[0], it[SECTOR_BYTES]))
                .unwrap()
        };
        assert_eq!(survivors(write, ends), [(1, 1), (1, 2), (2, 1), (2, 2)]);
    }

    #[test]
    fn a_creation_and_a_rename_may_be_lost_until_their_folder_is_synced() {
        let write = |disk: &Disk| {
            disk.create(path("/a"), 0).unwrap().sync_all().unwrap();
            disk.rename(path("/a"), path("/b")).unwrap();
        };
        let names = |disk: &Disk| disk.list(path("/")).unwrap().concat();
        assert_eq!(survivors(write, names), ["", "a", "b"]);
        let synced = |disk: &Disk| (write(disk), disk.sync(path("/")).unwrap()).1;
        assert_eq!(survivors(synced, names), ["b"]);
    }

    #[test]
    fn a_database_keeps_what_was_synced_and_a_prefix_of_the_rest() {
        let write = |disk: &Disk| {
            let database = disk.open_database(path("/d")).unwrap();
            database.insert(b"a", b"a").and(database.sync()).unwrap();
            database
                .insert(b"b", b"b")
                .and(database.insert(b"c", b"c"))
                .unwrap();
        };
        let values = |disk: &Disk| {
            let (database, mut bytes) = (disk.open_database(path("/d")).unwrap(), Vec::new());
            for key in [b"a", b"b", b"c"] {
                database.read(key, &mut bytes).unwrap();
            }
            String::from_utf8(bytes).unwrap()
        };
        assert_eq!(survivors(write, values), ["a", "ab", "abc"]);
    }
}
