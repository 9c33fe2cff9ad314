//! The layer around handlers that end in every way, called over real connections.

use std::convert::Infallible;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes};
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::any;
use axum::{Extension, Router};
use futures_util::stream;
use quorate::{Admission, Client, Error, LimitLayer, Request, Settlement};
use serde_json::json;
use tokio::sync::Notify;
use tower::{Layer, ServiceExt, service_fn};

use crate::common::{POLICY, client, request, run, serve, strikes, units, wait_settled};
use crate::relay::{Relay, Step};
use crate::support::cluster::Cluster;
use crate::support::http::{self, Answer};
use crate::support::{in_parallel, wait_until};

#[derive(Default)]
struct Handlers {
    runs: AtomicUsize,
    gate: Notify,
}

/// At `/OPERATION/ENDING`, for the account in the query.
struct Application {
    address: String,
    handlers: Arc<Handlers>,
}

impl Application {
    fn behind(client: Client) -> Application {
        let limits = LimitLayer::new(client, |head| {
            let request = Request::from_http(head);
            match head.uri.query() {
                Some("brief") => request.key("account", "brief").ttl(Duration::from_secs(2)),
                Some("named") => self::request("spend", "named").with_http(head),
                Some("misspelt") => Request::operation("absent"),
                Some("shared") => {
                    // As if it came from the connection, and from no header that the layer compares.
                    let who = head.headers["trace-who"].to_str().unwrap();
                    request.key("account", "shared").key("who", who)
                }
                Some(account) => request.key("account", account),
                None => request,
            }
        });
        let limits =
            limits.user(|head| Some(head.headers.get("known-as")?.to_str().ok()?.to_owned()));
        let handlers = Arc::new(Handlers::default());
        let router = Router::new().route("/{operation}/{ending}", any(handle));
        let address = serve(router.layer(limits).with_state(handlers.clone()));
        Application { address, handlers }
    }

    fn post(&self, path: &str) -> Answer {
        self.keyed(path, "", "")
    }

    fn keyed(&self, path: &str, key: &str, body: impl Into<Vec<u8>>) -> Answer {
        let headers = [("idempotency-key", key), ("x-request-id", "mine")];
        http::Client::new(&self.address)
            .send("POST", path, &headers, body)
            .unwrap()
    }

    fn keyed_with(&self, path: &str, headers: &[(&str, &str)]) -> Answer {
        let headers = [headers, &[("idempotency-key", "k")]].concat();
        let http = http::Client::new(&self.address);
        http.send("POST", path, &headers, "").unwrap()
    }

    /// Sends a request whose handler waits at the gate. To drop the connection is to hang up.
    fn begin(&self, route: &str, key: &str) -> TcpStream {
        let (before, mut stream) = (self.runs(), TcpStream::connect(&self.address).unwrap());
        write!(
            stream,
            "{route} HTTP/1.1\r\nhost: a\r\nidempotency-key: {key}\r\n\r\n"
        )
        .unwrap();
        wait_until("the handler to start", || self.runs() > before);
        stream
    }

    fn runs(&self) -> usize {
        self.handlers.runs.load(Ordering::SeqCst)
    }
}

async fn handle(
    State(handlers): State<Arc<Handlers>>,
    Path((_, ending)): Path<(String, String)>,
    admission: Option<Extension<Admission>>,
    body: Bytes,
) -> Response {
    handlers.runs.fetch_add(1, Ordering::SeqCst);
    match ending.as_str() {
        "echo" => {
            let headers = [("location", "/things/1"), ("set-cookie", "session=s3cret")];
            (StatusCode::CREATED, headers, body).into_response()
        }
        "stream" => Body::from_stream(stream::iter([Ok::<_, Infallible>(body)])).into_response(),
        "run" => handlers
            .runs
            .load(Ordering::SeqCst)
            .to_string()
            .into_response(),
        "created" => Redirect::to("/things/1").into_response(),
        "cost" => format!("{:?}", admission.map(|it| it.cost)).into_response(),
        "gate" => {
            handlers.gate.notified().await;
            StatusCode::OK.into_response()
        }
        "slow" => {
            tokio::time::sleep(Duration::from_millis(50)).await;
            StatusCode::OK.into_response()
        }
        "secret" => ([("cache-control", "private, No-Store")], "s3cret").into_response(),
        "panic" => std::panic::resume_unwind(Box::new(())),
        "seven" => Extension(Settlement::ConfirmUnits(7)).into_response(),
        "thousand" => (Extension(Settlement::ConfirmUnits(1000)), "the goods").into_response(),
        "tokens" | "tokns" => {
            Extension(Settlement::ConfirmAmounts([(ending, 9)].into())).into_response()
        }
        "free" => Extension(Settlement::ReleaseWithoutStrike).into_response(),
        "moved" => (StatusCode::SEE_OTHER, Extension(Settlement::Confirm)).into_response(),
        status => status.parse::<StatusCode>().unwrap().into_response(),
    }
}

