//! The flags that every client command takes.

use std::path::PathBuf;

use super::secrets;
use crate::cli::failure::misuse;
use crate::cli::output::print_line;
use crate::client::{Answer, Transport};
use crate::tls;

pub const DEFAULT_URL: &str = "http://127.0.0.1:7400";

#[derive(clap::Args)]
#[command(next_help_heading = "Transport options")]
pub struct Connection {
    /// A node's address. Repeat it, or use commas, to fall back on other nodes
    #[arg(long, global = true, value_delimiter = ',', default_value = &DEFAULT_URL["http://".len()..])]
    url: Vec<String>,
    /// A token to send as `Authorization: Bearer`
    #[arg(long, global = true, allow_hyphen_values = true)]
    token: Option<String>,
    /// A file that holds the token, if --token is not given
    #[arg(long, global = true, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The authority that signed the nodes' certificates. With it, a bare address means https
    #[arg(long, global = true, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// A folder that has that file as ca.crt, like the one that a node takes
    #[arg(long, global = true, value_name = "DIR")]
    certs: Option<PathBuf>,
    /// An HTTP proxy to reach the nodes through. HTTP_PROXY and its kin are ignored
    #[arg(long, global = true, value_name = "URL")]
    proxy: Option<String>,
    /// Print JSON, for errors too
    #[arg(long, global = true)]
    pub json: bool,
}

impl Connection {
    pub fn client(&self) -> anyhow::Result<Transport> {
        let token = match &self.token {
            // A node's own file has several while they are rotated, and any of them will do.
            None => secrets::Given::read("token-file", &[], &self.token_file)?
                .values
                .first()
                .cloned(),
            token => token.clone(),
        };
        let token = token
            .as_deref()
            .map(|token| token.trim_start_matches('\u{feff}').trim());
        let urls = self.url.iter().map(|url| url.trim());
        let urls: Vec<&str> = urls.filter(|url| !url.is_empty()).collect();
        let mut authorities = Vec::new();
        let in_folder = self.certs.as_ref().map(|it| it.join(tls::AUTHORITY));
        if let Some(path) = self.ca.as_ref().or(in_folder.as_ref()) {
            for der in tls::certificates(path)? {
                authorities.push(reqwest::Certificate::from_der(&der)?);
            }
        }
        Transport::new(&urls, token, &authorities, self.proxy.as_deref())
            .map_err(|error| misuse(error.to_string()))
    }

    /// Prints the node's own JSON or, for people, what `describe` makes of it.
    pub fn show<T>(
        &self,
        answer: &Answer<T>,
        describe: impl FnOnce(&T) -> String,
    ) -> anyhow::Result<()> {
        if self.json {
            print_line(answer.json.trim_end())
        } else {
            print_line(&describe(&answer.value))
        }
    }
}
