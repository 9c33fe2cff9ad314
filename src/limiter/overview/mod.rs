//! Reads for those who watch: they may be a moment behind, so they never wait for the log or add
//! to it, and all who watch at one node share the costly ones.

mod activity;
mod highlights;
mod recent;
mod refusals;

use std::sync::Arc;
use std::time::Duration;

pub use self::activity::{Activity, SECONDS as TRAFFIC_SECONDS};
use self::highlights::Highlights;
use self::recent::Recent;
use self::refusals::Refusing;
use super::Error;
use super::handle::LedgerHandle;
use crate::consensus::Survey;
use crate::env::threads::blocking;
use crate::policy::Policy;

const KEEP_SURVEY: Duration = Duration::from_millis(250);
const KEEP_HIGHLIGHTS: Duration = Duration::from_secs(2);

pub struct Overview {
    ledger: Arc<LedgerHandle>,
    survey: Recent<Survey>,
    highlights: Recent<Highlights>,
    refusing: Recent<Refusing>,
}

impl Overview {
    pub(super) fn new(ledger: Arc<LedgerHandle>) -> Overview {
        Overview {
            ledger,
            survey: Recent::default(),
            highlights: Recent::default(),
            refusing: Recent::default(),
        }
    }

    /// With or without a quorum.
    pub async fn survey(&self) -> Result<Arc<Survey>, Error> {
        let handle = self.ledger.clone();
        let survey = async move { Ok(handle.consensus.survey().await?) };
        self.survey.get(KEEP_SURVEY, survey).await
    }

    pub async fn highlights(&self) -> Result<Arc<Highlights>, Error> {
        self.ledger.readiness()?;
        let handle = self.ledger.clone();
        let walk = async move {
            // Not one of the `scans`: it is slow on purpose, and would make them wait too long.
            let walked = blocking(move || Highlights::of(&handle)).await;
            walked.map_err(|_| Error::ShuttingDown)?
        };
        let erased_index = self.ledger.read()?.erased_index();
        let may_show = |it: &Highlights| erased_index <= it.erased_index;
        (self.highlights.get_if(may_show, KEEP_HIGHLIGHTS, walk)).await
    }

    pub async fn refusing(&self) -> Result<Arc<Refusing>, Error> {
        let handle = self.ledger.clone();
        let survey = async move { Refusing::of(&handle).await };
        let erased_index = self.ledger.read()?.erased_index();
        let may_show = |it: &Refusing| erased_index <= it.erased_index;
        self.refusing.get_if(may_show, KEEP_SURVEY, survey).await
    }

    /// The policy that this node has, and its version, with or without a quorum.
    pub fn own_policy(&self) -> (u64, Arc<Policy>) {
        let ledger = self.ledger.consensus.ledger();
        (ledger.policy_version(), ledger.policy().clone())
    }
}
