//! What a request says beside its keys and its cost: amounts, limits of its own, and labels.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::ledger::{Amounts, Keys, Ledger, Recording, Reference, Stated, limit_index};
use crate::limiter::Error;
use crate::limiter::bounds::{amounts, count, in_range, label, short_text};
use crate::policy::{Kind, MAX_WINDOW_MS, Operation, Policy};
use crate::wire::{MAX_LABELS, StatedLimit};

#[derive(Default)]
pub struct Metering<'call> {
    pub amounts: Option<&'call BTreeMap<String, u64>>,
    pub limits: Option<&'call BTreeMap<String, StatedLimit>>,
    pub labels: &'call [(String, String)],
    pub request_id: &'call str,
    /// It reports work that is done.
    pub record: Option<Recording>,
}

impl Metering<'_> {
    pub(super) fn stated_amounts(&self) -> impl Iterator<Item = (&str, u64)> {
        (self.amounts.into_iter().flatten()).map(|(name, count)| (name.as_str(), *count))
    }

    /// Refuses what none of the request's `operations` can take.
    pub(super) fn check<'a>(
        &self,
        ledger: &Ledger,
        operations: impl Iterator<Item = &'a Operation> + Clone,
    ) -> Result<(), Error> {
        if !ledger.format().meters() {
            let record = self.record.map(|_| "a record");
            let labels = self.labels.first().map(|_| "a request with labels");
            let amounts = self
                .stated_amounts()
                .next()
                .map(|_| "a request with amounts");
            record
                .or(labels)
                .or(amounts)
                .map_or(Ok(()), |what| Err(Error::NeedsMetering(what)))?;
        }
        if self.labels.len() > MAX_LABELS {
            return Err(Error::Invalid(format!(
                "labels: more than {MAX_LABELS} labels"
            )));
        }
        for (number, (name, value)) in self.labels.iter().enumerate() {
            label(&format!("labels.{}", label("labels: a name", name)?), value)?;
            if self.labels[..number].iter().any(|it| it.0 == *name) {
                return Err(Error::Invalid(format!("labels.{name}: given twice")));
            }
        }
        for (name, stated) in self.limits.into_iter().flatten() {
            let index = limit_index(ledger.policy(), short_text("limits: a name", name)?);
            let index = index.map_err(|why| Error::Invalid(format!("limits: {why}")))?;
            let limit = &ledger.policy().limits[index];
            let why = if !operations.clone().any(|it| it.limits.contains(&index)) {
                "the operation does not have this limit"
            } else if !limit.from_request {
                "the policy does not let a request state it; set `from_request = true`"
            } else if stated.window_ms.is_some() && !matches!(limit.kind, Kind::Rate(_)) {
                "only a rate has a window_ms"
            } else {
                count(&format!("limits.{name}.limit"), stated.limit.unwrap_or(0))?;
                in_range(
                    &format!("limits.{name}.window_ms"),
                    stated.window_ms.unwrap_or(1),
                    1,
                    MAX_WINDOW_MS,
                )?;
                continue;
            };
            return Err(Error::Invalid(format!("limits.{name}: {why}")));
        }
        Ok(())
    }

    /// With the defaults of those that the operation's limits count.
    pub(super) fn amounts_for(
        &self,
        policy: &Policy,
        operation: &Operation,
    ) -> Result<Amounts, Error> {
        let stated = amounts(policy, self.stated_amounts())?;
        if policy.amounts.is_empty() {
            return Ok(stated);
        }
        let counted = policy
            .limits_at(&operation.limits)
            .filter_map(|it| it.amount.as_ref());
        let defaults =
            counted.filter_map(|name| Some((name.clone(), (*policy.amounts.get(name)?)?)));
        Ok(Amounts::from_iter(defaults).with(&stated))
    }

    /// `for_all` is a value for each of the operation's rates that takes one, as Envoy states it.
    pub(super) fn stated_for(
        &self,
        policy: &Policy,
        operation: &Operation,
        for_all: Option<Stated>,
    ) -> Box<[(usize, Stated)]> {
        let open = operation
            .limits
            .iter()
            .filter(|it| policy.limits[**it].from_request);
        let stated = open.filter_map(|index| {
            let limit = &policy.limits[*index];
            let own = self.limits.and_then(|all| all.get(&*limit.name));
            let own = own.map(|it| Stated {
                allowance: it.limit,
                window_ms: it.window_ms,
            });
            Some((
                *index,
                own.or(for_all.filter(|_| matches!(limit.kind, Kind::Rate(_))))?,
            ))
        });
        stated.collect()
    }

    /// For a request that may come to a line in the journal.
    pub(super) fn reference<'a>(
        &self,
        ledger: &Ledger,
        operations: impl Iterator<Item = &'a Operation>,
    ) -> Option<Arc<Reference>> {
        let policy = ledger.policy();
        // An operation's quotas come last.
        let mut last = operations.filter_map(|it| it.limits.last());
        let is_charged = last.any(|index| policy.limits[*index].quota().is_some());
        let labels = self
            .labels
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()));
        (is_charged && policy.journal().is_enabled && ledger.format().meters()).then(|| {
            let (request_id, labels) = (self.request_id.into(), Keys::new(labels, Vec::new()));
            Arc::new(Reference { request_id, labels })
        })
    }
}
