//! Envoy's descriptors: which operation each picks, and with which keys.

use super::{assert_only, load, refused};
use crate::policy::{Described, Match, Policy};

const POLICY: &str = r#"
[keys]
ip = { type = "ip" }

[limits]
by_user = { kind = "rate", limit = 5, window = "1s", per = ["user"], optional = true }
by_ip = { kind = "rate", limit = 5, window = "1s", per = ["ip"], optional = true }

[operations.search]
limits = ["by_user", "by_ip"]
routes = ["GET /users/{user}/search"]

[operations.free]
limits = ["by_user", "by_ip"]
descriptors = [
  { domain = "edge", entries = ["plan=free", "user"] },
  { domain = "edge", entries = ["remote_address"] },
  { domain = "edge", entries = ["method", "path"] },
]

[operations.staff]
limits = []
descriptors = [{ domain = "edge", entries = ["staff=yes"] }]
replaces = ["free"]
"#;

/// Descriptors are parted by `|`, and their entries by spaces.
fn describe(policy: &Policy, domain: &str, text: &str) -> String {
    let descriptors: Vec<Vec<(&str, &str)>> = (text.split('|'))
        .map(|it| it.split_whitespace().flat_map(|it| it.rsplit_once('=')))
        .map(Iterator::collect)
        .collect();
    let show_one = |it: &Match| {
        let mut words = vec![it.operation.name.to_string()];
        words.extend(
            it.keys
                .iter()
                .map(|(name, value)| format!("{name}={value}")),
        );
        words.extend(it.size.map(|size| format!("({size} bytes)")));
        words.join(" ")
    };
    let show = |described: &Described| match described {
        Described::Operations(all) => all.iter().map(show_one).collect::<Vec<_>>().join(" + "),
        other => format!("{other:?}"),
    };
    match policy.describe(domain, &descriptors) {
        Ok(all) => all.iter().map(show).collect::<Vec<_>>().join(" | "),
        Err(why) => why,
    }
}

#[track_caller]
fn assert_describes(policy: &Policy, cases: &[(&str, &str)]) {
    for (sent, expected) in cases {
        assert_eq!(describe(policy, "edge", sent), *expected, "{sent}");
    }
}

/// Operations `o0`, `o1` and so on, each with one descriptor, and a limit for each of `keys`.
fn tree(descriptors: &[&str], keys: &[&str]) -> String {
    let limit = |key| format!("'{key}' = {{ kind = 'concurrency', limit = 1, per = ['{key}'] }}\n");
    let operation = |(number, entries)| {
        let descriptor = format!("{{ domain = 'edge', entries = [{entries}] }}");
        format!("o{number} = {{ limits = {keys:?}, descriptors = [{descriptor}] }}\n")
    };
    let limits: String = keys.iter().map(limit).collect();
    let operations: String = descriptors.iter().enumerate().map(operation).collect();
    format!("[limits]\n{limits}[operations]\n{operations}")
}

#[test]
fn a_name_beats_a_route_which_beats_a_pattern() {
    let policy = load(POLICY);
    assert_describes(
        &policy,
        &[
            ("operation=staff method=GET path=/users/a/search", "staff"),
            ("method=GET path=/users/a/search", "search user=a"),
            (
                "operation= method=GET path=/users/a/search",
                "search user=a",
            ),
            ("method=GET path=/elsewhere", "free"),
            ("method=GET path=/Users/a/search", "search user=a + free"),
            ("method=GET path=*", "free"),
            ("method=GET path=/elsewhere user=a", "Unmatched"),
            (
                "plan=free user=a | plan=pro | ",
                "free user=a | Unmatched | Unmatched",
            ),
        ],
    );
    assert_eq!(describe(&policy, "other", "staff=yes"), "Unmatched");
    assert_eq!(describe(&policy, "other", "operation=staff"), "staff");
}

#[test]
fn entries_become_the_keys_that_the_operation_counts_by() {
    assert_describes(
        &load(POLICY),
        &[
            (
                "operation=search user=a x=1 x=2 account=b",
                "search account=b user=a",
            ),
            ("operation=search user= size=", "search"),
            (
                "operation=search size=12 remote_address=::1",
                "search ip=::1 (12 bytes)",
            ),
            (
                "operation=search ip=::2 remote_address=::1",
                "search ip=::2",
            ),
            ("user=b method=GET path=/users/a/search", "search user=a"),
            ("remote_address=::1", "free ip=::1"),
            ("plan=free user=", "free user="),
        ],
    );
}

#[test]
fn bad_entries_are_named_and_their_values_are_not() {
    let policy = load(POLICY);
    for (sent, why) in [
        (
            "staff=yes | operation=hush",
            "descriptor 2: its `operation` entry names no",
        ),
        (
            "operation=hush method=GET path=/users/a/search",
            "names no operation",
        ),
        ("operation=search operation=hush", "two `operation` entries"),
        ("operation=search user=hush user=b", "two `user` entries"),
        ("operation=search size=hush", "`size` entry is not a number"),
        (
            "operation=search size=9007199254740992",
            "`size` entry is not",
        ),
        ("method=GET path=hush user=a", "must start with `/`"),
    ] {
        let said = describe(&policy, "other", sent);
        assert!(said.contains(why) && !said.contains("hush"), "{said}");
    }
}

#[test]
fn an_operation_replaces_another_only_within_one_request() {
    assert_describes(
        &load(POLICY),
        &[
            (
                "plan=free user=a | staff=yes | operation=free",
                "Replaced | staff | Replaced",
            ),
            ("operation=search | staff=yes", "search | staff"),
            ("plan=free user=a | staff=no", "free user=a | Unmatched"),
        ],
    );
}

