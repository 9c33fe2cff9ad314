//! The ledger as a stream of chunks, and back. The stream is the format and then whole items.
//!
//! Items come in hash order, which differs from node to node. The digest is a sum over items, so it
//! does not depend on the order.

use std::borrow::Cow::Borrowed;
use std::collections::VecDeque;
use std::sync::Arc;

use super::item::{Head, Item};
use crate::ledger::codec::{self, Error};
use crate::ledger::command::batch::Watermarks;
use crate::ledger::state::counters::{CounterTable, CounterTables};
use crate::ledger::table::{Record, Table, TableKey};
use crate::ledger::{Format, Ledger, ReceiverHealth, Rules, Zones};
use crate::policy::Policy;

const CHUNK_BYTES: usize = 256 << 10;
const RECORDS_IN_STEP: u64 = 64;

/// Shows a visitor some of the items, and then lets go of what it shared with the ledger.
type Part = Box<dyn FnOnce(&mut dyn FnMut(Item)) + Send + Sync>;

/// The ledger at one moment. It shares its shards with the live ledger until it has
/// written them, so the state is never held twice.
pub struct Frozen {
    format: Format,
    parts: VecDeque<Part>,
    ready: VecDeque<Vec<u8>>,
    filling: Vec<u8>,
    records_left: u64,
    rest: Box<dyn FnMut() + Send + Sync>,
}

impl Iterator for Frozen {
    type Item = Vec<u8>;

    fn next(&mut self) -> Option<Vec<u8>> {
        while self.ready.is_empty() {
            let Some(part) = self.parts.pop_front() else {
                return Some(std::mem::take(&mut self.filling)).filter(|last| !last.is_empty());
            };
            part(&mut |item| {
                self.records_left -= u64::from(item.is_record());
                item.append_to(&mut self.filling, self.format);
                if self.records_left.is_multiple_of(RECORDS_IN_STEP) {
                    (self.rest)();
                }
                if self.filling.len() >= CHUNK_BYTES {
                    self.ready.push_back(std::mem::take(&mut self.filling));
                }
            });
        }
        self.ready.pop_front()
    }
}

impl Frozen {
    fn add(&mut self, part: impl FnOnce(&mut dyn FnMut(Item)) + Send + Sync + 'static) {
        self.parts.push_back(Box::new(part));
    }

    fn add_table<K, V, F>(&mut self, table: &Table<K, V>, item: F)
    where
        K: TableKey + Send + Sync + 'static,
        V: Record + Send + Sync + 'static,
        F: for<'a> Fn(&'a K, &'a V) -> Item<'a> + Copy + Send + Sync + 'static,
    {
        for shard in table.view().pieces() {
            self.add(move |visit| shard.iter().for_each(|(key, it)| visit(item(key, it))));
        }
    }

    /// Has it call `rest` between small steps, as it makes a chunk or its digest.
    pub fn in_steps(self, rest: impl FnMut() + Send + Sync + 'static) -> Frozen {
        let rest = Box::new(rest);
        Frozen { rest, ..self }
    }

    pub fn format(&self) -> Format {
        self.format
    }

    /// How many have yet to be encoded.
    pub fn records_left(&self) -> u64 {
        self.records_left
    }

    /// Equal on two nodes just when their ledgers are.
    pub fn digest(mut self) -> u128 {
        let (mut sum, mut bytes) = (0_u128, Vec::new());
        for part in self.parts {
            part(&mut |item| {
                bytes.clear();
                item.append_to(&mut bytes, self.format);
                let mut hash = [0; 16];
                hash.copy_from_slice(&blake3::hash(&bytes).as_bytes()[..16]);
                sum = sum.wrapping_add(u128::from_le_bytes(hash));
            });
            (self.rest)();
        }
        sum
    }
}

