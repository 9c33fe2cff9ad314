//! `quorate pre-stop`: waits until a node can stop without taking the quorum with it.
//!
//! A StatefulSet's rolling update stops a ready pod even while another is down. As the pod's
//! `preStop` hook, this keeps the node running, and voting, until the other is back.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::json;
use tokio::net::lookup_host;
use tokio::time::{sleep, timeout};

use crate::cli::flags::connection::Connection;
use crate::cli::flags::values;
use crate::cli::output::{clean, note, print_line};
use crate::client::Transport;
use crate::wire::Code;

const POLL: Duration = Duration::from_millis(250);
/// Outlasts an election, and a token's file that the node has yet to read again.
const PATIENCE: Duration = Duration::from_secs(10);
/// Bounded, since nodes that are all being stopped together would wait for each other.
const SECOND_WAIT: Duration = Duration::from_secs(30);
/// Nodes that have waited for the same member are let go together. Each then waits this much longer than
/// the one before it, and so sees that one gone.
const TURN: Duration = Duration::from_secs(5);
/// Resolves in any pod, for as long as the cluster's DNS works.
const ALWAYS_NAMED: &str = "kubernetes.default.svc:443";

#[derive(clap::Args)]
pub struct Args {
    /// How much longer to wait after that, for a load balancer to drop the node
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = values::duration_ms)]
    delay: u64,
    #[command(flatten)]
    connection: Connection,
}

/// What is needed of `GET /v1/overview`, which has each member's own word on its quorum.
#[derive(Deserialize)]
struct Overview {
    node: String,
    members: Vec<Member>,
}

#[derive(Deserialize)]
struct Member {
    name: String,
    address: String,
    voter: bool,
    report: Option<Report>,
}

#[derive(Deserialize)]
struct Report {
    has_quorum: bool,
}

enum Need {
    /// The node may stop, for this reason.
    None(&'static str),
    /// It may, if this is still so after [`PATIENCE`].
    Doubtful(anyhow::Result<&'static str>),
    /// It must stay, for this reason.
    Needed(String),
}

pub async fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let client = args.connection.client()?;
    let (mut reason, turn) = wait(&client).await?;
    if let Some(turn) = turn.filter(|_| args.delay > 0) {
        sleep(Duration::from_millis(args.delay) + TURN * turn).await;
        // Another node may have stopped meanwhile.
        reason = match timeout(SECOND_WAIT, wait(&client)).await {
            Ok(waited) => waited?.0,
            Err(_) => anyhow::bail!("another node has stopped meanwhile, and has not come back"),
        };
    }
    print_line(&match args.connection.json {
        true => json!({"reason": reason}).to_string(),
        false => format!("The node can stop: {reason}."),
    })?;
    Ok(ExitCode::SUCCESS)
}

/// Gives why the node may stop, and its turn if a load balancer may still be sending it requests.
async fn wait(client: &Transport) -> anyhow::Result<(&'static str, Option<u32>)> {
    let (mut last_needed, mut said, mut turn) = (Instant::now(), String::new(), 0);
    loop {
        let need = match client.overview::<Overview>().await {
            Ok(overview) => {
                let Overview { node, members } = &overview.value;
                let earlier = members.iter().filter(|it| it.voter && it.name < *node);
                turn = earlier.count() as u32 * u32::from(!said.is_empty());
                overview.value.need().await
            }
            Err(error) if error.is(Code::Overloaded) => Need::Needed(error.to_string()),
            Err(error) => Need::Doubtful(Err(error.into())),
        };
        match need {
            Need::None(reason) => return Ok((reason, Some(turn))),
            Need::Doubtful(reason) if last_needed.elapsed() > PATIENCE => {
                return Ok((reason?, None));
            }
            Need::Doubtful(_) => {}
            Need::Needed(reason) => {
                last_needed = Instant::now();
                if reason != said {
                    note(&format!("Waiting: {}.", clean(&reason)));
                    said = reason;
                }
            }
        }
        sleep(POLL).await;
    }
}

impl Overview {
    async fn need(&self) -> Need {
        let is_ready = |member: &Member| member.report.as_ref().is_some_and(|it| it.has_quorum);
        let voters = || self.members.iter().filter(|it| it.voter);
        let majority = voters().count() / 2 + 1;
        let others = voters().filter(|it| it.name != self.node);
        let (ready, down): (Vec<_>, Vec<_>) = others.partition(|it| is_ready(it));
        if ready.len() >= majority {
            return Need::None("the others keep a quorum");
        }
        if ready.len() + down.len() < majority {
            return Need::None("a cluster this small has no quorum without it, whenever it stops");
        }
        let own = self.members.iter().find(|it| it.name == self.node);
        let Some(own) = own.filter(|it| is_ready(it)) else {
            return Need::Doubtful(Ok("it is in no quorum"));
        };
        // The pods' names go with their Service, so the member that is down will never be back.
        if lookup_host(&own.address).await.is_err() && lookup_host(ALWAYS_NAMED).await.is_ok() {
            return Need::Doubtful(Ok("its peer address no longer resolves"));
        }
        let down: Vec<_> = down.iter().map(|it| it.name.as_str()).collect();
        let (node, down) = (&self.node, down.join(", "));
        Need::Needed(format!("the quorum needs {node} while it lacks {down}"))
    }
}
