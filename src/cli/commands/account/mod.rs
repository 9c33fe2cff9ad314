//! `quorate account`: one account at a time.

mod import;
mod lines;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::{Subcommand, ValueEnum, value_parser};
use serde_json::{Map, Value, json};

use crate::cli::failure::misuse;
use crate::cli::flags::connection::Connection;
use crate::cli::output::{BLANK, clean, fields, or_blank};
use crate::wire::Account;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Action {
    /// Show an account
    Get {
        /// The value of the key `account`
        id: String,
    },
    /// Change some of an account's fields, and create it if need be
    Set {
        /// The value of the key `account`
        id: String,
        #[command(flatten)]
        changes: Changes,
    },
    /// Put an account back to no plan and one seat. What it has used stays
    Delete {
        /// The value of the key `account`
        id: String,
    },
    /// Store every account in a JSON Lines file, and keep the fields that it does not name
    Import {
        /// One object on each line, such as {"id": "acme", "seats": 3}; `-` reads stdin
        file: PathBuf,
        /// Put the fields that a line does not name back to their defaults
        #[arg(long)]
        replace: bool,
    },
}

#[derive(clap::Args)]
struct Changes {
    /// A plan of the policy
    #[arg(long, value_name = "NAME")]
    plan: Option<String>,
    /// What `per_seat` limits are multiplied by
    #[arg(long, value_name = "N")]
    seats: Option<u64>,
    /// The label that fills {account_type}
    #[arg(long = "type", value_name = "TYPE")]
    account_type: Option<String>,
    /// The zone of its quotas' periods, such as Europe/Paris
    #[arg(long, value_name = "ZONE")]
    time_zone: Option<String>,
    /// The day on which its months begin
    #[arg(long, value_name = "DAY", value_parser = value_parser!(u64).range(1..=31))]
    billing_day: Option<u64>,
    /// Its own value for a limit: a number, unlimited, or '{ per_seat = 10, min = 50 }'
    #[arg(long = "override", value_name = "LIMIT=VALUE", value_parser = read_override)]
    overrides: Vec<(String, Value)>,
    /// Put a field back to its default
    #[arg(long, value_name = "FIELD", value_delimiter = ',')]
    unset: Vec<Field>,
    /// Remove its own value for one limit
    #[arg(long, value_name = "LIMIT", value_delimiter = ',')]
    unset_override: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Field {
    Plan,
    Seats,
    Type,
    #[value(alias = "time_zone")]
    TimeZone,
    #[value(alias = "billing_day")]
    BillingDay,
    Overrides,
}

pub async fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let connection = &args.connection;
    let client = connection.client()?;
    match &args.action {
        Action::Get { id } => {
            let account = client.account(id).await;
            let account = account.with_context(|| format!("cannot show `{id}`"))?;
            connection.show(&account, describe)?;
        }
        Action::Set { id, changes } => {
            let account = client
                .store_account(id, &changes.merge_patch()?, false)
                .await?;
            connection.show(&account, describe)?;
        }
        Action::Delete { id } => {
            let account = client.delete_account(id).await;
            let account = account.with_context(|| format!("cannot delete `{id}`"))?;
            connection.show(&account, |account| {
                let id = clean(&account.id);
                format!("Deleted {id}, which was:\n\n{}", describe(account))
            })?;
        }
        Action::Import { file, replace } => {
            return import::run(&client, file, *replace, connection.json).await;
        }
    }
    Ok(ExitCode::SUCCESS)
}

impl Changes {
    fn merge_patch(&self) -> anyhow::Result<Value> {
        let mut overrides = Map::new();
        let removed = self.unset_override.iter().cloned();
        let removed = removed.map(|limit| (limit, Value::Null));
        for (limit, value) in self.overrides.iter().cloned().chain(removed) {
            if overrides.insert(limit.clone(), value).is_some() {
                return Err(misuse(format!("the override of `{limit}` is given twice")));
            }
        }
        let mut patch = json!({
            "plan": self.plan,
            "seats": self.seats,
            "type": self.account_type,
            "time_zone": self.time_zone,
            "billing_day": self.billing_day,
            "overrides": Some(overrides).filter(|it| !it.is_empty()),
        });
        let fields = patch.as_object_mut().expect("it is an object");
        fields.retain(|_, value| !value.is_null());
        for name in self.unset.iter().map(|field| field.name()) {
            let earlier = fields.insert(name.clone(), Value::Null);
            if earlier.is_some_and(|value| !value.is_null()) {
                return Err(misuse(format!("`{name}` cannot be both set and unset")));
            }
        }
        Ok(patch)
    }
}

impl Field {
    /// As the API spells it.
    fn name(self) -> String {
        let value = self.to_possible_value().expect("no field is skipped");
        value.get_name().replace('-', "_")
    }
}

/// Takes the value as a policy writes it, or as `account get` shows it. The cluster judges it.
fn read_override(text: &str) -> Result<(String, Value), String> {
    let form = "write LIMIT=VALUE, such as monthly=5000; --unset-override removes one";
    let (limit, value) = text.split_once('=').ok_or(form)?;
    let (limit, value) = (limit.trim(), value.trim());
    if limit.is_empty() || value.is_empty() {
        return Err(form.to_owned());
    }
    let mut value = match value.parse::<toml::Value>() {
        Ok(value) => json!(value),
        Err(_) => serde_json::from_str(value).unwrap_or_else(|_| value.into()),
    };
    import::replace_whole(&mut value);
    Ok((limit.to_owned(), value))
}

fn describe(account: &Account) -> String {
    let mut lines = vec![
        ("Account", account.id.clone()),
        ("Plan", or_blank(account.plan.as_ref())),
        ("Seats", account.seats.to_string()),
        ("Type", account.account_type.clone()),
        ("Time zone", or_blank(account.time_zone.as_ref())),
        ("Billing day", or_blank(account.billing_day)),
    ];
    if account.overrides.is_empty() {
        lines.push(("Overrides", BLANK.to_owned()));
    }
    for (index, (limit, value)) in account.overrides.iter().enumerate() {
        let label = if index == 0 { "Overrides" } else { "" };
        let value = value.as_str().map_or(value.to_string(), str::to_owned);
        lines.push((label, format!("{limit}={value}")));
    }
    fields(lines)
}
