"""The middleware in a Starlette application, under uvicorn."""

import json
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection, IncompleteRead

import pytest
from nodes import Cluster, wait_for
from support import CHECK, TESTS, call, charged, environment, opened, serving, settled

UVICORN = ["-m", "uvicorn", "asgi_app:app", "--port={port}", "--log-level=warning"]


@pytest.fixture(scope="module")
def address(cluster):
    with serving(UVICORN, environment(cluster)) as listening:
        yield listening


@pytest.fixture
def ask(address, account):
    def asking(method, path, body=None, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return call(address, method, path, body, {"account": account, **headers})

    return asking


def code(response):
    return response.status, json.loads(response.text)["error"]["code"]


@pytest.mark.parametrize(
    ("query", "status", "units"),
    [
        ("", 200, 10),
        ("units=3", 200, 3),
        ("units=0", 200, 0),
        ("status=302", 302, 10),
        ("status=404", 404, 0),
        ("status=500", 500, 0),
        ("raise", 500, 0),
        ("units=101", 429, 10),
        ("units=7.5", 500, 10),
    ],
)
def test_a_response_leaves_once_it_is_settled(cluster, account, ask, query, status, units):  # noqa: PLR0913, PLR0917
    assert ask("GET", f"/?{query}").status == status
    assert charged(cluster, account=account) == (units, 0)


def test_answers_have_the_limits_headers_and_a_refusal_the_policys_error(ask):
    first = ask("GET", "/?units=95", x_request_id="mine")
    assert (first.headers["Quota-Remaining"], first.headers["X-Request-Id"]) == ("90", "mine")
    refused = ask("GET", "/")
    assert code(refused) == (429, "quota_exceeded")
    assert int(refused.headers["Retry-After"]) > 0


def test_bad_requests_do_not_run(address, ask):
    assert code(call(address, "GET", "/")) == (400, "missing_key")
    for path in ("/a%2Fb", "/a//b", "/a/%2e%2e/b"):
        assert code(ask("GET", path)) == (400, "invalid_request")


def test_the_handler_sees_an_outer_middlewares_refusal_of_the_body(cluster, account, ask):
    assert ask("POST", "/", "too much").status == 413
    assert charged(cluster, account=account) == (0, 0)


def test_a_method_override_is_no_cheaper(ask):
    assert ask("POST", "/things?_method=delete").headers["Quota-Cost"] == "60"


def test_a_stream_is_settled_when_it_ends(cluster, address, account, ask):
    with opened(address, "GET", "/stream", headers={"account": account}) as response:
        ask("GET", "/step")
        assert response.readline() == b"1\n"
        assert charged(cluster, account=account) == (0, 10)
        ask("GET", "/step")
        ask("GET", "/step")
        assert response.read() == b"2\n3\n"
        assert charged(cluster, account=account) == (3, 0)


@pytest.mark.parametrize(("path", "units"), [("/stream", 1), ("/deaf", 7)])
def test_a_stream_is_settled_when_its_caller_hangs_up(cluster, address, account, path, units):
    call(address, "GET", "/step", headers={"account": account})
    with opened(address, "GET", path, headers={"account": account}) as response:
        assert response.readline() == b"1\n"
    assert settled(cluster, account=account) == units


@pytest.mark.parametrize("line", [1, 3])
def test_a_stream_that_breaks_is_charged_what_it_sent(cluster, account, ask, line):
    for _ in range(line):
        ask("GET", "/step")
    with pytest.raises(IncompleteRead):
        ask("GET", f"/stream?break_at={line}")
    assert settled(cluster, account=account) == line - 1


def test_work_is_charged_though_its_caller_has_hung_up(cluster, address, account, ask):
    connection = HTTPConnection(address)
    connection.request("POST", "/?gated&units=4", headers={"account": account})
    wait_for("the hold", lambda: charged(cluster, account=account) == (0, 10))
    connection.close()
    ask("GET", "/step")
    assert settled(cluster, account=account) == 4


def test_a_slow_handler_keeps_its_hold(cluster, account, ask):
    def expiry():
        held = cluster.get("/v1/reservations", operation="brief")["reservations"]
        return held and held[0]["expires_at"]

    with ThreadPoolExecutor() as pool:
        answer = pool.submit(ask, "GET", "/brief?gated")
        first = wait_for("the hold", expiry)
        wait_for("a later expiry", lambda: (expiry() or "") > first)
        ask("GET", "/step")
        assert answer.result().status == 200
    assert charged(cluster, account=account) == (10, 0)


def test_a_lockout_counts_redirects_but_not_the_servers_failures(ask):
    attempts = ["wrong", "right", "unchecked", "unchecked", "wrong", "wrong", "right"]
    statuses = [ask("POST", f"/login?password={it}").status for it in attempts]
    assert statuses == [303, 303, 503, 503, 303, 303, 429]


def test_a_repeat_gets_the_first_response(cluster, account, ask):
    body = "x" * 200_000
    first, again = (ask("POST", "/?status=201", body, idempotency_key="k") for _ in range(2))
    assert first.text.endswith(" of 200000 bytes")
    assert (again.status, again.text) == (201, first.text)
    assert (again.headers["Idempotent-Replayed"], again.headers["Set-Cookie"]) == ("true", None)
    conflict = (422, "idempotency_conflict")
    assert code(ask("POST", "/?status=201", "other", idempotency_key="k")) == conflict
    assert code(ask("POST", "/?status=201", body, idempotency_key="k", cookie="b")) == conflict
    assert charged(cluster, account=account) == (10, 0)


def test_each_user_has_keys_of_their_own(ask):
    ann, bob, ann_again = (
        ask("POST", "/", idempotency_key="k", user=user, cookie=str(cookie)).text
        for cookie, user in enumerate(["ann", "bob", "ann"])
    )
    assert ann == ann_again != bob


def test_a_secret_response_is_not_kept(ask):
    assert ask("POST", "/?cache=no-store", idempotency_key="k").status == 200
    assert code(ask("POST", "/?cache=no-store", idempotency_key="k")) == (409, "already_done")


def test_in_an_outage_nothing_runs_and_a_write_that_ran_is_charged_later():
    with (
        Cluster((TESTS / "policy.toml").read_text(), size=1, check_token=CHECK) as cluster,
        serving(UVICORN, environment(cluster, DEADLINE="1")) as address,
        ThreadPoolExecutor() as pool,
    ):
        headers = {"account": "a"}
        write = pool.submit(call, address, "POST", "/?gated&units=4", None, headers)
        wait_for("the hold", lambda: charged(cluster, account="a") == (0, 10))
        cluster.nodes[0].kill()
        call(address, "GET", "/step", headers=headers)
        assert code(write.result()) == (503, "not_confirmed")
        refused = call(address, "GET", "/", headers=headers)
        assert code(refused) == (503, "unavailable")
        assert cluster.addresses[0] not in refused.text
        cluster.heal()
        assert settled(cluster, account="a") == 4
