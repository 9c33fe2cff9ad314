"""A call from its first attempt to its last, over all the nodes, on one event loop.

A call moves on to the next node only when that cannot apply it twice: it never left, the node said
that it was not applied, or a repeat does no harm. So each decision has an idempotency key from its
first attempt, and one that can have none is not sent again once it may have been applied.
"""

import asyncio
import logging
import os
import random
import re
from collections.abc import Callable, Coroutine, Mapping
from http import HTTPStatus
from time import monotonic
from typing import Any, TypeVar

from ._answers import Json, passed_on
from ._errors import Invalid, RateLimited, Replayed, Unavailable, failure, refusal
from ._node import SILENCE, Call, Failure, Node, Reply, foreign, is_client_error
from ._request import encode, to_seconds
from ._settings import Address
from ._settlement import Settlement

T = TypeVar("T")
log = logging.getLogger("quorate")

BACK_OFF = (1, 2, 4, 8, 16, 30)
JITTER = 0.2
# A pause leaves this much of the deadline: an attempt that is cut short only adds doubt.
ROOM_TO_ASK = 0.5
RETRY_KEY_PREFIX = "quorate-retry:"
# Half of what a key for retries lasts. A call that may go on for longer gets one that lasts a day.
BRIEF_CALL = 150
# The most that an operation's `wait` can be.
MAX_WAIT_MS = 60_000
MAX_RATE_REFUSALS = 3
PLAIN_ID = re.compile(r"[A-Za-z0-9_.:/+=@-]{1,128}")
# The caller never saw the JSON.
PLACE_IN_JSON = re.compile(r" at line \d+ column \d+$")
OK = HTTPStatus.OK.value

# Gives back what a reply holds.
Undo = Callable[[Reply], Coroutine[Any, Any, None]]

# The engines that have tasks. This keeps those alive, though their client is collected.
SETTLING: set["Engine"] = set()


