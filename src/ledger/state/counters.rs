//! The counters of every limit, in one table a limit.
//!
//! A table outlives changes of policy for as long as its limit keeps its name and its way of
//! counting. Reservations and reports name it by an id that is never used again, so what they
//! settle can never land in a successor's counters.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};

use super::edits::{Edits, Timing};
use crate::env::random::Keyed;
use crate::ledger::counter::Stored;
use crate::ledger::table::{Holdings, Record, Table};
use crate::ledger::{CounterId, Key, Override, Size, TableId, Tenant, Time, Wallet};

pub type Counters = Table<Key, Stored>;

/// What the ledger knows of a limit beside its counters.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TableMeta {
    pub id: TableId,
    /// A reservation has counted units here, so a confirm may lower what a counter shows.
    pub is_corrected: bool,
    /// Callers charge this limit afterwards. See [`crate::ledger::ResolvedPart::is_probe`].
    pub is_probed: bool,
    pub edits: Edits<Timing>,
    /// When it first had `rollover`. Periods that had ended by then leave nothing over.
    pub rolls_after: Option<Time>,
    /// It has counted nothing for an earlier time.
    pub counts_from: Time,
    /// Before this, an earlier `history` or `period` may have let periods go.
    pub whole_from: Time,
}

/// The account of the last request that was charged to a counter whose keys do not name one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Owner(pub Arc<str>, pub Tenant);

impl Record for Owner {
    fn tenant(&self) -> Tenant {
        self.1
    }

    fn size(&self, key_bytes: u64) -> Size {
        Size::part(72 + key_bytes + Size::text_bytes(&self.0))
    }
}

impl Record for Override {
    fn due(&self) -> Time {
        self.expires_at
    }

    fn size(&self, key_bytes: u64) -> Size {
        Size::part(104 + key_bytes)
    }
}

impl Record for Wallet {
    fn due(&self) -> Time {
        self.due
    }

    fn is_void(&self) -> bool {
        self.grants.is_empty() && self.imported.is_none() && self.paid_until().is_none()
    }

    fn tenant(&self) -> Tenant {
        self.tenant
    }

    fn size(&self, key_bytes: u64) -> Size {
        Size::part(self.bytes() + key_bytes)
    }
}

/// Where the grant with some id is, unless that has gone since.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct GrantId {
    pub counter: CounterId,
    /// When to see whether it has.
    pub review_at: Time,
}

impl Record for GrantId {
    fn due(&self) -> Time {
        self.review_at
    }

    fn size(&self, key_bytes: u64) -> Size {
        Size::part(88 + key_bytes + self.counter.key.heap_bytes())
    }
}

/// The last reset of a rate's counter. Earlier reservations are parted from it, so that their confirms
/// cannot give back what others are charged afterwards.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Reset {
    /// Over the [`crate::ledger::Reservation`]'s serial of those, and not over any later one's.
    pub serial: u64,
    pub until: Time,
}

impl Record for Reset {
    fn due(&self) -> Time {
        self.until
    }

    fn size(&self, key_bytes: u64) -> Size {
        Size::part(80 + key_bytes)
    }
}

/// Which of a quota's events have been raised for one counter.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Announced {
    /// [`Time::NEVER`] for as long as the counter lives. Format 1 has the period's end.
    pub until: Time,
    /// The highest `warn_at`.
    pub percent: u32,
    pub is_exhausted: bool,
}

impl Record for Announced {
    fn due(&self) -> Time {
        self.until
    }

    fn is_void(&self) -> bool {
        self.until == Time::NEVER && self.percent == 0 && !self.is_exhausted
    }
}

/// It reads as its [`Contents`], which are made when they are first written. So a limit that nobody
/// uses takes next to no time or memory, however many a policy has.
#[derive(Debug)]
pub struct CounterTable {
    pub meta: TableMeta,
    contents: Option<Box<Contents>>,
}

#[derive(Debug)]
pub struct Contents {
    pub counters: Counters,
    pub announced: Table<Key, Announced>,
    pub owners: Table<Key, Owner>,
    pub overrides: Table<Key, Override>,
    pub wallets: Table<Key, Wallet>,
}

impl CounterTable {
    pub fn new(meta: TableMeta) -> CounterTable {
        let contents = None;
        CounterTable { meta, contents }
    }

    pub fn is_used(&self) -> bool {
        self.contents.is_some()
    }

    pub fn counter_id(&self, key: &Key) -> CounterId {
        let (table, key) = (self.meta.id, key.clone());
        CounterId { table, key }
    }

