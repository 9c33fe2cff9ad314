//! cluster/monitoring/, and docs/monitoring.md, against Prometheus, an OTLP receiver and a real cluster.

use std::collections::BTreeSet;
use std::fs;
use std::io::{Write, pipe};
use std::process::Command;
use std::time::Duration;

use axum::Router;
use metrics_exporter_prometheus::PrometheusBuilder;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

use crate::common::{read_shipped, run, shipped};
use crate::support::cluster::Cluster;
use crate::support::http::Client;
use crate::support::machine::{Ports, Turn};
use crate::support::process::{Process, read_log};
use crate::support::wait_until;

const ALERTS: &str = "cluster/monitoring/alerts.yml";
const DASHBOARD: &str = "cluster/monitoring/dashboard.json";
const CONFIG: &str = "cluster/monitoring/prometheus.yml";
const RULE_TESTS: &str = "cluster/monitoring/alerts.test.yml";

const POLICY: &str = r#"
[limits]
burst = { kind = "rate", limit = 30, window = "1m", per = ["account"] }
trial = { kind = "rate", limit = 1, window = "1h", shadow = true }
stock = { kind = "quota", limit = 1000, period = "forever" }

[operations]
read = { limits = ["burst"] }
take = { limits = ["trial", "stock"] }
"#;

fn alert_names() -> Vec<String> {
    let file: Value = serde_saphyr::from_str(&read_shipped(ALERTS)).unwrap();
    let groups = file["groups"].as_array().unwrap().iter();
    let rules = groups.flat_map(|group| group["rules"].as_array().unwrap());
    let name = |rule: &Value| rule["alert"].as_str().unwrap().to_owned();
    rules.map(name).collect()
}

/// With Grafana's variables filled in.
fn panel_queries() -> Vec<String> {
    let dashboard = read_shipped(DASHBOARD)
        .replace("$job", "quorate")
        .replace("$__rate_interval", "1m");
    let dashboard: Value = serde_json::from_str(&dashboard).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    panels
        .filter(|panel| panel["type"] != "row")
        .flat_map(|panel| panel["targets"].as_array().unwrap())
        .map(|target| target["expr"].as_str().unwrap().to_owned())
        .collect()
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("quorate_")).collect()
}

/// An application that uses the Rust client, and exports its metrics with no settings.
struct Application {
    address: String,
    client: quorate::Client,
    runtime: Runtime,
}

impl Application {
    fn calling(cluster: &Cluster) -> Application {
        let exporter = PrometheusBuilder::new().install_recorder().unwrap();
        let nodes = cluster.nodes.iter().map(|node| &node.address);
        let client = quorate::Client::builder(nodes).build().unwrap();
        let runtime = Runtime::new().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let router = Router::new().fallback(async move || exporter.render());
        runtime.spawn(axum::serve(listener, router).into_future());
        Application {
            address,
            client,
            runtime,
        }
    }

    fn check(&self) -> Result<quorate::Admission, quorate::Error> {
        let request = quorate::Request::operation("take").deadline(Duration::from_secs(3));
        self.runtime.block_on(self.client.check(&request))
    }
}

/// The shipped configuration, aimed at a test's cluster and scraping it quickly.
struct Prometheus {
    client: Client,
    _process: Process,
    _ports: Ports,
}

impl Prometheus {
    fn watching(cluster: &Cluster, application: &Application) -> Prometheus {
        let mut config: Value = serde_saphyr::from_str(&read_shipped(CONFIG)).unwrap();
        config["global"] = json!({"scrape_interval": "500ms", "evaluation_interval": "500ms"});
        let targets: Vec<_> = cluster.nodes.iter().map(|node| &node.address).collect();
        config["scrape_configs"][0]["static_configs"] = json!([{"targets": targets}]);
        let targets = json!([{"targets": [application.address]}]);
        let jobs = config["scrape_configs"].as_array_mut().unwrap();
        jobs.push(json!({"job_name": "application", "static_configs": targets}));
        let dir = cluster.dir.path();
        fs::write(dir.join("prometheus.yml"), config.to_string()).unwrap();
        fs::copy(shipped(ALERTS), dir.join("alerts.yml")).unwrap();

        let ports = Ports::claim();
        let mut command = Command::new("prometheus");
        command
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=series"])
            .arg(format!("--web.listen-address={}", ports.address(0)))
            .current_dir(dir);
        let process = Process::spawn(&mut command, &dir.join("prometheus.log"));
        let client = Client::new(&ports.address(0));
        wait_until("Prometheus to start", || {
            let answer = client.send("GET", "/-/ready", &[], "");
            answer.is_ok_and(|answer| answer.status == 200)
        });
        Prometheus {
            client,
            _process: process,
            _ports: ports,
        }
    }