class Engine:
    def __init__(self, addresses: list[Address], deadline: float) -> None:
        self.loop = asyncio.get_running_loop()
        self.deadline = deadline
        self._nodes = [Node(address) for address in addresses]
        # The node to ask first, so that a dead one costs a run of calls one timeout.
        self._preferred = 0
        self._tasks: set[Settlement[Any]] = set()
        self._pauses: set[asyncio.Future[None]] = set()
        self._hurries_until = 0.0

    def spawn(self, work: Coroutine[Any, Any, T]) -> Settlement[T]:
        """Runs `work` to its end, whether or not its caller waits. `close` does wait."""
        task = Settlement(work, self.deadline, self._hurry)
        self._tasks.add(task)
        SETTLING.add(self)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not self._tasks:
            SETTLING.discard(self)
        if not task.cancelled():
            task.exception()

    def _hurry(self) -> None:
        """A settlement in a long pause would miss its last chance, though the cluster is back."""
        self._hurries_until = monotonic() + self.deadline
        while self._pauses:
            self._pauses.pop().set_result(None)

    async def close(self) -> None:
        self._hurry()
        end = monotonic() + self.deadline
        while self._tasks and (left := end - monotonic()) > 0:
            await asyncio.wait(self._tasks, timeout=left)
        if self._tasks:
            log.warning("closing with %d settlements that no node has answered", len(self._tasks))
        # They go on, but have had their time.
        for task in self._tasks:
            task.grace = 0
        self.disconnect()
        # A transport closes its socket in the next turn.
        await asyncio.sleep(0)

    def disconnect(self) -> None:
        """A settlement that is made after this has a connection only while it needs one."""
        for node in self._nodes:
            node.close()

    async def call(self, method: str, target: str, expects: str, body: Json | None = None) -> Json:
        """Makes a call that is safe to repeat."""
        content = b"" if body is None else encode(body)
        return await self.repeat(
            Call(method, target, content, expects, monotonic() + self.deadline)
        )

    async def repeat(self, call: Call) -> Json:
        while isinstance(reply := await self._round(call), Failure):
            await self._back_off(call, reply)
        answer: Json = reply.body
        return answer

    async def decide(
        self,
        verb: str,
        body: Json,
        options: Mapping[str, Any],
        undo: Undo | None = None,
    ) -> Reply:
        """A check, a reserve or a record. `undo` gets an admission whose caller has gone."""
        call = self._begin(verb, body, options)
        has_callers_key, rate_refusals = "idempotency_key" in body, 0
        if not has_callers_key and not body.get("dry_run"):
            prefix = RETRY_KEY_PREFIX if spare(call) <= BRIEF_CALL else ""
            body["idempotency_key"] = prefix + os.urandom(16).hex()
        while True:
            if "wait_ms" in body:
                body["wait_ms"] = min(body["wait_ms"], int(spare(call) * 1000))
                call.wait, call.is_batchable = body["wait_ms"] / 1000, not body["wait_ms"]
            call.body = encode(body)
            try:
                reply = await (self._outlive(call, undo) if undo else self._round(call))
            except Invalid as error:
                is_lockout = error.code == "idempotency_unsupported" and not has_callers_key
                if not (is_lockout and body.pop("idempotency_key", None)):
                    raise
                # No attempt with the key can have been applied.
                call.is_repeatable = call.is_in_doubt = False
                continue
            except RateLimited as error:
                rate_refusals += 1
                may_retry = options.get("wait_out_rates") and rate_refusals < MAX_RATE_REFUSALS
                if not may_retry or error.retry_after is None or error.retry_after > spare(call):
                    raise
                await asyncio.sleep(error.retry_after)
                continue
            if isinstance(reply, Failure):
                await self._back_off(call, reply)
            elif "replayed" not in reply.body:
                return reply
            else:
                return replayed(verb, call, reply, has_callers_key)

    def _begin(self, verb: str, body: Json, options: Mapping[str, Any]) -> Call:
        seconds, request_id = self.deadline + body.get("wait_ms", 0) / 1000, None
        if options:
            if (deadline := options.get("deadline")) is not None:
                seconds = to_seconds("deadline", deadline)
            request_id = plain_id(options.get("request_id"))
        if not seconds:
            raise Unavailable("the deadline passed before anything was sent", may_have_spent=False)
        return Call(
            "POST",
            f"/v1/{verb}",
            b"",
            "allowed",
            monotonic() + seconds,
            is_batchable=True,
            # With no `wait_ms` the operation's own applies, which only the cluster knows.
            wait=0 if verb == "record" else MAX_WAIT_MS / 1000,
            request_id=request_id,
        )

    async def _outlive(self, call: Call, undo: Undo) -> Reply | Failure:
        """A round that is heard out if its caller is cancelled."""

        async def give_back(reply: Reply | Failure) -> None:
            if isinstance(reply, Reply):
                await undo(reply)

        async def ask() -> Reply | Failure:
            reply = await self._round(call)
            if is_abandoned:
                await give_back(reply)
            return reply

        is_abandoned = False
        task = self.spawn(ask())
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            is_abandoned = True
            if not task.done():
                task.stop_after(SILENCE)
            elif not (task.cancelled() or task.exception()):
                self.spawn(give_back(task.result()))
            raise
        return task.result()

    async def _round(self, call: Call) -> Reply | Failure:
        """Asks each node at most once. Raises what every node would say."""
        first, count, failures = self._preferred, len(self._nodes), []
        for step in range(count):
            index = (first + step) % count
            node, began = self._nodes[index], monotonic()
            try:
                reply = await node.ask(call)
            except asyncio.CancelledError:
                # Callers who give up before a node counts as silent would stay with it for ever.
                if node.answered_at < began:
                    self._pass_over(index)
                raise
            if isinstance(reply, Reply):
                failed = failure_of(node.address, call, reply)
                if failed is None:
                    self._preferred = index
                    if reply.status != OK:
                        raise error_of(node.address, call, reply)
                    return reply
                reply = failed
            self._pass_over(index)
            call.is_in_doubt |= reply.may_have_applied
            if reply.may_have_applied and not call.is_repeatable:
                doubt = "the request may have taken effect, so it was not sent again"
                raise unavailable(call, f"{reply.message}; {doubt}")
            failures.append(reply)
            if monotonic() >= call.deadline:
                break
        unreached = Failure("; ".join(it.message for it in failures), False, False)
        return next((it for it in failures if it.was_reached), unreached)

    def _pass_over(self, index: int) -> None:
        """This call may end here, and the next should not meet the same node first."""
        if self._preferred == index:
            self._preferred = (index + 1) % len(self._nodes)

    async def _back_off(self, call: Call, failed: Failure) -> None:
        rounds = 0 if monotonic() < self._hurries_until else call.failed_rounds
        pause = BACK_OFF[min(rounds, len(BACK_OFF) - 1)]
        jittered = pause * random.SystemRandom().uniform(1 - JITTER, 1 + JITTER)
        if jittered > spare(call):
            raise unavailable(call, failed.message)
        call.failed_rounds += 1
        woken = self.loop.create_future()
        self._pauses.add(woken)
        try:
            await asyncio.wait([woken], timeout=jittered)
        finally:
            self._pauses.discard(woken)


