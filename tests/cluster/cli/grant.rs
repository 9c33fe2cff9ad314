//! `quorate grant` and `quorate override`.

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{METERED, run_at};
use crate::support::cluster::Cluster;

#[test]
fn a_grant_is_added_once_spent_listed_and_voided() {
    let cluster = Cluster::start(1, METERED);
    let at = |line: &str| run_at(&cluster[0], line);
    at("grant list").exits(0).prints("No grant was found.");
    let add = "grant add units account=a --id pay/1 --units 5_000 --priority -1 --expires-at 2090-01-01 --note pack";
    at(add)
        .exits(0)
        .prints("Granted 5000.")
        .prints("Expires 2090-01-01T00:00:00.000Z\nNote pack");
    at(add).exits(0).prints("nothing more was added");
    at(&add.replace("5_000", "6")).exits(1);
    at("check spend account=a --cost 30").prints("units admits 30 15000 14970");
    at("usage units account=a").prints("GRANT REMAINING EXPIRES\npay/1 4970 2090-01-01");

    let before = Timestamp::now();
    let trial = at("grant add units account=b --id trial --units 9 --expires-at 30d --json");
    let end: Timestamp = trial.json()["expires_at"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    let given = end - SignedDuration::from_hours(30 * 24);
    assert!(before.as_second() <= given.as_second() && given <= Timestamp::now());
    at("grant list account=b")
        .prints("trial units account=b 9 0 9")
        .never_says("pay/1");
    at("grant list budget").prints("No grant was found.");
    let page = at("grant list units --limit 1")
        .prints("pay/1 units account=a 5000 30 4970")
        .stdout;
    let rest = &page[page.find("--cursor").unwrap()..];
    at(&format!("grant list units {rest} --json")).has(json!({"grants": [{"id": "trial"}]}));

    at("grant void pay/1")
        .exits(0)
        .prints("Remaining 0 of 5000, 30 spent, 4970 voided");
    at("grant list units account=a").prints("(voided)");
    at("grant void pay/2").exits(1).complains("pay/2");
    at("grant add units --id x --units 1")
        .exits(1)
        .complains("account");
    for when in ["2090-01-01T09:00", "01/02/2090", "09:00:00", "soon"] {
        at(&format!(
            "grant add units account=a --id x --units 1 --starts-at {when}"
        ))
        .exits(2)
        .complains("a time with its offset");
    }
}

#[test]
fn an_override_is_set_listed_and_removed() {
    let cluster = Cluster::start(1, METERED);
    let at = |line: &str| run_at(&cluster[0], &format!("override {line}"));
    let limit =
        |model: &str| cluster[0].usage(&format!("input?account=a&model={model}"))["limit"].clone();
    at("set input account=a model=large --value 1_500 --expires-at 2090-01-01T09:00:00+09:00")
        .exits(0)
        .prints("Value 1500\nExpires 2090-01-01T00:00:00.000Z");
    at("set input account=b model=large --value unlimited").exits(0);
    at("set input account=a model=small --value {per_seat=7}").exits(0);
    assert_eq!(
        [limit("large"), limit("small"), limit("other")],
        [1500, 7, 200]
    );
    at("list input account=b")
        .prints("account=b model=large unlimited never")
        .never_says("account=a");
    at("list input --limit 2").prints("--cursor");

    at("remove input account=a model=large")
        .exits(0)
        .prints("Value 1500");
    assert_eq!(limit("large"), 40);
    at("remove input account=a model=large --json")
        .exits(1)
        .has(json!({"error": {"code": "unknown_override"}}));
    at("set input account=a --value 1")
        .exits(1)
        .complains("model");
    at("set units account=a --value lots")
        .exits(1)
        .complains("lots");
    at("list units")
        .exits(0)
        .prints("No override of units was found.");
}
