//! Turns a request into HTTP, and what comes back into a recorded call.
//!
//! Only a connection that was never made, or the node's own word, shows that a request had no
//! effect. Every other failure is unknown. Nothing is ever sent twice.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::history::{self, Answer, Call, Event, Handle, Level, Place, Recorder, Request};
use crate::testbed::{Endpoints, Exchange};
use crate::workload::{self, AMOUNT, OVERRIDDEN, PLAN, Policy, Workload};

/// A second more than a running node may take.
pub const TIMEOUT: Duration = Duration::from_secs(3);

/// Real nodes, over HTTP.
#[derive(Clone)]
pub struct Api {
    http: reqwest::Client,
    addresses: Arc<[SocketAddr]>,
}

impl Api {
    pub fn new(addresses: Arc<[SocketAddr]>) -> Api {
        // The workspace builds reqwest with TLS, which would look for the machine's authorities.
        let builder = reqwest::Client::builder().tls_certs_only([]);
        let builder = builder.no_proxy().timeout(TIMEOUT);
        let builder = builder.retry(reqwest::retry::never());
        let builder = builder.redirect(reqwest::redirect::Policy::none());
        Api {
            http: builder.build().expect("a client without TLS can be built"),
            addresses,
        }
    }

    pub fn request(&self, node: usize, method: Method, path: &str) -> reqwest::RequestBuilder {
        let url = format!("http://{}{path}", self.addresses[node]);
        self.http.request(method, url)
    }
}

impl Endpoints for Api {
    fn nodes(&self) -> usize {
        self.addresses.len()
    }

    fn send(
        &self,
        node: usize,
        method: Method,
        path: &str,
        body: String,
        limit: Duration,
    ) -> BoxFuture<'static, Exchange> {
        let request = self.request(node, method, path).body(body).timeout(limit);
        let exchange = async {
            let response = request.send().await?;
            Ok((response.status().as_u16(), response.bytes().await?.into()))
        };
        Box::pin(async { exchange.await.map_err(|error| failure(&error)) })
    }
}

#[derive(Clone)]
pub struct Client {
    pub api: Arc<dyn Endpoints>,
    pub recorder: Arc<Recorder>,
    pub policy: Policy,
}

impl Client {
    pub async fn call(
        &self,
        node: usize,
        workload: Workload,
        subject: u64,
        request: Request,
    ) -> Call {
        let (method, path, body) = encode(workload, subject, &request, self.policy);
        let sent_us = self.recorder.now_us();
        let exchange = self.api.send(node, method, &path, body, TIMEOUT);
        let (exchange, answered_us) = (exchange.await, self.recorder.now_us());
        let mut call = Call {
            node,
            sent_us,
            answered_us,
            workload,
            subject,
            request,
            answer: Answer::Changed,
            place: None,
            limits: Vec::new(),
            delay_ms: None,
            uncharged: None,
        };
        call.answer = match exchange {
            Ok((status, body)) => decode(&mut call, status, &body).unwrap_or_else(|| {
                Answer::Malformed(format!("{status} {}", String::from_utf8_lossy(&body)))
            }),
            Err(failure) => failure,
        };
        self.recorder.record(Event::Call(call.clone()));
        call
    }
}

fn failure(error: &reqwest::Error) -> Answer {
    if error.is_connect() {
        Answer::NotApplied(history::NO_CONNECTION.into())
    } else if error.is_timeout() {
        Answer::Unknown(history::TIMED_OUT.into())
    } else {
        Answer::Unknown(history::CONNECTION_LOST.into())
    }
}

