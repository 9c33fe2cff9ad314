"""One attempt at one node. Calls that are made at the same time share a request.

A call to a node that has no other under way is sent at once. Any further one joins a batch, which
leaves in the next turn of the event loop. Nothing waits for a timer, or for an earlier answer.
"""

import asyncio
import json
import os
from collections import deque
from dataclasses import dataclass
from http import HTTPStatus
from time import monotonic
from typing import Any, NamedTuple

from ._http import Connection, Response
from ._settings import Address

CONNECT_TIMEOUT = 2.0
# A running node answers within 2 s. The rest is room for the network.
SILENCE = 3.0
# A request that has no answer after this long is in a queue, or its node hangs.
PROBE_AFTER = 2.5
PROBE_TIMEOUT = 1.0
# Well before a node or a load balancer closes one, which would leave a request in doubt.
MAX_IDLE = 30.0
MAX_IDLE_CONNECTIONS = 32
# A node takes 1,000. With fewer, it decides one batch while this process reads the last.
MAX_BATCH_CALLS = 128
MAX_BATCH_BYTES = 1 << 20
MAX_BODY_BYTES = 64 << 10
# More than a call's path and id, and the JSON around them.
CALL_BYTES = 512
# A call may overrun its deadline by this much, which spares most calls of a batch a timer each.
SLACK = 0.02


@dataclass(slots=True, repr=False)
class Call:
    """A call, and what has become of it so far."""

    method: str
    target: str
    body: bytes
    expects: str
    """A field that a node's answer has, and a stranger's does not."""
    deadline: float
    is_batchable: bool = False
    is_repeatable: bool = True
    """It may be sent again when it may already have been applied."""
    wait: float = 0.0
    """How long a node may queue it."""
    request_id: str | None = None
    is_in_doubt: bool = False
    """An attempt that failed may have been applied all the same."""
    failed_rounds: int = 0


class Reply(NamedTuple):
    status: int
    body: Any
    headers: dict[str, str]

    @property
    def code(self) -> str | None:
        """That of a node's error."""
        error = self.body.get("error") if isinstance(self.body, dict) else None
        code = error.get("code") if isinstance(error, dict) else None
        return code if isinstance(code, str) else None


class Failure(NamedTuple):
    """An attempt has no answer, where another might."""

    message: str
    may_have_applied: bool
    was_reached: bool = True


# None says to send the call alone: it has not been decided.
Member = tuple[Call, asyncio.Future[Reply | Failure | None]]


