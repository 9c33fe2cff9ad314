//! `quorate grant`: units for one counter of a quota, beside its allowance.

use std::process::ExitCode;

use anyhow::Context;
use clap::Subcommand;

use crate::cli::flags::connection::Connection;
use crate::cli::flags::paging::{Paging, more};
use crate::cli::flags::values;
use crate::cli::output::{clean, fields, or_never, show_keys, table};
use crate::wire::{Grant, GrantBody, Grants};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Action {
    /// Give a counter units beside its allowance
    Add(Terms),
    /// List grants, oldest first
    List {
        /// Only this quota's. With all its keys, rollovers are listed too
        #[arg(value_name = "LIMIT")]
        name: Option<String>,
        /// Only those of counters with these keys
        #[arg(value_name = "KEY=VALUE")]
        keys: Vec<String>,
        #[command(flatten)]
        paging: Paging,
    },
    /// Void what is left of a grant
    Void {
        /// As it was given to `add`
        id: String,
    },
}

#[derive(clap::Args)]
struct Terms {
    /// A quota of the policy
    #[arg(value_name = "LIMIT")]
    name: String,
    /// Picks the counter, such as account=acme
    #[arg(value_name = "KEY=VALUE")]
    keys: Vec<String>,
    /// Yours to pick, such as a payment's. A repeat adds nothing
    #[arg(long)]
    id: String,
    /// How much to give
    #[arg(long, value_name = "N", value_parser = values::count)]
    units: u64,
    /// A time, a date in UTC, or a duration from now [default: now]
    #[arg(long, value_name = "WHEN", value_parser = values::instant)]
    starts_at: Option<String>,
    /// A time, a date in UTC, or a duration from now, such as 30d [default: never]
    #[arg(long, value_name = "WHEN", value_parser = values::instant)]
    expires_at: Option<String>,
    /// The lowest is spent first [default: 0, like the allowance]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// Any short text
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
}

pub async fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let connection = &args.connection;
    let client = connection.client()?;
    match &args.action {
        Action::Add(terms) => {
            let grant = client.add_grant(&terms.body()?).await?;
            connection.show(&grant, |grant| match grant.replayed {
                true => describe(
                    "This grant exists already, so nothing more was added.",
                    grant,
                ),
                false => describe(&format!("Granted {}.", grant.units), grant),
            })?;
        }
        Action::List { name, keys, paging } => {
            // With no quota, the first word is already a key.
            let first_key = name.as_ref().filter(|word| word.contains('='));
            let name = name.as_deref().filter(|_| first_key.is_none());
            let keys = values::keys(first_key.into_iter().chain(keys))?;
            connection.show(&client.grants(name, &keys, &paging.page()).await?, list)?;
        }
        Action::Void { id } => {
            let grant = client.void_grant(id).await;
            let grant = grant.with_context(|| format!("cannot void `{id}`"))?;
            connection.show(&grant, |grant| {
                describe(&format!("Voided {}.", clean(&grant.id)), grant)
            })?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

impl Terms {
    fn body(&self) -> anyhow::Result<GrantBody> {
        Ok(GrantBody {
            id: self.id.clone(),
            name: self.name.clone(),
            keys: values::keys(&self.keys)?,
            units: self.units,
            starts_at: self.starts_at.clone(),
            expires_at: self.expires_at.clone(),
            priority: self.priority,
            note: self.note.clone(),
        })
    }
}

fn describe(headline: &str, grant: &Grant) -> String {
    let gone = [
        (grant.spent, "spent"),
        (grant.reserved, "reserved"),
        (grant.expired, "expired"),
        (grant.voided, "voided"),
    ];
    let gone = gone.into_iter().filter(|(units, _)| *units > 0);
    let gone = String::from_iter(gone.map(|(units, fate)| format!(", {units} {fate}")));
    let remaining = format!("{} of {}{gone}", grant.remaining, grant.units);
    let mut lines = vec![
        ("Grant", grant.id.to_string()),
        ("Limit", grant.name.to_string()),
        ("Keys", show_keys(&grant.keys)),
        ("Remaining", remaining),
        ("Priority", grant.priority.to_string()),
        ("Starts", grant.starts_at.clone()),
        ("Expires", or_never(grant.expires_at.as_ref())),
    ];
    lines.extend(grant.note.iter().map(|it| ("Note", it.to_string())));
    format!("{headline}\n\n{}", fields(lines))
}

fn list(page: &Grants) -> String {
    if page.grants.is_empty() {
        return "No grant was found.".to_owned();
    }
    let row = |grant: &Grant| {
        let end = match &grant.voided_at {
            Some(at) => format!("{at} (voided)"),
            None => or_never(grant.expires_at.as_ref()),
        };
        vec![
            grant.id.to_string(),
            grant.name.to_string(),
            show_keys(&grant.keys),
            grant.units.to_string(),
            grant.spent.to_string(),
            grant.remaining.to_string(),
            grant.starts_at.clone(),
            end,
        ]
    };
    let header = [
        "GRANT",
        "LIMIT",
        "KEYS",
        "UNITS",
        "SPENT",
        "REMAINING",
        "STARTS",
        "ENDS",
    ];
    table(&header, page.grants.iter().map(row)) + &more(page.next_cursor.as_deref())
}
