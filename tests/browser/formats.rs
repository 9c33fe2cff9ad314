//! The cluster's format, and who keeps it from the next.

use crate::browser::Browser;
use crate::scene::{ENTER, POLICY, three_nodes};
use crate::support::cluster::Cluster;

#[test]
fn a_member_that_holds_the_format_back_is_named_with_the_cause() {
    let cluster = Cluster::new(3, POLICY)
        .with_command(|name, flags| flags.extend((name == "n2").then(|| "--hold-format=1".into())))
        .started();
    let page = Browser::open(&cluster[0]);
    page.sees("#members", "The cluster is at format 1.");
    page.sees("#notices", "The move to format 2 is pending.");
    page.sees("#notices", "n2 runs with --hold-format 1.");
    assert!(!page.text("#notices").contains("n3"));
    page.photograph("format-held", "#members");
    page.fill("#account-id", &format!("acme{ENTER}"));
    page.sees("#daily", "The cluster keeps no journal until format 2.");

    cluster[2].kill();
    page.sees(
        "#notices",
        "n2 runs with --hold-format 1 and n3 does not answer.",
    );
}

#[test]
fn a_cluster_at_its_newest_format_has_no_notice() {
    let cluster = three_nodes();
    let page = Browser::open(&cluster[1]);
    page.sees("#members", "The cluster is at format 2.");
    assert_eq!(page.text("#notices"), "");
}
