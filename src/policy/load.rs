//! From a text to a [`Policy`].

use toml::de::DeTable;

use super::Policy;
use super::lint::header_room::check_header_room;
use super::lint::warnings::find_warnings;
use super::parse::read_sections;
use super::parse::syntax::read_toml;
use super::problem::{Fault, Problems, Report, Severity};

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
                policy.text = text.to_owned();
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
        policy.text = text.to_owned();
        policy
    }

    /// An accepted text without the address of its webhooks, which often holds a password or a token.
    /// What takes its place is no address, so the result cannot be applied by mistake.
    pub fn hide_secrets(mut text: String) -> String {
        let url = {
            let (document, _) = DeTable::parse_recoverable(&text);
            let notify = document.get_ref().get("notify");
            notify.and_then(|it| Some(it.get_ref().get("url")?.span()))
        };
        if let Some(url) = url {
            text.replace_range(url, r#""(shown only to an admin)""#);
        }
        text
    }
}
