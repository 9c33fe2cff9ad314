//! What the page says when nodes die, stall and come back.

use rustix::process::Signal;

use crate::browser::{Browser, PHONE};
use crate::scene::{ENTER, browse, furnish, spend, three_nodes};

#[test]
fn a_change_of_leader_shows_and_the_chart_outlives_the_restart() {
    let cluster = three_nodes();
    let (old, followers) = cluster.roles();
    let page = Browser::open(followers[0]);
    browse(old, 60);
    page.sees("#tiles", &format!("Leader {}", old.name));
    page.sees("#traffic", "60 admitted");

    old.kill();
    let new = cluster.leader();
    let row = format!("#members tr[data-key='{}']", old.name);
    page.sees("#tiles", &format!("Leader {}", new.name));
    let handover = format!("{} took the lead from {}", new.name, old.name);
    page.sees("#members", &handover);
    page.sees(&row, "No answer");
    page.sees("#notices", &format!("{} does not answer.", old.name));
    page.sees("#tiles", "Held 2 of 3 voters answering");
    browse(new, 15);
    let legend = format!("75 admitted 0 refused No figures from {}", old.name);
    page.sees("#traffic", &legend);
    // The member that is down falls behind.
    spend(new, "acme", 1);
    page.lets_time_pass();
    let lag = page.text(&format!("{row} td:nth-child(3)"));
    assert!(lag.parse::<u64>().unwrap() > 0, "{lag}");
    page.photograph("leader-change", "#members");

    // It comes back with no counts. The page neither loses its 60 nor counts them again.
    cluster.start_stopped();
    browse(old, 4);
    page.sees(&row, "Follower 0 ");
    page.sees("#traffic", "80 admitted");
    page.lets_time_pass();
    assert_eq!(page.text(".legend"), "80 admitted 0 refused");
    assert_eq!(page.text("#notices"), "");
}

#[test]
fn a_lost_quorum_is_said_plainly_until_it_is_back() {
    let cluster = three_nodes();
    let (leader, followers) = cluster.roles();
    furnish(leader);
    let page = Browser::open(leader);
    page.sees("#nearest", "org_2041");
    page.fill("#account-id", &format!("org_2041{ENTER}"));
    page.sees("#account", "Plan pro");

    followers[0].kill();
    followers[1].signal(Signal::STOP);
    page.sees("#alarm", "The quorum is lost.");
    page.sees(
        "#alarm",
        "hears from 1 of 3 voters, itself included, and needs 2",
    );
    page.sees("#tiles", "Quorum Lost");
    page.sees("#tiles", "Leader None");
    for panel in ["#nearest", "#account", "#refusing", "#reservations"] {
        page.sees(panel, "Stale: as of");
    }
    page.sees("#nearest", "org_2041");
    page.fill("[data-path='keys.account']", &format!("acme{ENTER}"));
    page.sees("#check", "Not decided (503)");
    page.photograph("quorum-lost", "#nearest");

    // A page that is opened now says the same.
    page.visit(leader, "/ui");
    page.sees("#alarm", "The quorum is lost.");
    page.sees("#nearest", "Not available: this node has no quorum.");
    page.resize(PHONE);
    page.photograph("quorum-lost-phone", "#nearest");

    followers[1].signal(Signal::CONT);
    page.sees("#tiles", "Quorum Held");
    page.sees("#nearest", "org_2041");
    page.sees_no("#alarm p, .stale");
}

#[test]
fn the_page_says_when_its_own_node_is_gone() {
    let cluster = three_nodes();
    spend(&cluster[0], "acme", 10);
    let page = Browser::open(&cluster[0]);
    page.sees("#nearest", "acme");

    cluster[0].kill();
    page.sees("#alarm", "n1, which served this page, does not answer.");
    page.sees("#tiles", "Quorum Unknown");
    for panel in ["#traffic", "#members", "#nearest", "#policy"] {
        page.sees(panel, "Stale: as of");
    }
    page.prefer("dark");
    page.photograph("node-gone", "#nearest");

    cluster.start_stopped();
    spend(&cluster[0], "acme", 5);
    page.sees("#nearest", "15 of 1,000");
    page.sees_no("#alarm p, .stale");
}

#[test]
fn an_unreachable_webhook_receiver_shows() {
    let cluster = three_nodes();
    let page = Browser::open(&cluster[0]);
    page.sees("#tiles", "3 of 3");
    // Seven real failures take minutes, so they are added to the node's status on its way in.
    page.evaluate(
        "void (window.fetch = ((real) => async (url, request) => {
            const response = await real(url, request);
            if (!String(url).endsWith('/v1/status')) return response;
            const notify = {waiting: 3, dropped: 0, failures: 7, unreachable: true, last_error: 'it answered 502'};
            return Response.json({...await response.json(), notify});
        })(fetch))",
    );
    page.sees("#notices", "The webhook receiver is unreachable.");
    page.sees("#notices", "3 events. The last error: it answered 502");
}