fn start() -> (Cluster, Application) {
    let cluster = Cluster::start(1, POLICY);
    let application = Application::behind(client(&[&cluster[0].address]));
    (cluster, application)
}

#[test]
fn only_a_success_is_charged_and_that_before_it_is_answered() {
    let (cluster, application) = start();
    for (ending, status, charged) in [
        ("200", 200, 3),
        ("302", 302, 3),
        ("307", 307, 3),
        ("404", 404, 0),
        ("500", 500, 0),
        ("seven", 200, 7),
        ("free", 200, 0),
        ("moved", 303, 3),
    ] {
        let answer = application
            .post(&format!("/spend/{ending}?{ending}"))
            .is(status);
        assert_eq!(units(&cluster[0], ending), (charged, 0), "{ending}");
        assert_eq!(answer.header("ratelimit-remaining"), Some("999"));
        assert_eq!(answer.header("acme-units-cost"), Some("3"));
        assert_eq!(answer.header("x-request-id"), Some("mine"));
        assert!(!answer.text.contains("the goods"));
    }
    assert_eq!(application.post("/spend/cost?a").text, "Some(3)");
}

#[test]
fn a_handler_says_what_amounts_it_used() {
    let (cluster, application) = start();
    application.post("/complete/tokens?a").is(200);
    let quotas = &cluster[0].charges("account=a")[0]["quotas"];
    assert_eq!(*quotas, json!({"units": 1, "budget": 9}));

    application
        .post("/complete/tokns?b")
        .fails(500, "misconfigured");
    wait_settled(&cluster[0]);
    let quotas = &cluster[0].charges("account=b")[0]["quotas"];
    assert_eq!(*quotas, json!({"units": 1, "budget": 50}));
}

#[test]
fn a_banned_caller_gets_a_403_and_is_not_told_the_note() {
    let (cluster, application) = start();
    let ban = json!({"keys": {"account": "a"}, "ttl_ms": 3_600_000, "note": "fraud"});
    cluster[0].post("/v1/bans", &ban).is(200);
    let answer = application.post("/spend/200?a").fails(403, "banned");
    assert!(!answer.text.contains("fraud"));
    assert_eq!(application.runs(), 0);
}

#[test]
fn a_request_that_is_not_admitted_never_reaches_the_handler() {
    let (cluster, application) = start();
    application.post("/scarce/200?a").is(200);
    let refused = application.post("/scarce/200?a").is(429);
    assert!(refused.header("retry-after").is_some() && refused["error"].is_object());
    assert_eq!(refused.header("ratelimit-remaining"), Some("0"));
    application.post("/spend/200").fails(400, "missing_key");
    application.post("/unrouted/200?a").fails(403, "no_route");
    application
        .post("/spend/200?misspelt")
        .fails(500, "misconfigured");
    assert_eq!(application.runs(), 1);

    cluster[0].kill();
    let hurried = Client::builder([&cluster[0].address]).deadline(Duration::from_secs(1));
    let application = Application::behind(hurried.build().unwrap());
    let closed = application.post("/spend/200?a").fails(503, "unavailable");
    assert_eq!(closed.header("retry-after"), Some("1"));
    assert!(!closed.text.contains("127.0.0.1"));
    assert_eq!(application.runs(), 0);
}

