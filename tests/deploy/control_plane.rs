//! Kubernetes' API server and its store, with the namespace `limits`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::common::{run, shipped};
use crate::support::machine::Ports;
use crate::support::process::Process;
use crate::support::wait_until;

pub struct ControlPlane {
    processes: Vec<Process>,
    dir: TempDir,
    _ports: Ports,
}

impl ControlPlane {
    /// The API server listens at `host`, which is loopback or a test's own bridge.
    pub fn start(host: &str) -> ControlPlane {
        let (dir, ports) = (tempfile::tempdir().unwrap(), Ports::claim());
        let at = |name: &str| dir.path().join(name);
        let program = |name: &str| {
            let mut command = Command::new(name);
            command.current_dir(&dir);
            command
        };
        let [store, store_peer] = [0, 1].map(|index| format!("http://{}", ports.address(index)));
        let mut etcd = program("etcd");
        etcd.args(["--listen-client-urls", &store])
            .args(["--advertise-client-urls", &store])
            .args(["--listen-peer-urls", &store_peer])
            .args(["--initial-advertise-peer-urls", &store_peer])
            .arg(format!("--initial-cluster=default={store_peer}"));
        let etcd = Process::spawn(&mut etcd, &at("etcd.log"));

        let key = rcgen::KeyPair::generate().unwrap();
        fs::write(at("accounts.key"), key.serialize_pem()).unwrap();
        fs::write(at("accounts.pub"), key.public_key_pem()).unwrap();
        let token = format!("{:032x}", rand::random::<u128>());
        fs::write(at("tokens.csv"), format!("{token},test,1,system:masters")).unwrap();
        // What the server shows a kubelet, for `kubectl exec`.
        let mut caller = rcgen::CertificateParams::default();
        let name = &mut caller.distinguished_name;
        name.push(rcgen::DnType::OrganizationName, "system:masters");
        fs::write(at("caller.crt"), caller.self_signed(&key).unwrap().pem()).unwrap();
        let mut server = program("kube-apiserver");
        server
            .arg(format!("--bind-address={host}"))
            .arg(format!("--advertise-address={host}"))
            .arg(format!("--etcd-servers={store}"))
            .arg(format!("--secure-port={}", ports.port(2)))
            .args([
                "--kubelet-preferred-address-types=InternalIP",
                "--kubelet-client-certificate=caller.crt",
                "--kubelet-client-key=accounts.key",
                "--endpoint-reconciler-type=none",
                "--service-cluster-ip-range=10.96.0.0/24",
                "--cert-dir=.",
                "--token-auth-file=tokens.csv",
                "--authorization-mode=RBAC",
                "--service-account-issuer=test",
                "--service-account-key-file=accounts.pub",
                "--service-account-signing-key-file=accounts.key",
            ]);
        let mut server = Process::spawn(&mut server, &at("server.log"));

        let cluster = json!({"server": format!("https://{host}:{}", ports.port(2)), "certificate-authority": "apiserver.crt"});
        let context = json!({"cluster": "test", "user": "test", "namespace": "limits"});
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": context}],
        });
        fs::write(at("kubeconfig"), config.to_string()).unwrap();
        wait_until("the API server", || {
            let log = || fs::read_to_string(at("server.log")).unwrap();
            assert!(server.exit_status().is_none(), "{}", log());
            let ready = client(dir.path(), "kubectl")
                .args(["get", "--raw=/readyz"])
                .output();
            ready.unwrap().status.success()
        });
        let plane = ControlPlane {
            processes: vec![server, etcd],
            dir,
            _ports: ports,
        };
        run(&mut plane.kubectl("create namespace limits"));
        run(&mut plane.kubectl("create serviceaccount default"));
        let standard = "pod-security.kubernetes.io/enforce=restricted";
        run(plane.kubectl("label namespace limits").arg(standard));
        plane
    }

    pub fn start_controllers(&mut self) {
        for program in ["kube-controller-manager", "kube-scheduler"] {
            let mut command = client(self.dir.path(), program);
            command.args(["--leader-elect=false", "--secure-port=0"]);
            let log = self.at(&format!("{program}.log"));
            self.processes.push(Process::spawn(&mut command, &log));
        }
    }

    pub fn at(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn helm(&self, arguments: &str) -> Command {
        let mut command = helm(arguments);
        command
            .current_dir(&self.dir)
            .env("KUBECACHEDIR", "cache")
            .env("KUBECONFIG", "kubeconfig");
        command
    }

    #[track_caller]
    pub fn get(&self, what: &str) -> Value {
        serde_json::from_str(&run(&mut self.kubectl(&format!("get {what} --output=json")))).unwrap()
    }

    #[track_caller]
    pub fn create(&self, object: &Value) {
        fs::write(self.at("object.json"), object.to_string()).unwrap();
        run(&mut self.kubectl("create --filename=object.json"));
    }

    pub fn kubectl(&self, arguments: &str) -> Command {
        let mut command = client(self.dir.path(), "kubectl");
        command
            .arg("--warnings-as-errors")
            .args(arguments.split(' '));
        command
    }
}

/// Its own file keeps the developer's clusters out of reach.
fn client(dir: &Path, program: &str) -> Command {
    let mut command = Command::new(program);
    command
        .current_dir(dir)
        .env("KUBECACHEDIR", "cache")
        .arg("--kubeconfig=kubeconfig");
    command
}

/// With no cluster in reach. The word CHART stands for the chart's folder.
pub fn helm(arguments: &str) -> Command {
    let mut command = Command::new("helm");
    let is_setting = |name: &String| name.starts_with("HELM_");
    for name in std::env::vars().map(|(name, _)| name).filter(is_setting) {
        command.env_remove(name);
    }
    command.env("KUBECONFIG", "/dev/null");
    for word in arguments.split(' ') {
        match word {
            "CHART" => command.arg(shipped("cluster/helm/quorate")),
            word => command.arg(word),
        };
    }
    command
}
