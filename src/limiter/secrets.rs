//! Keys on their way out. A reservation or an event that is older than the policy which made a key
//! secret holds the value itself, so it is hashed whenever it is shown or sent. A credential whose
//! key is not secret is sealed.

use super::request::read_keys;
use super::sealed::{SEALED_PREFIX, seal};
use super::{Error, Limiter, SECRET_PREFIX};
use crate::ledger::Ledger;
use crate::wire;

const HASH_DIGITS: usize = 32;

impl Limiter {
    /// Gives each secret key the form that its value would get in a new request, and seals
    /// each credential. No keys may pass through it twice.
    pub fn mask<'a>(&self, all: impl IntoIterator<Item = &'a mut wire::Keys>) -> Result<(), Error> {
        let ledger = self.ledger()?;
        all.into_iter().for_each(|keys| mask(&ledger, keys));
        Ok(())
    }
}

pub fn mask(ledger: &Ledger, keys: &mut wire::Keys) {
    for (name, value) in &mut keys.0 {
        if is_exposed(ledger, name, value) {
            let given = wire::Keys(vec![(name.clone(), value.clone())]);
            let hashed = read_keys(ledger, &given, &[], false).ok();
            // A value that does not fit the key's present type has no hash.
            let hash = hashed.as_ref().and_then(|keys| keys.get(name));
            hash.unwrap_or(SECRET_PREFIX).clone_into(value);
        } else if ledger.policy().key(name).is_sealed {
            *value = seal(ledger, name, value).unwrap_or_else(|| SEALED_PREFIX.to_owned());
        }
    }
}

pub fn is_exposed(ledger: &Ledger, name: &str, value: &str) -> bool {
    let is_hash = |digits: &str| {
        digits.len() == HASH_DIGITS && digits.bytes().all(|byte| byte.is_ascii_hexdigit())
    };
    ledger.policy().key(name).secret && !value.strip_prefix(SECRET_PREFIX).is_some_and(is_hash)
}
