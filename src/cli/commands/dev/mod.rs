//! `quorate dev`: a real cluster on this machine, with one `quorate serve` process for each node.
//!
//! However it ends, it leaves no node running.

mod example;
mod layout;
mod nodes;

use std::env;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail};
use clap::value_parser;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

use self::example::Example;
use self::layout::Layout;
use self::nodes::Nodes;
use super::policy::show_warnings;
use crate::cli::file;
use crate::cli::flags::connection::DEFAULT_URL;
use crate::cli::flags::logging;
use crate::cli::flags::secrets::WebhookSecrets;
use crate::cli::output::{GOOD, counted, note, paint, print_line, shell_line, table};
use crate::client::Transport;
use crate::policy::Policy;

/// With the limits that the adapters of other libraries ask for, so that those work at once.
const BUILT_IN_POLICY: &str = concat!(
    include_str!("../../../../cluster/policies/dev.toml"),
    "\n",
    include_str!("../../../../cluster/policies/adapters.toml"),
);
const START_TIMEOUT: Duration = Duration::from_secs(60);
const READY_POLL: Duration = Duration::from_millis(25);

#[derive(clap::Args)]
pub struct Args {
    /// The policy to enforce [default: a burst limit and a monthly quota for each account, and the adapters' limits]
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// How many nodes to run
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u16).range(1..=9))]
    nodes: u16,
    /// The port of the first node's API. The others follow it
    #[arg(long, default_value_t = 7400, value_parser = value_parser!(u16).range(1..))]
    port: u16,
    /// Keep the data here, for the next run [default: a temporary directory]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// What the nodes log to stderr: a level, or a list of TARGET=LEVEL
    #[arg(long, value_name = "FILTER", default_value = "warn,policy=off", value_parser = logging::log_filter)]
    log: String,
    #[command(flatten)]
    webhook: WebhookSecrets,
}

pub async fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let policy = match &args.policy {
        Some(path) => file::read_policy(path).inspect(|policy| show_warnings(path, policy))?,
        None => Policy::parse(BUILT_IN_POLICY)?,
    };
    args.webhook.signer()?;
    let stop_signal = stop_signal()?;
    let layout = Layout::prepare(args.nodes, args.port, args.data_dir.as_deref(), &policy)?;
    let mut nodes = Nodes::default();
    let outcome = tokio::select! {
        () = stop_signal => Ok(()),
        failure = supervise(args, &policy, &layout, &mut nodes) => failure,
    };
    // Data that is kept deserves a clean stop, at which each node hands its shares back.
    if args.data_dir.is_some() {
        nodes.terminate().await;
    }
    nodes.kill().await;
    outcome.map(|()| ExitCode::SUCCESS)
}

/// Listens from the call on, not from the first poll.
fn stop_signal() -> anyhow::Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
    })
}

/// Returns only if it fails.
async fn supervise(
    args: &Args,
    policy: &Policy,
    layout: &Layout,
    nodes: &mut Nodes,
) -> anyhow::Result<()> {
    let secrets = args.webhook.all()?;
    for node in &layout.nodes {
        let mut arguments = node.arguments.clone();
        arguments.extend(["--log".into(), args.log.clone().into()]);
        if let Some(path) = &layout.seed_policy {
            arguments.extend(["--policy".into(), path.into()]);
        }
        nodes.start(&layout.program, &node.name, &arguments, &secrets)?;
    }
    let running_policy = tokio::select! {
        ready = timeout(START_TIMEOUT, wait_until_ready(layout)) => {
            ready.context("the nodes did not become ready; --log info shows what they wait for")??
        }
        (index, ending) = nodes.next_exit() => {
            bail!("{} {ending} before the cluster was ready", layout.nodes[index].name)
        }
    };
    if let Some(path) = &args.policy
        && running_policy.text != policy.text
    {
        let apply = client_line(layout, &["policy", "apply", &path.to_string_lossy()]);
        note(&format!(
            "The data directory has a policy of its own, which stays. To replace it: {apply}\n"
        ));
    }
    print_line(&welcome(args, layout, nodes, &running_policy))?;

    loop {
        let (index, ending) = nodes.next_exit().await;
        let node = &layout.nodes[index];
        let secret = match secrets.is_empty() {
            true => "",
            false => ", adding the --webhook-secret",
        };
        let (majority, all) = (args.nodes / 2 + 1, args.nodes);
        print_line(&format!(
            "\n{} {ending}. The cluster decides as long as {majority} of {all} are up. \
             To restart it, in another terminal{secret}:\n\n  {}",
            node.name,
            node.command_line(&layout.program),
        ))?;
    }
}

/// Gives the policy that the cluster runs, which in a kept directory may be an earlier one.
async fn wait_until_ready(layout: &Layout) -> anyhow::Result<Policy> {
    let urls: Vec<&str> = layout.nodes.iter().map(|node| &*node.url).collect();
    let client = Transport::new(&urls, None, &[], None)?;
    loop {
        if client.all_ready().await
            && let Ok((text, _)) = client.policy().await
        {
            return Ok(Policy::parse(&text)?);
        }
        sleep(READY_POLL).await;
    }
}

fn welcome(args: &Args, layout: &Layout, nodes: &Nodes, policy: &Policy) -> String {
    let rows = layout.nodes.iter().zip(nodes.process_ids());
    let rows = rows.map(|(node, id)| vec![node.name.clone(), node.url.clone(), id.to_string()]);
    let first_step = match Example::pick(policy) {
        Some(example) => format!(
            "Ask for a decision, with either of these:\n\n  {}\n  {}",
            example.curl_line(&layout.nodes[0].url),
            client_line(layout, &example.check_words()),
        ),
        None => format!(
            "The policy has no operation yet. To give it some:\n\n  {}",
            client_line(layout, &["policy", "apply", "FILE"]),
        ),
    };
    let next_step = format!(
        "See the rules, and the cluster:\n\n  {}\n  {}\n  {}/ui",
        client_line(layout, &["policy", "show"]),
        client_line(layout, &["status"]),
        layout.nodes[0].url,
    );
    let data = match &args.data_dir {
        Some(path) => format!("The data stays in {}", file::name(path)),
        None => "The data is then removed".to_owned(),
    };
    let challenge = match args.nodes {
        1 | 2 => "",
        _ => "Kill any node, and the others carry on. ",
    };
    let size = counted(layout.nodes.len(), "node");
    let paragraphs = [
        format!("{} a cluster of {size}.", paint("Ready:", GOOD)),
        table(&["NODE", "URL", "PID"], rows),
        first_step,
        next_step,
        format!("{challenge}Ctrl-C stops the cluster. {data}."),
    ];
    paragraphs.join("\n\n")
}

/// A client command for this cluster, with the program named as it was just run.
fn client_line(layout: &Layout, words: &[impl AsRef<str>]) -> String {
    let program = env::args_os().next().unwrap_or_else(|| "quorate".into());
    let program = program.to_string_lossy();
    let mut line = vec![&*program];
    line.extend(words.iter().map(AsRef::as_ref));
    let url = &layout.nodes[0].url;
    if url != DEFAULT_URL {
        line.extend(["--url", url]);
    }
    shell_line(line)
}
