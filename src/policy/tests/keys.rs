//! One value is one counter, however it is spelled.

use std::net::IpAddr;

use ipnet::IpNet;
use proptest::prelude::*;

use super::{load, refused, seeded};
use crate::policy::KeyRule;

fn rule(fields: &str) -> KeyRule {
    load(&format!("[keys]\nk = {{ {fields} }}"))
        .key("k")
        .clone()
}

#[test]
fn an_undeclared_key_is_taken_as_it_comes() {
    let policy = load("");
    let rule = policy.key("user");
    assert_eq!(rule.canonical(" Ann ").unwrap(), " Ann ");
    assert!(!rule.secret && rule.header.is_none() && !rule.exempts("Ann"));
}

#[test]
fn an_email_is_trimmed_and_lowered() {
    let email = rule("type = 'email'");
    for spelling in [
        "zoë@example.com",
        " Zoë@Example.COM\n",
        "\u{a0}ZOË@EXAMPLE.COM",
        "zoe\u{308}@example.com.",
        "ZOE\u{308}@ｅxam\u{ad}ple。com",
    ] {
        assert_eq!(email.canonical(spelling).unwrap(), "zoë@example.com");
    }
    for bad in [
        "zoe @example.com",
        "zoe\u{a0}@example.com",
        "zoe\0@example.com",
        " ",
    ] {
        assert!(!email.canonical(bad).unwrap_err().contains("zoe"));
    }
}

#[test]
fn an_emails_domain_is_counted_in_unicode() {
    let email = rule("type = 'email'");
    for spelling in [
        "a@bücher.example",
        "a@XN--BCHER-KVA.example",
        "a@bu\u{308}cher.example",
    ] {
        assert_eq!(email.canonical(spelling).unwrap(), "a@bücher.example");
    }
    for kept in [
        "a@xn--.example",
        "xn--bcher-kva@b",
        "a@[192.0.2.1]",
        "a.",
        "é",
    ] {
        assert_eq!(email.canonical(kept).unwrap(), kept);
    }
}

#[test]
fn credentials_have_their_scheme_in_its_usual_case_and_one_space() {
    let token = rule("header = 'Authorization'");
    for (spelling, canonical) in [
        ("Bearer aB", "Bearer aB"),
        (" bEARER \t aB ", "Bearer aB"),
        ("dpop aB", "DPoP aB"),
        ("OTHER a=B, c=D", "Other a=B, c=D"),
        ("basic YTpiYw", "Basic YTpiYw=="),
        ("Basic YTpiYx==", "Basic YTpiYw=="),
        ("Basic a:b", "Basic a:b"),
        ("aB", "aB"),
    ] {
        assert_eq!(token.canonical(spelling).unwrap(), canonical);
    }
    let other = rule("header = 'X-Api-Key'");
    assert_eq!(other.canonical("bearer  k").unwrap(), "bearer  k");
}

#[test]
fn an_address_loses_its_port_its_wrapper_and_its_host_bits() {
    let ip = rule("type = 'ip'");
    for spelling in [
        "192.0.2.7",
        " 192.0.2.7:443 ",
        "::ffff:192.0.2.7",
        "[::FFFF:c000:207]:80",
        "64:ff9b::192.0.2.7",
    ] {
        assert_eq!(ip.canonical(spelling).unwrap(), "192.0.2.7", "{spelling}");
    }
    for spelling in [
        "2001:db8:0:1::1",
        "2001:0DB8:0000:0001:ffff:ffff:ffff:ffff",
        "[2001:db8:0:1::2]",
        "[2001:db8:0:1::2]:443",
        "2001:db8:0:1::3%eth0",
        "[2001:db8:0:1::3%eth0]:443",
        "2001:db8:0:1::/64",
    ] {
        assert_eq!(
            ip.canonical(spelling).unwrap(),
            "2001:db8:0:1::/64",
            "{spelling}"
        );
    }
    for bad in [
        "",
        "host",
        "192.0.2",
        "192.0.02.7",
        "192.0.2.7/64",
        "192.0.2.0/24",
        "[::1]:x",
    ] {
        assert_eq!(
            ip.canonical(bad).unwrap_err(),
            "must be an IPv4 or IPv6 address",
            "{bad}"
        );
    }
}

