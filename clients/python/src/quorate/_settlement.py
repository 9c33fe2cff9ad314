"""Work that must reach the cluster though its caller has gone, or its event loop is ending."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


class Settlement(asyncio.Task[T]):
    """A task that gets `grace` seconds to finish after it is cancelled, and calls `hurry`.

    As `asyncio.run` ends it cancels every task and waits for them, which would lose the charges of
    a program that is interrupted, or that never closes its client.
    """

    def __init__(
        self, work: Coroutine[Any, Any, T], grace: float, hurry: Callable[[], None]
    ) -> None:
        super().__init__(work)
        self.grace = grace
        self._hurry = hurry

    def cancel(self, msg: object = None) -> bool:
        if self.done():
            return False
        self._hurry()
        self.stop_after(self.grace)
        return True

    def stop_after(self, seconds: float) -> None:
        timer = self.get_loop().call_later(seconds, self.stop)
        self.add_done_callback(lambda _: timer.cancel())

    def stop(self) -> None:
        super().cancel()
