//! What a caller is told who asks for something that the cluster's format does not have yet.

use std::fmt;

use super::{Error, Limiter};
use crate::consensus::MemberStatus;
use crate::ledger::{Format, Rejection, State};
use crate::policy::{Kind, Policy};

/// A move to a newer format that has yet to happen.
#[derive(Debug)]
pub struct Pending {
    active: Format,
    needed: Format,
    pub holders: Vec<MemberStatus>,
}

impl fmt::Display for Pending {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (active, needed) = (self.active, self.needed);
        write!(
            formatter,
            "needs format {needed}, and the cluster is at format {active}"
        )?;
        let holders = self
            .holders
            .iter()
            .map(|it| format!("{} ({})", it.name, it.why_it_holds(active)));
        match holders.collect::<Vec<_>>().join(", ") {
            none if none.is_empty() => formatter.write_str(", which it is about to leave"),
            holders => write!(formatter, ", held back by {holders}"),
        }
    }
}

impl Limiter {
    fn pending(&self, needed: Format) -> Option<Pending> {
        let status = self.consensus.status();
        (status.format < needed).then(|| Pending {
            active: status.format,
            needed,
            holders: status.holders().cloned().collect(),
        })
    }

    /// Refuses a policy that some member could not follow.
    pub(super) fn check_policy(&self, policy: &Policy) -> Result<(), Error> {
        if let Some(pending) = self.pending(Format::needed_by(policy)) {
            return Err(Error::UpgradePending(pending));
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
    pub(super) fn check_zone(&self, name: Option<&str>) -> Result<(), Error> {
        let zones = self.consensus.ledger().rules().zones.clone();
        match name.filter(|name| zones.get(name).is_none()) {
            Some(name) => Err(Error::Invalid(format!(
                "time_zone: the cluster's zone rules, {}, lack {name:?}; upgrade its leader",
                zones.version
            ))),
            None => Ok(()),
        }
    }

    /// Adds to the refusal of a confirm that the newer format would have charged.
    pub(super) fn explain_confirm(&self, error: Error) -> Error {
        let Error::Rejected(rejection, Some(place)) = &error else {
            return error;
        };
        let would_charge = match rejection {
            Rejection::DoesNotFit(name) => {
                let policy = self.consensus.ledger().policy().clone();
                let kind = policy
                    .limit_index(name)
                    .map(|index| &policy.limits[index].kind);
                !matches!(kind, Some(Kind::Quota(it)) if !Format::TWO.records_overage(it))
            }
            other => *other == Rejection::Ended(State::Expired),
        };
        match would_charge.then(|| self.pending(Format::TWO)).flatten() {
            Some(pending) => Error::RejectedUntil(rejection.clone(), *place, pending),
            None => error,
        }
    }
}
