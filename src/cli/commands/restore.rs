//! `quorate restore` and `quorate recover`: a data directory for a new cluster of one.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{anyhow, bail, ensure};
use serde_json::json;

use super::backup;
use crate::cli::file;
use crate::cli::output::{clean, counted, is_confirmed, note, print_line, shell_line};
use crate::storage::{Directory, MemberState, Remains};

#[derive(clap::Args)]
pub struct RestoreArgs {
    /// A file that `quorate backup` wrote
    file: PathBuf,
    /// A new or empty directory
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// Print JSON, for errors too
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct RecoverArgs {
    /// The directory of a stopped node that survived
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// Go ahead without asking
    #[arg(long, visible_alias = "force")]
    yes: bool,
    /// Only say what the directory holds, and what may be lost
    #[arg(long)]
    dry_run: bool,
    /// Print JSON, for errors too
    #[arg(long)]
    json: bool,
}

pub fn restore(args: &RestoreArgs) -> anyhow::Result<ExitCode> {
    let (source, was_there) = (file::open(&args.file)?, args.data_dir.exists());
    let (directory, stored) = Directory::claim(&args.data_dir)?;
    ensure!(
        stored.is_none() && !directory.is_restored(),
        "the data directory {} already holds data. Restore into a new or empty one",
        file::name(&args.data_dir)
    );
    let head = directory.restore(source)?.map_err(|flaw| {
        if !was_there {
            std::fs::remove_dir(&args.data_dir).ok();
        }
        anyhow!("{} {flaw}; nothing was restored", file::name(&args.file))
    })?;
    print_line(&match args.json {
        true => backup::facts(&head).to_string(),
        false => format!(
            "Restored {}.\nWhatever was used or changed after that is lost, and can be used again.\n{}",
            backup::describe(&head),
            how_to_start(&args.data_dir, "NAME")
        ),
    })?;
    Ok(ExitCode::SUCCESS)
}

pub fn recover(args: &RecoverArgs) -> anyhow::Result<ExitCode> {
    let name = file::name(&args.data_dir);
    ensure!(args.data_dir.is_dir(), "there is no directory {name}");
    let (directory, identity) = match Directory::claim(&args.data_dir)? {
        (directory, Some(identity)) if identity.cluster.is_some() => (directory, identity),
        (directory, _) if directory.is_restored() => {
            bail!("{name} needs no recovery; start a node on it")
        }
        _ => bail!("{name} has never been in a cluster, so there is nothing to recover"),
    };
    let remains = Remains::read(&directory, &identity)?;
    ensure!(
        !remains.members.is_empty(),
        "{name} has an empty log, so there is nothing to recover"
    );
    let last_at = format!("{:.3}", remains.ledger.stamp().now.timestamp());
    let records = remains.ledger.records().total();
    if identity.state > MemberState::Member {
        note(
            "This node was removed, or found to be an old copy. Any other member has more of the log.",
        );
    }
    note(&warning(&clean(&identity.name), &remains, &last_at));

    let mut facts = json!({
        "recovered": !args.dry_run,
        "node": identity.name,
        "log_index": remains.index,
        "last_entry_at": last_at,
        "records": records,
    });
    if args.dry_run {
        if args.json {
            print_line(&facts.to_string())?;
        }
        return Ok(ExitCode::SUCCESS);
    }
    ensure!(
        args.yes || is_confirmed()?,
        "nothing was changed; add --yes to go ahead"
    );
    let aside = file::name(&remains.recover(&directory)?);
    facts["old_files"] = aside.clone().into();
    print_line(&match args.json {
        true => facts.to_string(),
        false => format!(
            "Recovered {}. The old files are in {aside}.\n{}",
            counted(records, "record"),
            how_to_start(&args.data_dir, &identity.name)
        ),
    })?;
    Ok(ExitCode::SUCCESS)
}

fn warning(name: &str, remains: &Remains, last_at: &str) -> String {
    let mut members: Vec<_> = remains.members.iter().map(|it| clean(&it.name)).collect();
    members.sort();
    format!(
        "This makes {name} a new cluster of one, in place of the cluster of {}.\n\
         Its log ends with entry {}, of {last_at}.\n\
         - Whatever the others decided after that is lost, and can be used again. If several nodes \
         survive, recover the one whose log ends last.\n\
         - It keeps {} that no majority is known to have had, so a request that got a 503 may be charged.\n\
         - If a majority of the old members ever runs again, two clusters will count apart.",
        members.join(", "),
        remains.index,
        match remains.index - remains.committed {
            1 => "1 entry".to_owned(),
            count => format!("{count} entries"),
        },
    )
}

fn how_to_start(directory: &Path, name: &str) -> String {
    let directory = directory.to_string_lossy();
    let line = shell_line(["quorate", "serve", "--data-dir", &directory, "--node", name]);
    format!(
        "Start it as a new cluster of one, then let others join on empty directories:\n  {line}"
    )
}
