"""Charges for work that succeeds, and for no other. Start `quorate dev`, and run this."""

import json
import os
from collections.abc import Callable
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

NODE = os.environ.get("QUORATE_URL", "127.0.0.1:7400").rstrip("/")
URL = NODE if "://" in NODE else f"http://{NODE}"
TOKEN = os.environ.get("QUORATE_TOKEN", "")


class QuorateError(Exception):
    """A refusal or a failure."""


def post(path: str, body: dict[str, object]) -> dict[str, Any]:
    headers = {"Content-Type": "application/json", "Quorate-Token": TOKEN}
    try:
        with urlopen(Request(URL + path, json.dumps(body).encode(), headers), timeout=5) as reply:
            answer: dict[str, Any] = json.load(reply)
            return answer
    except HTTPError as refusal:
        raise QuorateError(refusal.code, json.load(refusal)["error"]) from None


def metered(account: str, work: Callable[[], int]) -> int:
    """Holds an export's cost while `work` runs, and charges the units that it returns."""
    admission = post("/v1/reserve", {"operation": "export", "keys": {"account": account}})
    reservation = f"/v1/reservations/{admission['reservation']['id']}"
    try:
        units = work()
    except BaseException:
        post(f"{reservation}/release", {})
        raise
    post(f"{reservation}/confirm", {"units": units})
    return units


def broken_export() -> int:
    raise OSError("the disk is full")


if __name__ == "__main__":
    print(f"confirmed {metered('acme', lambda: 200)} units")
    try:
        metered("acme", broken_export)
    except OSError as error:
        print(f"released: {error}")
