//! Which operation a request gets, and that no spelling of its path changes that.

use proptest::prelude::*;

use super::{SEATS, assert_only, load, refused, seeded};
use crate::policy::{Policy, Reading};

/// A policy whose operations are named `r0`, `r1` and so on, with one route each.
fn with_routes(routes: &[impl AsRef<str>]) -> String {
    let operation = |(n, route): (usize, &str)| {
        format!("[operations.r{n}]\nlimits = []\nroutes = ['{route}']\n")
    };
    routes
        .iter()
        .map(AsRef::as_ref)
        .enumerate()
        .map(operation)
        .collect()
}

/// Each reading's operation and keys, as in `r1 user=7 + r2`, or `-`.
fn pick(policy: &Policy, method: &str, path: &str) -> String {
    let show = |(operation, keys): &Reading| {
        let keys = keys.iter().map(|(name, value)| format!(" {name}={value}"));
        format!("{}{}", operation.name, keys.collect::<String>())
    };
    match &policy.route(method, path).unwrap().readings[..] {
        [] => "-".to_owned(),
        readings => readings.iter().map(show).collect::<Vec<_>>().join(" + "),
    }
}

#[test]
fn the_most_specific_route_of_a_real_api_wins() {
    let policy = load(SEATS);
    for (method, path, expected) in [
        ("GET", "/v1/files", "file_metadata"),
        ("get", "/v1/files/f1", "file_metadata file=f1"),
        ("HEAD", "/v1/files/f1/download", "file_download file=f1"),
        (
            "GET",
            "/v1/files/f1/versions",
            "rest_read rest=files/f1/versions",
        ),
        ("POST", "/v1/files", "file_upload"),
        ("DELETE", "/v1/files/f1", "rest_write rest=files/f1"),
        ("GET", "/v1/", "rest_read"),
        ("OPTIONS", "/v1/files", "-"),
        ("GET", "/V1/files", "file_metadata"),
    ] {
        assert_eq!(pick(&policy, method, path), expected, "{method} {path}");
    }
}

#[test]
fn the_path_ranks_before_the_method() {
    let routes = [
        "* /a/b",
        "GET /a/{x}",
        "* /a/{y}",
        "HEAD /a/{*z}",
        "* /{*all}",
        "OPTIONS /a",
    ];
    let policy = load(&with_routes(&routes));
    for (method, path, expected) in [
        ("GET", "/a/b", "r0"),
        ("GET", "/a/c", "r1 x=c"),
        ("HEAD", "/a/c", "r1 x=c"),
        ("PUT", "/a/c", "r2 y=c"),
        ("HEAD", "/a/c/d", "r3 z=c/d"),
        ("GET", "/a/c/d", "r4 all=a/c/d"),
        ("GET", "/", "r4"),
        ("OPTIONS", "/a", "r5"),
        ("options", "/a/b", "-"),
    ] {
        assert_eq!(pick(&policy, method, path), expected, "{method} {path}");
    }
}

#[test]
fn a_path_is_decoded_exactly_once() {
    let policy = load(&with_routes(&[
        "GET /a/{x}",
        "GET /caf%C3%A9/",
        "GET /%3Aid",
    ]));
    for (path, expected) in [
        ("/a/%2541", "r0 x=%41"),
        ("/a/%252e%252e", "r0 x=%2e%2e"),
        ("/a%2Fb", "r0 x=b"),
        ("/z/%2e%2E/a/b", "r0 x=b"),
        ("/a/b%3Fc?d=/e", "r0 x=b?c"),
        ("/a/b#c", "r0 x=b"),
        ("/a/100%+", "r0 x=100%+"),
        ("/../../a/b", "r0 x=b"),
        ("/café", "r1"),
        ("/caf%E9", "-"),
        ("/a/caf%e9%C3%A9", "r0 x=caf%E9é"),
        ("/:id", "r2"),
    ] {
        assert_eq!(pick(&policy, "GET", path), expected, "{path}");
    }
}

#[test]
fn a_path_is_read_as_each_common_framework_reads_it() {
    let routes = [
        "* /login",
        "* /p/{id}/issues",
        "* /f/{file}",
        "* /Café/menu.pdf",
        "* /s/{*rest}",
    ];
    let policy = load(&with_routes(&routes));
    for (path, expected) in [
        ("/LOGIN", "r0"),
        ("/login.json", "r0"),
        ("/login.tar.gz/", "r0"),
        ("/login;x=1", "r0"),
        ("/;a/Login%2Ejson;x=1.2", "r0"),
        ("/x/..;/login", "r0"),
        ("/logins", "-"),
        ("/login%3Bx", "-"),
        ("/login.json/x", "-"),
        ("/p/a%2Fb/issues", "r1 id=a/b"),
        ("/P/A%2fb/ISSUES.xml", "r1 id=A/b"),
        ("/p/../issues", "r1 id=.."),
        (r"/p\a%5Cissues", "r1 id=a"),
        ("/p/a;x=1/issues", "r1 id=a;x=1 + r1 id=a"),
        ("/F/Notes.JSON", "r2 file=Notes.JSON"),
        ("/f/..%2Flogin", "r0 + r2 file=../login"),
        ("/CAFÉ/menu.pdf.json", "r3"),
        ("/café/menu", "-"),
        ("/s.json", "r4"),
        ("/s/a%2Fb.json", "r4 rest=a/b.json"),
    ] {
        assert_eq!(pick(&policy, "GET", path), expected, "{path}");
    }
}

