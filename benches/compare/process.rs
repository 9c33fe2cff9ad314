//! Servers as child processes that end with the run, and what the kernel knows of them.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};
use tokio::time::{sleep, timeout};

pub struct Server {
    command: Command,
    child: Child,
    log: PathBuf,
    stop: Signal,
    /// By itself, as a member does that is removed.
    pub may_stop: bool,
}

impl Server {
    /// Runs it in `folder`, with its output in the file `name.log` there.
    pub fn start(command: Command, folder: &Path, name: &str) -> Result<Server> {
        Server::start_with(command, folder, name, Signal::KILL)
    }

    pub fn start_with(
        mut command: Command,
        folder: &Path,
        name: &str,
        stop: Signal,
    ) -> Result<Server> {
        let log = folder.join(format!("{name}.log"));
        let output = File::create(&log)?;
        command.current_dir(folder).stdin(Stdio::null());
        command.stdout(output.try_clone()?).stderr(output);
        // Ctrl-C is for the harness, which then stops the server.
        command.process_group(0);
        // This ends the server even if the harness is killed, and drops nothing.
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(move || Ok(set_parent_process_death_signal(Some(stop))?)) };
        let child = spawn(&mut command)?;
        Ok(Server {
            command,
            child,
            log,
            stop,
            may_stop: false,
        })
    }

    pub fn kill(&mut self) -> Result<()> {
        self.child.kill()?;
        self.child.wait()?;
        Ok(())
    }

    /// Asks it to stop, and waits until it has.
    pub async fn terminate(&self) -> Result<()> {
        kill_process(Pid::from_child(&self.child), Signal::TERM)?;
        let status = format!("/proc/{}/status", self.child.id());
        eventually(async || {
            ensure!(field(&status, "State:")?.starts_with('Z'), "it still runs");
            Ok(())
        })
        .await
    }

    pub fn revive(&mut self) -> Result<()> {
        self.child = self.command.spawn()?;
        Ok(())
    }

    pub fn resident_bytes(&self) -> Result<f64> {
        Ok(self.figure("status", "VmRSS:")? * 1024.0)
    }

    pub fn peak_resident_bytes(&self) -> Result<f64> {
        Ok(self.figure("status", "VmHWM:")? * 1024.0)
    }

    /// To storage, and not to sockets.
    pub fn written_bytes(&self) -> Result<f64> {
        self.figure("io", "write_bytes:")
    }

    fn figure(&self, file: &str, label: &str) -> Result<f64> {
        Ok(field(&format!("/proc/{}/{file}", self.child.id()), label)?.parse()?)
    }
}

fn spawn(command: &mut Command) -> Result<Child> {
    command.spawn().with_context(|| {
        let program = command.get_program().display();
        format!("cannot run {program}: install it, and put it on the PATH")
    })
}

pub fn expect_installed(program: &str) -> Result<()> {
    let mut command = Command::new(program);
    command
        .arg("--help")
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    spawn(&mut command)?.wait()?;
    Ok(())
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Ok(Some(status)) = self.child.try_wait() {
            if self.may_stop && status.success() {
                return;
            }
            let log = fs::read_to_string(&self.log).unwrap_or_default();
            let lines: Vec<_> = log.lines().collect();
            let last = lines[lines.len().saturating_sub(10)..].join("\n");
            let program = self.command.get_program().display();
            return eprintln!("{program} ended early ({status}):\n{last}");
        }
        let _ = kill_process(Pid::from_child(&self.child), self.stop);
        let _ = self.child.wait();
    }
}

/// The first word after a label, in a file of `/proc`.
pub fn field(path: &str, label: &str) -> Result<String> {
    let text = fs::read_to_string(path)?;
    let rest = text.lines().find_map(|line| line.strip_prefix(label));
    let word = rest.and_then(|rest| rest.split_whitespace().next());
    Ok(word
        .with_context(|| format!("{path} has no {label}"))?
        .into())
}

pub fn free_addresses<const N: usize>() -> Result<[SocketAddr; N]> {
    let listeners = (0..N)
        .map(|_| TcpListener::bind("127.0.0.1:0"))
        .collect::<Result<Vec<_>, _>>()?;
    let addresses = listeners
        .iter()
        .map(TcpListener::local_addr)
        .collect::<Result<Vec<_>, _>>()?;
    Ok(std::array::from_fn(|index| addresses[index]))
}

/// Tries until it works, for up to 15 s.
pub async fn eventually<T>(attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    within(Duration::from_secs(15), attempt).await
}

pub async fn within<T>(
    patience: Duration,
    mut attempt: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    let deadline = Instant::now() + patience;
    loop {
        match timeout(patience, attempt()).await? {
            Err(_) if Instant::now() < deadline => sleep(Duration::from_millis(10)).await,
            result => return result,
        }
    }
}
