//! From what a caller sent to what the ledger takes: bounds checked, the operation picked, keys made
//! canonical and secrets hashed. No secret reaches the ledger, and no message here quotes a value.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::sealed::{self, SEALED_PREFIX};
use super::{Error, idempotency};
use crate::consensus::Unavailable;
use crate::ledger::{
    Digest, Keys, Ledger, Part, Request, ReservationId, Reserve, limit_index, operation,
};
use crate::policy::{
    ACCOUNT_KEY, MAX_COUNT, MAX_KEY_BYTES, MAX_KEYS, MAX_TTL_MS, MAX_WAIT_MS, Policy, Reading,
    shortened,
};
use crate::wire::{self, CheckBody};

pub const SECRET_PREFIX: &str = "secret:";

pub fn in_range(field: &str, value: u64, least: u64, most: u64) -> Result<u64, Error> {
    match (least..=most).contains(&value) {
        true => Ok(value),
        false => Err(Error::Invalid(format!(
            "{field}: must be from {least} to {most}"
        ))),
    }
}

pub fn count(field: &str, value: u64) -> Result<u64, Error> {
    in_range(field, value, 0, MAX_COUNT)
}

pub fn ttl_ms(value: u64) -> Result<u64, Error> {
    in_range("ttl_ms", value, 1, MAX_TTL_MS)
}

pub fn short_text<'a>(field: &str, text: &'a str) -> Result<&'a str, Error> {
    match text.len() <= MAX_KEY_BYTES {
        true => Ok(text),
        false => Err(too_long(field, MAX_KEY_BYTES)),
    }
}

fn too_long(field: &str, most: usize) -> Error {
    let kib = most >> 10;
    Error::Invalid(format!("{field}: longer than {most} bytes ({kib} KiB)"))
}

pub struct Prepared {
    pub request: Request,
    /// How long it may wait for room.
    pub wait_ms: u64,
}

impl Prepared {
    pub fn is_dry(&self) -> bool {
        self.request.parts().all(|part| part.dry_run)
    }
}

pub fn reserve(ttl_ms: u64) -> Reserve {
    let (high, low) = ulid::Ulid::generate().into();
    Reserve {
        id: ReservationId(high, low),
        ttl_ms,
    }
}

pub fn prepare(ledger: &Ledger, body: &CheckBody, reserves: bool) -> Result<Prepared, Error> {
    let readings = pick_operations(ledger, body)?;
    let operation = readings[0].0;
    let first = part(ledger, body, &readings[0], false)?;
    let others = (readings[1..].iter()).map(|reading| part(ledger, body, reading, true));
    let ttl_ms = ttl_ms(body.ttl_ms.unwrap_or(operation.ttl_ms))?;
    let wait_ms = in_range(
        "wait_ms",
        body.wait_ms.unwrap_or(operation.wait_ms),
        0,
        MAX_WAIT_MS,
    )?;
    let request = Request {
        policy_version: ledger.policy_version(),
        reserve: reserves.then(|| reserve(ttl_ms)),
        idempotency: idempotency::read(ledger, body, &readings[0], first.cost)?,
        others: others.collect::<Result<_, _>>()?,
        first,
        ..Request::default()
    };
    Ok(Prepared { request, wait_ms })
}

fn part(
    ledger: &Ledger,
    body: &CheckBody,
    (operation, parameters): &Reading,
    is_reading: bool,
) -> Result<Part, Error> {
    let is_counted = |name: &str| is_counted_by(ledger.policy(), &operation.limits, name);
    let parameters = parameters.iter().filter(|pair| is_counted(&pair.0));
    Ok(Part {
        operation: operation.name.clone(),
        keys: read_keys(ledger, &body.keys, parameters, false)?.only(is_counted),
        cost: count("cost", body.cost.unwrap_or(operation.cost))?,
        size: body.size.map(|size| count("size", size)).transpose()?,
        dry_run: body.dry_run,
        is_probe: false,
        is_reading,
    })
}

/// At least one.
fn pick_operations<'a>(
    ledger: &'a Ledger,
    body: &CheckBody,
) -> Result<SmallVec<[Reading<'a>; 1]>, Error> {
    let policy = ledger.policy();
    let invalid = |message: &str| Err(Error::Invalid(message.to_owned()));
    match (&body.operation, &body.method, &body.path) {
        (Some(name), None, None) => {
            let operation = operation(policy, short_text("operation", name)?)?;
            Ok([(operation, Vec::new())].into())
        }
        (None, Some(method), Some(path)) => {
            let routed = policy
                .route(short_text("method", method)?, path)
                .map_err(Error::Invalid)?;
            match routed.readings.is_empty() {
                // The path is not quoted, as a part of it may be a secret.
                true => Err(Error::NoRoute(format!(
                    "no operation has a route for {method} and this path"
                ))),
                false => Ok(routed.readings.into()),
            }
        }
        (Some(_), _, _) => invalid("give operation, or method and path, but not both"),
        (None, None, None) => invalid("operation is missing: give it, or method and path"),
        (None, None, Some(_)) => invalid("method is missing: path needs it"),
        (None, Some(_), None) => invalid("path is missing: method needs it"),
    }
}

