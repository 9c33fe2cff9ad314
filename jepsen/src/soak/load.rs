//! Clients that spend on a fixed set of accounts as fast as they can, and keep a total for each.
//!
//! What the ledger must remember is bounded whatever the host's speed: idempotency keys repeat,
//! and reservations, which it recalls for 5 minutes, are made at a fixed rate.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::NODES;
use crate::check::Findings;
use crate::client::Api;
use crate::cluster::POLL;
use crate::testbed::Endpoints;

pub const POLICY: &str = r#"
[limits]
units = { kind = "quota", limit = 1_000_000_000, period = "month", per = ["account"] }
slots = { kind = "concurrency", limit = 5, per = ["account"] }
sliding = { kind = "rate", limit = 20, window = "1s", algorithm = "sliding", per = ["account"] }
bucket = { kind = "rate", limit = 20, window = "1s", algorithm = "token_bucket", per = ["account"] }
burst = { kind = "rate", limit = 3, window = "1s", per = ["account"] }

[operations]
spend = { limits = ["units", "slots"] }
paced = { limits = ["units", "sliding", "bucket"] }
burst = { limits = ["burst"] }
"#;

const ACCOUNTS: usize = 200;
const KEYS_EACH: usize = 10;
const RESERVE_EVERY: Duration = Duration::from_millis(10);
const TTL_MS: u64 = 2000;
const READ_WITHIN: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Total {
    admitted: AtomicU64,
    /// Units of calls that may have been charged.
    unknown: AtomicU64,
}

enum Reply {
    Done(Value),
    NoEffect,
    Unknown,
}

pub struct Load {
    api: Api,
    /// The node that gets no calls, since they would wait there instead of loading the rest.
    avoided: AtomicUsize,
    next_reserve: Mutex<Instant>,
    totals: Vec<Total>,
    calls: AtomicUsize,
    unknown_calls: AtomicUsize,
    /// The first answer that the API may not give.
    oddity: Mutex<Option<String>>,
}

/// Long, so that even a busy host writes the log faster than the slow link carries it.
fn account_name(account: usize) -> String {
    format!("{account:0200}")
}

impl Load {
    pub fn new(api: Api) -> Load {
        Load {
            api,
            avoided: AtomicUsize::new(NODES - 1),
            next_reserve: Mutex::new(Instant::now()),
            totals: (0..ACCOUNTS).map(|_| Total::default()).collect(),
            calls: AtomicUsize::new(0),
            unknown_calls: AtomicUsize::new(0),
            oddity: Mutex::new(None),
        }
    }

    /// Returns that follower, which stays the same until it leads.
    pub fn avoid_a_follower_of(&self, leader: usize) -> usize {
        if self.avoided.load(Relaxed) == leader {
            self.avoided.store((leader + 1) % NODES, Relaxed);
        }
        self.avoided.load(Relaxed)
    }

    /// One client.
    pub async fn drive(self: Arc<Load>, until: Instant) {
        while Instant::now() < until {
            let (account, cost) = (fastrand::usize(..ACCOUNTS), fastrand::u64(1..=5));
            let keys = json!({"account": account_name(account)});
            let mut body = json!({"operation": "spend", "keys": keys, "cost": cost});
            let (charge, units) = match fastrand::u8(..10) {
                _ if self.is_reserve_due() => (self.reserve(body).await, cost),
                0..2 => {
                    body["operation"] = "burst".into();
                    (self.post("/v1/check", &body).await, 0)
                }
                2 => {
                    let key = fastrand::usize(..KEYS_EACH).to_string();
                    (body["idempotency_key"], body["cost"]) = (key.into(), 1.into());
                    (self.post("/v1/check", &body).await, 1)
                }
                3..5 => {
                    body["operation"] = "paced".into();
                    (self.post("/v1/check", &body).await, cost)
                }
                _ => (self.post("/v1/check", &body).await, cost),
            };
            let total = &self.totals[account];
            match charge {
                Reply::Done(body) if body["replayed"] != true => {
                    total.admitted.fetch_add(units, Relaxed);
                }
                Reply::Unknown => drop(total.unknown.fetch_add(units, Relaxed)),
                Reply::Done(_) | Reply::NoEffect => {}
            }
        }
    }

