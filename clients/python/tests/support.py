"""Real servers in processes of their own, and calls to them."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

from nodes import free_ports, wait_for

CHECK, ADMIN = "check/t@ken", "admin-token"
TESTS = Path(__file__).resolve().parent
POLICIES = TESTS.parents[2] / "cluster/policies"


def environment(cluster, **more):
    own = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    path = os.pathsep.join([str(TESTS.parent / "src"), str(TESTS / "apps")])
    nodes = {"QUORATE_URL": ",".join(cluster.addresses), "QUORATE_TOKEN": CHECK}
    return own | nodes | {"PYTHONPATH": path} | more


@contextmanager
def serving(command, env):
    """Runs `python COMMAND` with a free port in the place of `{port}`, and gives its address."""
    [port] = free_ports(1)
    arguments = [sys.executable, *(str(it).format(port=port) for it in command)]
    process = subprocess.Popen(arguments, env=env, start_new_session=True)

    def is_listening():
        assert process.poll() is None, "the server has stopped"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_for("the server", is_listening, seconds=180)
        yield f"127.0.0.1:{port}"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def opened(address, method, path, body=None, headers=None):
    """Gives the response with its body unread, and hangs up at the end of the block."""
    with closing(HTTPConnection(address, timeout=60)) as connection:
        content = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method, path, content, headers or {})
        with connection.getresponse() as response:
            yield response


def call(address, method, path, body=None, headers=None):
    with opened(address, method, path, body, headers) as response:
        response.text = response.read().decode()
        return response


def charged(cluster, name="units", **keys):
    """What a quota has confirmed and holds."""
    usage = cluster.get(f"/v1/usage/{name}", **keys)
    return usage["confirmed"], usage["reserved"]


def settled(cluster, name="units", **keys):
    """What a quota has confirmed, once it holds nothing."""
    wait_for("the holds to end", lambda: charged(cluster, name, **keys)[1] == 0)
    return charged(cluster, name, **keys)[0]
