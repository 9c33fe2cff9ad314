import os

from slowapi import Limiter, _rate_limit_exceeded_handler
from slowapi.errors import RateLimitExceeded
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route

import quorate.limits  # noqa: F401

limiter = Limiter(
    lambda request: request.query_params["user"],
    storage_uri=os.environ["STORE"],
    strategy=os.environ["STRATEGY"],
    headers_enabled=True,
)
# The store has connections and a thread before gunicorn forks.
assert limiter.limiter.storage.check()


async def free(request):
    return PlainTextResponse("ok", headers={"Worker": str(os.getpid())})


@limiter.limit("100 per hour")
async def index(request):
    return await free(request)


app = Starlette(
    routes=[Route("/", index), Route("/free", free)],
    exception_handlers={RateLimitExceeded: _rate_limit_exceeded_handler},
)
app.state.limiter = limiter