impl Ledger {
    pub fn freeze(&self) -> Frozen {
        let (mut head, health) = (self.head(), self.outbox.health.clone());
        let mut frozen = Frozen {
            format: self.format(),
            parts: VecDeque::new(),
            ready: VecDeque::new(),
            filling: codec::encode(&self.format()),
            records_left: head.records,
            rest: Box::new(|| {}),
        };
        let tables = || self.tables.used().map(|(_, table)| (table.meta.id, table));
        let policy = self.policy().clone();
        frozen.add(move |visit| {
            // A long policy makes these slow, so they wait until the ledger is no longer locked.
            head.policy = policy.text.to_string();
            head.tables.sort_by(|a, b| a.0.cmp(&b.0));
            visit(Item::Head(Borrowed(&head)))
        });

        // What is not counted comes first, so that a stream that has all its records has this too.
        if health != ReceiverHealth::default() {
            frozen.add(move |visit| visit(Item::ReceiverHealth(Borrowed(&health))));
        }
        for (id, table) in tables() {
            frozen.add_table(&table.owners, move |key, it| {
                Item::Owner(id, Borrowed(key), Borrowed(it))
            });
            frozen.add_table(&table.wallets, move |key, it| {
                Item::Wallet(id, Borrowed(key), Borrowed(it))
            });
            frozen.add_table(&table.overrides, move |key, it| {
                Item::Override(id, Borrowed(key), *it)
            });
        }
        frozen.add_table(&self.grant_ids, |id, it| {
            Item::GrantId(Borrowed(id), Borrowed(it))
        });
        frozen.add_table(&self.tokens.by_name, |_, it| {
            Item::Token(it.0, it.1.clone())
        });
        frozen.add_table(&self.bans.table, |pairs, it| {
            Item::Ban(Borrowed(pairs), Borrowed(it))
        });
        frozen.add_table(&self.erasures.done, |hash, it| Item::Erasure(*hash, *it));
        for version in self.versions.iter().cloned() {
            frozen.add(move |visit| visit(Item::Version(version)));
        }
        for (id, draft) in self.drafts.0.clone() {
            frozen.add(move |visit| visit(Item::Draft(id, draft)));
        }
        frozen.add_table(&self.settings.billing, |id, it| {
            Item::Billing(Borrowed(id), Borrowed(it))
        });
        for (leap, kept) in self.kept.iter().enumerate() {
            frozen.add_table(kept, move |id, it| {
                Item::Kept(leap, Borrowed(id), Borrowed(it))
            });
        }
        frozen.add_table(&self.lending.loans, |id, it| {
            Item::Loan(Borrowed(id), Borrowed(it))
        });
        frozen.add_table(&self.lending.lowered, |id, it| {
            Item::Lowered(Borrowed(id), Borrowed(it))
        });
        frozen.add_table(&self.resets, |id, it| Item::Reset(Borrowed(id), *it));

        for (id, table) in tables() {
            frozen.add_table(&table.counters, move |key, it| {
                Item::Counter(id, Borrowed(key), Borrowed(it))
            });
        }
        frozen.add_table(&self.settings.accounts, |id, it| {
            Item::Account(Borrowed(id), Borrowed(it))
        });
        frozen.add_table(&self.open, |id, it| Item::Open(*id, Borrowed(it)));
        frozen.add_table(&self.ended, |id, it| Item::Ended(*id, Borrowed(it)));
        frozen.add_table(&self.idempotency, |key, it| {
            Item::Idempotency(*key, Borrowed(it))
        });
        for (id, table) in tables() {
            frozen.add_table(&table.announced, move |key, it| {
                Item::Announced(id, Borrowed(key), *it)
            });
        }
        let events = self.outbox.events.clone().into_iter();
        frozen.add(move |visit| events.for_each(|(number, it)| visit(Item::Event(number, it))));
        frozen
    }

