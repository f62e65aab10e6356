"""How far one watch can be trusted."""

import asyncio
import time

WATCH_SECONDS = 10
"""The server ends each watch call after this long, which shows that a quiet watch is alive."""
SILENCE_SECONDS = WATCH_SECONDS + 5


class Freshness:
    def __init__(self) -> None:
        self.heard = time.monotonic()
        self.loaded = False
        self.broken = True
        """Events may have been missed since it was last connected."""
        self.relist_wanted = asyncio.Event()
        self._asked = 0
        self._answered = 0
        self._listed = asyncio.Condition()

    @property
    def silence(self) -> float:
        return time.monotonic() - self.heard

    @property
    def fresh(self) -> bool:
        return self.loaded and not self.broken and self.silence < SILENCE_SECONDS

    def hear(self) -> None:
        self.heard = time.monotonic()

    async def relist(self) -> None:
        """Return when the books hold a consistent list that was begun after this call."""
        ticket = self._asked = self._asked + 1
        self.relist_wanted.set()
        async with self._listed:
            await self._listed.wait_for(lambda: self._answered >= ticket)

    def begin_list(self) -> int:
        self.relist_wanted.clear()
        return self._asked

    async def end_list(self, ticket: int) -> None:
        """For the handler to call, once the list is in the books."""
        self.loaded, self.broken, self._answered = True, False, ticket
        async with self._listed:
            self._listed.notify_all()
