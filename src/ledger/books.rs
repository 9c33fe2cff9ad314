//! The counters of every limit, in one book a limit.
//!
//! A book outlives changes of policy for as long as its limit keeps its name and its way of
//! counting. Reservations and slices name it by an id that is never used again, so what they
//! settle can never land in a successor's counters.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::counter::Stored;
use super::edits::{Edits, Timing};
use super::table::{Record, Table};
use super::watch::Announced;
use super::{Key, Time};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableId(pub u64);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CounterId {
    pub book: TableId,
    pub key: Key,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Cover {
    pub id: TableId,
    /// A reservation has counted units here, so a confirm may lower what a counter shows.
    pub is_corrected: bool,
    /// Callers charge this limit afterwards. See [`super::ResolvedPart::is_probe`].
    pub is_probed: bool,
    pub edits: Edits<Timing>,
}

impl Cover {
    pub fn new(id: TableId) -> Cover {
        Cover {
            id,
            is_corrected: false,
            is_probed: false,
            edits: Edits::default(),
        }
    }
}

/// The account of the last request that was charged to a counter whose keys do not name one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Owner(pub Arc<str>);

impl Record for Owner {
    fn due(&self) -> Time {
        Time::NEVER
    }
}

#[derive(Debug)]
pub(super) struct Book {
    pub cover: Cover,
    pub counters: Table<Key, Stored>,
    pub announced: Table<Key, Announced>,
    pub owners: Table<Key, Owner>,
}

impl Book {
    pub fn new(cover: Cover) -> Book {
        Book {
            cover,
            counters: Table::default(),
            announced: Table::default(),
            owners: Table::default(),
        }
    }

    /// Drops the notes that last as long as a counter, which has gone.
    pub fn forget(&mut self, key: &Key) {
        if self.owners.len() > 0 {
            self.owners.remove(key);
        }
        if self.announced.len() > 0 {
            (self.announced).edit(key, |slot| slot.take_if(|it| it.due() == Time::NEVER));
        }
    }
}

/// In the order of the policy's limits.
#[derive(Debug, Default)]
pub(super) struct Books {
    books: Vec<Book>,
    positions: HashMap<TableId, usize>,
    len: usize,
    announced: usize,
}

impl Books {
    pub fn new(books: Vec<Book>) -> Books {
        Books {
            positions: books
                .iter()
                .enumerate()
                .map(|(index, book)| (book.cover.id, index))
                .collect(),
            len: books.iter().map(|book| book.counters.len()).sum(),
            announced: books.iter().map(|book| book.announced.len()).sum(),
            books,
        }
    }

    pub fn into_books(self) -> Vec<Book> {
        self.books
    }

    pub fn all(&self) -> &[Book] {
        &self.books
    }

    /// The counters in all books.
    pub fn len(&self) -> usize {
        self.len
    }

    /// The notes in all books of what was announced.
    pub fn announced(&self) -> usize {
        self.announced
    }

    pub fn change<R>(&mut self, index: usize, change: impl FnOnce(&mut Book) -> R) -> R {
        let book = &mut self.books[index];
        self.len -= book.counters.len();
        self.announced -= book.announced.len();
        let result = change(book);
        self.len += book.counters.len();
        self.announced += book.announced.len();
        result
    }

    pub fn position(&self, id: TableId) -> Option<usize> {
        self.positions.get(&id).copied()
    }

    pub fn cover_mut(&mut self, index: usize) -> &mut Cover {
        &mut self.books[index].cover
    }

    pub fn finish_loading(&mut self) {
        for book in &mut self.books {
            book.counters.finish_loading();
            book.announced.finish_loading();
            book.owners.finish_loading();
        }
    }

    pub fn next_due(&self) -> Time {
        let each = self
            .books
            .iter()
            .map(|book| book.counters.next_due().min(book.announced.next_due()));
        each.min().unwrap_or(Time::NEVER)
    }
}
