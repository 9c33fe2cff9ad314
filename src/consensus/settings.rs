//! What a node is started with, and whether that fits what its data directory remembers.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, bail, ensure};

use crate::storage::Identity;

/// With names of up to 64 bytes, this keeps a membership within one part of a stored record.
const MAX_MEMBERS: usize = 15;

#[derive(Debug, Clone)]
pub struct Settings {
    pub data_dir: PathBuf,
    pub node: Option<String>,
    pub peer_listen: SocketAddr,
    /// Every member's name and `HOST:PORT`, this node's too, each once. Empty for a cluster of one.
    pub peers: Vec<(String, String)>,
    /// A checkpoint is due once the log has grown by this many entries, or this many bytes.
    pub checkpoint_entries: u64,
    pub checkpoint_bytes: u64,
}

impl Settings {
    pub const CHECKPOINT_ENTRIES: u64 = 50_000;
    pub const CHECKPOINT_BYTES: u64 = 64 << 20;

    /// This node's name, and all members' names in order.
    pub(super) fn names(&self, stored: Option<&Identity>) -> anyhow::Result<(String, Vec<String>)> {
        ensure!(
            self.peers.len() <= MAX_MEMBERS,
            "--peers names {} nodes, and a cluster has at most {MAX_MEMBERS}",
            self.peers.len()
        );
        let directory = self.data_dir.display();
        let name = match (&self.node, stored) {
            (Some(given), Some(stored)) if *given != stored.name => bail!(
                "the data directory {directory} belongs to the node {0}, but --node says {given}. \
                 Start it with --node {0}, or give {given} its own --data-dir",
                stored.name
            ),
            (Some(given), _) => given.clone(),
            (None, Some(stored)) => stored.name.clone(),
            (None, None) if self.peers.is_empty() => "n1".into(),
            (None, None) => self.name_by_address()?,
        };
        let mut members: Vec<_> = self.peers.iter().map(|(name, _)| name.clone()).collect();
        members.sort();
        if members.is_empty() {
            members.push(name.clone());
        }

        if let Some(cluster) = stored.and_then(|stored| stored.cluster.as_ref())
            && !cluster.founders.keys().eq(&members)
        {
            let stored: Vec<_> = cluster.founders.keys().map(String::as_str).collect();
            let given = match self.peers.is_empty() {
                true => "is missing".to_owned(),
                false => format!("names {}", members.join(", ")),
            };
            bail!(
                "the data directory {directory} belongs to a cluster of {}, but --peers {given}. \
                 Name the same members on every start; only their addresses may change. \
                 For another cluster, use a new directory",
                stored.join(", ")
            );
        }
        ensure!(
            members.contains(&name),
            "this node is {name}, but --peers names only {}. List every member, this one too",
            members.join(", ")
        );
        Ok((name, members))
    }

    fn name_by_address(&self) -> anyhow::Result<String> {
        let mut peers = self.peers.iter();
        let own = peers.find(|(_, address)| address.parse() == Ok(self.peer_listen));
        own.map(|(name, _)| name.clone()).with_context(|| {
            format!(
                "no entry of --peers has the address {}. Say which one this node is with --node",
                self.peer_listen
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::Cluster;

    const PEERS: &str = "b=127.0.0.1:7501,a=127.0.0.1:7500,c=c.internal:7500";

    /// The name that a start settles on, or its refusal.
    fn name(node: Option<&str>, peers: &str, stored: Option<(&str, &[&str])>) -> String {
        let peers = peers.split(',').filter_map(|peer| peer.split_once('='));
        let settings = Settings {
            data_dir: "data".into(),
            node: node.map(Into::into),
            peer_listen: "127.0.0.1:7501".parse().unwrap(),
            peers: peers
                .map(|(name, address)| (name.into(), address.into()))
                .collect(),
            checkpoint_entries: 1,
            checkpoint_bytes: 1,
        };
        let stored = stored.map(|(name, members)| Identity {
            node: 1,
            name: name.into(),
            cluster: Some(Cluster {
                id: 1,
                founders: members
                    .iter()
                    .map(|name| name.to_string())
                    .zip(1..)
                    .collect(),
            }),
            went_back: false,
        });
        let names = settings.names(stored.as_ref());
        names.map_or_else(|error| error.to_string(), |(name, _)| name)
    }

    #[test]
    fn a_name_comes_from_the_flag_the_directory_or_the_address() {
        assert_eq!(name(Some("c"), PEERS, None), "c");
        assert_eq!(name(None, PEERS, Some(("a", &["a", "b", "c"]))), "a");
        assert_eq!(name(None, "", Some(("solo", &["solo"]))), "solo");
        assert_eq!(name(None, "", None), "n1");
        assert_eq!(name(None, PEERS, None), "b");
    }

    #[test]
    fn settings_that_do_not_fit_are_refused_with_the_cause() {
        let stored = Some(("a", &["a", "b", "c"][..]));
        for (refusal, cause) in [
            (name(Some("b"), PEERS, stored), "belongs to the node a"),
            (name(None, "", stored), "a, b, c, but --peers is missing"),
            (name(None, "a=h:1,b=h:2", stored), "--peers names a, b."),
            (name(Some("d"), PEERS, None), "this node is d"),
            (name(None, "a=h:1", None), "Say which one this node is"),
            (name(Some("a"), &"a=h:1,".repeat(16), None), "at most 15"),
        ] {
            assert!(refusal.contains(cause), "{refusal}");
        }
    }
}
