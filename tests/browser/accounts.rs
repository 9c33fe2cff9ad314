//! Accounts and keys on the page: the marks, usage and history, and text that users chose.

use std::fs;

use serde_json::json;

use crate::browser::Browser;
use crate::scene::{ENTER, POLICY, overspend, spend, start_export, sync, three_nodes};
use crate::support::cluster::Cluster;
use crate::support::wait_until;

#[test]
fn accounts_are_ranked_by_share_and_marked_at_80_and_95() {
    let cluster = three_nodes();
    let node = &cluster[0];
    let pro = json!({"plan": "pro"});
    node.put_account("large", &pro).is(200);
    spend(node, "large", 5000);
    for units in [799, 800, 949, 950] {
        spend(node, &format!("at-{units}"), units);
    }
    let page = Browser::open(&cluster[1]);
    page.sees("#nearest", "3 at or past the 80% mark, 1 at or past 95%");
    let ranking = ["at-950", "at-949", "at-800", "at-799", "large"];
    assert_eq!(page.texts("#nearest td button"), ranking);
    assert_eq!(page.texts("#nearest .badge.bad"), ["95%"]);
    assert_eq!(page.texts("#nearest .badge.warn"), ["94%", "80%"]);
    assert_eq!(
        page.evaluate(
            "[...document.querySelectorAll('#nearest .meter')].map((it) => it.ariaLabel)"
        ),
        json!([
            "95% used, past the 95% mark",
            "94% used, past the 80% mark",
            "80% used, past the 80% mark",
            "79% used",
            "25% used",
        ])
    );

    spend(node, "large", 15_000);
    page.sees(
        "#nearest tbody tr:first-child",
        "large monthly 20,000 of 20,000",
    );
}

#[test]
fn refusing_now_has_what_was_refused_and_not_what_is_merely_full() {
    let cluster = three_nodes();
    spend(&cluster[0], "full", 1000);
    spend(&cluster[0], "asking", 550);
    let page = Browser::open(&cluster[1]);
    page.sees("#nearest", "full");
    page.sees("#refusing", "Nothing was refused in the last minute.");
    overspend(&cluster[2], "asking", 500);
    page.sees("#refusing", "asking monthly 550 of 1,000 at ");
    assert_eq!(page.texts("#refusing td button"), ["asking"]);
}

#[test]
fn an_account_shows_its_usage_and_its_past_periods() {
    let clock = tempfile::NamedTempFile::new().unwrap();
    let set_clock = |days_back: u32| {
        // By rename, so that no node reads half of it.
        let next = clock.path().with_extension("next");
        fs::write(&next, format!("-{days_back}d")).unwrap();
        fs::rename(next, clock.path()).unwrap();
    };
    set_clock(80);
    let file = format!("FAKETIME_TIMESTAMP_FILE={}", clock.path().display());
    let wrapper = [
        "env",
        "LD_PRELOAD=/usr/$LIB/faketime/libfaketimeMT.so.1",
        &file,
        "FAKETIME_NO_CACHE=1",
        "FAKETIME_DONT_FAKE_MONOTONIC=1",
    ];
    let cluster = Cluster::new(3, POLICY)
        .with_command(|_, command| drop(command.splice(..0, wrapper.map(String::from))))
        .started();
    let node = &cluster[0];
    let terms = json!({"plan": "pro", "seats": 2});
    node.put_account("acme", &terms).is(200);
    for (units, days_back) in [(12_000, 40), (38_500, 0)] {
        spend(node, "acme", units);
        set_clock(days_back);
        wait_until("libfaketime to bring a new month", || {
            node.usage("monthly?account=acme")["used"] == 0
        });
    }
    spend(node, "acme", 9975);
    let reservation = start_export(node, "acme");

    let page = Browser::open(&cluster[1]);
    page.sees(
        "#reservations",
        &format!("acme export · {reservation} 25 in "),
    );
    page.click("#nearest td button");
    page.sees("#account", "acme Plan pro · 2 seats");
    page.sees("#account", "monthly quota 10,000 of 40,000 25%");
    page.sees("#account", "25 reserved");
    page.sees("#account", "exports concurrency 1 of 2");
    let history = page.texts("#account td:last-child");
    assert_eq!(history, ["38,500 of 40,000", "12,000 of 40,000"]);
    page.sees("#notices", "Cluster time leapt from ");
    page.photograph("history", "#account");

    spend(node, "acme", 22_000);
    page.sees("#account", "32,000 of 40,000 80%");
    page.fill("#account-id", &format!("nobody{ENTER}"));
    page.sees("#account", "nobody Not a stored account");
}

#[test]
fn markup_in_an_accounts_name_stays_text() {
    let cluster = three_nodes();
    let names = [
        "<script>",
        "<script>window.ran = 1</script>",
        "\"><img src=x onerror='window.ran = 1'>",
    ];
    for name in names {
        spend(&cluster[0], name, 975);
        start_export(&cluster[0], name);
        overspend(&cluster[0], name, 1);
    }
    let page = Browser::open(&cluster[1]);
    for (name, row) in names.into_iter().zip(1..) {
        for panel in ["#nearest", "#refusing", "#reservations"] {
            wait_until(panel, || {
                let shown = page.texts(&format!("{panel} .value"));
                shown.iter().any(|text| text == name)
            });
        }
        page.click(&format!("#nearest tr:nth-child({row}) button"));
        page.sees("#account h3", name);
        page.sees("#account", "1,000 of 1,000");
    }
    let made = "document.querySelectorAll('main script, main img, [onerror]').length";
    assert_eq!(page.evaluate(made), 0);
    assert_eq!(page.evaluate("'ran' in window"), false);
    page.photograph("markup", "#reservations");
}

#[test]
fn a_secret_key_shows_only_as_a_hash() {
    const SECRET: &str = "sk-live-0451";
    let cluster = three_nodes();
    while sync(&cluster[0], SECRET) == 200 {}
    let page = Browser::open(&cluster[1]);
    page.sees("#refusing", "api_key=secret:");
    page.click("#refusing td button");
    page.sees("#account", "key_hourly rate 10 of 10");

    page.click("#operation [value=sync]");
    let field = "[data-path='keys.api_key'][type=password]";
    page.fill(field, &format!("{SECRET}{ENTER}"));
    page.sees("#check", "Would be refused by key_hourly (429). Retry in");
    let everything = page.evaluate(
        "document.documentElement.outerHTML + performance.getEntries().map((entry) => entry.name)",
    );
    assert!(!everything.to_string().contains(SECRET));
}
