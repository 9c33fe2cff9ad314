//! Taking a data directory, and the identity that it gives a node.
//!
//! A directory is new only if it holds nothing, or a creation that never finished. The identity is
//! written first under another name and renamed last, so that a crash in between cannot be mistaken
//! for a directory whose identity was deleted.

use std::collections::BTreeMap;
use std::fs::TryLockError;
use std::io;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::layout::{self, CREATING, IDENTITY, NEXT_IDENTITY, RECOVERING, RESTORED, RESTORING};
use super::{Error, Fault, NodeId, envelope};
use crate::env::disk::{File, disk};
use crate::env::random;
use crate::ledger::Format;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub node: NodeId,
    pub name: String,
    /// `None` until the cluster has formed.
    pub cluster: Option<Cluster>,
    pub state: MemberState,
    /// How many committed entries each peer had stored, when one of them last went away.
    pub kept_by_peers: BTreeMap<NodeId, u64>,
}

/// It only ever rises. The order is the format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum MemberState {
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
            node: random::draw(),
            name,
            cluster: None,
            state: MemberState::New,
            kept_by_peers: BTreeMap::new(),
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
    lock: Box<dyn File>,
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
        let is_missing = |path: &&Path| !disk().exists(path).unwrap_or(false);
        let missing = path.ancestors().take_while(is_missing).count();
        disk().create_folder(&path)?;
        for parent in path.ancestors().skip(1).take(missing) {
            disk().sync(parent)?;
        }
        let lock = disk().open(&path)?;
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
        let mut names = disk().list(&self.path)?;
        if names.iter().any(|name| name == IDENTITY) {
            let sealed = disk().read(&self.path.join(IDENTITY))?;
            let what = format!("the file `{IDENTITY}`");
            *self.format.lock() = envelope::open(&sealed, &what)?.0;
            return envelope::decode(&sealed, &what).map(Some);
        }
        if names
            .iter()
            .any(|name| name == CREATING || name == RESTORED)
        {
            return Ok(None);
        }
        if names.iter().any(|name| layout::is_own(&self.path, name)) {
            return Err(Fault::Damaged(format!("the file `{IDENTITY}` is missing")));
        }
        // A fresh volume and a file manager leave these.
        names.retain(|name| !name.starts_with('.') && name != "lost+found");
        match names.into_iter().min() {
            Some(name) => Err(Fault::Foreign(name)),
            None => Ok(None),
        }
    }

    pub fn is_restored(&self) -> bool {
        disk().exists(&self.path.join(RESTORED)).unwrap_or(false)
    }

    pub fn is_half_restored(&self) -> bool {
        disk().exists(&self.path.join(RESTORING)).unwrap_or(false)
    }

    /// Returns the folder that the old files went to, if `quorate recover` was under way.
    pub(super) fn finish_recovery(&self) -> io::Result<Option<PathBuf>> {
        let root = &self.path;
        if !disk().exists(&root.join(RECOVERING))? {
            return Ok(None);
        }
        let aside = root.join(format!(".before-recover-{:08x}", random::draw::<u32>()));
        disk().create_folder(&aside)?;
        for name in disk().list(root)? {
            if layout::is_own(root, &name) {
                disk().rename(&root.join(&name), &aside.join(name))?;
            }
        }
        disk().sync(&aside)?;
        self.sync()?;
        layout::rename(root, RECOVERING, RESTORED).map(|()| Some(aside))
    }

    /// Makes a new directory into that of `identity`, once `fill` has put the rest into it.
    pub(super) fn create<T>(
        &self,
        identity: &Identity,
        fill: impl FnOnce() -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        layout::write(&self.path.join(CREATING), &envelope::encode(identity))?;
        self.sync()?;
        let filled = fill()?;
        layout::rename(&self.path, CREATING, IDENTITY)?;
        disk().sync(&self.path.join(".."))?;
        Ok(filled)
    }

    /// Replaces the identity, durably and in one step.
    pub fn rewrite(&self, identity: &Identity) -> Result<(), Error> {
        let format = self.format.lock();
        let replaced = self.replace_identity(&envelope::encode_as(*format, identity));
        replaced.map_err(|fault| fault.at(&self.path))
    }

    /// From now on a build that does not know `format` refuses the directory, before it has opened
    /// anything in it. It must be called before anything of that format is stored.
    pub fn raise_format(&self, format: Format) -> Result<(), Error> {
        let mut stored = self.format.lock();
        let raise = || {
            let sealed = disk().read(&self.path.join(IDENTITY))?;
            let identity = envelope::unwrap(&sealed, &format_args!("the file `{IDENTITY}`"))?;
            self.replace_identity(&envelope::wrap_as(format, identity))
        };
        if *stored < format {
            raise().map_err(|fault| fault.at(&self.path))?;
            *stored = format;
        }
        Ok(())
    }

    fn replace_identity(&self, sealed: &[u8]) -> Result<(), Fault> {
        Ok(layout::replace(
            &self.path,
            NEXT_IDENTITY,
            IDENTITY,
            sealed,
        )?)
    }

    /// Makes durable a rename that a killed process left unsynced.
    pub(super) fn sync(&self) -> io::Result<()> {
        self.lock.sync_all()
    }
}
