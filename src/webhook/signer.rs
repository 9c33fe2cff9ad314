//! Signatures, as Standard Webhooks specifies them.

use std::sync::Arc;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::prelude::BASE64_STANDARD;
use parking_lot::RwLock;

/// Reads what the specification's libraries do.
const LENIENT: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true),
);
const ADVISED_BYTES: usize = 24;
pub const HOW_TO_MAKE: &str = "`echo whsec_$(openssl rand -base64 32)` makes a good one";

/// One key for each secret, so that a receiver may know any of them. Clones share their keys.
#[derive(Clone)]
pub struct Signer(Arc<RwLock<Vec<Vec<u8>>>>);

impl Signer {
    /// `None` if a secret is not base64.
    pub fn new(secrets: &[String]) -> Option<Signer> {
        let decode = |secret: &String| {
            let text = secret.strip_prefix("whsec_").unwrap_or(secret);
            LENIENT.decode(text).ok().filter(|key| !key.is_empty())
        };
        let keys = secrets.iter().map(decode).collect::<Option<_>>()?;
        Some(Signer(Arc::new(RwLock::new(keys))))
    }

    pub fn replace(&self, new: &Signer) {
        *self.0.write() = new.0.read().clone();
    }

    pub fn is_empty(&self) -> bool {
        self.0.read().is_empty()
    }

    pub fn warn_of_short_keys(&self) {
        if self.0.read().iter().any(|key| key.len() < ADVISED_BYTES) {
            tracing::warn!("a --webhook-secret is short enough to be guessed; {HOW_TO_MAKE}");
        }
    }

    /// The value of `webhook-signature`.
    pub fn sign(&self, id: &str, timestamp_s: u64, body: &str) -> String {
        let content = format!("{id}.{timestamp_s}.{body}");
        let tag =
            |key: &[u8]| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), content.as_bytes());
        let keys = self.0.read();
        let signatures = keys
            .iter()
            .map(|key| format!("v1,{}", BASE64_STANDARD.encode(tag(key))));
        signatures.collect::<Vec<_>>().join(" ")
    }
}
