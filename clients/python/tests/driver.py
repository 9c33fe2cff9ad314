"""The driver that clients/scenarios/README.md describes: `driver.py sync` or `driver.py async`."""

import asyncio
import dataclasses
import json
import re
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from queue import Empty, SimpleQueue

import quorate

PRINTING = threading.Lock()


class WorkFailed(Exception):
    pass


def say(line):
    with PRINTING:
        print(json.dumps(line, default=str), flush=True)


def seconds(ms):
    return None if ms is None else ms / 1000


def arguments(body):
    found = dict(body)
    for name in ("ttl", "wait"):
        if f"{name}_ms" in found:
            found[name] = seconds(found.pop(f"{name}_ms"))
    for name in {"at", "starts_at", "expires_at"} & found.keys():
        found[name] = datetime.fromisoformat(found[name])
    for stated in found.get("limits", {}).values():
        if "window_ms" in stated:
            stated["window"] = seconds(stated.pop("window_ms"))
    return found


def settings(command):
    deadline = command.get("deadline_ms", 10_000) / 1000
    return {"nodes": command["nodes"], "token": command.get("token"), "deadline": deadline}


def picked(command, *names):
    return {name: command[name] for name in names if name in command}


def shown(answer):
    match answer:
        case quorate.Recorded():
            return {"cost": answer.cost, "replayed": answer.replayed, "uncharged": answer.uncharged}
        case quorate.Admission():
            limits = [shown(limit) for limit in answer.limits]
            fields = {"operation": answer.operation, "cost": answer.cost}
            return {**fields, "limits": limits, "headers": answer.headers}
        case list():
            return {"grants": [shown(grant) for grant in answer]}
        case None:
            return {}
    return dataclasses.asdict(answer)


def failed(error):
    if isinstance(error, WorkFailed):
        return {"error": {"type": "raised", "message": str(error)}}
    if isinstance(error, KeyboardInterrupt | asyncio.CancelledError):
        return {"error": {"type": "cancelled", "message": "cancelled"}}
    kind = re.sub("(?<=.)([A-Z])", r"_\1", type(error).__name__).lower()
    fields = {"code": getattr(error, "code", None), **vars(error)}
    if isinstance(error, quorate.Refused):
        wait = error.retry_after
        fields["retry_after_ms"] = None if wait is None else round(wait * 1000)
    return {"error": {**fields, "type": kind, "message": str(error)}}


def plain_call(client, holds, command):
    """The calls that are spelt the same in both clients."""
    match command["do"]:
        case "check" | "record" as verb:
            return getattr(client, verb)(**arguments(command["request"]))
        case "extend":
            ttl = seconds(command.get("ttl_ms"))
            return holds[command["hold"]].extend(ttl, **picked(command, "units", "amounts"))
        case "usage" | "grants" as verb:
            return getattr(client, verb)(**picked(command, "name", "keys", "page_size"))
        case "grant":
            return client.grant(**arguments(command["grant"]))
        case "void_grant":
            return client.void_grant(command["grant"])
    raise ValueError(command["do"])


def work_in(hold, command):
    hold.units, hold.amounts = command.get("units"), command.get("amounts", {})
    say({"id": command.get("id"), "working": True})
    if command["then"] == "raise":
        raise WorkFailed("the work failed")
    return command["then"] == "hang"


