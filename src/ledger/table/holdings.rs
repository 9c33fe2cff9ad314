//! How much a table holds, and about how much of that is one tenant's.
//!
//! A count for each tenant would cost as much memory as a counter. So this is a count-min sketch: a
//! record adds to one cell of each row, picked by a byte of its tenant. The least of a tenant's cells is
//! never under what it holds, and over by about a 256th of what the small tenants hold together.

use crate::ledger::{Size, Tenant};

#[derive(Debug, Default)]
pub struct Holdings {
    pub total: Size,
    /// Empty until a record has a tenant.
    rows: Vec<[Size; 256]>,
}

impl Holdings {
    /// Follows a change of one record, which is of no size where there is none.
    pub(super) fn replace(&mut self, before: (Tenant, Size), after: (Tenant, Size)) {
        if before != after {
            self.change(before.0, |size| size - before.1);
            self.change(after.0, |size| size + after.1);
        }
    }

    fn change(&mut self, tenant: Tenant, change: impl Fn(Size) -> Size) {
        self.total = change(self.total);
        if tenant == Tenant::NONE {
            return;
        }
        if self.rows.is_empty() {
            self.rows = vec![[Size::ZERO; 256]; tenant.0.len()];
        }
        for (row, byte) in self.rows.iter_mut().zip(tenant.0) {
            row[usize::from(byte)] = change(row[usize::from(byte)]);
        }
    }

    pub fn of(&self, tenant: Tenant) -> Size {
        let cells = self.rows.iter().zip(tenant.0);
        let cells = cells.map(|(row, byte)| row[usize::from(byte)]);
        let least = cells.reduce(|least, cell| least.combine(cell, u64::min));
        least.filter(|_| tenant != Tenant::NONE).unwrap_or_default()
    }

    /// About how many records the tenant with the most has.
    pub fn most_records(&self) -> u64 {
        let most = |row: &[Size; 256]| row.iter().map(|cell| cell.records).max();
        self.rows.iter().filter_map(most).min().unwrap_or(0)
    }
}

/// A tenant may hold this many times what it leaves free. So one alone can have 15/16 of a cap, and as
/// the room runs out the largest are stopped first. Switches share their buffers so, as *dynamic thresholds*.
const TIMES_FREE: u64 = 15;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Lack {
    Full,
    /// There is room, which is kept for tenants that hold less.
    Share,
}

/// Whether a tenant may add `more` to the `total`. `held` gives what it has, and what the largest has.
///
/// A settlement or a lowered cap can take a tenant past 15/16 of it. That excess is left out, so the
/// others always have the rest.
pub fn check_cap(
    cap: u64,
    total: u64,
    more: u64,
    held: impl FnOnce() -> (u64, u64),
) -> Result<(), Lack> {
    let most = cap - cap / (TIMES_FREE + 1);
    if more == 0 || total + more <= most {
        return Ok(());
    }
    let (held, largest) = held();
    let counted = total.saturating_sub(largest.saturating_sub(most));
    match cap.checked_sub(counted + more) {
        None => Err(Lack::Full),
        // One that has next to nothing may take the last of it.
        Some(free) if held < (free + 1) * TIMES_FREE => Ok(()),
        Some(_) => Err(Lack::Share),
    }
}
