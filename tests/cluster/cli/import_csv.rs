//! `quorate account import`, of CSV as spreadsheets save it.

use serde_json::json;

use super::{METERED, Run, run_at, saved, write};
use crate::support::cluster::Cluster;

/// Its zone has the periods of UTC, so that setting it ends none.
const CLEAN: &str = "id,plan,seats,time_zone,usage.units,overrides.budget\n\
                     007,pro,12,Africa/Abidjan,1200,1000000\n\
                     \"é, Inc\",,3,,0,unlimited\n";

fn import(cluster: &Cluster, content: impl AsRef<[u8]>, flags: &str) -> Run {
    let file = write(cluster.dir.path(), "accounts.csv", content);
    run_at(&cluster[0], &format!("account import {file} {flags}"))
}

#[test]
fn a_sheet_gives_the_same_accounts_however_it_was_saved() {
    let cluster = Cluster::start(1, METERED);
    let node = &cluster[0];
    let semicolons = "ID;Plan;Seats;Time Zone;Usage Units;Override: Budget\n\
                      007;Pro;12;africa/abidjan;1.200;1.000.000\n\
                      é, Inc;;3,00;;0;Unlimited\n";
    let texts = [
        CLEAN.to_owned(),
        semicolons.to_owned(),
        format!("sep=;\n{}", semicolons.replace("1.200", "1\u{a0}200")),
        semicolons.replace(';', "\t").replace("1.200", "1,20E+03"),
        format!("Accounts,,,\n\"As of 31 December, 2026\"\n\n{CLEAN},,,\n\n"),
        CLEAN.replace('\n', ",,\n\n").replace("1200", "\"1,200\""),
        CLEAN
            .replace('\n', "\r")
            .replace("1200", "1200.00")
            .replace("1000000", "1E+06"),
        CLEAN.replace("007,pro,12,", "=\"007\", \"pro\" , 12 , "),
        CLEAN.replace(
            "\n\"é",
            &format!("\n\u{feff}{}\n\"é", CLEAN.lines().next().unwrap()),
        ),
    ];
    for content in texts
        .map(String::into_bytes)
        .into_iter()
        .chain(saved::variants(CLEAN))
    {
        node.put_account("007", &json!({"usage": {"units": 1}}))
            .is(200);
        import(&cluster, content, "")
            .exits(0)
            .prints("Imported 2 accounts.");
        let account = json!({"plan": "pro", "seats": 12, "time_zone": "Africa/Abidjan", "overrides": {"budget": 1_000_000}});
        node.get("/v1/accounts/007").has(account);
        node.usage("units?account=007").has(json!({"used": 1200}));
        let account = json!({"plan": null, "seats": 3, "overrides": {"budget": "unlimited"}});
        node.send("DELETE", "/v1/accounts/é, Inc", "").has(account);
    }

    import(
        &cluster,
        "id,plan,Full Name,seats\n007,,Bond,5",
        "--skip-column full_name",
    )
    .exits(0);
    node.get("/v1/accounts/007")
        .has(json!({"plan": "pro", "seats": 5}));
    import(
        &cluster,
        "id;usage.units\n007;2.000",
        "--replace --decimal-mark comma",
    )
    .exits(0);
    node.get("/v1/accounts/007")
        .has(json!({"plan": null, "seats": 1}));
    node.usage("units?account=007").has(json!({"used": 2000}));
}

#[test]
fn a_bad_sheet_names_the_row_the_column_and_the_cause_and_changes_nothing() {
    let cluster = Cluster::start(1, METERED);
    for (text, fault) in [
        (
            "id;seats\r\n\r\nok;1\r\n;\r\n\r\nb;1.200",
            "row 6: column `seats`: `1.200` is ambiguous",
        ),
        (
            "id,seats\nok,1\nb,2.5",
            "row 3: column `seats`: `2.5` is not a whole number",
        ),
        (
            "id,Plan\nok,pro\nb,por",
            "row 3: column `Plan`: the policy has no plan `por`; did you mean `pro`?",
        ),
        (
            "id,time_zone\nok,UTC\nb,JST",
            "row 3: column `time_zone`: unknown time zone",
        ),
        (
            "id,billing day\nok,1\nb,32",
            "row 3: column `billing day`: must be from 1 to 31",
        ),
        (
            "id,overrides.units\nok,1\nb,lots",
            "row 3: column `overrides.units`: ",
        ),
        (
            "id,usage.units\nok,1\nb,1.23457E+11",
            "may have been rounded",
        ),
        (
            "id,seats\nok,1\n1.23457E+11,1",
            "row 3: column `id`: `1.23457E+11` looks like an id",
        ),
        ("id,seats\nok,1\n,2", "row 3: the id is empty"),
        (
            "id,seats\nok,1\nok,2",
            "row 3: the id `ok` is already in row 2",
        ),
        ("id,seats\nok,1\nb,1,200", "row 3: column 3 has no heading"),
        (
            "id,seats,usage.units\nok,1,\nb,1,200,",
            "row 3: it has 4 cells, and the header 3",
        ),
        ("id,seats\nok,1\nb;2", "row 3: it has one cell"),
        (
            "id,type\nok,a\nb,\"c\nd,e",
            "row 3: column `type`: it holds a line break",
        ),
        (
            "id,seats\nok,1\nTotal,1",
            "row 3: `Total` looks like a total",
        ),
        (
            "id,seats\nok,1\n\nMade on Friday,",
            "row 4: `Made on Friday` looks like",
        ),
        ("b,2\nid,seats\nok,1", "row 1: this looks like an account"),
        ("id,seat\nok,1", "did you mean `seats`?"),
        (
            "id,seats,Seats\nok,1,2",
            "row 1: column `Seats`: an earlier column",
        ),
        ("id,usage.unit\nok,1", "row 1: column `usage.unit`: "),
        (
            "id,usage.input\nok,1",
            "only a quota that counts by `account` alone",
        ),
        ("id,seats\nok,1\nb\0,1", "holds a control character"),
        (
            "```\nid,seats\nok,1\n```",
            "row 4: ````` looks like a total or a remark",
        ),
        ("type,seats\naccount,1", "a header that has an `id` column"),
        ("ok,1\nb,2", "a header that has an `id` column"),
    ] {
        import(&cluster, text, "").exits(1).complains(fault);
    }
    import(&cluster, "id,seats\nok,1\nb,x\nc,y", "--json")
        .exits(1)
        .has(json!({"imported": 0, "bad_lines": [{"line": 3}, {"line": 4}]}));
    cluster[0].status().has(json!({"records": {"total": 0}}));
}