fn encode(
    workload: Workload,
    subject: u64,
    request: &Request,
    policy: Policy,
) -> (Method, String, String) {
    let operation = workload::name(&workload);
    let account = workload::account(workload, subject);
    let counting = |field: &str, units: Option<u64>, mut body: Value| {
        match units {
            Some(units) if workload == Workload::Metering => {
                body["amounts"] = json!({AMOUNT: units})
            }
            _ => body[field] = units.into(),
        }
        body
    };
    let post = |path: String, mut body: Value| {
        let fields = body.as_object_mut().expect("bodies are objects");
        fields.retain(|_, value| !value.is_null());
        (Method::POST, path, body.to_string())
    };
    let decide = |verb: &str, cost: u64, key: Option<u64>, ttl_ms: Option<u64>| {
        let keys = match request {
            Request::Invent(key) => json!({"account": "hostile", "key": key}),
            _ if workload == Workload::Crowded => json!({"account": account, "key": "own"}),
            _ => json!({"account": account}),
        };
        let at = match request {
            Request::Record { at_ms, .. } => at_ms.map(instant),
            _ => None,
        };
        let body = json!({
            "operation": operation, "keys": keys, "at": at,
            "idempotency_key": key.map(|key| format!("key-{key}")), "ttl_ms": ttl_ms,
            "size": (workload == Workload::Shadow).then_some(cost),
        });
        post(format!("/v1/{verb}"), counting("cost", Some(cost), body))
    };
    let settle = |id: &str, verb: &str, body| post(format!("/v1/reservations/{id}/{verb}"), body);
    let quota = || workload.quota().expect("it is asked only of quotas").0;
    let adjust = |verb: &str, units: Option<u64>| {
        let body = json!({"name": quota(), "keys": {"account": account}, "units": units});
        post(format!("/v1/{verb}"), body)
    };
    match request {
        Request::Check { cost, key } => decide("check", *cost, *key, None),
        Request::Invent(_) => decide("check", 1, None, None),
        Request::Reserve { cost, key, ttl_ms } => decide("reserve", *cost, *key, Some(*ttl_ms)),
        Request::Confirm { id, units } => {
            settle(id, "confirm", counting("units", *units, json!({})))
        }
        Request::Resize { id, units } => {
            settle(id, "extend", counting("units", Some(*units), json!({})))
        }
        Request::Record { cost, .. } => decide("record", *cost, None, None),
        Request::Grant {
            id,
            units,
            priority,
            expires_ms,
        } => {
            let body = json!({
                "id": id, "name": quota(), "keys": {"account": account}, "units": units,
                "priority": priority, "expires_at": expires_ms.map(instant),
            });
            post("/v1/grants".into(), body)
        }
        Request::Void(id) => (Method::DELETE, format!("/v1/grants/{id}"), String::new()),
        Request::Grants => (Method::GET, grants_path(workload, subject), String::new()),
        Request::Override => {
            let body = json!({"keys": {"account": account}, "limit": OVERRIDDEN}).to_string();
            (Method::PUT, format!("/v1/overrides/{}", quota()), body)
        }
        Request::Schedule { at_ms } => {
            let body = json!({"scheduled": {"at": instant(*at_ms), "plan": PLAN}}).to_string();
            (Method::PUT, format!("/v1/accounts/{account}"), body)
        }
        Request::Release { id, strike: true } => settle(id, "release", json!({})),
        Request::Release { id, .. } => settle(id, "release", json!({"strike": false})),
        Request::Extend { id, ttl_ms } => settle(id, "extend", json!({"ttl_ms": ttl_ms})),
        Request::Refund(units) => adjust("refund", Some(*units)),
        Request::TopUp(units) => adjust("top-up", Some(*units)),
        Request::Reset => adjust("reset", None),
        Request::Seats(seats) => {
            let body = json!({"seats": seats}).to_string();
            (Method::PUT, format!("/v1/accounts/{account}"), body)
        }
        Request::Policy(per_seat) => (Method::PUT, "/v1/policy".into(), policy.text(*per_seat)),
        Request::Usage | Request::FinalUsage => {
            let path = format!("/v1/usage/{}?account={account}", quota());
            (Method::GET, path, String::new())
        }
    }
}

pub fn grants_path(workload: Workload, subject: u64) -> String {
    let (quota, _) = workload.quota().expect("only a quota has grants");
    let account = workload::account(workload, subject);
    format!("/v1/grants?name={quota}&account={account}&limit=1000")
}

