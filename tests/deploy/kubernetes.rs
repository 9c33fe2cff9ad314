//! cluster/kubernetes/quorate.yaml. There is no kubelet here, so a real API server judges the
//! objects, and Docker runs the pods' containers.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::common::{
    Api, POLICY, assert_guarded_cluster, read_shipped, run, shipped, write_readable, write_secrets,
};
use crate::docker::{Owned, docker, image};
use crate::support::machine::{Ports, Turn};
use crate::support::process::Process;
use crate::support::wait_until;

const MANIFEST: &str = "cluster/kubernetes/quorate.yaml";

fn objects() -> Vec<Value> {
    let parse = |text| serde_saphyr::from_str(text).unwrap();
    let manifest = read_shipped(MANIFEST);
    manifest.split("\n---\n").map(parse).collect()
}

fn spec(kind: &str, name: &str) -> Value {
    let is_it = |it: &Value| it["kind"] == kind && it["metadata"]["name"] == name;
    objects().into_iter().find(is_it).unwrap()["spec"].take()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}

fn named<'a>(list: &'a Value, name: &Value) -> Option<&'a Value> {
    items(list).find(|item| item["name"] == *name)
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

#[test]
fn an_api_server_accepts_it_under_the_restricted_pod_standard() {
    let _turn = Turn::shared();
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
    let _etcd = Process::spawn(&mut etcd, &at("etcd.log"));

    let key = rcgen::KeyPair::generate().unwrap();
    fs::write(at("accounts.key"), key.serialize_pem()).unwrap();
    fs::write(at("accounts.pub"), key.public_key_pem()).unwrap();
    let token = format!("{:032x}", rand::random::<u128>());
    fs::write(at("tokens.csv"), format!("{token},test,1,system:masters")).unwrap();
    let mut server = program("kube-apiserver");
    server
        .arg(format!("--etcd-servers={store}"))
        .arg(format!("--secure-port={}", ports.port(2)))
        .args([
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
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

    // The empty file keeps the developer's own clusters out of reach.
    fs::write(at("kubeconfig"), "").unwrap();
    let kubectl = |arguments: &str| {
        let mut command = program("kubectl");
        command
            .args(["--kubeconfig=kubeconfig", "--cache-dir=cache"])
            .arg(format!("--server=https://{}", ports.address(2)))
            .args(["--certificate-authority=apiserver.crt", "--token", &token])
            .args(["--namespace=limits", "--warnings-as-errors"])
            .args(arguments.split(' '));
        command
    };
    wait_until("the API server", || {
        let log = || fs::read_to_string(at("server.log")).unwrap();
        assert!(server.exit_status().is_none(), "{}", log());
        let ready = kubectl("get --raw=/readyz").output();
        ready.unwrap().status.success()
    });

    run(&mut kubectl("create namespace limits"));
    let standard = "label namespace limits pod-security.kubernetes.io/warn=restricted";
    run(&mut kubectl(standard));
    let created = run(kubectl("apply --validate=strict --filename").arg(shipped(MANIFEST)));
    assert_eq!(created.matches(" created").count(), objects().len());

    // The server checks a pod template less closely than a pod.
    let mut pod = spec("StatefulSet", "quorate")["template"].take();
    (pod["apiVersion"], pod["kind"]) = (json!("v1"), json!("Pod"));
    pod["metadata"]["name"] = json!("quorate-0");
    let claim = json!({"name": "data", "persistentVolumeClaim": {"claimName": "data-quorate-0"}});
    pod["spec"]["volumes"].as_array_mut().unwrap().push(claim);
    fs::write(at("pod.json"), pod.to_string()).unwrap();
    run(&mut kubectl("create serviceaccount default"));
    run(&mut kubectl("create --filename=pod.json"));
}

#[test]
fn the_objects_fit_each_other() {
    let set = spec("StatefulSet", "quorate");
    let (api, peers) = (
        spec("Service", "quorate"),
        spec("Service", text(&set["serviceName"])),
    );
    assert_eq!(set["podManagementPolicy"], "Parallel");
    assert_eq!(peers["publishNotReadyAddresses"], true);

    let pod = &set["template"]["spec"];
    let apart = &pod["affinity"]["podAntiAffinity"];
    let apart = &apart["requiredDuringSchedulingIgnoredDuringExecution"][0];
    for selector in [
        &api["selector"],
        &peers["selector"],
        &apart["labelSelector"]["matchLabels"],
        &spec("PodDisruptionBudget", "quorate")["selector"]["matchLabels"],
        &spec("NetworkPolicy", "quorate")["podSelector"]["matchLabels"],
    ] {
        assert_eq!(*selector, set["template"]["metadata"]["labels"]);
    }
    for port in items(&api["ports"]).chain(items(&peers["ports"])) {
        let target = named(&pod["containers"][0]["ports"], &port["targetPort"]);
        assert_eq!(target.unwrap()["containerPort"], port["port"]);
    }
}

#[test]
fn the_pods_containers_make_a_cluster_and_pass_their_probes() {
    let _turn = Turn::shared();
    let (dir, ports) = (tempfile::tempdir().unwrap(), Ports::claim());
    write_secrets(&dir.path().join("secrets"));
    write_readable(&dir.path().join("policy"), "policy.toml", POLICY);
    let (image, network) = (image(), Owned::new("network"));
    run(docker().args(["network", "create", &network.name]));

    let set = spec("StatefulSet", "quorate");
    let pod = &set["template"]["spec"];
    let container = &pod["containers"][0];
    let probes = ["startupProbe", "livenessProbe", "readinessProbe"];
    let probes = probes.map(|probe| &container[probe]["httpGet"]);
    let port = named(&container["ports"], &probes[0]["port"]).unwrap();
    let port = &port["containerPort"];
    let start = |index: usize| {
        let (name, owned) = (format!("quorate-{index}"), Owned::new("container"));
        let mut command = docker();
        command
            .args(["run", "--detach", "--read-only", "--cap-drop=ALL"])
            .args(["--name", &owned.name, "--network", &network.name])
            .args(["--dns=127.0.0.1", "--network-alias"])
            .arg(format!("{name}.{}", text(&set["serviceName"])))
            .arg(format!("--user={}", pod["securityContext"]["runAsUser"]))
            .arg(format!("--publish={}:{port}", ports.address(index)));
        for variable in items(&container["env"]) {
            let value = match variable["valueFrom"]["fieldRef"]["fieldPath"].as_str() {
                Some("metadata.name") => &name,
                _ => text(&variable["value"]),
            };
            command.arg(format!("--env={}={value}", text(&variable["name"])));
        }
        for mount in items(&container["volumeMounts"]) {
            let target = text(&mount["mountPath"]);
            let source = dir.path().join(text(&mount["name"]));
            command.arg(match named(&pod["volumes"], &mount["name"]) {
                Some(_) => format!("--volume={}:{target}:ro", source.display()),
                None => format!("--volume={target}"),
            });
        }
        run(command.arg(&image.name));
        owned
    };
    let replicas = set["replicas"].as_u64().unwrap() as usize;
    let containers: Vec<_> = (0..replicas).map(start).collect();
    let api = |index| Api::at(&ports.address(index));
    let nodes: Vec<_> = (0..replicas).map(api).collect();
    assert_guarded_cluster(&nodes);

    let [startup, liveness, readiness] = probes.map(|probe| text(&probe["path"]));
    nodes[0].wait_probe(readiness, 200);
    // Without a quorum a pod leaves the Service, and is not restarted.
    for other in &containers[1..] {
        run(docker().args(["kill", &other.name]));
    }
    nodes[0].wait_probe(readiness, 503);
    nodes[0].wait_probe(liveness, 200);
    nodes[0].wait_probe(startup, 200);
}
