//! Keys on their way in and out. No secret reaches the ledger, and no message here quotes a value.
//!
//! On the way in, a value is made canonical and a secret is hashed. A reservation or an event that is
//! older than the policy which made a key secret holds the value itself, so it is hashed on the way out.
//!
//! A credential whose key is not `secret` is stored as it is, so a hash could find its counters only
//! by a scan. It is shown *sealed*: encrypted under the cluster's own key, so that what a list shows
//! can name a counter.

use std::borrow::Cow;
use std::sync::Arc;

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use smallvec::SmallVec;

use super::Error;
use super::bounds::{in_range, short_text, too_long};
use crate::consensus::Unavailable;
use crate::ledger::{Digest, Keys, Ledger, WINDOW_KEY, limit_index};
use crate::policy::{ACCOUNT_KEY, Kind, MAX_KEY_BYTES, MAX_KEYS, MAX_WINDOW_MS, Policy, shortened};
use crate::wire;

const SECRET_PREFIX: &str = "secret:";
const SEALED_PREFIX: &str = "sealed:";
const HASH_DIGITS: usize = 32;

/// Any other key is dropped on arrival: it would only be stored, and may be a misspelt secret.
pub fn is_counted_by(policy: &Policy, limits: &[usize], key: &str) -> bool {
    let counts_by = |limit: &usize| policy.limits[*limit].per.iter().any(|name| name == key);
    key == ACCOUNT_KEY || limits.iter().any(counts_by)
}

/// The id as requests will give it in the `account` key.
pub fn canonical_id(policy: &Policy, id: &str) -> Result<Arc<str>, Error> {
    let id = policy.key(ACCOUNT_KEY).canonical(short_text("id", id)?);
    Ok(id
        .map_err(|why| Error::Invalid(format!("id: {why}")))?
        .into())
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
    let keys = read_keys(ledger, &given.0, &[], true)?;
    let limits = if is_strict {
        vec![index]
    } else {
        (0..policy.limits.len()).collect()
    };
    let has_windows =
        policy.limits[index].from_request && matches!(policy.limits[index].kind, Kind::Rate(_));
    if let Some(window_ms) = keys.get(WINDOW_KEY).filter(|_| has_windows) {
        in_range(WINDOW_KEY, window_ms.parse().unwrap_or(0), 1, MAX_WINDOW_MS)?;
    }
    if let Some((stray, _)) = keys.iter().find(|pair| {
        !(is_counted_by(policy, &limits, pair.0) || has_windows && pair.0 == WINDOW_KEY)
    }) {
        let per = &policy.limits[index].per;
        return Err(Error::Invalid(format!(
            "the limit {limit:?} counts by {per:?}, not by the key {stray:?}"
        )));
    }
    Ok(keys)
}

/// What is `given` wins over what was `found`. `takes_listed` lets a value be as a list shows it.
pub fn read_keys<'a>(
    ledger: &Ledger,
    given: &'a [(String, String)],
    found: impl IntoIterator<Item = &'a (String, String)>,
    takes_listed: bool,
) -> Result<Keys, Error> {
    if given.len() > MAX_KEYS {
        return Err(Error::Invalid(format!("keys: more than {MAX_KEYS} keys")));
    }
    let is_given = |name: &str| given.iter().any(|pair| pair.0 == name);
    let all = given
        .iter()
        .chain(found.into_iter().filter(|pair| !is_given(&pair.0)));
    let (mut pairs, mut exempt) = (SmallVec::<[_; 4]>::new(), Vec::new());
    for (name, raw) in all {
        let rule = ledger.policy().key(short_text("keys: a name", name)?);
        if takes_listed && rule.is_sealed && raw.starts_with(SEALED_PREFIX) {
            let value = unseal(ledger, name, raw).ok_or_else(|| {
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

/// Gives each secret key the form that its value would get in a new request, and seals each
/// credential. No keys may pass through it twice.
pub fn mask(ledger: &Ledger, keys: &mut wire::Keys) {
    for (name, value) in &mut keys.0 {
        if is_exposed(ledger, name, value) {
            let given = [(name.clone(), value.clone())];
            let hashed = read_keys(ledger, &given, &[], false).ok();
            // A value that does not fit the key's present type has no hash.
            let hash = hashed.as_ref().and_then(|keys| keys.get(name));
            hash.unwrap_or(SECRET_PREFIX).clone_into(value);
        } else if ledger.policy().key(name).is_sealed {
            *value = seal(ledger, name, value).unwrap_or_else(|| SEALED_PREFIX.to_owned());
        }
    }
}

/// The ledger's keys, made fit to be shown.
pub fn shown(ledger: &Ledger, keys: &Keys) -> wire::Keys {
    let pairs = keys
        .iter()
        .map(|(name, value)| (name.to_owned(), value.to_owned()));
    let mut keys = wire::Keys(pairs.collect());
    mask(ledger, &mut keys);
    keys
}

pub fn is_exposed(ledger: &Ledger, name: &str, value: &str) -> bool {
    let is_hash = |digits: &str| {
        digits.len() == HASH_DIGITS && digits.bytes().all(|byte| byte.is_ascii_hexdigit())
    };
    ledger.policy().key(name).secret && !value.strip_prefix(SECRET_PREFIX).is_some_and(is_hash)
}

fn cipher(ledger: &Ledger) -> Option<LessSafeKey> {
    let key = blake3::derive_key("quorate sealed key values", ledger.salt()?);
    let key = UnboundKey::new(&AES_256_GCM_SIV, &key).expect("it has 256 bits");
    Some(LessSafeKey::new(key))
}

/// One value must always look the same. Under GCM-SIV, a repeated nonce reveals only that.
fn nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; NONCE_LEN])
}

fn seal(ledger: &Ledger, name: &str, value: &str) -> Option<String> {
    let mut bytes = value.as_bytes().to_vec();
    let sealed = cipher(ledger)?.seal_in_place_append_tag(nonce(), Aad::from(name), &mut bytes);
    sealed.ok()?;
    Some(SEALED_PREFIX.to_owned() + &BASE64_URL_SAFE_NO_PAD.encode(bytes))
}

/// `None` unless this cluster sealed it, for the key `name`.
fn unseal(ledger: &Ledger, name: &str, sealed: &str) -> Option<String> {
    let text = sealed.strip_prefix(SEALED_PREFIX)?;
    let mut bytes = BASE64_URL_SAFE_NO_PAD.decode(text).ok()?;
    let value = cipher(ledger)?.open_in_place(nonce(), Aad::from(name), &mut bytes);
    String::from_utf8(value.ok()?.to_vec()).ok()
}
