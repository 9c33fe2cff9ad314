//! What a bill is made from: the journal's charges, and the export of a quota's periods.

use std::io;

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;
use utoipa::openapi::{ObjectBuilder, Type};

use crate::api::failure::Failure;
use crate::api::json::{self, Json};
use crate::api::route::examples::{self, CHARGE_ID, MONTH_END};
use crate::api::route::{JSON_LINES, Params, Reply, Route, Segment, Shared, schemas};
use crate::api::text;
use crate::env::courtesy::make_way;
use crate::ledger::{Row, Time};
use crate::limiter::{Filter, Listed};
use crate::policy::{ACCOUNT_KEY, Limit};
use crate::text::csv_line;
use crate::wire::Role::Read;
use crate::wire::{Charge, Charges, CloudEvent, Code::*, ExportRow, JournalLine, Keys};

const CSV: &str = "text/csv";
const COLUMNS: [&str; 7] = [
    "start",
    "end",
    "limit",
    "confirmed",
    "reserved",
    "final",
    "granted",
];

pub fn routes() -> Vec<Route> {
    let start = "2027-01-01T00:00:00+00:00";
    let row = json!({"keys": {"account": "acme"}, "start": start, "end": MONTH_END, "limit": 1000, "confirmed": 201, "reserved": 250, "final": false, "granted": 0});
    let table = format!(
        "account,{}\r\nacme,{start},{MONTH_END},1000,201,250,false,0\r\n",
        COLUMNS.join(",")
    );
    vec![
        Route::new(Read, "GET /v1/charges", list_charges)
            .summary("Read the journal")
            .note("Every node gives the same. A page is empty only at the journal's end.")
            .gives("A page, in the order of the log.", json!({"charges": [examples::charge()], "next_cursor": CHARGE_ID, "has_more": false}))
            .fails([UnknownLimit, ForeignCursor, JournalTrimmed, ChargesLost, JournalUnavailable, UpgradePending]),
        Route::new(Read, "GET /v1/export/{name}", export)
            .in_path("A quota of the policy.", schemas::short_text(), "monthly")
            .summary("Export a quota's periods")
            .note("One frozen view, in no order. If it cannot be finished, the connection is broken off.")
            .gives_lines::<ExportRow>("A line for each counter and period that saw any use.", row)
            .gives_text(CSV, "With `format=csv`, each key has a column.", &table)
            .fails([UnknownLimit, BehindHistory]),
    ]
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum ChargeFormat {
    #[default]
    Json,
    CloudEvents,
}

/// The first is the default.
pub fn formats(names: &[&str], about: &str) -> ObjectBuilder {
    ObjectBuilder::new()
        .schema_type(Type::String)
        .description(Some(about))
        .enum_values(Some(names.iter().copied()))
        .default(Some(names[0].into()))
}

fn charge_formats() -> ObjectBuilder {
    let about = "With `cloudevents`, each charge is the `data` of a CloudEvent.";
    formats(&["json", "cloudevents"], about)
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
struct Reading {
    /// A page's `next_cursor`, or a charge's `id`; by default, the start.
    after: Option<String>,
    /// Only this account's.
    account: Option<String>,
    /// Only those that this quota has a part in.
    name: Option<String>,
    /// Only those whose `at` is this time or later. A date is in UTC.
    from: Option<String>,
    /// Only those before this.
    to: Option<String>,
    #[schema(schema_with = text::page_size_schema)]
    limit: Option<usize>,
    #[schema(schema_with = charge_formats)]
    format: ChargeFormat,
}

async fn list_charges(limiter: Shared, query: Params<Reading>) -> Reply<Charges> {
    let query = query?.0;
    let (_, size) = text::parse_page(None, query.limit)?;
    let after = query.after.filter(|it| !it.is_empty());
    let after = after.map(|it| text::parse_charge_id(&it)).transpose()?;
    let range = text::parse_range(query.from.as_deref(), query.to.as_deref())?;
    let [from, to] = range.map(|bound| bound.map(|it| it.time(&TimeZone::UTC)));
    let filter = Filter {
        account: query.account,
        name: query.name,
        from,
        to,
    };
    let page = limiter.charges.page(after, filter, size).await?;
    let lines = page
        .charges
        .into_iter()
        .inspect(|_| make_way())
        .map(|listed| match query.format {
            ChargeFormat::Json => JournalLine::Charge(describe_charge(listed)),
            ChargeFormat::CloudEvents => JournalLine::CloudEvent(as_event(listed)),
        });
    Ok(Json(Charges {
        charges: lines.collect(),
        next_cursor: text::charge_id(page.next),
        has_more: page.has_more,
    }))
}

pub fn describe_charge(Listed { id, keys, line }: Listed) -> Charge {
    let (charge, block) = (line.charge, line.block);
    let reference = charge.reference.as_deref();
    Charge {
        id: text::charge_id(id),
        at: text::instant(charge.at),
        kind: charge.kind.name().to_owned(),
        operation: charge.operation,
        request_id: reference.map(|it| it.request_id.to_string()),
        keys,
        labels: text::keys(reference.into_iter().flat_map(|it| it.labels.iter())),
        quotas: charge
            .quotas
            .iter()
            .map(|(name, units)| (name.to_string(), *units))
            .collect(),
        amounts: text::counts(&charge.amounts),
        uncharged: text::counts(&charge.uncharged),
        reservation: charge.reservation.map(text::reservation_id),
        log_index: block.log_index,
        decided_at: text::instant(block.decided_at),
    }
}

fn as_event(listed: Listed) -> CloudEvent {
    let source = format!("urn:quorate:{:016x}", listed.id.cluster);
    let charge = describe_charge(listed);
    let account = charge
        .keys
        .0
        .iter()
        .find(|it| it.0 == ACCOUNT_KEY)
        .map(|it| it.1.clone());
    CloudEvent {
        specversion: "1.0".to_owned(),
        id: charge.id.clone(),
        source,
        kind: "quorate.charge".to_owned(),
        time: charge.at.clone(),
        // The specification allows no other text there.
        subject: account.filter(|it| !it.is_empty() && !it.contains(char::is_control)),
        datacontenttype: "application/json".to_owned(),
        data: charge,
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum RowFormat {
    #[default]
    #[serde(alias = "json")]
    Jsonl,
    Csv,
}

fn row_formats() -> ObjectBuilder {
    formats(
        &["jsonl", "json", "csv"],
        "JSON Lines by either name, or CSV.",
    )
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
struct Range {
    /// Only periods that start then or later. A date is in each period's own zone. By default, all that are kept.
    from: Option<String>,
    /// Only those that start before this.
    to: Option<String>,
    #[schema(schema_with = row_formats)]
    format: RowFormat,
}

async fn export(limiter: Shared, name: Segment, query: Params<Range>) -> Result<Response, Failure> {
    let query = query?.0;
    let range = text::parse_range(query.from.as_deref(), query.to.as_deref())?;
    let (media_type, write): (_, fn(&_, _) -> _) = match query.format {
        RowFormat::Jsonl => (JSON_LINES.to_owned(), write_json),
        RowFormat::Csv => (format!("{CSV}; charset=utf-8"), write_csv),
    };
    let mut export = limiter.exports.start(&name?, range, write).await?;
    let mut head = Vec::new();
    if let RowFormat::Csv = query.format {
        csv_line(
            &mut head,
            export.limit.per.iter().map(String::as_str).chain(COLUMNS),
        );
    }
    let rest = stream::poll_fn(move |context| {
        let broken = || Some(Err(io::Error::other("the export was cut short")));
        (export.pieces.poll_recv(context))
            .map(|next| next.map_or_else(broken, |piece| piece.map(Ok)))
    });
    let body = Body::from_stream(stream::iter([Ok(head)]).chain(rest));
    Ok(([(CONTENT_TYPE, media_type)], body).into_response())
}

fn describe_row(limit: &Limit, (keys, row): (Keys, Row)) -> ExportRow {
    let (period, is_endless) = (row.period, row.period.end == Time::NEVER);
    let boundary = |at| (!is_endless).then(|| text::boundary(at, limit, row.account.as_deref()));
    ExportRow {
        keys,
        start: boundary(period.start),
        end: boundary(period.end),
        limit: row.limit,
        confirmed: period.confirmed,
        reserved: period.reserved,
        is_final: row.is_final,
        granted: row.granted,
    }
}

fn write_json(limit: &Limit, rows: Vec<(Keys, Row)>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for row in rows {
        json::append(&mut bytes, &describe_row(limit, row));
        bytes.push(b'\n');
    }
    bytes
}

fn write_csv(limit: &Limit, rows: Vec<(Keys, Row)>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for row in rows.into_iter().map(|it| describe_row(limit, it)) {
        let figures = [
            row.start.unwrap_or_default(),
            row.end.unwrap_or_default(),
            row.limit.map(|it| it.to_string()).unwrap_or_default(),
            row.confirmed.to_string(),
            row.reserved.to_string(),
            row.is_final.to_string(),
            row.granted.to_string(),
        ];
        csv_line(
            &mut bytes,
            row.keys
                .0
                .iter()
                .map(|it| &it.1)
                .chain(&figures)
                .map(String::as_str),
        );
    }
    bytes
}