#[test]
fn the_listed_form_of_a_subnet_beside_nat64_stays_ipv6() {
    let ip = rule("type = 'ip'");
    assert_eq!(ip.canonical("64:ff9b::1:0:0:0").unwrap(), "64:ff9b::/64");
    assert_eq!(ip.canonical("64:ff9b::/64").unwrap(), "64:ff9b::/64");
}

#[test]
fn an_exemption_is_tested_on_the_whole_address() {
    let ip = rule(
        "type = 'ip', exempt = ['10.1.0.0/16', '10.0.0.0/8', '::ffff:192.0.2.0/120', '2001:db8::1']",
    );
    for exempt in [
        "10.200.0.1:80",
        "::ffff:10.0.0.1",
        "192.0.2.9",
        "[2001:db8::1]:443",
    ] {
        assert!(ip.exempts(exempt), "{exempt}");
    }
    for counted in [
        "9.255.255.255",
        "11.0.0.0",
        "2001:db8::2",
        "2001:db8::/64",
        "host",
    ] {
        assert!(!ip.exempts(counted), "{counted}");
    }
}

#[test]
fn exempt_values_are_compared_in_canonical_form() {
    assert!(rule("type = 'email', exempt = ['Ops@Example.com']").exempts(" OPS@example.com"));
    let plain = rule("exempt = ['ops', 42]");
    assert_eq!(
        ["ops", "42", "Ops"].map(|value| plain.exempts(value)),
        [true, true, false]
    );
}

#[test]
fn a_rule_that_is_unsafe_or_unclear_is_refused() {
    for (line, why) in [
        (
            "account = { secret = true }",
            "accounts are stored and listed",
        ),
        (
            "k = { secret = true, exempt = ['hunter2'] }",
            "the policy is stored and shown",
        ),
        ("k = { exempt = ['10.0.0.0/8'] }", r#"set `type = "ip"`"#),
        (
            "k = { type = 'ip', exempt = ['10.0.0.1/8'] }",
            r#"write "10.0.0.1" or "10.0.0.0/8""#,
        ),
        (
            "k = { type = 'ip', exempt = ['10.0.0.0/33'] }",
            "not an address or a network",
        ),
        (
            "k = { type = 'IP', exempt = ['10.0.0.0/8'] }",
            "did you mean `ip`?",
        ),
        (
            "k = { type = 'email', exempt = ['a b@example.com'] }",
            "no space inside",
        ),
        ("k = { header = 'X-Id: 1' }", "cannot name a header"),
    ] {
        refused(&format!("[keys]\n{line}"), why);
    }
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn a_canonical_value_is_its_own_canonical_form(address: IpAddr, text in r"\PC{1,6}(@| |@xn--)\PC{0,6}") {
        for (fields, value) in [
            ("type = 'ip'", address.to_string()),
            ("type = 'email'", text.clone()),
            ("header = 'Authorization'", text),
        ] {
            let rule = rule(fields);
            if let Ok(canonical) = rule.canonical(&value) {
                prop_assert_eq!(&rule.canonical(&canonical).unwrap(), &canonical);
            }
        }
    }

    #[test]
    fn searching_networks_agrees_with_trying_each(
        networks in prop::collection::vec((any::<u8>(), 24..=32u8), 1..8),
    ) {
        let address = |last: u8| IpAddr::from([192, 0, 2, last]);
        let networks: std::collections::BTreeSet<IpNet> = networks
            .into_iter()
            .map(|(last, prefix)| IpNet::new(address(last), prefix).unwrap().trunc())
            .collect();
        let written: Vec<String> = networks.iter().map(IpNet::to_string).collect();
        let rule = rule(&format!("type = 'ip', exempt = {written:?}"));
        for address in (0..=255).map(address) {
            let expected = networks.iter().any(|network| network.contains(&address));
            prop_assert_eq!(rule.exempts(&address.to_string()), expected);
        }
    }
}
