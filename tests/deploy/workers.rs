//! A whole Kubernetes: the control plane, DNS, and three hosts that each have a kubelet,
//! containerd, kube-proxy and one volume.

use std::{fs, thread};

use serde_json::json;

use crate::common::{POLICY, on_path, run, write_secrets};
use crate::control_plane::ControlPlane;
use crate::docker::{Owned, docker, image, stand_in};
use crate::host::{Host, Network};

const TOOLS: [&str; 6] = [
    "kubelet",
    "kube-proxy",
    "coredns",
    "ptp",
    "host-local",
    "loopback",
];

pub struct Workers {
    pub hosts: [Host; 3],
    pub plane: ControlPlane,
    /// Each host has the binary under test as this repository's `latest` and `next`.
    pub repository: String,
    _network: Network,
}

impl Workers {
    /// It has the Secret `quorate`, and `policy.toml` lies where Helm runs.
    pub fn start() -> Workers {
        let network = Network::new();
        let (mut plane, image) = thread::scope(|scope| {
            let image = scope.spawn(image);
            let plane = ControlPlane::start(&network.gateway().to_string());
            (plane, image.join().unwrap())
        });
        let (pause, mut next) = (stand_in("pause"), Owned::new("image"));
        next.name = format!("{}:next", image.name);
        run(docker().args(["tag", &image.name, &next.name]));
        run(docker()
            .args(["save", &image.name, &pause.name, "--output"])
            .arg(plane.at("images.tar")));
        fs::write(plane.at("pause"), format!("{}:latest", pause.name)).unwrap();

        let mut files = vec![(plane.at(""), "/test".to_owned())];
        files.extend(TOOLS.map(|tool| (on_path(tool), format!("/tools/{tool}"))));
        let hosts = [0, 1, 2].map(|index| {
            let (pods, dns) = (network.pod_subnet(index), network.address(0));
            let mut command = vec!["/scripts/worker".to_owned(), pods, dns.to_string()];
            let route = |to| format!("{}={}", network.pod_subnet(to), network.address(to));
            command.extend((0..3).filter(|to| *to != index).map(route));
            network.boot(index, &files, &command)
        });
        plane.start_controllers();
        for name in (0..3).map(|index| format!("host-{index}")) {
            let here = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [name]});
            plane.create(&json!({
                "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name},
                "spec": {
                    "capacity": {"storage": "20Gi"}, "accessModes": ["ReadWriteOnce"],
                    "local": {"path": "/var/volume"},
                    "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
                },
            }));
        }
        write_secrets(&plane.at("secrets"));
        run(&mut plane.kubectl("create secret generic quorate --from-file=secrets"));
        fs::write(plane.at("policy.toml"), POLICY).unwrap();
        Workers {
            hosts,
            plane,
            repository: image.name.clone(),
            _network: network,
        }
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        if thread::panicking() {
            for arguments in [
                "get nodes,pods --output=wide",
                "get events --sort-by=lastTimestamp",
                "logs --selector=statefulset.kubernetes.io/pod-name --prefix --ignore-errors --tail=30",
            ] {
                let _ = self.plane.kubectl(arguments).status();
            }
        }
    }
}