    fn is_reserve_due(&self) -> bool {
        let mut next = self.next_reserve.lock();
        let is_due = *next <= Instant::now();
        if is_due {
            *next += RESERVE_EVERY;
        }
        is_due
    }

    /// Reserves, and then confirms, releases, or confirms after the expiry. None is left expired,
    /// since the ledger would recall it for an hour.
    async fn reserve(&self, mut body: Value) -> Reply {
        let ending = fastrand::u8(..10);
        body["ttl_ms"] = if ending == 0 { 1 } else { TTL_MS }.into();
        let Reply::Done(body) = self.post("/v1/reserve", &body).await else {
            return Reply::NoEffect;
        };
        let id = body["reservation"]["id"].as_str().unwrap_or_default();
        let settle = async |verb| {
            let path = format!("/v1/reservations/{id}/{verb}");
            self.post(&path, &json!({})).await
        };
        match ending {
            0 => sleep(POLL).await,
            1..4 => {
                settle("release").await;
                return Reply::NoEffect;
            }
            _ => {}
        }
        settle("confirm").await
    }

    async fn post(&self, path: &str, body: &Value) -> Reply {
        let node = (self.avoided.load(Relaxed) + fastrand::usize(1..NODES)) % NODES;
        let exchange = async {
            let request = self.api.request(node, Method::POST, path);
            let response = request.json(body).send().await?;
            reqwest::Result::Ok((response.status().as_u16(), response.json::<Value>().await?))
        };
        self.calls.fetch_add(1, Relaxed);
        let reply = match exchange.await {
            Ok((200, body)) => return Reply::Done(body),
            Ok((429, _)) => return Reply::NoEffect,
            Ok((409, body)) if body["error"]["code"] == "expired" && path.ends_with("release") => {
                return Reply::NoEffect;
            }
            Ok((503, body)) if body["outcome"] == "not_applied" => Reply::NoEffect,
            Err(error) if error.is_connect() => Reply::NoEffect,
            Ok((503, _)) | Err(_) => {
                self.unknown_calls.fetch_add(1, Relaxed);
                Reply::Unknown
            }
            Ok((status, body)) => {
                let oddity = format!("{path} answered {status} {body}");
                self.oddity.lock().get_or_insert(oddity);
                Reply::Unknown
            }
        };
        sleep(POLL).await;
        reply
    }

    /// Compares each account's quota with its total, once its reservations have expired.
    pub async fn audit(&self, findings: &mut Findings) {
        findings.count("calls", self.calls.load(Relaxed));
        findings.count("unknown calls", self.unknown_calls.load(Relaxed));
        if let Some(oddity) = self.oddity.lock().take() {
            findings.violation("protocol", oddity, &[]);
        }
        let deadline = Instant::now() + READ_WITHIN;
        for (account, total) in self.totals.iter().enumerate() {
            let least = total.admitted.load(Relaxed);
            let most = least + total.unknown.load(Relaxed);
            let confirmed = self.confirmed(account, deadline).await;
            findings.count("units admitted", least as usize);
            findings.count("units counted", confirmed.unwrap_or(0) as usize);
            let message = match confirmed {
                Some(units) if (least..=most).contains(&units) => continue,
                Some(units) => format!("Account {account} holds {units}, not {least} to {most}."),
                None => format!("Account {account} could not be read without a reservation."),
            };
            findings.violation("conservation", message, &[]);
        }
    }

    async fn confirmed(&self, account: usize, deadline: Instant) -> Option<u64> {
        let path = format!("/v1/usage/units?account={}", account_name(account));
        while Instant::now() < deadline {
            match self.api.get(account % NODES, &path).await {
                Some(usage) if usage["reserved"] == 0 => return usage["confirmed"].as_u64(),
                _ => sleep(POLL).await,
            }
        }
        None
    }
}
