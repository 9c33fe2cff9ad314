//! `quorate check`: one real decision, and what each limit had to do with it.

use std::collections::BTreeMap;
use std::process::ExitCode;

use crate::cli::failure::{exit_code, misuse};
use crate::cli::flags::connection::Connection;
use crate::cli::flags::values;
use crate::cli::output::{
    BAD, GOOD, clean, fields, or_blank, or_unlimited, paint, shell_line, show_duration, table,
};
use crate::wire::{CheckBody, Decider, Decision, Keys, LimitState, StatedLimit};

#[derive(clap::Args)]
#[command(
    override_usage = "quorate check [OPTIONS] <OPERATION> [KEY=VALUE]...\n       \
                            quorate check [OPTIONS] --method <METHOD> --path <PATH> [KEY=VALUE]..."
)]
pub struct Args {
    /// An operation of the policy
    #[arg(required_unless_present_any = ["method", "path"])]
    operation: Option<String>,
    /// Who or what is counted, such as account=acme
    #[arg(value_name = "KEY=VALUE")]
    keys: Vec<String>,
    /// Another way to give a key
    #[arg(long, value_name = "KEY=VALUE")]
    key: Vec<String>,
    /// With --path, lets the policy's routes pick the operation
    #[arg(long, requires = "path")]
    method: Option<String>,
    /// The request's path, whose parameters become keys
    #[arg(long, requires = "method")]
    path: Option<String>,
    /// The units to charge [default: the operation's cost]
    #[arg(long, value_name = "UNITS", value_parser = values::count)]
    cost: Option<u64>,
    /// One of the policy's amounts, such as input_tokens=1200
    #[arg(long = "amount", value_name = "NAME=N", value_parser = read_amount)]
    amounts: Vec<(String, u64)>,
    /// Text for the journal to keep with the charge
    #[arg(long = "label", value_name = "NAME=TEXT", value_parser = read_label)]
    labels: Vec<(String, String)>,
    /// The value of a limit with `from_request`, and a rate's window: anything=10/1s
    #[arg(long = "request-limit", value_name = "LIMIT=N[/WINDOW]", value_parser = read_limit)]
    limits: Vec<(String, StatedLimit)>,
    /// The request's size, such as 512 or 2MiB
    #[arg(long, value_parser = values::size_bytes)]
    size: Option<u64>,
    /// Queue for up to this long, such as 5s, until the request fits
    #[arg(long = "wait", value_name = "DURATION", value_parser = values::duration_ms)]
    wait_ms: Option<u64>,
    /// Give the answer, but spend nothing
    #[arg(long)]
    dry_run: bool,
    /// Hold the units until they are confirmed or released
    #[arg(long)]
    reserve: bool,
    /// How long the reservation lasts [default: the operation's ttl]
    #[arg(long = "ttl", value_name = "DURATION", requires = "reserve", value_parser = values::duration_ms)]
    ttl_ms: Option<u64>,
    /// Charge work that is done, which no limit refuses
    #[arg(long, conflicts_with_all = ["reserve", "ttl_ms", "dry_run", "wait_ms"])]
    record: bool,
    /// When that work was done: a time, or a date in UTC [default: now]
    #[arg(long, value_name = "TIME", requires = "record", value_parser = values::instant)]
    at: Option<String>,
    /// For 24 hours, a repeat with this key gets the first answer again
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    /// Stands for the request's content, which a repeat must share
    #[arg(long, value_name = "TEXT", requires = "idempotency_key")]
    fingerprint: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let body = args.body()?;
    let client = args.connection.client()?;
    let route = match (args.record, args.reserve) {
        (true, _) => "record",
        (_, true) => "reserve",
        _ => "check",
    };
    let decision = client.decide(&body, route).await?;
    let explain = |decision: &Decision| explain(decision, client.url(), args.record);
    args.connection.show(&decision, explain)?;
    Ok(exit_code(decision.value.allowed))
}

impl Args {
    fn body(&self) -> anyhow::Result<CheckBody> {
        // With a route there is no operation, so the first word is already a key.
        let first_key = self.operation.as_ref().filter(|word| word.contains('='));
        let operation = self.operation.clone().filter(|_| first_key.is_none());
        if operation.is_some() == self.path.is_some() {
            return Err(misuse(
                "give either an operation, before the keys, or --method and --path",
            ));
        }
        Ok(CheckBody {
            operation,
            method: self.method.as_deref().map(str::to_uppercase),
            path: self.path.clone(),
            keys: values::keys(first_key.into_iter().chain(&self.keys).chain(&self.key))?,
            cost: self.cost,
            size: self.size,
            idempotency_key: self.idempotency_key.clone(),
            fingerprint: self.fingerprint.clone(),
            ttl_ms: self.ttl_ms,
            wait_ms: self.wait_ms,
            dry_run: self.dry_run,
            amounts: by_name("amount", &self.amounts)?,
            limits: by_name("limit", &self.limits)?,
            labels: Keys(Vec::from_iter(by_name("label", &self.labels)?)),
            at: self.at.clone(),
        })
    }
}

