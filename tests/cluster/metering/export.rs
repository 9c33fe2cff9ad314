//! A quota's periods, as JSON Lines and as CSV.

use serde_json::json;

use super::{POLICY, assert_holds, grant, month, record, spend};
use crate::common::{costing, with};
use crate::support::cluster::Cluster;

fn midnight(from_now: i64) -> String {
    format!("{}T00:00:00+00:00", month(from_now))
}

#[test]
fn a_row_is_one_period_of_one_counter_that_starts_in_the_range() {
    let cluster = Cluster::start(1, POLICY);
    let node = &cluster[0];
    record(node, &with(&spend(30), json!({"at": midnight(-1)}))).is(200);
    grant(node, "pay", 50, json!({})).is(200);
    node.check(&spend(120)).is(200);
    node.reserve(&spend(7)).is(200);
    let rows = |from, to| node.export(&format!("units?from={}&to={}", month(from), month(to)));
    let closed = json!({
        "keys": {"account": "a"}, "start": midnight(-1), "end": midnight(0),
        "limit": 100, "confirmed": 30, "reserved": 0, "final": true, "granted": 0,
    });
    let open = json!({
        "keys": {"account": "a"}, "start": midnight(0), "end": midnight(1),
        "limit": 100, "confirmed": 120, "reserved": 7, "final": false, "granted": 20,
    });
    assert_eq!(rows(-2, 1), [closed.clone(), open.clone()]);
    assert_eq!(node.export("units"), rows(-2, 1));
    assert_eq!(rows(-1, 0), [closed]);
    assert_eq!(rows(0, 1), [open]);
    assert_holds(&rows(-2, -1), json!([]));

    for query in [
        "input",
        "units?format=xml",
        "units?from=May",
        "units?from=2040-01-02&to=2040-01-01",
    ] {
        node.get(&format!("/v1/export/{query}"))
            .fails(400, "invalid_request");
    }
    node.get("/v1/export/unit").fails(404, "unknown_limit");
}

#[test]
fn a_date_is_read_in_each_periods_own_zone() {
    let cluster = Cluster::start(1, POLICY);
    let node = &cluster[0];
    let at = format!("{}T23:00:00Z", month(-2));
    for (account, zone) in [("east", "Pacific/Kiritimati"), ("west", "Pacific/Honolulu")] {
        node.put_account(account, &json!({"time_zone": zone}))
            .is(200);
        record(
            node,
            &with(&costing("spend", account, 1), json!({"at": at})),
        )
        .is(200);
    }
    let starts = |query: String| {
        let rows = node.export(&format!("units?{query}"));
        let mut starts = Vec::from_iter(
            rows.iter()
                .map(|it| it["start"].as_str().unwrap().to_owned()),
        );
        starts.sort();
        starts
    };
    let [east, west] = ["+14:00", "-10:00"].map(|it| format!("{}T00:00:00{it}", month(-2)));
    let by_date = starts(format!("from={}&to={}", month(-2), month(-1)));
    assert_eq!(by_date, [&*east, &*west]);
    assert_eq!(starts(format!("from={}", midnight(-2))), [west]);
}

#[test]
fn a_csv_has_every_counter_and_keeps_each_key_as_text() {
    let cluster = Cluster::start(1, POLICY);
    let node = &cluster[0];
    let cells = [
        ("=1+1", "'=1+1"),
        ("@SUM(A1)", "'@SUM(A1)"),
        ("-2", "'-2"),
        ("a,\"b\"\nc", "\"a,\"\"b\"\"\nc\""),
        ("müller", "müller"),
    ];
    let accounts = (0..600).map(|it| format!("n{it}"));
    let accounts = accounts.chain(cells.map(|it| it.0.to_owned()));
    let calls = accounts.map(|it| json!({"path": "/v1/check", "body": costing("spend", &it, 3)}));
    node.post("/v1/batch", &json!({"calls": Vec::from_iter(calls)}))
        .is(200);

    let table = node.get("/v1/export/units?format=csv").is(200);
    assert_eq!(
        table.header("content-type"),
        Some("text/csv; charset=utf-8")
    );
    let lines = Vec::from_iter(table.text.split_terminator("\r\n"));
    assert_eq!(
        lines[0],
        "account,start,end,limit,confirmed,reserved,final,granted"
    );
    assert_eq!(lines.len(), 606);
    let rows = node.export("units");
    for (key, cell) in cells {
        let line = format!("{cell},{},{},100,3,0,false,0", midnight(0), midnight(1));
        assert!(lines.contains(&&*line), "{line}");
        assert!(
            rows.iter().any(|row| row["keys"]["account"] == key),
            "{key}"
        );
    }
}
