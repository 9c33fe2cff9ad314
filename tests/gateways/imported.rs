//! A config of envoyproxy/ratelimit, imported and then asked by real Envoy.

use std::fs;

use crate::gateway::Kind;
use crate::site::Site;
use crate::support::process::quorate;

/// Windows of a year, since they are aligned to the clock and one must not end during the test.
const RULES: &str = "
domain: shop
descriptors:
  - key: tenant
    rate_limit: { unit: year, requests_per_unit: 6 }
    descriptors:
      - key: page
        value: /reports/*
        rate_limit: { unit: year, requests_per_unit: 2 }
      - key: page
        value: /reports/summary
        rate_limit: { unit: year, requests_per_unit: 3 }
      - key: page
        value: /files/*
        share_threshold: true
        rate_limit: { unit: year, requests_per_unit: 2 }
      - key: page
        value: /beta
        shadow_mode: true
        rate_limit: { unit: year, requests_per_unit: 1 }
  - key: tenant
    value: internal
    rate_limit: { unlimited: true }
  - key: tenant
    value: banned
    rate_limit: { unit: year, requests_per_unit: 0 }
";

/// The last descriptor matches no rule. It makes Envoy ask even about a request with no tenant.
const RATE_LIMITS: &str = r#"rate_limits: [
    { actions: [ &tenant { request_headers: { header_name: tenant, descriptor_key: tenant } } ] },
    { actions: [ *tenant, { request_headers: { header_name: ":path", descriptor_key: page } } ] },
    { actions: [ { generic_key: { descriptor_value: any } } ] } ]
"#;

pub fn import(rules: &str) -> String {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("shop.yaml");
    fs::write(&file, rules).unwrap();
    let mut command = quorate();
    let output = command.args(["policy", "import-envoy"]).arg(file).output();
    let output = output.unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// The shipped config, with a user's own `rate_limits` and `domain`.
fn config() -> String {
    let shipped = Kind::EnvoyRatelimit.shipped();
    let (before, rest) = shipped.split_once("rate_limits:\n").unwrap();
    let after = &rest[rest.find("# For browsers").unwrap()..];
    let rate_limits = RATE_LIMITS.replace('\n', " ");
    format!("{before}{rate_limits}\n{after}").replace("domain: quorate", "domain: shop")
}

#[test]
fn envoy_gets_the_decisions_of_the_imported_rules() {
    let site = Site::with_config(Kind::EnvoyRatelimit, &config(), 3, &import(RULES));
    let admitted = |tenant, page: &str, tries| {
        let send = |_| site.send(&format!("GET {page}"), &[("tenant", tenant)], "");
        let statuses: Vec<_> = (0..tries).map(send).map(|answer| answer.status).collect();
        let count = statuses.iter().take_while(|&&status| status == 200).count();
        let refused = statuses[count..].iter().all(|&status| status == 429);
        assert!(refused, "{tenant} at {page}: {statuses:?}");
        assert_eq!(site.application.take().len(), count);
        count
    };

    // The bare key gives each tenant a counter, and a page with no rule adds no limit.
    assert_eq!(admitted("a", "/home", 8), 6);
    assert_eq!(admitted("a", "/reports/1", 1), 0);

    // Each value under a wildcard has its own counter. Refusals spend none of the tenant's six.
    assert_eq!(admitted("b", "/reports/1", 5), 2);
    assert_eq!(admitted("b", "/reports/2", 5), 2);
    assert_eq!(admitted("b", "/home", 5), 2);

    // An exact value beats a wildcard that comes before it.
    assert_eq!(admitted("c", "/reports/summary", 5), 3);

    // With `share_threshold` the values share a counter, within one tenant.
    assert_eq!(admitted("d", "/files/1", 1), 1);
    assert_eq!(admitted("d", "/files/2", 3), 1);
    assert_eq!(admitted("e", "/files/3", 3), 2);

    // A limit in shadow never refuses, and the others still do.
    assert_eq!(admitted("f", "/beta", 8), 6);

    // An exact value takes the place of the bare key, and of all the rules under it.
    assert_eq!(admitted("internal", "/reports/1", 20), 20);
    assert_eq!(admitted("banned", "/home", 2), 0);
}
