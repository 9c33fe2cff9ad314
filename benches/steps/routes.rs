//! `Policy::route`, in a real policy and in one with a thousand routes.

use std::hint::black_box;

use criterion::Criterion;
use quorate::internals::Policy;

const SEATS: &str = include_str!("../../cluster/policies/seats.toml");

pub fn bench(criterion: &mut Criterion) {
    let operation = |number| {
        format!("[operations.o{number}]\nlimits = []\nroutes = ['GET /r{number}/{{id}}']\n")
    };
    let large: String = (0..1000).map(operation).collect();
    let [seats, large] = [SEATS, &large].map(|text| Policy::parse(text).expect("it is valid"));
    for (name, policy, path, matches) in [
        ("literal", &seats, "/v1/files", true),
        ("parameter", &seats, "/v1/files/f_123/download", true),
        ("wildcard", &seats, "/v1/projects/7/tasks?page=2", true),
        ("untidy", &seats, "/v1//x/../files/a%20b/", true),
        ("unmatched", &seats, "/assets/logo.svg", false),
        ("1000 routes", &large, "/r777/42", true),
    ] {
        assert_eq!(policy.route("GET", path).unwrap().is_listed, matches);
        criterion.bench_function(&format!("routes/{name}"), |bencher| {
            bencher.iter(|| policy.route(black_box("GET"), black_box(path)));
        });
    }
}
