"""Charges for work that succeeds, and for no other. Start `quorate dev`, and run this."""

import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

NODE = os.environ.get("QUORATE_URL", "127.0.0.1:7400").rstrip("/")
URL = NODE if "://" in NODE else f"http://{NODE}"
TOKEN = os.environ.get("QUORATE_TOKEN", "")
# A proxy in the environment would see the token.
OPENER = build_opener(ProxyHandler({}))
# The cluster takes a confirm for this long after the reservation has expired.
LATE_CONFIRM_S = 3600


class QuorateError(Exception):
    """A refusal or a failure."""


class UnavailableError(QuorateError):
    """The cluster did not decide, or its answer was lost."""


def post(path: str, body: dict[str, object]) -> dict[str, Any]:
    headers = {"Content-Type": "application/json", "Quorate-Token": TOKEN}
    request = Request(URL + path, json.dumps(body).encode(), headers)
    try:
        with OPENER.open(request, timeout=5) as reply:
            answer: dict[str, Any] = json.load(reply)
            return answer
    except HTTPError as refusal:
        if refusal.code >= HTTPStatus.INTERNAL_SERVER_ERROR:
            raise UnavailableError(refusal.code) from None
        raise QuorateError(refusal.code, json.load(refusal)["error"]) from None
    except (OSError, HTTPException) as error:
        raise UnavailableError(error) from error


def confirm(reservation: str, units: int) -> None:
    """The work is done, so this outlasts an outage. The same confirm twice counts once."""
    deadline = time.monotonic() + LATE_CONFIRM_S
    while True:
        try:
            post(f"{reservation}/confirm", {"units": units})
        except UnavailableError:
            if time.monotonic() > deadline:
                raise
            time.sleep(1)
        else:
            return


def metered(account: str, work: Callable[[], int]) -> int:
    """Holds an export's cost while `work` runs, and charges the units that it returns."""
    admission = post("/v1/reserve", {"operation": "export", "keys": {"account": account}})
    reservation = f"/v1/reservations/{admission['reservation']['id']}"
    try:
        units = work()
    except BaseException:
        # If this fails too, the reservation expires.
        with suppress(QuorateError):
            post(f"{reservation}/release", {})
        raise
    confirm(reservation, units)
    return units


def broken_export() -> int:
    raise OSError("the disk is full")


if __name__ == "__main__":
    print(f"confirmed {metered('acme', lambda: 200)} units")
    try:
        metered("acme", broken_export)
    except OSError as error:
        print(f"released: {error}")