class SyncDriver:
    def __init__(self):
        self.client, self.holds, self.interruptible = None, {}, None

    def answer(self, command):
        try:
            return {"ok": self.run(command) or {}}
        except (Exception, KeyboardInterrupt) as error:
            return failed(error)

    def run(self, command):
        match command["do"]:
            case "open":
                self.client = quorate.Client(**settings(command))
            case "reserve":
                hold = self.client.reserve(**arguments(command["request"]))
                self.holds[command.get("hold")] = hold
                return shown(hold.admission)
            case "confirm":
                with self.holds[command["hold"]] as hold:
                    hold.confirm(**picked(command, "units", "amounts", "result"))
                return {"uncharged": hold.uncharged}
            case "release":
                self.holds[command["hold"]].release(strike=command.get("strike"))
            case "work":
                with self.client.reserve(**arguments(command["request"])) as hold:
                    hangs = work_in(hold, command)
                    while hangs:
                        time.sleep(0.05)
            case "together":
                start = threading.Barrier(len(command["calls"]))

                def answer(call):
                    start.wait()
                    return self.answer(call)

                with ThreadPoolExecutor(start.parties) as pool:
                    return {"answers": list(pool.map(answer, command["calls"]))}
            case "cancel":
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            case "charges":
                filters, charges = picked(command, "account", "name", "after", "page_size"), []
                while True:
                    page = self.client.charges(**filters)
                    charges += map(shown, page.charges)
                    filters["after"] = page.next_cursor
                    if not page.has_more:
                        return {"charges": charges, "next_cursor": page.next_cursor}
            case _:
                return shown(plain_call(self.client, self.holds, command))
        return None

    def serve(self):
        def interrupt(*_):
            if self.interruptible:
                self.interruptible = False
                raise KeyboardInterrupt

        def reply(command):
            say({"id": command["id"], **self.answer(command)})

        def read():
            for command in map(json.loads, sys.stdin):
                if command.get("cancellable"):
                    for_main.put(command)
                else:
                    threading.Thread(target=reply, args=[command], daemon=True).start()
            for_main.put(None)

        for_main = SimpleQueue()
        signal.signal(signal.SIGINT, interrupt)
        threading.Thread(target=read, daemon=True).start()
        while True:
            with suppress(Empty):
                if (command := for_main.get(timeout=1)) is None:
                    break
                self.interruptible = True
                answer = self.answer(command)
                self.interruptible = False
                say({"id": command["id"], **answer})
        if self.client:
            self.client.close()


class AsyncDriver:
    def __init__(self):
        self.client, self.holds, self.tasks = None, {}, {}

    async def answer(self, command):
        try:
            return {"ok": await self.run(command) or {}}
        except (Exception, asyncio.CancelledError) as error:
            return failed(error)

    async def run(self, command):
        match command["do"]:
            case "open":
                self.client = quorate.AsyncClient(**settings(command))
            case "reserve":
                hold = await self.client.reserve(**arguments(command["request"]))
                self.holds[command.get("hold")] = hold
                return shown(hold.admission)
            case "confirm":
                async with self.holds[command["hold"]] as hold:
                    await hold.confirm(**picked(command, "units", "amounts", "result"))
                return {"uncharged": hold.uncharged}
            case "release":
                await self.holds[command["hold"]].release(strike=command.get("strike"))
            case "work":
                async with self.client.reserve(**arguments(command["request"])) as hold:
                    if work_in(hold, command):
                        await asyncio.Event().wait()
            case "together":
                return {"answers": await asyncio.gather(*map(self.answer, command["calls"]))}
            case "cancel":
                self.tasks[command["call"]].cancel()
            case "charges":
                filters, charges = picked(command, "account", "name", "after", "page_size"), []
                while True:
                    page = await self.client.charges(**filters)
                    charges += map(shown, page.charges)
                    filters["after"] = page.next_cursor
                    if not page.has_more:
                        return {"charges": charges, "next_cursor": page.next_cursor}
            case _:
                return shown(await plain_call(self.client, self.holds, command))
        return None

    async def serve(self):
        async def reply(command):
            say({"id": command["id"], **await self.answer(command)})

        while line := await asyncio.to_thread(sys.stdin.readline):
            command = json.loads(line)
            self.tasks[command["id"]] = asyncio.create_task(reply(command))
        if self.client:
            await self.client.aclose()


if __name__ == "__main__":
    if sys.argv[1] == "sync":
        SyncDriver().serve()
    else:
        asyncio.run(AsyncDriver().serve())
