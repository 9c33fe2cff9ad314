//! The files that commands read. `-` is standard input.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use bytesize::ByteSize;

use super::failure::InvalidFile;
use super::output::clean;
use crate::policy::{MAX_POLICY_BYTES, Policy};
use crate::wire::Code;

pub fn name(path: &Path) -> String {
    if is_stdin(path) {
        return "stdin".to_owned();
    }
    clean(&path.to_string_lossy())
}

pub fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

pub fn open(path: &Path) -> anyhow::Result<Box<dyn Read>> {
    if is_stdin(path) {
        return Ok(Box::new(io::stdin()));
    }
    let file = File::open(path).with_context(|| format!("cannot read {}", name(path)))?;
    Ok(Box::new(file))
}

pub fn read_text(path: &Path, max_bytes: usize) -> anyhow::Result<String> {
    let name = name(path);
    let unreadable = || format!("cannot read {name}");
    let mut source = open(path)?.take(max_bytes as u64 + 1);
    let text = crate::text::read(&mut source);
    let most = ByteSize(max_bytes as u64);
    ensure!(source.limit() > 0, "{name} is over the limit of {most:.0}");
    text.map_err(|error| match error.kind() {
        io::ErrorKind::InvalidData => anyhow!("{name} is not UTF-8 text; save it as UTF-8"),
        _ => anyhow!(error).context(unreadable()),
    })
}

/// What is wrong in the text comes as an [`InvalidFile`].
pub fn read_policy(path: &Path) -> anyhow::Result<Policy> {
    let text = read_text(path, MAX_POLICY_BYTES)?;
    let policy = Policy::parse(&text).map_err(|problems| InvalidFile {
        name: name(path),
        code: Code::InvalidPolicy.name(),
        verdict: "is not a valid policy",
        text,
        problems,
    })?;
    ensure!(
        !policy.is_empty(),
        "{} is empty: it has no limit and no operation",
        name(path)
    );
    Ok(policy)
}
