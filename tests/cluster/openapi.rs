//! `/openapi.json` against the router, and its examples against real nodes.
//!
//! tests/languages/ checks the examples, and generated requests, against the schemas.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::common::{await_voters, files_under, joining, request};
use crate::support::cluster::Cluster;
use crate::support::http::Answer;
use crate::support::node::Node;

const POLICY: &str = include_str!("../../cluster/policies/dev.toml");
const METHODS: [&str; 6] = ["get", "post", "put", "patch", "delete", "options"];

fn fields(object: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let fields = object.as_object().into_iter().flatten();
    fields.map(|(name, value)| (name.as_str(), value))
}

/// Each path, method and operation, in the document's order.
fn operations(spec: &Value) -> impl Iterator<Item = (&str, &str, &Value)> {
    fields(&spec["paths"])
        .flat_map(|(path, item)| fields(item).map(move |(method, it)| (path, method, it)))
}

fn resolve<'a>(spec: &'a Value, value: &'a Value) -> &'a Value {
    match value["$ref"].as_str() {
        Some(reference) => spec.pointer(&reference[1..]).expect(reference),
        None => value,
    }
}

/// The paths that src/api/ serves over HTTP. axum cannot list them, so they are read in its source.
fn served_paths() -> BTreeSet<String> {
    let api = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/api");
    let apart = ["/v1/auth", "/v1/auth/{path}", "/v1/auth-request", "/ui"];
    let mut paths = BTreeSet::from(apart.map(String::from));
    for file in files_under(&api) {
        let is_skipped = |part| file.starts_with(api.join(part));
        if is_skipped("envoy")
            || is_skipped("page/mod.rs")
            || file.extension().is_none_or(|it| it != "rs")
        {
            continue;
        }
        let source: String = fs::read_to_string(&file)
            .unwrap()
            .split_whitespace()
            .collect();
        // A route is declared, or added to the router by hand, or matched ahead of it.
        let mut openings = Vec::from(METHODS.map(|it| format!("\"{}/", it.to_uppercase())));
        openings.extend([".route(\"/", ":&str=\"/"].map(String::from));
        openings.extend(file.ends_with("direct.rs").then(|| "\"/".to_owned()));
        for rest in openings.iter().flat_map(|it| source.split(it).skip(1)) {
            let path = rest.split('"').next().unwrap();
            paths.insert(format!("/{}", path.replace("{*", "{")));
        }
    }
    paths
}

fn call(node: &Node, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Answer {
    let sent = node
        .client()
        .send(&method.to_uppercase(), path, headers, body);
    sent.unwrap()
}

/// A path that names nothing, so that no call to it changes anything.
fn filled(path: &str) -> String {
    path.replace(['{', '}'], "")
}

#[test]
fn it_lists_just_the_paths_and_methods_that_are_served() {
    let cluster = Cluster::start(1, POLICY);
    let spec = cluster[0].get("/openapi.json").is(200).body;
    let described = fields(&spec["paths"]).map(|(path, _)| path.to_owned());
    assert_eq!(described.collect::<BTreeSet<_>>(), served_paths());

    for (path, item) in fields(&spec["paths"]) {
        for method in METHODS {
            let answer = call(&cluster[0], method, &filled(path), &[], "?");
            let is_served = answer.status != 405;
            assert_eq!(is_served, item.get(method).is_some(), "{method} {path}");
        }
    }
}

/// Sends an operation's example, with a real reservation and the real address of the fourth node.
fn send_example(cluster: &Cluster, path: &str, method: &str, operation: &Value) -> Answer {
    let node = &cluster[0];
    let (mut url, mut headers) = (path.to_owned(), vec![("quorate-token", "admin")]);
    if path.starts_with("/v1/reservations/{id}") {
        let reserved = node.reserve(&request("export", method)).is(200);
        url = url.replace("{id}", &reserved.string("/reservation/id"));
    }
    for parameter in operation["parameters"].as_array().unwrap() {
        let name = parameter["name"].as_str().unwrap_or_default();
        match (parameter["in"].as_str(), &parameter["example"]) {
            (_, Value::Null) => assert!(parameter["required"] != true, "{name} has no example"),
            (Some("path"), Value::String(text)) => url = url.replace(&format!("{{{name}}}"), text),
            (Some("path"), Value::Number(number)) => {
                url = url.replace(&format!("{{{name}}}"), &number.to_string())
            }
            (Some("header"), Value::String(text)) => headers.push((name, text.as_str())),
            (Some("query"), keys @ Value::Object(_)) => {
                let pair =
                    |(name, value): (&str, &Value)| format!("{name}={}", value.as_str().unwrap());
                url = format!(
                    "{url}?{}",
                    fields(keys).map(pair).collect::<Vec<_>>().join("&")
                );
            }
            _ => panic!("this test cannot send the example of {parameter}"),
        }
    }
    let content = fields(&operation["requestBody"]["content"]).next();
    let body = match content.map(|(_, media)| media["example"].clone()) {
        None => String::new(),
        Some(Value::String(text)) => text,
        Some(mut body) => {
            if let Some(address) = body.get_mut("address") {
                *address = json!(cluster[3].peer_address);
            }
            body.to_string()
        }
    };
    call(node, method, &url, &headers, &body)
}

/// Whether two values have the same fields and types. Null, and an empty list, fit any other.
fn is_alike(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Null, _) | (_, Value::Null) => true,
        (Value::Object(one), Value::Object(other)) => {
            let has_like = |(name, value)| {
                other
                    .get::<String>(name)
                    .is_some_and(|it| is_alike(value, it))
            };
            one.len() == other.len() && one.iter().all(has_like)
        }
        (Value::Array(one), Value::Array(other)) => {
            one.iter().zip(other).all(|(a, b)| is_alike(a, b))
        }
        _ => std::mem::discriminant(one) == std::mem::discriminant(other),
    }
}

