//! cluster/kubernetes/quorate.yaml. There is no kubelet here, so a real API server judges the
//! objects, and Docker runs the pods' containers.

use std::fs;

use serde_json::{Value, json};

use crate::common::{
    Api, POLICY, assert_guarded_cluster, read_shipped, run, shipped, write_readable, write_secrets,
};
use crate::control_plane::ControlPlane;
use crate::docker::{Owned, docker, image};
use crate::support::machine::{Ports, Turn};
use crate::support::process::{Process, read_log};
use crate::support::{wait_for, wait_until};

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
    let plane = ControlPlane::start();
    let kubectl = |arguments| plane.kubectl(arguments);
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
    fs::write(plane.at("pod.json"), pod.to_string()).unwrap();
    run(&mut kubectl("create --filename=pod.json"));
}

/// The test stands in for the kubelets, and says which pods are ready.
#[test]
fn an_update_stops_no_ready_pod_while_another_is_down() {
    let _turn = Turn::shared();
    let mut plane = ControlPlane::start();
    plane.start_controllers();
    let pods = || {
        let list = run(&mut plane.kubectl("get pods --output=json"));
        serde_json::from_str::<Value>(&list).unwrap()["items"].take()
    };
    let is_new = |pod: &Value| pod["spec"]["containers"][0]["image"] != "earlier";
    let wait_new = |expected: usize| {
        wait_for("the pods", || {
            let pods = pods();
            let new: Vec<_> = items(&pods).map(is_new).collect();
            let count = new.iter().filter(|it| **it).count();
            assert!(count <= expected, "{new:?}");
            (new.len() == 3 && count == expected).then_some(new)
        })
    };
    let set_ready = |index: usize, status: &str| {
        let conditions = json!([{"type": "Ready", "status": status}]);
        let patch = json!({"status": {"phase": "Running", "conditions": conditions}});
        run(&mut plane.kubectl(&format!(
            "patch pod quorate-{index} --subresource=status --patch={patch}"
        )));
    };

    // As version 0.1 was deployed. All three start, though none is ready.
    let mut earlier = objects();
    let set = earlier.last_mut().unwrap()["spec"].as_object_mut().unwrap();
    set.remove("updateStrategy");
    set["template"]["spec"]["containers"][0]["image"] = json!("earlier");
    let list = json!({"apiVersion": "v1", "kind": "List", "items": earlier});
    fs::write(plane.at("earlier.json"), list.to_string()).unwrap();
    run(&mut plane.kubectl("apply --filename=earlier.json"));
    wait_new(0);
    for (index, status) in ["True", "False", "True"].into_iter().enumerate() {
        set_ready(index, status);
    }

    run(plane.kubectl("apply --filename").arg(shipped(MANIFEST)));
    let mut roll = plane.client(shipped("cluster/kubernetes/roll").to_str().unwrap());
    let log = plane.at("roll.log");
    let mut roll = Process::spawn(&mut roll, &log);
    for count in 1..=3 {
        // It says so only after it has tried each pod that is left.
        let waits = format!("{count} are up to date and 2 are ready");
        wait_until(&waits, || {
            assert!(roll.exit_status().is_none(), "{}", read_log(&log));
            read_log(&log).contains(&waits)
        });
        let new = wait_new(count);
        assert!(new[1], "the pod that is down goes first");
        (0..3)
            .filter(|index| new[*index])
            .for_each(|index| set_ready(index, "True"));
    }
    assert!(roll.wait().success(), "{}", read_log(&log));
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
