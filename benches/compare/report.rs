//! Figures, targets, and the Markdown that shows them.

use comfy_table::{Table, presets};

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    PerSecond,
    Seconds,
    Bytes,
    Ratio,
    Share,
    Count,
}

impl Unit {
    pub fn show(self, value: f64) -> String {
        match self {
            _ if value.is_nan() => "none".into(),
            Unit::PerSecond if value < 1e4 => format!("{:.2}k/s", value / 1e3),
            Unit::PerSecond => format!("{:.1}k/s", value / 1e3),
            Unit::Seconds if value < 0.001 => format!("{:.0} µs", value * 1e6),
            Unit::Seconds if value < 0.01 => format!("{:.2} ms", value * 1e3),
            Unit::Seconds if value < 1.0 => format!("{:.0} ms", value * 1e3),
            Unit::Seconds => format!("{value:.2} s"),
            Unit::Bytes if value < 1e6 => format!("{value:.0} B"),
            Unit::Bytes => format!("{:.0} MB", value / 1e6),
            Unit::Ratio => format!("{value:.2} x"),
            Unit::Share => format!("{:.1}%", value * 100.0),
            Unit::Count => format!("{value:.0}"),
        }
    }
}

/// Measurements of one thing. There must be at least one by the time they are read.
#[derive(Clone, Default)]
pub struct Series(Vec<f64>);

impl Series {
    pub fn push(&mut self, value: f64) {
        self.0.push(value);
        self.0.sort_by(f64::total_cmp);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn median(&self) -> f64 {
        self.0[(self.0.len() - 1) / 2].midpoint(self.0[self.0.len() / 2])
    }

    pub fn most(&self) -> f64 {
        self.0[self.0.len() - 1]
    }

    /// The median, with the range.
    pub fn show(&self, unit: Unit) -> String {
        let [median, least, most] = [self.median(), self.0[0], self.most()].map(|it| unit.show(it));
        match self.0.len() {
            1 => median,
            _ => format!("{median} ({least} to {most})"),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

pub struct Target {
    pub what: String,
    /// The two figures, if `value` is their ratio.
    figures: String,
    pub value: f64,
    pub unit: Unit,
    pub must: Bound,
    pub aim: Option<f64>,
}

impl Target {
    pub fn aim(&mut self, aim: f64) {
        self.aim = Some(aim);
    }

    pub fn is_met(&self) -> bool {
        match self.must {
            Bound::AtLeast(least) => self.value >= least,
            Bound::AtMost(most) => self.value <= most,
        }
    }

    pub fn show_bound(&self) -> String {
        match self.must {
            Bound::AtLeast(least) => format!("≥ {}", self.unit.show(least)),
            Bound::AtMost(most) => format!("≤ {}", self.unit.show(most)),
        }
    }
}

#[derive(Default)]
pub struct Report {
    pub targets: Vec<Target>,
}

impl Report {
    pub fn figure(&mut self, what: &str, unit: Unit, value: f64, must: Bound) -> &mut Target {
        self.targets.push_mut(Target {
            what: what.into(),
            figures: String::new(),
            value,
            unit,
            must,
            aim: None,
        })
    }

    pub fn ratio(&mut self, what: &str, unit: Unit, pair: [f64; 2], must: Bound) -> &mut Target {
        let target = self.figure(what, Unit::Ratio, pair[0] / pair[1], must);
        target.figures = pair.map(|figure| unit.show(figure)).join(" to ");
        target
    }

    pub fn print(&self) {
        let row = |target: &Target| {
            let aim = target.aim.map(|aim| target.unit.show(aim));
            [
                target.what.clone(),
                target.figures.clone(),
                target.unit.show(target.value),
                target.show_bound(),
                aim.unwrap_or_default(),
                if target.is_met() { "yes" } else { "**no**" }.into(),
            ]
        };
        let header = ["what", "figures", "result", "must reach", "aim for", "met"];
        table("Targets", header, self.targets.iter().map(row));
        if self.targets.iter().any(|target| target.value.is_nan()) {
            println!("A result of `none` had nothing to measure, as when no request was shed.\n");
        }
    }
}

/// Prints nothing if there are no rows.
pub fn table<const N: usize>(
    title: &str,
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) {
    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN);
    table.set_header(header).add_rows(rows);
    if !table.is_empty() {
        println!("## {title}\n\n{table}\n");
    }
}
