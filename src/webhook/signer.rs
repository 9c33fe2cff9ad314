//! Signatures, as Standard Webhooks specifies them.

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::prelude::BASE64_STANDARD;

/// Reads what the specification's libraries do.
const LENIENT: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true),
);
const ADVISED_BYTES: usize = 24;
pub const HOW_TO_MAKE: &str = "`echo whsec_$(openssl rand -base64 32)` makes a good one";

/// One key for each secret, so that a receiver may know any of them.
pub struct Signer {
    keys: Vec<hmac::Key>,
    pub has_short_key: bool,
}

impl Signer {
    /// `None` if a secret is not base64.
    pub fn new(secrets: &[String]) -> Option<Signer> {
        let decode = |secret: &String| {
            let text = secret.strip_prefix("whsec_").unwrap_or(secret);
            LENIENT.decode(text).ok().filter(|key| !key.is_empty())
        };
        let keys: Vec<_> = secrets.iter().map(decode).collect::<Option<_>>()?;
        let for_hmac = |key: &Vec<u8>| hmac::Key::new(hmac::HMAC_SHA256, key);
        Some(Signer {
            has_short_key: keys.iter().any(|key| key.len() < ADVISED_BYTES),
            keys: keys.iter().map(for_hmac).collect(),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    /// The value of `webhook-signature`.
    pub fn sign(&self, id: &str, timestamp_s: u64, body: &str) -> String {
        let content = format!("{id}.{timestamp_s}.{body}");
        let tag = |key| BASE64_STANDARD.encode(hmac::sign(key, content.as_bytes()));
        let signatures = self.keys.iter().map(|key| format!("v1,{}", tag(key)));
        signatures.collect::<Vec<_>>().join(" ")
    }
}
