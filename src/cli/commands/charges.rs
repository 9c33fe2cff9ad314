//! `quorate charges`: prints the journal of charges, and can follow it.

use std::process::ExitCode;

use anyhow::Context;
use serde_json::value::RawValue;

use super::feed::{self, Feed, Page, Place};
use crate::cli::failure::misuse;
use crate::cli::flags::connection::Connection;
use crate::cli::output::{key_pairs, or_blank, show_keys};
use crate::client::{self, Transport};
use crate::wire::Charge;

#[derive(clap::Args)]
pub struct Args {
    /// Only this account's
    #[arg(long, value_name = "ID")]
    account: Option<String>,
    /// Only those that this quota has a part in
    #[arg(long, value_name = "LIMIT")]
    name: Option<String>,
    /// Only those at this time or later. A date, such as 2027-01-12, is in UTC
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// Only those before this
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
    #[command(flatten)]
    place: Place,
    /// [default: table, or with --json, jsonl]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Table,
    /// A charge on each line
    #[value(alias = "json")]
    Jsonl,
    /// A CloudEvent on each line
    Cloudevents,
}

pub async fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let as_table = match (args.format, args.connection.json) {
        (Some(Format::Table), true) => return Err(misuse("--json cannot print a table")),
        (Some(format), _) => format == Format::Table,
        (None, as_json) => !as_json,
    };
    feed::print(args, &args.connection.client()?, &args.place, as_table).await
}

impl Feed for Args {
    const NOUNS: [&str; 2] = ["charge", "charges"];
    const HEADER: &[&str] = &["ID", "AT", "TYPE", "OPERATION", "UNITS", "KEYS", "LABELS"];
    const IF_TRIMMED: &str =
        "take the missed totals from `quorate usage --from`, then remove the file";

    async fn page(&self, client: &Transport, after: Option<&str>) -> Result<Page, client::Error> {
        let format = (self.format == Some(Format::Cloudevents)).then_some("cloudevents");
        let query = [
            ("after", after),
            ("account", self.account.as_deref()),
            ("name", self.name.as_deref()),
            ("from", self.from.as_deref()),
            ("to", self.to.as_deref()),
            ("format", format),
        ];
        client.charges(&query).await
    }

    fn row(json: &RawValue) -> anyhow::Result<Vec<String>> {
        let charge: Charge = serde_json::from_str(json.get())
            .context("the node sent something that is no charge")?;
        let units = charge.quotas.iter();
        let units = Vec::from_iter(units.map(|(name, units)| format!("{name}={units}")));
        Ok(vec![
            charge.id,
            charge.at,
            charge.kind,
            or_blank(charge.operation),
            or_blank((!units.is_empty()).then(|| units.join(" "))),
            show_keys(&charge.keys),
            key_pairs(&charge.labels),
        ])
    }
}
