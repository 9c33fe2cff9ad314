//! `quorate account`: the stored accounts, and the erasure of one.

mod import;
mod lines;
mod patch;
mod sheet;

use std::process::ExitCode;

use anyhow::{Context, ensure};
use clap::{Subcommand, ValueEnum, value_parser};
use serde_json::{Map, Value, json};

use crate::cli::failure::misuse;
use crate::cli::flags::connection::Connection;
use crate::cli::flags::paging::{Paging, more};
use crate::cli::flags::values;
use crate::cli::output::{
    BLANK, clean, fields, is_confirmed, note, note_unknown, or_blank, print_line, show_value, table,
};
use crate::client::Transport;
use crate::policy::Policy;
use crate::wire::{Account, Accounts, Code};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Action {
    /// List the stored accounts, in the order of their ids
    List {
        /// Only those on this plan
        #[arg(long, value_name = "NAME")]
        plan: Option<String>,
        /// Only those whose id begins with this
        #[arg(long, value_name = "TEXT")]
        prefix: Option<String>,
        #[command(flatten)]
        paging: Paging,
    },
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
    /// Put an account back to no plan and one seat. What it has used stays, unless it is erased
    Delete {
        /// The value of the key `account`
        id: String,
        /// Also remove its counters, grants, bans, reservations, stored results and charges, for good
        #[arg(long)]
        erase: bool,
        /// Erase it without asking
        #[arg(long)]
        yes: bool,
    },
    /// Store every account in a CSV or JSON Lines file, and keep the fields that it does not name
    Import(import::Args),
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
    /// Its own value for a limit: a number, unlimited, '{ per_seat = 10, min = 50 }' or '{ by = "model", values = { large = 40 } }'
    #[arg(long = "override", value_name = "LIMIT=VALUE", value_parser = read_override)]
    overrides: Vec<(String, Value)>,
    /// Put a field back to its default
    #[arg(long, value_name = "FIELD", value_delimiter = ',')]
    unset: Vec<Field>,
    /// Remove its own value for one limit
    #[arg(long, value_name = "LIMIT", value_delimiter = ',')]
    unset_override: Vec<String>,
    /// Make these changes then, in the place of any that are scheduled: a time, a date in UTC, or a duration from now
    #[arg(long, value_name = "WHEN", value_parser = values::instant)]
    at: Option<String>,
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
    Scheduled,
}

pub async fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let connection = &args.connection;
    let client = connection.client()?;
    match &args.action {
        Action::List {
            plan,
            prefix,
            paging,
        } => {
            let (plan, prefix) = (plan.as_deref(), prefix.as_deref());
            let page = client.accounts(plan, prefix, &paging.page()).await?;
            connection.show(&page, describe_page)?;
            // Accounts can outlive their plan, so the list stands whatever the policy says.
            if let Some(plan) = plan
                && let Ok((text, _)) = client.policy().await
            {
                let policy = Policy::compile(&text);
                let plans = policy.plans.keys().map(String::as_str).collect();
                note_unknown("plan", plan, &plans);
            }
        }
        Action::Get { id } => {
            let account = client.account(id).await;
            let account = account.with_context(|| format!("cannot show `{id}`"))?;
            connection.show(&account, describe)?;
        }
        Action::Set { id, changes } => {
            let account = patch::send(&client, id, changes.merge_patch()?).await?;
            connection.show(&account, describe)?;
        }
        Action::Delete {
            id,
            erase: true,
            yes,
        } => erase(connection, &client, id, *yes).await?,
        Action::Delete { id, .. } => {
            let account = client.delete_account(id).await;
            let account = account.with_context(|| format!("cannot delete `{id}`"))?;
            connection.show(&account, |account| {
                let id = clean(&account.id);
                format!("Deleted {id}, which was:\n\n{}", describe(account))
            })?;
        }
        Action::Import(args) => return import::run(args, &client, connection.json).await,
    }
    Ok(ExitCode::SUCCESS)
}

