//! The ledger as a stream of chunks, and back. The stream is the format and then whole items.
//!
//! Items come in hash order, which differs from node to node. The digest is a sum over items, so it
//! does not depend on the order.

use std::borrow::Cow;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::batch::Watermarks;
use super::books::{Book, Books, Cover, Owner};
use super::codec::{self, Error};
use super::counter::Stored;
use super::edits::{Billing, Edits};
use super::format::v1;
use super::idempotency::Memo;
use super::leap::{Kept, KeptId, Leaps};
use super::reservation::Ended;
use super::table::View;
use super::watch::Announced;
use super::{
    Account, Digest, Event, Format, Incarnation, Key, Ledger, ReceiverHealth, Reservation,
    ReservationId, Rules, Stamp, TableId, Time, Zones,
};
use crate::policy::Policy;

const CHUNK_BYTES: usize = 256 << 10;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Head {
    pub stamp: Stamp,
    pub salt: Option<[u8; 32]>,
    pub policy: String,
    pub policy_version: u64,
    /// In the order of the limits' names.
    pub books: Vec<(Arc<str>, Cover)>,
    pub next_id: u64,
    pub watermarks: BTreeMap<Incarnation, (u64, Time)>,
    pub records: u64,
    pub zones: Option<Arc<Zones>>,
    pub history_from: Time,
    pub revision: u64,
    pub expired: u64,
    pub leaps: Leaps,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Item<'a> {
    Head(Cow<'a, Head>),
    Counter(TableId, Cow<'a, Key>, Cow<'a, Stored>),
    Account(Cow<'a, Arc<str>>, Cow<'a, Arc<Account>>),
    Open(ReservationId, Cow<'a, Arc<Reservation>>),
    Ended(ReservationId, Cow<'a, Ended>),
    Memo(Digest, Cow<'a, Memo>),
    Announced(TableId, Cow<'a, Key>, Announced),
    Event(u64, Arc<Event>),
    /// Left out until an event has been raised.
    ReceiverHealth(Cow<'a, ReceiverHealth>),
    Owner(TableId, Cow<'a, Key>, Cow<'a, Owner>),
    Billing(Cow<'a, Arc<str>>, Cow<'a, Edits<Billing>>),
    /// With the position of its leap.
    Kept(usize, Cow<'a, KeptId>, Cow<'a, Kept>),
}

impl Item<'_> {
    /// Whether [`Ledger::records`] counts it.
    fn is_record(&self) -> bool {
        !matches!(
            self,
            Item::Head(_)
                | Item::ReceiverHealth(_)
                | Item::Owner(..)
                | Item::Billing(..)
                | Item::Kept(..)
        )
    }

    fn append_to(&self, bytes: &mut Vec<u8>, format: Format) {
        match format {
            Format::ONE => v1::append_item(bytes, self),
            _ => codec::append(bytes, self),
        }
    }

    fn take(bytes: &mut &[u8], format: Format) -> Result<Item<'static>, Error> {
        match format {
            Format::ONE => v1::take_item(bytes),
            _ => codec::take(bytes),
        }
    }
}

enum ResolvedPart {
    Head(Box<Head>),
    Counters(TableId, View<Key, Stored>),
    Accounts(View<Arc<str>, Arc<Account>>),
    Open(View<ReservationId, Arc<Reservation>>),
    Ended(View<ReservationId, Ended>),
    Memos(View<Digest, Memo>),
    Announced(TableId, View<Key, Announced>),
    Events(Vec<(u64, Arc<Event>)>),
    ReceiverHealth(ReceiverHealth),
    Owners(TableId, View<Key, Owner>),
    Billing(View<Arc<str>, Edits<Billing>>),
    Kept(usize, View<KeptId, Kept>),
}

impl ResolvedPart {
    fn for_each(&self, mut visit: impl FnMut(Item)) {
        use Cow::Borrowed;
        match self {
            ResolvedPart::Head(head) => visit(Item::Head(Borrowed(&**head))),
            ResolvedPart::Counters(book, view) => view
                .iter()
                .map(|(key, it)| Item::Counter(*book, Borrowed(key), Borrowed(it)))
                .for_each(visit),
            ResolvedPart::Accounts(view) => view
                .iter()
                .map(|(id, it)| Item::Account(Borrowed(id), Borrowed(it)))
                .for_each(visit),
            ResolvedPart::Open(view) => view
                .iter()
                .map(|(id, it)| Item::Open(*id, Borrowed(it)))
                .for_each(visit),
            ResolvedPart::Ended(view) => view
                .iter()
                .map(|(id, it)| Item::Ended(*id, Borrowed(it)))
                .for_each(visit),
            ResolvedPart::Memos(view) => view
                .iter()
                .map(|(key, it)| Item::Memo(*key, Borrowed(it)))
                .for_each(visit),
            ResolvedPart::Announced(book, view) => view
                .iter()
                .map(|(key, it)| Item::Announced(*book, Borrowed(key), *it))
                .for_each(visit),
            ResolvedPart::Events(events) => events
                .iter()
                .map(|(number, it)| Item::Event(*number, it.clone()))
                .for_each(visit),
            ResolvedPart::ReceiverHealth(health) => visit(Item::ReceiverHealth(Borrowed(health))),
            ResolvedPart::Owners(book, view) => view
                .iter()
                .map(|(key, it)| Item::Owner(*book, Borrowed(key), Borrowed(it)))
                .for_each(visit),
            ResolvedPart::Billing(view) => view
                .iter()
                .map(|(id, it)| Item::Billing(Borrowed(id), Borrowed(it)))
                .for_each(visit),
            ResolvedPart::Kept(leap, view) => view
                .iter()
                .map(|(id, it)| Item::Kept(*leap, Borrowed(id), Borrowed(it)))
                .for_each(visit),
        }
    }
}

/// The ledger at one moment. It shares its shards with the live ledger until it has
/// written them, so the state is never held twice.
pub struct Frozen {
    format: Format,
    parts: VecDeque<ResolvedPart>,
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
                self.records_left -= u64::from(item.is_record());
                item.append_to(&mut self.filling, self.format);
                if self.filling.len() >= CHUNK_BYTES {
                    self.ready.push_back(std::mem::take(&mut self.filling));
                }
            });
        }
        self.ready.pop_front()
    }
}

