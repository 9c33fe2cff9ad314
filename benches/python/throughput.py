"""Checks a second from one asyncio process: Quorate on three nodes, and `limits` on one Redis.

    pip install './clients/python[limits]' 'limits[redis,async-redis]' hiredis
    PYTHONPATH=clients/scenarios python benches/python/throughput.py target/release/quorate

It starts its own servers on loopback, and the contenders take turns. Redis keeps nothing on disk.
"""

import argparse
import asyncio
import os
import statistics
import subprocess
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from socket import socket
from typing import NamedTuple

import limits
from limits.aio.strategies import FixedWindowRateLimiter
from limits.storage import storage_from_string
from nodes import Cluster, free_ports, wait_for

import quorate
import quorate.limits

# So high that every call is admitted, which the run checks.
LIMIT = 1_000_000_000
POLICY = f"""
[limits]
rate = {{ kind = "rate", limit = {LIMIT}, window = "1m", per = ["account"] }}
quota = {{ kind = "quota", limit = {LIMIT}, period = "month", per = ["account"] }}

[operations]
rate = {{ limits = ["rate"] }}
quota = {{ limits = ["quota"] }}
"""
ADAPTERS = Path(__file__).resolve().parents[2] / "cluster/policies/adapters.toml"
WARM_UP = 0.5

Check = Callable[[str], Awaitable[object]]


class Turn(NamedTuple):
    per_second: float
    cpu_us: float
    """What this process spent on each check."""


@contextmanager
def redis(binary: str) -> Iterator[int]:
    [port] = free_ports(1)
    command = [binary, "--bind", "127.0.0.1", "--port", str(port), "--save", ""]

    def is_listening() -> bool:
        with socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            wait_for("Redis", is_listening)
            yield port
        finally:
            server.kill()


def through_limits(uri: str, **options: str | int) -> Check:
    limiter = FixedWindowRateLimiter(storage_from_string(uri, **options))
    rate = limits.parse(f"{LIMIT}/minute")
    return lambda key: limiter.hit(rate, key)


async def take_turn(check: Check, in_flight: int, keys: int, seconds: float) -> Turn:
    numbers = count()

    async def caller() -> None:
        while time.monotonic() < end:
            if not await check(f"user_{next(numbers) % keys}"):
                raise RuntimeError("a check was refused")

    start, cpu = time.monotonic(), time.process_time()
    end = start + seconds
    await asyncio.gather(*(caller() for _ in range(in_flight)))
    made = next(numbers)
    return Turn(made / (time.monotonic() - start), (time.process_time() - cpu) / made * 1e6)


async def compare(options: argparse.Namespace, nodes: list[str], redis_port: int) -> None:
    on_redis, pool = f"async+redis://127.0.0.1:{redis_port}", options.in_flight
    async with quorate.AsyncClient(nodes) as client:
        contenders: dict[str, Check] = {
            "`limits` on Redis, with redis-py": through_limits(
                on_redis, implementation="redispy", max_connections=pool
            ),
            "`limits` on Redis, with coredis": through_limits(
                on_redis, implementation="coredis", max_connections=pool
            ),
            "`AsyncClient.check`, a rate": lambda key: client.check("rate", {"account": key}),
            "`AsyncClient.check`, a quota": lambda key: client.check("quota", {"account": key}),
            "`limits` on Quorate": through_limits(f"async+quorate://{','.join(nodes)}"),
        }
        turns: dict[str, list[Turn]] = {name: [] for name in contenders}
        for seconds in [WARM_UP] + [options.seconds] * options.rounds:
            for name, check in contenders.items():
                turns[name].append(await take_turn(check, options.in_flight, options.keys, seconds))
    print("| client | checks a second | least and most | client CPU for each |\n|---|---|---|---|")
    for name, (_, *measured) in turns.items():
        rates = [turn.per_second for turn in measured]
        cpu = statistics.median(turn.cpu_us for turn in measured)
        spread = f"{min(rates):,.0f} to {max(rates):,.0f}"
        print(f"| {name} | {statistics.median(rates):,.0f} | {spread} | {cpu:.0f} µs |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("binary", help="an optimised build of quorate")
    parser.add_argument("--redis", default="redis-server")
    parser.add_argument("--in-flight", type=int, default=256)
    parser.add_argument("--keys", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2, help="of each contender's turn")
    options = parser.parse_args()
    os.environ["QUORATE_BINARY"] = options.binary
    with Cluster(POLICY + ADAPTERS.read_text()) as cluster, redis(options.redis) as port:
        # A follower first, as two clients in three would have it.
        leader = cluster.leader().address
        nodes = sorted(cluster.addresses, key=lambda address: address == leader)
        asyncio.run(compare(options, nodes, port))


if __name__ == "__main__":
    main()
