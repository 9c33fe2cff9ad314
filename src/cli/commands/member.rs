//! `quorate member`: who is in the cluster, and who leads it.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::bail;
use tokio::time::sleep;

use super::status;
use crate::cli::failure::misuse;
use crate::cli::flags::connection::Connection;
use crate::cli::flags::values;
use crate::cli::output::{clean, note, or_blank};
use crate::client::{Answer, Transport};
use crate::wire::{Code, Members, names};

const POLL: Duration = Duration::from_millis(100);
/// For a node that was started a moment before the command.
const STARTING: Duration = Duration::from_secs(5);
const LEAVING: Duration = Duration::from_secs(6);

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the members, as one node sees them
    List,
    /// Let in a node that runs on an empty directory. One that has --join needs no command
    Add(Newcomer),
    /// Take a node out for good. If it is running, it finishes its requests and stops
    Remove { name: String },
    /// Give a member's place to a node of the same name that runs on an empty directory
    Replace(Newcomer),
    /// Pass the lead on
    TransferLeader {
        /// [default: the voter with the longest log]
        name: Option<String>,
    },
}

#[derive(clap::Args)]
struct Newcomer {
    /// Its --node and, unless the cluster knows it, its peer address
    #[arg(value_name = "NAME[=HOST:PORT]", value_parser = node)]
    node: (String, Option<String>),
    /// The address, as a word of its own
    #[arg(value_name = "HOST:PORT", value_parser = names::address)]
    address: Option<String>,
    /// How long to wait for it to catch up and vote; 0 returns while it is a learner
    #[arg(long, value_name = "DURATION", default_value = "10min", value_parser = values::duration_ms)]
    timeout: u64,
}

fn node(text: &str) -> Result<(String, Option<String>), String> {
    match text.contains(['=', ':']) {
        true => names::peer(text).map(|(name, address)| (name, Some(address))),
        false => Ok((names::node(text)?, None)),
    }
}

pub async fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let client = args.connection.client()?;
    let (answer, headline) = match &args.action {
        Action::List => (client.members().await?, None),
        Action::Add(newcomer) => newcomer.enter(&client, false).await?,
        Action::Replace(newcomer) => newcomer.enter(&client, true).await?,
        Action::Remove { name } => {
            let mut answer = client.remove_member(name).await?;
            // A node that answers for its own removal has not seen the last step of it.
            let began = Instant::now();
            while answer.value.members.iter().any(|it| it.name == *name)
                && began.elapsed() < LEAVING
            {
                sleep(POLL).await;
                match client.members().await {
                    Ok(later) => answer = later,
                    Err(_) => answer.value.members.retain(|it| it.name != *name),
                }
            }
            answer.value.changed = Some(true);
            (answer, Some(format!("Removed {name}.")))
        }
        Action::TransferLeader { name } => {
            let answer = client.transfer_leader(name.clone()).await?;
            let leader = or_blank(answer.value.leader.as_ref());
            (answer, Some(format!("The leader is {leader}.")))
        }
    };
    args.connection.show(&answer, |it| {
        let headline = headline.map(|line| clean(&line) + "\n\n");
        headline.unwrap_or_default() + &status::members(&it.members, it.leader.as_ref())
    })?;
    let voters = answer.value.members.iter().filter(|it| it.voter).count();
    if answer.value.changed.is_some() && voters % 2 == 0 && voters > 0 {
        note(&format!(
            "An odd number of voters is best: {voters} survive no more failures than {}.",
            voters - 1
        ));
    }
    Ok(ExitCode::SUCCESS)
}

impl Newcomer {
    async fn enter(
        &self,
        client: &Transport,
        replaces: bool,
    ) -> anyhow::Result<(Answer<Members>, Option<String>)> {
        let (name, address) = self.node.clone();
        if address.is_some() && self.address.is_some() {
            return Err(misuse("the address is given twice"));
        }
        let address = address.or(self.address.clone());
        let asked = Instant::now();
        let mut answer = loop {
            match client.admit_member(&name, address.clone(), replaces).await {
                Err(error) if error.is(Code::NodeUnreachable) && asked.elapsed() < STARTING => {
                    sleep(POLL).await
                }
                answer => break answer?,
            }
        };
        let (changed, began) = (answer.value.changed, Instant::now());
        let spinner =
            indicatif::ProgressBar::new_spinner().with_finish(indicatif::ProgressFinish::AndClear);
        let headline = loop {
            let member = answer
                .value
                .members
                .iter()
                .find(|member| member.name == name);
            match member {
                Some(it) if it.voter && changed == Some(false) => {
                    break format!(
                        "Nothing changed: the node at {} is already the voter {name}.",
                        it.address
                    );
                }
                Some(it) if it.voter => break format!("{name} has caught up, and is a voter."),
                _ if self.timeout == 0 => break format!("{name} will vote once it has caught up."),
                _ if began.elapsed() > Duration::from_millis(self.timeout) => {
                    bail!(
                        "{name} is not a voter yet. It will be once it has caught up; see its log"
                    )
                }
                _ => spinner.set_message(format!("{name} is catching up")),
            }
            sleep(POLL).await;
            answer = client.members().await?;
        };
        answer.value.changed = changed;
        Ok((answer, Some(headline)))
    }
}