impl Frozen {
    pub fn format(&self) -> Format {
        self.format
    }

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
                item.append_to(&mut bytes, self.format);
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
        let limits = self.policy().limits.iter().zip(self.books.all());
        let mut books: Vec<_> = limits
            .map(|(limit, book)| (limit.name.clone(), book.cover.clone()))
            .collect();
        books.sort_by(|a, b| a.0.cmp(&b.0));
        let mut parts = VecDeque::from([ResolvedPart::Head(Box::new(Head {
            stamp: self.stamp,
            salt: self.salt,
            policy: self.policy().text.clone(),
            policy_version: self.policy_version,
            books,
            next_id: self.next_id,
            watermarks: self.watermarks.0.clone(),
            records: self.records().total() as u64,
            zones: Some(self.rules.zones.clone()),
            history_from: self.rules.history_from,
            revision: self.revision,
            expired: self.expired,
            leaps: self.leaps.clone(),
        }))]);
        // What is not counted comes first, so that a stream that has all its records has this too.
        for book in self.books.all() {
            parts.extend(
                book.owners
                    .view()
                    .pieces()
                    .map(|shard| ResolvedPart::Owners(book.cover.id, shard)),
            );
        }
        parts.extend(self.billing.view().pieces().map(ResolvedPart::Billing));
        for (leap, kept) in self.kept.iter().enumerate() {
            parts.extend(
                kept.view()
                    .pieces()
                    .map(|shard| ResolvedPart::Kept(leap, shard)),
            );
        }
        for book in self.books.all() {
            let shards = book.counters.view().pieces();
            parts.extend(shards.map(|shard| ResolvedPart::Counters(book.cover.id, shard)));
        }
        parts.extend(self.accounts.view().pieces().map(ResolvedPart::Accounts));
        parts.extend(self.open.view().pieces().map(ResolvedPart::Open));
        parts.extend(self.ended.view().pieces().map(ResolvedPart::Ended));
        parts.extend(self.memos.view().pieces().map(ResolvedPart::Memos));
        for book in self.books.all() {
            let shards = book.announced.view().pieces();
            parts.extend(shards.map(|shard| ResolvedPart::Announced(book.cover.id, shard)));
        }
        if self.outbox.health != ReceiverHealth::default() {
            parts.insert(1, ResolvedPart::ReceiverHealth(self.outbox.health.clone()));
            let events = self.outbox.events.iter();
            parts.push_back(ResolvedPart::Events(
                events.map(|(number, it)| (*number, it.clone())).collect(),
            ));
        }
        Frozen {
            format: self.format(),
            parts,
            ready: VecDeque::new(),
            filling: codec::encode(&self.format()),
            records_left: self.records().total() as u64,
        }
    }
}

