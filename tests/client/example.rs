//! examples/metered.rs on three nodes, whose leader is killed under load.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use quorate::Client;

use crate::common::{serve, units, wait_settled};
use crate::metered;
use crate::support::cluster::Cluster;
use crate::support::{http, in_parallel, wait_until};

const POLICY: &str = r#"
[limits]
units = { kind = "quota", limit = 1000, period = "forever", per = ["account"] }

[operations]
export = { cost = 5, limits = ["units"], routes = ["POST /exports"], ttl = "6s" }
"#;
const CALLERS: usize = 8;
/// Requests before the kill, and again after it.
const RUN: usize = 120;
const GOOD: &str = r#"["a"]"#;
const BAD: &str = "{bad}";

/// Each request has an account of its own, so that no two errors can cancel out.
#[test]
fn each_success_is_charged_once_and_no_failure_at_all_when_the_leader_dies() {
    let cluster = Cluster::start_alone(3, POLICY);
    let (leader, followers) = cluster.roles();
    let nodes = [leader, followers[0], followers[1]].map(|node| &node.address);
    let address = serve(metered::application(
        Client::builder(nodes).build().unwrap(),
    ));
    let (http, sent, is_over) = (
        http::Client::new(&address),
        AtomicUsize::new(0),
        AtomicBool::new(false),
    );
    let call = || {
        let number = sent.fetch_add(1, SeqCst);
        let (account, has_key) = (number.to_string(), number % 2 == 0);
        let (body, expected) = if number % 3 == 0 {
            (BAD, 422)
        } else {
            (GOOD, 200)
        };
        let key = if has_key { "k" } else { "" };
        let headers = [("x-account-id", &*account), ("idempotency-key", key)];
        let answer = http.send("POST", "/exports", &headers, body).unwrap();
        // Under the caller's own key, a reserve whose answer was lost cannot be told from another's.
        let is_in_doubt = has_key && answer["error"]["code"] == "in_progress";
        assert!(answer.status == expected || is_in_doubt, "{answer:?}");
        (account, answer.status)
    };
    let run_on = || {
        let goal = sent.load(SeqCst) + RUN;
        wait_until("more requests", || sent.load(SeqCst) >= goal);
    };

    let outcomes = thread::scope(|scope| {
        let caller = |_| Vec::from_iter(std::iter::from_fn(|| (!is_over.load(SeqCst)).then(call)));
        let load = scope.spawn(move || in_parallel(CALLERS, CALLERS, caller).concat());
        let ends_load = EndsLoad(&is_over);
        run_on();
        // These two are sure to be reserved at the old leader, and settled at the new one.
        let held = [("good", GOOD, 200), ("bad", BAD, 422)].map(|(account, body, status)| {
            let stream = send_head(&address, account, body.len());
            wait_until("the reservation", || units(leader, account) == (0, 5));
            (account, body, status, stream)
        });
        leader.kill();
        let held = held.map(|(account, body, status, mut stream)| {
            stream.write_all(body.as_bytes()).unwrap();
            let mut answer = String::new();
            stream.read_to_string(&mut answer).unwrap();
            assert!(
                answer.starts_with(&format!("HTTP/1.1 {status}")),
                "{answer}"
            );
            (account.to_owned(), status)
        });
        run_on();
        drop(ends_load);
        [load.join().unwrap(), held.into()].concat()
    });

    let survivor = cluster.leader();
    wait_settled(survivor);
    assert!(outcomes.len() > 2 * RUN);
    in_parallel(outcomes.len(), CALLERS, |index| {
        let (account, status) = &outcomes[index];
        let charged = if *status == 200 { 5 } else { 0 };
        assert_eq!(
            units(survivor, account),
            (charged, 0),
            "{account} got {status}"
        );
    });
}

/// The handler then waits for the body.
fn send_head(address: &str, account: &str, length: usize) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    let headers =
        format!("x-account-id: {account}\r\ncontent-length: {length}\r\nconnection: close");
    write!(
        stream,
        "POST /exports HTTP/1.1\r\nhost: a\r\n{headers}\r\n\r\n"
    )
    .unwrap();
    stream
}

/// Stops the callers when it is dropped, so that a failed assertion ends the test.
struct EndsLoad<'a>(&'a AtomicBool);

impl Drop for EndsLoad<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}