#[test]
fn a_repeat_gets_the_stored_response() {
    let (cluster, application) = start();
    let first = application.keyed("/spend/echo?a", "k", "héllo").is(201);
    assert_eq!(first.header("idempotent-replayed"), None);
    let repeat = application.keyed("/spend/echo?a", "k", "héllo").is(201);
    assert_eq!((&*first.text, &*repeat.text), ("héllo", "héllo"));
    for name in ["content-type", "location", "acme-units-used"] {
        assert_eq!(repeat.headers[name], first.headers[name]);
    }
    assert_eq!(repeat.header("idempotent-replayed"), Some("true"));
    assert_eq!(repeat.header("set-cookie"), None);
    application
        .keyed("/spend/echo?a", "k", "other")
        .fails(422, "idempotency_conflict");
    application
        .keyed("/spend/200?a", "k", "héllo")
        .fails(422, "idempotency_conflict");
    assert_eq!((application.runs(), units(&cluster[0], "a")), (1, (3, 0)));

    // Another account's key is its own, and a body need not be text.
    for _ in 0..2 {
        let binary = application
            .keyed("/spend/echo?b", "k", [0xff, 0, 0xfe])
            .is(201);
        assert_eq!(binary.text, "\u{fffd}\0\u{fffd}");
    }
    // A failure frees the key.
    application.keyed("/spend/500?c", "k", "").is(500);
    application.keyed("/spend/200?c", "k", "").is(200);
    assert_eq!(application.runs(), 4);
}

#[test]
fn a_repeat_with_nothing_to_replay_is_a_conflict_and_is_not_run() {
    let (cluster, application) = start();
    for (ending, bytes) in [("echo", 4090), ("echo", 300_000), ("stream", 5)] {
        let (path, body) = (format!("/spend/{ending}?{bytes}"), "x".repeat(bytes));
        assert!(application.keyed(&path, "k", &*body).text == body);
        application
            .keyed(&path, "k", &*body)
            .fails(409, "already_done");
        application
            .keyed(&path, "k", body + "x")
            .fails(422, "idempotency_conflict");
        assert_eq!(units(&cluster[0], &bytes.to_string()), (3, 0));
    }
    let _first = application.begin("POST /spend/gate?a", "k");
    application
        .keyed("/spend/gate?a", "k", "")
        .fails(409, "in_progress");
    application.handlers.gate.notify_one();
    wait_settled(&cluster[0]);
    application.keyed("/spend/gate?a", "k", "").is(200);
    assert_eq!((application.runs(), units(&cluster[0], "a")), (4, (3, 0)));
}

#[test]
fn a_read_that_is_hung_up_on_or_a_panic_is_released_and_counts_as_a_guess() {
    let (cluster, application) = start();
    drop(application.begin("GET /spend/gate?a", ""));
    drop(application.begin("GET /login/gate?a", ""));
    let http = http::Client::new(&application.address);
    assert!(http.send("POST", "/spend/panic?a", &[], "").is_err());
    wait_settled(&cluster[0]);
    assert_eq!(
        (units(&cluster[0], "a"), strikes(&cluster[0], "a")),
        ((0, 0), 1)
    );
}

#[test]
fn a_write_that_is_hung_up_on_is_finished_and_its_retry_is_not_run() {
    let (cluster, application) = start();
    let mut stream = application.begin("POST /spend/gate?a", "k");
    stream.shutdown(Shutdown::Write).unwrap();
    assert_eq!(stream.read(&mut [0]).unwrap(), 0, "the server gave it up");
    application.handlers.gate.notify_one();
    wait_settled(&cluster[0]);
    let retry = application.keyed("/spend/gate?a", "k", "").is(200);
    assert_eq!(retry.header("idempotent-replayed"), Some("true"));
    assert_eq!((application.runs(), units(&cluster[0], "a")), (1, (3, 0)));

    // One that never ends is given up.
    drop(application.begin("POST /spend/gate?brief", ""));
    wait_settled(&cluster[0]);
    assert_eq!(units(&cluster[0], "brief"), (0, 0));
}

#[test]
fn a_handler_that_outlasts_the_ttl_keeps_its_reservation() {
    let (cluster, application) = start();
    let _caller = application.begin("POST /spend/gate?brief", "");
    let expiry = || {
        cluster[0]
            .get("/v1/reservations")
            .string("/reservations/0/expires_at")
    };
    for _ in 0..3 {
        let before = expiry();
        wait_until("an extension", || expiry() > before);
    }
    application.handlers.gate.notify_one();
    wait_settled(&cluster[0]);
    assert_eq!(units(&cluster[0], "brief"), (3, 0));
}

