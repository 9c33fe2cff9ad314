//! The systems under test, each started when a load first needs it, and one audited turn of a load.

pub mod bare;
pub mod etcd;
mod link;
pub mod nginx;
pub mod quorate;
pub mod redis;

use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::sync::OnceCell;
use tokio::time::sleep;

use self::bare::Bare;
use self::etcd::Etcd;
use self::nginx::Nginx;
use self::quorate::{Cluster, POLICY, check};
use self::redis::{Durability, Redis};
use crate::load::{KEY, Keys, Load, Protocol, Tally, get, post};
use crate::options::Options;
use crate::process::eventually;

pub const SEATS: &str = include_str!("../../../cluster/policies/seats.toml");

/// A system, and the kind of request that it is sent.
#[derive(Clone, Copy, PartialEq)]
pub enum Subject {
    Axum,
    Nginx,
    NginxRefusal,
    Redis,
    ThreeRedis,
    PromptedRedis,
    Etcd,
    Local,
    LocalAtAll,
    Auth,
    Refusal,
    Leader,
    Follower,
    Seats,
}

impl Subject {
    /// For `--only`.
    pub fn name(self) -> &'static str {
        self.words().0
    }

    pub fn describe(self) -> &'static str {
        self.words().1
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Subject::Axum => ("axum", "A bare axum handler"),
            Subject::Nginx => ("nginx", "nginx `limit_req`"),
            Subject::NginxRefusal => ("nginx-refusal", "nginx `limit_req`, refusing"),
            Subject::Redis => ("redis", "One Redis, `appendfsync always`"),
            Subject::ThreeRedis => ("redis3", "Three Redis, `WAITAOF`"),
            Subject::PromptedRedis => ("redis3-wait", "Three Redis, `WAIT` and `WAITAOF`"),
            Subject::Etcd => ("etcd", "Three etcd, a put at the leader"),
            Subject::Local => ("local", "Local checks, at one node"),
            Subject::LocalAtAll => ("spread", "Local checks, at all nodes"),
            Subject::Auth => ("auth", "Forward-auth, at one node"),
            Subject::Refusal => ("refusal", "Refusals of a spent window, at one node"),
            Subject::Leader => ("leader", "Durable checks, at the leader"),
            Subject::Follower => ("follower", "Durable checks, at a follower"),
            Subject::Seats => ("seats", "seats.toml, a reserve and its confirm"),
        }
    }

    /// Enough keys that no limit refuses in a turn of this length.
    pub fn many_keys(self, turn: Duration) -> u64 {
        match self {
            // That policy allows an actor 120 requests in a minute.
            Subject::Seats => Keys::MANY * (turn.as_secs() + 1),
            _ => Keys::MANY,
        }
    }

    pub fn is_refusal(self) -> bool {
        matches!(self, Subject::Refusal | Subject::NginxRefusal)
    }
}

pub struct Systems<'a> {
    options: &'a Options,
    bare: OnceCell<Bare>,
    nginx: OnceCell<Nginx>,
    redis: OnceCell<Redis>,
    three_redis: OnceCell<Redis>,
    etcd: OnceCell<Etcd>,
    cluster: OnceCell<Cluster>,
    seats: OnceCell<Cluster>,
    /// Apart, since the windows of other loads would add entries to its log as they expire.
    refusing: OnceCell<Cluster>,
}

