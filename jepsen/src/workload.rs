//! The workloads, and the policy that they run under.
//!
//! A workload is one operation. All its limits count by one key, the subject, so that each subject
//! has a short history of its own that can be judged apart from the rest.

use std::fmt::Write;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::receiver;

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    /// A short window that is used up again and again
    Burst,
    /// A longer window, mostly spent out of slices
    Slices,
    /// Checks, reserves, confirms, releases, extensions and expiry
    Quota,
    /// A window, slots and a quota at once
    Several,
    /// A concurrency limit
    Slots,
    /// Strikes and locks
    Lockout,
    /// Repeats under an idempotency key
    Retries,
    /// A daily quota that refuses overage, with midnight in the middle of the run
    Period,
    /// A quota whose policy and seats keep changing
    Changes,
    /// A sliding window
    Sliding,
    /// A token bucket
    Bucket,
    /// A window on the clock that delays what does not fit
    Delay,
    /// A sliding window that delays
    DelaySliding,
    /// A token bucket that delays
    DelayBucket,
    /// A token bucket of units, which are reserved and given back
    Tokens,
    /// The same in a sliding window
    SlidingTokens,
    /// A window that is spent out of slices while its limit rises and falls
    Reseated,
    /// Requests that queue for a slot
    Waits,
    /// A quota in shadow, behind a size limit
    Shadow,
    /// A quota with refunds, top-ups and resets
    Credits,
    /// Many new keys, with 5 in a second
    Cold,
    /// Many new keys, with a window that outlasts the run
    ColdLong,
    /// Many new keys, with a sliding window
    ColdSliding,
    /// Many new keys, with a token bucket
    ColdBucket,
    /// A quota whose warnings and exhaustion go to a receiver, which fails now and then
    Webhooks,
    /// One account that invents keys until a limit is full, beside two that keep to one key each
    Crowded,
    /// A daily quota with grants, records, growing holds, refunds, an override and a scheduled plan
    Grants,
    /// The same with no refunds, of an amount, capped, rolling over, and charged at expiry
    Metering,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Algorithm {
    Aligned,
    Sliding,
    Bucket,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Limit {
    Window {
        limit: u64,
        window_ms: u64,
    },
    /// A window with this much for each seat.
    SeatWindow {
        per_seat: u64,
        window_ms: u64,
    },
    /// [`PACE`] requests in [`PACE_MS`].
    Paced {
        algorithm: Algorithm,
        max_delay_ms: u64,
    },
    /// The same, of units, and with no delay.
    PacedUnits(Algorithm),
    /// A window that nobody uses up, by account and key, with room for few counters.
    Crowded,
    Monthly {
        limit: u64,
    },
    /// Monthly, and it refuses nothing.
    Shadow {
        limit: u64,
    },
    /// A request has as many bytes as it costs units.
    Size {
        limit: u64,
    },
    /// It refuses overage, which the other quotas leave at the default.
    Daily {
        limit: u64,
    },
    /// Daily, of [`ALLOWANCE`] and its grants. The last release can read it.
    Prepaid,
    /// The same, of [`AMOUNT`]. It charges only what fits, and rolls over.
    Capped,
    /// Monthly, with the policy's present value for each seat.
    PerSeat,
    Slots {
        limit: u64,
    },
    Lockout {
        limit: u64,
    },
}

/// The values that the policy gives a seat. It starts with the first.
pub const PER_SEAT: [u64; 2] = [40, 55];
pub const MAX_SEATS: u64 = 3;
pub const PACE: u64 = 10;
pub const PACE_MS: u64 = 1000;
pub const BUCKET_BURST: u64 = 6;
pub const STRIKE_MS: u64 = 400;
pub const LOCK_MS: u64 = 250;
pub const MAX_TTL_MS: u64 = 2000;
pub const WATCHED_LIMIT: u64 = 80;
/// The percentages at which the `webhooks` workload is warned.
pub const WARN_AT: [u64; 2] = [50, 80];
/// A day's units in the workloads that have grants: by default, on [`PLAN`], and by an override.
pub const ALLOWANCE: u64 = 30;
pub const PLANNED: u64 = 45;
pub const OVERRIDDEN: u64 = 20;
pub const MAX_ROLLOVER: u64 = 18;
pub const PLAN: &str = "large";
pub const AMOUNT: &str = "tokens_out";
pub const DAY_MS: u64 = 86_400_000;
/// 2031-03-15T00:00:00Z. The nodes' clocks are set so that a run crosses it, and no month's end.
pub const MIDNIGHT_MS: u64 = 22_353 * DAY_MS;

impl Limit {
    pub fn is_quota(self) -> bool {
        matches!(
            self,
            Limit::Monthly { .. } | Limit::Daily { .. } | Limit::PerSeat | Limit::Shadow { .. }
        ) || matches!(self, Limit::Prepaid | Limit::Capped)
    }

    pub fn is_rate(self) -> bool {
        matches!(
            self,
            Limit::Window { .. }
                | Limit::SeatWindow { .. }
                | Limit::Paced { .. }
                | Limit::PacedUnits(_)
                | Limit::Crowded
        )
    }

    pub fn refuses_overage(self) -> bool {
        matches!(self, Limit::Daily { .. })
    }

    fn fields(self, per_seat: u64) -> String {
        match self {
            Limit::Window { limit, window_ms } => {
                format!(r#"kind = "rate", limit = {limit}, window = "{window_ms}ms""#)
            }
            Limit::SeatWindow {
                per_seat,
                window_ms,
            } => format!(
                r#"kind = "rate", limit = {{ per_seat = {per_seat} }}, window = "{window_ms}ms""#
            ),
            Limit::Paced {
                algorithm,
                max_delay_ms,
            } => {
                let algorithm = match algorithm {
                    Algorithm::Aligned => "align = true".into(),
                    Algorithm::Sliding => r#"algorithm = "sliding""#.into(),
                    Algorithm::Bucket => {
                        format!(r#"algorithm = "token_bucket", burst = {BUCKET_BURST}"#)
                    }
                };
                let delay = match max_delay_ms {
                    0 => String::new(),
                    _ => format!(r#", on_exceed = "delay", max_delay = "{max_delay_ms}ms""#),
                };
                format!(
                    r#"kind = "rate", limit = {PACE}, window = "{PACE_MS}ms", {algorithm}{delay}"#
                )
            }
            Limit::PacedUnits(algorithm) => {
                let max_delay_ms = 0;
                Limit::Paced {
                    algorithm,
                    max_delay_ms,
                }
                .fields(per_seat)
                    + r#", counts = "units""#
            }
            Limit::Crowded => {
                r#"kind = "rate", limit = 1_000_000, window = "5s", max_keys = 48"#.into()
            }
            Limit::Shadow { limit } => {
                format!(r#"kind = "quota", limit = {limit}, period = "month", shadow = true"#)
            }
            Limit::Size { limit } => format!(r#"kind = "size", limit = {limit}"#),
            Limit::Monthly { limit } => {
                format!(r#"kind = "quota", limit = {limit}, period = "month""#)
            }
            Limit::Daily { limit } => {
                format!(r#"kind = "quota", limit = {limit}, period = "day", overage = "refuse""#)
            }
            Limit::Prepaid => format!(r#"kind = "quota", limit = {ALLOWANCE}, period = "day""#),
            Limit::Capped => format!(
                r#"{}, counts = "{AMOUNT}", overage = "cap", rollover = {{ max = {MAX_ROLLOVER}, periods = 2 }}"#,
                Limit::Prepaid.fields(per_seat)
            ),
            Limit::PerSeat => {
                format!(r#"kind = "quota", limit = {{ per_seat = {per_seat} }}, period = "month""#)
            }
            Limit::Slots { limit } => format!(r#"kind = "concurrency", limit = {limit}"#),
            Limit::Lockout { limit } => format!(
                r#"kind = "lockout", limit = {limit}, window = "{STRIKE_MS}ms", lock = "{LOCK_MS}ms""#
            ),
        }
    }
}

impl Workload {
    /// In the old format, whoever comes first gets the room, and a policy has no amounts.
    pub fn all(starts_old: bool) -> Vec<Workload> {
        let all = <Workload as clap::ValueEnum>::value_variants()
            .iter()
            .copied();
        all.filter(|it| !(starts_old && matches!(it, Workload::Crowded | Workload::Metering)))
            .collect()
    }

    #[rustfmt::skip]
    pub fn limits(self) -> &'static [(&'static str, Limit)] {
        use Algorithm::{Aligned, Bucket, Sliding};
        match self {
            Workload::Burst => &[("burst", Limit::Window { limit: 45, window_ms: 1000 })],
            Workload::Slices => &[("slices", Limit::Window { limit: 900, window_ms: 10_000 })],
            Workload::Quota => &[("units", Limit::Monthly { limit: 100 })],
            Workload::Several => &[
                ("several_rate", Limit::Window { limit: 20, window_ms: 1000 }),
                ("several_slots", Limit::Slots { limit: 3 }),
                ("several_units", Limit::Monthly { limit: 70 }),
            ],
            Workload::Slots => &[("slots", Limit::Slots { limit: 3 })],
            Workload::Lockout => &[("strikes", Limit::Lockout { limit: 3 })],
            Workload::Retries => &[("retried_units", Limit::Monthly { limit: 80 })],
            Workload::Period => &[("daily_units", Limit::Daily { limit: 60 })],
            Workload::Changes => &[("seat_units", Limit::PerSeat)],
            Workload::Sliding => &[("sliding", Limit::Paced { algorithm: Sliding, max_delay_ms: 0 })],
            Workload::Bucket => &[("bucket", Limit::Paced { algorithm: Bucket, max_delay_ms: 0 })],
            Workload::Delay => &[("delayed", Limit::Paced { algorithm: Aligned, max_delay_ms: 1500 })],
            Workload::DelaySliding => &[("delayed_sliding", Limit::Paced { algorithm: Sliding, max_delay_ms: 1500 })],
            Workload::DelayBucket => &[("delayed_bucket", Limit::Paced { algorithm: Bucket, max_delay_ms: 1500 })],
            Workload::Tokens => &[("tokens", Limit::PacedUnits(Bucket))],
            Workload::SlidingTokens => &[("sliding_tokens", Limit::PacedUnits(Sliding))],
            Workload::Reseated => &[("seat_rate", Limit::SeatWindow { per_seat: 40, window_ms: 3000 })],
            Workload::Waits => &[("queued_slots", Limit::Slots { limit: 2 })],
            Workload::Shadow => &[
                ("size", Limit::Size { limit: 4 }),
                ("shadow_units", Limit::Shadow { limit: 40 }),
            ],
            Workload::Credits => &[("credited_units", Limit::Monthly { limit: 30 })],
            Workload::Webhooks => &[("watched_units", Limit::Monthly { limit: WATCHED_LIMIT })],
            Workload::Crowded => &[("crowded", Limit::Crowded)],
            Workload::Grants => &[("prepaid_units", Limit::Prepaid)],
            Workload::Metering => &[("capped_tokens", Limit::Capped)],
            Workload::Cold => &[("cold", Limit::Window { limit: 5, window_ms: 1000 })],
            Workload::ColdLong => &[("cold_long", Limit::Window { limit: 50, window_ms: 120_000 })],
            Workload::ColdSliding => &[("cold_sliding", Limit::Paced { algorithm: Sliding, max_delay_ms: 0 })],
            Workload::ColdBucket => &[("cold_bucket", Limit::Paced { algorithm: Bucket, max_delay_ms: 0 })],
        }
    }

    /// How long a request may queue.
    pub fn wait_ms(self) -> u64 {
        if self == Workload::Waits { 150 } else { 0 }
    }

    /// Whether all that it has is a rate, so that nodes may admit alone and counting can judge it.
    pub fn is_rate(self) -> bool {
        self.limits().iter().all(|(_, limit)| limit.is_rate())
    }

    pub fn quota(self) -> Option<(&'static str, Limit)> {
        let mut limits = self.limits().iter().copied();
        limits.find(|(_, limit)| limit.is_quota())
    }

    /// Whether its quota has grants, of which the model knows nothing.
    pub fn has_grants(self) -> bool {
        matches!(self, Workload::Grants | Workload::Metering)
    }

    /// Whether a reservation that nobody settles is charged.
    pub fn charges_expiry(self) -> bool {
        self == Workload::Metering
    }

    /// Whether a subject is a key that is used for window after window.
    pub fn is_hot(self) -> bool {
        use Workload::{Burst, Delay, Reseated, Slices};
        matches!(self, Burst | Slices | Reseated | Delay)
    }

    /// Whether a subject is left as soon as it may have been used up.
    pub fn is_cold(self) -> bool {
        use Workload::{Cold, ColdBucket, ColdLong, ColdSliding};
        matches!(self, Cold | ColdLong | ColdSliding | ColdBucket)
    }
}

/// A workload's or a fault's name, on the command line and everywhere else.
pub fn name(value: &impl clap::ValueEnum) -> String {
    let value = value.to_possible_value().expect("no value is hidden");
    value.get_name().to_owned()
}

/// What a run's policy depends on.
#[derive(Debug, Clone, Copy)]
pub struct Policy {
    /// It has only what the last release can read.
    pub starts_old: bool,
    /// How long the load lasts.
    pub time: Duration,
}

impl Policy {
    pub fn text(self, per_seat: u64) -> String {
        let (mut limits, mut operations, mut plan) = (String::new(), String::new(), String::new());
        let all = <Workload as clap::ValueEnum>::value_variants().iter();
        for workload in all.filter(|it| !(self.starts_old && **it == Workload::Metering)) {
            let mut names = Vec::new();
            for (name, limit) in workload.limits() {
                let mut fields = limit.fields(per_seat);
                if *workload == Workload::Webhooks {
                    fields += &format!(", warn_at = {WARN_AT:?}");
                }
                let per = match limit {
                    Limit::Crowded => &["account", "key"][..],
                    _ => &["account"],
                };
                writeln!(limits, "{name} = {{ {fields}, per = {per:?} }}").ok();
                if workload.has_grants() {
                    writeln!(plan, "{name} = {PLANNED}").ok();
                }
                names.push(name);
            }
            let mut fields = format!(r#"limits = {names:?}, wait = "{}ms""#, workload.wait_ms());
            if workload.charges_expiry() {
                fields += r#", on_expiry = "confirm""#;
            }
            writeln!(operations, "{} = {{ {fields} }}", name(workload)).ok();
        }
        // The journal outlasts the run, and no more, since it begins a segment in each 40th of that time.
        let keep_s = 2 * self.time.as_secs() + 100;
        let metering = match self.starts_old {
            true => String::new(),
            false => format!("[amounts]\n{AMOUNT} = {{}}\n[journal]\nkeep = \"{keep_s}s\""),
        };
        // So long that its entry is stored in parts, between which a crash may fall. One is so long
        // that it goes through the log in pieces.
        let padding = "#".repeat(if per_seat == PER_SEAT[0] {
            8000
        } else {
            33_000
        });
        let notify = format!("[notify]\nurl = {:?}", receiver::URL);
        format!(
            "[limits]\n{limits}\n[operations]\n{operations}\n[plans.{PLAN}]\n{plan}\n\
             {metering}\n{notify}\n{padding}\n"
        )
    }
}

/// The key by which a subject is counted.
pub fn account(workload: Workload, subject: u64) -> String {
    format!("{}-{subject}", name(&workload))
}
