"""Real nodes on loopback, from the binary that QUORATE_BINARY names."""

import json
import os
import random
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import urlencode

T = TypeVar("T")

# Below the ports that the kernel gives to connections, so a node that restarts finds its own free.
# And above 10080, the last that `fetch` refuses.
PORTS = range(10_100, 20_000)


def wait_for(what: str, look: Callable[[], T | None], seconds: float = 30) -> T:
    """Gives the first true value that `look` returns."""
    end = time.monotonic() + seconds
    while not (found := look()):
        if time.monotonic() > end:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.02)
    return found


def free_ports(count: int) -> list[int]:
    found: list[int] = []
    for port in random.SystemRandom().sample(PORTS, len(PORTS)):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        found.append(port)
        if len(found) == count:
            return found
    raise OSError("too few ports are free")


class Node:
    def __init__(
        self, name: str, port: int, command: list[str], log: Path, token: str | None
    ) -> None:
        self.name = name
        self.address = f"127.0.0.1:{port}"
        self.url = f"http://{self.address}"
        self.log = log
        self.is_paused = False
        self._command = command
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def is_up(self) -> bool:
        return self._process is not None and not self.is_paused

    def start(self) -> None:
        """Starts it if it is not running, and does not wait."""
        if self._process is None:
            # A node would read the clients' variables, such as QUORATE_TOKEN, as its flags.
            env = {k: v for k, v in os.environ.items() if not k.startswith("QUORATE_")}
            with self.log.open("ab") as log:
                self._process = subprocess.Popen(self._command, stdout=log, stderr=log, env=env)

    def kill(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait()
        self._process, self.is_paused = None, False

    def pause(self) -> None:
        assert self._process is not None
        self._process.send_signal(signal.SIGSTOP)
        self.is_paused = True

    def resume(self) -> None:
        if self._process is not None:
            self._process.send_signal(signal.SIGCONT)
        self.is_paused = False

    def call(self, method: str, path: str, body: object = None) -> tuple[int, Any]:
        """Gives the status and the JSON, as an admin. A `body` that is not text is sent as JSON."""
        text = body if body is None or isinstance(body, str) else json.dumps(body)
        with closing(HTTPConnection(self.address, timeout=20)) as connection:
            connection.request(method, path, text and text.encode(), self._headers)
            answer = connection.getresponse()
            content = answer.read().decode()
        is_json = answer.headers.get_content_type() == "application/json"
        return answer.status, json.loads(content) if is_json else content

    def view(self) -> dict[str, Any] | None:
        """Its status, if it can decide."""
        if self._process is not None and self._process.poll() is not None:
            raise RuntimeError(f"{self.name} has stopped:\n{self.log.read_text()}")
        try:
            is_ready = self.call("GET", "/readyz")[0] == HTTPStatus.OK
            return dict(self.call("GET", "/v1/status")[1]) if is_ready else None
        except (OSError, HTTPException):
            return None


class Cluster:
    """Its nodes run, and can decide, inside a `with` block. `flags` go to each `quorate serve`."""

    def __init__(
        self,
        policy: str,
        size: int = 3,
        *,
        check_token: str | None = None,
        admin_token: str | None = None,
        flags: tuple[str, ...] = (),
    ) -> None:
        binary = os.environ["QUORATE_BINARY"]
        self._directory = tempfile.TemporaryDirectory(prefix="quorate-")
        home = Path(self._directory.name)
        (home / "policy.toml").write_text(policy)
        ports = free_ports(2 * size)
        peers = {f"n{n + 1}": f"127.0.0.1:{port}" for n, port in enumerate(ports[size:])}
        shared = [f"--policy={home / 'policy.toml'}", *flags]
        shared += ["--peers=" + ",".join(map("=".join, peers.items()))]
        shared += [f"--check-token={check_token}"] if check_token else []
        shared += [f"--admin-token={admin_token}"] if admin_token else []
        self.nodes: list[Node] = []
        for (name, peer), port in zip(peers.items(), ports[:size], strict=True):
            command = [binary, "serve", f"--node={name}", f"--data-dir={home / name}", *shared]
            command += [f"--listen=127.0.0.1:{port}", f"--peer-listen={peer}"]
            log = home / f"{name}.log"
            self.nodes.append(Node(name, port, command, log, admin_token or check_token))
        self.addresses = [node.address for node in self.nodes]

    def __enter__(self) -> Self:
        try:
            self.heal()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for node in self.nodes:
            node.kill()
        self._directory.cleanup()

    def heal(self) -> None:
        """Starts or resumes every node, and waits until all can decide."""
        for node in self.nodes:
            node.resume()
            node.start()
        self.leader()

    def leader(self) -> Node:
        """Waits until the nodes that are up can decide, and agree that one of them leads."""

        def agreed() -> Node | None:
            up = [node for node in self.nodes if node.is_up]
            named = {view and view["leader"] for view in map(Node.view, up)}
            return next((node for node in up if named == {node.name}), None)

        return wait_for("a leader", agreed)

    def call(self, method: str, path: str, body: object = None) -> Any:
        """Gives the answer of a call that must succeed. It asks again if that is safe."""

        def ask() -> tuple[int, Any] | None:
            node = next(node for node in self.nodes if node.is_up)
            status, answer = node.call(method, path, body)
            is_unavailable = status == HTTPStatus.SERVICE_UNAVAILABLE
            may_repeat = is_unavailable and (method == "GET" or answer["outcome"] == "not_applied")
            return None if may_repeat else (status, answer)

        status, answer = wait_for(f"an answer to {method} {path}", ask)
        assert status == HTTPStatus.OK, (method, path, status, answer)
        return answer

    def get(self, path: str, /, **query: object) -> Any:
        return self.call("GET", f"{path}?{urlencode(query)}")
