//! Taking a data directory, and the identity that it gives a node.
//!
//! A directory is new only if it holds nothing, or a creation that never finished. The identity is
//! written first under another name and renamed last, so that a crash in between cannot be mistaken
//! for a directory whose identity was deleted.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::floor::{self, FloorFile};
use super::{
    Error, Fault, Member, NodeId, checkpoint, recovery, restore, seal, sync_path, volumes,
};
use crate::ledger::Format;

const IDENTITY: &str = "identity";
const CREATING: &str = "identity.creating";
const REPLACING: &str = "identity.replacing";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub node: NodeId,
    pub name: String,
    /// `None` until the cluster has formed.
    pub cluster: Option<Cluster>,
    pub standing: Standing,
    /// How many committed entries each peer had stored, when one of them last went away.
    pub marks: BTreeMap<NodeId, u64>,
}

/// It only ever rises. The order is the format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Standing {
    /// It is no founder, and has not seen a committed membership that names it.
    New,
    Member,
    /// A peer found that this directory lacks entries which the node had acknowledged.
    WentBack,
    Removed,
}

impl Identity {
    pub fn new(name: String) -> Identity {
        Identity {
            node: rand::random(),
            name,
            cluster: None,
            standing: Standing::New,
            marks: BTreeMap::new(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Cluster {
    pub id: u64,
    /// The nodes that formed it, by name.
    pub founders: BTreeMap<String, NodeId>,
    /// It took the place of another, whose nodes may still come calling.
    pub is_restored: bool,
}

/// A data directory that no other process can take while this value lives.
pub struct Directory {
    path: PathBuf,
    lock: File,
    /// On the identity, which every build reads first. Held while that is written.
    format: Mutex<Format>,
}

impl Directory {
    /// Locks the directory, making it if need be. A new one has no identity.
    pub fn claim(path: &Path) -> Result<(Directory, Option<Identity>), Error> {
        let claim = || {
            let directory = Directory::lock(path)?;
            directory.finish_recovery()?;
            let identity = directory.identity()?;
            Ok((directory, identity))
        };
        claim().map_err(|fault: Fault| fault.at(path))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn format(&self) -> Format {
        *self.format.lock()
    }

    fn lock(path: &Path) -> Result<Directory, Fault> {
        let path = std::path::absolute(path)?;
        let missing = path.ancestors().take_while(|path| !path.exists()).count();
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&path)?;
        for parent in path.ancestors().skip(1).take(missing) {
            sync_path(parent)?;
        }
        let lock = File::open(&path)?;
        match lock.try_lock() {
            Ok(()) => Ok(Directory {
                path,
                lock,
                format: Mutex::default(),
            }),
            Err(TryLockError::WouldBlock) => Err(Fault::Locked),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    fn identity(&self) -> Result<Option<Identity>, Fault> {
        let mut names = self.names()?;
        if names.iter().any(|name| name == IDENTITY) {
            let sealed = fs::read(self.path.join(IDENTITY))?;
            let what = format!("the file `{IDENTITY}`");
            *self.format.lock() = seal::open(&sealed, &what)?.0;
            return seal::decode(&sealed, &what).map(Some);
        }
        if names
            .iter()
            .any(|name| name == CREATING || name == restore::FILE)
        {
            return Ok(None);
        }
        let is_ours = |name: &String| {
            name == floor::FILE
                || name.starts_with(checkpoint::PREFIX)
                || volumes::is_own(&self.path, name)
        };
        if names.iter().any(is_ours) {
            return Err(Fault::Damaged(format!("the file `{IDENTITY}` is missing")));
        }
        // A fresh volume and a file manager leave these.
        names.retain(|name| !name.starts_with('.') && name != "lost+found");
        match names.into_iter().min() {
            Some(name) => Err(Fault::Foreign(name)),
            None => Ok(None),
        }
    }

    pub(super) fn names(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.path)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect()
    }

    /// The files and folders of the node.
    pub(super) fn own_names(&self) -> io::Result<Vec<String>> {
        let mut names = self.names()?;
        names.retain(|name| {
            name.starts_with(checkpoint::PREFIX)
                || volumes::is_own(&self.path, name)
                || [IDENTITY, floor::FILE].contains(&&**name)
        });
        Ok(names)
    }

    /// Makes a new directory into a node's, or a restored one into that of its `founder`. Returns
    /// the log and any checkpoint, which are open already.
    pub(super) fn create(
        &self,
        identity: &Identity,
        founder: Option<Member>,
    ) -> Result<(volumes::Volumes, Option<checkpoint::Checkpoint>), Fault> {
        write(&self.path.join(CREATING), &seal::encode(identity))?;
        self.lock.sync_all()?;
        FloorFile::create(&self.path, identity.node)?;
        let log = recovery::create_log(&self.path, identity.node)?;
        let plant = |founder| restore::plant(&self.path, &log, identity.node, founder);
        let checkpoint = founder.map(plant).transpose()?;
        rename(&self.path, CREATING, IDENTITY)?;
        sync_path(&self.path.join(".."))?;
        Ok((volumes::Volumes::first(&self.path, log), checkpoint))
    }

    /// Replaces the identity, durably and in one step.
    pub fn rewrite(&self, identity: &Identity) -> Result<(), Error> {
        let format = self.format.lock();
        let replaced = self.replace_identity(&seal::encode_as(*format, identity));
        replaced.map_err(|fault| fault.at(&self.path))
    }

    /// From now on a build that does not know `format` refuses the directory, before it has opened
    /// anything in it. It must be called before anything of that format is stored.
    pub fn raise_format(&self, format: Format) -> Result<(), Error> {
        let mut stored = self.format.lock();
        let raise = || {
            let sealed = fs::read(self.path.join(IDENTITY))?;
            let identity = seal::unwrap(&sealed, &format_args!("the file `{IDENTITY}`"))?;
            self.replace_identity(&seal::wrap_as(format, identity))
        };
        if *stored < format {
            raise().map_err(|fault| fault.at(&self.path))?;
            *stored = format;
        }
        Ok(())
    }

    fn replace_identity(&self, sealed: &[u8]) -> Result<(), Fault> {
        write(&self.path.join(REPLACING), sealed)?;
        Ok(rename(&self.path, REPLACING, IDENTITY)?)
    }

    /// Makes durable a rename that a killed process left unsynced.
    pub(super) fn sync(&self) -> io::Result<()> {
        self.lock.sync_all()
    }
}

/// Replaces the file `name` in `root` durably and in one step, by way of the file `draft`.
pub(super) fn replace(
    root: &Path,
    draft: &str,
    name: &str,
    value: &impl Serialize,
) -> io::Result<()> {
    write(&root.join(draft), &seal::encode(value))?;
    rename(root, draft, name)
}

fn write(path: &Path, sealed: &[u8]) -> io::Result<()> {
    let mut file = File::create(path)?;
    file.write_all(sealed)?;
    file.sync_all()
}

fn rename(root: &Path, from: &str, to: &str) -> io::Result<()> {
    fs::rename(root.join(from), root.join(to))?;
    sync_path(root)
}