    /// Asserts that the query parses, and says whether it finds a number.
    fn finds(&self, query: &str) -> bool {
        let encoded = utf8_percent_encode(query, NON_ALPHANUMERIC);
        let path = format!("/api/v1/query?query={encoded}");
        let answer = self.client.send("GET", &path, &[], "").unwrap();
        assert!(answer.status == 200, "{query}: {answer:?}");
        let series = answer["data"]["result"].as_array().unwrap();
        series.iter().any(|series| series["value"][1] != "NaN")
    }

    #[track_caller]
    fn wait_finds(&self, query: &str) {
        wait_until(query, || self.finds(query));
    }
}

/// Admits, refuses, recalls slices, settles and fails, so that each labelled counter appears.
fn do_everything(cluster: &Cluster) {
    let read = json!({"operation": "read", "keys": {"account": rand::random::<u32>()}});
    // One node borrows a slice, which the next then needs.
    for _ in 0..5 {
        cluster[0].check(&read).is(200);
    }
    wait_until("a 429", || cluster[1].check(&read).status == 429);
    for node in &cluster.nodes {
        let reserved = node.reserve(&json!({"operation": "take"})).is(200);
        node.confirm(&reserved).is(200);
        node.check(&json!({"operation": "none"})).is(400);
    }
}

#[test]
fn promtool_accepts_the_configuration_and_passes_the_rules_tests() {
    let promtool = |words: [&str; 2], file| {
        run(Command::new("promtool").args(words).arg(shipped(file)));
    };
    promtool(["check", "config"], CONFIG);
    promtool(["test", "rules"], RULE_TESTS);
}

#[test]
fn every_alert_is_tested_and_documented() {
    let tests: Value = serde_saphyr::from_str(&read_shipped(RULE_TESTS)).unwrap();
    let tests = tests["tests"].as_array().unwrap().iter();
    let fired: BTreeSet<_> = tests
        .flat_map(|test| test["alert_rule_test"].as_array().unwrap())
        .filter(|case| case["exp_alerts"].is_array())
        .map(|case| case["alertname"].as_str().unwrap().to_owned())
        .collect();
    assert_eq!(fired, alert_names().into_iter().collect());

    let manual = read_shipped("docs/monitoring.md");
    for alert in fired {
        assert!(manual.contains(&format!("| `{alert}` |")), "{alert}");
    }
}

