//! `quorate ban`: keys whose requests are refused, whatever the limits say.

use std::process::ExitCode;

use clap::Subcommand;

use crate::cli::flags::connection::Connection;
use crate::cli::flags::paging::{Paging, more};
use crate::cli::flags::values;
use crate::cli::output::{fields, note_unknown, or_blank, or_never, show_keys, table};
use crate::policy::Policy;
use crate::wire::{Ban, BanBody};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Action {
    /// Refuse every request that has all of these keys. It replaces a ban of the same keys
    Add {
        /// Such as ip=203.0.113.7
        #[arg(value_name = "KEY=VALUE", required = true)]
        keys: Vec<String>,
        /// How long it lasts, such as 1h or 30d [default: until it is removed]
        #[arg(long = "ttl", value_name = "DURATION", value_parser = values::duration_ms)]
        ttl_ms: Option<u64>,
        /// Any short text. The caller is not told it
        #[arg(long, value_name = "TEXT")]
        note: Option<String>,
    },
    /// List bans, oldest first
    List {
        /// Only those that have these keys
        #[arg(value_name = "KEY=VALUE")]
        keys: Vec<String>,
        #[command(flatten)]
        paging: Paging,
    },
    /// Lift a ban
    Remove {
        /// All of its keys
        #[arg(value_name = "KEY=VALUE", required = true)]
        keys: Vec<String>,
    },
}

pub async fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let connection = &args.connection;
    let client = connection.client()?;
    match &args.action {
        Action::Add { keys, ttl_ms, note } => {
            let body = BanBody {
                keys: values::keys(keys)?,
                ttl_ms: *ttl_ms,
                note: note.clone(),
            };
            connection.show(&client.add_ban(&body).await?, describe)?;
            // A ban holds for any key that a request brings, so it stands whatever the policy says.
            if let Ok((text, _)) = client.policy().await {
                let policy = Policy::compile(&text);
                let known = policy.named_keys();
                for (name, _) in &body.keys.0 {
                    note_unknown("key", name, &known);
                }
            }
        }
        Action::List { keys, paging } => {
            let page = client.bans(&values::keys(keys)?, &paging.page()).await?;
            connection.show(&page, |page| {
                if page.bans.is_empty() {
                    return "No ban was found.".to_owned();
                }
                let rows = page.bans.iter().map(|it| cells(it).into());
                table(&["KEYS", "SINCE", "EXPIRES", "NOTE"], rows)
                    + &more(page.next_cursor.as_deref())
            })?;
        }
        Action::Remove { keys } => {
            let removed = client.remove_ban(&values::keys(keys)?).await?;
            connection.show(&removed, |removed| {
                format!("Lifted the ban, which was:\n\n{}", describe(removed))
            })?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn cells(ban: &Ban) -> [String; 4] {
    [
        show_keys(&ban.keys),
        ban.created_at.clone(),
        or_never(ban.expires_at.as_ref()),
        or_blank(ban.note.as_ref()),
    ]
}

fn describe(ban: &Ban) -> String {
    let labels = ["Banned", "Since", "Expires", "Note"];
    fields(labels.into_iter().zip(cells(ban)))
}