/// Where a turn's admissions must show afterwards.
enum Count<'a> {
    Hidden,
    Bare(&'a Bare, u64),
    Etcd(&'a Etcd, u64),
    Redis(&'a Redis),
    Limit(&'a Cluster, &'static str),
}

impl<'a> Systems<'a> {
    pub fn new(options: &'a Options) -> Systems<'a> {
        Systems {
            options,
            bare: OnceCell::new(),
            nginx: OnceCell::new(),
            redis: OnceCell::new(),
            three_redis: OnceCell::new(),
            etcd: OnceCell::new(),
            cluster: OnceCell::new(),
            seats: OnceCell::new(),
            refusing: OnceCell::new(),
        }
    }

    /// Runs `drive` on fresh keys, and fails unless the system counted what it admitted.
    ///
    /// Each key is first used once at each address, so that it is warm.
    pub async fn turn<T>(
        &self,
        subject: Subject,
        keys: u64,
        drive: impl AsyncFnOnce(&Load) -> Result<(Tally, T)>,
    ) -> Result<(Tally, T)> {
        let keys = Keys::fresh(keys);
        let (load, count) = self.prepare(subject, keys).await?;
        let mut all = load.each_once(64).await?;
        // A follower or a replica may still be at work on that.
        sleep(Duration::from_millis(50)).await;
        let (tally, outcome) = drive(&load).await?;
        let wrong = match subject.is_refusal() {
            true => tally.admitted,
            false => tally.refused,
        };
        ensure!(wrong == 0, "the answers are not those meant: {tally:?}");
        if tally.undecided() > 0 {
            eprintln!("{} answered 503: {tally:?}", subject.name());
        }
        all += tally;
        eventually(async || match count {
            Count::Hidden => Ok(()),
            Count::Bare(bare, before) => all.audit(bare.counted().await? - before),
            Count::Etcd(etcd, before) => all.audit(etcd.revision().await? - before),
            Count::Redis(redis) => all.audit(redis.counted(keys).await?),
            Count::Limit(cluster, limit) => all.audit(cluster.counted(limit, keys).await?),
        })
        .await?;
        Ok((tally, outcome))
    }

    /// The cluster that answers one of Quorate's subjects.
    pub async fn cluster(&self, subject: Subject) -> Result<&Cluster> {
        let (cell, policy) = match subject {
            Subject::Seats => (&self.seats, SEATS),
            Subject::Refusal => (&self.refusing, POLICY),
            _ => (&self.cluster, POLICY),
        };
        cell.get_or_try_init(|| Cluster::start(self.options, policy))
            .await
    }

    async fn prepare(&self, subject: Subject, keys: Keys) -> Result<(Load, Count<'_>)> {
        let options = self.options;
        Ok(match subject {
            Subject::Axum => {
                let bare = self.bare.get_or_try_init(|| Bare::start(options)).await?;
                (bare.load(keys), Count::Bare(bare, bare.counted().await?))
            }
            Subject::Nginx | Subject::NginxRefusal => {
                let nginx = self.nginx.get_or_try_init(|| Nginx::start(options)).await?;
                let location = match subject.is_refusal() {
                    true => "tight",
                    false => "wide",
                };
                (nginx.load(location, keys), Count::Hidden)
            }
            Subject::Redis | Subject::ThreeRedis | Subject::PromptedRedis => {
                let (cell, durability) = match subject {
                    Subject::Redis => (&self.redis, Durability::Disk),
                    _ => (&self.three_redis, Durability::Majority),
                };
                let start = || Redis::start(options, durability);
                let redis = cell.get_or_try_init(start).await?;
                let load = match subject {
                    Subject::PromptedRedis => redis.prompted_load(keys),
                    _ => redis.load(keys),
                };
                (load, Count::Redis(redis))
            }
            Subject::Etcd => {
                let etcd = self.etcd.get_or_try_init(|| Etcd::start(options)).await?;
                let load = etcd.load(etcd.leader().await?, keys);
                (load, Count::Etcd(etcd, etcd.revision().await?))
            }
            _ => {
                let cluster = self.cluster(subject).await?;
                let (load, limit) = quorate_load(cluster, subject, keys).await?;
                (load, Count::Limit(cluster, limit))
            }
        })
    }
}

/// With the limit that counts it. "One node" is a follower, as most nodes are.
async fn quorate_load(
    cluster: &Cluster,
    subject: Subject,
    keys: Keys,
) -> Result<(Load, &'static str)> {
    let node = match subject {
        Subject::Leader | Subject::Seats => cluster.leader().await?,
        _ => cluster.follower().await?,
    };
    let limit = match subject {
        Subject::Leader | Subject::Follower => "quota",
        Subject::Refusal => "tight",
        Subject::Seats => "monthly_units",
        _ => "burst",
    };
    let load = match subject {
        Subject::LocalAtAll => Load::new(Protocol::Http, &cluster.addresses, [check(limit)], keys),
        Subject::Auth => {
            let headers = format!(
                "x-forwarded-method: GET\r\nx-forwarded-uri: /v1/files/7\r\nx-account-id: {KEY}\r\n"
            );
            cluster.load(node, get("/v1/auth", &headers), keys)
        }
        Subject::Seats => {
            let body = serde_json::json!({
                "operation": "rest_read",
                "keys": { "account": KEY, "api_key": KEY, "actor": KEY },
            });
            Load {
                protocol: Protocol::ReserveAndConfirm,
                ..cluster.load(node, post("/v1/reserve", &body.to_string()), keys)
            }
        }
        _ => cluster.load(node, check(limit), keys),
    };
    Ok((load, limit))
}
