//! When the cluster moves to a newer format.
//!
//! Every hello says which formats its sender's build knows. The leader moves the cluster once every
//! member, learners too, has just said that it may. So a member that is down holds it back: it may be
//! on its way to the older build. No member is added meanwhile, and afterwards none that is too old.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;

use super::message::Hello;
use super::{Core, Settings, status, steward};
use crate::ledger::Format;

const CHECK_EVERY: Duration = Duration::from_millis(100);

/// What a node runs.
#[derive(Debug, Clone)]
pub struct Build {
    pub version: String,
    pub newest_format: Format,
    /// Its `--hold-format`.
    pub hold_format: Option<Format>,
}

impl Build {
    pub fn own(settings: &Settings) -> Build {
        Build {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            newest_format: Format::NEWEST,
            hold_format: settings.hold_format,
        }
    }

    pub fn of(hello: &Hello) -> Build {
        Build {
            version: hello.version.clone(),
            newest_format: hello.newest_format,
            hold_format: hello.hold_format(),
        }
    }

    /// The newest format that it lets the cluster move to.
    pub fn allows(&self) -> Format {
        self.newest_format
            .min(self.hold_format.unwrap_or(self.newest_format))
    }
}

/// The newest format that every member allows, by a hello that it gives now.
pub async fn allowed_by_all(core: &Core) -> Format {
    let membership = core.membership();
    let others = membership
        .nodes()
        .filter(|(node, _)| **node != core.me.node);
    let peers: Vec<_> = others
        .map(|(node, member)| core.peers.meet(*node, member))
        .collect();
    let answers = peers.into_iter().map(|peer| async move {
        let greeted = peer.greet().await;
        greeted.map_or(Format::ONE, |(_, hello)| Build::of(&hello).allows())
    });
    let own = Build::own(&core.me.settings).allows();
    join_all(answers).await.into_iter().fold(own, Format::min)
}

/// Runs at the leader, and has `commit` write the entry that moves the cluster.
pub async fn move_when_allowed<F: Future<Output = ()>>(core: &Core, commit: impl Fn(Format) -> F) {
    while core.replica.format() < Format::NEWEST {
        sleep(CHECK_EVERY).await;
        // What was last heard is enough to wait by, and saves a connection to each member.
        let active = core.replica.format();
        if status::of(core)
            .members
            .iter()
            .any(|member| member.holds_at(active))
        {
            continue;
        }
        let _turn = core.steward.lock().await;
        if steward::is_settled(core).await {
            let allowed = allowed_by_all(core).await;
            if allowed > active {
                commit(allowed).await;
            }
        }
    }
}
