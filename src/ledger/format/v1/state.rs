//! What format 1's checkpoints and backups hold, and its digest is taken over.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::log::{Account, CounterId, Keys, Stamp};
use crate::ledger::codec::{self, Error};
use crate::ledger::counter::{self, Stored};
use crate::ledger::format::item;
use crate::ledger::format::twin::{Twin, frozen_enums, frozen_structs};
use crate::ledger::state::{counters, idempotency, reservation};
use crate::ledger::{self as live, Incarnation, Key, ReservationId, SliceId, TableId, Time};

#[derive(Serialize, Deserialize)]
enum Item {
    Head(Head),
    Counter(TableId, Key, Counter),
    Account(Arc<str>, Box<Account>),
    Open(ReservationId, Box<Reservation>),
    Ended(ReservationId, Ended),
    Idempotency([u8; 16], IdempotencyRecord),
    Announced(TableId, Key, Announced),
    Event(u64, Box<Event>),
    ReceiverHealth(ReceiverHealth),
}

frozen_structs! {
    Head = item::Head {
        stamp: Stamp,
        salt: Option<[u8; 32]>,
        policy: String,
        policy_version: u64,
        tables: Vec<(Arc<str>, TableMeta)>,
        next_id: u64,
        watermarks: Vec<(Incarnation, (u64, Time))>,
        records: u64,
    } + { zones, history_from, revision, expired, leaps, holders, largest, journal, trail, erasures }

    TableMeta = counters::TableMeta {
        id: TableId,
        is_corrected: bool,
    } + { is_probed, edits, rolls_after, counts_from, whole_from }

    Window = counter::Window {
        end: Time,
        used: u64,
        promised: SlicesAndBookings,
    }

    Loans = counter::Loans {
        slices: Vec<Slice>,
        paused_until: Time,
    }

    Slice = counter::WindowSlice {
        id: SliceId,
        holder: Incarnation,
        units: u64,
        spent: u64,
        recalled_at: Option<Time>,
    }

    Booked = counter::Booked {
        window_ms: u64,
        runs: Vec<Run>,
    }

    Run = counter::Run {
        windows: u64,
        used: u64,
    }

    Sliding = counter::Sliding {
        log: Vec<(Time, u64)>,
        total: u64,
        last_start: Time,
    } + { past, keep_past_until }

    Bucket = counter::Bucket {
        at: Time,
        debt: u128,
        window_ms: u64,
        full_at: Time,
        holds: Vec<(ReservationId, u128)>,
    }

    PeriodUsage = live::PeriodUsage {
        start: Time,
        end: Time,
        confirmed: u64,
        reserved: u64,
        top_up: u64,
        last_limit: Option<u64>,
    }

    Strikes = counter::Strikes {
        open: BTreeSet<ReservationId>,
        failures: Vec<Time>,
        locked_until: Time,
    }

    Reservation = live::Reservation {
        operation: Arc<str>,
        keys: Keys,
        units: u64,
        starts_at: Time,
        expires_at: Time,
        confirm_on_expiry: bool,
        idempotency_key: Option<[u8; 16]>,
        holds: Vec<Hold>,
    } + { has_brief_key, tenant, serial, amounts, reference, reserved_at }

    Hold = reservation::Hold {
        counter: CounterId,
        held: HeldAmount,
        counts_units: bool,
    } + { stated, band, draws }

    HeldAmount = counter::HeldAmount {
        id: ReservationId,
        mark: ChargedSpan,
        amount: u64,
        open: bool,
    }

    ChargedSpan = counter::ChargedSpan {
        start: Time,
        end: Time,
    }

    Ended = reservation::Ended {
        state: State,
        units: u64,
        until: Time,
        late: Option<Box<Reservation>>,
    } + { freed, tenant, amounts, uncharged }

    IdempotencyRecord = idempotency::IdempotencyRecord {
        content: [u8; 16],
        cost: u64,
        is_cost_stated: bool,
        until: Time,
        units: u64,
        delay_ms: u64,
        reservation: Option<(ReservationId, Time)>,
        state: State,
        result: Option<Arc<str>>,
    } + { tenant, uncharged, tenant_check, is_brief }

    Announced = counters::Announced {
        until: Time,
        percent: u32,
        is_exhausted: bool,
    }

    Event = live::Event {
        at: Time,
        limit: Arc<str>,
        keys: Keys,
        allowance: u64,
        news: News,
    }

    Spending = live::Spending {
        used: u64,
        reset_at: Option<(Time, i32)>,
    }

    ReceiverHealth = live::ReceiverHealth {
        raised: u64,
        dropped: u64,
        failures: u32,
        last_error: Option<Arc<str>>,
    }
}

