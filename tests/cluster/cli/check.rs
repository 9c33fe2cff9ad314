//! `quorate check`.

use serde_json::json;

use super::{METERED, POLICY, command_at, run, run_at};
use crate::support::cluster::Cluster;

#[test]
fn a_decision_is_explained_limit_by_limit() {
    let cluster = Cluster::start(1, POLICY);
    let search = || run_at(&cluster[0], "check search account=acme --cost 3");
    search()
        .exits(0)
        .prints("Admitted: search at a cost of 3.")
        .prints("burst admits 1 2 1")
        .prints("trial admits (shadow) 1 1 0")
        .prints("units admits 3 100 97")
        .prints("Decided by the leader, in log entry");
    search().exits(0).prints("trial would refuse (shadow)");
    search()
        .exits(1)
        .prints("Refused: search at a cost of 3, by the rate limit burst. Retry in ")
        .prints("burst refuses 2 2 0");
    cluster[0]
        .usage("units?account=acme")
        .has(json!({"used": 6}));
}

#[test]
fn each_way_to_name_a_request_reaches_the_same_counter() {
    let cluster = Cluster::start(1, POLICY);
    for line in [
        "check spend account=a=b",
        "check spend --key account=a=b",
        "check --method get --path /a=b/search",
        "check --method GET --path /other/search account=a=b",
    ] {
        run_at(&cluster[0], line).exits(0);
    }
    run(command_at(&cluster[0], "check spend account=a=b")
        .env("QUORATE_COST", "10")
        .env("QUORATE_SIZE", "")
        .env("QUORATE_DRY_RUN", "0")
        .env("QUORATE_JSON", "1"))
    .has(json!({"allowed": true, "limits": [{"used": 14}]}));
}

#[test]
fn flags_reach_the_decision() {
    let cluster = Cluster::start(1, POLICY);
    let check = |line: &str| run_at(&cluster[0], &format!("check {line}"));
    check("spend account=a --dry-run").prints("nothing was spent");
    check("spend account=a --idempotency-key k").exits(0);
    check("spend account=a --idempotency-key k").prints("repeats an earlier request");
    check("spend account=a --idempotency-key k --fingerprint other --json")
        .exits(1)
        .has(json!({"error": {"code": "idempotency_conflict"}}));
    cluster[0].usage("units?account=a").has(json!({"used": 1}));

    check("upload --size 1KiB").exits(0);
    check("upload --size 1025")
        .exits(1)
        .prints("by the size limit upload_size. Waiting will not help.");

    // The slot comes free only by the short ttl, and only a request that waits sees that.
    check("job --reserve --ttl 500ms").exits(0);
    let reserved = check("job --reserve --wait 20s").exits(0).stdout;
    check("job").exits(1).prints("slots refuses");
    let mut words = reserved.split_whitespace();
    let confirm = words.find(|word| word.ends_with("/confirm")).unwrap();
    let path = confirm.split_once(&cluster[0].address).unwrap().1;
    let confirmed = cluster[0].send("POST", path, "");
    confirmed.has(json!({"state": "confirmed"}));
}

#[test]
fn mistakes_are_named_and_spend_nothing() {
    let cluster = Cluster::start(1, POLICY);
    let check = |line: &str| run_at(&cluster[0], &format!("check {line}"));
    check("serch account=a").exits(1).complains("serch");
    check("spend").exits(1).complains("account");
    check("").exits(2);
    check("account=a").exits(2).complains("an operation");
    check("spend --method GET --path /a/search").exits(2);
    check("--method GET").exits(2).complains("--path");
    check("spend s3cret").exits(2).never_says("s3cret");
    check("spend account=a account=b")
        .exits(2)
        .complains("twice");
    check("spend account=a --wait 5").exits(2).complains("unit");
    check("spend account=a --ttl 5s")
        .exits(2)
        .complains("--reserve");
    cluster[0].usage("units?account=a").has(json!({"used": 0}));
}

#[test]
fn a_closed_stdout_keeps_the_exit_code() {
    let cluster = Cluster::start(1, POLICY);
    for (line, code) in [("check upload --size 1", 0), ("check upload --size 1MB", 1)] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let ended = run(command_at(&cluster[0], line).stdout(writer));
        assert_eq!(ended.exits(code).stderr, "");
    }
}

#[test]
fn amounts_and_stated_limits_reach_a_check_and_a_record() {
    let cluster = Cluster::start(1, METERED);
    let check = |line: &str| run_at(&cluster[0], &format!("check {line}"));
    let complete = |flags: &str| check(&format!("complete account=a model=large {flags}"));
    complete("--amount tokens=30 --amount micro_usd=60")
        .exits(0)
        .prints("input admits 30 40 10")
        .prints("budget admits 60 100 40");
    complete("--amount tokens=1_000 --amount micro_usd=65 --record")
        .exits(0)
        .prints("Recorded: complete")
        .prints("budget counts 100 100 0")
        .prints("Uncharged 25 over budget");
    complete("").exits(1).complains("tokens");
    complete("--amount token=1").exits(1).complains("tokens");
    complete("--amount tokens=1 --amount tokens=2")
        .exits(2)
        .complains("twice");
    complete("--amount tokens=1.5")
        .exits(2)
        .complains("whole number");
    complete("--record --dry-run").exits(2);
    check("spend account=a --record --at 1990-01-01 --json")
        .has(json!({"error": {"code": "behind_history"}}));

    let stated = "other account=a --request-limit anything=1/2h";
    check(stated).exits(0).prints("anything admits 1 1 0");
    check(stated).exits(1);
    check("other account=a --request-limit anything=5").prints("anything admits 1 5 4");
    run_at(&cluster[0], "usage anything").prints("account=a window_ms=7200000 1 ");
}
