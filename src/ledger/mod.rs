//! The replicated state machine: a state, a time and a command give an outcome and the next state.
//!
//! Every node holds a whole [`Ledger`] and [applies](Ledger::apply) the same log to it. A check becomes
//! one [`Demand`] for each of its limits. Each demand meets a counter, [`evaluate`] says whether all
//! of them fit, and then all are charged or none. Each node also has a share of every rate,
//! which it spends with no message: [`lending`] has why no limit is then exceeded.
//!
//! Each module uses only those above it:
//!
//! | module | job |
//! |---|---|
//! | [`value`] | Times, keys, ids, accounts, calendars, grants, charges, and the rules of each format |
//! | [`table`] | The hash table that holds every kind of record, and knows which is due next |
//! | [`command`] | What a log entry holds, and what comes of it |
//! | [`demand`] | What a request asks of each of its limits |
//! | [`counter`] | Each kind of limit: when a demand fits, and what a charge does |
//! | [`state`] | The ledger's records, and the one way to a stored counter |
//! | [`room`] | The caps on the state, and each account's share of them |
//! | [`lending`], [`query`], [`traces`] | Shares, reads, and the search for what an erasure removes |
//! | [`apply`] | What each command does |
//! | [`format`](mod@format) | Entries and snapshots as bytes, in this format and the earlier ones |
//!
//! # Invariants
//!
//! - **Equal logs give equal ledgers.** Apply uses whole numbers, and depends on no clock, no hash order
//!   and no validation. Each entry is applied by the rules of the format that it was written in.
//! - **An admission never takes a limit over**, even if every share that is out is spent in full.
//! - **A refusal changes no counter.** Only work that is already done is charged whether it fits or not.
//! - **Every change of what a quota has confirmed is a [`Charge`]**, which apply gives out for the journal.
//! - **Every change that a token makes is one [`Change`]**, which it gives out for the audit trail.
//! - **A proposal is applied at most once, and a reservation ends once**, unless it expires first.
//! - **Cluster time goes back only when a leap is undone.**
//!
//! Its assertions run only in debug builds, since a panic would stop every replica at the same entry.
//!
//! # What it leaves out
//!
//! It does no I/O, and knows nothing of Raft or HTTP. It trusts its commands, which the proposer has
//! validated. Limits with `shared = false` are counted by each node in [`crate::burst`].

mod apply;
mod command;
mod counter;
mod demand;
mod format;
mod lending;
mod query;
mod room;
mod state;
mod table;
#[cfg(test)]
pub mod tests;
mod traces;
mod value;

pub use self::apply::Applied;
pub use self::command::batch::{Answer, Batch, Executed, Proposal};
pub use self::command::operating::{
    Action, Erase, MemberChange, MemberStep, Members, Piece, PolicyEdit, PolicySettings, Trace,
};
pub use self::command::outcome::{
    Accounts, Adjusted, Admission, Decision, Granted, Outcome, Place, Refusal, Rejection, Replay,
    Settled, Usage, Verdict,
};
pub use self::command::report::{Admitted, Report, Tally};
pub use self::command::{
    Adjustment, Command, Delivery, Idempotency, Override, Recording, Reserve, ResolvedPart,
    ResolvedRequest, Settlement, State,
};
pub use self::counter::evaluate::{Evaluation, Found, Lent, evaluate};
pub use self::counter::{Ending, HeldAmount};
pub use self::demand::{
    Demand, counter_key, limit_index, new_counters, operation, stated_window_ms,
};
pub use self::format::snapshot::{Frozen, Loader};
pub use self::format::v1::Proposal as ProposalV1;
pub use self::query::{Bound, Row};
pub use self::room::Holding;
pub use self::state::audit::{Change, Value};
pub use self::state::counters::Counters;
pub use self::state::drafts::Draft;
pub use self::state::erasures::Erased;
pub use self::state::holders::RECALL_WAIT_MS;
pub use self::state::journal::{Append, Manifest, Segment};
pub use self::state::leap::{LEAP_MS, Leap, Undoable};
pub use self::state::outbox::{Event, News, ReceiverHealth, Spending, UNREACHABLE_AFTER};
pub use self::state::reservation::Reservation;
pub use self::state::versions::PolicyVersion;
pub use self::state::{Ledger, Records};
pub use self::value::access::{Ban, IssuedToken, TokenHash};
pub use self::value::account::{Account, Named, Scheduled};
pub use self::value::calendar::Calendar;
pub use self::value::charge::{AUDIT_BASE, Block, Charge, ChargeKind, Line};
pub use self::value::codec;
pub use self::value::format::Format;
pub use self::value::grant::{Grant, GrantTerms, ROLLOVER_PREFIX};
pub use self::value::id::{CounterId, Digest, Incarnation, ReservationId, SliceId, TableId};
pub use self::value::key::{Key, Keys, WINDOW_KEY};
pub use self::value::rules::{PolicyText, Rules};
pub use self::value::spend::Spend;
pub use self::value::tenant::{Size, Tenant};
pub use self::value::time::{Now, PROOFS_GONE_MS, Stamp, Time};
pub use self::value::usage::{Credit, Level, PeriodUsage, Standing};
pub use self::value::wallet::Wallet;
pub use self::value::work::{Amounts, Reference, Stated, Work};
pub use self::value::zones::Zones;