frozen_enums! {
    Counter = counter::Counter {
        Window(window: Window),
        Sliding(sliding: Box<Sliding>),
        Bucket(bucket: Box<Bucket>),
        Quota(periods: Periods),
        Slots(slots: BTreeSet<ReservationId>),
        Lockout(strikes: Box<Strikes>),
    }

    State = live::State {
        Open,
        Confirmed,
        Released,
        Expired,
    }

    News = live::News {
        Warning(percent: u32, spending: Spending),
        Exhausted(spending: Spending),
        Locked { until: Time },
    } + { live::News::Expiring { .. } => unreachable!("format 1 has no grants") }
}

impl Twin<counter::Log> for Vec<(Time, u64)> {
    fn from_live(live: &counter::Log) -> Self {
        live.iter().collect()
    }

    fn into_live(self) -> counter::Log {
        self.into()
    }
}

#[derive(Serialize, Deserialize)]
pub struct SlicesAndBookings {
    loans: Option<Loans>,
    booked: Option<Booked>,
}

impl Twin<counter::SlicesAndBookings> for SlicesAndBookings {
    fn from_live(live: &counter::SlicesAndBookings) -> SlicesAndBookings {
        SlicesAndBookings {
            loans: live.loans().map(Loans::from_live),
            booked: live.booked().map(Booked::from_live),
        }
    }

    fn into_live(self) -> counter::SlicesAndBookings {
        counter::SlicesAndBookings::new(self.loans.into_live(), self.booked.into_live(), None)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Periods {
    list: Vec<PeriodUsage>,
    keep_until: Time,
}

impl Twin<counter::Periods> for Periods {
    fn from_live(live: &counter::Periods) -> Periods {
        Periods {
            list: live.read(|list| list.iter().map(PeriodUsage::from_live).collect()),
            keep_until: live.keep_until(),
        }
    }

    fn into_live(self) -> counter::Periods {
        let periods = counter::Unpacked {
            list: self.list.into_iter().map(PeriodUsage::into_live).collect(),
            keep_until: self.keep_until,
            undo: Default::default(),
        };
        periods.into()
    }
}

pub fn append_item(bytes: &mut Vec<u8>, live: &item::Item) {
    use item::Item as Live;
    let item = match live {
        Live::Head(head) => Item::Head(Twin::from_live(&**head)),
        Live::Counter(table, key, it) => {
            Item::Counter(*table, Key::clone(key), Twin::from_live(&it.counter))
        }
        Live::Account(id, it) => Item::Account(Arc::clone(id), Twin::from_live(&**it)),
        Live::Open(id, it) => Item::Open(*id, Twin::from_live(&**it)),
        Live::Ended(id, it) => Item::Ended(*id, Twin::from_live(&**it)),
        Live::Idempotency(key, it) => Item::Idempotency(*key, Twin::from_live(&**it)),
        Live::Announced(table, key, it) => {
            Item::Announced(*table, Key::clone(key), Twin::from_live(it))
        }
        Live::Event(number, it) => Item::Event(*number, Twin::from_live(it)),
        Live::ReceiverHealth(it) => Item::ReceiverHealth(Twin::from_live(&**it)),
        Live::Owner(..)
        | Live::Billing(..)
        | Live::Kept(..)
        | Live::Loan(..)
        | Live::Lowered(..)
        | Live::Reset(..)
        | Live::Wallet(..)
        | Live::Override(..)
        | Live::GrantId(..)
        | Live::Token(..)
        | Live::Ban(..)
        | Live::Erasure(..)
        | Live::Version(_)
        | Live::Draft(..) => {
            unreachable!("format 1's rules make no such record")
        }
    };
    codec::append(bytes, &item);
}

pub fn take_item(bytes: &mut &[u8]) -> Result<item::Item<'static>, Error> {
    use Cow::Owned;
    use item::Item as Live;
    Ok(match codec::take(bytes)? {
        Item::Head(head) => Live::Head(Owned(head.into_live())),
        Item::Counter(table, key, it) => {
            let stored = Stored {
                counter: it.into_live(),
                revision: 0,
                tenant: live::Tenant::NONE,
            };
            Live::Counter(table, Owned(key), Owned(stored))
        }
        Item::Account(id, it) => Live::Account(Owned(id), Owned(it.into_live())),
        Item::Open(id, it) => Live::Open(id, Owned(it.into_live())),
        Item::Ended(id, it) => Live::Ended(id, Owned(it.into_live())),
        Item::Idempotency(key, it) => Live::Idempotency(key, Owned(it.into_live())),
        Item::Announced(table, key, it) => Live::Announced(table, Owned(key), it.into_live()),
        Item::Event(number, it) => Live::Event(number, it.into_live()),
        Item::ReceiverHealth(it) => Live::ReceiverHealth(Owned(it.into_live())),
    })
}
