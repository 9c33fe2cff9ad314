//! Preloaded into a node, this gives it a wall clock and a disk that the suite controls.
//!
//! Every write to the data directory first saves what it overwrites, and only `fsync` or
//! `fdatasync` of that file discards the savings, so a power cut is a kill and an undo. Names in
//! directories are left alone, as are monotonic clocks. It is written for 64-bit Linux with glibc.

mod protocol;

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::fs::{self, File, Metadata};
use std::io::{IoSlice, Write};
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::time::Duration;

use protocol::Word;

const CLOCK_REALTIME: c_int = 0;
const ENOSPC: c_int = 28;
const SIGKILL: c_int = 9;
const SEEK_CUR: c_int = 1;
const PROT_READ_WRITE: c_int = 3;
const MAP_SHARED: c_int = 1;
const RTLD_NEXT: isize = -1;

unsafe extern "C" {
    fn dlsym(handle: isize, name: *const c_char) -> *mut c_void;
    fn mmap(at: usize, bytes: usize, access: c_int, flags: c_int, fd: c_int, from: i64) -> isize;
    safe fn lseek(fd: c_int, offset: i64, whence: c_int) -> i64;
    safe fn raise(signal: c_int) -> c_int;
    safe fn __errno_location() -> *mut c_int;
}

static HOME: LazyLock<PathBuf> = LazyLock::new(|| {
    let home = std::env::var_os(protocol::HOME_VARIABLE);
    home.expect("the suite names the node's folder").into()
});

static CONTROL: LazyLock<&[AtomicI64]> = LazyLock::new(|| {
    let path = HOME.join(protocol::CONTROL);
    let file = File::options().read(true).write(true).open(path);
    let file = file.expect("the suite made the control file");
    let bytes = protocol::CONTROL_BYTES;
    // SAFETY: the mapping is aligned, is as long as the file, and is never removed.
    unsafe {
        let words = mmap(0, bytes, PROT_READ_WRITE, MAP_SHARED, file.as_raw_fd(), 0);
        assert_ne!(words, -1, "the control file can be mapped");
        std::slice::from_raw_parts(words as *const AtomicI64, bytes / 8)
    }
});

/// A write and its journal record are one step, and so are a sync and the journal's removal.
static FILE_LOCKS: [Mutex<()>; 251] = [const { Mutex::new(()) }; 251];

/// The checkpoint folder that this process made last.
static NEW_CHECKPOINT: Mutex<Option<PathBuf>> = Mutex::new(None);

fn word(word: Word) -> &'static AtomicI64 {
    &CONTROL[word as usize]
}

struct DataFile {
    /// Opens the same file for reading, whatever it is called by now.
    link: PathBuf,
    journal: PathBuf,
    inode: u64,
}

impl DataFile {
    /// `None` for sockets, directories and whatever lies outside the data directory.
    fn touch(fd: c_int) -> Option<DataFile> {
        // SAFETY: the caller lends the descriptor for this call, and it is not closed here.
        let file = (fd >= 0).then(|| ManuallyDrop::new(unsafe { File::from_raw_fd(fd) }))?;
        let metadata = file.metadata().ok().filter(Metadata::is_file)?;
        let link = PathBuf::from(format!("/proc/self/fd/{fd}"));
        let path = fs::read_link(&link).ok()?;
        path.strip_prefix(HOME.join(protocol::DATA)).ok()?;
        burn_fuse(&path);
        let journals = HOME.join(protocol::JOURNALS);
        Some(DataFile {
            link,
            journal: journals.join(protocol::journal_name(&metadata)),
            inode: metadata.ino(),
        })
    }

    fn lock(&self) -> MutexGuard<'static, ()> {
        let lock = &FILE_LOCKS[self.inode as usize % FILE_LOCKS.len()];
        lock.lock().expect("a panic ends the process")
    }

    fn save(&self, offset: u64, count: u64) -> std::io::Result<()> {
        let file = File::open(&self.link)?;
        let length = file.metadata()?.len();
        let count = count.min(length.saturating_sub(offset));
        let mut record = [length, offset, count].map(u64::to_ne_bytes).concat();
        record.resize(24 + count as usize, 0);
        file.read_exact_at(&mut record[24..], offset)?;
        let journal = File::options()
            .create(true)
            .append(true)
            .open(&self.journal);
        journal?.write_all(&record)
    }
}

fn burn_fuse(path: &Path) {
    let folder = NEW_CHECKPOINT.lock().expect("a panic ends the process");
    let inside = folder.as_ref().is_some_and(|new| path.starts_with(new));
    if inside && word(Word::Fuse).load(SeqCst) > 0 && word(Word::Fuse).fetch_sub(1, SeqCst) == 1 {
        raise(SIGKILL);
    }
}

