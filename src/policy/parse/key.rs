//! Reads one `[keys.NAME]`.

use std::borrow::Cow;
use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::Value;

use super::fields::{Entry, Fields, unplaced};
use super::value::{self, boolean, choice};
use crate::policy::matching::address::unwrap_ipv4;
use crate::policy::model::key::{KEY_TYPES, KeyType, Networks, PLAIN_KEY};
use crate::policy::problem::{Fault, Report, quote};
use crate::policy::{ACCOUNT_KEY, KeyRule, MAX_KEY_BYTES, MAX_NAME_BYTES};

const FORWARD_AUTH_HEADERS: [&str; 3] = [
    "x-forwarded-method",
    "x-forwarded-uri",
    "x-forwarded-content-length",
];

pub fn read_key(report: &mut Report, entry: &Entry) -> Option<KeyRule> {
    let known = ["header", "type", "secret", "exempt"];
    let mut fields = Fields::open(report, "key", entry, &known)?;
    let key_type = fields.read("type", None, |value| choice(KEY_TYPES)(value).map(Some));
    let secret = fields.optional("secret", boolean);
    let mut rule = KeyRule {
        secret: secret == Some(true),
        header: fields.optional("header", read_key_header),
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
        rule.exempt_networks = read_networks(&mut fields, "exempt");
    } else {
        let values = unplaced(fields.list("exempt", |value| read_exempt_value(&rule, value)));
        rule.exempt_values = values.into_iter().collect();
    }
    Some(rule)
}

fn read_exempt_value(rule: &KeyRule, value: &Value) -> Result<String, Fault> {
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
    rule.canonical(&text)
        .map(Cow::into_owned)
        .map_err(|cause| fault(&cause))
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
pub fn read_header(value: &Value) -> Result<String, Fault> {
    let name = value::text(value)?;
    let is_name = (1..=MAX_NAME_BYTES).contains(&name.len())
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if !is_name {
        let fix = format!("use up to {MAX_NAME_BYTES} ASCII letters, digits, `-`, `_` and `.`");
        return Err(Fault::new(format!("{} cannot name a header", quote(name))).fix(fix));
    }
    Ok(name.to_owned())
}

pub fn read_networks(fields: &mut Fields, field: &str) -> Networks {
    Networks::new(unplaced(fields.list(field, read_network)))
}

/// An address or a CIDR range in a policy.
fn read_network(value: &Value) -> Result<IpNet, Fault> {
    let text = value::text(value)?;
    let fault = |cause: &str| Fault::new(format!("{} {cause}", quote(text)));
    let parse = || match text.trim().split_once('/') {
        Some((address, prefix)) => IpNet::new(address.parse().ok()?, prefix.parse().ok()?).ok(),
        None => text.trim().parse::<IpAddr>().ok().map(IpNet::from),
    };
    let Some(network) = parse() else {
        let fix = r#"write it like "192.0.2.7", "10.0.0.0/8" or "2001:db8::/32""#;
        return Err(fault("is not an address or a network").fix(fix));
    };
    if network != network.trunc() {
        let fix = format!(r#"write "{}" or "{}""#, network.addr(), network.trunc());
        return Err(fault("could be one address or its whole network").fix(fix));
    }
    Ok(unwrap_ipv4(network))
}
