//! Runs docs/recipes.md: each recipe's policy and calls, against the answers that it shows.

use serde_json::Value;

use crate::support::cluster::Cluster;
use crate::support::http::holds;

const PAGE: &str = include_str!("../../docs/recipes.md");

struct Call {
    method: String,
    path: String,
    body: String,
}

/// Reads a curl line. It knows only what the page uses, and fails on anything else.
fn translate(line: &str, policy: &str) -> Call {
    // Every second piece lies between single quotes, and is one word.
    let mut words = line
        .split('\'')
        .enumerate()
        .flat_map(|(place, piece)| match place % 2 {
            0 => piece
                .split_whitespace()
                .filter(|word| *word != "\\")
                .collect(),
            _ => vec![piece],
        });
    let (mut method, mut path, mut body) = (None, None, None);
    while let Some(word) = words.next() {
        match word {
            "-X" => method = words.next(),
            "-d" => body = words.next(),
            "--data-binary" => {
                assert_eq!(words.next(), Some("@policy.toml"));
                body = Some(policy);
            }
            _ => path = Some(word.strip_prefix("localhost:7400").expect(word)),
        }
    }
    Call {
        method: method.unwrap_or(body.map_or("GET", |_| "POST")).to_owned(),
        path: path.unwrap().to_owned(),
        body: body.unwrap_or_default().to_owned(),
    }
}

fn run(title: &str) {
    let recipe = PAGE
        .split("\n## ")
        .find(|recipe| recipe.starts_with(title))
        .unwrap();
    let mut blocks = recipe.split("```").skip(1).step_by(2);
    let mut policy = blocks.next().unwrap().strip_prefix("toml\n").unwrap();
    let cluster = Cluster::start(3, policy);
    let (mut id, mut calls) = (String::new(), 0);
    for block in blocks {
        if let Some(changed) = block.strip_prefix("toml\n") {
            policy = changed;
            continue;
        }
        for exchange in block
            .strip_prefix("console\n")
            .unwrap()
            .split("$ curl ")
            .skip(1)
        {
            let exchange = exchange.replace("\\\n", " ");
            let (line, shown) = exchange.split_once('\n').unwrap();
            let (status, shown) = shown.split_once(' ').unwrap();
            let shown: Value = serde_json::from_str(shown).unwrap();

            let call = translate(line, policy);
            let answer = cluster[0].send(&call.method, &call.path.replace("$ID", &id), call.body);
            let matches = answer.status.to_string() == status && holds(&answer.body, &shown);
            assert!(
                matches,
                "curl {line}\nshown: {status} {shown}\ngot: {answer:?}"
            );
            if let Some(reserved) = answer["reservation"]["id"].as_str() {
                id = reserved.to_owned();
            }
            calls += 1;
        }
    }
    assert_eq!(calls, recipe.matches("curl ").count());
}

#[test]
fn every_recipe_gives_the_answers_that_it_shows() {
    let titles: Vec<_> = PAGE
        .lines()
        .filter_map(|line| line.strip_prefix("## "))
        .collect();
    assert!(!titles.is_empty());
    titles.into_iter().for_each(run);
}
