//! The time that a virtual machine's host gives to others. It delays a probe more than anything that is measured.

use std::fs;

use anyhow::{Context, Result};

/// The cores' time so far, in ticks.
pub struct Ticks {
    all: u64,
    stolen: u64,
}

impl Ticks {
    pub fn now() -> Result<Ticks> {
        let text = fs::read_to_string("/proc/stat")?;
        let fields = text.split_whitespace().skip(1).take(8).map(str::parse);
        let fields = fields.collect::<Result<Vec<u64>, _>>()?;
        Ok(Ticks {
            all: fields.iter().sum(),
            stolen: *fields.last().context("/proc/stat is empty")?,
        })
    }

    /// The share of the time since then.
    pub fn stolen_since(&self) -> Result<f64> {
        let now = Ticks::now()?;
        Ok((now.stolen - self.stolen) as f64 / (now.all - self.all) as f64)
    }
}
