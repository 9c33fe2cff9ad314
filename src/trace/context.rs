//! W3C Trace Context, and which traces are kept.

use http::HeaderMap;

/// A longer `tracestate` may be cut, and this drops it.
const MAX_STATE_BYTES: usize = 512;

/// The caller's span.
#[derive(Debug, PartialEq)]
pub struct Parent {
    pub(super) trace: u128,
    pub(super) span: u64,
    pub(super) is_sampled: bool,
    pub(super) state: String,
}

impl Parent {
    /// A `traceparent` that is malformed or repeated is no parent, and no error either.
    pub fn of(headers: &HeaderMap) -> Option<Parent> {
        let mut all = headers.get_all("traceparent").iter();
        let text = all.next().filter(|_| all.next().is_none())?.to_str().ok()?;
        let mut fields = text.split('-');
        let mut hex = |digits: usize| {
            let field = fields.next().filter(|it| it.len() == digits)?;
            let is_hex = field
                .bytes()
                .all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'));
            u128::from_str_radix(field, 16).ok().filter(|_| is_hex)
        };
        let (version, trace, span, flags) = (hex(2)?, hex(32)?, hex(16)?, hex(2)?);
        // A later version may add fields.
        if version == 0xff || version == 0 && fields.next().is_some() || trace == 0 || span == 0 {
            return None;
        }
        let states = headers.get_all("tracestate").iter();
        let state = Vec::from_iter(states.filter_map(|it| it.to_str().ok())).join(",");
        Some(Parent {
            trace,
            span: span as u64,
            is_sampled: flags & 1 == 1,
            state: if state.len() <= MAX_STATE_BYTES {
                state
            } else {
                String::new()
            },
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Sampler {
    pub follows_parent: bool,
    /// The part of the other traces that is kept.
    pub ratio: f64,
}

impl Sampler {
    /// It goes by the id's last 7 bytes, which are the random ones, so all nodes keep the same traces.
    pub fn keeps(self, trace: u128, parent: Option<&Parent>) -> bool {
        const VALUES: u64 = 1 << 56;
        match parent {
            Some(parent) if self.follows_parent => parent.is_sampled,
            _ => trace as u64 % VALUES >= VALUES - (self.ratio * VALUES as f64) as u64,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

    fn parent(lines: &[String]) -> Option<Parent> {
        let header = |line: &String| ("traceparent".parse().unwrap(), line.parse().unwrap());
        Parent::of(&lines.iter().map(header).collect())
    }

    #[test]
    fn only_a_well_formed_traceparent_is_a_parent() {
        let good = format!("00-{TRACE}-00f067aa0ba902b7-01");
        let found = parent(std::slice::from_ref(&good)).unwrap();
        assert_eq!(format!("{:032x}", found.trace), TRACE);
        assert_eq!((found.span, found.is_sampled), (0xf067aa0ba902b7, true));
        assert!(
            !parent(&[good.replace("b7-01", "b7-02")])
                .unwrap()
                .is_sampled
        );
        assert!(parent(&[format!("cc{}-more", &good[2..])]).is_some());
        assert_eq!(parent(&[good.clone(), good.clone()]), None);
        for bad in [
            format!("{good}-more"),
            format!("ff{}", &good[2..]),
            good.to_uppercase(),
            good.replace(TRACE, &"0".repeat(32)),
            good.replace("00f067aa0ba902b7", "0000000000000000"),
            good.replace("00f0", "+0f0"),
            good[..54].to_owned(),
            String::new(),
        ] {
            assert_eq!(parent(std::slice::from_ref(&bad)), None, "{bad}");
        }
    }

    #[test]
    fn a_ratio_keeps_its_part_of_the_ids() {
        for (ratio, kept) in [(0.0, 0), (0.25, 64), (1.0, 256)] {
            let sampler = Sampler {
                follows_parent: true,
                ratio,
            };
            let ids = (0..256_u128).map(|it| it << 48);
            assert_eq!(ids.filter(|id| sampler.keeps(*id, None)).count(), kept);
        }
    }
}