    pub fn parts_mut(&mut self) -> (&TableMeta, &mut Contents) {
        let new = || Box::new(Contents::new(Keyed::default));
        (&self.meta, self.contents.get_or_insert_with(new))
    }
}

impl Deref for CounterTable {
    type Target = Contents;

    fn deref(&self) -> &Contents {
        static EMPTY: LazyLock<Contents> = LazyLock::new(|| Contents::new(Keyed::known));
        self.contents.as_deref().unwrap_or_else(|| &EMPTY)
    }
}

impl DerefMut for CounterTable {
    fn deref_mut(&mut self) -> &mut Contents {
        self.parts_mut().1
    }
}

impl Contents {
    fn new(hasher: fn() -> Keyed) -> Contents {
        Contents {
            counters: Table::new(hasher()),
            announced: Table::new(hasher()),
            owners: Table::new(hasher()),
            overrides: Table::new(hasher()),
            wallets: Table::new(hasher()),
        }
    }

    pub fn holdings(&self) -> [&Holdings; 4] {
        [
            self.counters.holdings(),
            self.owners.holdings(),
            self.overrides.holdings(),
            self.wallets.holdings(),
        ]
    }

    /// About how many counters would lose something if the table were dropped.
    pub fn live(&self) -> usize {
        self.counters
            .len()
            .max(self.overrides.len())
            .max(self.wallets.len())
    }

    fn size(&self) -> Size {
        self.holdings().iter().map(|it| it.total).sum()
    }

    /// What counts against `max_keys`. A note of what was announced may outlive its counter.
    pub fn keys(&self) -> usize {
        self.counters.len().max(self.announced.len())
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
pub struct CounterTables {
    tables: Vec<CounterTable>,
    /// The positions of those that have contents.
    used: BTreeSet<usize>,
    pub positions: BTreeMap<TableId, usize>,
    /// How many counters they have in all, and how many notes of what was announced.
    pub counters: usize,
    pub announced: usize,
    pub size: Size,
}

impl CounterTables {
    pub fn new(tables: Vec<CounterTable>) -> CounterTables {
        let used = || (tables.iter().enumerate()).filter(|it| it.1.is_used());
        CounterTables {
            used: used().map(|it| it.0).collect(),
            positions: tables.iter().map(|it| it.meta.id).zip(0..).collect(),
            counters: used().map(|it| it.1.counters.len()).sum(),
            announced: used().map(|it| it.1.announced.len()).sum(),
            size: used().map(|it| it.1.size()).sum(),
            tables,
        }
    }

    /// With their positions, all that hold anything, in order. Some that are empty may be among them,
    /// and not the same at every node.
    pub fn used(&self) -> impl Iterator<Item = (usize, &CounterTable)> {
        self.used.iter().map(|index| (*index, &self.tables[*index]))
    }

    /// Lets go of the contents that have become empty.
    pub fn drop_empty(&mut self) {
        self.used.retain(|index| {
            let contents = &mut self.tables[*index].contents;
            contents.take_if(|it| it.live() + it.announced.len() + it.owners.len() == 0);
            contents.is_some()
        });
    }

    pub fn into_vec(self) -> Vec<CounterTable> {
        self.tables
    }

    /// The only way to change a table, so that the totals stay true.
    pub fn change<R>(&mut self, index: usize, change: impl FnOnce(&mut CounterTable) -> R) -> R {
        let table = &mut self.tables[index];
        self.counters -= table.counters.len();
        self.announced -= table.announced.len();
        let (before, was_used) = (table.size(), table.is_used());
        let result = change(table);
        if !was_used && table.is_used() {
            self.used.insert(index);
        }
        self.size = self.size + table.size() - before;
        self.counters += table.counters.len();
        self.announced += table.announced.len();
        result
    }

    pub fn finish_loading(&mut self) {
        for index in &self.used {
            let table = &mut self.tables[*index];
            table.counters.finish_loading();
            table.announced.finish_loading();
            table.owners.finish_loading();
            table.overrides.finish_loading();
            table.wallets.finish_loading();
        }
    }

    pub fn next_due(&self) -> Time {
        let due = |it: &CounterTable| it.counters.next_due().min(it.announced.next_due());
        self.used().map(|it| due(it.1)).min().unwrap_or(Time::NEVER)
    }
}

impl Deref for CounterTables {
    type Target = [CounterTable];

    fn deref(&self) -> &[CounterTable] {
        &self.tables
    }
}
