//! What the chart renders, and what an API server makes of that.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::common::{read_shipped, refused, run, shipped};
use crate::control_plane::{ControlPlane, helm};
use crate::support::machine::Turn;

const MANIFEST: &str = "cluster/kubernetes/quorate.yaml";

/// Every value that adds something to an object of Kubernetes' own.
const OPTIONS: &str = r#"
image: {repository: "registry.example:5000/quorate", tag: "1.10", pullPolicy: Always}
imagePullSecrets: [{name: pull}]
replicas: 5
existingSecret: tokens
webhooks: true
tls: {existingSecret: certs}
envoy: {enabled: true, clientCaSecret: gateways}
service: {type: LoadBalancer, annotations: {a: b}}
persistence: {size: 1.5Ti, storageClass: quick}
resources: {limits: {memory: 8Gi}}
antiAffinity: preferred
nodeSelector: {disk: quick}
tolerations: [{key: limits, operator: Exists}]
priorityClassName: system-cluster-critical
podAnnotations: {a: "1"}
podLabels: {team: billing}
terminationGracePeriodSeconds: 6048000
extraEnv: [{name: QUORATE_LOG_FORMAT, value: text}]
extraVolumes: [{name: scratch, emptyDir: {}}]
extraVolumeMounts: [{name: scratch, mountPath: /scratch}]
"#;

fn render(arguments: &str) -> Vec<Value> {
    let text = run(&mut helm(&format!("template {arguments}")));
    let parse = |text| serde_saphyr::from_str(text).unwrap();
    text.split("\n---\n").map(parse).collect()
}

fn spec<'a>(objects: &'a [Value], kind: &str, name: &str) -> &'a Value {
    let is_it = |it: &&Value| it["kind"] == kind && it["metadata"]["name"] == name;
    &objects.iter().find(is_it).expect(kind)["spec"]
}

#[test]
fn the_plain_manifests_are_what_it_renders() {
    assert!(
        run(&mut helm("template quorate CHART")) == read_shipped(MANIFEST).trim(),
        "run: helm template quorate cluster/helm/quorate > {MANIFEST}"
    );
}

#[test]
fn it_passes_the_linter_and_has_the_crates_version() {
    run(&mut helm("lint --strict CHART"));
    let chart = read_shipped("cluster/helm/quorate/Chart.yaml");
    let chart: Value = serde_saphyr::from_str(&chart).unwrap();
    for field in ["version", "appVersion"] {
        assert_eq!(chart[field], env!("CARGO_PKG_VERSION"));
    }
}

#[test]
fn a_value_that_cannot_work_is_refused_by_name() {
    for (value, reason) in [
        ("replicaCount=5", "replicaCount"),
        ("replicas=0", "replicas"),
        ("tls.enabled=true", "enabled"),
        ("persistence.size=20GB", "size"),
        ("antiAffinity=soft", "antiAffinity"),
        ("serviceMonitor.interval=1m", "interval"),
        ("terminationGracePeriodSeconds=5", "terminationGrace"),
        ("podLabels.app\\.kubernetes\\.io/name=other", "podLabels"),
        ("envoy.clientCaSecret=gateways", "needs envoy.enabled"),
        ("firstPolicy=policy.toml", "--set-file"),
        ("image.repository=reg.example:5000/q:0.2.0", "image.tag"),
        ("fullnameOverride=a.b", "cannot name"),
        (
            &format!("fullnameOverride={}", "a".repeat(53)),
            "at most 52",
        ),
    ] {
        refused(helm("template quorate CHART --set").arg(value), reason);
    }
}

