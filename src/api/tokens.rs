//! The tokens that a node accepts. It keeps only their hashes, which compare in constant time.

use std::fmt;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Check,
    Admin,
}

pub struct Tokens(Vec<(blake3::Hash, Role)>);

/// Who made a request.
#[derive(Clone, Copy)]
pub struct Holder {
    pub role: Role,
    /// `None` on a node that has no tokens.
    token: Option<blake3::Hash>,
}

impl Tokens {
    pub fn new(check: &[String], admin: &[String]) -> Tokens {
        let hashed = |role| move |token: &String| (blake3::hash(token.as_bytes()), role);
        let check = check.iter().map(hashed(Role::Check));
        Tokens(check.chain(admin.iter().map(hashed(Role::Admin))).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The highest role that any of the offered tokens gives. With no tokens set, anyone is an admin.
    pub fn identify<'a>(&self, offered: impl IntoIterator<Item = &'a [u8]>) -> Option<Holder> {
        if self.is_empty() {
            return Some(Holder {
                role: Role::Admin,
                token: None,
            });
        }
        let hashes = offered.into_iter().map(blake3::hash);
        let known = hashes.flat_map(|hash| self.0.iter().filter(move |known| known.0 == hash));
        let &(token, role) = known.max_by_key(|known| known.1)?;
        Some(Holder {
            role,
            token: Some(token),
        })
    }
}

impl Holder {
    /// Tells tokens apart in a log, and is too short to stand for one.
    pub fn fingerprint(&self) -> String {
        self.token.map_or_else(|| "none".to_owned(), fingerprint)
    }
}

fn fingerprint(token: blake3::Hash) -> String {
    token.to_hex()[..8].to_owned()
}

/// The fingerprints, in the order in which the tokens were given.
impl fmt::Display for Tokens {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let list = |role| {
            let of_role = self.0.iter().filter(|known| known.1 == role);
            of_role
                .map(|known| fingerprint(known.0))
                .collect::<Vec<_>>()
                .join(", ")
        };
        write!(
            formatter,
            "the check tokens [{}] and the admin tokens [{}]",
            list(Role::Check),
            list(Role::Admin)
        )
    }
}
