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
        .prints("must have a `hits_addend` of 0")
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

#[test]
fn a_config_map_several_documents_and_helm_values_give_the_bare_files_policy() {
    let other = EDGE.replace("edge", "other");
    let bare = import(&other, "edge.yaml second.yaml").exits(0).stdout;
    let [first, second] = [EDGE, &other].map(|it| it.replace('\n', "\n    "));
    for wrapped in [
        format!("---\n{EDGE}---\n{other}"),
        format!("\u{feff}{EDGE}---\n\u{feff}{other}"),
        format!(
            "apiVersion: v1\nkind: ConfigMap\ndata:\n  a.yaml: |\n    {first}\n  b.yaml: |\n    {second}"
        ),
        format!("replicas: 2\nconfigs:\n  - {first}\n  - {second}"),
    ] {
        assert_eq!(import(wrapped, "second.yaml").exits(0).stdout, bare);
    }
}

#[test]
fn a_rule_keeps_its_count_when_one_that_reads_alike_is_added() {
    let rule = |value| {
        format!(
            "- {{ key: k, value: {value}, rate_limit: {{ unit: year, requests_per_unit: 1 }} }}\n"
        )
    };
    let policy = |rules: String| {
        let config = format!("domain: d\ndescriptors:\n{rules}");
        import(config, "second.yaml").exits(0).stdout
    };
    let cluster = Cluster::start(1, &policy(rule("a_b")));
    run_at(&cluster[0], "check d.k_a_b").exits(0);
    let edited = policy(rule("a/b") + &rule("a_b"));
    let path = write(cluster.dir.path(), "edited.toml", edited);
    run_at(&cluster[0], &format!("policy apply {path}")).exits(0);
    run_at(&cluster[0], "check d.k_a_b")
        .exits(1)
        .prints("d.k_a_b");
}
