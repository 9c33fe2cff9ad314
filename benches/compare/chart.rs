//! The ratios as a bar chart, in SVG that needs no other file.

use crate::report::{Bound, Target, Unit};

const WIDTH: usize = 960;
const ROW: usize = 22;
const TOP: usize = 40;
/// Where the bars start.
const LEFT: f64 = 510.0;
/// The length of a bar that just meets its target.
const PAR: f64 = 110.0;
const LONGEST: f64 = 3.0 * PAR;

/// Some ratios should be high and some low, so a bar shows the margin over its own target.
pub fn draw(targets: &[Target]) -> String {
    let ratios: Vec<_> = targets.iter().filter(|it| it.unit == Unit::Ratio).collect();
    let (line, bottom) = (LEFT + PAR, TOP + ROW * ratios.len());
    let bars = ratios.iter().enumerate();
    let bars: String = bars.map(|(row, it)| bar(it, TOP + ROW * row)).collect();
    let height = bottom + 12;
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12" fill="#222">
<title>Each measured ratio against its target</title>
<rect width="{WIDTH}" height="{height}" fill="#fff"/>
<text x="{line}" y="24" text-anchor="middle">The line is the target; a longer bar is better</text>
{bars}<path d="M{line} 32V{bottom}" stroke="#222" stroke-dasharray="3 3"/>
</svg>
"##
    )
}

fn bar(target: &Target, top: usize) -> String {
    let margin = match target.must {
        Bound::AtLeast(least) => target.value / least,
        Bound::AtMost(most) => most / target.value,
    };
    let length = match margin.is_nan() {
        true => 0.0,
        false => (margin * PAR).clamp(0.0, LONGEST),
    };
    let colour = match target.is_met() {
        true => "#2b7bba",
        false => "#e0782c",
    };
    let what = target.what.replace('`', "");
    let (value, bound) = (target.unit.show(target.value), target.show_bound());
    let (before, after, baseline) = (LEFT - 8.0, LEFT + length.max(PAR) + 6.0, top + 12);
    format!(
        r#"<text x="{before}" y="{baseline}" text-anchor="end">{what}</text>
<rect x="{LEFT}" y="{top}" width="{length:.0}" height="16" fill="{colour}"/>
<text x="{after:.0}" y="{baseline}">{value} ({bound})</text>
"#
    )
}
