//! `quorate token`, `audit` and `ban`, and the list and the erasure of accounts.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc;
use std::{fs, thread};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{POLICY, Run, command, command_at, run, run_at, write};
use crate::support::cluster::Cluster;
use crate::support::node::Node;
use crate::support::process::{Process, read_log};
use crate::support::wait_until;

const ADMIN: &str = "admin-s3cret";

fn guarded() -> Cluster {
    let flags = ["--check-token", "check-s3cret", "--admin-token", ADMIN].map(String::from);
    let cluster = Cluster::new(1, POLICY).with_command(|_, command| command.extend(flags.clone()));
    cluster.started()
}

fn with(token: &str, node: &Node, line: &str) -> Run {
    run(command_at(node, line).env("QUORATE_TOKEN", token))
}

/// One field of each entry in JSON Lines.
fn each(field: &str, text: &str) -> Vec<String> {
    let entries = text.lines().filter_map(|it| serde_json::from_str(it).ok());
    let field = |entry: Value| entry[field].as_str().unwrap().to_owned();
    entries.map(field).collect()
}

#[test]
fn a_token_is_shown_once_works_in_its_role_and_ends_when_revoked() {
    let cluster = guarded();
    let node = &cluster[0];
    let admin = |line: &str| with(ADMIN, node, line);
    admin("token list").prints("No token has been issued.");
    let created = admin("token create support --role read --expires-at 30d")
        .exits(0)
        .complains("Role read");
    let secret = created.stdout.strip_suffix('\n').unwrap();
    assert!(!created.stderr.contains(secret));
    with(secret, node, "status")
        .exits(0)
        .prints("Token support (read)");
    with(secret, node, "account set acme --seats 2 --json")
        .exits(1)
        .has(json!({"error": {"code": "forbidden"}}));

    let narrow = admin("token create web --role check --operations search,spend --json")
        .has(json!({"name": "web", "operations": ["search", "spend"]}))
        .json();
    let narrow = narrow["token"].as_str().unwrap();
    with(narrow, node, "check search account=a").exits(0);
    with(narrow, node, "check upload --size 1 --json").has(json!({"error": {"code": "forbidden"}}));
    with(secret, node, "token list")
        .exits(0)
        .prints("NAME ROLE OPERATIONS CREATED BY EXPIRES\nsupport read all 2")
        .prints("\nweb check search,spend 2")
        .never_says(secret);

    admin("token create web --role read")
        .exits(1)
        .complains("cannot create `web`");
    admin("token create other --role root")
        .exits(2)
        .complains("check, read, billing, admin");
    admin("token revoke support")
        .exits(0)
        .prints("Revoked the token");
    with(secret, node, "token list --json").has(json!({"error": {"code": "unauthorized"}}));
    admin("token revoke support --json")
        .exits(1)
        .has(json!({"error": {"code": "unknown_token"}}));
    admin("audit --json")
        .prints("token.revoke")
        .never_says(secret);
}

#[test]
fn the_audit_trail_says_who_changed_what_from_what_to_what() {
    let cluster = guarded();
    let node = &cluster[0];
    let created = with(ADMIN, node, "token create finance --role billing").exits(0);
    let finance = |line: &str| with(created.stdout.trim(), node, line).exits(0);
    finance("account set acme --seats 2");
    finance("account set acme --plan pro --override units=70");
    finance("account set b\u{1b}[2J --seats 3");
    finance("account delete acme");
    finance("ban add account=m --note spam");
    finance("audit").prints("finance ban.create account=m note=spam\n");
    finance("audit")
        .prints("ID AT TOKEN ACTION TARGET CHANGE\n")
        .prints("finance account.set acme overrides.units: - -> 70, plan: - -> pro\n")
        .prints("finance account.delete acme was ")
        .never_says("\u{1b}");

    let listed =
        |field: &str, flags: &str| each(field, &finance(&format!("audit --json {flags}")).stdout);
    assert_eq!(
        listed("action", "--last 2"),
        ["account.delete", "ban.create"]
    );
    assert!(listed("id", "--last 0").is_empty());
    let ids = listed("id", "");
    assert_eq!(listed("id", "--last 999"), ids);
    assert_eq!(listed("id", &format!("--after {}", ids[1])), ids[2..]);
    let last = ids.last().unwrap();
    finance(&format!("audit --after {last}")).prints("No entry was found.");
}

