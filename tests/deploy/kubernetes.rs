//! The chart, run by real kubelets.

use std::time::Duration;
use std::{fs, thread};

use serde_json::{Value, json};

use crate::common::{Api, CHECK_TOKEN, NEXT_TOKEN, assert_guarded_cluster, run};
use crate::load::Load;
use crate::support::machine::Turn;
use crate::support::process::quorate;
use crate::support::{wait_for, wait_until};
use crate::workers::Workers;

const PODS: [&str; 3] = ["quorate-0", "quorate-1", "quorate-2"];
/// Longer than the hook waits for a node that the quorum does not need, or that has lost its name.
const HELD: Duration = Duration::from_secs(13);

impl Workers {
    #[track_caller]
    fn kubectl(&self, arguments: &str) -> String {
        run(&mut self.plane.kubectl(arguments))
    }

    #[track_caller]
    fn install(&self, values: &str) {
        run(&mut self.plane.helm(&format!(
            "install quorate CHART --set-file=firstPolicy=policy.toml --set={values} \
             --set=image.repository={},image.tag=latest --wait --timeout=3m",
            self.repository
        )));
    }

    #[track_caller]
    fn upgrade(&self, values: &str) {
        let arguments = format!("upgrade quorate CHART --reuse-values --set={values}");
        run(&mut self.plane.helm(&arguments));
    }

    #[track_caller]
    fn wait_rollout(&self) {
        self.kubectl("rollout status statefulset quorate --timeout=4m");
    }

    /// Null if there is no such pod.
    fn pod(&self, name: &str) -> Value {
        let pods = self.plane.get("pods");
        let mut pods = pods["items"].as_array().unwrap().iter();
        let pod = pods.find(|it| it["metadata"]["name"] == name);
        pod.cloned().unwrap_or_default()
    }

    /// Deletes a pod, which cannot come back until the host that this gives is uncordoned.
    fn take_down(&self, pod: &str) -> String {
        let host = self.pod(pod)["spec"]["nodeName"]
            .as_str()
            .unwrap()
            .to_owned();
        self.kubectl(&format!("cordon {host}"));
        self.kubectl(&format!("delete pod {pod} --timeout=2m"));
        host
    }

    /// Waits until a command succeeds in each pod.
    #[track_caller]
    fn wait_in_each(&self, command: &str) {
        for pod in PODS {
            wait_until(command, || {
                let mut exec = self
                    .plane
                    .kubectl(&format!("exec {pod} -- quorate {command}"));
                exec.output().unwrap().status.success()
            });
        }
    }
}

#[test]
fn counts_stay_exact_through_a_rotation_a_deleted_pod_and_an_upgrade() {
    let _turn = Turn::alone();
    let cluster = Workers::start();
    // With no pause between pods, an update is both quicker and harsher than by default.
    cluster.install("service.type=NodePort,minReadySeconds=0");
    let port = &cluster.plane.get("service quorate")["spec"]["ports"][0]["nodePort"];
    let service = cluster
        .hosts
        .each_ref()
        .map(|host| Api::at(&format!("{}:{port}", host.address)));
    assert_guarded_cluster(&service);

    let before = service[0].used();
    let admitted = Load::during(&service, |load| {
        let tokens = json!({"stringData": {"check-token": format!("{CHECK_TOKEN}\n{NEXT_TOKEN}")}});
        cluster.kubectl(&format!("patch secret quorate --patch={tokens}"));
        cluster.wait_in_each(&format!("status --token={NEXT_TOKEN}"));
        for pod in PODS {
            assert_eq!(
                cluster.pod(pod)["status"]["containerStatuses"][0]["restartCount"],
                0
            );
        }

        cluster.kubectl("exec quorate-0 -- quorate member transfer-leader quorate-0");
        let host = cluster.take_down("quorate-0");
        load.wait_progress();

        // The update begins with the last pod, though the first is down.
        cluster.upgrade("image.tag=next");
        let stopping = wait_for("the update to begin", || {
            let pod = cluster.pod("quorate-2")["metadata"].take();
            pod["deletionTimestamp"].is_string().then_some(pod)
        });
        thread::sleep(HELD);
        load.wait_progress();
        assert_eq!(cluster.pod("quorate-2")["metadata"]["uid"], stopping["uid"]);

        cluster.kubectl(&format!("uncordon {host}"));
        cluster.wait_rollout();
        load.wait_progress();
        // A kept-alive connection may be closed under a caller, as its pod stops.
        let failures = load.failures.lock();
        assert!(
            !failures.iter().any(|it| it.contains("no_quorum")),
            "{failures:#?}"
        );
    });
    assert_eq!(service.each_ref().map(Api::used), [before + admitted; 3]);
    for pod in PODS {
        let image = &cluster.pod(pod)["spec"]["containers"][0]["image"];
        assert_eq!(*image, format!("{}:next", cluster.repository));
    }
}

#[test]
#[ignore = "takes about two minutes"]
fn with_tls_a_bad_image_is_rolled_back_and_a_new_release_finds_the_counts() {
    let _turn = Turn::alone();
    let cluster = Workers::start();
    let peers = PODS.map(|pod| format!("{pod}.quorate-peers"));
    run(quorate()
        .arg("certs")
        .arg(cluster.plane.at("certs"))
        .args(peers));
    fs::remove_file(cluster.plane.at("certs/ca.key")).unwrap();
    cluster.kubectl("create secret generic quorate-tls --from-file=certs");
    let values =
        "tls.existingSecret=quorate-tls,envoy.enabled=true,envoy.clientCaSecret=quorate-tls";
    cluster.install(values);
    let take = |pod: &str| cluster.kubectl(&format!("exec {pod} -- quorate check take"));
    take("quorate-2");

    // It stops at one pod.
    cluster.upgrade("image.tag=absent,image.pullPolicy=Never");
    let never = "jsonpath={.status.containerStatuses[0].state.waiting.reason}=ErrImageNeverPull";
    wait_until("the bad image", || {
        let wait = format!("wait pod/quorate-2 --for={never} --timeout=1s");
        cluster
            .plane
            .kubectl(&wait)
            .output()
            .unwrap()
            .status
            .success()
    });
    take("quorate-1");
    run(&mut cluster.plane.helm("rollback quorate"));
    cluster.wait_rollout();
    take("quorate-2");
    let hooks =
        cluster.kubectl("get events --field-selector=reason=FailedPreStopHook --output=name");
    assert_eq!(hooks, "");

    // The two that are left do not wait for the third, which will never come.
    let host = cluster.take_down("quorate-0");
    run(&mut cluster.plane.helm("uninstall quorate"));
    cluster.kubectl("wait pods --all --for=delete --timeout=2m");
    cluster.kubectl(&format!("uncordon {host}"));
    cluster.install(values);
    let usage = cluster.kubectl("exec quorate-0 -- quorate usage stock --json");
    assert_eq!(
        serde_json::from_str::<Value>(&usage).unwrap()["used"],
        3,
        "{usage}"
    );
}
