//! What the client reports, through an exporter with no settings.

use std::time::Duration;

use metrics_exporter_prometheus::PrometheusBuilder;
use quorate::Request;

use crate::common::{POLICY, client, request};
use crate::relay::{Relay, Step};
use crate::support::cluster::Cluster;

#[test]
fn attempts_and_failures_are_counted_and_a_refusal_is_no_failure() {
    let cluster = Cluster::start(1, POLICY);
    let relay = Relay::to(
        &cluster[0],
        (0..7).map(|_| Step::unavailable("not_applied")),
    );
    let recorder = PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let client = client(&[relay.address.as_str(); 4]);
    let page = recorder.handle().render();
    assert!(page.contains(r#"quorate_client_failures_total{reason="unavailable"} 0"#));

    // On this thread, so that the recorder hears of the tasks too.
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().build().unwrap().block_on(async {
        let hurried = request("spend", "a").deadline(Duration::from_millis(1250));
        client.check(&hurried).await.unwrap_err();
        client.check(&request("scarce", "a")).await.unwrap();
        client.check(&request("scarce", "a")).await.unwrap_err();
        client
            .check(&Request::operation("spend"))
            .await
            .unwrap_err();
        client
            .check(&Request::operation("absent"))
            .await
            .unwrap_err();
        let mut login = client.reserve(&request("login", "a")).await.unwrap();
        login.confirm().await.unwrap();
    });
    let page = recorder.handle().render();
    let series = page
        .lines()
        .filter_map(|line| line.strip_prefix("quorate_client_"));
    let mut counted: Vec<_> = series.filter(|line| !line.ends_with(" 0")).collect();
    counted.sort();
    assert_eq!(
        counted,
        [
            r#"calls_total{call="check",attempts="1"} 3"#,
            r#"calls_total{call="check",attempts="4+"} 2"#,
            r#"calls_total{call="confirm",attempts="1"} 1"#,
            r#"calls_total{call="reserve",attempts="1"} 1"#,
            r#"failures_total{reason="misconfigured"} 1"#,
            r#"failures_total{reason="unavailable"} 1"#,
        ]
    );
}
