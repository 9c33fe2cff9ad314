//! `quorate policy`.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use rustix::process::Signal;
use serde_json::json;

use super::{POLICY, command, command_at, run, run_at, write};
use crate::support::cluster::Cluster;
use crate::support::process::{Process, read_log};
use crate::support::wait_for;

const TWO_ERRORS: &str = r#"[limits.burst]
kind = "rate"
limit = 5
windw = "1s"

[operations.search]
limits = ["brust"]
"#;

fn validate(content: impl AsRef<[u8]>, flags: &str) -> super::Run {
    let dir = tempfile::tempdir().unwrap();
    write(dir.path(), "policy.toml", content);
    run(command(&format!("policy validate policy.toml {flags}")).current_dir(&dir))
}

#[test]
fn validate_shows_every_error_with_its_line_and_fix() {
    validate(TWO_ERRORS, "")
        .exits(1)
        .complains("policy.toml:4:1")
        .complains("did you mean `window`?")
        .complains("policy.toml:7:11")
        .complains("did you mean `burst`?")
        .never_says("\u{1b}");
    validate(TWO_ERRORS, "--json").exits(1).has(json!({
        "error": {"code": "invalid_policy", "problems": [{"line": 4}, {"line": 7}]},
    }));
}

#[test]
fn a_warning_fails_validate_only_if_it_is_strict() {
    let unused = "[limits]\nidle = { kind = \"concurrency\", limit = 1 }";
    validate(unused, "")
        .exits(0)
        .prints("is valid: 1 limit, 0 operations, 0 plans, 1 warning.")
        .complains("`idle`");
    validate(unused, "--json").has(json!({"limits": 1, "warnings": [{"line": 2}]}));
    validate(unused, "--strict")
        .exits(1)
        .complains("`idle`")
        .complains("policy.toml has warnings")
        .never_says("is valid");
    validate(unused, "--strict --json")
        .exits(1)
        .has(json!({"error": {"code": "invalid_policy", "problems": [{"line": 2}]}}));
    validate(
        format!("{unused}\n[operations]\nop.limits = ['idle']"),
        "--strict",
    )
    .exits(0);
}

#[test]
fn a_file_that_cannot_be_read_says_why() {
    validate(b"# caf\xe9", "")
        .exits(1)
        .complains("save it as UTF-8");
    validate("\u{feff}\r\n", "")
        .exits(1)
        .complains("policy.toml is empty");
    let start = "operations.op.limits = [] #";
    let padded = |size_bytes: usize| start.to_owned() + &" ".repeat(size_bytes - start.len());
    validate(padded(4 << 20), "").exits(0);
    validate(padded((4 << 20) + 1), "")
        .exits(1)
        .complains("over the limit of 4 MiB");
    run(&mut command("policy validate missing.toml"))
        .exits(1)
        .complains("cannot read missing.toml");
}

#[test]
fn apply_shows_its_changes_and_show_gives_the_text_back() {
    let cluster = Cluster::start(1, POLICY);
    let raised = POLICY.replace("limit = 2,", "limit = 20,");
    let raised = format!("\u{feff}{}# no last newline", raised.replace('\n', "\r\n"));
    let file = write(cluster.dir.path(), "new.toml", &raised);
    let policy = |line: &str| run_at(&cluster[0], &format!("policy {line}"));

    policy(&format!("apply {file} --dry-run"))
        .exits(0)
        .prints("limit burst: limit 2 -> 20")
        .prints("nothing was applied");
    assert_eq!(policy("show").stdout, POLICY);
    policy(&format!("apply {file}"))
        .exits(0)
        .prints("limit burst: limit 2 -> 20");
    assert_eq!(policy("show").stdout, raised);
    policy(&format!("apply {file}")).prints("No rule differs");

    let bad = write(cluster.dir.path(), "bad.toml", TWO_ERRORS);
    policy(&format!("apply {bad}"))
        .exits(1)
        .complains("bad.toml:4:1");
    policy("show --json").has(json!({"policy": raised}));
}

