//! Key values, held as length-prefixed parts so that no value can pass for two.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use smallvec::SmallVec;

use super::tenant::Size;
use crate::policy::{Limit, Policy};

/// Beside its keys, this names a counter with a window that requests state.
pub const WINDOW_KEY: &str = "window_ms";

/// The longest text that leaves a key 32 bytes in size.
const INLINE_BYTES: usize = 30;

/// A list of strings as one text. Each is preceded by the character whose code is its length.
/// Keys are ordered and encoded as their texts are.
#[derive(Clone, PartialEq, Eq)]
pub struct Key(Text);

/// A text has one form only: inline if it fits, and then padded with zeros.
#[derive(Clone, PartialEq, Eq)]
enum Text {
    Inline(u8, [u8; INLINE_BYTES]),
    Shared(Arc<str>),
}

impl Key {
    fn new(text: &[u8]) -> Key {
        if text.len() > INLINE_BYTES {
            return Key(Text::Shared(as_text(text).into()));
        }
        let mut bytes = [0; INLINE_BYTES];
        bytes[..text.len()].copy_from_slice(text);
        Key(Text::Inline(text.len() as u8, bytes))
    }

    fn bytes(&self) -> &[u8] {
        match &self.0 {
            Text::Inline(length, bytes) => &bytes[..usize::from(*length)],
            Text::Shared(text) => text.as_bytes(),
        }
    }

    fn text(&self) -> &str {
        match &self.0 {
            Text::Inline(..) => as_text(self.bytes()),
            Text::Shared(text) => text,
        }
    }

    pub fn parts(&self) -> impl Iterator<Item = &str> {
        let mut rest = self.text();
        std::iter::from_fn(move || {
            let mut characters = rest.chars();
            let length = characters.next()? as usize;
            let (part, after) = characters.as_str().split_at_checked(length)?;
            rest = after;
            Some(part)
        })
    }

    pub fn size(&self) -> usize {
        self.bytes().len()
    }

    /// What it takes beside its own place.
    pub fn heap_bytes(&self) -> u64 {
        match &self.0 {
            Text::Inline(..) => 0,
            Text::Shared(text) => Size::text_bytes(text),
        }
    }
}

fn as_text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).expect("a key is made of whole strings")
}

impl<S: AsRef<str>> FromIterator<S> for Key {
    fn from_iter<I: IntoIterator<Item = S>>(parts: I) -> Key {
        let mut text = SmallVec::<[u8; 128]>::new();
        for part in parts {
            let part = part.as_ref();
            let length = u32::try_from(part.len()).ok().and_then(char::from_u32);
            let length = length.expect("a key's length is checked on arrival");
            text.extend(length.encode_utf8(&mut [0; 4]).bytes());
            text.extend_from_slice(part.as_bytes());
        }
        Key::new(&text)
    }
}

impl Default for Key {
    fn default() -> Key {
        Key::new(&[])
    }
}

impl Ord for Key {
    fn cmp(&self, other: &Key) -> Ordering {
        self.bytes().cmp(other.bytes())
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Key) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        // SipHash takes in the length by itself, and nothing is hashed after a key.
        state.write(self.bytes());
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_tuple("Key").field(&self.text()).finish()
    }
}

impl Serialize for Key {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.text())
    }
}

impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Key, D::Error> {
        struct Visitor;

        impl de::Visitor<'_> for Visitor {
            type Value = Key;

            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("a string")
            }

            fn visit_str<E>(self, text: &str) -> Result<Key, E> {
                Ok(Key::new(text.as_bytes()))
            }
        }

        deserializer.deserialize_str(Visitor)
    }
}

/// A request's keys: canonical, with secrets already hashed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Keys {
    /// Names and values in turn.
    pub(in crate::ledger) pairs: Key,
    /// The names of the keys whose values are exempt.
    pub(in crate::ledger) exempt: Vec<String>,
}

impl Keys {
    pub fn new<'a>(
        pairs: impl IntoIterator<Item = (&'a str, &'a str)>,
        exempt: Vec<String>,
    ) -> Keys {
        let pairs = pairs.into_iter().flat_map(<[&str; 2]>::from).collect();
        Keys { pairs, exempt }
    }

    /// Of names and values in turn.
    pub fn of_pairs(pairs: &Key) -> Keys {
        let (pairs, exempt) = (pairs.clone(), Vec::new());
        Keys { pairs, exempt }
    }

    /// Those that name a counter of the limit.
    pub fn of_counter(limit: &Limit, key: &Key) -> Keys {
        let names = limit.per.iter().map(String::as_str).chain([WINDOW_KEY]);
        Keys::new(names.zip(key.parts()), Vec::new())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        let mut parts = self.pairs.parts();
        std::iter::from_fn(move || Some((parts.next()?, parts.next()?)))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.iter().find(|pair| pair.0 == name).map(|pair| pair.1)
    }

    pub fn heap_bytes(&self) -> u64 {
        let exempt = self.exempt.iter().map(|name| 96 + Size::text_bytes(name));
        self.pairs.heap_bytes() + exempt.sum::<u64>()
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

    /// The names of those that `policy` seals.
    pub fn credentials(&self, policy: &Policy) -> Box<[Box<str>]> {
        let names = self.iter().map(|it| it.0);
        let sealed = names.filter(|name| policy.key(name).is_sealed);
        sealed.map(Box::from).collect()
    }

    /// Without those of the `credentials` that `policy` would no longer hide.
    pub fn under(&self, policy: &Policy, credentials: &[Box<str>]) -> Keys {
        self.clone().only(|name| {
            let rule = policy.key(name);
            rule.is_sealed || rule.secret || !credentials.iter().any(|it| **it == *name)
        })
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
    use crate::ledger::codec;

    proptest! {
        #[test]
        fn parts_come_back_as_they_went_in(parts in prop::collection::vec("(?s).{0,300}|a{0,15}|.{0,4}", 0..5)) {
            let key: Key = parts.iter().collect();
            prop_assert_eq!(key.parts().collect::<Vec<_>>(), parts);
        }

        #[test]
        fn short_and_long_keys_are_ordered_and_encoded_as_their_texts(
            texts in prop::array::uniform2("a{26}[\0aé]{0,6}|[\0a]{0,2}"),
        ) {
            let bytes = texts.each_ref().map(codec::encode);
            let keys = bytes.each_ref().map(|bytes| codec::decode::<Key>(bytes).unwrap());
            prop_assert_eq!(keys.each_ref().map(codec::encode), bytes);
            prop_assert_eq!(keys[0].cmp(&keys[1]), texts[0].cmp(&texts[1]));
            prop_assert_eq!(keys[0] == keys[1], texts[0] == texts[1]);
        }
    }
}