/// A call that changes up to `count` bytes, at `offset` or else at the file's position.
fn change(fd: c_int, offset: Option<i64>, count: usize, call: impl FnOnce() -> isize) -> isize {
    let Some(file) = DataFile::touch(fd) else {
        return call();
    };
    if word(Word::Full).load(SeqCst) != 0 {
        word(Word::DiskHits).fetch_add(1, SeqCst);
        // SAFETY: this is the calling thread's own errno.
        unsafe { *__errno_location() = ENOSPC };
        return -1;
    }
    let _lock = file.lock();
    let offset = offset.unwrap_or_else(|| lseek(fd, 0, SEEK_CUR));
    let saved = file.save(offset as u64, count as u64);
    saved.expect("the journal can be written");
    call()
}

fn sync(fd: c_int, call: impl FnOnce() -> c_int) -> c_int {
    let Some(file) = DataFile::touch(fd) else {
        return call();
    };
    while word(Word::Stalled).load(SeqCst) != 0 {
        word(Word::DiskHits).fetch_add(1, SeqCst);
        std::thread::sleep(Duration::from_millis(5));
    }
    let _lock = file.lock();
    let result = call();
    if result == 0 {
        // There is none if nothing was written since the last sync.
        fs::remove_file(&file.journal).ok();
    }
    result
}

/// Replaces functions of the C library. In each body, the name between the bars is the original.
macro_rules! replace {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty = |$real:ident| $body:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            type Real = unsafe extern "C" fn($($type),*) -> $result;
            // SAFETY: the next definition of this name is the C library's, with this signature.
            static REAL: LazyLock<Real> = LazyLock::new(|| unsafe {
                let name = concat!(stringify!($name), "\0").as_ptr().cast();
                std::mem::transmute::<*mut c_void, Real>(dlsym(RTLD_NEXT, name))
            });
            let $real = *REAL;
            // SAFETY: the caller keeps the original's rules, and the body asks no more than they do.
            unsafe { $body }
        }
    )*};
}

replace! {
    fn write(fd: c_int, bytes: *const u8, count: usize) -> isize =
        |real| change(fd, None, count, || real(fd, bytes, count));

    fn writev(fd: c_int, parts: *const IoSlice, count: c_int) -> isize = |real| {
        let total = (0..count as usize).map(|part| (&*parts.add(part)).len()).sum();
        change(fd, None, total, || real(fd, parts, count))
    };

    fn pwrite64(fd: c_int, bytes: *const u8, count: usize, offset: i64) -> isize =
        |real| change(fd, Some(offset), count, || real(fd, bytes, count, offset));

    fn ftruncate64(fd: c_int, length: i64) -> c_int =
        |real| change(fd, Some(length), usize::MAX, || real(fd, length) as isize) as c_int;

    fn fsync(fd: c_int) -> c_int = |real| sync(fd, || real(fd));

    fn fdatasync(fd: c_int) -> c_int = |real| sync(fd, || real(fd));

    fn mkdir(path: *const c_char, mode: u32) -> c_int = |real| {
        let result = real(path, mode);
        let path = PathBuf::from(&*CStr::from_ptr(path).to_string_lossy());
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if result == 0 && name.starts_with("checkpoint-") {
            *NEW_CHECKPOINT.lock().expect("a panic ends the process") = Some(path);
        }
        result
    };

    fn clock_gettime(clock: c_int, time: *mut [i64; 2]) -> c_int = |real| {
        let result = real(clock, time);
        if result == 0 && clock == CLOCK_REALTIME {
            word(Word::ClockReads).fetch_add(1, SeqCst);
            let [seconds, nanoseconds] = *time;
            let shifted = nanoseconds + word(Word::ClockOffsetMs).load(SeqCst) * 1_000_000;
            let second = 1_000_000_000;
            *time = [seconds + shifted.div_euclid(second), shifted.rem_euclid(second)];
        }
        result
    };

    fn getaddrinfo(host: *const c_char, port: usize, hints: usize, found: usize) -> c_int = |real| {
        let ours = !host.is_null()
            && CStr::from_ptr(host).to_bytes().ends_with(protocol::DOMAIN.as_bytes());
        if !ours {
            return real(host, port, hints, found);
        }
        let address = std::env::var(protocol::ADDRESS_VARIABLE).expect("the suite gives an address");
        let address = CString::new(address).expect("a variable holds no NUL");
        real(address.as_ptr(), port, hints, found)
    };
}
