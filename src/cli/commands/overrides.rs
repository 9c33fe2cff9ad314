//! `quorate override`: a value for one counter, which beats its account's and its plan's.

use std::process::ExitCode;

use clap::Subcommand;

use crate::cli::flags::connection::Connection;
use crate::cli::flags::paging::{Paging, more};
use crate::cli::flags::values;
use crate::cli::output::{clean, fields, or_never, show_keys, show_value, table};
use crate::wire::{Override, OverrideBody};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Action {
    /// Give one counter a value of its own
    Set {
        #[command(flatten)]
        counter: Counter,
        /// A number, unlimited, or '{ per_seat = 10, min = 50 }'
        #[arg(long)]
        value: String,
        /// A time, a date in UTC, or a duration from now, such as 7d [default: never]
        #[arg(long, value_name = "WHEN", value_parser = values::instant)]
        expires_at: Option<String>,
    },
    /// List a limit's overrides: all, or those that have the keys given
    List {
        #[command(flatten)]
        counter: Counter,
        #[command(flatten)]
        paging: Paging,
    },
    /// Take a counter's own value away
    Remove(Counter),
}

#[derive(clap::Args)]
struct Counter {
    /// A limit of the policy
    #[arg(value_name = "LIMIT")]
    name: String,
    /// The counter's keys, such as account=acme team=search
    #[arg(value_name = "KEY=VALUE")]
    keys: Vec<String>,
}

pub async fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let connection = &args.connection;
    let client = connection.client()?;
    match &args.action {
        Action::Set {
            counter,
            value,
            expires_at,
        } => {
            let body = OverrideBody {
                keys: values::keys(&counter.keys)?,
                limit: values::limit_value(value),
                expires_at: expires_at.clone(),
            };
            connection.show(&client.set_override(&counter.name, &body).await?, describe)?;
        }
        Action::List { counter, paging } => {
            let keys = values::keys(&counter.keys)?;
            let page = client
                .overrides(&counter.name, &keys, &paging.page())
                .await?;
            connection.show(&page, |page| {
                if page.overrides.is_empty() {
                    return format!("No override of {} was found.", clean(&counter.name));
                }
                let rows = page.overrides.iter().map(|it| cells(it).into());
                table(&["KEYS", "VALUE", "EXPIRES"], rows) + &more(page.next_cursor.as_deref())
            })?;
        }
        Action::Remove(counter) => {
            let keys = values::keys(&counter.keys)?;
            let removed = client.remove_override(&counter.name, &keys).await?;
            connection.show(&removed, |removed| {
                format!("Removed the override, which was:\n\n{}", describe(removed))
            })?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn cells(it: &Override) -> [String; 3] {
    let expires = or_never(it.expires_at.as_ref());
    [show_keys(&it.keys), show_value(&it.limit), expires]
}

fn describe(it: &Override) -> String {
    let rest = ["Keys", "Value", "Expires"].into_iter().zip(cells(it));
    fields([("Limit", it.name.to_string())].into_iter().chain(rest))
}
