//! `quorate policy import-envoy`: envoyproxy/ratelimit's YAML in, a policy out.

use std::path::PathBuf;

use serde_json::json;

use super::{ImportError, Imported, YamlFile, import_envoy};
use crate::cli::failure::InvalidFile;
use crate::cli::file;
use crate::cli::output::{counted, note, note_problems, print, print_line};
use crate::wire::Code;

/// For each file.
const MAX_YAML_BYTES: usize = 4 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// ratelimit's YAML files, or ConfigMaps or Helm values that hold them; `-` reads stdin
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Let several configurations add to one domain, as MERGE_DOMAIN_CONFIG does
    #[arg(long)]
    merge_domains: bool,
}

pub fn run(args: &Args, as_json: bool) -> anyhow::Result<()> {
    let mut files = Vec::new();
    for path in &args.files {
        files.push(YamlFile {
            name: file::name(path),
            // Files that were joined have a byte-order mark at the start of any line.
            text: file::read_text(path, MAX_YAML_BYTES)?.replace("\n\u{feff}", "\n"),
        });
    }
    let Imported { policy, warnings } = match import_envoy(&files, args.merge_domains) {
        Err(ImportError::Rejected { file, problems }) => {
            let YamlFile { name, text } = files.swap_remove(file);
            let invalid = InvalidFile {
                code: Code::InvalidPolicy.name(),
                name,
                verdict: "cannot be imported",
                text,
                problems,
            };
            return Err(invalid.into());
        }
        imported => imported?,
    };
    let warnings = (files.iter().zip(&warnings)).filter(|(_, problems)| !problems.0.is_empty());
    if as_json {
        let warnings: Vec<_> = warnings
            .map(|(file, problems)| json!({"file": file.name, "problems": problems.to_wire()}))
            .collect();
        return print_line(&json!({"policy": *policy.text, "warnings": warnings}).to_string());
    }
    for (file, problems) in warnings {
        note_problems(&file.name, &file.text, problems);
    }
    print(&policy.text)?;
    note(&format!(
        "Imported {} and {}. Unlike in ratelimit, a refused request does not count.",
        counted(policy.limits.len(), "limit"),
        counted(policy.operations.len(), "operation"),
    ));
    if !policy.warnings.0.is_empty() {
        let warnings = counted(policy.warnings.0.len(), "warning");
        note(&format!("`quorate policy validate` has {warnings} on it."));
    }
    Ok(())
}
