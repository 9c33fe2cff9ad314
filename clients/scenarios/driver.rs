//! The Rust client's driver, as README.md describes it.

use std::collections::{BTreeMap, HashMap};
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use http::HeaderMap;
use parking_lot::Mutex;
use quorate::{
    Admission, ChargeQuery, Client, Error, Grant, GrantQuery, Hold, NewGrant, Request, Reservation,
};
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

#[derive(Default)]
struct Driver {
    /// The last is the one in use.
    clients: Mutex<Vec<Client>>,
    holds: Mutex<HashMap<String, Reservation>>,
}

enum Failure {
    Client(Error),
    Raised,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure::Client(error)
    }
}

fn main() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _entered = runtime.enter();
    let (driver, mut tasks) = (Arc::new(Driver::default()), JoinSet::new());
    let mut running = HashMap::<u64, oneshot::Sender<()>>::new();
    for line in std::io::stdin().lines() {
        let command: Value = serde_json::from_str(&line.unwrap()).unwrap();
        let id = command["id"].as_u64().unwrap();
        if command["do"] == "cancel" {
            running.remove(&command["call"].as_u64().unwrap());
            println!("{}", json!({"id": id, "ok": {}}));
            continue;
        }
        let (driver, (cancel, cancelled)) = (driver.clone(), oneshot::channel());
        running.insert(id, cancel);
        tasks.spawn(async move {
            let mut answer = tokio::select! {
                answer = driver.answer(&command) => answer,
                _ = cancelled => json!({"error": {"type": "cancelled", "message": ""}}),
            };
            answer["id"] = id.into();
            println!("{answer}");
        });
    }
    runtime.block_on(async {
        tasks.join_all().await;
        let clients = driver.clients.lock().clone();
        for client in clients {
            client.flush().await.unwrap();
        }
    });
}

impl Driver {
    async fn answer(&self, command: &Value) -> Value {
        match self.run(command).await {
            Ok(ok) => json!({"ok": ok}),
            Err(Failure::Client(error)) => json!({"error": describe_error(&error)}),
            Err(Failure::Raised) => json!({"error": {"type": "raised", "message": ""}}),
        }
    }

    async fn run(&self, command: &Value) -> Result<Value, Failure> {
        if command["do"] == "open" {
            let nodes = command["nodes"].as_array().unwrap().iter().map(text);
            let mut builder = Client::builder(nodes).token(text(&command["token"]));
            if let Some(deadline) = command.get("deadline_ms") {
                builder = builder.deadline(duration(deadline));
            }
            self.clients.lock().push(builder.build()?);
            return Ok(json!({}));
        }
        let client = self.clients.lock().last().unwrap().clone();
        let request = || request(&command["request"]);
        let take = || self.holds.lock().remove(text(&command["hold"])).unwrap();
        let keep = |hold| (self.holds.lock()).insert(text(&command["hold"]).to_owned(), hold);
        Ok(match text(&command["do"]) {
            "check" => describe_admission(&client.check(&request()).await?),
            "record" => {
                let it = client.record(&request()).await?;
                json!({"cost": it.cost, "replayed": it.replayed, "uncharged": it.uncharged})
            }
            "reserve" => {
                let reservation = client.reserve(&request()).await?;
                let admission = describe_admission(reservation.admission());
                keep(reservation);
                admission
            }
            "extend" => {
                let reservation = take();
                let extended = reservation.extend(hold(command)).await;
                keep(reservation);
                extended.map(|()| json!({}))?
            }
            "confirm" => confirm(take(), command).await?,
            "release" => {
                let mut reservation = take();
                reservation.set_strike(command["strike"] != false);
                reservation.release().await.map(|()| json!({}))?
            }
            "work" => {
                let reservation = client.reserve(&request()).await?;
                println!("{}", json!({"id": command["id"], "working": true}));
                match text(&command["then"]) {
                    "return" => confirm(reservation, command).await?,
                    "raise" => return Err(Failure::Raised),
                    _ => pending().await,
                }
            }
            "together" => {
                let calls = command["calls"].as_array().unwrap().iter();
                json!({"answers": join_all(calls.map(|call| self.answer(call))).await})
            }
            _ => bill(&client, command).await?,
        })
    }
}

