//! The text that a policy was read from.

use std::ops::{Deref, Range};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// With what takes a pass over it to find out, so that no reader and no apply has to make one.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Source {
    text: Arc<str>,
    pub hash: [u8; 32],
    /// Where the `url` of `[notify]` is.
    url: Option<Range<usize>>,
}

impl Source {
    pub(in crate::policy) fn new(text: &str, url: Option<Range<usize>>) -> Source {
        let (hash, text) = (blake3::hash(text.as_bytes()).into(), text.into());
        Source { text, hash, url }
    }

    /// Without the address of its webhooks, which often holds a password or a token. What takes its
    /// place is no address, so the result cannot be applied by mistake.
    pub fn without_secrets(&self) -> String {
        let mut text = self.to_string();
        if let Some(url) = self.url.clone() {
            text.replace_range(url, r#""(shown only to an admin)""#);
        }
        text
    }
}

impl Deref for Source {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}