#[test]
fn of_two_readings_the_first_needs_a_reservation_or_is_dearer_or_is_more_specific() {
    let policy = load(
        "limits.a = { kind = 'rate', limit = 9, window = '1m' }
        limits.lock = { kind = 'lockout', limit = 3, lock = '1m' }
        [operations]
        other = { routes = ['* /{*all}'], cost = 2, limits = ['a'] }
        login = { routes = ['* /login'], limits = ['lock'] }
        cheap = { routes = ['* /cheap', '* /Twin'], limits = ['a'] }
        same = { routes = ['* /same', '* /twin'], cost = 2, limits = ['a'] }
        free = { routes = ['* /robots.txt'], cost = 2, limits = [] }",
    );
    for (path, expected) in [
        ("/LOGIN", "login + other all=LOGIN"),
        ("/cheap.json", "other all=cheap.json + cheap"),
        ("/same;x", "same + other all=same;x"),
        ("/Twin", "same + cheap"),
        ("/robots.txt", "free"),
        ("/ROBOTS.txt", "other all=ROBOTS.txt + free"),
    ] {
        assert_eq!(pick(&policy, "GET", path), expected, "{path}");
    }
}

#[test]
fn only_a_routes_own_spelling_is_listed() {
    let policy = load(&with_routes(&["* /login", "* /f/{file}"]));
    let is_listed = |path| policy.route("GET", path).unwrap().is_listed;
    assert_eq!(
        ["/x/../login/", "/f/a%2Fb", "/f/A.b;c"].map(is_listed),
        [true; 3]
    );
    let unlisted = ["/LOGIN", "/login.php", "/login;x", "/f/..", "/f/..%2Fadmin"];
    assert_eq!(unlisted.map(is_listed), [false; 5]);
}

#[test]
fn a_path_has_at_most_16_readings() {
    let spell = |n: u32| format!("GET /{n:05b}").replace('0', "a").replace('1', "A");
    let routes: Vec<String> = (0..17).map(spell).collect();
    let read = |count| {
        let policy = load(&with_routes(&routes[..count]));
        policy.route("GET", "/aaaaa").map(|it| it.readings.len())
    };
    assert_eq!(read(16), Ok(16));
    assert!(read(17).unwrap_err().contains("more than 16 ways"));
}

#[test]
fn a_bad_request_is_named_and_not_echoed() {
    let policy = load(SEATS);
    let error = |method, path| policy.route(method, path).unwrap_err();
    assert_eq!(error("GET", "v1/secret"), "`path` must start with `/`");
    for method in ["", "*", "GET "] {
        assert!(error(method, "/").starts_with("`method` must be"));
    }
}

#[test]
fn a_route_that_would_never_match_is_refused() {
    for (route, why) in [
        ("/users", "is not a method and a path"),
        ("GET users", "is not a method and a path"),
        ("PSOT /users", "did you mean `POST`?"),
        ("GET /users?page=1", "only the path is matched"),
        ("GET /users/:id", "`{name}` matches one segment"),
        ("GET /users/*", "`{*name}` the rest"),
        ("GET /users/{id}.json", "a whole segment"),
        ("GET /users/{id", "a whole segment"),
        ("GET /users/{}", "cannot be a name"),
        ("GET /{*rest}/edit", "must end the path"),
        ("GET /{id}/{id}", "two parameters are named `id`"),
        ("GET /a/../b", "can never match"),
        ("GET /a%2Fb", "can never match"),
        (&format!("GET {}", "/a".repeat(65)), "at most 64 segments"),
    ] {
        refused(&with_routes(&[route]), why);
    }
    refused(
        &with_routes(&["GET /a/{x}", "get /a/{y}/"]),
        "`GET /a/{y}` matches the same requests as `GET /a/{x}` of operation `r0`",
    );
}

#[test]
fn all_routes_together_have_at_most_250_000_segments() {
    let route = |n| format!("GET {}/{n}", "/a".repeat(49));
    let routes: Vec<String> = (0..5002).map(route).collect();
    assert_eq!(load(&with_routes(&routes[..5000])).operations.len(), 5000);
    refused(&with_routes(&routes), "more than 250000 segments");
}

