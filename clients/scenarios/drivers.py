"""The program that stands for each client, and the harness's end of its pipes."""

import json
import os
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import Future
from itertools import count
from pathlib import Path
from typing import Any

Json = dict[str, Any]

ROOT = Path(__file__).resolve().parents[2]
# Longer than any deadline that a scenario waits out.
PATIENCE = 60
PYTHON = [sys.executable, "clients/python/tests/driver.py"]
# Paths are from the repository's root. .ci/clients builds what needs building.
COMMANDS = {
    "rust": [os.environ.get("RUST_DRIVER", "target/debug/examples/driver")],
    "python-sync": [*PYTHON, "sync"],
    "python-async": [*PYTHON, "async"],
    "typescript": ["node", "clients/typescript/test/driver.mjs"],
    "go": [os.environ.get("GO_DRIVER", "target/languages/go-driver")],
}


def plain_environment() -> dict[str, str]:
    """This process's variables, less any that would steer a client."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.lower().endswith("_proxy") and not name.startswith("QUORATE_")
    }


class Driver:
    def __init__(self, client: str, environment: dict[str, str]) -> None:
        source = {"PYTHONPATH": str(ROOT / "clients/python/src")}
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            COMMANDS[client],
            cwd=ROOT,
            env=plain_environment() | source | environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._stderr,
        )
        self._ids = count(1)
        self._lock = threading.Lock()
        self._waiting: dict[int, Future[Json]] = {}
        self._has_ended = False
        self.is_working = threading.Event()
        threading.Thread(target=self._read, daemon=True).start()

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def send(self, command: Json) -> tuple[int, Future[Json]]:
        """Gives the command's id, and its answer."""
        assert self._process.stdin
        answer: Future[Json] = Future()
        with self._lock:
            assert not self._has_ended, f"the driver has ended:\n{self.stderr()}"
            number = next(self._ids)
            self._waiting[number] = answer
        line = json.dumps({"id": number, **command}).encode() + b"\n"
        self._process.stdin.write(line)
        self._process.stdin.flush()
        return number, answer

    def _read(self) -> None:
        assert self._process.stdout
        try:
            for line in self._process.stdout:
                message = json.loads(line)
                if message.get("working"):
                    self.is_working.set()
                else:
                    self._waiting.pop(message.pop("id")).set_result(message)
        finally:
            with self._lock:
                self._has_ended = True
            for answer in self._waiting.values():
                answer.set_exception(AssertionError(f"the driver has ended:\n{self.stderr()}"))

    def stderr(self) -> str:
        return os.pread(self._stderr.fileno(), 1 << 20, 0).decode(errors="replace")

    def end(self) -> None:
        """Lets it close its client, as a program does at its end."""
        assert self._process.stdin
        self._process.stdin.close()
        try:
            assert self._process.wait(PATIENCE) == 0, self.stderr()
        finally:
            self.kill()

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
