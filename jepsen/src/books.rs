//! What a bill is made from, as a billing system reads it: the journal, page after page while the load
//! runs, and in the end the exports, the grants and every node's whole journal.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use reqwest::Method;
use serde::{Deserialize, Deserializer, Serialize};
use tokio::time::{Instant, sleep, sleep_until};

use crate::client::{Client, TIMEOUT, grants_path};
use crate::cluster::POLL;
use crate::history::Event;
use crate::operator;
use crate::testbed::Endpoints;
use crate::workload::Workload;

const LONGEST_PAGE: usize = 1000;

/// One line of the journal, by the API's names.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Charge {
    pub id: String,
    pub at: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub keys: Keys,
    pub quotas: BTreeMap<String, i64>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub uncharged: BTreeMap<String, u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reservation: Option<String>,
    pub log_index: u64,
    pub decided_at: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Keys {
    pub account: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub id: Arc<str>,
    pub units: u64,
    pub spent: u64,
    pub reserved: u64,
    pub remaining: u64,
    pub expired: u64,
    pub voided: u64,
    pub starts_at: String,
    #[serde(default)]
    pub replayed: bool,
}

/// One period of one counter, in an export.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Row {
    pub keys: Keys,
    pub start: String,
    pub end: String,
    pub limit: u64,
    pub confirmed: u64,
    pub reserved: u64,
    pub granted: u64,
}

/// What the reader that follows the journal was told, unless that was a 503.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Page {
    pub node: usize,
    pub sent_us: u64,
    pub answered_us: u64,
    pub charges: Vec<Charge>,
    pub has_more: bool,
    /// The status and the body of an answer that is no page.
    pub refusal: Option<(u16, String)>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Books {
    /// Nothing was charged from before the last reads of usage until all of this had been read.
    pub is_closed: bool,
    /// The rows of each workload's quota.
    pub exports: BTreeMap<Workload, Vec<Row>>,
    /// Each subject's, before the exports and after them.
    pub grants: [BTreeMap<u64, Vec<Grant>>; 2],
    /// Each node's, from its start.
    pub journals: Vec<Vec<Charge>>,
    /// Reads that were answered with something else than a 200 or a 503.
    pub refusals: Vec<String>,
}

#[derive(Deserialize)]
struct Charges {
    #[serde(deserialize_with = "of_the_load")]
    charges: Vec<Charge>,
    next_cursor: String,
    has_more: bool,
}

impl Keys {
    /// The operator's accounts come and go, and are judged apart.
    fn is_of_the_load(&self) -> bool {
        !self.account.starts_with(operator::PREFIX)
    }
}

fn of_the_load<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Charge>, D::Error> {
    let mut charges = Vec::<Charge>::deserialize(deserializer)?;
    charges.retain(|it| it.keys.is_of_the_load());
    Ok(charges)
}

type Refusal = (u16, String);

fn page_path(cursor: &str, size: usize) -> String {
    format!("/v1/charges?after={cursor}&limit={size}")
}

/// `None` if it is worth asking again.
async fn read<T>(
    api: &dyn Endpoints,
    node: usize,
    path: &str,
    parse: fn(&[u8]) -> serde_json::Result<T>,
) -> Option<Result<T, Refusal>> {
    let answer = api.send(node, Method::GET, path, String::new(), TIMEOUT);
    let (status, body) = answer.await.ok().filter(|(status, _)| *status != 503)?;
    let parsed = (status == 200).then(|| parse(&body).ok()).flatten();
    Some(parsed.ok_or_else(|| (status, String::from_utf8_lossy(&body).into())))
}

/// Asks one node until it answers.
async fn insist<T>(
    api: &dyn Endpoints,
    node: usize,
    path: &str,
    parse: fn(&[u8]) -> serde_json::Result<T>,
) -> Result<T, String> {
    loop {
        if let Some(answer) = read(api, node, path, parse).await {
            return answer.map_err(|(status, body)| format!("GET {path} gave {status} {body}"));
        }
        sleep(POLL).await;
    }
}

/// Follows the journal with its cursor, and asks any node for each page.
pub struct Reader {
    client: Client,
    rng: Rng,
    cursor: String,
}

impl Reader {
    pub fn new(client: Client, rng: Rng) -> Reader {
        let cursor = String::new();
        Reader {
            client,
            rng,
            cursor,
        }
    }

    /// Now and then it falls behind, so that it asks a node for what that has missed.
    pub async fn follow(mut self, until: Instant) -> Reader {
        while Instant::now() < until {
            let size = [7, 100, LONGEST_PAGE][self.rng.usize(..3)];
            let longest_ms = match self.turn(size).await {
                Some((_, true)) => 10,
                _ if self.rng.u8(..20) == 0 => 4000,
                _ => 300,
            };
            let rest = Duration::from_millis(self.rng.u64(1..longest_ms));
            sleep_until(until.min(Instant::now() + rest)).await;
        }
        self
    }

