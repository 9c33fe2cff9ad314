"""What is Python's own. clients/scenarios has what every client does."""

import asyncio
import gc
import os
import pickle
import subprocess
import sys
import textwrap
from contextlib import ExitStack
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pytest
from nodes import Cluster, wait_for
from support import ADMIN, CHECK, TESTS, charged, environment

import quorate


@pytest.fixture
def client(cluster):
    with quorate.Client(cluster.addresses, token=f" {ADMIN}\r\n") as made:
        yield made


def run_program(cluster, text, **env):
    command = [sys.executable, "-c", textwrap.dedent(text)]
    return subprocess.run(command, env=environment(cluster, **env), timeout=60, check=True)


def test_a_block_confirms_what_was_set_and_a_failure_releases(cluster, client, account):
    with client.reserve("work", {"account": account}, ttl=timedelta(minutes=5)) as hold:
        assert charged(cluster, account=account) == (0, 10)
        hold.units = 3
    with pytest.raises(KeyError), client.reserve("work", {"account": account}):
        raise KeyError
    with client.reserve("work", {"account": account}) as hold:
        hold.release()
    assert charged(cluster, account=account) == (3, 0)


@pytest.mark.parametrize(
    ("units", "result", "total"),
    [(2.5, None, 10), (Decimal(2), None, 10), (3, "x" * 5000, 3), (3, object(), 3)],
    ids=["a fraction", "no JSON", "a long result", "a result that is no JSON"],
)
def test_work_is_charged_though_its_confirm_is_invalid(cluster, client, units, result, total):
    account = os.urandom(8).hex()
    with pytest.raises(quorate.Invalid), client.reserve("work", {"account": account}) as hold:
        hold.units, hold.result = units, result
    assert charged(cluster, account=account) == (total, 0)


def test_a_misspelt_attribute_of_a_hold_is_an_error(cluster, client, account):
    with pytest.raises(AttributeError), client.reserve("work", {"account": account}) as hold:
        hold.cost = 5
    assert charged(cluster, account=account) == (0, 0)


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_a_settlement_that_is_not_awaited_is_made_as_the_block_ends(cluster, account):
    async def forget():
        async with quorate.AsyncClient(cluster.addresses, token=CHECK) as client:
            async with client.reserve("work", {"account": account}) as hold:
                hold.release()
            with pytest.raises(KeyError):
                async with client.reserve("work", {"account": account}) as hold:
                    hold.confirm(3)
                    raise KeyError
            with pytest.raises(AttributeError):
                hold.unit = 5

    asyncio.run(forget())
    assert charged(cluster, account=account) == (3, 0)


def test_errors_speak_of_what_the_caller_wrote(cluster, client, account):
    keys = {"account": account}
    with pytest.raises(quorate.Invalid, match="expires_at: must be a datetime"):
        client.grant(account, "units", keys, 1, expires_at=date(2037, 1, 1))
    with pytest.raises(quorate.Invalid, match=r"^cost: (?!.*column)"):
        client.check("work", keys, cost=1.5)
    with pytest.raises(quorate.Invalid, match="the path `/v1`"):
        quorate.Client(f"{cluster.addresses[0]}/v1", token=CHECK).check("work", keys)


def test_pythons_own_values_are_taken_and_given(client):
    keys, now = {"account": UUID(int=7)}, datetime.now(UTC)
    assert client.record("work", keys, cost=4, at=now).cost == 4
    usage = client.usage("units", keys)
    assert (usage.used, usage.keys) == (4, {"account": str(UUID(int=7))})
    assert now < usage.reset_at < now + timedelta(days=32)
    page = client.charges(account=str(UUID(int=7)), end=now.date() + timedelta(days=1))
    assert [charge.quotas for charge in page.charges] == [{"units": 4}]
    assert client.check("work", keys, dry_run=True).limits[0].limit == 100
    assert client.usage("units", keys).used == 4


def test_bad_input_is_refused_and_spoils_no_other_call(cluster, account):
    async def ask():
        async with quorate.AsyncClient(cluster.addresses, token=CHECK) as client:
            keys = {"account": account}
            return await asyncio.gather(
                client.check("work", keys),
                client.check("work", {"account": "\ud800"}),
                client.check("work", {"account": None}),
                client.check("work", {"account": "x" * (2 << 20)}),
                client.check("work", keys, cost=float("nan")),
                client.check("work", keys, wait=-1),
                client.record("work", keys, at=datetime(2027, 1, 1)),
                client.check("work", keys, costs=1),
                client.check("work", keys, request_id='"\r\nX: y'),
                return_exceptions=True,
            )

    kinds = [type(answer) for answer in asyncio.run(ask())]
    assert kinds == [quorate.Admission, *[quorate.Invalid] * 6, TypeError, quorate.Admission]
    assert charged(cluster, account=account) == (20, 0)


