//! Puts a seed in the place of the system's source of randomness, for this whole process.
//!
//! The standard library's hash keys, `rand`, openraft's election timeouts and tokio's choices among
//! ready futures all come from `getrandom`. A program's own function of that name takes the place of
//! the C library's, so none of them needs a seam of its own, and none can be overlooked.

use std::ffi::{c_uint, c_void};
use std::fs::File;
use std::io::Read;

use fastrand::Rng;
use parking_lot::Mutex;

static SEEDED: Mutex<Option<Rng>> = Mutex::new(None);

/// A thread keeps what it has drawn, so only a new one is sure to go by the seed.
pub fn seed(seed: u64) {
    *SEEDED.lock() = Some(Rng::with_seed(seed));
}

/// # Safety
///
/// `buffer` must have room for `length` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(buffer: *mut c_void, length: usize, _: c_uint) -> isize {
    if length == 0 {
        return 0;
    }
    // SAFETY: the caller vouches for the room, and it is filled before it is borrowed.
    let bytes = unsafe {
        buffer.cast::<u8>().write_bytes(0, length);
        std::slice::from_raw_parts_mut(buffer.cast(), length)
    };
    match &mut *SEEDED.lock() {
        Some(rng) => rng.fill(bytes),
        None => {
            let read = File::open("/dev/urandom").and_then(|mut it| it.read_exact(bytes));
            if read.is_err() {
                return -1;
            }
        }
    }
    length.cast_signed()
}
