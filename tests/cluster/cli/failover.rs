//! Which node a client command talks to, and when it tries another.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc::{self, Receiver};
use std::thread;

use serde_json::{Value, json};

use super::{POLICY, command, run, write};
use crate::support::cluster::Cluster;
use crate::support::machine::Ports;

/// A stand-in for a node, for answers that a real one gives only at a bad moment.
struct Impostor {
    address: String,
    /// The head of each request that it has read.
    requests: Receiver<String>,
}

impl Impostor {
    /// With no answer, it hangs up on each request.
    fn start(answer: Option<(u16, Value)>) -> Impostor {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let (sender, requests) = mpsc::channel();
        thread::spawn(move || {
            for stream in listener.incoming() {
                let mut stream = BufReader::new(stream.unwrap());
                let mut head = String::new();
                while stream.read_line(&mut head).unwrap() > "\r\n".len() {}
                let mut lines = head.lines();
                let length = lines.find_map(|line| line.strip_prefix("content-length: "));
                let mut body = vec![0; length.map_or(0, |it| it.parse().unwrap())];
                stream.read_exact(&mut body).unwrap();
                sender.send(head).unwrap();
                if let Some((status, body)) = &answer {
                    let answer = format!("HTTP/1.1 {status} -\r\nconnection: close\r\n\r\n{body}");
                    stream.get_mut().write_all(answer.as_bytes()).unwrap();
                }
            }
        });
        Impostor { address, requests }
    }

    fn unavailable(outcome: &str) -> Impostor {
        let error = json!({"code": "no_quorum", "message": "there is no quorum"});
        let body = json!({"request_id": "r", "outcome": outcome, "error": error});
        Impostor::start(Some((503, body)))
    }
}

#[test]
fn a_charge_moves_on_only_if_it_was_not_applied() {
    let cluster = Cluster::start(1, POLICY);
    let through = |first: &str, line: &str| {
        let urls = format!("--url {first} --url http://{}/", cluster[0].address);
        run(&mut command(&format!("{line} {urls}")))
    };
    let spend = "check spend account=acme";
    let unused = Ports::claim();
    through(&unused.address(0), spend).exits(0);
    let refusing = Impostor::unavailable("not_applied");
    through(&refusing.address, spend).exits(0);
    assert_eq!(refusing.requests.try_iter().count(), 1);

    for doubtful in [
        Impostor::unavailable("unknown"),
        Impostor::start(None),
        Impostor::start(Some((502, json!("bad gateway")))),
    ] {
        through(&doubtful.address, spend)
            .exits(1)
            .complains("may have taken effect");
        through(&doubtful.address, &format!("{spend} --json")).has(json!({"outcome": "unknown"}));
        through(&doubtful.address, &format!("{spend} --dry-run")).exits(0);
        through(&doubtful.address, "usage units account=acme").prints("Used 2 of 100");
        assert_eq!(doubtful.requests.try_iter().count(), 4);
    }
}

#[test]
fn only_a_proxy_that_is_asked_for_is_used() {
    let (node, proxy) = (Impostor::start(None), Impostor::start(None));
    // A name for this machine that does not look like one.
    let url = node.address.replace("127.0.0.1", "0.0.0.0");
    let mut status = command(&format!("status --token s3cret --url {url}"));
    for variable in ["http_proxy", "HTTP_PROXY", "ALL_PROXY"] {
        status.env(variable, format!("http://{}", proxy.address));
    }
    let heard = || [&node, &proxy].map(|it| it.requests.try_iter().count());
    run(status.env_remove("no_proxy").env_remove("NO_PROXY"));
    assert_eq!(heard(), [1, 0]);
    run(status.args(["--proxy", &proxy.address]));
    assert_eq!(heard(), [0, 1]);
}

#[test]
fn secrets_are_sent_but_never_printed() {
    let node = Impostor::start(None);
    let dir = tempfile::tempdir().unwrap();
    let file = write(dir.path(), "token", "s3cret\r\n");
    for (variable, value) in [("QUORATE_TOKEN", "s3cret"), ("QUORATE_TOKEN_FILE", &file)] {
        let mut usage = command(&format!("usage calls key=s3cret --url {}", node.address));
        run(usage.env(variable, value))
            .exits(1)
            .complains("did not answer")
            .never_says("s3cret");
        let head = node.requests.try_recv().unwrap();
        assert!(head.contains("authorization: Bearer s3cret\r\n"), "{head}");
        run(usage.arg("--help")).exits(0).never_says("s3cret");
    }
}

#[test]
fn a_wrong_url_is_named() {
    let server = Impostor::start(Some((200, json!("hello"))));
    let status = |start: &str| {
        run(&mut command(&format!(
            "status --url {start}{}",
            server.address
        )))
    };
    status("").exits(1).complains("not as a Quorate node");
    status("ftp://").exits(2).complains("only http://");
    status("me:s3cret@").exits(2).never_says("s3cret");
}

#[test]
fn a_quota_shows_its_closed_periods() {
    // No real period closes during a test.
    let node = Impostor::start(Some((
        200,
        json!({
            "name": "units", "kind": "quota", "keys": {}, "limit": null, "remaining": null,
            "used": 1, "confirmed": 1, "reserved": 0, "reset_at": "2026-03-01T00:00:00Z",
            "history": [{
                "start": "2026-01-01T00:00:00Z", "end": "2026-02-01T00:00:00Z",
                "limit": 100, "used": 42, "confirmed": 42, "reserved": 0,
            }],
        }),
    )));
    run(&mut command(&format!("usage units --url {}", node.address)))
        .prints("Used 1 of unlimited")
        .prints("2026-01-01T00:00:00Z 2026-02-01T00:00:00Z 42 100");
}
