//! Containers that stand in for machines, on a network that leads nowhere else.
//!
//! A host runs this machine's programs, from its /usr, and has its own processes, mounts, network
//! and cgroups. So a kubelet or a systemd in one leaves the machine as it was.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::Command;

use crate::common::{run, shipped};
use crate::docker::{Owned, docker, stand_in};

/// Must outlive its hosts.
pub struct Network {
    network: Owned,
    image: Owned,
    first: Ipv4Addr,
}

pub struct Host {
    container: Owned,
    pub address: Ipv4Addr,
}

impl Network {
    pub fn new() -> Network {
        let network = Owned::new("network");
        run(docker().args(["network", "create", "--internal", &network.name]));
        let format = "--format={{(index .IPAM.Config 0).Subnet}}";
        let subnet = run(docker().args(["network", "inspect", format, &network.name]));
        let (first, bits) = subnet.split_once('/').unwrap();
        assert!(
            bits.parse::<u8>().unwrap() <= 22,
            "{subnet} has no room for pods"
        );
        Network {
            network,
            image: stand_in("host"),
            first: first.parse().unwrap(),
        }
    }

    fn at(&self, offset: usize) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.first.to_bits() + offset as u32)
    }

    /// This machine's own address on it.
    pub fn gateway(&self) -> Ipv4Addr {
        self.at(1)
    }

    /// Docker hands addresses out in order.
    pub fn address(&self, host: usize) -> Ipv4Addr {
        self.at(2 + host)
    }

    /// Inside the network's own range, since Docker drops what is from or to any other.
    pub fn pod_subnet(&self, host: usize) -> String {
        format!("{}/24", self.at(256 * (1 + host)))
    }

    /// Starts the next host, which sees `files` under their new names and runs `command`.
    pub fn boot(&self, index: usize, files: &[(PathBuf, String)], command: &[String]) -> Host {
        let container = Owned::new("container");
        let mut boot = docker();
        boot.args(["run", "--detach", "--tty", "--name", &container.name])
            .args(["--network", &self.network.name, "--dns=127.0.0.1"])
            .arg(format!("--hostname=host-{index}"))
            .args([
                "--cap-add=SYS_ADMIN",
                "--cap-add=NET_ADMIN",
                "--cap-add=SYS_PTRACE",
            ])
            .args([
                "--security-opt=seccomp=unconfined",
                "--security-opt=apparmor=unconfined",
            ])
            .args(["--cgroupns=private", "--env=PATH=/tools:/usr/sbin:/usr/bin"])
            .args(["--tmpfs=/run:exec", "--tmpfs=/tmp", "--volume=/var"])
            .args([
                "--volume=/usr:/usr:ro",
                "--volume=/etc/alternatives:/etc/alternatives:ro",
            ]);
        let scripts = (shipped("tests/deploy/scripts"), "/scripts".to_owned());
        for (from, to) in files.iter().chain([&scripts]) {
            boot.arg(format!("--volume={}:{to}:ro", from.display()));
        }
        run(boot.args([&self.image.name, "/scripts/boot"]).args(command));

        let address = self.address(index);
        let format = "--format={{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}";
        let given = run(docker().args(["inspect", format, &container.name]));
        assert_eq!(given, address.to_string());
        Host { container, address }
    }
}

impl Host {
    /// Further arguments are the script's.
    pub fn shell(&self, script: &str) -> Command {
        let mut command = docker();
        command.args(["exec", &self.container.name, "bash", "-ec", script, "bash"]);
        command
    }
}