#[test]
fn a_real_cluster_feeds_every_rule_and_panel() {
    let _turn = Turn::alone();
    let cluster = Cluster::new(3, POLICY);
    let secret = cluster.dir.path().join("secret");
    fs::write(&secret, "s3cret\n").unwrap();
    let flag = format!("--cluster-secret-file={}", secret.display());
    let cluster = cluster
        .with_command(|_, it| it.push(flag.clone()))
        .started();
    let application = Application::calling(&cluster);
    let prometheus = Prometheus::watching(&cluster, &application);
    do_everything(&cluster);
    prometheus.wait_finds("count(up == 1) == 4");
    do_everything(&cluster);

    let files = read_shipped(ALERTS) + &read_shipped(DASHBOARD);
    for name in metric_names(&files) {
        prometheus.wait_finds(name);
    }
    for query in panel_queries() {
        prometheus.wait_finds(&query);
    }

    let manual = read_shipped("docs/monitoring.md");
    let nodes = cluster.nodes.iter().map(|node| node.client());
    for target in nodes.chain([Client::new(&application.address)]) {
        let page = target
            .send("GET", "/metrics", &[], "")
            .unwrap()
            .is(200)
            .text;
        let types = page.lines().filter(|line| line.starts_with("# TYPE"));
        for name in types.flat_map(metric_names) {
            let quoted = format!("`{}`", name.trim_start_matches("quorate_"));
            assert!(manual.contains(&quoted), "the manual lacks {name}");
        }
    }

    // An alert is in ALERTS from when its condition holds, before its `for` has passed.
    let alert = |labels: &str| format!("ALERTS{{{labels}}}");
    fs::write(&secret, "").unwrap();
    prometheus.wait_finds(&alert(
        r#"alertname="QuorateReloadFailed", flag="cluster-secret-file""#,
    ));
    let no_quorum = alert(r#"alertname="QuorateNoQuorum""#);
    let (_, followers) = cluster.roles();
    followers[0].kill();
    let (name, address) = (&followers[0].name, &followers[0].address);
    for labels in [
        format!(r#"alertname="QuorateMemberMissing", member="{name}""#),
        format!(r#"alertname="QuorateNodeDown", instance="{address}""#),
    ] {
        prometheus.wait_finds(&alert(&labels));
    }
    wait_until("a quorum of two", || !prometheus.finds(&no_quorum));
    application.check().unwrap();
    let failure = alert(r#"alertname="QuorateClientFailures", reason="unavailable""#);
    assert!(!prometheus.finds(&failure));
    followers[1].kill();
    prometheus.wait_finds(&no_quorum);
    application.check().unwrap_err();
    prometheus.wait_finds(&failure);
    prometheus.wait_finds(&alert(r#"alertname="QuorateClientRetriesHigh""#));
}

/// What a terminal has been sent, without its escape sequences and spaces.
fn on_screen(output: &str) -> String {
    let is_final = |it: char| it.is_ascii_alphabetic();
    let texts = output
        .split('\x1b')
        .filter_map(|it| it.split_once(is_final));
    String::from_iter(texts.flat_map(|it| it.1.split_whitespace()))
}

/// otel-tui is the OpenTelemetry Collector's own OTLP receiver, with a terminal for its exporter.
#[test]
fn a_real_otlp_receiver_gets_a_span_that_is_a_child_of_the_callers() {
    let (trace, parent) = ("4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7");
    for protocol in ["http/protobuf", "http/json"] {
        let ports = Ports::claim();
        let cluster = Cluster::new(1, POLICY).with_variables(&[
            &format!("OTEL_EXPORTER_OTLP_ENDPOINT=http://{}", ports.address(0)),
            &format!("OTEL_EXPORTER_OTLP_PROTOCOL={protocol}"),
            "OTEL_EXPORTER_OTLP_HEADERS=authorization=Bearer%20s3cret",
            "OTEL_BSP_SCHEDULE_DELAY=50",
        ]);
        // It outlives its terminal, so it is tied to the process that holds that.
        let line = format!(
            "stty rows 70 cols 220; exec setpriv --pdeathsig KILL otel-tui --host 127.0.0.1 \
             --http {} --grpc {} --disable-internal-metrics",
            ports.port(0),
            ports.port(1)
        );
        let ((keys, mut keyboard), log) = (pipe().unwrap(), cluster.dir.path().join("screen"));
        let mut command = Command::new("script");
        command.args(["--quiet", "--flush", "--command", &line, "/dev/null"]);
        command.envs([
            ("TERM", "xterm"),
            ("SHELL", "/bin/sh"),
            ("AUTH_TOKEN", "s3cret"),
        ]);
        let mut receiver = Process::spawn(command.stdin(keys), &log);
        wait_until("the receiver to listen", || {
            assert!(receiver.exit_status().is_none(), "{}", read_log(&log));
            Client::new(&ports.address(0))
                .send("GET", "/", &[], "")
                .is_ok()
        });

        let cluster = cluster.started();
        let headers = [("traceparent", &*format!("00-{trace}-{parent}-01"))];
        let answer =
            (cluster[0].client()).send("POST", "/v1/check", &headers, r#"{"operation": "take"}"#);
        answer.unwrap().is(200);
        let shows = |text: &str| wait_until(text, || on_screen(&read_log(&log)).contains(text));
        shows(&format!("quorate({trace})"));
        keyboard.write_all(b"\r").unwrap();
        shows(&format!("parentspanid:{parent}"));
        for text in [
            "name:POST/v1/check",
            "kind:Server",
            "quorate.operation:take",
            "quorate.allowed:true",
            "quorate.cost:1",
        ] {
            shows(text);
        }
    }
}