    fn head(&self) -> Head {
        let names = self.policy().limits.iter().map(|limit| limit.name.clone());
        let metas = self.tables.iter().map(|table| table.meta.clone());
        Head {
            stamp: self.stamp,
            salt: self.salt,
            policy: String::new(),
            policy_version: self.policy_version,
            tables: names.zip(metas).collect(),
            next_id: self.next_id,
            watermarks: self.watermarks.0.clone(),
            records: self.records().total() as u64,
            zones: Some(self.rules().zones.clone()),
            history_from: self.rules().history_from,
            revision: self.settings.revision,
            expired: self.expired,
            leaps: self.leaps.clone(),
            holders: self.holders().clone(),
            largest: self.largest.clone(),
            journal: self.journal.clone(),
            trail: self.trail.clone(),
            erasures: self.erasures.progress.clone(),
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
            let settings = &mut ledger.settings;
            let limit = |id| {
                let index = ledger.tables.positions.get(&id).copied();
                index.ok_or_else(|| inconsistent("a record belongs to no limit"))
            };
            match Item::take(&mut chunk, self.format)? {
                Item::Head(head) => self.start(head.into_owned())?,
                Item::Counter(id, key, it) => ledger.tables.change(limit(id)?, |table| {
                    table.counters.load(key.into_owned(), it.into_owned());
                }),
                Item::Announced(id, key, it) => ledger.tables.change(limit(id)?, |table| {
                    table.announced.load(key.into_owned(), it);
                }),
                Item::Owner(id, key, it) => ledger.tables.change(limit(id)?, |table| {
                    table.owners.load(key.into_owned(), it.into_owned());
                }),
                Item::Wallet(id, key, it) => ledger.tables.change(limit(id)?, |table| {
                    table.wallets.load(key.into_owned(), it.into_owned());
                }),
                Item::Override(id, key, it) => ledger.tables.change(limit(id)?, |table| {
                    table.overrides.load(key.into_owned(), it);
                }),
                Item::GrantId(id, it) => ledger.grant_ids.load(id.into_owned(), it.into_owned()),
                Item::Token(hash, it) => ledger.tokens.insert(hash, it),
                Item::Ban(pairs, it) => drop(ledger.bans.set(&pairs, Some(it.into_owned()))),
                Item::Erasure(hash, it) => ledger.erasures.done.insert(&hash, it),
                Item::Version(it) => drop(ledger.versions.0.insert(it.version, it)),
                Item::Draft(id, it) => drop(ledger.drafts.0.insert(id, it)),
                Item::Account(id, it) => {
                    settings.census.count(&it, 1);
                    settings.accounts.load(id.into_owned(), it.into_owned());
                }
                Item::Billing(id, it) => settings.billing.load(id.into_owned(), it.into_owned()),
                Item::Open(id, it) => ledger.open.load(id, it.into_owned()),
                Item::Ended(id, it) => ledger.ended.load(id, it.into_owned()),
                Item::Idempotency(key, it) => ledger.idempotency.load(key, it.into_owned()),
                Item::Kept(leap, id, it) => {
                    let kept = ledger.kept.get_mut(leap);
                    let kept = kept.ok_or_else(|| inconsistent("a record belongs to no leap"))?;
                    kept.load(id.into_owned(), it.into_owned());
                }
                Item::Loan(id, it) => ledger.lending.loans.load(id.into_owned(), it.into_owned()),
                Item::Lowered(id, it) => {
                    let lending = &mut ledger.lending;
                    (lending.lowered_limits).extend((id.key.size() == 0).then_some(id.table));
                    lending.lowered.load(id.into_owned(), it.into_owned());
                }
                Item::Reset(id, it) => ledger.resets.load(id.into_owned(), it),
                Item::Event(number, it) => drop(ledger.outbox.events.insert(number, it)),
                Item::ReceiverHealth(it) => ledger.outbox.health = it.into_owned(),
            }
        }
        Ok(())
    }

    fn start(&mut self, head: Head) -> Result<(), Error> {
        let policy = Policy::compile(&head.policy);
        let tables = policy.limits.iter().map(|limit| {
            let found = head.tables.binary_search_by(|it| it.0.cmp(&limit.name));
            let index = found.map_err(|_| inconsistent("a limit has no counters"))?;
            Ok(CounterTable::new(head.tables[index].1.clone()))
        });
        let kept = head.leaps.pending.iter().map(|_| Table::default());
        self.ledger = Ledger {
            tables: CounterTables::new(tables.collect::<Result<_, Error>>()?),
            policy_version: head.policy_version,
            stamp: head.stamp,
            salt: head.salt,
            next_id: head.next_id,
            watermarks: Watermarks(head.watermarks),
            expired: head.expired,
            kept: kept.collect(),
            leaps: head.leaps,
            largest: head.largest,
            journal: head.journal,
            trail: head.trail,
            ..Ledger::default()
        };
        self.ledger.lending.holders = head.holders;
        self.ledger.settings.revision = head.revision;
        self.ledger.erasures.progress = head.erasures;
        let mut rules = Rules {
            format: self.format,
            policy: Arc::new(policy),
            zones: head.zones.unwrap_or_else(|| Zones::bundled().clone()),
            undoable_ms: self.ledger.leaps.undoable()[0],
            history_from: head.history_from,
            ..Rules::default()
        };
        head.salt.iter().for_each(|salt| rules.take_salt(salt));
        self.ledger.settings.rules = Arc::new(rules);
        self.expected = Some(head.records);
        Ok(())
    }

    pub fn finish(self) -> Result<Ledger, Error> {
        let mut ledger = self.ledger;
        if self.expected != Some(ledger.records().total() as u64) {
            return Err(inconsistent("records are missing"));
        }
        ledger.tables.finish_loading();
        ledger.settings.accounts.finish_loading();
        ledger.settings.billing.finish_loading();
        ledger.lending.loans.finish_loading();
        ledger.lending.lowered.finish_loading();
        ledger.resets.finish_loading();
        ledger.grant_ids.finish_loading();
        ledger.open.finish_loading();
        ledger.ended.finish_loading();
        ledger.idempotency.finish_loading();
        ledger.kept.iter_mut().for_each(Table::finish_loading);
        Ok(ledger)
    }
}

fn inconsistent(what: &str) -> Error {
    Error::Inconsistent(what.to_owned())
}
