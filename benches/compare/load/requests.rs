//! Requests as ready-made bytes with holes for a key, so that one costs the same in any protocol.

use std::sync::atomic::{AtomicU64, Ordering};

/// Stands for a key in a template. Every key has this length, 25 bytes.
pub const KEY: &str = "account-#################";
const DIGITS: usize = 17;
/// A prime, so that steps of this length visit every counter once, and never neighbours in a row.
const STRIDE: u64 = 2_654_435_761;

/// A run of numbered keys.
#[derive(Clone, Copy)]
pub struct Keys {
    pub first: u64,
    pub count: u64,
}

impl Keys {
    /// What "many keys" means, wherever the size of the state is not the subject.
    pub const MANY: u64 = 1000;

    /// Keys that nothing has used, so that their counts are those of one turn.
    pub fn fresh(count: u64) -> Keys {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let first = NEXT.fetch_add(count, Ordering::Relaxed);
        Keys { first, count }
    }

    pub fn name(self, index: u64) -> String {
        format!("{}{:0DIGITS$}", KEY.trim_matches('#'), self.first + index)
    }
}

struct Template {
    bytes: Vec<u8>,
    /// Where each key ends.
    holes: Vec<usize>,
}

/// Every template with every key, in a fixed, scattered order that repeats.
pub struct Requests {
    templates: Vec<Template>,
    keys: Keys,
}

impl Requests {
    pub fn new(templates: impl IntoIterator<Item = impl Into<Vec<u8>>>, keys: Keys) -> Requests {
        let templates = templates.into_iter().map(Into::into).map(|bytes| {
            let ends = KEY.len()..=bytes.len();
            let holes = ends.filter(|end| bytes[..*end].ends_with(KEY.as_bytes()));
            Template {
                holes: holes.collect(),
                bytes,
            }
        });
        Requests {
            templates: templates.collect(),
            keys,
        }
    }

    /// How many there are before they repeat.
    pub fn cycle(&self) -> u64 {
        self.templates.len() as u64 * self.keys.count
    }

    /// The positions of the template and the key of a request.
    pub fn place(&self, number: u64) -> (usize, u64) {
        let index = number * STRIDE % self.cycle();
        ((index / self.keys.count) as usize, index % self.keys.count)
    }

    pub fn write(&self, number: u64, request: &mut Vec<u8>) {
        let (template, key) = self.place(number);
        let (template, mut key) = (&self.templates[template], self.keys.first + key);
        let mut digits = [0; DIGITS];
        for digit in digits.iter_mut().rev() {
            (*digit, key) = (b'0' + (key % 10) as u8, key / 10);
        }
        request.clone_from(&template.bytes);
        for &end in &template.holes {
            request[end - DIGITS..end].copy_from_slice(&digits);
        }
    }
}

pub fn get(path: &str, headers: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nhost: localhost\r\n{headers}\r\n")
}

pub fn post(path: &str, body: &str) -> String {
    let length = body.len();
    format!(
        "POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n\
         content-length: {length}\r\n\r\n{body}"
    )
}
