//! Writing and reading the segments' files, and which of their bytes this node has. All of it blocks
//! on the disk, except [`Journal::append`].

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::index::Index;
use crate::env::courtesy::{Throttle, make_way};
use crate::env::disk::disk;
use crate::env::landmark;
use crate::ledger::{AUDIT_BASE, Append, Block, Erased, Manifest, Segment};
use crate::storage::{Error, Fault, envelope, layout};

const CHARGES: &str = ".charges";
const CHANGES: &str = ".audit";
const INDEX: &str = ".index";
/// A segment's next contents, until they take its place.
const SCRUBBED: &str = "scrubbed";
/// Past this, whoever appends must write too.
const MAX_PENDING_BYTES: usize = 32 << 20;
/// Of what is sent to a peer or put in a backup. It is more than the largest block.
const PIECE_BYTES: u64 = 1 << 20;

pub struct Journal {
    root: PathBuf,
    /// What has yet to be written, and its size.
    pending: Mutex<(Vec<Append>, usize)>,
    pub has_pending: Notify,
    /// Held from taking what is pending until it is written.
    writing: Mutex<()>,
    /// So that no sync returns while another has yet to finish what it took on.
    syncing: Mutex<()>,
    files: Mutex<Files>,
    /// Those that may be held, oldest first. The last is the one to hand out.
    pins: Mutex<Vec<Pin>>,
}

/// While it lives, no segment is removed that the ledger had when it was taken.
/// It holds the numbers of the last charge and the last change that had been dropped by then.
#[derive(Clone, Default)]
pub struct Pin(Arc<[u64; 2]>);

#[derive(Default)]
struct Files {
    /// By segment, the stretches that are known to be sound, in order and apart.
    held: BTreeMap<u64, Vec<Range<u64>>>,
    /// Those that have their index on disk. They are whole and synced.
    sealed: BTreeSet<u64>,
    unsynced: BTreeSet<u64>,
    /// Of the others, as far as a reader has needed them.
    indexes: BTreeMap<u64, Arc<Index>>,
    /// By segment, the last erasure that it is known to have no line of, as the index of its log entry.
    scrubbed: BTreeMap<u64, u64>,
}

impl Files {
    fn forget(&mut self, segment: u64) {
        self.sealed.remove(&segment);
        self.held.remove(&segment);
        self.indexes.remove(&segment);
        self.unsynced.remove(&segment);
        self.scrubbed.remove(&segment);
    }
}

fn hold(held: &mut Vec<Range<u64>>, new: Range<u64>) {
    let touching = held.partition_point(|it| it.end < new.start)
        ..held.partition_point(|it| it.start <= new.end);
    let joined =
        (held[touching.clone()].iter()).fold(new, |a, b| a.start.min(b.start)..a.end.max(b.end));
    held.splice(touching, [joined]);
}

/// With zeros for all that is in no sound block, since what is left of a torn one may name anybody.
fn sound_part(bytes: &[u8]) -> Vec<u8> {
    let mut sound = vec![0; bytes.len()];
    Block::find(bytes).for_each(|it| sound[it.clone()].copy_from_slice(&bytes[it]));
    sound
}

fn absent_as_empty<T: Default>(result: io::Result<T>) -> io::Result<T> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(T::default()),
        other => other,
    }
}

impl Journal {
    /// In the data directory `root`. It reads the segments that have no index.
    pub fn open(root: &Path) -> Result<Journal, Error> {
        let journal = Journal {
            root: root.to_owned(),
            pending: Mutex::default(),
            has_pending: Notify::new(),
            writing: Mutex::default(),
            syncing: Mutex::default(),
            files: Mutex::default(),
            pins: Mutex::new(vec![Pin::default()]),
        };
        journal.doing("read", || {
            let names = BTreeSet::from_iter(absent_as_empty(disk().list(&journal.folder()))?);
            if names.contains(SCRUBBED) {
                disk().remove_file(&journal.folder().join(SCRUBBED))?;
            }
            let stems = (names.iter())
                .filter_map(|name| name.strip_suffix(CHARGES).or(name.strip_suffix(CHANGES)));
            for stem in stems {
                match u64::from_str_radix(stem, 16) {
                    Ok(segment) if names.contains(&format!("{stem}{INDEX}")) => {
                        journal.files.lock().sealed.extend([segment])
                    }
                    Ok(segment) => journal.scan(segment)?,
                    Err(_) => {}
                }
            }
            Ok(())
        })?;
        Ok(journal)
    }

    fn folder(&self) -> PathBuf {
        self.root.join(layout::JOURNAL)
    }