#[test]
fn the_objects_of_any_release_select_its_own_pods() {
    let values = "--set=serviceMonitor.enabled=true,tls.existingSecret=certs --namespace=billing";
    let objects = render(&format!("eu CHART {values}"));
    let spec = |kind, name| spec(&objects, kind, name);
    let (set, monitor) = (
        spec("StatefulSet", "eu-quorate"),
        spec("ServiceMonitor", "eu-quorate"),
    );
    let apart = &set["template"]["spec"]["affinity"]["podAntiAffinity"];
    let apart = &apart["requiredDuringSchedulingIgnoredDuringExecution"][0];
    let labels = json!({"app.kubernetes.io/name": "eu-quorate"});
    for selector in [
        &set["template"]["metadata"]["labels"],
        &spec("Service", "eu-quorate")["selector"],
        &spec("Service", set["serviceName"].as_str().unwrap())["selector"],
        &apart["labelSelector"]["matchLabels"],
        &spec("PodDisruptionBudget", "eu-quorate")["selector"]["matchLabels"],
        &spec("NetworkPolicy", "eu-quorate")["podSelector"]["matchLabels"],
        &monitor["selector"]["matchLabels"],
    ] {
        assert_eq!(*selector, labels);
    }
    assert!(objects.iter().all(|it| it["metadata"]["labels"] == labels));

    let scrape = &monitor["endpoints"][0];
    assert_eq!(
        scrape["port"],
        spec("Service", "eu-quorate")["ports"][0]["name"]
    );
    assert_eq!(scrape["tlsConfig"]["ca"]["secret"]["name"], "certs");
    // The alerts need a job that starts with `quorate`.
    assert_eq!(
        scrape["relabelings"][0]["replacement"],
        "quorate/billing/eu-quorate"
    );
}

/// One test, since a server takes seconds to start.
#[test]
fn an_api_server_takes_every_option_and_the_place_of_the_last_release() {
    let _turn = Turn::shared();
    let plane = ControlPlane::start("127.0.0.1");

    // As Windows saves it.
    let policy = "\u{feff}# é\r\n".encode_utf16().flat_map(u16::to_le_bytes);
    fs::write(plane.at("policy.toml"), Vec::from_iter(policy)).unwrap();
    fs::write(plane.at("options.yaml"), OPTIONS).unwrap();
    let options = "eu CHART --values=options.yaml --set-file=firstPolicy=policy.toml";
    let rendered = run(&mut plane.helm(&format!("template {options}")));
    fs::write(plane.at("rendered.yaml"), rendered).unwrap();
    run(&mut plane.kubectl("create --dry-run=server --validate=strict --filename=rendered.yaml"));
    run(&mut plane.helm(&format!("install {options}")));
    let stored = plane.get("configmap eu-quorate");
    assert_eq!(stored["binaryData"]["policy.toml"], "//4jACAA6QANAAoA");

    // The server checks a pod template less closely than a pod.
    let mut pod = plane.get("statefulset eu-quorate")["spec"]["template"].take();
    (pod["apiVersion"], pod["kind"]) = (json!("v1"), json!("Pod"));
    pod["metadata"]["name"] = json!("eu-quorate-0");
    let claim = json!({"name": "data", "persistentVolumeClaim": {"claimName": "data"}});
    pod["spec"]["volumes"].as_array_mut().unwrap().push(claim);
    plane.create(&pod);

    let shrink = |to: u8| plane.helm(&format!("upgrade {options} --set=replicas={to}"));
    refused(&mut shrink(2), "2 of the 5 that run are no quorum");
    run(&mut shrink(3));

    let script = read_shipped(".ci/last-release");
    let commit = script.lines().find_map(|it| it.strip_prefix("commit="));
    let last = run(Command::new("git")
        .args(["show", &format!("{}:{MANIFEST}", commit.unwrap())])
        .current_dir(shipped("")));
    fs::write(plane.at("last.yaml"), last).unwrap();
    run(&mut plane.kubectl("apply --filename=last.yaml"));
    run(plane
        .kubectl("apply --validate=strict --filename")
        .arg(shipped(MANIFEST)));
    let adopt = "install quorate CHART --take-ownership --force-conflicts --set=image.tag=next";
    run(&mut plane.helm(adopt));
    let set = plane.get("statefulset quorate");
    let container = &set["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(container["image"], "quorate:next");
    assert_eq!(
        container["lifecycle"]["preStop"]["exec"]["command"][1],
        "pre-stop"
    );
}
