//! An imported policy against a naive reading of envoyproxy/ratelimit's rules, on random trees.

use std::collections::{HashMap, HashSet};

use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};

use super::imported;
use crate::policy::tests::seeded;
use crate::policy::{Allowance, Described};

const HOSTILE: &str = "\"']\n[limits.x] # \\=\u{7f}é";
const KEYS: &[&str] = &[
    "a",
    "a",
    "a",
    "a_b",
    "a_2",
    "a*",
    "operation",
    "method",
    "path",
    "size",
    " :x",
    HOSTILE,
];
const VALUES: &[&str] = &[
    "", "", "", "b", "b_c", "bcb", "*", "b*", "*b", "b*b", "*c*", " /%ff", HOSTILE,
];
const NAMES: &[&str] = &["", "one", HOSTILE];

#[derive(Debug, Clone)]
struct Node {
    key: &'static str,
    value: &'static str,
    shares: bool,
    limit: Option<Limit>,
    children: Vec<Node>,
}

#[derive(Debug, Clone)]
struct Limit {
    /// Random, so that it tells which limit applied.
    requests: u32,
    name: &'static str,
    replaces: &'static str,
}

type Entry = (&'static str, &'static str);

impl Node {
    fn joined(&self) -> String {
        match self.value {
            "" => self.key.to_owned(),
            value => format!("{}_{value}", self.key),
        }
    }

    fn to_json(&self) -> Value {
        let limit = self.limit.as_ref().map(|limit| {
            let replaces = [limit.replaces].into_iter().filter(|it| !it.is_empty());
            let replaces: Vec<Value> = replaces.map(|name| json!({"name": name})).collect();
            json!({"unit": "hour", "requests_per_unit": limit.requests, "name": limit.name, "replaces": replaces})
        });
        let children: Vec<Value> = self.children.iter().map(Node::to_json).collect();
        json!({"key": self.key, "value": self.value, "share_threshold": self.shares, "rate_limit": limit, "descriptors": children})
    }
}

fn level(depth: usize) -> BoxedStrategy<Vec<Node>> {
    if depth == 0 {
        return Just(Vec::new()).boxed();
    }
    let limit = (any::<u32>(), select(NAMES), select(NAMES));
    let limit = limit.prop_map(|(requests, name, replaces)| Limit {
        requests,
        name,
        replaces: if replaces == name { "" } else { replaces },
    });
    let limit = prop::option::weighted(0.8, limit);
    let fields = (
        select(KEYS),
        select(VALUES),
        any::<bool>(),
        limit,
        level(depth - 1),
    );
    let node = fields.prop_map(|(key, value, shares, limit, children)| Node {
        key,
        value,
        shares: shares && value.contains('*'),
        limit,
        children,
    });
    let distinct = |mut nodes: Vec<Node>| {
        let mut seen = HashSet::new();
        nodes.retain(|node| seen.insert(node.joined()));
        nodes
    };
    let nodes = prop::collection::vec(node, 0..2 * depth + 1);
    nodes.prop_map(distinct).boxed()
}

fn glob(pattern: &[u8], text: &[u8]) -> bool {
    match pattern.split_first() {
        None => text.is_empty(),
        Some((b'*', rest)) => (0..=text.len()).any(|skipped| glob(rest, &text[skipped..])),
        Some((byte, rest)) => text.first() == Some(byte) && glob(rest, &text[1..]),
    }
}

/// The node that the entries end at, and the parts of its counter's key.
fn look_up<'a>(mut nodes: &'a [Node], entries: &[Entry]) -> Option<(&'a Node, Vec<String>)> {
    let (mut last, mut counter) = (None, Vec::new());
    for (key, value) in entries {
        let joined = format!("{key}_{value}");
        let find = |is_it: &dyn Fn(String) -> bool| nodes.iter().find(|it| is_it(it.joined()));
        let node = find(&|it| it == joined)
            .or_else(|| find(&|it| glob(it.as_bytes(), joined.as_bytes())))
            .or_else(|| find(&|it| it == *key))?;
        // The one difference: there, an entry with another key than this node's is counted apart.
        let is_exact = !node.value.is_empty() && !node.joined().contains('*');
        counter.push(if node.shares || is_exact {
            node.joined()
        } else {
            joined
        });
        (last, nodes) = (Some(node), &node.children);
    }
    Some((last?, counter))
}