/// Any other key is dropped on arrival: it would only be stored, and may be a misspelt secret.
pub fn is_counted_by(policy: &Policy, limits: &[usize], key: &str) -> bool {
    let counts_by = |limit: &usize| policy.limits[*limit].per.iter().any(|name| name == key);
    key == ACCOUNT_KEY || limits.iter().any(counts_by)
}

/// The keys that name a counter of `limit`, to look at or adjust. A secret may be given as the
/// lists show it. Unless `is_strict`, so may a whole request's keys, other limits' among them.
pub fn counter_keys(
    ledger: &Ledger,
    limit: &str,
    given: &wire::Keys,
    is_strict: bool,
) -> Result<Keys, Error> {
    let policy = ledger.policy();
    let index = limit_index(policy, short_text("name", limit)?)?;
    let keys = read_keys(ledger, given, &[], true)?;
    let limits = if is_strict {
        vec![index]
    } else {
        (0..policy.limits.len()).collect()
    };
    if let Some((stray, _)) = keys
        .iter()
        .find(|pair| !is_counted_by(policy, &limits, pair.0))
    {
        let per = &policy.limits[index].per;
        return Err(Error::Invalid(format!(
            "the limit {limit:?} counts by {per:?}, not by the key {stray:?}"
        )));
    }
    Ok(keys)
}

pub fn read_keys<'a>(
    ledger: &Ledger,
    given: &'a wire::Keys,
    parameters: impl IntoIterator<Item = &'a (String, String)>,
    takes_listed: bool,
) -> Result<Keys, Error> {
    if given.0.len() > MAX_KEYS {
        return Err(Error::Invalid(format!("keys: more than {MAX_KEYS} keys")));
    }
    let is_given = |name: &str| given.0.iter().any(|pair| pair.0 == name);
    let all = given
        .0
        .iter()
        .chain(parameters.into_iter().filter(|pair| !is_given(&pair.0)));
    let (mut pairs, mut exempt) = (SmallVec::<[_; 4]>::new(), Vec::new());
    for (name, raw) in all {
        let rule = ledger.policy().key(short_text("keys: a name", name)?);
        if takes_listed && rule.is_sealed && raw.starts_with(SEALED_PREFIX) {
            let value = sealed::open(ledger, name, raw).ok_or_else(|| {
                Error::Invalid(format!(
                    "keys.{name}: this cluster did not seal it; copy it whole from a list"
                ))
            })?;
            if rule.exempts(&value) {
                exempt.push(name.clone());
            }
            pairs.push((name.as_str(), Cow::from(value)));
            continue;
        }
        if raw.len() > rule.max_bytes() {
            return Err(too_long(&format!("keys.{name}"), rule.max_bytes()));
        }
        let is_hash = takes_listed
            && rule.secret
            && raw.starts_with(SECRET_PREFIX)
            && raw.len() <= MAX_KEY_BYTES;
        let mut value = match is_hash {
            true => Cow::from(raw),
            false => rule
                .canonical(raw)
                .map_err(|why| Error::Invalid(format!("keys.{name}: {why}")))?,
        };
        if rule.secret && !is_hash {
            // Shortened as a descriptor's value is, so that all front ends agree on the counter.
            let hash = u128::from_be_bytes(digest(ledger, ["secret", &shortened(value)])?);
            value = format!("{SECRET_PREFIX}{hash:032x}").into();
        }
        if rule.exempts(raw) {
            exempt.push(name.clone());
        }
        pairs.push((name.as_str(), value));
    }
    pairs.sort_unstable_by_key(|pair| pair.0);
    if let Some(twice) = pairs.windows(2).find(|two| two[0].0 == two[1].0) {
        return Err(Error::Invalid(format!("keys.{}: given twice", twice[0].0)));
    }
    Ok(Keys::new(
        pairs.iter().map(|(name, value)| (*name, &**value)),
        exempt,
    ))
}

/// A hash under the cluster's own key, so that nobody outside can look for a collision.
pub fn digest(
    ledger: &Ledger,
    parts: impl IntoIterator<Item: AsRef<[u8]>>,
) -> Result<Digest, Error> {
    let mut hasher = blake3::Hasher::new_keyed(ledger.salt().ok_or(Unavailable::NoQuorum)?);
    for part in parts {
        let part = part.as_ref();
        hasher
            .update(&(part.len() as u64).to_le_bytes())
            .update(part);
    }
    let mut digest = Digest::default();
    hasher.finalize_xof().fill(&mut digest);
    Ok(digest)
}

pub fn idempotency_key(key: &str) -> Result<&str, Error> {
    match key.is_empty() {
        true => Err(Error::Invalid(
            "idempotency_key: must not be empty".to_owned(),
        )),
        false => short_text("idempotency_key", key),
    }
}
