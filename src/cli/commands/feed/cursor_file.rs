//! The file in which `quorate charges` or `quorate audit` keeps its place.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};

use crate::cli::file;

const MAX_BYTES: usize = 4096;

pub struct CursorFile {
    pub name: String,
    path: PathBuf,
    /// Beside it, since the file itself is replaced. Two readers would each print the same lines.
    _lock: File,
}

impl CursorFile {
    /// This also finds a folder that cannot be written, before anything is printed.
    pub fn lock(given: &Path) -> anyhow::Result<CursorFile> {
        let name = file::name(given);
        let is_file = (given.metadata()).map_or(!file::is_stdin(given), |it| it.is_file());
        ensure!(
            is_file,
            "{name} is no regular file, so it cannot keep a cursor"
        );
        // A rename would replace a link, and not what it leads to.
        let path = fs::canonicalize(given).or_else(|_| path::absolute(given))?;
        let lock = File::create(path.with_added_extension("lock"))
            .with_context(|| format!("cannot write in the folder of {name}"))?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => bail!("another command is using {name}"),
            Err(error) => return Err(anyhow!(error).context(format!("cannot lock {name}"))),
        }
        Ok(CursorFile {
            name,
            path,
            _lock: lock,
        })
    }

    /// `None` if it is missing or empty.
    pub fn read(&self) -> anyhow::Result<Option<String>> {
        if !fs::exists(&self.path)? {
            return Ok(None);
        }
        let text = file::read_text(&self.path, MAX_BYTES)?;
        let cursor = text.trim_start_matches('\u{feff}').trim();
        Ok((!cursor.is_empty()).then(|| cursor.to_owned()))
    }

    /// After a crash at any point, it holds the old cursor or the new one.
    pub fn write(&self, cursor: &str, lines: &str) -> anyhow::Result<()> {
        let replace = || -> io::Result<()> {
            let next = self.path.with_added_extension("next");
            let mut file = File::create(&next)?;
            writeln!(file, "{cursor}")?;
            file.sync_all()?;
            fs::rename(&next, &self.path)?;
            (self.path.parent()).map_or(Ok(()), |folder| File::open(folder)?.sync_all())
        };
        replace().with_context(|| {
            let name = &self.name;
            format!("the {lines} up to {cursor} were printed, but {name} cannot be written")
        })
    }
}
