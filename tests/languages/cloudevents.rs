//! The journal as CloudEvents, read by the `cloudevents` library.

use std::fs;

use serde_json::{Value, json};

use crate::common::{python, run};
use crate::support::cluster::Cluster;

const POLICY: &str = "
limits.units = { kind = 'quota', limit = 100, period = 'month', per = ['account'], optional = true }
limits.total = { kind = 'quota', limit = 100, period = 'forever' }
operations.spend.limits = ['units', 'total']";

/// The library makes up an id or a time that is missing, so each is printed and compared.
const READER: &str = r#"
import json, sys
from cloudevents.core.formats.json import JSONFormat
for line in open(sys.argv[1], "rb"):
    event = JSONFormat().read(None, line)
    time = event.get_time().isoformat(timespec="milliseconds").replace("+00:00", "Z")
    print(json.dumps([event.get_type(), event.get_id(), time, event.get_subject(), event.get_data()]))
"#;

#[test]
fn the_library_reads_each_charge() {
    let cluster = Cluster::start(1, POLICY);
    let node = &cluster[0];
    for keys in [
        json!({"account": "müller"}),
        json!({"account": "a\nb"}),
        json!({}),
    ] {
        let body = json!({"operation": "spend", "keys": keys, "cost": 5, "labels": {"run": "7"}});
        node.check(&body).is(200);
    }
    let refund = json!({"name": "units", "keys": {"account": "müller"}, "units": 2});
    node.post("/v1/refund", &refund).is(200);

    let (events, file) = (
        node.charges("format=cloudevents"),
        cluster.dir.path().join("events"),
    );
    let lines = Vec::from_iter(events.iter().map(Value::to_string));
    fs::write(&file, lines.join("\n")).unwrap();
    let (is_read, printed) = run(python().args(["-c", READER]).arg(file));
    assert!(is_read, "{printed}");

    let read = printed
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    let subjects = [Some("müller"), None, None, Some("müller")];
    let expected = (node.charges("").into_iter().zip(subjects))
        .map(|(it, subject)| json!(["quorate.charge", it["id"], it["at"], subject, it]));
    assert_eq!(events.len(), 4);
    assert_eq!(Vec::from_iter(read), Vec::from_iter(expected));
}
