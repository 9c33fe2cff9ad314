//! Turns a request into HTTP, and what comes back into a recorded call.
//!
//! Only a connection that was never made, or the node's own word, shows that a request had no
//! effect. Every other failure is unknown. Nothing is ever sent twice.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use reqwest::Method;
use serde_json::{Value, json};

use crate::history::{self, Answer, Call, Event, Handle, Level, Place, Recorder, Request};
use crate::testbed::{Endpoints, Exchange};
use crate::workload::{self, Workload};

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
}

impl Client {
    pub async fn call(
        &self,
        node: usize,
        workload: Workload,
        subject: u64,
        request: Request,
    ) -> Call {
        let (method, path, body) = encode(workload, subject, &request);
        let sent_us = self.recorder.now_us();
        let exchange = self.api.send(node, method, &path, body, TIMEOUT);
        let bare = |answer| (answer, None, Vec::new(), None);
        let (answer, place, limits, delay_ms) = match exchange.await {
            Ok((status, body)) => decode(&request, status, &body).unwrap_or_else(|| {
                let text = format!("{status} {}", String::from_utf8_lossy(&body));
                bare(Answer::Malformed(text))
            }),
            Err(failure) => bare(failure),
        };
        let call = Call {
            node,
            sent_us,
            answered_us: self.recorder.now_us(),
            workload,
            subject,
            request,
            answer,
            place,
            limits,
            delay_ms,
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

fn encode(workload: Workload, subject: u64, request: &Request) -> (Method, String, String) {
    let operation = workload::name(&workload);
    let account = format!("{operation}-{subject}");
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
        let body = json!({
            "operation": operation, "keys": keys, "cost": cost,
            "idempotency_key": key.map(|key| format!("key-{key}")), "ttl_ms": ttl_ms,
            "size": (workload == Workload::Shadow).then_some(cost),
        });
        post(format!("/v1/{verb}"), body)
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
        Request::Confirm { id, units } => settle(id, "confirm", json!({"units": units})),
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
        Request::Policy(per_seat) => (
            Method::PUT,
            "/v1/policy".into(),
            workload::policy(*per_seat),
        ),
        Request::Usage | Request::FinalUsage => {
            let path = format!("/v1/usage/{}?account={account}", quota());
            (Method::GET, path, String::new())
        }
    }
}

/// An answer, its place, its limits and its delay.
type Decoded = (Answer, Option<Place>, Vec<Level>, Option<u64>);

/// `None` if the API may not answer so.
fn decode(request: &Request, status: u16, body: &[u8]) -> Option<Decoded> {
    let body: Value = serde_json::from_slice(body).ok()?;
    let answer = match status {
        200 => success(request, &body)?,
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
    let limits = limits.map(level).collect::<Option<_>>()?;
    Some((answer, place, limits, body["delay_ms"].as_u64()))
}

fn success(request: &Request, body: &Value) -> Option<Answer> {
    Some(match request {
        Request::Check { .. } | Request::Reserve { .. } | Request::Invent(_)
            if body["allowed"] != true =>
        {
            return None;
        }
        Request::Check { .. } | Request::Reserve { .. } | Request::Invent(_) => Answer::Admitted {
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
        Request::Confirm { .. } | Request::Release { .. } | Request::Extend { .. } => {
            Answer::Settled {
                state: text(&body["state"])?,
                units: body["units"].as_u64()?,
            }
        }
        Request::Refund(_) | Request::TopUp(_) | Request::Reset => {
            Answer::Adjusted(body["units"].as_u64()?)
        }
        Request::Seats(_) | Request::Policy(_) => Answer::Changed,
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
    let time: jiff::Timestamp = value.as_str()?.parse().ok()?;
    time.as_millisecond().try_into().ok()
}