#[test]
fn the_audit_table_sums_up_a_policy_that_changes_much() {
    let cluster = Cluster::start(1, POLICY);
    for count in [300, 3000] {
        let more = (0..count)
            .map(|it| format!("[limits.l{it}]\nkind = 'rate'\nlimit = 9\nwindow = '1m'\n"));
        let policy = String::from(POLICY) + &String::from_iter(more);
        cluster[0].send("PUT", "/v1/policy", policy).is(200);
    }
    run_at(&cluster[0], "audit")
        .exits(0)
        .prints("more, which --json shows\n")
        .prints("version: 2 -> 3, and too many settings to list\n");
}

#[test]
fn the_audit_trail_is_followed_and_a_cursor_file_keeps_the_place() {
    let cluster = Cluster::start(1, POLICY);
    let node = &cluster[0];
    let (cursor, log) = (
        cluster.dir.path().join("cursor"),
        cluster.dir.path().join("out"),
    );
    let line = format!("audit --json --cursor-file {}", cursor.display());
    run_at(node, &line).exits(0);
    let mut follower = Process::spawn(&mut command_at(node, &format!("{line} --follow")), &log);
    for (count, id) in [(1, "a"), (2, "b")] {
        node.put_account(id, &json!({})).is(200);
        wait_until("the entry", || {
            each("target", &read_log(&log)).len() == count
        });
    }
    follower.signal(Signal::TERM);
    assert!(follower.wait().success());
    assert_eq!(each("target", &read_log(&log)), ["a", "b"]);
    node.put_account("c", &json!({})).is(200);
    assert_eq!(each("target", &run_at(node, &line).exits(0).stdout), ["c"]);

    fs::write(&cursor, "nonsense").unwrap();
    run_at(node, &line).exits(1).prints("after:");
    run_at(node, &line.replace("--json", "")).complains("should hold one entry's id");
}

#[test]
fn a_ban_refuses_until_it_is_removed() {
    let cluster = Cluster::start(1, POLICY);
    let quorate = |line: &str| run_at(&cluster[0], line);
    quorate("ban list").exits(0).prints("No ban was found.");
    quorate("ban add account=mallory --note abuse\u{1b}[2J")
        .exits(0)
        .prints("Banned account=mallory")
        .prints("Expires never")
        .never_says("\u{1b}");
    let timed = quorate("ban add account=trudy --ttl 1h --json")
        .exits(0)
        .json();
    let time = |field: &str| {
        timed[field]
            .as_str()
            .unwrap()
            .parse::<jiff::Timestamp>()
            .unwrap()
    };
    let lasts = time("expires_at").duration_since(time("created_at"));
    assert_eq!(lasts.as_secs(), 3600);
    quorate("check spend account=mallory")
        .exits(1)
        .complains("banned")
        .never_says("abuse");
    quorate("ban list --limit 1")
        .prints("KEYS SINCE EXPIRES NOTE\naccount=mallory 2")
        .prints("--cursor")
        .never_says("trudy");
    quorate("ban list account=trudy")
        .prints("trudy")
        .never_says("mallory");

    quorate("ban remove account=mallory")
        .exits(0)
        .prints("Lifted the ban");
    quorate("check spend account=mallory").exits(0);
    quorate("ban remove account=mallory --json")
        .exits(1)
        .has(json!({"error": {"code": "unknown_ban"}}));
    quorate("ban add").exits(2);
    quorate("ban add mallory").exits(2).complains("KEY=VALUE");
}

#[test]
fn accounts_are_listed_by_plan_and_prefix_a_page_at_a_time() {
    let cluster = Cluster::start(1, POLICY);
    let list = |flags: &str| run_at(&cluster[0], &format!("account list {flags}")).exits(0);
    list("").prints("No account was found.");
    for (id, terms) in [
        ("org_b", json!({"plan": "pro", "overrides": {"units": 7}})),
        ("org_a", json!({"seats": 4, "type": "team"})),
        ("user_c", json!({"plan": "pro"})),
    ] {
        cluster[0].put_account(id, &terms).is(200);
    }
    list("").prints("SCHEDULED\norg_a - 4 team - -\norg_b pro 1 account units -\nuser_c");
    list("--plan pro --prefix org_ --json").has(json!({"accounts": [{"id": "org_b"}]}));
    let first = list("--limit 2").never_says("user_c").stdout;
    let cursor = first.split_whitespace().last().unwrap();
    list(&format!("--cursor {cursor}"))
        .prints("user_c")
        .never_says("org_");
}

