//! A limit's value, as a limit, a plan or an account gives it. Accounts store these, so their layout
//! is part of the format.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// The largest count anywhere: the largest integer that every JSON reader holds exactly.
pub const MAX_COUNT: u64 = (1 << 53) - 1;
pub const UNLIMITED: &str = "unlimited";
pub const PER_SEAT_FIELDS: [&str; 3] = ["per_seat", "min", "max"];
pub const BY_KEY_FIELDS: [&str; 3] = ["by", "values", "default"];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum LimitValue {
    Plain(Allowance),
    ByKey(Arc<ByKey>),
}

/// An allowance for each value of one of the limit's keys.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct ByKey {
    pub by: String,
    pub values: BTreeMap<String, Allowance>,
    /// Without it, an account leaves the other values to its plan, and a plan to the limit.
    pub default: Option<Allowance>,
}

impl LimitValue {
    /// For a counter whose keys `value_of` gives, unless it says nothing about that one.
    pub fn pick<'k>(&self, value_of: impl Fn(&str) -> Option<&'k str>) -> Option<Allowance> {
        match self {
            LimitValue::Plain(allowance) => Some(*allowance),
            LimitValue::ByKey(table) => {
                let own = value_of(&table.by).and_then(|value| table.values.get(value));
                own.copied().or(table.default)
            }
        }
    }

    /// For a counter that it does not name.
    pub fn default(&self) -> Option<Allowance> {
        self.pick(|_| None)
    }

    /// All that it can come to.
    pub fn all(&self) -> impl Iterator<Item = Allowance> {
        let named = self.by_key().into_iter().flat_map(|it| it.values.values());
        named.copied().chain(self.default())
    }

    pub fn by_key(&self) -> Option<&ByKey> {
        match self {
            LimitValue::Plain(_) => None,
            LimitValue::ByKey(table) => Some(table),
        }
    }

    pub fn to_json(&self) -> Value {
        let table = match self {
            LimitValue::Plain(allowance) => return allowance.to_json(),
            LimitValue::ByKey(table) => table,
        };
        let values = (table.values.iter()).map(|(value, it)| (value.clone(), it.to_json()));
        let mut json = json!({"by": table.by, "values": Map::from_iter(values)});
        if let Some(default) = table.default {
            json["default"] = default.to_json();
        }
        json
    }
}

impl From<Allowance> for LimitValue {
    fn from(allowance: Allowance) -> LimitValue {
        LimitValue::Plain(allowance)
    }
}

impl fmt::Display for LimitValue {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let table = match self {
            LimitValue::Plain(allowance) => return allowance.fmt(formatter),
            LimitValue::ByKey(table) => table,
        };
        let values = (table.values.iter()).map(|(value, it)| format!("{value:?} = {it}"));
        let values = Vec::from_iter(values).join(", ");
        write!(formatter, "{{ by = {}, values = {{ {values} }}", table.by)?;
        (table.default.iter()).try_for_each(|it| write!(formatter, ", default = {it}"))?;
        formatter.write_str(" }")
    }
}

/// How much one counter may count.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Allowance {
    Unlimited,
    Exactly(u64),
    PerSeat {
        per_seat: u64,
        min: Option<u64>,
        max: Option<u64>,
    },
}

impl Allowance {
    /// The number that this comes to, or `None` if there is no limit.
    pub fn for_seats(self, seats: u64) -> Option<u64> {
        match self {
            Allowance::Unlimited => None,
            Allowance::Exactly(count) => Some(count),
            Allowance::PerSeat { per_seat, min, max } => {
                let count = per_seat.saturating_mul(seats);
                Some(count.max(min.unwrap_or(0)).min(max.unwrap_or(MAX_COUNT)))
            }
        }
    }

    pub fn to_json(self) -> Value {
        match self {
            Allowance::Unlimited => json!(UNLIMITED),
            Allowance::Exactly(count) => json!(count),
            Allowance::PerSeat { per_seat, min, max } => PER_SEAT_FIELDS
                .into_iter()
                .zip([Some(per_seat), min, max])
                .filter_map(|(field, count)| Some((field, count?)))
                .collect(),
        }
    }
}

/// As it is written in a policy, less the quotes.
impl fmt::Display for Allowance {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Allowance::Unlimited => formatter.write_str(UNLIMITED),
            Allowance::Exactly(count) => write!(formatter, "{count}"),
            Allowance::PerSeat { per_seat, min, max } => {
                write!(formatter, "{{ per_seat = {per_seat}")?;
                min.iter()
                    .try_for_each(|min| write!(formatter, ", min = {min}"))?;
                max.iter()
                    .try_for_each(|max| write!(formatter, ", max = {max}"))?;
                formatter.write_str(" }")
            }
        }
    }
}
