//! A network namespace for each node, joined by a bridge, with partitions made by nftables.
//!
//! The whole run moves into private network and mount namespaces first. So the host's interfaces
//! and rules are never touched, and nothing is left behind however the run ends.

use std::net::Ipv4Addr;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

/// The suite's own address, on the bridge.
pub const SWITCH: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 254);
/// Holds the network namespace that the run was started in.
const OUTER_VARIABLE: &str = "JEPSEN_OUTER_NETWORK";

/// Starts this program again inside new namespaces, unless that has happened.
pub fn enter() -> Result<()> {
    let current = std::fs::read_link("/proc/self/ns/net")?;
    if std::env::var_os(OUTER_VARIABLE).is_some_and(|outer| outer != current) {
        return Ok(());
    }
    ensure!(
        rustix::process::geteuid().is_root(),
        "--namespaces needs root"
    );
    let error = Command::new("unshare")
        .args(["--net", "--mount", "--"])
        .arg(std::env::current_exe()?)
        .args(std::env::args_os().skip(1))
        .env(OUTER_VARIABLE, current)
        .exec();
    bail!("unshare cannot be started: {error}")
}

pub fn address(node: usize) -> Ipv4Addr {
    Ipv4Addr::new(192, 0, 2, 1 + node as u8)
}

/// Must follow [`enter`].
pub fn build(nodes: usize) -> Result<()> {
    std::fs::create_dir_all("/run/netns")?;
    execute("mount -t tmpfs jepsen /run/netns")?;
    execute("ip link add switch type bridge")?;
    execute(&format!("ip address add {SWITCH}/24 dev switch"))?;
    execute("ip link set switch up")?;
    for node in 0..nodes {
        let (name, address) = (super::name(node), address(node));
        execute(&format!("ip netns add {name}"))?;
        execute(&format!(
            "ip link add {name} type veth peer name wire netns {name}"
        ))?;
        execute(&format!("ip link set {name} master switch up"))?;
        execute(&format!("ip -n {name} address add {address}/24 dev wire"))?;
        execute(&format!("ip -n {name} link set wire up"))?;
        execute(&format!("ip -n {name} link set lo up"))?;
        nft(node, "add table ip faults")?;
        nft(node, "add counter ip faults dropped")?;
        nft(
            node,
            "add chain ip faults input { type filter hook input priority 0 ; }",
        )?;
    }
    Ok(())
}

/// Drops the packets of the connections that each first node makes to each second, and no others.
pub fn cut(nodes: usize, links: &[(usize, usize)], peer_port: u16) -> Result<()> {
    for node in 0..nodes {
        let mut script = "flush chain ip faults input".to_owned();
        for &(from, to) in links {
            let (sender, port) = match node {
                _ if node == to => (address(from), "dport"),
                _ if node == from => (address(to), "sport"),
                _ => continue,
            };
            script += &format!(
                " ; add rule ip faults input ip saddr {sender} tcp {port} {peer_port} \
                 counter name dropped drop"
            );
        }
        nft(node, &script)?;
    }
    Ok(())
}

pub fn dropped_packets(nodes: usize) -> Result<u64> {
    let dropped = |node| {
        let listed = nft(node, "--json list counter ip faults dropped")?;
        let listed: serde_json::Value = serde_json::from_str(&listed)?;
        let packets = listed["nftables"][1]["counter"]["packets"].as_u64();
        packets.context("nft lists no counter")
    };
    (0..nodes).map(dropped).sum()
}

fn nft(node: usize, script: &str) -> Result<String> {
    execute(&format!("ip netns exec {} nft {script}", super::name(node)))
}

fn execute(line: &str) -> Result<String> {
    let (program, arguments) = line.split_once(' ').expect("each command has arguments");
    let output = Command::new(program).args(arguments.split(' ')).output();
    let output = output.with_context(|| format!("{program} cannot be started"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{line}` failed: {complaint}");
    Ok(String::from_utf8(output.stdout)?)
}
