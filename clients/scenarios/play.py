"""Takes one client through a scenario's steps, and judges it by what the cluster has counted."""

import json
import re
import select
import socket
import threading
import tomllib
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from drivers import PATIENCE, Driver, Json
from nodes import Cluster, wait_for
from relay import Fault, Relay

POLICY = Path(__file__).with_name("policy.toml").read_text()
QUOTAS = [name for name, it in tomllib.loads(POLICY)["limits"].items() if it["kind"] == "quota"]
CHECK_TOKEN, ADMIN_TOKEN = "check-s3cret", "admin-s3cret"
# A step's fields that are for the harness, and not for the driver.
OWN_FIELDS = ("ok", "error", "charges", "start", "keep", "times")

# Its type, and its units by quota.
Charge = tuple[str, frozenset[tuple[str, int]]]


def fill(value: Any, variables: Json) -> Any:
    """Replaces each `$name` that is known. One that is a whole string keeps its value's type."""
    match value:
        case dict():
            return {key: fill(it, variables) for key, it in value.items()}
        case list():
            return [fill(it, variables) for it in value]
        case str() if value.startswith("$") and value[1:] in variables:
            return variables[value[1:]]
        case str():
            return re.sub(r"\$(\w+)", lambda it: str(variables.get(it[1], it[0])), value)
    return value


def matches(found: Any, wanted: Any) -> bool:
    """A table may have more fields, unless it is wanted empty. `~` begins a regular expression."""
    match wanted:
        case dict() if wanted and isinstance(found, dict):
            return all(key in found and matches(found[key], it) for key, it in wanted.items())
        case list() if isinstance(found, list):
            return len(found) == len(wanted) and all(map(matches, found, wanted))
        case str() if wanted.startswith("~"):
            text = found if isinstance(found, str) else json.dumps(found)
            return re.fullmatch(wanted[1:], text) is not None
    return type(found) is type(wanted) and bool(found == wanted)


def charge(kind: str, quotas: dict[str, int]) -> Charge:
    return kind, frozenset(it for it in quotas.items() if it[1])


