"""Stands between one client and the nodes, notes what is sent, and loses what it is told to."""

import json
import math
import socket
import threading
from contextlib import closing, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler
from typing import Any, Literal
from urllib.parse import urlsplit

Reply = tuple[int, list[tuple[str, str]], bytes]


@dataclass
class Fault:
    fault: Literal[
        "lose_request",
        "lose_answer",
        "hold_answer",
        "hold_and_lose_request",
        "delay_request",
        "answer",
    ]
    # The last word of a call's path, alone or in a batch; or `batch`.
    of: str
    times: int | Literal["all"] = 1
    # How many such requests pass first.
    after: int = 0
    status: int = 0
    body: str = ""
    location: str | None = None
    met: int = 0
    struck: int = 0

    def meets(self) -> bool:
        self.met += 1
        return 0 < self.met - self.after <= (math.inf if self.times == "all" else self.times)

    @property
    def has_struck(self) -> bool:
        return self.struck >= (1 if self.times == "all" else self.times)


@dataclass
class Request:
    node: str
    method: str
    path: str
    headers: dict[str, str]
    body: bytes

    def calls(self) -> list[tuple[str, Any]]:
        """The last word of its path and its body, and the same for each call of a batch."""
        body = json.loads(self.body or "{}")
        calls = [{"path": self.path, "body": body}, *body.get("calls", [])]
        return [(urlsplit(it["path"]).path.rsplit("/")[-1], it.get("body")) for it in calls]

    def forward(self) -> Reply:
        with closing(HTTPConnection(self.node, timeout=60)) as connection:
            connection.request(self.method, self.path, self.body, self.headers)
            answer = connection.getresponse()
            framing = ("content-length", "transfer-encoding", "connection")
            headers = [it for it in answer.getheaders() if it[0].lower() not in framing]
            return answer.status, headers, answer.read()


class Relay:
    """Has an address for each node, and one list of faults for them all."""

    def __init__(self, nodes: list[str]) -> None:
        self.faults: list[Fault] = []
        self.calls: list[tuple[str, Any]] = []
        self.nodes_asked: set[str] = set()
        self._delayed: list[Request] = []
        self._lock = threading.Lock()
        self._gate = threading.Event()
        self._listeners = [socket.create_server(("127.0.0.1", 0), backlog=512) for _ in nodes]
        self.addresses = [f"127.0.0.1:{it.getsockname()[1]}" for it in self._listeners]
        for pair in zip(self._listeners, nodes, strict=True):
            threading.Thread(target=self._accept, args=pair, daemon=True).start()

    def let_go(self) -> None:
        """Ends every hold, and gives the nodes the requests that were delayed."""
        self._gate.set()
        while self._delayed:
            self._delayed.pop().forward()

    def close(self) -> None:
        self._gate.set()
        for listener in self._listeners:
            listener.shutdown(socket.SHUT_RDWR)
            listener.close()

    def _accept(self, listener: socket.socket, node: str) -> None:
        with suppress(OSError):
            while True:
                connection, _ = listener.accept()
                threading.Thread(target=self._serve, args=(connection, node), daemon=True).start()

    def _serve(self, connection: socket.socket, node: str) -> None:
        with connection, suppress(OSError, HTTPException):
            Connection(connection, self, node)

    def answer(self, request: Request) -> Reply | None:
        """`None` breaks the connection off."""
        calls = request.calls()
        with self._lock:
            self.calls += calls
            self.nodes_asked.add(request.node)
            suited = (it for it in self.faults if it.of in dict(calls))
            fault = next((it for it in suited if it.meets()), None)
        if fault is None:
            return request.forward()
        reply = request.forward() if fault.fault in ("lose_answer", "hold_answer") else None
        with self._lock:
            fault.struck += 1
        match fault.fault:
            case "lose_answer" | "lose_request":
                return None
            case "hold_answer" | "hold_and_lose_request":
                self._gate.wait()
            case "delay_request":
                self._delayed.append(request)
            case "answer":
                headers = [("Location", fault.location)] if fault.location else []
                return fault.status, headers, fault.body.encode()
        return reply


class Connection(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __init__(self, connection: socket.socket, relay: Relay, node: str) -> None:
        self.relay, self.node = relay, node
        super().__init__(connection, ("", 0), None)  # type: ignore[arg-type]

    def relay_one(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.node, self.command, self.path, dict(self.headers), body)
        if (reply := self.relay.answer(request)) is None:
            self.close_connection = True
            return
        status, headers, content = reply
        self.send_response_only(status)
        for name, value in [*headers, ("Content-Length", str(len(content)))]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_DELETE = relay_one  # noqa: N815
