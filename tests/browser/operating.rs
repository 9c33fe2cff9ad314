//! The page as a team uses it: roles, the audit trail, and the lists of accounts, bans, tokens and versions.

use serde_json::{Value, json};

use crate::browser::{Browser, DESKTOP};
use crate::scene::{ADMIN, ENTER, POLICY, guarded};
use crate::support::cluster::Cluster;
use crate::support::http::Answer;
use crate::support::node::Node;

const MARKUP: &str = "<img src=x onerror=alert(1)>";

#[track_caller]
fn send(node: &Node, route: &str, body: impl ToString) -> Answer {
    let (method, path) = route.split_once(' ').unwrap();
    let headers = [("quorate-token", ADMIN)];
    let answer = node.client().send(method, path, &headers, body.to_string());
    answer.unwrap().is(200)
}

#[track_caller]
fn issue(node: &Node, terms: Value) -> String {
    send(node, "POST /v1/tokens", terms).string("/token")
}

fn open_with(node: &Node, token: &str) -> Browser {
    let page = Browser::open(node);
    page.sees("#gate", "This node needs a token");
    page.press(&format!("{token}{ENTER}"));
    page.sees("#tiles", "Held");
    page
}

#[test]
fn a_read_token_sees_everything_and_is_offered_nothing_that_would_fail() {
    let cluster = guarded();
    let node = &cluster[0];
    let reader = issue(node, json!({"name": "support", "role": "read"}));
    let web = json!({"name": "web", "role": "check", "operations": ["search"], "expires_at": "2999-01-01T00:00:00Z"});
    issue(node, web);
    send(node, "PUT /v1/accounts/acme", json!({"seats": 2}));
    let terms = json!({"plan": "pro", "seats": 5, "overrides": {"exports": 9}});
    send(node, "PATCH /v1/accounts/acme", terms);
    let ban = json!({"keys": {"account": MARKUP}, "ttl_ms": 36_000_000, "note": MARKUP});
    send(node, "POST /v1/bans", ban);
    send(node, "PUT /v1/policy", POLICY.replace("= 25,", "= 30,"));

    let page = open_with(node, &reader);
    page.sees("#who", "support · read");
    page.sees("#accounts", "acme pro Overrides exports 5");
    page.sees("#bans", &format!("{MARKUP} {MARKUP} Since"));
    page.sees("#bans", "in 10 h");
    page.sees("#tokens [data-key=web]", "check search in ");
    page.sees("#versions tbody tr:first-child", "2 Running");
    page.sees(
        "#audit tbody tr:first-child",
        "operation export.cost: 25 → 30",
    );
    page.sees("#audit", "seats: 2 → 5");
    page.sees("#audit", &format!("ban.create account={MARKUP}"));
    assert_eq!(
        page.evaluate("document.querySelectorAll('main img').length"),
        0
    );
    assert!(!page.text("body").contains(&reader));

    page.click("#accounts td button");
    page.sees("#account", "Plan pro · 5 seats");
    page.sees("#charges", "No charge");
    page.sees_no("#dry-run");
    page.click("#operation [value=search]");
    page.fill("[data-path='keys.account']", &format!("acme{ENTER}"));
    page.sees("#check", "Would be admitted. Nothing was spent.");
    let failed = "performance.getEntriesByType('resource').filter((it) => it.responseStatus >= 400).map((it) => it.responseStatus)";
    assert_eq!(
        page.evaluate(failed),
        json!([401]),
        "only the first, with no token"
    );
    page.fill("[data-path='keys.account']", &format!("{MARKUP}{ENTER}"));
    page.sees("#check", "Would be refused by a ban (403).");
    page.photograph("read-token", "main");
    page.fits_narrow_screens();
    page.resize(DESKTOP);

    send(node, "DELETE /v1/tokens/support", "");
    page.sees("#gate-problem", "or been revoked");
    page.sees_no("#board");
    page.press(&format!("{ADMIN}{ENTER}"));
    page.sees("#check .tick", "Dry run");
    page.sees("#audit tbody tr:first-child", "token.revoke support");
}

#[test]
fn lists_are_paged_and_filtered_and_an_erased_account_leaves_them() {
    let cluster = Cluster::start(1, POLICY);
    let node = &cluster[0];
    for number in 0..13 {
        let plan = (number % 4 == 0).then_some("pro");
        let id = format!("org_{number:02}");
        node.put_account(&id, &json!({"plan": plan})).is(200);
    }
    let page = Browser::open(node);
    let ids = || page.texts("#accounts td button");
    page.sees("#accounts", "org_09");
    assert_eq!(ids().len(), 10);
    page.click("#accounts [data-next]");
    page.sees("#accounts", "org_12");
    assert_eq!(ids(), ["org_10", "org_11", "org_12"]);
    page.click("#accounts [data-back]");
    page.sees("#accounts", "org_00");
    page.fill("#prefix", "org_0");
    page.fill("#plan", &format!("pro{ENTER}"));
    page.sees_no("#accounts [data-key=org_01]");
    assert_eq!(ids(), ["org_00", "org_04", "org_08"]);

    page.sees("#audit tbody tr:first-child", "account.set org_12");
    page.click("#audit [data-next]");
    page.sees("#audit tbody tr:first-child", "account.set org_02");
    node.send("DELETE", "/v1/accounts/org_01?erase=true", "")
        .is(200);
    page.sees_no("#audit [title=org_01]");
    page.sees("#audit", "org_00");
    page.click("#audit [data-back]");
    page.sees("#audit tbody tr:first-child", "account.erase");
}

#[test]
fn an_issued_token_is_kept_while_the_node_has_no_quorum_to_verify_it() {
    let cluster = guarded();
    let reader = issue(&cluster[0], json!({"name": "support", "role": "read"}));
    let page = open_with(&cluster[0], &reader);
    cluster[1].kill();
    cluster[2].kill();
    page.sees("#alarm", "n1, which served this page, has no quorum.");
    page.sees_no("#gate");
    cluster.start_stopped();
    page.sees("#tiles", "Held");
    page.sees_no("#alarm p");
}
