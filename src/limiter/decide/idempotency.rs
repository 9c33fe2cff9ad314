//! A decision's idempotency key, and the key values that it is unique within.

use super::metering::Metering;
use crate::ledger::{Format, Idempotency, Keys, Ledger, codec};
use crate::limiter::Error;
use crate::limiter::bounds::{idempotency_key, short_text};
use crate::limiter::keys::{digest, is_counted_by, read_keys};
use crate::policy::{Operation, shortened};
use crate::wire::RETRY_KEY_PREFIX;

type Pairs = [(String, String)];

/// What tells a repeat of a request from a new one.
#[derive(Default)]
pub struct Retry<'call> {
    pub key: Option<&'call str>,
    pub fingerprint: Option<&'call str>,
    pub is_cost_stated: bool,
}

impl Retry<'_> {
    /// Whether the key covers no more than a client's retries of this one call.
    pub(super) fn is_brief(&self, ledger: &Ledger) -> bool {
        let is_marked = self
            .key
            .is_some_and(|key| key.starts_with(RETRY_KEY_PREFIX));
        is_marked && ledger.format().knows_retry_keys()
    }

    pub(super) fn resolve(
        &self,
        ledger: &Ledger,
        operation: &Operation,
        given: &Pairs,
        found: &Pairs,
        cost: u64,
        metering: &Metering,
    ) -> Result<Option<Idempotency>, Error> {
        let fingerprint = self.fingerprint.map(|text| short_text("fingerprint", text));
        let fingerprint = fingerprint.transpose()?;
        let Some(key) = self.key else {
            return Ok(None);
        };
        let (key, keys) = (idempotency_key(key)?, all_keys(ledger, given, found)?);
        let kin = match &operation.idempotency_group {
            Some(group) => ["group", group],
            None => ["operation", &operation.name],
        };
        // With no amounts and no record, it is what format 1 has stored.
        let amounts = Vec::from_iter(metering.stated_amounts());
        let work = (!amounts.is_empty() || metering.record.is_some())
            .then(|| codec::encode(&(fingerprint.is_some(), amounts, metering.record)));
        let texts = kin.into_iter().chain(fingerprint).map(str::as_bytes);
        let content = digest(ledger, texts.chain(work.as_deref()))?;
        let within = |is_in_scope: &dyn Fn(&str) -> bool| {
            let scope = keys.iter().filter(|pair| is_in_scope(pair.0));
            let scope = scope.flat_map(<[&str; 2]>::from);
            Ok::<_, Error>(Idempotency {
                key: digest(ledger, ["decision", key].into_iter().chain(scope))?,
                content,
                cost,
                is_cost_stated: self.is_cost_stated,
                is_brief: self.is_brief(ledger),
            })
        };

        if let Some(names) = &operation.idempotency_per {
            if let Err(missing) = keys.select(names) {
                return Err(Error::MissingKey(format!(
                    "keys.{missing}: missing, and the operation keeps idempotency keys apart by it"
                )));
            }
            return within(&|name| names.iter().any(|it| it == name)).map(Some);
        }

        // A retry may come from another address. But where nothing else says who is calling, the
        // address keeps callers apart; a part of the path that no limit counts by does not.
        let policy = ledger.policy();
        let is_address = |name: &str| policy.key(name).is_address();
        let names_caller = |name: &str| {
            let is_given = given.iter().any(|pair| pair.0 == name);
            !is_address(name) && (is_given || is_counted_by(policy, &operation.limits, name))
        };
        let has = |is_such: &dyn Fn(&str) -> bool| keys.iter().any(|pair| is_such(pair.0));
        let by_all = within(&|_| true)?;
        // Format 1 keeps a key within all the request's keys, and its records outlive the upgrade.
        let is_format_1 = || ledger.format() == Format::ONE || ledger.remembers(by_all);
        match has(&is_address) && has(&names_caller) && !is_format_1() {
            true => within(&|name| !is_address(name)).map(Some),
            false => Ok(Some(by_all)),
        }
    }
}

/// With those that no limit counts by. Such a part of the path may be of any length.
fn all_keys(ledger: &Ledger, given: &Pairs, found: &Pairs) -> Result<Keys, Error> {
    let bounded = |(name, value): &(String, String)| match value.len()
        > ledger.policy().key(name).max_bytes()
    {
        true => (name.clone(), shortened(value.into()).into_owned()),
        false => (name.clone(), value.clone()),
    };
    let found: Vec<_> = found.iter().map(bounded).collect();
    read_keys(ledger, given, &found, false)
}
