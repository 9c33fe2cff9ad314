//! `quorate usage LIMIT --from --to`.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread;

use jiff::{Timestamp, civil::date, tz::TimeZone};
use serde_json::json;

use super::{METERED, command, run, run_at};
use crate::common::{costing, with};
use crate::support::cluster::Cluster;

#[test]
fn periods_are_exported_and_those_not_final_are_counted() {
    let cluster = Cluster::start(1, METERED);
    let usage = |line: &str| run_at(&cluster[0], &format!("usage {line}"));
    let this_year = date(TimeZone::UTC.to_datetime(Timestamp::now()).year(), 1, 1);
    let last_year = date(this_year.year() - 1, 1, 1);
    let closed = format!("units --from {last_year} --to {this_year}");
    usage(&closed)
        .exits(0)
        .prints("No counter of units was used");
    for (account, cost) in [("b", 7), ("=1+1", 5), ("x,false,0\n\"y", 6)] {
        let record = with(
            &costing("spend", account, cost),
            json!({"at": format!("{last_year}T12:00:00Z")}),
        );
        cluster[0].post("/v1/record", &record).is(200);
    }
    cluster[0].check(&costing("spend", "b", 9)).is(200);

    let period = format!("{last_year}T00:00:00+00:00 {this_year}T00:00:00+00:00");
    let table = usage(&closed).exits(0).prints(&format!(
        "FINAL\naccount==1+1 {period} 5 10000 0 0 yes\naccount=b {period} 7 10000 0 0 yes\n"
    ));
    assert_eq!(table.stderr, "");
    let csv = usage(&format!("{closed} --format csv")).exits(0);
    let mut reader = csv::Reader::from_reader(csv.stdout.as_bytes());
    let mut rows = Vec::from_iter(
        reader
            .records()
            .flatten()
            .map(|it| format!("{} {}", &it[0], &it[4])),
    );
    rows.sort();
    assert_eq!(rows, ["'=1+1 5", "b 7", "x,false,0\n\"y 6"]);
    assert_eq!(csv.stderr, "");

    for format in ["--format table", "--format csv", "--json"] {
        usage(&format!("units --from {last_year} {format}"))
            .exits(0)
            .complains("Not final: 1 row,");
    }
    usage(&format!("units --from {this_year} --json")).has(json!({"confirmed": 9, "final": false}));
    usage("units --from 1990-01-01 --json")
        .exits(1)
        .has(json!({"error": {"code": "behind_history"}}));
    usage(&format!("{closed} account=b")).exits(2);
    usage(&format!("{closed} --format csv --json")).exits(2);
}

#[test]
fn an_export_that_is_cut_off_fails_and_says_so_in_what_it_printed() {
    let row = r#"{"keys":{},"start":null,"end":null,"limit":9,"confirmed":1,"reserved":0,"final":true,"granted":0}"#;
    let (json, csv) = (format!("{row}\n"), "confirmed,final\r\n1,true\r\n");
    let marker = "INCOMPLETE: the export was cut short\n";
    // The last is as from a proxy that ends a body by closing the connection.
    for (format, whole, rest, is_chunked) in [
        ("csv", csv, "", true),
        ("jsonl", json.as_str(), "{\"keys", true),
        ("table", json.as_str(), "", true),
        ("csv", csv, "12", false),
    ] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let line = format!(
            "usage units --format {format} --url {}",
            listener.local_addr().unwrap()
        );
        let body = format!("{whole}{rest}");
        let answer = match is_chunked {
            true => format!(
                "Transfer-Encoding: chunked\r\n\r\n{:x}\r\n{body}\r\n",
                body.len()
            ),
            false => format!("Connection: close\r\n\r\n{body}"),
        };
        let node = thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .find(String::is_empty);
            stream
                .write_all(format!("HTTP/1.1 200 OK\r\n{answer}").as_bytes())
                .unwrap();
        });
        let cut = run(&mut command(&line)).exits(1).complains("cut short");
        node.join().unwrap();
        match format {
            "table" => assert_eq!(cut.stdout, ""),
            _ => assert_eq!(cut.stdout, format!("{whole}{marker}")),
        }
    }
}
