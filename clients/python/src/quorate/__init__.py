"""The client of Quorate, a rate limit and quota cluster.

    client = quorate.Client(["10.0.0.1:7400", "10.0.0.2:7400", "10.0.0.3:7400"])
    with client.reserve("export", {"account": "acme"}) as hold:
        hold.units = export()

A call that returns means that the work may be done. Anything else is a `QuorateError`.
`quorate.asgi`, `quorate.limits` and `quorate.litellm` fit the client to other libraries.
"""

# There is one implementation, on asyncio. A call goes from `_async` to `_engine`, which retries
# it over the nodes, to `_node`, which batches it, and to `_http`. `_sync` runs that on a thread.

from ._answers import (
    Admission,
    Balance,
    Charge,
    ChargePage,
    Grant,
    Limit,
    Period,
    Recorded,
    Usage,
)
from ._async import AsyncClient, AsyncHold
from ._errors import (
    Banned,
    CapReached,
    Conflict,
    DoesNotFit,
    Ended,
    Invalid,
    LockedOut,
    NoSlot,
    QuorateError,
    QuotaSpent,
    RateLimited,
    Refused,
    Replayed,
    StateFull,
    TooLarge,
    Unauthorized,
    Unavailable,
)
from ._request import Keys, Request, StatedLimit
from ._sync import Client, Hold

__all__ = [
    "Admission",
    "AsyncClient",
    "AsyncHold",
    "Balance",
    "Banned",
    "CapReached",
    "Charge",
    "ChargePage",
    "Client",
    "Conflict",
    "DoesNotFit",
    "Ended",
    "Grant",
    "Hold",
    "Invalid",
    "Keys",
    "Limit",
    "LockedOut",
    "NoSlot",
    "Period",
    "QuorateError",
    "QuotaSpent",
    "RateLimited",
    "Recorded",
    "Refused",
    "Replayed",
    "Request",
    "StateFull",
    "StatedLimit",
    "TooLarge",
    "Unauthorized",
    "Unavailable",
    "Usage",
]
