//! `quorate usage`: one counter, a limit's most used counters, the open reservations, or an export.

mod export;

use std::process::ExitCode;

use crate::cli::flags::connection::Connection;
use crate::cli::flags::paging::{Paging, more};
use crate::cli::flags::values;
use crate::cli::output::{
    clean, fields, key_pairs, or_blank, or_never, or_unlimited, show_keys, table,
};
use crate::wire::{Balance, Code, Counters, Keys, PastPeriod, Reservation, Reservations, Usage};

#[derive(clap::Args)]
pub struct Args {
    /// A limit of the policy
    #[arg(value_name = "LIMIT", required_unless_present = "reservations")]
    name: Option<String>,
    /// Picks one counter. With no keys, the most used counters are listed
    #[arg(value_name = "KEY=VALUE", conflicts_with_all = ["rows", "cursor"])]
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
    #[command(flatten)]
    paging: Paging,
    #[command(flatten)]
    export: export::Args,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let keys = values::keys(args.keys.iter().chain(&args.key))?;
    let shown = match &args.name {
        Some(name) if args.export.is_given() => args.export.run(name, &args.connection).await,
        Some(name) => args.show_limit(name, &keys).await,
        None => args.show_reservations().await,
    };
    shown.map(|()| ExitCode::SUCCESS)
}

impl Args {
    async fn show_limit(&self, name: &str, keys: &Keys) -> anyhow::Result<()> {
        let client = self.connection.client()?;
        if !self.spent && !self.paging.is_given() {
            // Only the cluster knows whether the limit has keys, or just one counter.
            match client.usage(name, keys).await {
                Err(error) if keys.0.is_empty() && error.is(Code::MissingKey) => {}
                usage => return self.connection.show(&usage?, describe_counter),
            }
        }
        let counters = client
            .counters(name, self.spent, &self.paging.page())
            .await?;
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
        let reservations = client.reservations(operation, &self.paging.page()).await?;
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
        ("Keys", counter_keys(usage)),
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
    let mut parts = vec![fields(lines)];
    parts.extend(
        usage
            .grants
            .as_deref()
            .filter(|it| !it.is_empty())
            .map(list_grants),
    );
    parts.extend(
        usage
            .history
            .as_deref()
            .filter(|it| !it.is_empty())
            .map(list_history),
    );
    parts.join("\n\n")
}

/// With the window that requests state, which picks a counter as a key does.
fn counter_keys(usage: &Usage) -> String {
    match usage.window_ms {
        Some(window_ms) => format!("{} window_ms={window_ms}", key_pairs(&usage.keys))
            .trim_start()
            .to_owned(),
        None => show_keys(&usage.keys),
    }
}

fn list_grants(grants: &[Balance]) -> String {
    let row = |grant: &Balance| {
        let expires = or_never(grant.expires_at.as_ref());
        vec![grant.id.to_string(), grant.remaining.to_string(), expires]
    };
    table(&["GRANT", "REMAINING", "EXPIRES"], grants.iter().map(row))
}

fn list_history(history: &[PastPeriod]) -> String {
    let has_grants = history.iter().any(|period| period.granted > 0);
    let mut header = vec!["FROM", "UNTIL", "USED", "OF"];
    header.extend(has_grants.then_some("GRANTED"));
    let row = |period: &PastPeriod| {
        let mut row = vec![
            period.start.clone(),
            period.end.clone(),
            period.used.to_string(),
            or_unlimited(period.limit),
        ];
        row.extend(has_grants.then(|| period.granted.to_string()));
        row
    };
    table(&header, history.iter().map(row))
}

fn list_counters(page: &Counters) -> String {
    let row = |usage: &Usage| {
        vec![
            counter_keys(usage),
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
