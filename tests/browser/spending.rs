//! Metering on the page: balances, use by day and charges, and policies that count amounts.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::browser::{Browser, DESKTOP, PHONE};
use crate::scene::ENTER;
use crate::support::cluster::Cluster;
use crate::support::node::Node;

const POLICY: &str = r#"
[amounts]
tokens = { default = 4_096 }
cents = {}

[limits]
budget = { kind = "quota", period = "month", counts = "cents", per = ["account"], limit = 1000 }
stored = { kind = "quota", period = "forever", per = ["account"], limit = 2000 }
input = { kind = "rate", window = "1m", counts = "tokens", per = ["account", "model"], limit = { by = "model", values = { "<i>large</i>" = 40_000, own = "unlimited" }, default = { per_seat = 200_000 } } }

[plans.pro]
budget = 2000

[operations]
complete = { limits = ["input", "budget"] }
store = { limits = ["stored"] }
"#;

const MARKUP: &str = "\"><img src=x onerror='window.ran = 1'>";

fn in_days(days: i64) -> String {
    format!(
        "{:.0}",
        Timestamp::now() + SignedDuration::from_hours(24 * days)
    )
}

#[track_caller]
fn grant(node: &Node, name: &str, mut terms: Value) {
    (terms["name"], terms["keys"]) = (json!(name), json!({"account": "acme"}));
    node.post("/v1/grants", &terms).is(200);
}

#[track_caller]
fn store(node: &Node, units: u64) {
    let body = json!({"operation": "store", "keys": {"account": "acme"}, "cost": units});
    node.check(&body).is(200);
}

fn show_account(page: &Browser, id: &str) {
    page.sees("#tiles", "Held");
    page.fill("#account-id", &format!("{id}{ENTER}"));
}

#[test]
fn an_account_shows_its_balance_its_days_and_its_charges() {
    let cluster = Cluster::start(1, POLICY);
    let node = &cluster[0];
    let scheduled = json!({"at": in_days(9), "plan": null, "overrides": {"stored": 5}});
    let terms = json!({"plan": "pro", "scheduled": scheduled});
    node.put_account("acme", &terms).is(200);
    for terms in [
        json!({"id": "pack", "units": 5000, "note": MARKUP}),
        json!({"id": "<b>trial</b>", "units": 300, "priority": -1, "expires_at": in_days(5)}),
        json!({"id": "next", "units": 70, "starts_at": in_days(3), "note": "W".repeat(200)}),
    ] {
        grant(node, "budget", terms);
    }
    for (days, units) in [(-40, 7), (-12, 500), (-12, 700), (-2, 300)] {
        let keys = json!({"account": "acme"});
        let body = json!({"operation": "store", "keys": keys, "cost": units, "at": in_days(days)});
        node.post("/v1/record", &body).is(200);
    }
    let refund = json!({"name": "stored", "keys": {"account": "acme"}, "units": 400});
    node.post("/v1/refund", &refund).is(200);
    let complete = |account: &str, cents: u64| {
        let body = json!({
            "operation": "complete", "keys": {"account": account, "model": MARKUP},
            "amounts": {"cents": cents}, "labels": {"<u>": MARKUP},
        });
        node.check(&body).is(200);
    };
    complete("acme", 250);
    complete("other", 999);

    let page = Browser::open(node);
    show_account(&page, "acme");
    page.sees("#account", "in 9 d: No plan · 1 seat · new overrides");
    page.sees("#account", "budget quota of cents 250 of 7,300");
    let names = ["<b>trial</b>", "pack", MARKUP, "next", &"W".repeat(200)];
    assert_eq!(page.texts(".balance .value"), names);
    page.sees(".balance tr:nth-child(2)", "50 of 300 in 5 d");
    page.sees(".balance tr:nth-child(3)", "5,000 of 5,000 Never");
    page.sees(".balance tr:nth-child(4)", "Starts in 3 d 70 of 70");
    page.sees(".balance", "Allowance 2,000 0 used in ");

    page.sees("#daily", "250 units of budget in the last 31 days");
    complete("acme", 150);
    page.sees(".balance", "Allowance 1,900 100 used");
    page.sees("#daily", "400 units of budget in the last 31 days");
    page.click("#quota [value=stored]");
    page.sees("#daily", "1,100 units of stored in the last 31 days");
    page.click("#daily summary");
    assert_eq!(page.texts("#daily td.number"), ["-400", "300", "1,200"]);
    let drawn = "[...document.querySelectorAll('#daily .charged, #daily .returned')]
        .map((bar, day) => [day, bar.y.baseVal.valueInSpecifiedUnits, bar.height.baseVal.valueInSpecifiedUnits])
        .filter((it) => it[2] > 0).map((it) => it.map(Math.round))";
    let bars = json!([[18, 0, 50], [28, 38, 13], [30, 50, 17]]);
    assert_eq!(page.evaluate(drawn), bars);

    let units = [
        "150 budget",
        "250 budget",
        "-400 stored",
        "300 stored",
        "700 stored",
        "500 stored",
    ];
    assert_eq!(page.texts("#charges td.number"), units);
    let newest = "#charges tbody tr:first-child";
    page.sees(newest, "complete · check");
    page.sees(newest, &format!("model={MARKUP} <u>: {MARKUP}"));
    let made = "document.querySelectorAll('main :is(img, b, i, u)').length";
    assert_eq!(page.evaluate(made), 0);

    page.photograph("spending-light", "main");
    page.prefer("dark");
    page.resize(PHONE);
    page.photograph("spending-phone-dark", "#charges");
    page.fits_narrow_screens();

    page.resize(DESKTOP);
    show_account(&page, "idle");
    page.sees("#daily", "No charge in the last 31 days.");
    page.sees("#charges", "No charge in the last 31 days.");
    page.sees_no("#quota, #daily summary, .balance");
}

