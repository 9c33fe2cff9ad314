//! From envoyproxy/ratelimit's YAML to the text of a policy that matches and counts alike.
//!
//! That service sets the rules: what it rejects is rejected, and what it ignores gets a warning.
//! `yaml` reads a file's documents, `find` the configurations in them and `config` their fields.
//! `rules` flattens those, and `write` makes a policy of the rules. Only `command` does I/O.

pub(super) mod command;
mod config;
mod find;
mod findings;
mod rules;
#[cfg(test)]
mod tests;
mod write;
mod yaml;

use self::findings::Findings;
pub use self::findings::{ImportError, YamlFile};
use self::rules::Rules;
use crate::policy::{Policy, Problems, Report, Severity};

#[derive(Debug)]
pub struct Imported {
    pub policy: Policy,
    /// For each of the files in turn.
    pub warnings: Vec<Problems>,
}

/// With `merges_domains`, several configurations may add to one domain.
pub fn import_envoy(files: &[YamlFile], merges_domains: bool) -> Result<Imported, ImportError> {
    let mut rules = Rules::default();
    let mut warnings = Vec::new();
    for (position, file) in files.iter().enumerate() {
        let mut findings = Findings {
            errors: Report::new(),
            warnings: Report::new(),
        };
        for document in find::configs(&mut findings, &file.text) {
            let config = config::read(&mut findings, &document);
            if findings.errors.is_empty() {
                rules.add(&mut findings, files, position, config, merges_domains)?;
            }
        }
        if !findings.errors.is_empty() {
            return Err(ImportError::Rejected {
                file: position,
                problems: finish(findings.errors, file, Severity::Error),
            });
        }
        warnings.push(findings.warnings);
    }
    let text = write::policy(&rules, &mut warnings)?;
    let warnings = warnings.into_iter().zip(files);
    Ok(Imported {
        policy: Policy::parse(&text).map_err(ImportError::Unloadable)?,
        warnings: warnings
            .map(|(report, file)| finish(report, file, Severity::Warning))
            .collect(),
    })
}

/// An anchor's faults are found once for each alias, and told once.
fn finish(report: Report, file: &YamlFile, severity: Severity) -> Problems {
    let mut problems = report.finish(&file.text, severity);
    problems.0.dedup();
    problems
}
