//! Closed loops: each connection sends its next request when the last is answered.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::{Load, PATIENCE, Tally};

impl Load {
    /// Sends for one turn, and gives the decisions a second. Those that come after its end are left
    /// out of that, since the last few of a load may wait for a batch that never fills.
    pub async fn saturate(&self, connections: usize, turn: Duration) -> Result<(Tally, f64)> {
        let (tally, timely) = self.loops(connections, u64::MAX, turn).await?;
        Ok((tally, timely as f64 / turn.as_secs_f64()))
    }

    /// Sends every request once to every address.
    pub async fn each_once(&self, connections: usize) -> Result<Tally> {
        let (mut tally, cycle) = (Tally::default(), self.requests.cycle());
        for &address in &self.addresses {
            let load = Load {
                addresses: vec![address],
                ..self.clone()
            };
            let connections = connections.min(cycle as usize);
            tally += load.loops(connections, cycle, Duration::MAX).await?.0;
        }
        Ok(tally)
    }

    /// A request that gets a 503 is sent again, so that the decided ones leave no gaps.
    async fn loops(&self, connections: usize, most: u64, turn: Duration) -> Result<(Tally, u64)> {
        let connections = self.connect(connections).await?;
        let (next, started) = (Rc::new(Cell::new(0)), Instant::now());
        let mut loops = JoinSet::new();
        for mut connection in connections {
            let (requests, next) = (self.requests.clone(), next.clone());
            loops.spawn_local(async move {
                let (mut tally, mut timely, mut undecided) = (Tally::default(), 0, None);
                while undecided.is_some() || next.get() < most {
                    let number = undecided.unwrap_or_else(|| next.replace(next.get() + 1));
                    let answers = connection.call_many(&requests, number).await?;
                    tally += answers;
                    if started.elapsed() >= turn {
                        break;
                    }
                    timely += answers.admitted + answers.refused;
                    undecided = (answers.undecided() > 0).then_some(number);
                }
                anyhow::Ok((tally, timely))
            });
        }
        let (mut tally, mut timely) = (Tally::default(), 0);
        loop {
            let before = next.get();
            match timeout(PATIENCE, loops.join_next()).await {
                Ok(None) => return Ok((tally, timely)),
                Ok(Some(ended)) => {
                    let (part, decided) = ended??;
                    tally += part;
                    timely += decided;
                }
                Err(_) => ensure!(next.get() > before, "nothing was decided for {PATIENCE:?}"),
            }
        }
    }
}
