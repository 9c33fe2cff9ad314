//! Confirming, releasing and extending a reservation.

use metrics::counter;

use super::Decisions;
use crate::consensus::Asker;
use crate::ledger::{
    Command, Decision, Format, Outcome, Place, Rejection, ReservationId, Settled, Settlement, State,
};
use crate::limiter::Error;
use crate::limiter::bounds::{amounts, count, ttl_ms};
use crate::limiter::handle::{deadline, unexpected};
use crate::limiter::turns::Purpose;
use crate::policy::Kind;
use crate::wire::MAX_RESULT_BYTES;

pub enum Settling {
    Done(Settled, Place),
    /// An extend's new total does not fit.
    Refused(Decision),
}

impl Decisions {
    pub async fn settle(
        &self,
        id: ReservationId,
        settlement: Settlement,
    ) -> Result<Settling, Error> {
        match &settlement {
            Settlement::Confirm {
                result: Some(result),
                ..
            } if result.len() > MAX_RESULT_BYTES => {
                return Err(Error::Invalid(format!(
                    "result: longer than {MAX_RESULT_BYTES} bytes (4 KiB)"
                )));
            }
            Settlement::Confirm { units, .. } => count("units", units.unwrap_or(0))?,
            Settlement::Extend {
                ttl_ms: None,
                units: None,
                amounts,
            } if amounts.is_empty() => {
                return Err(Error::Invalid("give ttl_ms, units or amounts".to_owned()));
            }
            Settlement::Extend {
                ttl_ms: more,
                units,
                ..
            } => {
                if units.is_some() {
                    self.ledger.require_metering("a hold that grows")?;
                }
                ttl_ms(more.unwrap_or(1)).and(count("units", units.unwrap_or(0)))?
            }
            Settlement::Release { .. } => 0,
        };
        let is_confirm = matches!(settlement, Settlement::Confirm { .. });
        let deadline = deadline();
        if let Settlement::Confirm {
            amounts: stated, ..
        }
        | Settlement::Extend {
            amounts: stated, ..
        } = &settlement
            && !stated.is_empty()
        {
            let check = || {
                amounts(
                    self.ledger.read()?.policy(),
                    stated.iter().map(|it| (&**it.0, it.1)),
                )
            };
            // This replica may be a moment behind on the policy.
            if check().is_err() {
                self.ledger.consensus.catch_up(deadline).await?;
                self.ledger.require_metering("a settlement with amounts")?;
                check()?;
            }
        }
        let is_known = self.ledger.consensus.ledger().reservation(id).is_ok();
        let asker = Asker::settling(is_known.then_some(id));
        if let Some(turn) = self.ledger.turns.take(Purpose::Settle, || asker)? {
            turn.wait().await?;
        }
        let settled = self
            .ledger
            .submit_for(Some(asker), Command::Settle(id, settlement), deadline)
            .await;
        match settled.map_err(|it| {
            if is_confirm {
                self.explain_confirm(it)
            } else {
                it
            }
        })? {
            (Outcome::Settled(settled), place) => {
                counter!("quorate_settlements_total", "state" => settled.state.name()).increment(1);
                Ok(Settling::Done(settled, place))
            }
            (Outcome::Decision(refusal), place) => Ok(Settling::Refused(Decision {
                place: Some(place),
                ..refusal
            })),
            (other, _) => unexpected(&other),
        }
    }

    /// Adds to the refusal of a confirm that the newer format would have charged.
    fn explain_confirm(&self, error: Error) -> Error {
        let Error::Rejected(rejection, Some(place)) = &error else {
            return error;
        };
        let would_charge = match rejection {
            Rejection::DoesNotFit(name) => {
                let policy = self.ledger.consensus.ledger().policy().clone();
                let kind = policy
                    .limit_index(name)
                    .map(|index| &policy.limits[index].kind);
                !matches!(kind, Some(Kind::Quota(it)) if !Format::TWO.records_overage(it))
            }
            other => *other == Rejection::Ended(State::Expired),
        };
        match would_charge
            .then(|| self.ledger.pending(Format::TWO))
            .flatten()
        {
            Some(pending) => Error::RejectedUntil(rejection.clone(), *place, pending),
            None => error,
        }
    }
}