def failure_of(address: Address, call: Call, reply: Reply) -> Failure | None:
    """None if the reply is a node's last word on the call."""
    status, body, _ = reply
    if status == OK and isinstance(body, dict):
        is_whole = call.expects in body and body.get("allowed", True) is True
        if call.target == "/v1/reserve" and "reservation" not in body:
            # Only the repeat of a check has none.
            is_whole &= "replayed" in body
        return None if is_whole else foreign(address, status)
    if is_client_error(status) and isinstance(body, dict) and "refused_by" in body:
        return None
    if reply.code is None or status < HTTPStatus.BAD_REQUEST:
        return foreign(address, status)
    message = str(body["error"].get("message"))
    if is_client_error(status):
        return Failure(message, False) if status == HTTPStatus.REQUEST_TIMEOUT else None
    if reply.code == "state_full":
        return None
    return Failure(message, body.get("outcome") != "not_applied")


def error_of(address: Address, call: Call, reply: Reply) -> Exception:
    if "refused_by" in reply.body or reply.code == "banned":
        return refusal(*reply, may_have_spent=call.is_in_doubt)
    message = PLACE_IN_JSON.sub("", str(reply.body["error"].get("message")))
    if reply.code == "not_found" and address.path:
        message = f"`{address.url}` leads to no node: should it have the path `{address.path}`?"
    return failure(str(reply.code), message)


def replayed(verb: str, call: Call, reply: Reply, has_callers_key: bool) -> Reply:
    if not has_callers_key:
        # Nobody else knows a key that the client made, so this is the answer that was lost.
        del reply.body["replayed"]
    elif verb != "record" and reply.body["replayed"]:
        raise Replayed(
            "a request with this idempotency key was already admitted",
            result=reply.body.get("result"),
            is_open=reply.body.get("state") == "open",
            may_be_own=call.is_in_doubt,
            headers=passed_on(reply.headers),
        )
    return reply


def plain_id(request_id: str | None) -> str | None:
    """A node would replace any other, and it must be safe in a header."""
    return request_id if request_id and PLAIN_ID.fullmatch(request_id) else None


def spare(call: Call) -> float:
    """The longest that the call can wait, and still ask in time."""
    return max(call.deadline - monotonic() - ROOM_TO_ASK, 0)


def unavailable(call: Call, why: str) -> Unavailable:
    return Unavailable(f"Quorate is unavailable: {why}", may_have_spent=call.is_in_doubt)