class Node:
    def __init__(self, address: Address) -> None:
        self.address = address
        self._keeps_connections = True
        self._loop = asyncio.get_running_loop()
        self._idle: deque[Connection] = deque()
        self.answered_at = -PROBE_AFTER
        self._probe: asyncio.Task[Reply | Failure] | None = None
        self._under_way = 0
        self._batch: list[Member] = []
        self._batch_bytes = 0
        self._sending: dict[asyncio.Task[None], list[Member]] = {}
        self._timed_out = Failure(f"{address.url} did not answer (timed out)", True)
        self._cut_off = Failure(f"the request to {address.url} was cut off", True)

    async def ask(self, call: Call) -> Reply | Failure:
        if not call.is_batchable or len(call.body) > MAX_BODY_BYTES:
            return await self._exchange(call)
        self._under_way += 1
        try:
            batched = await self._join(call) if self._under_way > 1 else None
            return batched or await self._exchange(call)
        finally:
            self._under_way -= 1

    def close(self) -> None:
        self._keeps_connections = False
        while self._idle:
            self._idle.pop().close()

    def _join(self, call: Call) -> asyncio.Future[Reply | Failure | None]:
        size = len(call.body) + CALL_BYTES
        is_full = len(self._batch) == MAX_BATCH_CALLS or self._batch_bytes + size > MAX_BATCH_BYTES
        if is_full or not self._batch:
            self._batch, self._batch_bytes = [], 0
            task = self._loop.create_task(self._send(self._batch))
            self._sending[task] = self._batch
            task.add_done_callback(self._sent)
        answer = self._loop.create_future()
        self._batch.append((call, answer))
        self._batch_bytes += size
        return answer

    async def _send(self, batch: list[Member]) -> None:
        if self._batch is batch:
            self._batch = []
        members = [member for member in batch if not member[1].done()]
        timers = []
        try:
            answers: list[Reply | Failure | None] = [None] * len(members)
            if len(members) > 1:
                whole, now = batch_of([call for call, _ in members]), monotonic()
                timers = [
                    self._loop.call_later(call.deadline - now, settle, answer, self._timed_out)
                    for call, answer in members
                    if call.deadline < whole.deadline - SLACK
                ]
                answers = self._split(await self._exchange(whole), len(members))
            for (_, answer), value in zip(members, answers, strict=True):
                settle(answer, value)
        finally:
            for timer in timers:
                timer.cancel()

    def _sent(self, task: asyncio.Task[None]) -> None:
        """A program that cancels all its tasks may have cancelled this one before it began."""
        batch = self._sending.pop(task)
        if self._batch is batch:
            self._batch = []
        if task.cancelled() or task.exception():
            for _, answer in batch:
                settle(answer, self._cut_off)

    def _split(self, whole: Reply | Failure, count: int) -> list[Reply | Failure | None]:
        if isinstance(whole, Failure):
            return [whole] * count
        # It was turned away whole. Alone, a call is shed only if its own account sends too much.
        if is_client_error(whole.status) or whole.code == "overloaded":
            return [None] * count
        try:
            replies = [
                Reply(int(it["status"]), it["body"], it.get("headers") or {})
                for it in whole.body["answers"]
            ]
        except (TypeError, KeyError, ValueError):
            replies = []
        if len(replies) != count:
            return [whole if whole.code else foreign(self.address, whole.status)] * count
        waits = HTTPStatus.BAD_REQUEST.value
        return [None if it.status == waits and it.code == "would_wait" else it for it in replies]

    async def _exchange(self, call: Call) -> Reply | Failure:
        end = min(call.deadline, monotonic() + SILENCE + call.wait)
        try:
            connection = self._reuse() or await self._connect(end)
        except OSError as error:
            cause = str(error) or "timed out"
            return Failure(f"cannot connect to {self.address.url} ({cause})", False, False)
        answer = connection.request(call.method, call.target, call.body, call.request_id)
        try:
            await self._hear_out(answer, end, may_queue=call.wait > 0)
        finally:
            has_room = self._keeps_connections and len(self._idle) < MAX_IDLE_CONNECTIONS
            if answer.done() and connection.is_reusable and has_room:
                self._idle.append(connection)
            else:
                connection.close()
        if not answer.done():
            return self._timed_out
        response = answer.result()
        if isinstance(response, str):
            return Failure(f"{self.address.url} did not answer ({response})", True)
        self.answered_at = monotonic()
        try:
            body = json.loads(response.content)
        except (ValueError, RecursionError):
            body = None
        return Reply(response.status, body, response.headers)

    def _reuse(self) -> Connection | None:
        while self._idle:
            connection = self._idle.pop()
            if connection.is_reusable and monotonic() - connection.idle_since < MAX_IDLE:
                return connection
            connection.close()
        return None

    async def _connect(self, end: float) -> Connection:
        async with asyncio.timeout(min(CONNECT_TIMEOUT, end - monotonic())):
            return await Connection.open(self.address)

    async def _hear_out(
        self, answer: asyncio.Future[Response | str], end: float, *, may_queue: bool
    ) -> None:
        """Waits until `end`. A call that may be in a queue waits only while the node is alive."""
        while not answer.done() and (left := end - monotonic()) > 0:
            await asyncio.wait([answer], timeout=min(left, PROBE_AFTER) if may_queue else left)
            if answer.done() or monotonic() >= end or self._has_answered():
                continue
            if self._probe is None or self._probe.done():
                probe = Call("GET", "/healthz", b"", "", monotonic() + PROBE_TIMEOUT)
                self._probe = self._loop.create_task(self._exchange(probe))
            either: list[asyncio.Future[Any]] = [answer, self._probe]
            await asyncio.wait(either, timeout=end - monotonic(), return_when="FIRST_COMPLETED")
            if not self._has_answered():
                return

    def _has_answered(self) -> bool:
        return monotonic() - self.answered_at < PROBE_AFTER


def batch_of(calls: list[Call]) -> Call:
    # A path and an id have only characters that JSON takes as they are.
    ids = os.urandom(12 * len(calls)).hex(" ", 12).split()
    listed = b",".join(
        b'{"path":"%b","request_id":"%b","body":%b}'
        % (call.target.encode(), (call.request_id or f"req_{new_id}").encode(), call.body)
        for call, new_id in zip(calls, ids, strict=True)
    )
    body = b'{"headers":true,"return_waits":true,"calls":[%b]}' % listed
    deadline, wait = max(call.deadline for call in calls), max(call.wait for call in calls)
    return Call("POST", "/v1/batch", body, "answers", deadline, wait=wait)


def settle(answer: asyncio.Future[Reply | Failure | None], value: Reply | Failure | None) -> None:
    if not answer.done():
        answer.set_result(value)


def foreign(address: Address, status: int) -> Failure:
    return Failure(f"{address.url} answered {status}, but not as a Quorate node does", True)


def is_client_error(status: int) -> bool:
    return HTTPStatus.BAD_REQUEST <= status < HTTPStatus.INTERNAL_SERVER_ERROR
