//! Usage, grants and the journal. Each call is safe to repeat, since a grant's id is its key.
//!
//! Times are RFC 3339 text.

use std::collections::BTreeMap;
use std::fmt;

use http::Method;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Error;
use super::call::{Call, Shared};
use crate::client::transport::{self, Reply};

const PAGE_SIZE: u16 = 100;

/// One counter.
#[derive(Debug, Clone, Deserialize)]
#[non_exhaustive]
pub struct Usage {
    /// With any top-ups and grants. `None`, like `remaining`, if it is unlimited.
    pub limit: Option<u64>,
    /// Confirmed plus reserved.
    pub used: u64,
    /// What has been charged.
    pub confirmed: u64,
    /// What open reservations hold.
    pub reserved: u64,
    /// What is left.
    pub remaining: Option<u64>,
    /// When its window or period ends.
    pub reset_at: Option<String>,
    /// A quota's grants that can be spent now, in the order of spending.
    #[serde(default)]
    pub grants: Vec<Balance>,
    /// A quota's closed periods that saw any use, newest first.
    #[serde(default)]
    pub history: Vec<Period>,
}

/// What is left of a grant that can be spent now.
#[derive(Debug, Clone, Deserialize)]
#[non_exhaustive]
pub struct Balance {
    /// The grant's id.
    pub id: String,
    /// Its units that are neither spent nor reserved.
    pub remaining: u64,
    /// `None` if it never expires.
    pub expires_at: Option<String>,
}

/// A quota's period that has closed.
#[derive(Debug, Clone, Deserialize)]
#[non_exhaustive]
pub struct Period {
    /// Its first instant.
    pub start: String,
    /// The start of the next.
    pub end: String,
    /// Without grants. `None` if it was unlimited.
    pub limit: Option<u64>,
    /// What was charged.
    pub confirmed: u64,
    /// What reservations still hold in it.
    pub reserved: u64,
    /// How much of `confirmed` was paid by grants.
    #[serde(default)]
    pub granted: u64,
}

/// Units to give one counter of a quota, with [`Client::grant`](super::Client::grant).
#[derive(Clone, Default, Serialize)]
#[must_use]
pub struct NewGrant {
    id: String,
    name: String,
    keys: BTreeMap<String, String>,
    units: u64,
    starts_at: Option<String>,
    expires_at: Option<String>,
    priority: i32,
    note: Option<String>,
}

impl NewGrant {
    /// The `id` is yours to pick, such as a payment's. The `name` is the quota's.
    pub fn new(id: impl Into<String>, name: impl Into<String>, units: u64) -> NewGrant {
        NewGrant {
            id: id.into(),
            name: name.into(),
            units,
            ..NewGrant::default()
        }
    }

    /// Sets one of the counter's keys.
    pub fn key(mut self, name: impl Into<String>, value: impl fmt::Display) -> NewGrant {
        self.keys.insert(name.into(), value.to_string());
        self
    }

    /// From when it can be spent, in RFC 3339; by default, now.
    pub fn starts_at(mut self, time: impl Into<String>) -> NewGrant {
        self.starts_at = Some(time.into());
        self
    }

    /// From when it no longer can; by default, never.
    pub fn expires_at(mut self, time: impl Into<String>) -> NewGrant {
        self.expires_at = Some(time.into());
        self
    }

    /// The lowest is spent first. The allowance has 0, which is the default.
    pub fn priority(mut self, priority: i32) -> NewGrant {
        self.priority = priority;
        self
    }

    /// Any short text.
    pub fn note(mut self, note: impl Into<String>) -> NewGrant {
        self.note = Some(note.into());
        self
    }
}

/// It leaves out the keys, since any of them may be a secret.
impl fmt::Debug for NewGrant {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter
            .debug_struct("NewGrant")
            .field("id", &self.id)
            .field("name", &self.name)
            .field("units", &self.units)
            .finish_non_exhaustive()
    }
}

