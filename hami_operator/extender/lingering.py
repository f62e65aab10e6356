"""Keeping kube-scheduler's connections open while it binds many pods.

Its client keeps two idle connections and closes any more. Bindings land in bunches, so prompt
replies would make it dial again for every other pod. Instead a reply waits for the next call, and
then hands its connection to the one after. The pod is bound by then, so only its Event is later.
"""

import asyncio
from collections.abc import Awaitable

IDLE_CONNECTIONS = 2
"""Go's default for each host, which kube-scheduler has no setting for."""


class Lingerer:
    def __init__(self, seconds: float = 0.1) -> None:
        self._seconds, self._calls = seconds, 0
        self._replies: dict[asyncio.Future[None], None] = {}

    async def serve(self, call: Awaitable[None]) -> None:
        """A failure is told at once, since kube-scheduler keeps the pod's room until it hears."""
        if oldest := next(iter(self._replies), None):
            del self._replies[oldest]
            oldest.set_result(None)
        self._calls += 1
        reply = asyncio.get_running_loop().create_future()
        try:
            await call
            if self._calls > IDLE_CONNECTIONS:
                self._replies[reply] = None
                await asyncio.wait([reply], timeout=self._seconds)
        finally:
            self._calls -= 1
            self._replies.pop(reply, None)
