//! `quorate policy apply` and `rollback`: give the cluster a policy, and say what that changes.

use std::env;

use anyhow::{Context, anyhow, bail};
use tokio::signal::ctrl_c;

use crate::cli::failure::misuse;
use crate::cli::flags::connection::Connection;
use crate::cli::flags::variable_name;
use crate::cli::output::{clean, counted, note, print_line};
use crate::client::Transport;
use crate::wire::{Code, PolicyChange, PolicyVersion};

#[derive(Clone, Copy, clap::Args)]
pub struct Terms {
    /// Apply it even if live counters are dropped
    #[arg(long)]
    force: bool,
    /// Only show what would change
    #[arg(long)]
    dry_run: bool,
    /// Only if the cluster still runs this version
    #[arg(long, value_name = "VERSION", value_parser = read_version)]
    if_match: Option<u64>,
}

impl Terms {
    /// Any other empty variable counts as not set. This one is a lookup that failed, and would lift the guard.
    pub fn checked(self) -> anyhow::Result<Terms> {
        let variable = variable_name("if-match");
        if self.if_match.is_none() && env::var_os(&variable).is_some() {
            return Err(misuse(format!(
                "{variable} is empty, so nothing was applied; give it a version, or unset it"
            )));
        }
        Ok(self)
    }
}

/// With or without the quotes of an `ETag`.
fn read_version(text: &str) -> Result<u64, &'static str> {
    let version = text.trim().trim_matches('"').parse();
    version.map_err(|_| "write a number that `quorate policy versions` lists")
}

/// `name` says where the text is from. Its warnings that have been `shown` are not shown again.
pub async fn apply(
    connection: &Connection,
    client: &Transport,
    text: &str,
    name: &str,
    shown: &[String],
    terms: Terms,
) -> anyhow::Result<()> {
    // Once it has been listened for, Ctrl-C no longer ends the process. So all the rest goes in here.
    tokio::select! {
        applied = send(connection, client, text, name, shown, terms) => applied,
        Ok(()) = ctrl_c(), if !terms.dry_run => {
            bail!("interrupted; the cluster may still apply it, so look at `quorate policy versions` in a minute")
        }
    }
}

async fn send(
    connection: &Connection,
    client: &Transport,
    text: &str,
    name: &str,
    shown: &[String],
    terms: Terms,
) -> anyhow::Result<()> {
    let Terms {
        force,
        dry_run,
        if_match,
    } = terms;
    if if_match.is_some() {
        client
            .require_operating()
            .await
            .context("nothing was applied")?;
    }
    let (change, version) = match client.put_policy(text, if_match, force, dry_run).await {
        // The refusal lists the harm, but not the changes that cause it.
        Err(error)
            if (error.is(Code::WouldDropCounters) || error.is(Code::WouldOrphanAccounts))
                && !connection.json =>
        {
            let (change, _) = client.put_policy(text, if_match, force, true).await?;
            print_line(&describe(&change.value))?;
            match change.value.drops.is_empty() {
                true => bail!("nothing was applied; move those accounts first, or add --force"),
                false => bail!("nothing was applied; add --force to drop those counters"),
            }
        }
        Err(error) if error.is(Code::PolicyChanged) => {
            let advice = "nothing was applied (`quorate policy versions` shows who came first)";
            return Err(anyhow!(error).context(advice));
        }
        answer => answer?,
    };
    let warnings = change.value.warnings.iter().filter(|_| !connection.json);
    for warning in warnings.filter(|it| !shown.contains(it)) {
        note(&format!("warning: {}", clean(warning)));
    }
    connection.show(&change, |change| {
        let mut ending = if !dry_run {
            format!("The cluster now runs {name}.")
        } else if change.drops.is_empty() && !change.needs_force || force {
            "This was a dry run, so nothing was applied.".to_owned()
        } else {
            "This was a dry run. To apply it takes --force.".to_owned()
        };
        ending.extend(version.map(|it| format!(" The running version is {it}.")));
        format!("{}\n\n{ending}", describe(change))
    })
}

pub async fn rollback(
    connection: &Connection,
    version: Option<u64>,
    mut terms: Terms,
) -> anyhow::Result<()> {
    let client = connection.client()?;
    let kept = client.policy_versions().await?.value.versions;
    let version = match version {
        None => last_other(&client, &kept).await?,
        given => given,
    };
    let version = version.context("the cluster keeps no earlier policy to go back to")?;
    let text = client.policy_at(version).await;
    let text = text.with_context(|| format!("cannot go back to version {version}"))?;
    // A policy that someone applies meanwhile is not the one that was meant to be undone.
    terms.if_match = terms.if_match.or(kept.first().map(|it| it.version));
    let name = format!("the text of version {version}");
    if terms.dry_run {
        let aim = format!("This would go back to {name}.");
        match connection.json {
            true => note(&aim),
            false => print_line(&aim)?,
        }
    }
    apply(connection, &client, &text, &name, &[], terms).await
}

/// The newest version that is more than the running text as another editor saves it.
async fn last_other(client: &Transport, kept: &[PolicyVersion]) -> anyhow::Result<Option<u64>> {
    let Some(running) = kept.first() else {
        return Ok(None);
    };
    let text = client.policy_at(running.version).await?;
    for earlier in kept.iter().filter(|it| it.hash != running.hash) {
        let other = client.policy_at(earlier.version).await?;
        let [ours, theirs] = [&text, &other].map(|it| it.trim_start_matches('\u{feff}').lines());
        if ours.ne(theirs) {
            return Ok(Some(earlier.version));
        }
    }
    Ok(None)
}

fn describe(change: &PolicyChange) -> String {
    let mut lines = vec![match change.changes.len() {
        0 => "No rule differs from the running policy.".to_owned(),
        changes => format!("{}:", counted(changes, "change")),
    }];
    let indented = |line: &String| format!("  {}", clean(line));
    lines.extend(change.changes.iter().map(indented));
    if !change.drops.is_empty() {
        let verb = if change.applied { "dropped" } else { "drops" };
        lines.push(format!("\nThis {verb} what has been counted by:"));
    }
    lines.extend(change.drops.iter().map(|dropped| {
        let counters = counted(dropped.counters, "live counter");
        format!("  {}: {counters}", clean(&dropped.limit))
    }));
    if !change.orphans.is_empty() {
        lines.push(
            "\nWarning: these are not in the policy, so their accounts get the limits' own values:"
                .to_owned(),
        );
    }
    lines.extend(change.orphans.iter().map(indented));
    lines.join("\n")
}
