"""The store for `limits`, alone and under real slowapi and Flask-Limiter applications."""

import asyncio
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from unittest import mock
from urllib.parse import quote

import limits
import pytest
from limits.errors import ConfigurationError, StorageError
from limits.storage import storage_from_string
from nodes import Cluster, free_ports, wait_for
from support import ADMIN, CHECK, POLICIES, call, environment, serving

import quorate.limits
from quorate._node import Node

STRATEGIES = ["fixed-window", "moving-window"]


def uri(addresses, token=CHECK):
    return f"quorate://{quote(token, safe='')}@{','.join(addresses)}"


def limiter_of(strategy, store):
    return limits.strategies.STRATEGIES[strategy](storage_from_string(store))


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize(
    "server",
    [["flask_app:app"], ["slowapi_app:app", "--worker-class=uvicorn.workers.UvicornWorker"]],
    ids=["flask-limiter", "slowapi"],
)
def test_four_forked_workers_admit_exactly_the_limit(cluster, account, server, strategy):
    command = ["-m", "gunicorn", "--preload", "--workers=4", "--bind=127.0.0.1:{port}", *server]
    env = environment(cluster, STORE=uri(cluster.addresses), STRATEGY=strategy)
    with serving(command, env) as address, ThreadPoolExecutor(16) as pool:
        workers = set()

        def have_all_started():
            answers = pool.map(lambda _: call(address, "GET", "/free"), range(32))
            workers.update(answer.headers["Worker"] for answer in answers)
            return len(workers) == 4

        wait_for("four workers", have_all_started)
        path = f"/?user={quote(account)}"
        answers = list(pool.map(lambda _: call(address, "GET", path), range(200)))
        other = call(address, "GET", f"{path}.other")

    assert Counter(answer.status for answer in answers) == {200: 100, 429: 100}
    assert len({answer.headers["Worker"] for answer in answers if answer.status == 200}) > 1
    refused = next(answer for answer in answers if answer.status == 429)
    assert refused.headers["X-RateLimit-Remaining"] == "0"
    assert 3500 < int(refused.headers["Retry-After"]) <= 3601
    assert (other.status, other.headers["X-RateLimit-Remaining"]) == (200, "99")


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_stores_that_ask_different_nodes_share_a_limit(cluster, account, strategy):
    limiters = [limiter_of(strategy, uri([address])) for address in cluster.addresses]
    rate = limits.parse("50/minute")
    with ThreadPoolExecutor(12) as pool:
        assert sum(pool.map(lambda n: limiters[n % 3].hit(rate, account), range(120))) == 50


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("key", ["a/b", "é&+=%2F#?\n\0", "long" * 1000])
def test_it_answers_as_the_memory_store_does(cluster, account, strategy, key):
    rate, who = limits.parse("5 per 2 hours"), (account[:80], key)

    def story(limiter):
        told = []

        def tell(answer):
            reset, remaining = limiter.get_window_stats(rate, *who)
            told.append((answer, remaining, round((reset - time.time()) / 3600)))

        tell(limiter.test(rate, *who, cost=5))
        tell(limiter.test(rate, *who, cost=6))
        tell(limiter.hit(rate, *who, cost=3))
        tell(limiter.test(rate, *who, cost=3))
        tell(limiter.hit(rate, *who, cost=2))
        tell(limiter.hit(rate, *who))
        tell(limiter.hit(limits.parse("5/minute"), *who))
        tell(limiter.clear(rate, *who))
        tell(limiter.hit(rate, *who))
        tell(limiter.hit(rate, *who, cost=5))
        tell(limiter.hit(rate, *who))
        for other in limits.parse_many("0/day; 1 per 2 years"):
            told.append(limiter.hit(other, *who))
            told.append(round((limiter.get_window_stats(other, *who)[0] - time.time()) / 3600))
        return told

    expected = story(limiter_of(strategy, "memory://"))
    assert story(limiter_of(strategy, uri(cluster.addresses, ADMIN))) == expected


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_the_async_store_counts_exactly_and_its_window_ends(cluster, account, strategy):
    storage = storage_from_string(f"async+{uri(cluster.addresses, ADMIN)}")
    limiter, rate = limits.aio.strategies.STRATEGIES[strategy](storage), limits.parse("30/hour")

    async def story():
        assert await storage.check()
        assert sum(await asyncio.gather(*(limiter.hit(rate, account) for _ in range(300)))) == 30
        assert (await limiter.get_window_stats(rate, account)).remaining == 0
        await limiter.clear(rate, account)
        assert await limiter.test(rate, account, cost=30)

    asyncio.run(story())
    brief = limits.parse("1/second")
    assert asyncio.run(limiter.hit(brief, account))
    wait_for("the next window", lambda: asyncio.run(limiter.hit(brief, account)))


