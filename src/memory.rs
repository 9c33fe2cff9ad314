//! The allocator. It ends the process with the true cause when the system has no more memory to give,
//! and gives long work a place to [make way](quorate::note_work).
//!
//! sled asks the allocator directly, and on a refusal it panics, as it does on a damaged file, or
//! follows the null pointer. So a refusal never gets as far as its caller.

use std::alloc::{GlobalAlloc, Layout};
use std::io::{self, Write};
use std::panic;

use mimalloc::MiMalloc;
use rustix::io::Errno;

pub struct Allocator;

// SAFETY: each call is passed on to mimalloc unchanged, and none unwinds.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        granted(unsafe { MiMalloc.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        granted(unsafe { MiMalloc.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        granted(unsafe { MiMalloc.realloc(old, layout, size) })
    }

    unsafe fn dealloc(&self, old: *mut u8, layout: Layout) {
        quorate::note_work(1);
        unsafe { MiMalloc.dealloc(old, layout) }
    }
}

#[inline]
fn granted(memory: *mut u8) -> *mut u8 {
    if memory.is_null() {
        run_out();
    }
    quorate::note_work(1);
    memory
}

/// A thread's stack does not come from the allocator, and tokio and the standard library panic
/// with the system's error when there is no room for one.
pub fn watch_threads() {
    let refusals = [Errno::AGAIN, Errno::NOMEM].map(|errno| io::Error::from(errno).to_string());
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        let message = info.payload_as_str().unwrap_or_default();
        match refusals.iter().any(|refusal| message.ends_with(refusal)) {
            true => run_out(),
            false => report(info),
        }
    }));
}

/// It allocates nothing.
#[cold]
fn run_out() -> ! {
    let message = b"error: out of memory: the system refused more memory, or another thread. The \
        data directory is whole. Free some memory or raise the process's limits, and start again\n";
    io::stderr().write_all(message).ok();
    // The standard `exit` takes a lock that a starting thread holds while it allocates.
    unsafe extern "C" {
        safe fn _exit(status: std::ffi::c_int) -> !;
    }
    _exit(1)
}
