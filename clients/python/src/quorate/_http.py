"""One HTTP/1.1 connection, which makes one request at a time.

It reads no proxy variable, follows no redirect and logs no URL, since each would give away the
token or a key. It does nothing when it is collected, so a forked child leaves its parent's alone.
"""

import asyncio
import socket
import time
from collections.abc import Generator
from http import HTTPStatus
from typing import NamedTuple, cast

from ._settings import Address

MAX_RESPONSE_BYTES = 64 << 20
MAX_HEAD_BYTES = 256 << 10
# A connection can go dead while its node answers on others, and must not use up a whole deadline.
KEEPALIVE = {"TCP_KEEPIDLE": 2, "TCP_KEEPINTVL": 1, "TCP_KEEPCNT": 2, "TCP_USER_TIMEOUT": 4000}


class Response(NamedTuple):
    status: int
    headers: dict[str, str]
    content: bytes


class Connection(asyncio.Protocol):
    def __init__(self, address: Address) -> None:
        self.is_reusable = True
        self.idle_since = time.monotonic()
        self._address = address
        self._buffer = bytearray()
        self._has_ended = False
        self._reading: tuple[Generator[None, None, Response], asyncio.Future[Response | str]] | None
        self._reading = None

    @classmethod
    async def open(cls, address: Address) -> "Connection":
        connect = asyncio.get_running_loop().create_connection
        _, opened = await connect(lambda: cls(address), address.host, address.port, ssl=address.tls)
        return opened

    def request(
        self, method: str, target: str, body: bytes, request_id: str | None
    ) -> asyncio.Future[Response | str]:
        """Gives the response, or why there is none."""
        head = f"{method} {self._address.path}{target} HTTP/1.1\r\n{self._address.headers}"
        if body:
            head += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n"
        if request_id:
            head += f"X-Request-Id: {request_id}\r\n"
        answer = asyncio.get_running_loop().create_future()
        self._reading = (self._read_response(), answer)
        if self._has_ended:
            self._fail("the connection was closed")
        else:
            self._transport.write(head.encode() + b"\r\n" + body)
        return answer

    def close(self) -> None:
        self.is_reusable = False
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        sock = transport.get_extra_info("socket")
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in KEEPALIVE.items():
            if hasattr(socket, name):
                sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        if self._reading is None or len(self._buffer) > MAX_RESPONSE_BYTES:
            self._fail("it sent too much")
        else:
            self._advance()

    def eof_received(self) -> None:
        self.is_reusable = False

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_reusable, self._has_ended = False, True
        if exc is None:
            self._advance()
        self._fail(str(exc or "the connection was closed"))

    def _advance(self) -> None:
        if self._reading is None:
            return
        reader, answer = self._reading
        try:
            next(reader)
        except StopIteration as end:
            self._reading, self.idle_since = None, time.monotonic()
            self.is_reusable &= not self._buffer
            answer.set_result(end.value)
        except ValueError:
            self._fail("what it sent is not HTTP")

    def _fail(self, cause: str) -> None:
        if self._reading is not None:
            self._reading[1].set_result(cause)
        self._reading = None
        if not self._has_ended:
            self.close()

    def _read_response(self) -> Generator[None, None, Response]:
        """Yields while it needs more bytes."""
        status = 0
        while status < HTTPStatus.OK:
            first, *lines = (yield from self._until(b"\r\n\r\n")).decode("latin-1").split("\r\n")
            version, code, *_ = first.split(" ", 2)
            status = int(code)
        pairs = (line.partition(":") for line in lines)
        headers = {name.lower(): value.strip() for name, _, value in pairs}
        if version != "HTTP/1.1" or "close" in headers.get("connection", "").lower():
            self.is_reusable = False
        content = bytearray()
        if "chunked" in headers.get("transfer-encoding", "").lower():
            while size := int((yield from self._until(b"\r\n")).partition(b";")[0], 16):
                content += (yield from self._take(size + 2))[:-2]
                if len(content) > MAX_RESPONSE_BYTES:
                    raise ValueError
            while (yield from self._until(b"\r\n")):
                pass
        elif "content-length" in headers:
            content = yield from self._take(int(headers["content-length"]))
        elif status not in {HTTPStatus.NO_CONTENT, HTTPStatus.NOT_MODIFIED}:
            while not self._has_ended:
                yield
            content = self._buffer
        return Response(status, headers, bytes(content))

    def _until(self, end: bytes) -> Generator[None, None, bytearray]:
        while (length := self._buffer.find(end)) < 0:
            if len(self._buffer) > MAX_HEAD_BYTES:
                raise ValueError
            yield
        return (yield from self._take(length + len(end)))[:length]

    def _take(self, length: int) -> Generator[None, None, bytearray]:
        if length < 0:
            raise ValueError
        while len(self._buffer) < length:
            yield
        taken = self._buffer[:length]
        del self._buffer[:length]
        return taken
