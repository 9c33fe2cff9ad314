//! The search for the records of the accounts that are being erased. See `apply/erase.rs`.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::state::idempotency::IdempotencyRecord;
use super::state::leap::{Kept, KeptId};
use super::state::reservation::Ended;
use super::table::{Record, Table, TableKey};
use super::{CounterId, Key, Keys, Ledger, TableId, Trace};
use crate::policy::ACCOUNT_KEY;

/// Traces, by the serial of their erasure.
pub type Traces = BTreeMap<u64, Vec<Trace>>;

type Step = Box<dyn FnOnce(&Wanted, &mut Traces) + Send>;

/// Each method gives the serial of the erasure that a record belongs to, if it does to any.
struct Wanted {
    ids: HashMap<Arc<str>, u64>,
    tenants: HashMap<([u8; 4], [u8; 2]), u64>,
    /// Where each limit has the account among its keys.
    positions: HashMap<TableId, Option<usize>>,
}

impl Wanted {
    fn id(&self, id: &str) -> Option<u64> {
        self.ids.get(id).copied()
    }

    fn keys(&self, keys: &Keys) -> Option<u64> {
        self.id(keys.get(ACCOUNT_KEY)?)
    }

    fn counter(&self, table: TableId, key: &Key) -> Option<u64> {
        match self.positions.get(&table) {
            Some(position) => self.id(key.parts().nth((*position)?)?),
            // Its limit is gone, and with it the names of its keys.
            None => key.parts().find_map(|it| self.id(it)),
        }
    }

    fn counter_id(&self, id: &CounterId) -> Option<(u64, Trace)> {
        let serial = self.counter(id.table, &id.key)?;
        Some((serial, Trace::Counter(id.clone())))
    }

    fn ended(&self, ended: &Ended) -> Option<u64> {
        self.keys(&ended.late.as_ref()?.keys)
    }

    fn idempotency(&self, record: &IdempotencyRecord) -> Option<u64> {
        let tenant = (record.tenant.0, record.tenant_check);
        self.tenants.get(&tenant).copied()
    }

    fn kept(&self, id: &KeptId, kept: &Kept) -> Option<(u64, Trace)> {
        match (id, kept) {
            (KeptId::Counter(id), _) => self.counter_id(id),
            (KeptId::Reservation(id), Kept::Expired(it)) => {
                Some((self.keys(&it.keys)?, Trace::Reservation(*id)))
            }
            (KeptId::Reservation(id), Kept::Ended(it)) => {
                Some((self.ended(it)?, Trace::Reservation(*id)))
            }
            (KeptId::Idempotency(key), Kept::Idempotency(it)) => {
                Some((self.idempotency(it)?, Trace::Idempotency(*key)))
            }
            _ => None,
        }
    }
}

/// A frozen view of all that could be an account's. It lets go of each shard once it has read it.
pub struct Search {
    wanted: Wanted,
    steps: Vec<Step>,
}

impl Search {
    fn add<K, V, F>(&mut self, table: &Table<K, V>, pick: F)
    where
        K: TableKey + Send + Sync + 'static,
        V: Record + Send + Sync + 'static,
        F: Fn(&Wanted, &K, &V) -> Option<(u64, Trace)> + Copy + Send + 'static,
    {
        for shard in table.view().pieces().filter(|_| table.len() > 0) {
            self.steps.push(Box::new(move |wanted, found| {
                for (serial, trace) in shard.iter().filter_map(|it| pick(wanted, it.0, it.1)) {
                    found.entry(serial).or_default().push(trace);
                }
            }));
        }
    }

    fn add_counters<V: Record + Send + Sync + 'static>(
        &mut self,
        table: TableId,
        all: &Table<Key, V>,
    ) {
        self.add(all, move |wanted, key, _| {
            let (serial, key) = (wanted.counter(table, key)?, key.clone());
            Some((serial, Trace::Counter(CounterId { table, key })))
        });
    }

    /// Every erasure's traces, in the order in which to remove them. It calls `rest` between small steps.
    pub fn run(self, mut rest: impl FnMut()) -> Traces {
        let mut found = Traces::from_iter(self.wanted.ids.values().map(|it| (*it, Vec::new())));
        for step in self.steps {
            step(&self.wanted, &mut found);
            rest();
        }
        found
    }
}

impl Ledger {
    pub fn search_traces(&self) -> Search {
        let rules = self.rules();
        let tenant = |id: &str| {
            let asker = Some((ACCOUNT_KEY, id));
            (rules.tenant(asker).0, rules.tenant_check(asker))
        };
        let limits = self.tables.iter().zip(&rules.policy.limits);
        let positions = limits.map(|(table, limit)| {
            let position = limit.per.iter().position(|it| it == ACCOUNT_KEY);
            (table.meta.id, position)
        });
        let wanted = Wanted {
            ids: self.erasing().map(|it| (it.0.clone(), it.1)).collect(),
            tenants: self.erasing().map(|it| (tenant(it.0), it.1)).collect(),
            positions: positions.collect(),
        };
        let steps = Vec::new();
        let mut search = Search { wanted, steps };

        // Reservations come first, since ending one writes to its counters.
        search.add(&self.open, |wanted, id, it| {
            Some((wanted.keys(&it.keys)?, Trace::Reservation(*id)))
        });
        search.add(&self.ended, |wanted, id, it| {
            Some((wanted.ended(it)?, Trace::Reservation(*id)))
        });
        (self.kept.iter()).for_each(|kept| search.add(kept, Wanted::kept));
        search.add(&self.idempotency, |wanted, key, it| {
            Some((wanted.idempotency(it)?, Trace::Idempotency(*key)))
        });
        search.add(&self.grant_ids, |wanted, id, it| {
            Some((wanted.counter_id(&it.counter)?.0, Trace::Grant(id.clone())))
        });
        for (_, all) in self.tables.used() {
            let table = all.meta.id;
            search.add(&all.owners, move |wanted, key, it| {
                let (serial, key) = (wanted.id(&it.0)?, key.clone());
                Some((serial, Trace::Owner(CounterId { table, key })))
            });
            if search.wanted.positions[&table].is_some() {
                search.add_counters(table, &all.counters);
                search.add_counters(table, &all.announced);
                search.add_counters(table, &all.overrides);
                search.add_counters(table, &all.wallets);
            }
        }
        search.add(&self.lending.loans, |wanted, id, _| wanted.counter_id(id));
        search.add(&self.resets, |wanted, id, _| wanted.counter_id(id));
        search.add(&self.lending.lowered, |wanted, id, _| {
            let serial = wanted.id(id.key.parts().next()?)?;
            Some((serial, Trace::Counter(id.clone())))
        });
        search.add(&self.bans.table, |wanted, pairs, _| {
            let serial = wanted.keys(&Keys::of_pairs(pairs))?;
            Some((serial, Trace::Ban(pairs.clone())))
        });
        let events = self.outbox.events.clone();
        search.steps.push(Box::new(move |wanted, found| {
            for (number, event) in events {
                if let Some(serial) = wanted.keys(&event.keys) {
                    found.entry(serial).or_default().push(Trace::Event(number));
                }
            }
        }));
        search
    }
}
