//! `[gateway]`, and what forward-auth needs of the rest of a policy.

use super::{ENDPOINTS, SEATS, assert_only, errors, load, refused};
use crate::policy::Policy;

const LOGIN: &str = "[limits]\nfailures = { kind = 'lockout', limit = 5, lock = '1m' }\n\
    [operations]\nlogin = { limits = ['failures'], routes = ['POST /login'] }\n\
    unrouted = { limits = ['failures'] }\n";

fn client<'a>(policy: &Policy, hops: &'a str) -> Option<&'a str> {
    policy.gateway.client_address(hops.split(','))
}

#[test]
fn the_client_is_the_rightmost_hop_that_is_not_trusted() {
    let policy = load("gateway.trusted_proxies = ['10.0.0.0/8', '2001:db8::1']");
    for (hops, expected) in [
        ("6.6.6.6, 192.0.2.7, 10.1.1.1, 10.0.0.2", Some("192.0.2.7")),
        ("6.6.6.6, 192.0.2.7", Some("192.0.2.7")),
        ("6.6.6.6, 127.0.0.1", Some("127.0.0.1")),
        ("192.0.2.7,, ,::ffff:10.0.0.2", Some("192.0.2.7")),
        ("192.0.2.7, [2001:db8::1]:443", Some("192.0.2.7")),
        ("192.0.2.7, 2001:db8::2", Some("2001:db8::2")),
        ("192.0.2.7, unknown, 10.0.0.2", Some("unknown")),
        (", 10.0.0.9, 10.0.0.2", Some("10.0.0.9")),
        (" , ", None),
    ] {
        assert_eq!(client(&policy, hops), expected, "{hops}");
    }
}

#[test]
fn only_loopback_is_trusted_unless_the_policy_says_otherwise() {
    let hops = "192.0.2.7, 10.0.0.1, ::1, 127.8.0.1";
    assert_eq!(client(&load(""), hops), Some("10.0.0.1"));
    assert_eq!(client(&load("[gateway]"), hops), Some("10.0.0.1"));
    let none = load("gateway.trusted_proxies = []");
    assert_eq!(client(&none, hops), Some("127.8.0.1"));
}

#[test]
fn the_table_is_read_and_its_changes_show() {
    let before = load(LOGIN);
    let after = load(&format!(
        "{LOGIN}[gateway]\nunmatched = 'refuse'\nreserve = ['login']\ntrusted_proxies = ['::1']"
    ));
    assert!(!before.gateway.refuses_unmatched && after.gateway.refuses_unmatched);
    assert!(after.operations["login"].gateway_reserves);
    assert!(!after.operations["unrouted"].gateway_reserves);
    assert_eq!(
        before.compare(&after, true).changes(),
        [
            "gateway: reserve login added",
            "gateway: trusted proxy 127.0.0.0/8 removed",
            "gateway: unmatched allow -> refuse",
        ]
    );
    for (field, part) in [
        ("reserve = ['logn']", "did you mean `login`?"),
        ("unmatched = 'deny'", "expected `allow` or `refuse`"),
        ("trusted_proxies = ['lb']", "not an address or a network"),
        ("trusted_proxy = []", "did you mean `trusted_proxies`?"),
    ] {
        refused(&format!("{LOGIN}[gateway]\n{field}"), part);
    }
}

#[test]
fn a_routed_lockout_that_the_gateway_does_not_reserve_gets_a_warning() {
    assert_eq!(load(LOGIN).warnings.0, []);
    let warnings = |fields| load(&format!("{LOGIN}[gateway]\n{fields}")).warnings.0;
    assert_only(&warnings(""), "operation `login` has the lockout");
    assert_eq!(warnings("reserve = ['login']"), []);
}

#[test]
fn keys_are_listed_by_name_and_leave_forward_auth_its_own_headers() {
    let policy = load(ENDPOINTS);
    let rules = policy.key_rules();
    let listed: Vec<_> = rules.map(|(name, it)| (name, it.is_address())).collect();
    assert!(listed.is_sorted() && listed.contains(&("ip", true)));
    assert!(listed.contains(&("email", false)));
    for header in [
        "Quorate-Token",
        "quorate-anything",
        "X-Forwarded-Method",
        "x-forwarded-uri",
        "X-Forwarded-Content-Length",
    ] {
        let text = format!("keys.account.header = '{header}'");
        refused(&text, "forward-auth uses it");
    }
    load("keys.account.header = 'X-Forwarded-User'");
}

#[test]
fn a_refusal_must_fit_the_headers_that_nginx_reads() {
    let policy = |scope: &str, message: &str| {
        format!(
            "[limits]\na = {{ kind = 'size', limit = 1, scope = '{scope}' }}\n\
             b = {{ kind = 'size', limit = 1, scope = '{scope}' }}\n\
             [errors.size]\nmessage = '{message}'\n"
        )
    };
    let room = "nginx has room for 4096";
    let long = "x".repeat(3000);
    load(&policy("s", &long));
    let with_subject = policy("s", &long) + "[responses]\nsubject_headers = 'Who'";
    refused(&with_subject, room);
    refused(&policy("s", &"語".repeat(600)), "shorten error `size`");
    refused(&policy("s", &"{request_id}".repeat(30)), room);
    load(&policy("s", &"{scope}".repeat(10)));
    refused(&policy("{account_type}", &"{scope}".repeat(10)), room);

    let prefix = "P".repeat(128);
    let crowded = SEATS
        .replace("Tascha-Api-Units", &prefix)
        .replace("Tascha-RateLimit", &prefix)
        .replace("{account_type}", &"{account_type}".repeat(9));
    assert!(errors(&crowded).iter().all(|it| it.message.contains(room)));
}