def test_a_refund_makes_room_and_a_refusal_can_be_pickled(client, account):
    client.check("create", {"account": account}, cost=2)
    with pytest.raises(quorate.CapReached) as refused:
        client.check("create", {"account": account})
    assert vars(pickle.loads(pickle.dumps(refused.value))) == vars(refused.value)
    assert client.refund("owned", {"account": account}, 1).remaining == 1


def test_a_rate_can_be_waited_out(client, account):
    for _ in range(3):
        assert client.check("tick", {"account": account}, wait_out_rates=True).limits[0].used == 1


def test_a_reserve_can_be_a_task_and_a_client_outlives_its_loop(cluster, account):
    client = quorate.AsyncClient(cluster.addresses, token=CHECK)

    async def work():
        hold = await asyncio.create_task(client.reserve("work", {"account": account}))
        await hold.confirm(1)

    asyncio.run(work())
    asyncio.run(work())
    assert charged(cluster, account=account) == (2, 0)


def test_a_hold_outlives_its_loop(cluster, account):
    client = quorate.AsyncClient(cluster.addresses, token=CHECK)
    confirmed, released = (asyncio.run(client.reserve("work", {"account": account})) for _ in "ab")
    asyncio.run(confirmed.confirm(3))
    asyncio.run(released.release())
    assert charged(cluster, account=account) == (3, 0)


@pytest.mark.parametrize("turns", range(1, 5))
def test_a_loop_that_ends_finishes_what_was_begun(cluster, account, turns):
    """After each turn of the loop the calls are at another stage: begun, in a batch, or sent."""
    client, keys = quorate.AsyncClient(cluster.addresses, token=CHECK), {"account": account}

    async def leave_early():
        holds = [await client.reserve("work", keys) for _ in range(3)]
        calls = [hold.confirm(1) for hold in holds]
        calls += [client.record("work", keys, cost=4), client.reserve("work", keys)]
        tasks = [asyncio.create_task(it) for it in calls]
        for _ in range(turns):
            await asyncio.sleep(0)
        assert not any(task.done() for task in tasks)

    asyncio.run(leave_early())
    assert charged(cluster, account=account) == (7, 0)


def test_a_client_works_on_after_every_task_was_cancelled(cluster, account):
    async def story():
        async with quorate.AsyncClient(cluster.addresses, token=CHECK) as client:

            def checks():
                keys = {"account": account}
                return asyncio.gather(*(client.check("work", keys, cost=1) for _ in range(3)))

            cancelled = checks()
            await asyncio.sleep(0)
            for task in asyncio.all_tasks() - {asyncio.current_task()}:
                task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await cancelled
            return await asyncio.wait_for(checks(), 20)

    assert [it.cost for it in asyncio.run(story())] == [1, 1, 1]


def test_a_record_that_fails_with_nobody_waiting_is_logged(cluster, account, caplog):
    async def leave():
        async with quorate.AsyncClient(cluster.addresses, token="wrong") as client:
            recording = asyncio.create_task(client.record("work", {"account": account}))
            await asyncio.sleep(0)
            recording.cancel()

    asyncio.run(leave())
    assert "may not be charged" in caplog.text


def test_a_call_is_what_its_dictionaries_held_as_it_began(cluster, account):
    async def reuse():
        async with quorate.AsyncClient(cluster.addresses, token=CHECK) as client:
            keys = {"account": account}
            recording = asyncio.create_task(client.record("work", keys))
            await asyncio.sleep(0)
            keys["account"] += ".next"
            await recording

    asyncio.run(reuse())
    assert charged(cluster, account=account) == (10, 0)


