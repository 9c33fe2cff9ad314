//! From what a caller sent to what the ledger takes: bounds checked, the operation picked, keys made
//! canonical and secrets hashed. No secret gets past this file, and no message here quotes a value.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::Error;
use crate::consensus::Unavailable;
use crate::ledger::{
    Digest, Idempotency, Keys, Ledger, Part, Request, ReservationId, Reserve, limit_index,
    operation,
};
use crate::policy::{
    ACCOUNT_KEY, MAX_COUNT, MAX_KEY_BYTES, MAX_KEYS, MAX_TTL_MS, MAX_WAIT_MS, Operation, Policy,
    Routed,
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
        false => Err(Error::Invalid(format!(
            "{field}: longer than {MAX_KEY_BYTES} bytes (1 KiB)"
        ))),
    }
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
    let (operation, parameters) = pick_operation(ledger, body)?;
    let keys = read_keys(ledger, &body.keys, &parameters, false)?;
    let cost = count("cost", body.cost.unwrap_or(operation.cost))?;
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
        idempotency: read_idempotency(ledger, body, operation, &keys, cost)?,
        first: Part {
            operation: operation.name.clone(),
            keys: keys.only(|name| is_counted_by(ledger.policy(), &operation.limits, name)),
            cost,
            size: body.size.map(|size| count("size", size)).transpose()?,
            dry_run: body.dry_run,
            ..Part::default()
        },
        ..Request::default()
    };
    Ok(Prepared { request, wait_ms })
}

fn pick_operation<'a>(ledger: &'a Ledger, body: &CheckBody) -> Result<Routed<'a>, Error> {
    let policy = ledger.policy();
    let invalid = |message: &str| Err(Error::Invalid(message.to_owned()));
    match (&body.operation, &body.method, &body.path) {
        (Some(name), None, None) => Ok((
            operation(policy, short_text("operation", name)?)?,
            Vec::new(),
        )),
        (None, Some(method), Some(path)) => {
            let routed = policy
                .route(short_text("method", method)?, path)
                .map_err(Error::Invalid)?;
            // The path is not quoted, as a part of it may be a secret.
            routed.ok_or_else(|| {
                Error::NoRoute(format!(
                    "no operation has a route for {method} and this path"
                ))
            })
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

pub fn read_keys(
    ledger: &Ledger,
    given: &wire::Keys,
    parameters: &[(String, String)],
    takes_hashes: bool,
) -> Result<Keys, Error> {
    if given.0.len() > MAX_KEYS {
        return Err(Error::Invalid(format!("keys: more than {MAX_KEYS} keys")));
    }
    let is_given = |name: &str| given.0.iter().any(|pair| pair.0 == name);
    let all = given
        .0
        .iter()
        .chain(parameters.iter().filter(|pair| !is_given(&pair.0)));
    let (mut pairs, mut exempt) = (SmallVec::<[_; 4]>::new(), Vec::new());
    for (name, raw) in all {
        let rule = ledger.policy().key(short_text("keys: a name", name)?);
        if raw.len() > MAX_KEY_BYTES {
            short_text(&format!("keys.{name}"), raw)?;
        }
        let is_hash = takes_hashes && rule.secret && raw.starts_with(SECRET_PREFIX);
        let mut value = match is_hash {
            true => Cow::from(raw),
            false => rule
                .canonical(raw)
                .map_err(|why| Error::Invalid(format!("keys.{name}: {why}")))?,
        };
        if rule.secret && !is_hash {
            let hash = u128::from_be_bytes(digest(ledger, ["secret", &value])?);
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

fn read_idempotency(
    ledger: &Ledger,
    body: &CheckBody,
    operation: &Operation,
    keys: &Keys,
    cost: u64,
) -> Result<Option<Idempotency>, Error> {
    let fingerprint = body
        .fingerprint
        .as_deref()
        .map(|text| short_text("fingerprint", text))
        .transpose()?;
    let Some(key) = body
        .idempotency_key
        .as_deref()
        .map(idempotency_key)
        .transpose()?
    else {
        return Ok(None);
    };
    let per = operation.idempotency_per.as_deref();
    if let Some(Err(missing)) = per.map(|names| keys.select(names)) {
        return Err(Error::MissingKey(format!(
            "keys.{missing}: missing, and the operation keeps idempotency keys apart by it"
        )));
    }
    let within = keys
        .iter()
        .filter(|pair| per.is_none_or(|names| names.iter().any(|name| name == pair.0)));
    let within = within.flat_map(<[&str; 2]>::from);
    let kin = match &operation.idempotency_group {
        Some(group) => ["group", group],
        None => ["operation", &operation.name],
    };

    Ok(Some(Idempotency {
        key: digest(ledger, ["decision", key].into_iter().chain(within))?,
        content: digest(ledger, kin.into_iter().chain(fingerprint))?,
        cost,
        is_cost_stated: body.cost.is_some(),
    }))
}
