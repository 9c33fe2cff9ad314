//! `quorate serve`: from flags to a running node.
//!
//! All that can be wrong with the flags or the policy is found before the data directory is touched.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::value_parser;

use crate::cli::failure::misuse;
use crate::cli::file;
use crate::cli::flags::logging::Logging;
use crate::cli::flags::secrets::Secrets;
use crate::cli::flags::{credentials, values};
use crate::client::is_loopback_host;
use crate::consensus::Settings;
use crate::env::threads::NO_THREAD;
use crate::ledger::Format;
use crate::tls::Certs;
use crate::wire::names;
use crate::{node, trace};

const MAX_ELECTION_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// Where this node keeps its data
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// The policy that a new cluster starts with. Change it later with `policy apply`
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// This node's name [default: the one it had, or the one in --peers at --peer-listen]
    #[arg(long, value_name = "NAME", value_parser = names::node)]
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
    /// Where the other nodes find this one, if not at --peer-listen
    #[arg(long, value_name = "HOST:PORT", value_parser = names::address, conflicts_with = "peers")]
    advertise: Option<String>,
    /// Every node, this one included, the same on all of them. Without it or --join, a cluster of one
    #[arg(long, value_name = "NAME=HOST:PORT,...", value_delimiter = ',', value_parser = names::peer)]
    peers: Vec<(String, String)>,
    /// The peer address of a member of a running cluster, which a new node asks to let it in
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',', value_parser = names::address)]
    join: Vec<String>,
    /// A folder with ca.crt, tls.crt and tls.key: TLS for the API, and mutual TLS for peers
    #[arg(long, value_name = "DIR")]
    certs: Option<PathBuf>,
    /// At --envoy-listen, a client certificate that this authority has signed stands for a check token
    #[arg(
        long,
        value_name = "FILE",
        requires = "certs",
        requires = "envoy_listen"
    )]
    envoy_client_ca: Option<PathBuf>,
    /// Raise it, on all nodes, for slow disks or links. The other timeouts between nodes rise with it
    #[arg(long, value_name = "DURATION", default_value = "300ms", value_parser = election_timeout)]
    election_timeout: Duration,
    /// Listen off loopback with no token or secret, although whoever can connect can then do anything
    #[arg(long)]
    insecure: bool,
    /// Write a checkpoint after this many log entries
    #[arg(long, value_name = "N", default_value_t = Settings::CHECKPOINT_ENTRIES, value_parser = value_parser!(u64).range(1..))]
    checkpoint_entries: u64,
    /// Write a checkpoint after this much log, such as 16MiB
    #[arg(long, value_name = "SIZE", default_value_t = Settings::CHECKPOINT_BYTES, value_parser = positive_size_bytes)]
    checkpoint_bytes: u64,
    /// Keep the cluster at this format, so that any node can still go back to the older version
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    hold_format: Option<u32>,
    #[command(flatten)]
    logging: Logging,
    #[command(flatten)]
    secrets: Secrets,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    args.check_peers()?;
    let gateways = args.envoy_client_ca.as_deref();
    let cert_files = args.certs.as_ref().map(|it| Certs::files(it, gateways));
    let held = credentials::read(&args.secrets, cert_files)?;
    if held.tokens.is_open() {
        if gateways.is_some() {
            return Err(misuse(
                "--envoy-client-ca would guard nothing, since this node takes calls with no token; set --admin-token",
            ));
        }
        let remedy = "set --check-token and --admin-token, or add";
        args.check_exposure("--listen", args.listen, remedy)?;
        if let Some(address) = args.envoy_listen {
            args.check_exposure("--envoy-listen", address, remedy)?;
        }
    }
    // Its authority may be the peers' too, or lie under theirs.
    if gateways.is_some() && args.peer_listen.is_some() && !held.has_cluster_secret {
        return Err(misuse(
            "--envoy-client-ca needs --cluster-secret, so that no gateway's certificate can let it join as a peer",
        ));
    }
    if let Some(address) = args
        .peer_listen
        .filter(|_| !held.has_cluster_secret && args.certs.is_none())
    {
        args.check_exposure(
            "--peer-listen",
            address,
            "set --cluster-secret or --certs, or add",
        )?;
    }
    let variable = |name: &str| Some(std::env::var_os(name)?.to_string_lossy().into_owned());
    let trace = trace::Settings::read(variable).map_err(|error| misuse(format!("{error:#}")))?;
    let policy = match &args.policy {
        Some(path) => Some((path.clone(), file::read_policy(path)?)),
        None => None,
    };

    args.logging.start();
    args.warn_of_unreachable_default();
    for warning in policy.iter().flat_map(|(_, policy)| &policy.warnings.0) {
        tracing::warn!(target: "policy", "{warning}");
    }
    if held.signer.is_empty() && policy.as_ref().is_some_and(|it| it.1.notify.is_some()) {
        tracing::warn!(
            "the policy has [notify], but events wait until there is a --webhook-secret"
        );
    }
    held.signer.warn_of_short_keys();

    let settings = node::Settings {
        listen: args.listen,
        envoy_listen: args.envoy_listen,
        tokens: held.tokens,
        signer: held.signer,
        tls: held.tls,
        watched: held.watched,
        trace,
        policy,
        consensus: Settings {
            node: args.node.clone(),
            peer_listen: args.peer_listen,
            advertise: args.advertise.clone(),
            join: args.join.clone(),
            credentials: held.for_peers,
            election_timeout: args.election_timeout,
            peers: args.peers.clone(),
            checkpoint_entries: args.checkpoint_entries,
            checkpoint_bytes: args.checkpoint_bytes,
            hold_format: args.hold_format.map(Format),
            ..Settings::new(args.data_dir.clone())
        },
    };
    // By default, tasks that overflow a worker's own queue wait for as long as that is busy.
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime
        .global_queue_interval(2)
        .enable_all()
        .build()
        .context(NO_THREAD)?;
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
        let is_nowhere = self.peer_listen.is_some_and(|it| it.ip().is_unspecified());
        if is_nowhere && !self.join.is_empty() && self.advertise.is_none() && self.peers.is_empty()
        {
            return Err(misuse(
                "--peer-listen does not say where the others find this node; add --advertise HOST:PORT",
            ));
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
            && let Some((host, port)) =
                (self.own_address().or(self.advertise.as_deref())).and_then(names::host_and_port)
            && !(is_loopback_host(host) && port == Settings::PEER_LISTEN.port())
        {
            tracing::warn!(
                "the other nodes look for this one at {host}:{port}, but it listens for them on \
                 {}; set --peer-listen",
                Settings::PEER_LISTEN
            );
        }
    }
}

fn election_timeout(text: &str) -> Result<Duration, String> {
    let timeout = Duration::from_millis(values::duration_ms(text)?);
    match (Settings::ELECTION_TIMEOUT..=MAX_ELECTION_TIMEOUT).contains(&timeout) {
        true => Ok(timeout),
        false => Err(format!(
            "it must be from {:?} to {MAX_ELECTION_TIMEOUT:?}",
            Settings::ELECTION_TIMEOUT
        )),
    }
}

fn positive_size_bytes(text: &str) -> Result<u64, String> {
    match values::size_bytes(text)? {
        0 => Err("it must be more than 0".to_owned()),
        size_bytes => Ok(size_bytes),
    }
}
