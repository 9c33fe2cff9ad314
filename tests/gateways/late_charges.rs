//! Real Envoy checks before the work, and charges after it with `apply_on_stream_done`.

use crate::gateway::Kind;
use crate::imported::import;
use crate::site::{BOB, Site};
use crate::support::wait_until;

const WRITTEN: &str = r#"
    [limits]
    tokens = { kind = "rate", limit = 1000, window = "1m", counts = "units", per = ["account"] }
    monthly = { kind = "quota", limit = 100_000, period = "month", per = ["account"] }

    [operations]
    generate = { routes = ["POST /generate"], limits = ["tokens", "monthly"] }
"#;

/// Windows of a year, since they are aligned to the clock and one must not end during the test.
const RULES: &str = "
domain: quorate
descriptors:
  - key: account
    rate_limit: { unit: year, requests_per_unit: 1000 }
  - key: actor
    rate_limit: { unit: year, requests_per_unit: 100000 }
";

const RATE_LIMITS: &str = r#"rate_limits: [
    { actions: [ &account { request_headers: { header_name: x-account-id, descriptor_key: account } } ],
      hits_addend: { number: 0 } },
    { actions: [ &actor { request_headers: { header_name: x-actor-id, descriptor_key: actor } } ],
      hits_addend: { number: 0 } },
    { actions: [ *account ], apply_on_stream_done: true, hits_addend: { format: "%RESP(x-tokens)%" } },
    { actions: [ *actor ], apply_on_stream_done: true, hits_addend: { format: "%RESP(x-tokens)%" } } ]
"#;

/// The shipped config, with the lines that it has for this.
fn config() -> String {
    Kind::EnvoyRatelimit.shipped().replace("#late ", "")
}

/// The application reports 600 units for each call.
fn assert_two_of_ten_are_served(site: &Site, counters: [&str; 2]) {
    let mut served = 0;
    for _ in 0..10 {
        let status = site.ann("POST /generate").status;
        assert_eq!(status, if served < 2 { 200 } else { 429 });
        served += u64::from(status == 200);
        wait_until("the late charge", || {
            (counters.iter()).all(|it| site.nodes.usage(it).number("/used") == served * 600)
        });
    }
    assert_eq!(site.application.take().len(), 2);
    site.send("POST /generate", &[BOB], "").is(200);
}

#[test]
fn envoy_enforces_a_written_policy() {
    let site = Site::with_config(Kind::EnvoyRatelimit, &config(), 3, WRITTEN);
    assert_two_of_ten_are_served(&site, ["tokens?account=acme", "monthly?account=acme"]);
}

#[test]
fn envoy_enforces_an_imported_config_as_it_stands() {
    let config = config();
    let (before, rest) = config.rsplit_once("rate_limits:\n").unwrap();
    let after = &rest[rest.find("# For browsers").unwrap()..];
    let config = format!("{before}{}\n{after}", RATE_LIMITS.replace('\n', " "));
    let site = Site::with_config(Kind::EnvoyRatelimit, &config, 3, &import(RULES));
    let counters = ["quorate.account?account=acme", "quorate.actor?actor=ann"];
    assert_two_of_ten_are_served(&site, counters);
}