    /// The audit trail's segments have `.audit` in the place of `.charges`.
    fn path(&self, segment: u64, suffix: &str) -> PathBuf {
        let is_audit = suffix == CHARGES && segment > AUDIT_BASE;
        let suffix = if is_audit { CHANGES } else { suffix };
        self.folder().join(format!("{segment:016x}{suffix}"))
    }

    fn doing<T>(&self, verb: &str, work: impl FnOnce() -> io::Result<T>) -> Result<T, Error> {
        work().map_err(|error| {
            let message = format!("its journal cannot be {verb} ({error}); no charge is lost");
            Fault::Io(io::Error::new(error.kind(), message)).at(&self.root)
        })
    }

    fn scan(&self, segment: u64) -> io::Result<()> {
        let (bytes, mut held) = (
            absent_as_empty(disk().read(&self.path(segment, CHARGES)))?,
            Vec::new(),
        );
        Block::find(&bytes).for_each(|it| hold(&mut held, it.start as u64..it.end as u64));
        if held.iter().map(|it| it.end - it.start).sum::<u64>() < bytes.len() as u64 {
            landmark::reached(landmark::JOURNAL_TORN);
        }
        let mut files = self.files.lock();
        files.held.insert(segment, held);
        // A killed process may have left it only in the kernel's memory.
        files.unsynced.insert(segment);
        Ok(())
    }

    /// Takes what an entry has added. It is in no file until [`Journal::flush`].
    pub fn append(&self, appended: Vec<Append>) {
        for mut append in appended {
            let (list, bytes) = &mut *self.pending.lock();
            *bytes += append.bytes.len();
            let follows = |it: &&mut Append| {
                (it.segment, it.offset + it.bytes.len() as u64) == (append.segment, append.offset)
            };
            match list.last_mut().filter(follows) {
                Some(last) => last.bytes.append(&mut append.bytes),
                None => list.push(append),
            }
            self.has_pending.notify_one();
        }
    }

    pub fn is_behind(&self) -> bool {
        self.pending.lock().1 > MAX_PENDING_BYTES
    }

    /// If it fails, all stays pending: a reader's flush does not end the process.
    pub fn flush(&self) -> Result<(), Error> {
        let _writing = self.writing.lock();
        let (taken, size) = std::mem::take(&mut *self.pending.lock());
        let written = self.doing("written", || {
            (taken.iter()).try_for_each(|it| self.write(it.segment, it.offset, &it.bytes))
        });
        if written.is_err() {
            let (list, bytes) = &mut *self.pending.lock();
            list.splice(..0, taken);
            *bytes += size;
            self.has_pending.notify_one();
        }
        written
    }

