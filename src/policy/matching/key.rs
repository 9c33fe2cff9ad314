//! Which counter a key's value picks, however it is spelled.
//!
//! Every spelling of one value has one canonical form: the one that most callers send, which is its
//! own canonical form. No message here repeats a request's value, which may be a secret.

use std::borrow::Cow;

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use idna::uts46::{AsciiDenyList, Hyphens, Uts46};
use unicode_normalization::UnicodeNormalization;

use super::address;
use crate::policy::model::key::{AUTHORIZATION_HEADERS, KeyType};
use crate::policy::{KeyRule, MAX_KEY_BYTES};

/// The schemes that are not usually written with just one capital.
const SCHEMES: [&str; 12] = [
    "ApiKey",
    "Api-Key",
    "AWS",
    "AWS4-HMAC-SHA256",
    "DPoP",
    "GNAP",
    "HMAC",
    "JWT",
    "NTLM",
    "OAuth",
    "SharedKey",
    "SSWS",
];

/// Takes what servers take: missing padding, and any bits after the last byte.
const LENIENT_BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true),
);

impl KeyRule {
    /// The form in which a value is counted. An error reads on from the key's name.
    pub fn canonical<'a>(&self, value: &'a str) -> Result<Cow<'a, str>, String> {
        match self.key_type {
            None if self.is_read_from(&AUTHORIZATION_HEADERS) => Ok(credentials(value)),
            None => Ok(Cow::Borrowed(value)),
            Some(KeyType::Email) => email(value),
            Some(KeyType::Ip) => match address::parse(value) {
                Some(address) => Ok(Cow::Owned(address::counted_as(address))),
                None => Err("must be an IPv4 or IPv6 address".to_owned()),
            },
        }
    }

    /// Whether the limits counted by this key skip a value. It takes the value as it came, since
    /// one IPv6 address may be exempt while the rest of its /64 is not.
    pub fn exempts(&self, raw_value: &str) -> bool {
        if !self.exempt_networks.is_empty() {
            return address::parse(raw_value).is_some_and(|it| self.exempt_networks.contains(it));
        }
        !self.exempt_values.is_empty()
            && self
                .canonical(raw_value)
                .is_ok_and(|it| self.exempt_values.contains(it.as_ref()))
    }
}

/// What stands for a value that is too long to be a key's.
pub fn shortened(value: Cow<'_, str>) -> Cow<'_, str> {
    match value.len() > MAX_KEY_BYTES {
        true => format!("blake3:{}", blake3::hash(value.as_bytes())).into(),
        false => value,
    }
}

/// In lower case and composed (NFC), with the domain in Unicode and no dot at its end.
fn email(value: &str) -> Result<Cow<'_, str>, String> {
    let email = value.trim();
    if email.is_empty() || email.contains(|c: char| c.is_whitespace() || c.is_control()) {
        return Err("must be an email address, with no space inside".to_owned());
    }
    let is_plain = |byte: u8| byte.is_ascii() && !byte.is_ascii_uppercase();
    if email.bytes().all(is_plain) && !email.contains("xn--") && !email.ends_with('.') {
        return Ok(Cow::Borrowed(email));
    }
    let email: String = email.to_lowercase().nfc().collect();
    let Some((local, domain)) = email.rsplit_once('@') else {
        return Ok(email.into());
    };
    let (unicode, validity) =
        Uts46::new().to_unicode(domain.as_bytes(), AsciiDenyList::URL, Hyphens::Allow);
    // What is no domain name has no other spelling.
    let domain = validity.map_or(domain, |()| &unicode);
    Ok(format!("{local}@{}", domain.trim_end_matches('.')).into())
}

/// The value of an `Authorization` header: the scheme in its usual case, one space, and the rest.
fn credentials(value: &str) -> Cow<'_, str> {
    let value = value.trim_ascii();
    let Some((scheme, rest)) = value.split_once([' ', '\t']) else {
        return value.into();
    };
    let rest = rest.trim_ascii_start();
    let mut canonical = String::with_capacity(value.len());
    match SCHEMES.iter().find(|it| it.eq_ignore_ascii_case(scheme)) {
        Some(usual) => canonical += usual,
        None => canonical.extend(scheme.char_indices().map(|(at, letter)| match at {
            0 => letter.to_ascii_uppercase(),
            _ => letter.to_ascii_lowercase(),
        })),
    }
    canonical.push(' ');
    match (canonical == "Basic ").then(|| LENIENT_BASE64.decode(rest)) {
        Some(Ok(bytes)) => LENIENT_BASE64.encode_string(bytes, &mut canonical),
        _ => canonical += rest,
    }
    canonical.into()
}