#[test]
fn an_extension_that_fails_is_tried_again() {
    let cluster = Cluster::start(1, POLICY);
    let relay = Relay::to(&cluster[0], [Step::Pass, Step::unavailable("unknown")]);
    // Too short for a pause.
    let hurried = Client::builder([&relay.address]).deadline(Duration::from_millis(1250));
    let application = Application::behind(hurried.build().unwrap());
    let _caller = application.begin("POST /spend/gate?brief", "");
    relay.wait_seen(3);
    assert_eq!(relay.routes()[..3], ["reserve", "extend", "extend"]);
}

#[test]
fn a_caller_cannot_pick_another_route_by_how_it_spells_the_path() {
    let (cluster, application) = start();
    for path in [
        "/spend/..%2Flogin%2Fx",
        "/spend/a%5cb",
        "/spend/%2e%2E",
        "//x",
    ] {
        let mut stream = TcpStream::connect(&application.address).unwrap();
        write!(stream, "POST {path}?a HTTP/1.0\r\n\r\n").unwrap();
        let answer = std::io::read_to_string(stream).unwrap();
        assert!(
            answer.contains(" 400 ") && answer.contains("dot segment"),
            "{answer}"
        );
    }
    assert_eq!((application.runs(), units(&cluster[0], "a")), (0, (0, 0)));
}

#[test]
fn a_request_id_that_no_node_would_take_is_left_out() {
    let (_cluster, application) = start();
    let (http, id) = (http::Client::new(&application.address), "x".repeat(300_000));
    let answer = http.send("POST", "/spend/200?a", &[("x-request-id", &id)], "");
    assert!(
        answer
            .unwrap()
            .is(200)
            .header("x-request-id")
            .unwrap()
            .starts_with("req_")
    );
}

#[test]
fn a_response_that_must_not_be_stored_is_still_run_only_once() {
    let (_cluster, application) = start();
    assert_eq!(
        application.keyed("/any/secret?named", "k", "").text,
        "s3cret"
    );
    let repeat = application.keyed("/any/secret?named", "k", "");
    repeat.fails(409, "already_done");
    assert_eq!(application.runs(), 1);
}

#[test]
fn wrong_guesses_lock_and_the_servers_own_faults_do_not() {
    let (_cluster, application) = start();
    for status in [401, 401, 200, 500, 500, 500, 401, 302, 401] {
        application.post(&format!("/login/{status}?a")).is(status);
    }
    application.post("/login/200?a").is(429);
}

#[test]
fn a_response_whose_charge_is_not_confirmed_is_withheld_and_a_write_is_charged_later() {
    let cluster = Cluster::start(1, POLICY);
    let in_outage = || {
        let relay = Relay::to(&cluster[0], [Step::Pass, Step::unavailable("unknown")]);
        let hurried = Client::builder([&relay.address]).deadline(Duration::from_millis(1250));
        Application::behind(hurried.build().unwrap())
    };
    let read = http::Client::new(&in_outage().address).send("GET", "/spend/200?a", &[], "");
    read.unwrap().fails(503, "not_confirmed");
    let application = in_outage();
    let write = || application.keyed("/spend/echo?b", "k", "made");
    write().fails(503, "not_confirmed");
    wait_settled(&cluster[0]);
    assert_eq!((&*write().is(201).text, application.runs()), ("made", 1));
    assert_eq!(
        ["a", "b"].map(|it| units(&cluster[0], it)),
        [(0, 0), (3, 0)]
    );
}

#[test]
fn work_that_does_not_fit_is_withheld_and_charged_as_it_was_reserved() {
    let (cluster, application) = start();
    let send = || application.keyed("/bounded/thousand?a", "k", "");
    assert!(!send().fails(429, "does_not_fit").text.contains("the goods"));
    wait_settled(&cluster[0]);
    send().fails(409, "already_done");
    assert_eq!((application.runs(), units(&cluster[0], "a")), (1, (3, 0)));
}

#[test]
fn a_redirect_is_charged_and_replayed_and_only_a_lockout_takes_it_for_a_failure() {
    let cluster = Cluster::start(1, POLICY);
    let older = Relay::to(&cluster[0], (0..99).map(|_| Step::DropKinds));
    for (account, node) in [("a", &cluster[0].address), ("b", &older.address)] {
        let application = Application::behind(client(&[node]));
        for replayed in [None, Some("true")] {
            let answer = application.keyed(&format!("/spend/created?{account}"), "k", "");
            assert_eq!(answer.header("idempotent-replayed"), replayed);
            assert_eq!(answer.is(303).header("location"), Some("/things/1"));
        }
        assert_eq!(
            (application.runs(), units(&cluster[0], account)),
            (1, (3, 0))
        );
        // Its lockout is in shadow.
        application.post(&format!("/bounded/303?{account}")).is(303);
        assert_eq!(units(&cluster[0], account), (6, 0));
        application.post(&format!("/login/303?{account}")).is(303);
        assert_eq!(strikes(&cluster[0], account), 1);
    }
}

