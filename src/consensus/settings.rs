//! What a node is started with, and whether that fits what its data directory remembers.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail, ensure};

use super::transport::Credentials;
use crate::ledger::Format;
use crate::storage::{Identity, Member};

/// With the longest names and addresses, this keeps a membership within one part of a stored record.
pub const MAX_MEMBERS: usize = 15;

#[derive(Clone)]
pub struct Settings {
    pub data_dir: PathBuf,
    pub node: Option<String>,
    pub peer_listen: Option<SocketAddr>,
    /// Where the others find this node, if not at `peer_listen`.
    pub advertise: Option<String>,
    /// Names and `HOST:PORT`s, this node's too, each once.
    pub peers: Vec<(String, String)>,
    /// Members that a new node asks to let it in.
    pub join: Vec<String>,
    pub credentials: Credentials,
    pub election_timeout: Duration,
    /// A checkpoint is due once the log has grown by this many entries, or this many bytes.
    pub checkpoint_entries: u64,
    pub checkpoint_bytes: u64,
    /// While this node is a member, the cluster moves to no newer format.
    pub hold_format: Option<Format>,
}

/// What `--election-timeout` does to the other timeouts.
#[derive(Clone, Copy)]
pub struct Timeouts(Duration);

impl Timeouts {
    /// Raises `timeout` as much as the election's has been raised.
    pub fn stretch(self, timeout: Duration) -> Duration {
        timeout * self.0.as_millis() as u32 / Settings::ELECTION_TIMEOUT.as_millis() as u32
    }
}

