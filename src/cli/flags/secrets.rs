//! The secrets that a node is given, on the command line or in files. No message quotes one.

use std::path::PathBuf;

use anyhow::{anyhow, ensure};

use crate::cli::failure::misuse;
use crate::cli::file;
use crate::node::Watched;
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
        Ok(self.read()?.values)
    }

    pub fn signer(&self) -> anyhow::Result<Signer> {
        signer(&self.all()?)
    }

    pub fn read(&self) -> anyhow::Result<Given> {
        Given::read(
            "webhook-secret-file",
            &self.webhook_secret,
            &self.webhook_secret_file,
        )
    }
}

impl Secrets {
    pub fn cluster(&self) -> anyhow::Result<Given> {
        let given = Given::read(
            "cluster-secret-file",
            &self.cluster_secret,
            &self.cluster_secret_file,
        )?;
        check_cluster(&given.values)?;
        Ok(given)
    }

    pub fn check_tokens(&self) -> anyhow::Result<Given> {
        Given::read(
            "check-token-file",
            &self.check_token,
            &self.check_token_file,
        )
    }

    pub fn admin_tokens(&self) -> anyhow::Result<Given> {
        Given::read(
            "admin-token-file",
            &self.admin_token,
            &self.admin_token_file,
        )
    }
}

pub fn signer(secrets: &[String]) -> anyhow::Result<Signer> {
    Signer::new(secrets).ok_or_else(|| {
        misuse(format!(
            "--webhook-secret must be whsec_ and then base64, which is how receivers read it; {HOW_TO_MAKE}"
        ))
    })
}

pub fn check_cluster(secrets: &[String]) -> anyhow::Result<()> {
    match secrets.len() <= MAX_CLUSTER_SECRETS {
        true => Ok(()),
        false => Err(misuse(format!(
            "a node takes at most {MAX_CLUSTER_SECRETS} cluster secrets"
        ))),
    }
}

/// The secrets of one kind: those of a flag, and then those in its file.
pub struct Given {
    pub values: Vec<String>,
    file_flag: &'static str,
    of_flag: Vec<String>,
    /// With its text.
    file: Option<(PathBuf, String)>,
}

impl Given {
    /// `given` is of the flag that has the same name without `-file`.
    pub fn read(
        file_flag: &'static str,
        given: &[String],
        path: &Option<PathBuf>,
    ) -> anyhow::Result<Given> {
        let (flag, mut of_flag) = (file_flag.trim_end_matches("-file"), Vec::new());
        for text in given {
            of_flag.extend(split(text).map_err(|why| misuse(format!("--{flag} {why}")))?);
        }
        let (mut values, mut file) = (of_flag.clone(), None);
        if let Some(path) = path {
            let text = file::read_text(path, MAX_FILE_BYTES)?;
            let name = file::name(path);
            values
                .extend(split(&text).map_err(|why| misuse(format!("--{file_flag} {name} {why}")))?);
            file = Some((path.clone(), text));
        }
        Ok(Given {
            values,
            file_flag,
            of_flag,
            file,
        })
    }

    /// Gives `apply` all the values whenever the file has new ones. They are never none.
    pub fn watch(
        self,
        mut apply: impl FnMut(&[String]) -> anyhow::Result<String> + Send + 'static,
    ) -> Option<Watched> {
        let (path, text) = self.file.filter(|(path, _)| !file::is_stdin(path))?;
        let name = file::name(&path);
        Watched::new(self.file_flag, vec![path], vec![text], move |texts| {
            ensure!(
                texts[0].len() <= MAX_FILE_BYTES,
                "{name} is over the limit of 64 KiB"
            );
            let of_file = split(&texts[0]).map_err(|why| anyhow!("{name} {why}"))?;
            apply(&[self.of_flag.clone(), of_file].concat())
        })
    }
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
