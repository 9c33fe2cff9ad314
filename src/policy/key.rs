//! The rules of one key: where it is found, how its values are spelled, and which are exempt.
//!
//! Every spelling of one value has one canonical form, and that form is its own canonical form.
//! No message here repeats a request's value, which may be a secret.

use std::borrow::Cow;
use std::collections::BTreeSet;

use ipnet::IpNet;
use serde_json::Value;

use super::address::{self, Networks};
use super::fields::{Entry, Fields, unplaced};
use super::problem::{Fault, Report, quote};
use super::value::{self, Choices, boolean, choice};
use super::{ACCOUNT_KEY, MAX_KEY_BYTES, MAX_SECRET_BYTES, spelling};

pub(super) const KEY_TYPES: &Choices<KeyType> = &[("email", KeyType::Email), ("ip", KeyType::Ip)];

const FORWARD_AUTH_HEADERS: [&str; 3] = [
    "x-forwarded-method",
    "x-forwarded-uri",
    "x-forwarded-content-length",
];

const AUTHORIZATION_HEADERS: [&str; 2] = ["authorization", "proxy-authorization"];
const OTHER_CREDENTIAL_HEADERS: [&str; 2] = ["cookie", "x-api-key"];

/// The rule of a key that `[keys]` does not list.
pub(super) static PLAIN_KEY: KeyRule = KeyRule {
    secret: false,
    is_sealed: false,
    header: None,
    key_type: None,
    exempt_values: BTreeSet::new(),
    exempt_networks: Networks::NONE,
};

#[derive(Debug, Clone, PartialEq)]
pub struct KeyRule {
    /// Whether a value must be hashed before it is stored, logged or echoed.
    pub secret: bool,
    /// Whether a value is stored as it is, but encrypted wherever it is shown: a credential whose
    /// rule says nothing of `secret`.
    pub is_sealed: bool,
    /// Where forward-auth finds the value.
    pub header: Option<String>,
    pub(super) key_type: Option<KeyType>,
    /// In canonical form.
    pub(super) exempt_values: BTreeSet<String>,
    pub(super) exempt_networks: Networks,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum KeyType {
    Email,
    Ip,
}

impl KeyRule {
    pub fn is_address(&self) -> bool {
        self.key_type == Some(KeyType::Ip)
    }

    /// The longest value that a request may give.
    pub fn max_bytes(&self) -> usize {
        match self.secret {
            true => MAX_SECRET_BYTES,
            false => MAX_KEY_BYTES,
        }
    }

    fn is_read_from(&self, headers: &[&str]) -> bool {
        let is_one = |header: &str| headers.iter().any(|it| it.eq_ignore_ascii_case(header));
        self.header.as_deref().is_some_and(is_one)
    }

    pub(super) fn holds_credentials(&self) -> bool {
        self.is_read_from(&AUTHORIZATION_HEADERS) || self.is_read_from(&OTHER_CREDENTIAL_HEADERS)
    }

    /// The form in which a value is counted. An error reads on from the key's name.
    pub fn canonical<'a>(&self, value: &'a str) -> Result<Cow<'a, str>, String> {
        match self.key_type {
            None if self.is_read_from(&AUTHORIZATION_HEADERS) => Ok(spelling::credentials(value)),
            None => Ok(Cow::Borrowed(value)),
            Some(KeyType::Email) => spelling::email(value),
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

    pub(super) fn read(report: &mut Report, entry: &Entry) -> Option<KeyRule> {
        let mut fields = Fields::open(
            report,
            "key",
            entry,
            &["header", "type", "secret", "exempt"],
        )?;
        let key_type = fields.read("type", None, |value| choice(value, KEY_TYPES).map(Some));
        let secret = fields.read_or("secret", None, |value| boolean(value).map(Some));
        let mut rule = KeyRule {
            secret: secret == Some(true),
            header: fields.read_or("header", None, |value| read_key_header(value).map(Some)),
            key_type: key_type.flatten(),
            ..PLAIN_KEY.clone()
        };
        rule.is_sealed = secret.is_none() && rule.holds_credentials();
        if rule.secret && entry.name == ACCOUNT_KEY {
            let why = "cannot be set on `account`: accounts are stored and listed by this value";
            fields.refuse(
                "secret",
                why,
                "send the secret as another key, such as `api_key`",
            );
        } else if rule.secret {
            let why = "cannot go with `secret`: the policy is stored and shown as it is written";
            fields.refuse(
                "exempt",
                why,
                "give those callers an account with an unlimited plan",
            );
        }
        if key_type? == Some(KeyType::Ip) {
            let read = |value: &Value| address::read_network(value::text(value)?);
            rule.exempt_networks = Networks::new(unplaced(fields.list("exempt", read)));
        } else {
            let values = unplaced(fields.list("exempt", |value| rule.read_exempt_value(value)));
            rule.exempt_values = values.into_iter().collect();
        }
        Some(rule)
    }

    fn read_exempt_value(&self, value: &Value) -> Result<String, Fault> {
        let text = match value.as_i64() {
            Some(integer) => integer.to_string(),
            None => value::text(value)?.to_owned(),
        };
        let fault = |cause: &str| Fault::new(format!("{} {cause}", quote(&text)));
        if text.is_empty() || text.len() > MAX_KEY_BYTES {
            return Err(fault(&format!(
                "is no key's value, which has 1 to {MAX_KEY_BYTES} bytes"
            )));
        }
        if text.parse::<IpNet>().is_ok() {
            return Err(
                fault("is a network, but this key is not an address").fix(r#"set `type = "ip"`"#)
            );
        }
        self.canonical(&text)
            .map(Cow::into_owned)
            .map_err(|cause| fault(&cause))
    }
}

/// What stands for a value that is too long to be a key's.
pub fn shortened(value: Cow<'_, str>) -> Cow<'_, str> {
    match value.len() > MAX_KEY_BYTES {
        true => format!("blake3:{}", blake3::hash(value.as_bytes())).into(),
        false => value,
    }
}

fn read_key_header(value: &Value) -> Result<String, Fault> {
    let name = read_header(value)?;
    let folded = name.to_ascii_lowercase();
    if folded.starts_with("quorate-") || FORWARD_AUTH_HEADERS.contains(&folded.as_str()) {
        let message = format!("{} cannot hold a key: forward-auth uses it", quote(&name));
        return Err(Fault::new(message).fix("choose another header, such as `X-User-Id`"));
    }
    Ok(name)
}

/// A header's name, or the start of one. HTTP allows more signs, but gateways drop them.
pub(super) fn read_header(value: &Value) -> Result<String, Fault> {
    let name = value::text(value)?;
    let is_name = (1..=value::MAX_NAME_BYTES).contains(&name.len())
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if !is_name {
        return Err(
            Fault::new(format!("{} cannot name a header", quote(name))).fix(format!(
                "use up to {} ASCII letters, digits, `-`, `_` and `.`",
                value::MAX_NAME_BYTES
            )),
        );
    }
    Ok(name.to_owned())
}
