//! A node's folder, and through the shim its clock and its disk.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::protocol::{self, Word};

pub struct Machine {
    pub home: PathBuf,
    control: File,
}

impl Machine {
    pub fn create(home: PathBuf) -> io::Result<Machine> {
        fs::create_dir_all(home.join(protocol::JOURNALS))?;
        let control = File::create_new(home.join(protocol::CONTROL))?;
        // Written, not only sized, so that later changes need no new space.
        control.write_all_at(&[0; protocol::CONTROL_BYTES], 0)?;
        Ok(Machine { home, control })
    }

    pub fn data(&self) -> PathBuf {
        self.home.join(protocol::DATA)
    }

    pub fn log(&self) -> PathBuf {
        self.home.with_extension("log")
    }

    pub fn set(&self, word: Word, value: i64) {
        let written = (self.control).write_all_at(&value.to_ne_bytes(), 8 * word as u64);
        written.expect("the control file can be changed in place");
    }

    pub fn get(&self, word: Word) -> i64 {
        let mut bytes = [0; 8];
        let read = self.control.read_exact_at(&mut bytes, 8 * word as u64);
        read.expect("the control file can be read");
        i64::from_ne_bytes(bytes)
    }

    /// Undoes the unsynced writes of a dead node. `kept` is given their number in each file, and
    /// says how many of the oldest reached the disk anyway. Returns how many were lost.
    pub fn lose_unsynced(&self, mut kept: impl FnMut(usize) -> usize) -> io::Result<usize> {
        let journals = self.home.join(protocol::JOURNALS);
        let mut lost = 0;
        for path in files(&self.data())? {
            let journal = journals.join(protocol::journal_name(&path.metadata()?));
            if !journal.try_exists()? {
                continue;
            }
            let journal = fs::read(journal)?;
            let records = records(&journal);
            let file = File::options().write(true).open(path)?;
            for (length, offset, bytes) in records[kept(records.len())..].iter().rev() {
                file.write_all_at(bytes, *offset)?;
                file.set_len(*length)?;
                lost += 1;
            }
        }
        fs::remove_dir_all(&journals)?;
        fs::create_dir(&journals)?;
        Ok(lost)
    }

    /// Makes every write so far count as synced. The node may be running.
    pub fn forget_unsynced(&self) -> io::Result<()> {
        for journal in fs::read_dir(self.home.join(protocol::JOURNALS))? {
            // A sync may have removed it meanwhile.
            fs::remove_file(journal?.path()).ok();
        }
        Ok(())
    }

    /// Copies a dead node's data aside, as if all of it had been synced.
    pub fn back_up(&self) -> io::Result<()> {
        self.lose_unsynced(|all| all)?;
        let backup = self.home.join("backup");
        if backup.try_exists()? {
            fs::remove_dir_all(&backup)?;
        }
        for path in files(&self.data())? {
            let copy = backup.join(path.strip_prefix(self.data()).expect("it was found there"));
            fs::create_dir_all(copy.parent().expect("it is in the backup"))?;
            fs::copy(path, copy)?;
        }
        Ok(())
    }

    /// Takes all its data from a dead node.
    pub fn wipe(&self) -> io::Result<()> {
        self.forget_unsynced()?;
        fs::remove_dir_all(self.data())
    }

    /// Safe only if the node has promised nothing to anyone since [`Machine::back_up`].
    pub fn restore(&self) -> io::Result<()> {
        self.lose_unsynced(|all| all)?;
        fs::remove_dir_all(self.data())?;
        fs::rename(self.home.join("backup"), self.data())
    }
}

/// A record that a kill cut short stands for a write that was never made.
fn records(mut journal: &[u8]) -> Vec<(u64, u64, &[u8])> {
    let mut records = Vec::new();
    while let Some((head, rest)) = journal.split_first_chunk::<24>() {
        let [length, offset, count] =
            [0, 1, 2].map(|at| u64::from_ne_bytes(head.as_chunks().0[at]));
        let Some((bytes, rest)) = rest.split_at_checked(count as usize) else {
            break;
        };
        records.push((length, offset, bytes));
        journal = rest;
    }
    records
}

/// Every file under a folder, in the order of their paths.
pub fn files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        match entry.file_type()?.is_dir() {
            true => found.extend(files(&entry.path())?),
            false => found.push(entry.path()),
        }
    }
    found.sort();
    Ok(found)
}