#[track_caller]
fn assert_as_described(spec: &Value, operation: &Value, answer: &Answer) {
    let id = &operation["operationId"];
    let described = resolve(spec, &operation["responses"][answer.status.to_string()]);
    let media_type = answer.header("content-type").unwrap_or_default();
    let media = &described["content"][media_type.split(';').next().unwrap()];
    assert_eq!(media.is_null(), answer.text.is_empty(), "{id}: {answer:?}");
    if media["schema"].get("$ref").is_some() {
        let example = &media["examples"]["typical"]["value"];
        let is_like = example.is_object() && is_alike(example, &answer.body);
        assert!(is_like, "{id}: {example} is not like {answer:?}");
    }
    let listed =
        |name: &str| fields(&described["headers"]).any(|it| it.0.eq_ignore_ascii_case(name));
    for name in answer.headers.keys().map(|name| name.as_str()) {
        let is_ours = ["ratelimit", "quota", "quorate", "retry", "x-request"]
            .iter()
            .any(|prefix| name.starts_with(prefix));
        assert!(!is_ours || listed(name), "{id} does not list {name}");
    }
}

#[test]
fn each_example_succeeds_and_its_answer_is_like_the_real_one() {
    let cluster = joining(4, POLICY).started();
    await_voters(&cluster, 4);
    let guarded =
        Cluster::new(1, POLICY).with_command(|_, it| it.push("--admin-token=admin".into()));
    let guarded = guarded.started();
    let spec = cluster[0].get("/openapi.json").is(200).body;
    for (path, method, operation) in operations(&spec) {
        let is_for_tokens = path.starts_with("/v1/tokens");
        let cluster = if is_for_tokens { &guarded } else { &cluster };
        let answer = send_example(cluster, path, method, operation);
        assert_eq!(answer.status, 200, "{method} {path}: {answer:?}");
        assert_as_described(&spec, operation, &answer);
    }
}

#[test]
fn the_example_of_a_refusal_is_like_a_real_one() {
    let cluster = Cluster::start(1, POLICY);
    let spec = cluster[0].get("/openapi.json").is(200).body;
    let mut answers = (0..100).map(|_| cluster[0].check(&request("search", "acme")));
    let refusal = answers.find(|it| it.status == 429 && it["decided"] == "local");
    let check = &spec["paths"]["/v1/check"]["post"];
    assert_as_described(&spec, check, &refusal.unwrap());
}

#[test]
fn a_gateway_is_told_of_a_missing_policy_as_described() {
    let cluster = Cluster::new(1, "")
        .with_command(|_, command| command.retain(|flag| !flag.starts_with("--policy=")))
        .started();
    let spec = cluster[0].get("/openapi.json").is(200).body;
    let answer = cluster[0].get("/v1/auth/about").fails(503, "no_policy");
    let auth = &spec["paths"]["/v1/auth/{path}"]["get"];
    let described = resolve(&spec, &auth["responses"]["503"]);
    let example = &described["content"]["application/json"]["examples"]["no_policy"];
    let example = &resolve(&spec, example)["value"];
    assert_eq!(example["error"]["code"], "no_policy");
    assert!(is_alike(example, &answer.body), "{answer:?}");
}
