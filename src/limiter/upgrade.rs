//! What a caller may not ask for yet, because some member could not follow it.

use super::error::{Error, Pending};
use super::handle::LedgerHandle;
use crate::ledger::Format;
use crate::policy::{Kind, Policy};

impl LedgerHandle {
    /// `None` if the cluster has reached the format.
    pub fn pending(&self, needed: Format) -> Option<Pending> {
        let status = self.consensus.status();
        (status.format < needed).then(|| Pending {
            active: status.format,
            needed,
            holders: status.holders().cloned().collect(),
        })
    }

    /// Refuses `what`, which came with format 2, until the cluster has that.
    pub fn require_metering(&self, what: &'static str) -> Result<(), Error> {
        // An empty or stale replica is at an old format too, and then this fails.
        if self.read()?.format().meters() {
            return Ok(());
        }
        self.pending(Format::TWO)
            .map_or(Ok(()), |pending| Err(Error::UpgradePending(what, pending)))
    }

    /// Refuses a policy that some member could not follow.
    pub fn check_policy(&self, policy: &Policy) -> Result<(), Error> {
        if let Some(pending) = self.pending(Format::needed_by(policy)) {
            return Err(Error::UpgradePending(
                "a policy with what version 0.1 lacks",
                pending,
            ));
        }
        policy
            .limits
            .iter()
            .try_for_each(|limit| match &limit.kind {
                Kind::Quota(quota) => self.check_zone(quota.time_zone.as_deref()),
                _ => Ok(()),
            })
    }

    /// Refuses a zone that this build knows, and the cluster's older rules do not.
    pub fn check_zone(&self, name: Option<&str>) -> Result<(), Error> {
        let zones = self.consensus.ledger().rules().zones.clone();
        match name.filter(|name| zones.get(name).is_none()) {
            Some(name) => Err(Error::Invalid(format!(
                "time_zone: the cluster's zone rules, {}, lack {name:?}; upgrade its leader",
                zones.version
            ))),
            None => Ok(()),
        }
    }
}
