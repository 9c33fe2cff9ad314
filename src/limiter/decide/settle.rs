//! Confirming, releasing and extending a reservation.

use metrics::counter;

use super::Decisions;
use crate::ledger::{
    Command, Format, Outcome, Place, Rejection, ReservationId, Settled, Settlement, State,
};
use crate::limiter::Error;
use crate::limiter::bounds::{count, ttl_ms};
use crate::limiter::handle::{deadline, unexpected};
use crate::limiter::turns::Purpose;
use crate::policy::Kind;
use crate::wire::MAX_RESULT_BYTES;

impl Decisions {
    pub async fn settle(
        &self,
        id: ReservationId,
        settlement: Settlement,
    ) -> Result<(Settled, Place), Error> {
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
            Settlement::Extend { ttl_ms: more } => ttl_ms(*more)?,
            Settlement::Release { .. } => 0,
        };
        let is_confirm = matches!(settlement, Settlement::Confirm { .. });
        let deadline = deadline();
        if let Some(turn) = self.ledger.turns.take(Purpose::Settle, || id.lane())? {
            turn.wait().await?;
        }
        let settled = self
            .ledger
            .submit(Command::Settle(id, settlement), deadline)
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
                Ok((settled, place))
            }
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