def test_a_generator_that_is_collected_in_its_block_hangs_nothing(cluster, account):
    program = """
        import gc, os, quorate
        client, keys = quorate.Client.from_env(), {"account": os.environ["ACCOUNT"]}

        def stream(cost):
            with client.reserve("work", keys, cost=cost):
                yield

        class Collecting(int):
            # The client's thread reads this, and any allocation there may start the collector.
            def __mul__(self, other):
                gc.collect()
                return int(self) * other

        gc.disable()
        cycle = [stream(10)]
        cycle.append(cycle)
        next(cycle[0])
        del cycle
        client.check("work", keys, cost=2, wait=Collecting(1))
        client.close()
        left_at_exit = stream(1)
        next(left_at_exit)
    """
    run_program(cluster, program, ACCOUNT=account)
    assert charged(cluster, account=account) == (2, 1)


def test_clients_that_are_dropped_leave_no_sockets(cluster, account):
    def sockets():
        return len(list(Path("/proc/self/fd").iterdir()))

    before = sockets()
    for _ in range(30):
        quorate.Client(cluster.addresses, token=CHECK).usage("units", {"account": account})
    gc.collect()
    wait_for("the sockets to close", lambda: sockets() < before + 10, seconds=10)


def test_a_parent_and_its_forks_share_a_client(cluster, account):
    program = """
        import os, sys, quorate
        client = quorate.Client.from_env()
        check = lambda: client.check("work", {"account": os.environ["ACCOUNT"]}, cost=1)
        check()
        for _ in range(3):
            if not os.fork():
                check()
                sys.exit()
            check()
            assert os.wait()[1] == 0
        check()
        hold = client.reserve("work", {"account": os.environ["ACCOUNT"]})
        if not os.fork():
            hold.confirm(2)
            sys.exit()
        assert os.wait()[1] == 0
    """
    run_program(cluster, program, ACCOUNT=account)
    assert charged(cluster, account=account) == (10, 0)


def test_a_program_that_ends_finishes_its_confirm():
    program = """
        import os, quorate
        client = quorate.Client(os.environ["QUORATE_URL"].replace("127.0.0.1", "localhost"))
        hold = client.reserve("work", {"account": "a"})
        print(flush=True)
        input()
        try:
            with hold:
                hold.units = 4
        except quorate.Unavailable:
            print(flush=True)
    """
    with Cluster((TESTS / "policy.toml").read_text(), size=1) as cluster:
        command, pipe = [sys.executable, "-c", textwrap.dedent(program)], subprocess.PIPE
        with subprocess.Popen(command, env=environment(cluster), stdin=pipe, stdout=pipe) as child:
            assert child.stdout.readline()
            cluster.nodes[0].kill()
            child.stdin.write(b"\n")
            child.stdin.flush()
            assert child.stdout.readline()
            cluster.heal()
        assert charged(cluster, account="a") == (4, 0)


def test_tls_trusts_only_the_authority_however_its_file_was_saved(tmp_path):
    binary, certs = os.environ["QUORATE_BINARY"], tmp_path / "certs"
    subprocess.run([binary, "certs", certs, "localhost"], check=True)
    saved = tmp_path / "saved.crt"
    saved.write_text((certs / "ca.crt").read_text(), encoding="utf-16", newline="\r\n")
    cluster = Cluster((TESTS / "policy.toml").read_text(), size=1, flags=(f"--certs={certs}",))
    with ExitStack() as stack:
        stack.callback(cluster.__exit__)
        cluster.nodes[0].start()
        client = stack.enter_context(
            quorate.Client(cluster.addresses, authority=saved, deadline=60)
        )
        assert client.check("work", {"account": "a"}).cost == 10
        stranger = quorate.Client(f"https://{cluster.addresses[0]}", deadline=1)
        with pytest.raises(quorate.Unavailable, match="CERTIFICATE_VERIFY_FAILED") as error:
            stranger.check("work", {"account": "a"})
        assert not error.value.may_have_spent


@pytest.mark.parametrize(
    "settings",
    [
        {"nodes": []},
        {"nodes": "s3cret@127.0.0.1:1"},
        {"nodes": "127.0.0.1:1?token=s3cret"},
        {"nodes": "ftp://127.0.0.1"},
        {"nodes": "127.0.0.1:99999"},
        {"nodes": "http://"},
        {"token": "s3cret\r\nX: y"},
        {"deadline": 0},
        {"authority": __file__},
    ],
    ids=str,
)
def test_a_bad_setting_is_refused_and_no_secret_is_shown(settings):
    with pytest.raises(quorate.Invalid) as error:
        quorate.Client(**settings)
    assert "s3cret" not in str(error.value) + repr(quorate.Client(token="s3cret"))
