//! The ports and directories of a local cluster, settled before any node starts.

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{self, Path, PathBuf};
use std::{env, fs, iter};

use anyhow::{Context, ensure};
use tempfile::TempDir;
use tokio::net::TcpSocket;

use crate::cli::failure::misuse;
use crate::cli::file;
use crate::cli::output::{counted, shell_line};
use crate::policy::Policy;

pub struct Layout {
    pub program: PathBuf,
    pub nodes: Vec<NodeLayout>,
    /// A copy of the policy that was validated, if the cluster is new.
    pub seed_policy: Option<PathBuf>,
    _peer_ports: Vec<TcpSocket>,
    _temporary: TempDir,
}

pub struct NodeLayout {
    pub name: String,
    pub url: String,
    /// All that the program needs to run this node again.
    pub arguments: Vec<OsString>,
}

impl Layout {
    pub fn prepare(
        size: u16,
        port: u16,
        data_dir: Option<&Path>,
        policy: &Policy,
    ) -> anyhow::Result<Layout> {
        // These stay open until the peer ports are picked, so that none of those is one of these.
        let api_listeners = claim_api_ports(port, size)?;
        let mut peer_ports = (0..size)
            .map(|_| claim_peer_port())
            .collect::<Result<Vec<_>, _>>()
            .context("cannot find a free port for the nodes to talk on")?;
        let mut peers = Vec::new();
        for (index, socket) in peer_ports.iter().enumerate() {
            peers.push(format!("{}={}", node_name(index), socket.local_addr()?));
        }

        let temporary = TempDir::with_prefix("quorate-dev-")?;
        let root = path::absolute(data_dir.unwrap_or(temporary.path()))?;
        let mut seed_policy = None;
        if is_new(&root, size)? {
            let path = seed_policy.insert(temporary.path().join("policy.toml"));
            fs::write(path, &*policy.text).context("cannot write a temporary file")?;
            for index in 0..size {
                fs::create_dir_all(root.join(node_name(index.into())))
                    .with_context(|| format!("cannot keep data in {}", file::name(&root)))?;
            }
        }

        let mut nodes = Vec::new();
        for (index, (api, peer)) in iter::zip(&api_listeners, &peer_ports).enumerate() {
            let (name, listen) = (node_name(index), api.local_addr()?.to_string());
            let mut arguments = ["serve", "--node", &name, "--listen", &listen]
                .map(OsString::from)
                .to_vec();
            arguments.extend(["--data-dir".into(), root.join(&name).into()]);
            if size > 1 {
                let (own, all) = (peer.local_addr()?.to_string(), peers.join(","));
                arguments.extend(["--peer-listen", &own, "--peers", &all].map(OsString::from));
            }
            nodes.push(NodeLayout {
                name,
                url: format!("http://{listen}"),
                arguments,
            });
        }
        // Only Linux lets a node listen on a port that is claimed.
        if !cfg!(target_os = "linux") {
            peer_ports.clear();
        }
        Ok(Layout {
            program: env::current_exe().context("cannot find this program's own file")?,
            nodes,
            seed_policy,
            _peer_ports: peer_ports,
            _temporary: temporary,
        })
    }
}

impl NodeLayout {
    pub fn command_line(&self, program: &Path) -> String {
        let words = iter::once(program.as_os_str()).chain(self.arguments.iter().map(|it| &**it));
        let words: Vec<_> = words.map(|word| word.to_string_lossy()).collect();
        shell_line(words.iter().map(|word| &**word))
    }
}

fn node_name(index: usize) -> String {
    format!("n{}", index + 1)
}

fn claim_api_ports(first: u16, size: u16) -> anyhow::Result<Vec<TcpListener>> {
    let nodes = counted(size.into(), "node");
    let last = first.checked_add(size - 1);
    let last = last.ok_or_else(|| misuse(format!("--port {first} leaves no room for {nodes}")))?;
    let claim = |port| {
        TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_err(|error| {
            anyhow::anyhow!(
                "cannot listen on port {port}: {error}; free it, or move the cluster with --port"
            )
        })
    };
    (first..=last).map(claim).collect()
}

/// A socket that is bound but never listens. The system gives its port to no other program that
/// asks for a free one, even while the node is down, yet the node itself can listen there.
fn claim_peer_port() -> std::io::Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(SocketAddr::from((Ipv4Addr::LOCALHOST, 0)))?;
    Ok(socket)
}

/// Whether `root` holds no cluster yet. One of another size could never form, so it is an error.
fn is_new(root: &Path, nodes: u16) -> anyhow::Result<bool> {
    let exists = |index: &usize| root.join(node_name(*index)).is_dir();
    let found = (0..).take_while(exists).count();
    ensure!(
        found == 0 || found == usize::from(nodes),
        "{} holds a cluster of {}; pass --nodes {found}, or another --data-dir",
        file::name(root),
        counted(found, "node"),
    );
    Ok(found == 0)
}
