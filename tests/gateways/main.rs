//! The configs in cluster/gateways/, each run by its real gateway in front of real nodes.
//!
//! `.ci/gateways` installs the programs and runs these tests. A missing program fails them.

// Public, because these tests use only a part of it.
#[path = "../support/mod.rs"]
pub mod support;

#[path = "../../examples/upstream.rs"]
#[expect(dead_code, reason = "the tests call `serve`, not `main`")]
mod example;

mod application;
mod gateway;
mod relay;
mod site;

mod answers;
mod faults;
mod forgery;
mod imported;
mod late_charges;
mod reservations;
mod spellings;

/// Makes a test of each scenario for each gateway, such as `nginx::one_node_down`.
macro_rules! through {
    ($($module:ident: $kind:ident),*; $scenarios:tt) => {
        $(through!($module, $kind, $scenarios);)*
    };
    ($module:ident, $kind:ident, [$($topic:ident::$scenario:ident,)*]) => {
        mod $module {
            $(#[test]
            fn $scenario() {
                crate::$topic::$scenario(crate::gateway::Kind::$kind);
            })*
        }
    };
}

through! {
    nginx: Nginx,
    caddy: Caddy,
    traefik: Traefik,
    haproxy: Haproxy,
    envoy_authz: EnvoyAuthz,
    envoy_authz_http: EnvoyAuthzHttp,
    envoy_ratelimit: EnvoyRatelimit;
    [
        answers::exactly_the_limit_passes,
        answers::every_refusal_keeps_its_status,
        answers::a_wrong_token_admits_nothing,
        faults::a_lost_answer_is_charged_once,
        faults::nodes_go_down_one_by_one,
        faults::a_nodes_503_reaches_the_client,
        forgery::no_header_or_spelling_changes_the_charge,
        forgery::no_address_or_size_is_taken_on_trust,
        reservations::the_example_settles_its_reservations,
        spellings::an_encoded_slash_reaches_its_operation,
        spellings::a_token_of_16_kib_is_a_key,
    ]
}
