//! A file to import, and what can be wrong with it.

use crate::policy::{Problems, Report};

#[derive(Debug)]
pub struct YamlFile {
    pub name: String,
    pub text: String,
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
pub(super) struct Findings {
    pub errors: Report,
    pub warnings: Report,
}
