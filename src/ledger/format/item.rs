//! What a snapshot is made of: a head, and then one item for each record.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::ledger::counter::Stored;
use crate::ledger::state::audit::Trail;
use crate::ledger::state::counters::{Announced, GrantId, Owner, Reset, TableMeta};
use crate::ledger::state::edits::{Billing, Edits};
use crate::ledger::state::erasures::{Erasure, Progress};
use crate::ledger::state::holders::Holders;
use crate::ledger::state::idempotency::IdempotencyRecord;
use crate::ledger::state::leap::{Kept, KeptId, Leaps};
use crate::ledger::state::loans::{Loan, Lowered};
use crate::ledger::state::reservation::Ended;
use crate::ledger::{
    Account, Ban, CounterId, Digest, Draft, Event, Incarnation, IssuedToken, Key, Keys, Manifest,
    Override, PolicyVersion, ReceiverHealth, Reservation, ReservationId, Stamp, TableId, Tenant,
    Time, TokenHash, Wallet, Zones,
};

#[derive(Clone, Serialize, Deserialize)]
pub struct Head {
    pub stamp: Stamp,
    pub salt: Option<[u8; 32]>,
    pub policy: String,
    pub policy_version: u64,
    /// In the order of the limits' names.
    pub tables: Vec<(Arc<str>, TableMeta)>,
    pub next_id: u64,
    pub watermarks: BTreeMap<Incarnation, (u64, Time)>,
    pub records: u64,
    pub zones: Option<Arc<Zones>>,
    pub history_from: Time,
    pub revision: u32,
    pub expired: u64,
    pub leaps: Leaps,
    pub holders: Holders,
    pub largest: Vec<(Tenant, Keys)>,
    pub journal: Manifest,
    pub trail: Trail,
    pub erasures: Progress,
}

#[derive(Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "items pass one at a time")]
pub enum Item<'a> {
    Head(Cow<'a, Head>),
    Counter(TableId, Cow<'a, Key>, Cow<'a, Stored>),
    Account(Cow<'a, Arc<str>>, Cow<'a, Arc<Account>>),
    Open(ReservationId, Cow<'a, Arc<Reservation>>),
    Ended(ReservationId, Cow<'a, Ended>),
    Idempotency(Digest, Cow<'a, IdempotencyRecord>),
    Announced(TableId, Cow<'a, Key>, Announced),
    Event(u64, Arc<Event>),
    /// Left out until an event has been raised.
    ReceiverHealth(Cow<'a, ReceiverHealth>),
    Owner(TableId, Cow<'a, Key>, Cow<'a, Owner>),
    Billing(Cow<'a, Arc<str>>, Cow<'a, Edits<Billing>>),
    /// With the position of its leap.
    Kept(usize, Cow<'a, KeptId>, Cow<'a, Kept>),
    Loan(Cow<'a, CounterId>, Cow<'a, Loan>),
    Lowered(Cow<'a, CounterId>, Cow<'a, Lowered>),
    Reset(Cow<'a, CounterId>, Reset),
    Wallet(TableId, Cow<'a, Key>, Cow<'a, Wallet>),
    Override(TableId, Cow<'a, Key>, Override),
    GrantId(Cow<'a, Arc<str>>, Cow<'a, GrantId>),
    Token(TokenHash, Arc<IssuedToken>),
    Ban(Cow<'a, Key>, Cow<'a, Ban>),
    Erasure(Digest, Erasure),
    Version(Arc<PolicyVersion>),
    Draft(u64, Draft),
}

impl Item<'_> {
    /// Whether [`crate::ledger::Ledger::records`] counts it.
    pub fn is_record(&self) -> bool {
        !matches!(
            self,
            Item::Head(_)
                | Item::ReceiverHealth(_)
                | Item::Owner(..)
                | Item::Billing(..)
                | Item::Kept(..)
                | Item::Loan(..)
                | Item::Lowered(..)
                | Item::Reset(..)
                | Item::Wallet(..)
                | Item::Override(..)
                | Item::GrantId(..)
                | Item::Token(..)
                | Item::Ban(..)
                | Item::Erasure(..)
                | Item::Version(_)
                | Item::Draft(..)
        )
    }
}
