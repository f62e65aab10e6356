"""The one list-and-watch loop, which the operator, the agent and the sandbox all run."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing

from hami_operator.cluster.api import GRACE, Api, ClusterError, NotFound, Throttled
from hami_operator.formats import Json

log = logging.getLogger(__name__)

Load = Callable[[AsyncIterator[Json], int], Awaitable[None]]
"""Takes a list's objects and its version. What the list lacks is gone, and no event will say so."""
Take = Callable[[Json], Awaitable[object]]
"""Takes one event. The next comes only when it has returned, so order holds across objects."""

_SLICE_SECONDS = 0.005
_UNDEFINED: Json = {"metadata": {"resourceVersion": "0"}, "items": []}


class Pace:
    """Lets other tasks run during work that has no need to wait for anything."""

    def __init__(self) -> None:
        self._due = time.monotonic() + _SLICE_SECONDS

    async def step(self) -> None:
        if time.monotonic() > self._due:
            await asyncio.sleep(0)
            self._due = time.monotonic() + _SLICE_SECONDS


class Watch:
    def __init__(self, path: str, seconds: int, custom: bool = False, /, **selectors: str) -> None:
        """The server ends each call after `seconds`, which shows that a quiet watch is alive.

        A `custom` resource has no objects while it has no definition, and is polled for meanwhile.
        """
        self._path, self._seconds, self._selectors = path, seconds, selectors
        self._custom, self._undefined = custom, False
        self.loaded = False
        self._version = ""
        self._broken = True
        """Events may have been lost since the last whole list."""
        self._heard = time.monotonic()
        self._asked = self._answered = 0
        self._list_wanted, self._listed = asyncio.Event(), asyncio.Condition()

    @property
    def silence(self) -> float:
        return time.monotonic() - self._heard

    @property
    def fresh(self) -> bool:
        return not self._broken and self.silence < self._seconds + GRACE

    async def relist(self) -> None:
        """Return when a list that was begun after this call has been loaded."""
        ticket = self._asked = self._asked + 1
        self._list_wanted.set()
        async with self._listed:
            await self._listed.wait_for(lambda: self._answered >= ticket)

    async def run(self, api: Api, load: Load, take: Take) -> None:
        """Resumes after a cut or throttling, unless that has gone on too long.

        Any other failure leads to a list: the server may come back with another history, and a
        resumed watch would not say when it had caught up.
        """
        pause = 0.0
        while True:
            wait = 0.0
            try:
                if self._asked > self._answered or self._undefined or not self.fresh:
                    await self._list(api, load)
                if not self._undefined and await self._follow_until_list_wanted(api, take):
                    pause = 0
                    continue
            except ClusterError as error:
                if not self._broken or not self.loaded:
                    log.warning("Cannot watch %s: %s", self._path, error)
                if isinstance(error, Throttled):
                    wait = error.wait
                else:
                    self._broken = True
            pause = min(2 * pause or 0.1, self._seconds / 5)
            await asyncio.sleep(max(pause, wait))

    async def _list(self, api: Api, load: Load) -> None:
        self._list_wanted.clear()
        ticket = self._asked
        pages = api.pages(self._path, **self._selectors)
        try:
            first = await anext(pages)
        except NotFound:
            if not self._custom:
                raise
            if not self._undefined:
                log.warning("%s has no definition, and counts as empty until it has", self._path)
            first = _UNDEFINED
        self._undefined = first is _UNDEFINED
        self._version = first["metadata"]["resourceVersion"]
        async with aclosing(self._objects(first, pages)) as objects:
            del first
            await load(objects, int(self._version))
        self.loaded, self._broken, self._answered = True, False, ticket
        async with self._listed:
            self._listed.notify_all()

    async def _objects(
        self, page: Json | None, rest: AsyncIterator[Json]
    ) -> AsyncGenerator[Json, None]:
        pace = Pace()
        while page:
            # Once stale, it is fresh again only when the whole list is loaded.
            self._broken, self._heard = not self.fresh, time.monotonic()
            # The server makes the next page while we read this one.
            following = asyncio.ensure_future(anext(rest, None))
            try:
                for body in page["items"] or ():
                    yield body
                    await pace.step()
                page = await following
            finally:
                following.cancel()

    async def _follow_until_list_wanted(self, api: Api, take: Take) -> bool:
        """False if the call was cut short."""
        call = asyncio.create_task(self._follow(api, take))
        wanted = asyncio.create_task(self._list_wanted.wait())
        try:
            await asyncio.wait([call, wanted], return_when=asyncio.FIRST_COMPLETED)
        finally:
            call.cancel()
            wanted.cancel()
            await asyncio.wait([call])
        return call.cancelled() or call.result()

    async def _follow(self, api: Api, take: Take) -> bool:
        # Time lost to a break comes off the call, so that it ends before the watch turns stale.
        seconds = max(1, round(self._seconds - self.silence))
        started, pace = time.monotonic(), Pace()
        events = api.watch(
            self._path, self._version, seconds, allowWatchBookmarks="true", **self._selectors
        )
        async with aclosing(events):
            async for event in events:
                if event["type"] != "BOOKMARK":
                    await take(event)
                self._version = event["object"]["metadata"]["resourceVersion"]
                self._heard = time.monotonic()
                await pace.step()
        if whole := time.monotonic() - started > 0.9 * seconds:
            self._heard = time.monotonic()
        return whole
