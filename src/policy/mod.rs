//! The policy: TOML text in, validated limits, operations, plans and response shapes out.
//!
//! The cluster stores the text, and each node compiles it for itself. So a text that loaded once
//! must load, with the same meaning, in every later build. [`Policy::parse`] judges a new text and
//! finds all of its faults at once; [`Policy::compile`] reads an accepted one and cannot fail.
//! Nothing here does I/O, or knows what has been counted.
//!
//! Each module uses only those above it:
//!
//! - `problem`: a fault, its place in the text and its likely fix.
//! - `model`: what a policy means, as data.
//! - `matching`: which operations a request picks, and with which keys.
//! - `parse`: from TOML to the model.
//! - `lint`: checks on a whole policy, its warnings, and how it differs from the running one.
//! - `load`: the way through them, from a text to a [`Policy`]. Start reading there.
//! - `cases`: the file of requests and expected answers that a policy is tested with.

mod cases;
mod lint;
mod load;
mod matching;
mod model;
mod parse;
mod problem;
#[cfg(test)]
pub mod tests;

pub use self::cases::{Action, Call, Case, Expected, MAX_CASES_BYTES, Requests, read_cases};
pub use self::lint::header_room::MAX_SUBJECT_BYTES;
pub use self::load::MAX_POLICY_BYTES;
pub use self::matching::descriptor::{Described, Match};
pub use self::matching::key::shortened;
pub use self::matching::route::{Reading, Routed};
pub use self::model::allowance::{Allowance, ByKey, LimitValue, MAX_COUNT};
pub use self::model::descriptors::MAX_ENTRIES;
pub use self::model::key::{ACCOUNT_KEY, KeyRule, MAX_KEY_BYTES, MAX_KEYS, MAX_SECRET_BYTES};
pub use self::model::limit::{
    Algorithm, Counts, Kind, Limit, Lockout, MAX_WINDOW_MS, Overage, PERIODS, Period, Quota, Rate,
    Rollover,
};
pub use self::model::pattern::{Pattern, key_names};
pub use self::model::refusal::Facts;
pub use self::model::settings::{Gateway, Journal, Notify, RateHeaders, Responses};
pub use self::model::source::Source;
pub use self::model::words::{MAX_NAME_BYTES, check_name, show_duration, word_for};
pub use self::model::{
    MAX_ACCOUNT_TYPE_BYTES, MAX_AMOUNTS, MAX_TTL_MS, MAX_WAIT_MS, Operation, Policy,
};
pub use self::parse::limit::KINDS;
pub use self::parse::syntax::pasting_fix;
pub use self::parse::value::time_zone;
pub use self::problem::{Fault, Problems, Report, Severity, Span, closest, quote};