/// Also gives the call its place and its figures. `None` if the API may not answer so.
fn decode(call: &mut Call, status: u16, body: &[u8]) -> Option<Answer> {
    let body: Value = serde_json::from_slice(body).ok()?;
    let is_new = call.request.is_new() || call.request == Request::Grants;
    let answer = match status {
        200 => success(call, &body)?,
        400 | 404 | 409 if is_new && body["log_index"].is_null() => {
            Answer::Premature(text(&body["error"]["code"])?)
        }
        400 if is_new => Answer::Rejected(text(&body["error"]["code"])?),
        402 | 403 | 413 | 423 | 429 if body["allowed"] == false => Answer::Refused {
            by: text(&body["refused_by"])?,
        },
        404 | 409 => Answer::Rejected(text(&body["error"]["code"])?),
        503 => match body["outcome"].as_str()? {
            "not_applied" => Answer::NotApplied(text(&body["error"]["code"])?),
            "unknown" => Answer::Unknown(text(&body["error"]["code"])?),
            _ => return None,
        },
        _ => return None,
    };
    let place = match body["log_index"].as_u64() {
        Some(index) => Some(Place {
            index,
            offset: body["log_offset"].as_u64()?,
            at_ms: time_ms(&body["decided_at"])?,
        }),
        None => None,
    };
    let level = |level: &Value| {
        Some(Level {
            name: text(&level["name"])?,
            limit: level["limit"].as_u64()?,
            used: level["used"].as_u64()?,
            reset_ms: time_ms(&level["reset_at"]),
            would_refuse: level["would_refuse"] == true,
        })
    };
    let limits = body["limits"].as_array().into_iter().flatten();
    call.limits = limits.map(level).collect::<Option<_>>()?;
    (call.place, call.delay_ms) = (place, body["delay_ms"].as_u64());
    call.uncharged = (call.workload.quota()).and_then(|(name, _)| body["uncharged"][name].as_u64());
    Some(answer)
}

fn success(call: &Call, body: &Value) -> Option<Answer> {
    Some(match call.request {
        Request::Check { .. }
        | Request::Reserve { .. }
        | Request::Record { .. }
        | Request::Invent(_)
            if body["allowed"] != true =>
        {
            return None;
        }
        Request::Check { .. }
        | Request::Reserve { .. }
        | Request::Record { .. }
        | Request::Invent(_) => Answer::Admitted {
            cost: body["cost"].as_u64()?,
            reservation: match &body["reservation"] {
                Value::Null => None,
                handle => Some(Handle {
                    id: handle["id"].as_str()?.into(),
                    expires_ms: time_ms(&handle["expires_at"])?,
                }),
            },
            replayed: match body["replayed"].as_bool() {
                Some(true) => Some(text(&body["state"])?),
                _ => None,
            },
        },
        Request::Confirm { .. }
        | Request::Release { .. }
        | Request::Extend { .. }
        | Request::Resize { .. } => Answer::Settled {
            state: text(&body["state"])?,
            units: match call.workload {
                Workload::Metering => body["amounts"][AMOUNT].as_u64().unwrap_or(0),
                _ => body["units"].as_u64()?,
            },
        },
        Request::Refund(_) | Request::TopUp(_) | Request::Reset => {
            Answer::Adjusted(body["units"].as_u64()?)
        }
        Request::Seats(_) | Request::Policy(_) | Request::Override | Request::Schedule { .. } => {
            Answer::Changed
        }
        Request::Grant { .. } | Request::Void(_) => {
            Answer::Grants(vec![Deserialize::deserialize(body).ok()?])
        }
        Request::Grants => Answer::Grants(Deserialize::deserialize(&body["grants"]).ok()?),
        Request::Usage | Request::FinalUsage => Answer::Usage {
            confirmed: body["confirmed"].as_u64()?,
            reserved: body["reserved"].as_u64()?,
            reset_ms: time_ms(&body["reset_at"]),
            earlier: (body["history"].as_array()?.iter())
                .map(|period| period["confirmed"].as_u64())
                .sum::<Option<u64>>()?,
        },
    })
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

fn time_ms(value: &Value) -> Option<u64> {
    parse_ms(value.as_str()?)
}

pub fn parse_ms(text: &str) -> Option<u64> {
    let time: jiff::Timestamp = text.parse().ok()?;
    time.as_millisecond().try_into().ok()
}

pub fn instant(time_ms: u64) -> String {
    let time = jiff::Timestamp::from_millisecond(time_ms as i64);
    time.expect("a run's times are ordinary ones").to_string()
}
