//! The secrets that a node is given, on the command line or in files. No message quotes one.

use std::path::PathBuf;

use crate::api::Tokens;
use crate::cli::failure::misuse;
use crate::cli::file;
use crate::webhook::{HOW_TO_MAKE, Signer};

const MAX_FILE_BYTES: usize = 64 << 10;
/// A node sends a proof for each.
const MAX_CLUSTER_SECRETS: usize = 8;

#[derive(clap::Args)]
#[command(next_help_heading = "Secrets (give several, repeated or with commas, to rotate them)")]
pub struct Secrets {
    /// A token for applications and gateways: it decides, settles and reads usage
    #[arg(long, value_name = "TOKEN", allow_hyphen_values = true)]
    check_token: Vec<String>,
    /// A file of check tokens, one a line
    #[arg(long, value_name = "FILE")]
    check_token_file: Option<PathBuf>,
    /// A token that may do anything
    #[arg(long, value_name = "TOKEN", allow_hyphen_values = true)]
    admin_token: Vec<String>,
    /// A file of admin tokens, one a line
    #[arg(long, value_name = "FILE")]
    admin_token_file: Option<PathBuf>,
    /// A secret that all nodes share, and prove to each other without sending it
    #[arg(long, value_name = "SECRET", allow_hyphen_values = true)]
    cluster_secret: Vec<String>,
    /// A file of cluster secrets, one a line
    #[arg(long, value_name = "FILE")]
    cluster_secret_file: Option<PathBuf>,
    #[command(flatten)]
    pub webhook: WebhookSecrets,
}

#[derive(clap::Args)]
pub struct WebhookSecrets {
    /// Signs the webhooks of [notify]: whsec_ and then base64
    #[arg(long, value_name = "SECRET", allow_hyphen_values = true)]
    webhook_secret: Vec<String>,
    /// A file of webhook secrets, one a line
    #[arg(long, value_name = "FILE")]
    webhook_secret_file: Option<PathBuf>,
}

impl WebhookSecrets {
    pub fn all(&self) -> anyhow::Result<Vec<String>> {
        gather(
            "webhook-secret",
            &self.webhook_secret,
            &self.webhook_secret_file,
        )
    }

    pub fn signer(&self) -> anyhow::Result<Signer> {
        Signer::new(&self.all()?).ok_or_else(|| {
            misuse(format!(
                "--webhook-secret must be whsec_ and then base64, which is how receivers read it; {HOW_TO_MAKE}"
            ))
        })
    }
}

impl Secrets {
    pub fn cluster(&self) -> anyhow::Result<Vec<String>> {
        let secrets = gather(
            "cluster-secret",
            &self.cluster_secret,
            &self.cluster_secret_file,
        )?;
        match secrets.len() <= MAX_CLUSTER_SECRETS {
            true => Ok(secrets),
            false => Err(misuse(format!(
                "a node takes at most {MAX_CLUSTER_SECRETS} cluster secrets"
            ))),
        }
    }

    pub fn tokens(&self) -> anyhow::Result<Tokens> {
        let check = gather("check-token", &self.check_token, &self.check_token_file)?;
        let admin = gather("admin-token", &self.admin_token, &self.admin_token_file)?;
        Ok(Tokens::new(&check, &admin))
    }
}

pub fn gather(flag: &str, given: &[String], path: &Option<PathBuf>) -> anyhow::Result<Vec<String>> {
    let mut secrets = Vec::new();
    for text in given {
        secrets.extend(split(text).map_err(|why| misuse(format!("--{flag} {why}")))?);
    }
    if let Some(path) = path {
        let text = file::read_text(path, MAX_FILE_BYTES)?;
        let name = file::name(path);
        secrets.extend(split(&text).map_err(|why| misuse(format!("--{flag}-file {name} {why}")))?);
    }
    Ok(secrets)
}

fn split(text: &str) -> Result<Vec<String>, &'static str> {
    let parts = text.trim_start_matches('\u{feff}').split([',', '\r', '\n']);
    let secrets: Vec<_> = parts
        .map(str::trim)
        .filter(|part| !part.is_empty())
        .collect();
    if secrets.is_empty() {
        // Taken for no secret, a variable that failed to expand would leave the node open.
        return Err("is empty; `openssl rand -hex 32` makes a good value");
    }
    if !secrets.concat().bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err("must be printable ASCII with no space; part several with commas or lines");
    }
    Ok(secrets.into_iter().map(str::to_owned).collect())
}
