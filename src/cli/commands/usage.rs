//! `quorate usage`: one counter, a limit's most used counters, or the open reservations.

use std::process::ExitCode;

use clap::value_parser;

use crate::cli::flags::connection::Connection;
use crate::cli::flags::values;
use crate::cli::output::{clean, fields, or_blank, or_unlimited, shell_line, show_keys, table};
use crate::client::Page;
use crate::wire::{Code, Counters, Keys, PastPeriod, Reservation, Reservations, Usage};

const DEFAULT_ROWS: u16 = 20;

#[derive(clap::Args)]
pub struct Args {
    /// A limit of the policy
    #[arg(value_name = "LIMIT", required_unless_present = "reservations")]
    name: Option<String>,
    /// Picks one counter. With no keys, the most used counters are listed
    #[arg(value_name = "KEY=VALUE")]
    keys: Vec<String>,
    /// Another way to give a key
    #[arg(long, value_name = "KEY=VALUE", conflicts_with_all = ["spent", "rows", "cursor", "reservations"])]
    key: Vec<String>,
    /// List only the counters with nothing left
    #[arg(long, conflicts_with_all = ["keys", "reservations"])]
    spent: bool,
    /// List the open reservations, oldest first
    #[arg(long, conflicts_with = "name")]
    reservations: bool,
    /// List only this operation's reservations
    #[arg(long, value_name = "NAME", conflicts_with = "name")]
    operation: Option<String>,
    /// The most rows to list, up to 1000 [default: 20]
    #[arg(long = "limit", value_name = "N", conflicts_with = "keys", value_parser = value_parser!(u16).range(1..=1000))]
    rows: Option<u16>,
    /// Go on from where an earlier list ended
    #[arg(long, conflicts_with = "keys", allow_hyphen_values = true)]
    cursor: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let keys = values::keys(args.keys.iter().chain(&args.key))?;
    let shown = match &args.name {
        Some(name) => args.show_limit(name, &keys).await,
        None => args.show_reservations().await,
    };
    shown.map(|()| ExitCode::SUCCESS)
}

impl Args {
    fn page(&self) -> Page<'_> {
        Page {
            rows: self.rows.unwrap_or(DEFAULT_ROWS),
            cursor: self.cursor.as_deref(),
        }
    }

    async fn show_limit(&self, name: &str, keys: &Keys) -> anyhow::Result<()> {
        let client = self.connection.client()?;
        if !self.spent && self.rows.is_none() && self.cursor.is_none() {
            // Only the cluster knows whether the limit has keys, or just one counter.
            match client.usage(name, keys).await {
                Err(error) if keys.0.is_empty() && error.is(Code::MissingKey) => {}
                usage => return self.connection.show(&usage?, describe_counter),
            }
        }
        let counters = client.counters(name, self.spent, &self.page()).await?;
        self.connection.show(&counters, |page| {
            if page.counters.is_empty() {
                let state = if self.spent { "spent" } else { "in use" };
                return format!("No counter of {} is {state}.", clean(name));
            }
            list_counters(page)
        })
    }

    async fn show_reservations(&self) -> anyhow::Result<()> {
        let client = self.connection.client()?;
        let operation = self.operation.as_deref();
        let reservations = client.reservations(operation, &self.page()).await?;
        self.connection.show(&reservations, list_reservations)
    }
}

fn describe_counter(usage: &Usage) -> String {
    let mut used = format!("{} of {}", usage.used, or_unlimited(usage.limit));
    if usage.reserved > 0 {
        let (confirmed, reserved) = (usage.confirmed, usage.reserved);
        used += &format!(" ({confirmed} confirmed, {reserved} reserved)");
    }
    let mut lines = vec![
        ("Limit", format!("{} ({})", usage.name, usage.kind)),
        ("Keys", show_keys(&usage.keys)),
        ("Used", used),
        ("Remaining", or_unlimited(usage.remaining)),
    ];
    if usage.top_up > 0 {
        lines.push(("Topped up by", usage.top_up.to_string()));
    }
    lines.push(("Resets", or_blank(usage.reset_at.as_ref())));
    lines.extend(
        usage
            .history_from
            .clone()
            .map(|from| ("History from", from)),
    );
    let history = usage.history.as_deref().unwrap_or_default();
    if history.is_empty() {
        return fields(lines);
    }
    let row = |period: &PastPeriod| {
        vec![
            period.start.clone(),
            period.end.clone(),
            period.used.to_string(),
            or_unlimited(period.limit),
        ]
    };
    let history = table(&["FROM", "UNTIL", "USED", "OF"], history.iter().map(row));
    format!("{}\n\n{history}", fields(lines))
}

fn list_counters(page: &Counters) -> String {
    let row = |usage: &Usage| {
        vec![
            show_keys(&usage.keys),
            usage.used.to_string(),
            or_unlimited(usage.limit),
            usage.reserved.to_string(),
            or_unlimited(usage.remaining),
            or_blank(usage.reset_at.as_ref()),
        ]
    };
    let header = ["KEYS", "USED", "OF", "RESERVED", "REMAINING", "RESETS"];
    table(&header, page.counters.iter().map(row)) + &more(page.next_cursor.as_deref())
}

fn list_reservations(page: &Reservations) -> String {
    if page.reservations.is_empty() {
        return "No reservation is open.".to_owned();
    }
    let row = |reservation: &Reservation| {
        vec![
            reservation.id.clone(),
            or_blank(reservation.operation.as_ref()),
            reservation.units.to_string(),
            or_blank(reservation.expires_at.as_ref()),
            or_blank(reservation.keys.as_ref().map(show_keys)),
        ]
    };
    let header = ["RESERVATION", "OPERATION", "UNITS", "EXPIRES", "KEYS"];
    table(&header, page.reservations.iter().map(row)) + &more(page.next_cursor.as_deref())
}

fn more(cursor: Option<&str>) -> String {
    cursor.map_or_else(String::new, |cursor| {
        let flag = shell_line(["--cursor", cursor]);
        format!("\n\nThere are more: raise --limit, or add {flag}")
    })
}
