//! The page follows a healthy cluster, and costs it little.

use std::thread;
use std::time::{Duration, Instant};

use crate::browser::Browser;
use crate::scene::{self, ENTER, POLICY, browse, furnish, sync, three_nodes};

#[test]
fn a_followers_page_shows_the_whole_clusters_traffic_and_lag() {
    let cluster = three_nodes();
    let (leader, followers) = cluster.roles();
    // What came before the page was opened shows too.
    browse(leader, 40);
    let page = Browser::open(followers[0]);
    page.sees("#traffic", "40 admitted 0 refused");

    browse(followers[0], 20);
    browse(followers[1], 30);
    let statuses = (0..17).map(|turn| sync(&cluster[turn], "a-key"));
    assert_eq!(statuses.filter(|status| *status == 429).count(), 7);
    page.sees("#traffic", "100 admitted 7 refused");
    for series in ["admitted", "refused"] {
        let bars = format!("[...document.querySelectorAll('.chart .{series}')]");
        let has_height = format!("{bars}.some((bar) => bar.getBBox().height > 0)");
        assert_eq!(page.evaluate(&has_height), true, "{series}");
    }
    page.click("#span [value='5']");
    page.sees("#traffic", "100 admitted 7 refused");
    assert_eq!(
        page.evaluate("document.querySelector('.chart').ariaLabel"),
        "100 admitted and 7 refused in the last 5 minutes"
    );

    page.sees("#tiles", &format!("Leader {}", leader.name));
    let row = |name: &str| format!("#members tr[data-key='{name}']");
    page.sees(&row(&leader.name), "Leader 0 ");
    page.sees(&row(&followers[0].name), "this node");
    page.sees(&row(&followers[1].name), "Follower 0 ");
}

#[test]
fn the_policy_and_the_form_follow_a_new_policy() {
    let cluster = three_nodes();
    let page = Browser::open(&cluster[0]);
    page.sees("#policy", "monthly quota 1,000 a month account");
    page.sees("#policy", "export exports, monthly 25");
    page.fill("[data-path='keys.account']", "half-typ");

    let policy = format!("{POLICY}archive = {{ limits = [\"monthly\"] }} # <b>new</b>\n");
    cluster[1].send("PUT", "/v1/policy", policy).is(200);
    page.sees("#policy", "Version 2");
    page.sees("#operation", "archive");
    let form = "[operation.value, document.activeElement.value]";
    assert_eq!(
        page.evaluate(form),
        serde_json::json!(["browse", "half-typ"])
    );
    page.click("#policy summary");
    page.sees("#policy-text", "# <b>new</b>");
}

#[test]
fn an_open_page_writes_nothing_and_a_hidden_one_asks_nothing() {
    let cluster = three_nodes();
    let leader = cluster.leader();
    scene::start_export(leader, "acme");
    let before = leader.status().number("/applied_index");

    let page = Browser::open(leader);
    page.sees("#nearest", "acme");
    page.fill("#account-id", &format!("acme{ENTER}"));
    page.sees("#account", "25 of 1,000");
    page.sees("#charges", "No charge in the last 31 days.");
    page.lets_time_pass();

    page.evaluate(
        "(window.changes = [], document.addEventListener('visibilitychange',
            (event) => changes.push(event.timeStamp), {capture: true}))",
    );
    // Longer than the slowest poll's interval.
    page.in_another_tab(|| thread::sleep(Duration::from_secs(6)));
    page.lets_time_pass();
    assert_eq!(page.evaluate("changes.length"), 2);
    // A round that had begun may end.
    let asked_while_hidden = "performance.getEntriesByType('resource')
        .filter(({startTime}) => startTime > changes[0] + 2000 && startTime < changes[1])
        .map(({name}) => name)";
    assert_eq!(page.evaluate(asked_while_hidden), serde_json::json!([]));

    assert_eq!(leader.status().number("/applied_index"), before);
    assert!(!leader.log().contains("admin call"));
}

#[test]
#[ignore = "takes a minute, to fill the chart for docs/page.png"]
fn a_minute_of_traffic() {
    let cluster = three_nodes();
    furnish(&cluster[0]);
    let page = Browser::open(&cluster[0]);
    page.sees("#nearest", "org_2041");
    page.fill("#account-id", &format!("org_2041{ENTER}"));
    page.evaluate("document.activeElement.blur()");
    let started = Instant::now();
    for turn in 0..320 {
        let wave = (f64::from(turn) / 27.0).sin() * 5.0 + (f64::from(turn) / 7.0).sin() * 1.5;
        let node = &cluster[turn as usize];
        browse(node, (20.0 + wave) as usize + rand::random_range(0..4));
        for _ in 0..rand::random_range(0..2) + if (170..235).contains(&turn) { 8 } else { 1 } {
            assert_eq!(sync(node, "key-of-a-runaway-script"), 429);
        }
        thread::sleep((Duration::from_millis(200) * turn).saturating_sub(started.elapsed()));
    }
    page.sees("#account", "Plan pro");
    page.photograph("page", "#nearest");
    page.prefer("dark");
    page.photograph("page-dark", "main");
}
