//! `quorate backup`: a copy of everything, through any node, checked as it arrives.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, anyhow, bail, ensure};
use bytesize::ByteSize;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use crate::cli::file;
use crate::cli::flags::connection::Connection;
use crate::cli::output::{counted, print_line, progress_bar};
use crate::env::courtesy::make_way;
use crate::storage::backup::{Frame, Head, Reader};

/// One sync of a large file would hold up the log of a node on the same disk.
const SYNC_EVERY_BYTES: u64 = 1 << 20;
const WRITE_BYTES: usize = 64 << 10;

#[derive(clap::Args)]
pub struct Args {
    /// Where to write it. An earlier file is replaced only once the new one is whole
    file: PathBuf,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    // Dropping the download removes what it has written.
    tokio::select! {
        downloaded = download(args) => downloaded,
        _ = interrupt.recv() => bail!("interrupted; nothing was written"),
        _ = terminate.recv() => bail!("terminated; nothing was written"),
    }
}

async fn download(args: &Args) -> anyhow::Result<ExitCode> {
    let name = file::name(&args.file);
    // Renaming over a device or a pipe would replace it, not write to it.
    let is_file = args
        .file
        .metadata()
        .map_or(!file::is_stdin(&args.file), |it| it.is_file());
    ensure!(
        is_file,
        "a backup goes to a regular file, so that it can be checked before it counts"
    );
    let unwritable = || format!("cannot write {name}");
    let path = std::path::absolute(&args.file)?;
    let folder = path.parent().with_context(unwritable)?;
    let mut partial = tempfile::NamedTempFile::with_prefix_in(".quorate-backup-", folder)
        .with_context(unwritable)?;

    let mut download = args.connection.client()?.backup().await?;
    let progress = progress_bar("records")?;
    let flawed = |flaw| anyhow!("what the node sent {flaw}; nothing was written");
    let (mut reader, mut size) = (Reader::default(), 0);
    while let Some(bytes) = download.next().await? {
        for step in bytes.chunks(WRITE_BYTES) {
            make_way();
            partial.write_all(step).with_context(unwritable)?;
        }
        let synced = size / SYNC_EVERY_BYTES;
        size += bytes.len() as u64;
        if size / SYNC_EVERY_BYTES > synced {
            partial.as_file().sync_data().with_context(unwritable)?;
        }
        reader.push(&bytes);
        while let Some(frame) = reader.next_frame().map_err(flawed)? {
            match frame {
                Frame::Head(head) => progress.set_length(head.records),
                Frame::Chunk { records, .. } => progress.set_position(records),
                Frame::Journal(_) => progress.tick(),
                Frame::End(_) => progress.finish_and_clear(),
            }
        }
    }
    let head = reader.finish().map_err(flawed)?;
    partial.as_file().sync_all().with_context(unwritable)?;
    partial.persist(&path).with_context(unwritable)?;
    File::open(folder)?.sync_all().with_context(unwritable)?;

    let mut facts = facts(&head);
    facts["bytes"] = size.into();
    print_line(&match args.connection.json {
        true => facts.to_string(),
        false => format!("Wrote {name} ({}): {}.", ByteSize(size), describe(&head)),
    })?;
    Ok(ExitCode::SUCCESS)
}

pub fn describe(head: &Head) -> String {
    let (records, at) = (
        counted(head.records as usize, "record"),
        head.taken_at.timestamp(),
    );
    format!("{records} as of {at:.3}, log entry {}", head.index)
}

pub fn facts(head: &Head) -> serde_json::Value {
    json!({
        "records": head.records,
        "taken_at": format!("{:.3}", head.taken_at.timestamp()),
        "log_index": head.index,
    })
}