async fn confirm(mut reservation: Reservation, command: &Value) -> Result<Value, Error> {
    if let Some(units) = command.get("units") {
        reservation.set_units(count(units));
    }
    for (name, amount) in fields(&command["amounts"]) {
        reservation.set_amount(name, count(amount));
    }
    if let Some(result) = command.get("result") {
        reservation.set_result(result)?;
    }
    reservation.confirm().await?;
    Ok(json!({"uncharged": reservation.uncharged()}))
}

async fn bill(client: &Client, command: &Value) -> Result<Value, Error> {
    let keys = || fields(&command["keys"]).map(|(name, value)| (name, text(value)));
    let page_size = || count(&command["page_size"]) as u16;
    let mut all = Vec::new();
    match text(&command["do"]) {
        "usage" => {
            let keys = Vec::from_iter(keys());
            let it = client.usage(text(&command["name"]), keys).await?;
            let grants = it.grants.iter();
            let grants = grants.map(|it| json!({"id": it.id, "remaining": it.remaining}));
            Ok(json!({
                "limit": it.limit, "used": it.used, "confirmed": it.confirmed,
                "reserved": it.reserved, "remaining": it.remaining, "grants": Vec::from_iter(grants),
            }))
        }
        "grant" => (client.grant(&grant(&command["grant"])).await).map(describe_grant),
        "void_grant" => (client.void_grant(text(&command["grant"])).await).map(describe_grant),
        "grants" => {
            let query = GrantQuery::new().name(text(&command["name"]));
            let mut query =
                keys().fold(query.page_size(page_size()), |all, it| all.key(it.0, it.1));
            loop {
                let page = client.grants(&query).await?;
                all.extend(page.grants.into_iter().map(describe_grant));
                match page.next_cursor {
                    Some(cursor) => query = query.after(cursor),
                    None => return Ok(json!({"grants": all})),
                }
            }
        }
        "charges" => {
            let mut query = fields(command).fold(ChargeQuery::new(), |query, it| match it {
                ("account", id) => query.account(text(id)),
                ("name", name) => query.name(text(name)),
                ("after", cursor) => query.after(text(cursor)),
                ("page_size", _) => query.page_size(page_size()),
                _ => query,
            });
            loop {
                let page = client.charges(&query).await?;
                all.extend(page.charges.iter().map(|it| {
                    json!({
                        "id": it.id, "type": it.kind, "keys": it.keys, "labels": it.labels,
                        "quotas": it.quotas, "amounts": it.amounts,
                    })
                }));
                if !page.has_more {
                    return Ok(json!({"charges": all, "next_cursor": page.next_cursor}));
                }
                query = query.after(page.next_cursor);
            }
        }
        other => panic!("unknown command {other}"),
    }
}

fn request(body: &Value) -> Request {
    let start = match body.get("operation") {
        Some(operation) => Request::operation(text(operation)),
        None => Request::route(&text(&body["method"]).parse().unwrap(), text(&body["path"])),
    };
    fields(body).fold(start, |request, (field, value)| match field {
        "operation" | "method" | "path" => request,
        "keys" => fields(value).fold(request, |all, it| all.key(it.0, text(it.1))),
        "labels" => fields(value).fold(request, |all, it| all.label(it.0, text(it.1))),
        "amounts" => fields(value).fold(request, |all, it| all.amount(it.0, count(it.1))),
        "limits" => fields(value).fold(request, |request, (name, stated)| {
            fields(stated).fold(request, |request, it| match it {
                ("limit", limit) => request.limit(name, count(limit)),
                (_, window) => request.window(name, duration(window)),
            })
        }),
        "cost" => request.cost(count(value)),
        "size" => request.size(count(value)),
        "ttl_ms" => request.ttl(duration(value)),
        "wait_ms" => request.wait(duration(value)),
        "idempotency_key" => request.idempotency_key(text(value)),
        "fingerprint" => request.fingerprint(text(value)),
        "at" => request.at(text(value)),
        other => panic!("unknown field {other}"),
    })
}