async fn erase(
    connection: &Connection,
    client: &Transport,
    id: &str,
    yes: bool,
) -> anyhow::Result<()> {
    let shown = clean(id);
    client
        .require_operating()
        .await
        .context("nothing was erased")?;
    let was_stored = match client.account(id).await {
        Ok(_) => true,
        Err(error) if error.is(Code::UnknownAccount) => false,
        Err(error) => return Err(error).context("nothing was erased"),
    };
    let absence = format!("No account was stored as `{shown}`; ids are compared exactly.");
    if !yes {
        if !was_stored {
            note(&absence);
        }
        note(&format!(
            "This erases {shown} for good, with its counters, grants, bans, reservations, stored results and charges.\n\
             What it has used can no longer be billed or exported, and a later request with this id starts with full quotas."
        ));
        ensure!(is_confirmed()?, "nothing was erased; add --yes to go ahead");
    }
    let erased = client.erase_account(id).await;
    let erased = erased.with_context(|| format!("cannot erase `{id}`"))?;
    if connection.json {
        let mut answer: Map<String, Value> = serde_json::from_str(&erased.json)?;
        answer.insert("was_stored".to_owned(), was_stored.into());
        return print_line(&Value::Object(answer).to_string());
    }
    let outcome = match was_stored {
        true => format!("Erased {shown}."),
        false => format!(
            "{absence}\n\
             Any counters, grants, bans, reservations, stored results and charges under that id were erased anyway."
        ),
    };
    print_line(&format!(
        "{outcome} The audit trail calls it {}.\n\
         It leaves the nodes' data directories within a day. Their logs and earlier backups are not reached.",
        clean(&erased.value.erased)
    ))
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
        let Some(at) = &self.at else {
            return Ok(patch);
        };
        if fields.is_empty() || fields.contains_key("scheduled") {
            return Err(misuse(
                "--at needs a change to make then, such as --plan free; to clear one, give --unset scheduled alone",
            ));
        }
        patch["at"] = at.as_str().into();
        Ok(json!({"scheduled": patch}))
    }
}

impl Field {
    /// As the API spells it.
    fn name(self) -> String {
        let value = self.to_possible_value().expect("no field is skipped");
        value.get_name().replace('-', "_")
    }
}

fn read_override(text: &str) -> Result<(String, Value), String> {
    let form = "write LIMIT=VALUE, such as monthly=5000; --unset-override removes one";
    let (limit, value) = text.split_once('=').ok_or(form)?;
    let (limit, value) = (limit.trim(), value.trim());
    if limit.is_empty() || value.is_empty() {
        return Err(form.to_owned());
    }
    Ok((limit.to_owned(), values::limit_value(value)))
}

fn describe_page(page: &Accounts) -> String {
    if page.accounts.is_empty() {
        return "No account was found.".to_owned();
    }
    let rows = page.accounts.iter().map(|account| {
        let overridden = Vec::from_iter(account.overrides.keys().map(String::as_str));
        let scheduled = account.scheduled.as_ref().and_then(|it| it.get("at"));
        vec![
            account.id.clone(),
            or_blank(account.plan.as_ref()),
            account.seats.to_string(),
            account.account_type.clone(),
            or_blank((!overridden.is_empty()).then(|| overridden.join(","))),
            or_blank(scheduled.map(show_value)),
        ]
    });
    let header = ["ACCOUNT", "PLAN", "SEATS", "TYPE", "OVERRIDES", "SCHEDULED"];
    table(&header, rows) + &more(page.next_cursor.as_deref())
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
        lines.push((label, format!("{limit}={}", show_value(value))));
    }
    if let Some(change) = &account.scheduled {
        lines.push((
            "Scheduled",
            format!("at {}", or_blank(change.get("at").map(show_value))),
        ));
        let line = |(field, value): (&String, &Value)| match value {
            Value::Null => ("", format!("unset {field}")),
            value => ("", format!("{field}={}", show_value(value))),
        };
        lines.extend(change.iter().filter(|it| it.0 != "at").map(line));
    }
    fields(lines)
}