#[test]
fn an_entry_takes_its_value_then_a_wildcard_then_its_key_and_never_goes_back() {
    let descriptors = [
        "'k'",
        "'k=a*'",
        "'k=*b*c'",
        "'k=abc'",
        "'k=deep', 'j'",
        "'k', 'j=1'",
        r"'k=\*'",
        r"'k\=\ \\='",
    ];
    let policy = load(&tree(&descriptors, &[]));
    assert_describes(
        &policy,
        &[
            ("k=abc", "o3"),
            ("k=abbc", "o1"),
            ("k=bc", "o2"),
            ("k=cb", "o0"),
            ("k=*", "o6"),
            ("k=deep j=1", "o4"),
            ("k=other j=1", "o5"),
            ("k=deep", "Unmatched"),
            ("k=abc j=1", "Unmatched"),
            ("j=1 k=other", "Unmatched"),
        ],
    );
    let exact = policy.describe("edge", &[vec![(r"k= \", "")]]).unwrap();
    assert!(matches!(&exact[0], Described::Operations(all) if &*all[0].operation.name == "o7"));
}

#[test]
fn each_entry_has_a_key_of_its_own() {
    let keys = ["_path", "k", "k_2", "size"];
    let policy = load(&tree(&["'k', 'k', ':path=/*', 'size'"], &keys));
    assert_describes(
        &policy,
        &[("k=1 k=2 :path=/a size=XL", "o0 _path=/a k=1 k_2=2 size=XL")],
    );
    let long = |end| {
        let sent = format!("k={}{end} k= :path=/ size=", "x".repeat(2000));
        describe(&policy, "edge", &sent)
    };
    assert!(long('a').len() < 200 && long('a') != long('b'));
}

#[test]
fn where_operation_is_an_ordinary_key_its_value_names_no_operation() {
    let policy = load(&(tree(&["'operation=o*'", "'staff'"], &[]) + "open = { limits = [] }"));
    assert_describes(
        &policy,
        &[
            ("operation=o1", "o0"),
            ("operation=open", "o0"),
            ("operation=open user=a", "Unmatched"),
            ("operation=read", "Unmatched"),
        ],
    );
    assert_eq!(describe(&policy, "other", "operation=open"), "open");
}

#[test]
fn in_a_domain_with_patterns_an_unknown_operation_is_no_error() {
    assert_describes(
        &load(POLICY),
        &[
            ("staff=yes | operation=nothing", "staff | Unmatched"),
            (
                "operation=nothing method=GET path=/users/a/search",
                "search user=a",
            ),
        ],
    );
}

#[test]
fn a_bad_descriptor_is_refused() {
    for (entries, part) in [
        ("", "a list of 1 to 32"),
        (&"'k',".repeat(33), "a list of 1 to 32"),
        ("'=a'", "has no key"),
        ("'plan = free'", "has a space"),
        ("'plan= free'", "has a space"),
        (r"'k=a\b'", "escapes nothing"),
        ("5", "expected text"),
    ] {
        refused(&tree(&[entries], &[]), part);
    }
    refused(&tree(&["'a=b_c'", "'a_b=c'"], &[]), "of operation `o0`");
    for (fields, part) in [
        ("descriptors = ['k']", "expected a table"),
        ("descriptors = [{ entries = ['k'] }]", "`domain` is missing"),
        (
            "descriptors = [{ domain = 'd', keys = [] }]",
            "unknown field `keys`",
        ),
        ("replaces = ['serch']", "did you mean `search`?"),
        ("replaces = ['search']", "cannot replace itself"),
    ] {
        refused(&format!("[operations.search]\n{fields}"), part);
    }
}

#[test]
fn descriptors_that_cannot_work_get_a_warning() {
    assert_eq!(load(POLICY).warnings.0, []);
    assert_eq!(
        load(&tree(&["'k=ab*'", "'k=a*'", "'k'"], &["k"]))
            .warnings
            .0,
        []
    );
    let mutual = "[operations]\na = { limits = [], replaces = ['b'] }\n\
                  b = { limits = [], replaces = ['a'] }";
    for (text, part) in [
        (
            &*tree(&["'k=a*'", "'k=ab*', 'j'"], &[]),
            "`k=ab*` never matches",
        ),
        (&tree(&["'k'", "'k=*'"], &[]), "`k` never matches"),
        (&tree(&["'plan'"], &["user"]), "no entry for the key `user`"),
        (mutual, "replace each other"),
    ] {
        assert_only(&load(text).warnings.0, part);
    }
}

#[test]
fn changes_to_descriptors_show_and_so_does_the_order_of_wildcards() {
    let edited = POLICY
        .replace("staff=yes", "staff=y*")
        .replace(r#"replaces = ["free"]"#, r#"replaces = ["search"]"#);
    assert_eq!(
        load(POLICY).compare(&load(&edited), true).changes(),
        [
            r#"operation staff: descriptor edge ["staff=y*"] added"#,
            r#"operation staff: descriptor edge ["staff=yes"] removed"#,
            "operation staff: replaces free removed",
            "operation staff: replaces search added",
        ]
    );
    let text = tree(&["'k=a*'", "'k=*b'"], &[]);
    let mut lines: Vec<&str> = text.lines().collect();
    lines.swap(2, 3);
    assert_eq!(
        load(&text)
            .compare(&load(&lines.join("\n")), true)
            .changes(),
        [r#"wildcards: order after edge [] ["k=a*", "k=*b"] -> ["k=*b", "k=a*"]"#]
    );
}