class Play:
    def __init__(self, cluster: Cluster, nodes: list[str], is_relayed: bool) -> None:
        self.cluster = cluster
        # It has what a query or a path must escape.
        self.account = f"{uuid4().hex[:12]} é&+=%2F#?"
        # Nothing may connect to it. It is what the proxy variables and a redirect point at.
        self.trap = socket.create_server(("127.0.0.1", 0))
        self.variables: Json = {
            "account": self.account,
            "admin_token": ADMIN_TOKEN,
            "trap": f"http://127.0.0.1:{self.trap.getsockname()[1]}",
        }
        self.relay = Relay(nodes if is_relayed else [])
        self.nodes = self.relay.addresses or nodes
        self.charges: list[Charge] = []
        self.started: dict[str, tuple[Json, Future[Json]]] = {}
        self.traffic: list[Future[None]] = []
        self.is_quiet = threading.Event()
        self.driver: Driver

    def begin(self, driver: Driver) -> None:
        self.driver = driver
        driver.is_working.clear()
        self.take({"do": "open"})

    def close(self) -> None:
        self.is_quiet.set()
        self.relay.close()
        self.trap.close()

    def take(self, step: Json) -> None:
        step = fill(step, self.variables)
        match step:
            case {"do": _}:
                self.do(step)
            case {"join": name}:
                started, answer = self.started.pop(name)
                may_succeed = step.get("may_succeed", False)
                self.compare(started, answer.result(PATIENCE), may_succeed)
            case {"traffic": commands}:
                self.change_traffic(commands)
            case {"until": condition}:
                wait_for(condition, lambda: self.holds_true(condition))
            case {"admin": route, "body": body}:
                method, path = route.split()
                self.cluster.call(method, path, body)
            case {"driver": "end"}:
                self.driver.end()
            case _:
                self.at_relay(step)

    def at_relay(self, step: Json) -> None:
        match step:
            case {"fault": _}:
                self.relay.faults.append(Fault(**step))
            case {"relay": "let go"}:
                self.relay.let_go()
            case {"sent": wanted}:
                sent = Counter(word for word, _ in self.relay.calls)
                assert matches(sent, wanted), f"sent {dict(sent)}, and not {wanted}"
            case {"nodes_asked": count}:
                assert len(self.relay.nodes_asked) == count, self.relay.nodes_asked
            case {"last": word, "has": wanted}:
                body = dict(self.relay.calls).get(word)
                assert matches(body, wanted), f"the last {word} was {body}, and lacks {wanted}"
            case _:
                raise ValueError(f"unknown step {step}")

    def holds_true(self, condition: str) -> bool:
        match condition:
            case "the work has begun":
                return self.driver.is_working.is_set()
            case "the faults have struck":
                return all(fault.has_struck for fault in self.relay.faults)
            case "nothing is held":
                return not self.holds()
        raise ValueError(f"unknown condition {condition}")

    def do(self, step: Json) -> None:
        if "calls" in step:
            numbers = range(1, step.get("times", 1) + 1)
            step["calls"] = [fill(call, {"n": n}) for n in numbers for call in step["calls"]]
        number, answer = self.driver.send(self.command(step))
        if "start" in step:
            self.variables[step["start"]] = number
            self.started[step["start"]] = step, answer
        else:
            self.compare(step, answer.result(PATIENCE))

    def command(self, step: Json) -> Json:
        command = {key: it for key, it in step.items() if key not in OWN_FIELDS}
        if step["do"] == "open":
            return {"nodes": self.nodes, "token": CHECK_TOKEN} | command
        if "request" in step:
            command["request"] = {"keys": {"account": self.account}} | step["request"]
        if "calls" in step:
            command["calls"] = [self.command(call) for call in step["calls"]]
        return command

    def compare(self, step: Json, answer: Json, may_succeed: bool = False) -> None:
        side = "ok" if "error" not in step or (may_succeed and "ok" in answer) else "error"
        is_right = side in answer and (side not in step or matches(answer[side], step[side]))
        assert is_right, f"{step}\ngave {answer}"
        if side == "error":
            message = answer["error"]["message"]
            for secret in (CHECK_TOKEN, ADMIN_TOKEN, self.account[:12]):
                assert secret not in message or step["do"] == "grant", f"a secret is in {answer}"
        if "keep" in step:
            self.variables[step["keep"]] = answer["ok"][step["keep"]]
        for kind, units in step.get("charges", {}).items():
            quotas = units if isinstance(units, dict) else {"units": units}
            self.charges.append(charge(kind, quotas))
        if "calls" in step:
            for call, its_answer in zip(step["calls"], answer["ok"]["answers"], strict=True):
                self.compare(call, its_answer)

    def change_traffic(self, commands: list[Json]) -> None:
        """Repeats each command in a thread of its own, in place of those before."""
        self.is_quiet.set()
        for thread in self.traffic:
            thread.result()
        self.is_quiet.clear()

        def repeat(command: Json) -> None:
            while not self.is_quiet.is_set():
                self.do(command)

        for command in commands:
            self.do(command)
        threads = ThreadPoolExecutor(len(commands) or 1)
        self.traffic = [threads.submit(repeat, command) for command in commands]
        threads.shutdown(wait=False)

    def holds(self) -> list[Json]:
        page = self.cluster.get("/v1/reservations", limit=1000)
        assert page["next_cursor"] is None
        return [it for it in page["reservations"] if it["keys"]["account"] == self.account]

    def journal(self) -> Counter[Charge]:
        found: list[Json] = []
        page: Json = {"has_more": True, "next_cursor": ""}
        while page["has_more"]:
            after = page["next_cursor"]
            page = self.cluster.get("/v1/charges", account=self.account, limit=1000, after=after)
            found += page["charges"]
        charges = (charge(it["type"], it["quotas"]) for it in found)
        return Counter(it for it in charges if it[1])

    def judge(self) -> None:
        """Waits for what the client settles in the background, and checks it."""
        with suppress(TimeoutError):
            wait_for("settlement", lambda: not self.holds() and self.journal() >= self.due(), 20)
        self.audit()
        missed = [fault for fault in self.relay.faults if not fault.has_struck]
        assert not missed, f"these faults met no request: {missed}"
        assert not select.select([self.trap], [], [], 0)[0], "the client connected to the trap"

    def due(self) -> Counter[Charge]:
        return Counter(self.charges)

    def audit(self) -> None:
        holds = self.holds()
        assert not holds, f"holds are left: {holds}"
        journal, due = self.journal(), self.due()
        assert journal == due, f"not charged: {due - journal}; charged too: {journal - due}"
        for name in QUOTAS:
            usage = self.cluster.get(f"/v1/usage/{name}", account=self.account)
            units = sum(dict(quotas).get(name, 0) for _, quotas in self.charges)
            assert (usage["confirmed"], usage["reserved"]) == (units, 0), usage
