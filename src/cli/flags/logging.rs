//! A node's log, on stderr.

use std::io;

use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

use crate::cli::output::stderr_has_color;

#[derive(clap::Args)]
pub struct Logging {
    /// What to log to stderr: a level, or a list of TARGET=LEVEL. `decision=debug` logs every request
    #[arg(long, value_name = "FILTER", default_value = "info", value_parser = log_filter)]
    log: String,
    /// Lines for people, or a JSON object on each line
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Logging {
    pub fn start(&self) {
        // The libraries speak only when they are named: they log every retry as an error.
        let filter = EnvFilter::new(format!("openraft=off,sled=off,{}", self.log));
        let builder = tracing_subscriber::fmt()
            .with_env_filter(filter)
            .with_writer(io::stderr)
            // It would report a closed stderr on stderr, which panics.
            .log_internal_errors(false);
        match self.log_format {
            Format::Text => builder.with_ansi(stderr_has_color()).init(),
            Format::Json => builder.json().flatten_event(true).init(),
        }
    }
}

pub fn log_filter(text: &str) -> Result<String, String> {
    EnvFilter::try_new(text).map_err(|error| error.to_string())?;
    // Any other word would be taken for a target, and silence everything else.
    let mut bare_words = text.split(',').filter(|part| !part.contains('='));
    if bare_words.any(|word| word.trim().parse::<LevelFilter>().is_err()) {
        return Err("a level is off, error, warn, info, debug or trace".to_owned());
    }
    Ok(text.to_owned())
}
