//! Key values, held as length-prefixed parts so that no value can pass for two.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A list of strings in one allocation. Each is preceded by the character whose code is its length.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key(Arc<str>);

impl Key {
    pub fn parts(&self) -> impl Iterator<Item = &str> {
        let mut rest = &*self.0;
        std::iter::from_fn(move || {
            let mut characters = rest.chars();
            let length = characters.next()? as usize;
            let (part, after) = characters.as_str().split_at_checked(length)?;
            rest = after;
            Some(part)
        })
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }
}

impl<S: AsRef<str>> FromIterator<S> for Key {
    fn from_iter<I: IntoIterator<Item = S>>(parts: I) -> Key {
        let mut text = String::with_capacity(64);
        for part in parts {
            let part = part.as_ref();
            let length = u32::try_from(part.len()).ok().and_then(char::from_u32);
            text.push(length.expect("a key's length is checked on arrival"));
            text.push_str(part);
        }
        Key(text.into())
    }
}

/// A request's keys: canonical, with secrets already hashed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Keys {
    /// Names and values in turn.
    pairs: Key,
    /// The names of the keys whose values are exempt.
    exempt: Vec<String>,
}

impl Keys {
    pub fn new<'a>(
        pairs: impl IntoIterator<Item = (&'a str, &'a str)>,
        exempt: Vec<String>,
    ) -> Keys {
        let pairs = pairs.into_iter().flat_map(<[&str; 2]>::from).collect();
        Keys { pairs, exempt }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        let mut parts = self.pairs.parts();
        std::iter::from_fn(move || Some((parts.next()?, parts.next()?)))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.iter().find(|pair| pair.0 == name).map(|pair| pair.1)
    }

    /// The values of `names`, or the first name that has none.
    pub fn select<'a>(&self, names: &'a [String]) -> Result<Key, &'a str> {
        names
            .iter()
            .map(|name| self.get(name).ok_or(name.as_str()))
            .collect()
    }

    pub fn only(self, is_kept: impl Fn(&str) -> bool) -> Keys {
        if self.iter().all(|pair| is_kept(pair.0)) {
            return self;
        }
        let exempt = self
            .exempt
            .iter()
            .filter(|name| is_kept(name))
            .cloned()
            .collect();
        Keys::new(self.iter().filter(|pair| is_kept(pair.0)), exempt)
    }

    pub fn exempts_any(&self, names: &[String]) -> bool {
        self.exempt.iter().any(|name| names.contains(name))
    }

    pub fn size(&self) -> usize {
        self.pairs.size()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn parts_come_back_as_they_went_in(parts in prop::collection::vec("(?s).{0,300}", 0..5)) {
            let key: Key = parts.iter().collect();
            prop_assert_eq!(key.parts().collect::<Vec<_>>(), parts);
        }
    }
}
