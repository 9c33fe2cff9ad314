//! An operator beside the load, who sets up accounts of their own, bans them and erases some, and in
//! the end reads every node's audit trail.
//!
//! Each change is sent until it is acknowledged, so under faults many are sent more than once.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout_at};

use crate::client::TIMEOUT;
use crate::cluster::{POLL, name};
use crate::history::Answer;
use crate::testbed::Endpoints;

/// The operator's accounts begin so, and the other checkers leave them alone.
pub const PREFIX: &str = "operated-";
const CHANGES: [&str; 3] = ["account.set", "grant.create", "ban.create"];
/// A quorum proof's life, and a little for clocks that drift.
const BAN_HOLDS_AFTER: Duration = Duration::from_millis(1100);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Verdict {
    pub complaints: Vec<String>,
    /// The accounts whose entries were compared, and how many of those were erased.
    pub audited: usize,
    pub erased: usize,
}

pub struct Operator {
    api: Arc<dyn Endpoints>,
    rng: Rng,
    /// Those that are finished, each with the hash that stands for it if it was erased.
    accounts: Vec<(String, Option<String>)>,
    /// A call for the present account may yet take effect.
    is_in_doubt: bool,
    pub verdict: Verdict,
}

impl Operator {
    pub fn new(api: Arc<dyn Endpoints>, rng: Rng) -> Operator {
        Operator {
            api,
            rng,
            accounts: Vec::new(),
            is_in_doubt: false,
            verdict: Verdict::default(),
        }
    }

    /// Asks that node, or any, until there is an answer that is no 503.
    async fn insist(
        &mut self,
        node: Option<usize>,
        method: Method,
        path: &str,
        body: Value,
    ) -> (u16, Value) {
        let body = if body.is_null() {
            String::new()
        } else {
            body.to_string()
        };
        loop {
            let node = node.unwrap_or_else(|| self.rng.usize(..self.api.nodes()));
            let sent = self
                .api
                .send(node, method.clone(), path, body.clone(), TIMEOUT);
            match sent.await {
                Ok((status, body)) => {
                    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
                    if status != 503 {
                        return (status, body);
                    }
                    self.is_in_doubt |= body["outcome"] != "not_applied";
                }
                Err(failure) => self.is_in_doubt |= !matches!(failure, Answer::NotApplied(_)),
            }
            sleep(POLL).await;
        }
    }

    async fn expect(&mut self, expected: &[u16], method: Method, path: &str, body: Value) -> Value {
        let (status, answer) = self.insist(None, method.clone(), path, body).await;
        if !expected.contains(&status) {
            let complaint = format!("{method} {path} gave {status} {answer}");
            self.verdict.complaints.push(complaint);
        }
        answer
    }

    pub async fn work(mut self, until: Instant) -> Operator {
        let work = async {
            for number in 0.. {
                self.handle(format!("{PREFIX}{number}.")).await;
            }
        };
        timeout_at(until, work).await.ok();
        self
    }

    async fn handle(&mut self, account: String) {
        self.is_in_doubt = false;
        let (keys, path) = (
            json!({"account": account}),
            format!("/v1/accounts/{account}"),
        );
        self.expect(&[200], Method::PUT, &path, json!({"seats": 2}))
            .await;
        let grant = json!({"id": account, "name": "units", "keys": keys, "units": 5});
        self.expect(&[200], Method::POST, "/v1/grants", grant).await;
        let checks = ["quota", "cold-long"].map(|it| json!({"operation": it, "keys": keys}));
        for check in &checks {
            self.expect(&[200, 429], Method::POST, "/v1/check", check.clone())
                .await;
        }
        self.expect(&[200], Method::POST, "/v1/bans", json!({"keys": keys}))
            .await;
        sleep(BAN_HOLDS_AFTER).await;
        for check in checks {
            self.expect(&[403], Method::POST, "/v1/check", check).await;
        }
        // A call that lands after the erasure would rightly make a new account.
        let mut hash = None;
        if !self.is_in_doubt && self.rng.u8(..3) > 0 {
            let path = format!("{path}?erase=true");
            let erased = self
                .expect(&[200], Method::DELETE, &path, Value::Null)
                .await;
            hash = erased["erased"].as_str().map(str::to_owned);
        }
        self.accounts.push((account, hash));
    }

    async fn read(&mut self, node: usize, path: &str) -> Value {
        let (status, answer) = self
            .insist(Some(node), Method::GET, path, Value::Null)
            .await;
        if status != 200 {
            (self.verdict.complaints).push(format!("GET {path} gave {status} {answer}"));
        }
        answer
    }

    /// Each change must be in every node's trail once, and an erased account in no answer.
    pub async fn judge(&mut self) {
        for node in 0..self.api.nodes() {
            let (mut entries, mut cursor) = (Vec::new(), Some(String::new()));
            while let Some(after) = cursor {
                let page = self
                    .read(node, &format!("/v1/audit?limit=1000&after={after}"))
                    .await;
                entries.extend(page["entries"].as_array().into_iter().flatten().cloned());
                let next = page["next_cursor"].as_str().map(str::to_owned);
                cursor = next.filter(|_| page["has_more"] == true);
            }
            let mut answers = json!(entries).to_string();
            for list in ["accounts", "bans", "counters/units", "counters/cold_long"] {
                answers += &self
                    .read(node, &format!("/v1/{list}?limit=1000"))
                    .await
                    .to_string();
            }
            for (account, hash) in self.accounts.clone() {
                let target = hash.as_ref().unwrap_or(&account);
                let is_own =
                    |it: &&Value| it["target"].as_str().is_some_and(|it| it.ends_with(target));
                let actions = Vec::from_iter(entries.iter().filter(is_own).map(|it| &it["action"]));
                let erasure = hash.as_ref().map(|_| "account.erase");
                let expected = Vec::from_iter(CHANGES.into_iter().chain(erasure));
                let mut faults = Vec::new();
                if json!(actions) != json!(expected) {
                    faults.push(format!("has the audit entries {}", json!(actions)));
                }
                if hash.is_some() {
                    let charges = self
                        .read(node, &format!("/v1/charges?account={account}"))
                        .await;
                    if answers.contains(&account) || charges.to_string().contains(&account) {
                        faults.push("is still named after its erasure".to_owned());
                    }
                }
                let name = name(node);
                let complaints = faults
                    .iter()
                    .map(|it| format!("At {name}, {account} {it}."));
                self.verdict.complaints.extend(complaints);
            }
        }
        self.verdict.audited = self.accounts.len();
        self.verdict.erased = self.accounts.iter().filter(|it| it.1.is_some()).count();
    }
}