/// Builds a ledger from the chunks of a [`Frozen`] one.
#[derive(Default)]
pub struct Loader {
    ledger: Ledger,
    format: Format,
    /// The records that the head announced, once it has come.
    expected: Option<u64>,
}

impl Loader {
    pub fn push(&mut self, mut chunk: &[u8]) -> Result<(), Error> {
        if self.expected.is_none() {
            self.format = Format::take(&mut chunk)?;
        }
        while !chunk.is_empty() {
            let ledger = &mut self.ledger;
            let position = |book| {
                let index = ledger.books.position(book);
                index.ok_or_else(|| inconsistent("a record belongs to no limit"))
            };
            match Item::take(&mut chunk, self.format)? {
                Item::Head(head) => self.start(head.into_owned())?,
                Item::Counter(book, key, it) => ledger.books.change(position(book)?, |book| {
                    book.counters.load(key.into_owned(), it.into_owned());
                }),
                Item::Account(id, it) => {
                    ledger.census.count(&it, 1);
                    ledger.accounts.load(id.into_owned(), it.into_owned());
                }
                Item::Open(id, it) => ledger.open.load(id, it.into_owned()),
                Item::Ended(id, it) => ledger.ended.load(id, it.into_owned()),
                Item::Memo(key, it) => ledger.memos.load(key, it.into_owned()),
                Item::Announced(book, key, it) => ledger.books.change(position(book)?, |book| {
                    book.announced.load(key.into_owned(), it);
                }),
                Item::Owner(book, key, it) => ledger.books.change(position(book)?, |book| {
                    book.owners.load(key.into_owned(), it.into_owned());
                }),
                Item::Billing(id, it) => ledger.billing.load(id.into_owned(), it.into_owned()),
                Item::Kept(leap, id, it) => {
                    let kept = ledger.kept.get_mut(leap);
                    let kept = kept.ok_or_else(|| inconsistent("a record belongs to no leap"))?;
                    kept.load(id.into_owned(), it.into_owned());
                }
                Item::Event(number, it) => drop(ledger.outbox.events.insert(number, it)),
                Item::ReceiverHealth(it) => ledger.outbox.health = it.into_owned(),
            }
        }
        Ok(())
    }

    fn start(&mut self, head: Head) -> Result<(), Error> {
        let policy = Policy::compile(&head.policy);
        let books = policy.limits.iter().map(|limit| {
            let found = head.books.binary_search_by(|book| book.0.cmp(&limit.name));
            let index = found.map_err(|_| inconsistent("a limit has no counters"))?;
            Ok(Book::new(head.books[index].1.clone()))
        });
        self.ledger = Ledger {
            books: Books::new(books.collect::<Result<_, Error>>()?),
            rules: Arc::new(Rules {
                format: self.format,
                policy: Arc::new(policy),
                zones: head.zones.unwrap_or_else(|| Zones::bundled().clone()),
                undoable_ms: head.leaps.pending.first().map_or(0, |leap| leap.ahead_ms),
                history_from: head.history_from,
            }),
            policy_version: head.policy_version,
            stamp: head.stamp,
            salt: head.salt,
            next_id: head.next_id,
            watermarks: Watermarks(head.watermarks),
            revision: head.revision,
            expired: head.expired,
            kept: head
                .leaps
                .pending
                .iter()
                .map(|_| Default::default())
                .collect(),
            leaps: head.leaps,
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
        ledger.billing.finish_loading();
        ledger
            .kept
            .iter_mut()
            .for_each(|kept| kept.finish_loading());
        Ok(ledger)
    }
}

fn inconsistent(what: &str) -> Error {
    Error::Inconsistent(what.to_owned())
}