#[test]
fn an_account_is_erased_only_with_yes() {
    let cluster = Cluster::start(1, POLICY);
    let quorate = |line: &str| run_at(&cluster[0], line);
    quorate("account set acme --seats 2").exits(0);
    quorate("check spend account=acme --cost 7").exits(0);
    quorate("account delete acme --erase")
        .exits(1)
        .complains("nothing was erased; add --yes");
    quorate("account get acme").prints("Seats 2");
    quorate("charges").prints("acme");

    quorate("account delete acme --erase --yes")
        .exits(0)
        .prints("Erased acme.");
    for line in ["account list", "charges", "usage units", "audit"] {
        quorate(line).exits(0).never_says("acme");
    }
    quorate("audit").prints("account.erase");
}

#[test]
fn an_erasure_says_whether_an_account_was_stored() {
    let cluster = Cluster::start(1, POLICY);
    let quorate = |line: &str| run_at(&cluster[0], line).exits(0);
    quorate("account set acme --seats 2");
    quorate("check spend account=Acme");
    quorate("account delete Acme --erase --yes")
        .prints("No account was stored as `Acme`; ids are compared exactly.")
        .prints("erased anyway")
        .prints("Their logs")
        .never_says("Erased Acme");
    quorate("charges").never_says("Acme");
    for was_stored in [true, false] {
        let erased = quorate("account delete acme --erase --yes --json");
        assert!(erased.has(json!({"was_stored": was_stored})).json()["erased"].is_string());
    }
}

#[test]
fn a_key_or_a_plan_that_the_policy_lacks_is_named() {
    let cluster = Cluster::start(1, POLICY);
    let quorate = |line: &str| run_at(&cluster[0], line).exits(0);
    quorate("ban add acount=other --json")
        .has(json!({"keys": {"acount": "other"}}))
        .complains("the policy has no key `acount`; did you mean `account`?");
    quorate("account list --plan prro").complains("no plan `prro`; did you mean `pro`?");
    for line in ["ban add account=other", "account list --plan pro"] {
        quorate(line).never_says("warning");
    }
}

#[test]
fn the_audit_table_says_whose_a_grant_is() {
    let cluster = Cluster::start(1, POLICY);
    let quorate = |line: &str| run_at(&cluster[0], line).exits(0);
    quorate("grant add units account=acme --id pay1 --units 5");
    quorate("grant void pay1");
    quorate("audit")
        .prints("grant.create pay1 account=acme ")
        .prints("grant.void pay1 account=acme ");
}

#[test]
fn a_node_that_would_ignore_if_match_or_erase_is_sent_neither() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, (seen, requests)) = (listener.local_addr().unwrap(), mpsc::channel());
    // It answers as version 0.1 does to a route that it lacks.
    thread::spawn(move || {
        for stream in listener.incoming().take(2) {
            let mut stream = stream.unwrap();
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            seen.send(head[0].clone()).unwrap();
            let body =
                r#"{"request_id":"r","error":{"code":"not_found","message":"no such route"}}"#;
            write!(
                stream,
                "HTTP/1.1 404 Not Found\r\nconnection: close\r\n\r\n{body}"
            )
            .unwrap();
        }
    });
    let dir = tempfile::tempdir().unwrap();
    let apply = format!(
        "policy apply {} --if-match 1",
        write(dir.path(), "p", POLICY)
    );
    for line in [&apply, "account delete acme --erase --yes"] {
        run(&mut command(&format!("{line} --url {address}")))
            .exits(1)
            .complains("too old");
        let asked = Vec::from_iter(requests.try_iter());
        assert_eq!(asked, ["GET /v1/policy/versions HTTP/1.1"]);
    }
}
