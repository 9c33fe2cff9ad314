//! Writes rules as a policy: an operation for each, and a limit of the same name.

use std::collections::{HashMap, HashSet};

use super::findings::ImportError;
use super::rules::{Limit, Rule, Rules};
use crate::policy::{
    Fault, MAX_NAME_BYTES, MAX_POLICY_BYTES, Pattern, Report, check_name, key_names, quote,
};

const HASH_DIGITS: usize = 12;
const PREAMBLE: &str = "\
# Imported from the configuration of envoyproxy/ratelimit. Descriptors match as they did there,
# and windows start on the clock as they did. One thing differs: a refused request no longer
# counts, in the limit that refused it or in any other.
#
# A charge that Envoy sends after the work, with `apply_on_stream_done`, counts even if it does
# not fit. The check before the work must have a `hits_addend` of 0.
#
# Counters are listed by their keys' values. Mark a key that holds a credential as secret:
#
#   [keys]
#   api_key = { secret = true }
";

/// The operations of the limits that have one name in one domain.
type Named<'a> = HashMap<(&'a str, &'a str), Vec<&'a str>>;

/// `warnings` has a report for each file.
pub(super) fn policy(rules: &Rules, warnings: &mut [Report]) -> Result<String, ImportError> {
    let names: Vec<String> = rules.list.iter().map(name_of).collect();
    let mut named = Named::new();
    for (rule, name) in rules.list.iter().zip(&names) {
        if let Some(limit) = &rule.limit {
            let operations = named.entry((&rule.domain, &limit.name)).or_default();
            operations.push(name);
        }
    }
    let mut text = PREAMBLE.to_owned();
    let mut last_domain = None;
    for (rule, name) in rules.list.iter().zip(&names) {
        if last_domain.replace(&rule.domain) != Some(&rule.domain) {
            text += &format!("\n# The domain {}\n", quote(&rule.domain));
        }
        let replaced = replaced(rule, &named, &mut warnings[rule.file]);
        let mut lines = vec![String::new()];
        lines.extend(operation_lines(rule, name, &replaced));
        if let Some(limit) = &rule.limit {
            lines.push(String::new());
            lines.extend(limit_lines(rule, limit, name));
        }
        text.extend(lines.iter().flat_map(|line| [line, "\n"]));
        if text.len() > MAX_POLICY_BYTES {
            return Err(ImportError::TooLarge);
        }
    }
    Ok(text)
}

fn operation_lines(rule: &Rule, name: &str, replaced: &[&str]) -> Vec<String> {
    let mut lines = Vec::new();
    match &rule.limit {
        None => lines.push("# It has no `rate_limit`, so it admits what it matches.".to_owned()),
        Some(limit) if limit.name.is_empty() => {}
        Some(limit) => lines.push(format!("# Its name there was {}.", quote(&limit.name))),
    }
    lines.push(format!("[operations.{}]", string(name)));
    if !rule.steps.is_empty() {
        lines.push(format!(
            "descriptors = [{{ domain = {}, entries = {} }}]",
            string(&rule.domain),
            list(rule.steps.iter().map(|step| step.pattern.to_string()))
        ));
    }
    let limits = rule.limit.iter().map(|_| name);
    lines.push(format!("limits = {}", list(limits)));
    if !replaced.is_empty() {
        lines.push(format!("replaces = {}", list(replaced)));
    }
    lines
}

fn limit_lines(rule: &Rule, limit: &Limit, name: &str) -> Vec<String> {
    let (allowance, window) = match limit.rate {
        Some((requests, window)) => (requests.to_string(), window),
        None => (string("unlimited"), "1s"),
    };
    let mut lines = vec![
        format!("[limits.{}]", string(name)),
        r#"kind = "rate""#.to_owned(),
        format!("limit = {allowance}"),
        format!("window = {}", string(window)),
        "align = true".to_owned(),
        r#"counts = "units""#.to_owned(),
    ];
    let patterns: Vec<Pattern> = rule.steps.iter().map(|it| it.pattern.clone()).collect();
    let keys = key_names(&patterns).into_iter().zip(&rule.steps);
    let per: Vec<String> = keys.filter(|it| it.1.is_open).map(|it| it.0).collect();
    if !per.is_empty() {
        lines.push(format!("per = {}", list(per)));
    }
    if limit.shadow {
        lines.push("shadow = true".to_owned());
    }
    lines
}

fn replaced<'a>(rule: &'a Rule, named: &Named<'a>, warnings: &mut Report) -> Vec<&'a str> {
    let mut seen = HashSet::new();
    let mut operations = Vec::new();
    let names = rule.limit.iter().flat_map(|limit| &limit.replaces);
    for name in names.filter(|name| seen.insert(&name.value)) {
        match named.get(&(&rule.domain, &name.value)) {
            Some(found) => operations.extend(found),
            None => {
                let message = format!(
                    "this item of `replaces` is dropped: no limit in the domain is named {}",
                    quote(&name.value)
                );
                warnings.add(name.span.clone(), Fault::new(message));
            }
        }
    }
    operations
}

/// Counters belong to a limit's name. So a name comes from the rule's own path alone, and a later
/// import of an edited file keeps what was counted. A path that a name cannot spell out gets a hash,
/// whether or not another rule reads the same today.
fn name_of(rule: &Rule) -> String {
    let steps = rule.steps.iter().map(|step| step.joined.as_str());
    let path: Vec<&str> = [rule.domain.as_str()].into_iter().chain(steps).collect();
    let plain = path.join(".");
    if check_name(&plain).is_ok() && !path.iter().any(|part| part.contains(['.', ':'])) {
        return plain;
    }
    let mut stem = path.iter().map(|it| word(it)).collect::<Vec<_>>().join(".");
    stem.truncate(MAX_NAME_BYTES - HASH_DIGITS - 1);
    let hash = blake3::hash(list(&path).as_bytes()).to_hex();
    format!("{stem}:{}", &hash[..HASH_DIGITS])
}

/// `path_/api/*` becomes `path_api_any`.
fn word(text: &str) -> String {
    let text = text.replace('*', "_any_");
    let pieces = text.split(|c: char| !c.is_ascii_alphanumeric());
    let pieces: Vec<&str> = pieces.filter(|piece| !piece.is_empty()).collect();
    match pieces.is_empty() {
        true => "_".to_owned(),
        false => pieces.join("_"),
    }
}

fn string(text: &str) -> String {
    toml::Value::from(text).to_string()
}

fn list(items: impl IntoIterator<Item: AsRef<str>>) -> String {
    let items: Vec<String> = items.into_iter().map(|it| string(it.as_ref())).collect();
    format!("[{}]", items.join(", "))
}
