//! `[keys.NAME]`: where a key is found, whether it is secret, and which of its values are exempt.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::words::Choices;

/// The key whose value picks the account.
pub const ACCOUNT_KEY: &str = "account";
/// The most keys in one request.
pub const MAX_KEYS: usize = 32;
/// The longest value of a key.
pub const MAX_KEY_BYTES: usize = 1024;
/// The longest value of a `secret` key, of which only a hash is kept.
pub const MAX_SECRET_BYTES: usize = 16 << 10;

pub const KEY_TYPES: &Choices<KeyType> = &[("email", KeyType::Email), ("ip", KeyType::Ip)];

pub const AUTHORIZATION_HEADERS: [&str; 2] = ["authorization", "proxy-authorization"];
const OTHER_CREDENTIAL_HEADERS: [&str; 2] = ["cookie", "x-api-key"];

/// The rule of a key that `[keys]` does not list.
pub static PLAIN_KEY: KeyRule = KeyRule {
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
    pub(in crate::policy) key_type: Option<KeyType>,
    /// In canonical form.
    pub(in crate::policy) exempt_values: BTreeSet<String>,
    pub(in crate::policy) exempt_networks: Networks,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum KeyType {
    Email,
    Ip,
}

impl KeyRule {
    /// Whether a value that was stored under this rule is found, and hidden, under the other too.
    pub fn stores_like(&self, new: &KeyRule) -> bool {
        (self.secret, self.key_type) == (new.secret, new.key_type)
            && self.is_sealed <= new.is_sealed
    }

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

    pub(in crate::policy) fn is_read_from(&self, headers: &[&str]) -> bool {
        let is_one = |header: &str| headers.iter().any(|it| it.eq_ignore_ascii_case(header));
        self.header.as_deref().is_some_and(is_one)
    }

    pub(in crate::policy) fn holds_credentials(&self) -> bool {
        self.is_read_from(&AUTHORIZATION_HEADERS) || self.is_read_from(&OTHER_CREDENTIAL_HEADERS)
    }
}

/// Networks in ascending order, none inside another, so that one binary search tests them all.
#[derive(Debug, Clone, PartialEq)]
pub struct Networks(Vec<IpNet>);

impl Networks {
    pub const NONE: Networks = Networks(Vec::new());

    pub fn new(mut networks: Vec<IpNet>) -> Networks {
        networks.sort_unstable_by_key(|network| (network.network(), network.prefix_len()));
        networks.dedup_by(|later, earlier| earlier.contains(&*later));
        Networks(networks)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, address: IpNet) -> bool {
        let after = self
            .0
            .partition_point(|network| network.network() <= address.network());
        self.0[..after]
            .last()
            .is_some_and(|network| network.contains(&address))
    }

    pub fn iter(&self) -> impl Iterator<Item = &IpNet> {
        self.0.iter()
    }
}
