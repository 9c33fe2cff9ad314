//! From a text to a [`Policy`].

use toml::de::DeTable;

use super::lint::header_room::check_header_room;
use super::lint::warnings::find_warnings;
use super::parse::read_sections;
use super::parse::syntax::read_toml;
use super::problem::{Fault, Problems, Report, Severity};
use super::{Policy, Source};

pub const MAX_POLICY_BYTES: usize = 4 << 20;

impl Policy {
    /// Reads a policy, or finds all that is wrong with it.
    pub fn parse(text: &str) -> Result<Policy, Problems> {
        let mut report = Report::new();
        if text.len() > MAX_POLICY_BYTES {
            let message = format!("the policy has {} bytes, and the most is 4 MiB", text.len());
            report.add(0..0, Fault::new(message));
        } else if let Some(document) = read_toml(&mut report, text) {
            let (mut policy, declarations) = read_sections(&mut report, &document);
            if report.is_empty() {
                check_header_room(&mut report, &policy, &declarations.limits);
            }
            if report.is_empty() {
                policy.text = source(text, &document);
                policy.warnings =
                    find_warnings(&policy, &declarations).finish(text, Severity::Warning);
                return Ok(policy);
            }
        }
        Err(report.finish(text, Severity::Error))
    }

    /// Reads a text that the cluster has accepted. It checks nothing, so a check that a later build
    /// adds can stop neither a node's apply nor the loading of its checkpoint.
    pub fn compile(text: &str) -> Policy {
        let (document, _) = DeTable::parse_recoverable(text);
        let (mut policy, _) = read_sections(&mut Report::ignored(), document.get_ref());
        policy.text = source(text, document.get_ref());
        policy
    }
}

fn source(text: &str, document: &DeTable) -> Source {
    let url = (document.get("notify")).and_then(|it| it.get_ref().get("url"));
    Source::new(text, url.map(|it| it.span()))
}
