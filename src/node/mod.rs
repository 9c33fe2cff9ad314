//! One node's life: start, serve, and on a signal hand over the lead and the shares.

mod reload;
mod resources;

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use futures_util::future::{FutureExt, OptionFuture};
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinHandle;

pub use self::reload::{MAX_FILE_BYTES, Watched};
use crate::env::clock::sleep;
use crate::env::threads::{NO_THREAD, lowly};
use crate::limiter::Limiter;
use crate::policy::Policy;
use crate::tls::Certs;
use crate::wire::Role;
use crate::{api, consensus, trace, webhook};

const LISTEN_BACKLOG: u32 = 4096;
const SECONDS_BUCKETS: &[f64] = &[
    0.0001, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5,
];
const COUNT_BUCKETS: &[f64] = &[1.0, 4.0, 16.0, 64.0, 256.0, 1024.0, 4096.0];

pub struct Settings {
    pub listen: SocketAddr,
    pub envoy_listen: Option<SocketAddr>,
    pub tokens: Arc<api::Tokens>,
    pub signer: webhook::Signer,
    pub tls: Option<watch::Receiver<Certs>>,
    /// The files that keep those three, and the peers' credentials, up to date.
    pub watched: Vec<Watched>,
    pub trace: Option<trace::Settings>,
    /// Seeds a cluster that has no policy yet.
    pub policy: Option<(PathBuf, Policy)>,
    pub consensus: consensus::Settings,
}

pub async fn run(settings: Settings) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let hangup = signal(SignalKind::hangup())?;
    let metrics = install_metrics()?;
    tokio::spawn(reload::watch(settings.watched, hangup));
    let connections = api::Connections::within(resources::allow_all_open_files());
    give_back_memory()?;

    // The ports come first, so that a start that cannot serve leaves the data directory alone.
    let listener = listen("--listen", settings.listen)?;
    let envoy_listener = settings
        .envoy_listen
        .map(|address| listen("--envoy-listen", address))
        .transpose()?;
    let (policy_file, policy) = settings.policy.unzip();
    let seed_text = policy.map_or_else(String::new, |it| it.text.to_string());
    let limiter = Limiter::start(settings.consensus, seed_text).await?;
    let scheme = if settings.tls.is_some() {
        "https"
    } else {
        "http"
    };
    tracing::info!("serving the API on {scheme}://{}", listener.local_addr()?);
    if let Some(listener) = &envoy_listener {
        tracing::info!("serving Envoy's gRPC on {}", listener.local_addr()?);
    }
    let tokens = settings.tokens;
    if !tokens.is_open() {
        let [check, admin] = [Role::Check, Role::Admin].map(|role| tokens.describe(role));
        tracing::info!("accepting {check} and {admin}");
    }

    let routes = api::router(limiter.clone(), tokens.clone(), metrics, settings.listen);
    let routes = routes.await.context(NO_THREAD)?;

    let (seeded, seeded_limiter) = (
        start_tasks(&limiter, policy_file, settings.signer),
        limiter.clone(),
    );
    tokio::spawn(seeded.map(move |_| resources::check_memory(seeded_limiter.status().max.bytes)));

    let start_tracing = |it| trace::start(it, limiter.status().cluster.node);
    let (tracer, exporter) = settings.trace.map(start_tracing).unzip();

    let stop = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            () = limiter.removed() => tracing::warn!("this node has been removed from its cluster"),
        }
        tracing::info!("stopping");
        limiter.begin_closing().await;
    }
    .shared();
    let envoy = envoy_listener.map(|listener| {
        api::serve(
            listener,
            settings.tls.clone(),
            api::envoy_router(limiter.decisions.clone(), tokens),
            tracer.clone(),
            &connections,
            stop.clone(),
        )
    });
    let http = api::serve(listener, settings.tls, routes, tracer, &connections, stop);
    tokio::join!(http, OptionFuture::from(envoy));
    let flushed = OptionFuture::from(exporter.map(trace::Exporter::finish));
    tokio::join!(limiter.close(), flushed);
    Ok(())
}

/// A node with no tokens, listener or signals, whose caller hands it each request and stops
/// it. The simulator runs these.
pub async fn embed(
    settings: consensus::Settings,
    policy: String,
    signer: webhook::Signer,
) -> anyhow::Result<(Arc<Limiter>, api::Routes)> {
    let limiter = Limiter::start(settings, policy).await?;
    start_tasks(&limiter, None, signer);
    let metrics = PrometheusBuilder::new().build_recorder().handle();
    let anywhere = SocketAddr::from(([0; 4], 0));
    let routes = api::router(limiter.clone(), Arc::default(), metrics, anywhere).await?;
    Ok((limiter, routes))
}

/// Gives the one that ends once the node has the cluster's policy.
fn start_tasks(
    limiter: &Arc<Limiter>,
    policy_file: Option<PathBuf>,
    signer: webhook::Signer,
) -> JoinHandle<()> {
    let seeded = tokio::spawn(seed(limiter.clone(), policy_file));
    tokio::spawn(webhook::deliver(limiter.events.clone(), signer));
    tokio::spawn(limiter.clone().report());
    tokio::spawn(limiter.clone().give_turns());
    seeded
}

fn listen(flag: &str, address: SocketAddr) -> anyhow::Result<TcpListener> {
    let bind = || {
        let socket = if address.is_ipv4() {
            TcpSocket::new_v4()
        } else {
            TcpSocket::new_v6()
        }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(LISTEN_BACKLOG)
    };
    bind().map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => {
            anyhow!("the API address {address} is already in use: stop what listens there, or choose another with {flag}")
        }
        _ => anyhow!("cannot listen on {address}: {error}; choose another address with {flag}"),
    })
}

/// The allocator returns freed memory to the system only in passing. So a quiet node would keep it, and
/// in a busy one that would hold up whichever thread next frees some.
#[allow(
    clippy::disallowed_methods,
    reason = "nothing but the allocator depends on it"
)]
fn give_back_memory() -> anyhow::Result<()> {
    let collect = || {
        loop {
            std::thread::sleep(Duration::from_secs(1));
            mimalloc::collect(true);
        }
    };
    lowly(collect).context(NO_THREAD)
}

fn install_metrics() -> anyhow::Result<PrometheusHandle> {
    let handle = PrometheusBuilder::new()
        .set_buckets(COUNT_BUCKETS)?
        .set_buckets_for_metric(Matcher::Suffix("_seconds".to_owned()), SECONDS_BUCKETS)?
        .install_recorder()?;
    let upkeep = handle.clone();
    tokio::spawn(async move {
        loop {
            sleep(Duration::from_secs(1)).await;
            upkeep.run_upkeep();
        }
    });
    Ok(handle)
}

async fn seed(limiter: Arc<Limiter>, policy_file: Option<PathBuf>) {
    match (limiter.seed().await, policy_file) {
        (false, Some(file)) => tracing::warn!(
            "{0} differs from the cluster's policy, which stays in force; `quorate policy apply --dry-run {0}` shows how",
            file.display()
        ),
        (true, None) => tracing::warn!(
            "the cluster has no policy yet; give it one with `quorate policy apply FILE`"
        ),
        _ => {}
    }
    tracing::info!("ready to decide");
}
