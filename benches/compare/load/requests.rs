//! Requests as ready-made bytes with holes for a key, so that one costs the same in any protocol.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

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

/// Ranks among a million, drawn so that the nth is 1/n as likely as the first.
static ZIPF: LazyLock<Vec<u32>> = LazyLock::new(|| {
    let weights = (1..=1_000_000).scan(0.0, |sum, rank| {
        *sum += 1.0 / f64::from(rank);
        Some(*sum)
    });
    let (sums, mut random) = (Vec::from_iter(weights), StdRng::seed_from_u64(0));
    let draw = |_| {
        let point = random.random_range(0.0..sums[sums.len() - 1]);
        sums.partition_point(|sum| *sum < point) as u32
    };
    (0..1 << 23).map(draw).collect()
});

#[derive(Clone)]
struct Template {
    bytes: Vec<u8>,
    /// Where each key ends.
    holes: Vec<usize>,
}

/// Every template with every key, in a fixed, scattered order that repeats.
#[derive(Clone)]
pub struct Requests {
    templates: Vec<Template>,
    keys: Keys,
    is_zipf: bool,
    /// Each hole is another call's, and has a key of its own.
    is_batched: bool,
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
            is_zipf: false,
            is_batched: false,
        }
    }

    pub fn again(&self, keys: Keys) -> Requests {
        Requests {
            keys,
            ..self.clone()
        }
    }

    /// Draws from the first million keys instead.
    pub fn zipf(mut self) -> Requests {
        LazyLock::force(&ZIPF);
        self.is_zipf = true;
        self
    }

    pub fn batched(mut self) -> Requests {
        self.is_batched = true;
        self
    }

    /// How many each request holds.
    pub fn calls(&self) -> u64 {
        if self.is_batched {
            self.templates[0].holes.len() as u64
        } else {
            1
        }
    }

    /// How many there are before they repeat.
    pub fn cycle(&self) -> u64 {
        self.templates.len() as u64 * self.keys.count
    }

    /// The positions of the template and the key of a request.
    pub fn place(&self, number: u64) -> (usize, u64) {
        if self.is_zipf {
            let number = number as usize;
            return (
                number % self.templates.len(),
                ZIPF[number % ZIPF.len()].into(),
            );
        }
        let index = number * STRIDE % self.cycle();
        ((index / self.keys.count) as usize, index % self.keys.count)
    }

    pub fn write(&self, number: u64, request: &mut Vec<u8>) {
        let mut call = number * self.calls();
        let template = &self.templates[self.place(call).0];
        request.clone_from(&template.bytes);
        for &end in &template.holes {
            let mut key = self.keys.first + self.place(call).1;
            for digit in request[end - DIGITS..end].iter_mut().rev() {
                (*digit, key) = (b'0' + (key % 10) as u8, key / 10);
            }
            call += u64::from(self.is_batched);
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