#[test]
fn a_stored_response_goes_to_no_other_user_of_the_account() {
    let (_cluster, application) = start();
    for header in ["authorization", "cookie", "x-api-key", "x-anything"] {
        let send = |user, attempt| {
            let headers = [
                (header, user),
                ("traceparent", attempt),
                ("x-forwarded-for", attempt),
            ];
            application.keyed_with(&format!("/spend/run?{header}"), &headers)
        };
        let first = send("ann", "1").is(200).text;
        send("bob", "1").fails(422, "idempotency_conflict");
        assert_eq!(send("ann", "2").is(200).text, first);
    }
    let send = |who| application.keyed_with("/spend/run?shared", &[("trace-who", who)]);
    send("ann").is(200);
    send("bob").fails(422, "idempotency_conflict");
    assert_eq!(application.runs(), 5);
}

#[test]
fn users_who_are_named_have_their_own_keys_whatever_their_tokens() {
    let (cluster, application) = start();
    let send = |user, token| {
        let headers = [("known-as", user), ("authorization", token)];
        application
            .keyed_with("/spend/run?a", &headers)
            .is(200)
            .text
    };
    assert_eq!([send("ann", "1"), send("bob", "2")], ["1", "2"]);
    assert_eq!([send("ann", "3"), send("bob", "4")], ["1", "2"]);
    assert_eq!(units(&cluster[0], "a"), (6, 0));
}

#[test]
fn the_layers_own_errors_have_a_request_id() {
    let (_cluster, application) = start();
    for path in [
        "/spend/200",
        "/unrouted/200?a",
        "/spend/200?misspelt",
        "/spend//200?a",
    ] {
        let (named, unnamed) = (application.post(path), application.keyed_with(path, &[]));
        assert_eq!(named.string("/request_id"), "mine");
        assert!(unnamed.string("/request_id").starts_with("req_"));
        for answer in [named, unnamed] {
            assert_eq!(answer.header("x-request-id"), answer["request_id"].as_str());
        }
    }
}

#[test]
fn a_delay_is_waited_out() {
    let (_cluster, application) = start();
    let started = Instant::now();
    in_parallel(2, 2, |_| application.post("/deliver/200?a").is(200));
    assert!(started.elapsed() >= Duration::from_millis(490));
}

#[test]
fn a_plain_tower_service_can_be_protected_and_keeps_its_errors() {
    let cluster = Cluster::start(1, POLICY);
    let limits = LimitLayer::new(client(&[&cluster[0].address]), |_| request("scarce", "a"));
    let service = limits.layer(service_fn(async |_| Err::<Response, _>("broken")));
    let call = || {
        run(service
            .clone()
            .oneshot(axum::http::Request::new(String::new())))
    };
    assert_eq!(call().unwrap_err(), "broken");
    assert_eq!(units(&cluster[0], "a"), (0, 0));
    assert!(matches!(
        call().unwrap().extensions().get(),
        Some(Error::RateLimited(_))
    ));
}

#[test]
fn a_method_override_is_never_cheaper_than_the_route_that_it_names() {
    let cluster = Cluster::start(
        1,
        "limits.units = { kind = 'quota', limit = 100, period = 'month' }
        operations.touch = { routes = ['GET /x/cost', 'POST /x/cost'], limits = ['units'] }
        operations.purge = { routes = ['DELETE /x/cost'], cost = 10, limits = ['units'] }",
    );
    let application = Application::behind(client(&[&cluster[0].address]));
    let http = http::Client::new(&application.address);
    for (method, query, header, cost) in [
        ("POST", "", "", 1),
        ("POST", "?_method=delete", "", 10),
        ("POST", "", "DELETE", 10),
        ("GET", "", "DELETE", 10),
    ] {
        let headers = [("x-http-method-override", header)];
        let answer = http.send(method, &format!("/x/cost{query}"), &headers, "");
        assert_eq!(answer.unwrap().is(200).text, format!("Some({cost})"));
    }
    cluster[0]
        .usage("units")
        .has(serde_json::json!({"used": 31}));
}
