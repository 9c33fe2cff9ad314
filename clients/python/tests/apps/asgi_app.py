import asyncio
import json
import os
from itertools import count

from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.responses import PlainTextResponse, RedirectResponse, StreamingResponse
from starlette.routing import Route

import quorate
from quorate.asgi import LimitMiddleware

RUNS = count(1)
GATES = {}


def gate(request):
    """Lets a test decide when a handler goes on."""
    return GATES.setdefault(request.headers["account"], asyncio.Semaphore(0))


async def step(request):
    gate(request).release()
    return PlainTextResponse("")


async def answer(request):
    if "gated" in request.query_params:
        await gate(request).acquire()
    if "raise" in request.query_params:
        raise RuntimeError("the handler failed")
    if units := request.query_params.get("units"):
        request.state.quorate.units = json.loads(units)
    text = f"run {next(RUNS)} of {len(await request.body())} bytes"
    headers = {"Set-Cookie": "a=b", "Cache-Control": request.query_params.get("cache", "private")}
    return PlainTextResponse(text, int(request.query_params.get("status", 200)), headers)


async def stream(request):
    async def lines():
        for line in range(1, 4):
            await gate(request).acquire()
            if str(line) == request.query_params.get("break_at"):
                raise RuntimeError("the stream broke")
            request.state.quorate.units = line
            yield f"{line}\n"

    return StreamingResponse(lines())


class Deaf:
    """A bare ASGI stream, which never asks whether its caller is still there."""

    async def __call__(self, scope, receive, send):
        await send({"type": "http.response.start", "status": 200})
        scope["state"]["quorate"].units = 7
        await send({"type": "http.response.body", "body": b"1\n", "more_body": True})
        await asyncio.Event().wait()


async def login(request):
    if request.query_params["password"] == "right":
        await request.state.quorate.confirm()
    if request.query_params["password"] == "unchecked":
        return PlainTextResponse("", 503)
    return RedirectResponse("/", 303)


def describe(scope):
    if scope["path"] == "/step":
        return None
    account = Headers(scope=scope).get("account")
    return {"keys": {"account": account} if account else {}}


async def user(scope):
    return Headers(scope=scope).get("user")


def limit_bodies(app):
    async def limited(scope, receive, send):
        async def receive_little():
            message = await receive()
            if message.get("body") == b"too much":
                raise HTTPException(413)
            return message

        await app(scope, receive_little, send)

    return limited


client = quorate.AsyncClient.from_env(deadline=float(os.environ.get("DEADLINE", "10")))
app = Starlette(
    routes=[
        Route("/step", step),
        Route("/stream", stream),
        Route("/deaf", Deaf()),
        Route("/login", login, methods=["POST"]),
        Route("/{path:path}", answer, methods=["GET", "POST"]),
    ],
    middleware=[
        Middleware(limit_bodies),
        Middleware(LimitMiddleware, client=client, describe=describe, user=user),
    ],
)
