//! The files and the memory that the system lets this process have.

use std::path::Path;

use bytesize::ByteSize;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::env::disk::disk;

/// What a node takes with an empty ledger, under load.
const FIXED_BYTES: u64 = 200 << 20;

/// Raises the usual soft limit of 1,024 as far as it goes, and says how far that is.
pub fn allow_all_open_files() -> u64 {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current, maximum }) {
        tracing::debug!("cannot raise the limit on open files: {error}");
    }
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// Warns if the node would run out of memory before the ledger refuses anything.
pub fn check_memory(max_bytes: u64) {
    // A record that changes during a checkpoint is held twice.
    let needed = max_bytes.saturating_mul(2).saturating_add(FIXED_BYTES);
    if let Some(limit) = memory_limit().filter(|limit| *limit < needed) {
        let fitting = (limit.saturating_sub(FIXED_BYTES) / 2) >> 20;
        let (max_bytes, needed, limit) = (ByteSize(max_bytes), ByteSize(needed), ByteSize(limit));
        tracing::warn!(
            "a ledger at its max_bytes of {max_bytes} needs {needed} of memory, and this node may have \
             {limit}; give it more, or set max_bytes = \"{fitting}MiB\" under [state] in the policy"
        );
    }
}

/// The least of the machine's memory, the control groups' limits and the process's own.
fn memory_limit() -> Option<u64> {
    let read = |path: &Path| String::from_utf8(disk().read(path).ok()?).ok();
    let number = |text: &str| text.split_whitespace().next()?.parse::<u64>().ok();
    let machine = read("/proc/meminfo".as_ref());
    let machine = machine.and_then(|text| Some(number(text.strip_prefix("MemTotal:")?)? << 10));
    let mut limits = vec![machine];
    limits.extend([Resource::As, Resource::Data].map(|it| getrlimit(it).current));
    for line in read("/proc/self/cgroup".as_ref())
        .unwrap_or_default()
        .lines()
    {
        let (root, file, group) = match Vec::from_iter(line.splitn(3, ':'))[..] {
            [_, "", group] => ("/sys/fs/cgroup", "memory.max", group),
            [_, "memory", group] => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => continue,
        };
        let groups = Path::new(group.trim_start_matches('/')).ancestors();
        limits.extend(groups.map(|it| number(&read(&Path::new(root).join(it).join(file))?)));
    }
    limits.into_iter().flatten().min()
}
