//! The counters of every limit, in one book a limit.
//!
//! A book outlives changes of policy for as long as its limit keeps its name and its way of
//! counting. Reservations and slices name it by an id that is never used again, so what they
//! settle can never land in a successor's counters.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::counter::Counter;
use super::table::Table;
use super::watch::Announced;
use super::{Key, Time};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BookId(pub u64);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CounterId {
    pub book: BookId,
    pub key: Key,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Cover {
    pub id: BookId,
    /// A reservation has counted units here, so a confirm may lower what a counter shows.
    pub is_corrected: bool,
}

#[derive(Debug)]
pub(super) struct Book {
    pub cover: Cover,
    pub counters: Table<Key, Counter>,
    pub announced: Table<Key, Announced>,
}

impl Book {
    pub fn new(cover: Cover) -> Book {
        Book {
            cover,
            counters: Table::default(),
            announced: Table::default(),
        }
    }
}

/// In the order of the policy's limits.
#[derive(Debug, Default)]
pub(super) struct Books {
    books: Vec<Book>,
    positions: HashMap<BookId, usize>,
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

    pub fn change_announced(
        &mut self,
        index: usize,
        change: impl FnOnce(&mut Table<Key, Announced>),
    ) {
        let announced = &mut self.books[index].announced;
        self.announced -= announced.len();
        change(announced);
        self.announced += announced.len();
    }

    pub fn position(&self, id: BookId) -> Option<usize> {
        self.positions.get(&id).copied()
    }

    pub fn counters(&self, index: usize) -> &Table<Key, Counter> {
        &self.books[index].counters
    }

    pub fn note_correction(&mut self, index: usize) {
        self.books[index].cover.is_corrected = true;
    }

    pub fn edit<R>(
        &mut self,
        index: usize,
        key: &Key,
        change: impl FnOnce(&mut Option<Counter>) -> R,
    ) -> R {
        let counters = &mut self.books[index].counters;
        self.len -= counters.len();
        let result = counters.edit(key, change);
        self.len += counters.len();
        result
    }

    /// See [`Table::load`].
    pub fn load(&mut self, index: usize, key: Key, counter: Counter) {
        let counters = &mut self.books[index].counters;
        self.len -= counters.len();
        counters.load(key, counter);
        self.len += counters.len();
    }

    pub fn finish_loading(&mut self) {
        for book in &mut self.books {
            book.counters.finish_loading();
            book.announced.finish_loading();
        }
    }

    pub fn next_due(&self) -> Time {
        let each = self
            .books
            .iter()
            .map(|book| book.counters.next_due().min(book.announced.next_due()));
        each.min().unwrap_or(Time::NEVER)
    }

    pub fn sweep(&mut self, now: Time, budget: &mut usize) {
        let before = *budget;
        for book in &mut self.books {
            book.counters.sweep(now, budget);
        }
        self.len -= before - *budget;
        for index in 0..self.books.len() {
            self.change_announced(index, |announced| announced.sweep(now, budget));
        }
    }
}
