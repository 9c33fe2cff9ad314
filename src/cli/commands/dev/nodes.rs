//! The child processes of a local cluster.

use std::env;
use std::ffi::OsString;
use std::future;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::Context;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, ChildStderr, Command};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::cli::flags::{VARIABLE_PREFIX, variable_name};
use crate::cli::output::note;

const STOP_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Nodes {
    nodes: Vec<Node>,
    relays: JoinSet<()>,
}

struct Node {
    child: Child,
    process_id: u32,
}

impl Nodes {
    pub fn start(
        &mut self,
        program: &Path,
        name: &str,
        arguments: &[OsString],
        webhook_secrets: &[String],
    ) -> anyhow::Result<()> {
        let mut command = Command::new(program);
        command
            .args(arguments)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            // Ctrl-C then reaches the parent alone, which does not take the stop for a crash.
            .process_group(0)
            .kill_on_drop(true);
        for (variable, _) in env::vars_os() {
            if variable.to_string_lossy().starts_with(VARIABLE_PREFIX) {
                command.env_remove(variable);
            }
        }
        if !webhook_secrets.is_empty() {
            command.env(variable_name("webhook-secret"), webhook_secrets.join(","));
        }
        #[cfg(target_os = "linux")]
        die_with_parent(&mut command);
        let child = command.spawn();
        let mut child = child.with_context(|| format!("cannot start {name}"))?;
        let log = child.stderr.take().expect("stderr is piped");
        self.relays.spawn(relay(name.to_owned(), log));
        let process_id = child.id().expect("nothing has waited for it");
        self.nodes.push(Node { child, process_id });
        Ok(())
    }

    pub fn process_ids(&self) -> impl Iterator<Item = u32> {
        self.nodes.iter().map(|node| node.process_id)
    }

    /// Waits for a running node to end, and gives its position and how it ended.
    pub async fn next_exit(&mut self) -> (usize, String) {
        let nodes = self.nodes.iter_mut().enumerate();
        let mut exits: FuturesUnordered<_> = nodes
            .filter(|(_, node)| node.child.id().is_some())
            .map(|(index, node)| async move { (index, node.child.wait().await) })
            .collect();
        let Some((index, status)) = exits.next().await else {
            return future::pending().await;
        };
        let ending = match status.map(|status| (status.signal(), status.code())) {
            Ok((Some(signal), _)) => format!("was killed by signal {signal}"),
            Ok((_, Some(code))) if code != 0 => format!("failed with exit code {code}"),
            _ => "stopped".to_owned(),
        };
        (index, ending)
    }

    /// Asks each node to stop, and gives them a moment to.
    pub async fn terminate(&mut self) {
        // A child has an id only until it is reaped, so the id cannot be another process's.
        let running = self.nodes.iter().filter_map(|node| node.child.id());
        for process in running.filter_map(|id| Pid::from_raw(id.cast_signed())) {
            let _ = kill_process(process, Signal::TERM);
        }
        let _ = timeout(STOP_TIMEOUT, self.wait_for_all()).await;
    }

    /// On return every node is gone, and its last words have been passed on.
    pub async fn kill(mut self) {
        for node in &mut self.nodes {
            let _ = node.child.start_kill();
        }
        self.wait_for_all().await;
        self.relays.join_all().await;
    }

    async fn wait_for_all(&mut self) {
        for node in &mut self.nodes {
            let _ = node.child.wait().await;
        }
    }
}

async fn relay(name: String, log: ChildStderr) {
    let mut lines = BufReader::new(log).split(b'\n');
    while let Ok(Some(line)) = lines.next_segment().await {
        note(&format!("{name} | {}", String::from_utf8_lossy(&line)));
    }
}

/// Has the kernel kill the child when the thread that starts it ends, as after a `kill -9`.
#[cfg(target_os = "linux")]
fn die_with_parent(command: &mut Command) {
    use rustix::process::{getpid, getppid, set_parent_process_death_signal};

    let parent = getpid();
    let arm = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        // The parent may have died just before that.
        if getppid() != Some(parent) {
            return Err(rustix::io::Errno::SRCH.into());
        }
        Ok(())
    };
    // SAFETY: `arm` makes two system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(arm) };
}
