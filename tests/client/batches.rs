//! Calls that are made at the same time share a request, and each still acts as if it were alone.

use futures_util::future::{join, join_all};
use quorate::Error;
use serde_json::json;

use crate::common::{POLICY, client, request, run, units, wait_settled};
use crate::relay::{Relay, Step};
use crate::support::cluster::Cluster;

#[test]
fn calls_one_after_another_go_alone() {
    let cluster = Cluster::start(1, POLICY);
    let relay = Relay::to(&cluster[0], []);
    let client = client(&[&relay.address]);
    (0..3).for_each(|_| drop(run(client.check(&request("read", "a"))).unwrap()));
    assert_eq!(relay.routes(), ["check"; 3]);
}

#[tokio::test]
async fn calls_at_the_same_time_share_a_request_and_get_their_own_answers() {
    let cluster = tokio::task::spawn_blocking(|| Cluster::start(1, POLICY))
        .await
        .unwrap();
    let relay = std::thread::scope(|it| it.spawn(|| Relay::to(&cluster[0], [])).join().unwrap());
    let client = client(&[&relay.address]);
    let requests = Vec::from_iter((0..1200).map(|it| request("scarce", &(it / 2).to_string())));
    let answers = join_all(requests.iter().map(|it| client.check(it))).await;

    let mut routes = relay.routes();
    routes.sort();
    assert_eq!(routes, ["batch", "batch", "check"]);
    for pair in answers.chunks(2) {
        let ([Ok(admission), Err(Error::RateLimited(refusal))]
        | [Err(Error::RateLimited(refusal)), Ok(admission)]) = pair
        else {
            panic!("{pair:?}");
        };
        assert_eq!(admission.headers["acme-units-used"], "3");
        assert_eq!(admission.headers["x-request-id"], admission.request_id);
        assert_ne!(admission.request_id, refusal.request_id);
        assert!(refusal.headers.contains_key("retry-after"));
    }
}

/// Three reserves, of which the first is held up until the others, which share a batch, have ended.
fn with_a_batch_that_meets(step: Step) -> Vec<String> {
    let cluster = Cluster::start(1, POLICY);
    let relay = Relay::to(&cluster[0], [Step::HoldAnswer, step]);
    let (client, spend) = (
        client(&[&relay.address, &relay.address]),
        request("spend", "a"),
    );
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    runtime.unwrap().block_on(async {
        let others = async {
            while relay.routes().is_empty() {
                tokio::task::yield_now().await;
            }
            let both = join(client.reserve(&spend), client.reserve(&spend)).await;
            relay.open();
            both
        };
        let (first, (second, third)) = join(client.reserve(&spend), others).await;
        for reservation in [first, second, third] {
            reservation.unwrap().confirm().await.unwrap();
        }
    });
    wait_settled(&cluster[0]);
    assert_eq!(units(&cluster[0], "a"), (9, 0));
    relay.routes()
}

#[test]
fn a_batch_whose_answer_is_lost_is_charged_once() {
    assert_eq!(with_a_batch_that_meets(Step::LoseAnswer)[1], "batch");
}

#[test]
fn the_calls_of_a_batch_that_is_turned_away_go_alone() {
    let routes = with_a_batch_that_meets(Step::Answer(404, json!({})));
    assert_eq!(routes[..4], ["reserve", "batch", "reserve", "reserve"]);
}

#[test]
fn calls_at_the_same_time_still_wait_as_their_operation_says() {
    let cluster = Cluster::start(1, POLICY);
    let (client, queue) = (client(&[&cluster[0].address]), request("queue", "a"));
    let work = async |_| client.reserve(&queue).await?.confirm().await;
    let results = run(join_all((0..8).map(work)));
    assert!(results.iter().all(Result::is_ok), "{results:?}");
}
