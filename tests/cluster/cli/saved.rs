//! Each kind of file, as editors and shells save it.

use serde_json::json;

use super::{POLICY, command, run, run_at, write};
use crate::support::cluster::Cluster;

/// As Notepad saves it, and as Windows PowerShell's `>` does in either byte order.
pub fn variants(text: &str) -> [Vec<u8>; 3] {
    let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
    [
        text.clone().into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ]
}

#[test]
fn a_policy_is_stored_as_utf_8_however_it_comes() {
    let cluster = Cluster::start(1, POLICY);
    let policy = format!("# café{}", POLICY.replace("limit = 2,", "limit = 20,"));
    for saved in variants(&policy) {
        let file = write(cluster.dir.path(), "saved.toml", &saved);
        let by_command = || drop(run_at(&cluster[0], &format!("policy apply {file}")).exits(0));
        let by_put = || drop(cluster[0].send("PUT", "/v1/policy", &*saved).is(200));
        for apply in [&by_command as &dyn Fn(), &by_put] {
            cluster[0].send("PUT", "/v1/policy", POLICY).is(200);
            apply();
            let stored = cluster[0].get("/v1/policy").text;
            assert_eq!(stored.replace(['\u{feff}', '\r'], ""), policy);
        }
    }
    let latin_1 = cluster[0].send("PUT", "/v1/policy", *b"# caf\xe9");
    assert!(latin_1.is(400).text.contains("save it as UTF-8"));
}

#[test]
fn accounts_are_read_from_lines_an_array_or_indented_objects() {
    let cluster = Cluster::start(1, POLICY);
    let accounts = json!([{"id": "é", "seats": 2}, {"id": "bad", "seats": -1}, {"id": "z"}]);
    let [a, b, c] = [0, 1, 2].map(|index| &accounts[index]);
    for (text, bad_line) in [
        (format!("{a}\n{b}\n{c}\n"), 2),
        (format!("{accounts}"), 1),
        (format!("\n{accounts:#}\n"), 7),
        (format!("{a:#}\n{b:#}\n{c:#}\n"), 5),
    ] {
        for saved in variants(&text) {
            let file = write(cluster.dir.path(), "accounts.json", saved);
            run_at(&cluster[0], &format!("account import {file} --json"))
                .has(json!({"imported": 2, "bad_lines": [{"line": bad_line}]}));
            run_at(&cluster[0], "account delete é").prints("Seats 2");
        }
    }
}

#[test]
fn envoys_configuration_gives_one_policy() {
    let dir = tempfile::tempdir().unwrap();
    let import = |saved: &[u8]| {
        let file = write(dir.path(), "saved.yaml", saved);
        run(command("policy import-envoy").arg(file)).exits(0)
    };
    let yaml = "data:\n  a.yaml: |\n    domain: d\n    descriptors:\n    - key: café\n";
    let policy = import(yaml.as_bytes()).prints("café").stdout;
    for saved in variants(yaml) {
        assert_eq!(import(&saved).stdout, policy);
    }
}