#[test]
fn only_force_drops_live_counters() {
    let cluster = Cluster::start(1, POLICY);
    let spend = json!({"operation": "spend", "keys": {"account": "acme"}});
    cluster[0].check(&spend).is(200);
    let renamed = POLICY.replace("units", "credits");
    let file = write(cluster.dir.path(), "new.toml", renamed);
    let apply = |flags: &str| run_at(&cluster[0], &format!("policy apply {file} {flags}"));

    apply("--dry-run").exits(0).prints("takes --force");
    apply("")
        .exits(1)
        .prints("limit units: removed")
        .prints("units: 1 live counter")
        .complains("--force");
    apply("--json")
        .exits(1)
        .has(json!({"error": {"drops": [{"limit": "units", "counters": 1}]}}));
    cluster[0]
        .usage("units?account=acme")
        .has(json!({"used": 1}));
    apply("--force").exits(0).prints("This dropped");
    cluster[0].get("/v1/usage/units?account=acme").is(404);
}

#[test]
fn apply_warns_of_accounts_whose_plan_is_gone() {
    let policy = |plan| {
        format!(
            "limits.a = {{ kind = 'concurrency', limit = 1 }}\noperations.op.limits = ['a']\nplans.{plan}.a = 9"
        )
    };
    let cluster = Cluster::start(1, &policy("pro"));
    for id in ["zeta", "acme"] {
        cluster[0].put_account(id, &json!({"plan": "pro"})).is(200);
    }
    let dir = tempfile::tempdir().unwrap();
    let file = write(dir.path(), "renamed.toml", policy("professional"));
    run_at(&cluster[0], &format!("policy apply {file} --dry-run"))
        .exits(0)
        .prints(r#"the plan "pro" of 2 accounts, such as "acme""#);
}

#[test]
fn seats_in_a_plan_are_not_taken_for_a_slip() {
    validate(
        "limits.slots = { kind = 'concurrency', limit = 1 }\nplans.pro.seats = 5",
        "",
    )
    .exits(1)
    .complains("seats belong to an account")
    .never_says("did you mean");
}

#[test]
fn if_match_applies_only_over_the_version_that_was_seen() {
    let cluster = Cluster::start(1, POLICY);
    let policy = |line: &str| run_at(&cluster[0], &format!("policy {line}"));
    let [mine, theirs] = ["20", "30"].map(|limit| {
        let text = POLICY.replace("limit = 2,", &format!("limit = {limit},"));
        write(cluster.dir.path(), limit, text)
    });
    policy("show --json").has(json!({"version": 1}));
    policy(&format!("apply {mine} --dry-run --if-match 1"))
        .exits(0)
        .prints("The running version is 1.");
    policy(&format!("apply {theirs} --if-match \"1\""))
        .exits(0)
        .prints("The running version is 2.");
    policy(&format!("apply {mine} --if-match 1"))
        .exits(1)
        .complains("nothing was applied");
    policy(&format!("apply {mine} --if-match 1 --dry-run --json"))
        .exits(1)
        .has(json!({"error": {"code": "policy_changed"}}));
    policy(&format!("apply {mine} --if-match null")).exits(2);
    policy("show").prints("limit = 30,");
}

#[test]
fn rollback_applies_an_earlier_text_as_a_new_version() {
    let cluster = Cluster::start(1, POLICY);
    let policy = |line: &str| run_at(&cluster[0], &format!("policy {line}"));
    policy("rollback").exits(1).complains("no earlier policy");
    let raised = POLICY.replace("limit = 2,", "limit = 20,");
    let renamed = raised.replace("units", "credits");
    for text in [&raised, &renamed, &renamed] {
        cluster[0].send("PUT", "/v1/policy", text.clone()).is(200);
    }
    policy("versions")
        .exits(0)
        .prints("VERSION APPLIED BY BYTES HASH\n3 2")
        .prints("running\n2 2");
    assert_eq!(policy("show 1").stdout, POLICY);

    // It is guarded as any other change is.
    run_at(&cluster[0], "check spend account=acme").exits(0);
    policy("rollback").exits(1).complains("--force");
    policy("rollback --force --if-match 2").exits(1);
    policy("rollback --force --dry-run").exits(0);
    assert_eq!(policy("show").stdout, renamed);
    policy("rollback --force")
        .exits(0)
        .prints("now runs the text of version 2. The running version is 4.");
    assert_eq!(policy("show").stdout, raised);
    policy("rollback 1").exits(0).prints("limit 20 -> 2");
    policy("show --json").has(json!({"policy": POLICY, "version": 5}));
    policy("rollback 9 --json")
        .exits(1)
        .has(json!({"error": {"code": "unknown_version"}}));
}

#[test]
fn a_plain_rollback_passes_over_a_change_of_line_ends() {
    let cluster = Cluster::start(1, POLICY);
    let policy = |line: &str| run_at(&cluster[0], &format!("policy {line}")).exits(0);
    let raised = POLICY.replace("limit = 2,", "limit = 20,");
    for text in [raised.clone(), raised.replace('\n', "\r\n")] {
        cluster[0].send("PUT", "/v1/policy", text).is(200);
    }
    policy("rollback --dry-run").prints("would go back to the text of version 1.");
    policy("rollback").prints("version 1. The running version is 4.");
    assert_eq!(policy("show").stdout, POLICY);
}

#[test]
fn an_empty_variable_does_not_lift_if_match() {
    let cluster = Cluster::start(1, POLICY);
    let raised = POLICY.replace("limit = 2,", "limit = 20,");
    let apply = format!("apply {}", write(cluster.dir.path(), "p", raised));
    let policy = |line: &str| {
        run(command_at(&cluster[0], &format!("policy {line}")).env("QUORATE_IF_MATCH", ""))
    };
    for line in [&apply, "rollback 1"] {
        policy(line).exits(2).complains("QUORATE_IF_MATCH is empty");
    }
    assert_eq!(policy("show").stdout, POLICY);
    policy(&format!("{apply} --if-match 1")).exits(0);
}

#[test]
fn ctrl_c_ends_an_apply_also_while_it_asks_what_a_refusal_was_for() {
    let (node, dir) = (
        TcpListener::bind("127.0.0.1:0").unwrap(),
        tempfile::tempdir().unwrap(),
    );
    let (file, log) = (
        write(dir.path(), "new.toml", POLICY),
        dir.path().join("log"),
    );
    let line = format!("policy apply {file} --url {}", node.local_addr().unwrap());
    let mut process = Process::spawn(&mut command(&line), &log);
    node.set_nonblocking(true).unwrap();
    let take = || {
        let (stream, _) = wait_for("a call", || node.accept().ok());
        stream.set_nonblocking(false).unwrap();
        let mut stream = BufReader::new(stream);
        let mut lines = (&mut stream).lines().map(Result::unwrap);
        let first = lines.next().unwrap();
        lines.find(|it| Some(&**it) == POLICY.lines().last());
        (first, stream.into_inner())
    };
    let refusal =
        json!({"error": {"code": "would_drop_counters", "message": ""}, "request_id": ""});
    let head = "HTTP/1.1 409 Conflict\r\nContent-Type: application/json\r\nConnection: close";
    write!(take().1, "{head}\r\n\r\n{refusal}").unwrap();
    let (asked, _unanswered) = take();
    assert!(asked.contains("dry_run=true"), "{asked}");

    process.signal(Signal::INT);
    assert_eq!(process.wait().code(), Some(1));
    assert!(read_log(&log).contains("interrupted"), "{}", read_log(&log));
}

#[test]
fn apply_warns_of_a_cap_that_the_state_is_over() {
    let cluster = Cluster::start(1, POLICY);
    for account in ["a", "b", "c"] {
        let spend = json!({"operation": "spend", "keys": {"account": account}});
        cluster[0].check(&spend).is(200);
    }
    let file = write(
        cluster.dir.path(),
        "new.toml",
        format!("{POLICY}[state]\nmax_records = 2\n"),
    );
    run_at(&cluster[0], &format!("policy apply {file} --dry-run"))
        .exits(0)
        .complains("warning: max_records is 2, and the state is at 3");
}