/// A grant. Its `units` are the sum of `spent`, `reserved`, `remaining`, `expired` and `voided`.
#[derive(Debug, Clone, Deserialize)]
#[non_exhaustive]
pub struct Grant {
    /// As its giver picked it.
    pub id: String,
    /// The quota's name.
    pub name: String,
    /// The counter's keys.
    pub keys: BTreeMap<String, String>,
    /// What was given.
    pub units: u64,
    /// What has been charged to it.
    pub spent: u64,
    /// What open reservations hold of it.
    pub reserved: u64,
    /// What is left.
    pub remaining: u64,
    /// What was left when it expired.
    pub expired: u64,
    /// What was left when it was voided.
    pub voided: u64,
    /// The lowest is spent first.
    pub priority: i32,
    /// From when it can be spent.
    pub starts_at: String,
    /// `None` if it never expires.
    pub expires_at: Option<String>,
    /// Its giver's text.
    pub note: Option<String>,
    /// It had been added or voided already, perhaps by an attempt of this call whose answer was lost.
    #[serde(default)]
    pub replayed: bool,
}

/// Which grants to list, with [`Client::grants`](super::Client::grants). By default, all.
#[derive(Clone, Default)]
#[must_use]
pub struct GrantQuery {
    name: String,
    keys: BTreeMap<String, String>,
    cursor: Option<String>,
    page_size: Option<u16>,
}

impl GrantQuery {
    /// The first page of all grants.
    pub fn new() -> GrantQuery {
        GrantQuery::default()
    }

    /// Only those of this quota.
    pub fn name(mut self, name: impl Into<String>) -> GrantQuery {
        self.name = name.into();
        self
    }

    /// Only those whose counter has this key.
    pub fn key(mut self, name: impl Into<String>, value: impl fmt::Display) -> GrantQuery {
        self.keys.insert(name.into(), value.to_string());
        self
    }

    /// The page that follows the one with this `next_cursor`.
    pub fn after(mut self, cursor: impl Into<String>) -> GrantQuery {
        self.cursor = Some(cursor.into());
        self
    }

    /// The most on a page: 100 by default, and up to 1,000.
    pub fn page_size(mut self, size: u16) -> GrantQuery {
        self.page_size = Some(size);
        self
    }
}

/// It leaves out the keys, since any of them may be a secret.
impl fmt::Debug for GrantQuery {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter
            .debug_struct("GrantQuery")
            .field("name", &self.name)
            .field("cursor", &self.cursor)
            .finish_non_exhaustive()
    }
}

/// A page of grants.
#[derive(Debug, Clone, Deserialize)]
#[non_exhaustive]
pub struct GrantPage {
    /// Oldest first.
    pub grants: Vec<Grant>,
    /// For [`GrantQuery::after`]. `None` on the last page.
    pub next_cursor: Option<String>,
}

/// One change of what quotas have confirmed.
#[derive(Debug, Clone, Deserialize)]
#[non_exhaustive]
pub struct Charge {
    /// The same at every node. It is also the cursor of what follows it.
    pub id: String,
    /// `check`, `confirm`, `expiry`, `record`, `refund`, `reset` or `import`.
    #[serde(rename = "type")]
    pub kind: String,
    /// A time in the period that was charged.
    pub at: String,
    /// When the cluster made it.
    pub decided_at: String,
    /// The request's operation. Like the next four, for a confirm it is the reserve's.
    pub operation: Option<String>,
    /// The request's id.
    pub request_id: Option<String>,
    /// The request's keys.
    pub keys: BTreeMap<String, String>,
    /// The request's labels.
    pub labels: BTreeMap<String, String>,
    /// The reservation's id.
    pub reservation: Option<String>,
    /// Units by quota. Those that were given back are negative.
    pub quotas: BTreeMap<String, i64>,
    /// The work's amounts.
    #[serde(default)]
    pub amounts: BTreeMap<String, u64>,
    /// By quota with `overage = "cap"`: the units that did not fit.
    #[serde(default)]
    pub uncharged: BTreeMap<String, u64>,
}