#[test]
fn the_policy_and_the_form_know_amounts_and_values_by_key() {
    let cluster = Cluster::start(1, POLICY);
    let page = Browser::open(&cluster[0]);
    page.sees("#policy", "budget quota 1,000 cents a month");
    page.sees(
        "#policy",
        "model=<i>large</i> 40,000 tokens in 1 min model=own Unlimited \
        any other model 200,000 tokens in 1 min for each seat",
    );

    page.fill("[data-path='keys.account']", "acme");
    page.fill("[data-path='keys.model']", &format!("<i>large</i>{ENTER}"));
    page.sees("#check .notice", "Not decided (400)");
    page.sees("#check .notice", "cents");
    page.fill("[data-path='amounts.cents']", &format!("30{ENTER}"));
    page.sees("#check table", "input 35,904 budget 970");
    page.click("#dry-run");
    page.fill("[data-path='amounts.tokens']", &format!("1200{ENTER}"));
    page.sees(
        "#check",
        "It cost 1 unit, and brought 30 cents, 1,200 tokens.",
    );
    assert_eq!(cluster[0].usage("budget?account=acme")["used"], 30);

    page.click("#operation [value=store]");
    page.sees_no("[data-path^=amounts]");
}

#[test]
fn the_page_says_why_the_journal_gives_nothing() {
    let journal = |settings: &str| format!("{POLICY}\n[journal]\n{settings}\n");
    let cluster = Cluster::start(1, &journal("enabled = false"));
    let node = &cluster[0];
    let page = Browser::open(node);
    show_account(&page, "acme");
    page.sees("#daily", "The policy has turned the journal off.");
    page.sees("#charges", "The policy has turned the journal off.");

    // A sum of what is left of today would be too low.
    let small = journal(r#"max_bytes = "1KiB""#);
    node.send("PUT", "/v1/policy?force=true", small).is(200);
    (1..=40).for_each(|units| store(node, units));
    show_account(&page, "acme");
    page.sees("#daily", "The journal cannot give the whole of today.");
    page.sees("#charges tbody tr:first-child", "40 stored");

    // A real one takes a majority that has lost its files, so the answer is replaced on its way in.
    page.evaluate(
        "void (window.fetch = ((real) => async (url, request) => String(url).includes('/spending')
            ? Response.json({error: {message: 'this node lacks a part of the journal'}}, {status: 503})
            : real(url, request))(fetch))",
    );
    show_account(&page, "acme");
    page.sees("#daily", "Not available: this node lacks a part of the");
    page.sees("#account", "820 of 2,000");
}

#[test]
fn a_poll_carries_few_grants_and_a_share_leaves_out_the_earlier_ones() {
    let cluster = Cluster::start(1, POLICY);
    let node = &cluster[0];
    grant(node, "stored", json!({"id": "old", "units": 98_000}));
    store(node, 100_000);
    for number in 0..60 {
        let terms = json!({"id": format!("g{number}"), "units": 100});
        grant(node, "stored", terms);
    }
    let found = node.get("/v1/overview/usage?account=acme").is(200);
    let mut usages = found["usages"].as_array().unwrap().iter();
    let stored = usages.find(|it| it["name"] == "stored").unwrap();
    assert_eq!(stored["balance"]["grants"].as_array().unwrap().len(), 50);
    assert_eq!(stored["balance"]["allowance_remaining"], 0);
    assert_eq!(stored["grants"], Value::Null);
    let totals = json!({"from_80": 0});
    node.get("/v1/overview/highlights")
        .has(json!({"nearest": [{"past": 98_000, "grants": null}], "totals": totals}));

    let page = Browser::open(node);
    page.sees("#nearest .badge", "25%");
    page.click("#nearest td button");
    page.sees("#account", "100,000 of 106,000 25%");
    page.sees("#account", "The share leaves out 98,000 of earlier grants");
    page.sees(".balance", "60 grants Show 50");
}