    /// Reads to the end, or to a refusal, and says whether there was anything new.
    pub async fn catch_up(&mut self) -> bool {
        let mut has_grown = false;
        loop {
            match self.turn(LONGEST_PAGE).await {
                Some((count, false)) => return has_grown || count > 0,
                Some((count, true)) => has_grown |= count > 0,
                None => sleep(POLL).await,
            }
        }
    }

    /// How many charges the next page had, and whether more follow.
    async fn turn(&mut self, size: usize) -> Option<(usize, bool)> {
        let Client { api, recorder, .. } = &self.client;
        let mut page = Page {
            node: self.rng.usize(..api.nodes()),
            sent_us: recorder.now_us(),
            ..Page::default()
        };
        let path = page_path(&self.cursor, size);
        match read::<Charges>(&**api, page.node, &path, |it| serde_json::from_slice(it)).await? {
            Ok(it) => {
                (page.charges, page.has_more, self.cursor) =
                    (it.charges, it.has_more, it.next_cursor)
            }
            Err(refusal) => page.refusal = Some(refusal),
        }
        page.answered_us = recorder.now_us();
        let outcome = (page.charges.len(), page.has_more);
        recorder.record(Event::Page(page));
        Some(outcome)
    }
}

impl Books {
    /// Whether an export or a grant shows a reservation.
    pub fn holds_units(&self) -> bool {
        let mut grants = self.grants.iter().flat_map(|it| it.values().flatten());
        self.exports.values().flatten().any(|it| it.reserved > 0)
            || grants.any(|it| it.reserved > 0)
    }

    /// Reads the exports, and the grants on both sides of them.
    pub async fn read_balances(&mut self, api: &dyn Endpoints, subjects: &[(u64, Workload)]) {
        self.grants[0] = self.read_grants(api, subjects).await;
        let workloads = BTreeSet::from_iter(subjects.iter().map(|it| it.1));
        let quotas = workloads.iter().filter_map(|it| Some((*it, it.quota()?.0)));
        for (turn, (workload, quota)) in quotas.enumerate() {
            let rows = |body: &[u8]| {
                serde_json::Deserializer::from_slice(body)
                    .into_iter::<Row>()
                    .filter(|row| row.iter().all(|it| it.keys.is_of_the_load()))
                    .collect()
            };
            match insist(
                api,
                turn % api.nodes(),
                &format!("/v1/export/{quota}"),
                rows,
            )
            .await
            {
                Ok(rows) => drop(self.exports.insert(workload, rows)),
                Err(refusal) => self.refusals.push(refusal),
            }
        }
        self.grants[1] = self.read_grants(api, subjects).await;
    }

    async fn read_grants(
        &mut self,
        api: &dyn Endpoints,
        subjects: &[(u64, Workload)],
    ) -> BTreeMap<u64, Vec<Grant>> {
        #[derive(Deserialize)]
        struct Grants {
            grants: Vec<Grant>,
        }
        let list = async |&(subject, workload): &(u64, Workload)| {
            let (node, path) = (
                subject as usize % api.nodes(),
                grants_path(workload, subject),
            );
            let listed = insist::<Grants>(api, node, &path, |it| serde_json::from_slice(it)).await;
            listed.map(|it| (subject, it.grants))
        };
        let lists = stream::iter(subjects.iter().filter(|it| it.1.has_grants())).map(list);
        let lists: Vec<_> = lists.buffered(64).collect().await;
        self.note_refusals(lists)
    }

    pub async fn read_journals(&mut self, api: &dyn Endpoints) {
        let whole = async |node| {
            let (mut charges, mut path) = (Vec::new(), page_path("", LONGEST_PAGE));
            loop {
                let page: Charges =
                    insist(api, node, &path, |it| serde_json::from_slice(it)).await?;
                charges.extend(page.charges);
                if !page.has_more {
                    return Ok(charges);
                }
                path = page_path(&page.next_cursor, LONGEST_PAGE);
            }
        };
        let journals = join_all((0..api.nodes()).map(whole)).await;
        self.journals = self.note_refusals(journals);
    }

    /// Gives the other answers.
    fn note_refusals<T, C: FromIterator<T>>(&mut self, answers: Vec<Result<T, String>>) -> C {
        let note = |answer: Result<T, String>| answer.map_err(|it| self.refusals.push(it)).ok();
        answers.into_iter().filter_map(note).collect()
    }
}
