//! Requests a second, with every connection kept busy.

use anyhow::{Context, Result};

use crate::options::Options;
use crate::report::Bound::{AtLeast, AtMost};
use crate::report::{Report, Series, Unit, table};
use crate::systems::{Subject, Systems};

/// In the order of their turns, which keeps close in time those that are compared.
const LOADS: &[(Subject, Spread, &[usize])] = &[
    (Subject::Axum, Spread::Many, &[1, 64, 256]),
    (Subject::Nginx, Spread::Many, &[1, 64, 256]),
    (Subject::Local, Spread::Many, &[1, 64, 256]),
    (Subject::LocalAtAll, Spread::Many, &[64, 256]),
    (Subject::Auth, Spread::Many, &[64]),
    (Subject::Nginx, Spread::Hot, &[64]),
    (Subject::Local, Spread::Hot, &[64]),
    (Subject::NginxRefusal, Spread::Many, &[64]),
    (Subject::Refusal, Spread::Many, &[64]),
    (Subject::Redis, Spread::Many, &[1, 64, 256]),
    (Subject::Etcd, Spread::Many, &[1, 64, 256]),
    (Subject::PromptedRedis, Spread::Many, &[1, 64, 256]),
    (Subject::ThreeRedis, Spread::Many, &[64, 256]),
    (Subject::Leader, Spread::Many, &[1, 64, 256]),
    (Subject::Leader, Spread::Hot, &[256]),
    (Subject::Follower, Spread::Many, &[1, 64, 256]),
    (Subject::Seats, Spread::Many, &[1, 64, 256]),
];

/// Two loads, the least that their ratio must be, and the aim.
#[rustfmt::skip]
const TARGETS: &[(&str, [&str; 2], f64, f64)] = &[
    ("Warm keys at one node, to nginx", ["local/many/64", "nginx/many/64"], 0.75, 0.9),
    ("Warm keys at all nodes, to nginx", ["spread/many/64", "nginx/many/64"], 0.75, 0.9),
    ("Refusals of a spent window, to nginx", ["refusal/many/64", "nginx-refusal/many/64"], 0.7, 1.0),
    ("Durable checks, to three Redis that also `WAIT`", ["leader/many/256", "redis3-wait/many/256"], 1.0, 1.5),
    ("Durable checks, to three Redis", ["leader/many/256", "redis3/many/256"], 1.0, 1.5),
    ("Durable checks, to etcd", ["leader/many/256", "etcd/many/256"], 4.0, 7.0),
    ("Durable checks on one hot key, to many keys", ["leader/hot/256", "leader/many/256"], 0.9, 1.0),
    ("Durable checks at a follower, to the leader", ["follower/many/256", "leader/many/256"], 0.7, 0.9),
];

#[derive(Clone, Copy)]
enum Spread {
    Many,
    Hot,
}

struct Case {
    name: String,
    subject: Subject,
    keys: u64,
    connections: usize,
    rates: Series,
}

fn cases(options: &Options) -> Vec<Case> {
    let mut cases = Vec::new();
    for &(subject, spread, all_connections) in LOADS {
        let (word, keys) = match spread {
            Spread::Hot => ("hot", 1),
            Spread::Many => ("many", subject.many_keys(options.turn)),
        };
        cases.extend(all_connections.iter().map(|&connections| Case {
            name: format!("{}/{word}/{connections}", subject.name()),
            subject,
            keys,
            connections,
            rates: Series::default(),
        }));
    }
    cases
}

pub fn loads(options: &Options) -> Vec<String> {
    cases(options).into_iter().map(|case| case.name).collect()
}

/// Gives the rate, and the entries that refusals added to Quorate's log.
async fn turn(systems: &Systems<'_>, case: &Case, options: &Options) -> Result<(f64, u64)> {
    let applied_index = async || match case.subject {
        Subject::Refusal => {
            let cluster = systems.cluster(case.subject).await?;
            anyhow::Ok(cluster.settle().await?.applied_index)
        }
        _ => Ok(0),
    };
    let turn = systems.turn(case.subject, case.keys, async |load| {
        let before = applied_index().await?;
        let (tally, rate) = load.saturate(case.connections, options.turn).await?;
        Ok((tally, (rate, applied_index().await? - before)))
    });
    Ok(turn.await?.1)
}

pub async fn run(options: &Options, report: &mut Report) -> Result<()> {
    let (systems, mut cases, mut entries) = (Systems::new(options), cases(options), 0);
    cases.retain(|case| options.wants(&case.name));
    for round in 1..=options.rounds {
        eprintln!("throughput: round {round} of {}", options.rounds);
        for case in &mut cases {
            let measured = turn(&systems, case, options).await;
            let (rate, added) = measured.with_context(|| case.name.clone())?;
            case.rates.push(rate);
            entries += added;
        }
    }

    let row = |case: &Case| {
        [
            format!("`{}`", case.name),
            case.subject.describe().into(),
            case.keys.to_string(),
            case.connections.to_string(),
            case.rates.show(Unit::PerSecond),
        ]
    };
    let header = ["load", "what", "keys", "connections", "median (range)"];
    table("Throughput", header, cases.iter().map(row));

    let rate = |name| Some(cases.iter().find(|case| case.name == name)?.rates.median());
    for &(what, names, least, aim) in TARGETS {
        if let [Some(ours), Some(theirs)] = names.map(rate) {
            let target = report.ratio(what, Unit::PerSecond, [ours, theirs], AtLeast(least));
            target.aim(aim);
        }
    }
    if let [Some(ours), Some(theirs)] = ["leader/many/1", "etcd/many/1"].map(rate) {
        let what = "Mean time of one durable check at a time, to an etcd put";
        let times = [ours.recip(), theirs.recip()];
        let target = report.ratio(what, Unit::Seconds, times, AtMost(1.0));
        target.aim(0.5);
    }
    if rate("refusal/many/64").is_some() {
        let what = "Raft entries during the floods of refusals";
        report.figure(what, Unit::Count, entries as f64, AtMost(0.0));
    }
    Ok(())
}
