//! Checks the files' trees of descriptors, and flattens them to one rule for each path that ends
//! in a `rate_limit` or in a leaf.

use std::collections::{HashMap, HashSet};

use super::config::{Config, Descriptor, Placed, RateLimit};
use super::findings::{Findings, ImportError, YamlFile};
use crate::policy::{Fault, MAX_ENTRIES, MAX_POLICY_BYTES, Pattern, Span, quote};

/// Each unit and its window, which has a fixed length whatever the calendar says.
const UNITS: [(&str, &str); 7] = [
    ("second", "1s"),
    ("minute", "1min"),
    ("hour", "1h"),
    ("day", "24h"),
    ("week", "7d"),
    ("month", "30d"),
    ("year", "365d"),
];
/// Less than any rule takes in a policy besides its domain and its entries.
const LEAST_RULE_BYTES: usize = 64;

#[derive(Default)]
pub(super) struct Rules {
    /// In the order of the files, which is the order in which wildcards are tried.
    pub list: Vec<Rule>,
    domains: HashMap<String, Domain>,
    /// Aliases and long paths multiply, so the size is checked as the rules are made.
    least_policy_bytes: usize,
}

struct Domain {
    first_file: usize,
    /// Its first level, each key joined to its value.
    taken: HashSet<String>,
}

pub(super) struct Rule {
    pub file: usize,
    pub domain: String,
    /// Empty for a configuration with no descriptors.
    pub steps: Vec<Step>,
    pub limit: Option<Limit>,
}

#[derive(Clone)]
pub(super) struct Step {
    pub pattern: Pattern,
    /// The key joined to the value, which no other descriptor at its level has.
    pub joined: String,
    /// Whether each value that matches has a counter of its own.
    pub is_open: bool,
}

pub(super) struct Limit {
    /// The requests and their window, unless it is unlimited.
    pub rate: Option<(u32, &'static str)>,
    pub shadow: bool,
    pub name: String,
    pub replaces: Vec<Placed<String>>,
}

/// The way through one configuration's tree.
struct Walk<'a> {
    rules: &'a mut Rules,
    findings: &'a mut Findings,
    file: usize,
    domain: &'a str,
    steps: Vec<Step>,
}

impl Rules {
    pub fn add(
        &mut self,
        findings: &mut Findings,
        files: &[YamlFile],
        file: usize,
        config: Config,
        merges_domains: bool,
    ) -> Result<(), ImportError> {
        let Placed { value: name, span } = config.domain;
        let fault = match self.domains.get(&name) {
            _ if name.is_empty() => Some(
                Fault::new("the configuration has no `domain`")
                    .fix("add one, as in `domain: edge`"),
            ),
            Some(domain) if !merges_domains => {
                let place = match domain.first_file {
                    first if first == file => "this file twice".to_owned(),
                    first => format!("{} too", quote(&files[first].name)),
                };
                let fault = Fault::new(format!("the domain {} is in {place}", quote(&name)));
                Some(fault.fix("if ratelimit runs with MERGE_DOMAIN_CONFIG, add --merge-domains"))
            }
            _ => None,
        };
        if let Some(fault) = fault {
            findings.errors.add(span, fault);
            return Ok(());
        }
        let known = self.domains.remove(&name);
        let is_new = known.is_none();
        let mut domain = known.unwrap_or(Domain {
            first_file: file,
            taken: HashSet::new(),
        });
        let mut walk = Walk {
            rules: self,
            findings,
            file,
            domain: &name,
            steps: Vec::new(),
        };
        if is_new && config.descriptors.is_empty() {
            let message = "the configuration has no `descriptors`, so it limits nothing";
            walk.warn(span, Fault::new(message));
            walk.push_rule(None)?;
        }
        walk.level(config.descriptors, &mut domain.taken)?;
        self.domains.insert(name, domain);
        Ok(())
    }
}

