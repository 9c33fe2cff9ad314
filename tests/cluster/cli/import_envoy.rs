//! `quorate policy import-envoy`.

use serde_json::json;

use super::{Run, command, run, run_at, write};
use crate::support::cluster::Cluster;

const EDGE: &str = "\
domain: edge
descriptors:
  - key: user
    detailed_metric: true
    rate_limit:
      unit: year
      requests_per_unit: 3
";
const MORE: &str = "domain: edge\ndescriptors: [{ key: plan }]\n";

fn import(second: impl AsRef<[u8]>, arguments: &str) -> Run {
    let dir = tempfile::tempdir().unwrap();
    write(dir.path(), "edge.yaml", EDGE);
    write(dir.path(), "second.yaml", second);
    run(command(&format!("policy import-envoy {arguments}")).current_dir(&dir))
}

#[test]
fn the_policy_goes_to_stdout_and_a_cluster_runs_it() {
    let imported = import("", "edge.yaml")
        .exits(0)
        .prints("`apply_on_stream_done` cannot enforce a limit")
        .complains("edge.yaml:4:5")
        .complains("`detailed_metric` is dropped")
        .complains("a refused request does not count");
    let dir = tempfile::tempdir().unwrap();
    let path = write(dir.path(), "policy.toml", &imported.stdout);
    run(command("policy validate").arg(path)).prints("1 limit, 1 operation, 0 plans.");

    let cluster = Cluster::start(1, &imported.stdout);
    let check = |line| run_at(&cluster[0], line);
    check("check edge.user user=a --cost 3").exits(0);
    check("check edge.user user=a").exits(1);
    check("check edge.user user=b").exits(0);
}

#[test]
fn a_rejection_names_its_file_and_prints_no_policy() {
    let misspelled = EDGE.replace("edge", "other").replace("year", "yaer");
    let rejected = import(&misspelled, "edge.yaml second.yaml")
        .exits(1)
        .complains("second.yaml:6:7")
        .complains("did you mean `year`?")
        .complains("second.yaml cannot be imported");
    assert_eq!(rejected.stdout, "");
    import(&misspelled, "second.yaml --json")
        .exits(1)
        .has(json!({"error": {"problems": [{"line": 6}]}}));
    import(b"domain: caf\xe9", "second.yaml")
        .exits(1)
        .complains("second.yaml is not UTF-8");
    import(" ".repeat(5 << 20), "second.yaml")
        .exits(1)
        .complains("second.yaml is over the limit");
    import("", "").exits(2);
}

#[test]
fn files_of_one_domain_merge_with_a_flag() {
    import(MORE, "edge.yaml second.yaml")
        .exits(1)
        .complains("--merge-domains");
    let merged = import(MORE, "edge.yaml second.yaml --merge-domains --json")
        .exits(0)
        .has(json!({"warnings": [{"file": "edge.yaml", "problems": [{"line": 4}]}]}));
    let policy = merged.json()["policy"].to_string();
    assert!(policy.contains("edge.user") && policy.contains("edge.plan"));
}
