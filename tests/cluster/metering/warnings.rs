//! The webhooks of a quota that has grants.

use serde_json::json;

use super::{grant, in_days};
use crate::common::costing;
use crate::webhooks::{Receiver, start};

#[test]
fn warnings_go_by_the_allowance_and_the_grants_that_are_left() {
    let (cluster, _, _ports) = start(1);
    let node = &cluster[0];
    let events_after = |cost| {
        node.check(&costing("work", "a", cost)).is(200);
        node.status().number("/notify/waiting")
    };
    grant(node, "first", 100, json!({"name": "monthly"})).is(200);
    assert_eq!([159, 1, 40].map(events_after), [0, 1, 3]);
    // Of all that was ever bought, 259 would be 86%.
    grant(node, "second", 100, json!({"name": "monthly"})).is(200);
    assert_eq!([59, 1].map(events_after), [3, 4]);
}

#[test]
fn a_grant_that_is_about_to_expire_with_units_left_is_announced() {
    let (cluster, address, _ports) = start(1);
    let (node, receiver) = (&cluster[0], Receiver::at(&address));
    let (soon, far) = (in_days(2), in_days(4));
    grant(
        node,
        "far",
        30,
        json!({"name": "monthly", "expires_at": far}),
    )
    .is(200);
    grant(
        node,
        "soon",
        50,
        json!({"name": "monthly", "expires_at": soon}),
    )
    .is(200);
    let hook = receiver.next().answer(204);
    assert_eq!(hook.body["type"], "grant.expiring");
    assert_eq!(
        hook.body["data"],
        json!({"name": "monthly", "keys": {"account": "a"}, "grant": "soon", "expires_at": soon,
               "limit": 50, "used": 0, "remaining": 50})
    );

    node.check(&costing("work", "a", 1)).is(200);
    grant(
        node,
        "next",
        5,
        json!({"name": "monthly", "expires_at": soon}),
    )
    .is(200);
    assert_eq!(receiver.next().answer(204).body["data"]["grant"], "next");
}
