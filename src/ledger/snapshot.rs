//! The ledger as a stream of chunks, and back. The stream is the format and then whole items.
//!
//! Items come in hash order, which differs from node to node. The digest is a sum over items, so it
//! does not depend on the order.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::batch::Watermarks;
use super::books::{Book, Books, Cover};
use super::codec::{self, Error};
use super::counter::Counter;
use super::idempotency::Memo;
use super::reservation::Ended;
use super::table::View;
use super::watch::Announced;
use super::{
    Account, BookId, Digest, Event, Health, Key, Ledger, Reservation, ReservationId, Stamp,
};
use crate::policy::Policy;

const CHUNK_BYTES: usize = 256 << 10;

#[derive(Clone, Serialize, Deserialize)]
struct Head {
    stamp: Stamp,
    salt: Option<[u8; 32]>,
    policy: String,
    policy_version: u64,
    /// In the order of the limits' names.
    books: Vec<(Arc<str>, Cover)>,
    next_id: u64,
    watermarks: Watermarks,
    records: u64,
}

#[derive(Serialize, Deserialize)]
enum Item<'a> {
    Head(Cow<'a, Head>),
    Counter(BookId, Cow<'a, Key>, Cow<'a, Counter>),
    Account(Cow<'a, Arc<str>>, Cow<'a, Arc<Account>>),
    Open(ReservationId, Cow<'a, Arc<Reservation>>),
    Ended(ReservationId, Cow<'a, Ended>),
    Memo(Digest, Cow<'a, Memo>),
    Announced(BookId, Cow<'a, Key>, Announced),
    Event(u64, Arc<Event>),
    /// Left out until an event has been raised.
    Health(Cow<'a, Health>),
}

enum Part {
    Head(Head),
    Counters(BookId, View<Key, Counter>),
    Accounts(View<Arc<str>, Arc<Account>>),
    Open(View<ReservationId, Arc<Reservation>>),
    Ended(View<ReservationId, Ended>),
    Memos(View<Digest, Memo>),
    Announced(BookId, View<Key, Announced>),
    Events(Vec<(u64, Arc<Event>)>),
    Health(Health),
}

impl Part {
    fn for_each(&self, mut visit: impl FnMut(Item)) {
        use Cow::Borrowed;
        match self {
            Part::Head(head) => visit(Item::Head(Borrowed(head))),
            Part::Counters(book, view) => view
                .iter()
                .map(|(key, it)| Item::Counter(*book, Borrowed(key), Borrowed(it)))
                .for_each(visit),
            Part::Accounts(view) => view
                .iter()
                .map(|(id, it)| Item::Account(Borrowed(id), Borrowed(it)))
                .for_each(visit),
            Part::Open(view) => view
                .iter()
                .map(|(id, it)| Item::Open(*id, Borrowed(it)))
                .for_each(visit),
            Part::Ended(view) => view
                .iter()
                .map(|(id, it)| Item::Ended(*id, Borrowed(it)))
                .for_each(visit),
            Part::Memos(view) => view
                .iter()
                .map(|(key, it)| Item::Memo(*key, Borrowed(it)))
                .for_each(visit),
            Part::Announced(book, view) => view
                .iter()
                .map(|(key, it)| Item::Announced(*book, Borrowed(key), *it))
                .for_each(visit),
            Part::Events(events) => events
                .iter()
                .map(|(number, it)| Item::Event(*number, it.clone()))
                .for_each(visit),
            Part::Health(health) => visit(Item::Health(Borrowed(health))),
        }
    }
}

/// The ledger at one moment. It shares its shards with the live ledger until it has
/// written them, so the state is never held twice.
pub struct Frozen {
    parts: VecDeque<Part>,
    ready: VecDeque<Vec<u8>>,
    filling: Vec<u8>,
    records_left: u64,
}

impl Iterator for Frozen {
    type Item = Vec<u8>;

    fn next(&mut self) -> Option<Vec<u8>> {
        while self.ready.is_empty() {
            let Some(part) = self.parts.pop_front() else {
                return Some(std::mem::take(&mut self.filling)).filter(|last| !last.is_empty());
            };
            part.for_each(|item| {
                self.records_left -= u64::from(!matches!(item, Item::Head(_) | Item::Health(_)));
                codec::append(&mut self.filling, &item);
                if self.filling.len() >= CHUNK_BYTES {
                    self.ready.push_back(std::mem::take(&mut self.filling));
                }
            });
        }
        self.ready.pop_front()
    }
}

impl Frozen {
    /// How many have yet to be encoded.
    pub fn records_left(&self) -> u64 {
        self.records_left
    }

    /// Equal on two nodes just when their ledgers are.
    pub fn digest(self) -> u128 {
        let (mut sum, mut bytes) = (0_u128, Vec::new());
        for part in self.parts {
            part.for_each(|item| {
                bytes.clear();
                codec::append(&mut bytes, &item);
                let mut hash = [0; 16];
                blake3::Hasher::new()
                    .update(&bytes)
                    .finalize_xof()
                    .fill(&mut hash);
                sum = sum.wrapping_add(u128::from_le_bytes(hash));
            });
        }
        sum
    }
}

impl Ledger {
    pub fn freeze(&self) -> Frozen {
        let limits = self.policy.limits.iter().zip(self.books.all());
        let mut books: Vec<_> = limits
            .map(|(limit, book)| (limit.name.clone(), book.cover))
            .collect();
        books.sort_by(|a, b| a.0.cmp(&b.0));
        let mut parts = VecDeque::from([Part::Head(Head {
            stamp: self.stamp,
            salt: self.salt,
            policy: self.policy.text.clone(),
            policy_version: self.policy_version,
            books,
            next_id: self.next_id,
            watermarks: self.watermarks.clone(),
            records: self.records().total() as u64,
        })]);
        for book in self.books.all() {
            let shards = book.counters.view().pieces();
            parts.extend(shards.map(|shard| Part::Counters(book.cover.id, shard)));
        }
        parts.extend(self.accounts.view().pieces().map(Part::Accounts));
        parts.extend(self.open.view().pieces().map(Part::Open));
        parts.extend(self.ended.view().pieces().map(Part::Ended));
        parts.extend(self.memos.view().pieces().map(Part::Memos));
        for book in self.books.all() {
            let shards = book.announced.view().pieces();
            parts.extend(shards.map(|shard| Part::Announced(book.cover.id, shard)));
        }
        if self.outbox.health != Health::default() {
            // First, so that a stream that has all its records has this too.
            parts.insert(1, Part::Health(self.outbox.health.clone()));
            let events = self.outbox.events.iter();
            parts.push_back(Part::Events(
                events.map(|(number, it)| (*number, it.clone())).collect(),
            ));
        }
        Frozen {
            parts,
            ready: VecDeque::new(),
            filling: codec::encode(&codec::FORMAT),
            records_left: self.records().total() as u64,
        }
    }
}

/// Builds a ledger from the chunks of a [`Frozen`] one.
#[derive(Default)]
pub struct Loader {
    ledger: Ledger,
    /// The records that the head announced, once it has come.
    expected: Option<u64>,
}

impl Loader {
    pub fn push(&mut self, mut chunk: &[u8]) -> Result<(), Error> {
        if self.expected.is_none() {
            codec::take_format(&mut chunk)?;
        }
        while !chunk.is_empty() {
            let ledger = &mut self.ledger;
            match codec::take(&mut chunk)? {
                Item::Head(head) => self.start(head.into_owned())?,
                Item::Counter(book, key, counter) => {
                    let index = ledger.books.position(book);
                    let index =
                        index.ok_or_else(|| inconsistent("a counter belongs to no limit"))?;
                    ledger
                        .books
                        .load(index, key.into_owned(), counter.into_owned());
                }
                Item::Account(id, it) => ledger.accounts.load(id.into_owned(), it.into_owned()),
                Item::Open(id, it) => ledger.open.load(id, it.into_owned()),
                Item::Ended(id, it) => ledger.ended.load(id, it.into_owned()),
                Item::Memo(key, it) => ledger.memos.load(key, it.into_owned()),
                Item::Announced(book, key, it) => {
                    let index = ledger.books.position(book);
                    let index = index.ok_or_else(|| inconsistent("a note belongs to no limit"))?;
                    (ledger.books).change_announced(index, |all| all.load(key.into_owned(), it));
                }
                Item::Event(number, it) => drop(ledger.outbox.events.insert(number, it)),
                Item::Health(it) => ledger.outbox.health = it.into_owned(),
            }
        }
        Ok(())
    }

    fn start(&mut self, head: Head) -> Result<(), Error> {
        let policy = match head.policy_version {
            0 => Policy::default(),
            _ => Policy::parse(&head.policy).map_err(|problems| {
                inconsistent(&format!("the stored policy does not load: {problems}"))
            })?,
        };
        let books = policy.limits.iter().map(|limit| {
            let found = head.books.binary_search_by(|book| book.0.cmp(&limit.name));
            let index = found.map_err(|_| inconsistent("a limit has no counters"))?;
            Ok(Book::new(head.books[index].1))
        });
        self.ledger = Ledger {
            books: Books::new(books.collect::<Result<_, Error>>()?),
            policy: Arc::new(policy),
            policy_version: head.policy_version,
            stamp: head.stamp,
            salt: head.salt,
            next_id: head.next_id,
            watermarks: head.watermarks,
            ..Ledger::default()
        };
        self.expected = Some(head.records);
        Ok(())
    }

    pub fn finish(self) -> Result<Ledger, Error> {
        let mut ledger = self.ledger;
        if self.expected != Some(ledger.records().total() as u64) {
            return Err(inconsistent("records are missing"));
        }
        ledger.books.finish_loading();
        ledger.accounts.finish_loading();
        ledger.open.finish_loading();
        ledger.ended.finish_loading();
        ledger.memos.finish_loading();
        Ok(ledger)
    }
}

fn inconsistent(what: &str) -> Error {
    Error::Inconsistent(what.to_owned())
}
