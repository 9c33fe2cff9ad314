//! `quorate usage`.

use serde_json::json;

use super::{POLICY, run_at};
use crate::support::cluster::Cluster;

#[test]
fn keys_pick_a_counter_and_no_keys_list_them() {
    let cluster = Cluster::start(1, POLICY);
    let usage = |line: &str| run_at(&cluster[0], &format!("usage {line}"));
    usage("units").prints("No counter of units is in use.");
    for (account, cost) in [("low", 5), ("full", 100), ("a&b", 40)] {
        let spend = json!({"operation": "spend", "keys": {"account": account}, "cost": cost});
        cluster[0].check(&spend).is(200);
    }

    usage("units account=a&b")
        .exits(0)
        .prints("Used 40 of 100\nRemaining 60");
    usage("total").exits(0).prints("Used 0 of 50");
    let listed = |line: &str| -> Vec<String> {
        let list = usage(line).exits(0).stdout;
        let rows = list.lines().filter_map(|row| row.strip_prefix("account="));
        rows.map(|row| row.split(' ').next().unwrap().to_owned())
            .collect()
    };
    assert_eq!(listed("units"), ["full", "a&b", "low"]);
    assert_eq!(listed("units --spent"), ["full"]);
    assert_eq!(listed("units --limit 2"), ["full", "a&b"]);
    let page = usage("units --limit 2").stdout;
    let rest = &page[page.find("--cursor").unwrap()..];
    assert_eq!(listed(&format!("units {rest}")), ["low"]);
    usage("units --spent --json").has(json!({"counters": [{"used": 100}]}));

    usage("unit").exits(1).complains("unit");
    usage("units acount=low").exits(1).complains("account");
    usage("units account=low --spent").exits(2);
    usage("").exits(2);
}

#[test]
fn open_reservations_are_listed() {
    let cluster = Cluster::start(1, POLICY);
    let usage = |line: &str| run_at(&cluster[0], &format!("usage {line}"));
    let spend = json!({"operation": "spend", "keys": {"account": "acme"}, "cost": 7});
    let id = cluster[0].reserve(&spend).string("/reservation/id");
    usage("--reservations")
        .prints(&format!("{id} spend 7 "))
        .prints("account=acme");
    usage("--reservations --operation job").prints("No reservation is open.");
    usage("units account=acme").prints("7 of 100 (0 confirmed, 7 reserved)");
}

#[test]
fn a_key_cannot_drive_the_terminal() {
    let cluster = Cluster::start(1, POLICY);
    let account = "a\u{1b}[2J\u{9b}\r\nb\u{202e}";
    let spend = json!({"operation": "spend", "keys": {"account": account}});
    cluster[0].reserve(&spend).is(200);
    for line in ["usage units", "usage --reservations"] {
        run_at(&cluster[0], line).prints(r"account=a\u{1b}[2J\u{9b}\r\nb\u{202e}");
    }
}
