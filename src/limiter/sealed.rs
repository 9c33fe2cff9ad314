//! How a credential is shown when its key is not `secret`.
//!
//! Its counters are stored under the value itself, so a hash could find them only by a scan. It is
//! encrypted under the cluster's own key instead, and what a list shows can name a counter.

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use crate::ledger::Ledger;

pub const SEALED_PREFIX: &str = "sealed:";

fn cipher(ledger: &Ledger) -> Option<LessSafeKey> {
    let key = blake3::derive_key("quorate sealed key values", ledger.salt()?);
    let key = UnboundKey::new(&AES_256_GCM_SIV, &key).expect("it has 256 bits");
    Some(LessSafeKey::new(key))
}

/// One value must always look the same. Under GCM-SIV, a repeated nonce reveals only that.
fn nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; NONCE_LEN])
}

pub fn seal(ledger: &Ledger, name: &str, value: &str) -> Option<String> {
    let mut bytes = value.as_bytes().to_vec();
    let sealed = cipher(ledger)?.seal_in_place_append_tag(nonce(), Aad::from(name), &mut bytes);
    sealed.ok()?;
    Some(SEALED_PREFIX.to_owned() + &BASE64_URL_SAFE_NO_PAD.encode(bytes))
}

/// `None` unless this cluster sealed it, for the key `name`.
pub fn open(ledger: &Ledger, name: &str, sealed: &str) -> Option<String> {
    let text = sealed.strip_prefix(SEALED_PREFIX)?;
    let mut bytes = BASE64_URL_SAFE_NO_PAD.decode(text).ok()?;
    let value = cipher(ledger)?.open_in_place(nonce(), Aad::from(name), &mut bytes);
    String::from_utf8(value.ok()?.to_vec()).ok()
}
