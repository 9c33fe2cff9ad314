//! Reads for those who watch: they may be a moment behind, so they never wait for the log or add
//! to it, and all who watch at one node share the costly ones.

use std::sync::Arc;
use std::time::Duration;

use super::recent::Recent;
use super::refusing::Refusing;
use super::request::read_keys;
use super::{Error, Highlights, Limiter};
use crate::consensus::Survey;
use crate::ledger::{Account, Usage};
use crate::policy::{Kind, Policy};
use crate::wire;

const KEEP_SURVEY: Duration = Duration::from_millis(250);
const KEEP_HIGHLIGHTS: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Kept {
    survey: Recent<Survey>,
    highlights: Recent<Highlights>,
    refusing: Recent<Refusing>,
}

impl Limiter {
    /// With or without a quorum.
    pub async fn survey(&self) -> Result<Arc<Survey>, Error> {
        let consensus = self.consensus.clone();
        let survey = async move { Ok(consensus.survey().await?) };
        self.overviews.survey.get(KEEP_SURVEY, survey).await
    }

    pub async fn highlights(self: &Arc<Self>) -> Result<Arc<Highlights>, Error> {
        self.readiness()?;
        let limiter = self.clone();
        let walk = async move {
            // Not one of the `scans`: it is slow on purpose, and would make them wait too long.
            let walked = tokio::task::spawn_blocking(move || Highlights::of(&limiter)).await;
            walked.map_err(|_| Error::ShuttingDown)?
        };
        self.overviews.highlights.get(KEEP_HIGHLIGHTS, walk).await
    }

    pub async fn refusing(self: &Arc<Self>) -> Result<Arc<Refusing>, Error> {
        let limiter = self.clone();
        let survey = async move { Refusing::of(&limiter).await };
        self.overviews.refusing.get(KEEP_SURVEY, survey).await
    }

    /// The policy that this node has, and its version, with or without a quorum.
    pub fn own_policy(&self) -> (u64, Arc<Policy>) {
        let ledger = self.consensus.ledger();
        (ledger.policy_version(), ledger.policy().clone())
    }

    /// The stored account that `keys` name, and their usage of each limit that counts by just those.
    pub fn usages(&self, keys: &wire::Keys) -> Result<(Option<Arc<Account>>, Vec<Usage>), Error> {
        let (ledger, now) = self.proven()?;
        let now = now.earliest.max(ledger.stamp().now);
        let keys = read_keys(&ledger, keys, &[], true)?;
        let count = keys.iter().count();
        let limits = ledger.policy().limits.iter().filter(|limit| {
            limit.kind != Kind::Size && limit.per.len() == count && keys.select(&limit.per).is_ok()
        });
        let usages = limits.map(|limit| self.usage_in(&ledger, &limit.name, &keys, now));
        Ok((
            ledger.account_of(&keys).cloned(),
            usages.collect::<Result<_, _>>()?,
        ))
    }
}
