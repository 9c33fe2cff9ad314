//! Importing envoyproxy/ratelimit's YAML: what is kept, what is dropped and what is rejected.

mod files;
mod model;

use std::collections::BTreeSet;

use super::{ImportError, Imported, YamlFile, import_envoy};
use crate::policy::tests::{assert_only, load};
use crate::policy::{Allowance, Policy};

const CONFIG: &str = "\
domain: edge
descriptors:
  - key: plan
    value: free
    descriptors:
      - key: user
        rate_limit: { name: free, unit: minute, requests_per_unit: 8 }
      - key: user
        value: 007
  - key: path
    value: /files/*
    share_threshold: true
    shadow_mode: true
    rate_limit: { unit: day, requests_per_unit: 0 }
  - key: staff
    value: yes
    rate_limit: { unlimited: true, replaces: [{ name: free }] }
";

fn import(texts: &[&str], merges: bool) -> Result<Imported, ImportError> {
    let file = |(number, text): (usize, &&str)| YamlFile {
        name: format!("{number}.yaml"),
        text: text.to_string(),
    };
    let files: Vec<YamlFile> = texts.iter().enumerate().map(file).collect();
    import_envoy(&files, merges)
}

#[track_caller]
fn imported(text: &str) -> Policy {
    let imported = import(&[text], false);
    let imported = imported.unwrap_or_else(|error| panic!("{error}\nin\n{text}"));
    imported.policy
}

#[track_caller]
fn rejected(texts: &[&str], merges: bool, part: &str) {
    match import(texts, merges) {
        Err(ImportError::Rejected { file, problems }) => {
            assert_eq!(file, texts.len() - 1);
            assert_only(&problems.0, part);
        }
        other => panic!("{part}: {other:?}"),
    }
}

fn with_descriptors(descriptors: &str) -> String {
    format!("domain: d\ndescriptors: [{descriptors}]\n")
}

fn with_limit(fields: &str) -> String {
    with_descriptors(&format!("{{ key: k, rate_limit: {{ {fields} }} }}"))
}

#[test]
fn each_rule_becomes_an_operation_and_a_limit() {
    let expected = r#"
[operations]
"edge.plan_free.user" = { limits = ["edge.plan_free.user"], descriptors = [{ domain = "edge", entries = ["plan=free", "user"] }] }
"edge.plan_free.user_007" = { limits = [], descriptors = [{ domain = "edge", entries = ["plan=free", "user=007"] }] }
"edge.path_files_any" = { limits = ["edge.path_files_any"], descriptors = [{ domain = "edge", entries = ["path=/files/*"] }] }
"edge.staff_yes" = { limits = ["edge.staff_yes"], descriptors = [{ domain = "edge", entries = ["staff=yes"] }], replaces = ["edge.plan_free.user"] }
[limits]
"edge.plan_free.user" = { kind = "rate", limit = 8, window = "60s", align = true, counts = "units", per = ["user"] }
"edge.path_files_any" = { kind = "rate", limit = 0, window = "1d", align = true, counts = "units", shadow = true }
"edge.staff_yes" = { kind = "rate", limit = "unlimited", window = "1s", align = true, counts = "units" }
"#;
    let Imported { policy, warnings } = import(&[CONFIG], false).unwrap();
    let hash = blake3::hash(br#"["edge", "path_/files/*"]"#).to_hex();
    let expected = expected.replace("_any", &format!("_any:{}", &hash[..12]));
    assert_eq!(load(&expected).compare(&policy, true).changes(), [""; 0]);
    assert!(warnings[0].0.is_empty() && policy.warnings.0.is_empty());
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    for saved in [
        format!("\u{feff}{CONFIG}"),
        format!("%YAML 1.1\n---\n{CONFIG}...\n"),
        CONFIG.replace('\n', "\r\n"),
        CONFIG.replace('\n', " # é\n\n"),
        CONFIG.replace("minute", "MINUTE").replace("day", "Day"),
        CONFIG.replace("true", "Yes"),
        CONFIG.replace("007", "'007'"),
        CONFIG.replace("007", "!!str 007"),
        CONFIG.replace(": 8", ": 010"),
        CONFIG.replace(": 8", ": 0x0_8"),
        CONFIG.replace(
            "key: user\n        rate",
            "key: user\n        value:\n        rate",
        ),
        (CONFIG.replacen("name: free", "name: &it free", 1)).replace("name: free", "name: *it"),
    ] {
        assert_eq!(
            imported(CONFIG).compare(&imported(&saved), true).changes(),
            [""; 0]
        );
    }
}

#[test]
fn fields_and_merges_are_assigned_in_the_order_written() {
    let policy = imported(
        "domain: d\ndescriptors:\n\
         - &a { key: a, rate_limit: { unit: hour, requests_per_unit: 1 } }\n\
         - &b { <<: *a, key: b, rate_limit: { requests_per_unit: 2 } }\n\
         - { rate_limit: { requests_per_unit: 3 }, <<: *a, key: c }\n\
         - { <<: [*b, *a], key: x, key: d }\n\
         - { <<: *a, key: e, rate_limit: ~ }\n",
    );
    let limits = policy
        .limits
        .iter()
        .map(|it| (&*it.name, it.allowance.default().unwrap()));
    let expected = [("d.a", 1), ("d.b", 2), ("d.c", 1), ("d.d", 2)];
    assert_eq!(
        limits.collect::<Vec<_>>(),
        expected.map(|(name, count)| (name, Allowance::Exactly(count)))
    );
}

#[test]
fn what_ratelimit_rejects_is_rejected_with_its_cause() {
    for (text, part) in [
        ("", "has no `domain`"),
        ("descriptors: []", "has no `domain`"),
        ("- domain: d", "has no `domain` with `descriptors`"),
        ("domain: d\n\tdescriptors: []", "line 2: not valid YAML"),
        (
            "\u{feff}domain: é\r\ndescriptors:\r\n  - key: k\r\n\t\r\n  \tvalue: v",
            "line 5: not valid YAML: this line is indented with a tab",
        ),
        ("domain: *nowhere", "not valid YAML"),
        ("&loop { domain: *loop }", "inside its own anchor"),
        (
            "\u{feff}domain: é\r\nDescriptors:",
            "line 2: unknown field `Descriptors`",
        ),
        ("domain: d\ndescriptors: { key: k }", "expected a list"),
        ("domain: d\nname: { other: 1 }", "unknown field `other`"),
        ("domain: [d]", "expected text"),
        ("domain: d\n<<: 5", "expected a map"),
    ] {
        rejected(&[text], false, part);
    }
    for (descriptors, part) in [
        ("k", "expected a map, found the text `k`"),
        ("{ value: v }", "has no `key`"),
        ("{ key: k, ratelimit: {} }", "did you mean `rate_limit`?"),
        (
            "{ key: a, value: b }, { key: a_b }",
            "duplicate descriptor `a_b`",
        ),
        ("{ key: k, value: 1.5 }", "put it in quotes"),
        ("{ key: k, value: 089 }", "put it in quotes"),
        ("{ key: k, shadow_mode: 'true' }", "without quotes"),
        ("{ key: k, share_threshold: true }", "with a `*`"),
        ("{ key: k, metadata: 5 }", "expected a map"),
        (
            "{ key: k, quota_mode: true }",
            "`quota_mode` is not supported",
        ),
    ] {
        rejected(&[&with_descriptors(descriptors)], false, part);
    }
    for (fields, part) in [
        ("", "has no `unit`"),
        ("unit: minutes", "did you mean `minute`?"),
        ("unit: day, unlimited: true", "cannot have a `unit`"),
        ("requests_per_unit: '5'", "without quotes"),
        ("requests_per_unit: -1", "from 0 to 4294967295"),
        ("requests_per_unit: 4294967296", "from 0 to 4294967295"),
        ("requests_per_unit: 1e3", "a whole number"),
        ("unlimited: on, replaces: [{}]", "has no `name`"),
        ("unlimited: on, replaces: [a]", "expected a map"),
        (
            "unlimited: on, name: a, replaces: [name: a]",
            "replace itself",
        ),
    ] {
        rejected(&[&with_limit(fields)], false, part);
    }
}

#[test]
fn what_has_no_effect_is_dropped_with_one_warning() {
    let twice = "{ key: a, detailed_metric: true }, { key: b, detailed_metric: true }";
    for (text, part) in [
        (with_descriptors(twice), "`detailed_metric` is dropped"),
        (
            with_descriptors("{ key: k, metadata: { any: [1.5] } }"),
            "`metadata`",
        ),
        (
            with_descriptors("{ key: k, shadow_mode: true }"),
            "do not inherit",
        ),
        (
            with_descriptors("{ key: k, unit: day }"),
            "belongs under `rate_limit`",
        ),
        (with_descriptors(""), "limits nothing"),
        (
            with_limit("unlimited: true, shadow_mode: true"),
            "ignores it here",
        ),
        (
            with_limit("unlimited: true, replaces: [name: x]"),
            "is named `x`",
        ),
        (with_limit("unit: day"), "refuses every request"),
    ] {
        let Imported { policy, warnings } = import(&[&text], false).unwrap();
        assert_only(&warnings[0].0, part);
        assert!(!policy.is_empty() && policy.limits.iter().all(|it| !it.shadow));
    }
}

#[test]
fn files_share_a_domain_only_when_asked_to() {
    let (a, b) = (with_descriptors("key: a"), with_descriptors("key: b"));
    rejected(&[&a, &b], false, "the domain `d` is in `0.yaml` too");
    rejected(&[&a, &b, &a], true, "duplicate descriptor `a`");
    assert_eq!(import(&[&a, &b], true).unwrap().policy.operations.len(), 2);
}

#[test]
fn names_are_distinct_and_do_not_depend_on_the_order() {
    let long = "x".repeat(200);
    let values = [
        "a/b",
        "a-b",
        "語",
        "言",
        &format!("{long}1"),
        &format!("{long}2"),
    ];
    let config = |values: &mut dyn Iterator<Item = &&str>| {
        let descriptors = values.map(|value| format!("{{ key: k, value: {value} }},"));
        imported(&with_descriptors(&descriptors.collect::<String>()))
    };
    let (forward, backward) = (config(&mut values.iter()), config(&mut values.iter().rev()));
    assert_eq!(forward.operations.len(), values.len());
    assert_eq!(forward.compare(&backward, true).changes(), [""; 0]);
}

#[test]
fn adding_a_rule_renames_no_other() {
    let rules = [
        "key: k, value: a_b",
        "key: k, value: a-b",
        "key: k, value: a/b",
        "key: k, value: a__b",
        "key: k, value: a.b",
        "key: k, value: a, descriptors: [key: b]",
        "key: k, value: any",
        "key: k, value: '*'",
    ];
    let names = |rules: &[&str]| {
        let descriptors: String = rules.iter().map(|it| format!("{{ {it} }},")).collect();
        let policy = imported(&with_descriptors(&descriptors));
        policy.operations.into_keys().collect::<BTreeSet<_>>()
    };
    let alone: BTreeSet<_> = rules.iter().flat_map(|rule| names(&[rule])).collect();
    assert_eq!((alone.len(), &alone), (rules.len(), &names(&rules)));
    assert!(alone.contains("d.k_a_b") && alone.contains("d.k_a-b"));
}

#[test]
fn nesting_and_aliases_are_bounded() {
    let nested = |depth| {
        let open = "{ key: k, descriptors: [".repeat(depth);
        with_descriptors(&(open + &"] }".repeat(depth)))
    };
    assert_eq!(imported(&nested(32)).operations.len(), 1);
    rejected(&[&nested(33)], false, "more than 32 deep");
    rejected(&[&nested(60)], false, "more than 100 deep");
    rejected(&[&nested(100_000)], false, "not valid YAML");

    let doubling = |levels| {
        let level = |n: usize| {
            let child = format!("descriptors: *l{}", n - 1);
            format!("  l{n}: &l{n} [{{ key: a, {child} }}, {{ key: b, {child} }}]\n")
        };
        let anchors: String = (1..=levels).map(level).collect();
        format!("domain: d\nmetadata:\n  l0: &l0 []\n{anchors}descriptors: *l{levels}")
    };
    assert_eq!(imported(&doubling(3)).operations.len(), 8);
    let wide = import(&[&doubling(15)], false);
    assert!(matches!(wide, Err(ImportError::TooLarge)));
    rejected(&[&doubling(30)], false, "once its aliases are expanded");
}
