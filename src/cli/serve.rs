//! `quorate serve`: from flags to a running node.
//!
//! All that can be wrong with the flags or the policy is found before the data directory is touched.

use std::ffi::OsString;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{bail, ensure};
use clap::{Arg, ArgMatches, value_parser};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

use super::output::stderr_has_color;
use super::secrets::Secrets;
use super::{file, misuse, values, variable_name};
use crate::client::is_loopback_host;
use crate::consensus::Settings;
use crate::node;

const DEFAULT_PEER_PORT: u16 = 7500;
const MAX_NAME_BYTES: usize = 64;

/// Flags for what this version cannot do. To ignore one would leave a node open that its operator
/// takes for guarded.
const UNSUPPORTED: [&str; 6] = [
    "join",
    "certs",
    "cluster-secret",
    "cluster-secret-file",
    "webhook-secret",
    "webhook-secret-file",
];

#[derive(clap::Args)]
pub struct Args {
    /// Where this node keeps its data
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// The policy that a new cluster starts with. Change it later with `policy apply`
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// This node's name in --peers [default: the one it had, or the one at --peer-listen]
    #[arg(long, value_name = "NAME", value_parser = node_name)]
    node: Option<String>,
    /// The address of the HTTP API
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7400", value_parser = values::listen_address)]
    listen: SocketAddr,
    /// An address for Envoy's gRPC: its rate limit service, ext_authz and health checks
    #[arg(long, value_name = "ADDR", value_parser = values::listen_address)]
    envoy_listen: Option<SocketAddr>,
    /// The address that the other nodes connect to [default: 127.0.0.1:7500]
    #[arg(long, value_name = "ADDR", value_parser = values::listen_address)]
    peer_listen: Option<SocketAddr>,
    /// Every node, this one included, the same on all of them. Without it, a cluster of one
    #[arg(long, value_name = "NAME=HOST:PORT,...", value_delimiter = ',', value_parser = peer)]
    peers: Vec<(String, String)>,
    /// Listen off loopback with no token or secret, although whoever can connect can then do anything
    #[arg(long)]
    insecure: bool,
    /// Write a checkpoint after this many log entries
    #[arg(long, value_name = "N", default_value_t = Settings::CHECKPOINT_ENTRIES, value_parser = value_parser!(u64).range(1..))]
    checkpoint_entries: u64,
    /// Write a checkpoint after this much log, such as 16MiB
    #[arg(long, value_name = "SIZE", default_value_t = Settings::CHECKPOINT_BYTES, value_parser = positive_size_bytes)]
    checkpoint_bytes: u64,
    /// What to log to stderr: a level, or a list of TARGET=LEVEL
    #[arg(long, value_name = "FILTER", default_value = "info,openraft=off,sled=off", value_parser = log_filter)]
    log: String,
    #[command(flatten)]
    secrets: Secrets,
    #[command(flatten)]
    unsupported: Unsupported,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    if let Unsupported(Some(flag)) = args.unsupported {
        let variable = variable_name(flag);
        bail!("--{flag} ({variable}) is not supported in this version; start without it");
    }
    args.check_peers()?;
    let default_peer_listen = (Ipv4Addr::LOCALHOST, DEFAULT_PEER_PORT).into();
    let peer_listen = args.peer_listen.unwrap_or(default_peer_listen);
    let tokens = args.secrets.tokens()?;
    if tokens.is_empty() {
        let remedy = "set --check-token and --admin-token, or add";
        args.check_exposure("--listen", args.listen, remedy)?;
        if let Some(address) = args.envoy_listen {
            args.check_exposure("--envoy-listen", address, remedy)?;
        }
    }
    if !args.peers.is_empty() {
        args.check_exposure(
            "--peer-listen",
            peer_listen,
            "peers have no authentication in this version; add",
        )?;
    }
    let policy = match &args.policy {
        Some(path) => Some((path.clone(), file::read_policy(path)?)),
        None => None,
    };

    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::new(&args.log))
        .with_writer(io::stderr)
        .with_ansi(stderr_has_color())
        // It would report a closed stderr on stderr, which panics.
        .log_internal_errors(false)
        .init();
    args.warn_of_unreachable_default();
    for warning in policy.iter().flat_map(|(_, policy)| &policy.warnings.0) {
        tracing::warn!(target: "policy", "{warning}");
    }

    let settings = node::Settings {
        listen: args.listen,
        envoy_listen: args.envoy_listen,
        tokens,
        policy,
        consensus: Settings {
            data_dir: args.data_dir.clone(),
            node: args.node.clone(),
            peer_listen,
            peers: args.peers.clone(),
            checkpoint_entries: args.checkpoint_entries,
            checkpoint_bytes: args.checkpoint_bytes,
        },
    };
    let runtime = tokio::runtime::Runtime::new()?;
    let stopped = runtime.block_on(node::run(settings));
    // Dropping the runtime would wait for a name lookup or a checkpoint, which nobody needs now.
    runtime.shutdown_background();
    stopped.map(|()| ExitCode::SUCCESS)
}

