//! Whole numbers as spreadsheets show them: `1,200`, `1.200`, `1 200`, `1200.00` or `1.2E+03`.

use crate::policy::{MAX_COUNT, quote};

/// What may stand between groups of digits, whichever the decimal mark is.
const SPACERS: [char; 7] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’', '_'];
/// With an exponent a spreadsheet rounds to three digits or more, so fewer than that are taken as exact.
const EXACT_DIGITS: usize = 2;

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum DecimalMark {
    /// As in 1,200.00
    #[value(alias = ".")]
    Point,
    /// As in 1.200,00
    #[value(alias = ",")]
    Comma,
}

/// A number is `digits` times ten to the power of `exponent`.
struct Spelling {
    digits: String,
    exponent: i32,
}

impl DecimalMark {
    /// The mark that the text can only have, if there is one.
    pub fn shown_by(text: &str) -> Option<DecimalMark> {
        match [DecimalMark::Point, DecimalMark::Comma].map(|mark| mark.spelling(text)) {
            [Some(_), None] => Some(DecimalMark::Point),
            [None, Some(_)] => Some(DecimalMark::Comma),
            _ => None,
        }
    }

    fn spelling(self, text: &str) -> Option<Spelling> {
        let (mark, other) = match self {
            DecimalMark::Point => ('.', ','),
            DecimalMark::Comma => (',', '.'),
        };
        let text = text.strip_prefix('+').unwrap_or(text);
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, fraction) = mantissa.split_once(mark).unwrap_or((mantissa, ""));
        let groups = Vec::from_iter(whole.split(|c| c == other || SPACERS.contains(&c)));
        let is_grouped_well = match groups[..] {
            [only] => !only.is_empty(),
            [first, ref middle @ .., last] => {
                (1..=3).contains(&first.len())
                    && !first.starts_with('0')
                    // India groups all but the last three digits in twos.
                    && middle.iter().all(|it| (2..=3).contains(&it.len()))
                    && last.len() == 3
                    && mantissa == text
            }
            [] => false,
        };
        let digits = groups.concat() + fraction;
        let exponent =
            i32::from(exponent.parse::<i8>().ok()?) - i32::try_from(fraction.len()).ok()?;
        (is_grouped_well && digits.bytes().all(|it| it.is_ascii_digit()))
            .then_some(Spelling { digits, exponent })
    }
}

pub fn is_number(text: &str) -> bool {
    [DecimalMark::Point, DecimalMark::Comma]
        .iter()
        .any(|mark| mark.spelling(text).is_some())
}

/// `mark` settles a text such as `1.200`, which is a number with either.
pub fn read(text: &str, mark: Option<DecimalMark>) -> Result<u64, String> {
    let shown = quote(text);
    let unmarked = (!text.contains(['.', ','])).then_some(DecimalMark::Point);
    let mark = DecimalMark::shown_by(text).or(unmarked).or(mark);
    if mark.is_none() && is_number(text) {
        return Err(format!(
            "{shown} is ambiguous: its mark may group thousands or begin a fraction; add --decimal-mark point or --decimal-mark comma"
        ));
    }
    let Some(Spelling { digits, exponent }) = mark.and_then(|mark| mark.spelling(text)) else {
        return Err(format!("expected a whole number, 0 or more, found {shown}"));
    };
    let significant = digits.trim_matches('0');
    if significant.is_empty() {
        return Ok(0);
    }
    if exponent > 0 && significant.len() > EXACT_DIGITS {
        return Err(format!(
            "{shown} may have been rounded; give the column a format that shows every digit"
        ));
    }
    let zeros = digits.len() - digits.trim_end_matches('0').len();
    let power = u32::try_from(i64::from(exponent) + zeros as i64)
        .map_err(|_| format!("{shown} is not a whole number"))?;
    let count = || {
        10_u64
            .checked_pow(power)?
            .checked_mul(significant.parse().ok()?)
    };
    (count().filter(|it| *it <= MAX_COUNT)).ok_or_else(|| format!("{shown} is over {MAX_COUNT}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_gives_its_number() {
        for (count, spellings) in [
            (0, "0|0.00|0,000|0E+00|0.00E+00"),
            (12, "12|+12|012|12.|12.0|12,00|1.2E+01|1,20E+01|120E-1"),
            (
                1200,
                "1200|1 200|1\u{a0}200|1\u{202f}200,00|1'200.00|1_200|1,200.00|1.200,00|1200.000",
            ),
            (
                1_000_000,
                "1,000,000|1.000.000|10,00,000|1E+06|1.00E+06|1,000E+06|1e6",
            ),
            (1_234_567, "1.234567E+06"),
            (MAX_COUNT, "9007199254740991|9,007,199,254,740,991.00"),
        ] {
            for text in spellings.split('|') {
                assert_eq!(read(text, None), Ok(count), "{text}");
            }
        }
    }

    #[test]
    fn what_is_no_exact_count_names_its_cause() {
        for (cause, spellings) in [
            ("ambiguous", "1.000|1,000|250,500"),
            ("not a whole number", "1.5|1,50|1,200.50|0.500|1E-3|1,2345"),
            ("rounded", "1.23457E+11|1,23E+06"),
            (
                "is over",
                "9007199254740992|1E+19|1E+99|99999999999999999999999",
            ),
            (
                "expected",
                "|-|-5|(5)|$5|5%|1,2,3|1 2|1.2.2027|#N/A|E|1E|.|١٢",
            ),
        ] {
            for text in spellings.split('|') {
                assert!(read(text, None).unwrap_err().contains(cause), "{text}");
            }
        }
        assert_eq!(read("1.000", Some(DecimalMark::Point)), Ok(1));
        assert_eq!(read("1.000", Some(DecimalMark::Comma)), Ok(1000));
    }
}
