//! What each node takes up, about once a second, in memory and in `samples.csv`.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::cluster::{Cluster, machine, name};
use crate::testbed::Testbed;

pub const FILE: &str = "samples.csv";

#[derive(Debug, Clone, Copy)]
pub struct Sample {
    pub at: Duration,
    pub node: usize,
    pub memory_bytes: u64,
    pub disk_bytes: u64,
    /// Known only of a node that leads.
    pub log: Option<Log>,
}

#[derive(Debug, Clone, Copy)]
pub struct Log {
    pub purged: u64,
    pub applied: u64,
}

pub struct Sampler {
    pub samples: Vec<Sample>,
    started: Instant,
    file: File,
}

impl Sampler {
    pub fn create(path: &Path) -> Result<Sampler> {
        let mut file = File::create(path)?;
        writeln!(file, "seconds,node,memory_bytes,disk_bytes,purged,applied")?;
        Ok(Sampler {
            samples: Vec::new(),
            started: Instant::now(),
            file,
        })
    }

    pub async fn take(&mut self, cluster: &mut Cluster, paused: Option<usize>) -> Result<()> {
        for node in cluster.all() {
            let machine = cluster.machine(node);
            // No power is cut here, and every removed checkpoint would leave a journal behind.
            machine.forget_unsynced()?;
            // The node may end, or remove a checkpoint while its folder is read.
            let files = machine::files(&machine.data());
            let (Some(memory_bytes), Ok(files)) = (cluster.pid(node).and_then(resident), files)
            else {
                continue;
            };
            let sizes = files.iter().filter_map(|file| file.metadata().ok());
            let sample = Sample {
                at: self.started.elapsed(),
                node,
                memory_bytes,
                disk_bytes: sizes.map(|it| it.len()).sum(),
                log: match paused == Some(node) {
                    true => None,
                    false => leaders_log(cluster, node).await,
                },
            };
            let log = sample.log.map(|it| format!("{},{}", it.purged, it.applied));
            let (seconds, name, disk_bytes) = (sample.at.as_secs(), name(node), sample.disk_bytes);
            let log = log.as_deref().unwrap_or(",");
            let line = format!("{seconds},{name},{memory_bytes},{disk_bytes},{log}\n");
            self.file.write_all(line.as_bytes())?;
            self.samples.push(sample);
        }
        Ok(())
    }

    fn last_log(&self) -> Option<Log> {
        self.samples.iter().rev().find_map(|sample| sample.log)
    }

    pub fn purged(&self) -> u64 {
        self.last_log().map_or(0, |log| log.purged)
    }

    pub fn applied(&self) -> u64 {
        self.last_log().map_or(0, |log| log.applied)
    }
}

fn resident(pid: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let line = status.lines().find_map(|it| it.strip_prefix("VmRSS:"))?;
    Some(line.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

async fn leaders_log(cluster: &Cluster, node: usize) -> Option<Log> {
    let status = Some(cluster.status(node).await).filter(|it| it["role"] == "leader")?;
    Some(Log {
        purged: status["purged_index"].as_u64()?,
        applied: status["applied_index"].as_u64()?,
    })
}
