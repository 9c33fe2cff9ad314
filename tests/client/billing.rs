//! What the clients' scenarios leave out of records, usage, grants and the journal: times and filters.

use jiff::{SignedDuration, Timestamp};
use quorate::{ChargeQuery, GrantQuery, NewGrant};

use crate::common::{POLICY, RUNTIME, client, request, run};
use crate::support::cluster::Cluster;

#[test]
fn a_record_at_a_past_time_is_in_the_history_and_is_found_by_its_time() {
    let cluster = Cluster::start(1, POLICY);
    let client = client(&[&cluster[0].address]);
    let days_ago =
        |days: i64| (Timestamp::now() - SignedDuration::from_hours(24 * days)).to_string();
    run(client.record(&request("spend", "a").cost(5).at(days_ago(400)))).unwrap();
    run(client.record(&request("spend", "a").cost(7))).unwrap();

    // In a task, which takes only a future that is `Send`.
    let reader = client.clone();
    let usage = RUNTIME.spawn(async move { reader.usage("units", [("account", "a")]).await });
    let usage = run(usage).unwrap().unwrap();
    let history = Vec::from_iter(usage.history.iter().map(|period| period.confirmed));
    assert_eq!((usage.confirmed, history), (7, vec![5]));

    let units = |query: ChargeQuery| {
        let charges = run(client.charges(&query)).unwrap().charges;
        Vec::from_iter(charges.iter().map(|charge| charge.quotas["units"]))
    };
    assert_eq!(units(ChargeQuery::new().to(days_ago(1))), [5]);
    let last = run(client.charges(&ChargeQuery::new())).unwrap().charges;
    assert_eq!(units(ChargeQuery::new().from(&last[1].at)), [7]);
}

#[test]
fn grants_are_listed_by_quota_and_by_key_and_no_key_is_printed() {
    let cluster = Cluster::start(1, POLICY);
    let client = client(&[&cluster[0].address]);
    for (id, name, account) in [
        ("1", "units", "a"),
        ("2", "budget", "a"),
        ("3", "units", "b"),
    ] {
        run(client.grant(&NewGrant::new(id, name, 5).key("account", account))).unwrap();
    }
    let ids = |query: GrantQuery| {
        let mut grants = run(client.grants(&query)).unwrap().grants;
        grants.sort_by_key(|grant| grant.id.clone());
        String::from_iter(grants.into_iter().map(|grant| grant.id))
    };
    assert_eq!(ids(GrantQuery::new()), "123");
    assert_eq!(ids(GrantQuery::new().name("units")), "13");
    assert_eq!(ids(GrantQuery::new().key("account", "a")), "12");

    let grant = NewGrant::new("4", "units", 5).key("api_key", "s3cret");
    let query = GrantQuery::new().key("api_key", "s3cret");
    assert!(!format!("{grant:?} {query:?}").contains("s3cret"));
}
