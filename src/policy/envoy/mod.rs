//! From envoyproxy/ratelimit's YAML to the text of a policy that matches and counts alike.
//!
//! That service sets the rules: what it rejects is rejected, and what it ignores gets a warning.

mod config;
mod find;
mod rules;
mod write;
mod yaml;

use super::problem::{Report, Severity};
use super::{Policy, Problems};
use rules::Rules;

/// For each file.
pub const MAX_YAML_BYTES: usize = 4 << 20;

#[derive(Debug)]
pub struct YamlFile {
    pub name: String,
    pub text: String,
}

#[derive(Debug)]
pub struct Imported {
    pub policy: Policy,
    /// For each of the files in turn.
    pub warnings: Vec<Problems>,
}

#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    /// `file` is the position of the first file that has errors.
    #[error("{problems}")]
    Rejected { file: usize, problems: Problems },
    #[error("the policy would be over its limit of 4 MiB; cover similar values with a bare key")]
    TooLarge,
    #[error("the imported policy does not load: {0}")]
    Unloadable(Problems),
}

/// What was found in one file.
struct Findings {
    errors: Report,
    warnings: Report,
}

/// With `merges_domains`, several configurations may add to one domain.
pub fn import_envoy(files: &[YamlFile], merges_domains: bool) -> Result<Imported, ImportError> {
    let mut rules = Rules::new(merges_domains);
    let mut warnings = Vec::new();
    for (position, file) in files.iter().enumerate() {
        let mut findings = Findings {
            errors: Report::new(),
            warnings: Report::new(),
        };
        for document in find::configs(&mut findings, &file.text) {
            let config = config::read(&mut findings, &document);
            if findings.errors.is_empty() {
                rules.add(&mut findings, files, position, config)?;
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