    /// The caller holds `writing`.
    fn write(&self, segment: u64, offset: u64, bytes: &[u8]) -> io::Result<()> {
        if self.files.lock().sealed.contains(&segment) {
            return Ok(());
        }
        let path = self.path(segment, CHARGES);
        let file = match disk().open_to_write(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                disk().create_folder(&self.folder())?;
                // A power cut may have left the index of a file that was being removed.
                absent_as_empty(disk().remove_file(&self.path(segment, INDEX)))?;
                disk().sync(&self.folder())?;
                disk().create(&path, 0o600)?
            }
            opened => opened?,
        };
        file.write_at(bytes, offset)?;
        let mut files = self.files.lock();
        hold(
            files.held.entry(segment).or_default(),
            offset..offset + bytes.len() as u64,
        );
        files.unsynced.insert(segment);
        Ok(())
    }

    /// Writes the sound blocks of what a peer or a backup has brought, and says whether there were any.
    pub fn fill(&self, piece: &Append) -> Result<bool, Error> {
        let (_writing, mut sound) = (self.writing.lock(), Vec::new());
        Block::find(&piece.bytes).for_each(|it| hold(&mut sound, it.start as u64..it.end as u64));
        let write = |it: &Range<u64>| {
            self.write(
                piece.segment,
                piece.offset + it.start,
                &piece.bytes[it.start as usize..it.end as usize],
            )
        };
        // The peer may not have scrubbed its own yet.
        self.files.lock().scrubbed.remove(&piece.segment);
        self.doing("written", || sound.iter().try_for_each(write))?;
        Ok(!sound.is_empty())
    }

    /// Makes all that was appended durable.
    pub fn sync(&self) -> Result<(), Error> {
        let _syncing = self.syncing.lock();
        self.flush()?;
        let unsynced = std::mem::take(&mut self.files.lock().unsynced);
        self.doing("written", || {
            for segment in &unsynced {
                absent_as_empty(disk().sync(&self.path(*segment, CHARGES)))?;
            }
            if !unsynced.is_empty() {
                disk().sync(&self.folder())?;
                disk().sync(&self.root)?;
            }
            Ok(())
        })
    }

    /// The stretches of a segment that this node lacks, as of the last [`Journal::flush`].
    pub fn holes(&self, segment: &Segment) -> Vec<Range<u64>> {
        let files = self.files.lock();
        if files.sealed.contains(&segment.first) {
            return Vec::new();
        }
        let held = files
            .held
            .get(&segment.first)
            .map_or(&[][..], Vec::as_slice);
        let starts = [0].into_iter().chain(held.iter().map(|it| it.end));
        let ends = held.iter().map(|it| it.start).chain([u64::MAX]);
        let holes = starts
            .zip(ends)
            .map(|(start, end)| start..end.min(segment.bytes));
        holes.filter(|it| !it.is_empty()).collect()
    }

    /// What the file has there, sound or not.
    pub(super) fn read(&self, segment: u64, range: Range<u64>) -> Result<Vec<u8>, Error> {
        let read = || {
            let mut bytes = vec![0; (range.end - range.start) as usize];
            let length = disk()
                .open(&self.path(segment, CHARGES))?
                .read_at(&mut bytes, range.start)?;
            bytes.truncate(length);
            Ok(bytes)
        };
        self.doing("read", || absent_as_empty(read()))
    }

    /// The next whole blocks that this node has of a stretch, for a peer or a backup.
    pub fn piece(&self, segment: u64, mut range: Range<u64>) -> Result<Option<Append>, Error> {
        while !range.is_empty() {
            let bytes = self.read(
                segment,
                range.start..range.end.min(range.start + PIECE_BYTES),
            )?;
            let mut blocks = Block::find(&bytes).inspect(|_| make_way());
            if let Some(mut run) = blocks.next() {
                while let Some(next) = blocks.next().filter(|it| it.start == run.end) {
                    run.end = next.end;
                }
                let offset = range.start + run.start as u64;
                return Ok(Some(Append {
                    segment,
                    offset,
                    bytes: bytes[run].to_vec(),
                }));
            }
            if (bytes.len() as u64) < PIECE_BYTES {
                break;
            }
            // A block may begin in the second half, and end beyond it.
            range.start += PIECE_BYTES / 2;
        }
        Ok(None)
    }

    /// For a segment that is not what it was taken for. It is looked at anew, so that its holes are known.
    pub fn distrust(&self, segment: u64) -> Result<(), Error> {
        landmark::reached(landmark::JOURNAL_DISTRUSTED);
        let _writing = self.writing.lock();
        tracing::warn!(
            "{} is damaged; it will be mended from the other nodes",
            self.path(segment, CHARGES).display()
        );
        self.doing("read", || {
            absent_as_empty(disk().remove_file(&self.path(segment, INDEX)))?;
            self.scan(segment)
        })?;
        let mut files = self.files.lock();
        files.sealed.remove(&segment);
        files.indexes.remove(&segment);
        Ok(())
    }

    /// Of a segment with no holes. `None` if it turns out to have some.
    pub(super) fn index(
        &self,
        segment: &Segment,
        rest: impl FnMut(),
    ) -> Result<Option<Arc<Index>>, Error> {
        let (is_sealed, known) = {
            let files = self.files.lock();
            (
                files.sealed.contains(&segment.first),
                files.indexes.get(&segment.first).cloned(),
            )
        };
        if is_sealed {
            let stored = self.doing("read", || {
                absent_as_empty(disk().read(&self.path(segment.first, INDEX)))
            })?;
            let index = envelope::decode::<Index>(&stored, &"an index").ok();
            return Ok(index.filter(|it| it.bytes >= segment.bytes).map(Arc::new));
        }
        let mut index = known.unwrap_or_default();
        if index.bytes < segment.bytes {
            let bytes = self.read(segment.first, index.bytes..segment.bytes)?;
            Arc::make_mut(&mut index).extend(segment.first, &bytes, rest);
            self.files
                .lock()
                .indexes
                .insert(segment.first, index.clone());
        }
        Ok(Some(index).filter(|it| it.bytes >= segment.bytes))
    }

    pub fn is_sealed(&self, segment: &Segment) -> bool {
        self.files.lock().sealed.contains(&segment.first)
    }

    /// Stores the index of a segment that has no holes, and will grow no more.
    pub fn seal(&self, segment: &Segment) -> Result<(), Error> {
        let mut throttle = Throttle::start();
        let Some(index) = self.index(segment, || throttle.step())? else {
            return self.distrust(segment.first);
        };
        self.doing("written", || {
            disk().sync(&self.path(segment.first, CHARGES))?;
            disk().sync(&self.folder())?;
            disk().sync(&self.root)?;
            // If a power cut tears it, it is made anew.
            let file = disk().create(&self.path(segment.first, INDEX), 0o600)?;
            file.write_at(&envelope::encode(&*index), 0)
        })?;
        let mut files = self.files.lock();
        files.sealed.insert(segment.first);
        files.held.remove(&segment.first);
        files.indexes.remove(&segment.first);
        files.unsynced.remove(&segment.first);
        Ok(())
    }

    pub fn pin(&self) -> Pin {
        self.pins.lock().last().cloned().unwrap_or_default()
    }

    /// Removes the segments of the charges and the changes up to these numbers, as far as none is pinned.
    pub fn prune(&self, dropped: [u64; 2]) -> Result<(), Error> {
        let pinned = {
            let mut pins = self.pins.lock();
            pins.retain(|it| Arc::strong_count(&it.0) > 1);
            pins.push(Pin(Arc::new(dropped)));
            *pins[0].0
        };
        let is_dropped = |segment: u64| {
            let run = usize::from(segment > AUDIT_BASE);
            segment <= dropped[run].min(pinned[run])
        };
        let _writing = self.writing.lock();
        self.doing("written", || self.remove(is_dropped))
    }

    pub fn is_scrubbed(&self, segment: &Segment, erased_index: u64) -> bool {
        self.files.lock().scrubbed.get(&segment.first) >= Some(&erased_index)
    }

    /// Takes erased accounts' lines out of a segment's file. All up to `erased_index` must be flushed.
    ///
    /// The file is replaced whole: a power cut in the middle of a block would cost others' lines too.
    /// Every block keeps its place and its numbers, so the index still holds.
    pub fn scrub(&self, segment: u64, erased: &Erased, erased_index: u64) -> Result<(), Error> {
        let (path, mut throttle) = (self.path(segment, CHARGES), Throttle::start());
        {
            // First, so that a fill from now on has it scrubbed again.
            let _writing = self.writing.lock();
            self.files.lock().scrubbed.insert(segment, erased_index);
        }
        let scrubbed = self.doing("written", || {
            let bytes = absent_as_empty(disk().read(&path))?;
            let patches = erased.patches(segment, &bytes, || throttle.step());
            if patches.is_empty() && sound_part(&bytes) == bytes {
                return Ok(());
            }
            let _writing = self.writing.lock();
            let mut bytes = sound_part(&absent_as_empty(disk().read(&path))?);
            if bytes.is_empty() {
                return Ok(());
            }
            for (start, block) in patches {
                let place = bytes.get_mut(start..start + block.len());
                place.into_iter().for_each(|it| it.copy_from_slice(&block));
            }
            let draft = self.folder().join(SCRUBBED);
            let file = disk().create(&draft, 0o600)?;
            file.write_at(&bytes, 0)?;
            file.sync_all()?;
            disk().rename(&draft, &path)?;
            disk().sync(&self.folder())
        });
        if scrubbed.is_err() {
            self.files.lock().scrubbed.remove(&segment);
        }
        scrubbed
    }

    /// Removes all that the manifest has not come to. A follower may have applied more than its log has kept.
    pub fn cut_back(&self, manifest: &Manifest) -> Result<(), Error> {
        let _writing = self.writing.lock();
        self.doing("written", || {
            self.remove(|segment| manifest.owns(segment) && segment > manifest.charges)?;
            if let Some(&Segment { first, bytes, .. }) = manifest.segments.back() {
                absent_as_empty(disk().remove_file(&self.path(first, INDEX)))?;
                let path = self.path(first, CHARGES);
                let length = absent_as_empty(disk().read(&path))?.len();
                let blank = vec![0; length.saturating_sub(bytes as usize)];
                if !blank.is_empty() {
                    disk().open_to_write(&path)?.write_at(&blank, bytes)?;
                }
                self.files.lock().forget(first);
                self.scan(first)?;
            }
            absent_as_empty(disk().sync(&self.folder()))
        })
    }

    /// The caller holds `writing`.
    fn remove(&self, is_picked: impl Fn(u64) -> bool) -> io::Result<()> {
        let picked = {
            let files = self.files.lock();
            let all = files.sealed.iter().chain(files.held.keys()).copied();
            BTreeSet::from_iter(all.filter(|it| is_picked(*it)))
        };
        for segment in picked {
            self.files.lock().forget(segment);
            for suffix in [INDEX, CHARGES] {
                absent_as_empty(disk().remove_file(&self.path(segment, suffix)))?;
            }
        }
        Ok(())
    }
}