impl Args {
    fn check_peers(&self) -> anyhow::Result<()> {
        for (index, (name, address)) in self.peers.iter().enumerate() {
            for (other_name, other_address) in &self.peers[..index] {
                if name == other_name {
                    return Err(misuse(format!("--peers names `{name}` twice")));
                }
                if address.eq_ignore_ascii_case(other_address) {
                    return Err(misuse(format!(
                        "--peers gives {address} to both `{other_name}` and `{name}`"
                    )));
                }
            }
        }
        if let Some(name) = &self.node
            && !self.peers.is_empty()
            && self.own_address().is_none()
        {
            return Err(misuse(format!(
                "--node `{name}` is not in --peers; list every node there, this one too"
            )));
        }
        Ok(())
    }

    fn own_address(&self) -> Option<&str> {
        let own_name = self.node.as_ref()?;
        let own = self.peers.iter().find(|(name, _)| name == own_name);
        own.map(|(_, address)| &**address)
    }

    fn check_exposure(&self, flag: &str, address: SocketAddr, remedy: &str) -> anyhow::Result<()> {
        ensure!(
            self.insecure || address.ip().to_canonical().is_loopback(),
            "{flag} {address} is off loopback and unprotected, so whoever can connect could change \
             any limit; {remedy} --insecure if only trusted machines can reach it"
        );
        Ok(())
    }

    /// Only a warning, since a tunnel may lead from the one address to the other.
    fn warn_of_unreachable_default(&self) {
        if self.peer_listen.is_none()
            && let Some((host, port)) = self.own_address().and_then(host_and_port)
            && !(is_loopback_host(host) && port == DEFAULT_PEER_PORT)
        {
            tracing::warn!(
                "the other nodes look for this one at {host}:{port}, but it listens for them on \
                 127.0.0.1:{DEFAULT_PEER_PORT}; set --peer-listen"
            );
        }
    }
}

fn is_name(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    !text.is_empty() && text.chars().all(is_allowed)
}

fn node_name(text: &str) -> Result<String, String> {
    if is_name(text) && text.len() <= MAX_NAME_BYTES {
        return Ok(text.to_owned());
    }
    Err(format!(
        "a node's name has 1 to {MAX_NAME_BYTES} ASCII letters, digits, `-`, `_` and `.`"
    ))
}

fn peer(text: &str) -> Result<(String, String), String> {
    let form = || "write each node as NAME=HOST:PORT, such as n1=10.0.0.1:7500".to_owned();
    let (name, address) = text.split_once('=').ok_or_else(form)?;
    let (host, port) = host_and_port(address.trim()).ok_or_else(form)?;
    Ok((node_name(name.trim())?, format!("{host}:{port}")))
}

fn host_and_port(address: &str) -> Option<(&str, u16)> {
    let (host, port) = address.rsplit_once(':')?;
    let in_brackets = host.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
    let is_host = in_brackets.map_or(is_name(host), |it| it.parse::<Ipv6Addr>().is_ok());
    let port = port.parse().ok().filter(|port| *port != 0)?;
    is_host.then_some((host, port))
}

fn positive_size_bytes(text: &str) -> Result<u64, String> {
    match values::size_bytes(text)? {
        0 => Err("it must be more than 0".to_owned()),
        size_bytes => Ok(size_bytes),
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

/// The first of [`UNSUPPORTED`] that was given. Its value is never read.
struct Unsupported(Option<&'static str>);

impl clap::Args for Unsupported {
    fn augment_args(command: clap::Command) -> clap::Command {
        command.args(UNSUPPORTED.map(|flag| {
            Arg::new(flag)
                .long(flag)
                .hide(true)
                .allow_hyphen_values(true)
                .value_parser(value_parser!(OsString))
        }))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Unsupported {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = UNSUPPORTED.into_iter().find(|id| matches.contains_id(id));
        Ok(Unsupported(given))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|updated| *self = updated)
    }
}