#[test]
fn a_route_that_others_cover_gets_a_warning() {
    let warnings = |last| {
        load(&with_routes(&["GET /a/{*rest}", "* /a", last]))
            .warnings
            .0
    };
    assert_only(
        &warnings("GET /a/{x}/{*more}"),
        "`GET /a/{*rest}` is unreachable",
    );
    assert_eq!(warnings("PUT /a/{x}/{*more}"), []);
    assert_eq!(warnings("GET /a/{x}"), []);
}

/// How well a route fits a request, the lower the better, straight from the rules.
fn rank(route: &str, method: &str, path: &[&str]) -> Option<(Vec<u8>, u8)> {
    let (route_method, pattern) = route.split_once(' ')?;
    let method_rank = match (route_method, method) {
        _ if route_method == method => 0,
        ("GET", "HEAD") => 1,
        ("*", _) if method != "OPTIONS" => 2,
        _ => return None,
    };
    let mut path = path.iter();
    let mut ranks = Vec::new();
    for segment in pattern.split('/').filter(|segment| !segment.is_empty()) {
        if segment.starts_with("{*") {
            return Some(([ranks, vec![2]].concat(), method_rank));
        }
        path.next()
            .filter(|given| segment.starts_with('{') || **given == segment)?;
        ranks.push(u8::from(segment.starts_with('{')));
    }
    path.next().is_none().then_some((ranks, method_rank))
}

fn any_route() -> impl Strategy<Value = String> {
    ("GET|HEAD|PUT|OPTIONS|\\*", "[ab_]{0,3}", any::<bool>()).prop_map(|(method, shape, rest)| {
        let segment = |(n, c)| {
            if c == '_' {
                format!("{{p{n}}}/")
            } else {
                format!("{c}/")
            }
        };
        let path: String = shape.chars().enumerate().map(segment).collect();
        format!("{method} /{path}{}", if rest { "{*rest}" } else { "" })
    })
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn the_router_agrees_with_ranking_every_route(
        routes in prop::collection::btree_set(any_route(), 1..24),
        requests in prop::collection::vec(("GET|HEAD|PUT|POST|OPTIONS", "[abc]{0,4}"), 16),
    ) {
        let routes = Vec::from_iter(routes);
        let policy = load(&with_routes(&routes));
        for (method, letters) in &requests {
            let path: Vec<&str> = letters.split_inclusive(|_| true).collect();
            let ranked = routes.iter().enumerate();
            let best = ranked.filter_map(|(n, route)| Some((rank(route, method, &path)?, n))).min();
            let picked = policy.route(method, &format!("/{}", path.join("/"))).unwrap();
            prop_assert_eq!(
                picked.readings.first().map(|(operation, _)| operation.name.to_string()),
                best.map(|(_, n)| format!("r{n}"))
            );
        }
    }

    #[test]
    fn no_change_of_case_escapes_a_route(
        routes in prop::collection::btree_set(any_route(), 1..24),
        capitals: u32,
        requests in prop::collection::vec("(/[abcABC]){1,4}", 16),
    ) {
        let routes = Vec::from_iter(routes);
        let capitalise = |(n, route): (usize, &String)| match capitals >> n & 1 {
            0 => route.clone(),
            _ => route.replace("/a", "/A"),
        };
        let mixed: Vec<_> = routes.iter().enumerate().map(capitalise).collect();
        let [lower, mixed] = [routes, mixed].map(|routes| load(&with_routes(&routes)));
        for path in &requests {
            let picked = mixed.route("GET", path).unwrap().readings;
            for (due, _) in lower.route("GET", &path.to_lowercase()).unwrap().readings {
                prop_assert!(picked.iter().any(|it| it.0.name == due.name), "{path}");
            }
        }
    }

    #[test]
    fn every_spelling_of_a_path_gives_the_same_keys(
        segments in prop::collection::vec(
            ("[a-zé%?# ][a-f0-9.]{0,3}", r"/|//|/\./|/x/\.\./|%2[fF]|/x/%2e%2E/", any::<bool>()),
            1..6,
        ),
        ending in r"(/|//|/\.)?(\?[a-z/.%]{0,6})?",
    ) {
        let mut path = "/".to_owned();
        for (segment, separator, encode_all) in &segments {
            path += separator;
            for byte in segment.bytes() {
                if *encode_all || !byte.is_ascii_alphanumeric() {
                    path += &format!("%{byte:02x}");
                } else {
                    path.push(byte.into());
                }
            }
        }
        let clean: Vec<&str> = segments.iter().map(|(segment, ..)| segment.as_str()).collect();
        let policy = load(&with_routes(&["GET /{*all}"]));
        let routed = policy.route("GET", &(path + &ending)).unwrap();
        prop_assert_eq!(&routed.readings[0].1, &[("all".to_owned(), clean.join("/"))]);
    }
}