def test_reset_clears_every_window_and_needs_an_admin(cluster, account):
    admin, plain = (limiter_of("fixed-window", uri(cluster.addresses, it)) for it in (ADMIN, CHECK))
    rates = limits.parse_many("1/minute; 1/day")
    assert all(plain.hit(rate, account) for rate in rates)
    with pytest.raises(quorate.Unauthorized):
        plain.clear(rates[0], account)
    assert admin.storage.reset() >= 2
    assert all(plain.hit(rate, account) for rate in rates)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_ban_is_a_refusal_and_no_error(cluster, account, strategy):
    limiter, rate = limiter_of(strategy, uri(cluster.addresses)), limits.parse("5/minute")
    cluster.call("POST", "/v1/bans", {"keys": {"key": rate.key_for(account)}, "ttl_ms": 600_000})
    wait_for("the ban", lambda: not limiter.test(rate, account))
    assert not limiter.hit(rate, account)
    assert limiter.get_window_stats(rate, account).remaining == 0


def test_an_outage_is_a_storage_error():
    [port] = free_ports(1)
    storage = storage_from_string(f"quorate://127.0.0.1:{port}", wrap_exceptions=True, deadline=0.2)
    assert not storage.check()
    for limiter in (limits.strategies.STRATEGIES[it](storage) for it in STRATEGIES):
        with pytest.raises(StorageError, match="cannot connect"):
            limiter.hit(limits.parse("1/minute"))


def test_in_an_outage_only_the_first_hit_waits_and_the_store_comes_back():
    with Cluster((POLICIES / "adapters.toml").read_text(), size=1) as cluster:
        storage = storage_from_string(f"quorate://{cluster.addresses[0]}", deadline="2")
        limiter, rate = limits.strategies.FixedWindowRateLimiter(storage), limits.parse("1/hour")
        cluster.nodes[0].kill()
        with pytest.raises(quorate.Unavailable):
            limiter.hit(rate)
        # Each would otherwise pause for a second before its second round.
        with mock.patch.object(Node, "ask", autospec=True, side_effect=Node.ask) as asked:
            for _ in range(20):
                with pytest.raises(quorate.Unavailable, match="cannot connect"):
                    limiter.hit(rate)
            assert not storage.check()
        assert asked.call_count <= 21
        assert all(it.args[1].failed_rounds == 0 for it in asked.call_args_list)
        cluster.heal()
        wait_for("the store", storage.check)
        assert [limiter.hit(rate), limiter.hit(rate)] == [True, False]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_key_that_the_policy_exempts_is_admitted(strategy):
    rate = limits.parse("1/hour")
    exempt = f'[keys.key]\nexempt = ["{rate.key_for("monitor")}"]\n'
    with Cluster(exempt + (POLICIES / "adapters.toml").read_text(), size=1) as cluster:
        limiter = limiter_of(strategy, f"quorate://{cluster.addresses[0]}")
        assert limiter.hit(rate, "monitor") and limiter.hit(rate, "monitor")
        assert limiter.get_window_stats(rate, "monitor").remaining == 1


def test_what_it_cannot_do_is_refused():
    with pytest.raises(NotImplementedError):
        limiter_of("sliding-window-counter", "quorate://127.0.0.1:1")
    with pytest.raises(ConfigurationError, match="no databases"):
        storage_from_string("quorate://127.0.0.1:1/0")
    with pytest.raises(ConfigurationError, match="socket_timeout"):
        storage_from_string("quorate://127.0.0.1:1", socket_timeout=1)
    with pytest.raises(ConfigurationError) as error:
        storage_from_string("quorate://s3cret@127.0.0.1:port")
    assert "s3cret" not in str(error.value)
