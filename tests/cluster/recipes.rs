//! Runs docs/recipes.md: each recipe's policy and calls, against the answers that it shows.

use std::path::Path;
use std::{env, fs};

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde_json::Value;

use crate::support::cluster::Cluster;
use crate::support::http::holds;
use crate::support::in_parallel;
use crate::support::process::{QUORATE, isolated};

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

/// Runs a line in a shell, as a reader would, and gives what it printed.
fn shell(cluster: &Cluster, line: &str) -> String {
    let folder = Path::new(QUORATE).parent().unwrap().display();
    let output = isolated("sh")
        .args(["-c", line])
        .current_dir(&cluster.dir)
        .env("PATH", format!("{folder}:{}", env::var("PATH").unwrap()))
        .env("QUORATE_URL", &cluster[0].address)
        .output()
        .unwrap();
    assert!(output.status.success(), "{line}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// With `$FROM` and `$TO` filled in.
fn dated(text: &str) -> String {
    let to = TimeZone::UTC
        .to_datetime(Timestamp::now())
        .date()
        .first_of_month();
    let from = to.yesterday().unwrap().first_of_month();
    let dates = [
        ("$FROM", from),
        ("${FROM}", from),
        ("$TO", to),
        ("${TO}", to),
    ];
    let fill = |text: String, (name, date): (&str, Date)| text.replace(name, &date.to_string());
    dates.into_iter().fold(text.to_owned(), fill)
}

fn run(title: &str) {
    let recipe = PAGE
        .split("\n## ")
        .find(|recipe| recipe.starts_with(title))
        .unwrap();
    let recipe = dated(recipe);
    let mut blocks = recipe.split("```").skip(1).step_by(2);
    let mut policy = blocks.next().unwrap().strip_prefix("toml\n").unwrap();
    let cluster = Cluster::start(3, policy);
    let (mut id, mut calls) = (String::new(), 0);
    for block in blocks {
        if let Some(changed) = block.strip_prefix("toml\n") {
            policy = changed;
            continue;
        } else if let Some(sheet) = block.strip_prefix("csv\n") {
            fs::write(cluster.dir.path().join("accounts.csv"), sheet).unwrap();
            continue;
        }
        for exchange in block.strip_prefix("console\n$ ").unwrap().split("\n$ ") {
            let exchange = exchange.replace("\\\n", " ");
            let (line, shown) = exchange.split_once('\n').unwrap_or((&exchange, ""));
            calls += 1;
            let Some(line) = line.strip_prefix("curl ") else {
                let printed = shell(&cluster, line);
                assert!(printed.lines().eq(shown.lines()), "{line}\n{printed}");
                continue;
            };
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
        }
    }
    assert_eq!(calls, recipe.matches("\n$ ").count());
}

#[test]
fn every_recipe_gives_the_answers_that_it_shows() {
    let titles: Vec<_> = PAGE
        .lines()
        .filter_map(|line| line.strip_prefix("## "))
        .collect();
    assert!(!titles.is_empty());
    in_parallel(titles.len(), 2, |number| run(titles[number]));
}