/// What to read of the journal, with [`Client::charges`](super::Client::charges).
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct ChargeQuery(BTreeMap<&'static str, String>);

impl ChargeQuery {
    /// The first page of all that is kept.
    pub fn new() -> ChargeQuery {
        ChargeQuery::default()
    }

    /// What follows this page's `next_cursor`, or this charge's `id`.
    pub fn after(self, cursor: impl Into<String>) -> ChargeQuery {
        self.with("after", cursor.into())
    }

    /// Only this account's.
    pub fn account(self, id: impl fmt::Display) -> ChargeQuery {
        self.with("account", id.to_string())
    }

    /// Only those that this quota has a part in.
    pub fn name(self, name: impl Into<String>) -> ChargeQuery {
        self.with("name", name.into())
    }

    /// Only those whose `at` is this time or later: RFC 3339, or a date in UTC.
    pub fn from(self, time: impl Into<String>) -> ChargeQuery {
        self.with("from", time.into())
    }

    /// Only those before this time or date.
    pub fn to(self, time: impl Into<String>) -> ChargeQuery {
        self.with("to", time.into())
    }

    /// The most on a page: 100 by default, and up to 1,000.
    pub fn page_size(self, size: u16) -> ChargeQuery {
        self.with("limit", size.to_string())
    }

    fn with(mut self, parameter: &'static str, value: String) -> ChargeQuery {
        self.0.insert(parameter, value);
        self
    }
}

/// A page of the journal.
#[derive(Debug, Clone, Deserialize)]
#[non_exhaustive]
pub struct ChargePage {
    /// In the order of the log.
    pub charges: Vec<Charge>,
    /// For [`ChargeQuery::after`]. At the journal's end it gives what is charged later.
    pub next_cursor: String,
    /// Whether the journal goes on past this page already.
    pub has_more: bool,
}

pub(super) async fn usage(
    client: &Shared,
    name: &str,
    keys: Vec<(&str, String)>,
) -> Result<Usage, Error> {
    let path = ["v1", "usage", name];
    fetch(client, |call| call.request(Method::GET, &path).query(keys)).await
}

pub(super) async fn grant(client: &Shared, grant: &NewGrant) -> Result<Grant, Error> {
    let path = ["v1", "grants"];
    fetch(client, |call| call.request(Method::POST, &path).json(grant)).await
}

pub(super) async fn void_grant(client: &Shared, id: &str) -> Result<Grant, Error> {
    let path = ["v1", "grants", id];
    fetch(client, |call| call.request(Method::DELETE, &path)).await
}

pub(super) async fn grants(client: &Shared, query: &GrantQuery) -> Result<GrantPage, Error> {
    // These come first and always, so that a key called `name` or `limit` is not taken for them.
    let size = query.page_size.unwrap_or(PAGE_SIZE).to_string();
    let mut pairs = vec![("name", query.name.clone()), ("limit", size)];
    pairs.extend(query.cursor.clone().map(|cursor| ("cursor", cursor)));
    pairs.extend(query.keys.iter().map(|it| (it.0.as_str(), it.1.clone())));
    search(client, "grants", pairs).await
}

pub(super) async fn charges(client: &Shared, query: &ChargeQuery) -> Result<ChargePage, Error> {
    search(client, "charges", Vec::from_iter(query.0.clone())).await
}

async fn search<T: DeserializeOwned>(
    client: &Shared,
    list: &str,
    query: Vec<(&str, String)>,
) -> Result<T, Error> {
    let describe = |call: &Call| {
        let mut request = call.request(Method::GET, &["v1", list]).query(query);
        // It may be long, so a probe tells it from a node that hangs.
        request.allow_wait(None);
        request
    };
    fetch(client, describe).await
}

/// The metrics leave these calls out: they are about the requests that an application serves.
async fn fetch<'a, T: DeserializeOwned>(
    client: &Shared,
    describe: impl FnOnce(&Call) -> transport::Request<'a>,
) -> Result<T, Error> {
    let mut call = Call::new("fetch", client.deadline);
    let request = describe(&call);
    let read = |reply: Reply| reply.value().ok_or_else(|| reply.into_error());
    call.repeat(client, request, read).await
}
