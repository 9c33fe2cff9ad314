//! Work that has a thread to itself, and the end of the process. A simulated machine has one thread,
//! so there each of these is a task that takes simulated time.

use std::fmt::Display;
use std::io::{self, Write};
use std::thread::JoinHandle;
use std::time::Duration;

use tokio::runtime::{Builder, Handle};
use tokio::sync::{oneshot, watch};

use super::courtesy::making_way;
use super::world::simulated;

pub const NO_THREAD: &str = "the process is out of memory, or may start no more threads";
const SIMULATED_WORK: Duration = Duration::from_millis(50);

/// Runs `work` off the async threads. It fails only if the runtime is stopping.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    let task = match simulated() {
        Some(world) => tokio::spawn(async move { (world.delay(false).await, work()).1 }),
        None => tokio::task::spawn_blocking(work),
    };
    Ok(task.await?)
}

/// To be awaited before a sync. A simulated disk takes its time here.
pub async fn disk_ready() {
    if let Some(world) = simulated() {
        world.delay(true).await;
    }
}

/// Gives `work` a thread of its own, so that it may block.
pub fn dedicated(name: &str, work: impl Future<Output = ()> + Send + 'static) -> io::Result<()> {
    if simulated().is_some() {
        tokio::spawn(work);
        return Ok(());
    }
    let run = || {
        let runtime = Builder::new_current_thread().enable_time().build();
        runtime.expect("only I/O can fail").block_on(work);
    };
    std::thread::Builder::new()
        .name(name.into())
        .spawn(run)
        .map(drop)
}

/// Starts a thread that gives way to all others. While they keep the cores busy, it all but stands still.
/// It must hold no lock that they need, since its priority cannot be raised again.
pub fn lowly(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let run = || {
        // Only Linux has a priority for each thread.
        #[cfg(target_os = "linux")]
        rustix::process::nice(19).ok();
        work()
    };
    std::thread::Builder::new().spawn(run).map(drop)
}

/// Frees what is large on such a thread. A simulated machine only drops `free`.
pub fn clean_up(free: impl FnOnce() + Send + 'static) {
    if simulated().is_none() {
        lowly(|| making_way(free)).ok();
    }
}

/// Blocking work that goes on beside the thread that began it.
pub enum Background<T> {
    Running(JoinHandle<T>),
    /// Its result, and the uptime at which it counts as done.
    Simulated(T, Duration),
}

impl<T: Send + 'static> Background<T> {
    pub fn start(work: impl FnOnce() -> T + Send + 'static) -> io::Result<Background<T>> {
        match simulated() {
            Some(world) => Ok(Background::Simulated(
                work(),
                world.uptime() + SIMULATED_WORK,
            )),
            None => std::thread::Builder::new()
                .spawn(work)
                .map(Background::Running),
        }
    }

    pub fn is_done(&self) -> bool {
        match self {
            Background::Running(thread) => thread.is_finished(),
            Background::Simulated(_, end) => simulated().is_none_or(|it| it.uptime() >= *end),
        }
    }

    /// It blocks.
    pub fn wait(self) -> T {
        match self {
            Background::Running(thread) => thread
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Background::Simulated(result, _) => result,
        }
    }
}

/// A thread with a runtime of its own. It stops when this is dropped, and its tasks with it.
pub struct Thread {
    pub runtime: Handle,
    stop: watch::Sender<bool>,
}

impl Thread {
    /// `helpers` names the threads that do its blocking work.
    pub async fn spawn(name: &str, helpers: &'static str) -> io::Result<Thread> {
        let (stop, mut stopping) = watch::channel(false);
        if simulated().is_some() {
            let runtime = Handle::current();
            return Ok(Thread { runtime, stop });
        }
        let (report, started) = oneshot::channel();
        let run = move || {
            let mut builder = Builder::new_current_thread();
            match builder.enable_all().thread_name(helpers).build() {
                Ok(runtime) => {
                    report.send(Ok(runtime.handle().clone())).ok();
                    runtime.block_on(stopping.wait_for(|stop| *stop)).ok();
                    // A checkpoint that is being written is not worth waiting for.
                    runtime.shutdown_timeout(Duration::from_millis(500));
                }
                Err(error) => drop(report.send(Err(error))),
            }
        };
        std::thread::Builder::new().name(name.into()).spawn(run)?;
        let runtime = started.await.map_err(io::Error::other)??;
        Ok(Thread { runtime, stop })
    }

    /// On a simulated machine its tasks run until the process ends.
    pub async fn stop(&self) {
        self.stop.send_replace(true);
        self.stop.closed().await;
    }
}

/// Ends the process. A node that cannot trust its disk or its own state must not answer anyone.
/// It returns only on a simulated machine, where the caller can do no more harm.
pub fn halt(reason: impl Display) {
    if let Some(world) = simulated() {
        return world.halt(reason.to_string());
    }
    // Not through the log, whose filter may hide it. A closed stderr must not prevent the exit.
    writeln!(io::stderr(), "error: {reason}").ok();
    std::process::exit(1)
}