impl Walk<'_> {
    fn level(
        &mut self,
        descriptors: Vec<Descriptor>,
        taken: &mut HashSet<String>,
    ) -> Result<(), ImportError> {
        for descriptor in descriptors {
            let Some(step) = self.step(&descriptor, taken) else {
                continue;
            };
            self.steps.push(step);
            let shadow = descriptor.shadow_mode;
            if shadow.value && descriptor.rate_limit.is_none() {
                let message = "`shadow_mode` is dropped: nested descriptors do not inherit it";
                let fault = Fault::new(message).fix("put it beside a `rate_limit`");
                self.warn(shadow.span, fault);
            }
            let limit = (descriptor.rate_limit).map(|limit| self.limit(limit, shadow.value));
            // A leaf with no limit still keeps its entries from a wildcard or a bare key.
            if limit.is_some() || descriptor.descriptors.is_empty() {
                self.push_rule(limit)?;
            }
            self.level(descriptor.descriptors, &mut HashSet::new())?;
            self.steps.pop();
        }
        Ok(())
    }

    fn step(&mut self, descriptor: &Descriptor, taken: &mut HashSet<String>) -> Option<Step> {
        let Placed { value: key, span } = &descriptor.key;
        let pattern = Pattern::from_envoy(key, &descriptor.value);
        let joined = pattern.parts().join("*");
        let shares = &descriptor.share_threshold;
        let (span, fault) = if key.is_empty() {
            (span, Fault::new("this descriptor has no `key`"))
        } else if self.steps.len() == MAX_ENTRIES {
            let message = format!("descriptors are nested more than {MAX_ENTRIES} deep");
            (span, Fault::new(message))
        } else if !taken.insert(joined.clone()) {
            let message = format!("duplicate descriptor {}", quote(&joined));
            let fix = "at one level, keys joined to their values by `_` must differ";
            (span, Fault::new(message).fix(fix))
        } else if shares.value && !joined.contains('*') {
            let fault = Fault::new("`share_threshold` needs a `value` with a `*`");
            (&shares.span, fault)
        } else if descriptor.quota_mode.value {
            let message = "`quota_mode` is not supported: a request must fit all of its limits";
            let fault = Fault::new(message).fix("remove it");
            (&descriptor.quota_mode.span, fault)
        } else {
            return Some(Step {
                is_open: !shares.value && (pattern.is_bare() || joined.contains('*')),
                pattern,
                joined,
            });
        };
        self.findings.errors.add(span.clone(), fault);
        None
    }

    fn limit(&mut self, limit: RateLimit, shadow: bool) -> Limit {
        for Placed { value: name, span } in &limit.replaces {
            let message = match name.as_str() {
                "" => "this item of `replaces` has no `name`",
                name if name == limit.name => "a limit cannot replace itself",
                _ => continue,
            };
            self.findings.errors.add(span.clone(), Fault::new(message));
        }
        Limit {
            rate: self.rate(&limit),
            shadow,
            name: limit.name,
            replaces: limit.replaces,
        }
    }

    fn rate(&mut self, limit: &RateLimit) -> Option<(u32, &'static str)> {
        let Placed { value: unit, span } = &limit.unit;
        let known = UNITS.iter().find(|it| it.0.eq_ignore_ascii_case(unit));
        let (span, fault) = match (known, limit.unlimited) {
            (None, true) => return None,
            (Some((_, window)), false) => {
                if limit.requests_per_unit.is_none() {
                    let message = "with no `requests_per_unit`, this limit refuses every request";
                    self.warn(limit.span.clone(), Fault::new(message));
                }
                return Some((limit.requests_per_unit.unwrap_or(0), window));
            }
            (Some(_), true) => {
                let fault = Fault::new("an `unlimited` limit cannot have a `unit`");
                (span, fault.fix("remove one"))
            }
            (None, false) if unit.is_empty() => {
                let fault = Fault::new("this `rate_limit` has no `unit`");
                (&limit.span, fault.fix("add one, or `unlimited: true`"))
            }
            (None, false) => {
                let fault = Fault::new(format!("unknown unit {}", quote(unit)));
                (span, fault.expecting(unit, &UNITS.map(|(unit, _)| unit)))
            }
        };
        self.findings.errors.add(span.clone(), fault);
        None
    }

    fn push_rule(&mut self, limit: Option<Limit>) -> Result<(), ImportError> {
        let entry_bytes: usize = self.steps.iter().map(|step| step.joined.len()).sum();
        self.rules.least_policy_bytes += LEAST_RULE_BYTES + self.domain.len() + entry_bytes;
        if self.rules.least_policy_bytes > MAX_POLICY_BYTES {
            return Err(ImportError::TooLarge);
        }
        self.rules.list.push(Rule {
            file: self.file,
            domain: self.domain.to_owned(),
            steps: self.steps.clone(),
            limit,
        });
        Ok(())
    }

    fn warn(&mut self, span: Span, fault: Fault) {
        self.findings.warnings.add(span, fault);
    }
}
