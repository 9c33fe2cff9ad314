//! What format 1's log entries and proposals hold.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::ledger::codec::{self, Error};
use crate::ledger::format::twin::{Twin, frozen_enums, frozen_structs};
use crate::ledger::{
    self as live, Format, Incarnation, Key, ReservationId, SliceId, TableId, Time,
};
use crate::policy;

frozen_structs! {
    Batch = live::Batch {
        stamp: Stamp,
        sweep: bool,
        proposals: Vec<Proposal>,
    } + { format, zones, leapt_ms, cluster }

    Stamp = live::Stamp {
        now: Time,
        known: Time,
    }

    Proposal = live::Proposal {
        incarnation: Incarnation,
        sequence: u64,
        deadline: Time,
        commands: Vec<Command>,
    }

    ResolvedRequest = live::ResolvedRequest {
        policy_version: u64,
        first: ResolvedPart,
        reserve: Option<Reserve>,
        idempotency: Option<Idempotency>,
        min_delay_ms: u64,
        borrow: bool,
        tallies: Vec<Tally>,
        is_immediate: bool,
        others: Vec<ResolvedPart>,
    } + { may_be_late, record, reference }

    Keys = live::Keys {
        pairs: Key,
        exempt: Vec<String>,
    }

    Reserve = live::Reserve {
        id: ReservationId,
        ttl_ms: u64,
    }

    Idempotency = live::Idempotency {
        key: [u8; 16],
        content: [u8; 16],
        cost: u64,
        is_cost_stated: bool,
    } + { is_brief }

    Tally = live::Tally {
        counter: CounterId,
        slice: SliceId,
        spent: u64,
        hand_back: bool,
    }

    CounterId = live::CounterId {
        table: TableId,
        key: Key,
    }

    Account = live::Account {
        plan: Option<String>,
        seats: u64,
        account_type: String,
        overrides: Vec<(String, Allowance)>,
        time_zone: Option<String>,
        billing_day: Option<i8>,
    } + { scheduled }
}

frozen_enums! {
    Command = live::Command {
        Seed { policy: String, salt: [u8; 32] },
        Decide(request: ResolvedRequest),
        Settle(id: ReservationId, settlement: Settlement),
        Tallies(tallies: Vec<Tally>),
        SetPolicy { text: String, force: bool },
        SetAccount { id: Arc<str>, account: Option<Box<Account>>, only_if: Option<Option<Box<Account>>> },
        Adjust { limit: String, keys: Keys, adjustment: Adjustment, idempotency: Option<Idempotency>; reference },
        Delivery(delivery: Delivery),
    } + { _ => unreachable!("format 1 has no such command") }

    Settlement = live::Settlement {
        Confirm { units: Option<u64>, result: Option<Arc<str>>; amounts },
        Release { strike: bool },
        Extend { ttl_ms: u64; units, amounts },
    }

    Adjustment = live::Adjustment {
        Refund { units: u64, at: Option<Time> },
        TopUp { units: u64 },
        Reset,
    } + { live::Adjustment::Import { .. } => unreachable!("format 1 has no import") }

    Delivery = live::Delivery {
        Accepted(number: u64),
        Failed(why: Arc<str>),
    } + { live::Delivery::Gone(why) => Delivery::Failed(why.clone()) }

    Allowance = policy::Allowance {
        Unlimited,
        Exactly(count: u64),
        PerSeat { per_seat: u64, min: Option<u64>, max: Option<u64> },
    }
}

#[derive(Serialize, Deserialize)]
pub struct ResolvedPart {
    operation: Arc<str>,
    keys: Keys,
    cost: u64,
    size: Option<u64>,
    dry_run: bool,
}

impl Twin<live::ResolvedPart> for ResolvedPart {
    fn from_live(live: &live::ResolvedPart) -> ResolvedPart {
        ResolvedPart {
            operation: live.operation.clone(),
            keys: Twin::from_live(&live.keys),
            cost: live.cost,
            size: live.size,
            // A second reading would be charged on top of the first. It keeps its number this way.
            dry_run: live.dry_run || live.is_reading,
        }
    }

    fn into_live(self) -> live::ResolvedPart {
        live::ResolvedPart {
            operation: self.operation,
            keys: self.keys.into_live(),
            cost: self.cost,
            size: self.size,
            dry_run: self.dry_run,
            ..Default::default()
        }
    }
}

/// An extend's `ttl_ms`, which format 1 cannot do without.
impl Twin<Option<u64>> for u64 {
    fn from_live(live: &Option<u64>) -> u64 {
        live.expect("the limiter requires it in format 1")
    }

    fn into_live(self) -> Option<u64> {
        Some(self)
    }
}

impl Twin<policy::LimitValue> for Allowance {
    fn from_live(live: &policy::LimitValue) -> Allowance {
        Twin::from_live(&live.default().expect("format 1 has only plain values"))
    }

    fn into_live(self) -> policy::LimitValue {
        policy::LimitValue::Plain(self.into_live())
    }
}

impl Twin<live::PolicyText> for String {
    fn from_live(live: &live::PolicyText) -> String {
        live.as_str().to_owned()
    }

    fn into_live(self) -> live::PolicyText {
        self.into()
    }
}

/// A map is encoded as the list of its pairs.
impl<K: Twin<K> + Ord, L, T: Twin<L>> Twin<BTreeMap<K, L>> for Vec<(K, T)> {
    fn from_live(live: &BTreeMap<K, L>) -> Self {
        let pair = |(key, value)| (K::from_live(key), T::from_live(value));
        live.iter().map(pair).collect()
    }

    fn into_live(self) -> BTreeMap<K, L> {
        let pairs = self.into_iter();
        pairs.map(|(key, value)| (key, value.into_live())).collect()
    }
}

impl From<&live::Proposal> for Proposal {
    fn from(live: &live::Proposal) -> Proposal {
        Proposal::from_live(live)
    }
}

impl From<Proposal> for live::Proposal {
    fn from(frozen: Proposal) -> live::Proposal {
        frozen.into_live()
    }
}

pub fn encode_batch(batch: &live::Batch) -> Vec<u8> {
    codec::encode(&(Format::ONE, Batch::from_live(batch)))
}

/// Takes the bytes after the format.
pub fn decode_batch(bytes: &[u8]) -> Result<live::Batch, Error> {
    codec::decode(bytes).map(Batch::into_live)
}