fn has_key(nodes: &[Node], key: &str) -> bool {
    (nodes.iter()).any(|node| node.key == key || has_key(&node.children, key))
}

/// Mostly follows the tree, since entries at random would seldom get past its first level.
fn aim(mut nodes: &[Node], picks: &[(Index, u8, Entry)]) -> Vec<Entry> {
    let mut entries = Vec::new();
    for (index, chance, (key, value)) in picks {
        let node = (!nodes.is_empty()).then(|| index.get(nodes));
        entries.push(match (node, chance) {
            (Some(node), 0..3) => (node.key, node.value),
            (Some(node), 3..7) => (node.key, *value),
            _ => (*key, *value),
        });
        nodes = node.map_or(&[], |node| &node.children);
    }
    entries
}

fn requests() -> impl Strategy<Value = Vec<Vec<Vec<(Index, u8, Entry)>>>> {
    let pick = (any::<Index>(), 0..8u8, (select(KEYS), select(VALUES)));
    let descriptor = prop::collection::vec(pick, 1..4);
    prop::collection::vec(prop::collection::vec(descriptor, 1..4), 60)
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn an_imported_policy_matches_and_counts_alike(tree in level(3), requests in requests()) {
        let descriptors: Vec<Value> = tree.iter().map(Node::to_json).collect();
        let yaml = json!({"domain": HOSTILE, "descriptors": descriptors}).to_string();
        let policy = imported(&yaml.replace('\u{7f}', r"\x7f"));
        let (mut ours_of_theirs, mut theirs_of_ours) = (HashMap::new(), HashMap::new());
        for request in &requests {
            let sent: Vec<Vec<Entry>> = request.iter().map(|it| aim(&tree, it)).collect();
            let found: Vec<_> = sent.iter().map(|it| look_up(&tree, it)).collect();
            let Ok(described) = policy.describe(HOSTILE, &sent) else {
                let is_stray = sent.iter().flatten().any(|entry| entry.0 == "operation");
                prop_assert!(is_stray && !has_key(&tree, "operation"), "{sent:?}");
                continue;
            };
            let limits = found.iter().flatten().flat_map(|(node, _)| &node.limit);
            let replaced: Vec<&str> = limits.map(|limit| limit.replaces).collect();
            for (found, described) in found.into_iter().zip(described) {
                let theirs = found
                    .and_then(|(node, counter)| Some((node.limit.as_ref()?, counter)))
                    .filter(|(limit, _)| limit.name.is_empty() || !replaced.contains(&limit.name))
                    .map(|(limit, counter)| (u64::from(limit.requests), counter));
                let ours = match described {
                    Described::Operations(all) => all[0].operation.limits.first().map(|index| {
                        let keys = all[0].keys.clone();
                        let limit = &policy.limits[*index];
                        assert_eq!(keys.len(), limit.per.len());
                        (limit.allowance.default().unwrap(), (*index, keys))
                    }),
                    Described::Unmatched | Described::Replaced => None,
                };
                prop_assert_eq!(
                    ours.as_ref().map(|it| it.0),
                    theirs.as_ref().map(|it| Allowance::Exactly(it.0)),
                    "{:?}", sent
                );
                if let Some(((_, ours), theirs)) = ours.zip(theirs) {
                    prop_assert_eq!(&*ours_of_theirs.entry(theirs.clone()).or_insert(ours.clone()), &ours);
                    prop_assert_eq!(&*theirs_of_ours.entry(ours).or_insert(theirs.clone()), &theirs);
                }
            }
        }
    }
}