impl Settings {
    pub const CHECKPOINT_ENTRIES: u64 = 50_000;
    pub const CHECKPOINT_BYTES: u64 = 64 << 20;
    pub const ELECTION_TIMEOUT: Duration = Duration::from_millis(300);
    pub const PEER_LISTEN: SocketAddr =
        SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 7500);

    /// A cluster of one, with every default.
    pub fn new(data_dir: PathBuf) -> Settings {
        Settings {
            data_dir,
            node: None,
            peer_listen: None,
            advertise: None,
            peers: Vec::new(),
            join: Vec::new(),
            credentials: Credentials::new(&[]),
            election_timeout: Settings::ELECTION_TIMEOUT,
            checkpoint_entries: Settings::CHECKPOINT_ENTRIES,
            checkpoint_bytes: Settings::CHECKPOINT_BYTES,
            hold_format: None,
        }
    }

    pub(super) fn timeouts(&self) -> Timeouts {
        Timeouts(self.election_timeout)
    }

    pub(super) fn peer_socket(&self) -> SocketAddr {
        self.peer_listen.unwrap_or(Settings::PEER_LISTEN)
    }

    pub(super) fn listed(&self, name: &str) -> Option<&String> {
        let mut peers = self.peers.iter();
        peers.find_map(|(listed, address)| (listed == name).then_some(address))
    }

    /// Where the flags say that this node is, or a node in `--peers`.
    pub(super) fn given_address(&self, name: &str) -> Option<String> {
        let given = self.listed(name).or(self.advertise.as_ref()).cloned();
        given.or_else(|| Some(self.peer_listen?.to_string()))
    }

    pub(super) fn address(&self, name: &str) -> String {
        self.given_address(name)
            .unwrap_or_else(|| Settings::PEER_LISTEN.to_string())
    }

    pub(super) fn member(&self, name: &str) -> Member {
        Member {
            name: name.to_owned(),
            address: self.address(name),
            is_listed: self.listed(name).is_some(),
            is_leaving: false,
        }
    }

    /// The members of the cluster that these flags would form, in order.
    pub(super) fn founders(&self, own_name: &str) -> Vec<String> {
        let mut names: Vec<_> = self.peers.iter().map(|(name, _)| name.clone()).collect();
        names.extend(self.peers.is_empty().then(|| own_name.to_owned()));
        names.sort();
        names
    }

    pub(super) fn name(&self, stored: Option<&Identity>) -> anyhow::Result<String> {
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
            (None, None) if !self.join.is_empty() => {
                bail!("a node that joins needs a name: set --node")
            }
            (None, None) if self.peers.is_empty() => "n1".into(),
            (None, None) => self.name_by_address()?,
        };
        let names = self.founders(&name);
        ensure!(
            names.contains(&name),
            "this node is {name}, but --peers names only {}. List every member, this one too",
            names.join(", ")
        );
        Ok(name)
    }

    /// Whether these flags suit a node whose log has these members.
    pub(super) fn check_members(
        &self,
        name: &str,
        members: &[Member],
        is_founder: bool,
    ) -> anyhow::Result<()> {
        let directory = self.data_dir.display();
        let mut names: Vec<_> = members.iter().map(|member| &*member.name).collect();
        names.sort();
        let is_listed = members.iter().any(|it| it.name == name && it.is_listed);
        ensure!(
            !(is_listed && names.len() > 1 && self.peers.is_empty() && self.join.is_empty()),
            "the data directory {directory} belongs to a cluster of {}, but --peers is missing. \
             Give it on every start. For another cluster, use a new directory",
            names.join(", ")
        );
        ensure!(
            !(is_founder && names == [name] && !self.join.is_empty()),
            "the data directory {directory} holds a cluster of its own. To keep that, leave out \
             --join; to join another, use an empty directory"
        );
        for (listed, _) in self
            .peers
            .iter()
            .filter(|it| !names.is_empty() && !names.contains(&&*it.0))
        {
            tracing::warn!(
                "--peers names {listed}, which is not a member; `quorate member add {listed}` adds it"
            );
        }
        Ok(())
    }

    fn name_by_address(&self) -> anyhow::Result<String> {
        let mut peers = self.peers.iter();
        let own = peers.find(|(_, address)| address.parse() == Ok(self.peer_socket()));
        own.map(|(name, _)| name.clone()).with_context(|| {
            format!(
                "no entry of --peers has the address {}. Say which one this node is with --node",
                self.peer_socket()
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PEERS: &str = "b=127.0.0.1:7501,a=127.0.0.1:7500,c=c.internal:7500";

    fn settings(node: Option<&str>, peers: &str) -> Settings {
        let peers = peers.split(',').filter_map(|peer| peer.split_once('='));
        Settings {
            node: node.map(Into::into),
            peer_listen: "127.0.0.1:7501".parse().ok(),
            peers: peers
                .map(|(name, address)| (name.into(), address.into()))
                .collect(),
            ..Settings::new("data".into())
        }
    }

    /// The name that a start settles on, or its refusal.
    fn name(node: Option<&str>, peers: &str, stored: Option<&str>) -> String {
        let stored = stored.map(|name| Identity::new(name.into()));
        let name = settings(node, peers).name(stored.as_ref());
        name.unwrap_or_else(|error| error.to_string())
    }

    #[test]
    fn a_name_comes_from_the_flag_the_directory_or_the_address() {
        assert_eq!(name(Some("c"), PEERS, None), "c");
        assert_eq!(name(None, PEERS, Some("a")), "a");
        assert_eq!(name(None, "", Some("solo")), "solo");
        assert_eq!(name(None, "", None), "n1");
        assert_eq!(name(None, PEERS, None), "b");
    }

    #[test]
    fn settings_that_do_not_fit_are_refused_with_the_cause() {
        let members = ["a", "b", "c"].map(|name| settings(None, PEERS).member(name));
        let unlisted = settings(None, "").check_members("a", &members, true);
        let mut joining = settings(None, "");
        joining.join.push("h:1".into());
        let founder = joining.check_members("a", &members[..1], true);
        for (refusal, cause) in [
            (name(Some("b"), PEERS, Some("a")), "belongs to the node a"),
            (
                unlisted.unwrap_err().to_string(),
                "a, b, c, but --peers is missing",
            ),
            (founder.unwrap_err().to_string(), "a cluster of its own"),
            (joining.name(None).unwrap_err().to_string(), "set --node"),
            (name(Some("d"), PEERS, None), "this node is d"),
            (name(None, "a=h:1", None), "Say which one this node is"),
            (name(Some("a"), &"a=h:1,".repeat(16), None), "at most 15"),
        ] {
            assert!(refusal.contains(cause), "{refusal}");
        }
    }
}