fn hold(command: &Value) -> Hold {
    fields(command).fold(Hold::new(), |hold, (field, value)| match field {
        "ttl_ms" => hold.ttl(duration(value)),
        "units" => hold.units(count(value)),
        "amounts" => fields(value).fold(hold, |all, it| all.amount(it.0, count(it.1))),
        _ => hold,
    })
}

fn grant(body: &Value) -> NewGrant {
    let (id, name) = (text(&body["id"]), text(&body["name"]));
    let start = NewGrant::new(id, name, count(&body["units"]));
    fields(body).fold(start, |grant, (field, value)| match field {
        "keys" => fields(value).fold(grant, |all, it| all.key(it.0, text(it.1))),
        "starts_at" => grant.starts_at(text(value)),
        "expires_at" => grant.expires_at(text(value)),
        "priority" => grant.priority(value.as_i64().unwrap() as i32),
        "note" => grant.note(text(value)),
        _ => grant,
    })
}

fn describe_admission(it: &Admission) -> Value {
    let limits = it.limits.iter().map(
        |it| json!({"name": it.name, "limit": it.limit, "remaining": it.remaining, "used": it.used}),
    );
    json!({
        "operation": it.operation, "cost": it.cost, "limits": Vec::from_iter(limits),
        "headers": describe_headers(&it.headers),
    })
}

fn describe_headers(headers: &HeaderMap) -> BTreeMap<&str, &str> {
    let pairs = headers.iter();
    BTreeMap::from_iter(pairs.map(|(name, value)| (name.as_str(), value.to_str().unwrap())))
}

fn describe_grant(it: Grant) -> Value {
    json!({
        "id": it.id, "units": it.units, "remaining": it.remaining, "voided": it.voided,
        "priority": it.priority, "note": it.note, "replayed": it.replayed,
    })
}

fn describe_error(error: &Error) -> Value {
    let mut found = match (error, error.refusal()) {
        (_, Some(it)) => json!({
            "refused_by": it.refused_by, "status": it.status.as_u16(), "error": it.error,
            "retry_after_ms": it.retry_after.map(|wait| wait.as_millis() as u64),
            "headers": describe_headers(&it.headers), "may_have_spent": it.may_have_spent,
        }),
        (Error::Replayed(it), _) => json!({"result": it.result, "is_open": it.is_open}),
        (Error::Invalid { code, .. } | Error::Ended { code, .. }, _) => json!({"code": code}),
        (Error::Unavailable { may_have_spent, .. }, _) => json!({"may_have_spent": may_have_spent}),
        _ => json!({}),
    };
    found["message"] = error.to_string().into();
    found["type"] = Value::from(match error {
        Error::RateLimited(_) => "rate_limited",
        Error::QuotaSpent(_) => "quota_spent",
        Error::CapReached(_) => "cap_reached",
        Error::TooLarge(_) => "too_large",
        Error::NoSlot(_) => "no_slot",
        Error::LockedOut(_) => "locked_out",
        Error::Refused(_) => "refused",
        Error::Banned { .. } => "banned",
        Error::Replayed(_) => "replayed",
        Error::Conflict { .. } => "conflict",
        Error::Invalid { .. } => "invalid",
        Error::Unauthorized { .. } => "unauthorized",
        Error::DoesNotFit { .. } => "does_not_fit",
        Error::Ended { .. } => "ended",
        Error::StateFull { .. } => "state_full",
        Error::Unavailable { .. } => "unavailable",
        _ => "unknown",
    });
    found
}

/// Nothing, if it is not an object.
fn fields(object: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let pairs = object.as_object().into_iter().flatten();
    pairs.map(|(name, value)| (name.as_str(), value))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn count(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

fn duration(ms: &Value) -> Duration {
    Duration::from_millis(count(ms))
}
