//! Refunds, top-ups and resets.

use super::Admin;
use crate::ledger::{
    Adjusted, Adjustment, Command, Idempotency, Outcome, Place, Reference, codec, counter_key,
    limit_index,
};
use crate::limiter::Error;
use crate::limiter::bounds::{count, idempotency_key, instant};
use crate::limiter::handle::{deadline, unexpected};
use crate::limiter::keys::{counter_keys, digest};
use crate::wire::AdjustBody;

#[derive(Clone, Copy)]
pub enum Adjusting {
    Refund,
    /// By an application, which has no more room than its account. It is a part of metering, and
    /// as frequent, so it is among the charges and not in the audit trail.
    OwnRefund,
    TopUp,
    Reset,
}

impl Admin {
    pub async fn adjust(
        &self,
        adjusting: Adjusting,
        body: AdjustBody,
        request_id: &str,
        by: &str,
    ) -> Result<(Adjusted, Place), Error> {
        let adjustment = read_adjustment(adjusting, &body)?;
        let deadline = deadline();
        self.ledger.catch_up(deadline).await?;
        let (keys, idempotency, reference) = {
            let ledger = self.ledger.read()?;
            // A key that is ignored would make a reset clear more than was meant.
            let is_strict = adjustment == Adjustment::Reset;
            let keys = counter_keys(&ledger, &body.name, &body.keys, is_strict)?;
            let index = limit_index(ledger.policy(), &body.name)?;
            let counter = counter_key(&ledger.policy().limits[index], &keys)?;
            let idempotency = body.idempotency_key.as_deref().map(|key| {
                let scope = ["adjustment", idempotency_key(key)?, &body.name];
                Ok::<_, Error>(Idempotency {
                    key: digest(&ledger, scope.into_iter().chain(counter.parts()))?,
                    content: digest(&ledger, [codec::encode(&adjustment)])?,
                    cost: 0,
                    is_cost_stated: false,
                    is_brief: false,
                })
            });
            let idempotency = idempotency.transpose()?;
            if let (Adjusting::OwnRefund, Some(key)) = (adjusting, idempotency) {
                let rules = ledger.rules();
                ledger.check_room_for_key(rules.tenant(rules.asker(&keys, &[index])), key)?;
            }
            let reference = Reference {
                request_id: request_id.into(),
                ..Reference::default()
            };
            (
                keys,
                idempotency,
                ledger.format().meters().then(|| reference.into()),
            )
        };
        let command = Command::Adjust {
            limit: body.name,
            keys,
            adjustment,
            idempotency,
            reference,
        };
        let submitted = match adjusting {
            Adjusting::OwnRefund => self.ledger.submit(command, deadline).await,
            _ => self.ledger.submit_by(by, command, deadline).await,
        };
        match submitted? {
            (Outcome::Adjusted(adjusted), place) => Ok((adjusted, place)),
            (other, _) => unexpected(&other),
        }
    }
}

fn read_adjustment(adjusting: Adjusting, body: &AdjustBody) -> Result<Adjustment, Error> {
    let invalid = |message: &str| Error::Invalid(message.to_owned());
    let units = || {
        count(
            "units",
            body.units.ok_or_else(|| invalid("units is missing"))?,
        )
    };
    match (adjusting, &body.at) {
        (Adjusting::Refund | Adjusting::OwnRefund, at) => Ok(Adjustment::Refund {
            units: units()?,
            at: at.as_deref().map(|it| instant("at", it)).transpose()?,
        }),
        (_, Some(_)) => Err(invalid("at: only a refund takes it")),
        (Adjusting::TopUp, None) => Ok(Adjustment::TopUp { units: units()? }),
        (Adjusting::Reset, None) if body.units.is_some() => {
            Err(invalid("units: a reset clears the whole counter"))
        }
        (Adjusting::Reset, None) => Ok(Adjustment::Reset),
    }
}