fn by_name<T: Clone>(noun: &str, given: &[(String, T)]) -> anyhow::Result<BTreeMap<String, T>> {
    let mut all = BTreeMap::new();
    for (name, value) in given {
        if all.insert(name.clone(), value.clone()).is_some() {
            return Err(misuse(format!("the {noun} `{name}` is given twice")));
        }
    }
    Ok(all)
}

fn split<'a>(text: &'a str, example: &str) -> Result<(String, &'a str), String> {
    let pair = text.split_once('=').filter(|it| !it.0.trim().is_empty());
    let (name, value) = pair.ok_or_else(|| format!("write it like {example}"))?;
    Ok((name.trim().to_owned(), value))
}

fn read_amount(text: &str) -> Result<(String, u64), String> {
    let (name, count) = split(text, "input_tokens=1200")?;
    Ok((name, values::count(count)?))
}

fn read_label(text: &str) -> Result<(String, String), String> {
    split(text, "feature=chat").map(|(name, text)| (name, text.to_owned()))
}

fn read_limit(text: &str) -> Result<(String, StatedLimit), String> {
    let (name, value) = split(text, "anything=10, or anything=10/1s")?;
    let mut parts = value.splitn(2, '/');
    let limit = parts.next().map(values::count).transpose()?;
    let window_ms = parts.next().map(values::duration_ms).transpose()?;
    Ok((name, StatedLimit { limit, window_ms }))
}

fn explain(decision: &Decision, url: &str, is_record: bool) -> String {
    let limits = if decision.limits.is_empty() {
        "No limit counts this request.".to_owned()
    } else {
        let header = ["LIMIT", "VERDICT", "USED", "OF", "REMAINING", "RESETS"];
        let rows = decision.limits.iter();
        table(
            &header,
            rows.map(|limit| limit_row(decision, limit, is_record)),
        )
    };
    let details = fields(details(decision, url));
    format!("{}\n\n{limits}\n\n{details}", headline(decision, is_record))
}

fn headline(decision: &Decision, is_record: bool) -> String {
    let verdict = match decision.allowed {
        true if is_record => paint("Recorded:", GOOD),
        true => paint("Admitted:", GOOD),
        false => paint("Refused:", BAD),
    };
    let mut line = format!("{} at a cost of {}", decision.operation, decision.cost);
    if let Some(limit) = &decision.refused_by {
        let kind = or_blank(decision.kind.as_ref());
        line += &format!(", by the {kind} limit {limit}. ");
        line += &match decision.retry_after_ms.flatten() {
            Some(wait_ms) => format!("Retry in {}", show_duration(wait_ms)),
            None => "Waiting will not help".to_owned(),
        };
    }
    if decision.delay_ms > 0 {
        line += &format!(", after a delay of {}", show_duration(decision.delay_ms));
    }
    if decision.replayed {
        line += ". This repeats an earlier request, so the work must not be done again";
    }
    if decision.dry_run {
        line += ". This was a dry run, so nothing was spent";
    }
    format!("{verdict} {}.", clean(&line))
}

fn limit_row(decision: &Decision, limit: &LimitState, is_record: bool) -> Vec<String> {
    let verdict = if decision.refused_by.as_ref() == Some(&limit.name) {
        "refuses"
    } else if is_record {
        "counts"
    } else if limit.shadow && limit.would_refuse {
        "would refuse (shadow)"
    } else if limit.shadow {
        "admits (shadow)"
    } else if decision.allowed {
        "admits"
    } else {
        // A refusal names one limit, and does not say whether the others had room.
        "not charged"
    };
    vec![
        limit.name.to_string(),
        verdict.to_owned(),
        limit.used.to_string(),
        or_unlimited(limit.limit),
        or_unlimited(limit.remaining),
        or_blank(limit.reset_at.as_ref()),
    ]
}

fn details(decision: &Decision, url: &str) -> Vec<(&'static str, String)> {
    let mut details = Vec::new();
    details.extend(decision.error.iter().map(|it| ("Error", it.to_string())));
    let uncharged = decision.uncharged.iter();
    details.extend(uncharged.map(|(limit, units)| ("Uncharged", format!("{units} over {limit}"))));
    details.extend(decision.state.iter().map(|it| ("State", it.clone())));
    details.extend(decision.result.iter().map(|it| ("Result", it.to_string())));
    if let Some(reservation) = &decision.reservation {
        details.push(("Reservation", reservation.id.clone()));
        if matches!(decision.state.as_deref(), None | Some("open")) {
            let curl = |ending: &str| {
                let url = format!("{url}/v1/reservations/{}/{ending}", reservation.id);
                shell_line(["curl", "-X", "POST", &url])
            };
            details.push(("Expires", reservation.expires_at.clone()));
            details.push(("To confirm", curl("confirm")));
            details.push(("To release", curl("release")));
        }
    }
    let decider = match (decision.decided, &decision.place) {
        (Decider::Local, _) => "by the node alone".to_owned(),
        (Decider::Leader, None) => "by the leader".to_owned(),
        (Decider::Leader, Some(place)) => {
            format!("by the leader, in log entry {}", place.log_index)
        }
    };
    details.push(("Decided", decider));
    details.push(("Request", decision.request_id.clone()));
    details
}
