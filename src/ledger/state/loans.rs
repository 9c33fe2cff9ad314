//! Where what the holders have of a counter differs from their standing shares.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::holders::Holders;
use crate::ledger::table::{Record, Table};
use crate::ledger::value::terms::Schedule;
use crate::ledger::{Account, CounterId, Incarnation, Size, TableId, Tenant, Time};

#[derive(Debug, Default)]
pub struct Lending {
    pub holders: Holders,
    pub loans: Table<CounterId, Loan>,
    /// By limit and account. With no account, it holds for all of the limit's counters.
    pub lowered: Table<CounterId, Lowered>,
    /// The limits that are there with no account, and some that were. It is not stored.
    pub lowered_limits: BTreeSet<TableId>,
}

/// A counter that is near its limit, or hot.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Loan {
    /// The recall that asked for the standing shares.
    pub closed: Option<u64>,
    /// At most one for each holder.
    pub slices: Vec<Slice>,
    /// The units that requests have been told to come back for, and when the last was.
    pub awaited: (u64, Time),
    /// When the counter goes back to standing shares.
    pub until: Time,
    pub tenant: Tenant,
}

/// What one holder has in the place of its standing share.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Slice {
    pub holder: Incarnation,
    pub units: u64,
    pub recalled: Option<u64>,
}

impl Loan {
    pub fn new(tenant: Tenant) -> Loan {
        Loan {
            tenant,
            ..Loan::default()
        }
    }

    pub fn slice_of(&self, holder: Incarnation) -> Option<&Slice> {
        self.slices.iter().find(|slice| slice.holder == holder)
    }

    /// Forgets the slices that have come back.
    pub fn settle(&mut self, holders: &Holders) {
        self.slices.retain(|slice| {
            let holder = holders.get(slice.holder);
            holder.is_some_and(|it| slice.recalled.is_none_or(|recall| it.answered < recall))
        });
    }

    pub fn recall_slices(&mut self, holders: &mut Holders, now: Time) {
        let mut recall = None;
        for slice in self.slices.iter_mut().filter(|it| it.recalled.is_none()) {
            slice.recalled = Some(*recall.get_or_insert_with(|| holders.recall(now)));
        }
    }
}

impl Record for Loan {
    fn tenant(&self) -> Tenant {
        self.tenant
    }

    fn size(&self, key_bytes: u64) -> Size {
        Size::part(272 + key_bytes)
    }

    fn due(&self) -> Time {
        self.until
    }

    fn is_void(&self) -> bool {
        self.closed.is_none() && self.slices.is_empty()
    }
}

/// The standing shares before a limit was changed, which holders have until they answer `recall`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Lowered {
    pub share: u64,
    /// Of earlier policies.
    pub schedules: Vec<Schedule>,
    pub recall: u64,
    /// By then nothing that was admitted under the old limit counts.
    pub until: Time,
}

impl Lowered {
    /// The largest that `account` has had, in the limit called `name`.
    pub fn share_of(&self, name: &str, account: Option<&Account>) -> u64 {
        let shares = self.schedules.iter().map(|it| it.share(name, account));
        shares.fold(self.share, u64::max)
    }
}

impl Record for Lowered {
    fn size(&self, key_bytes: u64) -> Size {
        Size::part(112 + key_bytes)
    }

    fn due(&self) -> Time {
        self.until
    }
}
