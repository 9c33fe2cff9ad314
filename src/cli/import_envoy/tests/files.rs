//! envoyproxy/ratelimit's configuration inside the files that deploy it.

use serde_json::json;

use super::{CONFIG, import, imported, rejected};

const OTHER_OBJECTS: &str = "\
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
spec:
  global: { domain: edge, timeout: 1s }
  local: { descriptors: [{ entries: [{ key: a, value: b }] }] }
---
apiVersion: v1
kind: ConfigMap
data:
  start.sh: |
    echo \"the domain: $1\": {
";

fn indented(text: &str, spaces: usize) -> String {
    let line = |line| format!("{}{line}\n", " ".repeat(spaces));
    text.lines().map(line).collect()
}

/// The text starts on line 7.
fn config_map(text: &str) -> String {
    let head = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: ratelimit\ndata:";
    format!("{head}\n  config.yaml: |\n{}", indented(text, 4))
}

#[test]
fn a_configuration_gives_one_policy_whatever_holds_it() {
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"c.yaml": CONFIG}});
    let mut applied = object.clone();
    applied["metadata"] = json!({"annotations": {"last-applied": object.to_string()}});
    let values = format!("ratelimit:\n  config: |-\n{}", indented(CONFIG, 4));
    for file in [
        format!("---\n# Nothing.\n---\n{CONFIG}---\n"),
        config_map(CONFIG),
        config_map(&format!("---\n{CONFIG}")).replace('\n', "\r\n"),
        format!("{OTHER_OBJECTS}---\n{}", config_map(CONFIG)),
        json!({"kind": "List", "items": [applied]}).to_string(),
        format!("domain: example.com\n{values}"),
        format!("limits:\n  enabled: true\n{}", indented(CONFIG, 2)),
        format!("base: &it\n{}config: *it\n", indented(CONFIG, 2)),
        format!("helm:\n  values: |\n{}", indented(&values, 4)),
    ] {
        assert_eq!(imported(&file).text, imported(CONFIG).text, "{file}");
    }
}

#[test]
fn a_broken_configuration_is_rejected_at_its_line_and_never_left_out() {
    let good = config_map(&CONFIG.replace("edge", "other"));
    for (right, wrong, part) in [
        ("minute", "minutes", "line 13: unknown unit"),
        ("value: free", "value: a: b", "line 10: not valid YAML"),
        ("descriptors", "descriptor", "line 8: unknown field"),
        ("domain: edge", "", "has no `domain`"),
        ("edge", "other", "is in this file twice"),
    ] {
        let broken = config_map(&CONFIG.replacen(right, wrong, 1));
        let file = format!("{broken}---\n{good}");
        rejected(&[&file], false, part);
        rejected(&[&file.replace('\n', "\r\n")], false, part);
    }
    rejected(&["a: { descriptors: [key: k] }"], false, "has no `domain`");
    rejected(&[OTHER_OBJECTS], false, "no `domain` with `descriptors`");
}

#[test]
fn documents_share_a_domain_when_asked_to() {
    let file = "{ domain: d, descriptors: [key: a] }\n---\n{ domain: d, descriptors: [key: b] }";
    assert_eq!(import(&[file], true).unwrap().policy.operations.len(), 2);
}

#[test]
fn aliases_are_bounded_over_all_documents() {
    let level = |n: usize| format!("l{n}: &l{n} [*l{0}, *l{0}]\n", n - 1);
    let document = format!(
        "---\nl0: &l0 []\n{}",
        (1..18).map(level).collect::<String>()
    );
    rejected(&[&document], false, "has no `domain`");
    rejected(&[&document.repeat(8)], false, "aliases are expanded");
}

#[test]
fn what_pasting_and_joining_do_to_a_file_is_named() {
    for (file, part) in [
        (format!("```yaml\n{CONFIG}```\n"), "Markdown fence"),
        (CONFIG.replacen(": ", ":\u{a0}", 1), "U+00A0"),
        (config_map(&CONFIG.replacen(": ", ":\u{a0}", 1)), "line 7"),
        (CONFIG.repeat(2), "put `---` between"),
    ] {
        rejected(&[&file], false, part);
    }
}
